"""The exact relations among the quantities of a result that a reference must meet as well."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stavetool.model import nulls
from stavetool.model.digits import half_digits
from stavetool.model.implied import spaces
from stavetool.model.model import Model
from stavetool.table import Floats, Reference

EXACT = 1e-4  # of the result's error: an exact prediction is one whose error is too small to matter
DEPENDENT = 1e-7  # the singular value of unit gradients below which one quantity follows from the others
NEWTON_STEPS, ARRIVED = 40, 1e-6  # the last step, in the result's errors


@dataclass(frozen=True, eq=False)
class Shared:
    choices: list[list[int]]  # of parts from which the others follow
    values: Floats  # of all parts, moved within their rounding until they meet the relations
    broken: list[str]  # the quantities of a relation that they miss by more


class _Tangent:
    """Some quantities near one θ, on the relations. Steps are in `units`, and `moves` is (quantity, step)."""

    def __init__(self, model: Model, indices: list[int], theta: Floats, units: Floats) -> None:
        reported, count = model.reported, model.count
        with np.errstate(all="ignore"):
            (values, jacobian), (misses, normals) = (
                f(theta[None]) for f in (reported.with_jacobian, model.violations)
            )
        self.theta, self.values = theta, reported.outward(values[0])[indices]
        self.moves = (jacobian[0, :count] * reported.unit).T[indices] * units
        normals = normals[0, :, :count] * units
        if not all(np.isfinite(each).all() for each in (self.values, self.moves, misses, normals)):
            raise np.linalg.LinAlgError
        lengths = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        self.undo = np.linalg.pinv(normals / lengths[:, None]) / lengths  # (step, relation)
        self.back, self.free = -self.undo @ misses[0], spaces(normals / lengths[:, None])[1]
        sizes = np.linalg.norm(self.moves, axis=1)
        self.sizes = np.where(sizes > 0, sizes, 1)
        left, singular, right = np.linalg.svd(self.moves @ self.free / self.sizes[:, None])
        rank = int((singular > DEPENDENT).sum())
        self.free = self.free @ right[:rank].T
        self.fixed = left[:, rank:] / self.sizes[:, None]  # (quantity, combination that cannot move)

    def step_to(self, values: Floats, scales: Floats) -> Floats:
        wanted = (values - self.values - self.moves @ self.back) / scales
        along = np.linalg.lstsq(self.moves @ self.free / scales[:, None], wanted)[0]
        return np.asarray(self.back + self.free @ along)


def _without_error(tangent: _Tangent, errors: Floats, correlation: Floats) -> Floats:
    """The fixed combinations in which the reference has no error either, as far as its digits can tell."""
    share = nulls.PAIR_NULL
    if np.count_nonzero(errors) > 2:
        of_sizes = np.minimum(half_digits(errors) / np.maximum(errors, 1e-300), nulls.COARSEST_SIZE)
        of_entries = np.minimum(half_digits(correlation), nulls.COARSEST_CORRELATION).sum(1)
        share = min((of_entries + 3 * of_sizes**2).max() + nulls.LEAST_TILT**2, nulls.LARGEST_NULL)
    unseen = np.hypot(share**0.5 * errors, EXACT * tangent.sizes)[:, None]
    basis = np.linalg.qr(tangent.fixed * unseen)[0] / unseen
    effects = basis * errors[:, None]
    variances, vectors = np.linalg.eigh(effects.T @ correlation @ effects)
    return np.asarray(basis @ vectors[:, variances <= 1])


def shared_relations(
    model: Model, theta: Floats, units: Floats, parts: Sequence[Reference], correlation: Floats
) -> Shared:
    """`theta` is the result, and `units` are the errors of its parameters."""
    values, errors = np.array([(part.value, sum(part.sides) / 2) for part in parts]).T
    indices, every = [model.reported.names.index(part.parameter) for part in parts], list(range(len(parts)))
    if model.relations is None and max(indices) < model.count:
        return Shared([every], values, [])
    tangent = _Tangent(model, indices, theta, units)
    if not tangent.fixed.size:
        return Shared([every], values, [])
    rounding = _rounding(parts, values) + ARRIVED * tangent.sizes
    scales, arrived = np.hypot(rounding, errors), False
    # A curved relation has to be judged at the reference, and not at the result.
    step = tangent.step_to(values, scales)
    for _ in range(NEWTON_STEPS):
        try:
            moved = tangent.theta + np.pad(step * units, (0, model.size - model.count))
            tangent = _Tangent(model, indices, moved, units)
        except np.linalg.LinAlgError:  # outside a formula's domain
            step = step / 2
            continue
        step = tangent.step_to(values, scales)
        if arrived := bool(np.abs(step).max() < ARRIVED):
            break
    shared = _without_error(tangent, errors, correlation)
    if not shared.size:
        return Shared([every], values, [])
    shared, pivots = nulls.apart(shared * tangent.sizes[:, None])
    dropped = [pivots]
    if not (model.reported.linear and (model.relations is None or model.relations.linear.all())):
        # On a circle x leaves the sign of y open, so another choice of parts has to be tried as well.
        others = shared * np.where(np.isin(every, pivots), EXACT, 1)[:, None]
        if (
            np.linalg.svd(shared[second := nulls.apart(others)[1]])[1].min() > nulls.MINOR
            and second != pivots
        ):
            dropped.append(second)
    members, shared = np.abs(shared) > EXACT, shared / tangent.sizes[:, None]
    misses, effects = (values - tangent.values) @ shared, shared * errors[:, None]
    allowed = rounding @ np.abs(shared)
    allowed += nulls.MISS_SIGMAS * np.sqrt(np.abs(np.vecdot(effects.T, effects.T @ correlation)))
    allowed += np.abs(shared.T @ tangent.moves @ tangent.undo) @ model.relation_allowances(tangent.theta)
    broken = np.nonzero(members & ((np.abs(misses) > allowed) | (not arrived)))[0]
    values = values - scales * np.linalg.lstsq(shared.T * scales, misses)[0]
    names = [part.parameter for index, part in enumerate(parts) if index in broken]
    return Shared([[index for index in every if index not in each] for each in dropped], values, names)


def _rounding(parts: Sequence[Reference], values: Floats) -> Floats:
    """How far each value may be from the one that was rounded to it."""
    typed = np.array([np.nan if part.last_digit is None else 0.5 * 10.0**part.last_digit for part in parts])
    half = np.where(np.isnan(typed), half_digits(values), typed)
    return np.asarray(np.minimum(half, nulls.COARSEST_SIZE * np.abs(values).max()))  # 0.5 is a round number
