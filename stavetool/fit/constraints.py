"""Equations that a fit must meet exactly: the table's relations, and a function held at a value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stavetool.likelihood.points import TINY, Points, column_sizes, norms
from stavetool.model.model import Model
from stavetool.model.quantities import Quantities
from stavetool.table import Flags, Floats, Indices

NEWTON_STEPS = 60
MET = 1e-10  # in the parameters' errors
ROUNDING = 4e-15  # of the terms of an equation
DEPENDENT = 1e-9  # the sine of the angle below which two equations are one
SHORTEST_STEP = 1e-5  # as a share of Newton's
PROBES = 4  # pairs of points about a fit at which a function must have no slope, to count as constant
CONSTANT = 1e-9  # the share of its gradient that may point along the relations' surface


@dataclass(frozen=True)
class Held:
    """For each point of a batch, one of the `quantities` and the value at which it stays."""

    quantities: Quantities
    indices: Indices
    values: Floats

    def __getitem__(self, chosen: Indices | Flags | slice) -> Self:
        return type(self)(self.quantities, self.indices[chosen], self.values[chosen])

    @property
    def functions(self) -> Flags:
        return self.indices >= self.quantities.parameters

    @property
    def parameters(self) -> Flags:
        """(batch, θ)."""
        return np.equal.outer(
            np.where(self.functions, -1, self.indices), np.arange(self.quantities.model.size)
        )


def equations(model: Model, held: Held | None, theta: Floats) -> tuple[Floats, Floats]:
    """How far each is from holding (batch, equation), and its gradient (batch, equation, θ)."""
    violations, normals = model.violations(theta)
    if held is None:
        return violations, normals
    values, gradients = held.quantities.pick(theta, held.indices)
    misses, gradients = (values - held.values) * held.functions, gradients * held.functions[:, None]
    return np.column_stack([violations, misses]), np.concatenate([normals, gradients[:, None]], axis=1)


def pseudo_inverse(normals: Floats) -> Floats:
    """(batch, θ, equation). Equations that no parameter moves, or that repeat others, drop out."""
    length = norms(normals)[:, None]
    length = np.where((length > TINY) & (length < np.inf), length, np.inf)
    unit = np.nan_to_num(normals.mT / length)
    return np.asarray((unit if normals.shape[1] == 1 else np.linalg.pinv(unit.mT, rcond=DEPENDENT)) / length)


def multipliers(model: Model, points: Points, normals: Floats, free: Flags) -> Floats:
    """Lagrange's: the part of the gradient that each equation takes up."""
    lower, upper = model.box(points.theta)
    scale = (free & (points.theta > lower) & (points.theta < upper)) / column_sizes(points.root)
    return np.asarray(((points.gradient * scale)[:, None] @ pseudo_inverse(normals * scale[:, None]))[:, 0])


def project(model: Model, held: Held | None, theta: Floats, scale: Floats) -> tuple[Floats, Floats, Flags]:
    """The nearest points, in steps of `scale`, that meet the equations; their normals; and which do."""
    violations, normals = equations(model, held, theta)
    reach = np.maximum(norms(normals * scale[:, None]), TINY)
    length, misfit = np.ones((len(theta), 1)), norms(violations / reach)
    origin = np.abs(model.inward(np.zeros(model.count)))
    for attempt in range(NEWTON_STEPS + 1):
        rounding = ROUNDING * np.vecdot(np.abs(normals), np.abs(theta)[:, None] + origin)
        met = (np.abs(violations) <= MET * norms(normals * scale[:, None]) + rounding).all(1)
        going = ~met & (length[:, 0] > SHORTEST_STEP) & np.isfinite(misfit)
        if attempt == NEWTON_STEPS or not going.any():
            break
        moving = scale
        for _ in range(
            1 + 2 * model.bounded
        ):  # a parameter that its bound stops leaves the work to the others
            step = -np.vecdot(pseudo_inverse(normals * moving[:, None]), violations[:, None]) * moving
            moving = np.where(np.where(step < 0, theta <= model.lower, theta >= model.upper), 0, moving)
        trial = np.clip(theta + length * step, model.lower, model.upper)
        new_violations, new_normals = equations(model, held, trial)
        better = going & (norms(new_violations / reach) < misfit) & np.isfinite(new_normals).all((1, 2))
        theta, violations = (
            np.where(better[:, None], trial, theta),
            np.where(better[:, None], new_violations, violations),
        )
        normals, misfit = np.where(better[:, None, None], new_normals, normals), norms(violations / reach)
        length = np.where(better[:, None], np.minimum(2 * length, 1), length / 3)
    return theta, np.nan_to_num(normals), met


def constants(model: Model, point: Points) -> Flags:
    """Which of `model.reported` are functions that the relations fix, as they do a sum of fractions.

    One at its extreme has no slope either, so points around `point` are looked at too.
    """
    quantities = model.reported
    fixed = (np.arange(len(quantities)) >= model.count) & bool(model.relations)
    if not fixed.any():
        return fixed
    spread, scale = point[:1].spread()[0], 1 / column_sizes(point.root[:1])
    steps = np.random.default_rng(0).normal(size=(PROBES, spread.shape[1])) @ spread.T
    with np.errstate(all="ignore"):
        theta = np.clip(point.theta[:1] + np.vstack([steps, -steps]), model.lower, model.upper)
        theta, normals, met = project(model, None, theta, scale.repeat(len(theta), 0))
    gradients = quantities.with_jacobian(theta[met])[1].mT * scale
    normals = normals[met] * scale
    free = norms(gradients - gradients @ pseudo_inverse(normals) @ normals)
    return np.asarray(fixed & met.any() & (free <= CONSTANT * norms(gradients)).all(0))
