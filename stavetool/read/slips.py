"""Warnings about valid input that is probably not what was meant."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stavetool.errors import Diagnostic
from stavetool.table import Floats, Indices, Table

_FAR = 10  # errors away, for a value to be suspected
_NEAR = 5  # errors away, for a rescaled value to fit in


def likely_slips(table: Table) -> list[Diagnostic]:
    table = table.included
    error = np.maximum(*table.errors())
    slips = [*_repeats(table, error), *_other_units(table, error), *_respellings(table)]
    return [
        Diagnostic(text, table.places[row] if table.places else table.place, "warning") for row, text in slips
    ]


def _repeats(table: Table, error: Floats) -> Iterator[tuple[int, str]]:
    edges = () if table.bins is None else table.bins.T
    columns = [c for c in (table.x, table.theory, *edges, *table.at.values()) if c is not None]
    # A row without a position has NaN there, which would equal nothing.
    numbers = np.nan_to_num(np.array([table.values, error, *columns, *table.slopes.values()]).T, nan=np.inf)
    first: dict[object, int] = {}
    for row, key in enumerate(zip(table.subjects, (line.tobytes() for line in numbers), strict=True)):
        if (twin := first.setdefault(key, row)) != row:
            cause = f"{table.labels[row]!r} has the same value and error as {table.labels[twin]!r}"
            yield row, f"{cause}; if it is the same row twice, remove the duplicate"


def _other_units(table: Table, error: Floats) -> Iterator[tuple[int, str]]:
    members = defaultdict(list)
    # Rows at different positions, such as points that still await their model, need not agree.
    placed = np.zeros(len(table), dtype=bool)
    for column in (table.x, *table.at.values()):
        placed |= column is not None and ~np.isnan(column)
    for row, subject in enumerate(table.subjects):
        if subject and not placed[row]:
            members[subject].append(row)
    for rows in members.values():
        for row, power in _powers_of_ten_off(table.values, error, np.array(rows)):
            cause = f"{table.labels[row]!r} is about {10.0**power:g} times the others"
            yield row, f"{cause}; if it is in other units, convert its value and its errors"


def _powers_of_ten_off(values: Floats, error: Floats, rows: Indices) -> Iterator[tuple[int, int]]:
    """The rows that are far from the median, and fit in once multiplied by a power of ten."""
    middle = rows[np.argsort(values[rows], kind="stable")[(len(rows) - 1) // 2]]
    typical, typical_error, value, own = values[middle], error[middle], values[rows], error[rows]
    if abs(typical) < 2 * typical_error:
        return  # near zero, ratios mean nothing
    with np.errstate(all="ignore"):
        power = np.round(np.log10(value / typical))
        scale = 10.0**power
        far = abs(value - typical) > _FAR * np.minimum(own, typical_error)
        spread = np.minimum(_NEAR * np.hypot(own / scale, typical_error), 0.5 * abs(typical))
        # Rough early results are often ten times off, so that factor must fit closely.
        spread = np.where(abs(power) == 1, 0, spread)
        fits = abs(value / scale - typical) < np.maximum(spread, 0.1 * abs(typical))
        suspect = far & fits & (power != 0) & (abs(power) < 300) & (abs(value) > 2 * own)
    yield from zip(rows[suspect].tolist(), power[suspect].astype(int).tolist(), strict=True)


def _respellings(table: Table) -> Iterator[tuple[int, str]]:
    for kind, column in (("group", table.groups), ("quantity", table.quantities)):
        first: dict[str, str] = {}
        for name in dict.fromkeys(column):
            if (other := first.setdefault(name.lower(), name)) != name:
                yield (
                    column.index(name),
                    f"the {kind} {name!r} is not the same as {other!r}; spell them alike",
                )
