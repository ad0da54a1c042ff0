"""The best mixture of K parameter sets, by accelerated EM from many deterministic starts."""

from functools import cached_property

import numpy as np

from stavetool.calibration.toy_fits import solve_small
from stavetool.fit import starts
from stavetool.likelihood.distributions import log_sum_exp
from stavetool.likelihood.objective import Likelihood
from stavetool.mixture.memberships import AssignmentSum, Expected, MeanField, Memberships, independent
from stavetool.mixture.space import Mixture, MixtureSpace
from stavetool.mixture.starts import MixtureStarts
from stavetool.table import Floats

ALL_ASSIGNMENTS = 256  # up to here every start uses the exact sum
LISTED_ROWS = 40  # up to here the best starts are finished on the assignments that matter
TOLERANCE = 1e-11  # at first; it widens, since only flat directions take many cycles


class MixtureFitter(MixtureSpace):
    @cached_property
    def _starts(self) -> MixtureStarts:
        return MixtureStarts(self)

    def _step(
        self, state: Floats, shares: Floats | None, memberships: Memberships
    ) -> tuple[Expected, Floats]:
        """One EM step. It returns the expectation at `state`, and the next state."""
        residuals, jacobian = self.residuals_at(state[..., 1:])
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
        return expected, self.within_bounds(following)

    def _climb(
        self, state: Floats, memberships: Memberships, keep: int = 1, cycles: int = 150
    ) -> list[Mixture]:
        """Race the starts with SQUAREM (Varadhan and Roland, 2008) and return the best, distinct ones."""
        here, first = self._step(state, None, memberships)
        height, shares = np.nan_to_num(here.log_likelihood, nan=-np.inf), here.shares
        limit, finished, best = np.full(len(state), 4.0), [], -np.inf
        tolerance = TOLERANCE * max(self.work / 30, 1) ** 2
        for cycle in range(cycles):
            middle, second = self._step(first, shares, memberships)
            move, bend = first - state, second - 2 * first + state
            length = np.sqrt((move * move).sum((1, 2)) / ((bend * bend).sum((1, 2)) + 1e-300))
            # An EM step of a nonlinear model can itself overshoot: then a limit below 1 shortens it.
            length = np.minimum(np.maximum(length, 1), limit)[:, None, None]
            trial = np.where(length >= 1, state + 2 * length * move + length**2 * bend, state + length * move)
            trial[..., 0] -= np.logaddexp.reduce(trial[..., 0], axis=1)[:, None]
            there, onward = self._step(self.within_bounds(trial), middle.shares, memberships)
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
            done = np.where(
                moved, ~(gain > min(tolerance * 1.25**cycle, 1e-3) + 1e-14 * np.abs(height)), limit < 1e-4
            ) | (cycle == cycles - 1)
            if cycle > 1:
                done |= (leapt | (cycle > 8)) & (height + 100 * gain < best - (keep > 1) * 2)
                done |= (height < best) & (height + 100 * gain < best + 1e-3) & (height > best - 1e-3)
            if done.any():
                finished += [
                    (height[walker], state[walker], shares[walker].copy()) for walker in np.flatnonzero(done)
                ]
                if done.all():
                    break
                state, first, shares, height, limit = (
                    a[~done] for a in (state, first, shares, height, limit)
                )
        finished.sort(key=lambda entry: -entry[0])
        found: list[Mixture] = []
        for level, point, share in finished:
            if len(found) < keep and (not found or level < found[-1].log_likelihood - 0.01):
                found.append(Mixture(self.theta_at(point[:, 1:]), np.exp(point[:, 0]), share, float(level)))
        return found

    def saturated(self, mixture: Mixture) -> bool:
        """Whether no further component, anywhere, would raise the likelihood (Lindsay, 1983)."""
        model = self.model
        if (
            self.correlated
            or not model.table.is_average
            or len(model.names) > 1
            or len(self.covariance) > self.rows
            or self.rows > 100
        ):
            return False
        table = model.table
        grid = model.inward((table.values + np.linspace(-2, 2, 17)[:, None] * model.errors).reshape(-1, 1))
        with np.errstate(all="ignore"):
            old = self.state_of(mixture)
            density = log_sum_exp(old[:, :1] + self.log_densities(old[:, 1:]), axis=0)
            gains = np.exp(self.log_densities(self.offsets_of(grid.reshape(-1, 1))) - density)
        return bool(gains.mean(1).max() <= 1 + 1e-7)

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(self.covariance.quoted.solve(np.eye(self.rows)[None])[0])

    def grown(self, previous: Mixture) -> Mixture:
        """The best mixture with one more component."""
        count = len(previous.weights) + 1
        with np.errstate(all="ignore"):
            state = self._starts.after(previous)
            if not self.correlated:
                found = self._climb(state, independent)
            elif count**self.rows <= ALL_ASSIGNMENTS:
                found = self._climb(state, AssignmentSum.complete(self._inverse, count))
            else:
                found = self._climb(
                    state,
                    MeanField(self.covariance.quoted),
                    keep=3,
                    cycles=25 if self.rows <= LISTED_ROWS else 150,
                )
                if self.rows <= LISTED_ROWS:
                    found = [self._finished(self._best_listed(state, found))]
        best = found[0]
        if best.log_likelihood > previous.log_likelihood + 1e-9:
            return best
        return self.padded(previous)

    def refitted(self, mixture: Mixture) -> Mixture:
        """The optimum nearest to a mixture that was fitted with slightly different errors."""
        state = self.state_of(mixture)
        with np.errstate(all="ignore"):
            return self._climb(state[None], self._memberships(state), cycles=25)[0]

    def _memberships(self, state: Floats) -> Memberships:
        """The most exact sum that is affordable near one state."""
        if not self.correlated:
            return independent
        if self.rows > LISTED_ROWS:
            return MeanField(self.covariance.quoted)
        return self._listed(state, 8192 if self.rows <= 13 else 2048)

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
        residuals = self.residuals_at(state[None, :, 1:])[0][0, :, : self.rows]
        return AssignmentSum.likeliest(self._inverse, residuals, state[:, 0], most)

    def _best_listed(self, fresh: Floats, found: list[Mixture]) -> Mixture:
        """The mean field can miss optima with uncertain memberships, so some raw starts get a trial too."""
        states = [self.state_of(mixture) for mixture in found] + list(
            fresh[starts.spaced(len(fresh), 6 if self.rows <= 12 else 2)]
        )
        trials = [self._climb(state[None], self._listed(state, 256), cycles=12)[0] for state in states]
        states = [self.state_of(trial) for trial in trials]
        heights = [self._step(s[None], None, self._listed(s, 1024))[0].log_likelihood[0] for s in states]
        return trials[int(np.argmax(np.nan_to_num(heights, nan=-np.inf)))]

    def _finished(self, mixture: Mixture) -> Mixture:
        state = self.state_of(mixture)
        state = self.state_of(self._climb(state[None], self._listed(state, 1024), cycles=25)[0])
        return self._climb(state[None], self._memberships(state), cycles=25)[0]

    def spreads(self, mixture: Mixture, members_only: bool = False) -> Floats:
        """Each component's covariance root. A row's uncorrelated variance is divided by N_jk/π_j.

        `members_only` divides by the probability of membership instead, which is smaller by the weight.
        """
        covariance = self.model.covariance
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
            likelihood = Likelihood(self.model, extra=extra)
            with np.errstate(all="ignore"):
                roots.append(likelihood.evaluate(theta[None], likelihood.uninflated(1))[0].spread()[0])
        return np.array(roots)

    def chi2(self, mixture: Mixture) -> float:
        """The χ² about the components, averaged over the memberships."""
        state, rows = self.state_of(mixture), self.rows
        with np.errstate(all="ignore"):
            memberships = self._memberships(state)
            residuals, jacobian = self.residuals_at(state[None, :, 1:])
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
