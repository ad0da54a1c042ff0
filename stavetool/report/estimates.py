"""The tables of what the methods found."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from stavetool import notation
from stavetool.plot.lineup import method_label
from stavetool.report.document import Field, Grid, View
from stavetool.report.inputs import titled
from stavetool.report.listings import texts
from stavetool.results import Analysis, Component, Estimate, GoodnessOfFit, Result
from stavetool.table import AVERAGE, Table

NAMED_MEMBERS = 8
NAMED_GROUPS = 5


def _statistic(gof: GoodnessOfFit) -> str:
    if gof.statistic is None:
        return ""
    text = notation.fixed(gof.statistic, -1) if gof.statistic < 1e7 else notation.number_text(gof.statistic)
    return text if gof.dof is None else f"{text}/{gof.dof}"


def fit_fields(fits: Sequence[GoodnessOfFit]) -> list[Field]:
    return [
        Field("χ²/dof", [_statistic(gof) for gof in fits]),
        Field("p", texts("probability", [gof.p_value for gof in fits]), spare=2),
        Field("sig.", texts("sigma", [gof.significance for gof in fits])),
    ]


def _says_more(estimate: Estimate) -> bool:
    """Whether the interval cannot be read off the errors."""
    (low, high), *others = estimate.intervals
    gaps = (estimate.value - estimate.minus - low, estimate.value + estimate.plus - high)
    return bool(others) or any(abs(gap) > 0.02 * estimate.error for gap in gaps)


def coinciding(printed: Mapping[str, Hashable]) -> list[list[str]]:
    """The methods, in groups that would print the same."""
    groups: dict[Hashable, list[str]] = {}
    for name, figures in printed.items():
        groups.setdefault(figures, []).append(name)
    return list(groups.values())


def _written(result: Result, parameter: str, power: int, view: View) -> tuple[str, ...]:
    """The estimate and each piece of its interval, or nothing if the method has none."""
    if (estimate := result.parameters.get(parameter)) is None:
        return ()
    style = view.rounding, power
    return notation.estimate_text(estimate, *style), *notation.interval_texts(estimate, *style)


def result_grids(analysis: Analysis, powers: dict[str, int], view: View) -> list[Grid]:
    """One table for one quantity. Otherwise methods that coincide share rows, and the fits follow apart."""
    results, named = analysis.results, len(powers) > 1 or bool(analysis.table.model)
    written = {
        name: tuple(_written(result, parameter, power, view) for parameter, power in powers.items())
        for name, result in results.items()
    }
    groups = coinciding(written) if named else [[name] for name in results]
    labels = {name: method_label(name, result) for name, result in results.items()}
    quality = fit_fields([result.gof for result in results.values()])
    apart = (len(powers) > 1 or len(groups) < len(results)) and any(any(each.cells) for each in quality)
    rows: list[tuple[str, str, str, str, GoodnessOfFit]] = []
    for index, parameter in enumerate(powers):
        heading = parameter if named else ""
        for group in groups:
            if not written[group[0]][index]:
                continue
            estimate, first, *pieces = written[group[0]][index]
            label = ", ".join(name if apart or index else labels[name] for name in group)
            rows.append((heading, label, estimate, first, results[group[0]].gof))
            rows += [("", "", "", piece, GoodnessOfFit()) for piece in pieces]
            heading = ""
    if not rows:
        return []
    parameters, methods, estimates, intervals, fits = zip(*rows, strict=True)
    needed = any(_says_more(e) for result in results.values() for e in result.parameters.values())
    fields = [
        Field("parameter" if analysis.table.model else "quantity", parameters, numeric=False),
        Field("method", methods, numeric=False),
        Field(titled("estimate", "" if analysis.table.model else analysis.table.unit), estimates),
        Field(f"{notation.level_text(analysis.options.cl)} interval", intervals, spare=0 if needed else 3),
    ]
    keys = 2 if any(parameters) else 1
    if not apart:
        return [Grid("Results", fields + fit_fields(fits), keys=keys)]
    quality.insert(0, Field("method", list(labels.values()), numeric=False))
    return [Grid("Results", fields, keys=keys), Grid("Goodness of fit", quality)]


def _members(table: Table, component: Component) -> str:
    """Their names by group while they are few, or else how many come from each group."""
    groups: dict[str, list[int]] = {}
    for row in component.members.tolist():
        groups.setdefault(table.groups[row], []).append(row)
    if len(component.members) <= NAMED_MEMBERS:
        parts = [
            ", ".join(table.distinct_labels[row] for row in rows)
            + ("" if group in ("", *(table.labels[row] for row in rows)) else f" ({group})")
            for group, rows in groups.items()
        ]
        return "; ".join(parts) or "none"
    sizes, ranked = Counter(table.groups), sorted(groups, key=lambda group: -len(groups[group]))
    parts = [f"{len(groups[g]):,} of {sizes[g]:,} in {g}" for g in ranked[:NAMED_GROUPS] if g]
    if others := len(component.members) - sum(len(groups[g]) for g in ranked[:NAMED_GROUPS] if g):
        parts.append(notation.counted(others, "other" if parts else "measurement"))
    return ", ".join(parts)


def component_grid(analysis: Analysis, method: str, powers: dict[str, int], view: View) -> Grid:
    components, table = analysis.results[method].components, analysis.table.included
    fields = [
        Field("", [f"comp. {index + 1}" for index in range(len(components))], numeric=False),
        Field("weight", texts("fraction", [component.weight for component in components])),
    ]
    for name in components[0].parameters:
        cells = [notation.estimate_text(c.parameters[name], view.rounding, powers[name]) for c in components]
        title = name if table.model else titled("estimate" if name == AVERAGE else name, table.unit)
        fields.append(Field(title, cells))
    fields.append(Field("members", [_members(table, component) for component in components], numeric=False))
    return Grid(f"{method}: {len(components)} components", fields)
