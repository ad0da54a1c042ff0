"""Delimited text → rows of cells that know their positions."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from stavetool.read.fields import Reader
from stavetool.read.nodes import MAX_NODES, Scalar
from stavetool.table import MAX_MEASUREMENTS

MAX_LINE = 100_000  # characters

_LINE = re.compile(r".*\n|.+")
_COMMENT = re.compile(r"#[\s#]|#$|```")


def lines_of(text: str) -> Iterator[str]:
    """One at a time, so that a limit is met before memory is spent."""
    return (match[0] for match in _LINE.finditer(text))


def read_cells(reader: Reader, text: str, start: int, delimiter: str) -> list[list[Scalar]]:
    """The header, which is `start` lines down, and the rows below it that hold something."""
    typed: list[str] = []  # the lines of the row that is being parsed

    def feed() -> Iterator[str]:
        header = ""
        for line in islice(lines_of(text), start, None):
            if len(line) > MAX_LINE:
                raise csv.Error(f"the line is over the limit of {MAX_LINE:,} characters")
            header = header or line
            if line == header:  # which may look like a comment, here and where it is repeated
                line = line.lstrip("#")
            # A comment may hold a stray quotation mark, so the parser never sees one.
            typed.append("\n" if not typed and _COMMENT.match(line) else line)
            yield typed[-1]

    rows: list[list[Scalar]] = []
    number, count = start + 1, 0
    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            if len(typed) > 1 and "".join(typed).count('"') % 2:
                raise csv.Error("a quotation mark is never closed")
            if any(map(str.strip, cells)):
                row = _placed(cells, typed[0], number)
                if not typed[0].startswith("#") or typed[0][1:2].isdigit():
                    rows.append(row)
                elif any(cell.text for cell in row[1:]):
                    mend = "put a space after # for a comment, or quotation marks round a name"
                    reader.error(row[0], f"this could be a comment or a measurement; {mend}")
                count += len(row)
                if len(rows) > MAX_MEASUREMENTS + 1 or count > MAX_NODES:
                    limit = (
                        f"{MAX_NODES:,} cells" if count > MAX_NODES else f"{MAX_MEASUREMENTS:,} measurements"
                    )
                    reader.error(row[0], f"the file is over the limit of {limit}; split it")
                    return []
            number += len(typed)
            typed.clear()
    except csv.Error as error:
        reader.error(
            Scalar("", number, 1), f"not valid CSV: {error}; check the quotation marks and line ends"
        )
    return rows


def _placed(cells: list[str], line: str, number: int) -> list[Scalar]:
    row, at = [], 0
    for cell in cells:
        column = max(line.find(cell, at), at)
        row.append(Scalar(cell.strip(), number, column + 1, True))
        at = column + len(cell) + 1
    return row
