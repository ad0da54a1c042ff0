"""Thresholds and p-values from toys, with as few toys as the precision allows.

Two things save toys. The Gaussian statistic of each toy is a control variate, so the noise vanishes as r → 0.
Tails are reached by importance sampling: each batch is tilted towards the extreme toys of those before it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stavetool.calibration.toys import Draws, Tilt, Toys, chunk_generator
from stavetool.likelihood.distributions import chi2_log_tail, chi2_quantile, log_sum_exp, significance
from stavetool.table import Floats

BUDGET = 6e6  # in the units of `Toys.cost`: a second or two
FEWEST, FIRST_BATCH = 600, 1000
MOST = 100_000  # these fix an interval's coverage to 0.15 points
ELITE = 0.1  # the share of a batch that the next tilt is fitted to
FARTHEST_LOG_P = -30.0  # about 7.4 sigma
MOST_TILTS = 8
FEWEST_BEYOND = 30  # toys above a level, for its probability to be measured
SIGNIFICANCE_NOISE = 0.015
FAR_LOG_P, FAR_NOISE = -9.0, 2.5  # past 3.8 sigma, so many times that noise is allowed
WIDTH_NOISE = 0.007
MARGIN, LARGEST_EXCESS = (
    1.1,
    1.8,
)  # on the toys that the noise asks for; the most excess that is believed


class _Tail:
    """An empirical upper tail, in logarithms and interpolated both ways."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(values)
        sorted_weights = weights[order]
        above = sorted_weights[::-1].cumsum()[::-1] - sorted_weights / 2
        self.values = np.append(0, values[order])
        self.depth = np.append(0, np.maximum(-np.log(above + 1e-300), 0))

    def log_p(self, value: float | Floats) -> Floats:
        return np.asarray(-np.interp(value, self.values, self.depth))

    def value(self, log_p: float | Floats) -> Floats:
        return np.asarray(np.interp(-log_p, self.depth, self.values))


