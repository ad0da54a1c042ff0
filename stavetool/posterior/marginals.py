"""One quantity's draws as a value and an interval, which has a piece for each equal solution."""

from itertools import pairwise

import numpy as np

from stavetool.table import Floats, Indices

VALLEY = 0.5  # two solutions are apart if the density between them falls below this share of theirs
LOOKS = 8  # the way from one solution to the next is looked at in so many parts
FEWEST_DRAWS = 0.005  # a smaller share of the draws at a solution shows only noise
SAME_PLACE = 1e-2  # in turns


def _valley(ordered: Floats, left: float, right: float, total: int) -> float | None:
    """Where the draws between two solutions are thinnest, if they are thin anywhere."""
    places = np.linspace(left, right, LOOKS + 1)
    below, above = (ordered.searchsorted(places + side * (right - left) / LOOKS / 2) for side in (-1, 1))
    counts = above - below
    lower = min(counts[0], counts[-1])
    if lower < FEWEST_DRAWS * total or counts.min() > VALLEY * lower:
        return None
    return float(np.median(places[counts == counts.min()]))


class Marginal:
    """`solutions` are the quantity's values at the equal solutions, with the best fit's first.

    `ends` are the bounds of a phase that span whole turns: a piece that leaves by one enters by the other.
    """

    def __init__(self, draws: Floats, solutions: Floats, ends: tuple[float, float] | None = None) -> None:
        self.ends, self.draws, self.cuts = None, draws, np.zeros(0)
        best, peaks = solutions[0], np.unique(solutions[np.isfinite(solutions)])
        if ends:
            turn, ordered = ends[1] - ends[0], np.sort(draws)
            peaks = peaks[peaks < peaks[0] + (1 - SAME_PLACE) * turn]  # the two bounds are one place
            ordered = np.concatenate([ordered - turn, ordered, ordered + turn])
            if (cut := _valley(ordered, peaks[-1] - turn, peaks[0], len(draws))) is not None:
                self.ends, self.draws, best = ends, cut + (draws - cut) % turn, cut + (best - cut) % turn
        if len(peaks) > 1:
            ordered = np.sort(self.draws)
            cuts = (_valley(ordered, left, right, len(draws)) for left, right in pairwise(peaks))
            self.cuts = np.array([cut for cut in cuts if cut is not None])
        self.labels: Indices = self.cuts.searchsorted(self.draws)
        self.lead = int(self.cuts.searchsorted(best))

    def _quantiles(self, levels: list[float]) -> Floats:
        """(solution, level)."""
        own = (self.draws[self.labels == label] for label in range(len(self.cuts) + 1))
        return np.array([np.quantile(each, levels) for each in own])

    def folded(self) -> Floats:
        """The draws as distances from their own solution."""
        return self.draws - self._quantiles([0.5])[self.labels, 0] if len(self.cuts) else self.draws

    def central(self, cl: float) -> tuple[float, float, list[tuple[float, float]]]:
        """The median of the best fit's solution, its half-width, and the central interval of each."""
        quantiles = self._quantiles([(1 - cl) / 2, 0.5, (1 + cl) / 2])
        low, median, high = quantiles[self.lead].tolist()
        pieces = quantiles[:, ::2]
        if self.ends:
            start, turn = self.ends[0], self.ends[1] - self.ends[0]
            median = start + (median - start) % turn
            pieces = np.clip(np.vstack([pieces - turn, pieces, pieces + turn]), *self.ends)
            pieces = pieces[pieces[:, 0] < pieces[:, 1]]
        return median, (high - low) / 2, [(low, high) for low, high in pieces.tolist()]
