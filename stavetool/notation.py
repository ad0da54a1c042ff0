"""How numbers and labels are written for people. Rounding is half up, in decimal.

Every function returns plain text such as `(1.07 +0.08 -0.07)e-22`, which `to_tex` can typeset.
"""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from statistics import median_low

from stavetool.results import Estimate

POWER = re.compile(r"e(-?\d+)")
ASYMMETRIC = re.compile(r" \+([\d.∞]+) -([\d.∞]+)")

_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)  # any double, written out in full
_GUARD_DIGITS = 7
_MAIN_PART = 0.5  # of the largest part of an error; the digits of smaller ones do not show in the sum
_SPARE_DIGITS = 2  # a number that goes on further beyond its error's two digits was computed, not published
# Control codes, line separators, lone surrogates, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], text)


def shorten(text: str, most: int) -> str:
    """Cut from the middle, because similar names tend to differ at their ends."""
    tail = most // 3
    return text if len(text) <= most else text[: most - tail - 1] + "…" + text[len(text) - tail :]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _decimal(number: float) -> Decimal:
    return Decimal(repr(float(number)))


def _round(number: float, place: int) -> Decimal:
    """Round to a multiple of 10**place. The first pass keeps a tie a tie despite floating-point noise."""
    clean = _EXACT.quantize(_decimal(number), Decimal(1).scaleb(place - _GUARD_DIGITS))
    return _EXACT.quantize(clean, Decimal(1).scaleb(place))


def fixed(number: float, place: int, power: int = 0) -> str:
    """The number rounded at 10**place, in units of 10**power."""
    if not math.isfinite(number):
        return "?" if math.isnan(number) else "∞" if number > 0 else "-∞"
    rounded = _EXACT.scaleb(_round(number, place), -power)
    return f"{rounded if rounded else rounded.copy_abs():f}"


def last_place(error: float, rounding: str = "default") -> int:
    """The power of ten of the last digit that is kept of a positive error."""
    digits = Decimal(f"{error:.9e}")
    first = digits.adjusted()
    return first if digits.scaleb(2 - first) >= (355 if rounding == "pdg" else 995) else first - 1


def _magnitude(*numbers: float) -> int:
    return max((_decimal(n).adjusted() for n in numbers if n and math.isfinite(n)), default=0)


def _errors_and_place(estimate: Estimate, rounding: str) -> tuple[float, float, int]:
    minus, plus = estimate.minus, estimate.plus
    if rounding == "pdg" and abs(plus - minus) < 0.1 * estimate.error:
        minus = plus = estimate.error
    errors = [error for error in (minus, plus) if 0 < error < math.inf]
    # An estimate that sits on a bound has an error of almost 0 on that side, which sets no precision.
    telling = [error for error in errors if error > 1e-6 * max(errors)]
    return minus, plus, last_place(min(telling), rounding) if telling else _magnitude(estimate.value) - 3


def _power(magnitude: int, place: int, common: int | None = None) -> int:
    """The power of ten to factor out: the common one if it is near, and none for everyday sizes."""
    if common is not None and abs(magnitude - common) <= 4:
        return common
    return 0 if magnitude >= -3 and (place <= 1 or magnitude <= 5) else magnitude


def common_power(estimates: Iterable[Estimate]) -> int:
    """One power of ten for estimates that are read side by side."""
    powers = [_power(_magnitude(e.value, e.error), _errors_and_place(e, "default")[2]) for e in estimates]
    return median_low(powers or [0])


def power_for(estimate: Estimate, place: int, common: int | None = None) -> int:
    """The power of ten in which an estimate is written, so that its parts can follow it."""
    return _power(_magnitude(estimate.value, estimate.minus, estimate.plus), place, common)


def _times(text: str, power: int) -> str:
    return text if not power else f"({text})e{power}" if " " in text else f"{text}e{power}"


