"""A table's sources, cut into independent effects and into parts that each have one uncertain variance."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stavetool.blocks import matrix_blocks
from stavetool.errors import Diagnostic, InputError
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, PostFit, Source, Table

KNOWN = -1  # the part of an exactly known effect, until the parts have been counted
SMALLEST_R = 1e-8  # below it the gamma-variance model is Gaussian to double precision
SHARED_EIGENVALUE = 0.01  # smaller ones are the rounding of a published matrix
WEAK_LINK = 0.01
MOSTLY_UNCORRELATED = 0.9  # the smallest eigenvalue above which weak links do no harm
SINGULAR = 1e-12
UNNAMED = ("stat", "sys", "error")


@dataclass(frozen=True, eq=False)
class Effects:
    """Shifts (row, effect) per unit of standard-normal effects. Known ones may subtract, by their sign."""

    source: Source
    rows: Indices
    columns: Floats  # with both sides made equal
    part: int
    signs: Floats | float = 1.0
    slopes: Floats | None = None  # where the sides differ: the columns for effects above 0, and below
    name: str = ""  # of an effect that is one nuisance parameter

    def extended(self, rows: Indices, shifts: Floats) -> Self:
        """One effect with these symmetric shifts on further rows."""
        more = shifts[:, None]
        return replace(
            self,
            rows=np.append(self.rows, rows),
            columns=np.vstack([self.columns, more]),
            slopes=None if self.slopes is None else np.concatenate([self.slopes, [more, more]], axis=1),
        )


@dataclass(frozen=True, eq=False)
class OwnErrors:
    """Uncertain errors that each act on one row."""

    rows: Indices
    variance: Floats  # (p² + m²)/2 of the upper and the lower error
    skew: Floats  # (p² − m²)/2
    parts: Indices


def total_errors(table: Table) -> Floats:
    """With every source independent, and at the width of its prior."""
    return np.asarray(np.hypot(*table.in_quadrature(table.sources)) * np.sqrt(0.5))


def source_sizes(table: Table, source: Source, total: Floats) -> Floats:
    """A source's signed, symmetrised errors on its rows, in units of `total`."""
    up, down = table.shifts(source)
    if (up == -down).all():
        return np.asarray(up / total[source.rows])
    return np.asarray(
        np.copysign(np.hypot(*table.sides(source)) * np.sqrt(0.5), up - down) / total[source.rows]
    )


def declared_nuisance(table: Table, source: Source) -> bool:
    """Whether the file makes it a nuisance parameter, however few rows it has."""
    linked = any(source.name in link[:2] for link in table.source_correlations)
    return linked or source.assumption in ("full", "group", "1")


def refuse_large_block(source: Source, size: int) -> None:
    if size > MAX_BLOCK:
        message = (
            f"{source.name!r} makes a correlated block of {size:,} measurements, and the limit is "
            f"{MAX_BLOCK:,}; combine them in stages"
        )
        raise InputError(Diagnostic(message, source.place))


@dataclass
class Cutter:
    """Collects the effects of one source after another, in units of each row's `total` error."""

    table: Table
    total: Floats
    known: Floats  # (2, row): the variance and skew of the exactly known, uncorrelated errors
    own: list[OwnErrors] = field(default_factory=list)
    shared: list[Effects] = field(default_factory=list)
    r: list[float] = field(default_factory=list)  # by part
    origins: list[str] = field(default_factory=list)  # by part
    common: list[int] = field(default_factory=list)  # the parts that are a whole source's common scale
    indefinite: list[str] = field(default_factory=list)

    def new_parts(self, origin: str, r: list[float]) -> Indices:
        self.r += r
        self.origins += [origin] * len(r)
        return np.arange(len(self.r) - len(r), len(self.r))

    def add_own(
        self, origin: str, rows: Indices, moments: Floats, r: Floats, part: int | None = None
    ) -> None:
        """`moments` are the variances and skews."""
        uncertain = (r > SMALLEST_R) & (moments[0] > 0)
        count = int(np.count_nonzero(uncertain))
        self.known[:, rows] += np.where(uncertain, 0, moments) if count else moments
        if count:
            parts = self.new_parts(origin, r[uncertain].tolist()) if part is None else np.full(count, part)
            self.own.append(OwnErrors(rows[uncertain], moments[0, uncertain], moments[1, uncertain], parts))

    def add_source(self, source: Source) -> None:
        alone = source.assumption == "none" and not source.blocks and not source.common_scale
        up, down = self.table.shifts(source)
        if alone and np.count_nonzero(up) > 1 and not np.count_nonzero(up + down):  # as most errors are
            moments = np.zeros((2, len(up)))
            moments[0] = (up / self.total[source.rows]) ** 2
            self.add_own(source.name, source.rows, moments, source.r)
        else:
            _SourceCutter(self, source).cut()

    def add_idle(self, fit: PostFit, names: list[str]) -> None:
        """A fit's nuisance parameters that shift no row. They may still be correlated with some that do."""
        present, sources = {each.name for each in self.shared}, {s.name: s for s in self.table.sources}
        for name, source in zip(names, map(sources.__getitem__, fit.sources), strict=True):
            if name not in present:
                r = float(source.r[source.rows.searchsorted(fit.rows[0])])
                part = int(self.new_parts(source.name, [r])[0]) if r > SMALLEST_R else KNOWN
                self.shared.append(Effects(source, fit.rows[:0], np.zeros((0, 1)), part, name=name))


