"""Phases without bounds, whose posterior repeats for ever. The chains keep to one turn of each."""

import numpy as np

from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.table import Floats

NUDGE = 1e-3  # in errors, for numerical derivatives


class Phases:
    """`turns` holds the period of each, and 0 for any other entry of θ. `basis` spans the fit's errors.

    Where x is far from 0, a phase follows the frequency along a narrow, curved valley. What is well known is
    the wave's mean argument over the data, so each phase is shifted by that argument's `curl`.
    """

    def __init__(self, model: Model, centre: Floats, basis: Floats, turns: Floats) -> None:
        self.model, self.centre, self.indices = model, centre, np.flatnonzero(turns)
        self.turns, self.others = turns[self.indices], np.flatnonzero(turns == 0)
        self.slips = np.eye(len(centre))[:, self.indices]
        self.sizes = np.maximum(norms(basis.T[self.others]), 1e-300)
        slopes = np.linalg.lstsq(basis[:, self.others] / self.sizes, basis[:, self.indices])[0]
        self.slips[self.others] = -slopes / self.sizes[:, None]
        self.at_centre = self._arguments(centre[None])
        per_turn = self._arguments(centre + np.diag(turns)[self.indices]) - self.at_centre
        self.shifts = np.linalg.pinv(per_turn / self.turns[:, None])
        self.slopes = self._slopes(centre[None])[0]

    def _arguments(self, theta: Floats) -> Floats:
        waves = self.model.predictor.phases(theta[:, : self.model.count])
        return np.column_stack([np.broadcast_to(wave.mean(1), len(theta)) for wave in waves])

    def _held(self, theta: Floats) -> Floats:
        held = theta.copy()
        held[:, self.indices] = self.centre[self.indices]
        return held

    def _slopes(self, theta: Floats) -> Floats:
        """(point, other entry of θ, wave)."""
        steps = np.eye(len(self.centre))[self.others] * NUDGE * self.sizes[:, None]
        points = self._held(theta)[:, None, None] + np.array([steps, -steps])
        found = self._arguments(points.reshape(-1, len(self.centre))).reshape(*points.shape[:3], -1)
        return np.asarray((found[:, 0] - found[:, 1]) / (2 * NUDGE * self.sizes[:, None]))

    def curl(self, theta: Floats) -> Floats:
        """(point, phase): the shift that cancels what is not linear in the arguments."""
        linear = self.at_centre + (theta - self.centre)[:, self.others] @ self.slopes
        return np.asarray((linear - self._arguments(self._held(theta))) @ self.shifts)

    def curl_slopes(self, theta: Floats) -> Floats:
        """(point, other entry of θ, phase)."""
        return np.asarray((self.slopes - self._slopes(theta)) @ self.shifts)

    def extra_turns(self, theta: Floats) -> Floats:
        """(point, phase): by how many turns it lies outside the one that is sampled."""
        return np.asarray(np.round(((theta - self.centre) @ self.slips - self.curl(theta)) / self.turns))
