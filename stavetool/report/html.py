"""A report as one HTML file that needs no other, and no script."""

import re
from collections.abc import Sequence
from html import escape

from stavetool.notation import ASYMMETRIC, POWER, printable
from stavetool.report.document import INDENT, Block, Field, Figure, Grid, Heading, Sentences

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 60rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }}
h1 {{ font-size: 1.7rem; margin: 2.5rem 0 0; }}
h2 {{ font-size: 1.1rem; margin: 1.8rem 0 0.4rem; break-after: avoid; }}
p {{ margin: 0.3rem 0; color: #555; }}
ul {{ margin: 0.4rem 0; padding-left: 1.2rem; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; border-block: 2px solid #333; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 0.2rem 0.7rem; text-align: left; }}
th {{ border-bottom: 1px solid #333; font-weight: 600; }}
tbody tr:nth-child(even) {{ background: #f4f5f7; }}
.number {{ text-align: right; }}
td.number {{ white-space: nowrap; }}
.errors {{ display: inline-grid; vertical-align: middle; font-size: 0.75em; line-height: 1.05; }}
.alert {{ color: #a33d00; font-weight: 600; }}
.faint {{ color: #6b6b6b; }}
tr.ruled td {{ border-top: 1px solid #333; }}
sup {{ line-height: 0; }}
figure {{ display: inline-block; vertical-align: top; max-width: 100%; margin: 1.5rem 1rem 0 0;
  break-inside: avoid; }}
figure svg {{ max-width: 100%; height: auto; }}
</style>
</head>
<body>
{body}
</body>
</html>
"""
_CELL_STYLE = (
    ".stave td, .stave th.text {text-align: left} .stave td.number {text-align: right; white-space: nowrap} "
    ".stave .errors {display: inline-grid; vertical-align: middle; font-size: 0.75em; line-height: 1.05} "
    ".stave .alert {font-weight: 600} .stave .faint {opacity: 0.6}"
)


def _text(text: str) -> str:
    return escape(printable(text))


def _tag(name: str, text: str) -> str:
    return f"<{name}>{_text(text)}</{name}>" if text else ""


def _cell(field: Field, text: str) -> str:
    if not field.numeric:
        return f"<td>{'&emsp;' * text.startswith(INDENT)}{_text(text)}</td>"
    text = ASYMMETRIC.sub(r' <span class="errors"><span>+\1</span> <span>-\2</span></span>', _text(text))
    text = POWER.sub(r" × 10<sup>\1</sup>", text).replace("-", "−")
    return f'<td class="number">{text}</td>'


def _table(grid: Grid) -> str:
    fields = grid.filled
    head = "".join(f'<th class="{"number" if f.numeric else "text"}">{_text(f.title)}</th>' for f in fields)
    looks = dict.fromkeys(grid.rules, "ruled") | grid.tones
    rows = [
        (f'<tr class="{looks[row]}">' if row in looks else "<tr>") + "".join(map(_cell, fields, cells))
        for row, cells in enumerate(zip(*(field.cells for field in fields), strict=True))
    ]
    body = "".join(f"{row}</tr>\n" for row in rows)
    return (
        f'<div class="scroll"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody></table></div>'
    )


def _elements(block: Block, number: int) -> list[str]:
    match block:
        case Heading():
            return [_tag("h1", block.text), _tag("p", block.subtitle)]
        case Grid():
            return [_tag("h2", block.title), _table(block), _tag("p", block.note)]
        case Sentences():
            return [_tag("h2", block.title), "<ul>", *(_tag("li", item) for item in block.items), "</ul>"]
        case Figure():
            # The figures of a page share one set of ids.
            svg = re.sub(r'( id="|url\(#|href="#)', rf"\1f{number}-", block.svg[block.svg.index("<svg") :])
            return [f"<figure>{svg}</figure>"]
    return []


def _body(blocks: Sequence[Block]) -> str:
    return "\n".join(part for number, block in enumerate(blocks) for part in _elements(block, number) if part)


def fragment(blocks: Sequence[Block]) -> str:
    """For a notebook's cell, whose page has its own styles and its own large headings."""
    body = re.sub(r"<(/?)h([12])>", lambda tag: f"<{tag[1]}h{int(tag[2]) + 2}>", _body(blocks))
    return f'<div class="stave"><style>{_CELL_STYLE}</style>\n{body}</div>'


def write(blocks: Sequence[Block]) -> str:
    first = blocks[0]
    title = first.text if isinstance(first, Heading) else getattr(first, "title", "")
    return _PAGE.format(title=_text(title), body=_body(blocks))
