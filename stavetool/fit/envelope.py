"""The highest and lowest curves in a confidence region, which may have several pieces."""

import numpy as np

from stavetool.fit.minima import affordable
from stavetool.fit.minimiser import HELD, descend
from stavetool.fit.starts import spaced
from stavetool.likelihood.objective import Likelihood, Points, column_sizes, norms
from stavetool.table import Floats

STEPS = 25


def _towards_extreme(likelihood: Likelihood, here: Points, slopes: Floats, level: float) -> Floats:
    """Where the curve is extreme while the local quadratic stays below `level`."""
    problem, free = likelihood.problem, np.ones(here.theta.shape, dtype=bool)
    size = column_sizes(here.root)
    for _ in range(1 + 2 * problem.bounded):
        root = here.root * (free / size)[:, None]
        inverse = np.linalg.pinv(root, rcond=1e-14)
        centre = -np.vecdot(inverse, here.pull[:, None])
        room = level - here.q + norms(np.vecdot(root, centre[:, None])) ** 2
        along = np.vecdot(inverse.mT, (slopes / size)[:, None])
        along *= (np.sqrt(np.maximum(room, 0)) / np.maximum(norms(along), 1e-300))[:, None]
        step = free * (centre + np.vecdot(inverse, along[:, None])) / size
        free &= ~np.where(step > 0, here.theta >= problem.upper, here.theta <= problem.lower)
    # Stop at the first bound in the way, from where the next step follows it.
    ahead = np.where(step > 0, problem.upper, problem.lower) - here.theta
    step *= np.where(free & (step != 0), np.minimum(ahead / step * (1 + 1e-12), 1), 1).min(1, keepdims=True)
    return np.asarray(np.clip(here.theta + step, problem.lower, problem.upper))


def extreme_points(likelihood: Likelihood, minima: Points, rise: float, x: Floats) -> Floats:
    """Parameter values within `rise` of the best fit, among them those that bound the curve at each x."""
    level, x = minima.q[0] + rise, np.unique(x)
    # The extremes at some of a plot's many x also enclose those between them.
    held, x = minima[minima.q <= level][:4], x[spaced(len(x), max(affordable(likelihood, 100) // 2, 10))]
    origin, position, side = np.indices((len(held), len(x), 2)).reshape(3, -1)
    here, model, inside = held[origin], likelihood.problem.model_at(x), [held.theta]
    lanes, length = np.arange(len(here)), np.ones(len(here))
    with np.errstate(all="ignore"):
        for _ in range(STEPS):
            slopes = (
                np.nan_to_num(model.with_jacobian(here.theta)[1][lanes, :, position])
                * (2 * side - 1)[:, None]
            )
            step = _towards_extreme(likelihood, here, slopes, level) - here.theta
            theta = here.theta + length[:, None] * step
            trial = descend(likelihood, theta, here.strain, HELD, tolerance=1e-4, iterations=5)
            inside.append(trial.theta[trial.q < level + 1e-3 * rise])
            # A step that overshoots a little is taken, since the next one returns to the boundary.
            taken = trial.q < level + 0.5 * rise
            settled = taken.all() and norms(np.vecdot(here.root, step[:, None])).max() < 3e-3 * rise**0.5
            here[taken], length = trial[taken], np.where(taken, np.minimum(1.5 * length, 1), length / 3)
            if settled:
                break
    return np.vstack(inside)
