"""What stands out among many parameters and nuisance parameters."""

import math
from dataclasses import replace

from stavetool import notation
from stavetool.plot.labels import against_constraints, leading, method_name, standing_out
from stavetool.report.document import Field, Grid, View
from stavetool.report.estimates import coinciding
from stavetool.report.listings import listing_grid, texts
from stavetool.results import Analysis, Column, Estimate, Listing, Result
from stavetool.table import AVERAGE

SCREEN_RANKS = 4  # of each ranking, so that all of them fit on one screen
PAGE_RANKS = 10
MOST_IMPACTS = 3


def parameter_grid(analysis: Analysis, powers: dict[str, int], view: View) -> Grid:
    """The constrained parameters about which the data say most."""
    table, each = analysis.table, SCREEN_RANKS if view.brief else PAGE_RANKS
    names, first = standing_out(analysis, each), next(iter(analysis.results))
    scaled = against_constraints(table, analysis.results[first], analysis.options.sigmas)
    cells = {
        method_name(table, method): tuple(
            notation.estimate_text(estimate, view.rounding, powers[name])
            if (estimate := result.parameters.get(name))
            else ""
            for name in names
        )
        for method, result in analysis.results.items()
    }
    fields = [
        Field("parameter", names, numeric=False),
        Field("error", [notation.fixed(100 * scaled[name].error, 0) + "%" for name in names]),
        Field("shift", texts("sigma", [scaled[name].value for name in names])),
        *(Field(", ".join(group), cells[group[0]]) for group in coinciding(cells)),
    ]
    title = f"The best measured and the most shifted of {len(scaled):,} constrained parameters"
    note = f"Error and shift are {method_name(table, first)}'s, over the constraint's error."
    if analysis.options.sigmas != 1:
        note += f" Estimates are at {notation.level_text(analysis.options.cl)} confidence."
    return Grid(title, fields, note, name="parameters")


def nuisance_listing(result: Result, parameters: list[str]) -> Listing:
    """The largest stretch first; without stretches, the largest pull."""
    ranked = sorted(result.nuisances.items(), key=lambda item: (-(item[1].stretch or 0), -abs(item[1].pull)))
    columns = (
        Column("source", "source", "text"),
        *(Column(key, key, "number") for key in ("pull", "constraint", "stretch")),
        *(Column(f"impact.{p}", "impact" if p == AVERAGE else f"impact on {p}", "size") for p in parameters),
    )
    rows = tuple(
        (name, each.pull, each.constraint, each.stretch, *map(each.impacts.get, parameters))
        for name, each in ranked
    )
    note = (
        "Pull and constraint are a source's fitted value and error, where 0 ± 1 was quoted. "
        "Its impact is its signed part of the one-sigma error."
    )
    return Listing("nuisances", "Nuisance parameters", columns, rows, note, detail=True)


def nuisance_grids(analysis: Analysis, view: View) -> list[Grid]:
    """One for each set of methods that agree."""
    parameters = leading(analysis, MOST_IMPACTS)
    grids = {
        method_name(analysis.table, name): listing_grid(nuisance_listing(result, parameters), view)
        for name, result in analysis.results.items()
        if result.nuisances
    }
    printed = {name: tuple(tuple(field.cells) for field in grid.fields) for name, grid in grids.items()}
    return [
        replace(grids[group[0]], title=f"{', '.join(group)}: {grids[group[0]].title}")
        for group in coinciding(printed)
    ]


def largest_pulls(analysis: Analysis) -> list[Grid]:
    """The sources that any method pulls furthest, with a column for each method."""
    results = {
        method_name(analysis.table, m): r.nuisances for m, r in analysis.results.items() if r.nuisances
    }
    sizes: dict[str, float] = {}
    for name, nuisance in (item for nuisances in results.values() for item in nuisances.items()):
        sizes[name] = max(sizes.get(name, -math.inf), abs(nuisance.pull))
    names = sorted(sizes, key=lambda name: -sizes[name])[:SCREEN_RANKS]
    cells = {
        method: tuple(
            notation.estimate_text(Estimate(each.pull, each.constraint, each.constraint), power=0)
            if (each := nuisances.get(name))
            else ""
            for name in names
        )
        for method, nuisances in results.items()
    }
    fields = [Field("source", names, numeric=False)]
    fields += [Field(", ".join(group), cells[group[0]]) for group in coinciding(cells)]
    fields += [
        Field(f"{method} stretch", texts("number", [own[n].stretch if n in own else None for n in names]))
        for method, own in results.items()
    ]
    title = f"The largest pulls of {notation.counted(len(sizes), 'nuisance parameter')}"
    return [Grid(title, fields, name="largest_pulls")] if names else []
