"""Metropolis–Hastings on many chains at once, with proposals tuned from the fit.

The parameters are sampled as offsets from the best fit, in units of its errors. Uncertain variances are
integrated out where that gives Student's t, and otherwise drawn by Gibbs steps.
"""

import math
from dataclasses import replace

import numpy as np

from stavetool.fit.minimiser import descend
from stavetool.fit.starts import linearised, spaced
from stavetool.likelihood.distributions import log_sum_exp
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.model.covariance import Covariance, Precision
from stavetool.model.model import Model
from stavetool.posterior.priors import Priors
from stavetool.table import Floats

TAIL = 5.0  # the proposals' degrees of freedom: wider tails than a Gaussian posterior's


def _with_rows(roots: Floats, rows: Floats) -> Floats:
    """Roots of precision matrices, with the same further rows added to each."""
    rows = np.broadcast_to(rows, roots.shape)
    return np.asarray(np.linalg.qr(np.concatenate([roots, rows], axis=1), mode="r"))


def _next_scales(
    covariance: Covariance, rng: np.random.Generator, residuals: Floats, scales: Floats, precision: Precision
) -> Floats:
    """A Gibbs step: the effects given the residuals, and then the variances given the effects."""
    roots = np.sqrt(covariance.per_effect(scales))
    effects = rng.standard_normal(roots.shape) * roots
    miss = residuals - covariance.spread(effects)
    effects += roots * roots * covariance.project(precision.solve(miss[:, None])[:, 0])
    squares = np.nan_to_num(covariance.by_part(effects * effects))
    return np.minimum(
        (covariance.nu + squares) / rng.chisquare(covariance.nu + covariance.rank, squares.shape), 1e30
    )


def predictive_pulls(model: Model, theta: Floats, row: int, seed: int) -> Floats:
    """For each draw, the pull of a row that the draws have not seen, at variances drawn given the others."""
    covariance, rng = model.covariance, np.random.default_rng(seed)
    sweeps = 12 if (covariance.blocks == covariance.blocks[row]).sum() > 1 else 0
    theta = theta[spaced(len(theta), max(int(3e7 / covariance.cost / (1 + sweeps)), 100))]
    residuals = Likelihood(model).residual_values(theta)
    unit = np.tile(np.eye(1, len(covariance), row), (len(theta), 1, 1))
    scales = np.minimum(covariance.nu / rng.chisquare(covariance.nu, (len(theta), len(covariance.nu))), 1e12)
    for sweep in range(sweeps + 1):
        precision = covariance.inverse(scales)
        given = precision.solve(unit)[:, 0]
        root = np.sqrt(given[:, row])
        pulls = np.vecdot(given, residuals) / root
        if sweep < sweeps:
            imputed = residuals + unit[:, 0] * ((rng.standard_normal(len(theta)) - pulls) / root)[:, None]
            scales = _next_scales(covariance, rng, imputed, scales, precision)
    return np.asarray(pulls[np.isfinite(pulls)])


class _StudentMixture:
    def __init__(self, weights: Floats, means: Floats, roots: Floats) -> None:
        self.weights, self.means, self.roots = weights / weights.sum(), means, roots
        self.inverses = np.linalg.inv(roots)
        self.log_scales = np.log(self.weights) - np.linalg.slogdet(roots)[1]

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        which = self.weights.cumsum()[:-1].searchsorted(rng.random(count))
        unit = rng.standard_normal((count, self.means.shape[1])) / np.sqrt(
            rng.chisquare(TAIL, (count, 1)) / TAIL
        )
        return np.asarray(self.means[which] + np.vecdot(self.roots[which], unit[:, None]))

    def log_density(self, points: Floats) -> Floats:
        whitened = (points - self.means[:, None]) @ self.inverses.mT
        terms = np.log1p(np.vecdot(whitened, whitened) / TAIL) * (-(TAIL + points.shape[1]) / 2)
        return log_sum_exp(terms + self.log_scales[:, None], axis=0)


