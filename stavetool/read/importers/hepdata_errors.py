"""The `errors` of one HEPData value, and what their labels say."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple, Self

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.importers.hepdata_tables import Key, Variable, number, values_of
from stavetool.read.importers.writing import shifts, unused_name
from stavetool.read.nodes import Node, Scalar

STAT, SYS, TOTAL = r"stat(?:istical|istics|s)?", r"sys(?:t|tematics?)?", r"tot(?:al)?"
_FILLER = r"unc|uncert|uncertaint(?:y|ies)|err|errors?|rel|relative|abs|absolute|delta|mathrm|rm|text|pm"
_JOINED = re.compile(r"(?:stat|sys)[a-z]*[\W_]*?(?:[+⊕&]|\\?oplus|\band\b|\bplus\b)[\W_]*(?:stat|sys)", re.I)
_OF_A_TOTAL = rf"{TOTAL}|{STAT}|{SYS}|exp|experimental|and|o?plus|in|quad(?:rature)?|sum|of"
_QUALIFIER = re.compile(r"\b(?:(?P<without>excl\w*|except|without|w o|wo|no|not incl\w*)|incl\w*|with)\b.*")


class Shift(NamedTuple):
    """One error: the value's signed shifts as its source goes up and down."""

    up: float
    down: float
    unit: float | None = None  # for a percentage, the value that these are fractions of
    rounding: float = 0.0  # half of its last digit, in the value's unit

    @property
    def sides(self) -> tuple[float, float]:
        """The upper and the lower error, in the value's unit."""
        scale = 1.0 if self.unit is None else self.unit
        return max(self.up, self.down, 0) * scale, -min(self.up, self.down, 0) * scale

    @property
    def size(self) -> float:
        return sum(self.sides) / 2

    @property
    def signed(self) -> bool:
        return self.up < 0 or self.down > 0

    def unsigned(self) -> Self:
        return self._replace(up=max(self.up, self.down, 0), down=min(self.up, self.down, 0))

    def less(self, parts: "Shift") -> "Shift":
        """What is left in quadrature."""
        plus, minus = (max(a * a - b * b, 0) ** 0.5 for a, b in zip(self.sides, parts.sides, strict=True))
        return Shift(plus, -minus, None, self.rounding) if parts.size else self


def quadrature(parts: Iterable[Shift]) -> Shift:
    sides = [part.sides for part in parts]
    return Shift(math.hypot(*(plus for plus, _ in sides)), -math.hypot(*(minus for _, minus in sides)))


@dataclass(eq=False)
class Point:
    """One row of one column."""

    row: int
    key: tuple[Key, ...]
    value: Decimal | None
    errors: dict[str, Shift]
    left_out: str = ""  # why


@cache
def words(label: str) -> str:
    """The words that tell one label from another, in lower case."""
    found = re.findall(r"[a-z]+", label.lower())
    return " ".join(word for word in found if not re.fullmatch(_FILLER, word))


