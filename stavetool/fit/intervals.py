"""Profile-likelihood intervals of parameters and their functions, with every piece."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from stavetool.errors import FitError
from stavetool.fit.constraints import constants
from stavetool.fit.crossings import Threshold, crossings, deepest_crossings
from stavetool.fit.profile import Profile
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.table import Floats, Indices

Pieces = list[tuple[float, float]]

LARGEST_Q = 1e13
FARTHEST = 1e9  # times a quantity's size: an end so far out is where the numbers overflow
SEARCHES, NEW_BRANCHES = 3, 6  # how often pieces that were missed are looked for, and how many each time
LADDER, LADDER_TOP = (
    0.5 ** np.arange(24),
    300,
)  # steps back from infinity, from so many times a parameter's size
# Where to look for a gap between two minima: evenly, and for a nonlinear model also close to either.
EVENLY = np.linspace(0, 1, 26)[1:-1]
CLOSELY = np.concatenate([EVENLY, 0.4 ** np.arange(4, 10), 1 - 0.4 ** np.arange(4, 10)])
SAME_VALUE = 1e-3  # in errors
STRAY_TRIALS = (0, 0.1, -1)  # from a value outside all pieces, as shares of the way to the nearest one


@dataclass(frozen=True)
class Ends:
    """The ends of the pieces, in pairs: each one's quantity, its value, and the profile's point there."""

    indices: Indices
    values: Floats
    points: Points


def constant(rise: float) -> Threshold:
    return lambda indices, values: np.full(len(values), rise)


def within_reach(profile: Profile, threshold: Threshold, indices: Indices) -> Profile:
    """A branch lies above its minimum, so one far above the threshold decides nothing."""
    minima = profile.minima
    levels = threshold(indices, profile.quantities.values(minima.theta[:1])[0, indices])
    return replace(profile, minima=minima[minima.q <= minima.q[0] + 2 * levels.max() + 2])


def _gaussian(profile: Profile) -> tuple[Floats, Floats]:
    """Every quantity's value and Gaussian error at the best fit."""
    values, spread = profile.quantities.propagated(profile.minima.theta[:1], profile.minima[:1].spread())
    return values[0], norms(spread[0])


def intervals(profile: Profile, threshold: Threshold) -> list[Pieces]:
    """For each quantity, the pieces of {value: profile − minimum ≤ threshold}, ascending."""
    model, quantities, every = (
        profile.likelihood.model,
        profile.quantities,
        np.arange(len(profile.quantities)),
    )
    centre, error = _gaussian(profile)
    if profile.quadratic:
        half = error * np.sqrt(threshold(every, centre))
        return [[piece] for piece in zip((centre - half).tolist(), (centre + half).tolist(), strict=True)]
    # A phase whose error reaches half a turn can take any value.
    turn = np.append(profile.half_turns[: model.count], np.zeros(len(every) - model.count))
    undetermined = (turn > 0) & (error * np.sqrt(threshold(every, centre)) >= turn)
    fixed = constants(model, profile.minima)
    wanted = ~undetermined & ~fixed
    found = interval_ends(profile, threshold, every[wanted if wanted.any() else ~fixed])
    along, ends = found.indices, found.values
    if profile.curved:
        outward = np.where(np.arange(len(ends)) % 2, quantities.upper[along], quantities.lower[along])
        far = np.abs(ends) / FARTHEST > np.where(error > 0, np.abs(centre) + error, np.inf)[along]
        ends = np.where(far & (np.sign(ends) == np.sign(outward)), outward, ends)
    pieces = [
        _folded(model, profile.minima.theta[0], i, ends[along == i].reshape(-1, 2)).tolist()
        for i in every.tolist()
    ]
    for index in np.flatnonzero(undetermined):
        pieces[index] = [[quantities.lower[index], quantities.upper[index]]]
    for index in np.flatnonzero(fixed):
        pieces[index] = [[centre[index], centre[index]]]
    return [_merged(each) for each in pieces]


def interval_ends(profile: Profile, threshold: Threshold, indices: Indices) -> Ends:
    if profile.minima.q[0] > LARGEST_Q:
        raise FitError(
            f"the misfit ({profile.minima.q[0]:.1e}) is so large that rounding hides the interval; "
            "check the units"
        )
    profile = within_reach(profile, threshold, indices)
    with np.errstate(all="ignore"):
        ends = _walk(profile, threshold, indices)
        for attempt in range(SEARCHES if profile.curved else 0):
            seeds = _strays(profile, threshold, ends) + (
                [] if attempt else _beyond_infinity(profile, threshold, ends)
            )
            if not seeds:
                break
            minima = Points.join(profile.minima[:1], *seeds[:NEW_BRANCHES], profile.minima[1:])
            profile = replace(profile, minima=minima)
            ends = _walk(profile, threshold, indices)
    return ends


def _folded(model: Model, best: Floats, index: int, pieces: Floats) -> Floats:
    """Where the model ignores an unbounded parameter's sign, the pieces on the best fit's side of 0."""
    if not model.curved or index >= model.count or not (np.sign(pieces) == -np.sign(best[index])).any():
        return pieces
    if np.isfinite([model.lower[index], model.upper[index]]).any() or not model.ignores_sign(best)[index]:
        return pieces
    sizes = np.sort(np.abs(pieces))
    sizes[(pieces[:, 0] < 0) & (pieces[:, 1] > 0), 0] = 0
    folded = np.sort(np.copysign(sizes, best[index]) + 0.0)
    return np.asarray(folded[np.argsort(folded[:, 0])])


