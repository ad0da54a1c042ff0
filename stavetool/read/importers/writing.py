"""YAML that stave writes for people to edit: one row a line, and users' text kept as text."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import yaml

from stavetool.notation import printable

_RESERVED = ("stat", "error", "plus", "minus", "up", "down", "<<", "")


class _Dumper(yaml.SafeDumper):
    """Writes a Decimal with the digits that were published, from which the reader learns their rounding."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def published(self, number: Decimal) -> yaml.ScalarNode:
        text = str(number).lower()
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), text)


_Dumper.add_representer(Decimal, _Dumper.published)


def _tidy(item: Any) -> Any:
    """Text on one line, and numbers without the noise of binary arithmetic."""
    if isinstance(item, Mapping):
        return {_tidy(key): _tidy(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_tidy(each) for each in item]
    if isinstance(item, float):
        short = float(f"{item:.14g}")
        return short if abs(short - item) <= 5e-16 * abs(item) and len(repr(short)) < 15 else float(item)
    return printable(item) if isinstance(item, str) else item


def inline(item: Any) -> str:
    text = yaml.dump(
        [_tidy(item)],
        Dumper=_Dumper,
        default_flow_style=True,
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
    )
    return re.sub(r"^\[|\]\n$", "", text)


def comment(text: str) -> str:
    return f"# {printable(text).strip()}\n"


def keyed(**fields: Any) -> str:
    """The fields that have a value."""
    return "".join(f"{key}: {inline(value)}\n" for key, value in fields.items() if value)


def listed(key: str, rows: Iterable[Mapping[str, Any]]) -> str:
    return f"{key}:\n" + "".join(f"  - {inline(row)}\n" for row in rows)


def uncertainty(plus: float, minus: float, relative: bool = False) -> Any:
    """An uncertainty as a stave file has it. Relative ones are given in percent."""
    upper, lower = (f"{side:.12g}%" if relative else side for side in (plus, minus))
    return upper if abs(plus) == minus else {"plus": upper, "minus": lower}


def shifts(up: float, down: float, relative: bool = False) -> Any:
    """An uncertainty from the signed shifts as its source goes up and down. Relative ones are fractions."""
    up, down = (side * (100 if relative else 1) + 0.0 for side in (up, down))
    if not (min(up, down) > 0 or max(up, down) < 0):
        return uncertainty(math.copysign(up, up - down), abs(down), relative)
    return {key: f"{side:.12g}%" if relative else side for key, side in (("up", up), ("down", down))}


def nested(fields: Mapping[str, Any], indent: str = "") -> str:
    """Mappings in block style down to those that hold no matrix, and a matrix with one row a line."""
    text = ""
    for key, value in fields.items():
        if _is_matrix(value):
            rows = "".join(f"{indent}  - {inline(row)}\n" for row in value)
            text += f"{indent}{inline(key)}:\n{rows}"
        elif value and isinstance(value, Mapping) and (not indent or _holds_matrix(value)):
            text += f"{indent}{inline(key)}:\n{nested(value, indent + '  ')}"
        elif value or indent:
            text += f"{indent}{inline(key)}: {inline(value)}\n"
    return text


def _is_matrix(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


def _holds_matrix(value: Any) -> bool:
    return any(map(_holds_matrix, value.values())) if isinstance(value, Mapping) else _is_matrix(value)


def unused_name(name: str, taken: Iterable[str]) -> str:
    """A name for a source that is no key of stave's, and differs from the others by more than its case."""
    base = name = name if name.lower() not in _RESERVED else f"sys,{name}" if name else "unlabelled"
    lowered, repeat = set(map(str.lower, taken)), 1
    while name.lower() in lowered:
        name = f"{base}-{(repeat := repeat + 1)}"
    return name
