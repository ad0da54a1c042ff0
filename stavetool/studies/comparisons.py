"""Each method's result against the reference, and at other x."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from stavetool.combiners import Workspace, comparison_of
from stavetool.combiners.comparison import compare
from stavetool.results import Column, Estimate, Listing, Result
from stavetool.studies.wording import listed
from stavetool.table import Table

MOST_PARTS = 4  # of a joint reference, that are also compared one by one
SIGMAS_NOTE = "The difference from each method's result in sigmas, positive above it."


def sigma_columns(results: Mapping[str, Result]) -> tuple[Column, ...]:
    methods = (Column(method, method, "sigma") for method in results)
    return (Column("name", "name", "text"), Column("value", "value", "estimate"), *methods)


def reference_listing(work: Workspace, results: Mapping[str, Result]) -> Iterator[Listing]:
    """The first row is the whole reference."""
    reference = work.table.reference
    parts = [
        p
        for p in (reference.parts if reference else ())
        if any(p.parameter in r.parameters for r in results.values())
    ]
    if reference is None or not parts:
        return
    joint = len(reference.parts) > 1
    value = None if joint else Estimate(parts[0].value, *parts[0].sides)
    rows = [(reference.name, value, *(comparison_of(work, result).sigmas for result in results.values()))]
    cheap = not any(result.inference.model.predictor.costly for result in results.values())
    for part in parts if joint and cheap and len(parts) <= MOST_PARTS else ():
        alone = {id(r.inference): r for r in results.values()}
        sigmas = {key: compare(result, part).sigmas for key, result in alone.items()}
        cells = (sigmas[id(result.inference)] for result in results.values())
        rows.append((f"{part.parameter} alone", Estimate(part.value, *part.sides), *cells))
    note = f"The first row is for {listed([p.parameter for p in parts])} together, and has no sign. " * joint
    yield Listing(
        "reference", "Against the reference", sigma_columns(results), tuple(rows), note + SIGMAS_NOTE
    )


def reference_obstacles(table: Table, work: Workspace, results: Mapping[str, Result]) -> Iterator[str]:
    """Why the reference, or some of it, is not compared."""
    if (reference := table.reference) is None or not results:
        return
    fixed = {parameter.name for parameter in table.parameters if parameter.fixed is not None}
    for name in (part.parameter for part in reference.parts):
        if not any(name in result.parameters for result in results.values()):
            which = f"'s {name}" * (len(reference.parts) > 1)
            why = (
                f"every measurement {'that determines' if name in table.derived else 'of'} {name} is excluded"
            )
            why = (
                f"{name} is fixed"
                if name in fixed
                else why
                if table.excluded.any()
                else f"{name} has no result"
            )
            yield f"The reference {reference.name}{which} cannot be compared: {why}."
    obstacles: dict[str, list[str]] = {}
    for method, result in results.items():
        obstacles.setdefault(comparison_of(work, result).obstacle, []).append(method)
    for why, methods in obstacles.items():
        if why:
            yield f"The reference {reference.name} cannot be compared with {listed(methods)}: {why}."


def predictions(positions: tuple[float, ...], results: Mapping[str, Result]) -> Listing:
    bands = {method: result.inference.band(np.array(positions)) for method, result in results.items()}
    rows = []
    for index, x in enumerate(positions):
        for method, band in bands.items():
            value, minus, plus = (float(column[index]) for column in (band.value, band.minus, band.plus))
            rows.append((x, method, Estimate(value, minus, plus) if math.isfinite(value) else None))
    columns = (
        Column("x", "x", "exact"),
        Column("method", "method", "text"),
        Column("estimate", "curve", "estimate"),
    )
    return Listing("predictions", "Predictions", columns, tuple(rows))
