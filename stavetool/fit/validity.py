"""Why a fit has no answer: a pole, a model that is not finite, or a parameter that is free or runs away."""

import numpy as np

from stavetool.errors import Diagnostic, FitError, InputError
from stavetool.fit.curve_starts import scattered
from stavetool.fit.minimiser import descend
from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.model.model import Problem
from stavetool.table import Flags, Floats

DEGENERATE_MARGIN = 9.0  # in q


def within_poles(problem: Problem) -> Floats:
    """A start for an average at which every linear variance is positive."""
    distance, slope = (array[0] for array in problem.distances(problem.start[None]))
    skew = problem.sides.plus - problem.sides.minus
    with np.errstate(all="ignore"):
        poles = problem.start[:, None] - (problem.sides.plus * problem.sides.minus / skew + distance) / slope
    lows = np.where((skew > 1e-9) & (slope > 0), poles, -np.inf)
    highs = np.where((skew < -1e-9) & (slope > 0), poles, np.inf)
    low, high = lows.max(1), highs.min(1)
    if (low >= high).any():
        index = (low >= high).argmax()
        one, other = (problem.table.labels[row] for row in (lows[index].argmax(), highs[index].argmin()))
        raise FitError(
            f"the data reach the pole of the linear-variance model: no value gives both {one} and {other} "
            "a positive variance; use --asymmetric pdg"
        )
    margin = np.minimum((high - low) / 2, 1)
    return np.asarray(np.clip(problem.start, low + margin, high - margin))


def _all_but_free(problem: Problem, point: Points) -> Flags:
    """Parameters of a curve that has come to rest in a degenerate form, as a needle between points does."""
    theta, spread = point.theta[0], point.spread()[0]
    with np.errstate(all="ignore"):
        vague = norms(spread) > 1e3 * np.abs(theta)
        if vague.sum() < 2:
            return np.zeros(len(theta), dtype=bool)
        # Values that merely happen to be near 0 can move by a small part of their errors.
        moves = 0.01 * spread[vague] / norms(spread[vague])[:, None] @ spread.T
        residuals = problem.residual_values(np.vstack([theta, theta + moves, theta - moves]))
        return np.asarray(vague & ~(np.abs(residuals - residuals[0]).max() < 1))


def undetermined(problem: Problem, points: Points) -> list[str]:
    """The parameters that can move, alone or together, without changing the best point's fit."""
    root, theta = points.root[0], points.theta[0]
    size = np.abs(root).max(0)
    pinned = (theta <= problem.lower) | (theta >= problem.upper)
    loose = size == 0
    if len(size) > 1:
        _, values, vectors = np.linalg.svd(root / np.where(loose, 1, size))
        loose |= (np.abs(vectors[(values > 1e-13).sum() :]) > 1e-4).any(0)
    if problem.curved and not (loose | pinned).any():
        loose = _all_but_free(problem, points[:1])
    return [name for name, flag in zip(problem.names, loose & ~pinned, strict=True) if flag]


def running_away(problem: Problem, points: Points) -> Flags:
    """(point, parameter): far out, where the fit has stalled on its way to infinity."""
    theta = points.theta
    growth = np.abs(theta) / np.where(problem.start == 0, 1, np.abs(problem.start))
    far: Flags = (growth > 10) & (theta > problem.lower) & (theta < problem.upper)
    underflowed = (growth > 1e50) & ~points.root.any(1)
    far &= (norms(points.pull) > 1e-3)[:, None] | underflowed
    if not far.any():
        return far
    with np.errstate(all="ignore"):
        # Where terms cancel, rounding also limits how large an error can come out.
        limit = np.where(problem.blur(theta) > 1e-5, 1, 1e3)[:, None]
        return np.asarray(far & (underflowed | (norms(points.spread()) > limit * np.abs(theta))))


def first_sound(problem: Problem, found: Points) -> int | None:
    """The best true minimum, unless a degenerate curve, like a needle through two points, is far better."""
    sound = found.converged & (found.q < found.q[0] + DEGENERATE_MARGIN)
    lanes = np.flatnonzero(sound & ~running_away(problem, found).any(1))
    return next((i for i in lanes.tolist() if not undetermined(problem, found[i : i + 1])), None)


def refuse_runaway(problem: Problem, found: Points) -> None:
    if names := np.array(problem.names)[running_away(problem, found)[0]].tolist():
        raise FitError(
            f"the fit did not converge: it improves for ever as {' and '.join(names)} "
            f"{'grow' if len(names) > 1 else 'grows'}; give a start or a bound, or simplify the model"
        )


def refuse_undetermined(problem: Problem, names: list[str]) -> None:
    listed = ", ".join(names)
    place = next(
        (p.place for p in problem.table.parameters if p.name in names and p.place), problem.table.place
    )
    mend = "fix it" if len(names) == 1 else "fix one of them"
    message = f"the data cannot determine {listed}; {mend}, give a constraint or simplify the model"
    if problem.curved:
        # It may be that the fit has only strayed to where the model is flat.
        trial = scattered(problem, problem.start, 16, 0.3)
        trial *= np.where(problem.linear_parameters, np.linspace(0.5, 1.5, len(problem.names)), 1)
        trial += problem.linear_parameters * (trial == 0)
        points = descend(Likelihood(problem), trial, iterations=1)
        if any(np.isfinite(points.q[i]) and not undetermined(problem, points[i : i + 1]) for i in range(16)):
            raise FitError(
                f"the fit ends where the data cannot determine {listed}; "
                "try another start, bounds or a simpler model"
            )
    raise InputError(Diagnostic(message, place))


def why_not_finite(problem: Problem) -> str:
    with np.errstate(all="ignore"):
        distances, jacobian = problem.distances(problem.start[None])
    broken = ~np.isfinite(distances[0] + jacobian[0].sum(0))
    if broken.any() and problem.table.x is not None:
        return (
            f"the model or its derivative is not finite at x = {problem.table.x[broken.argmax()]:g} "
            "for any start that was tried; check the formula and give the parameters a start"
        )
    if problem.asymmetric == "linear-variance" and not problem.symmetric:
        return "the data reach the pole of the linear-variance model (a variance of 0); use --asymmetric pdg"
    return "the model is too far from the data at every start that was tried; give the parameters a start"
