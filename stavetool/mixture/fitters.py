"""The best mixture with one more component, whose members are measurements or whole groups."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from stavetool.fit import starts
from stavetool.likelihood.distributions import log_sum_exp
from stavetool.mixture import partitions
from stavetool.mixture.em import Goal, Peak, Problem, climb, expectation, expected_chi2, ridges
from stavetool.mixture.groups import GroupSum, Reduced, group_labels, share_sources
from stavetool.mixture.memberships import AssignmentSum, MeanField, Memberships, independent
from stavetool.mixture.space import Mixture, MixtureSpace
from stavetool.mixture.starts import MixtureStarts
from stavetool.table import Floats

ALL_ASSIGNMENTS = 256  # up to here every start uses the exact sum
LISTED_ROWS = 40  # up to here the best starts are finished on the assignments that matter
POLISHING, FEWEST_CYCLES, MOST_CYCLES = 25, 4, 150
RACE_BUDGET = 3e8  # starts × cycles × the work of one step
PARTITION_STARTS = 6
BETWEEN_NODES = 0.01  # how much higher a density can be between nodes that are a quarter of an error apart
MOST_ROUNDS, SETTLED = 10, 1e-4  # of the explicit nuisance parameters
PINNED = 3  # changes of side, after which one is taken to lie on its kink


def padded(mixture: Mixture, free: float) -> Mixture:
    """The same mixture, with its last component counted as two."""
    halves = np.append(np.ones(len(mixture.weights) - 1), [0.5, 0.5])
    rows = np.minimum(np.arange(len(halves)), len(halves) - 2)
    return Mixture(
        mixture.theta[rows],
        mixture.weights[rows] * halves,
        mixture.shares[rows] * halves[:, None],
        mixture.log_likelihood,
        mixture.free + free + 1,
    )


class Fitter:
    """`penalty` is what the criterion asks of each parameter."""

    membership: str

    def __init__(self, space: MixtureSpace, penalty: float) -> None:
        self.space, self.penalty = space, penalty

    def supported(self) -> int:
        """The most components that the data can hold."""
        raise NotImplementedError

    def most_gain(self, mixture: Mixture) -> float:
        """A bound on what any further components could add to 2 ln L."""
        return -2 * mixture.log_likelihood

    @property
    def least_price(self) -> float:
        """A component costs its weight and, unless constraints hold it, a parameter."""
        return self.penalty * (1 if len(self.space.controls) else 2)

    def search(self, previous: Mixture, goal: Goal) -> Mixture:
        """The best with one more component."""
        raise NotImplementedError

    def near(self, mixture: Mixture) -> tuple[Problem, Floats, Memberships]:
        """The exact problem, this mixture's shares in it, and the best sum that is affordable near it."""
        raise NotImplementedError

    def mixture(self, peak: Peak) -> Mixture:
        raise NotImplementedError

    @cached_property
    def starts(self) -> MixtureStarts:
        return MixtureStarts(self.space)

    def refitted(self, mixture: Mixture) -> Mixture:
        """The optimum nearest to a mixture that was fitted with slightly different errors."""
        (problem, shares, memberships), state = self.near(mixture), self.space.state_of(mixture)
        return self.mixture(climb(problem, state[None], memberships, POLISHING, start=shares[None])[0])

    def settled(self, mixture: Mixture) -> tuple[Self, Mixture]:
        """Refit until each explicit nuisance parameter has the slope of the place where it ends up."""
        fitter, model = self, self.space.model
        turns = np.zeros(len(self.space.shifts))
        for _ in range(MOST_ROUNDS if len(turns) else 0):
            old, new = fitter.space.shifts, fitter.space.best_shifts(mixture)
            turned = model.kinked[model.count :] & (np.signbit(new) != np.signbit(old)) & (turns < PINNED)
            if np.abs(new - old).max() < SETTLED and not turned.any():
                break
            turns += turned
            fitter = type(self)(fitter.space.shifted(mixture, new, turns >= PINNED), self.penalty)
            mixture = fitter.refitted(mixture)
        return fitter, mixture

    def chi2(self, mixture: Mixture) -> float:
        """About the components, averaged over the memberships."""
        problem, shares, memberships = self.near(mixture)
        return expected_chi2(problem, self.space.state_of(mixture), shares, memberships)


