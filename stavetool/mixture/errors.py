"""The covariance of the measurements alone, as a mixture sees it."""

from functools import cached_property

import numpy as np

from stavetool.model.covariance import Covariance
from stavetool.table import Floats

ROUNDED = 1e-9  # an uncorrelated variance below this is none


class RowErrors:
    """That of a model's first rows, plus the effects `shared` (effect, row)."""

    def __init__(self, covariance: Covariance, shared: Floats, extra: Floats | None = None) -> None:
        self.covariance, self.shared, self.rows = covariance, shared, shared.shape[1]
        self._precision = covariance.inverse(extra=extra)
        self.correlated = bool(covariance.panels) or len(shared) > 0
        self._absorbed = shared
        if len(shared):  # Woodbury's identity
            solved = self._without_shared(shared)
            root = np.linalg.cholesky(np.eye(len(shared)) + solved @ shared.T)
            self._absorbed = np.asarray(np.linalg.solve(root, solved), dtype=float)
        # The rough cost of one solve, in independent rows.
        self.work = self.rows + shared.size / 20 + 4 * self.rows * bool(len(shared))
        self.work += sum(4 * panel.rows.size + panel.columns.size / 20 for panel in covariance.panels)

    def _without_shared(self, vectors: Floats) -> Floats:
        if not self.covariance.panels:
            return np.asarray(vectors / self._precision.variance[0, : self.rows])
        padded = np.zeros((1, vectors.size // self.rows, len(self.covariance)))
        padded[0, :, : self.rows] = vectors.reshape(-1, self.rows)
        return self._precision.solve(padded)[0, :, : self.rows].reshape(vectors.shape)

    def solve(self, vectors: Floats) -> Floats:
        """C⁻¹ times vectors (..., row)."""
        solved = self._without_shared(vectors)
        return solved - vectors @ self._absorbed.T @ self._absorbed if len(self.shared) else solved

    @cached_property
    def diagonal(self) -> Floats:
        """Of C⁻¹."""
        return np.asarray(self._precision.diagonal[0, : self.rows] - (self._absorbed**2).sum(0))

    @cached_property
    def inverse(self) -> Floats:
        return self.solve(np.eye(self.rows))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        drawn = self.covariance.spread(rng.standard_normal((count, len(self.covariance.effect_parts))))
        shifts = rng.standard_normal((count, len(self.shared))) @ self.shared
        return np.asarray(drawn[:, : self.rows] + shifts)

    def excess(self, factors: Floats) -> Floats:
        """What must be added to the covariance to divide each row's uncorrelated variance by its factor."""
        own, excess = self.covariance.uncorrelated()[0], np.zeros(len(self.covariance))
        excess[: self.rows] = 1 / np.maximum(factors, 1e-13 if self.correlated else 1e-200) - 1
        # A row with nothing uncorrelated must still be able to leave a component.
        alone = np.maximum(excess, 0) / self.covariance.quoted.diagonal[0]
        return np.asarray(np.where(own > ROUNDED, own * excess, alone))

    def weighted(self, factors: Floats) -> "RowErrors":
        return RowErrors(self.covariance, self.shared, self.excess(factors))
