"""The likelihood of a mixture, summed over which measurement belongs to which component.

Each way of summing takes residuals (start, component, row) and their Jacobian (start or 1, component or 1,
parameter, row), and returns what an EM step needs.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Protocol, Self

import numpy as np

from stavetool.likelihood.distributions import log_sum_exp
from stavetool.mixture.errors import RowErrors
from stavetool.table import Floats, Indices


@dataclass
class Expected:
    log_likelihood: Floats  # without the normalisation, so −χ²/2 for one component
    shares: Floats  # (start, component, row): the probability of each membership
    gradient: Floats  # (start, component, parameter), of half the expected χ²
    curvature: Floats  # (start, component, parameter, parameter), or (start, 1, all of them, all of them)


class Memberships(Protocol):
    def __call__(
        self, residuals: Floats, jacobian: Floats, log_weights: Floats, shares: Floats | None
    ) -> Expected:
        """`shares` are those of the step before, if there was one."""


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """The shares along the second axis, and the logarithm of their sum."""
    top = reduce(np.maximum, logs.swapaxes(0, 1))  # NumPy's own reduction is slow along a short axis
    shares = np.exp(logs - top[:, None])
    total = reduce(np.add, shares.swapaxes(0, 1))
    return shares / total[:, None], np.log(total) + top


def moments(jacobian: Floats, solved: Floats, shares: Floats, pulls: Floats) -> tuple[Floats, Floats]:
    """The gradient and curvature of rows weighted by `shares`, from C⁻¹ times the Jacobian and residuals."""
    size, rows = jacobian.shape[2:]
    if jacobian.size == size * rows and size <= shares.size // rows:  # one product serves all the starts
        outer, flat = (jacobian[0, 0, :, None] * solved[0, 0]).reshape(-1, rows), shares.reshape(-1, rows)
        gradient = (flat * pulls.reshape(-1, rows)) @ jacobian[0, 0].T
        return gradient.reshape(*shares.shape[:2], -1), (flat @ outer.T).reshape(
            -1, shares.shape[1], size, size
        )
    weighted = jacobian * shares[:, :, None]
    return np.vecdot(weighted, pulls[:, :, None]), weighted @ solved.mT


def independent(residuals: Floats, jacobian: Floats, log_weights: Floats, shares: Floats | None) -> Expected:
    shares, log_density = normalised(log_weights[:, :, None] - 0.5 * residuals * residuals)
    return Expected(np.einsum("su->s", log_density), shares, *moments(jacobian, jacobian, shares, residuals))


class MeanField:
    """A lower bound with independent memberships. It is exact without correlations, and for K = 1."""

    def __init__(self, errors: RowErrors) -> None:
        self.errors, self.diagonal = errors, errors.diagonal
        # Updating every row at once is stable only if damped by the strongest coupling.
        vector, root = np.cos(np.arange(len(self.diagonal)) ** 2.0), np.sqrt(self.diagonal)
        for _ in range(20):
            vector = errors.solve(vector / np.linalg.norm(vector) / root) / root
        self.pace = min(1 / float(np.linalg.norm(vector)), 1.0)

    def __call__(
        self, residuals: Floats, jacobian: Floats, log_weights: Floats, shares: Floats | None
    ) -> Expected:
        solve, diagonal = self.errors.solve, self.diagonal
        if shares is None:
            shares = normalised(log_weights[:, :, None] - 0.5 * residuals * residuals)[0]
        for _ in range(3):
            mean = (shares * residuals).sum(1, keepdims=True)
            others = solve(mean) - diagonal * mean
            wanted = normalised(log_weights[:, :, None] - residuals * (0.5 * diagonal * residuals + others))[
                0
            ]
            shares = shares + self.pace * (wanted - shares)
            # What damping leaves of an impossible membership would cost dearly on a far outlier.
            shares = np.where((wanted < 1e-12) & (shares < 0.5), wanted, shares)
            shares /= shares.sum(1, keepdims=True)
        mean = (shares * residuals).sum(1, keepdims=True)
        pulls = solve(mean) + diagonal * (residuals - mean)
        entropy = log_weights[:, :, None] - np.log(np.maximum(shares, 1e-300))
        bound = (shares * (entropy - 0.5 * residuals * pulls)).sum((1, 2))
        weighted = jacobian * shares[:, :, None]
        starts, count, size, _ = weighted.shape
        flat = weighted.reshape(starts, count * size, -1)
        curvature = (solve(flat) - diagonal * flat) @ flat.mT
        own = np.einsum("skpkq->skpq", curvature.reshape(starts, count, size, count, size))
        own += (weighted * diagonal) @ jacobian.mT
        return Expected(bound, shares, np.vecdot(weighted, pulls[:, :, None]), curvature[:, None])


class AssignmentSum:
    """The sum over listed assignments (assignment, row), each standing for exp(log_count) of its like."""

    def __init__(self, inverse: Floats, components: int, assignments: Indices, log_counts: Floats) -> None:
        self.inverse, self.log_counts = np.tile(inverse, (components, components)), log_counts
        chosen = assignments[:, None] == np.arange(components)[:, None]
        self.chosen, self.sizes = (
            chosen.reshape(len(assignments), -1).astype(float),
            chosen.sum(2).astype(float),
        )

    @classmethod
    def complete(cls, inverse: Floats, components: int) -> Self:
        assignments = np.array(list(product(range(components), repeat=len(inverse))))
        return cls(inverse, components, assignments, np.zeros(len(assignments)))

    @classmethod
    def likeliest(cls, inverse: Floats, residuals: Floats, log_weights: Floats, most: int) -> Self:
        """The assignments that matter at one point: all of them, or past `most` an unbiased choice."""
        components, size = residuals.shape
        whiten = np.linalg.inv(np.linalg.cholesky(np.linalg.inv(inverse)))
        assignments, log_terms, log_counts = np.zeros((1, 0), np.intp), np.zeros(1), np.zeros(1)
        for row in range(size):
            so_far = residuals[assignments, np.arange(row)] @ whiten[row, :row]
            whitened = so_far[:, None] + whiten[row, row] * residuals[:, row]
            log_terms = (log_terms[:, None] + log_weights - 0.5 * whitened**2).ravel()
            log_counts = log_counts.repeat(components)
            kept, boost = _thinned(log_terms + log_counts, most, 25 if row == size - 1 else 60)
            assignments = np.column_stack([assignments[kept // components], kept % components])
            log_terms, log_counts = log_terms[kept], log_counts[kept] + boost
        return cls(inverse, components, assignments, log_counts)

    def __call__(
        self, residuals: Floats, jacobian: Floats, log_weights: Floats, shares: Floats | None
    ) -> Expected:
        starts, count, rows = residuals.shape
        picked = self.chosen * residuals.reshape(starts, 1, -1)
        pulls = picked @ self.inverse
        logs = log_weights @ self.sizes.T + self.log_counts - 0.5 * np.vecdot(picked, pulls)
        total = log_sum_exp(logs)
        weighted = np.exp(logs - total[:, None])[:, :, None] * self.chosen
        coupling = (weighted.mT @ self.chosen * self.inverse).reshape(starts, count, rows, count, rows)
        jacobian = np.broadcast_to(jacobian, (starts, count, *jacobian.shape[2:]))
        curvature = np.einsum(
            "skpi,skilq->skplq", jacobian, np.einsum("skilj,slqj->skilq", coupling, jacobian)
        )
        gradient = np.vecdot(
            jacobian, np.einsum("sai,sai->si", weighted, pulls).reshape(starts, count, 1, rows)
        )
        size = gradient[0].size
        return Expected(
            total,
            weighted.sum(1).reshape(residuals.shape),
            gradient,
            curvature.reshape(starts, 1, size, size),
        )


def _thinned(log_weights: Floats, most: int, negligible: float) -> tuple[Indices, Floats]:
    """Keep the heavy entries and a systematic sample of the light ones (Fearnhead and Clifford, 2003)."""
    kept = np.flatnonzero(log_weights >= log_weights.max() - negligible)
    if len(kept) <= most:
        return kept, np.zeros(len(kept))
    weights = np.exp(log_weights[kept] - log_weights.max())
    ranked = np.sort(weights)[::-1]
    cuts = ranked[::-1].cumsum()[::-1][:most] / (most - np.arange(most))
    chances = np.minimum(weights / cuts[(ranked[:most] <= cuts).argmax()], 1)
    drawn = np.diff(np.floor(np.append(0, np.where(chances < 1, chances, 0).cumsum()) + 0.5)) > 0
    drawn |= chances == 1
    return kept[drawn], -np.log(chances[drawn])
