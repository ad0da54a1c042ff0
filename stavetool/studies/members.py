"""From points of a unit Gaussian to parameter sets with a result's errors, bounds and relations."""

import math

import numpy as np

from stavetool.combiners import Inference
from stavetool.combiners.inference import nearest_piece
from stavetool.combiners.profiled import Profiled
from stavetool.errors import FitError
from stavetool.fit.constraints import project
from stavetool.fit.curve_starts import half_turns
from stavetool.fit.linearisation import Linearisation
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.results import Result
from stavetool.studies.directions import THIN, directions_of
from stavetool.table import Floats

FIXED = 1e-9  # a parameter's error over its conditional one, below which a relation has fixed it
SAME_HEIGHT = 1e-2  # in q
BOUND_PASSES, VALLEY_STEPS = 30, 4
BATCH_ENTRIES = 4_000_000


def allowed(model: Model, theta: Floats, spread: Floats) -> Floats:
    """The points moved onto the bounds and relations, with correlated parameters following. NaN if lost."""
    covariance, errors = spread @ spread.T, norms(spread)
    for _ in range(BOUND_PASSES * model.bounded):
        outside = ((theta < model.lower - 1e-12 * errors) | (theta > model.upper + 1e-12 * errors)).any(0)
        for index in np.flatnonzero(outside & (errors > 0)).tolist():
            miss = np.clip(theta[:, index], model.lower[index], model.upper[index]) - theta[:, index]
            theta = theta + np.outer(miss, covariance[index] / covariance[index, index])
    theta = np.clip(theta, model.lower, model.upper)
    if model.relations is None or not len(theta):
        return theta
    # A parameter that the relations fix, at least near the best fit, still has to move to meet them.
    scale = np.where(errors > FIXED * np.abs(theta).max(0), errors, np.median(errors[errors > 0]))
    with np.errstate(all="ignore"):
        theta, _, met = project(model, None, theta, np.broadcast_to(scale, theta.shape))
    return np.where(met[:, None], theta, np.nan)


