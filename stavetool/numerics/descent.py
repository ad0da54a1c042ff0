"""The one minimiser: damped, reweighted Gauss–Newton steps on a batch of independent lanes."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from stavetool.numerics.gamma_variance import GammaVariance
from stavetool.numerics.problem import Problem
from stavetool.numerics.root_form import SMALL_ARRAY, Precision
from stavetool.table import Flags, Floats, Indices

SINGULAR = 1e-14


@dataclass
class Points:
    """A batch of points. Near each, the objective is q + |root δ + pull|² − |pull|²."""

    theta: Floats
    strain: Floats
    q: Floats
    root: Floats
    pull: Floats
    converged: Flags

    def __len__(self) -> int:
        return len(self.q)

    def __getitem__(self, lanes: Indices | Flags | slice) -> Self:
        return type(self)(*(array[lanes] for array in vars(self).values()))

    def __setitem__(self, lanes: Indices | Flags, other: Self) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[lanes] = theirs

    @classmethod
    def join(cls, *batches: Self) -> Self:
        return cls(*(np.concatenate([getattr(b, field.name) for b in batches]) for field in fields(cls)))

    @property
    def gradient(self) -> Floats:
        """Half the objective's gradient."""
        return (self.pull[:, None] @ self.root)[:, 0]

    def spread(self) -> Floats:
        """S with S Sᵀ the parameters' covariance: (batch, parameter, direction)."""
        if self.root.shape[1:] == (1, 1):
            return 1 / np.maximum(np.abs(self.root), 1e-300)
        size = _column_sizes(self.root)
        _, values, vectors = np.linalg.svd(self.root / size[:, None])
        return np.asarray(vectors.mT / np.maximum(values, SINGULAR)[:, None] / size[:, :, None])


def norms(vectors: Floats) -> Floats:
    """Lengths along the last axis, also of vectors whose squares overflow."""
    return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0.0))


def _column_sizes(root: Floats) -> Floats:
    size = np.abs(root).max(1)
    return np.where(size > 0, size, 1.0)


