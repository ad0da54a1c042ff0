"""Sources of uncertainty, their correlations, and what an experiment's own fit found for them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from stavetool.errors import Place
from stavetool.table.basics import Flags, Floats, Frozen, Indices

if TYPE_CHECKING:
    from stavetool.table.measurements import Table


def signed_shifts(plus: Floats, minus: Floats) -> tuple[Floats, Floats]:
    """Shifts up and down from an upper and a lower error. A negative `plus` reverses the direction."""
    opposite = np.signbit(plus)
    return np.where(opposite, -minus, plus), np.where(opposite, -plus, -minus)


@dataclass(frozen=True, eq=False)
class Block(Frozen):
    """Measurements that one source correlates."""

    rows: Indices  # ascending rows of the table, each also in the source's `rows`
    correlation: float | Floats  # one number for every pair, or a matrix in the order of `rows`
    rounding: float = 0.0  # how far the digits that were typed may have moved an entry of the matrix

    def matrix(self) -> Floats:
        return np.where(np.eye(len(self.rows), dtype=bool), 1.0, self.correlation)


@dataclass(frozen=True, eq=False)
class Source(Frozen):
    """One source of uncertainty. Its arrays run over `rows`, the measurements that it affects."""

    name: str  # "stat", "sys", "error" or a named systematic
    rows: Indices  # ascending
    up: Floats  # the signed shift as the source goes up by one sigma
    down: Floats  # and as it goes down: −up for a symmetric error
    relative: Flags  # where the shifts are fractions of the value
    r: Floats
    blocks: tuple[Block, ...] = ()  # disjoint; a row in none of them is uncorrelated
    assumption: str = "none"  # the correlation in a word, for reports: none, full, group, 0.5, matrix, ...
    common_scale: bool = False
    place: Place | None = None
    of: Literal["fitted", "measured"] = "fitted"  # what its percentages are taken of
    category: str = ""  # the heading under which reports sum it with others

    @property
    def follows_fit(self) -> bool:
        """Whether it holds percentages of the fitted value."""
        return self.of == "fitted" and bool(self.relative.any())

    def scaled(self, factors: Floats | float) -> Self:
        return replace(self, up=self.up * factors, down=self.down * factors)

    def take(self, new_row: Indices) -> Self:
        """Renumber the rows; those that `new_row` maps to -1 are dropped."""

        def surviving(rows: Indices) -> Indices:
            order = np.argsort(new_row[rows])
            return order[new_row[rows[order]] >= 0]

        blocks = []
        for block in self.blocks:
            kept, rho = surviving(block.rows), block.correlation
            if len(kept) > 1:
                rho = rho[np.ix_(kept, kept)] if isinstance(rho, np.ndarray) else rho
                blocks.append(Block(new_row[block.rows[kept]], rho, block.rounding))
        kept = surviving(self.rows)
        return replace(
            self,
            rows=new_row[self.rows[kept]],
            up=self.up[kept],
            down=self.down[kept],
            relative=self.relative[kept],
            r=self.r[kept],
            blocks=tuple(sorted(blocks, key=lambda block: int(block.rows[0]))),
        )


@dataclass(frozen=True, eq=False)
class PostFit(Frozen):
    """What one experiment's own fit found for its nuisance parameters, whose priors had unit width.

    Its rows hold the published values. With V the published covariance, a source's shifts on them are its
    column of V[rows, sources] · V[sources, sources]⁻¹, and `stat` is what is left with all sources fixed.
    """

    group: str
    rows: Indices  # its estimates, ascending
    sources: tuple[str, ...]
    covariance: Floats  # V[sources, sources]
    pulls: Floats
    place: Place | None = None

    def shifts(self, sources: Mapping[str, Source]) -> Floats:
        """(source, row): those of its own sources on its own rows; 0 for any not among `sources`."""
        shifts = np.zeros((len(self.sources), len(self.rows)))
        for line, source in zip(shifts, map(sources.get, self.sources), strict=True):
            if source is not None:
                line[:] = source.up[source.rows.searchsorted(self.rows)]
        return shifts

    def take(self, new_row: Indices) -> Self:
        rows = np.sort(new_row[self.rows])
        return replace(self, rows=rows[rows >= 0])


def with_cross_terms(table: "Table", sources: list[Source], sides: Floats) -> Floats:
    """The errors `sides`, which take these sources as independent, with what ties them on one row."""
    by_name, unit = {source.name: source for source in sources}, np.where(sides > 0, sides, 1)
    cross = np.zeros(sides.shape)  # as a share of the variance
    for fit in table.postfits:
        shifts = fit.shifts(by_name)[None] / unit[:, None, fit.rows]
        cross[:, fit.rows] += (shifts * (fit.covariance @ shifts - shifts)).sum(1)
    for *names, rho in table.source_correlations:
        if by_name.keys() >= set(names):
            first, second = (_signed_sides(table, by_name[name]) / unit for name in names)
            for fit in table.postfits:  # its covariance has the say on its own sources
                first[:, fit.rows] *= set(names).isdisjoint(fit.sources)
            cross += 2 * rho * first * second
    return np.asarray(sides * np.sqrt(np.maximum(1 + cross, 0)))


def _signed_sides(table: "Table", source: Source) -> Floats:
    sides = np.zeros((2, len(table)))
    sides[:, source.rows] = np.copysign(table.sides(source), np.subtract(*table.shifts(source)))
    return sides
