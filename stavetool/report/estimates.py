"""The tables of what the methods found."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from stavetool import notation
from stavetool.plot.labels import full_label, method_name, unit_of
from stavetool.report.document import Field, Grid, View, titled
from stavetool.report.listings import texts
from stavetool.results import Analysis, Component, Estimate, GoodnessOfFit, Result
from stavetool.table import AVERAGE, Table

NAMED_MEMBERS = 8
NAMED_GROUPS = 5
COMPONENT_PARAMETERS = 12  # of more than these, a component shows only the leading few
LEADING_PARAMETERS = 2


def fit_text(gof: GoodnessOfFit) -> str:
    if gof.statistic is None:
        return ""
    text = notation.fixed(gof.statistic, -1) if gof.statistic < 1e7 else notation.number_text(gof.statistic)
    return text if gof.dof is None else f"{text}/{gof.dof}"


def statistics_note(fits: Iterable[tuple[str, GoodnessOfFit]]) -> str:
    """Which method has which statistic, where one heading cannot say."""
    users: dict[str, dict[str, None]] = {}
    for method, gof in fits:
        if gof.statistic is not None:
            users.setdefault(gof.symbol, {})[method] = None
    parts = [f"{symbol} for {', '.join(methods)}" for symbol, methods in users.items()]
    return f"The fit statistic is {'; '.join(parts)}." if len(parts) > 1 else ""


def fit_fields(fits: Sequence[GoodnessOfFit]) -> list[Field]:
    symbols = {gof.symbol for gof in fits if gof.statistic is not None}
    return [
        Field(f"{symbols.pop() if len(symbols) == 1 else 'fit'}/dof", [fit_text(gof) for gof in fits]),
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


def _noun(table: Table) -> str:
    return "quantity" if table.is_average else "parameter"


def result_grids(analysis: Analysis, powers: dict[str, int], view: View, note: str = "") -> list[Grid]:
    """The parameters in `powers`. One quantity is one table; otherwise methods that coincide share rows."""
    table, results = analysis.table, analysis.results
    named = len(powers) != 1 or len(table.parameters) > 1 or not table.is_average
    written = {
        name: tuple(_written(result, parameter, power, view) for parameter, power in powers.items())
        for name, result in results.items()
    }
    groups = coinciding(written) if named else [[name] for name in results]
    names = {name: method_name(table, name) for name in results}
    labels = {name: full_label(analysis, name) for name in results}
    quality = fit_fields([result.gof for result in results.values()])
    symbols = statistics_note((names[name], result.gof) for name, result in results.items())
    apart = (len(powers) != 1 or len(groups) < len(results)) and any(any(each.cells) for each in quality)
    units = {unit_of(table, parameter) for parameter in powers}
    unit = units.pop() if len(units) == 1 else ""
    rows: list[tuple[str, str, str, str, GoodnessOfFit]] = []
    for index, parameter in enumerate(powers):
        heading = titled(parameter, "" if unit else unit_of(table, parameter)) if named else ""
        heading += " (derived)" * (parameter in table.derived)
        for group in groups:
            if not written[group[0]][index]:
                continue
            estimate, first, *pieces = written[group[0]][index]
            label = ", ".join((names if apart or index else labels)[name] for name in group)
            rows.append((heading, label, estimate, first, results[group[0]].gof))
            rows += [("", "", "", piece, GoodnessOfFit()) for piece in pieces]
            heading = ""
    methods = Field("method", list(labels.values()), numeric=False)
    fit_grids = [Grid("Goodness of fit", [methods, *quality], symbols, name="goodness_of_fit")] * apart
    if not rows:
        return fit_grids
    parameters, shared, estimates, intervals, fits = zip(*rows, strict=True)
    shown = (result.parameters[p] for result in results.values() for p in powers if p in result.parameters)
    level = notation.level_text(analysis.options.cl)
    fields = [
        Field(_noun(table), parameters, numeric=False),
        Field("method", shared, numeric=False),
        Field(titled("estimate", unit), estimates),
        Field(f"{level} interval", intervals, spare=0 if any(map(_says_more, shown)) else 3),
    ]
    if not apart:
        fields, note = fields + fit_fields(fits), f"{note} {symbols}".strip()
    title = "Results" if analysis.options.sigmas == 1 else f"Results at {level} confidence"
    return [Grid(title, fields, note, keys=2 if any(parameters) else 1, name="results"), *fit_grids]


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


def _separation(components: Sequence[Component], name: str) -> float:
    """How far the components lie apart in one parameter, in their largest error."""
    estimates = [component.parameters[name] for component in components]
    values = [estimate.value for estimate in estimates]
    return (max(values) - min(values)) / (max(estimate.error for estimate in estimates) or 1)


def component_grid(analysis: Analysis, method: str, powers: dict[str, int], view: View) -> Grid:
    components, table = analysis.results[method].components, analysis.table.included
    fields = [
        Field("", [f"comp. {index + 1}" for index in range(len(components))], numeric=False),
        Field("weight", texts("fraction", [component.weight for component in components])),
    ]
    names = list(components[0].parameters)
    if len(names) > COMPONENT_PARAMETERS and not view.details:
        names = sorted(names, key=lambda name: -_separation(components, name))[:LEADING_PARAMETERS]
    for name in names:
        cells = [notation.estimate_text(c.parameters[name], view.rounding, powers[name]) for c in components]
        title = titled("estimate" if name == AVERAGE and not table.model else name, unit_of(table, name))
        fields.append(Field(title, cells))
    fields.append(Field("members", [_members(table, component) for component in components], numeric=False))
    return Grid(f"{method_name(table, method)}: {len(components)} components", fields, name="components")
