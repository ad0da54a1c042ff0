"""Walks from a point inside an interval, along one quantity, to where the profile meets its threshold."""

from collections.abc import Callable

import numpy as np

from stavetool.fit.profile import Profile
from stavetool.likelihood.points import Points, norms
from stavetool.table import Flags, Floats, Indices

# The rise at which each quantity's profile is cut, at each of its values.
Threshold = Callable[[Indices, Floats], Floats]

NEAR_ZERO = 1e-3  # as a share of the start: where a walk looks before it crosses 0
PRECISION = 1e-4  # of the distance, before a last Newton step that squares it
MOST_STEPS, NEWTON_STEPS = 100, 15
BRANCH_CHANGES, LOWER_BRANCH = 6, 1e-4
ENDLESS = 1e30  # in errors
FLAT = 1e-3  # in q for each e-fold of the distance
LEAST_MOVE = 0.1  # in errors, of all the parameters together


class _Asymptotes:
    """Tells the walks that will never end, before rounding or overflow fakes an end."""

    def __init__(self, profile: Profile, origins: Points, error: Floats, unlimited: Flags) -> None:
        self.model, self.curved, self.error, self.unlimited = (
            profile.likelihood.model,
            profile.curved,
            error,
            unlimited,
        )
        self.origins = origins
        self.distance, self.q, self.flat = 0 * error, origins.q.copy(), np.zeros(len(error), dtype=bool)

    def reached(self, walks: Indices, tried: Floats, found: Points, excess: Floats) -> Flags:
        model, walled, below = self.model, np.isinf(found.q), excess <= 0
        self.unlimited[walks] &= below | walled
        stride = below & (tried > np.maximum(1.1 * self.distance[walks], 10 * self.error[walks]))
        if model.relations:  # at its extreme on their surface a quantity has no error to measure strides by
            origins = self.origins[walks]
            stride &= norms(np.vecdot(origins.root, (found.theta - origins.theta)[:, None])) > LEAST_MOVE
        endless = stride & (tried > ENDLESS * self.error[walks])
        if self.curved and stride.any():
            change = np.abs(found.q - self.q[walks]) / np.log(tried / self.distance[walks])
            self.flat[walks[stride]] = (change < np.minimum(FLAT, -excess / 10))[stride]
            endless |= stride & (model.roundoff(found.theta) > 1e-4)
        self.distance[walks[below]], self.q[walks[below]] = tried[below], found.q[below]
        # Another parameter's bound or control measurement can still end a flat profile.
        unhindered = not model.bounded and model.rows - model.size == len(model.table) - model.count
        return np.asarray((endless | self.flat[walks] & (walled | unhindered)) & self.unlimited[walks])


def deepest_crossings(
    profile: Profile, threshold: Threshold, origins: Points, indices: Indices, signs: Floats, barriers: Floats
) -> tuple[Floats, Points]:
    """Where the walks end, after changing to any lower branch of the profile, and their points there."""
    ends, points = crossings(profile, threshold, origins, indices, signs, barriers)
    walks = np.arange(len(ends))
    for _ in range(BRANCH_CHANGES):
        if not len(walks := walks[np.isfinite(ends + points.q)[walks]]):
            break
        lower = profile.deepest(points[walks], indices[walks])
        moved = lower.q < points.q[walks] - LOWER_BRANCH
        if not len(walks := walks[moved]):
            break
        ends[walks], points[walks] = crossings(
            profile, threshold, lower[moved], indices[walks], signs[walks], barriers[walks]
        )
    return ends, points


