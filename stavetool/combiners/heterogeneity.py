"""Estimates of τ², the variance that the quoted errors leave unexplained."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stavetool.combiners.workspace import Workspace
from stavetool.errors import FitError
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.objective import Likelihood, reduce_rows
from stavetool.model.model import Model
from stavetool.table import Flags, Floats

PLAIN_ROUNDS, MOST_ROUNDS, SETTLED = 8, 100, 1e-5


@dataclass(frozen=True)
class Heterogeneity:
    tau: float = 0.0
    i_squared: float = 0.0  # the share of τ² in a typical row's variance (Higgins and Thompson)


def exposure(model: Model, tau: Floats | float) -> Floats:
    """What τ adds to each row's variance; nothing for a control measurement or a prior."""
    return np.append((tau / model.errors) ** 2, np.zeros(model.rows - len(model.table)))


def _lowest(objective: Callable[[float], float], top: float) -> float:
    """The global minimum over τ² ≥ 0, where τ² is in units of the smallest variance."""
    from scipy.optimize import minimize_scalar

    grid = np.linspace(0, math.asinh(100 * top), 12 + int(2 * math.asinh(100 * top)))

    def along(position: float) -> float:
        return objective(math.sinh(position) / 100)

    heights = [along(position) for position in grid]
    best = int(np.argmin(heights))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(along, bounds=bounds, options={"xatol": 1e-9})
    return math.sinh(found.x) / 100 if found.fun < heights[0] else 0.0


def _typical_variance(local: Linearisation, exposed: Floats) -> float:
    """The τ², in the units of `exposed`, that would double the expected χ²."""
    free = local.precision.diagonal[0] - (local.solve(local.levers) ** 2).sum(0)
    return float(local.model.dof / max(free @ exposed, 1e-300))


def _excess_variance(local: Linearisation, exposed: Floats, estimator: str) -> float:
    """τ², in the units of `exposed`, for the linearised model."""
    residuals, dof = local.residuals, local.model.dof

    def fit(variance: float) -> tuple[float, float]:
        """The least χ², and REML's log determinants."""
        precision = local.covariance.inverse(extra=variance * exposed)
        root, reduced = reduce_rows(precision, residuals[None], local.levers[None])
        chi2 = residuals @ precision.solve(residuals[None, None])[0, 0] - reduced[0] @ reduced[0]
        return float(chi2), float(precision.log_determinant()[0] + 2 * np.linalg.slogdet(root[0])[1])

    if estimator == "dl":
        return max(local.point.q[0] / dof - 1, 0) * _typical_variance(local, exposed)
    top = 10 * float((1 + residuals[exposed > 0] ** 2) @ (1 / exposed[exposed > 0]))
    if estimator == "reml":
        return _lowest(lambda variance: sum(fit(variance)), top)
    return _lowest(lambda variance: math.log(max(fit(variance)[0], 0) / dof + 1e-300) ** 2, top)


def heterogeneity(work: Workspace, rows: Flags) -> Heterogeneity:
    """That of these rows of a table, in the fit of all of it."""
    estimator, start = work.options.tau, work.least_squares

    def estimate(model: Model, _: Heterogeneity | None) -> tuple[Heterogeneity, Floats]:
        home = model.inward(start.model.outward(start.best.theta))
        fit: Fit = start if model is start.model else search(Likelihood(model), home)
        scale, variance, typical = float(model.errors[rows].min()), 0.0, 0.0
        low, high = 0.0, math.inf
        for step in range(MOST_ROUNDS):
            local = Linearisation(fit.likelihood, fit.best)
            # A residual that an error in x has diluted feels as much less of τ.
            exposed = exposure(model, np.where(rows, scale, 0.0)) * local.y_shares
            typical = typical or _typical_variance(local, exposed)
            before, variance = variance, _excess_variance(local, exposed, estimator)
            low, high = (before, high) if variance > before else (low, before)
            if step >= PLAIN_ROUNDS and high < math.inf:  # across a kink the estimate jumps, and would swing
                variance = (low + high) / 2
            fit = search(
                Likelihood(model, extra=variance * exposure(model, np.where(rows, scale, 0.0))),
                fit.minima.theta,
            )
            if model.linear or estimator == "dl" or abs(variance - before) <= SETTLED * (variance + 1e-2):
                found = Heterogeneity(scale * math.sqrt(variance), variance / (variance + typical))
                return found, model.predictions(fit.theta)
        raise FitError("the estimate of tau did not settle; try --tau dl")

    return self_consistent(start.model, estimate) if start.model.dof else Heterogeneity()