class Peak:
    """A centre with the root of its covariance, whose parameters reach as far as `sides` (2, parameter).

    `local` is the fit there, whose valley the sets follow where the model is curved.
    """

    def __init__(
        self,
        model: Model,
        centre: Floats,
        spread: Floats,
        sides: Floats,
        weight: float = 1.0,
        local: Linearisation | None = None,
    ) -> None:
        self.model, self.centre, self.weight, self.local = model, centre, weight, local
        errors = norms(spread[: model.count])
        varying = (errors > 0) & (sides.sum(0) > 1e-14 * np.abs(centre[: model.count]))
        # An undetermined phase goes on along its valley. Anything else without an end has no width to carry.
        endless = np.isinf(sides).any(0) & (half_turns(model, centre[None])[0, : model.count] == 0)
        if endless.any():
            name = model.names[int(endless.argmax())]
            raise FitError(
                f"the interval of {name} has no end, so no parameter sets carry it; give it bounds"
            )
        gaps = np.array([centre - model.lower, model.upper - centre])[:, : model.count]
        cut = np.isfinite(gaps) & (sides >= gaps * (1 - 1e-6) - FIXED * errors)
        self.parts = directions_of(spread, sides, cut, varying, model.count - model.relation_count)
        self.turn = np.hstack([part.turn for part in self.parts])
        self.scales = np.concatenate([np.full(len(part.sizes), part.scale) for part in self.parts])
        self.directions, self.spread = len(self.scales), spread @ self.turn * self.scales
        self.sizes = norms((spread[: model.count][varying] / errors[varying, None] @ self.turn).T)

    def at(self, points: Floats, spill: bool = False) -> Floats:
        """θ. With `spill`, a side that ends at its bound runs on, and what crosses the bound is put on it."""
        model, shares = self.model, np.split(points, [len(self.parts[0].sizes)], axis=1)
        moved = [part.stretched(share, spill) for part, share in zip(self.parts, shares, strict=False)]
        theta = self.centre + np.hstack(moved) @ self.spread.T
        if self.local is not None and not model.predictor.linear.all() and self.sizes.min() < 3 * THIN:
            if len(self.parts) > 1:  # first, as the straight way back to a bound leaves a curved valley
                theta = allowed(model, theta, self.spread)
            size = max(BATCH_ENTRIES // (model.size * model.rows), 1)
            batches = (slice(start, start + size) for start in range(0, len(theta), size))
            theta = np.vstack([self._into_valley(theta[each], points[each]) for each in batches])
        return allowed(model, theta, self.spread)

    @np.errstate(all="ignore")
    def _into_valley(self, theta: Floats, points: Floats) -> Floats:
        """Move along the thin directions until the residuals are those of the linear fit."""
        assert self.local is not None
        local, start = self.local, theta
        levers = local.solve(self.turn.T @ local.levers) / self.scales[:, None]
        hold = (self.sizes / THIN) ** 2  # how firmly each direction stays where it is

        def misses(shifts: Floats) -> tuple[Floats, Floats]:
            inflation = local.point.inflation[[0] * len(shifts)]
            found = local.likelihood.residuals(start + shifts @ self.spread.T, inflation)
            miss = np.hstack([(found.values - local.residuals) @ levers.T - points, hold * shifts])
            return np.nan_to_num(miss, nan=1e100), np.nan_to_num(levers @ (self.spread.T @ found.jacobian).mT)

        shifts, length = np.zeros(points.shape), np.ones((len(points), 1))
        miss, slopes = misses(shifts)
        for _ in range(VALLEY_STEPS):
            system = np.concatenate([slopes, np.broadcast_to(np.diag(hold), slopes.shape)], axis=1)
            trial = shifts - length * np.vecdot(np.linalg.pinv(system), miss[:, None])
            new_miss, new_slopes = misses(trial)
            better = (norms(new_miss) < norms(miss))[:, None]
            shifts, miss = np.where(better, trial, shifts), np.where(better, new_miss, miss)
            slopes, length = np.where(better[:, None], new_slopes, slopes), np.where(better, 1, length / 3)
        return np.asarray(start + shifts @ self.spread.T)


def _other_peaks(inference: Profiled, best: Peak) -> list[Peak]:
    """One for each further minimum that has a piece of some interval to itself."""
    model, fit, peaks, seen = inference.model, inference.fit, [], []
    level = float(np.median(inference.inflation)) * inference.options.sigmas**2
    for index in range(len(fit.minima)):
        point, values = fit.minima[index : index + 1], model.outward(fit.minima.theta[index])
        intervals = (inference.estimates[name].intervals for name in model.names)
        pieces = [nearest_piece(each, value) for each, value in zip(intervals, values.tolist(), strict=True)]
        sides = (np.array(pieces).T - values) * [[-1], [1]] / model.unit
        if pieces in seen or (index and sides.min() < 0):
            continue
        seen.append(pieces)
        if index:
            local, rise = Linearisation(fit.likelihood, point), float(point.q[0]) - fit.q
            if rise > SAME_HEIGHT:  # its piece is only the tip of its peak
                sides = np.tile(best.scales[0] * norms(local.spread[: model.count]), (2, 1))
            peaks.append(Peak(model, point.theta[0], local.spread, sides, math.exp(-rise / level / 2), local))
    return peaks


def peaks_of(result: Result, inference: Inference) -> list[Peak]:
    """The one at the result's values first. Their sides are at the run's confidence level."""
    model, estimates = inference.model, [result.parameters[name] for name in inference.model.names]
    sides = np.array([(each.minus, each.plus) for each in estimates]).T / model.unit
    if isinstance(inference, Profiled):
        # Its own spread is the fit's, unless the method has another covariance, as a constrained fit has.
        local, own = inference.local, inference.spreads[0]
        factors = norms(own) / np.maximum(norms(local.spread), 1e-300)
        same = own.shape == local.spread.shape and np.allclose(own, factors[:, None] * local.spread, 1e-6, 0)
        best = Peak(
            model, inference.means[0], local.spread if same else own, sides, 1, local if same else None
        )
        return [best, *_other_peaks(inference, best)]
    count, centre = model.count, model.inward(np.array([each.value for each in estimates]))
    correlation = np.eye(count) if result.correlation is None else result.correlation[:count, :count]
    errors = sides.mean(0) if result.standard_errors is None else result.standard_errors[:count] / model.unit
    values, vectors = np.linalg.eigh(correlation)
    spread = np.zeros((model.size, count))
    spread[:count] = errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return [Peak(model, centre, spread, sides)]
