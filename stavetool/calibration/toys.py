"""Pseudo-experiments of the gamma-variance model, and the statistics of their fits."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stavetool.calibration.pooling import pooled_evidence, pooled_factors
from stavetool.calibration.reduced_fits import ONE_START_NU, HeldFitter, fit_free, one_start
from stavetool.calibration.toy_fits import ToyFitter
from stavetool.likelihood.reduced import EffectFitter, ReducedForm
from stavetool.table import Floats

CHUNK = 30_000  # array elements at a time, so that the work stays in the processor's cache
CUBIC_ARRAYS = 3  # beside known errors a fit keeps so many times more arrays alive
FEWEST_AT_ONCE = 200  # toys: a product with a large matrix needs a batch to run at full speed
# The work of a toy for every quantity, in the units of `Covariance.cost`, above which toys are fitted in the
# reduced form. That has few starts, so at large r it waits until many starts are out of reach.
REDUCED_ABOVE, REDUCED_ABOVE_AT_LARGE_R = 1e3, 3e4
# An uncertain error that is this share of its row's variance can dig wells that only many starts find.
DEEP_WELL = 0.6
MOST_STEPS, SETTLED = 30, 0.01  # in the fit of the variances with their effects integrated out; in ln λ


def chunk_generator(seed: int, chunk: int) -> np.random.Generator:
    """Random numbers that depend on the chunk of work, not on who does it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(chunk,)))


@dataclass(frozen=True)
class Tilt:
    """Draws more extreme toys: Gaussian effects `widened`, and gamma shapes lowered by `softened`."""

    widened: float = 1.0
    softened: float = 0.0


UNTILTED = Tilt()


@dataclass(frozen=True)
class Draws:
    statistic: Floats
    control: Floats  # the same toys' statistic with exactly known errors: χ² distributed, before any tilt
    softness: Floats  # Σ exposure · ln(gamma variate), all that the tilt of the shapes depends on


@dataclass(frozen=True)
class Experiments:
    effects: Floats  # of unit variance before any tilt
    data: Floats
    rest: Floats
    weight: Floats | None  # M + ν, where it depends on a toy's quoted errors
    inflation: Floats  # at the true effects
    gammas: Floats


