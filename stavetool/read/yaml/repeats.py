"""One cause gives one message, with a count."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from stavetool.errors import Diagnostic

MOST_SAME = 5  # a few places are quicker to mend when each is listed
MOST_ALIKE = 10  # messages that differ only in the names and numbers that they quote

_QUOTED = re.compile(r"(?<!\w)'[^']*'|\"[^\"]*\"|[-+]?\d[\d.]*(?:e[-+]?\d+)?")


def summarised(problems: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """In the order of the files and their lines."""
    distinct = list(dict.fromkeys(problems))
    paths = list(dict.fromkeys(problem.place.path for problem in distinct if problem.place))

    def position(problem: Diagnostic) -> tuple[int, ...]:
        place = problem.place
        return (paths.index(place.path), place.line, place.column) if place else ()

    same = defaultdict(list)
    for problem in sorted(distinct, key=position):
        same[problem.severity, problem.message].append(problem)
    alike: dict[tuple[str, str], list[tuple[Diagnostic, int]]] = defaultdict(list)
    for (severity, message), group in same.items():
        counted = [(group[0], len(group))] if len(group) > MOST_SAME else [(each, 1) for each in group]
        alike[severity, _QUOTED.sub("", message)] += counted
    kept = []
    for entries in alike.values():
        total = [(entries[0][0], sum(count for _, count in entries))]
        for problem, count in total if len(entries) > MOST_ALIKE else entries:
            more = f" (and {count - 1:,} more like it)" if count > 1 else ""
            kept.append(replace(problem, message=problem.message + more))
    return tuple(sorted(kept, key=position))
