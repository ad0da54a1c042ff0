"""A report for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from rich.style import Style

from stavetool.notation import printable
from stavetool.report.chart import chart_lines
from stavetool.report.document import Block, Chart, Grid, Heading, Sentences
from stavetool.report.layout import GAP, SizedField, fit, pad, wrap

NARROWEST = 40
WIDEST_PROSE = 100
_STYLES = {"title": "bold", "faint": "dim", "alert": "yellow", "result": "cyan"}

Lines = Iterator[tuple[str, str]]  # each line with its tone


def _prose(text: str, width: int, tone: str = "", bullet: str = "") -> Lines:
    if text:
        for index, line in enumerate(wrap(printable(text), min(width, WIDEST_PROSE) - len(bullet))):
            yield (" " * len(bullet) if index else bullet) + line, tone


def _rows(columns: list[SizedField], rows: Sequence[Sequence[str]], tones: dict[int, str]) -> Lines:
    """A long label runs on beside the following rows, if they have no label of their own."""
    label: list[str] = []
    for index, cells in enumerate(rows):
        first, *rest = (wrap(cell, column.width) for column, cell in zip(columns, cells, strict=True))
        label = first if cells[0] else label
        continued = index + 1 < len(rows) and not rows[index + 1][0]
        height = max([1, *map(len, rest)]) if continued else len(label)
        for parts in zip_longest(label[:height], *rest, fillvalue=""):
            padded = (pad(part, column.width + GAP) for column, part in zip(columns, parts, strict=True))
            yield "".join(padded).rstrip(), tones.get(index, "")
        label = label[height:]


def _grid(grid: Grid, width: int) -> Lines:
    yield from _prose(grid.title, width, "title")
    for number, columns in enumerate(fit(grid, width)):
        if number:
            yield "", ""
        head = [[column.title for column in columns], ["─" * column.width for column in columns]]
        yield from _rows(columns, head, {1: "faint"})
        rows = list(zip(*(column.cells for column in columns), strict=True))
        for start, stop in pairwise([0, *grid.rules, len(rows)]):
            yield from _rows(columns, head[1:] if start else [], {0: "faint"})
            yield from _rows(
                columns, rows[start:stop], {row - start: tone for row, tone in grid.tones.items()}
            )
    yield from _prose(grid.note, width, "faint")


def _lines(block: Block, width: int) -> Lines:
    match block:
        case Heading():
            yield from _prose(block.text, width, "title")
            yield from _prose(block.subtitle, width)
        case Grid():
            yield from _grid(block, width)
        case Chart():
            yield from _prose(block.title, width, "title")
            yield from chart_lines(block, width)
        case Sentences():
            yield from _prose(block.title, width, "title")
            for item in block.items:
                yield from _prose(item, width, bullet="• ")


def write(blocks: Sequence[Block], width: int = 80, colour: bool = False) -> str:
    styles = {tone: Style.parse(style) for tone, style in _STYLES.items() if colour}
    paragraphs = (
        "".join(
            f"{styles[tone].render(line) if tone in styles else line}\n"
            for line, tone in _lines(block, max(width, NARROWEST))
        )
        for block in blocks
    )
    return "\n".join(filter(None, paragraphs))