def estimate_text(estimate: Estimate, rounding: str = "default", power: int | None = None) -> str:
    """`80.407 ± 0.017` or `80.399 +0.015 -0.016`. The smaller error sets the last digit."""
    if not estimate.minus and not estimate.plus and math.isfinite(estimate.value):
        return exact_text(estimate.value)
    return _written(estimate.value, *_errors_and_place(estimate, rounding), power)


def _written(centre: float, minus: float, plus: float, place: int, power: int | None) -> str:
    power = _power(_magnitude(centre, minus, plus), place, power)
    value, down, up = (fixed(number, place, power) for number in (centre, minus, plus))
    down, up = (side if side.strip("0.") else "0" for side in (down, up))  # at a bound
    return _times(f"{value} ± {up}" if up == down else f"{value} +{up} -{down}", power)


def _own_place(number: float) -> int:
    """The power of ten of the last digit that is not 0, floating-point noise aside."""
    return int(Decimal(f"{number:.14e}").normalize().as_tuple().exponent)


def showing_place(place: int, *errors: float) -> int:
    """`place`, or the first digit of the smallest error if that is finer, so that none is written as 0."""
    return min([place, *(last_place(abs(error)) + 1 for error in errors if 0 < abs(error) < math.inf)])


def input_place(
    estimate: Estimate, typed: float = math.nan, rounding: str = "default", parts: Sequence[float] = ()
) -> int:
    """The last digit to show of a measurement.

    `typed` is the place of its value's last digit, where that is known. `parts` are the errors that were
    published, where its own is their sum.
    """
    usual, computed = (_errors_and_place(estimate, rule)[2] for rule in ("default", rounding))
    own = int(typed) if math.isfinite(typed) else _own_place(estimate.value)
    if own < usual - _SPARE_DIGITS:
        return showing_place(computed, estimate.minus, estimate.plus)
    errors = [error for error in parts or (estimate.minus, estimate.plus) if 0 < error < math.inf]
    places = (_own_place(error) for error in errors if error >= _MAIN_PART * max(errors))
    of_errors = min((place for place in places if place >= usual - _SPARE_DIGITS), default=computed)
    place = min(own, of_errors) if math.isfinite(typed) else min(own, of_errors, usual)
    return showing_place(place, estimate.minus, estimate.plus)


def shared_place(errors: Iterable[float], place: int) -> int:
    """`place`, or a finer one where some of these errors were published with more digits."""
    places = (_own_place(error) for error in errors if error)
    return min([place, *(own for own in places if own >= place - _SPARE_DIGITS)])


def fixed_text(number: float, place: int, power: int = 0) -> str:
    return _times(fixed(number, place, power), power)


def input_text(
    estimate: Estimate, place: int | None = None, rounding: str = "default", power: int | None = None
) -> str:
    """A measurement with the digits that were published: 172.31 ± 1.55, not 172.3 ± 1.6."""
    if not estimate.minus and not estimate.plus:
        return estimate_text(estimate)
    place = input_place(estimate, rounding=rounding) if place is None else place
    return _written(estimate.value, estimate.minus, estimate.plus, place, power)


def sides_text(plus: float, minus: float, place: int, power: int = 0) -> str:
    """An error on its own, as `0.30` or `+0.30/-0.20`. Nothing for none."""
    up, down = (fixed_text(side, showing_place(place, plus, minus), power) for side in (plus, minus))
    return "" if not (plus or minus) else up if up == down else f"+{up}/-{down}"


def parts_place(parts: Sequence[float], total: float, rounding: str = "default") -> int:
    """The smallest part sets the last digit, but a negligible one adds only one to the total's."""
    places = [last_place(abs(error), rounding) for error in (*parts, total) if 0 < abs(error) < math.inf]
    return max(min(places), places[-1] - 1) if places else 0


