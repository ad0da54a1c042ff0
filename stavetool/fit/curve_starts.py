"""Where to start a nonlinear fit, when the given start may be far off or in other units."""

from itertools import combinations

import numpy as np

from stavetool.fit.starts import SEED, spaced
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.table import Flags, Floats

ALL_SIGNS, MOST_SIGNS = 6, 200


def _positions(model: Model) -> tuple[Floats, float]:
    """Values between the points' x, where no threshold is singular, and their range. Without x, in y."""
    x = np.sort(model.table.values if model.predictor.positions is None else model.predictor.positions)
    return x + 0.3 * np.diff(x, append=x[-1]), float(np.ptp(x)) or 1.0


def _phases(model: Model, theta: Floats) -> list[Floats]:
    return model.predictor.phases(theta[:, : model.count])


def loose(point: Points) -> Flags:
    """The parameters whose error exceeds their value."""
    with np.errstate(all="ignore"):
        return np.asarray(~(norms(point.spread()[0]) < np.abs(point.theta[0])))


def revived(model: Model, point: Points) -> Floats:
    """The point with an everyday length for each parameter that it leaves loose, like a lost peak's width."""
    return np.where(loose(point), _positions(model)[1] / 25, point.theta[0])


def frequencies(model: Model, theta: Floats) -> dict[int, Floats]:
    """For each parameter that sets the pace of a wave, values from a quarter turn to one turn per point."""
    theta, grids = np.where(theta == 0, 1, theta), {}
    turns = np.arange(1, 4 * len(model.table) + 1) / 4
    with np.errstate(all="ignore"):
        for phase in _phases(model, np.vstack([theta, theta * (1 + np.eye(len(theta)))])):
            reach = np.ptp(phase, axis=1) / (2 * np.pi)
            powers = np.log2(reach[1:] / reach[0])
            for index in np.flatnonzero(np.isfinite(powers) & (np.abs(powers) > 0.4)).tolist():
                size = abs(theta[index]) * (turns / reach[0]) ** (1 / powers[index])
                grids[index] = np.copysign(size, model.start[index])
    return grids


@np.errstate(all="ignore")
def half_turns(model: Model, theta: Floats) -> Floats:
    """(point, parameter): the change that shifts a whole wave by half a turn, or 0 if it is no phase."""
    turns = np.zeros(theta.shape)
    for index in range(model.count if _phases(model, theta) else 0):
        nudge = 1e-3 * (np.abs(theta[:, index]) + 1)
        nudged = theta + np.outer(nudge, np.arange(theta.shape[1]) == index)
        with np.errstate(all="ignore"):
            for before, after in zip(_phases(model, theta), _phases(model, nudged), strict=True):
                slope = (after - before) / nudge[:, None]
                even = np.ptp(slope, axis=1) < 1e-4 * np.abs(slope[:, 0])
                turns[even, index] = np.pi / np.abs(slope[even, 0])
    return turns


def sweeps(model: Model, base: Floats, most: int) -> list[Floats]:
    """Starts that each change one parameter of `base`: to any position, length or rate, or any frequency."""
    x, span = _positions(model)
    lengths = span * np.geomspace(0.004, 16, 10)
    scales = np.concatenate([lengths, 1 / lengths])
    plain = [x[spaced(len(x), 60)], scales, -scales]
    grids, found = frequencies(model, base), []
    for index in np.flatnonzero(~model.linear_parameters).tolist():
        # The slower half is apart, so that its best start does not lose its place to an alias.
        for values in np.array_split(grids[index], 2) if index in grids else plain:
            values = values[(values >= model.lower[index]) & (values <= model.upper[index])]
            values = values[:most] if index in grids else values[spaced(len(values), most // 4)]
            theta = np.where(np.arange(len(base)) == index, values[:, None], base)
            if index in grids:
                third = 2 / 3 * half_turns(model, theta)
                theta = np.vstack([theta, theta + third, theta - third])
            found.append(theta)
    return [theta for theta in found if len(theta)]


def other_signs(model: Model, base: Floats) -> Floats:
    """The point with other signs, which no step reaches across a pole: all choices, or of one or two."""
    free = np.flatnonzero((-base >= model.lower)[: model.count] & (-base <= model.upper)[: model.count])
    counts = range(1, 1 + (len(free) if len(free) <= ALL_SIGNS else 2))
    flips = [chosen for count in counts for chosen in combinations(free.tolist(), count)][:MOST_SIGNS]
    return np.array(
        [np.where(np.isin(np.arange(model.size), chosen), -base, base) for chosen in [(), *flips]]
    )


def scattered(model: Model, leader: Floats, count: int, decades: float) -> Floats:
    """Random starts: around the user's start, on the scales that x suggests, and near `leader`."""
    rng = np.random.default_rng([SEED, count])
    centre, shape = model.start, (count, len(leader))
    size = np.where(centre == 0, 1.0, centre)
    width = decades * rng.random((count, 1)) ** 0.5
    # A common factor mends starts that are all wrong in the same way, as in other units.
    starts = size * 10 ** (width * (rng.uniform(-0.7, 0.7, shape) + rng.uniform(-0.7, 0.7, (count, 1))))
    starts *= np.where(rng.random(shape) < 0.08, -1, 1)
    x, span = _positions(model)
    lengths = span * 10 ** rng.uniform(-2.3, 0.5, shape)
    natural = np.choose(rng.integers(3, size=shape), [rng.choice(x, shape), lengths, 1 / lengths])
    starts = np.where(rng.random(shape) < rng.choice([0.0, 0.4, 1.0], (count, 1)), natural, starts)
    boxed = model.boxed
    inside = np.where(boxed, model.lower, 0) + np.where(boxed, model.upper - model.lower, 0) * rng.random(
        shape
    )
    anywhere = (starts < model.lower) | (starts > model.upper) | (np.arange(count) % 3 == 0)[:, None]
    starts = np.where(boxed & anywhere, inside, starts)
    # Much of the best fit so far may be right, such as all but one of its peaks, or nearly right.
    inherited, jitter = np.array([(0, 0), (0, 0), (0.6, 0), (0.6, 0), (0.9, 0.25)])[
        rng.integers(5, size=count)
    ].T
    nearby = leader * 10 ** (jitter[:, None] * rng.standard_normal(shape))
    starts = np.where(rng.random(shape) < inherited[:, None] * (len(leader) > 2), nearby, starts)
    starts[:4] = centre * 10 ** (decades * np.array([[-1], [-0.5], [0.5], [1]]))
    return np.asarray(np.where(model.linear_parameters & (model.x_errors is None), centre, starts))
