"""Results of the methods that minimise a likelihood and cut its profile at a threshold."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from stavetool.combiners.protocol import (
    CONTOUR_POINTS,
    CONTOUR_PROBABILITIES,
    Inference,
    correlation_of,
    estimate_from,
)
from stavetool.fit.crossings import Threshold
from stavetool.fit.envelope import extreme_points
from stavetool.fit.intervals import Pieces, constant, intervals, within_reach
from stavetool.fit.minimiser import descend
from stavetool.fit.profile import profile
from stavetool.fit.search import least_squares
from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.model.model import Problem, self_consistent
from stavetool.options import Options
from stavetool.results import Band, Contour, Curve, Estimate
from stavetool.table import Floats, Table


@lru_cache(maxsize=4)
def fit_chi2(table: Table, asymmetric: str) -> tuple[Likelihood, Points]:
    """The χ² minima, with correlated percentages taken of the fitted values."""

    def fit(problem: Problem) -> tuple[tuple[Likelihood, Points], Floats]:
        likelihood, minima = least_squares(problem)
        return (likelihood, minima), problem.predictions(minima.theta[0])

    return self_consistent(table, asymmetric, fit)


class Profiled(Inference):
    """The intervals of a fit, and the further questions that its profile answers."""

    def __init__(
        self,
        likelihood: Likelihood,
        minima: Points,
        options: Options,
        threshold: Threshold | float,
        pieces: list[Pieces] | None = None,
    ) -> None:
        self.likelihood, self.minima = likelihood, minima
        self.threshold = threshold if callable(threshold) else constant(threshold)
        problem, theta = likelihood.problem, minima.theta[0]
        every = np.arange(len(theta))
        pieces = pieces or intervals(likelihood, minima, self.threshold, every)
        estimates = {
            name: estimate_from(problem, i, theta[i], pieces[i]) for i, name in enumerate(problem.names)
        }
        spread = minima[:1].spread()[0]
        self.correlation = correlation_of(spread)
        # How much wider than the plain profile's the intervals are, in q.
        self.inflation = self.threshold(every, theta) / options.sigmas**2
        widening = np.sqrt(self.inflation)
        if likelihood.parts:  # the reweighted curvature overstates the precision, so go by the intervals
            errors = np.array([e.error for e in estimates.values()]) / problem.unit / options.sigmas
            widening = np.where(np.isfinite(errors), errors / norms(spread), widening)
        super().__init__(
            problem, options, estimates, (np.ones(1), theta[None], (spread * widening[:, None])[None])
        )

    def notes(self) -> tuple[str, ...]:
        notes = interval_notes(self.problem, self.estimates)
        if (gain := self.likelihood.degenerate_gain) > 0.05:
            notes += (
                f"A degenerate curve, with parameters that are not determined, lowers χ² by {gain:.1f}. "
                "It is left out; bounds would rule it out.",
            )
        return notes

    def curve(self, index: int) -> Curve:
        values = self.minima.theta[self.minima.q < self.minima.q[0] + 6, index]
        x, best = self.span(index, 161), self.minima.theta[0]
        if self.problem.curved and self.problem.ignores_sign(best)[index]:
            x = x[x * best[index] > 0]
        ends = (
            np.array(self.estimates[self.problem.names[index]].intervals).ravel() - self.problem.origin[index]
        ) / self.problem.unit[index]
        x = np.unique(
            np.concatenate([x, values[(values > x[0]) & (values < x[-1])], ends[np.isfinite(ends)]])
        )
        same = np.full(len(x), index)
        rise = profile(self.likelihood, self.minima, same, x).q - self.minima.q[0]
        return Curve(self.outward(index, x), np.maximum(rise, 0), self.threshold(same, x), "likelihood")

    def contour(self, first: int, second: int) -> Contour:
        if self.likelihood.quadratic and not self.problem.bounded:
            return super().contour(first, second)
        points = int(np.clip(math.sqrt(3e6 / self.likelihood.cost), 15, CONTOUR_POINTS))
        best, pair, along = self.minima[:1], [first, second], np.full(points, first)
        x, y = self.span(first, points), self.span(second, 4 * CONTOUR_POINTS)
        valley = profile(self.likelihood, self.minima, along, x)
        # Strongly correlated parameters leave a thin valley, so the grid follows it.
        floor = valley.theta[:, second]
        width = float(norms(self.spreads[0, second])) * math.sqrt(
            1 - min(self.correlation[first, second] ** 2, 1 - 1e-12)
        )
        offsets = np.linspace(-5 * width, 5 * width, points)
        if len(within_reach(self.minima, self.threshold, along[:1])) > 1:
            floor, offsets = np.zeros(points), np.linspace(y[0], y[-1], points)
        starts = valley[np.arange(points).repeat(points)]
        starts.theta[:, second] = (floor[:, None] + offsets).ravel()
        free = ~np.isin(np.arange(best.theta.shape[1]), pair)
        found = descend(self.likelihood, starts.theta, starts.strain, free, tolerance=1e-4, iterations=50)
        coarse = np.clip(found.q - best.q, 0, 1e3).reshape(points, points)
        fine = np.linspace(x[0], x[-1], len(y))
        sheared = np.array([np.interp(fine, x, row) for row in coarse.T]).T
        rise = [
            np.interp(y - centre, offsets, row, 1e3, 1e3)
            for centre, row in zip(np.interp(fine, x, floor), sheared, strict=True)
        ]
        inflation = float(self.inflation[pair].mean())
        levels = tuple((-2 * math.log1p(-p) * inflation, p) for p in CONTOUR_PROBABILITIES)
        names = (self.problem.names[first], self.problem.names[second])
        return Contour(names, self.outward(first, fine), self.outward(second, y), np.transpose(rise), levels)

    def band(self, x: Floats) -> Band:
        """The envelope of the curves that fit. An error matrix would miss bounds, tails and other minima."""
        problem, minima = self.problem, self.minima
        if self.likelihood.quadratic and not problem.bounded:
            return self.component_bands(x)[0]
        ends = np.array(
            [
                (i, end)
                for i, name in enumerate(problem.names)
                for end in np.ravel(self.estimates[name].intervals)
            ]
        )
        ends = ends[np.isfinite(ends[:, 1])]
        indices = np.append(ends[:, 0], 0).astype(np.intp)
        values = np.append(ends[:, 1], minima.theta[0, 0])
        levels = self.threshold(indices, values)
        at_ends = profile(self.likelihood, minima, indices, values)
        theta = np.vstack(
            [
                extreme_points(self.likelihood, minima, float(np.median(levels)), x),
                at_ends.theta[at_ends.q < minima.q[0] + 1.001 * levels],
            ]
        )
        with np.errstate(all="ignore"):
            curves = problem.model_at(x).values(theta)
        return Band(x, curves[0], curves[0] - np.fmin.reduce(curves), np.fmax.reduce(curves) - curves[0])

    def tension(self, wider: Problem, row: int) -> float:
        if wider.linear and not wider.bounded:
            return super().tension(wider, row)
        rise = math.sqrt(max(least_squares(wider)[1].q[0] - self.minima.q[0], 0))
        # A scale factor lowers it by as much as it would for a Gaussian.
        unscaled = Inference(
            self.problem, self.options, {}, (self.weights, self.means, self.spreads / self.scale)
        )
        plain, scaled = (math.hypot(1, fit.surprises(wider, row)[1][0]) for fit in (unscaled, self))
        return rise * plain / scaled


def interval_notes(problem: Problem, estimates: Mapping[str, Estimate]) -> tuple[str, ...]:
    notes = []
    for parameter in problem.table.free_parameters:
        estimate = estimates[parameter.name]
        which = f"The interval of {parameter.name}" if len(estimates) > 1 else "The interval"
        low, high = estimate.intervals[0][0], estimate.intervals[-1][1]
        if len(estimate.intervals) == 2 and math.isinf(low) and math.isinf(high):
            notes.append(
                f"{which} passes through infinity: the data only rule out the gap between its pieces."
            )
            continue
        if len(estimate.intervals) > 1:
            notes.append(
                f"{which} has {len(estimate.intervals)} pieces: the likelihood has minima of similar depth."
            )
        if math.isinf(low) or math.isinf(high):
            side = (
                "either side"
                if math.isinf(low) and math.isinf(high)
                else "the low side"
                if math.isinf(low)
                else "the high side"
            )
            notes.append(f"{which} has no end on {side}: the data do not limit it there.")
        for end, bound in ((low, parameter.min), (high, parameter.max)):
            if math.isfinite(bound) and abs(end - bound) <= 1e-9 * estimate.error:
                notes.append(f"{which} stops at its bound, {bound:g}.")
    return tuple(notes)
