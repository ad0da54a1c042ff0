"""A covariance as C(λ) = R Λ Rᵀ: a sum of independent unit effects, each scaled by its part's λ.

An effect on one measurement is a diagonal entry. Effects on several are the columns of a panel.
Rows are in units of their own total error, and every array has a leading batch axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stavetool.table import Flags, Floats, Indices

SMALL_ARRAY = 4_000_000
# Beyond this scale a shared effect swamps the diagonal in double precision.
HUGE_SCALE = 1e6


class Totals:
    """Sums the last axis of a batch by label. Labels of `count` or more are dropped."""

    def __init__(self, labels: Indices, count: int) -> None:
        self.labels, self.count = np.minimum(labels, count), count
        self.trivial = len(labels) >= count and bool(
            (labels[:count] == np.arange(count)).all() and (labels[count:] >= count).all()
        )
        small = not self.trivial and count <= 200 and len(labels) * count < SMALL_ARRAY
        self.matrix = np.equal.outer(labels, np.arange(count)).astype(float) if small else None

    def __call__(self, terms: Floats) -> Floats:
        if self.trivial:
            return terms[:, : self.count]
        if self.matrix is not None:
            return np.asarray(np.dot(self.matrix.T, terms.T).T)
        width = self.count + 1
        slots = self.labels + width * np.arange(len(terms))[:, None]
        sums = np.bincount(slots.ravel(), terms.ravel(), len(terms) * width)
        return np.asarray(sums.reshape(-1, width)[:, :-1], dtype=float)


class _Gram:
    """Σ weight · v vᵀ over the vectors of each block, for a batch of weights."""

    def __init__(self, vectors: Floats) -> None:
        self.vectors = vectors
        blocks, count, self.size = vectors.shape
        self.outer = None
        if vectors.size * self.size < SMALL_ARRAY:
            self.outer = (vectors[..., None] * vectors[..., None, :]).reshape(blocks, count, -1)

    def __call__(self, weights: Floats) -> Floats:
        """(block, batch, vector) → (block, batch, size, size)."""
        if self.outer is not None:
            return (weights @ self.outer).reshape(*weights.shape[:2], self.size, self.size)
        return (self.vectors.mT[:, None] * weights[:, :, None]) @ self.vectors[:, None]


@dataclass(frozen=True, eq=False)
class Panel:
    """Correlated blocks of one shape, stacked so that they are solved together."""

    rows: Indices  # (block, row)
    columns: Floats  # (block, row, effect)
    parts: Indices  # (block, effect)

    @cached_property
    def over_rows(self) -> _Gram:
        return _Gram(self.columns.mT)

    @cached_property
    def over_effects(self) -> _Gram:
        return _Gram(self.columns)


@dataclass(frozen=True, eq=False)
class Covariance:
    """Parts are numbered from 0. An effect whose part is `len(nu)` is known exactly."""

    fixed: Floats  # each row's exactly known, uncorrelated variance
    fixed_skew: Floats  # a variance is (p² + m²)/2 of the upper and lower error, and its skew is (p² − m²)/2
    own_rows: Indices  # the uncertain uncorrelated effects
    own_variance: Floats
    own_skew: Floats
    own_parts: Indices
    panels: tuple[Panel, ...]
    nu: Floats  # per part
    rank: Floats  # per part: the number of its effects
    measured: Floats  # per part: M, the number of those that the data can measure
    origins: tuple[str, ...]  # per part: its source
    blocks: Indices  # per row: the lowest row of its connected block
    indefinite: tuple[str, ...] = ()  # sources whose correlation matrix has a negative eigenvalue

    def __len__(self) -> int:
        return len(self.fixed)

    @cached_property
    def effect_parts(self) -> Indices:
        """The part of each effect, in the order of `project`: own, panels, fixed."""
        known = np.full(len(self._fixed_rows), len(self.nu))
        return np.concatenate([self.own_parts, *(panel.parts.ravel() for panel in self.panels), known])

    @cached_property
    def by_part(self) -> Totals:
        return Totals(self.effect_parts, len(self.nu))

    @cached_property
    def part_rows(self) -> Indices:
        """For each part, a row on which it is largest."""
        rows = np.zeros(len(self.nu) + 1, dtype=np.intp)
        rows[self.own_parts] = self.own_rows
        for panel in self.panels:
            rows[panel.parts] = np.take_along_axis(panel.rows, np.abs(panel.columns).argmax(1), 1)
        return rows[:-1]

    @cached_property
    def shared_parts(self) -> Flags:
        """Whether each part acts on more than one row."""
        return np.isin(np.arange(len(self.nu)), self.effect_parts[len(self.own_parts) :]) | (self.rank > 1)

    @cached_property
    def by_main_row(self) -> Totals:
        return Totals(self.part_rows, len(self))

    @cached_property
    def _by_row(self) -> Totals:
        return Totals(self.own_rows, len(self))

    @cached_property
    def _fixed_rows(self) -> Indices:
        return np.flatnonzero(self.fixed)

    @cached_property
    def cost(self) -> float:
        """The rough work of one solve, in units of one independent row."""
        work = len(self) + len(self.effect_parts) / 3
        for blocks, rows, effects in (panel.columns.shape for panel in self.panels):
            size = min(rows, effects)
            work += blocks * (6 + rows + size * size * (0.5 + max(rows, effects) / 250))
        return work

    @cached_property
    def _root(self) -> Floats | None:
        """R itself, where it is so small that one product beats gathering its pieces."""
        return self._project(np.eye(len(self))) if len(self) <= 64 else None

    def per_effect(self, per_part: Floats) -> Floats:
        """A batch of scales by part, laid out by effect."""
        order: Literal["C", "F"] = "F" if len(per_part) > len(self) else "C"
        laid_out = np.ones((len(per_part), len(self.effect_parts)), order=order)
        if self.by_part.trivial:
            laid_out[:, : len(self.nu)] = per_part
        else:
            uncertain = np.flatnonzero(self.effect_parts < len(self.nu))
            laid_out[:, uncertain] = per_part[:, self.effect_parts[uncertain]]
        return laid_out

    def uncorrelated(self, scales: Floats | None = None) -> Floats:
        """The diagonal term of C(λ): (batch, row)."""
        if scales is None:
            return self.fixed + self._by_row(self.own_variance[None])
        trivial = self.by_part.trivial and len(self.own_parts) == len(self.nu)
        own = self.own_variance * (scales if trivial else scales[:, self.own_parts])
        return self.fixed + self._by_row(own)

    def skew(self, scales: Floats | None = None) -> Floats:
        """The skew of that term."""
        own = self.own_skew[None] if scales is None else self.own_skew * scales[:, self.own_parts]
        return self.fixed_skew + self._by_row(own)

    @cached_property
    def skewed(self) -> Flags:
        """The rows with an uncorrelated error whose sides differ."""
        skewed = self.fixed_skew != 0
        skewed[self.own_rows[self.own_skew != 0]] = True
        return np.asarray(skewed)

    @cached_property
    def diagonal(self) -> Floats:
        """Each row's whole variance, as quoted."""
        diagonal = self.uncorrelated()[0]
        for panel in self.panels:
            diagonal[panel.rows] += np.vecdot(panel.columns, panel.columns)
        return np.asarray(diagonal)

    def project(self, vectors: Floats) -> Floats:
        """Rᵀ z: (batch, row) → (batch, effect)."""
        if self._root is not None:
            return np.asarray(np.dot(self._root.T, vectors.T).T)
        return self._project(vectors)

    def _project(self, vectors: Floats) -> Floats:
        pieces = [vectors[:, self.own_rows] * np.sqrt(self.own_variance)]
        for panel in self.panels:
            shared = vectors[:, panel.rows].swapaxes(0, 1) @ panel.columns
            pieces.append(shared.swapaxes(0, 1).reshape(len(vectors), -1))
        pieces.append(vectors[:, self._fixed_rows] * np.sqrt(self.fixed[self._fixed_rows]))
        return np.hstack(pieces)

    def spread(self, effects: Floats) -> Floats:
        """R u: (batch, effect) → (batch, row)."""
        if self._root is not None:
            return np.asarray(np.dot(self._root, effects.T).T)
        start = len(self.own_rows)
        total = self._by_row(effects[:, :start] * np.sqrt(self.own_variance))
        for panel in self.panels:
            amounts = effects[:, start : start + panel.parts.size].reshape(-1, *panel.parts.shape)
            total[:, panel.rows] += (amounts.swapaxes(0, 1) @ panel.columns.mT).swapaxes(0, 1)
            start += panel.parts.size
        rows = slice(None) if len(self._fixed_rows) == len(self) else self._fixed_rows
        total[:, rows] += effects[:, start:] * np.sqrt(self.fixed[rows])
        return total

    @cached_property
    def quoted(self) -> "Precision":
        """The inverse of the covariance as quoted."""
        return Precision(self, None, None)

    def inverse(self, scales: Floats | None = None, extra: Floats | None = None) -> "Precision":
        """The inverse of C(λ) + diag(extra)."""
        return self.quoted if scales is None and extra is None else Precision(self, scales, extra)


