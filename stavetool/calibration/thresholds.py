"""Profile thresholds from toys, drawn only at the few values where an interval ends."""

import numpy as np

from stavetool.calibration import importance
from stavetool.calibration.toys import Toys
from stavetool.fit.intervals import Pieces, intervals, within_reach
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.profile import Profile
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.options import Options
from stavetool.table import Floats, Indices


def toys_at(local: Linearisation, tested: int | None = None, more: Floats | None = None) -> Toys:
    """Toys at one point's variances: for its goodness of fit, for one quantity, or for `more` directions."""
    design = local.levers
    if tested is not None:  # the last direction is the only one that moves the tested quantity
        gradient = local.reported[tested]
        design = (
            np.linalg.qr(gradient[:, None] / (np.abs(gradient).max() or 1), mode="complete")[0].T[::-1]
            @ design
        )
    design = np.vstack([local.model.nulls, design])
    design = design if more is None else np.vstack([design, more])
    tests = int(tested is not None) if more is None else len(more)
    return Toys(
        GammaVariance(local.covariance),
        design,
        local.point.inflation[0],
        len(design) - tests if tests else None,
    )


def goodness_toys(likelihood: Likelihood, best: Points) -> Toys:
    local = Linearisation(likelihood, best)
    return toys_at(local).at_true_variances(local.residuals) if likelihood.parts else toys_at(local)


class ToyThresholds:
    """Each quantity's threshold, interpolated between the values at which toys were drawn."""

    def __init__(self, profile: Profile, options: Options) -> None:
        self.likelihood, self.options, self.every = (
            profile.likelihood,
            options,
            np.arange(len(profile.quantities)),
        )
        self.count, self.noise = 0, 0.0
        self.drawn: list[list[tuple[Toys, float]]] = [[] for _ in self.every]
        self.best: list[float] = profile.quantities.values(profile.minima.theta[:1])[0].tolist()
        local = Linearisation(self.likelihood, profile.minima[:1])
        self.knots = [
            {value: self._calibrate(toys_at(local, index), None).value}
            for index, value in enumerate(self.best)
        ]
        self.profile = within_reach(profile, self, self.every)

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

    def _threshold_at(self, index: int, point: Points, value: float, width: float) -> float:
        toys = toys_at(Linearisation(self.likelihood, point), index)
        for other, level in self.drawn[index]:
            # Toys hardly notice a change in the variances that carry little of the weight.
            change = np.abs(np.log(toys.scales[0] / other.scales[0])) @ np.maximum(
                toys.exposure, other.exposure
            )
            if change * min(abs(level / self.options.sigmas**2 - 1) + 0.02, 0.5) < 0.01:
                return level
        level = float(self(np.array([index]), np.array([value]))[0])
        steepness = np.inf  # at another minimum only the level matters
        if np.isfinite(width):
            steepness = abs(self.profile.slopes(point, np.array([index]))[0]) * width
        steepness = float(np.clip(steepness, 0.15 * level, 2 * level))
        found = self._calibrate(toys, steepness)
        self.noise = max(self.noise, found.noise)
        self.drawn[index].append((toys, found.value))
        return found.value

    def _wanted(self, index: int, pieces: Pieces, first: bool) -> list[tuple[float, float]]:
        """The values that need toys, each with the half-width that it decides."""
        minima, knots = self.profile.minima, self.knots[index]
        wanted = []
        for low, high in pieces:
            ends = [end for end in (low, high) if np.isfinite(end)]
            width = (high - low) / 2 if len(ends) == 2 else abs(sum(ends) - self.best[index])
            wanted += [
                (end, width) for end in ends if first or min(abs(end - k) for k in knots) > 0.25 * width
            ]
        if first:  # another minimum may come within its own threshold
            near = self.profile.quantities.values(minima.theta)[
                minima.q - minima.q[0] < 1.5 * max(knots.values()) + 1, index
            ].tolist()
            wanted += [
                (value, np.inf) for value in near if not any(low <= value <= high for low, high in pieces)
            ][:4]
        return wanted

    def intervals(self) -> list[Pieces]:
        profile = self.profile
        pieces = intervals(profile, self)
        for attempt in range(3):
            wanted = [
                (i, *want) for i in self.every.tolist() for want in self._wanted(i, pieces[i], attempt == 0)
            ]
            if not wanted:
                break
            indices, values, widths = (np.array(column) for column in zip(*wanted, strict=True))
            points = profile.deepest(profile.at(indices, values), indices)
            for walker, (index, value) in enumerate(zip(indices.tolist(), values.tolist(), strict=True)):
                self.options.progress("gvm: toys", (0.7 * walker / len(wanted), 0.75, 0.85)[attempt])
                if np.isfinite(points.q[walker]):
                    self.knots[index][value] = self._threshold_at(
                        index, points[walker : walker + 1], value, widths[walker]
                    )
            for index, knots in enumerate(self.knots):
                if attempt == 0 and len(knots) > 1:  # the first guess was rough, and has served
                    knots.pop(self.best[index])
            pieces = intervals(profile, self)
        return pieces
