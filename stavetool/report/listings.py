"""Any listing as a grid of text."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stavetool import notation
from stavetool.report.document import Field, Grid, View
from stavetool.results import Column, Estimate, Listing
from stavetool.table import AVERAGE

CUT_ROWS = 15
TENSE = 3.0  # sigmas, from which a node or a data set is highlighted

_WRITERS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "count": lambda count: f"{int(count):,}",
    "exact": notation.exact_text,
    "sigma": lambda sigmas: notation.sigma_text(sigmas) + "σ",
    "probability": notation.probability_text,
    "fraction": notation.percent_text,
}


def _missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def texts(kind: str, cells: Sequence[Any], rounding: str = "default") -> list[str]:
    """Cells of one kind of `Column` as text."""
    given = [cell for cell in cells if not _missing(cell)]
    if kind == "estimate":
        power = notation.common_power(given)
        written = [notation.estimate_text(cell, rounding, power) for cell in given]
    elif kind == "size":
        power = notation.common_power(Estimate(0, abs(cell), abs(cell)) for cell in given if cell)
        written = [notation.size_text(cell, rounding, power) for cell in given]
    elif kind == "number":
        largest = max(map(abs, given), default=0)
        written = [notation.number_text(cell, largest) for cell in given]
    else:
        written = [_WRITERS[kind](cell) for cell in given]
    supply = iter(written)
    return ["" if _missing(cell) else next(supply) for cell in cells]


def _with_errors(column: Column, cells: Sequence[Any], errors: Sequence[Any], rounding: str) -> list[str]:
    pairs = list(zip(cells, errors, strict=True))
    if column.kind == "fraction":
        return [_percentage(cell, error) for cell, error in pairs]
    return texts("estimate", [None if _missing(c) else _estimate(c, error) for c, error in pairs], rounding)


def _estimate(value: float, error: float | None) -> Estimate:
    """A computed figure with no error to set its digits keeps four."""
    return Estimate(value, error, error) if error else Estimate(float(f"{value:.4g}"), 0, 0)


def _percentage(fraction: float, error: float) -> str:
    if _missing(fraction) or _missing(error):
        return texts("fraction", [fraction])[0]
    place = min(-1, notation.last_place(100 * error, "pdg")) if error else -1
    return f"{notation.fixed(100 * fraction, place)} ± {notation.fixed(100 * error, place)}%"


def listing_grid(
    listing: Listing, view: View, owner: str = "", methods: Mapping[str, str] | None = None
) -> Grid:
    """A column `X_error` merges with `X`. A long listing is cut to its first rows. `methods` renames them."""
    rows, note, methods = listing.rows, listing.note, methods or {}
    if len(rows) > view.most_rows:
        rows = rows[: max(CUT_ROWS, view.most_rows // 3)]
        note = f"The first {len(rows)} of {len(listing.rows):,} rows; JSON has them all. {note}"
    cells = {column.key: [row[index] for row in rows] for index, column in enumerate(listing.columns)}
    fields = []
    for column in listing.columns:
        own = cells[column.key]
        merged = column.key.endswith("_error") and column.key.removesuffix("_error") in cells
        if merged or (column.key == "parameter" and set(own) == {AVERAGE}):
            continue
        if errors := cells.get(f"{column.key}_error"):
            written = _with_errors(column, own, errors, view.rounding)
        elif (column.key, column.kind) == ("value", "estimate"):  # an input
            power = notation.common_power(filter(None, own))
            written = [notation.input_text(e, None, view.rounding, power) if e else "" for e in own]
        elif column.key == "method":
            written = [methods.get(name, name) for name in texts("text", own)]
        else:
            written = texts(column.kind, own, view.rounding)
        spare = int(column.kind == "probability" and "significance" in cells)  # the two say the same
        title = methods.get(column.title, column.title) if column.title == column.key else column.title
        fields.append(Field(title, written, numeric=column.kind != "text", spare=spare))
    keys = next((index for index, field in enumerate(fields) if field.numeric), 1)
    sigmas = cells.get("significance", []) if listing.key in ("nodes", "data_sets") else []
    tones = {row: "alert" for row, size in enumerate(sigmas) if size is not None and size >= TENSE}
    title = f"{methods.get(owner, owner)}: {listing.title}" if owner else listing.title
    return Grid(title, fields, note.strip(), max(keys, 1), tones, listing.key)
