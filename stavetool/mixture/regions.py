"""A weighted sum of one-dimensional Gaussians: its highest-density regions and its tails."""

import math

import numpy as np

from stavetool.likelihood.distributions import log_sum_exp, significance
from stavetool.table import Floats


class GaussianSum:
    """With `skews`, each has the width (1 + skew) · width above its mean, and (1 − skew) · width below."""

    def __init__(self, weights: Floats, means: Floats, widths: Floats, skews: Floats | None = None) -> None:
        self.weights, self.means, self.widths = weights, means, widths
        self.skews = np.zeros(len(weights)) if skews is None else skews

    def _pulls(self, x: Floats) -> Floats:
        """(Gaussian, x)."""
        pulls = (x - self.means[:, None]) / self.widths[:, None]
        return pulls / (1 + self.skews[:, None] * np.sign(pulls)) if self.skews.any() else pulls

    def log_density(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            squares = np.minimum(self._pulls(x) ** 2, 1e300)
        return log_sum_exp(
            (np.log(self.weights + 1e-300) - np.log(self.widths))[:, None] - squares / 2, axis=0
        )

    def grid(self, reach: float, points: int = 301) -> Floats:
        pulls = np.linspace(-reach, reach, points)
        moves = self.widths[:, None] * (pulls + self.skews[:, None] * np.abs(pulls))
        return np.sort((self.means[:, None] + moves).ravel())

    def _above(self, x: Floats, height: Floats, level: float) -> Floats:
        """(piece, 2): where the log density exceeds `level`."""
        edges = np.flatnonzero(np.diff(height > level))
        share = (level - height[edges]) / (height[edges + 1] - height[edges])
        return np.asarray(x[edges] + share * (x[edges + 1] - x[edges])).reshape(-1, 2)

    def _outside(self, pieces: Floats) -> float:
        """The probability outside these pieces, summed from the tails to keep its digits."""
        gaps = np.concatenate([[-np.inf], pieces.ravel(), [np.inf]])
        total, ends = 0.0, (self._pulls(gaps) / math.sqrt(2)).reshape(len(self.means), -1, 2).tolist()
        for weight, skew, pairs in zip(self.weights.tolist(), self.skews.tolist(), ends, strict=True):
            for low, high in pairs:
                above = math.erfc(max(low, 0)) - math.erfc(max(high, 0))
                below = math.erfc(max(-high, 0)) - math.erfc(max(-low, 0))
                total += weight * ((1 + skew) * above + (1 - skew) * below) / 2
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
        nearest = float(np.abs(self._pulls(np.array([value]))).min())
        if len(self.weights) == 1 or nearest > 25:
            return nearest
        x = self.grid(nearest + 12, 3001)
        height = self.log_density(x)
        level = max(self.log_density(np.array([value]))[0], height[0], height[-1])
        return significance(math.log(max(self._outside(self._above(x, height, level)), 1e-300)))
