"""Which of comma and point is a sheet's decimal mark. What the sheet does not settle is refused."""

import re

from stavetool.read.numbers import shown

_MARKED = re.compile(r"\d*(?:[.,]\d+)+")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ",": re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})"),
    ".": re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})"),
}


class NumberStyle:
    def __init__(self, numbers: str, delimiter: str) -> None:
        """`numbers` is the text of all the cells that hold numbers."""
        self.delimiter = delimiter
        self.decimal: set[str] = set()  # the marks that some cell can only be using as a decimal mark
        self.grouped = False  # whether some cell certainly groups its thousands
        self.only_points = "," not in numbers and delimiter != ";"
        for number in set(() if self.only_points else _MARKED.findall(numbers)):
            if mark := _grouped_mark(number):
                self.decimal.add(mark)
                self.grouped = True
            elif not _EITHER.fullmatch(number):
                self.decimal.add("," if "," in number else ".")

    def plain(self, text: str) -> str:
        """A cell with decimal points and no thousands marks."""
        if "," not in text and self.delimiter != ";" and "," not in self.decimal:
            return text
        return _MARKED.sub(lambda match: self._number(match[0]), text)

    def _number(self, number: str) -> str:
        mark = self._settle(number) if _EITHER.fullmatch(number) else _grouped_mark(number)
        if mark is None:
            return number.replace(",", ".")
        return number.replace("." if mark == "," else ",", "").replace(",", ".")

    def _settle(self, number: str) -> str:
        """The decimal mark by which to read 1,234 or 1.234."""
        own, other = (",", ".") if "," in number else (".", ",")
        if self.decimal == {own}:
            return own
        if self.decimal == {other} and (self.grouped or self.delimiter == own):
            return other
        mend = f"write {number}0 or {number.replace(own, '')}"
        raise ValueError(f"in {shown(number)} the {own!r} could mark decimals or thousands; {mend}")


def _grouped_mark(number: str) -> str | None:
    """The decimal mark of a number that certainly groups its thousands."""
    return next((mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(number)), None)