class Toys:
    """Toys at a form's variances: for the goodness of fit, or for the values of its last `tested` directions.

    The latter are conditioned on each part's fitted variance: see docs/methods.md.
    """

    untilted_reach = 0.1  # a tail rarer than this is reached more cheaply by tilting

    def __init__(self, form: ReducedForm, tested: int = 0) -> None:
        self.form, self.parts, self.covariance, self.tested = form, form.parts, form.covariance, tested
        self.untested = len(form.design) - tested
        self._partly_measured = bool((self.covariance.measured < self.covariance.rank).any())
        self.dof = tested or len(self.covariance) + form.spare - self.untested
        count = len(form.design)
        self._full_cost = (
            self.covariance.cost * (1.5 if tested else 1) * (1 + count / 4) * (1 if self.parts.exact else 2)
        )
        limit = REDUCED_ABOVE if one_start(form) else REDUCED_ABOVE_AT_LARGE_R
        self.reduced = bool(len(self.covariance.nu) and self._full_cost * (count if tested else 1) > limit)
        if self.reduced and not one_start(form):
            own = self.covariance.own_parts
            wild = self.covariance.nu[own] < ONE_START_NU
            self.reduced = bool((form.shares[: len(own)][wild] < DEEP_WELL).all())

    def _fitter(self, free: int) -> ToyFitter:
        form = self.form
        uncertain = float(self.covariance.by_part(form.directions**2).sum()) / len(form.design)
        return ToyFitter(self.parts, form.design[:free], form.precision.diagonal[0], uncertain)

    @cached_property
    def free(self) -> ToyFitter:
        return self._fitter(len(self.form.design))

    @cached_property
    def held(self) -> ToyFitter:
        return self._fitter(self.untested)

    @cached_property
    def reduced_free(self) -> EffectFitter:
        return EffectFitter(self.form, np.float32)

    @cached_property
    def reduced_held(self) -> HeldFitter:
        return HeldFitter(self.form, self.form.directions[self.untested :, self.form.uncertain])

    @cached_property
    def _seen(self) -> Floats:
        """How much of each part's variance the residuals show, once the untested directions are fitted."""
        shown = self.form.shares - (self.form.directions[: self.untested] ** 2).sum(0)
        return np.asarray(self.covariance.by_part(shown[None])[0])

    @cached_property
    def _evidence(self) -> Floats:
        """(choice, part): ν + Q, all that the data say about a true variance, which every toy reproduces."""
        return pooled_evidence(self.covariance, self.form.scales[0], self.form.inflation, self._seen)

    def _rescaled(self, factors: Floats) -> "Toys":
        return (
            self
            if (factors == 1).all()
            else Toys(self.form.inflated((1 + self.form.inflation) * factors - 1))
        )

    def at_true_variances(self) -> "Toys":
        """For the goodness of fit: the same toys at variances that are not biased low, as fitted ones are."""
        covariance, toys, many = self.covariance, self, self.covariance.rank > 1
        # A part with many effects speaks for itself: its variance is fitted with them integrated out.
        # That starts from above, since a tiny variance is a fixed point even when the data want more.
        change = np.where(many, np.minimum(covariance.measured / self.exposure, 1e6), 1)
        for _ in range(MOST_STEPS if many.any() else 0):
            toys = toys._rescaled(change)
            form = toys.form
            solved = form.solve(form.residuals[None])
            pulls = covariance.project(solved - solved @ form.design.T @ form.solved_design)
            squares, scales = covariance.by_part(pulls * pulls)[0], form.scales[0]
            wanted = (covariance.nu + squares * scales**2) / (covariance.nu + np.maximum(toys.exposure, 1))
            change = np.where(many, wanted / scales, 1)
            if np.abs(np.log(change)).max() < SETTLED:
                break
        return toys._rescaled(
            change * pooled_factors(covariance, self.form.scales[0], self.form.inflation, self.exposure)
        )

    @cached_property
    def exposure(self) -> Floats:
        """How much of each part's variance the statistic sees."""
        if not self.tested:
            return np.maximum(self._seen, 1e-12)
        seen = self.covariance.by_part(self.form.directions[self.untested :] ** 2).sum(0)
        return np.asarray(np.maximum(seen, 1e-12))

    @property
    def cost(self) -> float:
        """The rough work of one toy, in the units of `Covariance.cost`."""
        if not self.reduced:
            return self._full_cost
        effects, shared = (
            len(self.form.uncertain),
            sum(panel.columns.size for panel in self.covariance.panels),
        )
        work = (len(self.covariance) + effects) / 2 + (effects**2 if self.form.dense else 4 * shared) / 500
        return work if one_start(self.form) else 4 * work

    @cached_property
    def softest(self) -> float:
        shapes = self.covariance.nu / 2
        return float((np.maximum(shapes - np.maximum(0.03, shapes / 20), 0) / self.exposure).min())

    def softening_for(self, softness: float) -> float:
        """The tilt of the shapes under which this is the mean softness."""
        low, high = 0.0, self.softest
        for _ in range(14):
            middle = (low + high) / 2
            shapes = self.covariance.nu / 2 - middle * self.exposure
            digamma = np.log(shapes + 1.5) + 1 / (24 * (shapes + 1.5) ** 2) - 1 / shapes - 1 / (shapes + 1)
            low, high = (middle, high) if digamma @ self.exposure > softness else (low, middle)
        return low

    def log_density(self, tilt: Tilt, control: Floats, softness: Floats) -> Floats:
        """The logarithm of a tilt's density over the true one."""
        density = control / 2 * (1 - tilt.widened**-2) - self.dof * math.log(tilt.widened)
        if tilt.softened:
            shapes = self.covariance.nu / 2
            pairs = zip(shapes.tolist(), (shapes - tilt.softened * self.exposure).tolist(), strict=True)
            density += sum(math.lgamma(a) - math.lgamma(b) for a, b in pairs) - tilt.softened * softness
        return density

    def chunks(self, count: int) -> list[int]:
        if self.reduced:
            width = max(CHUNK // len(self.form.uncertain), FEWEST_AT_ONCE if self.covariance.panels else 2)
        else:
            size = len(self.covariance) if self.parts.exact else self.covariance.cost / 10
            width = max(
                int(CHUNK / size / (CUBIC_ARRAYS if self.parts.exact and self.parts.any_known else 1)), 2
            )
        return [min(width, count - done) for done in range(0, count, width)]

    def draw(
        self, rng: np.random.Generator, count: int, tilt: Tilt = UNTILTED, enough: float = -np.inf
    ) -> Draws:
        """Draw and fit. A goodness-of-fit statistic below `enough` is only known to be below it."""
        with np.errstate(all="ignore"):
            chunks = [self._chunk(rng, size, tilt, enough) for size in self.chunks(count)]
        return Draws(*(np.concatenate(column) for column in zip(*chunks, strict=True)))

    def weights(self, quoted: Floats) -> Floats:
        """M + ν for toys that quote these variances: the data can measure more of a larger matrix."""
        covariance, shares = self.covariance, np.clip(self.form.shares, 0, 1 - 1e-9)
        odds = shares / (1 - shares) / self.form.roots**2
        seen, as_quoted = (
            covariance.by_part(each / (1 + each)) for each in (odds * covariance.per_effect(quoted), odds)
        )
        measured = np.clip(covariance.measured * seen / np.maximum(as_quoted, 1), 1, covariance.rank)
        return np.where(covariance.measured < covariance.rank, measured, covariance.rank) + covariance.nu

    def experiments(self, rng: np.random.Generator, count: int, tilt: Tilt, conditioned: bool) -> Experiments:
        covariance, form = self.covariance, self.form
        order: Literal["C", "F"] = "F" if count > len(covariance) else "C"
        effects = np.empty((count, len(covariance.effect_parts)), order=order)
        rng.standard_normal(out=effects.ravel("K"))
        shapes = covariance.nu / 2 - tilt.softened * self.exposure
        gammas = np.empty_like(effects[:, : len(shapes)])
        if len(shapes) and shapes.min() == shapes.max():  # one shape for all draws much faster
            rng.standard_gamma(shapes[0], out=gammas.ravel("K"))
        else:
            gammas[:] = rng.standard_gamma(shapes, gammas.shape)
        np.maximum(gammas, 1e-80, out=gammas)
        if tilt.widened != 1:
            tested = form.directions[self.untested :]
            effects += (tilt.widened - 1) * (effects @ tested.T @ tested if self.tested else effects)
        squares, scales, roots = covariance.by_part(effects * effects), form.scales, form.roots
        if conditioned and len(shapes):
            evidence = self._evidence
            if len(evidence) > 1:
                evidence = evidence[rng.integers(len(evidence), size=count)]
            scales = evidence / (squares + 2 * gammas)
            roots = np.sqrt(covariance.per_effect(scales))
        weight = self.weights(scales * gammas * (2 / covariance.nu)) if self._partly_measured else None
        rest = scales * (2 / (self.parts.weight if weight is None else weight)) * gammas
        return Experiments(
            effects, covariance.spread(effects * roots), rest, weight, squares / (2 * gammas), gammas
        )

    def _chunk(
        self, rng: np.random.Generator, count: int, tilt: Tilt, enough: float
    ) -> tuple[Floats, Floats, Floats]:
        form, toys, spare = self.form, self.experiments(rng, count, tilt, self.tested > 0), np.zeros(count)
        if self.tested:
            control = ((toys.effects @ form.directions[self.untested :].T) ** 2).sum(1)
        else:
            fitted = toys.data @ form.solved_design.T
            control = np.vecdot(toys.data, form.solve(toys.data)) - np.vecdot(fitted, fitted)
            if form.spare:
                spare, enough = rng.chisquare(form.spare, count) * tilt.widened**2, -np.inf
        statistic = self.statistic(toys, enough) if len(self.covariance.nu) else control
        softness = np.log(toys.gammas) @ self.exposure
        return np.maximum(statistic + spare, 0), np.maximum(control + spare, 0), softness

    def statistic(self, toys: Experiments, enough: float = -np.inf) -> Floats:
        if self.reduced:
            fits = fit_free(self.reduced_free, toys.data, toys.rest, toys.weight)
            if not self.tested:
                return fits.q
            return self.reduced_held.rise(fits, -fits.parameters[:, self.untested :])
        if not self.tested:
            return self.free.fit(toys.data, toys.rest, toys.inflation, enough, toys.weight).q
        held = self.held.fit(toys.data, toys.rest, toys.inflation, weight=toys.weight)
        data = toys.data + held.theta @ self.held.design if self.untested else toys.data
        return held.q - self.free.fit(data, toys.rest, held.inflation, weight=toys.weight).q
