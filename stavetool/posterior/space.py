"""The coordinates in which chains move: offsets from the best fit, in units of its errors.

Linear relations have no coordinate. Curved ones leave a surface, onto which each move is projected.
"""

import numpy as np

from stavetool.likelihood.points import Points, covariance_root, norms
from stavetool.model.model import Model
from stavetool.posterior.phases import Phases
from stavetool.table import Floats

NEWTON_STEPS = 9
ON_SURFACE = 1e-10  # in errors
SAME_POINT = 1e-4  # in errors: a projection that ends farther off has found another sheet of the surface


def solved(matrices: Floats, vectors: Floats) -> Floats:
    """A batch of solutions, with NaN where a matrix is singular."""
    sound = np.isfinite(np.linalg.slogdet(matrices)[1])[:, None]
    matrices = np.where(sound[:, None], matrices, np.eye(matrices.shape[1]))
    return np.where(sound, np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0], np.nan)


def tangential(vectors: Floats, normals: Floats) -> Floats:
    """What is left of each vector across its `normals` (batch, relation, coordinate)."""
    amounts = solved(normals @ normals.mT, np.vecdot(normals, vectors[:, None]))
    return np.asarray(vectors - (amounts[:, None] @ normals)[:, 0])


class Space:
    """`turns` holds the period of each phase that has no bounds, and 0 for any other entry of θ."""

    def __init__(self, model: Model, best: Points, turns: Floats) -> None:
        self.model, self.centre = model, best.theta[0]
        self.curved = model.relations is not None and not model.relations.linear.all()
        normals, root = best.normals[:1, : 0 if self.curved else None], best.root[0]
        self.basis = covariance_root(best.root[:1], normals)[0].T
        self.unwhiten = root.T @ np.linalg.pinv(self.basis @ root.T)
        self.size = len(self.basis)

        # The rest of θ follows each asymmetric effect round its kink, or a narrow ridge would be bent there.
        self.kinked = np.flatnonzero(model.kinked & (not self.curved))
        self.response = np.zeros((0, len(self.centre)))
        if len(self.kinked):
            held = np.concatenate([normals, np.eye(model.size)[None, self.kinked]], axis=1)
            spread = covariance_root(best.root[:1], held)[0]
            jacobian = model.distances(best.theta[:1])[1][0]
            bends = (model.slopes[1] - model.slopes[0])[self.kinked - model.count]
            scales = 1 + best.inflation[:1] if best.inflation.size else None
            weighted = model.covariance.inverse(scales).solve((spread.T @ jacobian)[None])[0]
            information = weighted @ jacobian.T @ spread + 1e-9 * np.eye(len(weighted))
            self.response = -(spread @ np.linalg.solve(information, weighted @ bends.T)).T
            self.response[:, self.kinked] = 0
        self.below = np.signbit(self.centre[self.kinked])

        self.phases = Phases(model, self.centre, self.basis, turns) if turns.any() else None
        if self.phases and model.relations:  # which a shift of a phase might break
            self.phases.shifts *= 0

    def _bend(self, theta: Floats) -> Floats:
        own = theta[:, self.kinked]
        return np.asarray((np.minimum(own, 0) - self.below * own) @ self.response)

    def _sides(self, theta: Floats) -> Floats:
        return np.asarray(1.0 * np.signbit(theta[:, self.kinked]) - self.below)

    def theta(self, offsets: Floats) -> Floats:
        theta: Floats = self.centre + offsets @ self.basis
        if len(self.kinked):
            theta += self._bend(theta)
        if self.phases:
            theta[:, self.phases.indices] += self.phases.curl(theta)
        return theta

    def offsets(self, theta: Floats) -> Floats:
        flat = theta - self._bend(theta) - self.centre
        if self.phases:
            flat[:, self.phases.indices] -= self.phases.curl(theta)
        return np.asarray(flat @ self.unwhiten)

    def spreads(self, points: Points) -> Floats:
        """The roots (point, coordinate, direction) of the points' covariances."""
        spreads = points.spread()
        flat = spreads - self.response.T @ (self._sides(points.theta)[:, :, None] * spreads[:, self.kinked])
        if phases := self.phases:
            flat[:, phases.indices] -= phases.curl_slopes(points.theta).mT @ spreads[:, phases.others]
        return np.asarray(self.unwhiten.T @ flat)

    def gradient(self, theta: Floats, by_theta: Floats) -> Floats:
        if phases := self.phases:
            by_theta[:, phases.others] += np.vecdot(
                phases.curl_slopes(theta), by_theta[:, None, phases.indices]
            )
        if len(self.kinked):
            by_theta[:, self.kinked] += self._sides(theta) * (by_theta @ self.response.T)
        return np.asarray(by_theta @ self.basis.T)

    def log_volume(self, offsets: Floats, theta: Floats) -> Floats | float:
        """The prior's factor δ(relations) as a density on their surface, and its ends in the phases."""
        volume: Floats | float = 0.0
        if self.curved:
            normals = self.normals(offsets)
            volume = np.nan_to_num(
                -np.linalg.slogdet(normals @ normals.mT)[1] / 2, nan=-np.inf, posinf=-np.inf
            )
        return np.where(self.phases.extra_turns(theta).any(1), -np.inf, volume) if self.phases else volume

    def _equations(self, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        """The relations' violations, their gradients, and the violations that count as none."""
        theta = self.theta(offsets)[:, : self.model.size]
        violations, by_theta = self.model.violations(theta)
        normals = by_theta @ self.basis[:, : self.model.size].T
        rounding = 1e-14 * np.vecdot(np.abs(by_theta), np.abs(theta)[:, None])
        return violations, normals, ON_SURFACE * norms(normals) + rounding

    def normals(self, offsets: Floats) -> Floats:
        return self._equations(offsets)[1]

    def lift(self, offsets: Floats, directions: Floats) -> Floats:
        """Onto the surface along `directions` (batch, relation, coordinate), or NaN if that fails."""
        for _ in range(NEWTON_STEPS):
            violations, normals, allowed = self._equations(offsets)
            if not (np.abs(violations) > allowed).any():
                break
            offsets = offsets - (solved(normals @ directions.mT, violations)[:, None] @ directions)[:, 0]
        return np.where((np.abs(violations) <= allowed).all(1, keepdims=True), offsets, np.nan)

    def leads_to(self, offsets: Floats, directions: Floats, goal: Floats) -> Floats:
        """0 where a projection from `offsets` ends at `goal`, as the way back must, and otherwise −∞."""
        return np.where(norms(self.lift(offsets, directions) - goal) < SAME_POINT, 0, -np.inf)
