"""A batch of points in parameter space, each with the least-squares system that describes it nearby."""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from stavetool.table import Flags, Floats, Indices

SINGULAR = 1e-14
TINY = 1e-290
WELL_CONDITIONED = 1e-4  # the least pivot, among columns of size 1, at which no SVD is needed


def norms(vectors: Floats) -> Floats:
    """Lengths along the last axis, also of vectors whose squares overflow."""
    return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0.0))


def column_sizes(root: Floats) -> Floats:
    size = np.abs(root).max(1)
    return np.where(size > TINY, size, 1.0)


def covariance_root(root: Floats, normals: Floats) -> Floats:
    """S (batch, parameter, direction), with S Sᵀ the inverse of rootᵀ root for moves across `normals`."""
    if root.shape[1:] == (1, 1):
        return 1 / np.maximum(np.abs(root), 1e-300)
    size = column_sizes(root)[:, None]
    root, basis = root / size, None
    if count := normals.shape[1]:
        normals = normals / size
        basis = np.linalg.svd(normals / np.maximum(norms(normals), TINY)[:, :, None])[2][:, count:].mT
        root = root @ basis
    elif (
        root.shape[1] == root.shape[2]
        and np.abs(root.diagonal(axis1=1, axis2=2)).min(initial=1) > WELL_CONDITIONED
    ):
        with suppress(np.linalg.LinAlgError):
            if np.abs(spread := np.linalg.inv(root)).max(initial=0) < WELL_CONDITIONED**-2:
                return np.asarray(spread / size.mT)
    _, values, vectors = np.linalg.svd(root, full_matrices=False)
    spread = vectors.mT / np.maximum(values, SINGULAR)[:, None]
    return np.asarray((spread if basis is None else basis @ spread) / size.mT)


@dataclass
class Points:
    """Near each, the objective is q + |root δ + residual|² − |residual|² for moves with normals · δ = 0."""

    theta: Floats
    inflation: Floats  # of each uncertain variance: see gamma_variance.py
    q: Floats
    root: Floats
    residual: Floats
    normals: Floats  # (batch, relation, parameter)
    converged: Flags

    def __len__(self) -> int:
        return len(self.q)

    def __getitem__(self, chosen: Indices | Flags | slice) -> Self:
        return type(self)(*[array[chosen] for array in vars(self).values()])

    def __setitem__(self, chosen: Indices | Flags, other: Self) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[chosen] = theirs

    @classmethod
    def join(cls, *batches: Self) -> Self:
        return cls(*(np.concatenate([getattr(b, field.name) for b in batches]) for field in fields(cls)))

    def keep_lowest(self, owners: Indices, rivals: Self) -> None:
        """Replace each point by the lowest of its rivals, if that is lower."""
        lower = np.flatnonzero(rivals.q < self.q[owners])
        lower = lower[np.argsort(-rivals.q[lower])]  # of several for one point, the last written stands
        self[owners[lower]] = rivals[lower]

    def lowest(self) -> Self:
        return self[np.array([self.q.argmin()])]

    @property
    def gradient(self) -> Floats:
        """Half the objective's gradient."""
        return (self.residual[:, None] @ self.root)[:, 0]

    def spread(self) -> Floats:
        """S with S Sᵀ the covariance of θ: (batch, parameter, direction). Each relation takes a direction."""
        return covariance_root(self.root, self.normals)
