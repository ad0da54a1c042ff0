"""Deterministic starts for a mixture fit."""

import math
from functools import cached_property
from itertools import combinations

import numpy as np

from stavetool.fit import starts
from stavetool.likelihood.distributions import log_sum_exp
from stavetool.mixture.em import newton_steps
from stavetool.mixture.space import Mixture, MixtureSpace
from stavetool.table import Floats

BATCH_BUDGET = 150_000


class MixtureStarts:
    def __init__(self, space: MixtureSpace) -> None:
        self.space, self._linear = space, space.searched is space.tangent

    def _step(self, offsets: Floats, weights: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Each subset's χ², and its least-squares step along these directions."""
        residuals, jacobian = (
            a[:, 0, ..., : self.space.rows] for a in self.space.searched.residuals_at(offsets[:, None])
        )
        jacobian = directions @ jacobian
        weighted = jacobian * weights[:, None]
        curvature = weighted @ jacobian.mT
        curvature += 1e-6 * self._linear * np.eye(len(directions))
        step = newton_steps(curvature, np.vecdot(weighted, residuals[:, None]), len(directions))
        return np.vecdot(weights, residuals**2), -step @ directions

    def subset_fits(self, weights: Floats) -> Floats:
        """The offsets that fit weighted subsets (subset, row) of the measurements."""
        space, every = self.space, np.eye(len(self.space.basis))
        if self._linear:
            return self._step(np.zeros((len(weights), len(every))), weights, every)[1]
        # No step leads from a falling exp(-x/k) to a rising one, so each fit also starts from the other sign.
        mirror = np.where(space.model.linear_parameters, 1, -1) * space.fit.best.theta
        mirror = np.clip(mirror, space.model.lower, space.model.upper)
        offsets = trial = space.offsets_of(np.vstack([space.centre, mirror])).repeat(len(weights), 0)
        weights, least = np.vstack([weights, weights]), np.full(len(trial), np.inf)
        for _ in range(14):
            if len(space.linear_directions):  # back into a curved valley
                trial = trial + self._step(trial, weights, space.linear_directions)[1]
            trial = space.confined(trial) if space.bent else trial
            misfit, step = self._step(trial, weights, every)
            better = (misfit < least)[:, None]
            offsets, least = np.where(better, trial, offsets), np.fmin(least, misfit)
            trial = np.where(better, trial + step, offsets + (trial - offsets) / 3)
        direct, mirrored = offsets.reshape(2, -1, len(every))
        return np.where(np.diff(least.reshape(2, -1), axis=0).T < -0.1, mirrored, direct)

    @cached_property
    def _candidates(self) -> tuple[Floats, Floats]:
        """Offsets where a component might lie, and each one's log densities."""
        model, most = self.space.model, int(np.clip(10 * BATCH_BUDGET / self.space.rows, 16, 200))
        if model.table.is_average and len(model.names) == 1:
            values = np.unique(model.inward(model.table.values[:, None]))
            extremes = np.concatenate([values[:4], values[-4:], values[starts.spaced(len(values), most)]])
            offsets = self.space.offsets_of(np.unique(extremes)[:, None])
        else:
            residuals = self.space.tangent.at_centre[0][: self.space.rows]
            ranks = residuals.argsort().argsort() / self.space.rows
            groups = np.array(model.table.groups)
            subsets = [ranks < cut for cut in (0.15, 0.3, 0.5, 0.7, 0.85)]
            subsets += [groups == group for group in np.unique(groups)[: most // 4]]
            masks = np.array(subsets, dtype=float)
            masks = np.vstack([masks, 1 - masks])
            theta = starts.through_measurements(self.space.likelihood, self.space.fit.best, most // 2)
            if (
                model.curved and not self._linear
            ):  # a straight step would miss the rows that the curve should pass through
                chosen = np.zeros((most, len(model.covariance)))
                rows = starts.subsets(model, most)
                chosen[np.arange(len(rows))[:, None], rows] = 1
                masks = np.vstack([masks, chosen[: len(rows), : self.space.rows]])
            else:
                theta = np.vstack(
                    [theta, starts.through_subsets(self.space.likelihood, self.space.fit.best, most)]
                )
            offsets = np.vstack([self.subset_fits(masks), self.space.offsets_of(theta)])
        offsets = self.space.confined(np.nan_to_num(offsets))
        densities = self.space.log_densities(offsets)
        # In an order that owes nothing to that of the rows.
        order = np.argsort(np.maximum(densities, -50).sum(1), kind="stable")
        return offsets[order], densities[order]

    def after(self, previous: Mixture) -> Floats:
        """States with one component more than `previous`."""
        count, (offsets, densities) = len(previous.weights) + 1, self._candidates
        walkers = int(np.clip(BATCH_BUDGET / (self.space.errors.work * count * len(self.space.basis)), 2, 24))
        old = self.space.state_of(previous)
        density = log_sum_exp(old[:, :1] + self.space.log_densities(old[:, 1:]), axis=0)
        # The last mixture with a new component, weighted by the measurements that would prefer it.
        weight = np.clip((densities > density).mean(1), 0.5 / self.space.rows, 1 / count)[:, None]
        merit = np.logaddexp(np.log1p(-weight) + density, np.log(weight) + densities).sum(1)
        order = np.argsort(-merit)
        order = np.union1d(order[: walkers // 2], order[starts.spaced(len(order), walkers // 2)])
        added = np.concatenate(
            [old[None].repeat(len(order), 0), np.hstack([np.log(weight), offsets])[order, None]], 1
        )
        added[:, :-1, 0] += np.log1p(-weight[order])
        # Each component of the last mixture split in two, along its members' disagreement.
        residuals, jacobian = (
            array[0, ..., : self.space.rows] for array in self.space.searched.residuals_at(old[None, :, 1:])
        )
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
            draws = int(np.clip(10 * BATCH_BUDGET / (self.space.rows * count), 4, 300))
            choices = np.random.default_rng(starts.SEED).integers(len(offsets), size=(draws, count))
        if len(choices) > walkers:
            choices = choices[np.argsort(-log_sum_exp(densities[choices], axis=1).sum(1))[:walkers]]
        fresh = np.concatenate([np.full((*choices.shape, 1), -math.log(count)), offsets[choices]], axis=2)
        states = np.concatenate([added, split[:walkers], fresh])
        states[..., 1:] = self.space.confined(states[..., 1:])
        return states
