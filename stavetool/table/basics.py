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


def _read_only(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _read_only(each) for key, each in item.items()}
    if isinstance(item, np.ndarray) and item.flags.writeable:
        item = item.copy()
        item.flags.writeable = False
    return item


class Frozen:
    """A dataclass with read-only copies of its arrays, so that nothing computed from it can go stale."""

    def __post_init__(self) -> None:
        vars(self).update(_read_only(vars(self)))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, if there is a near one."""
    from difflib import get_close_matches

    spelling = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spelling, n=1)
    return f"; did you mean {spelling[close[0]]!r}?" if close else ""
