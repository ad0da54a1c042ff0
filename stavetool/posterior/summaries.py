"""What draws (chain, step, parameter) say about their distribution, and about their own convergence."""

from dataclasses import dataclass

import numpy as np

from stavetool.table import Floats

BATCHES = 16
CELLS = 400


@dataclass(frozen=True)
class Convergence:
    r_hat: float
    ess: float
    end_noise: float  # the Monte Carlo error of an interval's end, over its half-width
    worst: int  # the parameter that is furthest from converging


def convergence(draws: Floats, cl: float) -> Convergence:
    """The worst figures over the parameters. Many independent chains give the errors by their scatter."""
    chains, steps, size = draws.shape
    tail = (1 - cl) / 2
    quantiles = np.quantile(draws.reshape(BATCHES, -1, size), [0.02, tail, 1 - tail, 0.98], axis=1)
    lowest, low, high, highest = quantiles.mean(1)
    end_noise = quantiles[1:3].std(1, ddof=1).max(0) / np.sqrt(BATCHES) / ((high - low) / 2)
    # Clipped, since a posterior with errors on errors need not have a variance.
    clipped = (np.clip(draws, lowest, highest) - low) / (high - low)
    halves = clipped[:, : steps // 2 * 2].reshape(2 * chains, -1, size)
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    total = within * (1 - 1 / halves.shape[1]) + between
    ess = np.minimum(2 * chains * total / between, chains * steps)
    figures = np.nan_to_num([np.sqrt(total / within).max(), end_noise.max()], nan=np.inf)
    return Convergence(
        float(figures[0]), float(ess.min()), float(figures[1]), int((total / within + end_noise).argmax())
    )


class Density:
    """A density from cells of equal probability, which resolve far-apart modes and long tails."""

    def __init__(self, draws: Floats) -> None:
        self.edges = np.quantile(draws, np.linspace(0, 1, CELLS + 1))
        self.centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.widths = np.maximum(np.diff(self.edges), 1e-15 * np.ptp(self.edges))

    def log_density(self, smoothing: float = 8.0) -> Floats:
        """At the cells' centres. The smoothing shrinks towards the ends, where the density changes fast."""
        cells = np.arange(CELLS)
        reach = np.clip(np.minimum(cells, cells[::-1]) / 2.5, 0.7, smoothing)
        kernel = np.exp(-0.5 * ((cells - cells[:, None]) / reach[:, None]) ** 2)
        return np.asarray(-(kernel @ np.log(self.widths)) / kernel.sum(1))

    def mode(self) -> float:
        height = self.log_density(30.0)
        top = int(height[4:-4].argmax()) + 4
        return float(
            self.edges[0 if top <= 8 else -1] if min(top, CELLS - 1 - top) <= 8 else self.centres[top]
        )

    def shortest(self, probability: float) -> list[tuple[float, float]]:
        chosen = np.zeros(CELLS + 2, dtype=bool)
        chosen[1 + np.argsort(-self.log_density())[: max(round(probability * CELLS), 1)]] = True
        return [
            (low, high) for low, high in self.edges[np.flatnonzero(np.diff(chosen))].reshape(-1, 2).tolist()
        ]
