"""The null directions of a total covariance, exact or within the digits typed: those of normalised spectra.

Each states a relation between the measurements. Everything here is in units of each row's total error.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.model.digits import half_digits
from stavetool.model.effects import KNOWN, SINGULAR, Cutter, Effects, source_sizes
from stavetool.model.references import REFERENCE
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, Source, Table

FREED = 1e4  # the variance that takes a direction out of χ², and still leaves the others twelve digits
LARGEST_NULL = 0.03  # an eigenvalue; a matrix of two digits gives the real ones above this
COARSEST_CORRELATION, COARSEST_SIZE = 0.005, 0.05  # one digit is a round number, not a rounded one
ROUNDING_SIGMAS = 3.5  # of an eigenvalue, whose entries' rounding errors are independent and uniform
PAIR_NULL = 5e-4  # a correlation of ±0.999 between two rows is taken as it stands
ISOLATED = 0.1  # a smooth correlation has small eigenvalues too, but several of them
MINOR = 0.15  # of a direction's largest component: below it a row is in it only through rounding
LEAST_TILT, MOST_TILT = 0.05, 0.25  # bounds on the angle by which a direction is taken to be uncertain
MISS_SIGMAS = 5.0  # of the largest variance that the digits leave possible in the direction


@dataclass(frozen=True, eq=False)
class Null:
    """One direction, on the rows of its connected block."""

    source: Source
    rows: Indices
    direction: Floats  # of unit length
    tilt: float  # how far rounding may have turned it
    allowance: float  # how far rounding may have moved the values along it

    @property
    def members(self) -> Indices:
        return self.rows[np.flatnonzero(np.abs(self.direction) > MINOR * np.abs(self.direction).max())]

    def rescaled(self, factors: Floats) -> "Null":
        """The same relation, with each row's unit multiplied by its factor."""
        direction = self.direction * factors[self.rows]
        return replace(self, direction=direction / np.linalg.norm(direction))

    def effects(self) -> Effects:
        return Effects(self.source, self.rows, FREED**0.5 * self.direction[:, None], KNOWN)


def suspect_blocks(cutter: Cutter, shared: list[Effects]) -> list[tuple[list[Effects], Floats]]:
    """The connected sets of effects on rows with next to no error of their own, each with those variances."""
    table, count = cutter.table, len(cutter.table)
    if not shared:
        return []
    own = cutter.known[0].copy()
    for errors in cutter.own:
        own[errors.rows] += errors.variance
    for effects in shared:
        if len(effects.rows) == 1:
            own[effects.rows] += (effects.columns**2 * effects.signs).sum()
    own = own[:count]
    if own.min() > LARGEST_NULL:
        return []
    suspect = own <= SINGULAR
    for source in table.sources:
        for block in filter(_is_matrix, source.blocks):
            suspect[block.rows] |= own[block.rows] <= LARGEST_NULL
    members = []
    for effects in shared if suspect.any() else ():
        inside = np.flatnonzero(suspect[effects.rows[effects.rows < count]])
        # What a reference fixes exactly is to be tested, and not imposed.
        if len(inside) and len(effects.rows) > 1 and not effects.source.name.startswith(REFERENCE):
            members.append(replace(effects, rows=effects.rows[inside], columns=effects.columns[inside]))
    labels, blocks = linked_rows(count, [effects.rows for effects in members]), defaultdict(list)
    for effects in members:
        blocks[labels[effects.rows[0]]].append(effects)
    return [(group, own) for group in blocks.values()]


def _is_matrix(block: Block) -> bool:
    return isinstance(block.correlation, np.ndarray) or block.correlation < 0


def null_directions(cutter: Cutter, members: list[Effects], own: Floats) -> Iterator[Null]:
    """Those of one block that state a relation. A block with any other is left to be refused."""
    rows = np.unique(np.concatenate([effects.rows for effects in members]))
    if not 1 < len(rows) <= MAX_BLOCK:
        return
    matrix = np.diag(own[rows])
    for effects in members:
        matrix[np.ix_(*[rows.searchsorted(effects.rows)] * 2)] += (
            effects.columns * effects.signs
        ) @ effects.columns.T
    if np.linalg.eigvalsh(matrix)[0] > LARGEST_NULL:
        return
    values, vectors = np.linalg.eigh(matrix)
    rounding = _Rounding(cutter, rows)
    small = np.flatnonzero(values <= LARGEST_NULL)
    small = small[np.abs(values[small]) <= rounding.tolerances(vectors[:, small])]
    if not 0 < len(small) <= len(rows) / 2:  # a spectrum has at least two bins
        return
    others = np.maximum(np.abs(np.delete(values, small)), SINGULAR)
    turned = ROUNDING_SIGMAS * rounding.entries.mean() / 3**0.5 * float(np.linalg.norm(1 / others))
    source = next((m.source for m in members if any(map(_is_matrix, m.source.blocks))), members[0].source)
    for direction in apart(vectors[:, small])[0].T:
        variance, tolerance = direction @ matrix @ direction, rounding.tolerances(direction[:, None])[0]
        tilt = LEAST_TILT + turned + 2 * float(np.linalg.norm(direction * rounding.totals))
        allowance = MISS_SIGMAS * (tolerance + abs(variance)) ** 0.5
        null = Null(source, rows, direction, min(tilt, MOST_TILT), allowance)
        if _is_relation(cutter.table, null, variance, others.min()):
            yield replace(null, allowance=allowance + _rounding_of_values(cutter, null))


