"""One parameter's inputs and results on a common axis, for the summary figure and the terminal chart."""

import math
from dataclasses import dataclass

import numpy as np

from stavetool.notation import common_power
from stavetool.results import Analysis, Estimate, Result
from stavetool.table import Floats, Indices, Reference

VAGUE = 12  # an input this many times wider than the results need not fit in the window
MARGIN = 0.04


@dataclass(frozen=True, eq=False)
class Lineup:
    parameter: str
    rows: Indices  # of the table; none for a parameter of a model
    values: Floats
    minus: Floats
    plus: Floats
    results: dict[str, Estimate]
    components: dict[str, list[Estimate]]  # by method
    reference: Reference | None

    def input(self, index: int) -> Estimate:
        return Estimate(float(self.values[index]), float(self.minus[index]), float(self.plus[index]))

    def power(self) -> int:
        """The power of ten that all its numbers are written in."""
        return common_power([*self.results.values(), *map(self.input, range(min(len(self.rows), 20)))])

    def window(self) -> tuple[float, float]:
        """A range that holds every result and reaches every input's error bar."""
        estimates = [*self.results.values(), *(e for parts in self.components.values() for e in parts)]
        ends = [end for e in estimates for end in (e.value, e.value - e.minus, e.value + e.plus)]
        ends += [end for e in estimates for piece in e.intervals for end in piece]
        if self.reference:
            ends += Estimate(self.reference.value, *self.reference.sides).intervals[0]
        ends = [end for end in ends if math.isfinite(end)]
        if len(self.rows):
            errors = self.minus / 2 + self.plus / 2
            vague = errors > VAGUE * max(errors.min(), np.ptp(ends) / 2 if ends else 0)
            lows, highs = self.values - self.minus, self.values + self.plus
            ends += [np.where(vague, highs, lows).min(), np.where(vague, lows, highs).max()]
        return padded(min(ends, default=0), max(ends, default=0))


def padded(low: float, high: float, margin: float = MARGIN) -> tuple[float, float]:
    """The range with room at both ends, and never empty."""
    room = max(margin * (high - low), 4 * math.ulp(high)) if high > low else abs(high) / 10 or 1.0
    return float(low - room), float(high + room)


def method_label(name: str, result: Result) -> str:
    return f"{name} ({result.remark})" if result.remark else name


def parameter_names(analysis: Analysis) -> list[str]:
    return [parameter.name for parameter in analysis.table.free_parameters]


def line_up(analysis: Analysis, parameter: str) -> Lineup:
    table, reference = analysis.table, analysis.table.reference
    rows = np.flatnonzero([] if table.model else [quantity == parameter for quantity in table.quantities])
    plus, minus = table.errors()
    results = {name: result for name, result in analysis.results.items() if parameter in result.parameters}
    return Lineup(
        parameter,
        rows,
        table.values[rows],
        minus[rows],
        plus[rows],
        {name: result.parameters[parameter] for name, result in results.items()},
        {name: [c.parameters[parameter] for c in result.components] for name, result in results.items()},
        next((p for p in reference.parts if p.parameter == parameter), None) if reference else None,
    )