def split_text(
    value: float, parts: Sequence[float], total: float, rounding: str = "default", power: int | None = None
) -> tuple[str, str]:
    """`173.29 ± 0.23 ± 0.92`, and the total error to the same digit."""
    place = parts_place(parts, total, rounding)
    power = _power(_magnitude(value, total), place, power)
    text = " ± ".join(fixed(number, place, power) for number in (value, *parts))
    return _times(text, power), fixed_text(total, place, power)


def interval_texts(estimate: Estimate, rounding: str = "default", power: int | None = None) -> list[str]:
    """Each piece of the interval, with more digits than the estimate where a piece is that narrow."""
    minus, plus, place = _errors_and_place(estimate, rounding)
    power = _power(_magnitude(estimate.value, minus, plus), place, power)
    halves = [high / 2 - low / 2 for low, high in estimate.intervals]
    place = min([place, *(last_place(half, rounding) + 1 for half in halves if 0 < half < math.inf)])
    return [
        _times(f"{fixed(low, place, power)} to {fixed(high, place, power)}", power)
        for low, high in estimate.intervals
    ]


def size_text(size: float, rounding: str = "default", power: int | None = None) -> str:
    """An error or a shift on its own."""
    if not size or not math.isfinite(size):
        return fixed(size, 0)
    place = last_place(abs(size), rounding)
    magnitude = _magnitude(float(_round(size, place)))
    power = _power(magnitude, place, None if power and magnitude > power + 2 else power)
    return _times(fixed(size, place, power), power)


def exact_text(number: float) -> str:
    """An input, with the digits that it was given."""
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(float(number) + 0.0).removesuffix(".0"))


def number_text(number: float, largest: float = 0.0) -> str:
    """A pure number, such as a χ², a weight or a correlation. The largest beside it sets the decimals."""
    if abs(number) >= 1e7:
        return _times(fixed(number, _magnitude(number) - 3, _magnitude(number)), _magnitude(number))
    largest = max(abs(number), largest)
    return fixed(number, -3 if largest < 2 else -2 if largest < 100 else -1)


def sigma_text(sigmas: float) -> str:
    return size_text(sigmas) if abs(sigmas) >= 1e6 else fixed(sigmas, -1)


def probability_text(p: float) -> str:
    return "<1e-300" if p <= 1e-300 else size_text(p)


def percent_text(fraction: float) -> str:
    return fixed(100 * fraction, -1) + "%"


def level_text(cl: float) -> str:
    """A confidence level, with enough digits to tell it from 0 and from 100%."""
    place = min(-1, last_place(100 * min(cl, 1 - cl)))
    return fixed(100 * cl, place).rstrip("0").rstrip(".") + "%"


def ticks(low: float, high: float, most: int) -> list[float]:
    """At most `most` evenly spaced round numbers from `low` to `high`."""
    start, stop = _decimal(low), _decimal(high)
    place = ((stop - start) / most).adjusted()
    for multiple in (1, 2, 5, 10, 20):
        step = Decimal(multiple).scaleb(place)
        first, last = math.ceil(start / step), math.floor(stop / step)
        if last - first < most:
            break
    return [float(index * step) for index in range(first, last + 1)]


def aligned_texts(numbers: list[float], power: int | None = None) -> list[str]:
    """Round numbers, such as ticks, all to the same digit and power of ten."""
    places = (int(_decimal(number).normalize().as_tuple().exponent) for number in numbers if number)
    place = min(places, default=0)
    power = _power(_magnitude(*numbers), place, power)
    return [_times(fixed(number, place, power), power if number else 0) for number in numbers]


def to_tex(text: str) -> str:
    """A number written by this module, as TeX mathematics."""
    text = POWER.sub(r"\\times10^{\1}", ASYMMETRIC.sub(r"^{+\1}_{-\2}", text))
    words = {" to ": r"\ \mathrm{to}\ ", "±": r"\pm", "∞": r"\infty", "σ": r"\sigma", "%": r"\%", ",": "{,}"}
    for word, command in words.items():
        text = text.replace(word, command)
    return f"${text.replace('/-', '/{-}')}$"
