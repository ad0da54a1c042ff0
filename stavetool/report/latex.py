"""A report in plain LaTeX, all ASCII and with no packages, so that its tables go into any paper."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from stavetool.notation import printable, to_tex
from stavetool.report.document import Block, Grid, Heading, Sentences
from stavetool.report.layout import Lane, fit, wrap

LINE_CHARACTERS = 90
CHARACTER_EMS = 0.52
PAGE_LINES = 40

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
    **{character: f"{{{character}}}" for character in "[]*"},  # or they would be options of \\ and \item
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
        return rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak{{}}"
    shift = {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(character).split(" ")[0])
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
    # A hash or a path has no space to break at.
    return re.sub(r"(?<![\\A-Za-z])([0-9a-f]{16})(?=[0-9a-f]{16})", r"\1\\allowbreak{}", "".join(letters))


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title(lane: Lane) -> str:
    lines = [_escape(line) for line in wrap(lane.title, lane.width)]
    side = "r" if lane.field.numeric else "l"
    return lines[0] if len(lines) == 1 else rf"\shortstack[{side}]{{" + r"\\".join(lines) + "}"


def _alignment(lane: Lane) -> str:
    if lane.field.numeric:
        return "r"
    return f"p{{{CHARACTER_EMS * lane.width:.1f}em}}" if lane.width < lane.content else "l"


def _cell(lane: Lane, row: int) -> str:
    if lane.field.numeric:
        return to_tex(lane.field.cells[row]) if lane.cells[row] else ""
    text = _escape(lane.cells[row])
    # Ragged on the right, but not by \raggedright, which would redefine the end of the row.
    wrapped = lane.width < lane.content and text
    return rf"\rightskip=0pt plus 1fil\relax\hspace{{0pt}}{text}" if wrapped else text


def _tabulars(lanes: list[Lane]) -> list[str]:
    """A tabular cannot break across pages, so a long one is cut."""
    pages: list[list[str]] = [[]]
    used = 0
    for row in range(len(lanes[0].cells)):
        height = max(-(-len(lane.cells[row]) // lane.width) for lane in lanes)
        if used + height > PAGE_LINES:
            pages.append([])
            used = 0
        pages[-1].append(_row(_cell(lane, row) for lane in lanes))
        used += height
    opening = rf"\begin{{tabular}}{{{''.join(map(_alignment, lanes))}}}"
    head = [
        opening,
        r"\hline\noalign{\smallskip}",
        _row(map(_title, lanes)),
        r"\hline\noalign{\smallskip}",
    ]
    return [
        "\n".join(
            [
                r"{\small\renewcommand{\arraystretch}{1.2}",
                *head,
                *rows,
                r"\hline",
                r"\end{tabular}\par}\smallskip",
            ]
        )
        for rows in pages
    ]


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
            tables = [table for lanes in fit(block, LINE_CHARACTERS) for table in _tabulars(lanes)]
            return [title, *tables, _escape(block.note)]
        case Sentences():
            items = [rf"\item {_escape(item)}" for item in block.items]
            return [title, "\n".join([r"\begin{itemize}", *items, r"\end{itemize}"])]
    return []


def write(blocks: Sequence[Block]) -> str:
    body = (part for block in blocks for part in _paragraphs(block) if part)
    return "\n\n".join([_OPENING, *body, r"\staveend"]) + "\n"
