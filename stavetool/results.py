"""What combiners and studies return. Reports and plots draw these and compute nothing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.table import Floats, Indices, Table

if TYPE_CHECKING:
    from stavetool.notebook import Picture

LEAST_SQUARES = "chi2"  # the method whose fit an analysis's pulls, weights and impacts explain
SOURCE_LINKS = "correlations between sources"  # their row in the listing `impacts`


def plain(item: Any) -> Any:
    """The same data in JSON's types. NaN and the infinities become None."""
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    if isinstance(item, np.ndarray | np.generic):
        return plain(item.tolist())
    if isinstance(item, list | tuple):
        return [plain(entry) for entry in item]
    if isinstance(item, Mapping):
        return {key: plain(entry) for key, entry in item.items()}
    return item.to_dict() if hasattr(item, "to_dict") else item


@dataclass(frozen=True)
class Estimate:
    """A value and its interval, at the run's confidence level.

    Args:
        value: The best estimate.
        minus, plus: Positive distances to the ends of the piece that holds `value`; infinite if it has none.
        intervals: Every piece of the interval, as ascending (low, high).
        derived: Whether it is a formula of the parameters.

    Example:
        >>> Estimate(10.0, 1.0, 2.0).intervals
        ((9.0, 12.0),)
    """

    value: float
    minus: float
    plus: float
    intervals: tuple[tuple[float, float], ...] = ()  # every piece, ascending; by default the one
    derived: bool = False  # a formula of the parameters, and not one of them

    def __post_init__(self) -> None:
        if not self.intervals:
            object.__setattr__(self, "intervals", ((self.value - self.minus, self.value + self.plus),))

    @property
    def error(self) -> float:
        return self.minus / 2 + self.plus / 2

    def to_dict(self) -> dict[str, Any]:
        keys = ("value", "minus", "plus", "intervals", *["derived"] * self.derived)
        return {key: plain(getattr(self, key)) for key in keys}


@dataclass(frozen=True)
class Nuisance:
    """What a fit says of a source that is one nuisance parameter, whose prior is 0 ± 1."""

    pull: float
    constraint: float  # its error after the fit
    impacts: Mapping[str, float]  # its covariance with each parameter: signed, in that parameter's unit
    stretch: float | None = None  # for gvm, its fitted size over the quoted one

    def to_dict(self) -> dict[str, Any]:
        return {key: plain(item) for key, item in vars(self).items() if item is not None}


@dataclass(frozen=True)
class GoodnessOfFit:
    """How well a method describes the data. A figure that it does not define is None.

    Args:
        statistic: The method's own statistic at its minimum.
        dof: Its degrees of freedom.
        p_value, significance: The chance of a fit this bad, and the same in two-sided sigmas.
        symbol: What reports call the statistic.

    Example:
        >>> GoodnessOfFit(statistic=4.0, dof=1, p_value=0.0455, significance=2.0).symbol
        'χ²'
    """

    statistic: float | None = None
    dof: int | None = None
    p_value: float | None = None  # never 0: it stops at 1e-300, while `significance` goes on
    significance: float | None = None  # two-sided
    symbol: str = "χ²"

    def to_dict(self) -> dict[str, Any]:
        return {key: plain(getattr(self, key)) for key in ("statistic", "dof", "p_value", "significance")}


@dataclass(frozen=True)
class Column:
    """`kind` says how to print a cell; None is an empty cell of any kind.

    text: str. count: int. number: a pure number. exact: an input such as x, not to be rounded.
    size: an error or a shift in a parameter's unit. sigma: a pull or a significance.
    probability: a p-value. fraction: a share, shown in percent. estimate: an Estimate.
    """

    key: str
    title: str
    kind: Literal["text", "count", "number", "exact", "size", "sigma", "probability", "fraction", "estimate"]


@dataclass(frozen=True)
class Listing:
    """A table of figures that every output format can show without knowing what it is about."""

    key: str
    title: str
    columns: tuple[Column, ...]
    rows: tuple[tuple[Any, ...], ...]  # the most telling first, where a long listing may be cut
    note: str = ""
    detail: bool = False  # shown only with --details

    def to_dict(self) -> list[dict[str, Any]]:
        keys = [column.key for column in self.columns]
        return [dict(zip(keys, plain(row), strict=True)) for row in self.rows]


