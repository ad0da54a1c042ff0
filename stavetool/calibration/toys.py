"""Pseudo-experiments of the gamma-variance model, and the statistics of their fits."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stavetool.calibration.pooling import pooled_evidence, pooled_factors
from stavetool.calibration.toy_fits import ToyFitter
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.table import Floats

CHUNK = 30_000  # array elements at a time, so that the work stays in the processor's cache


def chunk_generator(seed: int, chunk: int) -> np.random.Generator:
    """Random numbers that depend on the chunk of work, not on who does it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(chunk,)))


@dataclass(frozen=True)
class Tilt:
    """Draws more extreme toys: Gaussian effects `widened`, and gamma shapes lowered by `softened`."""

    widened: float = 1.0
    softened: float = 0.0


@dataclass(frozen=True)
class Draws:
    statistic: Floats
    control: Floats  # the same toys' statistic with exactly known errors: χ² distributed, before any tilt
    softness: Floats  # Σ exposure · ln(gamma variate), all that the tilt of the shapes depends on


class Toys:
    """Toys at fitted inflations, for the goodness of fit or, with `tested`, for one parameter's value.

    A parameter's toys are conditioned on each part's fitted variance: see docs/methods.md.
    """

    def __init__(
        self, parts: GammaVariance, design: Floats, inflation: Floats, tested: int | None = None
    ) -> None:
        self.parts, self.covariance, self.tested = parts, parts.covariance, tested
        self.inflation, self.scales = inflation, (parts.rest * (1 + inflation))[None]
        self.precision = self.covariance.inverse(self.scales)
        self.roots = np.sqrt(self.covariance.per_effect(self.scales))
        if tested is not None:
            design = np.vstack([np.delete(design, tested, axis=0), design[tested]])
        # An orthonormal basis, in which the tested direction comes last.
        weight = np.sqrt(self.precision.diagonal[0])
        design = np.linalg.qr((design * weight).T)[0].T / weight
        gram = self.precision.solve(design[None])[0] @ design.T
        self.design = np.linalg.solve(np.linalg.cholesky(gram), design)
        self.solved_design = self.precision.solve(self.design[None])[0]
        self.directions = self.covariance.project(self.solved_design) * self.roots
        self.dof = len(self.covariance) - len(design) if tested is None else 1

    def _fitter(self, free: int) -> ToyFitter:
        uncertain = float(self.covariance.by_part(self.directions**2).sum()) / len(self.design)
        return ToyFitter(self.parts, self.design[:free], self.precision.diagonal[0], uncertain)

    @cached_property
    def free(self) -> ToyFitter:
        return self._fitter(len(self.design))

    @cached_property
    def held(self) -> ToyFitter:
        return self._fitter(len(self.design) - 1)

    @cached_property
    def shares(self) -> Floats:
        """Each effect's share of the variance where it acts."""
        return np.asarray(self.precision.effect_diagonal() * self.roots[0] ** 2)

    def _seen(self, directions: Floats) -> Floats:
        """How much of each part's variance the residuals show, once these directions are fitted."""
        return np.asarray(self.covariance.by_part((self.shares - (directions**2).sum(0))[None])[0])

    @cached_property
    def _evidence(self) -> Floats:
        """(choice, part): ν + Q, all that the data say about a true variance, which every toy reproduces."""
        return pooled_evidence(
            self.covariance, self.scales[0], self.inflation, self._seen(self.directions[:-1])
        )

    def _rescaled(self, factors: Floats) -> "Toys":
        return (
            self
            if (factors == 1).all()
            else Toys(self.parts, self.design, (1 + self.inflation) * factors - 1)
        )

    def at_true_variances(self, residuals: Floats) -> "Toys":
        """For the goodness of fit: the same toys at variances that are not biased low, as fitted ones are."""
        covariance, toys, many = self.covariance, self, self.covariance.rank > 1
        # A part with many effects speaks for itself: its variance is fitted with them integrated out.
        # That starts from above, since a tiny variance is a fixed point even when the data want more.
        change = np.where(many, np.minimum(covariance.rank / self.exposure, 1e6), 1)
        for _ in range(30 if many.any() else 0):
            toys = toys._rescaled(change)
            solved = toys.precision.solve(residuals[None, None])[0]
            pulls = covariance.project(solved - solved @ toys.design.T @ toys.solved_design)
            squares, scales = covariance.by_part(pulls * pulls)[0], toys.scales[0]
            wanted = (covariance.nu + squares * scales**2) / (covariance.nu + np.maximum(toys.exposure, 1))
            change = np.where(many, wanted / scales, 1)
            if np.abs(np.log(change)).max() < 0.01:
                break
        return toys._rescaled(
            change * pooled_factors(covariance, self.scales[0], self.inflation, self.exposure)
        )

    @cached_property
    def exposure(self) -> Floats:
        """How much of each part's variance the statistic sees."""
        if self.tested is None:
            return np.maximum(self._seen(self.directions), 1e-12)
        return np.asarray(np.maximum(self.covariance.by_part(self.directions[-1:] ** 2)[0], 1e-12))

    @property
    def cost(self) -> float:
        """The rough work of one toy, in the units of `Covariance.cost`."""
        fits = 1 if self.tested is None else 1.5
        return self.covariance.cost * fits * (1 + len(self.design) / 4) * (1 if self.parts.exact else 2)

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

    def draw(
        self, rng: np.random.Generator, count: int, tilt: Tilt = Tilt(), enough: float = -np.inf
    ) -> Draws:
        """Draw and fit. A goodness-of-fit statistic below `enough` is only known to be below it."""
        width = max(
            int(CHUNK / len(self.covariance) if self.parts.exact else 10 * CHUNK / self.covariance.cost), 2
        )
        with np.errstate(all="ignore"):
            chunks = [
                self._chunk(rng, min(width, count - done), tilt, enough) for done in range(0, count, width)
            ]
        return Draws(*(np.concatenate(column) for column in zip(*chunks, strict=True)))

    def _chunk(
        self, rng: np.random.Generator, count: int, tilt: Tilt, enough: float
    ) -> tuple[Floats, Floats, Floats]:
        covariance, parts = self.covariance, self.parts
        effects = np.empty(
            (count, len(covariance.effect_parts)), order="F" if count > len(covariance) else "C"
        )
        rng.standard_normal(out=effects.ravel("K"))
        shapes = covariance.nu / 2 - tilt.softened * self.exposure
        gammas = np.empty_like(effects[:, : len(shapes)])
        if len(shapes) and shapes.min() == shapes.max():  # one shape for all draws much faster
            rng.standard_gamma(shapes[0], out=gammas.ravel("K"))
        else:
            gammas[:] = rng.standard_gamma(shapes, gammas.shape)
        np.maximum(gammas, 1e-80, out=gammas)
        if self.tested is None:
            effects *= tilt.widened
            data = covariance.spread(effects * self.roots)
            fitted = data @ self.solved_design.T
            control = np.vecdot(data, self.precision.solve(data[None])[0]) - np.vecdot(fitted, fitted)
        else:
            along = effects @ self.directions[-1]
            if tilt.widened != 1:
                effects += np.outer(along * (tilt.widened - 1), self.directions[-1])
            control = (along * tilt.widened) ** 2
        if not len(shapes):
            return control, control, np.zeros(count)
        squares = covariance.by_part(effects * effects)
        inflation, scales = squares / (2 * gammas), self.scales
        if self.tested is not None:
            evidence = self._evidence
            if len(evidence) > 1:
                evidence = evidence[rng.integers(len(evidence), size=count)]
            scales = evidence / (squares + 2 * gammas)
            data = covariance.spread(effects * np.sqrt(covariance.per_effect(scales)))
        rest = scales * (2 / parts.weight) * gammas
        if self.tested is None:
            statistic = self.free.fit(data, rest, inflation, enough).q
        else:
            held = self.held.fit(data, rest, inflation)
            if len(self.held.design):
                data += held.theta @ self.held.design
            statistic = held.q - self.free.fit(data, rest, held.inflation).q
        return np.maximum(statistic, 0), np.maximum(control, 0), np.log(gammas) @ self.exposure