class _PanelInverse:
    """One panel's inverse, over its rows or, by Woodbury's identity, over its effects if they are fewer."""

    def __init__(self, panel: Panel, diagonal: Floats, scales: Floats, woodbury: bool) -> None:
        self.panel, self.diagonal, self.scales, self.woodbury = panel, diagonal, scales, woodbury
        self.matrix = panel.over_effects(1 / diagonal) if woodbury else panel.over_rows(scales)
        along = np.einsum("...ii->...i", self.matrix)
        along += 1 / scales if woodbury else diagonal
        along *= 1 + 1e-15  # a matrix that rounding has made singular must still solve
        self.single = diagonal.shape[1] == 1

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.matrix), dtype=float)

    def _divide(self, vectors: Floats) -> Floats:
        if self.matrix.shape[-1] == 1:
            return np.asarray(vectors / self.matrix)
        if self.single:
            return self._times(vectors, self._inverse[:, 0])
        return np.asarray(np.linalg.solve(self.matrix, vectors.mT), dtype=float).mT

    @staticmethod
    def _times(vectors: Floats, matrices: Floats) -> Floats:
        flat = vectors.reshape(len(vectors), -1, vectors.shape[-1])
        return (flat @ matrices).reshape(*vectors.shape[:-1], -1)

    def solve(self, vectors: Floats) -> Floats:
        """Both ways (block, batch, vector, row)."""
        if not self.woodbury:
            return self._divide(vectors)
        columns, diagonal = self.panel.columns, self.diagonal[:, :, None]
        effects = self._divide(self._times(vectors / diagonal, columns))
        solved = (vectors - self._times(effects, columns.mT)) / diagonal
        if self.scales.max() * HUGE_SCALE**-1 > diagonal.min():
            # The subtraction above has cancelled; one refinement restores the small shared component.
            miss = effects / self.scales[:, :, None] - self._times(solved, columns)
            solved += self._times(self._divide(miss), columns.mT) / diagonal
        return solved

    def inverse_diagonal(self) -> Floats:
        if not self.woodbury:
            return np.diagonal(self._inverse, axis1=-2, axis2=-1)
        columns = self.panel.columns[:, None]
        return np.asarray((1 - ((columns @ self._inverse) * columns).sum(-1) / self.diagonal) / self.diagonal)

    def log_determinant(self) -> Floats:
        total = np.linalg.slogdet(self.matrix)[1]
        if self.woodbury:
            total = total + np.log(self.diagonal).sum(-1) + np.log(self.scales).sum(-1)
        return np.asarray(total.sum(0))


