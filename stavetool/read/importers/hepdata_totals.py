"""Which errors of a HEPData column are sums of the others. The arithmetic decides, so none counts twice."""

import math
from collections.abc import Callable, Iterator

from stavetool.read.importers.hepdata_errors import (
    SYS,
    TOTAL,
    Point,
    Shift,
    excludes,
    is_overall,
    own_words,
    quadrature,
    says,
    stated_correlation,
    total_of,
    words,
)
from stavetool.read.importers.writing import unused_name
from stavetool.read.numbers import shown

UNSPLIT = "unsplit"  # the source for a total that stands beside other errors, where `error` cannot
_LEAST_SLACK = 0.01  # of a total: papers add asymmetric and nearly independent parts in several ways
_MOST_SLACK = 0.1  # however few digits were typed, a larger gap is a missing part
# An error that is not called a total is taken for one only if a match by chance is this unlikely.
_CHANCE_IF_VAGUE, _CHANCE_IF_NAMED = 0.05, 1e-3

Decisions = dict[str, list[Point]]  # what was decided, and where
Choice = Callable[[str], bool]  # which sources are inside a total


def listing(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 5 else f"{', '.join(names[:3])} and {len(names) - 3} more"


def _parts(point: Point, total: str, inside: Choice) -> dict[str, Shift]:
    return {n: s for n, s in point.errors.items() if n != total and not total_of(n) and inside(n)}


def _slack(total: Shift, parts: dict[str, Shift]) -> float:
    """How far rounding can part a total from its sum. Files drop final zeros, so the finest digit counts."""
    digit = min(shift.rounding or math.inf for shift in (total, *parts.values()))
    rounding = digit * (1 + math.sqrt(len(parts)))
    return min(max(rounding, _LEAST_SLACK * total.size), _MOST_SLACK * total.size)


def _gap(point: Point, total: str, inside: Choice) -> float:
    """By how much the total exceeds these parts; 0 within rounding."""
    whole, parts = point.errors[total], _parts(point, total, inside)
    gap = whole.size - quadrature(parts.values()).size
    return gap if abs(gap) > _slack(whole, parts) else 0.0


def _topic(name: str) -> set[str]:
    return {word for word in words(name).split() if not says(word, f"{TOTAL}|{SYS}")}


def _possible_parts(name: str) -> Iterator[Choice]:
    if name != "sys":
        yield lambda part: True
        yield lambda part: not is_overall(part)
    yield lambda part: part != "stat"
    yield lambda part: part != "stat" and not is_overall(part)
    if kind := stated_correlation(name):
        yield lambda part: stated_correlation(part) == kind
        yield lambda part: stated_correlation(part) == kind and part != "stat" and not is_overall(part)
    if kind == "full":
        yield lambda part: stated_correlation(part) != "none"
        yield lambda part: stated_correlation(part) != "none" and not is_overall(part)
    if topic := _topic(name):
        yield lambda part: topic <= _topic(part)


def _is_sum(points: list[Point], name: str, inside: Choice) -> bool:
    if any(_gap(point, name, inside) for point in points):
        return False
    if says(name, TOTAL):
        found = _parts(points[0], name, inside)
        return len(found) > 1 or all(_topic(name) <= _topic(part) for part in found)
    vague = not words(name) or says(name, rf"^(?:{SYS}|unlabelled|combined|overall|all|sum)$")
    chances = {}
    for point in points:
        whole, parts = point.errors[name], _parts(point, name, inside)
        slack = _slack(whole, parts)
        # Two errors of the same size are no sign that one holds the other.
        if parts and max(part.size for part in parts.values()) < whole.size - slack:
            exact = vague and math.isclose(quadrature(parts.values()).size, whole.size)
            chances[whole[:2]] = 0.0 if exact else 2 * slack / whole.size
    return math.prod(chances.values()) < (_CHANCE_IF_VAGUE if vague else _CHANCE_IF_NAMED)


def _sum_of(point: Point, name: str, inside: Choice) -> str:
    parts = list(_parts(point, name, inside))
    beside = [part for part in _parts(point, name, is_overall) if part not in parts]
    remark = f"; it does not include {listing(beside)}" if beside else ""
    return f"{shown(name)} is the sum in quadrature of {listing(parts)}, so it is left out{remark}"


def _drop_subtotals(points: list[Point], decisions: Decisions) -> None:
    """Errors that equal a sum of others in every row, whatever they are called."""
    sizes = {
        n: s.size for point in points for n, s in point.errors.items() if n != "stat" and not total_of(n)
    }
    for name in sorted(sizes, key=sizes.__getitem__):
        having = [point for point in points if name in point.errors]
        if inside := next((each for each in _possible_parts(name) if _is_sum(having, name, each)), None):
            for point in having:
                decisions.setdefault(_sum_of(point, name, inside), []).append(point)
                del point.errors[name]


def _inside(points: list[Point], name: str) -> Choice:
    """The parts of a total: the reading that adds up in most rows, or else the usual one."""

    def possible(part: str) -> bool:
        return part != "stat" or total_of(name) == "error"

    def exceeds(point: Point, part: str) -> bool:
        return _gap(point, name, part.__eq__) < 0

    sources = list(dict.fromkeys(part for point in points for part in _parts(point, name, possible)))
    beside = {part for part in sources if is_overall(part)}
    if says(name, r"lumi\w*") and not excludes(name):
        beside = set()
    if says(own_words(name), "exp|experimental"):
        beside |= {part for part in sources if says(part, r"th|theo\w*|model|pdf|scale")}
    larger = {part for part in sources if any(exceeds(point, part) for point in points)}
    usual = beside | larger
    readings = [usual, set(), usual | {"stat"}, *(usual ^ {part} for part in sources)]

    def choice(outside: set[str]) -> Choice:
        return lambda part: possible(part) and part not in outside

    def matches(outside: set[str]) -> int:
        return sum(not _gap(point, name, choice(outside)) for point in points)

    best = max(readings, key=matches)
    return choice(best if 2 * matches(best) > len(points) else usual)


def _resolve(point: Point, name: str, inside: Choice) -> str:
    """Replace a total by whatever its parts leave of it, and say what was done."""
    gap, parts = _gap(point, name, inside), _parts(point, name, inside)
    beside = [part for part in _parts(point, name, lambda part: part != "stat") if part not in parts]
    summed, whole = _sum_of(point, name, inside), point.errors.pop(name)
    if gap < 0:
        return f"{shown(name)} is less than its parts, {listing(list(parts))}, which are kept in its place"
    if not gap:
        return summed
    if total_of(name) == "sys" or "stat" in point.errors:
        rest = "sys" if "sys" not in point.errors else unused_name("remainder", point.errors)
    else:
        rest = UNSPLIT if point.errors else "error"
    point.errors[rest] = whole.unsigned().less(quadrature(parts.values()))
    apart = f"{shown(name)} is taken not to include {listing(beside)}; both are kept" if beside else ""
    short = f"{shown(name)} exceeds its parts, {listing(list(parts))}; the rest is written as {rest}"
    return "; ".join(filter(None, (short if parts else "", apart)))


def resolve_totals(points: list[Point]) -> Decisions:
    """Leave each point with errors that add in quadrature to its whole error."""
    decisions: Decisions = {}
    _drop_subtotals(points, decisions)
    sizes = {name: shift.size for point in points for name, shift in point.errors.items() if total_of(name)}
    for name in sorted(sizes, key=lambda name: (total_of(name) == "error", sizes[name])):
        having = [point for point in points if name in point.errors]
        inside = _inside(having, name)
        for point in having:
            decisions.setdefault(_resolve(point, name, inside), []).append(point)
    if sizes:
        _drop_subtotals(points, decisions)
    for point in points:
        if len(point.errors) > 1 and "error" in point.errors:
            point.errors[UNSPLIT] = point.errors.pop("error")
    return {message: where for message, where in decisions.items() if message}
