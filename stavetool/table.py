"""The measurements of one combination, as every reader makes them and every combiner takes them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stavetool.errors import Diagnostic, InputError, Place

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

AVERAGE = "mu"
MAX_R = 2.0
MAX_MEASUREMENTS = 100_000
MAX_BLOCK = 2_000


@dataclass(frozen=True, eq=False)
class Block:
    """Measurements that one source correlates."""

    rows: Indices  # ascending rows of the table, each also in the source's `rows`
    correlation: float | Floats  # one number for every pair, or a matrix in the order of `rows`

    def matrix(self) -> Floats:
        return np.where(np.eye(len(self.rows), dtype=bool), 1.0, self.correlation)


@dataclass(frozen=True, eq=False)
class Source:
    """One source of uncertainty. Its arrays run over `rows`, the measurements that it affects."""

    name: str  # "stat", "sys", "error" or a named systematic
    rows: Indices  # ascending
    plus: Floats  # signed: negative is a shift in the opposite direction
    minus: Floats  # never negative
    relative: Flags  # where `plus` and `minus` are fractions of the value
    r: Floats
    blocks: tuple[Block, ...] = ()  # disjoint; a row in none of them is uncorrelated
    assumption: str = "none"  # the correlation in a word, for reports: none, full, group, 0.5, matrix, ...
    common_scale: bool = False
    place: Place | None = None

    @property
    def follows_fit(self) -> bool:
        """Whether it holds percentages of the fitted value, as a correlated source does."""
        return self.assumption != "none" and bool(self.relative.any())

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
                blocks.append(Block(new_row[block.rows[kept]], rho))
        kept = surviving(self.rows)
        return replace(
            self,
            rows=new_row[self.rows[kept]],
            plus=self.plus[kept],
            minus=self.minus[kept],
            relative=self.relative[kept],
            r=self.r[kept],
            blocks=tuple(sorted(blocks, key=lambda block: int(block.rows[0]))),
        )


@dataclass(frozen=True)
class Constraint:
    """A control measurement of one parameter."""

    value: float
    error: float
    r: float = 0.0


@dataclass(frozen=True)
class Prior:
    kind: Literal["flat", "normal", "exponential", "uniform", "log-uniform"] = "flat"
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Parameter:
    name: str
    start: float | None = None
    fixed: float | None = None
    min: float = -math.inf
    max: float = math.inf
    constraint: Constraint | None = None
    prior: Prior = Prior()
    place: Place | None = None


@dataclass(frozen=True)
class Reference:
    """A prediction that the results are compared with."""

    name: str
    value: float
    error: float = 0.0  # the upper one, if `minus` is given
    parameter: str = AVERAGE
    minus: float | None = None  # the lower error, where it differs

    @property
    def sides(self) -> tuple[float, float]:
        """The lower and the upper error."""
        return self.error if self.minus is None else self.minus, self.error


@dataclass(frozen=True)
class Expectation:
    """One entry of an `expect` block."""

    method: str
    figures: Mapping[str, tuple[float, float]]  # name → (expected value, allowed difference)
    parameter: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # for `Options.parse`
    place: Place | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """One combination. Excluded measurements keep their rows; `included` is what gets combined."""

    values: Floats
    sources: tuple[Source, ...]
    names: tuple[str, ...]  # "" where none was given
    groups: tuple[str, ...]  # "" where none was given
    quantities: tuple[str, ...]  # the parameter that each row measures; unused with a model
    excluded: Flags
    parameters: tuple[Parameter, ...]  # all of them, fixed ones too, in order of first appearance
    x: Floats | None = None
    model: str | None = None
    title: str = ""
    unit: str = ""
    reference: Reference | None = None
    expectations: tuple[Expectation, ...] = ()
    notes: tuple[str, ...] = ()  # each row's `note`, or empty
    place: Place | None = None  # where the document starts
    places: tuple[Place, ...] = ()  # where each row starts, or empty
    digest: str = ""  # SHA-256 of the input, and of the matrix files that it names
    fitted: Floats | None = None  # what correlated percentages are taken of; at first the values

    @classmethod
    def from_arrays(
        cls,
        value: ArrayLike,
        *,
        stat: ArrayLike | None = None,
        sys: ArrayLike | Mapping[str, ArrayLike] | None = None,
        error: ArrayLike | None = None,
        r: ArrayLike = 0.0,
        correlation: Mapping[str, ArrayLike] | None = None,
        x: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        groups: Iterable[str] | None = None,
        quantities: Iterable[str] | None = None,
        title: str = "",
        unit: str = "",
    ) -> Self:
        """Measurements to average, or points at `x`. A single number stands for a whole column.

        `sys` may map source names to columns. An error of shape (2, N) is the lower and then the upper one.
        `correlation` maps a source's name to one number or a matrix; the other sources are uncorrelated.
        """
        values = _column("value", value, None)
        if error is not None and (stat is not None or sys is not None):
            raise InputError("error is an unsplit total, so it cannot stand beside stat or sys")
        named = {"stat": stat, **(sys if isinstance(sys, Mapping) else {"sys": sys}), "error": error}
        sizes = {name: column for name, column in named.items() if column is not None}
        if not isinstance(correlation, Mapping | None):
            raise InputError('correlation must name its source, as in correlation={"sys": 0.5}')
        correlation, count, r_column = correlation or {}, len(values), _column("r", r, len(values))
        if unknown := sorted(set(correlation) - set(sizes)):
            raise InputError(
                f"correlation names {unknown[0]!r}, which is no source{suggestion(unknown[0], sizes)}"
            )
        if not ((r_column >= 0) & (r_column <= MAX_R)).all():
            raise InputError(f"r must lie between 0 and {MAX_R:g}; write 0.2 for 20%")
        sources = tuple(
            _source(name, column, r_column, correlation.get(name)) for name, column in sizes.items()
        )
        labels, members, measured = (
            (default,) * count if text is None else tuple(map(str, text))
            for text, default in ((names, ""), (groups, ""), (quantities, AVERAGE))
        )
        if not len(labels) == len(members) == len(measured) == count:
            raise InputError(f"names, groups and quantities need one entry for each of the {count} values")
        parameters = tuple(map(Parameter, dict.fromkeys(measured)))
        table = cls(values, sources, labels, members, measured, np.zeros(count, dtype=bool), parameters)
        table = replace(table, x=None if x is None else _column("x", x, count), title=title, unit=unit)
        if not (least := np.minimum(*table.errors())).all():
            raise InputError(
                f"{table.labels[least.argmin()]} has no uncertainty; give stat, sys or error above 0"
            )
        return table

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A name for every row."""
        return tuple(name or f"#{row + 1}" for row, name in enumerate(self.names))

    @cached_property
    def distinct_labels(self) -> tuple[str, ...]:
        """The labels, with the quantity or else the row's number added where one repeats."""
        uses, pairs = Counter(self.labels), Counter(zip(self.labels, self.quantities, strict=True))
        return tuple(
            label
            if uses[label] == 1
            else f"{label} ({quantity if pairs[label, quantity] == 1 else f'#{row + 1}'})"
            for row, (label, quantity) in enumerate(zip(self.labels, self.quantities, strict=True))
        )

    @cached_property
    def free_parameters(self) -> tuple[Parameter, ...]:
        return tuple(p for p in self.parameters if p.fixed is None)

    @property
    def correlated(self) -> bool:
        return any(source.blocks for source in self.sources)

    def shifts(self, source: Source) -> tuple[Floats, Floats]:
        """A source's signed upper and unsigned lower error on its rows, with percentages resolved."""
        if not source.relative.any():
            return source.plus, source.minus
        if source.follows_fit:
            base = (self.values if self.fitted is None else self.fitted)[source.rows]
        else:
            base = np.abs(self.values[source.rows])
        base = np.where(source.relative, base, 1.0)
        return source.plus * base, source.minus * np.abs(base)

    def errors(self, kind: Literal["total", "stat", "sys"] = "total") -> tuple[Floats, Floats]:
        """Each row's upper and lower error, summed in quadrature. An unsplit `error` is only in the total."""
        plus, minus = np.zeros((2, len(self)))
        for source in self.sources:
            if kind in ("total", source.name if source.name in ("stat", "error") else "sys"):
                for total, shift in zip((plus, minus), self.shifts(source), strict=True):
                    total[source.rows] = np.hypot(total[source.rows], shift)
        return plus, minus

    def take(self, rows: Indices) -> Self:
        """The table of these rows, in this order. A quantity that loses every measurement is dropped."""
        new_row = np.full(len(self), -1)
        new_row[rows] = np.arange(len(rows))
        sources = (source.take(new_row) for source in self.sources)
        listed = rows.tolist()

        def pick(column: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple([column[row] for row in listed]) if column else ()

        quantities = pick(self.quantities)
        measured = set(quantities)
        return replace(
            self,
            values=self.values[rows],
            sources=tuple(source for source in sources if len(source.rows)),
            names=pick(self.labels),
            groups=pick(self.groups),
            quantities=quantities,
            excluded=self.excluded[rows],
            parameters=tuple(p for p in self.parameters if self.model or p.name in measured),
            x=None if self.x is None else self.x[rows],
            notes=pick(self.notes),
            places=pick(self.places),
            fitted=None if self.fitted is None else self.fitted[rows],
        )

    @cached_property
    def included(self) -> Self:
        if self.excluded.all():
            raise self.refusal("every measurement is excluded; keep at least one")
        return self.take(np.flatnonzero(~self.excluded)) if self.excluded.any() else self

    def rows_named(self, name: str) -> Indices:
        """The one measurement with this name, or else the members of the group with it."""
        rows = [row for row, label in enumerate(self.labels) if label == name]
        members = [row for row, group in enumerate(self.groups) if group and group == name]
        if len(rows) > 1 and rows != members:
            raise self.refusal(f"{len(rows)} measurements are named {name!r}; give them different names")
        if rows and members and rows != members:
            raise self.refusal(f"{name!r} names both a measurement and a group; rename one of them")
        if not rows and not members:
            hint = suggestion(name, (*self.labels, *self.groups))
            raise self.refusal(f"no measurement or group is named {name!r}{hint}")
        return np.array(rows or members)

    def excluding(self, names: Iterable[str]) -> Self:
        excluded = self.excluded.copy()
        for name in names:
            excluded[self.rows_named(name)] = True
        return replace(self, excluded=excluded)

    def with_r(self, r: float, only: str | None = None) -> Self:
        """Set r on every source except `stat`, or on the one named."""
        sources = tuple(
            replace(source, r=np.full(len(source.rows), r))
            if source.name != "stat" and only in (None, source.name)
            else source
            for source in self.sources
        )
        return replace(self, sources=sources)

    def refusal(self, message: str, row: int | None = None) -> InputError:
        """An error that points at one row, or at the document."""
        place = self.places[row] if row is not None and self.places else self.place
        return InputError(Diagnostic(message, place))


def _column(name: str, given: ArrayLike, length: int | None, *, sides: tuple[int, ...] = ()) -> Floats:
    try:
        column = np.array(given, dtype=float, ndmin=1)
        column = np.array(np.broadcast_to(column, (*sides, length or column.size)))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be {'one number, or one for each value' if length else 'a list of numbers'}"
        ) from None
    if not 0 < column.shape[-1] <= MAX_MEASUREMENTS:
        raise InputError(f"there must be 1 to {MAX_MEASUREMENTS:,} values, not {column.shape[-1]:,}")
    if not np.isfinite(column).all():
        raise InputError(f"{name}[{np.argwhere(~np.isfinite(column))[0, -1]}] is not a finite number")
    return column


