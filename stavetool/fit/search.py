"""The global optimum of a likelihood, and the other minima that an interval may have to include."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from stavetool.errors import FitError, InputError
from stavetool.fit import starts
from stavetool.fit.curve_search import race_starts
from stavetool.fit.equivalents import nearest_forms, without_twins
from stavetool.fit.minima import affordable, distinct
from stavetool.fit.minimiser import HELD, descend
from stavetool.fit.validity import (
    first_sound,
    refuse_runaway,
    refuse_undetermined,
    running_away,
    undetermined,
    why_not_finite,
    within_poles,
)
from stavetool.likelihood.objective import Likelihood, Points
from stavetool.model.model import Problem, self_consistent
from stavetool.table import Flags, Floats, Table

ROUGH = 1e-6  # the tolerance of a search; only the distinct minima are polished


def settle(likelihood: Likelihood, theta: Floats, free: Flags | None = None) -> Points:
    """Descend from new parameter values, after letting the strains adapt to them."""
    if not likelihood.iterative:
        return descend(likelihood, theta, None, free, tolerance=ROUGH, iterations=200)
    held = descend(likelihood, theta, None, HELD, tolerance=1e-2, iterations=8)
    return descend(likelihood, theta, held.strain, free, tolerance=ROUGH, iterations=200)


def _screened(likelihood: Likelihood, theta: Floats, keep: int) -> Floats:
    if len(theta) <= keep:
        return theta
    held = descend(likelihood, theta, None, HELD, iterations=4 if likelihood.iterative else 1)
    return theta[np.argsort(held.q)[:keep]]


def reassign_blame(likelihood: Likelihood, point: Points, free: Flags | None = None) -> Points:
    """The minima reached by changing which uncertain error is stretched."""
    strains, touched = starts.strain_toggles(likelihood, point, affordable(likelihood, 400))
    if not len(strains):
        return point
    theta = np.repeat(point.theta, len(strains), axis=0)
    found = descend(likelihood, theta, strains, free, tolerance=ROUGH, iterations=200)
    improved = np.flatnonzero(found.q < point.q[0] - 1e-3)
    if len(set(touched[improved].tolist())) < 2:
        return found
    # Gains in separate blocks add up, so take them all at once.
    covariance, merged = likelihood.problem.covariance, point.strain.copy()
    for lane in improved[np.argsort(-found.q[improved])]:
        inside = covariance.blocks[covariance.part_rows] == touched[lane]
        merged[0, inside] = found.strain[lane, inside]
    return Points.join(found, descend(likelihood, point.theta, merged, free, tolerance=ROUGH))


def _neighbours(likelihood: Likelihood, point: Points) -> Points:
    problem = likelihood.problem
    theta = starts.through_measurements(
        problem, point, affordable(likelihood, 80) * (1 if likelihood.iterative else 2)
    )
    if len(problem.names) > 1 and likelihood.parts:
        subsets = starts.through_subsets(problem, point, affordable(likelihood, 300))
        theta = np.concatenate([theta, _screened(likelihood, subsets, affordable(likelihood, 60))])
    elif len(problem.table) > 80:
        theta = _screened(likelihood, theta, affordable(likelihood, 24))
    return settle(likelihood, np.concatenate([point.theta, theta]))


def _widen(likelihood: Likelihood, found: Points) -> Points:
    """Search around the best point until it stays the best."""
    for _ in range(20):
        best = found.q[0]
        found = distinct(Points.join(found, _neighbours(likelihood, found[:1])))
        if likelihood.iterative:
            rivals = np.flatnonzero(found.q < found.q[0] + 12)[: affordable(likelihood, 400) // 60 + 1]
            found = distinct(
                Points.join(found, *(reassign_blame(likelihood, found[i : i + 1]) for i in rivals))
            )
        complete = (
            len(likelihood.problem.names) == 1
            and not likelihood.iterative
            and len(likelihood.problem.table) <= 80
        )
        if complete or not found.q[0] < best - 1e-3:
            break
    return found


def _home(likelihood: Likelihood) -> Floats:
    """Where a nonlinear search starts. From the χ² fit, every method names the model's terms alike."""
    if likelihood.parts:
        with suppress(FitError, InputError):
            return np.asarray(least_squares(likelihood.problem)[1].theta[0])
    return likelihood.problem.start