def says(label: str, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", words(label)))


def own_words(label: str) -> str:
    """Without a remark on what is included or left out."""
    return _QUALIFIER.sub("", words(label)).strip()


def excludes(label: str) -> bool:
    return bool((qualifier := _QUALIFIER.search(words(label))) and qualifier["without"])


@cache
def total_of(label: str) -> str:
    """`error` if the label is that of the whole error, `sys` if of all the systematics, and otherwise ""."""
    text = own_words(label)
    joined = _JOINED.search(re.sub(r"mathrm|text|rm", "", label)) and says(text, STAT) and says(text, SYS)
    known = _OF_A_TOTAL + (r"|lumi\w*" if says(text, SYS) else "")
    if not (joined or says(text, TOTAL)) or not all(re.fullmatch(known, word) for word in text.split()):
        return ""
    return "error" if says(text, STAT) == says(text, SYS) else "sys" if says(text, SYS) else ""


def is_overall(label: str) -> bool:
    """Whether this is the kind of error that papers quote beside their total."""
    return says(own_words(label), r"lumi?|lumin\w*|norm|normali[sz]ation|e?beam|global")


def stated_correlation(label: str) -> str | None:
    """`full` or `none`, where the label says so."""
    text = own_words(label)
    if says(text, r"part(?:ial|ially|ly)?|anti\w*"):
        return None
    if says(text, rf"u(?:n)?corr?\w*|(?:un|non|not) ?corr?(?:el\w*)?|{STAT}|mcstats?"):
        return "none"
    # After another word, as in "rad. corr.", it is short for a correction.
    short = re.search(rf"(?:^|[,_:(]|\b(?:{SYS}|{TOTAL}|fully|unc|bin)\b)\W*corr?(?![a-z])", label, re.I)
    return "full" if short or says(text, r"correl\w*|lumi?|lumin\w*|norm|normali[sz]ation") else None


def _side(reader: Reader, node: Node | None, value: float) -> Shift:
    """HEPData writes '' or a dash for a side that has no error."""
    if node is None or (isinstance(node, Scalar) and (node.null or node.text.strip() in ("", "-", "%"))):
        return Shift(0.0, 0.0)
    size = reader.parsed(node, numbers.uncertainty) or numbers.Size(0.0, 0.0)
    typed = number(reader.text(node).strip("±% ")) if size.plus else None
    digit = 0.0 if typed is None else 10.0 ** int(typed.as_tuple().exponent)
    unit = abs(value) if size.relative else None
    down = -math.copysign(size.minus, size.plus)
    return Shift(size.plus, down, unit, digit / 2 * (1 if unit is None else unit / 100))


def _shift(reader: Reader, fields: dict[str, Node], value: float) -> Shift:
    if "asymerror" not in fields:
        return _side(reader, fields.get("symerror"), value)
    typed = values_of(reader, fields["asymerror"], "asymerror")
    sides = [_side(reader, typed.get(side), value) for side in ("plus", "minus")]
    relative = all(side.unit is not None for side in sides if side.up)
    up, down = (side.up * (1 if relative or side.unit is None else side.unit) for side in sides)
    return Shift(up, down, abs(value) if relative else None, max(side.rounding for side in sides))


def read_point(column: Variable, row: int, key: tuple[Key, ...]) -> Point:
    """The errors are by source, and any totals are still among them."""
    reader, value = column.reader, number(column.text(row))
    if value is None:
        return Point(row, key, None, {})
    entries = [
        values_of(reader, each, "an error")
        for each in reader.items(column.cells[row].get("errors"), "errors")
    ]
    labelled = [(reader.text(each.get("label")), _shift(reader, each, float(value))) for each in entries]
    alone = sum(bool(shift.up or shift.down) for _, shift in labelled) == 1
    errors: dict[str, Shift] = {}
    stats, stat_totals = list[Shift](), list[Shift]()
    for label, shift in labelled:
        text = words(re.split(r"(?<=\w)\.?\s*[,(]", label)[0])
        if re.fullmatch(rf"(?:{TOTAL} {STAT}|{STAT} {TOTAL})", words(label)):
            stat_totals.append(shift)
        elif re.fullmatch(rf"(?:data )?{STAT}", text) and not total_of(label):
            stats.append(shift)
        elif alone and not words(label) and (shift.up or shift.down):
            errors["error"] = shift.unsigned()
        else:
            plain = re.fullmatch(SYS, words(label)) and not re.search(r"\d", label)
            name = "sys" if plain else label if total_of(label) else re.sub(r"(?i)^syst?\s*,\s*", "", label)
            errors[unused_name(name, errors)] = shift
    if stats := stat_totals or stats:
        errors = {"stat": stats[0].unsigned() if len(stats) == 1 else quadrature(stats)} | errors
    return Point(row, key, value, {name: shift for name, shift in errors.items() if shift.up or shift.down})


def error_fields(errors: dict[str, Shift]) -> dict[str, Any]:
    """The keys of a stave measurement."""
    typed = {name: shifts(shift.up, shift.down, shift.unit is not None) for name, shift in errors.items()}
    fields = {name: typed.pop(name) for name in ("stat", "error") if name in typed}
    return fields | ({"sys": typed["sys"] if list(typed) == ["sys"] else typed} if typed else {})
