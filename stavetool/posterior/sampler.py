"""Metropolis–Hastings on many chains at once, with proposals tuned from the fit."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from stavetool.fit.minimiser import descend
from stavetool.model.covariance import Precision
from stavetool.posterior.hamiltonian import Trajectories
from stavetool.posterior.modes import Modes
from stavetool.posterior.proposals import Atlas, mixture_in
from stavetool.posterior.space import Space
from stavetool.posterior.surrogate import TRAINING_POINTS, Surrogate
from stavetool.posterior.target import Target, target_of
from stavetool.posterior.variances import WorkingVariances, next_scales
from stavetool.table import Floats

BATCH_COST, FEWEST_CHAINS, MOST_CHAINS = 4e5, 32, 128  # the cost is in the units of `Likelihood.cost`
EXACT_PACE, GOOD_PACE, POOR_PACE, NO_PACE = 0.99, 0.6, 0.3, 0.05  # shares of the proposals that are accepted
NOW_AND_THEN = 8  # sweeps between the moves that are only a safeguard
MOST_CONDITIONAL = 48  # dimensions in which each chain can afford a fit of its own
FEW_DIMENSIONS = 8  # in which a short run shows the correlations
FREE_STEPS = 3  # of the variances, for each call of a function
PAVING = 48  # local proposals along a curved valley


def _with_rows(roots: Floats, rows: Floats) -> Floats:
    """Roots of precision matrices, with the same further rows added to each."""
    rows = np.broadcast_to(rows, (len(roots), *rows.shape))
    return np.asarray(np.linalg.qr(np.concatenate([roots, rows], axis=1), mode="r"))


def _covariance_root(draws: Floats, independent: float) -> Floats:
    """In many dimensions, the correlations are shrunk by the share of them that is noise."""
    spread = np.atleast_2d(np.cov(draws.T)) + 1e-30 * np.eye(draws.shape[1])
    variances, size, shrink = np.diag(spread), len(spread), 1e-10
    if size > FEW_DIMENSIONS:
        seen = (spread**2 / np.outer(variances, variances)).sum() - size
        shrink = min(size * (size - 1) / independent / max(seen, 1e-9), 1)
    return np.asarray(np.linalg.cholesky((1 - shrink) * spread + shrink * np.diag(variances)), dtype=float)


def _log_weight(scales: Floats, precision: Precision) -> Floats:
    """What the height leaves out: the prior of ln λ, and the determinant."""
    prior = (np.log(scales) + 1 / scales) @ precision.covariance.nu
    return np.asarray(-(prior + precision.log_determinant()) / 2)


class Chains:
    @np.errstate(all="ignore")
    def __init__(self, modes: Modes, seed: int) -> None:
        self.priors, self.guide, self.rng = modes.priors, modes.guide, np.random.default_rng(seed)
        self.model = model = self.priors.model
        self.target = target = target_of(model, self.priors)
        self.steering: Target | None = None if model.predictor.costly else target  # whose gradient is used
        self.count = int(np.clip(BATCH_COST / target.cost, FEWEST_CHAINS, MOST_CHAINS)) // 16 * 16
        self.count = FEWEST_CHAINS if model.predictor.costly else self.count
        normal = all(self.priors.parameters[i].prior.kind == "normal" for i in self.priors.proper)
        self.gaussian = (
            self.guide.model.linear and not (self.guide.parts or self.guide.model.bounded) and normal
        )

        # The widths cap the proposals, since the errors are huge at a mode where the model's slope vanishes.
        caps, points = np.diag(1 / modes.widths()), modes.with_copies()
        points = target.adopt(replace(points, root=_with_rows(points.root, caps)))
        turns = np.pad(modes.turns * modes.unlimited, (0, points.theta.shape[1] - model.size))
        self.space = space = Space(model, points, turns)
        if phases := space.phases:
            points.theta[:, phases.indices] -= phases.extra_turns(points.theta) * phases.turns
        means, roots = space.offsets(points.theta), space.spreads(points)
        evidence = np.linalg.slogdet(np.linalg.qr(roots, mode="r"))[1] - (points.q - points.q[0]) / 2
        wider = 1 + 0.1 / math.sqrt(max(space.size / 4, 1))
        self.peaks = (np.exp(evidence - evidence.max()) + 0.05 / len(means), means, wider * roots)
        self.proposal = self.from_peaks = mixture_in(space, self.peaks)
        self.trajectories = Trajectories(space, self.guide.model)
        self.pace = 1.0  # how often the independent proposals were taken
        self.refit_pace = 1.0  # and those from the fit at each chain's variances
        self.trajectory_pace = 1.0
        self.learning = 0.0  # how fast those are updated: not at all once the draws count

        home = np.arange(self.count) % len(modes.points)
        self.log_scales = np.log1p(points.inflation)
        self.scales = np.exp(self.log_scales[home]) if target.latent else None
        self.precision = target.covariance.inverse(self.scales)
        stretches_sides = target.working and len(target.working.effects)
        self.variances = WorkingVariances(target) if stretches_sides else None
        self.offsets, self.theta = means[home], points.theta[home]
        self.rows = target.rows_at(self.theta, self.scales)
        self._set_scales(self.scales)
        self.linear = None
        if target.latent and not space.curved and space.size <= MOST_CONDITIONAL:
            found = target.linearised(points.theta[:1], np.exp(self.log_scales[:1]))
            self.linear = np.nan_to_num(np.vstack([found.values, space.basis @ found.jacobian[0]]))

    def _set_scales(self, scales: Floats | None) -> None:
        self.scales, self.precision = scales, self.target.covariance.inverse(scales)
        self.height = self.target.height(self.theta, self.rows, self.precision)
        self.height += self.space.log_volume(self.offsets, self.theta)

    def _offer(
        self, offsets: Floats, correction: Floats | float = 0.0, scales: Floats | None = None
    ) -> float:
        """Accept or reject new offsets, and perhaps new variances. Returns the share that is accepted."""
        theta, covariance = self.space.theta(offsets), self.target.covariance
        precision = self.precision if scales is None else covariance.inverse(scales)
        rows = self.target.rows_at(theta, self.scales if scales is None else scales)
        height = self.target.height(theta, rows, precision)
        height += self.space.log_volume(offsets, theta)
        if scales is not None and self.scales is not None:
            correction += _log_weight(scales, precision) - _log_weight(self.scales, self.precision)
        taken = self.rng.standard_exponential(self.count) > self.height - height - correction
        if scales is not None and self.scales is not None:
            self.scales = np.where(taken[:, None], scales, self.scales)
            self.precision = covariance.inverse(self.scales)
        np.copyto(self.offsets, offsets, where=taken[:, None])
        np.copyto(self.theta, theta, where=taken[:, None])
        np.copyto(self.height, height, where=taken)
        self.rows.take(rows, taken[:, None])
        return np.count_nonzero(taken) / self.count

    def _independent_move(self) -> None:
        self.pace += (self._offer(*self.proposal.propose(self.rng, self.offsets)) - self.pace) * self.learning

    def _local_moves(self) -> None:
        if self.space.curved:
            return
        # Steps of many lengths suit a posterior whose width changes from place to place.
        length = 2.4 / math.sqrt(self.space.size) * np.exp(self.rng.uniform(-2, 1, (self.count, 1)))
        self._offer(
            self.offsets + length * self.rng.standard_normal(self.offsets.shape) @ self.trajectories.metric
        )
        if self.priors.proper and not self.model.relations:
            redrawn, size = self.priors.redraw(self.rng, self.theta), self.model.size
            old, new = (self.priors.log_density(each[:, :size]) for each in (self.theta, redrawn))
            self._offer(self.space.offsets(redrawn), old - new)

    def _force(self, offsets: Floats) -> Floats:
        assert self.steering is not None
        theta = self.space.theta(offsets)
        return self.space.gradient(theta, self.steering.gradient(theta, self.scales, self.precision))

    def _trajectory(self) -> None:
        pace = self._offer(*self.trajectories.propose(self.rng, self.offsets, self._force))
        self.trajectory_pace += (pace - self.trajectory_pace) * self.learning
        if self.learning and self.steering is self.target:  # a shorter step would not mend a surrogate
            self.trajectories.adapt(pace)

    def _refit(self) -> None:
        """The parameters from the fit at each chain's variances: for a linear model, a Gibbs step."""
        assert self.linear is not None
        slopes = self.linear[1:]
        solved = self.precision.solve(np.broadcast_to(slopes, (self.count, *slopes.shape)))
        information = np.nan_to_num(solved @ slopes.T)
        values = np.einsum("cii->ci", information)
        values += 1e-12 * values.max(1, keepdims=True) + 1e-60
        try:
            root = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:  # rounding has spoilt a far-stretched one, which the other moves mend
            return
        new, pull = self.rng.standard_normal(self.offsets.shape), solved @ self.linear[0]
        sides = np.stack([-pull, np.vecdot(root, new[:, None])], axis=2)
        fitted, step = np.linalg.solve(information, sides).transpose(2, 0, 1)
        old = np.vecdot(root.mT, (self.offsets - fitted)[:, None])
        pace = self._offer(fitted + step, (np.vecdot(new, new) - np.vecdot(old, old)) / 2)
        self.refit_pace += (pace - self.refit_pace) * self.learning

    def _jump(self) -> None:
        """Carry parameters and variances from one mode to another, which single steps would never reach."""
        means, correction = self.peaks[1], np.zeros(self.count)
        if isinstance(self.from_peaks, Atlas):
            offsets, correction, origin, target = self.from_peaks.exchange(self.rng, self.offsets)
        else:
            origin = self.rng.integers(len(means), size=self.count)
            target = (origin + self.rng.integers(1, len(means), size=self.count)) % len(means)
            offsets = self.offsets + means[target] - means[origin]
        self._offer(
            offsets, correction, self.scales * np.exp(self.log_scales[target] - self.log_scales[origin])
        )

    def _variance_step(self, scales: Floats) -> None:
        if self.variances:
            self._set_scales(self.variances.step(self.rng, self.theta, self.rows, scales, self.precision))
        else:
            covariance = self.target.covariance
            self._set_scales(next_scales(covariance, self.rng, self.rows.residuals, scales, self.precision))

    def _sweep(self, step: int) -> None:
        costly = self.model.predictor.costly or self.model.x_errors is not None
        safeguard = step % NOW_AND_THEN == 0
        if self.scales is not None:
            # These steps need no prediction, so beside a function's calls they are free.
            for _ in range(FREE_STEPS if costly and self.model.x_errors is None else 1):
                self._variance_step(self.scales)
            if len(self.log_scales) > 1 and (safeguard or not costly):
                self._jump()
        moves = {self._independent_move: self.pace}
        moves |= {} if self.linear is None else {self._refit: self.refit_pace}
        if costly:  # mostly the best move alone
            if self.steering and (self.steering is not self.target or self.pace < POOR_PACE):
                moves[self._trajectory] = self.trajectory_pace
            every = [*moves, self._local_moves]
            trial = self.learning or step % NOW_AND_THEN in (0, NOW_AND_THEN // 2)
            turn = step if self.learning else step // (NOW_AND_THEN // 2)
            (every[turn % len(every)] if trial else max(moves, key=moves.__getitem__))()
            return
        exact = self.linear is not None and self.refit_pace > EXACT_PACE  # then no other move adds to it
        for move, pace in moves.items():
            if pace > (EXACT_PACE if exact else NO_PACE) or safeguard or self.learning:
                move()
        if max(moves.values()) < POOR_PACE or (self.space.curved and (safeguard or self.learning)):
            self._trajectory()
        if safeguard or (self.pace < GOOD_PACE and self.space.size <= FEW_DIMENSIONS and not exact):
            self._local_moves()

    def _sources(self) -> Floats:
        target, scales, precision = self.target, self.scales, self.precision
        if target.student:  # there a residual fixes its effect, whatever the last variances were
            unit = np.ones((self.count, len(target.covariance.nu)))
            scales = next_scales(target.covariance, self.rng, self.rows.residuals, unit, precision)
            precision = target.covariance.inverse(scales)
        slopes = 1.0 if self.rows.slopes is None else self.rows.slopes
        return target.sources.draw(self.rng, self.rows.residuals, slopes, scales, precision)

    @np.errstate(all="ignore")
    def run(self, steps: int, sweeps: int = 1) -> Floats:
        """(chain, step, θ and then the named sources), one kept from every `sweeps` rounds of moves."""
        size, sources = self.model.size, len(self.target.sources.names)
        if self.gaussian:
            offsets = self.rng.standard_normal((self.count * steps, self.space.size))
            return self.space.theta(offsets).reshape(self.count, steps, size)
        kept, self.learning = np.empty((self.count, steps, size + sources)), 0.0
        for step in range(steps):
            for sweep in range(sweeps):
                self._sweep(step * sweeps + sweep)
            kept[:, step, :size] = self.theta[:, :size]
            if sources:
                kept[:, step, size:] = self._sources()
        return kept

    @np.errstate(all="ignore")
    def warm_up(self, steps: int) -> None:
        """Move the chains, learn which moves work, and refit the proposals to where they have been."""
        visited, self.learning = [], 0.5 if self.model.predictor.costly else 0.25
        for step in range(steps):
            self._sweep(step)
            visited.append(self.offsets.copy())
        draws = np.concatenate(visited[steps // 2 :])
        if self.model.predictor.costly and self.model.x_errors is None:
            points = self.model.outward(self.space.theta(np.unique(draws, axis=0)))
            self.steering = copy(self.target)
            self.steering.model = model = copy(self.model)
            model.predictor = Surrogate(model.predictor, self.rng.permutation(points)[:TRAINING_POINTS])
            self.steering.working = self.target.working and type(self.target.working)(model, None)
            self.trajectories.step = self.space.size**-0.25 / 3  # its steps cost no calls
        self._tune(draws)

    def _tune(self, draws: Floats) -> None:
        space, (weights, means, roots) = self.space, self.peaks
        clipped = np.clip(draws, *np.quantile(draws, [0.003, 0.997], axis=0))
        root, centre = _covariance_root(clipped, len(draws) / 3), clipped.mean(0)
        if len(means) == 1 and not space.curved:
            self.trajectories.metric = root.T
        narrower = 1 - 0.05 / max(space.size / 2, 1)
        shapes = [
            (weights / weights.sum() * (0.3 if len(means) == 1 else 1), means, roots),
            (np.array([0.9, 0.04]), np.array([centre, centre]), np.array([narrower * root, 6 * root])),
        ]
        # A curved valley: pave it. That takes a Jacobian at each stone, and helps only in few dimensions.
        if (self.pace < 0.5 or space.curved) and self.model.curved and space.size <= FEW_DIMENSIONS:
            starts = space.theta(self.rng.choice(draws, PAVING))
            if space.curved:
                points = self.guide.evaluate(starts, self.guide.uninflated(PAVING))[0]
            else:
                points = descend(self.guide, starts, iterations=1)
            points = points[np.isfinite(points.q)]
            # A stone is a small part of the whole, so that it lies flat.
            size = np.eye(space.size) / np.linalg.norm(root, 2) if space.curved else np.linalg.inv(root)
            points.root = _with_rows(points.root, math.sqrt(30) * size @ space.unwhiten.T)
            shapes.append(
                (np.full(len(points), 3 / PAVING), space.offsets(points.theta), space.spreads(points))
            )
        self.proposal = mixture_in(space, *shapes)
        if len(shapes) > 2 or len(means) > 1:
            self.proposal.reweight(draws)
