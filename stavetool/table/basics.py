"""The array types and limits that every layer shares."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

AVERAGE = "mu"
MAX_R = 2.0
MAX_MEASUREMENTS = 100_000
MAX_BLOCK = 2_000
_MUTABLE = (np.ndarray, dict)


def _freeze(items: dict[str, Any]) -> dict[str, Any]:
    for name, item in items.items():
        if isinstance(item, _MUTABLE):
            if isinstance(item, dict):
                items[name] = _freeze(dict(item))
            elif item.flags.writeable:
                items[name] = copy = item.copy()
                copy.setflags(write=False)
    return items


class Frozen:
    """A dataclass with read-only copies of its arrays, so that nothing computed from it can go stale."""

    def __post_init__(self) -> None:
        _freeze(vars(self))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, if there is a near one."""
    from difflib import get_close_matches

    spelling = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spelling, n=1)
    return f"; did you mean {spelling[close[0]]!r}?" if close else ""
