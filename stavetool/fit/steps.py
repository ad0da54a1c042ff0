"""One damped Gauss–Newton step that keeps to the bounds and along the equations."""

import numpy as np

from stavetool.fit.constraints import pseudo_inverse
from stavetool.likelihood.points import SINGULAR
from stavetool.table import Flags, Floats

ACTIVE_SET_ROUNDS = 4


def damped_step(
    root: Floats, residual: Floats, scale: Floats, damping: Floats, normals: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """The step, the fall in q that it promises, and the fall without damping. A `scale` of 0 holds."""
    system, tangent = root * scale[:, None], None
    if normals is not None:
        across = normals * scale[:, None]
        tangent = np.eye(scale.shape[1]) - pseudo_inverse(across) @ across
        system = system @ tangent
    if system.shape[1:] == (1, 1):
        values, along, vectors = np.abs(system[:, 0]), residual * np.sign(system[:, 0]), None
    else:
        left, values, vectors = np.linalg.svd(system, full_matrices=False)
        along = (residual[:, None] @ left[:, : residual.shape[1]])[:, 0]
    along = along * (values > (SINGULAR * values[:, :1] if tangent is None else 100 * SINGULAR))
    values = values + 1e-100
    share = 1 / (1 + damping[:, None] / (values * values))
    step = -share * along / values
    along *= along
    step = step if vectors is None else (step[:, None] @ vectors)[:, 0]
    step = step if tangent is None else np.vecdot(tangent, step[:, None])
    return step * scale, np.vecdot(along, share * (2 - share)), along.sum(1)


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
