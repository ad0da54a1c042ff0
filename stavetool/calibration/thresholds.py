"""Profile thresholds from toys, drawn only at the few values where an interval ends."""

import numpy as np

from stavetool.calibration import importance
from stavetool.calibration.toys import Toys
from stavetool.fit.intervals import Pieces, intervals, within_reach
from stavetool.fit.profile import deepest, profile
from stavetool.fit.starts import linearised
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.objective import Likelihood, Points
from stavetool.options import Options
from stavetool.table import Floats, Indices


def toys_at(
    likelihood: Likelihood, point: Points, tested: int | None = None, more: Floats | None = None
) -> Toys:
    """Toys at one point's variances. `more` adds directions to the model's own."""
    parts = likelihood.parts or GammaVariance(likelihood.problem.covariance)
    design = linearised(likelihood.problem, point.theta[0])[1]
    return Toys(parts, design if more is None else np.vstack([design, more]), point.strain[0], tested)


def goodness_toys(likelihood: Likelihood, best: Points) -> Toys:
    toys = toys_at(likelihood, best)
    return (
        toys.at_true_variances(linearised(likelihood.problem, best.theta[0])[0]) if likelihood.parts else toys
    )


class ToyThresholds:
    """Each parameter's threshold, interpolated between the values at which toys were drawn."""

    def __init__(self, likelihood: Likelihood, minima: Points, options: Options) -> None:
        self.likelihood, self.options = likelihood, options
        self.every = np.arange(minima.theta.shape[1])
        self.count, self.noise = 0, 0.0
        self.drawn: list[list[tuple[Toys, float]]] = [[] for _ in self.every]
        self.knots: list[dict[float, float]] = []
        for index in self.every.tolist():
            guess = self._calibrate(toys_at(likelihood, minima[:1], index), None)
            self.knots.append({float(minima.theta[0, index]): guess.value})
        self.minima = within_reach(minima, self, self.every)

    def __call__(self, indices: Indices, values: Floats) -> Floats:
        levels = np.empty(len(values))
        for index in set(indices.tolist()):
            at, level = np.array(sorted(self.knots[index].items())).T
            levels[indices == index] = np.interp(values[indices == index], at, level)
        return levels

    def _calibrate(self, toys: Toys, steepness: float | None) -> importance.Calibrated:
        options = self.options
        share = 1 / len(self.every) ** 0.5
        found = importance.threshold(toys, options.sigmas, options.seed, options.toys, share, steepness)
        self.count += found.toys
        return found

    def _threshold_at(self, index: int, point: Points, width: float) -> float:
        toys = toys_at(self.likelihood, point, index)
        for other, level in self.drawn[index]:
            # Toys hardly notice a change in the variances that carry little of the weight.
            change = np.abs(np.log(toys.scales[0] / other.scales[0])) @ np.maximum(
                toys.exposure, other.exposure
            )
            if change * min(abs(level / self.options.sigmas**2 - 1) + 0.02, 0.5) < 0.01:
                return level
        level = float(self(np.array([index]), point.theta[:, index])[0])
        steepness = np.inf  # at another minimum only the level matters
        if np.isfinite(width):
            steepness = 2 * abs(point.gradient[0, index]) * width
        steepness = float(np.clip(steepness, 0.15 * level, 2 * level))
        found = self._calibrate(toys, steepness)
        self.noise = max(self.noise, found.noise)
        self.drawn[index].append((toys, found.value))
        return found.value

    def _wanted(self, index: int, pieces: Pieces, first: bool) -> list[tuple[float, float]]:
        """The values that need toys, each with the half-width that it decides."""
        minima, knots = self.minima, self.knots[index]
        wanted = []
        for low, high in pieces:
            ends = [end for end in (low, high) if np.isfinite(end)]
            width = (high - low) / 2 if len(ends) == 2 else abs(sum(ends) - minima.theta[0, index])
            wanted += [
                (end, width) for end in ends if first or min(abs(end - k) for k in knots) > 0.25 * width
            ]
        if first:  # another minimum may come within its own threshold
            near = minima.theta[minima.q - minima.q[0] < 1.5 * max(knots.values()) + 1, index].tolist()
            wanted += [
                (value, np.inf) for value in near if not any(low <= value <= high for low, high in pieces)
            ][:4]
        return wanted

    def intervals(self) -> list[Pieces]:
        likelihood, minima = self.likelihood, self.minima
        pieces = intervals(likelihood, minima, self, self.every)
        for attempt in range(3):
            wanted = [
                (i, *want) for i in self.every.tolist() for want in self._wanted(i, pieces[i], attempt == 0)
            ]
            if not wanted:
                break
            indices, values, widths = (np.array(column) for column in zip(*wanted, strict=True))
            points = deepest(likelihood, minima, profile(likelihood, minima, indices, values), indices)
            for lane, (index, value) in enumerate(zip(indices.tolist(), values.tolist(), strict=True)):
                self.options.progress("gvm: toys", (0.7 * lane / len(wanted), 0.75, 0.85)[attempt])
                if np.isfinite(points.q[lane]):
                    self.knots[index][value] = self._threshold_at(
                        index, points[lane : lane + 1], widths[lane]
                    )
            for index, knots in enumerate(self.knots):
                if attempt == 0 and len(knots) > 1:  # the first guess was rough, and has served
                    knots.pop(float(minima.theta[0, index]))
            pieces = intervals(likelihood, minima, self, self.every)
        return pieces
