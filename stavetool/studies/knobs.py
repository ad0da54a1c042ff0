"""What a scan can vary: r, a source's correlation, or a measurement's error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from stavetool import notation
from stavetool.blocks import is_one_nuisance, members_of, split_postfit_sources, with_between
from stavetool.model.effects import UNNAMED
from stavetool.model.nuisances import decompose
from stavetool.table import MAX_BLOCK, MAX_R, Block, Source, Table, suggestion

TENTHS = tuple(step / 10 for step in range(11))


@dataclass(frozen=True)
class Knob:
    """What a scan varies."""

    key: str
    title: str
    turn: Callable[[Table, float], Table]
    settings: Sequence[float]  # scanned unless others are given
    least: float
    most: float
    target: str | None = None
    unit: str = ""
    note: str = ""


def _source(table: Table, name: str) -> Source:
    sources = {source.name: source for source in table.sources}
    if name not in sources:
        mend = suggestion(name, sources) or f"; use one of {', '.join(sources)}"
        raise table.refusal(f"no source is named {name!r}{mend}")
    return sources[name]


def r_knob(table: Table, source: str | None = None) -> Knob:
    """r on every source but `stat`, or on one."""
    if (source is not None and _source(table, source).name == "stat") or all(
        s.name == "stat" for s in table.sources
    ):
        raise table.refusal(
            "r never applies to stat; give the uncertain errors as `sys` or `error`, and scan those"
        )
    title = "r" if source is None else f"r of {source}"
    return Knob("r", title, partial(Table.with_r, only=source), TENTHS, 0, MAX_R, source)


def _with_correlation(table: Table, rho: float, name: str) -> Table:
    source, blocks = _source(table, name), []
    for block in source.blocks or (Block(source.rows, 1.0),):
        given = block.correlation
        if isinstance(given, np.ndarray):
            blocks.append(Block(block.rows, np.where(np.eye(len(given)), 1.0, rho * np.sign(given))))
        else:
            blocks.append(Block(block.rows, rho))
    if source.name in UNNAMED and source.assumption == "none":  # as if `sources` now described it
        source = replace(source, of="fitted")
    return _swapped(table, replace(source, blocks=tuple(blocks) if rho else (), assumption=f"{rho:g}"))


def _swapped(table: Table, changed: Source) -> Table:
    if any(changed.name in link[:2] for link in table.source_correlations) and not is_one_nuisance(changed):
        raise table.refusal(f"source_correlations needs {changed.name!r} to be fully correlated")
    sources = tuple(changed if source.name == changed.name else source for source in table.sources)
    return split_postfit_sources(replace(table, sources=sources))


def _with_between(table: Table, rho: float, name: str) -> Table:
    source = _source(table, name)
    try:
        blocks = with_between(source.rows, source.blocks, table.groups, rho)
    except ValueError as error:
        raise table.refusal(str(error)) from None
    blocks.sort(key=lambda block: int(block.rows[0]))
    return _swapped(table, replace(source, blocks=tuple(blocks), assumption=f"{rho:g} between groups"))


def _with_links(table: Table, rho: float, names: list[str]) -> Table:
    others = [link for link in table.source_correlations if not set(link[:2]) <= set(names)]
    links = [(first, second, rho) for first, second in combinations(names, 2) if rho]
    return replace(table, source_correlations=(*others, *links))


def between_groups_knob(table: Table, name: str) -> Knob:
    """One correlation for every pair from different groups. A row without a group is its own."""
    title = f"correlation of {name} between groups"
    note = f"The correlations of {name} within each group stay as in the file."
    # Post-fit inputs have split such a source into one for each group.
    parts = [source.name for source in table.sources if source.name.startswith(f"{name}:")]
    if len(parts) > 1 and all(source.name != name for source in table.sources):
        return Knob("correlation", title, partial(_with_links, names=parts), TENTHS, -1, 1, name, note=note)
    source = _source(table, name)
    rows = source.rows[~table.excluded[source.rows]]
    members = members_of(rows, table.groups)
    if not members or len(members) + len(rows) - sum(map(len, members.values())) < 2:
        mend = "give the measurements their groups, or leave out --between-groups"
        raise table.refusal(f"{name!r} affects fewer than two groups; {mend}")
    return Knob("correlation", title, partial(_with_between, name=name), TENTHS, -1, 1, name, note=note)


def correlation_knob(table: Table, name: str) -> Knob:
    """One correlation for the pairs that the source correlates, or for all if it correlates none."""
    source = _source(table, name)
    if np.count_nonzero(~table.excluded[source.rows]) < 2:
        raise table.refusal(f"{name!r} affects fewer than two measurements, so it has no correlation to scan")
    if not source.blocks and len(source.rows) > MAX_BLOCK:
        raise table.refusal(f"{name!r} affects too many measurements; a correlated block holds {MAX_BLOCK:,}")
    whole = [len(b.rows) == len(source.rows) and np.all(b.correlation) for b in source.blocks]
    note = "" if all(whole) else f"Pairs that {name} leaves uncorrelated in the file stay so."
    if any(isinstance(b.correlation, np.ndarray) and b.correlation.min() < 0 for b in source.blocks):
        note += " Pairs with a negative correlation in the file get the opposite sign."
    turn = partial(_with_correlation, name=name)
    return Knob("correlation", f"correlation of {name}", turn, TENTHS, -1, 1, name, note=note.strip())


def _total_error(table: Table, row: int) -> float:
    plus, minus = table.errors()
    return float(plus[row] / 2 + minus[row] / 2)


def _with_error(table: Table, error: float, row: int) -> Table:
    factors = np.ones(len(table))
    factors[row] = error / _total_error(table, row)
    sources = (s.scaled(factors[s.rows]) for s in table.sources)
    return replace(table, sources=tuple(sources))


def error_knob(table: Table, name: str) -> Knob:
    """One measurement's total error. All its parts grow in proportion, and keep their correlations."""
    row, *others = table.rows_named(name).tolist()
    if others:
        raise table.refusal(f"{name!r} is a group; name one measurement, such as {table.labels[row]!r}")
    if table.excluded[row]:
        raise table.refusal(f"{name!r} is excluded, so its error changes nothing; include it first", row)
    among_included = np.count_nonzero(~table.excluded[:row])
    if any(among_included in null.members for null in decompose(table.included).nulls):
        cause = "is a bin of a normalised spectrum, whose errors cannot change one by one"
        raise table.refusal(f"{name!r} {cause}; exclude another of its bins first", row)
    quoted = _total_error(table, row)
    note = f"The quoted error of {name} is {f'{notation.size_text(quoted)} {table.unit}'.strip()}."
    settings = notation.ticks(0.5 * quoted, 3.5 * quoted, 16)
    turn = partial(_with_error, row=row)
    return Knob(
        "total_error", f"error of {name}", turn, settings, np.nextafter(0, 1), np.inf, name, table.unit, note
    )
