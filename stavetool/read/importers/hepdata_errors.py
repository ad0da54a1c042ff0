"""The `errors` of one HEPData value → stave's stat, sys and error."""

import math
import re
from collections.abc import Iterable
from typing import Any

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.importers.writing import uncertainty
from stavetool.read.nodes import Node, Scalar
from stavetool.read.numbers import Size

_FILLER = r"(?:[\s,._-]*(?:unc|uncertainty|err|errors?))?\.?"
_STAT = re.compile(rf"(?:data[ _-])?stat(?:istical|istics|s)?{_FILLER}(?:\s*[,(].*)?", re.IGNORECASE)
_SYS = re.compile(rf"sys(?:t|tematics?)?{_FILLER}", re.IGNORECASE)
_TOTAL = re.compile(rf"(?:tot|total|stat\.? ?\+ ?syst?){_FILLER}", re.IGNORECASE)
_TOTAL_SYS = re.compile(
    rf"(?:tot(?:al)?[\s,._]*{_SYS.pattern}|syst?[\s,._]*tot(?:al)?{_FILLER})", re.IGNORECASE
)
_RESERVED = ("stat", "error", "plus", "minus", "<<", "")
_ROUNDED = 0.9  # parts that reach this share of a quoted total are taken to be all of it


def values_of(reader: Reader, node: Node | None, what: str) -> dict[str, Node]:
    return {name: value for name, (_, value) in reader.entries(node, what).items()}


def _shift(reader: Reader, node: Node | None) -> Size:
    """HEPData writes '' or a dash for a side that has no error."""
    if node is None or (isinstance(node, Scalar) and (node.null or node.text.strip() in ("", "-", "%"))):
        return Size(0.0, 0.0)
    return reader.parsed(node, numbers.uncertainty) or Size(0.0, 0.0)


def _size(reader: Reader, fields: dict[str, Node], value: float) -> Size:
    if "asymerror" not in fields:
        return _shift(reader, fields.get("symerror"))
    sides = values_of(reader, fields["asymerror"], "asymerror")
    shifts = [_shift(reader, sides.get(side)) for side in ("plus", "minus")]
    relative = all(shift.relative for shift in shifts if shift.plus)
    up, down = (shift.plus * (abs(value) if shift.relative and not relative else 1) for shift in shifts)
    # These are the value's signed shifts as the source goes up and down: they may be swapped or share a sign.
    return Size(math.copysign(max(up, down, 0.0), up - down), abs(min(up, down, 0.0)), relative)


def _total(sizes: Iterable[Size], value: float) -> Size:
    scaled = [(size, abs(value) if size.relative else 1.0) for size in sizes]
    plus, minus = (math.hypot(*(size[side] * scale for size, scale in scaled)) for side in (0, 1))
    return Size(plus, minus)


def _source(label: str, alone: bool) -> str:
    if _STAT.fullmatch(label):
        return "stat"
    if _TOTAL.fullmatch(label) or (alone and label.lower() in ("", "error")):
        return "error"
    name = re.sub(r"^syst?\s*,\s*", "", label, flags=re.IGNORECASE)
    if _SYS.fullmatch(label) or _TOTAL_SYS.fullmatch(label):
        return "sys"
    return name if name.lower() not in _RESERVED else f"sys,{name}" if name else "unlabelled"


def read_errors(reader: Reader, node: Node | None, value: float) -> dict[str, Size]:
    """Sizes by source, without counting a quoted total and its parts twice. Empty if a side has no error."""
    entries = [values_of(reader, entry, "an error") for entry in reader.items(node, "errors")]
    labelled = [(reader.text(fields.get("label")), _size(reader, fields, value)) for fields in entries]
    sizes: dict[str, Size] = {}
    totals: dict[str, Size] = {}
    alone = sum(bool(size.minus or size.plus) for _, size in labelled) == 1
    for label, size in labelled:
        name = base = _source(label, alone)
        if name == "stat" and name in sizes:
            sizes[name] = _total([sizes[name], size], value)
        elif name == "error" or _TOTAL_SYS.fullmatch(label):
            totals |= {name: size} if size.plus or size.minus else {}
        else:
            repeat = 1
            while name.lower() in map(str.lower, sizes):
                name = f"{base}-{(repeat := repeat + 1)}"
            sizes[name] = size
    sizes = {name: size for name, size in sizes.items() if size.plus or size.minus}
    for name in sorted(totals, reverse=True):  # the systematic total first, as it is part of the other
        kept = {"stat": sizes["stat"]} if name == "sys" and "stat" in sizes else {}
        parts = _total((size for part, size in sizes.items() if part not in kept), value)
        whole = _total([totals[name]], value)
        if parts.plus + parts.minus < _ROUNDED * (whole.plus + whole.minus):
            sizes = kept | {name: totals[name]}
    total = _total(sizes.values(), value)
    return sizes if total.plus and total.minus else {}


def is_opposite(name: str, size: Size) -> bool:
    return name not in ("stat", "error") and math.copysign(1, size.plus) < 0


def error_fields(sizes: dict[str, Size]) -> dict[str, Any]:
    """The keys of a stave measurement."""
    typed = {}
    for name, size in sizes.items():
        upper, lower = (abs(side) * (100 if size.relative else 1) for side in (size.plus, size.minus))
        sides = (-lower, upper) if is_opposite(name, size) else (upper, lower)
        typed[name] = uncertainty(*sides, size.relative)
    fields = {name: typed.pop(name) for name in ("stat", "error") if name in typed}
    return fields | ({"sys": typed["sys"] if list(typed) == ["sys"] else typed} if typed else {})
