"""Local fits and profile intervals of one model to many sets of data, as one batch of walkers."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stavetool.fit.crossings import crossings
from stavetool.fit.intervals import constant
from stavetool.fit.minimiser import descend
from stavetool.fit.profile import Profile
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.likelihood.residuals import Residuals
from stavetool.table import Flags, Floats, Indices

TOLERANCE, ITERATIONS = 1e-10, 100  # a fit from the truth that needs more steps is no simple one


class _WithData(Likelihood):
    """A Gaussian model's likelihood, in which point i of a batch has the data of set i."""

    def __init__(self, plain: Likelihood, misses: Floats, variances: Floats | None) -> None:
        vars(self).update(vars(plain))
        self.misses = misses
        if variances is not None and plain.parts:
            self.parts = copy(plain.parts)
            self.parts.rest = plain.parts.rest * variances
        elif variances is not None:
            self._precision = plain.model.covariance.inverse(variances)

    def residuals(self, theta: Floats, inflation: Floats, smooth: bool = False) -> Residuals:
        found = super().residuals(theta, inflation, smooth)
        return replace(found, values=found.values - self.misses)


@dataclass(frozen=True)
class DataSets:
    """Data that differ from those of a likelihood's own table."""

    plain: Likelihood
    misses: Floats  # (set, row): what is added to each observation, in units of its error
    variances: Floats | None  # (set, part): factors on the quoted variances

    def likelihood(self, sets: Indices) -> Likelihood:
        """For a batch with one point for each of these sets."""
        return _WithData(
            self.plain, self.misses[sets], None if self.variances is None else self.variances[sets]
        )


class _Labelled(Likelihood):
    """The minimiser drops and reorders its walkers, so each carries a label as a last, idle inflation.

    Walker i fits `sets[i]`, and its q is counted from `floors[i]`.
    """

    def __init__(self, data: DataSets, sets: Indices, floors: Floats) -> None:
        vars(self).update(vars(data.plain))
        self.data, self.sets, self.floors = data, sets, floors
        self.separable = False  # refitting the linear parameters from scratch would lose the labels
        if self.parts:
            self.parts = copy(self.parts)
            self.parts.weight = np.append(self.parts.weight, 0)

    def labelled(self, inflation: Floats) -> Floats:
        return np.column_stack([inflation, np.arange(len(inflation))])

    def evaluate(self, theta: Floats, inflation: Floats) -> tuple[Points, Floats]:
        labels = np.rint(inflation[:, -1]).astype(np.intp)
        points, solved = self.data.likelihood(self.sets[labels]).evaluate(theta, inflation[:, :-1])
        points.inflation = np.column_stack([points.inflation, labels])
        points.q -= self.floors[labels]
        return points, solved

    def next_inflation(self, here: Points, solved: Floats, theta: Floats) -> Floats:
        labels = here.inflation[:, -1].astype(np.intp)
        following = self.data.likelihood(self.sets[labels]).next_inflation(_unlabelled(here), solved, theta)
        return np.column_stack([following, labels])


def _unlabelled(points: Points) -> Points:
    return replace(points, inflation=points.inflation[:, :-1])


def local_minima(data: DataSets, sets: Indices, theta: Floats) -> Points:
    """Each of these sets' minimum nearest to its own start."""
    likelihood = _Labelled(data, sets, np.zeros(len(sets)))
    inflation = likelihood.labelled(data.plain.uninflated(len(sets)))
    return _unlabelled(descend(likelihood, theta, inflation, tolerance=TOLERANCE, iterations=ITERATIONS))


@dataclass(frozen=True)
class ManyIntervals:
    ends: Floats  # (set, quantity, 2), in the engine's units
    found: Flags  # where every end is finite, and its fit has converged
    inflation: Floats  # the largest of any part at any end


class ManyFits:
    """Each set's fit from one start, for some of the reported quantities. Nothing looks for other minima."""

    def __init__(self, data: DataSets, start: Floats, indices: Indices) -> None:
        self.data, self.model, self.every = data, data.plain.model, np.arange(len(data.misses))
        self.best = local_minima(data, self.every, np.tile(start, (len(self.every), 1)))
        self.indices, self.values = indices, self.model.reported.values(self.best.theta)[:, indices]

    @cached_property
    def spread(self) -> Floats:
        """The root of each covariance of θ: (set, parameter, direction)."""
        return self.best.spread()

    @cached_property
    def reported(self) -> Floats:
        """The same for the quantities."""
        return self.model.reported.propagated(self.best.theta, self.spread)[1][:, self.indices]

    @cached_property
    def linearised(self) -> tuple[Floats, Floats]:
        """The residuals (set, row), and how they move per error of the fit (set, direction, row)."""
        with np.errstate(all="ignore"):
            distances, jacobian = self.model.distances(self.best.theta)
        return np.nan_to_num(distances - self.data.misses), self.spread.mT @ np.nan_to_num(jacobian)

    def intervals(self, rises: Floats | float) -> ManyIntervals:
        """Where each profile has risen by its entry of `rises` (set, quantity)."""
        quantities, best = self.model.reported, self.best
        rises, sides = np.broadcast_to(rises, self.values.shape), np.array([-1.0, 1.0])
        if Profile(self.data.plain, best, quantities).quadratic:
            ends = self.values[:, :, None] + (norms(self.reported) * np.sqrt(rises))[:, :, None] * sides
            return ManyIntervals(ends, best.converged, np.zeros(len(best)))
        sets, chosen, side = np.indices((*rises.shape, 2)).reshape(3, -1)
        # Counted from these floors, every walk ends at the same q.
        level, origins, signs = float(rises.max()), best[sets], sides[side]
        floors = np.nan_to_num(origins.q) + rises[sets, chosen] - level
        likelihood = _Labelled(self.data, sets, floors)
        origins = replace(origins, inflation=likelihood.labelled(origins.inflation), q=origins.q - floors)
        profile = Profile(likelihood, replace(origins[:1], q=np.zeros(1)), quantities)
        with np.errstate(all="ignore"):
            ends, points = crossings(
                profile, constant(level), origins, self.indices[chosen], signs, signs * np.inf
            )
        found = (np.isfinite(ends) & points.converged).reshape(len(best), -1).all(1) & best.converged
        inflation = _unlabelled(points).inflation.reshape(len(best), -1).max(1, initial=0)
        return ManyIntervals(ends.reshape(*rises.shape, 2), found, inflation)