@dataclass(frozen=True, eq=False)
class Component:
    """One population of a mixture."""

    weight: float
    parameters: Mapping[str, Estimate]
    members: Indices  # rows of the included measurements that most likely belong to it
    correlation: Floats
    determined: bool = True  # whether its members, with the constraints and relations, fix its parameters


@dataclass(frozen=True, eq=False)
class Result:
    """What one method says, as `combine` returns it. Only `parameters` is required of a combiner.

    Args:
        parameters: An `Estimate` by name. An average's one parameter is "mu".
        gof: The `GoodnessOfFit`.
        details, notes, remark: The method's own figures, its sentences, and its short label.
        correlation, standard_errors: Of all of `parameters`, in their order.
        nuisances: The pull, constraint and impacts of each source that is one nuisance parameter.
        components, samples: A mixture's populations; a posterior's draws.

    Example:
        >>> result = combine(Table.from_arrays([9.0, 11.0], error=1.0), "chi2")
        >>> round(result.parameters["mu"].value, 6)
        10.0
    """

    parameters: Mapping[str, Estimate]  # the free ones in the table's order, and then the derived ones
    gof: GoodnessOfFit = GoodnessOfFit()
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # plain sentences on what the reader should know
    remark: str = ""  # a few characters beside the numbers, such as "S = 2.35"
    correlation: Floats | None = None  # between all of `parameters`, derived ones too
    listings: tuple[Listing, ...] = ()
    components: tuple[Component, ...] = ()  # two or more, or none
    components_first: bool = False  # the estimate lies where no component does, so lead with them
    samples: Floats | None = None  # posterior draws: (chain, step, parameter)
    nuisances: Mapping[str, Nuisance] = field(default_factory=dict)
    method: str = ""  # filled in by the registry
    inference: Any = field(default=None, repr=False)  # a `combiners.Inference`, for further questions
    standard_errors: Floats | None = None  # one sigma, whatever the level, for all of `parameters`

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process has the figures, but not the engine behind them."""
        return vars(self) | {"inference": None}

    def __repr__(self) -> str:
        from stavetool.notebook import result_text

        return result_text(self)

    def _repr_html_(self) -> str:
        from stavetool.notebook import result_html

        return result_html(self)

    @property
    def covariance(self) -> Floats | None:
        """Of the free parameters, in their order. None if the method gives no standard errors."""
        if self.standard_errors is None:
            return None
        free = np.flatnonzero([not estimate.derived for estimate in self.parameters.values()])
        errors = self.standard_errors[free]
        correlation = np.eye(len(free)) if self.correlation is None else self.correlation[np.ix_(free, free)]
        return np.asarray(errors[:, None] * correlation * errors)

    def predict(self, x: ArrayLike) -> "Band":
        """The fitted curve at each x: arrays `x`, `value`, `minus` and `plus`, at the run's level."""
        positions = np.atleast_1d(np.asarray(x, dtype=float))
        if positions.ndim > 1 or not np.isfinite(positions).all():
            raise InputError("predict takes one finite x, or a flat list of them")
        if self.inference is None:
            raise InputError("this result holds no curve; use analyse(table, method, predict=...)")
        band: Band = self.inference.band(positions)
        return band

    def replicas(self, count: int = 1000) -> Floats:
        """Random parameter sets that carry this method's uncertainty: (replica, each of `parameters`).

        They follow the run's seed, and do not depend on its confidence level.
        """
        from stavetool.notebook import replicas

        return replicas(self, count)

    def eigenvectors(self) -> Floats:
        """The central parameter set, then a plus and a minus one for each direction, at the run's level."""
        from stavetool.notebook import eigenvectors

        return eigenvectors(self)

    def to_dict(self) -> dict[str, Any]:
        details = dict(self.details)
        if self.correlation is not None and len(self.parameters) > 1:
            details["correlation"] = self.correlation
        parts = {"parameters": self.parameters, "gof": self.gof, "details": details, "notes": self.notes}
        ranked = sorted(self.nuisances.items(), key=lambda item: -(item[1].stretch or 0))
        parts |= {"nuisances": dict(ranked)} if ranked else {}
        return {key: plain(part) for key, part in parts.items()}


@dataclass(frozen=True, eq=False)
class Curve:
    """One parameter's profile likelihood or marginal density, as -2 ln of its ratio to the maximum."""

    x: Floats
    rise: Floats
    threshold: Floats | None  # the rise at which the interval is cut; None for a central interval
    kind: Literal["likelihood", "density"]


@dataclass(frozen=True, eq=False)
class Contour:
    """Two parameters' joint regions: `rise[j, i]` is at (x[i], y[j])."""

    parameters: tuple[str, str]
    x: Floats
    y: Floats
    rise: Floats
    levels: tuple[tuple[float, float], ...]  # (rise, confidence level in two dimensions), ascending


@dataclass(frozen=True, eq=False)
class Band:
    """A fitted curve and its uncertainty at the run's confidence level."""

    x: Floats
    value: Floats
    minus: Floats
    plus: Floats


@dataclass(frozen=True, eq=False)
class Shapes:
    """What the figures show of one method."""

    curves: Mapping[str, Curve]
    contour: Contour | None = None  # of the two most strongly correlated parameters
    band: Band | None = None  # with a model
    component_bands: tuple[Band, ...] = ()
    pulls: Floats | None = None  # with a model: each included row's residual over that residual's error


@dataclass(frozen=True, eq=False)
class Analysis:
    """Everything that a report on one combination shows, as `analyse` returns it.

    Args:
        table, options: What was combined, and how.
        results, failures: By method: its `Result`, or why it gave none.
        pulls, fitted: Each row's pull and fitted value in the chi2 fit.
        findings, assumptions, citations: The report's sentences.
        listings: The report's other tables.

    Example:
        >>> analysis = analyse(Table.from_arrays([9.0, 11.0], error=1.0), "chi2,pdg")
        >>> list(analysis.results)
        ['chi2', 'pdg']
    """

    table: Table  # with the options applied and the excluded rows still in it
    options: Options
    results: Mapping[str, Result]
    failures: Mapping[str, str]  # method → why it gave no result
    pulls: Floats  # per row, against the chi2 fit and allowing for correlation with it; NaN if undefined
    findings: tuple[str, ...]  # plain sentences about the data, most important first
    assumptions: tuple[str, ...]  # plain sentences: which correlations and which r were used
    listings: tuple[Listing, ...]  # comparisons, predictions, groups and, when asked for, the details
    citations: tuple[str, ...]
    shapes: Mapping[str, Shapes] = field(default_factory=dict)  # by method, when figures were asked for
    ideogram: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)  # quantity → (x, height)
    input_correlation: Floats | None = None  # of the included rows, with figures, up to 2,000 rows
    refused: bool = False  # one of the failures is a method's refusal of the input
    fitted: Floats | None = None  # per row, its value in the chi2 fit; NaN if unknown
    explained: str = LEAST_SQUARES  # whose `pulls` and `fitted` these are: random's, if it ran without chi2
    # group → (two parameters, the group's own values of them, their one-sigma covariance)
    ellipses: Mapping[str, tuple[tuple[str, str], Floats, Floats]] = field(default_factory=dict)

    def __repr__(self) -> str:
        from stavetool.notebook import analysis_text

        return analysis_text(self)

    def _repr_html_(self) -> str:
        from stavetool.notebook import analysis_html

        return analysis_html(self)

    def plot(self, kind: str | None = None) -> "Picture":
        """A matplotlib Figure: the overview, or one `kind` of panel as for `--plot-kind`, such as "summary".

        An analysis that was made without `figures=True` is run again for the curves.
        """
        from stavetool.notebook import figure

        return figure(self, kind)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each method and parameter, and the columns of the CSV report."""
        from stavetool.notebook import frame

        return frame(self)

    def listing(self, key: str) -> list[dict[str, Any]]:
        """The rows of the listing with this key, each by its columns; none if it is absent."""
        found = (listing for listing in self.listings if listing.key == key)
        return [
            {column.key: cell for column, cell in zip(listing.columns, row, strict=True)}
            for listing in found
            for row in listing.rows
        ]
