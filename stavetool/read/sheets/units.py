"""A row of units under the header."""

import re
from collections.abc import Collection

from stavetool.read.labels import is_unit, split_coverage
from stavetool.read.sheets.cells import is_numeric

BLANKS = frozenset(("", "-", "--", "–", "—", "n/a", "na"))

_BRACKETS = re.compile(r"\((.*)\)|\[(.*)\]")
_CAPTION = re.compile(r"#?\s*units?:?|#", re.IGNORECASE)


def unit_in(cell: str) -> str:
    """A cell of such a row, without its brackets."""
    cell = cell.strip()
    match = _BRACKETS.fullmatch(cell)
    unit = (match[1] or match[2] or "").strip() if match else cell
    return "" if unit.lower() in BLANKS or _CAPTION.fullmatch(unit) else unit


def are_units(cells: list[str], words: Collection[str] = ()) -> bool:
    """Whether these cells can only be units, so that no faulty measurement is dropped as such a row.

    `words` are the row's cells in the columns of text, where a measurement would have its name.
    """
    units = [unit_in(cell) for cell in cells]
    if any(map(is_numeric, units)) or not any(units):
        return False
    if any(_CAPTION.fullmatch(cell.strip()) for cell in (*cells, *words)):
        return True
    if any(word and unit_in(word) == word for word in words):
        return False
    # With no name beside it, a word that stands under both the value and its error is their unit.
    if words and len(filled := list(filter(None, units))) > 1 and len(set(filled)) == 1:
        return is_unit(filled[0]) or bool(re.match(r"(?!nan$)[^#=?\d]", filled[0], re.IGNORECASE))
    return all(
        not unit or unit != cell.strip() or is_unit(rest := split_coverage(unit)[1]) or not rest
        for cell, unit in zip(cells, units, strict=True)
    )
