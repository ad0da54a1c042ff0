"""The global optimum of a likelihood, and the other minima that an interval may have to include."""

from functools import lru_cache

import numpy as np

from stavetool.errors import FitError
from stavetool.numerics import starts
from stavetool.numerics.descent import HELD, descend
from stavetool.numerics.distributions import chi2_log_tail
from stavetool.numerics.likelihood import Likelihood, Points, norms
from stavetool.numerics.obstacles import refuse_undetermined, undetermined, why_not_finite, within_poles
from stavetool.numerics.problem import Problem, self_consistent
from stavetool.table import Flags, Floats, Table

LANE_BUDGET = 300_000  # in independent rows per iteration
ROUGH = 1e-6  # the tolerance of a search; only the distinct minima are polished
TIE = 1e-5
IRRELEVANT = 100.0  # a minimum this far above the best matters at no confidence level
# For a nonlinear model: starts drawn, the decades that they span, starts followed, and their grace.
ROUNDS = ((48, 1.0, 4, 0), (300, 1.5, 16, 6), (1500, 2.0, 40, 40), *[(3000, 2.5, 60, 100)] * 6)


def affordable(likelihood: Likelihood, most: int) -> int:
    """How many lanes to run at once."""
    return int(np.clip(LANE_BUDGET / likelihood.cost, min(most, 6), most))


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
    log_strain = np.log1p(points.strain)
    while len(order) and len(kept) < most:
        first, order = order[0], order[1:]
        kept.append(first)
        with np.errstate(all="ignore"):
            apart = norms((points.theta[order] - points.theta[first]) @ points.root[first].T) > 0.05
        apart |= np.abs(log_strain[order] - log_strain[first]).max(1, initial=0) > 0.3
        order = order[apart]
    return points[np.array(kept)]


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


def _with_best_linear(likelihood: Likelihood, theta: Floats) -> tuple[Floats, Floats]:
    """The starts with their linear parameters fitted, and a score by which to rank them."""
    problem = likelihood.problem
    if problem.linear_parameters.any() or likelihood.parts or problem.covariance.panels:
        # From 0, since the default start of 1 can be 1e100 errors away in other units.
        theta = np.where(problem.linear_parameters, 0.0, theta)
        tried = descend(likelihood, theta, None, problem.linear_parameters, iterations=2)
        return tried.theta, tried.q
    with np.errstate(all="ignore"):
        return theta, (problem.residual_values(np.clip(theta, problem.lower, problem.upper)) ** 2).sum(1)


def _looks_local(problem: Problem, found: Points) -> bool:
    """Whether the residuals look like those of a wrong minimum, and not merely of discrepant data."""
    table = problem.table
    assert table.x is not None
    residuals = starts.linearised(problem, found.theta[0])[0][np.argsort(table.x, kind="stable")]
    misfit = float(residuals @ residuals)
    if misfit < 1e-3:
        return False
    in_runs = residuals[1:] @ residuals[:-1] * len(table) ** 0.5 > 2 * misfit
    # A few outliers spoil even the right minimum.
    bulk = np.sort(np.abs(residuals))[: len(table) - (len(table) + 10) // 20]
    little_explained = 3 * norms(bulk) > norms((table.values - np.median(table.values)) / problem.errors)
    bad = chi2_log_tail(float(bulk @ bulk), max(problem.dof, 1)) < -5
    return bool(in_runs or (bad and (little_explained or problem.dof < 15)))


def _nonlinear(likelihood: Likelihood) -> Points:
    """Race the user's start against scattered ones, with more of them while the fit is bad or improving."""
    problem, found, idle = likelihood.problem, None, 0
    for count, decades, keep, grace in ROUNDS:
        drawn = int(np.clip(20 * LANE_BUDGET / likelihood.cost, 16, count)) + idle
        leader = problem.start if found is None else found.theta[0]
        theta, score = _with_best_linear(
            likelihood, np.vstack([leader, starts.scattered(problem, leader, drawn, decades)])
        )
        # The best scores crowd around one minimum, so half of the places go to also-rans.
        ranked, half = 1 + np.argsort(score[1:]), affordable(likelihood, keep) // 2
        chosen = np.concatenate([[0], ranked[:half], ranked[half + starts.spaced(drawn // 4, half)]])
        rivals = descend(
            likelihood, np.vstack([leader, theta[chosen]]), tolerance=1e-10, iterations=200, grace=grace
        )
        # At first the mark is where the user's start was heading.
        before = (rivals.q - (rivals.pull**2).sum(1))[:2].min() - 1 if found is None else found.q[0]
        rivals = rivals[rivals.converged | (rivals.q <= rivals.q.min())]
        found = distinct(rivals if found is None else Points.join(found[found.converged], rivals))
        idle = 0 if found.q[0] < before - 0.1 else idle + 1
        if not found.converged[0] or undetermined(problem, found):
            continue
        # With many parameters, a start vouches only for a minimum that lies near it.
        many = len(problem.names) > 5
        near = (
            np.abs(found.theta[0] - problem.start) < 0.4 * np.abs(problem.start)
        ) | problem.linear_parameters
        patience = 1 if count == ROUNDS[0][0] and (near.all() or not many) else 4 if many else 2
        if _looks_local(problem, found):
            patience = min(max(len(problem.names), 2), 5)
        elif chi2_log_tail(found.q[0], max(problem.dof, 1)) < -7:
            patience = max(patience, 2)
        if idle >= patience:
            break
    assert found is not None
    return found


def _without_twins(problem: Problem, found: Points) -> Points:
    """Of minima that give the same curve, as when two terms swap, the one nearest the start."""
    with np.errstate(all="ignore"):
        curves = problem.residual_values(found.theta)
    size = np.where(problem.start == 0, 1, np.abs(problem.start))
    apart = np.arcsinh(100 * found.theta / size) - np.arcsinh(100 * problem.start / size)
    # The linear parameters follow from the others, so their starts only break ties.
    distance = norms(apart * np.where(problem.linear_parameters, 1e-3, 1))
    twins = np.array([np.abs(curves - curve).max(1) < 1e-2 + 10 * problem.rounding for curve in curves])
    twins &= found.converged & (np.abs(found.q - found.q[:, None]) < 1e-3 + 100 * problem.rounding)
    twins |= np.eye(len(found), dtype=bool)
    return found[np.array(list(dict.fromkeys(np.where(twins, distance, np.inf).argmin(1).tolist())))]


def search(likelihood: Likelihood, start: Floats | None = None) -> Points:
    """The distinct minima, best first. Raises FitError or InputError if there is no sound one."""
    problem = likelihood.problem
    if problem.dof < 0:
        raise problem.table.refusal(
            f"the data cannot determine {', '.join(problem.names)}: {len(problem.names)} parameters need "
            f"as many measurements, not {len(problem.covariance)}; fix some or add constraints"
        )
    kind = "gvm" if likelihood.parts else "chi2"
    known = problem.known_minima.get(kind) if likelihood.extra is None else None
    if known:
        found = distinct(descend(likelihood, known.theta, known.strain, tolerance=ROUGH, iterations=200))
    elif start is not None:
        found = distinct(settle(likelihood, start))
    elif not problem.linear_parameters.all():
        found = _nonlinear(likelihood)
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
    if len(found) > 1 and not problem.linear_parameters.all():
        found = _without_twins(problem, found)
    if names := undetermined(problem, found):
        refuse_undetermined(problem, names)
    if not found.converged[0]:
        where = ", ".join(
            f"{n} = {v:.4g}" for n, v in zip(problem.names, problem.outward(found.theta[0]), strict=True)
        )
        raise FitError(f"the fit did not converge (it stopped at {where}); try another start, or bounds")
    found = found[found.converged]
    if likelihood.extra is None:
        problem.known_minima[kind] = found
    return found


@lru_cache(maxsize=16)
def least_squares(problem: Problem) -> tuple[Likelihood, Points]:
    """The χ² fit, which every method starts from."""
    likelihood = Likelihood(problem)
    return likelihood, search(likelihood)


def fit_errors_on_errors(table: Table, asymmetric: str) -> tuple[Likelihood, Points]:
    """The minima of the gamma-variance likelihood, with correlated percentages taken of its fitted values."""

    def fit(problem: Problem) -> tuple[tuple[Likelihood, Points], Floats]:
        likelihood = Likelihood(problem, uncertain=True)
        minima = search(likelihood)
        return (likelihood, minima), problem.predictions(minima.theta[0])

    return self_consistent(table, asymmetric, fit)
