"""Linear propagation of errors where parameters have bounds."""

from itertools import product

import numpy as np

from stavetool.numerics.likelihood import Points, column_sizes, norms
from stavetool.numerics.problem import Problem
from stavetool.table import Floats

MOST_BOUNDS = 7


def bounded_reach(problem: Problem, best: Points, radius: float, slopes: Floats) -> Floats:
    """The most that each column of `slopes` can gain, within the bounds and a rise in q of radius².

    The best point lies on some face of the bounds, where it is the extreme of an ellipsoid.
    """
    size = column_sizes(best.root)[0]
    root, pull, slopes = best.root[0] / size, best.pull[0], slopes / size[:, None]
    low, high = ((bound - best.theta[0]) * size for bound in (problem.lower, problem.upper))
    errors, level = norms(best.spread()[0]) * size, radius**2 + pull @ pull
    room = np.minimum(-low, high) / errors
    near = [i for i in np.argsort(room)[:MOST_BOUNDS].tolist() if room[i] < 2 * level**0.5]
    choices = [[np.nan, *(end for end in (low[i], high[i]) if np.isfinite(end))] for i in near]
    reach = np.zeros(slopes.shape[1])
    for face in product(*choices):
        move = np.full(len(size), np.nan)
        move[near] = face
        free = np.isnan(move)
        inverse = np.linalg.pinv(root[:, free], rcond=1e-14)
        move[free] = -inverse @ (root[:, ~free] @ move[~free] + pull)
        if (left := level - norms(root @ move + pull) ** 2) < 0:
            continue
        moves, along = np.tile(move, (len(reach), 1)), slopes[free].T @ inverse
        moves[:, free] += left**0.5 * (along / np.maximum(norms(along), 1e-300)[:, None]) @ inverse.T
        slack = 1e-9 * errors
        allowed = ((moves >= low - slack) & (moves <= high + slack))[:, near].all(1)
        reach = np.maximum(reach, np.where(allowed, np.vecdot(moves, slopes.T), 0))
    return reach