def crossings(
    profile: Profile, threshold: Threshold, origins: Points, indices: Indices, signs: Floats, barriers: Floats
) -> tuple[Floats, Points]:
    """The same on the origins' own branches. Each walk's barrier is a value that is known to be outside."""
    quantities, every, floor = profile.quantities, np.arange(len(origins)), profile.minima.q[0]
    base, error, response = profile.local(origins, indices)
    bound = np.where(signs > 0, quantities.upper[indices], quantities.lower[indices])
    room, barred = np.abs(bound - base), np.abs(barriers - base)
    headroom = floor + threshold(indices, base) - origins.q
    distance = error * np.sqrt(np.maximum(headroom, 1e-12))
    if not quantities.linear:  # near a pole the propagated error would leap over the gap beside it
        moved = origins.theta + response * (signs * distance)[:, None]
        reached = signs * (quantities.pick(moved, indices)[0] - base)
        distance = np.where((reached > 0) & (reached < distance), reached, distance)
    distance = np.minimum(distance, np.minimum(room, barred / 2))
    inside, outside = np.zeros(len(base)), barred.copy()
    # A formula is often singular where a parameter is 0, so a walk looks there before it steps across.
    pause = -signs * base * (1 - NEAR_ZERO) * profile.likelihood.model.curved
    asymptotes = _Asymptotes(profile, origins, error, np.isinf(room) & np.isinf(barred))
    points, within, ends = origins[every], origins[every], base.copy()
    walks = every[(room > 0) & (headroom > 0) & (error > 1e-15 * np.abs(base))]
    for attempt in range(MOST_STEPS):
        if not len(walks):
            break
        index, sign = indices[walks], signs[walks]
        pausing = (inside[walks] < pause[walks]) & (distance[walks] > pause[walks])
        tried = np.where(pausing, pause[walks], distance[walks])
        value = np.where(tried == room[walks], bound[walks], base[walks] + sign * tried)
        found = profile.follow(within[walks], index, value)
        level = threshold(index, value)
        excess = found.q - floor - level
        below = excess <= 0
        points[walks], within[walks[below]] = found, found[below]
        inside[walks[below]], outside[walks[~below]] = tried[below], tried[~below]
        outside = np.where(inside < outside, outside, barred)
        low, high = inside[walks], outside[walks]

        # Newton's method on the root of the rise, which is straight for a Gaussian.
        drift = (threshold(index, value + sign * tried * PRECISION) - level) / (tried * PRECISION)
        slope = sign * profile.slopes(found, index) - drift
        rise = np.sqrt(np.maximum(found.q - origins.q[walks], 0))
        step = -excess / slope * 2 * rise / (rise + np.sqrt(np.maximum(rise**2 - excess, 0)))
        done = (np.abs(step) < PRECISION * tried) & (np.abs(excess) < 10 * PRECISION * level) & (slope > 0)
        growth = 4.0 ** min(1 + attempt // 3, 2 if profile.curved else 8)
        farthest = np.minimum(np.maximum(tried * growth, distance[walks]), room[walks])
        fallback = np.where(np.isinf(high), farthest, np.where(high > 100 * low, high / 8, (low + high) / 2))
        # A long step may have failed to follow the valley, so its verdict is tried again from close by.
        doubted = (
            profile.curved
            & below
            & (low > 0.9 * high)
            & (high < barred[walks])
            & (attempt < 2 * NEWTON_STEPS)
        )
        newton = (tried + step > low) & (tried + step < high) & (slope > 0)
        newton &= attempt < NEWTON_STEPS or attempt % 2 == 0
        distance[walks] = np.where(
            newton | done, np.minimum(tried + step, farthest), np.where(doubted, high, fallback)
        )
        ends[walks] = base[walks] + sign * distance[walks]
        unended = below & (tried == room[walks]) | asymptotes.reached(walks, tried, found, excess)
        ends[walks[unended]] = bound[walks[unended]]
        # At the edge of what a function or a relation allows, the last point inside is the end.
        walled = ~(done | unended) & (high - low < PRECISION**2 * low + 1e-15 * np.abs(base[walks]))
        if len(last := walks[walled]):
            points[last] = within[last]
            ends[last] = quantities.pick(points.theta[last], indices[last])[0]
        walks = walks[~(done | unended | walled)]
    points[np.isinf(ends)] = within[np.isinf(ends)]
    return ends, points
