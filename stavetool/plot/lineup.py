"""One parameter's inputs and results on a common axis, for the summary figure and the terminal chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stavetool.notation import common_power, input_place
from stavetool.results import Analysis, Estimate
from stavetool.table import Flags, Floats, Indices, Table

VAGUE = 12  # an input this many times wider than the results need not fit in the window
FAR = 15  # typical errors from the median: a window that wide shrinks the other bars to dots
FEW = 0.2  # a larger share of far inputs is a second cluster, and stays in view
MARGIN = 0.04


@dataclass(frozen=True, eq=False)
class Lineup:
    """All its errors are at the run's confidence level."""

    parameter: str
    rows: Indices  # those of the table that measure it directly
    values: Floats
    minus: Floats
    plus: Floats
    results: dict[str, Estimate]
    components: dict[str, list[Estimate]]  # by method
    reference: tuple[str, Estimate] | None

    def input(self, index: int) -> Estimate:
        return Estimate(float(self.values[index]), float(self.minus[index]), float(self.plus[index]))

    def power(self) -> int:
        """The power of ten that all its numbers are written in."""
        return common_power([*self.results.values(), *map(self.input, range(min(len(self.rows), 20)))])

    def _near(self, positions: Floats) -> Flags:
        centre = np.median(self.values)
        typical = max(np.median(self.minus / 2 + self.plus / 2), np.median(np.abs(self.values - centre)))
        return np.asarray(np.abs(positions - centre) <= FAR * typical)

    def outliers(self) -> Flags:
        """The few inputs whose whole bars lie so far out that they are drawn as arrows."""
        if len(self.rows) < 3:
            return np.zeros(len(self.rows), dtype=bool)
        nearest = np.clip(np.median(self.values), self.values - self.minus, self.values + self.plus)
        far = ~self._near(np.asarray(nearest))
        return far & bool(far.sum() <= max(1, FEW * len(far)))

    def window(self) -> tuple[float, float]:
        """A range that holds the results and reaches each input's bar, except for far outliers."""
        estimates = [*self.results.values(), *(e for parts in self.components.values() for e in parts)]
        estimates += [self.reference[1]] if self.reference else []
        ends = [end for e in estimates for end in (e.value, e.value - e.minus, e.value + e.plus)]
        ends += [end for e in estimates for piece in e.intervals for end in piece]
        ends = [end for end in ends if math.isfinite(end)]
        if len(self.rows):
            kept = ~self.outliers()
            ends = ends if kept.all() else np.array(ends)[self._near(np.array(ends))].tolist()
            values, minus, plus = self.values[kept], self.minus[kept], self.plus[kept]
            errors = minus / 2 + plus / 2
            vague = errors > VAGUE * max(errors.min(), np.ptp(ends) / 2 if ends else 0)
            lows, highs = values - minus, values + plus
            ends += [np.where(vague, highs, lows).min(), np.where(vague, lows, highs).max()]
        return padded(min(ends, default=0), max(ends, default=0))


def padded(low: float, high: float, margin: float = MARGIN) -> tuple[float, float]:
    """The range with room at both ends, and never empty."""
    room = max(margin * (high - low), 4 * math.ulp(high)) if high > low else abs(high) / 10 or 1.0
    return float(low - room), float(high + room)


def published_places(table: Table, rows: Sequence[int], rounding: str) -> list[int]:
    """For each of these rows, the power of ten of the last digit that was published."""
    parts: dict[int, list[float]] = {row: [] for row in rows}
    for source in table.sources:
        own = np.isin(source.rows, rows)
        for row, *sides in zip(
            source.rows[own].tolist(), *(side[own] for side in table.sides(source)), strict=True
        ):
            parts[row] += sides
    plus, minus = table.errors()
    typed = np.full(len(table), np.nan) if table.last_digits is None else table.last_digits
    return [
        input_place(Estimate(table.values[row], minus[row], plus[row]), typed[row], rounding, parts[row])
        for row in rows
    ]


def line_ups(analysis: Analysis, parameters: Sequence[str]) -> list[Lineup]:
    table, sigmas = analysis.table, analysis.options.sigmas
    quantities = np.array(table.quantities)
    plus, minus = table.errors() if any(table.quantities) else np.zeros((2, len(table)))
    references = {}
    if reference := table.reference:
        for part in reference.parts:
            below, above = (sigmas * side for side in part.sides)
            references[part.parameter] = reference.name, Estimate(part.value, below, above)

    def one(parameter: str) -> Lineup:
        rows = np.flatnonzero(quantities == parameter)
        results = {name: each for name, each in analysis.results.items() if parameter in each.parameters}
        return Lineup(
            parameter,
            rows,
            table.values[rows],
            sigmas * minus[rows],
            sigmas * plus[rows],
            {name: result.parameters[parameter] for name, result in results.items()},
            {
                name: [c.parameters[parameter] for c in result.components if parameter in c.parameters]
                for name, result in results.items()
            },
            references.get(parameter),
        )

    return list(map(one, parameters))


def line_up(analysis: Analysis, parameter: str) -> Lineup:
    return line_ups(analysis, [parameter])[0]
