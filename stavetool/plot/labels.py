"""What reports and figures call things, and which parameters they put first when there are many."""

import math
from collections import Counter
from collections.abc import Sequence

from stavetool.results import Analysis, Estimate, Result
from stavetool.table import Table

MANY_CONSTRAINED = 12  # more constrained parameters than this are ranked, not listed
# Intervals that a reader would otherwise take for one another, by `details["interval"]`.
_INTERVALS = {"knapp-hartung": "Knapp–Hartung", "wald": "Wald"}


def method_name(table: Table, name: str) -> str:
    return table.display.methods.get(name, name)


def method_label(name: str, result: Result) -> str:
    """The name with the method's remark, and the kind of its interval where that needs saying."""
    remarks = ", ".join(filter(None, [result.remark, _INTERVALS.get(str(result.details.get("interval")))]))
    return f"{name} ({remarks})" if remarks else name


def full_label(analysis: Analysis, name: str) -> str:
    return method_label(method_name(analysis.table, name), analysis.results[name])


def row_labels(table: Table, rows: Sequence[int]) -> list[str]:
    """Among these rows, one without a name goes by its group if it is that group's only one."""
    sizes = Counter(table.groups[row] for row in rows)
    return [
        group if group and not table.names[row] and sizes[group] == 1 else table.labels[row]
        for row in rows
        for group in [table.groups[row]]
    ]


def parameter_names(analysis: Analysis) -> list[str]:
    """The free parameters, and then the derived quantities that some method reports."""
    table, results = analysis.table, analysis.results.values()
    derived = (name for name in table.derived if any(name in result.parameters for result in results))
    return [*(parameter.name for parameter in table.free_parameters), *derived]


def unit_of(table: Table, parameter: str) -> str:
    """The file's unit is that of the data, so it suits only what rows measure directly."""
    return table.unit if table.unit and not table.model and parameter in table.quantities else ""


def data_unit(table: Table) -> str:
    """The unit of every row's value. Formulas, such as ratios, need not share one."""
    return "" if any(table.measures) or (table.model and any(table.quantities)) else table.unit


def is_crowded(table: Table) -> bool:
    return sum(parameter.constraint is not None for parameter in table.free_parameters) > MANY_CONSTRAINED


def against_constraints(table: Table, result: Result, sigmas: float) -> dict[str, Estimate]:
    """Each constrained parameter in units of its control measurement, which is then 0 ± 1."""
    scaled = {}
    for parameter in table.free_parameters:
        if (control := parameter.constraint) and (estimate := result.parameters.get(parameter.name)):
            minus, plus = (side / sigmas / control.error for side in (estimate.minus, estimate.plus))
            scaled[parameter.name] = Estimate((estimate.value - control.value) / control.error, minus, plus)
    return scaled


def standing_out(analysis: Analysis, each: int) -> list[str]:
    """The best-measured constrained parameters and then the most shifted, by the first method."""
    if not analysis.results:
        return []
    first = next(iter(analysis.results.values()))
    scaled = against_constraints(analysis.table, first, analysis.options.sigmas)
    measured = sorted(scaled, key=lambda name: scaled[name].error)[:each]
    shifted = sorted(scaled, key=lambda name: -abs(scaled[name].value))[:each]
    return list(dict.fromkeys([*measured, *shifted]))


def leading(analysis: Analysis, most: int) -> list[str]:
    """The parameters to show where only a few have room: unconstrained ones before constrained ones."""
    names = parameter_names(analysis)
    if len(names) <= most:
        return names
    constrained = {parameter.name for parameter in analysis.table.parameters if parameter.constraint}
    unconstrained = [name for name in names if name not in constrained]
    each = math.ceil(max(most - len(unconstrained), 0) / 2)
    ranked = [*unconstrained, *standing_out(analysis, each), *standing_out(analysis, most), *names]
    return list(dict.fromkeys(ranked))[:most]