def reduce_rows(precision: Precision, residuals: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
    """The square system (root, pull) of a generalised least-squares step.

    It goes through a QR factorisation, because the normal equations fail for a polynomial in the year.
    """
    count = jacobian.shape[1]
    if not precision.panels:
        weight = 1 / np.sqrt(precision.variance)
        stacked = np.empty((len(residuals), count + 1, residuals.shape[1]))
        stacked[:, :count], stacked[:, count] = jacobian * weight[:, None], residuals * weight
        triangle = np.linalg.qr(stacked.mT, mode="r")
        return triangle[:, :count, :count], triangle[:, :count, count]
    basis, triangle = np.linalg.qr(jacobian.mT)
    solved = precision.solve(basis.mT)
    values, vectors = np.linalg.eigh(np.nan_to_num(solved @ basis))
    values = np.sqrt(np.maximum(values, 1e-30))[:, :, None]
    root = (values * vectors.mT) @ triangle
    pull = (vectors.mT @ (solved @ residuals[:, :, None]) / values)[:, :, 0]
    return np.broadcast_to(root, (len(pull), *root.shape[1:])).copy(), pull


class Likelihood:
    """−2 ln L of a problem: Gaussian, or with its errors on errors. `extra` is added to the variances."""

    def __init__(self, problem: Problem, uncertain: bool = False, extra: Floats | None = None) -> None:
        self.problem, self.extra = problem, extra
        covariance = problem.covariance
        self.parts = GammaVariance(covariance, extra is None) if uncertain and len(covariance.nu) else None
        self.iterative = self.parts is not None and not self.parts.exact
        self.quadratic = problem.linear and self.parts is None
        self.strain_count = len(covariance.nu) if self.parts else 0
        self._precision = None if self.parts else covariance.inverse(extra=extra)
        solve = covariance.cost if self.parts else len(covariance)
        self.cost = solve * (1 + len(problem.names) / 2) * (1 if problem.model is None else 2)

    def scales(self, strain: Floats) -> Floats | None:
        return None if self.parts is None else self.parts.rest * (1 + strain)

    def precision(self, strain: Floats) -> Precision:
        return self._precision or self.problem.covariance.inverse(self.scales(strain), self.extra)

    def unstrained(self, lanes: int) -> Floats:
        return np.zeros((lanes, self.strain_count))

    def evaluate(self, theta: Floats, strain: Floats) -> tuple[Points, Floats]:
        """The points, and C⁻¹ times their residuals and (where strains are iterated) their Jacobian."""
        residuals, jacobian = self.problem.residuals(theta)
        usable = np.abs(residuals).max(1) < 1e45
        if not self.problem.linear or self.problem.model is not None:
            usable &= np.isfinite(jacobian.sum((1, 2)))
        if not usable.all():
            residuals = np.where(usable[:, None], residuals, 0.0)
            jacobian = np.where(usable[:, None, None], jacobian, 0.0)
        if self.parts and self.parts.exact:
            strain = self.parts.best_strain(residuals, self.parts.rest)
        precision, vectors = self.precision(strain), residuals[:, None]
        if self.iterative:
            vectors = np.concatenate(
                [vectors, np.broadcast_to(jacobian, (len(theta), *jacobian.shape[1:]))], 1
            )
        solved = precision.solve(vectors)
        q = np.vecdot(residuals, solved[:, 0])
        if self.parts:
            q += self.parts.penalty(strain)
        q[~usable | np.isnan(q)] = np.inf
        root, pull = reduce_rows(precision, residuals, jacobian)
        return Points(theta, strain, q, root, pull, np.zeros(len(q), dtype=bool)), solved

    def restrain(self, strain: Floats, pulls: Floats) -> Floats:
        assert self.parts is not None
        return self.parts.next_strain(pulls, self.parts.rest * (1 + strain), self.parts.rest)


def _steps(points: Points, free: Flags, size: Floats, damping: Floats) -> tuple[Floats, Floats, Floats]:
    """The damped step, the fall in q that it promises, and the fall that an undamped one would."""
    system = points.root * (free / size)[:, None]
    if system.shape[1:] == (1, 1):
        values, along, vectors = np.abs(system[:, 0]), points.pull * np.sign(system[:, 0]), None
    else:
        left, values, vectors = np.linalg.svd(system)
        along = (points.pull[:, None] @ left)[:, 0]
    seen = values > SINGULAR * values[:, :1]
    along, values = along * seen, np.where(seen, values, 1.0)
    share = values * values / (values * values + damping[:, None])
    step = -share * along / values
    if vectors is not None:
        step = (step[:, None] @ vectors)[:, 0]
    along *= along
    return step * free / size, np.vecdot(along, share * (2 - share)), along.sum(1)


def descend(
    likelihood: Likelihood,
    theta: Floats,
    strain: Floats | None = None,
    free: Flags | None = None,
    *,
    tolerance: float = 1e-12,
    iterations: int = 1000,
    race: float | None = None,
) -> Points:
    """Take each lane to its local minimum over the `free` parameters, to `tolerance` in q.

    With `race`, a lane is given up once it has no prospect of coming within that much of the best one.
    """
    strain = likelihood.unstrained(len(theta)) if strain is None else strain
    free = np.broadcast_to(True if free is None else free, theta.shape)
    width = max(1, int(SMALL_ARRAY / likelihood.cost / 2))
    chunks = [slice(start, start + width) for start in range(0, len(theta), width)]
    with np.errstate(all="ignore"):
        done = [
            _descend(likelihood, theta[c], strain[c], free[c], tolerance, iterations, race) for c in chunks
        ]
    return done[0] if len(done) == 1 else Points.join(*done)


def _descend(
    likelihood: Likelihood,
    theta: Floats,
    strain: Floats,
    free: Flags,
    tolerance: float,
    iterations: int,
    race: float | None,
) -> Points:
    problem = likelihood.problem
    here, solved = likelihood.evaluate(np.clip(theta, problem.lower, problem.upper), strain.copy())
    result, lanes = here[np.arange(len(here))], np.arange(len(here))
    size = _column_sizes(here.root)
    damping, reach = np.zeros(len(here)), np.ones(len(here))
    last_change, leader = np.zeros_like(here.strain), np.inf
    for iteration in range(iterations):
        movable = free
        if problem.bounded:
            gradient = here.gradient
            held = (here.theta <= problem.lower) & (gradient > 0) | (here.theta >= problem.upper) & (
                gradient < 0
            )
            movable = free & ~held
        size = np.maximum(0.5 * size, _column_sizes(here.root))
        step, promised, remaining = _steps(here, movable, size, damping)
        step *= reach[:, None]
        target = here.theta + step
        if problem.bounded:
            target = np.clip(target, problem.lower, problem.upper)
            step = target - here.theta
        strain, leaping = here.strain, np.zeros(len(here), dtype=bool)
        if likelihood.iterative:
            strain = likelihood.restrain(here.strain, solved[:, 0] + (step[:, None] @ solved[:, 1:])[:, 0])
            change = np.log1p(strain) - np.log1p(here.strain)
            remaining = remaining + _strain_gain(likelihood, change)
            if iteration % 3 == 2:
                strain, leaping = _leap(strain, change, last_change)
            last_change = change

        noise = 1e-14 * here.q + problem.rounding * (np.sqrt(np.abs(here.q)) + problem.rounding)
        settled = remaining * reach < tolerance + problem.rounding**2 + 1e-28 * here.q
        # Where rounding or a kink in an asymmetric error hides what is left, no step can do better.
        stuck = (damping > 1e8) | (damping > 0) & (remaining < 100 * noise)
        finished = settled | stuck | ~np.isfinite(here.q)
        if race is not None and iteration > 1:
            leader = min(leader, here.q.min())
            finished |= (
                here.q - (iterations - iteration) * np.minimum(promised, 0.03 * remaining) > leader + race
            )
        if finished.any() or iteration == iterations - 1:
            finished |= iteration == iterations - 1
            ended = here[finished]
            ended.converged = ((settled | stuck) & np.isfinite(here.q))[finished]
            # The last step is too small to need checking.
            ended.theta[settled[finished]] = target[settled]
            ended.q[settled[finished]] -= promised[settled]
            result[lanes[finished]] = ended
            if finished.all():
                break
            here, going = here[~finished], ~finished
            state = (lanes, free, solved, size, damping, reach, last_change, leaping)
            lanes, free, solved, size, damping, reach, last_change, leaping = (a[going] for a in state)
            step, target, strain, promised, noise = (
                a[going] for a in (step, target, strain, promised, noise)
            )

        trial, trial_solved = likelihood.evaluate(target, strain)
        better = trial.q <= here.q + noise
        plain = ~leaping & (reach == 1)
        poor = (here.q - trial.q < 0.25 * promised) & (promised > noise)
        damping = np.where(better, np.where(poor, damping * 2, damping / 5), damping)
        damping = np.where(~better & plain, np.maximum(4 * damping, 1e-4 * _softest(here, size)), damping)
        reach = _next_reach(here, trial, step, better & (damping == 0)) if not likelihood.iterative else reach
        if better.all():
            here, solved = trial, trial_solved
        else:
            here[better], solved[better] = trial[better], trial_solved[better]
    return result


def _softest(points: Points, size: Floats) -> Floats:
    """About the least curvature, which is where damping starts to act."""
    return np.asarray(1e3 * (np.diagonal(points.root / size[:, None], axis1=1, axis2=2) ** 2).min(1) + 1e-14)


def _next_reach(here: Points, trial: Points, step: Floats, trusted: Flags) -> Floats:
    """A secant's correction to the step length: reweighted steps fall short by a steady factor."""
    assumed = (here.root @ step[:, :, None])[:, :, 0]
    ratio = np.vecdot(assumed, assumed) / np.vecdot(step, trial.gradient - here.gradient)
    ratio = np.where(ratio > 0, np.clip(ratio, 0.2, 20), 4.0)
    return np.where(trusted & (np.abs(ratio - 1) > 0.15), ratio, 1.0)


def _strain_gain(likelihood: Likelihood, change: Floats) -> Floats:
    assert likelihood.parts is not None
    return np.asarray((change * change) @ likelihood.parts.weight)


def _leap(strain: Floats, change: Floats, last_change: Floats) -> tuple[Floats, Flags]:
    """Jump to where strains that close in geometrically are heading (Aitken)."""
    rate = np.vecdot(change, last_change) / np.vecdot(last_change, last_change)
    leaping = rate > 0.3
    ahead = np.where(leaping, np.minimum(rate, 0.95) / (1 - np.minimum(rate, 0.95)), 0.0)
    jump = np.clip(ahead[:, None] * change, -1, 1)
    return np.maximum(np.expm1(np.log1p(strain) + jump), 0), leaping
