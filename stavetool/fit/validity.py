"""Why a fit has no answer: a pole, a model that is not finite, or a parameter that is free or runs away."""

from dataclasses import replace

import numpy as np

from stavetool.errors import Diagnostic, FitError, InputError
from stavetool.fit.constraints import DEPENDENT, project
from stavetool.fit.curve_starts import scattered
from stavetool.fit.minimiser import descend
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.table import Flags, Floats

DEGENERATE_MARGIN = 9.0  # in q


def within_poles(likelihood: Likelihood) -> Floats:
    """A start for an average at which every linear variance is positive."""
    assert likelihood.working is not None
    model, rows, sides = likelihood.model, likelihood.working.rows, likelihood.working.quoted[0]
    distance, slope = (array[0][..., rows] for array in model.distances(model.start[None]))
    skew = sides.plus - sides.minus
    with np.errstate(all="ignore"):
        poles = model.start[:, None] - (sides.plus * sides.minus / skew + distance) / slope
    lows = np.where((skew > 1e-9) & (slope > 0), poles, -np.inf)
    highs = np.where((skew < -1e-9) & (slope > 0), poles, np.inf)
    low, high = lows.max(1), highs.min(1)
    if (low >= high).any():
        index = (low >= high).argmax()
        one, other = (model.table.labels[rows[row]] for row in (lows[index].argmax(), highs[index].argmin()))
        raise FitError(
            f"the data reach the pole of the linear-variance model: no value gives both {one} and {other} "
            "a positive variance; use --asymmetric pdg"
        )
    margin = np.minimum((high - low) / 2, 1)
    return np.asarray(np.clip(model.start, low + margin, high - margin))


def _all_but_free(model: Model, point: Points) -> Flags:
    """Parameters of a curve that has come to rest in a degenerate form, as a needle between points does."""
    theta, spread = point.theta[0], point.spread()[0]
    with np.errstate(all="ignore"):
        vague = (norms(spread) > 1e3 * np.abs(theta)) & (np.arange(model.size) < model.count)
        if vague.sum() < 2:
            return np.zeros(len(theta), dtype=bool)
        # Values that merely happen to be near 0 can move by a small part of their errors.
        moves = 0.01 * spread[vague] / norms(spread[vague])[:, None] @ spread.T
        residuals = model.distance_values(np.vstack([theta, theta + moves, theta - moves]))
        return np.asarray(vague & ~(np.abs(residuals - residuals[0]).max() < 1))


def undetermined(model: Model, points: Points) -> list[str]:
    """The parameters that can move, alone or together, without changing the best point's fit."""
    root, theta = points.root[0], points.theta[0]
    size = np.abs(root).max(0)
    pinned = (theta <= model.lower) | (theta >= model.upper)
    loose = size == 0
    if len(size) > 1:
        _, values, vectors = np.linalg.svd(root / np.where(loose, 1, size))
        loose |= (np.abs(vectors[(values > 1e-13).sum() :]) > 1e-4).any(0)
    if model.curved and not (loose | pinned).any():
        loose = _all_but_free(model, points[:1])
    return [name for name, flag in zip(model.names, (loose & ~pinned)[: model.count], strict=True) if flag]


def running_away(model: Model, points: Points) -> Flags:
    """(point, parameter): far out, where the fit has stalled on its way to infinity."""
    theta = points.theta
    growth = np.abs(theta) / np.where(model.start == 0, 1, np.abs(model.start))
    far: Flags = (
        (growth > 10) & (np.arange(model.size) < model.count) & (theta > model.lower) & (theta < model.upper)
    )
    underflowed = (growth > 1e50) & ~points.root.any(1)
    far &= (norms(points.residual) > 1e-3)[:, None] | underflowed
    if not far.any():
        return far
    with np.errstate(all="ignore"):
        # Where terms cancel, rounding also limits how large an error can come out.
        limit = np.where(model.roundoff(theta) > 1e-5, 1, 1e3)[:, None]
        return np.asarray(far & (underflowed | (norms(points.spread()) > limit * np.abs(theta))))


def first_sound(model: Model, found: Points) -> int | None:
    """The best true minimum, unless a degenerate curve, like a needle through two points, is far better."""
    sound = found.converged & (found.q < found.q[0] + DEGENERATE_MARGIN)
    walkers = np.flatnonzero(sound & ~running_away(model, found).any(1))
    return next((i for i in walkers.tolist() if not undetermined(model, found[i : i + 1])), None)


def refuse_runaway(model: Model, found: Points) -> None:
    if names := np.array(model.names)[running_away(model, found)[0, : model.count]].tolist():
        raise FitError(
            f"the fit did not converge: it improves for ever as {' and '.join(names)} "
            f"{'grow' if len(names) > 1 else 'grows'}; give a start or a bound, or simplify the model"
        )


