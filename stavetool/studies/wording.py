"""Lists and figures as sentences give them."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int | None = None) -> str:
    """`A, B and C`; of more than `most`, the first few and their number."""
    cut = most is not None and len(names) > most
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if most and cut else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def figure(number: float) -> str:
    return f"{number:.1f}" if number < 1e6 else f"{number:.2g}"
