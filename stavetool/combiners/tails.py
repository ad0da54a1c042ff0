"""How far the origin lies out in a sum of Gaussians, in any number of dimensions."""

import math

import numpy as np

from stavetool.likelihood.distributions import chi2_log_tail, log_sum_exp, significance
from stavetool.table import Floats

RAYS, STEPS = 256, 400  # from each Gaussian's centre: enough for a hundredth of a sigma
BEYOND = 8.0  # widths past the origin's own distance, where no probability is left


def sigmas_of(chi2: float, dof: int) -> float:
    """The two-sided significance of a χ²."""
    chi2 = max(chi2, 0.0)
    return math.sqrt(chi2) if dof == 1 else significance(chi2_log_tail(chi2, dof))


def distances(means: Floats, covariances: Floats) -> Floats:
    """The χ² of the origin in each Gaussian."""
    return np.asarray(np.vecdot(means, np.linalg.solve(covariances, means[..., None])[..., 0]))


def _rays(dimensions: int) -> Floats:
    if dimensions == 2:
        angles = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
        return np.stack([np.cos(angles), np.sin(angles)], 1)
    rays = np.random.default_rng(0).standard_normal((RAYS, dimensions))
    return np.asarray(np.vstack([rays, -rays]) / np.tile(np.linalg.norm(rays, axis=1), 2)[:, None])


def significance_of_origin(weights: Floats, means: Floats, covariances: Floats) -> float:
    """In sigmas, how rarely the density is as low as it is at the origin."""
    count, nearest = means.shape[1], float(distances(means, covariances).min())
    if len(weights) == 1 or nearest > 600:  # there the other Gaussians make no difference
        return sigmas_of(nearest, count)
    roots = np.linalg.cholesky(covariances)
    inverses, peaks = np.linalg.inv(roots), np.log(weights + 1e-300) - np.linalg.slogdet(roots)[1]

    def log_density(points: Floats) -> Floats:
        pulls = (points - means[:, None]) @ inverses.mT
        return log_sum_exp(peaks[:, None] - np.vecdot(pulls, pulls) / 2, axis=0)

    level, rays = log_density(np.zeros((1, count)))[0], _rays(count)
    edges = np.linspace(0, math.sqrt(nearest + count) + BEYOND, STEPS + 1)
    shells = -np.diff(np.exp([chi2_log_tail(edge * edge, count) for edge in edges.tolist()]))
    outside = 0.0
    for weight, mean, root in zip(weights, means, roots, strict=True):
        points = mean + edges[:, None, None] * (rays @ root.T)
        above = log_density(points.reshape(-1, count)).reshape(len(edges), -1) - level
        low, high = np.minimum(above[:-1], above[1:]), np.maximum(above[:-1], above[1:])
        outside += weight * shells @ np.clip(-low / np.maximum(high - low, 1e-300), 0, 1).mean(1)
    return significance(math.log(max(outside, 1e-300)))