class Precision:
    """C⁻¹ for a batch of scales. A batch of one serves vectors of any batch."""

    def __init__(self, covariance: Covariance, scales: Floats | None, extra: Floats | None) -> None:
        self.covariance = covariance
        variance = covariance.uncorrelated(scales)
        self.variance = variance if extra is None else variance + extra
        self.panels = []
        if covariance.panels:
            padded = np.ones((len(self.variance), len(covariance.nu) + 1))
            padded[:, :-1] = 1 if scales is None else scales
            for panel in covariance.panels:
                diagonal = self.variance[:, panel.rows].swapaxes(0, 1)
                shared = padded[:, panel.parts].swapaxes(0, 1)
                narrow = panel.columns.shape[2] < panel.columns.shape[1] and diagonal.min() > 1e-13
                stiff = shared.max() > 1e4 * HUGE_SCALE and covariance.fixed[panel.rows].all()
                self.panels.append(_PanelInverse(panel, diagonal, shared, bool(narrow or stiff)))
                self.variance[:, panel.rows] = 1  # the panel stands for these rows from here on

    def solve(self, vectors: Floats) -> Floats:
        """C⁻¹ v: both ways (batch, vector, row)."""
        solved = vectors / self.variance[:, None]
        for inverse in self.panels:
            rows = inverse.panel.rows
            solved[..., rows] = inverse.solve(solved[..., rows].transpose(2, 0, 1, 3)).transpose(1, 2, 0, 3)
        return solved

    @cached_property
    def diagonal(self) -> Floats:
        """diag(C⁻¹): (batch, row)."""
        diagonal = 1 / self.variance
        for inverse in self.panels:
            diagonal[:, inverse.panel.rows] = inverse.inverse_diagonal().swapaxes(0, 1)
        return diagonal

    def effect_diagonal(self) -> Floats:
        """diag(Rᵀ C⁻¹ R) of a batch of one."""
        covariance, diagonal = self.covariance, self.diagonal[0]
        pieces = [diagonal[covariance.own_rows] * covariance.own_variance]
        for inverse in self.panels:
            effects = inverse.panel.columns.mT[:, None]
            pieces.append((effects * inverse.solve(effects)).sum(-1).ravel())
        return np.concatenate([*pieces, (diagonal * covariance.fixed)[covariance.fixed != 0]])

    def log_determinant(self) -> Floats:
        return np.asarray(np.log(self.variance).sum(1) + sum(p.log_determinant() for p in self.panels))