def extents(profile: Profile, rise: float) -> Floats:
    """(parameter, 2): roughly how far each parameter can go from some minimum before q has risen so much."""
    minima, size = (
        profile.minima[profile.minima.q < profile.minima.q[0] + rise][:4],
        profile.quantities.parameters,
    )
    origins, indices, sides = np.indices((len(minima), size, 2)).reshape(3, -1)
    signs = np.where(sides, 1.0, -1.0)
    with np.errstate(all="ignore"):
        ends = crossings(profile, constant(rise), minima[origins], indices, signs, signs * np.inf)[0]
    ends = ends.reshape(-1, size, 2)
    return np.column_stack([ends[:, :, 0].min(0), ends[:, :, 1].max(0)])


def _strays(profile: Profile, threshold: Threshold, ends: Ends) -> list[Points]:
    """Where one quantity's interval ends, the others must lie within theirs. If not, a branch was missed."""
    usable, found = np.isfinite(ends.values) & np.isfinite(ends.points.q), []
    seen, (centre, errors) = profile.quantities.values(ends.points.theta), _gaussian(profile)
    for index in set(ends.indices.tolist()):
        values, (low, high) = seen[:, index, None], ends.values[ends.indices == index].reshape(-1, 2).T
        misses = np.clip(values, low, high) - values
        misses = misses[np.arange(len(values)), np.abs(misses).argmin(1)]
        misses = np.where(usable & (ends.indices != index) & np.isfinite(misses), misses, 0)
        worst, same = np.abs(misses).argmax().repeat(len(STRAY_TRIALS)), np.full(len(STRAY_TRIALS), index)
        widths = np.abs(np.append(low, high) - centre[index])  # near a pole the error is far larger
        if abs(misses[worst[0]]) > SAME_VALUE * min(errors[index], widths[widths > 0].min(initial=np.inf)):
            tried = values[worst, 0] + misses[worst] * STRAY_TRIALS
            stray = profile.follow(ends.points[worst], same, tried).lowest()
            if stray.q[0] - profile.minima.q[0] < threshold(same, tried).min() - 1e-3:
                found.append(stray)
    return found


def _beyond_infinity(profile: Profile, threshold: Threshold, ends: Ends) -> list[Points]:
    """Points of the pieces that come back from infinity with the other sign, as a lifetime's can."""
    model, found = profile.likelihood.model, []
    for end in np.flatnonzero(np.isinf(ends.values) & (ends.indices < model.count)).tolist():
        index, far, (centre, error) = ends.indices[end], ends.points[end : end + 1], _gaussian(profile)
        value, same = far.theta[0, index], np.full(2 * len(LADDER), index)
        size = min(abs(value), LADDER_TOP * (abs(centre[index]) + error[index]))
        values = np.copysign(size, value) * np.append(-LADDER, LADDER)
        if not model.lower[index] < values[0] < model.upper[index]:
            continue
        origin = profile.follow(far, same[:1], values[-len(LADDER) :][:1])
        rungs = profile.follow(origin[0 * same], same, values)
        rise, level = rungs.q - profile.minima.q[0], threshold(same, values)
        # The innermost rung that is still well inside, unless this side only mirrors the other.
        inside = int(np.append((rise < (level + rise[0]) / 2)[: len(LADDER)], False).argmin())
        there, here = rise.reshape(2, -1)[:, : inside + 1]
        if inside and not np.allclose(there, here, atol=1e-4):
            found.append(rungs[inside - 1 : inside])
    return found


def _walk(profile: Profile, threshold: Threshold, indices: Indices) -> Ends:
    """The ends of the pieces around the profile's minima."""
    minima, seen = profile.minima, profile.quantities.values(profile.minima.theta)
    errors = _gaussian(profile)[1] if len(minima) > 1 else 0 * seen[0]
    walks: list[tuple[int, int, float, float]] = []  # minimum, quantity, sign, barrier
    for index in indices.tolist():
        values, inside = seen[:, index], [0]
        if len(minima) > 1:
            held = minima.q - minima.q[0] <= threshold(np.full(len(minima), index), values)
            inside = sorted({0, *np.flatnonzero(held).tolist()}, key=values.__getitem__)
        walks.append((inside[0], index, -1.0, -np.inf))
        for left, right in pairwise(inside):
            if values[right] - values[left] < SAME_VALUE * min(errors[index], abs(values[left])):
                continue
            between = np.sort(
                values[left] + (values[right] - values[left]) * (CLOSELY if profile.curved else EVENLY)
            )
            same = np.full(len(between), index)
            found = profile.at(
                same,
                between,
                minima[np.array(list(dict.fromkeys([left, right, *range(min(len(minima), 4))])))],
            )
            gap = between[found.q - minima.q[0] > threshold(same, between)]
            if len(gap):
                walks += [(left, index, 1.0, gap[0]), (right, index, -1.0, gap[-1])]
        walks.append((inside[-1], index, 1.0, np.inf))
    origins, along, signs, barriers = (np.array(column) for column in zip(*walks, strict=True))
    return Ends(along, *deepest_crossings(profile, threshold, minima[origins], along, signs, barriers))


def _merged(pieces: list[list[float]]) -> Pieces:
    merged: Pieces = []
    for low, high in pieces:
        if merged and low <= merged[-1][1] + 1e-6 * np.nan_to_num(high - merged[-1][0], posinf=abs(low)):
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged
