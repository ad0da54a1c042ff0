"""The measurements of one combination, as every reader makes them and every combiner takes them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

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
    error: float = 0.0
    parameter: str = AVERAGE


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

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A name for every row."""
        return tuple(name or f"#{row + 1}" for row, name in enumerate(self.names))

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

    @property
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


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, if there is a near one."""
    from difflib import get_close_matches

    spelling = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spelling, n=1)
    return f"; did you mean {spelling[close[0]]!r}?" if close else ""
