"""Profile-likelihood intervals, with every piece."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from stavetool.errors import FitError
from stavetool.numerics import starts
from stavetool.numerics.descent import descend
from stavetool.numerics.likelihood import Likelihood, Points, norms
from stavetool.numerics.search import affordable, reassign_blame, settle
from stavetool.table import Floats, Indices

# The rise at which each parameter's profile is cut, at each of its values.
Threshold = Callable[[Indices, Floats], Floats]
Pieces = list[tuple[float, float]]

TOLERANCE = 1e-8
LARGEST_Q = 1e13
GAP_POINTS = 24


def constant(rise: float) -> Threshold:
    return lambda indices, values: np.full(len(values), rise)


def _moved(origins: Points, indices: Indices, values: Floats) -> Floats:
    """Each origin with one parameter set, and the others following it as their correlation says."""
    lanes = np.arange(len(values))
    theta = origins.theta.copy()
    if theta.shape[1] > 1:
        spread = origins.spread()
        own = spread[lanes, indices]
        error = norms(own)
        shift = (values - theta[lanes, indices]) / error
        theta += (spread @ (own / error[:, None])[:, :, None])[:, :, 0] * shift[:, None]
    theta[lanes, indices] = values
    return theta


def follow(likelihood: Likelihood, origins: Points, indices: Indices, values: Floats) -> Points:
    """The profile at these values, on the branch that each origin lies on."""
    free = np.arange(origins.theta.shape[1]) != indices[:, None]
    with np.errstate(all="ignore"):
        theta = _moved(origins, indices, values)
    found = descend(likelihood, theta, origins.strain, free, tolerance=TOLERANCE, iterations=300)
    if len(lost := np.flatnonzero(~np.isfinite(found.q))) and free.any():
        theta = np.where(free, origins.theta, values[:, None])[lost]
        found[lost] = descend(likelihood, theta, origins.strain[lost], free[lost], tolerance=TOLERANCE)
    return found


def profile(likelihood: Likelihood, minima: Points, indices: Indices, values: Floats) -> Points:
    """The profile at these values, as the lowest of the branches through the minima."""
    count = min(len(minima), 8) if likelihood.iterative or minima.theta.shape[1] > 1 else 1
    origins = minima[np.tile(np.arange(count), len(values))]
    found = follow(likelihood, origins, indices.repeat(count), values.repeat(count))
    return found[found.q.reshape(-1, count).argmin(1) + count * np.arange(len(values))]


def deepest(likelihood: Likelihood, minima: Points, points: Points, indices: Indices) -> Points:
    """Profile points after a search for branches that lie lower still."""
    size = points.theta.shape[1]
    bumpy = likelihood.parts is not None or not likelihood.problem.symmetric
    if not likelihood.iterative and (size == 1 or (not bumpy and len(minima) == 1)):
        return points
    values = points.theta[np.arange(len(points)), indices]
    best = profile(likelihood, minima, indices, values)
    best[points.q <= best.q] = points[points.q <= best.q]
    if not bumpy:
        return best
    free = np.arange(size) != indices[:, None]
    groups = [best.theta[lane : lane + 1] for lane in range(len(best))]
    if size > 1:
        most = max(affordable(likelihood, 24 * len(best)) // len(best), 2)
        for lane, index in enumerate(indices.tolist()):
            nearby = starts.through_measurements(likelihood.problem, best[lane : lane + 1], most, index)
            groups[lane] = np.where(free[lane], np.vstack([groups[lane], nearby]), values[lane])
    owners = np.repeat(np.arange(len(best)), [len(group) for group in groups])
    found = settle(likelihood, np.vstack(groups), free[owners])
    for lane in range(len(best)):
        rivals = Points.join(best[lane : lane + 1], found[owners == lane])
        if likelihood.iterative:
            rivals = Points.join(rivals, reassign_blame(likelihood, rivals.lowest(), free[lane]))
        best[np.array([lane])] = rivals.lowest()
    return best


class _Walks:
    """Lanes that each go from a minimum, along one parameter, to where the profile meets its threshold."""

    def __init__(self, likelihood: Likelihood, minima: Points, threshold: Threshold) -> None:
        self.likelihood, self.minima, self.threshold = likelihood, minima, threshold
        self.floor = float(minima.q[0])

    def ends(
        self, origins: Points, indices: Indices, signs: Floats, barriers: Floats
    ) -> tuple[Floats, Points]:
        """`barriers` are values known to lie outside the interval, or infinite."""
        ends, points = self._cross(origins, indices, signs, barriers)
        for _ in range(6):
            lanes = np.flatnonzero(np.isfinite(ends) & np.isfinite(points.q))
            if not len(lanes):
                break
            lower = deepest(self.likelihood, self.minima, points[lanes], indices[lanes])
            moved = lower.q < points.q[lanes] - 1e-4
            if not moved.any():
                break
            lanes = lanes[moved]
            ends[lanes], points[lanes] = self._cross(
                lower[moved], indices[lanes], signs[lanes], barriers[lanes]
            )
        return ends, points

    def _cross(
        self, origins: Points, indices: Indices, signs: Floats, barriers: Floats
    ) -> tuple[Floats, Points]:
        problem, every = self.likelihood.problem, np.arange(len(origins))
        base = origins.theta[every, indices]
        bound = np.where(signs > 0, problem.upper[indices], problem.lower[indices])
        room, outside, inside = np.abs(bound - base), np.abs(barriers - base), np.zeros(len(base))
        error = norms(origins.spread()[every, indices])
        headroom = self.floor + self.threshold(indices, base) - origins.q
        distance = np.minimum(error * np.sqrt(np.maximum(headroom, 1e-12)), np.minimum(room, outside / 2))
        points, within, ends = origins[every], origins[every], base.copy()
        lanes = every[(room > 0) & (headroom > 0)]
        for attempt in range(100):
            if not len(lanes):
                break
            index, sign, tried = indices[lanes], signs[lanes], distance[lanes]
            value = np.where(tried == room[lanes], bound[lanes], base[lanes] + sign * tried)
            found = follow(self.likelihood, within[lanes], index, value)
            level = self.threshold(index, value)
            excess = found.q - self.floor - level
            below = excess <= 0
            points[lanes], within[lanes[below]] = found, found[below]
            inside[lanes[below]], outside[lanes[~below]] = tried[below], tried[~below]
            low, high = inside[lanes], outside[lanes]

            # Newton's method on the root of the rise, which is straight for a Gaussian.
            drift = (self.threshold(index, value + sign * tried * 1e-4) - level) / (tried * 1e-4)
            slope = 2 * sign * found.gradient[np.arange(len(lanes)), index] - drift
            rise = np.sqrt(np.maximum(found.q - origins.q[lanes], 0))
            step = -excess / slope * 2 * rise / (rise + np.sqrt(np.maximum(rise**2 - excess, 0)))
            done = (np.abs(step) < 1e-4 * tried) & (np.abs(excess) < 1e-3 * level) & (slope > 0)
            farthest = np.minimum(tried * 4.0 ** min(1 + attempt // 3, 8), room[lanes])
            fallback = np.where(
                np.isfinite(high), np.where(high > 100 * low, high / 8, (low + high) / 2), farthest
            )
            newton = (
                (tried + step > low)
                & (tried + step < high)
                & (slope > 0)
                & (attempt < 15 or attempt % 2 == 0)
            )
            distance[lanes] = np.where(newton | done, np.minimum(tried + step, farthest), fallback)
            ends[lanes] = base[lanes] + sign * distance[lanes]
            at_bound = below & (tried == room[lanes])
            endless = below & ~np.isfinite(high) & ~np.isfinite(room[lanes]) & (tried > 1e30 * error[lanes])
            ends[lanes[at_bound | endless]] = bound[lanes[at_bound | endless]]
            lanes = lanes[~(done | at_bound | endless | (high - low < 1e-9 * high))]
        return ends, points


def within_reach(minima: Points, threshold: Threshold, indices: Indices) -> Points:
    """A branch lies above its minimum, so one far above the threshold decides nothing."""
    return minima[minima.q <= minima.q[0] + 2 * threshold(indices, minima.theta[0, indices]).max() + 2]


def intervals(likelihood: Likelihood, minima: Points, threshold: Threshold, indices: Indices) -> list[Pieces]:
    """For each parameter, the pieces of {value: profile − minimum ≤ threshold}, ascending."""
    problem = likelihood.problem
    if likelihood.quadratic and not problem.bounded:
        centre = minima.theta[0, indices]
        half = norms(minima.spread()[0, indices]) * np.sqrt(threshold(indices, centre))
        return [
            [(low, high)]
            for low, high in zip((centre - half).tolist(), (centre + half).tolist(), strict=True)
        ]

    if minima.q[0] > LARGEST_Q:
        raise FitError(
            f"the misfit ({minima.q[0]:.1e}) is so large that rounding hides the interval; check the units"
        )
    minima = within_reach(minima, threshold, indices)
    walks: list[tuple[int, int, float, float]] = []  # minimum, parameter, sign, barrier
    for index in indices.tolist():
        values, same = minima.theta[:, index], np.full(len(minima), index)
        held = np.flatnonzero(minima.q - minima.q[0] <= threshold(same, values))
        held = held[np.argsort(values[held])].tolist()
        walks.append((held[0], index, -1.0, -np.inf))
        for left, right in pairwise(held):
            between, same = (
                np.linspace(values[left], values[right], GAP_POINTS + 2)[1:-1],
                np.full(GAP_POINTS, index),
            )
            sides = minima[np.array([left, right, *range(min(len(minima), 4))])]
            found = profile(likelihood, sides, same, between)
            gap = between[found.q - minima.q[0] > threshold(same, between)]
            if len(gap):
                walks += [(left, index, 1.0, gap[0]), (right, index, -1.0, gap[-1])]
        walks.append((held[-1], index, 1.0, np.inf))
    origins, along, signs, barriers = (np.array(column) for column in zip(*walks, strict=True))
    with np.errstate(all="ignore"):
        ends, _ = _Walks(likelihood, minima, threshold).ends(minima[origins], along, signs, barriers)
    return [_merged(ends[along == index].reshape(-1, 2).tolist()) for index in indices.tolist()]


def _merged(pieces: list[list[float]]) -> Pieces:
    merged: Pieces = []
    for low, high in pieces:
        if merged and low <= merged[-1][1] + 1e-6 * (high - merged[-1][0]):
            low = merged.pop()[0]
        merged.append((low, high))
    return merged
