"""A report in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from stavetool.notation import printable
from stavetool.report.chart import chart_lines
from stavetool.report.document import INDENT, Block, Chart, Grid, Heading, Sentences

# Markup anywhere; the starts of emoji codes and bare links; and what opens a list at the start of a line.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$&~#@]|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def _escape(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))


def _label(text: str) -> str:
    return "&emsp;" * text.startswith(INDENT) + _escape(text)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _paragraphs(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [f"# {_escape(block.text)}", _escape(block.subtitle)]
    title = f"## {_escape(block.title)}" if isinstance(block, Grid | Sentences) and block.title else ""
    match block:
        case Grid():
            fields = block.filled
            columns = [field.cells if field.numeric else map(_label, field.cells) for field in fields]
            head = [[_escape(f.title) for f in fields], ["--:" if f.numeric else ":--" for f in fields]]
            return [title, "\n".join(map(_row, [*head, *zip(*columns, strict=True)])), _escape(block.note)]
        case Sentences():
            return [title, "\n".join(f"- {_escape(item)}" for item in block.items)]
        case Chart():
            lines = "\n".join(
                filter(None, [printable(block.title), *(line for line, _ in chart_lines(block, 80))])
            )
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
            return [f"{fence}text\n{lines}\n{fence}"]
    return []


def write(blocks: Sequence[Block]) -> str:
    return "\n\n".join(part for block in blocks for part in _paragraphs(block) if part) + "\n"
