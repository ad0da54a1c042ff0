"""YAML that stave writes for people to edit: one row a line, and users' text kept as text."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from stavetool.notation import printable


def _tidy(item: Any) -> Any:
    """Text on one line, and numbers without the noise of binary arithmetic."""
    if isinstance(item, Mapping):
        return {_tidy(key): _tidy(value) for key, value in item.items()}
    if isinstance(item, float):
        short = float(f"{item:.14g}")
        return short if abs(short - item) <= 5e-16 * abs(item) and len(repr(short)) < 15 else float(item)
    return printable(item) if isinstance(item, str) else item


def inline(item: Any) -> str:
    text = yaml.safe_dump(
        [_tidy(item)], default_flow_style=True, allow_unicode=True, sort_keys=False, width=sys.maxsize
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
