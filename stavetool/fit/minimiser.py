"""The minimiser: damped, reweighted Gauss–Newton steps on a batch of independent walkers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stavetool.fit.constraints import Held, multipliers, project
from stavetool.fit.steps import damped_step, kept_in_box
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, column_sizes, norms
from stavetool.model.covariance import SMALL_ARRAY
from stavetool.table import Flags, Floats, Indices

NONE_FREE = np.zeros(1, dtype=bool)  # as `free`: no parameter moves
RACE_MARGIN = 9.0  # in q: a minimum this far above the best may still add a piece to an interval
FAVOURITES = 2  # the first walkers of a race hold the user's start, and always run to the end
OVERTIME = 20  # steps past a race's deadline after which no walker goes on
NUMERICAL_NOISE = 1e-7  # in q: what numerical derivatives can resolve
MOST_DAMPING = 1e8  # a walker that needs more cannot move
GOOD_GAIN, POOR_GAIN = 0.5, 0.25  # the fall in q as a share of the promised one
MOST_KINKS = 12  # those that one walker remembers
KINK_RATIO = 0.6  # a step that meets this much less curvature than it has assumed has crossed none
KINK_STEPS, KINK_MEMORY = 150, 0.7  # how long kinks are learnt, and what a clear step leaves of them
STEADY_RATIO, REACHES, CONCAVE_REACH = 0.15, (0.2, 20.0), 4.0  # corrections to a step's length
AITKEN_RATES = (0.3, 0.95)  # of convergence: too fast to be worth a leap, and too slow to be trusted
STALL_STEPS, STALL_FALL = 20, 1e-4  # a profile point on its way to infinity is done when q falls no faster


@dataclass
class _Walkers:
    """The walkers that are still moving."""

    index: Indices
    here: Points
    solved: Floats
    free: Flags
    size: Floats  # of each Jacobian column, lately
    damping: Floats
    reach: Floats  # a factor on the next step
    kinks: Floats  # (walker, kink, parameter): stiffness learnt from steps across a kink
    last_change: Floats  # in the log inflations
    walled: Flags  # the last trial was where the model is not finite
    held: Held | None  # where any walker holds a function
    normals: Floats | None  # of the equations, if there are any


@dataclass
class _Step:
    theta: Floats
    inflation: Floats
    promised: Floats  # the fall in q
    remaining: Floats  # the fall that an undamped step would promise
    leaping: Flags


@dataclass
class _Race:
    leader: Points
    deadline: int
    iterations: int
    catch_up: int
    curved: bool

    def given_up(self, walkers: _Walkers, step: _Step, finished: Flags, iteration: int) -> Flags:
        """The walkers that are joining the best one, or have no prospect of coming near its q in time."""
        here, best = walkers.here, walkers.here.q.argmin()
        if here.q[best] <= self.leader.q[0] + 1e-9:
            self.leader = here.lowest()
            self.deadline = (
                min(iteration + self.catch_up, self.iterations) if finished[best] else self.iterations
            )
        behind = here.q - self.leader.q[0]
        near = norms((step.theta - self.leader.theta) @ self.leader.root[0].T) < 1
        if self.curved:  # a leader on its way to infinity has errors so large that all seems near
            near &= (step.theta * self.leader.theta >= 0).all(1)
        prospect = (self.deadline - iteration) * np.minimum(step.promised, 0.1 * step.remaining)
        hopeless = (behind - prospect > RACE_MARGIN) | (iteration > self.deadline + OVERTIME)
        behind[walkers.index < FAVOURITES] = 0
        return np.asarray((behind > 1e-9) & (hopeless | near & (step.remaining > behind - 1)))


def _keep(batch: Any, kept: Flags) -> Any:
    return type(batch)(*[None if array is None else array[kept] for array in vars(batch).values()])


def _propose(likelihood: Likelihood, walkers: _Walkers, may_leap: bool) -> _Step:
    model, here, free, normals = likelihood.model, walkers.here, walkers.free, walkers.normals
    box = model.box(here.theta) if model.bounded or model.has_kinks else None
    if box:
        gradient = here.gradient
        if normals is not None:
            gradient = gradient - (multipliers(model, here, normals, free)[:, None] @ normals)[:, 0]
        free = free & ~np.where(gradient > 0, here.theta <= box[0], here.theta >= box[1])
    root = np.concatenate([here.root, walkers.kinks], axis=1) if walkers.kinks.any() else here.root
    system = (root, here.residual, free / walkers.size, walkers.damping, normals)
    step, promised, remaining = damped_step(*system)
    theta = here.theta + step * walkers.reach[:, None]
    if box:
        theta, changed = kept_in_box(here.theta, theta, box, system)
        if changed.any():
            move = np.vecdot(here.root, (theta - here.theta)[:, None])
            promised = np.where(changed, np.maximum(-np.vecdot(move, 2 * here.residual + move), 0), promised)
    proposal = _Step(
        theta, here.inflation, promised, remaining * walkers.reach, np.zeros(len(theta), dtype=bool)
    )
    if likelihood.parts and likelihood.iterative:
        proposal.inflation = likelihood.next_inflation(here, walkers.solved, theta)
        change = np.log1p(proposal.inflation) - np.log1p(here.inflation)
        proposal.remaining += (change * change) @ likelihood.parts.weight
        if may_leap:  # to where inflations that close in geometrically are heading (Aitken)
            last = walkers.last_change
            rate = np.minimum(np.vecdot(change, last) / np.vecdot(last, last), AITKEN_RATES[1])
            proposal.leaping = rate > AITKEN_RATES[0]
            jump = np.clip(np.where(proposal.leaping, rate / (1 - rate), 0.0)[:, None] * change, -1, 1)
            proposal.inflation = np.maximum(np.expm1(np.log1p(proposal.inflation) + jump), 0)
        walkers.last_change = change
    return proposal


def _evaluate(
    likelihood: Likelihood, walkers: _Walkers, theta: Floats, inflation: Floats
) -> tuple[Points, Floats, Floats | None]:
    """The nearest points that meet the equations, with those equations' normals."""
    if walkers.normals is None:
        return *likelihood.evaluate(theta, inflation), None
    theta, normals, met = project(likelihood.model, walkers.held, theta, walkers.free / walkers.size)
    points, solved = likelihood.evaluate(theta, inflation)
    points.q[~met] = np.inf
    return points, solved, normals


