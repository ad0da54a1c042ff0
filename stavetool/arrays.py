"""Columns of numbers, from Python → a Table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stavetool.blocks import matrix_blocks
from stavetool.errors import InputError
from stavetool.read.frames import table_from_columns
from stavetool.read.frames import table_from_frame as table_from_frame
from stavetool.read.matrices import ROUNDING
from stavetool.read.propagated import is_uncertain, with_correlations
from stavetool.table import (
    AVERAGE,
    MAX_MEASUREMENTS,
    MAX_R,
    Block,
    Floats,
    Parameter,
    Source,
    Table,
    signed_shifts,
    suggestion,
)

_SIDES = ({"plus", "minus"}, {"up", "down"})
_BY_SIDES = '{"minus": [...], "plus": [...]}'


def table_from_arrays(
    value: ArrayLike,
    *,
    stat: Any,
    sys: Any,
    error: Any,
    covariance: ArrayLike | None,
    r: ArrayLike,
    correlation: Mapping[str, ArrayLike] | None,
    names: Iterable[str] | None,
    groups: Iterable[str] | None,
    title: str,
    unit: str,
    **subjects: Any,
) -> Table:
    """`subjects` are the arguments that say what each row measures, and where."""
    numbers = _objects(value)
    uncertain = any(map(is_uncertain, numbers))
    if uncertain:
        value = [number.nominal_value if is_uncertain(number) else number for number in numbers]
    values = _column("value", value, None)
    count, r_column = len(values), _column("r", r, len(values))
    if not ((r_column >= 0) & (r_column <= MAX_R)).all():
        raise InputError(f"r must lie between 0 and {MAX_R:g}; write 0.2 for 20%")
    if not (uncertain or covariance is not None):
        sources = _sources(stat, sys, error, r_column, correlation)
    elif sum(each is not None for each in (stat, sys, error, covariance, correlation)) + uncertain > 1:
        whole = "these values carry their own errors, which are" if uncertain else "covariance is"
        mend = "add the other errors to it" if not uncertain else "add the other errors to the values"
        raise InputError(f"{whole} the total; {mend}, or give each source's sizes and correlation instead")
    elif covariance is not None:
        sources = (_total(covariance, r_column),)
    else:
        sizes = [number.std_dev if is_uncertain(number) else 0 for number in numbers]
        sources = (with_correlations(_source("error", sizes, r_column, None), numbers),)
    labels, members = _texts("names", names, count), _texts("groups", groups, count)
    table = replace(
        _subjects(labels, members, **subjects), values=values, sources=sources, title=title, unit=unit
    )
    if not (least := np.minimum(*table.errors())).all():
        raise InputError(
            f"{table.labels[least.argmin()]} has no uncertainty; give stat, sys or error above 0"
        )
    return table


def _objects(value: Any) -> list[Any]:
    """The values as they were given, unless they are certainly plain numbers."""
    if getattr(getattr(value, "dtype", None), "kind", "O") != "O" or isinstance(value, str):
        return []
    return list(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else [value]


def _floats(given: Any) -> Floats:
    """A masked entry is missing, whatever number lies under its mask."""
    if type(given).__name__.startswith("Masked"):
        given = given.astype(float).filled(np.nan)
    return np.array(given, dtype=float, ndmin=1)


def _column(
    name: str, given: Any, length: int | None, *, sides: tuple[int, ...] = (), gaps: bool = False
) -> Floats:
    """`gaps` allows NaN, for the rows that lack this column."""
    try:
        column = _floats(given)
        column = np.array(np.broadcast_to(column, (*sides, length or column.size)))
    except (TypeError, ValueError):
        wanted = "one number, or one for each value" if length else "a list of numbers"
        hint = f"; give two sides as {_BY_SIDES}, and a matrix as covariance=" if sides else ""
        raise InputError(f"{name} must be {wanted}{hint}") from None
    if not 0 < column.shape[-1] <= MAX_MEASUREMENTS:
        raise InputError(f"there must be 1 to {MAX_MEASUREMENTS:,} values, not {column.shape[-1]:,}")
    if (wrong := np.isinf(column) if gaps else ~np.isfinite(column)).any():
        raise InputError(f"{name}[{np.argwhere(wrong)[0, -1]}] is not a finite number")
    return column


def _texts(name: str, given: Iterable[Any] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return ("",) * count
    texts = tuple(
        "" if text is None or (isinstance(text, float) and np.isnan(text)) else str(text) for text in given
    )
    if len(texts) != count:
        raise InputError(f"{name} needs one entry for each of the {count} values")
    return texts


def _by_name(name: str, given: Any) -> Mapping[str, Any] | None:
    """A mapping, or a DataFrame's columns. Its rows are always the measurements."""
    if isinstance(given, Mapping) or not hasattr(given, "columns"):
        return given if isinstance(given, Mapping) else None
    headings, index = list(given.columns), list(getattr(given, "index", ()))
    if not all(isinstance(heading, str) for heading in headings) or len(set(headings)) < len(headings):
        cause = f"the columns of {name} could be sources, measurements or sides"
    elif index == headings or set(index) in _SIDES:
        cause = f"the rows of {name} look like a covariance or like sides, and not like the measurements"
    else:
        return {heading: given[heading] for heading in headings}
    mend = f"give each column a name of its own, sides as {_BY_SIDES}, and a matrix as covariance="
    raise InputError(f"{cause}; {mend}")


def _sources(
    stat: Any, sys: Any, error: Any, r: Floats, correlation: Mapping[str, ArrayLike] | None
) -> tuple[Source, ...]:
    if error is not None and (stat is not None or sys is not None):
        raise InputError("error is an unsplit total, so it cannot stand beside stat or sys")
    parts = _by_name("sys", sys)
    if parts is None or not {"plus", "minus"}.isdisjoint(parts) or set(parts) in _SIDES:
        parts = {"sys": sys}
    if misplaced := sorted({"stat", "error"} & set(parts)):
        raise InputError(f"{misplaced[0]} is not a systematic; move it out of sys, or rename it")
    sizes = {name: each for name, each in {"stat": stat, **parts, "error": error}.items() if each is not None}
    if not isinstance(correlation, Mapping | None):
        raise InputError('correlation must name its source, as in correlation={"sys": 0.5}')
    correlation = correlation or {}
    if unknown := sorted(set(correlation) - set(sizes)):
        raise InputError(
            f"correlation names {unknown[0]!r}, which is no source{suggestion(unknown[0], sizes)}"
        )
    return tuple(_source(name, column, r, correlation.get(name)) for name, column in sizes.items())


def _shifts(name: str, sizes: Any, count: int, *, correlated: bool) -> tuple[Floats, Floats]:
    if (sides := _by_name(name, sizes)) is None:
        minus, plus = both = _column(name, sizes, count, sides=(2,))
        if np.shape(sizes) == (2, 2) and _could_be_covariance(both):
            mend = f"pass it as covariance=, or write {name}={_BY_SIDES}"
            raise InputError(f"{name} could be a 2×2 covariance or the lower and upper errors; {mend}")
    elif set(sides) not in _SIDES:
        raise InputError(f"{name} must be one column, or two sides as in {_BY_SIDES}; name sources under sys")
    elif "up" in sides:
        up, down = (_column(f"{name}[{side!r}]", sides[side], count) for side in ("up", "down"))
        if name in ("stat", "error") and (up * down > 0).any():
            raise InputError(
                f"up and down are signed shifts, and {name} must go both ways; write {_BY_SIDES}"
            )
        return up, down
    else:
        plus, minus = (_column(f"{name}[{side!r}]", sides[side], count) for side in ("plus", "minus"))
    if not correlated and plus.min() < 0:
        raise InputError(f"{name}[{plus.argmin()}] is negative, which only a correlated source may be")
    return signed_shifts(plus, np.abs(minus))


def _could_be_covariance(square: Floats) -> bool:
    (first, upper), (lower, second) = square.tolist()
    scale = (max(first, 0) * max(second, 0)) ** 0.5
    return bool(scale and abs(upper - lower) <= ROUNDING * scale and abs(upper) <= scale * (1 + ROUNDING))


def _source(name: str, sizes: Any, r: Floats, correlation: ArrayLike | None) -> Source:
    rows, r = np.arange(len(r)), r * (name != "stat")
    up, down = _shifts(name, sizes, len(r), correlated=correlation is not None)
    source = Source(name, rows, up, down, np.zeros(len(r), dtype=bool), r)
    if correlation is None:
        return source
    if isinstance(correlation, str):
        correlation = {"none": 0.0, "full": 1.0}.get(correlation, np.nan)
    rho = np.array(correlation, dtype=float)
    square = rho.shape == (len(r), len(r)) and np.allclose(rho, rho.T) and np.allclose(rho.diagonal(), 1)
    if not ((square or rho.ndim == 0) and (np.abs(rho) <= 1 + 1e-12).all()):
        raise InputError(
            f"the correlation of {name} must be a number from -1 to 1, or a symmetric matrix of such numbers "
            "with a row for each value and 1 on its diagonal"
        )
    block = Block(rows, rho if square else float(rho))
    return replace(source, blocks=(block,), assumption="matrix" if square else f"{rho:g}")


def _total(covariance: ArrayLike, r: Floats) -> Source:
    count = len(r)
    try:
        matrix = np.atleast_2d(_floats(covariance))
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.shape != (count, count) or not np.isfinite(matrix).all():
        raise InputError(f"covariance must be {count} by {count} finite numbers, with a row for each value")
    if (variances := matrix.diagonal()).min() <= 0:
        row = variances.argmin()
        raise InputError(f"covariance[{row}, {row}] is {variances[row]:g}; a variance must be above 0")
    scale = np.sqrt(variances)
    rho = matrix / scale / scale[:, None]
    for fault, excess in (
        ("is not symmetric", abs(rho - rho.T)),
        ("gives a correlation beyond ±1", abs(rho) - 1),
    ):
        if excess.max() > ROUNDING:
            raise InputError(f"covariance {fault} at {list(divmod(int(excess.argmax()), count))}")
    rho = np.clip((rho + rho.T) / 2, -1, 1)
    np.fill_diagonal(rho, 1)
    source = _source("error", scale, r, None)
    return replace(source, blocks=tuple(matrix_blocks(source.rows, rho)), assumption="covariance")


def _subjects(
    names: tuple[str, ...], groups: tuple[str, ...], *, x: Any, quantities: Any, **others: Any
) -> Table:
    """A table that says what each row measures, and has no numbers yet."""
    count = len(names)
    measured = (AVERAGE,) * count if quantities is None else _texts("quantities", quantities, count)
    if all(measured) and all(each is None for each in others.values()):
        parameters = tuple(map(Parameter, dict.fromkeys(measured)))
        table = Table(np.zeros(count), (), names, groups, measured, np.zeros(count, dtype=bool), parameters)
        return replace(table, x=None if x is None else _column("x", x, count, gaps=quantities is not None))
    # The reader of files knows the rules of formulas, bins and slopes, so it is given these as a sheet.
    numbers = {"x": x, "x_error": others["x_error"], "theory": others["theory"]}
    if (bins := others["bins"]) is not None:
        numbers["bin.low"], numbers["bin.high"] = _edges(bins, count)
    for key in ("at", "slopes"):
        if (named := _by_name(key, {} if others[key] is None else others[key])) is None:
            raise InputError(f'{key} must name each column, as in {key}={{"a": [1, 2]}}')
        numbers |= {f"{key}.{name}": each for name, each in named.items()}
    given = {key: _column(key, each, count, gaps=True) for key, each in numbers.items() if each is not None}
    formulas, measured = (
        _texts("measures", others["measures"], count),
        _texts("quantities", quantities, count),
    )
    placed = [~np.isnan(each) for key, each in given.items() if key.partition(".")[0] in ("x", "bin", "at")]
    if placed and (any(formulas) or any(measured)) and others["theory"] is None and others["slopes"] is None:
        # Points are an average until `with_model` gives them their curve.
        rows = zip(measured, formulas, np.any(placed, axis=0), strict=True)
        measured = tuple(name or AVERAGE * bool(point and not formula) for name, formula, point in rows)
    columns: dict[str, list[Any]]
    columns = {
        "value": [0] * count,
        "error": [1] * count,
        "exclude": ["false"] * count,
        "group": list(groups),
    }
    columns |= {"quantity": list(measured), "measures": list(formulas)}
    columns |= {key: each.tolist() for key, each in given.items()}
    table = table_from_columns(list(columns), list(columns.values()), {})
    return replace(table, names=names, groups=groups, last_digits=None, digest="")


def _edges(bins: Any, count: int) -> tuple[Floats, Floats]:
    try:
        edges = _floats(bins)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if edges.shape == (count + 1,):
        return edges[:-1], edges[1:]
    if edges.shape != (count, 2):
        raise InputError(
            f"bins must be {count + 1} edges, or a pair [low, high] for each of the {count} values"
        )
    return edges[:, 0], edges[:, 1]
