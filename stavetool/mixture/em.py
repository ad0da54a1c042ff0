"""Expectation–maximisation for a batch of mixtures, whatever it is that belongs to a component."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stavetool.mixture.memberships import Expected, Memberships
from stavetool.table import Floats

TOLERANCE = 1e-11  # at first; it widens, since only flat directions take many cycles
RIDGE = 1e-11  # of a component's curvature: what holds it still along a direction that no member sees


@dataclass(frozen=True)
class Problem:
    """Offsets (start, component, direction) → the residuals and Jacobian of `rows`, and of the controls."""

    residuals_at: Callable[[Floats], tuple[Floats, Floats]]
    rows: int
    constant: float = 0.0  # the χ² that no component changes
    confined: Callable[[Floats], Floats] = np.asarray
    size: int = 0  # the number of directions, if it is linear

    @classmethod
    def linear(
        cls,
        residuals: Floats,
        jacobian: Floats,
        rows: int,
        constant: float = 0.0,
        confined: Callable[[Floats], Floats] = np.asarray,
    ) -> Self:
        """`residuals` may be (start, 1, row), which gives each start its own data."""

        def at(offsets: Floats) -> tuple[Floats, Floats]:
            moves = np.dot(offsets.reshape(-1, len(jacobian)), jacobian).reshape(*offsets.shape[:2], -1)
            return residuals + moves, jacobian[None, None]

        return cls(at, rows, constant, confined, len(jacobian))

    @cached_property
    def at_centre(self) -> tuple[Floats, Floats]:
        """The residuals and the Jacobian of a linear one."""
        residuals, jacobian = self.residuals_at(np.zeros((1, 1, self.size)))
        return residuals[0, 0], jacobian[0, 0]


class Peak(NamedTuple):
    log_likelihood: float
    state: Floats
    shares: Floats


class Goal(NamedTuple):
    """A mixture that will not reach this level is not reported, so it is only fitted to this tolerance."""

    log_likelihood: float
    tolerance: float


ANY_HEIGHT = Goal(-np.inf, 0.0)


def ridges(curvature: Floats, size: int) -> Floats:
    """The diagonal that makes curvatures definite, each component's `size` directions by its own scale."""
    diagonal = np.diagonal(curvature, axis1=-2, axis2=-1)
    scale = np.abs(diagonal).reshape(*diagonal.shape[:-1], -1, size).sum(-1)
    return np.asarray(RIDGE * scale.repeat(size, -1) + 1e-100)


def newton_steps(curvature: Floats, gradient: Floats, size: int) -> Floats:
    """(batch, n, n) and (batch, n)."""
    if curvature.shape[-1] == 1:
        return np.asarray(gradient / (curvature[..., 0] + 1e-100))
    curvature = np.nan_to_num(curvature + ridges(curvature, size)[..., None] * np.eye(curvature.shape[-1]))
    if curvature.shape[-1] > 2:
        return np.asarray(np.linalg.solve(curvature, gradient[..., None])[..., 0], dtype=float)
    (a, b), (_, d), (first, second) = *curvature.T, gradient.T
    determinant = np.maximum(a * d - b * b, 1e-15 * a * d)
    return np.asarray(np.stack([d * first - b * second, a * second - b * first], -1) / determinant[:, None])


def expectation(problem: Problem, state: Floats, shares: Floats | None, memberships: Memberships) -> Expected:
    residuals, jacobian = problem.residuals_at(state[..., 1:])
    rows = problem.rows
    expected = memberships(residuals[..., :rows], jacobian[..., :rows], state[..., 0], shares)
    expected.log_likelihood -= problem.constant / 2
    if residuals.shape[2] > rows:  # every component answers to the control measurements
        controls, slopes = residuals[..., rows:], jacobian[..., rows:]
        expected.log_likelihood -= 0.5 * (controls * controls).sum((1, 2))
        expected.gradient = expected.gradient + np.vecdot(slopes, controls[:, :, None])
        repeats = expected.curvature.shape[-1] // slopes.shape[2]
        expected.curvature = expected.curvature + np.kron(np.eye(repeats), slopes[0, 0] @ slopes[0, 0].T)
    return expected


