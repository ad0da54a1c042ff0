"""HEPData's covariance and correlation tables: their entries, their rows, and the errors that they cover."""

import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stavetool.errors import InputError
from stavetool.read.importers.hepdata_errors import (
    STAT,
    SYS,
    TOTAL,
    Point,
    Shift,
    excludes,
    is_overall,
    own_words,
    quadrature,
    says,
    words,
)
from stavetool.read.importers.hepdata_tables import DataTable, Key, Variable, number, refusal
from stavetool.read.importers.hepdata_totals import UNSPLIT, listing
from stavetool.read.importers.writing import unused_name
from stavetool.read.numbers import shown
from stavetool.table import MAX_BLOCK

MATRIX_WORDS = r"cov|covar\w*|corr|correlations?"
SAME_ERRORS = 0.03  # how far, relatively, two-digit errors can be from the roots of the diagonal
_NEAR_ERRORS = 0.25  # and symmetrised or one-digit ones; beyond that the matrix is of something else
_SAME_ENTRY = 1e-4  # relatively, for an entry that is printed twice


@dataclass(eq=False)
class Matrix:
    table: DataTable
    column: Variable
    keys: list[tuple[Key, ...]]
    entries: NDArray[Any]  # Decimals, as published
    kind: str  # covariance or correlation

    def refusal(self, message: str) -> InputError:
        return refusal(self.table.reader, message, self.column.node)

    @property
    def captions(self) -> list[str]:
        """What is written of it, the most particular first."""
        own = " ".join([self.column.name, *self.column.qualifiers])
        return [
            own,
            self.table.name,
            self.table.description.split(". ")[0],
            Path(self.table.reader.path).stem,
        ]

    @property
    def part(self) -> str:
        """`stat`, `sys` or `error`, if a caption says which it is of."""
        for caption in map(own_words, self.captions):
            stat, sys = says(caption, STAT), says(caption, SYS)
            if stat or sys or says(caption, f"{TOTAL}|full"):
                return "error" if stat == sys else "stat" if stat else "sys"
        return ""

    def on(self, points: list[Point | None]) -> "Placed":
        kept = [index for index, point in enumerate(points) if point and point.value is not None]
        placed = [point for point in points if point and point.value is not None]
        return Placed(self, placed, self.entries[np.ix_(kept, kept)], self.kind)

    def rows_of(self, points: list[Point]) -> list[Point | None] | None:
        """The point that each of its rows is of: by bin, or else by number. None if these are not its own."""
        varying = [i for i in range(len(points[0].key)) if len({point.key[i] for point in points}) > 1]
        by_bin = {tuple(point.key[i] for i in varying): point for point in points}
        if len(by_bin) == len(points) and by_bin.keys() >= set(self.keys):
            return [by_bin[key] for key in self.keys]
        by_centre = {tuple(map(_centre, key)): point for key, point in by_bin.items()}
        if len(by_centre) == len(points) and by_centre.keys() >= set(self.keys):
            return [by_centre[key] for key in self.keys]
        if len(points) - len(self.keys) not in (0, 1):  # a normalised spectrum's may lack the last bin
            return None
        ranks = [_rank(key) for key in self.keys]
        if set(ranks) in (set(range(len(ranks))), set(range(1, len(ranks) + 1))):
            return [points[(rank or 0) - (0 not in ranks)] for rank in ranks]
        named = all(isinstance(part, str) for key in self.keys for part in key)
        return list(points[: len(ranks)]) if named else None


@dataclass(eq=False)
class Placed:
    """A matrix over these points."""

    matrix: Matrix
    points: list[Point]
    entries: NDArray[Any]
    kind: str
    source: str = ""

    @property
    def errors(self) -> list[float]:
        return [math.sqrt(variance) for variance in self.entries.diagonal()]

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(name for point in self.points for name in point.errors))

    def summed(self, names: list[str]) -> list[Shift]:
        return [quadrature(p.errors[name] for name in names if name in p.errors) for p in self.points]

    def mismatch(self, names: list[str]) -> float:
        """The largest relative difference between these errors' sum and the diagonal."""
        pairs = zip(self.errors, self.summed(names), strict=True)
        gaps = [(error, max(min(s.sides) - error, error - max(s.sides), 0)) for error, s in pairs]
        return max((gap / error if error else math.inf for error, gap in gaps if gap), default=0.0)

    def best_cover(self) -> list[str]:
        """The errors that a covariance holds, by the arithmetic. Its caption only settles a tie."""
        every = self.sources
        systematic = [name for name in every if name != "stat"]
        covers = [
            [n for n in names if keep or not is_overall(n)]
            for names in (every, systematic)
            for keep in (1, 0)
        ]
        covers = (
            [["stat"]] * (self.matrix.part == "stat") + covers[2 * (self.matrix.part == "sys") :] + covers
        )
        covers += [[name] for name in every]
        best = min(map(self.mismatch, covers))
        return next(cover for cover in covers if self.mismatch(cover) <= 2 * best + 1e-6)