class Chains:
    """`guide` is the likelihood with the priors' bounds and rough pull, and `modes` are its minima.

    `widths` cap the proposals, since the errors are huge at a mode where the model's slope vanishes.
    """

    def __init__(
        self, model: Model, priors: Priors, guide: Likelihood, modes: Points, widths: Floats, seed: int
    ) -> None:
        self.model, self.priors, self.guide = model, priors, guide
        self.plain = Likelihood(model)
        self.rng = np.random.default_rng(seed)
        self.count = int(np.clip(4e5 / guide.cost, 32, 128)) // 16 * 16
        self.parts = GammaVariance(model.covariance) if len(model.covariance.nu) else None
        self.student = self.parts is not None and self.parts.exact and not self.parts.any_known
        self.latent = self.parts is not None and not self.student
        modes = replace(modes, root=_with_rows(modes.root, np.diag(1 / widths)))
        self.centre, self.basis = modes.theta[0], modes[:1].spread()[0].T
        self.unwhiten = modes.root[0].T @ np.linalg.inv(self.basis @ modes.root[0].T)
        self.modes = modes[modes.q < modes.q[0] + 40]
        means, roots = (self.modes.theta - self.centre) @ self.unwhiten, self.unwhiten.T @ self.modes.spread()
        evidence = np.linalg.slogdet(roots)[1] - (self.modes.q - modes.q[0]) / 2
        self.peaks = (np.exp(evidence - evidence.max()) + 0.05 / len(means), means, 1.1 * roots)
        self.proposal = _StudentMixture(*self.peaks)
        self.walk: Floats = np.eye(len(self.centre))
        self.pace = 1.0  # how often the independent proposals were taken

        home = np.arange(self.count) % len(means)
        self.log_scales = np.log1p(self.modes.inflation)
        self.scales = np.exp(self.log_scales[home]) if self.latent else None
        self.precision = model.covariance.inverse(self.scales)
        self.offsets = means[home]
        with np.errstate(all="ignore"):
            self.height = self._height(self.offsets, self.precision)
        residuals, jacobian = linearised(self.plain, modes)
        self.linear = np.vstack([residuals, self.basis @ jacobian])

    def theta(self, offsets: Floats) -> Floats:
        return np.asarray(self.centre + offsets @ self.basis)

    def _height(self, offsets: Floats, precision: Precision) -> Floats:
        """The log posterior at fixed variances."""
        theta = self.theta(offsets)
        residuals = self.plain.residual_values(theta)
        if self.student:
            assert self.parts is not None
            squares = residuals * residuals
            uncertain = np.log1p(squares[:, self.parts.rows] / self.parts.covariance.nu) @ self.parts.weight
            misfit = uncertain + squares @ self.parts.covariance.fixed
        else:
            misfit = np.vecdot(residuals, precision.solve(residuals[:, None])[:, 0])
        return np.fmax(self.priors.log_density(theta) - misfit / 2, -np.inf)

    def _offer(
        self, offsets: Floats, correction: Floats | float = 0.0, height: Floats | None = None
    ) -> Floats:
        height = self._height(offsets, self.precision) if height is None else height
        taken = self.rng.standard_exponential(self.count) > self.height - height - correction
        self.offsets = np.where(taken[:, None], offsets, self.offsets)
        self.height = np.where(taken, height, self.height)
        return taken.astype(float)

    def _independent_move(self) -> float:
        offsets = self.proposal.draw(self.rng, self.count)
        old, new = self.proposal.log_density(np.vstack([self.offsets, offsets])).reshape(2, -1)
        return float(self._offer(offsets, old - new).mean())

    def _random_walk(self) -> None:
        # Steps of many lengths suit a posterior whose width changes from place to place.
        length = 2.4 / math.sqrt(len(self.walk)) * np.exp(self.rng.uniform(-2, 1, (self.count, 1)))
        self._offer(self.offsets + length * self.rng.standard_normal(self.offsets.shape) @ self.walk)

    def _prior_move(self) -> None:
        theta = self.theta(self.offsets)
        redrawn = self.priors.redraw(self.rng, theta)
        correction = self.priors.log_density(theta) - self.priors.log_density(redrawn)
        self._offer(self.offsets + (redrawn - theta) @ self.unwhiten, correction)

    def _variance_moves(self) -> None:
        """Draw the variances given the parameters, then the parameters from their fit at those variances."""
        assert self.scales is not None
        covariance, rng = self.model.covariance, self.rng
        residuals = self.plain.residual_values(self.theta(self.offsets))
        self.scales = _next_scales(covariance, rng, residuals, self.scales, self.precision)
        self.precision = covariance.inverse(self.scales)
        self.height = self._height(self.offsets, self.precision)

        slopes = self.linear[1:]
        solved = self.precision.solve(np.broadcast_to(slopes, (self.count, *slopes.shape)))
        values, vectors = np.linalg.eigh(solved @ slopes.T)
        root = np.sqrt(np.maximum(values, 1e-14 * values[:, -1:] + 1e-60))[:, :, None] * vectors.mT
        fitted = -np.linalg.solve(root.mT, solved @ self.linear[0, :, None])[:, :, 0]
        old = np.vecdot(root, self.offsets[:, None]) - fitted
        new = rng.standard_normal(old.shape)
        self._offer(
            np.linalg.solve(root, (fitted + new)[:, :, None])[:, :, 0],
            (np.vecdot(new, new) - np.vecdot(old, old)) / 2,
        )

    def _jump(self) -> None:
        """Carry parameters and variances from one mode to another, which single steps would never reach."""
        assert self.scales is not None
        covariance, means = self.model.covariance, self.peaks[1]
        origin = self.rng.integers(len(means), size=self.count)
        target = (origin + self.rng.integers(1, len(means), size=self.count)) % len(means)
        offsets = self.offsets + means[target] - means[origin]
        scales = self.scales * np.exp(self.log_scales[target] - self.log_scales[origin])
        precision = covariance.inverse(scales)

        def weight(scales: Floats, precision: Precision) -> Floats:
            return np.asarray(
                -((np.log(scales) + 1 / scales) @ covariance.nu + precision.log_determinant()) / 2
            )

        correction = weight(scales, precision) - weight(self.scales, self.precision)
        taken = self._offer(offsets, correction, self._height(offsets, precision))
        self.scales = np.where(taken[:, None], scales, self.scales)
        self.precision = covariance.inverse(self.scales)

    def run(self, steps: int, sweeps: int = 1) -> Floats:
        """Offsets (chain, step, parameter), one kept from every `sweeps` rounds of moves."""
        kept, accepted = np.empty((self.count, steps, len(self.centre))), 0.0
        with np.errstate(all="ignore"):
            for step in range(steps * sweeps):
                if self.latent:
                    self._variance_moves()
                    if len(self.modes) > 1:
                        self._jump()
                accepted += self._independent_move()
                if self.pace < 0.6 or step % 8 == 0:
                    self._random_walk()
                    if self.priors.proper:
                        self._prior_move()
                kept[:, step // sweeps] = self.offsets
        self.pace = accepted / (steps * sweeps)
        return kept

    def tune(self, offsets: Floats) -> None:
        """Refit the proposals to draws, which must then be thrown away."""
        draws = offsets[:, offsets.shape[1] // 2 :].reshape(-1, offsets.shape[2])
        draws = np.clip(draws, *np.quantile(draws, [0.003, 0.997], axis=0))
        spread = np.atleast_2d(np.cov(draws.T))
        root = np.linalg.cholesky(spread + 1e-10 * np.diag(np.diag(spread)) + 1e-30 * np.eye(len(spread)))
        self.walk = root.T.astype(float) if len(self.modes) == 1 else self.walk
        weights, means, roots = self.peaks
        shapes = [(weights / weights.sum() * (0.3 if len(means) == 1 else 1), means, roots)]
        shapes.append(
            (np.array([0.9, 0.04]), draws.mean(0)[None].repeat(2, 0), np.array([0.95 * root, 6 * root]))
        )
        if self.pace < 0.5 and self.model.curved:  # a curved valley: pave it
            points = descend(self.guide, self.theta(self.rng.choice(draws, 48)), iterations=1)
            points = points[np.isfinite(points.q)]
            local = _with_rows(points.root @ self.basis.T, math.sqrt(30) * np.linalg.inv(root))
            means = (points.theta - self.centre) @ self.unwhiten
            shapes.append((np.full(len(means), 3 / 48), means, np.linalg.inv(local)))
        self.proposal = _StudentMixture(*(np.concatenate(column) for column in zip(*shapes, strict=True)))
