"""The profile likelihood: the best fit with one parameter held at each of some values."""

import numpy as np

from stavetool.fit import starts
from stavetool.fit.minima import affordable
from stavetool.fit.minimiser import descend, with_best_linear
from stavetool.fit.search import reassign_blame, settle
from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.table import Floats, Indices

TOLERANCE = 1e-8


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


def _scaled(origins: Points, indices: Indices, values: Floats) -> Floats:
    """The same, with the others following as powers of it. That holds along an asymptote, and beyond."""
    lanes = np.arange(len(values))
    own = origins.theta[lanes, indices]
    powers = np.clip(np.nan_to_num(_moved(origins, indices, 2 * own) / origins.theta - 1), -3, 3)
    whole = powers.round()
    powers, ratio = np.where(np.abs(powers - whole) < 0.1, whole, powers), (values / own)[:, None]
    theta = origins.theta * np.abs(ratio) ** powers * np.sign(ratio) ** whole
    theta[lanes, indices] = values
    return np.asarray(theta)


def follow(likelihood: Likelihood, origins: Points, indices: Indices, values: Floats) -> Points:
    """The profile at these values, on the branch that each origin lies on."""
    free = np.arange(origins.theta.shape[1]) != indices[:, None]
    with np.errstate(all="ignore"):
        theta = _moved(origins, indices, values)
        if likelihood.problem.curved and free.any():
            far = np.flatnonzero(~(np.abs(theta / origins.theta - 1.25) < 0.75).all(1))
            if len(far):  # a straight line may have left the valley
                both = np.append(far, far)
                guesses = np.vstack([theta[far], _scaled(origins[far], indices[far], values[far])])
                tried = descend(likelihood, guesses, origins.strain[both], free[both], iterations=3)
                choice = tried.q.reshape(2, -1).argmin(0) * len(far) + np.arange(len(far))
                theta[far] = tried.theta[choice]
    found = descend(likelihood, theta, origins.strain, free, tolerance=TOLERANCE, iterations=300)
    if len(lost := np.flatnonzero(~np.isfinite(found.q))) and free.any():
        theta = np.where(free, origins.theta, values[:, None])[lost]
        if likelihood.separable:
            theta = with_best_linear(likelihood, theta, free[lost]).theta
        found[lost] = descend(
            likelihood, theta, origins.strain[lost], free[lost], tolerance=TOLERANCE, iterations=300
        )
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
