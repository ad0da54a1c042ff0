"""Rows whose cells are set apart by spaces. Nothing marks a blank there, so the cells must add up."""

import re
from collections.abc import Mapping

from stavetool.read.fields import Reader
from stavetool.read.sheets.cells import Row
from stavetool.read.sheets.columns import Column

_SIGN = r"(?:±|\+/?-)"


def drop_padding(header: Row | None, body: list[Row]) -> None:
    """Tabs that only line the columns up leave blanks, which differ from row to row."""
    rows = body if header is None else [header, *body]
    if all(all(row.cells) for row in rows):
        return
    filled = [[cell for cell in row.cells if cell.strip()] for row in rows]
    ragged = len({len(row.cells) for row in rows}) > 1
    if ragged and len(set(map(len, filled))) == 1 and not (header and not header.text(0)):
        for row, cells in zip(rows, filled, strict=True):
            row.cells = cells


def line_up(reader: Reader, header: Row | None, body: list[Row], columns: Mapping[int, Column]) -> list[Row]:
    """The rows in which each cell is certainly under its heading."""
    lengths = [len(row.cells) for row in body]
    width = len(header.cells) if header else max(set(lengths), key=lengths.count)
    if set(lengths) == {width + 1} and all(
        row.typed.startswith('"') and row.cells[0].isdigit() for row in body
    ):
        for row in body:  # R numbers its rows, and gives those numbers no heading
            del row.cells[0]
    needed = 1 + max((index for index, column in columns.items() if column.key and column.numeric), default=0)
    # Words at the end may be missing, since a cell that slid into a column of numbers would be refused there.
    spare_words = all(index in columns for index in range(needed, width))
    ends_in_note = width - 1 in columns and columns[width - 1].key == "note"
    kept, even = [], len(set(lengths)) == 1
    for row in body:
        if len(row.cells) > width:
            row.cells = next((cells for cells in _regrouped(row) if len(cells) == width), row.cells)
        if len(row.cells) > width and ends_in_note and not row.cells[width - 1][:1].isdigit():
            row.cells[width - 1 :] = [" ".join(row.cells[width - 1 :])]
        count = len(row.cells)
        if count == width or (needed <= count < width and (even or spare_words)):
            kept.append(row)
        else:
            mend = (
                "write - for a blank cell" if count < width else "put quotation marks round text with spaces"
            )
            cause = f"this row has {count} cells for {width} columns, so it is unclear which is which"
            reader.error(row.node(0), f"{cause}; {mend}")
    return kept


def _regrouped(row: Row) -> list[list[str]]:
    """Other ways to cut a row: at wide gaps, without the ± between two cells, or with errors in the value."""
    joined = re.sub(rf"\0({_SIGN})\0", r" \1 ", "\0".join(row.cells))
    joined = re.sub(r"\0(\+[\d.]+)\0([-−][\d.]+)", r" \1 \2", joined)
    return [
        [cell.strip('"') for cell in re.split(r"\s{2,}|\t", row.typed.strip())],
        [cell for cell in row.cells if not re.fullmatch(_SIGN, cell)],
        joined.split("\0"),
    ]