class _SourceCutter:
    """Arrays named `inside` index the source's own rows."""

    def __init__(self, cutter: Cutter, source: Source) -> None:
        self.cutter, self.source, self.table = cutter, source, cutter.table
        self.sizes = source_sizes(self.table, source, cutter.total)
        self.up, self.down = self.table.shifts(source) / cutter.total[source.rows]
        self.affected = np.flatnonzero(self.sizes)
        self.common = None
        if source.common_scale and len(self.affected):
            self.common = self._part(self.affected)
            cutter.common.append(self.common)

    def _part(self, inside: Indices) -> int:
        """The part of an effect on these rows, which must agree on r."""
        r, source = self.source.r[inside], self.source
        if r.min() != r.max():
            first, other = source.rows[inside[[0, np.flatnonzero(r != r[0])[0]]]]
            raise self.table.refusal(
                f"{self.table.labels[first]} and {self.table.labels[other]} share the source {source.name!r} "
                f"but give it different r ({r[0]:g} and {r[r != r[0]][0]:g}); give r once, under sources",
                int(other),
            )
        if self.common is not None:
            return self.common
        return int(self.cutter.new_parts(source.name, [float(r[0])])[0]) if r[0] > SMALLEST_R else KNOWN

    def cut(self) -> None:
        source, table = self.source, self.table
        own = (self.sizes != 0).astype(float)  # the share of each variance that no other row shares
        for block in source.blocks:
            for inside, correlation in self._pieces(
                np.searchsorted(source.rows, block.rows), block.correlation
            ):
                for rows, rho in self._without_weak_links(inside, correlation):
                    own[rows] = self._add_block(rows, rho)
        if source.assumption == "group" or len(self.affected) == 1:
            for row in np.flatnonzero(own == 1):
                own[row] = self._add_single(np.array([row]))
        if own.any():
            plus, minus = table.sides(source) / self.cutter.total[source.rows]
            moments = own * np.array([self.sizes**2, (plus - minus) * (plus + minus) / 2])
            self.cutter.add_own(source.name, source.rows, moments, source.r, self.common)

    def _pieces(
        self, inside: Indices, correlation: float | Floats
    ) -> Iterator[tuple[Indices, float | Floats]]:
        """A block without the rows that the source leaves alone, split where nothing links it."""
        kept = np.flatnonzero(self.sizes[inside])
        if isinstance(correlation, np.ndarray):
            for piece in matrix_blocks(inside[kept], correlation[np.ix_(kept, kept)]):
                yield piece.rows, piece.correlation
        elif correlation != 0 and len(kept) > 1:
            yield inside[kept], correlation

    def _without_weak_links(
        self, inside: Indices, correlation: float | Floats
    ) -> list[tuple[Indices, float | Floats]]:
        """A block, or its strongly linked groups if only weak links join them. Those become known effects.

        Otherwise one fully correlated pair would give all that it touches a single uncertain variance.
        """
        whole = [(inside, correlation)]
        if (
            not isinstance(correlation, np.ndarray)
            or self.common is not None
            or not self.source.r[inside].any()
        ):
            return whole
        strong = np.where(np.abs(correlation) < WEAK_LINK, 0.0, correlation)
        groups = [block.rows for block in matrix_blocks(np.arange(len(inside)), strong)]
        if (
            not groups
            or len(groups[0]) == len(inside)
            or np.linalg.eigvalsh(correlation)[0] > MOSTLY_UNCORRELATED
        ):
            return whole
        links = correlation - np.eye(len(inside))
        for rows in groups:
            links[np.ix_(rows, rows)] = 0
        self._add_known(inside, *np.linalg.eigh(links))
        return [(inside[rows], correlation[np.ix_(rows, rows)]) for rows in groups]

    def _name(self, inside: Indices) -> str:
        """The name of an effect that is all of the source on these rows, if it is one nuisance parameter."""
        name = self.source.name
        if self.source.assumption == "group":
            group = self.table.groups[self.source.rows[inside[0]]]
            return f"{name}:{group}" if group else ""
        return name if len(inside) == len(self.affected) else ""

    def _add_single(self, inside: Indices) -> float:
        """A source on one row may be a nuisance parameter too. Returns the share that is left to the row."""
        source, name = self.source, self._name(inside)
        # An asymmetric error that is nothing but the row's own follows the rule for working errors.
        plain = source.name not in UNNAMED and self.up[inside] == -self.down[inside]
        if not name or not (plain or declared_nuisance(self.table, source)):
            return 1.0
        self._add_effects(inside, np.ones((1, 1)), self._part(inside), name)
        return 0.0

    def _add_block(self, inside: Indices, correlation: float | Floats) -> float:
        """Record the shared effects of one block, and return the share that is left uncorrelated."""
        size, source = len(inside), self.source
        if not isinstance(correlation, np.ndarray) and (
            correlation == 1 or (correlation > 0 and self.common is None)
        ):
            part = self._part(inside) if size * correlation > SHARED_EIGENVALUE else KNOWN
            self._add_effects(
                inside,
                np.full((size, 1), correlation**0.5),
                part,
                self._name(inside) if correlation == 1 else "",
            )
            return 1 - correlation
        refuse_large_block(source, size)
        matrix = Block(inside, correlation).matrix()
        values, vectors = np.linalg.eigh(matrix)
        if values[0] < -1e-9 and source.name not in self.cutter.indefinite:
            self.cutter.indefinite.append(source.name)
        least = float(values[0]) if values[0] > SINGULAR * size and self.common is None else 0.0
        values = values - least
        vectors *= np.where(vectors[np.abs(vectors).round(9).argmax(0), range(size)] < 0, -1, 1)
        large = values > SHARED_EIGENVALUE
        if large.any():
            whole = large.sum() == 1 and bool((np.abs(matrix) == 1).all())
            loadings = vectors[:, large] * np.sqrt(values[large])
            if large.sum() > 1 and (self.up != -self.down)[inside].any():
                # Sides depend on the basis. The symmetric root ties each effect to a row, in any order.
                root = loadings @ vectors[:, large].T
                _, first, copies = np.unique(root.round(9), axis=1, return_index=True, return_counts=True)
                loadings = root[:, first] * np.sqrt(copies)
            self._add_effects(inside, loadings, self._part(inside), self._name(inside) if whole else "")
        self._add_known(inside, values[~large], vectors[:, ~large])
        return least

    def _add_effects(self, inside: Indices, loadings: Floats, part: int, name: str) -> None:
        up, down, slopes = self.up[inside, None], -self.down[inside, None], None
        if (up != down).any():  # a negative loading moves the source down as the effect goes up
            slopes = loadings * np.where(loadings > 0, np.array([up, down]), np.array([down, up]))
        columns = self.sizes[inside, None] * loadings
        self.cutter.shared.append(
            Effects(self.source, self.source.rows[inside], columns, part, 1.0, slopes, name)
        )

    def _add_known(self, inside: Indices, values: Floats, vectors: Floats) -> None:
        if (kept := np.abs(values) > 1e-14 * len(inside)).any():
            columns = self.sizes[inside, None] * vectors[:, kept] * np.sqrt(np.abs(values[kept]))
            rows = self.source.rows[inside]
            self.cutter.shared.append(Effects(self.source, rows, columns, KNOWN, np.sign(values[kept])))