def refuse_undetermined(model: Model, names: list[str]) -> None:
    listed = ", ".join(names)
    place = next((p.place for p in model.table.parameters if p.name in names and p.place), model.table.place)
    mend = "fix it" if len(names) == 1 else "fix one of them"
    message = f"the data cannot determine {listed}; {mend}, give a constraint or simplify the model"
    if model.curved:
        # It may be that the fit has only strayed to where the model is flat.
        points = descend(Likelihood(model), _generic_points(model), iterations=1)
        if any(np.isfinite(points.q[i]) and not undetermined(model, points[i : i + 1]) for i in range(16)):
            raise FitError(
                f"the fit ends where the data cannot determine {listed}; "
                "try another start, bounds or a simpler model"
            )
    raise InputError(Diagnostic(message, place))


def require_enough_rows(model: Model) -> None:
    if model.dof < 0:
        flat = descend(Likelihood(model), _generic_points(model)[:1], iterations=1)
        names = undetermined(model, flat) if np.isfinite(flat.q[0]) else []
        raise model.table.refusal(
            f"the data cannot determine {', '.join(names or model.names)}: {model.count} parameters need "
            f"as many measurements, not {model.count + model.dof}; fix some or add constraints"
        )


def _feasible(model: Model, theta: Floats) -> tuple[Floats, Flags]:
    """The relations' normals, per relative change, at the nearest points that meet them; and which do."""
    theta = np.clip(theta, model.lower, model.upper)
    scale = np.abs(theta) + np.abs(theta).max(1, keepdims=True) * 1e-3 + (~theta.any(1, keepdims=True))
    with np.errstate(all="ignore"):
        _, normals, met = project(model, None, theta, scale)
    return normals * scale[:, None], met


def _contradictory(model: Model) -> bool:
    return (
        not _feasible(model, model.start[None])[1].any()
        and not _feasible(
            model, np.vstack([_generic_points(model), scattered(model, model.start, 200, 3.0)])
        )[1].any()
    )


def require_possible_relations(model: Model) -> None:
    """Name the relations that no values can meet, or that only repeat others."""
    table, relations = model.table, list(model.table.relations)
    if not relations:
        return
    normals, met = _feasible(model, model.start[None])
    if not met[0] and _contradictory(model):
        for relation in table.relations:  # leave out those that the contradiction does not need
            rest = tuple(each for each in relations if each is not relation)
            if rest and _contradictory(Model(replace(table, relations=rest), model.asymmetric)):
                relations = list(rest)
        listed, where = " and ".join(f"'{each}'" for each in relations), " within the bounds" * model.bounded
        cause = (
            f"the relations {listed} contradict each other"
            if relations[1:]
            else f"no values meet the relation {listed}"
        )
        raise InputError(
            Diagnostic(f"{cause}{where}; correct or remove one", relations[-1].place or table.place)
        )
    if met[0] and not _repeated(normals[0]):
        return
    normals, met = _feasible(model, _generic_points(model))
    if met.any() and all(repeats := [_repeated(each) for each in normals[met]]):
        relation = relations[repeats[0] - 1]
        cause = f"the relation '{relation}' holds anyway, given the fixed values and the relations before it"
        raise InputError(Diagnostic(f"{cause}; remove it", relation.place or table.place))


def _repeated(normals: Floats) -> int:
    """The number, from 1, of the first relation that adds nothing to those before it; or 0."""
    unit = normals / np.maximum(norms(normals), 1e-300)[:, None]
    idle = np.abs(np.diagonal(np.linalg.qr(unit.T, mode="r"))) < DEPENDENT
    return int(idle.argmax()) + 1 if idle.any() else 0


def _generic_points(model: Model) -> Floats:
    """Points near the start where nothing special happens."""
    trial = scattered(model, model.start, 16, 0.3)
    trial *= np.where(model.linear_parameters, np.linspace(0.5, 1.5, model.size), 1)
    return np.asarray(trial + model.linear_parameters * (trial == 0))[::-1]


def why_not_finite(model: Model) -> str:
    table = model.table
    with np.errstate(all="ignore"):
        distances, jacobian = model.distances(model.start[None])
    if failure := model.predictor.failure(model.start[: model.count]):
        return f"the function fails at every start that was tried: {failure}; mend it, or give starts"
    if (broken := ~np.isfinite(distances[0] + jacobian[0].sum(0))).any():
        row = int(broken.argmax())
        where = (
            f"at x = {table.x[row]:g}"
            if table.x is not None and row in table.points
            else f"for {table.labels[row]}"
        )
        return (
            f"the model or its derivative is not finite {where} "
            "for any start that was tried; check the formula and give the parameters a start"
        )
    if model.asymmetric == "linear-variance" and model.skewed:
        return "the data reach the pole of the linear-variance model (a variance of 0); use --asymmetric pdg"
    return "the model is too far from the data at every start that was tried; give the parameters a start"