class ByMeasurement(Fitter):
    membership = "measurement"

    def supported(self) -> int:
        space = self.space
        unconstrained = 1 if space.model.table.is_average else space.dimension - len(space.controls)
        return max(space.rows // max(unconstrained, 1), 1)

    @cached_property
    def step_work(self) -> float:
        """The rough cost of one component in one EM step."""
        size = len(self.space.basis)
        return float(self.space.errors.work * (3 + size) + self.space.rows * size**2 / 20)

    def rough(self, components: int, most: int = ALL_ASSIGNMENTS) -> Memberships:
        """A sum that serves any state."""
        errors = self.space.errors
        if not errors.correlated:
            return independent
        if errors.rows <= LISTED_ROWS and components**errors.rows <= most:
            return AssignmentSum.complete(errors.inverse, components)
        return MeanField(errors)

    def mixture(self, peak: Peak) -> Mixture:
        space, state = self.space, peak.state
        free = float(len(state) * (space.dimension + 1) - 1)
        if len(space.controls):
            expected = expectation(space.searched, state[None], peak.shares[None], self.rough(len(state)))
            curvature, slopes = expected.curvature[0], space.tangent.at_centre[1][:, space.rows :]
            curvature = curvature + ridges(curvature, len(slopes))[..., None] * np.eye(curvature.shape[-1])
            slopes = np.asarray(np.kron(np.eye(curvature.shape[-1] // len(slopes)), slopes))
            free -= float((slopes * np.linalg.solve(curvature, slopes[None])).sum())
        return Mixture(
            space.theta_at(state[:, 1:]), np.exp(state[:, 0]), peak.shares, peak.log_likelihood, free
        )

    def most_gain(self, mixture: Mixture) -> float:
        """For a small average, from the most that one component anywhere could add (Lindsay, 1983)."""
        space, model = self.space, self.space.model
        plain = model.table.is_average and model.count == 1 and model.rows == space.rows <= 100
        if space.errors.correlated or not plain:
            return super().most_gain(mixture)
        old = space.state_of(mixture)
        density = log_sum_exp(old[:, :1] + space.log_densities(old[:, 1:]), axis=0)
        ratio = float(np.exp(self._grid - density).sum(1).max()) / space.rows
        bound = 2 * space.rows * math.log(ratio * (1 + BETWEEN_NODES)) if ratio > 1 + 1e-7 else 0.0
        return min(bound, super().most_gain(mixture))

    @cached_property
    def _grid(self) -> Floats:
        """The log densities of components around every row."""
        model = self.space.model
        values = model.values + np.linspace(-2, 2, 17)[:, None] * model.errors
        return self.space.log_densities(self.space.offsets_of(model.inward(values.reshape(-1, 1))))

    def search(self, previous: Mixture, goal: Goal) -> Mixture:
        space, state = self.space, self.starts.after(previous)
        memberships = self.rough(count := state.shape[1])
        if isinstance(memberships, MeanField) and space.rows <= LISTED_ROWS:
            peak = self._best_listed(state, climb(space.searched, state, memberships, POLISHING, keep=3))
            peak = climb(space.searched, peak.state[None], self._listed(peak.state, 1024), POLISHING)[0]
            return self.refitted(self.mixture(peak))
        cycles = RACE_BUDGET / (len(state) * count**2 * self.step_work) / (1 + 3 * space.errors.correlated)
        cycles = int(np.clip(cycles, FEWEST_CYCLES, MOST_CYCLES))
        found = self.mixture(climb(space.searched, state, memberships, cycles, goal=goal)[0])
        # A race that was cut short still has a winner to finish, if that could change the choice.
        near = (
            2 * (found.log_likelihood - previous.log_likelihood)
            > self.penalty * (found.free - previous.free) / 2
        )
        return self.refitted(found) if space.slow or (cycles < POLISHING and near) else found

    def near(self, mixture: Mixture) -> tuple[Problem, Floats, Memberships]:
        space = self.space
        if not space.errors.correlated or space.rows > LISTED_ROWS:
            return space.exact, mixture.shares, self.rough(len(mixture.weights))
        listed = self._listed(space.state_of(mixture), 8192 if space.rows <= 13 else 2048, space.exact)
        return space.exact, mixture.shares, listed

    def _listed(self, state: Floats, most: int, problem: Problem | None = None) -> AssignmentSum:
        residuals = (problem or self.space.searched).residuals_at(state[None, :, 1:])[0][
            0, :, : self.space.rows
        ]
        return AssignmentSum.likeliest(self.space.errors.inverse, residuals, state[:, 0], most)

    def _best_listed(self, fresh: Floats, found: list[Peak]) -> Peak:
        """The mean field can miss optima with uncertain memberships, so some raw starts get a trial too."""
        problem, raw = self.space.searched, starts.spaced(len(fresh), 6 if self.space.rows <= 12 else 2)
        states = [peak.state for peak in found] + list(fresh[raw])
        trials = [climb(problem, state[None], self._listed(state, 256), 12)[0] for state in states]
        heights = [
            expectation(problem, trial.state[None], None, self._listed(trial.state, 1024)).log_likelihood[0]
            for trial in trials
        ]
        return trials[int(np.argmax(np.nan_to_num(heights, nan=-np.inf)))]


class ByGroup(Fitter):
    membership = "group"

    def __init__(self, space: MixtureSpace, penalty: float) -> None:
        super().__init__(space, penalty)
        self.labels = group_labels(space.model.table)
        self.count, self.shared = int(self.labels.max()) + 1, share_sources(space, self.labels)
        self._first_rows = np.unique(self.labels, return_index=True)[1]

    @cached_property
    def reduced(self) -> Reduced:
        return Reduced(self.space, self.labels, self.shared)

    @cached_property
    def _on_tangent(self) -> GroupSum:
        return self.reduced.memberships()

    @cached_property
    def _exact(self) -> tuple[Problem, GroupSum]:
        if self.space.straight:
            return self.reduced.problem, self._on_tangent
        return self.space.exact, GroupSum(self.labels, self.count, self.space.errors.solve, self.shared)

    def supported(self) -> int:
        return self.count

    def most_gain(self, mixture: Mixture) -> float:
        """That of giving each group its own parameters, at no cost."""
        exact = self.space.straight and not self.space.model.has_kinks
        return super().most_gain(mixture) - (self.reduced.problem.constant if exact else 0)

    def near(self, mixture: Mixture) -> tuple[Problem, Floats, Memberships]:
        return self._exact[0], mixture.shares[:, self._first_rows], self._exact[1]

    def mixture(self, peak: Peak) -> Mixture:
        state = peak.state
        free = partitions.fitted(self.reduced, peak.shares.argmax(0)[None], len(state)).free[0]
        theta, shares = self.space.theta_at(state[:, 1:]), peak.shares[:, self.labels]
        return Mixture(theta, np.exp(state[:, 0]), shares, peak.log_likelihood, float(free))

    def search(self, previous: Mixture, goal: Goal) -> Mixture:
        space, count = self.space, len(previous.weights) + 1
        found = partitions.ranked(
            self.reduced, previous.shares[:, self._first_rows].argmax(0), count, self.penalty
        )
        # EM goes by the likelihood alone, so it races only partitions that cost no more than the best.
        most = PARTITION_STARTS if len(space.basis) <= 30 else 2
        found = found[np.flatnonzero(found.free < found.free[0] + 0.5)[:most]]
        states, shares = found.states(), found.shares()
        problem, memberships = self.reduced.problem, self._on_tangent
        if space.searched is not space.tangent:  # a straight step may miss a curve that is far away
            problem, memberships = space.searched, self._exact[1]
            curves = self.starts.subset_fits(shares[..., self.labels].reshape(-1, space.rows))
            refined = np.concatenate([states[..., :1], curves.reshape(found.offsets.shape)], axis=2)
            states, shares = np.concatenate([states, refined]), np.concatenate([shares, shares])
        states[..., 1:] = space.confined(np.nan_to_num(states[..., 1:]))
        mixture = self.mixture(climb(problem, states, memberships, 2 * POLISHING, start=shares, goal=goal)[0])
        return self.refitted(mixture) if space.slow else mixture
