"""A report in plain LaTeX, all ASCII and with no packages, so that its tables go into any paper."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stavetool.notation import printable, to_tex
from stavetool.report.document import INDENT, Block, Grid, Heading, Sentences
from stavetool.report.layout import SizedField, fit, wrap

LINE_CHARACTERS = 90
CHARACTER_EMS = 0.52
PAGE_LINES = 40
FLOAT_CHARACTERS = 80  # what fits across an article's text in a smaller font with narrow gaps
ARTICLE_POINTS, CHARACTER_POINTS = 345, 4.9  # the width of that text, and of a character in a small font
MOST_FLOATS = 12
_STRETCH = r"\renewcommand{\arraystretch}{1.2}"  # room for asymmetric errors

# The file compiles by itself, and can also be \input: the kernel relaxes \@nodocument inside a document.
_OPENING = r"""\expandafter\ifx\csname @nodocument\endcsname\relax \def\staveend{}\else
\documentclass{article}
\setlength{\textwidth}{17cm}\setlength{\oddsidemargin}{-0.4cm}
\setlength{\textheight}{23cm}\setlength{\topmargin}{-1.5cm}
\def\staveend{\end{document}}
\begin{document}\raggedright
\fi"""


def _pairs(characters: str, commands: str, form: str) -> dict[str, str]:
    return {key: form.format(name) for key, name in zip(characters, commands.split(), strict=True)}


_SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **_pairs("\\~^<>|", "backslash asciitilde asciicircum less greater bar", r"\text{}{{}}"),
    **_pairs("ßæÆœŒøØłŁı§¶…©", "ss ae AE oe OE o O l L i S P ldots copyright", r"\{}{{}}"),
    **_pairs(
        "±∓×·≈≃∼≠≤≥∞→←↔ℓħ∂∑∈′†⊕⊗≡∝⟨⟩",
        "pm mp times cdot approx simeq sim neq leq geq infty to gets leftrightarrow ell hbar partial sum in "
        "prime dagger oplus otimes equiv propto langle rangle",
        r"$\{}$",
    ),
    **_pairs(
        "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau "
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
        r"$\{}$",
    ),
    **_pairs("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o", "{}"),
    **_pairs('–—‘’“”"`−°√‐⁄', r"-- --- ` ' `` '' \texttt{\char34} \`{} $-$ $^\circ$ $\surd$ - /", "{}"),
}
_ACCENTS = _pairs(
    "\u0300\u0301\u0302\u0303\u0304\u0305\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
    "` ' ^ ~ = = u . \" r H v d c",
    "\\{}",
)


def _letter(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    plain = unicodedata.normalize("NFKD", character)
    if plain == character:
        return rf"[U+{ord(character):04X}]\allowbreak{{}}"
    shift = {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(character).split(" ")[0])
    if shift and plain.isascii() and plain.isdigit():
        return f"${shift}{{{plain}}}$"
    return rf"${shift}{{\mbox{{\scriptsize {_escape(plain)}}}}}$" if shift else _escape(plain)


def _escape(text: str) -> str:
    letters: list[str] = []
    for character in printable(text):
        if character in _ACCENTS and letters:
            letters[-1] = f"{_ACCENTS[character]}{{{letters[-1]}}}"
        else:
            letters.append(
                "{}-" if character == "-" and letters[-1:] in (["-"], ["{}-"]) else _letter(character)
            )
    # One formula for χ² or for a unit's power, as it would be typed.
    text = re.sub(r"(?<!\\)\$(\\[A-Za-z]+)\$\$([_^])\{(\d)\}\$", r"$\1\2\3$", "".join(letters))
    text = re.sub(r"^[\[*]", r"{\g<0>}", text)  # or it would be an option of \\ or \item
    # A hash or a path has no space to break at.
    return re.sub(r"(?<![\\A-Za-z])([0-9a-f]{16})(?=[0-9a-f]{16})", r"\1\\allowbreak{}", text)


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title(column: SizedField) -> str:
    lines = [_escape(line) for line in wrap(column.title, column.width)]
    side = "r" if column.field.numeric else "l"
    return lines[0] if len(lines) == 1 else rf"\shortstack[{side}]{{" + r"\\".join(lines) + "}"


def _alignment(column: SizedField) -> str:
    if column.field.numeric:
        return "r"
    return f"p{{{CHARACTER_EMS * column.width:.1f}em}}" if column.width < column.content else "l"


def _cell(column: SizedField, row: int) -> str:
    if column.field.numeric:
        return to_tex(column.field.cells[row]) if column.cells[row] else ""
    text = r"\quad " * column.cells[row].startswith(INDENT) + _escape(column.cells[row].strip())
    # Ragged on the right, but not by \raggedright, which would redefine the end of the row.
    wrapped = column.width < column.content and text
    return rf"\rightskip=0pt plus 1fil\relax\hspace{{0pt}}{text}" if wrapped else text


def _pages(columns: list[SizedField]) -> list[list[int]]:
    """A tabular cannot break across pages, so a long one is cut."""
    pages: list[list[int]] = [[]]
    used = 0
    for row in range(len(columns[0].cells)):
        height = max(-(-len(column.cells[row]) // column.width) for column in columns)
        if used + height > PAGE_LINES:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += height
    return pages


def _tabular(columns: list[SizedField], rows: list[int], rules: tuple[int, ...]) -> list[str]:
    """With the columns lined up in the source too."""
    cells = [list(map(_title, columns)), *([_cell(column, row) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = ("  " + _row(map(str.ljust, row, widths)) for row in cells)
    lines = [rf"\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}", r"  \hline\hline", head]
    for row, text in zip(rows, body, strict=True):
        lines += [r"  \hline", text] if row in rules or row == rows[0] else [text]
    return [*lines, r"  \hline\hline", r"\end{tabular}"]


def _tabulars(grid: Grid, characters: int) -> list[list[str]]:
    return [
        _tabular(columns, rows, grid.rules) for columns in fit(grid, characters) for rows in _pages(columns)
    ]


def _font(grid: Grid) -> str:
    """The roomiest setting in which the table fits."""
    widths = [CHARACTER_POINTS * column.width for column in fit(grid, sys.maxsize)[0]]
    room = (ARTICLE_POINTS - sum(widths)) / len(widths) / 2  # on each side of a column
    if room >= 6:  # LaTeX's own
        return r"\small"
    return r"\small\setlength{\tabcolsep}{4pt}" if room >= 4 else r"\footnotesize\setlength{\tabcolsep}{3pt}"


def floats(grids: Sequence[Grid], subject: str) -> str:
    """Tables for a paper. One that is too wide or too long for a page is continued in another."""
    texts: list[str] = []
    for grid in grids:
        # A paper has no reader to ask for a wider window, so no column is spare.
        whole = replace(grid, fields=[replace(field, spare=0) for field in grid.fields])
        title = ". ".join(filter(None, [subject.rstrip("."), grid.title]))
        for part, tabular in enumerate(_tabulars(whole, FLOAT_CHARACTERS)):
            caption = f"{title} (continued)." if part else f"{title}. {grid.note}".strip()
            label = re.sub("[^a-z0-9]+", "-", grid.name) + (f"-{len(texts) + 1}" if texts else "")
            lines = [
                rf"\centering{_font(whole)}",
                rf"\caption{{{_escape(caption)}}}",
                rf"\label{{tab:{label}}}",
            ]
            lines += [r"\medskip", _STRETCH, *tabular]
            texts.append("\n  ".join([r"\begin{table}[htbp]", *lines]) + "\n\\end{table}\n")
    # LaTeX holds only so many floats at once.
    return ("\n\\clearpage\n" if len(texts) > MOST_FLOATS else "\n").join(texts)


def _paragraphs(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [rf"\section*{{{_escape(block.text)}}}", _escape(block.subtitle)]
    title = (
        rf"\subsection*{{{_escape(block.title)}}}"
        if isinstance(block, Grid | Sentences) and block.title
        else ""
    )
    match block:
        case Grid():
            parts = _tabulars(block, LINE_CHARACTERS)
            tables = ["\n".join([rf"{{\small{_STRETCH}", *lines, r"\par}\smallskip"]) for lines in parts]
            return [title, *tables, _escape(block.note)]
        case Sentences():
            items = [rf"\item {_escape(item)}" for item in block.items]
            return [title, "\n".join([r"\begin{itemize}", *items, r"\end{itemize}"])]
    return []


def write(blocks: Sequence[Block]) -> str:
    body = (part for block in blocks for part in _paragraphs(block) if part)
    return "\n\n".join([_OPENING, *body, r"\staveend"]) + "\n"