class _Rounding:
    """How far the typed digits may have moved one block of the total."""

    def __init__(self, cutter: Cutter, rows: Indices) -> None:
        table, self.entries = cutter.table, np.zeros((len(rows), len(rows)))
        self.sizes, self.totals = np.zeros((2, len(rows)))  # squared and summed; and of each row's total
        inside, used = np.isin(np.arange(len(table)), rows), 0
        of_values = half_digits(table.values[rows]) / np.maximum(
            np.abs(table.values[rows]), cutter.total[rows]
        )
        for source in table.sources:
            if not (own := inside[source.rows]).any():
                continue
            sizes, at = source_sizes(table, source, cutter.total), rows.searchsorted(source.rows[own])
            typed = np.maximum(np.abs(source.up), np.abs(source.down))[own]
            moved = np.abs(sizes[own]) * half_digits(typed) / np.where(typed > 0, typed, np.inf)
            moved += np.abs(sizes[own]) * source.relative[own] * of_values[at]
            self.sizes[at] += np.minimum(moved, COARSEST_SIZE) ** 2
            self.totals[at] += moved * np.abs(sizes[own])
            used += 1
            for block in source.blocks:
                if _is_matrix(block) and (kept := inside[block.rows]).any():
                    among = source.rows.searchsorted(block.rows)
                    scale = np.abs(sizes[among[kept]])
                    moved = _of_entries(block, source.up[among])[np.ix_(kept, kept)]
                    square = np.ix_(*[rows.searchsorted(block.rows[kept])] * 2)
                    self.entries[square] += moved * np.outer(scale, scale)
        # Rounded sizes turn each source's null direction, so those of several no longer coincide.
        self.sizes *= used > 1

    def tolerances(self, vectors: Floats) -> Floats:
        """For the variance along each of (row, vector)."""
        worst = (np.abs(vectors) * (self.entries @ np.abs(vectors))).sum(0)
        likely = np.sqrt(2 / 3 * (vectors**2 * (self.entries**2 @ vectors**2)).sum(0))
        exact = SINGULAR * len(vectors)
        return np.asarray(np.minimum(worst, ROUNDING_SIGMAS * likely) + 3 * self.sizes @ vectors**2 + exact)


def _of_entries(block: Block, sizes: Floats) -> Floats:
    """How far rounding may have moved each correlation, whether typed as one or as a covariance."""
    rho, scale = block.matrix(), np.abs(np.outer(sizes, sizes))
    if (moved := half_digits(rho)).any():
        moved = np.minimum(moved, COARSEST_CORRELATION) * (1 - np.eye(len(rho)))
    elif (moved := half_digits(rho * scale)).any():
        moved = np.minimum(moved / np.where(scale > 0, scale, np.inf), COARSEST_SIZE)
    else:  # rescaled since it was read
        moved = np.full(rho.shape, COARSEST_CORRELATION if block.rounding else 0.0)
    return np.minimum(moved, block.rounding or np.inf)


def _rounding_of_values(cutter: Cutter, null: Null) -> float:
    table, rows = cutter.table, null.rows
    moved = np.zeros(len(rows))
    for part in (inside := np.isin(rows, null.members), ~inside):  # another experiment has its own digits
        moved[part] = half_digits(table.values[rows[part]])
    if table.last_digits is not None:
        moved = np.fmin(moved, 0.5 * 10 ** table.last_digits[rows])
    return float(np.abs(null.direction) @ np.minimum(moved / cutter.total[rows], 1))


def apart(vectors: Floats) -> tuple[Floats, list[int]]:
    """A basis of the same space in which two experiments' directions do not mix, and a row for each."""
    left, pivots = vectors.copy(), []
    for _ in vectors.T:
        pivots.append(int(np.vecdot(left, left).argmax()))
        unit = left[pivots[-1]] / np.linalg.norm(left[pivots[-1]])
        left -= np.outer(left @ unit, unit)
    basis = vectors @ np.linalg.inv(vectors[pivots])
    return np.asarray(basis / np.linalg.norm(basis, axis=0)), pivots


def _is_relation(table: Table, null: Null, variance: float, next_variance: float) -> bool:
    """One that compares measurements of the same thing is only a strong correlation, or a slip."""
    members = null.members
    signs = np.sign(null.direction[null.rows.searchsorted(members)])
    subjects = [table.subjects[row] for row in members.tolist()]
    columns = [
        column[members] for column in (table.x, table.theory, *table.at.values()) if column is not None
    ]
    columns += [column[members] for column in table.slopes.values()]
    places = zip(subjects, *(np.nan_to_num(column).tolist() for column in columns), strict=True)
    if len(set(places)) < len(members) or len(set(zip(subjects, signs, strict=True))) > len(set(subjects)):
        return False
    if variance <= SINGULAR * len(null.rows):
        return True
    return (len(members) > 2 or variance < PAIR_NULL) and (np.ptp(signs) == 0 or next_variance > ISOLATED)
