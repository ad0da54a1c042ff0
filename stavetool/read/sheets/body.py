"""Which of the lines under a header are measurements, with each cell under its heading."""

import re
from collections import abc
from itertools import islice

from stavetool.read.fields import Reader
from stavetool.read.nodes import Scalar
from stavetool.read.numbers import shown
from stavetool.read.sheets.cells import SPACES, Row, lines_of, read_rows
from stavetool.read.sheets.columns import Columns, headed_columns, picked_columns
from stavetool.read.sheets.header import (
    Layout,
    header_cells,
)
from stavetool.read.sheets.headings import is_known, read_headings
from stavetool.read.sheets.spacing import drop_padding, line_up
from stavetool.read.sheets.units import are_units, unit_in


def read_body(
    reader: Reader,
    text: str,
    layout: Layout,
    picks: dict[str, str],
    predictors: abc.Collection[str],
    *,
    in_workbook: bool,
) -> tuple[Columns, list[Row]] | None:
    """The columns, and the rows that are measurements."""
    header = layout.header
    body = read_rows(reader, text, layout.start, layout.delimiter, header.typed if header else "")
    if not body:
        if not reader.failed:
            reader.error(Scalar("", layout.start, 1), "there are no measurements under the header; add some")
        return None
    for row in filter(None, (header, *body) if in_workbook else ()):
        row.typed = ""
    if layout.delimiter == "\t":
        drop_padding(header, body)
    if header and not picks:
        columns = headed_columns(reader, header, predictors)
    else:
        columns = picked_columns(reader, header, body[0], picks)
        if len(columns) < len(picks):
            return None
    if header:
        below = next(islice(lines_of(text), layout.start, None))
        body = body[_take_units(reader, header, below, body, columns, layout.delimiter) :]
        body = _one_table(reader, header, body, columns)
    if body and layout.delimiter == SPACES:
        body = line_up(reader, header, body, columns)
    if body:
        _question_shifts(reader, body, columns)
    return (columns, body) if body else None


def _take_units(
    reader: Reader, header: Row, below: str, body: list[Row], columns: Columns, mark: str
) -> bool:
    """Give the columns the units that stand under their headings. Whether they took up a row."""
    commented = below.startswith("#") and body[0].line > header.line + 1
    cells = header_cells(below, mark) if commented else body[0].cells
    if len(body) < 2 - commented:
        return False
    if not any(map(unit_in, cells)):  # only dashes, for numbers without units
        return not commented
    under = list(range(len(header.cells)))
    if mark == SPACES and len(cells) != len(under):
        under = [index for index, column in columns.items() if column.numeric]
        if not are_units(cells):
            return False
        if len(cells) != len(under):
            cause = "it is unclear which columns these units belong to"
            reader.error(Scalar("", header.line + 1, 1), f"{cause}; write - under those that have none")
    read = {index: cell.strip() for index, cell in zip(under, cells, strict=False) if index in columns}
    words = [cell for index, cell in read.items() if not columns[index].numeric]
    if not are_units([cell for index, cell in read.items() if columns[index].numeric], words):
        return False
    for index, unit in zip(read, map(unit_in, read.values()), strict=True):
        if (column := columns.get(index)) and unit:
            stated = column.unit
            column.annotate(unit)
            if stated not in ("", column.unit):
                cause = f"the heading says {shown(stated)} and the row under it {shown(unit)}"
                reader.error(column.heading, f"{cause}; keep the right one")
    return not commented


def _one_table(reader: Reader, header: Row, rows: list[Row], columns: Columns) -> list[Row]:
    """The rows under the header, or none if a further header may start a table of something else."""
    at = {column.key: index for index, column in columns.items()}
    body, several, value = [], False, at.get("value", 0)
    for row in rows:
        headings = read_headings(row.cells) if row.text(value)[:1].isalpha() else []
        known = headings and is_known(headings[value][0]) and ("value",) in dict(headings)
        if not known and not (headings and row.text(value) == header.text(value)):
            body.append(row)
        # Where each row names its quantity, files that were joined end to end leave no doubt.
        elif at.keys().isdisjoint(("quantity", "measures")) or headings != read_headings(header.cells):
            cause = "this is a second header, so the rows below may measure something else"
            mend = "keep one table in each file, or add a quantity column, or delete the repeated header"
            reader.error(row.node(0), f"{cause}; {mend}")
            several = True
    if not body and not several:
        reader.error(header.node(0), "there are no measurements under the header; add some")
    return [] if several else body


def _question_shifts(reader: Reader, body: list[Row], columns: Columns) -> None:
    """Shifts are signed, but tables as often head the two sizes of an error up and down."""
    for index, column in columns.items():
        if column.source and len(column.path) > 1 and column.path[-1] == "down" and len(body) > 2:
            pair = [i for i, other in columns.items() if other.path[:-1] == column.path[:-1]]
            signed = any(row.text(i)[:1] in ("-", "−", "+") for row in body for i in pair)
            if len(pair) == 2 and not signed and sum(has_size(row.text(index)) for row in body) > 2:
                cause = "up and down are signed shifts, and here both raise every value"
                reader.warn(column.heading, f"{cause}; head the upper and lower error .plus and .minus")


def stray_cells(reader: Reader, header: Row | None, body: list[Row], *, picked: bool) -> set[int]:
    """Report the cells that have no heading, and return their lines."""
    width, lines = len((header or body[0]).cells), set()
    unheaded = [index for index in range(width) if header and not picked and not header.text(index)]
    for row in body:
        for index in (*unheaded, *range(width, len(row.cells))):
            if not row.text(index) or (index == 0 and row.text(0).isdigit()):  # pandas' index has no name
                continue
            if index < width:
                message = "this cell's column has no heading; add one, such as note, or use --columns"
            elif picked and not row.typed:
                continue  # a workbook's cells cannot slip
            else:
                mend = "write numbers without commas, as in 1234.5, and quote text that holds the separator"
                top = "header" if header else "first"
                cause = f"this row has more cells than the {top}, perhaps from a thousands or decimal comma"
                message = f"{cause}; {mend}"
            reader.error(row.node(index), message)
            lines.add(row.line)
            break
    return lines


def has_size(cell: str) -> bool:
    return bool(re.match(r"[^eE1-9]*[1-9]", cell))
