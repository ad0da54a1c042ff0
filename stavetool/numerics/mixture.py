"""The best mixture of K parameter sets, by accelerated EM from many deterministic starts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from stavetool.numerics import starts
from stavetool.numerics.covariance import decompose
from stavetool.numerics.distributions import log_sum_exp
from stavetool.numerics.likelihood import Likelihood
from stavetool.numerics.memberships import AssignmentSum, Expected, MeanField, Memberships, independent
from stavetool.numerics.problem import Problem
from stavetool.numerics.search import least_squares
from stavetool.numerics.toy_fits import solve_small
from stavetool.table import Floats

ALL_ASSIGNMENTS = 256  # up to here every start uses the exact sum
LISTED_ROWS = 40  # up to here the best starts are finished on the assignments that matter
LANE_BUDGET = 150_000
TOLERANCE = 1e-11


@dataclass(frozen=True)
class Mixture:
    theta: Floats  # (component, parameter)
    weights: Floats
    shares: Floats  # (component, row)
    log_likelihood: float  # without the normalisation


class MixtureFitter:
    """A state is (start, component, 1 + parameter): the log weight, then the offset from the χ² fit in its errors."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, len(problem.table)
        self.fit = least_squares(problem)[1][:1]
        self.basis = self.fit.spread()[0].T * math.sqrt(self.rows)
        self.single = Mixture(self.fit.theta, np.ones(1), np.ones((1, self.rows)), -float(self.fit.q[0]) / 2)
        table, self.covariance = problem.table, problem.covariance
        self.correlated = bool(self.covariance.panels)
        if self.correlated and len(self.covariance) > self.rows:
            bare = tuple(replace(parameter, constraint=None) for parameter in table.parameters)
            self.covariance = decompose(replace(table, parameters=bare))
        self.linear = None
        if problem.linear:
            residuals, jacobian = starts.linearised(problem, self.fit.theta[0])
            self.linear = residuals, self.basis @ jacobian

    def _theta(self, offsets: Floats) -> Floats:
        return np.asarray(self.fit.theta[0] + offsets @ self.basis)

    def _offsets(self, theta: Floats) -> Floats:
        return np.asarray((theta - self.fit.theta[0]) @ self.fit.root[0].T @ self._unwhiten)

    @cached_property
    def _unwhiten(self) -> Floats:
        return np.linalg.pinv(self.basis @ self.fit.root[0].T)

    def _residuals(self, offsets: Floats) -> tuple[Floats, Floats]:
        if self.linear:
            return self.linear[0] + offsets @ self.linear[1], self.linear[1][None, None]
        shape = offsets.shape[:2]
        residuals, jacobian = self.problem.residuals(self._theta(offsets).reshape(-1, offsets.shape[2]))
        jacobian = self.basis @ jacobian
        # Where the model is undefined for a component, that row cannot belong to it.
        usable = (np.abs(residuals) < 1e50) & np.isfinite(jacobian.sum(1))
        residuals, jacobian = np.where(usable, residuals, 1e50), np.where(usable[:, None], jacobian, 0)
        return residuals.reshape(*shape, -1), jacobian.reshape(*shape, *jacobian.shape[1:])

    def _step(
        self, state: Floats, shares: Floats | None, memberships: Memberships
    ) -> tuple[Expected, Floats]:
        """One EM step. It returns the expectation at `state`, and the next state."""
        residuals, jacobian = self._residuals(state[..., 1:])
        rows = self.rows
        expected = memberships(residuals[..., :rows], jacobian[..., :rows], state[..., 0], shares)
        gradient, curvature = expected.gradient, expected.curvature
        if residuals.shape[2] > rows:  # every component answers to the control measurements
            controls, slopes = residuals[..., rows:], jacobian[..., rows:]
            expected.log_likelihood -= 0.5 * (controls * controls).sum((1, 2))
            gradient = gradient + np.vecdot(slopes, controls[:, :, None])
            repeats = curvature.shape[-1] // slopes.shape[2]
            curvature = curvature + np.kron(np.eye(repeats), slopes[0, 0] @ slopes[0, 0].T)
        size = curvature.shape[-1]
        curvature = (
            curvature * (1 + 1e-9 * np.eye(size)) + 1e-100 * np.eye(size) if size > 1 else curvature + 1e-100
        )
        step = solve_small(curvature.reshape(-1, size, size), gradient.reshape(-1, size)).reshape(
            gradient.shape
        )
        following = np.empty_like(state)
        following[..., 0] = np.log(np.maximum(expected.shares.sum(2) / rows, 1e-100))
        following[..., 1:] = state[..., 1:] - step
        return expected, self._within_bounds(following)

    def _within_bounds(self, state: Floats) -> Floats:
        if not self.problem.bounded:
            return state
        theta = self._theta(state[..., 1:])
        for _ in range(3):  # the other parameters follow one that is held at its bound
            excess = np.clip(theta, self.problem.lower, self.problem.upper) - theta
            lever = self.basis / np.abs(self.basis).max(0)
            follow = (lever.T @ self.basis) / np.einsum("ij,ij->j", lever, self.basis)[:, None]
            theta = theta + excess @ follow
        state[..., 1:] = self._offsets(np.clip(theta, self.problem.lower, self.problem.upper))
        return state

    def _climb(self, state: Floats, memberships: Memberships, keep: int = 1) -> list[Mixture]:
        """Race the starts with SQUAREM (Varadhan and Roland, 2008) and return the best, distinct ones."""
        here, first = self._step(state, None, memberships)
        height, shares = np.nan_to_num(here.log_likelihood, nan=-np.inf), here.shares
        limit, finished, best = np.full(len(state), 4.0), [], -np.inf
        for cycle in range(400):
            middle, second = self._step(first, shares, memberships)
            move, bend = first - state, second - 2 * first + state
            length = np.sqrt((move * move).sum((1, 2)) / ((bend * bend).sum((1, 2)) + 1e-300))
            # An EM step of a nonlinear model can itself overshoot: then a limit below 1 shortens it.
            length = np.minimum(np.maximum(length, 1), limit)[:, None, None]
            trial = np.where(length >= 1, state + 2 * length * move + length**2 * bend, state + length * move)
            trial[..., 0] -= np.logaddexp.reduce(trial[..., 0], axis=1)[:, None]
            there, onward = self._step(self._within_bounds(trial), middle.shares, memberships)
            leapt = there.log_likelihood >= np.fmax(height, middle.log_likelihood) - 1e-13 * np.abs(height)
            stepped = ~leapt & (middle.log_likelihood > height)
            gain = (
                np.where(leapt, there.log_likelihood, np.where(stepped, middle.log_likelihood, height))
                - height
            )
            choice = (leapt + 2 * stepped)[:, None, None]
            state, first = (
                np.choose(choice, [state, trial, first]),
                np.choose(choice, [first, onward, second]),
            )
            shares = np.choose(choice, [shares, there.shares, middle.shares])
            height = np.where(leapt, there.log_likelihood, np.where(stepped, middle.log_likelihood, height))
            limit = np.where(
                leapt,
                3 * limit,
                np.where(stepped, np.maximum(length[:, 0, 0] / 4, 1), np.minimum(limit, 1) / 4),
            )
            best = max(best, height.max())
            moved = leapt | stepped
            done = np.where(moved, ~(gain > TOLERANCE + 1e-14 * np.abs(height)), limit < 1e-4) | (
                cycle == 399
            )
            if cycle > 1:
                done |= (leapt | (cycle > 8)) & (height + 100 * gain < best - (keep > 1) * 2)
                done |= (height < best) & (height + 100 * gain < best + 1e-3) & (height > best - 1e-3)
            if done.any():
                finished += [(height[lane], state[lane], shares[lane]) for lane in np.flatnonzero(done)]
                if done.all():
                    break
                state, first, shares, height, limit = (
                    a[~done] for a in (state, first, shares, height, limit)
                )
        finished.sort(key=lambda entry: -entry[0])
        found: list[Mixture] = []
        for level, point, share in finished:
            if len(found) < keep and (not found or level < found[-1].log_likelihood - 0.01):
                found.append(Mixture(self._theta(point[:, 1:]), np.exp(point[:, 0]), share, float(level)))
        return found

    def _state(self, mixture: Mixture) -> Floats:
        return np.column_stack([np.log(mixture.weights + 1e-300), self._offsets(mixture.theta)])

    def _log_densities(self, offsets: Floats) -> Floats:
        """(component, row), leaving out the correlations."""
        residuals = self._residuals(offsets[None])[0][0, :, : self.rows]
        return -0.5 * residuals * residuals

    def _subset_fits(self, weights: Floats) -> Floats:
        """The offsets that fit weighted subsets (subset, row) of the measurements."""
        offsets = np.zeros((len(weights), 1, len(self.basis)))
        for _ in range(1 if self.linear else 5):
            residuals, jacobian = (array[..., : self.rows] for array in self._residuals(offsets))
            weighted = jacobian * weights[:, None, None]
            curvature = (weighted @ jacobian.mT)[:, 0] + 1e-6 * np.eye(len(self.basis))
            offsets = (
                offsets - solve_small(curvature, np.vecdot(weighted, residuals[:, :, None])[:, 0])[:, None]
            )
        return offsets[:, 0]

    @cached_property
    def _candidates(self) -> tuple[Floats, Floats]:
        """Offsets where a component might lie, and each one's log densities."""
        problem, most = self.problem, int(np.clip(10 * LANE_BUDGET / self.rows, 16, 200))
        if problem.model is None and len(problem.names) == 1:
            values = np.unique(problem.inward(problem.table.values))
            extremes = np.concatenate([values[:4], values[-4:], values[starts.spaced(len(values), most)]])
            offsets = self._offsets(np.unique(extremes)[:, None])
        else:
            residuals = starts.linearised(problem, self.fit.theta[0])[0][: self.rows]
            ranks = residuals.argsort().argsort() / self.rows
            groups = np.array(problem.table.groups)
            subsets = [ranks < cut for cut in (0.15, 0.3, 0.5, 0.7, 0.85)]
            subsets += [groups == group for group in np.unique(groups)[: most // 4]]
            masks = np.array(subsets, dtype=float)
            theta = [
                starts.through_measurements(problem, self.fit, most // 2),
                starts.through_subsets(problem, self.fit, most),
            ]
            offsets = np.vstack(
                [self._subset_fits(np.vstack([masks, 1 - masks])), self._offsets(np.vstack(theta))]
            )
        offsets = self._within_bounds(np.column_stack([offsets[:, 0], np.nan_to_num(offsets)]))[:, 1:]
        return offsets, self._log_densities(offsets)

    def _starts(self, previous: Mixture) -> Floats:
        count, (offsets, densities) = len(previous.weights) + 1, self._candidates
        lanes = int(np.clip(LANE_BUDGET / (self.rows * count * len(self.basis)), 4, 24))
        old = self._state(previous)
        density = log_sum_exp(old[:, :1] + self._log_densities(old[:, 1:]), axis=0)
        # The last mixture with a new component, weighted by the measurements that would prefer it.
        weight = np.clip((densities > density).mean(1), 0.5 / self.rows, 1 / count)[:, None]
        merit = np.logaddexp(np.log1p(-weight) + density, np.log(weight) + densities).sum(1)
        order = np.argsort(-merit)
        order = np.union1d(order[: lanes // 2], order[starts.spaced(len(order), lanes // 2)])
        added = np.concatenate(
            [old[None].repeat(len(order), 0), np.hstack([np.log(weight), offsets])[order, None]], 1
        )
        added[:, :-1, 0] += np.log1p(-weight[order])
        # Each component of the last mixture split in two, along its members' disagreement.
        residuals, jacobian = (array[0, ..., : self.rows] for array in self._residuals(old[None, :, 1:]))
        levers = jacobian * np.sqrt(previous.shares * np.minimum(residuals**2, 1e6))[:, None]
        widest = np.linalg.eigh(levers @ levers.mT)[1][..., -1] * 0.5
        split = np.concatenate([old[None].repeat(len(old), 0), old[:, None]], axis=1)
        each = np.arange(len(old))
        split[each, each] += np.column_stack([np.full(len(old), -math.log(2)), widest])
        split[each, -1] += np.column_stack([np.full(len(old), -math.log(2)), -widest])
        # Fresh choices of all the components, which owe nothing to the last mixture.
        if math.comb(len(offsets), count) <= 300:
            choices = np.array(list(combinations(range(len(offsets)), count)), dtype=np.intp).reshape(
                -1, count
            )
        else:
            draws = int(np.clip(10 * LANE_BUDGET / (self.rows * count), 4, 300))
            choices = np.random.default_rng(starts.SEED).integers(len(offsets), size=(draws, count))
        if len(choices) > lanes:
            choices = choices[np.argsort(-log_sum_exp(densities[choices], axis=1).sum(1))[:lanes]]
        fresh = np.concatenate([np.full((*choices.shape, 1), -math.log(count)), offsets[choices]], axis=2)
        return self._within_bounds(np.concatenate([added, split[:lanes], fresh]))

    def saturated(self, mixture: Mixture) -> bool:
        """Whether no further component, anywhere, would raise the likelihood (Lindsay, 1983)."""
        problem = self.problem
        if (
            self.correlated
            or problem.model
            or len(problem.names) > 1
            or len(self.covariance) > self.rows
            or self.rows > 100
        ):
            return False
        table = problem.table
        grid = problem.inward(table.values + np.linspace(-2, 2, 17)[:, None] * problem.errors)
        with np.errstate(all="ignore"):
            old = self._state(mixture)
            density = log_sum_exp(old[:, :1] + self._log_densities(old[:, 1:]), axis=0)
            gains = np.exp(self._log_densities(self._offsets(grid.reshape(-1, 1))) - density)
        return bool(gains.mean(1).max() <= 1 + 1e-7)

    @cached_property
    def _inverse(self) -> Floats:
        return self.covariance.quoted.solve(np.eye(self.rows)[None])[0]

    def grown(self, previous: Mixture) -> Mixture:
        """The best mixture with one more component."""
        count = len(previous.weights) + 1
        with np.errstate(all="ignore"):
            state = self._starts(previous)
            if not self.correlated:
                found = self._climb(state, independent)
            elif count**self.rows <= ALL_ASSIGNMENTS:
                found = self._climb(state, AssignmentSum.complete(self._inverse, count))
            else:
                found = self._climb(state, MeanField(self.covariance.quoted), keep=3)
                if self.rows <= LISTED_ROWS:
                    found = [self._finished(self._best_listed(state, found))]
        best = found[0]
        if best.log_likelihood > previous.log_likelihood + 1e-9:
            return best
        return self.padded(previous)

    @staticmethod
    def padded(mixture: Mixture) -> Mixture:
        """The same mixture, with its last component counted as two."""
        halves = np.append(np.ones(len(mixture.weights) - 1), [0.5, 0.5])
        rows = np.minimum(np.arange(len(halves)), len(halves) - 2)
        return Mixture(
            mixture.theta[rows],
            mixture.weights[rows] * halves,
            mixture.shares[rows] * halves[:, None],
            mixture.log_likelihood,
        )

    def _listed(self, state: Floats, most: int) -> AssignmentSum:
        residuals = self._residuals(state[None, :, 1:])[0][0, :, : self.rows]
        return AssignmentSum.likeliest(self._inverse, residuals, state[:, 0], most)

    def _best_listed(self, fresh: Floats, found: list[Mixture]) -> Mixture:
        """The mean field can miss optima with uncertain memberships, so some raw starts get a trial too."""
        states = [self._state(mixture) for mixture in found] + list(
            fresh[starts.spaced(len(fresh), 6 if self.rows <= 12 else 2)]
        )
        trials = [self._climb(state[None], self._listed(state, 256))[0] for state in states]
        states = [self._state(trial) for trial in trials]
        heights = [self._step(s[None], None, self._listed(s, 1024))[0].log_likelihood[0] for s in states]
        return trials[int(np.argmax(np.nan_to_num(heights, nan=-np.inf)))]

    def _finished(self, mixture: Mixture) -> Mixture:
        for most in (1024, 8192 if self.rows <= 13 else 2048):
            state = self._state(mixture)
            mixture = self._climb(state[None], self._listed(state, most))[0]
        return mixture

    def spreads(self, mixture: Mixture, members_only: bool = False) -> Floats:
        """Each component's covariance root. A row's uncorrelated variance is divided by N_jk/π_j.

        `members_only` divides by the probability of membership instead, which is smaller by the weight.
        """
        covariance = self.problem.covariance
        own = covariance.uncorrelated()[0]
        roots = []
        for theta, weight, shares in zip(mixture.theta, mixture.weights, mixture.shares, strict=True):
            excess = np.zeros(len(own))
            excess[: self.rows] = (
                1 / np.maximum(shares / (1 if members_only else weight), 1e-13 if self.correlated else 1e-200)
                - 1
            )
            # A row with nothing uncorrelated must still be able to leave the component.
            extra = np.where(own > 1e-9, own * excess, np.maximum(excess, 0) / covariance.quoted.diagonal[0])
            likelihood = Likelihood(self.problem, extra=extra)
            with np.errstate(all="ignore"):
                roots.append(likelihood.evaluate(theta[None], likelihood.unstrained(1))[0].spread()[0])
        return np.array(roots)

    def chi2(self, mixture: Mixture) -> float:
        """The χ² about the components, averaged over the memberships."""
        state, rows = self._state(mixture), self.rows
        memberships: Memberships = independent
        with np.errstate(all="ignore"):
            if self.correlated:
                memberships = (
                    self._listed(state, 8192) if rows <= LISTED_ROWS else MeanField(self.covariance.quoted)
                )
            residuals, jacobian = self._residuals(state[None, :, 1:])
            # It is the slope of −2 ln L when every squared residual is scaled alike.
            lower, upper = (
                memberships(
                    residuals[..., :rows] * scale**0.5,
                    jacobian[..., :rows],
                    state[None, :, 0],
                    mixture.shares[None],
                )
                for scale in (1 - 1e-4, 1 + 1e-4)
            )
        return float(
            (lower.log_likelihood - upper.log_likelihood)[0] / 1e-4 + (residuals[..., rows:] ** 2).sum()
        )
