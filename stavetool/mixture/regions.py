"""A weighted sum of one-dimensional Gaussians: its highest-density regions and its tails."""

import math

import numpy as np

from stavetool.likelihood.distributions import log_sum_exp, significance
from stavetool.table import Floats


class GaussianSum:
    def __init__(self, weights: Floats, means: Floats, widths: Floats) -> None:
        self.weights, self.means, self.widths = weights, means, widths

    def log_density(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            squares = np.minimum(((x - self.means[:, None]) / self.widths[:, None]) ** 2, 1e300)
        return log_sum_exp(
            (np.log(self.weights + 1e-300) - np.log(self.widths))[:, None] - squares / 2, axis=0
        )

    def grid(self, reach: float, points: int = 301) -> Floats:
        return np.sort(
            (self.means[:, None] + self.widths[:, None] * np.linspace(-reach, reach, points)).ravel()
        )

    def _above(self, x: Floats, height: Floats, level: float) -> Floats:
        """(piece, 2): where the log density exceeds `level`."""
        edges = np.flatnonzero(np.diff(height > level))
        share = (level - height[edges]) / (height[edges + 1] - height[edges])
        return np.asarray(x[edges] + share * (x[edges + 1] - x[edges])).reshape(-1, 2)

    def _outside(self, pieces: Floats) -> float:
        """The probability outside these pieces, summed from the tails to keep its digits."""
        gaps = np.concatenate([[-np.inf], pieces.ravel(), [np.inf]]).reshape(-1, 2, 1)
        total = 0.0
        for lows, highs in ((gaps - self.means) / (self.widths * math.sqrt(2))).tolist():
            for weight, low, high in zip(self.weights.tolist(), lows, highs, strict=True):
                low, high = (low, high) if low > -high else (-high, -low)
                total += weight * (math.erfc(low) - math.erfc(high)) / 2
        return total

    def densest(self, probability: float) -> list[tuple[float, float]]:
        """The pieces of the smallest region that holds this probability."""
        x = self.grid(9.0, 901)
        height = self.log_density(x)
        low, high = max(height[0], height[-1]), height.max()
        # Regula falsi (Illinois) on the logarithm of what is left outside.
        errors = [
            math.log(max(self._outside(self._above(x, height, low)), 1e-30) / (1 - probability)),
            -math.log1p(-probability),
        ]
        last = -1
        for _ in range(60):
            level = (low * errors[1] - high * errors[0]) / (errors[1] - errors[0])
            pieces = self._above(x, height, level)
            error = math.log(max(self._outside(pieces), 1e-30) / (1 - probability))
            if abs(error) < 1e-6:
                break
            side = int(error > 0)
            low, high = (low, level) if side else (level, high)
            errors[side] = error
            errors[1 - side] /= 2 if side == last else 1
            last = side
        return [(low, high) for low, high in pieces.tolist()]

    def significance_of(self, value: float) -> float:
        """In sigmas, how rarely the density is as low as it is at `value`."""
        nearest = float(np.abs((value - self.means) / self.widths).min())
        if len(self.weights) == 1 or nearest > 25:
            return nearest
        x = self.grid(nearest + 12, 3001)
        height = self.log_density(x)
        level = max(self.log_density(np.array([value]))[0], height[0], height[-1])
        return significance(math.log(max(self._outside(self._above(x, height, level)), 1e-300)))
