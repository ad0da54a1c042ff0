"""What the twin finds by integration or by linear algebra, and not by minimising."""

import itertools

import numpy as np
from scipy import optimize, stats
from twin import Twin, working_residual


def spread(twin, tau=0.0):
    """The rows' covariance, the Jacobian and the parameters' covariance of a symmetric linear fit."""
    covariance, jacobian = twin.covariance(tau), twin.jacobian(twin.theta)
    return covariance, jacobian, np.linalg.inv(jacobian.T @ np.linalg.solve(covariance, jacobian))


def row_pulls(twin):
    covariance, jacobian, errors = spread(twin)
    variances = np.diag(covariance - jacobian @ errors @ jacobian.T)
    return ((twin.y - twin.predict(twin.theta[None])[0]) / np.sqrt(variances))[: len(twin.rows)]


def joint_covariance(twin):
    """That of the parameters and then the shared effects, in a symmetric linear fit."""
    design, count = np.hstack([twin.jacobian(twin.theta), -twin.up.T]), len(twin.names)
    hessian = design.T @ (design / twin.known[0][:, None])
    hessian[count:, count:] += twin.prior_inverse
    return np.linalg.inv(hessian)


def reml_tau(twin):
    misfit = twin.y - twin.predict(twin.theta[None])[0]

    def q(tau):
        covariance, jacobian, errors = spread(twin, tau)
        solved = np.linalg.solve(covariance, misfit)
        chi2 = misfit @ solved - solved @ jacobian @ errors @ jacobian.T @ solved
        return chi2 + np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(errors)[1]

    grid = np.linspace(0, 4 * np.abs(misfit).max(), 200)
    best = min(grid, key=q)
    return abs(optimize.minimize_scalar(q, bounds=(best - grid[1], best + grid[1])).x)


def _row_density(twin, row, distances):
    """The likelihood of one row, with each uncertain variance integrated over its inverse-gamma prior."""
    parts = np.flatnonzero(twin.stretchable[0, :, row])
    if not len(parts):
        return np.exp(-(working_residual(distances, *np.sqrt(twin.known[:, row])) ** 2) / 2)
    assert (twin.stretchable[0] == twin.stretchable[1])[:, row].all() and np.ptp(twin.known[:, row]) == 0
    scales, density = np.geomspace(0.02, 3000, 120), 0
    weights = [stats.invgamma(nu / 2, scale=nu / 2).pdf(scales) * scales for nu in twin.nu[parts]]
    for chosen in itertools.product(range(len(scales)), repeat=len(parts)):
        variance = twin.known[0, row] + scales[list(chosen)] @ twin.stretchable[0, parts, row]
        weight = np.prod([w[k] for w, k in zip(weights, chosen, strict=True)])
        density += weight * np.exp(-(distances**2) / (2 * variance)) / np.sqrt(variance)
    return density


def posterior_quantiles(document, levels):
    """Of an average with a flat prior and up to two shared effects, which are summed over on a grid."""
    twin = Twin(document, uncertain=True)
    axis = np.sinh(np.linspace(-3.5, 3.5, 101))
    u = np.array(list(itertools.product(axis, repeat=len(twin.effects))))
    weights = np.hypot(1, u).prod(1)  # the grid's spacing
    for column, r in zip(u.T, twin.effect_r, strict=True):
        weights *= stats.t(1 / (2 * r * r)).pdf(column) if r else stats.norm.pdf(column)
    moved = twin.y + np.maximum(u, 0) @ twin.up + np.maximum(-u, 0) @ twin.down
    limits = document.get("parameters", {}).get("mu", {})
    edges = twin.values["mu"] + twin.unit[0] * np.sinh(np.linspace(-4.5, 4.5, 301))
    edges = np.unique(np.clip(edges, limits.get("min", -np.inf), limits.get("max", np.inf)))
    mu, distances = (edges[1:] + edges[:-1]) / 2, np.linspace(-60, 60, 6001)
    density = np.ones((len(mu), len(u)))
    for row in range(len(twin.y)):
        density *= np.interp(mu[:, None] - moved[:, row], distances, _row_density(twin, row, distances), 0, 0)
    mass = np.append(0, np.cumsum(density @ weights * np.diff(edges)))
    return np.interp(levels, mass / mass[-1], edges)
