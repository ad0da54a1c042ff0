"""The likelihood of a mixture whose members are whole groups, and the rows reduced to what it can see."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from stavetool.likelihood.distributions import log_sum_exp
from stavetool.mixture.em import Problem
from stavetool.mixture.memberships import Expected, moments, normalised
from stavetool.mixture.space import MixtureSpace
from stavetool.model.covariance import Totals
from stavetool.table import Floats, Indices, Table

ALL_ASSIGNMENTS = 4096  # beyond, groups that share a source take a mean-field lower bound
UNSEEN = 1e-10  # of a group's largest information: a direction with less is rounding


def group_labels(table: Table) -> Indices:
    """Each row's group, numbered by name. A row without one is its own."""
    numbers = {name: index for index, name in enumerate(sorted(set(table.groups) - {""}))}
    labels = np.array([numbers.get(name, -1) for name in table.groups])
    labels[labels < 0] = len(numbers) + np.arange((labels < 0).sum())
    return labels


def share_sources(space: MixtureSpace, labels: Indices) -> bool:
    """Whether any error correlates rows of two groups."""
    blocks = space.model.covariance.blocks[: space.rows]
    return len(space.shifts) > 0 or bool((labels[blocks] != labels).any())


class GroupSum:
    """Memberships (start, component, group). `information` is (group, group, D, D) of a linear model."""

    def __init__(
        self,
        labels: Indices,
        count: int,
        solve: Callable[[Floats], Floats],
        shared: bool,
        information: Floats | None = None,
    ) -> None:
        self.labels, self.count, self.solve, self.shared = labels, count, solve, shared
        self.information, self.totals = information, Totals(labels, count)
        self.most = ALL_ASSIGNMENTS
        self._assignments: dict[int, Floats] = {}

    def __call__(
        self, residuals: Floats, jacobian: Floats, log_weights: Floats, shares: Floats | None
    ) -> Expected:
        starts, components, rows = residuals.shape
        if not self.shared:
            pulls = self.solve(residuals)
            misfits = self.totals((residuals * pulls).reshape(-1, rows)).reshape(starts, components, -1)
            shares, densities = normalised(log_weights[:, :, None] - misfits / 2)
            found = moments(jacobian, self.solve(jacobian), shares[..., self.labels], pulls)
            return Expected(densities.sum(1), shares, *found)
        mask = np.equal.outer(np.arange(self.count), self.labels)
        masked = (residuals[:, :, None] * mask).reshape(starts, -1, rows)
        solved = self.solve(masked)
        # χ² is a sum over pairs of (component, group), so their joint probabilities are all that EM needs.
        if components**self.count <= self.most:
            total, pairs = self._summed(masked @ solved.mT, log_weights)
        else:
            total, pairs = self._mean_field(masked @ solved.mT, log_weights, shares)
        shape = (starts, components, self.count)
        pulls = (pairs @ solved).reshape(*shape, rows)[:, :, self.labels, np.arange(rows)]
        shares = np.diagonal(pairs, axis1=1, axis2=2).reshape(shape)
        curvature = self.curvature(pairs.reshape(*shape, *shape[1:]), jacobian, mask)
        return Expected(total, shares, np.vecdot(jacobian, pulls[:, :, None]), curvature[:, None])

    def curvature(self, pairs: Floats, jacobian: Floats, mask: np.ndarray) -> Floats:
        if self.information is not None:
            return joint_curvature(pairs, self.information)
        shape = (*pairs.shape[:3], jacobian.shape[2])
        masked = np.broadcast_to(jacobian[:, :, None] * mask[:, None], (*shape, mask.shape[1]))
        masked = masked.reshape(len(pairs), -1, mask.shape[1])
        gram = (masked @ self.solve(masked).mT).reshape(*shape, *shape[1:])
        size = shape[1] * shape[3]
        return np.asarray(np.einsum("skglh,skgplhq->skplq", pairs, gram).reshape(-1, size, size))

    def _summed(self, terms: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
        components = log_weights.shape[1]
        if components not in self._assignments:
            every = np.array(list(product(range(components), repeat=self.count)))
            self._assignments[components] = hard_shares(every, components).reshape(len(every), -1)
        chosen = self._assignments[components]
        logs = log_weights.repeat(self.count, 1) @ chosen.T - 0.5 * np.vecdot(chosen @ terms, chosen)
        total = log_sum_exp(logs)
        return total, (chosen.T * np.exp(logs - total[:, None])[:, None]) @ chosen

    def _mean_field(self, terms: Floats, log_weights: Floats, shares: Floats | None) -> tuple[Floats, Floats]:
        starts, components = log_weights.shape
        own = np.diagonal(terms, axis1=1, axis2=2).reshape(starts, components, -1)
        apart = 1 - np.tile(np.eye(self.count), (components, components))
        between, prior = terms * apart, log_weights[:, :, None] - own / 2
        shares = normalised(prior)[0] if shares is None else shares.copy()
        for group in 2 * list(range(self.count)):
            others = np.vecdot(between[:, group :: self.count], shares.reshape(starts, 1, -1))
            shares[:, :, group] = normalised(prior[:, :, group] - others)[0]
        flat = shares.reshape(starts, -1)
        pairs = flat[:, :, None] * (flat[:, None] * apart + np.eye(flat.shape[1]))
        entropy = (shares * (log_weights[:, :, None] - np.log(np.maximum(shares, 1e-300)))).sum((1, 2))
        return entropy - 0.5 * (pairs * terms).sum((1, 2)), pairs


def hard_shares(partitions: Indices, components: int) -> Floats:
    """(partition, group) → (partition, component, group)."""
    return np.asarray(partitions[:, None] == np.arange(components)[:, None], dtype=float)


def joint_curvature(pairs: Floats, information: Floats) -> Floats:
    """Of all the components' offsets, from the probabilities (start, component, group, component, group)."""
    size = pairs.shape[1] * information.shape[-1]
    return np.tensordot(pairs, information, ([2, 4], [0, 1])).swapaxes(2, 3).reshape(-1, size, size)


def _rows_by_group(labels: Indices, count: int) -> list[Indices]:
    order, ends = labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum().tolist()
    return [order[first:last] for first, last in pairwise([0, *ends])]


class Reduced:
    """The model's tangent with at most one row for each group and direction, and the same likelihood."""

    def __init__(self, space: MixtureSpace, labels: Indices, shared: bool) -> None:
        self.space, self.shared, self.count = space, shared, int(labels.max()) + 1
        (residuals, jacobian), solve, rows = space.tangent.at_centre, space.errors.solve, space.rows
        self._members = _rows_by_group(labels, self.count)
        own, self.controls = jacobian[:, :rows], jacobian[:, rows:]
        if shared:
            self.information = np.array(
                [self._by_group(solve(own * (labels == g))) for g in range(self.count)]
            )
            diagonal = self.information[np.arange(self.count), np.arange(self.count)]
        else:
            self.information = diagonal = self._by_group(solve(own))
        values, vectors = np.linalg.eigh(diagonal)
        self.labels, seen = np.nonzero(values > UNSEEN * values[:, -1:])
        axes, roots = vectors[self.labels, :, seen], np.sqrt(values[self.labels, seen])[:, None]
        self.rows, self._axes, self.jacobian = len(seen), axes / roots, (axes * roots).T
        self._precision = self._root = None
        if shared:
            spread = self._axes[:, None] * np.equal.outer(self.labels, np.arange(self.count))[:, :, None]
            flat = spread.reshape(self.rows, -1)
            self._precision = flat @ self.information.swapaxes(1, 2).reshape(flat.shape[1], -1) @ flat.T
            values, vectors = np.linalg.eigh(self._precision)
            self._root = (vectors / np.sqrt(np.maximum(values, 1e-14))).T
        self.residuals = self.of(residuals[None])[0]
        kept = self.residuals[: self.rows]
        lost = float(residuals[:rows] @ solve(residuals[:rows]) - kept @ self.solve(kept))
        self.problem = Problem.linear(
            self.residuals,
            np.hstack([self.jacobian, self.controls]),
            self.rows,
            lost,
            space.confined,
        )

    def _by_group(self, solved: Floats) -> Floats:
        """(group, vector, direction): the products with each group's rows of the Jacobian."""
        jacobian = self.space.tangent.at_centre[1]
        return np.array([solved[:, rows] @ jacobian[:, rows].T for rows in self._members])

    def of(self, residuals: Floats) -> Floats:
        """The reduced form of (batch, row), controls included."""
        gradients = self._by_group(self.space.errors.solve(residuals[:, : self.space.rows]))
        pulls = np.concatenate(
            [gradient @ self._axes[rows].T for gradient, rows in zip(gradients, self._own_rows, strict=True)],
            1,
        )
        own = pulls if self._root is None else pulls @ self._root.T @ self._root
        return np.hstack([own, residuals[:, self.space.rows :]])

    @cached_property
    def _own_rows(self) -> list[Indices]:
        return _rows_by_group(self.labels, self.count)

    def solve(self, vectors: Floats) -> Floats:
        if self._precision is None:
            return vectors
        return np.asarray(vectors.reshape(-1, self.rows) @ self._precision).reshape(vectors.shape)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        drawn = rng.standard_normal((count, self.rows))
        return drawn if self._root is None else drawn @ self._root

    def memberships(self) -> GroupSum:
        return GroupSum(
            self.labels, self.count, self.solve, self.shared, self.information if self.shared else None
        )

    def gradients(self, residuals: Floats) -> Floats:
        """(group, direction, data set), of half the χ² at the χ² fit."""
        pulls = self.solve(residuals[:, : self.rows])
        return np.array([self.jacobian[:, rows] @ pulls[:, rows].T for rows in self._own_rows])