def _centre(key: Key) -> Key:
    return (key[0] + key[1]) / 2 if isinstance(key, tuple) else key


def _rank(key: tuple[Key, ...]) -> int | None:
    """The number of a bin that is labelled 3, 3.0, 'bin 3' or 2.5 to 3.5."""
    found = re.fullmatch(r"(?:bin\W*)?(\d{1,6})(?:\.0*)?", str(_centre(key[0])), re.IGNORECASE)
    return int(found[1]) if found and len(key) == 1 else None


def _has_errors(table: DataTable) -> bool:
    return any(table.reader.items(c.get("errors"), "errors") for v in table.outputs for c in v.cells)


def is_matrix(table: DataTable) -> bool:
    if not table.outputs or not table.inputs or _has_errors(table):
        return False
    keys, half = table.keys(table.outputs[0]), len(table.inputs) // 2
    if len(table.inputs) % 2 == 0:
        return (len(keys) > 1 and {key[:half] for key in keys} == {key[half:] for key in keys}) or _called_so(
            table
        )
    return len(table.outputs) == len(keys) > 1 and _called_so(table)


def _called_so(table: DataTable) -> bool:
    captions = (table.name, table.description, Path(table.reader.path).stem, table.outputs[0].name)
    return says(" ".join((*captions, *table.outputs[0].qualifiers)), MATRIX_WORDS)


def read_matrices(table: DataTable) -> list[Matrix]:
    """One for each column that lists pairs of bins, or one whose columns are the table's."""
    half = len(table.inputs) // 2
    if len(table.inputs) % 2:
        keys = table.keys(table.outputs[0])
        cells = [
            (key, other, column, row)
            for other, column in zip(keys, table.outputs, strict=True)
            for row, key in enumerate(table.keys(column))
        ]
        return [_matrix(table, cells)]
    return [
        _matrix(table, [(key[:half], key[half:], column, row) for row, key in enumerate(table.keys(column))])
        for column in table.outputs
    ]


def _matrix(table: DataTable, cells: list[tuple[tuple[Key, ...], tuple[Key, ...], Variable, int]]) -> Matrix:
    """Entries may be repeated, and one triangle is enough."""
    index = {key: i for i, key in enumerate(dict.fromkeys(key for cell in cells for key in cell[:2]))}
    if not 0 < len(index) <= MAX_BLOCK:
        raise refusal(table.reader, f"a matrix must have 1 to {MAX_BLOCK:,} bins; choose another table")
    entries = np.full((len(index), len(index)), None, dtype=object)
    for first, second, column, row in cells:
        if (entry := number(column.text(row).rstrip("% "))) is not None:
            i, j = index[first], index[second]
            if entries[i, j] is not None and not math.isclose(entries[i, j], entry, rel_tol=_SAME_ENTRY):
                message = f"bins {i + 1} and {j + 1} have both {entries[i, j]} and {entry}; keep one"
                raise refusal(table.reader, message, column.nodes[row])
            entries[i, j] = entry
    matrix = Matrix(table, cells[0][2], list(index), entries, "covariance")
    for triangle in np.tril_indices(len(index), -1), np.triu_indices(len(index), 1):
        if not any(entries[triangle]):
            entries[triangle] = entries.T[triangle]
    for i, j in np.ndindex(entries.shape):
        entries[i, j] = next((e for e in (entries[i, j], entries[j, i]) if e is not None), Decimal(0))
    diagonal = entries.diagonal()
    called = next((c for c in matrix.captions if says(c, MATRIX_WORDS)), "")
    if not any(diagonal):  # a correlation table may leave out its ones
        np.fill_diagonal(entries, Decimal(100 if abs(entries).max() > 1 else 1))
    for power in (0, 2):
        unit = all(math.isclose(entry, 10**power, rel_tol=_SAME_ENTRY) for entry in diagonal)
        if unit and (not says(called, r"cov\w*") or says(called, r"corr\w*")):
            matrix.kind, matrix.entries = "correlation", entries * Decimal(1).scaleb(-power)
            np.fill_diagonal(matrix.entries, Decimal(1))
    scale = np.sqrt(abs(np.outer(diagonal, diagonal)).astype(float))
    if min(diagonal) < 0 or (abs(entries - entries.T).astype(float) > SAME_ERRORS * scale).any():
        raise matrix.refusal("this is no covariance or correlation matrix; choose another table")
    return matrix


