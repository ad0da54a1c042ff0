"""Profile thresholds from toys, drawn only at the few values where an interval ends."""

from dataclasses import dataclass

import numpy as np

from stavetool.calibration import importance
from stavetool.calibration.shared_toys import SharedToys
from stavetool.calibration.toys import Toys
from stavetool.fit.intervals import Pieces, intervals, within_reach
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.profile import Profile
from stavetool.fit.reduced import form_at
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.options import Options
from stavetool.table import Floats, Indices

SAME_LEVEL = 0.01  # toys serve another point as well if its threshold can differ by no more than this share
CORRECTIONS = 0.02, 0.5  # what noise can hide of a threshold's correction, and the most that a change can do
STEEPNESS = 0.15, 2.0  # of d(rise)/d(ln half-width) over the rise: the flattest that gets its toys; Gaussian
MOVED = 0.25  # in half-widths: an end this far from any toys gets its own
ROUNDS = 0.7, 0.75, 0.85  # of toys at the ends, each with the progress that it reaches
OTHER_MINIMA = 4


def toys_at(local: Linearisation, tested: int | None = None, more: Floats | None = None) -> Toys:
    """Toys at one point's variances: for its goodness of fit, for one quantity, or for `more` directions."""
    form = form_at(local, local.model.nulls if more is None else np.vstack([local.model.nulls, more]))
    if tested is None:
        return Toys(form, 0 if more is None else len(more))
    return Toys(form.turned(form.unit_gradients(local.reported[[tested]])[0]), 1)


def goodness_toys(likelihood: Likelihood, best: Points) -> Toys:
    toys = toys_at(Linearisation(likelihood, best))
    return toys.at_true_variances() if likelihood.parts else toys


@dataclass(frozen=True)
class _Drawn:
    scales: Floats
    exposure: Floats
    level: float


class ToyThresholds:
    """Each quantity's threshold, interpolated between the values at which toys were drawn."""

    def __init__(self, profile: Profile, options: Options) -> None:
        self.likelihood, self.options = profile.likelihood, options
        self.every, self.count, self.noise = np.arange(len(profile.quantities)), 0, 0.0
        self.drawn: list[list[_Drawn]] = [[] for _ in self.every]
        self.best: list[float] = profile.quantities.values(profile.minima.theta[:1])[0].tolist()
        self.local = Linearisation(self.likelihood, profile.minima[:1])
        self.shared, self.knots = SharedToys(toys_at(self.local).form, self.local.reported), []
        for index, value in enumerate(self.best):
            # In a large problem these toys mostly serve the ends too. In a small one they are a first guess.
            toys = self.shared.testing(index)
            if toys.reduced:
                options.progress("gvm: toys", ROUNDS[0] * index / len(self.best))
            level = self._keep(index, toys, np.inf) if toys.reduced else self._calibrate(toys, None).value
            self.knots.append({value: level})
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

    def _keep(self, index: int, toys: Toys, steepness: float, level: float | None = None) -> float:
        flattest, steepest = np.multiply(STEEPNESS, level or self.options.sigmas**2)
        found = self._calibrate(toys, float(np.clip(steepness, flattest, steepest)))
        self.noise = max(self.noise, found.noise)
        self.drawn[index].append(_Drawn(toys.form.scales[0], toys.exposure, found.value))
        return found.value

    def _known_level(self, index: int, scales: Floats, exposure: Floats | None) -> float | None:
        """That of earlier toys, which hardly notice a change in variances that carry little of the weight."""
        for other in self.drawn[index]:
            here = other.exposure if exposure is None else exposure
            change = np.abs(np.log(scales / other.scales)) @ np.maximum(here, other.exposure)
            if self.likelihood.model.curved:
                change += np.abs(here - other.exposure).sum() / 2
            correction = min(abs(other.level / self.options.sigmas**2 - 1) + CORRECTIONS[0], CORRECTIONS[1])
            if change * correction < SAME_LEVEL:
                return other.level
        return None

    def _threshold_at(self, index: int, point: Points, value: float, width: float) -> float:
        form, inflation = self.shared.form, point.inflation[0]
        if self.likelihood.model.linear and self.profile.quantities.linear:  # only the variances have changed
            if known := self._known_level(index, form.parts.rest * (1 + inflation), None):
                return known
            form = form.inflated(inflation)
            toys = Toys(form.turned(form.unit_gradients(self.local.reported[[index]])[0]), 1)
        else:
            toys = toys_at(Linearisation(self.likelihood, point), index)
        if known := self._known_level(index, toys.form.scales[0], toys.exposure):
            return known
        steepness = np.inf  # at another minimum only the level matters
        if np.isfinite(width):
            reach = max(width, abs(value - self.best[index]))  # a far piece matters by where it lies
            steepness = abs(self.profile.slopes(point, np.array([index]))[0]) * reach
        return self._keep(index, toys, steepness, float(self(np.array([index]), np.array([value]))[0]))

    def _wanted(self, index: int, pieces: Pieces, first: bool) -> list[tuple[float, float]]:
        """The values that need toys, each with the half-width that it decides."""
        minima, knots = self.profile.minima, self.knots[index]
        wanted = []
        for low, high in pieces:
            ends = [end for end in (low, high) if np.isfinite(end)]
            width = (high - low) / 2 if len(ends) == 2 else abs(sum(ends) - self.best[index])
            wanted += [
                (end, width) for end in ends if first or min(abs(end - k) for k in knots) > MOVED * width
            ]
        if first:  # another minimum may come within its own threshold
            near = self.profile.quantities.values(minima.theta)[
                minima.q - minima.q[0] < 1.5 * max(knots.values()) + 1, index
            ].tolist()
            wanted += [
                (value, np.inf) for value in near if not any(low <= value <= high for low, high in pieces)
            ][:OTHER_MINIMA]
        return wanted

    def intervals(self) -> list[Pieces]:
        profile, guessed = self.profile, [not drawn for drawn in self.drawn]
        pieces = intervals(profile, self)
        for attempt, progress in enumerate(ROUNDS):
            wanted = [
                (i, *want) for i in self.every.tolist() for want in self._wanted(i, pieces[i], attempt == 0)
            ]
            if not wanted:
                break
            indices, values, widths = (np.array(column) for column in zip(*wanted, strict=True))
            points, before = profile.at(indices, values), self(indices, values)
            # A point that meets the threshold is on the deepest branch that the interval's search saw.
            astray = np.flatnonzero(~(np.abs(points.q - profile.minima.q[0] - before) < 1e-3))
            if len(astray):
                points[astray] = profile.deepest(points[astray], indices[astray])
            for walker, (index, value) in enumerate(zip(indices.tolist(), values.tolist(), strict=True)):
                done = walker / len(wanted) if guessed[index] and not attempt else 1
                self.options.progress("gvm: toys", progress * done)
                if np.isfinite(points.q[walker]):
                    self.knots[index][value] = self._threshold_at(
                        index, points[walker : walker + 1], value, widths[walker]
                    )
            for index, knots in enumerate(self.knots):
                if attempt == 0 and guessed[index] and len(knots) > 1:  # the rough first guess has served
                    knots.pop(self.best[index])
            if (self(indices, values) == before).all():
                break
            pieces = intervals(profile, self)
        return pieces
