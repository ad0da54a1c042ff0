"""The measurements of one combination, as every reader makes them and every combiner takes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.table import selection
from stavetool.table.annotations import Display, Expectation, JointReference, Reference
from stavetool.table.basics import Flags, Floats, Frozen, Indices, suggestion
from stavetool.table.parameters import Parameter, Relation
from stavetool.table.sources import PostFit, Source, with_cross_terms


@dataclass(frozen=True, eq=False)
class Table(Frozen):
    """One combination. Excluded measurements keep their rows; `included` is what gets combined.

    A row measures one of four things: a `quantity`, a formula in `measures`, a linear `theory`, or else a
    point of the `model`. A column of numbers is NaN, and one of text is "", on the rows that lack it.

    Make one with `load`, `from_arrays` or `from_frame`. It never changes: `excluding`, `with_r` and `take`
    return new ones. `values`, `labels` and `errors()` describe its rows.

        table = load("wmass.yaml").excluding(["CDF-II"]).with_r(0.2)
    """

    values: Floats
    sources: tuple[Source, ...]
    names: tuple[str, ...]  # "" where none was given
    groups: tuple[str, ...]  # "" where none was given
    quantities: tuple[str, ...]  # the parameter or derived quantity that a row measures directly
    excluded: Flags
    parameters: tuple[Parameter, ...]  # all of them, fixed ones too, in order of first appearance
    x: Floats | None = None
    model: str | None = None  # a formula, or the name and arguments of `function`
    title: str = ""
    unit: str = ""
    reference: Reference | JointReference | None = None
    expectations: tuple[Expectation, ...] = ()
    notes: tuple[str, ...] = ()  # each row's `note`, or empty
    place: Place | None = None  # where the document starts
    places: tuple[Place, ...] = ()  # where each row starts, or empty
    digest: str = ""  # SHA-256 of the input, and of the matrix files that it names
    fitted: Floats | None = None  # what percentages are taken of; at first the values
    measures: tuple[str, ...] = ()  # each row's formula, or empty
    at: Mapping[str, Floats] = field(default_factory=dict)  # the predictors besides x
    x_error: Floats | None = None  # 0 where x is exact
    bins: Floats | None = None  # (row, 2): the edges, of which x is the centre
    theory: Floats | None = None
    slopes: Mapping[str, Floats] = field(default_factory=dict)  # by parameter; 0 where none is given
    derived: Mapping[str, str] = field(default_factory=dict)  # name → formula, in the file's order
    relations: tuple[Relation, ...] = ()
    function: Callable[..., Any] | None = None  # the model, called with predictors and parameters by name
    source_correlations: tuple[tuple[str, str, float], ...] = ()  # by the sources' `name`
    postfits: tuple[PostFit, ...] = ()
    last_digits: Floats | None = None  # the power of ten of each value's last typed digit
    display: Display = field(default_factory=Display)
    read_with: tuple[str, ...] = ()  # the model and columns that the caller gave, as the command's arguments
    bin_nodes: int = 8  # of the quadrature in each bin, which a fit raises until its predictions stay put

    @classmethod
    def from_arrays(
        cls,
        value: Any,
        *,
        stat: ArrayLike | Mapping[str, ArrayLike] | None = None,
        sys: ArrayLike | Mapping[str, Any] | None = None,
        error: ArrayLike | Mapping[str, ArrayLike] | None = None,
        covariance: ArrayLike | None = None,
        r: ArrayLike = 0.0,
        correlation: Mapping[str, ArrayLike] | None = None,
        x: ArrayLike | None = None,
        x_error: ArrayLike | None = None,
        at: Mapping[str, ArrayLike] | None = None,
        bins: ArrayLike | None = None,
        quantities: Iterable[str] | None = None,
        measures: Iterable[str] | None = None,
        theory: ArrayLike | None = None,
        slopes: Mapping[str, ArrayLike] | None = None,
        names: Iterable[str] | None = None,
        groups: Iterable[str] | None = None,
        title: str = "",
        unit: str = "",
    ) -> "Table":
        """A table from columns, which mean what a file's keys do. A single number stands for a whole column.

        `value` holds numbers, or `uncertainties` numbers, whose errors and correlations are kept.
        `stat`, `sys` and `error` are a column, an array (2, N) of lower and upper errors, or a mapping with
        minus and plus, or up and down. `sys` may also be a mapping or a DataFrame of named sources.
        `correlation` maps a source to a number or a matrix; the others are uncorrelated. `covariance` is the
        total, in place of all those. `r` is the relative error on every error but `stat`.
        `x`, `x_error`, `at` and `bins` (N + 1 edges, or N pairs) place the points for `with_model`.
        `quantities`, `measures`, or `theory` with `slopes` say what else a row measures. NaN or "" marks a
        row that lacks one of these. `names`, `groups`, `title` and `unit` label the report.

            table = Table.from_arrays([10.1, 9.7], stat=[0.2, 0.3], sys=0.1, correlation={"sys": 1})
        """
        columns = {name: column for name, column in locals().items() if name != "cls"}
        from stavetool.arrays import table_from_arrays

        return table_from_arrays(**columns)

    @classmethod
    def from_frame(cls, frame: Any, columns: Mapping[str, str | int] | None = None) -> "Table":
        """A table from a DataFrame or a dict of columns, whose headings are read as a sheet's.

        `columns` picks columns by heading, or by number from 1, and ignores the rest. NaN is a blank cell,
        and an index of text names the rows. The values may be `uncertainties` numbers.

            table = Table.from_frame(supernovae, columns={"x": "zcmb", "value": "mb", "stat": "dmb"})
        """
        from stavetool.arrays import table_from_frame

        return table_from_frame(frame, columns)

    def __repr__(self) -> str:
        from stavetool.notebook import table_text

        return table_text(self)

    def _repr_html_(self) -> str:
        from stavetool.notebook import table_html

        return table_html(self)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def compiled(self) -> dict[type, Any]:
        """Where the engine keeps what it has made of this table, so that it makes it only once."""
        return {}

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
        return bool(self.source_correlations or self.postfits) or any(s.blocks for s in self.sources)

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        """The quantity or formula that each row measures; "" for a point of a model or a linear theory."""
        if not self.measures:
            return self.quantities
        return tuple(m or q for m, q in zip(self.measures, self.quantities, strict=True))

    @cached_property
    def points(self) -> Indices:
        """The rows that the `model` predicts."""
        return np.flatnonzero([self.model is not None and not subject for subject in self.subjects])

    @property
    def features(self) -> tuple[str, ...]:
        """The keys in use that say more than values, errors, quantities and a formula in x can."""
        used = {
            "measures": any(self.measures) or not self.derived.keys().isdisjoint(self.quantities),
            "derived": self.model is not None and self.derived,
            "relations": self.relations,
            "theory": self.theory is not None or self.slopes,
            "at": self.model is not None and self.at,
            "bin": self.model is not None and self.bins is not None,
            "x_error": self.x_error is not None,
            "function": self.function,
            "source_correlations": self.source_correlations,
            "postfit": self.postfits,
        }
        return tuple(key for key, present in used.items() if present)

    @property
    def is_average(self) -> bool:
        """Whether every row measures one parameter directly, and no relation ties them."""
        direct = all(self.quantities) and self.derived.keys().isdisjoint(self.quantities)
        return direct and not self.relations

    def shifts(self, source: Source) -> tuple[Floats, Floats]:
        """A source's signed shifts on its rows as it goes up and down, with percentages resolved."""
        if not np.count_nonzero(source.relative):
            return source.up, source.down
        base = (self.fitted if source.follows_fit and self.fitted is not None else self.values)[source.rows]
        base = np.where(source.relative, np.abs(base) if source.assumption == "none" else base, 1.0)
        # A negative value turns the direction round, but its upper error stays the upper one.
        opposed = (base < 0) & (source.up * source.down <= 0)
        up, down = np.where(opposed, [-source.down, -source.up], [source.up, source.down])
        return up * base, down * base

    def sides(self, source: Source) -> tuple[Floats, Floats]:
        """The upper and the lower error that a source gives each of its rows."""
        up, down = self.shifts(source)
        return np.maximum(np.maximum(up, down), 0), np.maximum(-np.minimum(up, down), 0)

    def errors(self, kind: Literal["total", "stat", "sys"] = "total") -> tuple[Floats, Floats]:
        """Each row's upper and lower error, as published. An unsplit `error` is only in the total."""
        sources = [
            s for s in self.sources if kind in ("total", s.name if s.name in ("stat", "error") else "sys")
        ]
        return self.errors_from(sources)

    def errors_from(self, sources: list[Source]) -> tuple[Floats, Floats]:
        """What these sources give each row together. A post-fit input's are as its own fit left them."""
        plus, minus = self.in_quadrature(sources)
        if self.postfits or self.source_correlations:
            plus, minus = with_cross_terms(self, sources, np.array([plus, minus]))
        return plus, minus

    def in_quadrature(self, sources: Iterable[Source]) -> tuple[Floats, Floats]:
        """Each row's upper and lower error, were these sources independent."""
        plus, minus = np.zeros(len(self)), np.zeros(len(self))
        for source in sources:
            rows = slice(None) if len(source.rows) == len(plus) else source.rows
            upper, lower = self.sides(source)
            plus[rows], minus[rows] = np.hypot(plus[rows], upper), np.hypot(minus[rows], lower)
        return plus, minus

    def take(self, rows: Indices) -> "Table":
        """The table of these rows, in this order. A parameter that only lost rows involve is dropped."""
        return selection.take(self, rows)

    def names_in(self, formula: str) -> set[str]:
        """The parameters and predictors that a formula involves, through derived quantities too."""
        from stavetool.formula import parse

        found, pending = set[str](), [formula]
        while pending:
            fresh = {item for item in parse(pending.pop()).postfix if isinstance(item, str)} - found
            found |= fresh
            pending += [self.derived[name] for name in fresh if name in self.derived]
        return found - self.derived.keys()

    @cached_property
    def included(self) -> "Table":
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