def _add_missing_errors(placed: Placed) -> None:
    """A covariance can be the only record of an error, or of how a total divides."""
    part, sources = placed.matrix.part or "error", placed.sources
    if placed.kind != "covariance" or (sources and placed.mismatch(placed.best_cover()) <= SAME_ERRORS):
        return
    whole = next((name for name in ("error", UNSPLIT) if name in sources), None)
    other = {"stat": "sys", "sys": "stat"}.get(part)
    for point, error in zip(placed.points, placed.errors, strict=True):
        shift = Shift(error, -error)
        if other and whole in point.errors and error <= (1 + SAME_ERRORS) * point.errors[whole].size:
            point.errors |= {part: shift, other: point.errors.pop(whole).less(shift)}
        elif not sources or sources == [other]:
            point.errors[part] = shift


def _cover(placed: Placed) -> list[str]:
    matrix, sources = placed.matrix, placed.sources
    if placed.kind == "covariance":
        cover = placed.best_cover()
        if (mismatch := placed.mismatch(cover)) > _NEAR_ERRORS:
            ours = placed.summed(sources)[0].size
            first = f"its first bin has an error of {placed.errors[0]:.3g}, and the table's has {ours:.3g}"
            cause = f"this covariance matches no sum of the table's errors ({first})"
            raise matrix.refusal(f"{cause}; check that it is this table's, and in the same unit")
        if mismatch > SAME_ERRORS:
            message = f"the covariance differs from the table's errors by up to {mismatch:.0%}, and is used"
            matrix.table.reader.warn(matrix.column.node, message)
        return cover
    named = [name for name in sources if words(name) and says(own_words(matrix.captions[0]), words(name))]
    if len(named) == 1 and named[0] not in ("stat", "sys"):
        return named
    apart = UNSPLIT in sources or any(map(excludes, matrix.captions))
    cover = [name for name in sources if not (apart and is_overall(name))]
    if matrix.part in ("stat", "sys"):
        cover = [name for name in cover if (name == "stat") == (matrix.part == "stat")]
    if not cover or (matrix.part == "sys" and {"error", UNSPLIT} & set(cover)):
        raise matrix.refusal(
            f"the table has no {matrix.part or 'such'} errors for this correlation; leave it out"
        )
    return cover


def _as_covariance(placed: Placed, cover: list[str]) -> NDArray[Any]:
    if placed.kind == "covariance":
        return placed.entries
    errors = np.array([Decimal(f"{shift.size:.8g}") for shift in placed.summed(cover)])
    return np.asarray(placed.entries * np.outer(errors, errors))


def apply_matrices(matrices: list[Placed]) -> list[Placed]:
    """Give each matrix of the same points a source, and take the errors that it holds from the points."""
    for placed in sorted(matrices, key=lambda placed: placed.matrix.part in ("stat", "sys")):
        _add_missing_errors(placed)
    covers = {placed: _cover(placed) for placed in matrices}
    own: dict[Placed, list[str]] = {}
    for placed in sorted(matrices, key=lambda placed: (len(covers[placed]), placed.kind != "covariance")):
        cover, reader, node = covers[placed], placed.matrix.table.reader, placed.matrix.column.node
        inner = [other for other in own if set(own[other]) & set(cover)]
        rest = [name for name in cover if not any(name in own[other] for other in inner)]
        said = f"the {placed.kind} in {shown(placed.matrix.table.title)} is that of {listing(cover)}"
        if not rest:
            reader.warn(node, f"{said}, which other matrices already give, so it is left out")
            continue
        if any(other.points != placed.points or not set(own[other]) <= set(cover) for other in inner):
            raise placed.matrix.refusal(f"{said}, and overlaps with another matrix; leave one out")
        reader.warn(node, said + ", and takes their place" * (placed.kind == "covariance"))
        if inner:
            entries = _as_covariance(placed, cover) - sum(_as_covariance(each, own[each]) for each in inner)
            placed = replace(placed, kind="covariance", entries=entries)
        own[placed] = rest
    names = matrices[0].sources
    for placed, cover in own.items():
        others = [name for name in names if name not in cover]
        whole = UNSPLIT if others else "error"
        merged = whole if "stat" in cover or UNSPLIT in cover else unused_name("sys", others)
        placed.source = cover[0] if len(cover) == 1 else merged
        names = [*others, placed.source]
        for point, summed in zip(placed.points, placed.summed(cover), strict=True):
            parts = [point.errors.pop(name) for name in cover if name in point.errors]
            if placed.kind == "correlation" and parts:
                point.errors[placed.source] = parts[0].unsigned() if len(parts) == 1 else summed
    return list(own)
