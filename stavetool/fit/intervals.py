"""Profile-likelihood intervals, with every piece."""

from itertools import pairwise

import numpy as np

from stavetool.errors import FitError
from stavetool.fit.crossings import Threshold, Walks
from stavetool.fit.profile import follow, profile
from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.model.model import Problem
from stavetool.table import Floats, Indices

Pieces = list[tuple[float, float]]

LARGEST_Q = 1e13
FARTHEST = 1e9
LADDER = 0.5 ** np.arange(24)
# Where to look for a gap between two minima: evenly, and for a nonlinear model also close to either.
EVENLY = np.linspace(0, 1, 26)[1:-1]
CLOSELY = np.concatenate([EVENLY, 0.4 ** np.arange(4, 10), 1 - 0.4 ** np.arange(4, 10)])


def constant(rise: float) -> Threshold:
    return lambda indices, values: np.full(len(values), rise)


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
    with np.errstate(all="ignore"):
        along, ends, points = _walk(likelihood, minima, threshold, indices)
        for attempt in range(3 if problem.curved else 0):
            seeds = _strays(likelihood, minima, threshold, along, ends, points)
            if not attempt:
                endless = np.isinf(ends)
                seeds += _beyond_infinity(likelihood, minima, threshold, points[endless], along[endless])
            if not seeds:
                break
            minima = Points.join(minima[:1], *seeds[:6], minima[1:])
            along, ends, points = _walk(likelihood, minima, threshold, indices)
    if problem.curved:  # so far out, it is overflow that has ended a walk
        size = (np.abs(minima.theta[0]) + norms(minima[:1].spread()[0]))[along]
        outward = np.where(np.arange(len(ends)) % 2, problem.upper[along], problem.lower[along])
        ends = np.where((np.abs(ends) / FARTHEST > size) & (np.sign(ends) == np.sign(outward)), outward, ends)
    return [
        _merged(_folded(problem, minima.theta[0], index, ends[along == index].reshape(-1, 2)).tolist())
        for index in indices.tolist()
    ]


def _folded(problem: Problem, best: Floats, index: int, pieces: Floats) -> Floats:
    """Where the model ignores a parameter's sign, as with a width, the pieces on the best fit's side of 0."""
    both_signs = problem.curved and (np.sign(pieces) == -np.sign(best[index])).any()
    if (
        not both_signs
        or problem.lower[index] != -problem.upper[index]
        or not problem.ignores_sign(best)[index]
    ):
        return pieces
    sizes = np.sort(np.abs(pieces))
    sizes[(pieces[:, 0] < 0) & (pieces[:, 1] > 0), 0] = 0
    folded = np.sort(np.copysign(sizes, best[index]) + 0.0)
    return np.asarray(folded[np.argsort(folded[:, 0])])


def extents(likelihood: Likelihood, minima: Points, rise: float) -> Floats:
    """(parameter, 2): roughly how far each parameter can go from some minimum before q has risen so much."""
    minima, size = minima[minima.q < minima.q[0] + rise][:4], minima.theta.shape[1]
    origins, indices, sides = np.indices((len(minima), size, 2)).reshape(3, -1)
    walks, signs = Walks(likelihood, minima, constant(rise)), np.where(sides, 1.0, -1.0)
    with np.errstate(all="ignore"):
        ends = walks.cross(minima[origins], indices, signs, signs * np.inf)[0].reshape(-1, size, 2)
    return np.column_stack([ends[:, :, 0].min(0), ends[:, :, 1].max(0)])


def _strays(
    likelihood: Likelihood, minima: Points, threshold: Threshold, along: Indices, ends: Floats, points: Points
) -> list[Points]:
    """Where one parameter's interval ends, the others must lie within theirs. If not, a branch was missed."""
    usable, found = np.isfinite(ends) & np.isfinite(points.q), []
    for index in set(along.tolist()):
        values, (low, high) = points.theta[:, index, None], ends[along == index].reshape(-1, 2).T
        misses = np.clip(values, low, high) - values
        misses = misses[np.arange(len(values)), np.abs(misses).argmin(1)] * (usable & (along != index))
        worst, same = np.abs(misses).argmax().repeat(2), np.full(2, index)
        if abs(misses[worst[0]]) > 1e-3 * norms(minima[:1].spread()[0, index]):
            tried = values[worst, 0] + misses[worst] * [0, 0.1]
            stray = follow(likelihood, points[worst], same, tried).lowest()
            if stray.q[0] - minima.q[0] < threshold(same, tried).min() - 1e-3:
                found.append(stray)
    return found


def _beyond_infinity(
    likelihood: Likelihood, minima: Points, threshold: Threshold, far: Points, indices: Indices
) -> list[Points]:
    """Points of the pieces that come back from infinity with the other sign, as a lifetime's can."""
    found = []
    for lane, index in enumerate(indices.tolist()):
        value, same = far.theta[lane, index], np.full(2 * len(LADDER), index)
        size = min(abs(value), 300 * (abs(minima.theta[0, index]) + norms(minima[:1].spread()[0, index])))
        values = np.copysign(size, value) * np.append(-LADDER, LADDER)
        if not likelihood.problem.lower[index] < values[0] < likelihood.problem.upper[index]:
            continue
        origin = follow(likelihood, far[lane : lane + 1], same[:1], values[-len(LADDER) :][:1])
        rungs = follow(likelihood, origin[0 * same], same, values)
        rise, level = rungs.q - minima.q[0], threshold(same, values)
        # The innermost rung that is still well inside, unless this side only mirrors the other.
        inside = int(np.append((rise < (level + rise[0]) / 2)[: len(LADDER)], False).argmin())
        there, here = rise.reshape(2, -1)[:, : inside + 1]
        if inside and not np.allclose(there, here, atol=1e-4):
            found.append(rungs[inside - 1 : inside])
    return found


def _walk(
    likelihood: Likelihood, minima: Points, threshold: Threshold, indices: Indices
) -> tuple[Indices, Floats, Points]:
    """The ends of the pieces around these points, in order: each one's parameter, value and point."""
    curved = likelihood.problem.curved
    walks: list[tuple[int, int, float, float]] = []  # minimum, parameter, sign, barrier
    for index in indices.tolist():
        values, same = minima.theta[:, index], np.full(len(minima), index)
        held = np.flatnonzero(minima.q - minima.q[0] <= threshold(same, values))
        held = held[np.argsort(values[held])].tolist()
        walks.append((held[0], index, -1.0, -np.inf))
        for left, right in pairwise(held):
            between = np.sort(values[left] + (values[right] - values[left]) * (CLOSELY if curved else EVENLY))
            same = np.full(len(between), index)
            sides = minima[np.array([left, right, *range(min(len(minima), 4))])]
            found = profile(likelihood, sides, same, between)
            gap = between[found.q - minima.q[0] > threshold(same, between)]
            if len(gap):
                walks += [(left, index, 1.0, gap[0]), (right, index, -1.0, gap[-1])]
        walks.append((held[-1], index, 1.0, np.inf))
    origins, along, signs, barriers = (np.array(column) for column in zip(*walks, strict=True))
    return along, *Walks(likelihood, minima, threshold).ends(minima[origins], along, signs, barriers)


def _merged(pieces: list[list[float]]) -> Pieces:
    merged: Pieces = []
    for low, high in pieces:
        if merged and low <= merged[-1][1] + 1e-6 * np.nan_to_num(high - merged[-1][0], posinf=abs(low)):
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged
