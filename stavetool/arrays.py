"""Columns of numbers, from Python → a Table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from stavetool.errors import InputError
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


def table_from_arrays(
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
) -> Table:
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
    sources = tuple(_source(name, column, r_column, correlation.get(name)) for name, column in sizes.items())
    labels, members, measured = (
        (default,) * count if text is None else tuple(map(str, text))
        for text, default in ((names, ""), (groups, ""), (quantities, AVERAGE))
    )
    if not len(labels) == len(members) == len(measured) == count:
        raise InputError(f"names, groups and quantities need one entry for each of the {count} values")
    parameters = tuple(map(Parameter, dict.fromkeys(measured)))
    table = Table(values, sources, labels, members, measured, np.zeros(count, dtype=bool), parameters)
    table = replace(table, x=None if x is None else _column("x", x, count), title=title, unit=unit)
    if not (least := np.minimum(*table.errors())).all():
        raise InputError(
            f"{table.labels[least.argmin()]} has no uncertainty; give stat, sys or error above 0"
        )
    return table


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
    source = Source(name, rows, *signed_shifts(plus, np.abs(minus)), np.zeros(len(r), dtype=bool), r)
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