def _learn_kinks(walkers: _Walkers, move: Floats, excess: Floats, kinked: Flags, better: Flags) -> None:
    """A minimum can lie on the kink of an asymmetric error. Damping would stall every direction there."""
    walkers.kinks[better & ~kinked] *= KINK_MEMORY
    if kinked.any():
        slot = norms(walkers.kinks / walkers.size[:, None]).argmin(1)[kinked]
        walkers.kinks[np.flatnonzero(kinked), slot] = (excess / np.sqrt(np.vecdot(move, excess))[:, None])[
            kinked
        ]


def _try(likelihood: Likelihood, walkers: _Walkers, step: _Step, noise: Floats, iteration: int) -> None:
    """Take the step where it goes downhill, and learn from it either way."""
    model, here = likelihood.model, walkers.here
    trial, solved, normals = _evaluate(likelihood, walkers, step.theta, step.inflation)
    if (
        likelihood.separable
        and normals is None
        and (here.q - trial.q < GOOD_GAIN * step.promised - noise).any()
    ):
        # Refitting the linear parameters brings a straight step back into a curved valley.
        scale = (walkers.free & model.linear_parameters & ~model.kinked) / column_sizes(trial.root)
        back = damped_step(trial.root, trial.residual, scale, 0 * walkers.damping)[0]
        trial, solved = likelihood.evaluate(
            np.clip(trial.theta + back, model.lower, model.upper), step.inflation
        )
    fall = here.q - trial.q
    better, walkers.walled = fall >= -noise, np.isinf(trial.q)
    move, bend = trial.theta - here.theta, trial.gradient - here.gradient
    if normals is not None and walkers.normals is not None:  # the equations' own curvature counts too
        bend -= (multipliers(model, trial, normals, walkers.free)[:, None] @ (normals - walkers.normals))[
            :, 0
        ]
        walkers.normals[better] = normals[better]
    assumed = np.vecdot(here.root, move[:, None])
    # The curvature that the step assumed, over the one it met.
    ratio = np.vecdot(assumed, assumed) / np.vecdot(move, bend)
    overshot = ~better & ~step.leaping & (walkers.reach == 1)
    if walkers.kinks.size:
        kinked = (ratio > 0) & (ratio < KINK_RATIO) & ~walkers.walled & (iteration < KINK_STEPS)
        _learn_kinks(
            walkers, move, (bend - (assumed[:, None] @ here.root)[:, 0]) * walkers.free, kinked, better
        )
        overshot &= ~kinked
    elif not likelihood.iterative:  # reweighted steps fall short by a steady factor
        trusted = better & (walkers.damping == 0) & (np.abs(ratio - 1) > STEADY_RATIO)
        reach = np.where(ratio > 0, np.minimum(np.maximum(ratio, REACHES[0]), REACHES[1]), CONCAVE_REACH)
        walkers.reach = np.where(trusted, reach, 1.0)
    if overshot.any() or walkers.damping.any():
        poor = (fall < POOR_GAIN * step.promised) & (step.promised > noise)
        softest = (np.diagonal(here.root / walkers.size[:, None], axis1=1, axis2=2) ** 2).min(1)
        raised = np.maximum(4 * walkers.damping, 0.1 * softest + 1e-18)
        walkers.damping = np.where(
            overshot, raised, walkers.damping * np.where(better, np.where(poor, 2, 0.2), 1)
        )
    if better.all():
        walkers.here, walkers.solved = trial, solved
    else:
        here[better], walkers.solved[better] = trial[better], solved[better]
    walkers.size = np.maximum(0.5 * walkers.size, column_sizes(walkers.here.root))


