"""Keys such as "pdf*", which stand for every name that fits."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase


def patterns_among(keys: Iterable[str], names: Collection[str]) -> list[str]:
    """The most specific come first. A key that is itself a name, such as D*, is no pattern."""
    found = [key for key in keys if ("*" in key or "?" in key) and key not in names]
    return sorted(found, key=lambda key: -len(key.replace("*", "")))


def fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))
