"""Typed access to nodes. A problem is noted, with its place, and reading goes on to find the rest."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.options import parse_r
from stavetool.read import numbers
from stavetool.read.files import File, read_file
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import Size, shown
from stavetool.table import suggestion

T = TypeVar("T")
Entries = dict[str, tuple[Scalar, Node]]  # key in its standard spelling → the key as typed, and its value

FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1", "x", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0", "falsch", "faux"), False),
}
OTHER_WORDS = {
    **dict.fromkeys(("err", "sigma", "uncertainty", "unc"), "error"),
    **dict.fromkeys(("dy", "ey", "yerr", "y_err", "y_error", "sigma_y", "errors"), "error"),
    **dict.fromkeys(("y", "mean", "result", "val", "values"), "value"),
    **dict.fromkeys(("data", "points", "inputs"), "measurements"),
    **dict.fromkeys(("label", "experiment"), "name"),
    **dict.fromkeys(("comment", "comments", "remark", "remarks", "source", "reference"), "note"),
    **dict.fromkeys(("dx", "ex", "xerr", "x_err", "sigma_x"), "x_error"),
    **dict.fromkeys(("formula", "expression"), "measures"),
}


class Shifts(NamedTuple):
    """How far a measurement moves as a source goes up and down by one sigma."""

    up: float
    down: float
    relative: bool = False
    signed: bool = False  # typed as {up, down}, so that any signs are meant

    @classmethod
    def of(cls, size: Size) -> "Shifts":
        """A negative `plus` reverses the direction."""
        if math.copysign(1, size.plus) < 0:
            return cls(-size.minus, -size.plus, size.relative)
        return cls(size.plus, -size.minus, size.relative)


def standard_key(text: str) -> str:
    key = text.strip().lower()
    return "sys" if key == "syst" else key


@lru_cache(maxsize=256)
def unknown_key(key: str, known: tuple[str, ...]) -> str:
    """The message for a key that is not one of `known`."""
    if re.match(r"\w+[:=]\S", key):
        return f"{shown(key)} is read as one word; write `key: value`, with a space after the colon"
    if key.lower() in ("plus", "minus") and "stat" in known:
        return f"{shown(key)} is one side of an uncertainty; write error: {{plus: 0.2, minus: 0.1}}"
    meant = OTHER_WORDS.get(key.lower())
    mend = f"; did you mean {meant!r}?" if meant in known else suggestion(key[:40], known)
    return f"unknown key {shown(key)}{mend or '; use ' + ', '.join(known)}"


@dataclass
class Reader:
    """Reads one document. A getter returns None for what is absent or was just reported."""

    path: str
    problems: list[Diagnostic] = field(default_factory=list)
    included: list[File] = field(default_factory=list)  # the other files that the document names
    incomplete: set[Node] = field(default_factory=set)  # a sheet's rows that lost cells to a reported fault
    footers: set[Node] = field(default_factory=set)  # a sheet's last row, while it may yet prove a summary

    def place(self, node: Node) -> Place:
        return Place(self.path, node.line, node.column)

    def error(self, node: Node, message: str) -> None:
        self.problems.append(Diagnostic(message, self.place(node)))

    def warn(self, node: Node, message: str) -> None:
        self.problems.append(Diagnostic(message, self.place(node), "warning"))

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)

    def entries(self, node: Node | None, what: str, spelling: Callable[[str], str] = standard_key) -> Entries:
        """A mapping's entries, with merge keys followed and duplicates reported."""
        found: Entries = {}
        if not isinstance(node, Mapping):
            if node is not None and not (isinstance(node, Scalar) and not node.text):
                self.error(node, f"{what} must be a mapping; write `key: value` pairs")
            return found
        merged: list[Node] = []
        previous = None
        for key, value in node.pairs():
            if not isinstance(key, Scalar):
                self.error(key, "a key must be a word; remove the extra brackets")
            elif key.text == "<<":
                merged += value.items if isinstance(value, Sequence) else [value]
            elif isinstance(value, Scalar) and not value.text and _split_number(previous, key):
                assert isinstance(previous, Scalar)
                typed = f"{previous.text},{key.text}"
                doubt = numbers.comma_doubt(typed) or f"{shown(typed)} is cut at its comma; remove the comma"
                self.error(previous, f"{doubt}, or quote text")
            elif (name := spelling(key.text)) in found:
                self.error(key, f"{shown(key.text)} is given twice; keep one")
            else:
                found[name] = key, value
            previous = value
        for other in merged:
            found |= {k: v for k, v in self.entries(other, "a merge", spelling).items() if k not in found}
        return found

    def fields(self, node: Node | None, what: str, known: Collection[str]) -> dict[str, Node]:
        """A mapping's values, of the known keys only. `null` is the same as leaving the key out."""
        if node is None:
            return {}
        if isinstance(node, Mapping):
            found = {}
            for key, value in node.pairs():  # nearly every row needs no more than this
                if not isinstance(key, Scalar) or key.text not in known or key.text in found:
                    break
                if isinstance(value, Scalar) and value.null:
                    break
                found[key.text] = value
            else:
                return found
        return self.known(self.entries(node, what), known)

    def known(self, entries: Entries, known: Collection[str]) -> dict[str, Node]:
        found = {}
        for name, (key, value) in entries.items():
            if name not in known:
                message = unknown_key(key.text, tuple(known))
                if isinstance(value, Scalar) and not value.text and "; use " in message:
                    message += ", and quote text that holds a comma"
                self.error(key, message)
            elif not (isinstance(value, Scalar) and value.null):
                found[name] = value
        return found

    def items(self, node: Node | None, what: str) -> list[Node]:
        if isinstance(node, Sequence):
            return node.items
        if node is not None and not (isinstance(node, Scalar) and not node.text):
            self.error(node, f"{what} must be a list; start each entry with '- '")
        return []

    def parsed(self, node: Node | None, parse: Callable[[str], T]) -> T | None:
        if isinstance(node, Scalar):
            try:
                return parse(node.text)
            except ValueError as error:
                self.error(node, str(error))
        elif node is not None:
            self.error(node, "one value belongs here, not a list or a mapping; quote text that has brackets")
        return None

    def text(self, node: Node | None) -> str:
        if node is None:
            return ""
        return node.text.strip() if isinstance(node, Scalar) else self.parsed(node, str) or ""

    def number(self, node: Node | None) -> float | None:
        return self.parsed(node, numbers.number)

    def named_numbers(self, node: Node | None, what: str) -> dict[str, tuple[Scalar, float]]:
        """A mapping of names, in their own letter case, to numbers."""
        found = {}
        for name, (key, given) in self.entries(node, what, str.strip).items():
            if not (isinstance(given, Scalar) and given.null) and (number := self.number(given)) is not None:
                found[name] = key, number
        return found

    def r(self, node: Node | None) -> float | None:
        return self.parsed(node, _r)

    def flag(self, node: Node | None) -> bool:
        return node is not None and bool(self.parsed(node, _flag))

    def size(self, node: Node) -> Size | None:
        """An uncertainty: a number, a percentage or {plus, minus}."""
        if isinstance(node, Scalar):
            return self.parsed(node, numbers.uncertainty)
        if isinstance(node, Sequence):
            self.error(node, "a list is no uncertainty; write {plus: a, minus: b}, or name the parts of sys")
            return None
        if (sides := self._sides(node, "plus", "minus", "{plus: 0.2, minus: 0.1}")) is None:
            return None
        plus, minus, relative = sides
        if plus < 0 and minus < 0:
            mend = "for shifts of the same sign, write {up: ..., down: ...}"
            self.error(
                node, f"plus and minus are both negative, so they are not an error's two sides; {mend}"
            )
            return None
        if math.copysign(1, plus) < 0:  # the source's upward shift lowers the value
            return Size(-abs(minus), -plus, relative)
        return Size(plus, abs(minus), relative)

    def shifts(self, node: Node) -> Shifts | None:
        """An uncertainty in any form of `size`, or {up, down}."""
        if isinstance(node, Scalar):
            try:  # nearly every size is a plain number
                if math.isfinite(shift := float(node.text)):
                    return Shifts(shift, -shift)
            except ValueError:
                pass
        keys = node.items[::2] if isinstance(node, Mapping) else ()
        if keys and any(isinstance(key, Scalar) and standard_key(key.text) in ("up", "down") for key in keys):
            sides = self._sides(node, "up", "down", "{up: 0.2, down: -0.1}")
            return sides and Shifts(*sides, signed=True)
        return (size := self.size(node)) and Shifts.of(size)

    def _sides(self, node: Node, upper: str, lower: str, example: str) -> tuple[float, float, bool] | None:
        """Two signed numbers, and whether they are percentages."""
        sides = self.fields(node, "an uncertainty", (upper, lower))
        if len(sides) < 2:
            self.error(node, f"an asymmetric uncertainty needs both sides; write {example}")
        first, second = (self.parsed(sides.get(side), numbers.uncertainty) for side in (upper, lower))
        if first is None or second is None:
            return None
        if first.relative != second.relative and first.plus and second.plus:
            self.error(node, "one side is a percentage and the other is not; write both the same way")
        return first.plus, second.plus, (first if first.plus else second).relative

    def include(self, node: Node) -> tuple[File, Self] | None:
        """The file at a path relative to this one, and a reader for it."""
        path = Path(self.path).parent / self.text(node)
        try:
            if not path.is_file():
                raise OSError
            file = read_file(str(path.absolute() if str(path) == "-" else path))
        except OSError:
            self.error(node, f"there is no file {str(path)!r}; give its path from this file's folder")
            return None
        except InputError as error:
            self.problems += error.diagnostics
            return None
        self.included.append(file)
        return file, replace(self, path=file.name)


def _split_number(before: Node | None, key: Scalar) -> bool:
    """Whether YAML has cut a number such as 11,5 at its comma."""
    return isinstance(before, Scalar) and before.text[-1:].isdigit() and key.text[:1].isdigit()


def _r(text: str) -> float:
    return parse_r(numbers.fraction(text))


def _flag(text: str) -> bool:
    if text.strip().lower() not in FLAGS:
        raise ValueError(f"{shown(text)} is neither true nor false; write one of those")
    return FLAGS[text.strip().lower()]
