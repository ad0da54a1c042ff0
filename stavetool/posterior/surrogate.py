"""A polynomial that stands in for a costly predictor, to steer trajectories without calling it."""

import math
from itertools import combinations_with_replacement

import numpy as np

from stavetool.model.predictors import Predictor
from stavetool.table import Floats

TRAINING_POINTS = 400
HIGHEST_DEGREE = 4
POINTS_PER_TERM = 3  # fewer would let the polynomial swing between them


class Surrogate(Predictor):
    """Fitted to `predictor` at these parameter values, in coordinates in which they are uncorrelated."""

    def __init__(self, predictor: Predictor, points: Floats) -> None:
        self.linear, self.centre = predictor.linear, points.mean(0)
        scale = np.where(points.std(0) > 0, points.std(0), 1)
        _, sizes, axes = np.linalg.svd((points - self.centre) / scale, full_matrices=False)
        seen = sizes > 1e-9 * sizes[0]
        self.whiten, size = axes[seen].T / sizes[seen] * len(points) ** 0.5 / scale[:, None], int(seen.sum())
        degrees = range(2, HIGHEST_DEGREE + 1)
        degree = 1 + sum(POINTS_PER_TERM * math.comb(size + d, d) <= len(points) for d in degrees)
        # Each term is a product of `degree` factors, of which the last choice is the constant 1.
        self.factors = np.array(list(combinations_with_replacement(range(size + 1), degree)))
        self.choices = np.eye(size + 1, size)[self.factors]
        self.coefficients = np.linalg.lstsq(self._factors(points).prod(2), predictor.values(points))[0]

    def _factors(self, theta: Floats) -> Floats:
        return np.column_stack([(theta - self.centre) @ self.whiten, np.ones(len(theta))])[:, self.factors]

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        factors = self._factors(theta)
        slopes = sum(
            np.delete(factors, k, 2).prod(2)[:, :, None] * self.choices[:, k] for k in range(factors.shape[2])
        )
        return factors.prod(2) @ self.coefficients, self.whiten @ np.asarray(slopes).mT @ self.coefficients
