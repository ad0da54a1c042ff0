"""One damped Gauss–Newton step that keeps to the bounds and along the equations."""

import numpy as np

from stavetool.fit.constraints import pseudo_inverse
from stavetool.likelihood.points import SINGULAR, WELL_CONDITIONED
from stavetool.table import Flags, Floats

ACTIVE_SET_ROUNDS = 4
FEW_PARAMETERS = 3  # up to here an SVD costs no more than the call


def _by_svd(system: Floats, residual: Floats, damping: Floats, least: float) -> tuple[Floats, Floats, Floats]:
    """Directions with a singular value below `least`, or lost in rounding, are left alone."""
    if system.shape[1:] == (1, 1):
        values, along, vectors = np.abs(system[:, 0]), residual * np.sign(system[:, 0]), None
    else:
        left, values, vectors = np.linalg.svd(system, full_matrices=False)
        along = (residual[:, None] @ left[:, : residual.shape[1]])[:, 0]
    along = along * (values > (least or SINGULAR * values[:, :1]))
    values = values + 1e-100
    share = 1 / (1 + damping[:, None] / (values * values))
    step = -share * along / values
    along *= along
    step = step if vectors is None else (step[:, None] @ vectors)[:, 0]
    return step, np.vecdot(along, share * (2 - share)), along.sum(1)


def _by_normal_equations(
    system: Floats, residual: Floats, damping: Floats, barred: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """The same much faster, unless a system is ill-conditioned. `barred` projects on what may not move."""
    normal, identity = system.mT @ system + barred, np.eye(system.shape[2])
    gradient = residual[:, None] @ system[:, : residual.shape[1]]
    try:
        if not np.linalg.cholesky(normal).diagonal(axis1=1, axis2=2).min() > WELL_CONDITIONED:
            return None
    except np.linalg.LinAlgError:
        return None
    step = -np.linalg.solve(normal, gradient.mT)[:, :, 0]
    promised = remaining = -np.vecdot(step, gradient[:, 0])
    if damping.any():
        step = -np.linalg.solve(normal + damping[:, None, None] * identity, gradient.mT)[:, :, 0]
        promised = damping * np.vecdot(step, step) - np.vecdot(step, gradient[:, 0])
    return np.asarray(step), promised, remaining


def damped_step(
    root: Floats, residual: Floats, scale: Floats, damping: Floats, normals: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """The step, the fall in q that it promises, and the fall without damping. A `scale` of 0 holds."""
    system, tangent, found = root * scale[:, None], None, None
    if normals is not None:
        across = normals * scale[:, None]
        tangent = np.eye(scale.shape[1]) - pseudo_inverse(across) @ across
        system = system @ tangent
    if scale.shape[1] > FEW_PARAMETERS:
        identity = np.eye(scale.shape[1])
        barred = identity * (scale == 0)[:, None] + (0 if tangent is None else identity - tangent)
        found = _by_normal_equations(system, residual, damping, barred)
    step, promised, remaining = found or _by_svd(
        system, residual, damping, 0 if tangent is None else 100 * SINGULAR
    )
    step = step if tangent is None else np.vecdot(tangent, step[:, None])
    return step * scale, promised, remaining


def kept_in_box(
    theta: Floats,
    target: Floats,
    box: tuple[Floats, Floats],
    system: tuple[Floats, Floats, Floats, Floats, Floats | None],
) -> tuple[Floats, Flags]:
    """The target, or for a step that leaves the box the best one with those parameters on its walls.

    `system` holds the arguments of `damped_step`. Also returns which steps changed.
    """
    root, residual, scale, damping, normals = system
    changed, walled = np.zeros(len(theta), dtype=bool), np.zeros(theta.shape, dtype=bool)
    for attempt in range(ACTIVE_SET_ROUNDS + 1):
        inside = np.clip(target, *box)
        walled |= (outside := inside != target)
        changed |= (again := outside.any(1))
        if not again.any() or attempt == ACTIVE_SET_ROUNDS or theta.shape[1] == 1:
            break
        rest, along = (scale * ~walled)[again], None if normals is None else normals[again]
        move = np.where(walled, inside - theta, 0)[again]
        if along is not None:
            move -= (
                np.vecdot(pseudo_inverse(along * rest[:, None]), np.vecdot(along, move[:, None])[:, None])
                * rest
            )
        left = np.vecdot(root[again], move[:, None])
        left[:, : residual.shape[1]] += residual[again]
        move += damped_step(root[again], left, rest, damping[again], along)[0]
        target = inside.copy()
        target[again] = np.where(walled[again], inside[again], theta[again] + move)
    return inside, changed
