"""Building a source's correlated blocks, for the readers, the scans and the engine."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, Source, Table


def linked_rows(size: int, sets: Sequence[Indices]) -> Indices:
    """For each row, the lowest row that any chain of these sets links it to. No set may be empty."""
    labels = np.arange(size)
    if not sets:
        return labels
    rows, lengths = np.concatenate(sets), np.array([len(each) for each in sets])
    while True:
        lowest = np.repeat(np.minimum.reduceat(labels[rows], lengths.cumsum() - lengths), lengths)
        if (lowest == labels[rows]).all():
            return labels
        np.minimum.at(labels, labels[rows], lowest)
        while (labels != labels[labels]).any():
            labels = labels[labels]


def matrix_blocks(rows: Indices, rho: Floats, rounding: Floats | float = 0.0) -> list[Block]:
    """The connected parts of a correlation matrix over `rows`, each with its entries' largest rounding."""
    labels, blocks = linked_rows(len(rows), [np.flatnonzero(line) for line in rho if line.any()]), []
    for label in np.flatnonzero(np.bincount(labels) > 1):
        members = np.flatnonzero(labels == label)
        square = np.ix_(members, members)
        blocks.append(
            Block(rows[members], rho[square], float(np.broadcast_to(rounding, rho.shape)[square].max()))
        )
    return blocks


def dense(rows: Indices, blocks: Sequence[Block]) -> Floats:
    """The correlation matrix over `rows`, which hold those of the blocks."""
    if len(rows) > MAX_BLOCK:
        limit = f"the limit for one correlated block is {MAX_BLOCK:,}"
        raise ValueError(f"this ties {len(rows):,} measurements together by a matrix; {limit}")
    rho = np.eye(len(rows))
    for block in blocks:
        at = np.searchsorted(rows, block.rows)
        rho[np.ix_(at, at)] = block.matrix()
    return rho


def members_of(rows: Indices, groups: Sequence[str]) -> dict[str, Indices]:
    """These rows by group, without those that have none."""
    members = defaultdict(list)
    for row in rows.tolist():
        members[groups[row]].append(row)
    return {group: np.array(each) for group, each in members.items() if group}


def with_between(
    rows: Indices, blocks: Sequence[Block], groups: Sequence[str], between: float
) -> list[Block]:
    """The same correlations within each group, and `between` for every other pair."""
    parts = []
    for block in blocks:
        for members in members_of(block.rows, groups).values():
            rho, at = block.correlation, np.searchsorted(block.rows, members)
            if len(members) > 1:
                rho = rho[np.ix_(at, at)] if isinstance(rho, np.ndarray) else rho
                parts.append(Block(members, rho, block.rounding))
    if not between or len(rows) < 2:
        return parts
    sets = [members for members in members_of(rows, groups).values() if len(members) > 1]
    whole = sorted(map(len, sets)) == sorted(len(part.rows) for part in parts)
    if whole and all(is_uniform(part, between) for part in parts):
        return [Block(rows, between)]
    within = dense(rows, parts)
    rho = np.where(np.eye(len(rows), dtype=bool), 1.0, between)
    for members in sets:
        square = np.ix_(*[np.searchsorted(rows, members)] * 2)
        rho[square] = within[square]
    return matrix_blocks(rows, rho, max((part.rounding for part in parts), default=0.0))


def is_uniform(block: Block, rho: float) -> bool:
    """Whether every pair of the block has this correlation."""
    given = block.correlation
    pairs = given[~np.eye(len(given), dtype=bool)] if isinstance(given, np.ndarray) else given
    return bool(np.all(pairs == rho))


def is_one_nuisance(source: Source) -> bool:
    whole = [block for block in source.blocks if len(block.rows) == len(source.rows)]
    return len(source.rows) == 1 or any(is_uniform(block, 1.0) for block in whole)


def split_postfit_sources(table: Table) -> Table:
    """A source that a fit has constrained must be a nuisance parameter, or one for each group.

    One that is partly correlated between groups becomes the sources NAME:GROUP, with correlations.
    """
    constrained = {name for fit in table.postfits for name in fit.sources}
    for source in table.sources:
        if source.name in constrained and source.assumption != "group" and not is_one_nuisance(source):
            table = _split(table, source)
    return table


def _split(table: Table, source: Source) -> Table:
    groups = [group or label for group, label in zip(table.groups, table.distinct_labels, strict=True)]
    members = members_of(source.rows, groups)
    rho, at = dense(source.rows, source.blocks), [np.searchsorted(source.rows, m) for m in members.values()]
    firsts = [each[0] for each in at]
    between, group_of = rho[np.ix_(firsts, firsts)], np.zeros(len(source.rows), int)
    for index, each in enumerate(at):
        group_of[each] = index
    if not np.array_equal(rho, between[np.ix_(group_of, group_of)]):
        cause = f"{source.name!r} is a nuisance parameter of a postfit, so it is fully correlated in a group"
        mend = "make its correlation full, group or {within: 1, between: ...}"
        raise InputError(Diagnostic(f"{cause}; {mend}", source.place))
    if not np.triu(between, 1).any():
        blocks = tuple(Block(rows, 1.0) for rows in members.values() if len(rows) > 1)
        parts, names = [replace(source, blocks=blocks, assumption="group")], {}
    else:
        names = {group: f"{source.name}:{group}" for group in members}
        parts = [_part(source, names[group], rows, len(table)) for group, rows in members.items()]
    links = [
        (parts[i].name, parts[j].name, float(between[i, j])) for i, j in np.argwhere(np.triu(between, 1))
    ]
    return replace(
        table,
        sources=tuple(new for old in table.sources for new in (parts if old is source else [old])),
        source_correlations=(*table.source_correlations, *links),
        postfits=tuple(
            replace(
                fit, sources=tuple(names.get(fit.group, n) if n == source.name else n for n in fit.sources)
            )
            for fit in table.postfits
        ),
    )


def _part(source: Source, name: str, rows: Indices, size: int) -> Source:
    new_row = np.full(size, -1)
    new_row[rows] = rows
    blocks = (Block(rows, 1.0),) if len(rows) > 1 else ()
    return replace(source.take(new_row), name=name, blocks=blocks, assumption="full")
