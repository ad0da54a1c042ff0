"""Delimited text → rows of cells that know their positions."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

from stavetool.read.fields import Reader
from stavetool.read.nodes import MAX_NODES, Scalar
from stavetool.table import MAX_MEASUREMENTS

MAX_LINE = 100_000  # characters
SPACES = " "  # as a delimiter: any run of spaces and tabs

_LINE = re.compile(r".*\n|.+")
_COMMENT = re.compile(r"#[\s#]|#$|```")
_RULE = re.compile(r"(?=[-=|:+\s]*$).*(?:---|===)")
_WORD = re.compile(r'"([^"]*)"|(#\s.*)|(\S+)')
_NUMERIC = re.compile(
    r"[-+−–±(]*\s?[.,]?\d(?:[\d.eEdD()±%+−/-]|\s(?=[±+(−-])|(?<=[±-])\s)*(?:,\d[\d.eE()+-]*)?"
)


@dataclass(slots=True)
class Row:
    """The cells stay plain text, as a wide sheet has millions. Only those that need it become nodes."""

    line: int
    typed: str  # "" in a workbook, whose places count cells and not characters
    cells: list[str]

    def text(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def columns(self, count: int) -> list[int]:
        """Where the first `count` cells start."""
        cells = self.cells[:count]
        if not self.typed:
            return list(range(1, len(cells) + 1))
        # Searching for each of hundreds of cells is slow, and needless where only separators part them.
        if count > 20 and sum(map(len, self.cells)) + len(self.cells) == len(self.typed):
            return list(accumulate([len(cell) + 1 for cell in cells], initial=1))[:-1]
        starts, at = [], 0
        for cell in cells:
            starts.append(max(self.typed.find(cell, at), at) + 1)
            at = starts[-1] + len(cell)
        return starts

    def node(self, index: int) -> Scalar:
        return Scalar(self.text(index), self.line, (self.columns(index + 1) or [1])[-1], True)


def lines_of(text: str) -> Iterator[str]:
    """One at a time, so that a limit is met before memory is spent."""
    return (match[0] for match in _LINE.finditer(text))


def is_numeric(cell: str) -> bool:
    """Whether it looks like a number or a printed result, and so like no heading or unit."""
    return _NUMERIC.fullmatch(cell.strip()) is not None


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter != SPACES:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    if '"' not in line and "#" not in line:
        return line.split()
    return [quoted or bare for quoted, comment, bare in _WORD.findall(line) if not comment]


def read_rows(reader: Reader, text: str, start: int, delimiter: str, header: str = "") -> list[Row] | None:
    """The rows that hold something, from `start` lines down. None if a fault hides the rest."""
    typed: list[str] = []  # the lines of the row that is being parsed

    def feed() -> Iterator[str]:
        for line in islice(lines_of(text), start, None):
            if len(line) > MAX_LINE:
                raise csv.Error(f"the line is over the limit of {MAX_LINE:,} characters")
            if line == header:  # which may look like a comment where it is repeated
                line = line.lstrip("#").rjust(len(line))
            # A comment may hold a stray quotation mark, so the parser never sees one.
            comment = line.lstrip().startswith("#") if delimiter == SPACES else _COMMENT.match(line)
            typed.append("\n" if not typed and (comment or _RULE.match(line)) else line)
            yield typed[-1]

    if delimiter == SPACES:
        parsed: Iterator[list[str]] = (split_line(line, SPACES) for line in feed())
    else:
        parsed = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    number, count = start + 1, 0
    try:
        for cells in parsed:
            if len(typed) > 1 and "".join(typed).count('"') % 2:
                raise csv.Error("a quotation mark is never closed")
            if any(map(str.strip, cells)):
                row = Row(number, typed[0], cells)
                if not typed[0].startswith("#") or typed[0][1:2].isdigit():
                    rows.append(row)
                elif any(map(str.strip, cells[1:])):
                    mend = "put a space after # for a comment, or quotation marks round a name"
                    reader.error(row.node(0), f"this could be a comment or a measurement; {mend}")
                count += len(cells)
                if len(rows) > MAX_MEASUREMENTS or count > MAX_NODES:
                    limit = (
                        f"{MAX_NODES:,} cells" if count > MAX_NODES else f"{MAX_MEASUREMENTS:,} measurements"
                    )
                    reader.error(row.node(0), f"the file is over the limit of {limit}; split it")
                    return None
            number += len(typed)
            typed.clear()
    except csv.Error as error:
        reader.error(
            Scalar("", number, 1), f"not valid CSV: {error}; check the quotation marks and line ends"
        )
    return rows
