"""Slow, obvious versions of the statistics. They share no code with the engine."""

from itertools import product

import numpy as np
from scipy import optimize, special, stats


def discrepant_set(rng, most=8):
    """Values in clusters with the odd outlier, and errors that differ by up to a factor of ten."""
    count = rng.integers(2, most + 1)
    errors = 10 ** rng.uniform(-0.5, 0.5, count)
    centres = rng.normal(0, rng.choice([2, 5, 15]), rng.integers(1, 4))
    values = rng.choice(centres, count) + errors * rng.standard_t(2, count)
    return values, errors


def gvm_terms(residuals, stat, sys, r):
    """Each independent measurement's term in q, from all three roots of its cubic."""
    nu = 1 / (2 * r**2)
    residuals, stat, tolerated, nu = np.broadcast_arrays(residuals, stat, nu * sys**2, nu)
    companion = np.zeros((*residuals.shape, 3, 3))
    companion[..., 1, 0] = companion[..., 2, 1] = 1
    companion[..., 0, :] = np.stack([residuals, -tolerated - (1 + nu) * stat**2, residuals * tolerated], -1)
    shifts = np.moveaxis(np.linalg.eigvals(companion).real, -1, 0) if stat.any() else residuals[None]
    shifts = np.where(stat > 0, shifts, residuals)
    gaussian = ((residuals - shifts) / np.where(stat > 0, stat, 1)) ** 2
    return (gaussian + (1 + nu) * np.log1p(shifts**2 / tolerated)).min(0)


def scan(q, grid, rise=1.0):
    """The global minimum of q(array) and the pieces within `rise` of it, from a fine grid."""
    grid = np.unique(grid)
    heights = q(grid)

    def at(x):
        return q(np.array([x]))[0]

    dips = np.flatnonzero((heights[1:-1] <= heights[:-2]) & (heights[1:-1] <= heights[2:])) + 1
    dips = dips[heights[dips] < heights.min() + rise + 1]
    minima = [
        optimize.minimize_scalar(at, bounds=grid[[i - 1, i + 1]], options={"xatol": 1e-9}) for i in dips
    ]
    best = min(minima, key=lambda found: found.fun)
    order = np.argsort(np.append(grid, [m.x for m in minima]))
    grid = np.append(grid, [m.x for m in minima])[order]
    heights = np.append(heights, [m.fun for m in minima])[order]
    edges = np.flatnonzero(np.diff(heights < best.fun + rise))
    ends = [optimize.brentq(lambda x: at(x) - best.fun - rise, grid[i], grid[i + 1]) for i in edges]
    return best.x, best.fun, np.reshape(ends, (-1, 2))


def grid_around(values, errors, points=40):
    near = values + errors * np.linspace(-4, 4, points)[:, None]
    return np.append(
        near, np.linspace(near.min() - 20 * errors.max(), near.max() + 20 * errors.max(), 5 * points)
    )


def nuisance_q(values, stat, parts, rng, mu=None, starts=60):
    """The least q of an average, with every nuisance parameter handed to a minimiser.

    `parts` lists (columns, r): the shifts of the measurements per unit of each of the part's parameters.
    """
    columns = np.hstack([part for part, _ in parts] + [np.ones((len(values), int(mu is None)))])
    owner = np.repeat(np.arange(len(parts)), [part.shape[1] for part, _ in parts])
    nu = np.array([1 / (2 * r**2) for _, r in parts])
    weight, data = nu + np.bincount(owner), values - (mu or 0)

    def q(point):
        pulls, nuisance = (data - columns @ point) / stat, point[: len(owner)]
        squares = np.bincount(owner, nuisance**2)
        gradient = -2 * columns.T @ (pulls / stat)
        gradient[: len(owner)] += 2 * (weight / (nu + squares))[owner] * nuisance
        return pulls @ pulls + weight @ np.log1p(squares / nu), gradient

    def start():
        loose = np.append(
            np.where(rng.random(len(parts)) < rng.random(), 1e-4, 1)[owner], np.zeros(int(mu is None))
        )
        design = columns / stat[:, None]
        return np.linalg.solve(design.T @ design + np.diag(loose), design.T @ (data / stat))

    best = min((optimize.minimize(q, start(), jac=True) for _ in range(starts)), key=lambda found: found.fun)
    return best.x[-1], best.fun


def mixture_log_likelihood(values, covariance, means, weights):
    """The exact sum over all assignments of measurements to components."""
    assignments = np.array(list(product(range(len(means)), repeat=len(values))))
    densities = stats.multivariate_normal(cov=covariance).logpdf(values - np.asarray(means)[assignments])
    return special.logsumexp(densities + np.log(np.maximum(weights, 1e-300))[assignments].sum(1))


def best_correlated_mixture(values, covariance, count, rng, starts=25):
    """The highest exact likelihood that plain EM reaches from random starts."""
    members = np.eye(count)[np.array(list(product(range(count), repeat=len(values))))]
    inverse = np.linalg.inv(covariance)
    normal, projected = members.mT @ inverse @ members, members.mT @ inverse @ values
    best = -np.inf
    for _ in range(starts):
        means, weights = rng.choice(values, count, replace=False), np.full(count, 1 / count)
        for _ in range(150):
            logs = (
                projected @ means - 0.5 * normal @ means @ means + members.sum(1) @ np.log(weights + 1e-300)
            )
            chance = special.softmax(logs)
            means = np.linalg.lstsq(np.tensordot(chance, normal, 1), chance @ projected)[0]
            weights = chance @ members.mean(1)
        best = max(best, mixture_log_likelihood(values, covariance, means, weights))
    return best


def best_mixture(values, errors, count, rng, starts=150):
    """Plain EM from many random starts: ln L, the means, the weights and each N_jk/π_j."""
    means = rng.choice(values, (starts, count)) + rng.normal(0, 0.3 * errors.min(), (starts, count))
    weights = rng.dirichlet(np.full(count, 3), starts)
    for step in range(900):
        logs = np.log(weights + 1e-300)[:, :, None] - 0.5 * ((values - means[:, :, None]) / errors) ** 2
        totals = np.logaddexp.reduce(logs, axis=1)
        shares = np.exp(logs - totals[:, None]) + 1e-300
        if step == 60:
            kept = np.argsort(-totals.sum(1))[:20]
            shares, totals = shares[kept], totals[kept]
        means, weights = (shares / errors**2) @ values / (shares / errors**2).sum(2), shares.mean(2)
    best = totals.sum(1).argmax()
    level = totals[best].sum() - np.log(errors * np.sqrt(2 * np.pi)).sum()
    return level, means[best], weights[best], shares[best] / weights[best][:, None]
