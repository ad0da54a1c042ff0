"""Walks from a point inside an interval, along one parameter, to where the profile meets its threshold."""

from collections.abc import Callable

import numpy as np

from stavetool.fit.profile import deepest, follow
from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.table import Flags, Floats, Indices

# The rise at which each parameter's profile is cut, at each of its values.
Threshold = Callable[[Indices, Floats], Floats]

NEAR_ZERO = 1e-3


class _Asymptotes:
    """Tells the walks that will never end, before rounding or overflow fakes an end."""

    def __init__(self, likelihood: Likelihood, origins: Points, error: Floats, unlimited: Flags) -> None:
        self.problem, self.error, self.unlimited = likelihood.problem, error, unlimited
        self.distance, self.q, self.flat = 0 * error, origins.q.copy(), np.zeros(len(error), dtype=bool)

    def reached(self, lanes: Indices, tried: Floats, found: Points, excess: Floats) -> Flags:
        problem, walled, below = self.problem, np.isinf(found.q), excess <= 0
        self.unlimited[lanes] &= below | walled
        stride = below & (tried > np.maximum(1.1 * self.distance[lanes], 10 * self.error[lanes]))
        endless = stride & (tried > 1e30 * self.error[lanes])
        if problem.curved and stride.any():
            change = np.abs(found.q - self.q[lanes]) / np.log(tried / self.distance[lanes])
            self.flat[lanes[stride]] = (change < np.minimum(1e-3, -excess / 10))[stride]
            endless |= stride & (problem.blur(found.theta) > 1e-4)
        self.distance[lanes[below]], self.q[lanes[below]] = tried[below], found.q[below]
        # Another parameter's bound or control measurement can still end a flat profile.
        unhindered = not problem.bounded and not len(problem.control_offset)
        return np.asarray((endless | self.flat[lanes] & (walled | unhindered)) & self.unlimited[lanes])


class Walks:
    """Each lane has an origin, a parameter, a sign and a barrier, which is known to be outside."""

    def __init__(self, likelihood: Likelihood, minima: Points, threshold: Threshold) -> None:
        self.likelihood, self.minima, self.threshold = likelihood, minima, threshold
        self.floor = float(minima.q[0])

    def ends(
        self, origins: Points, indices: Indices, signs: Floats, barriers: Floats
    ) -> tuple[Floats, Points]:
        """Where the lanes end, after changing to any lower branch of the profile, and their points there."""
        ends, points = self.cross(origins, indices, signs, barriers)
        for _ in range(6):
            lanes = np.flatnonzero(np.isfinite(ends) & np.isfinite(points.q))
            if not len(lanes):
                break
            lower = deepest(self.likelihood, self.minima, points[lanes], indices[lanes])
            moved = lower.q < points.q[lanes] - 1e-4
            if not moved.any():
                break
            lanes = lanes[moved]
            ends[lanes], points[lanes] = self.cross(
                lower[moved], indices[lanes], signs[lanes], barriers[lanes]
            )
        return ends, points

    def cross(
        self, origins: Points, indices: Indices, signs: Floats, barriers: Floats
    ) -> tuple[Floats, Points]:
        """The same on the origins' own branches."""
        problem, every = self.likelihood.problem, np.arange(len(origins))
        base, error = origins.theta[every, indices], norms(origins.spread()[every, indices])
        bound = np.where(signs > 0, problem.upper[indices], problem.lower[indices])
        room, barred = np.abs(bound - base), np.abs(barriers - base)
        headroom = self.floor + self.threshold(indices, base) - origins.q
        distance = np.minimum(error * np.sqrt(np.maximum(headroom, 1e-12)), np.minimum(room, barred / 2))
        inside, outside = np.zeros(len(base)), barred.copy()
        # A formula is often singular where a parameter is 0, so a walk looks there before it steps across.
        pause = -signs * base * (1 - NEAR_ZERO) * problem.curved
        asymptotes = _Asymptotes(self.likelihood, origins, error, np.isinf(room) & np.isinf(barred))
        points, within, ends = origins[every], origins[every], base.copy()
        lanes = every[(room > 0) & (headroom > 0)]
        for attempt in range(100):
            if not len(lanes):
                break
            index, sign = indices[lanes], signs[lanes]
            pausing = (inside[lanes] < pause[lanes]) & (distance[lanes] > pause[lanes])
            tried = np.where(pausing, pause[lanes], distance[lanes])
            value = np.where(tried == room[lanes], bound[lanes], base[lanes] + sign * tried)
            found = follow(self.likelihood, within[lanes], index, value)
            level = self.threshold(index, value)
            excess = found.q - self.floor - level
            below = excess <= 0
            points[lanes], within[lanes[below]] = found, found[below]
            inside[lanes[below]], outside[lanes[~below]] = tried[below], tried[~below]
            outside = np.where(inside < outside, outside, barred)
            low, high = inside[lanes], outside[lanes]

            # Newton's method on the root of the rise, which is straight for a Gaussian.
            drift = (self.threshold(index, value + sign * tried * 1e-4) - level) / (tried * 1e-4)
            slope = 2 * sign * found.gradient[np.arange(len(lanes)), index] - drift
            rise = np.sqrt(np.maximum(found.q - origins.q[lanes], 0))
            step = -excess / slope * 2 * rise / (rise + np.sqrt(np.maximum(rise**2 - excess, 0)))
            done = (np.abs(step) < 1e-4 * tried) & (np.abs(excess) < 1e-3 * level) & (slope > 0)
            growth = 4.0 ** min(1 + attempt // 3, 2 if problem.curved else 8)
            farthest = np.minimum(tried * growth, room[lanes])
            fallback = np.where(
                np.isinf(high), farthest, np.where(high > 100 * low, high / 8, (low + high) / 2)
            )
            # A long step may have failed to follow the valley, so its verdict is tried again from close by.
            doubted = problem.curved & below & (low > 0.9 * high) & (high < barred[lanes])
            newton = (tried + step > low) & (tried + step < high) & (slope > 0)
            newton &= attempt < 15 or attempt % 2 == 0
            distance[lanes] = np.where(
                newton | done, np.minimum(tried + step, farthest), np.where(doubted, high, fallback)
            )
            ends[lanes] = base[lanes] + sign * distance[lanes]
            unended = below & (tried == room[lanes]) | asymptotes.reached(lanes, tried, found, excess)
            ends[lanes[unended]] = bound[lanes[unended]]
            lanes = lanes[~(done | unended | (high - low < 1e-9 * high))]
        points[np.isinf(ends)] = within[np.isinf(ends)]
        return ends, points