def _set_out(
    likelihood: Likelihood, theta: Floats, inflation: Floats, free: Flags, held: Held | None
) -> _Walkers:
    model, count, zeros = likelihood.model, len(theta), np.zeros(len(theta))
    theta = np.clip(theta, model.lower, model.upper) if model.bounded else theta.copy()
    here, solved = likelihood.evaluate(theta, inflation.copy())
    kinks = np.zeros(
        (count, min(model.size + 1, MOST_KINKS) if model.size > 1 and model.skewed else 0, model.size)
    )
    size, last_change, held = (
        column_sizes(here.root),
        0 * inflation,
        held if held and held.functions.any() else None,
    )
    walkers = _Walkers(
        np.arange(count),
        here,
        solved,
        free,
        size,
        zeros,
        zeros + 1,
        kinks,
        last_change,
        zeros > 0,
        held,
        None,
    )
    if model.relations or held:
        walkers.normals = here.normals
        walkers.here, walkers.solved, walkers.normals = _evaluate(
            likelihood, walkers, here.theta, here.inflation
        )
        walkers.size = column_sizes(walkers.here.root)
    return walkers


def _descend(
    likelihood: Likelihood, walkers: _Walkers, tolerance: float, iterations: int, catch_up: int | None
) -> Points:
    model, result, milestones = likelihood.model, None, np.zeros(len(walkers.index))
    race = (
        None
        if catch_up is None
        else _Race(walkers.here.lowest(), iterations, iterations, catch_up, model.curved)
    )
    profiling = walkers.held is not None or (model.curved and not walkers.free.all())
    floor = model.rounding**2 + NUMERICAL_NOISE * model.predictor.costly
    for iteration in range(iterations):
        step, here = _propose(likelihood, walkers, iteration % 3 == 2), walkers.here
        noise = 1e-14 * here.q + model.rounding * np.sqrt(np.abs(here.q)) + floor
        settled = step.remaining < tolerance + floor + (1e-15 if likelihood.iterative else 1e-28) * here.q
        # Where rounding or a kink hides what is left, no step can do better.
        stuck = (walkers.damping > MOST_DAMPING) | (walkers.damping > 0) & (step.remaining < 100 * noise)
        finished = settled | stuck | np.isinf(here.q) | (iteration == iterations - 1)
        if iteration % STALL_STEPS == 0 and profiling:
            if iteration:
                finished |= milestones[walkers.index] - here.q < STALL_FALL
            milestones[walkers.index] = here.q
        if race and iteration > 1:
            finished |= race.given_up(walkers, step, finished, iteration)
        if finished.any():
            here.converged = (settled | stuck & ~walkers.walled) & np.isfinite(here.q)
            # The last step is too small to need checking, unless it goes far along a flat valley.
            if model.curved or walkers.held:
                settled &= (np.abs(step.theta - here.theta) <= 0.01 * np.abs(here.theta)).all(1)
            here.theta[settled], here.q[settled] = step.theta[settled], (here.q - step.promised)[settled]
            if result is None:
                result = here
            else:
                result[walkers.index[finished]] = here[finished]
            if finished.all():
                break
            walkers, step, noise = _keep(walkers, ~finished), _keep(step, ~finished), noise[~finished]
        _try(likelihood, walkers, step, noise, iteration)
    assert result is not None
    return result


