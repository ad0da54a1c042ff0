"""Each method's result against what it did not use: the reference, excluded measurements, other x."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from stavetool.combiners import Inference, Workspace, comparison_of
from stavetool.combiners.comparison import compare, signed_tension
from stavetool.combiners.profiled import Profiled
from stavetool.errors import StaveError
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.predictors import predictor_of
from stavetool.options import Options
from stavetool.results import LEAST_SQUARES, Column, Estimate, Listing, Result
from stavetool.studies.linear_fit import LEFT_OUT
from stavetool.studies.residuals import Residuals, covariances_with
from stavetool.studies.wording import listed
from stavetool.table import Floats, Indices, Table

FEWEST_COMPARED, MOST_COMPARED = 3, 100
COMPARISON_BUDGET = 5e5  # in the units of `Likelihood.cost`
MOST_PARTS = 4  # of a joint reference, that are also compared one by one
MOST_ENTRIES = 2e7  # excluded rows times all rows
COVERAGE_FACTOR = 2  # of a degree of equivalence


def _comparable(table: Table) -> Indices:
    """The excluded rows that the fit says something about: those that bring no parameter of their own."""
    rows = np.flatnonzero(table.excluded)
    lost = {p.name for p in table.parameters} - {p.name for p in table.included.parameters}
    if not lost:
        return rows

    def involved(row: int) -> set[str]:
        if subject := table.subjects[row]:
            plain = subject == table.quantities[row] and subject not in table.derived
            return {subject} if plain else table.names_in(subject)
        if table.model is None:
            return {name for name, slopes in table.slopes.items() if slopes[row]}
        return set() if len(table.included.points) else lost

    return np.array([row for row in rows.tolist() if lost.isdisjoint(involved(row))], np.intp)


def _with_rows(table: Table, rows: Indices, model: Model, values: Floats) -> Model:
    """The model with excluded rows after its measurements, and percentages of what these values predict."""
    wider = table.take(np.append(np.flatnonzero(~table.excluded), rows))
    wider = replace(wider, bin_nodes=model.table.bin_nodes)
    if model.table.fitted is not None:
        with np.errstate(all="ignore"):
            wider = replace(wider, fitted=predictor_of(wider, wider.errors()[0]).values(values[None])[0])
    return Model(wider, model.asymmetric)


def _row_tension(table: Table, row: int, inference: Inference) -> float | None:
    model, values = inference.model, inference.model.outward(inference.weights @ inference.means)
    try:
        return signed_tension(inference, _with_rows(table, np.array([row]), model, values), len(model.table))
    except StaveError:  # such as a superseded result that is fully correlated with its successor
        return None


def _affordable(model: Model) -> int:
    return int(np.clip(COMPARISON_BUDGET / Likelihood(model).cost, FEWEST_COMPARED, MOST_COMPARED))


class Rows:
    """Every row of a table, the excluded ones too, against one fit."""

    def __init__(self, table: Table, fit: Residuals, taus: Mapping[str, float] | None) -> None:
        self.table, self.fit, self.taus, self.excluded = table, fit, taus, _comparable(table)
        self.values = fit.model.outward(fit.theta)

    def _laid_out(self, included: Floats, excluded: Floats | float) -> Floats:
        if len(included) == len(self.table):
            return included
        figures = np.full(len(self.table), np.nan)
        figures[~self.table.excluded], figures[self.excluded] = included, excluded
        return figures

    @cached_property
    def fitted(self) -> Floats:
        if not len(self.excluded):
            return self._laid_out(self.fit.fitted, np.nan)
        wider = self.table.take(np.append(np.flatnonzero(~self.table.excluded), self.excluded))
        predictor = predictor_of(replace(wider, bin_nodes=self.fit.table.bin_nodes), wider.errors()[0])
        with np.errstate(all="ignore"):
            return self._laid_out(self.fit.fitted, predictor.values(self.values[None])[0, self.fit.rows :])

    def _against(self, rows: Indices) -> tuple[Floats, Floats]:
        """For some excluded rows: their pulls given all that was fitted, and the errors of y − f."""
        fit, extra = self.fit, None
        wider = _with_rows(self.table, rows, fit.model, self.values).symmetrised
        if self.taus is not None:
            from stavetool.combiners.heterogeneity import exposure
            from stavetool.combiners.random_effects import row_taus

            extra = exposure(wider, row_taus(wider.table, self.taus))
        with np.errstate(all="ignore"):
            found = Likelihood(wider, extra=extra).residuals(
                wider.inward(self.values[None]), np.zeros((1, 0))
            )
        new, count = fit.rows + np.arange(len(rows)), wider.count
        residuals, slopes = found.values[0], np.broadcast_to(found.slopes, found.values.shape)[0, new]
        levers = (
            fit.loose
            @ fit.spread[:count].T
            @ (found.jacobian[0, :count] * (fit.model.unit / wider.unit)[:, None])
        )
        added = np.zeros(wider.rows) if extra is None else extra
        variances = (wider.variances + added)[new]
        plain = variances + norms(levers[:, new].T) ** 2
        if not wider.covariance.panels:
            return -residuals[new] / np.sqrt(plain), np.sqrt(plain) / np.abs(slopes) * wider.errors[new]
        variances = (wider.covariance.diagonal + added)[new]
        shared = covariances_with(wider.covariance, new)
        shared[:, new], added = 0, np.where(np.isin(np.arange(wider.rows), new), LEFT_OUT, added)
        given = wider.covariance.inverse(extra=added).solve(shared[None])[0]
        left = variances - np.vecdot(given, shared) + norms(levers[:, new].T - given @ levers.T) ** 2
        plain -= 2 * np.vecdot(levers[:, new].T, given @ levers.T)
        errors = np.sqrt(np.maximum(plain, 0)) / np.abs(slopes) * wider.errors[new]
        return (given @ residuals - residuals[new]) / np.sqrt(np.where(left > 1e-12, left, np.nan)), errors

    @cached_property
    def _outside(self) -> Floats:
        """(pull or error, excluded row)."""
        rows, found = self.excluded, np.full((2, len(self.excluded)), np.nan)
        if not len(rows):
            return found
        if not self.table.correlated or len(rows) * len(self.table) < MOST_ENTRIES:
            with suppress(StaveError):  # they may be fully correlated with each other
                return np.array(self._against(rows))
        for index in range(len(rows))[: _affordable(self.fit.model)]:
            with suppress(StaveError):
                found[:, index] = np.ravel(self._against(rows[index : index + 1]))
        return found

    @property
    def pulls(self) -> Floats:
        """An excluded row's error adds to the fit's, where an included one's loses it."""
        fit, outside = self.fit, self._outside[0].copy()
        if fit.model.bounded and len(outside) and fit.method == LEAST_SQUARES:
            chi2, rows = Profiled(fit.fit, Options(), 1.0), self.excluded[: _affordable(fit.model)]
            outside[: len(rows)] = [_row_tension(self.table, row, chi2) for row in rows.tolist()]
        return self._laid_out(fit.pulls, outside)

    def equivalence(self) -> Listing:
        """The degrees of equivalence of a key comparison."""
        table, errors = self.table, self._laid_out(self.fit.difference_errors, self._outside[1])
        figures = zip(
            table.distinct_labels,
            (self._laid_out(self.fit.model.values, table.values[self.excluded]) - self.fitted).tolist(),
            (COVERAGE_FACTOR * errors).tolist(),
            strict=True,
        )
        rows = tuple((name, Estimate(d, size, size), d / size) for name, d, size in figures if size > 0)
        columns = (
            Column("name", "name", "text"),
            Column("difference", f"difference (k = {COVERAGE_FACTOR})", "estimate"),
            Column("en", "En", "number"),
        )
        note = (
            f"Each input less the {self.fit.method} result, with the expanded uncertainty of that "
            "difference, which allows for their correlation. En is their ratio."
        )
        return Listing("equivalence", "Degrees of equivalence", columns, rows, note, detail=True)


_NOTE = "The difference from each method's result in sigmas, positive above it."


def _columns(results: Mapping[str, Result]) -> tuple[Column, ...]:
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
    yield Listing("reference", "Against the reference", _columns(results), tuple(rows), note + _NOTE)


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


def excluded_listing(table: Table, results: Mapping[str, Result]) -> Iterator[Listing]:
    if not table.excluded.any() or not len(rows := _comparable(table)):
        return
    (plus, minus), inferences = table.errors(), {id(r.inference): r.inference for r in results.values()}
    most, cells = min(_affordable(inference.model) for inference in inferences.values()), []
    for row in rows[:most].tolist():
        sigmas = {key: _row_tension(table, row, inference) for key, inference in inferences.items()}
        value = Estimate(float(table.values[row]), float(minus[row]), float(plus[row]))
        cells.append(
            (table.distinct_labels[row], value, *(sigmas[id(r.inference)] for r in results.values()))
        )
    cut = f" Only the first {most} of {len(rows):,} are compared." * (len(rows) > most)
    yield Listing("excluded", "Excluded measurements", _columns(results), tuple(cells), _NOTE + cut)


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
