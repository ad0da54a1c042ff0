"""Random effects: one unexplained variance τ², added to every measurement."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stavetool.combiners.profiled import Profiled, fit_chi2
from stavetool.combiners.protocol import Combiner
from stavetool.errors import FitError
from stavetool.fit.search import least_squares, search
from stavetool.fit.starts import linearised
from stavetool.likelihood.distributions import goodness, significance
from stavetool.likelihood.objective import Likelihood, Points, reduce_rows
from stavetool.model.model import Problem, self_consistent
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Floats, Table


def _exposure(problem: Problem, scale: Floats | float) -> Floats:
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


@dataclass(frozen=True)
class _Scatter:
    """τ, and the χ² and degrees of freedom that are left with it."""

    tau: float = 0.0
    chi2: float = 0.0
    dof: int = 0


def _scatter_of(table: Table, options: Options) -> tuple[Likelihood, Points, _Scatter]:
    likelihood, minima, tau = self_consistent(table, options.asymmetric, lambda p: _fit(p, options))
    return likelihood, minima, _Scatter(tau, float(minima.q[0]), likelihood.problem.dof)


def _taus(table: Table, scatters: Mapping[str, _Scatter]) -> Floats:
    """Each row's τ."""
    if table.model:
        return np.full(len(table), next(iter(scatters.values())).tau)
    return np.array([scatters.get(name, _Scatter()).tau for name in table.quantities])


def _fit_by_quantity(table: Table, options: Options) -> tuple[Likelihood, Points, dict[str, _Scatter]]:
    """Quantities need not share a unit, so each has the τ of its own measurements."""
    quantities = np.array(table.quantities)
    scatters = {
        p.name: _scatter_of(table.take(np.flatnonzero(quantities == p.name)), options)[2]
        for p in table.free_parameters
    }

    def fit(problem: Problem) -> tuple[tuple[Likelihood, Points], Floats]:
        likelihood = Likelihood(problem, extra=_exposure(problem, _taus(table, scatters)))
        minima = search(likelihood, least_squares(problem)[1].theta)
        return (likelihood, minima), problem.predictions(minima.theta[0])

    return *self_consistent(table, options.asymmetric, fit), scatters


class _Profiled(Profiled):
    scatters: Mapping[str, _Scatter]  # by parameter

    def tension(self, wider: Problem, row: int) -> float:
        """The rise in χ² from the further row, judged by Student's t as the interval is."""
        from scipy.special import stdtr

        table, start = wider.table, wider.inward(self.problem.outward(self.minima.theta))
        rise = search(Likelihood(wider, extra=_exposure(wider, _taus(table, self.scatters))), start).q[0]
        wald = math.sqrt(max(rise - self.minima.q[0], 0))
        if wider.references:
            name = wider.references[0].parameter
        else:  # a curve's parameters all have the same scatter
            name = wider.names[0] if table.model else table.quantities[row]
        scatter = self.scatters.get(name, _Scatter())
        if self.options.interval == "asymptotic" or not scatter.dof or scatter.chi2 <= 0:
            return wald
        tail = 2 * stdtr(scatter.dof, -wald / math.sqrt(scatter.chi2 / scatter.dof))
        return min(wald, significance(math.log(tail))) if tail > 0 else wald


def _rise(scatter: _Scatter, options: Options) -> float:
    from scipy.special import stdtrit

    if options.interval == "asymptotic" or not scatter.dof:
        return options.sigmas**2
    student = float(stdtrit(scatter.dof, (1 - options.cl) / 2)) ** 2 * scatter.chi2 / scatter.dof
    return max(options.sigmas**2, student)


def combine(table: Table, options: Options) -> Result:
    tau: Any
    notes: tuple[str, ...]
    if table.model is None and len(table.parameters) > 1:
        likelihood, minima, scatters = _fit_by_quantity(table, options)
        tau, remark = {name: scatter.tau for name, scatter in scatters.items()}, "a τ for each"
        notes = ("τ is " + ", ".join(f"{size:.2g} for {name}" for name, size in tau.items()) + ".",)
    else:
        likelihood, minima, scatter = _scatter_of(table, options)
        scatters, notes = dict.fromkeys(likelihood.problem.names, scatter), ()
        tau, remark = scatter.tau, f"τ = {scatter.tau:.2g}"
    dof = likelihood.problem.dof
    rises = np.array([_rise(scatters[name], options) for name in likelihood.problem.names])
    fit = _Profiled(likelihood, minima, options, lambda indices, _: rises[indices])
    fit.scatters = scatters
    wald = options.interval == "asymptotic" or not dof
    return Result(
        fit.estimates,
        goodness(fit_chi2(table, options.asymmetric)[1].q[0], dof),
        {"tau": tau, "estimator": options.tau, "interval": "wald" if wald else "knapp-hartung"},
        (*fit.notes(), *notes),
        remark=remark,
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
