"""Random effects: one unexplained variance τ², added to every measurement."""

import math
from collections.abc import Callable

import numpy as np

from stavetool.combiners.profiled import Profiled, fit_chi2
from stavetool.combiners.protocol import Combiner
from stavetool.errors import FitError
from stavetool.numerics.distributions import goodness, significance
from stavetool.numerics.likelihood import Likelihood, Points, reduce_rows
from stavetool.numerics.problem import Problem, self_consistent
from stavetool.numerics.search import least_squares, search
from stavetool.numerics.starts import linearised
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Floats, Table


def _exposure(problem: Problem, scale: float) -> Floats:
    """What a τ of `scale` adds to each row's variance; nothing for a control measurement."""
    return np.append((scale / problem.errors) ** 2, np.zeros(len(problem.covariance) - len(problem.table)))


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


def _excess_variance(problem: Problem, theta: Floats, exposure: Floats, estimator: str) -> float:
    """τ², in the units of `exposure`, for the model linearised at `theta`."""
    residuals, jacobian = linearised(problem, theta)
    covariance = problem.covariance

    def fit(variance: float) -> tuple[float, float]:
        """The least χ², and REML's log determinants."""
        precision = covariance.inverse(extra=variance * exposure)
        root, pull = reduce_rows(precision, residuals[None], jacobian[None])
        chi2 = residuals @ precision.solve(residuals[None, None])[0, 0] - pull[0] @ pull[0]
        return float(chi2), float(precision.log_determinant()[0] + 2 * np.linalg.slogdet(root[0])[1])

    if estimator == "dl":
        basis = np.linalg.qr(jacobian.T)[0].T
        solved = covariance.quoted.solve(basis[None])[0]
        leverage = (np.linalg.solve(solved @ basis.T, solved) * solved).sum(0)
        return max(fit(0)[0] - problem.dof, 0) / float((covariance.quoted.diagonal[0] - leverage) @ exposure)
    rows = len(problem.table)
    top = 10 * float((1 + residuals[:rows] ** 2) @ (1 / exposure[:rows]))
    if estimator == "reml":
        return _lowest(lambda variance: sum(fit(variance)), top)
    return _lowest(lambda variance: math.log(fit(variance)[0] / problem.dof + 1e-300) ** 2, top)


def _fit(problem: Problem, options: Options) -> tuple[tuple[Likelihood, Points, float], Floats]:
    likelihood, minima = least_squares(problem)
    scale, variance = float(problem.errors.min()), 0.0
    exposure = _exposure(problem, scale)
    for _ in range(100 if problem.dof else 0):
        previous, variance = variance, _excess_variance(problem, minima.theta[0], exposure, options.tau)
        likelihood = Likelihood(problem, extra=variance * exposure)
        minima = search(likelihood, minima.theta)
        if problem.linear or options.tau == "dl" or abs(variance - previous) <= 1e-5 * (variance + 1e-2):
            break
    else:
        if problem.dof:
            raise FitError("the estimate of tau did not settle; try --tau dl")
    return (likelihood, minima, scale * math.sqrt(variance)), problem.predictions(minima.theta[0])


class _Profiled(Profiled):
    tau = 0.0

    def tension(self, wider: Problem, row: int) -> float:
        """The rise in χ² from the further row, judged by Student's t as the interval is."""
        from scipy.special import stdtr

        extra = _exposure(wider, self.tau)
        rise = search(
            Likelihood(wider, extra=extra), wider.inward(self.problem.outward(self.minima.theta))
        ).q[0]
        wald, dof = math.sqrt(max(rise - self.minima.q[0], 0)), self.problem.dof
        if self.options.interval == "asymptotic" or not dof or self.minima.q[0] <= 0:
            return wald
        tail = 2 * stdtr(dof, -wald / math.sqrt(self.minima.q[0] / dof))
        return min(wald, significance(math.log(tail))) if tail > 0 else wald


def combine(table: Table, options: Options) -> Result:
    from scipy.special import stdtrit

    likelihood, minima, tau = self_consistent(
        table, options.asymmetric, lambda p: _fit(p, options), tolerance=1e-5
    )
    dof, rise = likelihood.problem.dof, options.sigmas**2
    wald = options.interval == "asymptotic" or not dof
    if not wald:
        rise = max(rise, float(stdtrit(dof, (1 - options.cl) / 2)) ** 2 * minima.q[0] / dof)
    fit = _Profiled(likelihood, minima, options, rise)
    fit.tau = tau
    return Result(
        fit.estimates,
        goodness(fit_chi2(table, options.asymmetric)[1].q[0], dof),
        {"tau": tau, "estimator": options.tau, "interval": "wald" if wald else "knapp-hartung"},
        fit.notes(),
        remark=f"τ = {tau:.2g}",
        correlation=fit.correlation,
        inference=fit,
    )


COMBINER = Combiner(
    "random",
    "Random effects: a common extra variance, with the Knapp-Hartung interval",
    combine,
    (
        "R. DerSimonian and R. Kacker, Contemp. Clin. Trials 28 (2007) 105",
        "G. Knapp and J. Hartung, Stat. Med. 22 (2003) 2693",
    ),
)