class Sample:
    """All the toys drawn so far, weighted as one draw from the mixture of their tilts."""

    def __init__(
        self, toys: Toys, seed: int, count: int | None, share: float = 1.0, rough: bool = False
    ) -> None:
        self.toys, self.fixed = toys, count is not None
        self.most = count or int(np.clip(share * BUDGET / toys.cost, FEWEST, MOST))
        self.rng = chunk_generator(seed, int(not toys.tested))
        self.counts: dict[Tilt, int] = {}
        self.draws = Draws(*np.zeros((3, 0)))
        self.batch = min(FIRST_BATCH, max(self.most // 4, min(self.most, 200)))
        self.tilt = Tilt()
        self.add(max(self.batch // 3, 100) if rough else self.batch)

    def __len__(self) -> int:
        return len(self.draws.statistic)

    def add(self, count: int) -> None:
        self.latest = self.toys.draw(self.rng, count, self.tilt)
        self.counts[self.tilt] = self.counts.get(self.tilt, 0) + count
        pairs = zip(vars(self.draws).values(), vars(self.latest).values(), strict=True)
        draws = self.draws = Draws(*map(np.concatenate, pairs))
        densities = [
            self.toys.log_density(t, draws.control, draws.softness) + math.log(n)
            for t, n in self.counts.items()
        ]
        self.weights = np.exp(-log_sum_exp(np.array(densities), axis=0))
        self.tail, self.control_tail = (
            _Tail(draws.statistic, self.weights),
            _Tail(draws.control, self.weights),
        )

    def approach(self, target: Callable[[], float]) -> None:
        """Tilt until a fair share of the toys lies above `target` (the cross-entropy method)."""
        for _ in range(MOST_TILTS):
            elite = float(np.sort(self.latest.statistic)[-int(ELITE * len(self.latest.statistic))])
            reached = elite >= target()
            if reached and len(self.counts) == 1:
                return
            self._tilt_towards(min(elite, target()))
            if reached or self.tail.log_p(elite) < FARTHEST_LOG_P or len(self) + self.batch > 2 * self.most:
                return
            self.add(self.batch)

    def _tilt_towards(self, level: float) -> None:
        weights = self.weights * (self.draws.statistic >= level)
        control, softness = (
            float(weights @ a / weights.sum()) for a in (self.draws.control, self.draws.softness)
        )
        self.tilt = Tilt(math.sqrt(max(control / self.toys.dof, 1)), self.toys.softening_for(softness))

    def regression(self, levels: Floats, twins: Floats, influence: Floats) -> tuple[float, float]:
        """How far to trust the control, and the noise left in Σ influence · P(statistic > level)."""
        steps = np.append(0, influence.cumsum())
        own = self.weights * steps[levels.searchsorted(self.draws.statistic)]
        twin = self.weights * steps[twins.searchsorted(self.draws.control)]
        own, twin = own - own.mean(), twin - twin.mean()
        trust = float(np.clip(own @ twin / (twin @ twin + 1e-300), 0, 1))
        return trust, float(np.linalg.norm(own - trust * twin))

    def agreement(self, level: float) -> tuple[float, float]:
        """How far to trust the control at one level, and the noise that it leaves in ln p."""
        log_p = self.tail.log_p(np.array([level]))
        return self.regression(np.array([level]), self.control_tail.value(log_p), np.exp(-log_p))

    def refine(self, excess_noise: Callable[[], float]) -> None:
        """Draw until the noise, as a multiple of what is allowed, is below 1."""
        while len(self) < self.most:
            wanted = (
                self.most if self.fixed else MARGIN * len(self) * min(excess_noise(), LARGEST_EXCESS) ** 2
            )
            if wanted <= MARGIN * len(self) and not self.fixed:
                return
            self.add(int(min(max(wanted, len(self) + self.batch / 2), self.most)) - len(self))

    def equivalent(self, level: float) -> float:
        """The χ² that is as improbable as this value of the statistic."""
        share, log_p, dof = self.agreement(level)[0], float(self.tail.log_p(level)), self.toys.dof
        twin = float(self.control_tail.value(log_p))
        return chi2_quantile((1 - share) * log_p + share * chi2_log_tail(twin, dof), dof)


@dataclass(frozen=True)
class Calibrated:
    value: float
    noise: float  # the standard deviation left by the toys: in sigmas, or relative to the half-width
    toys: int
    extrapolated: bool = False


def equivalent_chi2(toys: Toys, observed: float, seed: int, count: int | None) -> Calibrated:
    """The χ²(toys.dof) with the same p-value as the observed statistic."""
    sample = Sample(toys, seed, count)
    sample.approach(lambda: observed)

    def reach() -> float:
        return float(
            min(np.sort(sample.draws.statistic)[-FEWEST_BEYOND], sample.tail.value(FARTHEST_LOG_P - 5))
        )

    def noise() -> float:
        level = min(observed, reach())
        log_p = float(sample.tail.log_p(level))
        sigmas = significance(log_p)
        return sample.agreement(level)[1] * math.exp(log_p + sigmas**2 / 2) * math.sqrt(math.pi / 2)

    allowed = SIGNIFICANCE_NOISE * (1 if sample.tail.log_p(observed) > FAR_LOG_P else FAR_NOISE)
    sample.refine(lambda: noise() / allowed)
    far = reach()
    if observed <= far:
        return Calibrated(sample.equivalent(observed), noise(), len(sample))
    near = float(sample.tail.value(sample.tail.log_p(far) / 2))
    slope = (sample.equivalent(far) - sample.equivalent(near)) / (far - near)
    return Calibrated(sample.equivalent(far) + slope * (observed - far), noise(), len(sample), True)


def threshold(
    toys: Toys, sigmas: float, seed: int, count: int | None, share: float, steepness: float | None
) -> Calibrated:
    """The rise in q that a true value stays under with the probability of `sigmas`.

    `steepness` is d(rise)/d(ln half-width) at the interval's end; None asks for a first guess only.
    """
    sample, log_p = Sample(toys, seed, count, share, steepness is None), chi2_log_tail(sigmas**2, 1)
    if log_p < math.log(toys.untilted_reach):
        sample.approach(
            lambda: float(sample.tail.value(log_p)) if sample.tail.depth[-FEWEST_BEYOND] > -log_p else np.inf
        )
    # The ratio of the two quantiles varies slowly, so its mean over nearby levels is much less noisy.
    # It curves as r passes 0.5, and then the window must narrow.
    window = min(0.4 * sigmas, 0.5 / sigmas**0.5) * min(toys.covariance.nu.min() / 2, 1) ** 0.75
    levels = (sigmas + window * np.linspace(-1, 1, 13)) ** 2
    exact = np.array([chi2_log_tail(level, 1) for level in levels.tolist()])

    def trust_and_noise() -> tuple[float, float]:
        rises = sample.tail.value(exact)
        # How much a toy above each level raises the mean ratio.
        influence = np.gradient(levels, -exact) / levels / np.exp(exact) / len(levels)
        trust, noise = sample.regression(rises, sample.control_tail.value(exact), influence)
        return trust, float(noise * rises[6] / (steepness or 2 * rises[6]))

    if steepness is not None:
        sample.refine(lambda: trust_and_noise()[1] / WIDTH_NOISE)
    trust, noise = trust_and_noise()
    rises = sample.tail.value((1 - trust) * exact + trust * sample.control_tail.log_p(levels))
    return Calibrated(float((rises / levels).mean()) * sigmas**2, noise, len(sample))
