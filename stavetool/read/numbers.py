"""Numbers, uncertainties and results as people type them and papers print them.

Everything here raises ValueError with the cause and the mend.
"""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from stavetool.read.labels import named_sources, read_labels, split_coverage


class Size(NamedTuple):
    """One uncertainty."""

    plus: float  # signed
    minus: float  # never negative
    relative: bool = False


class Quoted(NamedTuple):
    """A value with the uncertainties printed after it, by source."""

    value: Decimal
    sizes: dict[str, Size]


MAX_TEXT = 500

_SIGNS = str.maketrans("−–—‐‑‒＋％⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "------+%0123456789-+")
_RAISED = re.compile("(?<=10)(?=[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺])")
_LATEX = re.compile(r"\\(?:mathrm|textrm|text|rm|left|right)\b|\\[,;! ]|\\(?=%)|[${}~]")
_PLUS_MINUS = re.compile(r"\+\s?/?\s?-|\\pm")
_WHOLE = r"(?:[1-9]\d{0,2}(?:(?: \d{3})+|(?:['’]\d{3})+|(?:,\d{3})+(?=[.,])|(?:,\d{3}){2,})(?!\d)|\d+)"
_DIGITS = rf"(?:{_WHOLE}(?:\.(?:(?:\d{{3}} )+\d{{1,4}}(?![\d.])|\d*))?|\.\d+)"
_EXPONENT = r"[eEdD](?P<e>[-+]?\d{1,3})(?!\d)"
_POWER = r"\s*(?:[×x*·⋅]|\\times|\\cdot)\s*10\s*(?:\^|\*\*|(?=-))\s*\(?(?P<power>[-+]?\d{1,3})(?!\d)\)?"
_NUMBER = re.compile(rf"\s*(?P<sign>[-+]?)\s*(?P<digits>{_DIGITS})(?:{_EXPONENT}|{_POWER})?")
_FACTOR = re.compile(rf"\s*{_EXPONENT}|{_POWER}")
_PERCENT = re.compile(r"\s*%")
_IN_BRACKETS = re.compile(r"\s*\(\s*(?:([\d.]+)|\^?\+([\d.]+)\s*[,/_]?\s*-([\d.]+))\s*\)")
_PLAIN = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?(e-?[0-9]{1,2})?")
_LABEL = re.compile(
    r"\s*_?\s*(?:[(\[]\s*((?:[^\W\d]|[%‰°]|[\d.]+\s*(?:-?(?!e[-+]?\d)[^\W\d]|%))[^()\[\]]*?)[.\s]*[)\]]"
    r"|(stat|syst?)\b\.?)|_\s*([^\W\d_]\w*)\.?|[\s,;]+(k\s*=\s*[\d.]+)",
    re.I,
)
_SYMMETRIC = re.compile(r"\s*±")
_SIGNED = re.compile(r"[\s^_/,]*(?=[-+])")
_WHOLE_SIDES = re.compile(r"[\s^_]*\+\s*(\d+)([\s^_/,]*)-\s*(\d+)\s*")
_END = re.compile(r"\s*$")
_OPEN, _CLOSE = re.compile(r"\s*\("), re.compile(r"\s*\)")
_WITH_COMMA = re.compile(r"\d+(?:\.\d+)*(?:,\d+)+(?:\.\d+)?")


def shown(text: str) -> str:
    """A user's text, made safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def comma_doubt(text: str) -> str:
    """The cause and the mend, if a number in the text has a comma that cannot be read."""
    text = text[:MAX_TEXT]
    doubtful = [typed for typed in _WITH_COMMA.findall(text) if not re.fullmatch(_DIGITS, typed)]
    if not doubtful:
        return ""

    def rewritten(comma: str) -> str:
        def mend(match: re.Match[str]) -> str:
            return match[0].replace(".", "").replace(",", comma) if match[0] in doubtful else match[0]

        return shown(_WITH_COMMA.sub(mend, text))

    if all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", typed) for typed in doubtful):
        mend = f"write {rewritten('.')} or {rewritten('')}, whichever is meant"
        return f"{shown(text)} has a decimal comma or a thousands comma; {mend}"
    if all(re.fullmatch(r"(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+", typed) for typed in doubtful):
        return f"{shown(text)} looks like a decimal comma; write {rewritten('.')}"
    return f"{shown(text)} has a comma in a number; write one number without commas, such as 1234.5"


def exact_number(text: str) -> Decimal:
    """A number with the digits that were typed."""
    if _PLAIN.fullmatch(text):
        return Decimal(text)
    scanner = _Scanner(text)
    value = scanner.number()
    scanner.finish()
    return value


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = float(exact_number(text))
    if not math.isfinite(value):
        raise ValueError(f"{shown(text)} is not a finite number; give one between -1e308 and 1e308")
    return value


def fraction(text: str) -> float:
    """A number, or a percentage of one."""
    text = text.rstrip()
    return number(text[:-1]) / 100 if text.endswith("%") else number(text)


def uncertainty(text: str) -> Size:
    """`0.3`, `±0.3`, `3%`, `+2 -1` or `0.6 (k=2)`."""
    try:
        size = float(text)
        if math.isfinite(size):
            return Size(size, abs(size))
    except ValueError:
        pass
    scanner = _Scanner(text)
    scanner.take(_SYMMETRIC)
    first = scanner.amount()
    error = scanner.pair(first) if scanner.take(_SIGNED) else (first[0], abs(first[0]), first[1])
    label = scanner.take(_LABEL)
    coverage, rest = split_coverage(label[label.lastindex or 0]) if label else (None, "")
    if label and rest:
        scanner.at = label.start()
    scanner.finish()
    return _size(*error, scale=0, k=coverage.factor if coverage else 1.0)


def quoted_result(text: str, unit: str = "") -> Quoted:
    """`80.4335(94)`, `12.0 ± 0.3 (stat) ± 0.4 (syst)`, `5 +2 -1`, `(1.2 ± 0.3)×10⁻³`, or a bare number."""
    bare = text.strip().removesuffix(unit)
    has_unit = (unit[:1].isalpha() or unit == "%") and not bare[-1:].isalpha()
    value, labels, sizes = labelled_errors(bare if has_unit else text, unit)
    return Quoted(value, dict(zip(named_sources(labels), sizes, strict=True)))


def labelled_errors(text: str, unit: str = "") -> tuple[Decimal, list[str], list[Size]]:
    """A printed result's value, its errors' labels ("" for none) and its errors."""
    scanner = _Scanner(text, unit)
    wrapped = scanner.take(_OPEN)
    value = scanner.number()
    errors, words = [], []
    while error := scanner.error(value):
        errors.append(error)
        words.append(scanner.labels())
    if wrapped and not (errors and scanner.take(_CLOSE)):
        raise scanner.refusal()
    factor = scanner.take(_FACTOR)
    if errors and (wrapped or factor):
        words[-1] += scanner.labels()
    scanner.finish()
    labels, factors = read_labels(shown(text), words, unit)
    partly = 0 < scanner.powers < scanner.numbers or _exponent_in_doubt(scanner.figures)
    if errors and partly and not wrapped:
        mend = "write (1.2 ± 0.3)e-3 for all of them, or give each its own, as in 1.2e0 ± 3e-4"
        raise ValueError(f"{shown(text)} does not say which numbers the power of ten multiplies; {mend}")
    scale = int(factor["e"] or factor["power"]) if factor else 0
    sizes = [_size(*error, scale=scale, k=k) for error, k in zip(errors, factors, strict=True)]
    return _finite(value.scaleb(scale)), labels, sizes


def states_coverage(text: str) -> bool:
    """Whether a value or an error carries its own coverage factor, which another must not divide again."""
    return any(split_coverage(label[label.lastindex or 0])[0] for label in _LABEL.finditer(text[:MAX_TEXT]))


def refuse_last_digits(value: Decimal, sides: str) -> None:
    """Nuclear tables write 1.02 +10-6 for 1.02 +0.10 -0.06.

    Whole numbers are taken as they stand only where they are plausible so, as in 10.5 +2 -1.
    """
    match = _WHOLE_SIDES.fullmatch(sides)
    if not match or (last_digit := int(value.as_tuple().exponent)) >= 0:
        return
    plus, gap, minus = match.groups()
    if not gap or last_digit < -1 or max(int(plus), int(minus)) > min(9, abs(float(value))):
        mend = f"write {value}(+{plus}-{minus}) for the first, or +{plus}.0 -{minus}.0 for the second"
        raise ValueError(
            f"+{plus}-{minus} could count in the last digits of {value} or in whole units; {mend}"
        )


def _exponent_in_doubt(figures: list[tuple[Decimal, int | None]]) -> bool:
    """Whether an exponent on one side of ± may be meant for both. The digits can show that it is not.

    Numbers that share a power are rounded alike, as in 1.23 ± 0.04e-3, and unlike 0.0123 ± 4e-4.
    """

    def place(digits: Decimal) -> int:
        return int(digits.as_tuple().exponent)

    (value, own), *errors = figures
    if own is not None:
        alike = (size for size, power in errors if power is None and place(size) == place(value))
        return own != 0 and any(0 < abs(size) < abs(value) for size in alike)
    return any(
        power and not (power < 0 and place(value) < place(size) and place(value) <= size.adjusted() + power)
        for size, power in errors
    )


def _finite(value: Decimal) -> Decimal:
    if math.isinf(float(value)):
        raise ValueError(f"{value} is not a finite number; give one between -1e308 and 1e308")
    return value


def _size(plus: Decimal, minus: Decimal, relative: bool, scale: int, k: float) -> Size:
    sides = (side.scaleb(-2 if relative else scale) / Decimal(k) for side in (plus, minus))
    upper, lower = (float(_finite(side)) for side in sides)
    return Size(upper, lower, relative)


class _Scanner:
    def __init__(self, text: str, unit: str = "") -> None:
        self.typed, self.unit, self.at = text, unit, 0
        self.figures: list[tuple[Decimal, int | None]] = []  # each number's digits, and its exponent if any
        self.numbers = self.powers = 0
        if len(text) > MAX_TEXT:
            raise self.refusal()
        self.text = _PLUS_MINUS.sub("±", _LATEX.sub("", _RAISED.sub("^", text).translate(_SIGNS)))

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match

    def number(self) -> Decimal:
        match = self.take(_NUMBER)
        if match is None:
            raise self.refusal()
        self.numbers += 1
        self.powers += bool(match["power"])
        digits = re.sub("[ ,'’]", "", match["digits"])
        exponent = match["e"] or match["power"]
        if not _PERCENT.match(self.text, self.at):
            self.figures.append((Decimal(digits), int(exponent) if exponent else None))
        return _finite(Decimal(f"{match['sign']}{digits}e{exponent or 0}"))

    def amount(self) -> tuple[Decimal, bool]:
        return self.number(), bool(self.take(_PERCENT))

    def pair(self, first: tuple[Decimal, bool]) -> tuple[Decimal, Decimal, bool]:
        if not self.take(_SIGNED):
            raise self.refusal()
        second = self.amount()
        if first[0].is_signed() == second[0].is_signed() or first[1] != second[1]:
            message = "needs one + and one - error, both percentages or neither; write, say, +0.2 -0.1"
            raise ValueError(f"{shown(self.typed)} {message}")
        upper, lower = (second, first) if first[0].is_signed() else (first, second)
        return upper[0], abs(lower[0]), first[1]

    def error(self, value: Decimal) -> tuple[Decimal, Decimal, bool] | None:
        if match := self.take(_IN_BRACKETS):
            # 1.23(4) counts in the last digit; 12.3(1.2) is already in the value's unit.
            last_digit = int(value.as_tuple().exponent)
            typed = re.search(r"\.([\d ]*)", self.text[: self.text.index("(", 1)])
            decimals = len(typed[1].replace(" ", "")) if typed else 0
            plus, minus = (
                exact_number(side).scaleb(last_digit + (decimals if "." in side else 0))
                for side in (match[1] or match[2], match[1] or match[3])
            )
            return plus, minus, False
        if self.take(_SYMMETRIC):
            size, relative = self.amount()
            return size, abs(size), relative
        start = self.at
        if not self.take(_SIGNED):
            return None
        error = self.pair(self.amount())
        refuse_last_digits(value, self.text[start : self.at])
        return error

    def labels(self) -> list[str]:
        return [label[label.lastindex or 0] for label in iter(lambda: self.take(_LABEL), None)]

    def finish(self) -> None:
        if not self.take(_END):
            raise self.refusal()

    def refusal(self) -> ValueError:
        text = self.typed.strip()
        if not text:
            return ValueError("the number is missing; give one, or remove the key")
        if re.fullmatch(r"[-+]?\.?(nan|inf|infinity)", text, re.I):
            return ValueError(f"{shown(text)} is not a finite number; give one, or remove the row")
        if text[0] == "=":
            mend = "give its result; a workbook stores that when a spreadsheet program saves it"
            return ValueError(f"{shown(text)} is a formula; {mend}")
        if doubt := comma_doubt(text):
            return ValueError(doubt)
        if text[0] in "<>≤≥":
            return ValueError(
                f"{shown(text)} is a limit, which cannot be combined; give a value and an error"
            )
        if self.at and re.fullmatch(r"\s*(%|[^\W\d].*)", self.text[self.at :]):
            extra = shown(self.text[self.at :].split()[0])
            target = f"the file's unit, {shown(self.unit)}," if self.unit else "the file's `unit`"
            mend = f"units are never converted, so convert the numbers to {target} and write them alone"
            return ValueError(f"{shown(text)} is not a plain number, because of {extra}; {mend}")
        return ValueError(f"{shown(text)} is not a number; write, say, 12.5 or 1.25e-3")