def descend(
    likelihood: Likelihood,
    theta: Floats,
    inflation: Floats | None = None,
    free: Flags | None = None,
    held: Held | None = None,
    *,
    tolerance: float = 1e-12,
    iterations: int = 1000,
    catch_up: int | None = None,
) -> Points:
    """Take each start to its local minimum over the `free` parameters, to `tolerance` in q.

    With `catch_up` the walkers race: once the best has converged, the others have that many steps left.
    """
    inflation = likelihood.uninflated(len(theta)) if inflation is None else inflation
    free = np.full(theta.shape, True if free is None else free)
    if held:
        fixed = held.parameters
        theta, free = np.where(fixed, held.values[:, None], theta), free & ~fixed
    width, done = max(1, int(SMALL_ARRAY / likelihood.cost / 2)), []
    with np.errstate(all="ignore"):
        for chunk in (slice(start, start + width) for start in range(0, len(theta), width)):
            walkers = _set_out(likelihood, theta[chunk], inflation[chunk], free[chunk], held and held[chunk])
            done.append(_descend(likelihood, walkers, tolerance, iterations, catch_up))
        found = done[0] if len(done) == 1 else Points.join(*done)
        # Far along an asymptote large terms cancel, and their rounding errors would fit the data's noise.
        if likelihood.model.curved and not likelihood.checks_roundoff:
            lost = (likelihood.model.roundoff(found.theta) > 1) & np.isfinite(found.q)
            if lost.any():
                again = (theta[lost], inflation[lost], free[lost], held and held[lost])
                found[lost] = descend(
                    likelihood.checking_roundoff(),
                    *again,
                    tolerance=tolerance,
                    iterations=min(iterations, 30),
                    catch_up=catch_up,
                )
    return found


def with_best_linear(likelihood: Likelihood, theta: Floats, free: Flags | bool = True) -> Points:
    """The points with only their linear parameters fitted. From 0, since any other start can overflow."""
    moving = likelihood.model.linear_parameters & free
    if likelihood.model.relations:  # which any parameter may have to help meet
        return descend(likelihood, theta, None, moving | free, iterations=2)
    return descend(likelihood, np.where(moving, 0.0, theta), None, moving, iterations=2)