def step(
    problem: Problem, state: Floats, shares: Floats | None, memberships: Memberships
) -> tuple[Expected, Floats]:
    """One EM step. It returns the expectation at `state`, and the next state."""
    expected = expectation(problem, state, shares, memberships)
    size, gradient = expected.curvature.shape[-1], expected.gradient
    moves = newton_steps(
        expected.curvature.reshape(-1, size, size), gradient.reshape(-1, size), gradient.shape[-1]
    )
    following = np.empty_like(state)
    following[..., 0] = np.log(np.maximum(np.einsum("sku->sk", expected.shares), 1e-100))
    following[..., 0] -= np.log(expected.shares.shape[2])
    following[..., 1:] = problem.confined(state[..., 1:] - moves.reshape(gradient.shape))
    return expected, following


def climb(
    problem: Problem,
    state: Floats,
    memberships: Memberships,
    cycles: int = 150,
    keep: int = 1,
    start: Floats | None = None,
    goal: Goal = ANY_HEIGHT,
) -> list[Peak]:
    """Race the starts with SQUAREM (Varadhan and Roland, 2008) and return the best, distinct ones.

    `start` has their shares, where those are known.
    """
    here, first = step(problem, state, start, memberships)
    height, shares = np.nan_to_num(here.log_likelihood, nan=-np.inf), here.shares
    limit, finished, best = np.full(len(state), 4.0), [], -np.inf
    tolerance = TOLERANCE * max(problem.rows / 30, 1) ** 2
    for cycle in range(cycles):
        middle, second = step(problem, first, shares, memberships)
        move, bend = first - state, second - 2 * first + state
        length = np.sqrt((move * move).sum((1, 2)) / ((bend * bend).sum((1, 2)) + 1e-300))
        # An EM step of a nonlinear model can itself overshoot: then a limit below 1 shortens it.
        length = np.minimum(np.maximum(length, 1), limit)[:, None, None]
        trial = np.where(length >= 1, state + 2 * length * move + length**2 * bend, state + length * move)
        trial[..., 0] -= np.logaddexp.reduce(trial[..., 0], axis=1)[:, None]
        trial[..., 1:] = problem.confined(trial[..., 1:])
        there, onward = step(problem, trial, middle.shares, memberships)
        leapt = there.log_likelihood >= np.fmax(height, middle.log_likelihood) - 1e-13 * np.abs(height)
        stepped = ~leapt & (middle.log_likelihood > height)
        gain = (
            np.where(leapt, there.log_likelihood, np.where(stepped, middle.log_likelihood, height)) - height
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
            done |= (gain < goal.tolerance) & (height + 100 * gain < goal.log_likelihood)
        if done.any():
            finished += [
                Peak(float(height[walker]), state[walker], shares[walker].copy())
                for walker in np.flatnonzero(done)
            ]
            if done.all():
                break
            state, first, shares, height, limit = (a[~done] for a in (state, first, shares, height, limit))
    found: list[Peak] = []
    for peak in sorted(finished, key=lambda peak: -peak.log_likelihood):
        if len(found) < keep and (not found or peak.log_likelihood < found[-1].log_likelihood - 0.01):
            found.append(peak)
    return found


def expected_chi2(problem: Problem, state: Floats, shares: Floats, memberships: Memberships) -> float:
    """The χ² about the components: the slope of −2 ln L when every squared residual is scaled alike."""
    (residuals, jacobian), rows = problem.residuals_at(state[None, :, 1:]), problem.rows
    lower, upper = (
        memberships(residuals[..., :rows] * scale**0.5, jacobian[..., :rows], state[None, :, 0], shares[None])
        for scale in (1 - 1e-4, 1 + 1e-4)
    )
    slope = (lower.log_likelihood - upper.log_likelihood)[0] / 1e-4
    return float(slope + (residuals[..., rows:] ** 2).sum() + problem.constant)
