"""Results of the methods that minimise a likelihood and cut its profile at a threshold."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.combiners.inference import (
    CONTOUR_POINTS,
    CONTOUR_PROBABILITIES,
    Inference,
    correlation_of,
    estimate_from,
)
from stavetool.combiners.tails import distances, sigmas_of
from stavetool.fit.crossings import Threshold
from stavetool.fit.intervals import Pieces, constant, interval_ends, intervals, within_reach
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.minima import affordable
from stavetool.fit.minimiser import descend
from stavetool.fit.profile import Profile
from stavetool.fit.search import Fit, search
from stavetool.fit.starts import spaced
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.quantities import Quantities
from stavetool.options import Options
from stavetool.results import Band, Contour, Curve, Estimate, GoodnessOfFit, Result
from stavetool.table import Floats, Indices

NOTABLE_GAIN = 0.05  # in χ²
CURVE_POINTS, SHOWN_MINIMA = 161, 6.0
CONTOUR_BUDGET, OFF_THE_MAP = 3e6, 1e3  # in the units of `Likelihood.cost`; in q
NARROW, TIED_SHARE = 0.01, 1e-9  # an eigenvalue of the correlation matrix; an entry of its eigenvector
BAND_POSITIONS = 40  # the extreme curves at so many x also enclose those between them


def profile_of(fit: Fit) -> Profile:
    return Profile(fit.likelihood, fit.minima, fit.model.reported)


class Profiled(Inference):
    """The intervals of a fit, and the further questions that its profile answers."""

    def __init__(
        self, fit: Fit, options: Options, threshold: Threshold | float, pieces: list[Pieces] | None = None
    ) -> None:
        self.fit, self.profile, self.local = fit, profile_of(fit), Linearisation(fit.likelihood, fit.best)
        self.threshold = threshold if callable(threshold) else constant(threshold)
        model, quantities = fit.model, fit.model.reported
        values, pieces = (
            quantities.values(fit.best.theta)[0],
            pieces or intervals(self.profile, self.threshold),
        )
        estimates = {
            name: estimate_from(model, i, values[i], pieces[i]) for i, name in enumerate(quantities.names)
        }
        self.correlation = correlation_of(self.local.reported)
        # How much wider than the plain profile's the intervals are, in q and as errors.
        self.inflation = self.threshold(np.arange(len(values)), values) / options.sigmas**2
        self.widening, gaussian = np.sqrt(self.inflation), norms(self.local.reported)
        if fit.likelihood.parts:  # the reweighted curvature overstates the precision, so go by the intervals
            errors = np.array([e.error for e in estimates.values()]) / quantities.unit / options.sigmas
            np.divide(errors, gaussian, out=self.widening, where=np.isfinite(errors) & (gaussian > 0))
        # Another factor for each parameter would break the relations, or a narrow valley, between them.
        if np.ptp(self.widening) and len(tied := _tied(self.correlation[: model.count, : model.count])):
            self.widening[tied] = np.median(self.widening[tied])
        self.standard_errors = gaussian * self.widening * quantities.unit
        factors = np.append(self.widening[: model.count], np.ones(model.size - model.count))
        super().__init__(
            model,
            options,
            estimates,
            (np.ones(1), fit.best.theta, (self.local.spread * factors[:, None])[None]),
        )

    def result(
        self, gof: GoodnessOfFit, details: dict[str, Any], notes: tuple[str, ...] = (), remark: str = ""
    ) -> Result:
        return Result(
            self.estimates,
            gof,
            details,
            (*self._notes(), *notes),
            remark,
            self.correlation,
            nuisances=self.local.nuisances(self.widening),
            inference=self,
            standard_errors=self.standard_errors,
        )

    def _notes(self) -> Iterator[str]:
        for name, estimate in self.estimates.items():
            which = f"The interval of {name}" if len(self.estimates) > 1 else "The interval"
            yield from _interval_notes(which, estimate, self.range_of(name))
        if (gain := self.fit.degenerate_gain) > NOTABLE_GAIN:
            yield (
                f"A degenerate curve, with parameters that are not determined, lowers χ² by {gain:.1f}. "
                "It is left out; bounds would rule it out."
            )

    def _ends(self, index: int) -> Floats:
        """Those of one quantity's pieces that are finite, in the engine's units."""
        ends = np.ravel(self.estimates[self.quantities.names[index]].intervals)
        return np.asarray(
            (ends[np.isfinite(ends)] - self.quantities.origin[index]) / self.quantities.unit[index]
        )

    def curve(self, index: int) -> Curve:
        model, minima, best = self.model, self.fit.minima, self.fit.theta
        values = self.quantities.values(minima.theta[minima.q < self.fit.q + SHOWN_MINIMA])[:, index]
        x = self.span(index, max(affordable(self.fit.likelihood, CURVE_POINTS), CURVE_POINTS // 8))
        if (
            model.curved
            and index < model.count
            and not model.boxed[index]
            and model.ignores_sign(best)[index]
        ):
            x = x[x * best[index] > 0]
        x = np.unique(np.concatenate([x, values[(values > x[0]) & (values < x[-1])], self._ends(index)]))
        same = np.full(len(x), index)
        if self.profile.quadratic:
            rise = ((x - values[0]) / (norms(self.local.reported[index]) or 1)) ** 2
        else:
            rise = self.profile.at(same, x).q - self.fit.q
        return Curve(self.outward(index, x), np.maximum(rise, 0), self.threshold(same, x), "likelihood")

    def contour(self, first: int, second: int) -> Contour:
        likelihood, model, pair = self.fit.likelihood, self.model, [first, second]
        if self.profile.quadratic or max(pair) >= model.count or likelihood.cost > CONTOUR_BUDGET / 100:
            return super().contour(first, second)
        points = int(np.clip(math.sqrt(CONTOUR_BUDGET / likelihood.cost), 15, CONTOUR_POINTS))
        x, y, along = self.span(first, points), self.span(second, 4 * CONTOUR_POINTS), np.full(points, first)
        valley = self.profile.at(along, x)
        # Strongly correlated parameters leave a thin valley, so the grid follows it.
        floor, across = (
            valley.theta[:, second],
            math.sqrt(1 - min(self.correlation[first, second] ** 2, 1 - 1e-12)),
        )
        offsets = np.linspace(-5, 5, points) * norms(self.spreads[0, second]) * across
        if len(within_reach(self.profile, self.threshold, along[:1]).minima) > 1:
            floor, offsets = np.zeros(points), np.linspace(y[0], y[-1], points)
        starts = valley[np.arange(points).repeat(points)]
        starts.theta[:, second] = (floor[:, None] + offsets).ravel()
        free = ~np.isin(np.arange(model.size), pair)
        found = descend(likelihood, starts.theta, starts.inflation, free, tolerance=1e-4, iterations=50)
        coarse = np.clip(found.q - self.fit.q, 0, OFF_THE_MAP).reshape(points, points)
        fine = np.linspace(x[0], x[-1], len(y))
        sheared = np.array([np.interp(fine, x, row) for row in coarse.T]).T
        rise = [
            np.interp(y - centre, offsets, row, OFF_THE_MAP, OFF_THE_MAP)
            for centre, row in zip(np.interp(fine, x, floor), sheared, strict=True)
        ]
        inflation = float(self.inflation[pair].mean())
        levels = tuple((-2 * math.log1p(-p) * inflation, p) for p in CONTOUR_PROBABILITIES)
        names = (model.names[first], model.names[second])
        return Contour(names, self.outward(first, fine), self.outward(second, y), np.transpose(rise), levels)

    def band(self, x: Floats) -> Band:
        """The profile interval of the curve at each x. An error matrix would miss bounds and other minima."""
        model, curve = self.model, self.curve_at(x)
        if self.profile.quadratic:
            return self.component_bands(x)[0]
        ends = [np.append(self._ends(i), self.fit.theta[i]) for i in range(model.count)]
        indices, values = (
            np.repeat(np.arange(model.count), [len(each) for each in ends]),
            np.concatenate(ends),
        )
        levels, at_ends = self.threshold(indices, values), self.profile.at(indices, values)
        theta = [self.fit.best.theta, at_ends.theta[at_ends.q < self.fit.q + 1.001 * levels]]
        with np.errstate(all="ignore"):
            chosen = np.unique(x[np.isfinite(curve.values(model.outward(self.fit.best.theta))[0])])
        chosen = chosen[spaced(len(chosen), max(affordable(self.fit.likelihood, BAND_POSITIONS), 10))]
        limits = np.zeros((2, len(x)))
        if len(chosen):
            there = Quantities(model, self.curve_at(chosen), tuple(map(str, chosen)))
            level = float(np.median(levels))
            found = interval_ends(
                replace(self.profile, quantities=there), constant(level), model.count + np.arange(len(chosen))
            )
            theta.append(found.points.theta[found.points.q < self.fit.q + 1.01 * level])
            for index, end in zip(
                found.indices[np.isinf(found.values)], found.values[np.isinf(found.values)], strict=True
            ):
                limits[int(end > 0), x == chosen[index - model.count]] = np.inf
        with np.errstate(all="ignore"):
            curves = curve.values(model.outward(np.vstack(theta)))
        minus, plus = limits + np.array(
            [curves[0] - np.fmin.reduce(curves), np.fmax.reduce(curves) - curves[0]]
        )
        return Band(x, curves[0], minus, plus)

    def tension(self, wider: Model, rows: Indices) -> float:
        if wider.linear and not wider.bounded:
            return super().tension(wider, rows)
        known = wider.inward(self.model.outward(self.fit.minima.theta))
        rise = (
            search(Likelihood(wider), known if wider.predictor.costly else None, home=known[0]).q - self.fit.q
        )
        if self.scale == 1:
            return sigmas_of(rise, len(rows))
        # A scale factor lowers it by as much as it would for a Gaussian.
        unscaled = Inference(
            self.model, self.options, {}, (self.weights, self.means, self.spreads / self.scale)
        )
        plain, scaled = (distances(*fit.joint_surprises(wider, rows))[0] for fit in (unscaled, self))
        return sigmas_of(rise * scaled / plain if plain else rise, len(rows))


def _tied(correlation: Floats) -> Indices:
    """The parameters with a share in a combination that is known far better than any of them."""
    values, vectors = np.linalg.eigh(correlation)
    return np.flatnonzero(norms(vectors[:, values < NARROW]) > TIED_SHARE)


def _interval_notes(which: str, estimate: Estimate, bounds: tuple[float, float]) -> Iterator[str]:
    low, high = estimate.intervals[0][0], estimate.intervals[-1][1]
    if len(estimate.intervals) == 2 and math.isinf(low) and math.isinf(high):
        yield f"{which} passes through infinity: the data only rule out the gap between its pieces."
        return
    if len(estimate.intervals) > 1:
        yield f"{which} has {len(estimate.intervals)} pieces: the likelihood has minima of similar depth."
    if math.isinf(low) or math.isinf(high):
        side = "either side" if low == -high else "the low side" if math.isinf(low) else "the high side"
        yield f"{which} has no end on {side}: the data do not limit it there."
    for end, bound in zip((low, high), bounds, strict=True):
        if math.isfinite(bound) and abs(end - bound) <= 1e-9 * estimate.error:
            yield f"{which} stops at its bound, {bound:g}."
