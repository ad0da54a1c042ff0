"""−2 ln L at a batch of points, with the least-squares system that describes it nearby."""

from copy import copy
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.model.covariance import Precision
from stavetool.model.model import Problem
from stavetool.table import Flags, Floats, Indices

SINGULAR = 1e-14
TINY = 1e-290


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

    def lowest(self) -> Self:
        return self[np.array([self.q.argmin()])]

    @property
    def gradient(self) -> Floats:
        """Half the objective's gradient."""
        return (self.pull[:, None] @ self.root)[:, 0]

    def spread(self) -> Floats:
        """S with S Sᵀ the parameters' covariance: (batch, parameter, direction)."""
        if self.root.shape[1:] == (1, 1):
            return 1 / np.maximum(np.abs(self.root), 1e-300)
        size = column_sizes(self.root)
        _, values, vectors = np.linalg.svd(self.root / size[:, None])
        return np.asarray(vectors.mT / np.maximum(values, SINGULAR)[:, None] / size[:, :, None])


def norms(vectors: Floats) -> Floats:
    """Lengths along the last axis, also of vectors whose squares overflow."""
    return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0.0))


def column_sizes(root: Floats) -> Floats:
    size = np.abs(root).max(1)
    return np.where(size > TINY, size, 1.0)


def reduce_rows(precision: Precision, residuals: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
    """The square system (root, pull) of a generalised least-squares step.

    It goes through a QR factorisation, because the normal equations fail for a polynomial in the year.
    """
    count = jacobian.shape[1]
    if not precision.panels:
        weight = 1 / np.sqrt(precision.variance)
        stacked = np.empty((len(residuals), count + 1, residuals.shape[1]))
        stacked[:, :count], stacked[:, count] = jacobian * weight[:, None], residuals * weight
        if count == 1:
            size = np.maximum(np.abs(stacked[:, :1]).max(2, keepdims=True), TINY)
            unit = stacked[:, :1] / size
            length = np.maximum(np.sqrt(np.vecdot(unit, unit)), TINY)
            return size * length[:, None], np.vecdot(unit, stacked[:, 1:]) / length
        upper = np.asarray(np.linalg.qr(stacked.mT, mode="r"))
        return upper[:, :count, :count], upper[:, :count, count]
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
        self.separable = problem.curved and bool(problem.linear_parameters.any())
        self.walls_off_blur = False
        self.degenerate_gain = 0.0  # how far below its best true minimum a search saw a degenerate curve
        self.strain_count = len(covariance.nu) if self.parts else 0
        self._precision = None if self.parts else covariance.inverse(extra=extra)
        solve = covariance.cost if self.parts else len(covariance)
        self.cost = solve * (1 + len(problem.names) / 2) * (1 if problem.model is None else 2)

    def wary(self) -> Self:
        """The same likelihood, but infinite where rounding blurs the formula. It is slower."""
        twin = copy(self)
        twin.walls_off_blur = True
        return twin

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
            usable &= np.abs(jacobian).max((1, 2)) < 1 / TINY
        if self.walls_off_blur:
            usable &= self.problem.blur(theta) < 1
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
        usable &= q > -1e-6  # rounding has overwhelmed a covariance stretched too far
        if self.parts:
            q += self.parts.penalty(strain)
        q[~usable | np.isnan(q)] = np.inf
        root, pull = reduce_rows(precision, residuals, jacobian)
        return Points(theta, strain, q, root, pull, np.zeros(len(q), dtype=bool)), solved

    def restrain(self, strain: Floats, pulls: Floats) -> Floats:
        assert self.parts is not None
        return self.parts.next_strain(pulls, self.parts.rest * (1 + strain), self.parts.rest)