def _source(name: str, sizes: ArrayLike, r: Floats, correlation: ArrayLike | None) -> Source:
    minus, plus = _column(name, sizes, len(r), sides=(2,))
    rows, r = np.arange(len(r)), r * (name != "stat")
    source = Source(name, rows, plus, np.abs(minus), np.zeros(len(r), dtype=bool), r)
    if correlation is None:
        if plus.min() < 0:
            raise InputError(f"{name}[{plus.argmin()}] is negative, which only a correlated source may be")
        return source
    rho = np.array(correlation, dtype=float)
    square = rho.shape == (len(r), len(r)) and np.allclose(rho, rho.T) and np.allclose(rho.diagonal(), 1)
    if not ((square or rho.ndim == 0) and (np.abs(rho) <= 1 + 1e-12).all()):
        raise InputError(
            f"the correlation of {name} must be a number from -1 to 1, or a symmetric matrix of such numbers "
            "with a row for each value and 1 on its diagonal"
        )
    block = Block(rows, rho if square else float(rho))
    return replace(source, blocks=(block,), assumption="matrix" if square else f"{rho:g}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, if there is a near one."""
    from difflib import get_close_matches

    spelling = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spelling, n=1)
    return f"; did you mean {spelling[close[0]]!r}?" if close else ""
