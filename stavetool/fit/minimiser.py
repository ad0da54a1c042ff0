"""The minimiser: damped, reweighted Gauss–Newton steps on a batch of independent lanes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stavetool.likelihood.objective import SINGULAR, Likelihood, Points, column_sizes, norms
from stavetool.model.covariance import SMALL_ARRAY
from stavetool.table import Flags, Floats, Indices

RACE_MARGIN = 9.0  # in q: a minimum this far above the best may still add a piece to an interval
FAVOURITES = 2  # the first lanes of a race hold the user's start, and always run to the end
HELD = np.zeros(1, dtype=bool)  # as `free`: no parameter moves


@dataclass
class _Lanes:
    """The lanes that are still moving."""

    index: Indices
    here: Points
    solved: Floats
    free: Flags
    size: Floats  # of each Jacobian column, lately
    damping: Floats
    reach: Floats  # a factor on the next step
    creases: Floats  # (lane, crease, parameter): stiffness learnt from steps across a kink
    last_change: Floats  # in the log strains
    walled: Flags  # the last trial was where the model is not finite


@dataclass
class _Step:
    theta: Floats
    strain: Floats
    promised: Floats  # the fall in q
    remaining: Floats  # the fall that an undamped step would promise
    leaping: Flags


@dataclass
class _Race:
    leader: Points
    deadline: int
    iterations: int
    grace: int
    curved: bool

    def given_up(self, lanes: _Lanes, step: _Step, finished: Flags, iteration: int) -> Flags:
        """The lanes that are joining the best one, or have no prospect of coming near its q in time."""
        here, best = lanes.here, lanes.here.q.argmin()
        if here.q[best] <= self.leader.q[0] + 1e-9:
            self.leader = here.lowest()
            self.deadline = (
                min(iteration + self.grace, self.iterations) if finished[best] else self.iterations
            )
        behind = here.q - self.leader.q[0]
        near = norms((step.theta - self.leader.theta) @ self.leader.root[0].T) < 1
        if self.curved:  # a leader on its way to infinity has errors so large that all seems near
            near &= (step.theta * self.leader.theta >= 0).all(1)
        prospect = (self.deadline - iteration) * np.minimum(step.promised, 0.1 * step.remaining)
        hopeless = (behind - prospect > RACE_MARGIN) | (iteration > self.deadline + 20)
        behind[lanes.index < FAVOURITES] = 0
        return np.asarray((behind > 1e-9) & (hopeless | near & (step.remaining > behind - 1)))


def _keep(batch: Any, lanes: Flags) -> Any:
    return type(batch)(*(array[lanes] for array in vars(batch).values()))


def _solve(system: Floats, pull: Floats, damping: Floats) -> tuple[Floats, Floats, Floats]:
    """The damped least-squares step, the fall that it promises, and the fall without damping."""
    if system.shape[1:] == (1, 1):
        values, along, vectors = np.abs(system[:, 0]), pull * np.sign(system[:, 0]), None
    else:
        left, values, vectors = np.linalg.svd(system, full_matrices=False)
        along = (pull[:, None] @ left[:, : pull.shape[1]])[:, 0]
    along = along * (values > SINGULAR * values[:, :1])
    values = values + 1e-100
    share = 1 / (1 + damping[:, None] / (values * values))
    step = -share * along / values
    along *= along
    step = step if vectors is None else (step[:, None] @ vectors)[:, 0]
    return step, np.vecdot(along, share * (2 - share)), along.sum(1)


def _propose(likelihood: Likelihood, lanes: _Lanes, may_leap: bool) -> _Step:
    problem, here, free = likelihood.problem, lanes.here, lanes.free
    if problem.bounded:
        gradient = here.gradient
        free = free & ~np.where(gradient > 0, here.theta <= problem.lower, here.theta >= problem.upper)
    scale = free / lanes.size
    root = np.concatenate([here.root, lanes.creases], axis=1) if lanes.creases.size else here.root
    step, promised, remaining = _solve(root * scale[:, None], here.pull, lanes.damping)
    theta = here.theta + step * scale * lanes.reach[:, None]
    if problem.bounded:
        theta = np.clip(theta, problem.lower, problem.upper)
    proposal = _Step(theta, here.strain, promised, remaining * lanes.reach, np.zeros(len(theta), dtype=bool))
    if likelihood.parts and likelihood.iterative:
        pulls = lanes.solved[:, 0] + ((theta - here.theta)[:, None] @ lanes.solved[:, 1:])[:, 0]
        proposal.strain = likelihood.restrain(here.strain, pulls)
        change = np.log1p(proposal.strain) - np.log1p(here.strain)
        proposal.remaining += (change * change) @ likelihood.parts.weight
        if may_leap:  # to where strains that close in geometrically are heading (Aitken)
            rate = np.minimum(
                np.vecdot(change, lanes.last_change) / np.vecdot(lanes.last_change, lanes.last_change), 0.95
            )
            proposal.leaping = rate > 0.3
            jump = np.clip(np.where(proposal.leaping, rate / (1 - rate), 0.0)[:, None] * change, -1, 1)
            proposal.strain = np.maximum(np.expm1(np.log1p(proposal.strain) + jump), 0)
        lanes.last_change = change
    return proposal


def _try(likelihood: Likelihood, lanes: _Lanes, step: _Step, noise: Floats, iteration: int) -> None:
    """Take the step where it goes downhill, and learn from it either way."""
    here = lanes.here
    trial, solved = likelihood.evaluate(step.theta, step.strain)
    if likelihood.separable and (here.q - trial.q < 0.5 * step.promised - noise).any():
        # Refitting the linear parameters brings a straight step back into a curved valley.
        scale = (lanes.free & likelihood.problem.linear_parameters) / column_sizes(trial.root)
        back = _solve(trial.root * scale[:, None], trial.pull, 0 * lanes.damping)[0] * scale
        step.theta = np.clip(step.theta + back, likelihood.problem.lower, likelihood.problem.upper)
        trial, solved = likelihood.evaluate(step.theta, step.strain)
    fall = here.q - trial.q
    better, lanes.walled = fall >= -noise, np.isinf(trial.q)
    move, bend = step.theta - here.theta, trial.gradient - here.gradient
    assumed = np.vecdot(here.root, move[:, None])
    # The curvature that the step assumed, over the one it met.
    ratio = np.vecdot(assumed, assumed) / np.vecdot(move, bend)
    overshot = ~better & ~step.leaping & (lanes.reach == 1)
    if lanes.creases.size:
        # A minimum can lie on the kink of an asymmetric error. Damping would stall every direction there.
        excess = (bend - (assumed[:, None] @ here.root)[:, 0]) * lanes.free
        kinked = (ratio > 0) & (ratio < 0.6) & ~lanes.walled & (iteration < 150)
        lanes.creases[better & ~kinked] *= 0.7
        slot = norms(lanes.creases / lanes.size[:, None]).argmin(1)[kinked]
        lanes.creases[np.flatnonzero(kinked), slot] = (excess / np.sqrt(np.vecdot(move, excess))[:, None])[
            kinked
        ]
        overshot &= ~kinked
    elif not likelihood.iterative:  # reweighted steps fall short by a steady factor
        trusted = better & (lanes.damping == 0) & (np.abs(ratio - 1) > 0.15)
        lanes.reach = np.where(trusted, np.where(ratio > 0, np.minimum(np.maximum(ratio, 0.2), 20), 4.0), 1.0)
    if overshot.any() or lanes.damping.any():
        poor = (fall < 0.25 * step.promised) & (step.promised > noise)
        softest = (np.diagonal(here.root / lanes.size[:, None], axis1=1, axis2=2) ** 2).min(1)
        raised = np.maximum(4 * lanes.damping, 0.1 * softest + 1e-18)
        lanes.damping = np.where(
            overshot, raised, lanes.damping * np.where(better, np.where(poor, 2, 0.2), 1)
        )
    if better.all():
        lanes.here, lanes.solved = trial, solved
    else:
        here[better], lanes.solved[better] = trial[better], solved[better]
    lanes.size = np.maximum(0.5 * lanes.size, column_sizes(lanes.here.root))


def _descend(
    likelihood: Likelihood,
    theta: Floats,
    strain: Floats,
    free: Flags,
    tolerance: float,
    iterations: int,
    grace: int | None,
) -> Points:
    problem, count = likelihood.problem, len(theta)
    theta = np.clip(theta, problem.lower, problem.upper) if problem.bounded else theta.copy()
    here, solved = likelihood.evaluate(theta, strain.copy())
    size, index, zeros = theta.shape[1], np.arange(count), np.zeros(count)
    creases = np.zeros((count, size + 1 if size > 1 and not problem.symmetric else 0, size))
    lanes = _Lanes(
        index, here, solved, free, column_sizes(here.root), zeros, zeros + 1, creases, 0 * strain, zeros > 0
    )
    result: Points | None = None
    milestones = np.zeros(count)
    race = None if grace is None else _Race(here.lowest(), iterations, iterations, grace, problem.curved)
    for iteration in range(iterations):
        step, here = _propose(likelihood, lanes, iteration % 3 == 2), lanes.here
        noise = 1e-14 * here.q + problem.rounding * (np.sqrt(np.abs(here.q)) + problem.rounding)
        settled = (
            step.remaining
            < tolerance + problem.rounding**2 + (1e-15 if likelihood.iterative else 1e-28) * here.q
        )
        # Where rounding or a kink hides what is left, no step can do better.
        stuck = (lanes.damping > 1e8) | (lanes.damping > 0) & (step.remaining < 100 * noise)
        finished = settled | stuck | np.isinf(here.q) | (iteration == iterations - 1)
        if iteration % 20 == 0 and problem.curved and not free.all():
            # A point of a profile may lie at infinity, and then only its height matters.
            if iteration:
                finished |= milestones[lanes.index] - here.q < 1e-4
            milestones[lanes.index] = here.q
        if race and iteration > 1:
            finished |= race.given_up(lanes, step, finished, iteration)
        if finished.any():
            here.converged = (settled | stuck & ~lanes.walled) & np.isfinite(here.q)
            # The last step is too small to need checking, unless it goes far along a flat valley.
            if problem.curved:
                settled &= (np.abs(step.theta - here.theta) <= 0.01 * np.abs(here.theta)).all(1)
            here.theta[settled], here.q[settled] = step.theta[settled], (here.q - step.promised)[settled]
            if result is None:
                result = here
            else:
                result[lanes.index[finished]] = here[finished]
            if finished.all():
                break
            lanes, step, noise = _keep(lanes, ~finished), _keep(step, ~finished), noise[~finished]
        _try(likelihood, lanes, step, noise, iteration)
    assert result is not None
    return result


def descend(
    likelihood: Likelihood,
    theta: Floats,
    strain: Floats | None = None,
    free: Flags | None = None,
    *,
    tolerance: float = 1e-12,
    iterations: int = 1000,
    grace: int | None = None,
) -> Points:
    """Take each lane to its local minimum over the `free` parameters, to `tolerance` in q.

    With `grace` the lanes race: once the best has converged, the others have that many steps to catch up.
    """
    strain = likelihood.unstrained(len(theta)) if strain is None else strain
    free = np.full(theta.shape, True if free is None else free)
    width = max(1, int(SMALL_ARRAY / likelihood.cost / 2))
    chunks = [slice(start, start + width) for start in range(0, len(theta), width)]
    with np.errstate(all="ignore"):
        done = [
            _descend(likelihood, theta[c], strain[c], free[c], tolerance, iterations, grace) for c in chunks
        ]
        found = done[0] if len(done) == 1 else Points.join(*done)
        # Far along an asymptote large terms cancel, and their rounding errors would fit the data's noise.
        if likelihood.problem.curved and not likelihood.walls_off_blur:
            lost = (likelihood.problem.blur(found.theta) > 1) & np.isfinite(found.q)
            if lost.any():
                again = (theta[lost], strain[lost], free[lost])
                found[lost] = descend(
                    likelihood.wary(),
                    *again,
                    tolerance=tolerance,
                    iterations=min(iterations, 30),
                    grace=grace,
                )
    return found


def with_best_linear(likelihood: Likelihood, theta: Floats, free: Flags | bool = True) -> Points:
    """The points with only their linear parameters fitted. From 0, since any other start can overflow."""
    moving = likelihood.problem.linear_parameters & free
    return descend(likelihood, np.where(moving, 0.0, theta), None, moving, iterations=2)
