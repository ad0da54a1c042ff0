"""Telling a mistyped name from a different one."""

import re
from collections.abc import Iterable

_PARTS = {"stat": ("stat", "statistical"), "sys": ("sys", "syst", "systematic")}


def meant_part(name: str) -> str | None:
    """`stat` or `sys`, if the name is a mistyped or clipped form of one."""
    name = name.lower()
    for part, words in _PARTS.items():
        if (len(name) > 1 and words[-1].startswith(name)) or meant_name(name, words):
            return part
    return None


def meant_name(name: str, known: Iterable[str]) -> str | None:
    """The first known name that is one slip of the hand away. All are in lower case."""
    return next((other for other in known if _one_slip(name, other)), None)


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _one_slip(one: str, other: str) -> bool:
    if abs(len(one) - len(other)) > 1:
        return False
    start = _shared_start(one, other)
    end = _shared_start(one[start:][::-1], other[start:][::-1])
    short, long = sorted((one[start : len(one) - end], other[start : len(other) - end]), key=len)
    if re.search(r"\d", short + long):
        return False  # pdf1 and pdf2 are two of a series
    if len(long) == 1:  # short names, such as jes and jer, are often meant to differ by one letter
        return min(len(one), len(other)) > (3 if short else 2)
    return len(long) == 2 and short == long[::-1]
