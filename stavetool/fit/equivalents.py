"""Parameter values that give the same curve, and which of them to report."""

from itertools import combinations

import numpy as np

from stavetool.fit.curve_starts import frequencies, half_turns
from stavetool.likelihood.objective import Likelihood, Points
from stavetool.model.model import Problem
from stavetool.table import Flags, Floats


def _distances(problem: Problem, theta: Floats, start: Floats) -> Floats:
    """From the start, in ratios. A frequency counts most; linear parameters and phases only break ties."""
    start, weight = start.copy(), np.where(problem.linear_parameters, 1e-3, 1)
    for index, grid in frequencies(problem, theta[0]).items():
        weight = np.where(half_turns(problem, theta[:1])[0] > 0, 1e-5, weight)
        weight[index] = 100
        if problem.table.free_parameters[index].start is None:  # of a wave's aliases, the slowest
            start[index] = grid[0]
    size = np.where(start == 0, 1, np.abs(start))
    return np.asarray(np.abs(np.arcsinh(100 * theta / size) - np.arcsinh(100 * start / size)) @ weight)


def _same_curve(problem: Problem, curves: Floats, curve: Floats, within: float) -> Flags:
    return np.asarray(np.abs(curves - curve).max(1) < within + 10 * problem.rounding)


def without_twins(problem: Problem, found: Points, start: Floats) -> Points:
    """Of minima that give the same curve, as when two terms swap, the one nearest the start."""
    if len(found) == 1:
        return found
    with np.errstate(all="ignore"):
        curves = problem.residual_values(found.theta)
        twins = np.array([_same_curve(problem, curves, curve, 1e-2) for curve in curves])
        twins &= found.converged & (np.abs(found.q - found.q[:, None]) < 1e-3 + 100 * problem.rounding)
    twins |= np.eye(len(found), dtype=bool)
    nearest = np.where(twins, _distances(problem, found.theta, start), np.inf).argmin(1)
    return found[np.array(list(dict.fromkeys(nearest.tolist())))]


def _rewritten(problem: Problem, theta: Floats, start: Floats) -> Floats:
    """The point with up to three signs changed, and with its phases brought within a turn of the start."""
    half = half_turns(problem, theta[None])[0]
    suspects = np.flatnonzero((theta * start < 0) | (half > 0) | half.any() & (len(theta) < 9))[:10].tolist()
    flips = [chosen for count in range(4) for chosen in combinations(suspects, count)]
    forms = np.array([np.where(np.isin(np.arange(len(theta)), chosen), -theta, theta) for chosen in flips])
    for index in np.flatnonzero(half)[:4].tolist():
        forms = np.vstack([forms, forms + half * (np.arange(len(theta)) == index)])
    wrapped = start + (forms - start + half) % np.where(half > 0, 2 * half, 1) - half
    return np.where(half > 0, wrapped, forms)


def nearest_forms(likelihood: Likelihood, found: Points, start: Floats) -> Points:
    """Each minimum as people write it: a width or an amplitude with its start's sign, and a small phase."""
    problem, theta = likelihood.problem, found.theta.copy()
    with np.errstate(all="ignore"):
        for point in theta:
            forms = _rewritten(problem, point, start)
            if (forms == point).all():
                continue
            curves = problem.residual_values(np.vstack([point, forms]))
            forms = forms[
                _same_curve(problem, curves[1:], curves[0], 1e-6)
                & ((forms >= problem.lower) & (forms <= problem.upper)).all(1)
            ]
            if len(forms):
                point[:] = forms[_distances(problem, forms, start).argmin()]
        if (theta == found.theta).all():
            return found
        rewritten = likelihood.evaluate(theta, found.strain)[0]
    rewritten.q, rewritten.converged = found.q, found.converged
    return rewritten
