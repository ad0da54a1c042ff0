"""How often consistent data gain as much from a second component: toys of the χ² fit's tangent."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from stavetool.fit.starts import SEED
from stavetool.likelihood.distributions import SMALLEST_P, chi2_log_tail
from stavetool.mixture import partitions
from stavetool.mixture.em import Problem, step
from stavetool.mixture.fitters import ByGroup, ByMeasurement, Fitter
from stavetool.mixture.memberships import Memberships
from stavetool.table import Floats

# Toys times the work of each. The second holds for a large table, which needs a hundred toys or so too.
BUDGET, LARGE_BUDGET = 2e5, 3e6
MOST_TOYS, ENOUGH_TOYS, FEWEST_TOYS = 1000, 100, 20
GROUP_TOYS = 400  # where they are only a product of matrices
SCREENING, STEPS = 3, 14  # of EM: for every start, and then for each toy's best
ALL_ASSIGNMENTS = 64
# The toys' reach ends where those beyond count, by their weights, as fewer than this, or this share of all.
HITS, HIT_SHARE = 10, 0.025
FARTHEST = 12  # times √dof: toys that aimed at a larger gain would lie too thinly
BATCH = 300_000  # toys times work, at once


@dataclass(frozen=True)
class Tail:
    """Toys' statistics, descending, with the probability of reaching each."""

    levels: Floats
    chances: Floats
    last: int  # the toy at which their reach ends

    @classmethod
    def of(cls, levels: Floats, weights: Floats) -> Self:
        order = np.argsort(-levels, kind="stable")
        sums, squares = weights[order].cumsum(), (weights[order] ** 2).cumsum()
        enough = sums**2 > (min(max(HITS, HIT_SHARE * len(levels)), len(levels) // 4) - 0.5) * squares
        return cls(levels[order], sums / sums[-1], int(enough.argmax()))

    def beyond(self, level: float) -> bool:
        return bool(level > self.levels[self.last])

    def log_chance(self, level: float, offset: float, dof: int) -> float:
        """Past the toys' reach, the tail falls as that of a χ² of `level` + `offset`."""
        if not self.beyond(level):
            return math.log(self.chances[(self.levels >= level).sum() - 1])
        reach = float(self.levels[self.last])
        fall = chi2_log_tail(level + offset, dof) - chi2_log_tail(reach + offset, dof)
        return math.log(max(self.chances[self.last], SMALLEST_P)) + fall


def _opposed(pulls: Floats, total: float) -> Floats:
    """States (toy, 2, ·): two equal components, apart along the main axis of pulls (toy, direction, unit)."""
    axis = np.ones((len(pulls), 1)) if pulls.shape[1] == 1 else np.linalg.eigh(pulls @ pulls.mT)[1][..., -1]
    states = np.full((len(pulls), 2, 1 + pulls.shape[1]), -math.log(2))
    states[..., 1:] = axis[:, None] * np.array([[0.7], [-0.7]]) * math.sqrt(pulls.shape[2] / total)
    return states


def _heights(
    residuals: Floats,
    jacobian: Floats,
    rows: int,
    states: Floats,
    memberships: Memberships,
    shares: Floats | None = None,
) -> Floats:
    """ln L of each toy after a short climb from the best of its states (toy, start, 2, ·)."""
    toys, starts = states.shape[:2]
    problem = Problem.linear(residuals.repeat(starts, 0)[:, None], jacobian, rows)
    state = states.reshape(-1, *states.shape[2:])
    for _ in range(SCREENING):
        expected, state = step(problem, state, shares, memberships)
        shares = expected.shares
    best = np.nan_to_num(expected.log_likelihood, nan=-np.inf).reshape(toys, starts).argmax(1)
    best += starts * np.arange(toys)
    state, shares, heights = state[best], expected.shares[best], expected.log_likelihood[best]
    problem = Problem.linear(residuals[:, None], jacobian, rows)
    for _ in range(STEPS):
        expected, state = step(problem, state, shares, memberships)
        shares, heights = expected.shares, np.fmax(heights, expected.log_likelihood)
    return np.asarray(heights)


def _by_measurement(fitter: ByMeasurement, residuals: Floats, chi2: Floats) -> Floats:
    """The gains, from a component through each of the two worst rows and from two equal ones."""
    space, every = fitter.space, np.arange(len(residuals))[:, None]
    errors, jacobian = space.errors, space.tangent.at_centre[1]
    own, pulls = jacobian[:, : space.rows], errors.solve(residuals[:, : space.rows])
    left = np.maximum(errors.diagonal - (errors.solve(own) ** 2).sum(0) / space.rows, 1e-9)
    worst = np.argsort(-(pulls**2) / left, axis=1)[:, :2]
    lever, misses = own.T[worst], (pulls / left)[every, worst, None]
    states = np.zeros((len(residuals), 3, 2, 1 + len(own)))
    states[:, :2, :, 0] = np.log([1 - 1 / space.rows, 1 / space.rows])
    states[:, :2, 0, 1:] = errors.solve(own).T[worst] * misses / space.rows  # the fit without that row
    through = lever * misses / np.maximum(np.vecdot(lever, lever), 1e-300)[..., None]
    states[:, :2, 1, 1:] = states[:, :2, 0, 1:] - through
    states[:, 2] = _opposed(own * pulls[:, None], space.rows)
    return chi2 + 2 * _heights(residuals, jacobian, space.rows, states, fitter.rough(2, ALL_ASSIGNMENTS))


def _group_work(fitter: ByGroup) -> float:
    size, rows = len(fitter.space.basis), fitter.reduced.rows
    return rows * (3 + size + size**2 / 20) * (1 + fitter.shared * fitter.count / 2)


def _soft(fitter: ByGroup) -> bool:
    """With many parameters and few groups, memberships are all but certain and EM adds nothing."""
    return _group_work(fitter) * ENOUGH_TOYS < BUDGET or fitter.count > len(fitter.space.basis)


def _by_group(fitter: ByGroup, residuals: Floats) -> Floats:
    """The gains, less the criterion's price of what each frees."""
    reduced = fitter.reduced
    found = partitions.best_halves(reduced, residuals, fitter.penalty)
    if _soft(fitter):
        opposed = _opposed(reduced.gradients(residuals).T, fitter.space.rows)
        shares = np.stack([found.shares(), np.full_like(found.shares(), 0.5)], 1).reshape(
            -1, 2, reduced.count
        )
        memberships, own = reduced.memberships(), residuals[:, : reduced.rows]
        memberships.most = ALL_ASSIGNMENTS
        states, jacobian = np.stack([found.states(), opposed], 1), reduced.problem.at_centre[1]
        chi2 = np.vecdot(own, reduced.solve(own)) + (residuals[:, reduced.rows :] ** 2).sum(1)
        gains = chi2 + 2 * _heights(residuals, jacobian, reduced.rows, states, memberships, shares)
        found.gains = np.fmax(found.gains, gains)
    return found.merits(fitter.penalty) + fitter.penalty * fitter.space.single.free


class SplitTest:
    """The statistic is the most that any of these fitters, of one table, gains at K = 2 by the criterion.

    `extra` is the number of parameters that a second component of single measurements adds.
    """

    def __init__(self, fitters: list[Fitter], chosen: Fitter | None, extra: float) -> None:
        self.group = next((each for each in fitters if isinstance(each, ByGroup)), None)
        self.single = next((each for each in fitters if isinstance(each, ByMeasurement)), None)
        self.space, self.extra = fitters[0].space, extra
        if self.group and self.single and self.single is not chosen:
            self.single = self.single if self.single.step_work * ENOUGH_TOYS < BUDGET else None
        self.work = self.single.step_work if self.single else 0.0
        self.work += _group_work(self.group) if self.group and _soft(self.group) else 0.0
        self._form = self.group.reduced if self.group and not self.single else self.space.errors
        self._problem = self.group.reduced.problem if self.group and not self.single else self.space.tangent

    def _refitted(self, residuals: Floats) -> tuple[Floats, Floats]:
        """The residuals about each toy's own χ² fit, and its χ²."""
        jacobian, rows = self._problem.at_centre[1], self._problem.rows

        def solve(vectors: Floats) -> Floats:
            return np.hstack([self._form.solve(vectors[:, :rows]), vectors[:, rows:]])

        solved = solve(jacobian)
        inverse = np.linalg.pinv(solved @ jacobian.T, rcond=1e-10, hermitian=True)
        residuals = residuals - residuals @ solved.T @ inverse @ jacobian
        return residuals, np.vecdot(residuals, solve(residuals))

    def _statistics(self, residuals: Floats, chi2: Floats) -> Floats:
        found = np.full(len(residuals), -np.inf)
        with np.errstate(all="ignore"):
            if self.single:
                found = _by_measurement(self.single, residuals, chi2) - self.single.penalty * self.extra
            if self.group:
                reduced = self.group.reduced.of(residuals) if self.single else residuals
                found = np.fmax(found, _by_group(self.group, reduced))
        return np.asarray(np.nan_to_num(found, nan=-np.inf))

    def observed(self) -> float:
        """The data's statistic from the same short search as the toys get."""
        return float(self._statistics(*self._refitted(self._problem.at_centre[0][None]))[0])

    def affordable(self, share: float) -> int:
        """The number of toys, if this test has such a `share` of the budget."""
        if not self.work:
            return GROUP_TOYS
        large = min(max(LARGE_BUDGET / self.work, FEWEST_TOYS), ENOUGH_TOYS)
        return int(max(min(BUDGET / self.work, MOST_TOYS) * share, large))

    def tail(self, rng: np.random.Generator, count: int, gain: float) -> Tail:
        """Every other toy is widened until its χ² could hold `gain`, and weighted back."""
        rows, size = self._problem.rows, len(self._problem.at_centre[0])
        dof = max(size - self.space.dimension, 1)
        widening = 1 + min(max(gain, 0), FARTHEST * math.sqrt(dof)) / dof
        # In many dimensions a wider draw would share nothing with the true one.
        widening = widening if dof <= 30 else min(widening, 1 + 2 / math.sqrt(dof))
        levels, weights, width = [], [], max(int(BATCH / max(self.work, size / 4)) // 2 * 2, 2)
        for first in range(0, count, width):
            some = min(width, count - first)
            drawn = np.hstack([self._form.draw(rng, some), rng.standard_normal((some, size - rows))])
            drawn[1::2] *= math.sqrt(widening)
            residuals, chi2 = self._refitted(drawn)
            log_ratio = chi2 / 2 * (1 - 1 / widening) - dof / 2 * math.log(widening)
            weights.append(np.exp(-np.logaddexp(0, log_ratio)))
            levels.append(self._statistics(residuals, chi2))
        return Tail.of(np.concatenate(levels), np.concatenate(weights))

    @cached_property
    def _design(self) -> tuple[bytes, ...]:
        """All that the toys depend on. The covariance is known by what it does to a generic vector."""
        jacobian, rows = self._problem.at_centre[1], self._problem.rows
        settings = [self.extra, *(each.penalty if each else -1 for each in (self.single, self.group))]
        labels = self.group.labels if self.group else np.zeros(0)
        arrays = (jacobian, self._form.solve(np.cos(np.arange(rows))), labels, np.array(settings, float))
        return tuple(array.tobytes() for array in arrays)

    def __hash__(self) -> int:
        return hash(self._design)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SplitTest) and self._design == other._design


@lru_cache(maxsize=4)
def shared_tail(test: SplitTest) -> Tail:
    """For a study, whose experiments have the same toys if the model is linear."""
    count = test.affordable(1) if test.space.model.linear else ENOUGH_TOYS
    return test.tail(np.random.default_rng(SEED), count, 0.0)
