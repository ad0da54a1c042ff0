"""Hamiltonian trajectories, which cross a posterior of many dimensions in one move.

They bounce off bounds, and keep to curved relations by RATTLE with a check of the way back. The force
need only resemble the true gradient, since the end point is accepted by the true posterior.
"""

import math
from collections.abc import Callable

import numpy as np

from stavetool.model.model import Model
from stavetool.posterior.space import Space, tangential
from stavetool.table import Floats

DURATION = 1.5  # a quarter of a period, after which a Gaussian's draw is independent of its start
MOST_LEAPS, MOST_BOUNCES = 16, 12
WANTED_ACCEPTANCE = 0.75


class Trajectories:
    """`bounds` is the model whose bounds hold."""

    def __init__(self, space: Space, bounds: Model) -> None:
        self.space, self.step = space, space.size**-0.25
        self.metric: Floats = np.eye(space.size)  # a unit momentum's velocity
        walled = np.flatnonzero(np.isfinite(bounds.lower) | np.isfinite(bounds.upper))
        walled = walled[~space.response[:, walled].any(0)]  # the others are not planes in the offsets
        self.walls = space.basis[:, walled]
        self.lower, self.upper = (
            each[walled] - space.centre[walled] for each in (bounds.lower, bounds.upper)
        )

    def adapt(self, acceptance: float) -> None:
        self.step = min(self.step * math.exp(acceptance - WANTED_ACCEPTANCE), DURATION)

    def _drift(self, offsets: Floats, momenta: Floats, time: Floats) -> tuple[Floats, Floats]:
        if not len(self.lower):
            return offsets + time * momenta @ self.metric, momenta
        normals = self.metric @ self.walls
        for _ in range(MOST_BOUNCES):
            speeds = momenta @ normals
            gaps = np.where(speeds > 0, self.upper, self.lower) - offsets @ self.walls
            hits = np.where(speeds == 0, np.inf, np.maximum(gaps / speeds, 0))
            flown = np.fmin(hits.min(1, keepdims=True), time)
            offsets, time = offsets + flown * momenta @ self.metric, time - flown
            if not time.any():
                break
            normal = normals.T[hits.argmin(1)]
            along = np.vecdot(momenta, normal) / np.vecdot(normal, normal)
            momenta = np.where(time > 0, momenta - 2 * along[:, None] * normal, momenta)
        return np.where(time > 0, np.nan, offsets), momenta

    def _slide(self, offsets: Floats, momenta: Floats, time: Floats) -> tuple[Floats, Floats]:
        space, normals = self.space, self.space.normals(offsets)
        moved = space.lift(offsets + time * tangential(momenta, normals), normals)
        normals = space.normals(moved)
        momenta = tangential((moved - offsets) / time, normals)
        lost = np.isinf(space.leads_to(moved - time * momenta, normals, offsets))
        return np.where(lost[:, None], np.nan, moved), momenta

    def _energy(self, offsets: Floats, momenta: Floats) -> Floats:
        momenta = tangential(momenta, self.space.normals(offsets)) if self.space.curved else momenta
        return np.asarray(np.vecdot(momenta, momenta) / 2)

    def propose(
        self, rng: np.random.Generator, offsets: Floats, force: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """The end points, and the kinetic energy lost on the way."""
        time = self.step * rng.uniform(0.6, 1.4, (len(offsets), 1))  # so that no length resonates
        momenta = rng.standard_normal(offsets.shape)
        energy, leaps = self._energy(offsets, momenta), min(math.ceil(DURATION / self.step), MOST_LEAPS)
        for leap in range(leaps):
            momenta = momenta + time * (1 if leap else 0.5) * force(offsets) @ self.metric.T
            offsets, momenta = (self._slide if self.space.curved else self._drift)(offsets, momenta, time)
        momenta = momenta + time / 2 * force(offsets) @ self.metric.T
        return offsets, energy - self._energy(offsets, momenta)
