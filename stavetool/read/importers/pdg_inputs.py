"""The entries of a PDG listing → measurements, with the errors that their footnotes say they share."""

import math
import re
import sqlite3
from collections import Counter
from typing import Any, NamedTuple, Self

from stavetool.read import numbers
from stavetool.read.importers.writing import shifts, uncertainty
from stavetool.read.numbers import Size

_PARTS_ADD_UP = 0.01  # the database computes each total from its parts, so a larger gap is a fault of its own
# The PDG's formula for a result that it has moved to its current value of some input.
_RESCALED = re.compile(r"second error is (?:the )?systematic error from using our best")
_BEST_VALUES = re.compile(r".*our best (?:\(shown rounded\) )?values? (?:of )?(.*?)\.? Our first error")
_BEST_VALUE = re.compile(r"(.+?) =(?: ([^,]*))?(?:,\s*|$)")
_DUE_TO = re.compile(
    r"(?P<which>second|third|last) (?:error|uncertainty) (?:is |comes )?(?:due to|from|reflects) "
    r"(?:the )?(?:uncertaint(?:y|ies) (?:in|of|on) )?(?:the )?"
    r"(?P<input>[^.,;]*?\b(?:mass|lifetime)\b|B\((?:[^()]|\([^()]*\))*\))"
)


class Input(NamedTuple):
    value: float
    errors: list[Size]  # in the order printed
    averaged: bool
    note: str
    name: str
    footnotes: list[str]

    def scaled(self, factor: float) -> Self:
        errors = [Size(size.plus * factor, size.minus * factor) for size in self.errors]
        return self._replace(value=self.value * factor, errors=errors)


def _sum(sizes: list[Size]) -> Size:
    return Size(math.hypot(*(size.plus for size in sizes)), math.hypot(*(size.minus for size in sizes)))


def read_input(entry: sqlite3.Row) -> Input | None:
    """The value and the errors, unless this is a limit, a range or a remark."""
    if entry["limit_type"]:
        return None
    if entry["value"] is not None and entry["error_positive"] is not None:
        stat, syst, total = (
            Size(abs(entry[f"{part}error_positive"] or 0.0), abs(entry[f"{part}error_negative"] or 0.0))
            for part in ("stat_", "syst_", "")
        )
        # A column whose error is not split can be left with the parts of the column before it.
        sides = zip(_sum([stat, syst]), total, strict=True)
        split = any(stat) and any(syst) and all(math.isclose(a, b, rel_tol=_PARTS_ADD_UP) for a, b in sides)
        value, sizes = entry["value"], [stat, syst] if split else [total]
    else:  # results with three or more errors exist only as text
        try:
            value, _, sizes = numbers.labelled_errors(entry["value_text"] or "")
        except ValueError:
            return None
    if not all(_sum(sizes)[:2]):
        return None
    return Input(
        float(value), sizes, bool(entry["used_in_average"]), (entry["comment"] or "").strip(), "", []
    )


def _relative_error(text: str) -> float | None:
    """Of an input as a footnote has it, such as 8.4+-1.1E-2."""
    try:
        value, _, sizes = numbers.labelled_errors(re.split(r"E| [a-zA-Z]", text)[0])
        return sum(_sum(sizes)[:2]) / 2 / abs(float(value)) or None
    except (ValueError, ZeroDivisionError):
        return None


def _common_inputs(entry: Input) -> tuple[dict[str, float], bool]:
    """Each outside input's signed share of the last error, and whether they are factors of the value."""
    for note in entry.footnotes if len(entry.errors) > 1 else ():
        if _RESCALED.search(note) and (best := _BEST_VALUES.match(note)):
            errors = {name.strip("[ "): _relative_error(text) for name, text in _BEST_VALUE.findall(best[1])}
            factors = "adjusted the measurement" not in note and entry.value != 0
            if len(errors) > 1 and not (factors and all(errors.values())):
                return {", ".join(sorted(errors)): 1.0}, factors  # their shares are unknown
            whole = math.hypot(*(error or 1 for error in errors.values()))
            # What was reported as a product with the input falls as the input rises.
            signs = {name: -1 if re.search(rf"\* \[+{re.escape(name)}", note) else 1 for name in errors}
            return {name: signs[name] * (error or 1) / whole for name, error in errors.items()}, factors
        due = _DUE_TO.search(note)
        if due and {"second": 2, "third": 3}.get(due["which"], len(entry.errors)) == len(entry.errors):
            return {due["input"]: 1.0}, due["input"].startswith("B(") and entry.value != 0
    return {}, False


def _short(number: float) -> float:
    return float(f"{number:.6g}")


def measurements(inputs: list[Input]) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows of a stave file, and the sources that several of them share."""
    common = [_common_inputs(entry) for entry in inputs]
    uses = Counter((name, entry.averaged) for entry, (s, _) in zip(inputs, common, strict=True) for name in s)
    # An input that only one averaged result has is left in that result's own error, as the PDG leaves it.
    shared = {name for (name, _), count in uses.items() if count > 1 and uses[name, True] != 1}
    directions: dict[str, float] = {}
    rows = []
    for entry, (every, factors) in zip(inputs, common, strict=True):
        shares = {name: share for name, share in every.items() if name in shared}
        first, *rest = entry.errors
        row = {"name": entry.name, "value": entry.value}
        row["stat" if rest else "error"] = uncertainty(first.plus, first.minus)
        named = {}
        if shares:
            last, unit = rest.pop(), abs(entry.value) if factors else 1.0
            for name, share in shares.items():
                share *= directions.setdefault(name, math.copysign(1, share))
                sides = (last.plus, -last.minus) if share > 0 else (last.minus, -last.plus)
                up, down = (_short(side * share / unit) for side in sides)
                named[name] = shifts(up, down, factors)
            if (own := 1 - sum(share**2 for share in shares.values())) > 1e-9:
                rest.append(Size(_short(last.plus * own**0.5), _short(last.minus * own**0.5)))
        if rest:
            named = {"sys": uncertainty(*_sum(rest)[:2])} | named
        extras = {
            "sys": named if shares else named.get("sys"),
            "exclude": not entry.averaged,
            "note": entry.note,
        }
        rows.append(row | {key: extra for key, extra in extras.items() if extra})
    return rows, list(directions)
