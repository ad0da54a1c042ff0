"""Fit a grid into a width. Spare columns go, words wrap and the rest continues below: no digit is lost."""

import re
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

from stavetool.notation import printable, shorten
from stavetool.report.document import Field, Grid

GAP = 2
EASY_TEXT = 24  # spare columns go before text is wrapped narrower than this
TIGHT_TEXT = 16
LONGEST_TEXT = 300
_WHOLE_PART = re.compile(r"[(<+-]*[\d,∞?]*")


def pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def wrap(text: str, width: int) -> list[str]:
    """Lines of at most `width` terminal cells."""
    if cell_len(text) <= width:
        return [text]
    lines: list[str] = []
    # A number stays with its error, and a symbol with its value.
    for word in re.split(r"(?<![±=]) +(?![±=])", text):
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]


def _aligned(cells: list[str]) -> list[str]:
    """Numbers with their decimal points in line, and then their errors."""
    parts = []
    for cell in cells:
        value, _, rest = cell.partition(" ")
        point = match.end() if (match := _WHOLE_PART.match(value)) else 0
        parts.append((value[:point], value[point:], rest))
    left, right = (max(len(part[side]) for part in parts) for side in (0, 1))
    return [f"{whole:>{left}}{fraction:<{right}} {rest}".rstrip() for whole, fraction, rest in parts]


@dataclass(eq=False)
class SizedField:
    """A field and the width that it gets."""

    field: Field
    title: str
    cells: list[str]
    content: int  # the width of the widest cell
    width: int

    def least(self, text_width: int) -> int:
        word = min(max(map(cell_len, self.title.split()), default=0), TIGHT_TEXT)
        return max(word, self.content if self.field.numeric else min(self.content, text_width))


def _sized(field: Field) -> SizedField:
    cells = [shorten(printable(cell), LONGEST_TEXT) for cell in field.cells]
    cells = _aligned(cells) if field.numeric and not field.ragged else cells
    title, content = printable(field.title), max(map(cell_len, cells))
    return SizedField(field, title, cells, content, max(content, cell_len(title)))


def _needed(columns: list[SizedField], text_width: int) -> int:
    return sum(column.least(text_width) + GAP for column in columns) - GAP


def _squeezed(columns: list[SizedField], width: int) -> list[SizedField]:
    """Take room from titles that are wider than their cells, and then from the widest text."""
    columns = [SizedField(**vars(column)) for column in columns]
    while sum(column.width + GAP for column in columns) - GAP > width:
        slack = [column for column in columns if column.width > column.least(TIGHT_TEXT // 2)]
        if not slack:
            break
        max(slack, key=lambda column: (column.width > column.content, column.width)).width -= 1
    return columns


def fit(grid: Grid, width: int) -> list[list[SizedField]]:
    """The grid as one or more tables. Each starts with the grid's key columns."""
    columns = [_sized(field) for field in grid.filled]
    while _needed(columns, EASY_TEXT) > width and (rank := max(column.field.spare for column in columns)):
        columns = [column for column in columns if column.field.spare < rank]
    keys = columns[: grid.keys]
    parts = [list(keys)]
    for column in columns[grid.keys :]:
        if len(parts[-1]) > len(keys) and _needed([*parts[-1], column], TIGHT_TEXT) > width:
            parts.append(list(keys))
        parts[-1].append(column)
    return [_squeezed(part, width) for part in parts]