def search(likelihood: Likelihood, start: Floats | None = None) -> Points:
    """The distinct minima, best first. Raises FitError or InputError if there is no sound one."""
    problem = likelihood.problem
    if problem.dof < 0:
        raise problem.table.refusal(
            f"the data cannot determine {', '.join(problem.names)}: {len(problem.names)} parameters need "
            f"as many measurements, not {len(problem.covariance)}; fix some or add constraints"
        )
    kind = "gvm" if likelihood.parts else "chi2"
    memory = {} if problem.known_minima is None or likelihood.extra is not None else problem.known_minima
    known = memory.get(kind)
    if known:
        found = distinct(descend(likelihood, known.theta, known.strain, tolerance=ROUGH, iterations=200))
    elif start is not None:
        found = distinct(settle(likelihood, start))
    elif problem.curved:
        found = race_starts(likelihood, _home(likelihood))
    elif problem.symmetric or problem.asymmetric == "pdg":
        found = descend(likelihood, problem.start[None])
    elif problem.model is None:
        found = descend(likelihood, within_poles(problem)[None])
    else:
        found = descend(
            likelihood, descend(Likelihood(Problem(problem.table, "pdg")), problem.start[None]).theta
        )
    if not np.isfinite(found.q[0]):
        raise FitError(why_not_finite(problem))
    if (likelihood.parts or not problem.symmetric) and not known:
        found = _widen(likelihood, found)
    rough_best = not likelihood.quadratic and found.pull[0] @ found.pull[0] > 1e-10
    if rough_best or known or likelihood.parts or not problem.symmetric or not found.converged[0]:
        rough = found.converged | (np.arange(len(found)) == 0)
        found = distinct(descend(likelihood, found.theta[rough], found.strain[rough], iterations=100))
        if not found.converged[0]:
            found[np.array([0])] = descend(likelihood, found.theta[:1], found.strain[:1], iterations=3000)
    if problem.curved:
        if (first := first_sound(problem, found)) is None:
            refuse_runaway(problem, found)
        else:
            likelihood.degenerate_gain = float(found.q[first] - found.q[0])
            found = found[first:]
            found = found[np.flatnonzero(~running_away(problem, found).any(1))]
            home = known.theta[0] if known else _home(likelihood)
            found = without_twins(problem, nearest_forms(likelihood, found, home), home)
    if names := undetermined(problem, found):
        refuse_undetermined(problem, names)
    if not found.converged[0]:
        where = ", ".join(
            f"{n} = {v:.4g}" for n, v in zip(problem.names, problem.outward(found.theta[0]), strict=True)
        )
        raise FitError(f"the fit did not converge (it stopped at {where}); try another start, or bounds")
    found = memory[kind] = found[found.converged]
    return found


@lru_cache(maxsize=16)
def least_squares(problem: Problem) -> tuple[Likelihood, Points]:
    """The χ² fit, which every method starts from."""
    likelihood = Likelihood(problem)
    return likelihood, search(likelihood)


def discounting_outliers(problem: Problem) -> Problem:
    """For errors on errors: the problem in which an outlier has no say in a shared asymmetric shift."""
    if not len(problem.covariance.nu) or (plain := problem.row_by_row()) is problem:
        return problem
    likelihood = Likelihood(plain, uncertain=True)
    return problem.weighted(likelihood.precision(search(likelihood).strain[:1]))


def fit_errors_on_errors(table: Table, asymmetric: str) -> tuple[Likelihood, Points]:
    """The minima of the gamma-variance likelihood, with correlated percentages taken of its fitted values."""

    def fit(problem: Problem) -> tuple[tuple[Likelihood, Points], Floats]:
        likelihood = Likelihood(discounting_outliers(problem), uncertain=True)
        minima = search(likelihood)
        return (likelihood, minima), problem.predictions(minima.theta[0])

    return self_consistent(table, asymmetric, fit)
