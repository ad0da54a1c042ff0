"""How many starts a search can afford, and which of their ends are different minima."""

import numpy as np

from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms

BATCH_BUDGET = 300_000  # in independent rows per iteration
ROUGH, ROUGH_STEPS = 1e-6, 200  # the tolerance of a search; only the distinct minima are polished
GAIN = 1e-3  # in q: a new minimum that is lower by less has not changed the search's direction
TIE = 1e-5
IRRELEVANT = 100.0  # a minimum this far above the best matters at no confidence level


def affordable(likelihood: Likelihood, most: int) -> int:
    """How many walkers to run at once."""
    return int(np.clip(BATCH_BUDGET / likelihood.cost, min(most, 6), most))


def distinct(points: Points, most: int = 24) -> Points:
    """The different minima, best first. Of equally good ones the earliest leads."""
    if len(points) > 1:
        points = (
            points[points.q <= points.q.min() + IRRELEVANT] if np.isfinite(points.q.min()) else points[:1]
        )
    if len(points) == 1:
        return points
    order = np.argsort(np.where(points.q < points.q.min() + TIE, -np.inf, points.q), kind="stable")
    kept: list[int] = []
    log_inflation = np.log1p(points.inflation)
    while len(order) and len(kept) < most:
        first, order = order[0], order[1:]
        kept.append(first)
        with np.errstate(all="ignore"):
            apart = norms((points.theta[order] - points.theta[first]) @ points.root[first].T) > 0.05
        apart |= np.abs(log_inflation[order] - log_inflation[first]).max(1, initial=0) > 0.3
        order = order[apart]
    return points[np.array(kept)]
