"""The profile likelihood: the best fit with a parameter, or any function of them, held at a value."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stavetool.fit import starts
from stavetool.fit.constraints import Held, equations, multipliers
from stavetool.fit.curve_starts import half_turns
from stavetool.fit.minima import affordable
from stavetool.fit.minimiser import descend, with_best_linear
from stavetool.fit.reduced import Reduced
from stavetool.fit.search import settle
from stavetool.fit.stretches import restretched, unrivalled
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.quantities import Quantities
from stavetool.table import Floats, Indices

TOLERANCE, ITERATIONS = 1e-8, 300
NO_GAIN = 1e-5  # in q
MOST_BRANCHES = 8
STARTS_PER_POINT = 24
LINEAR_MISS = (
    0.3  # a function that misses its linear prediction by this share of the move has left the valley
)


@dataclass(frozen=True)
class Profile:
    """`indices` choose among the `quantities`, and `values` say where each is held."""

    likelihood: Likelihood
    minima: Points
    quantities: Quantities
    searched: set[str] = field(default_factory=set)  # the points that have no lower branch

    @property
    def curved(self) -> bool:
        return self.likelihood.model.curved or not self.quantities.linear

    @property
    def quadratic(self) -> bool:
        return self.likelihood.quadratic and self.quantities.linear and not self.likelihood.model.bounded

    @cached_property
    def half_turns(self) -> Floats:
        """For each parameter, the change that shifts a wave by half a turn; 0 if it is no phase."""
        return np.asarray(half_turns(self.likelihood.model, self.minima.theta[:1])[0])

    def local(self, points: Points, indices: Indices) -> tuple[Floats, Floats, Floats]:
        """One quantity at each point: its value, its Gaussian error, and how θ moves per unit of it."""
        values, gradients = self.quantities.pick(points.theta, indices)
        spread = self.likelihood.spread[None] if isinstance(self.likelihood, Reduced) else points.spread()
        along = (np.nan_to_num(gradients)[:, None] @ spread)[:, 0]
        errors = norms(along)
        safe = np.where(errors > 0, errors, np.inf)[:, None]
        return values, errors, np.vecdot(spread, (along / safe)[:, None]) / safe

    def slopes(self, points: Points, indices: Indices) -> Floats:
        """The derivative of the profile at these points of it."""
        model, every = self.likelihood.model, np.arange(len(points))
        held = Held(self.quantities, indices, np.zeros(len(points)))
        gradient, taken = points.gradient, np.zeros((len(points), 1))
        if model.relations or held.functions.any():
            normals = np.nan_to_num(equations(model, held, points.theta)[1])
            taken = multipliers(model, points, normals, ~held.parameters)
            gradient = gradient - (taken[:, None] @ normals)[:, 0]
        return 2 * np.where(held.functions, taken[:, -1], gradient[every, indices * ~held.functions])

    def follow(self, origins: Points, indices: Indices, values: Floats) -> Points:
        """The profile at these values, on the branch that each origin lies on."""
        held = Held(self.quantities, indices, values)
        if not isinstance(self.likelihood, Reduced):
            return self._follow(origins, held)
        found = self.likelihood.settle(origins.theta, origins.inflation, held)
        if len(left := np.flatnonzero(~found.converged)):
            found[left] = self._follow(origins[left], held[left])
        return found

    def _follow(self, origins: Points, held: Held) -> Points:
        likelihood = self.likelihood
        theta, alone = origins.theta, likelihood.model.size == 1 and not held.functions.any()
        if not alone:
            with np.errstate(all="ignore"):
                theta = self._guess(origins, held)
        found = descend(
            likelihood, theta, origins.inflation, None, held, tolerance=TOLERANCE, iterations=ITERATIONS
        )
        if not alone and len(lost := np.flatnonzero(~np.isfinite(found.q))):
            held, theta = held[lost], origins.theta[lost]
            if likelihood.separable and not held.functions.any():
                theta = np.where(held.parameters, held.values[:, None], theta)
                theta = with_best_linear(likelihood, theta, ~held.parameters).theta
            found[lost] = descend(
                likelihood,
                theta,
                origins.inflation[lost],
                None,
                held,
                tolerance=TOLERANCE,
                iterations=ITERATIONS,
            )
        return found

    def _guess(self, origins: Points, held: Held) -> Floats:
        """Each origin moved to its value, with the other parameters following as their correlation says."""
        own, _, response = self.local(origins, held.indices)
        theta, model = origins.theta + response * (held.values - own)[:, None], self.likelihood.model
        far = np.zeros(len(theta), dtype=bool)
        if model.curved:
            phases = self.half_turns > 0  # which have no scale, and would land on an equal curve
            near = (np.abs(theta / origins.theta - 1.25) < 0.75) | phases
            far |= ~near[:, : model.count].all(1) & ~held.functions & ~(held.parameters & phases).any(1)
        if held.functions.any():
            reached = self.quantities.pick(theta, held.indices)[0]
            far |= (
                ~(np.abs(reached - held.values) <= LINEAR_MISS * np.abs(held.values - own)) & held.functions
            )
        if len(rows := np.flatnonzero(far)):
            # Along an asymptote, and beyond it, the others follow a parameter as powers of it.
            powers = (
                np.clip(np.nan_to_num(response * own[:, None] / origins.theta), -3, 3)
                * ~held.functions[:, None]
            )
            whole, ratio = powers.round(), (held.values / own)[:, None]
            scaled = (
                origins.theta
                * np.abs(ratio) ** np.where(np.abs(powers - whole) < 0.1, whole, powers)
                * np.sign(ratio) ** whole
            )
            scaled, both = np.where(self.half_turns > 0, theta, scaled), np.append(rows, rows)
            guesses = np.vstack([theta[rows], scaled[rows]])
            tried = descend(self.likelihood, guesses, origins.inflation[both], None, held[both], iterations=3)
            theta[rows] = tried.theta[tried.q.reshape(2, -1).argmin(0) * len(rows) + np.arange(len(rows))]
        return np.asarray(theta)

    def at(self, indices: Indices, values: Floats, branches: Points | None = None) -> Points:
        """The profile at these values, as the lowest of the branches through the minima."""
        branches = branches or self.minima
        single = self.likelihood.model.size == 1 and not self.likelihood.iterative and not indices.any()
        count = 1 if single else min(len(branches), MOST_BRANCHES)
        origins = branches[np.tile(np.arange(count), len(values))]
        found = self.follow(origins, indices.repeat(count), values.repeat(count))
        return found[found.q.reshape(-1, count).argmin(1) + count * np.arange(len(values))]

    def deepest(self, points: Points, indices: Indices) -> Points:
        """Points of the profile after a search for branches that lie lower still."""
        likelihood, model = self.likelihood, self.likelihood.model
        bumpy = not likelihood.smooth
        if not likelihood.iterative and (model.size == 1 or (not bumpy and len(self.minima) == 1)):
            return points
        values, gradients = self.quantities.pick(points.theta, indices)
        best, held = points[np.arange(len(points))], Held(self.quantities, indices, values)
        if len(self.minima) > 1 or likelihood.parts:
            other = self.at(indices, values)
            best[other.q < best.q] = other[other.q < best.q]
        if not bumpy:
            return best
        # Intervals are walked again whenever a threshold changes, and most of their ends stay put.
        names = [self.quantities.names[index] for index in indices]
        keys = [f"{name} {value:.9g} {q:.9g}" for name, value, q in zip(names, values, best.q, strict=True)]
        if len(new := np.flatnonzero([key not in self.searched for key in keys])):
            found = self._searched(best[new], held[new], gradients[new])
            self.searched.update(keys[index] for index in new[found.q > best.q[new] - NO_GAIN])
            best[new] = found
        return best

    def _searched(self, best: Points, held: Held, gradients: Floats) -> Points:
        likelihood = self.likelihood
        if isinstance(likelihood, Reduced):
            return likelihood.deepest(best, held)
        doubtful = np.flatnonzero(~unrivalled(likelihood, best))
        if len(chosen := doubtful if likelihood.model.gaussian else np.arange(len(best))):
            most = max(affordable(likelihood, STARTS_PER_POINT * len(chosen)) // len(chosen), 2)
            owners, theta = starts.rivals(likelihood, best[chosen], most, gradients[chosen])
            if len(owners):
                best.keep_lowest(chosen[owners], settle(likelihood, theta, held[chosen[owners]]))
        if likelihood.iterative and len(doubtful):
            owners, found = restretched(likelihood, best[doubtful], held[doubtful])
            best.keep_lowest(doubtful[owners], found)
        return best
