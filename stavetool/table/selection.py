"""Some of a table's rows as a table of their own."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stavetool.table.basics import Floats, Indices

if TYPE_CHECKING:
    from stavetool.table.measurements import Table


def take(table: "Table", rows: Indices) -> "Table":
    new_row = np.full(len(table), -1)
    new_row[rows] = np.arange(len(rows))
    sources = (source.take(new_row) for source in table.sources)
    listed = rows.tolist()

    def pick(column: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([column[row] for row in listed]) if column else ()

    def cut(column: Floats | None) -> Floats | None:
        return None if column is None else column[rows]

    taken = replace(
        table,
        values=table.values[rows],
        sources=tuple(source for source in sources if len(source.rows)),
        names=pick(table.labels),
        groups=pick(table.groups),
        quantities=pick(table.quantities),
        excluded=table.excluded[rows],
        x=cut(table.x),
        notes=pick(table.notes),
        places=pick(table.places),
        fitted=cut(table.fitted),
        measures=pick(table.measures),
        at={name: column[rows] for name, column in table.at.items()},
        x_error=cut(table.x_error),
        bins=cut(table.bins),
        theory=cut(table.theory),
        slopes={name: column[rows] for name, column in table.slopes.items()},
        last_digits=cut(table.last_digits),
    )
    present, fits = (
        {source.name for source in taken.sources},
        (fit.take(new_row) for fit in table.postfits),
    )
    taken = replace(
        taken,
        source_correlations=tuple(link for link in table.source_correlations if present >= set(link[:2])),
        postfits=tuple(fit for fit in fits if len(fit.rows)),
    )
    return _without_unused(taken)


def _without_unused(table: "Table") -> "Table":
    if len(table.points) and table.function is not None:
        return table
    formulas = {*table.measures, *(table.derived.keys() & table.quantities)} - {""}
    formulas |= {side for relation in table.relations for side in (relation.left, relation.right)}
    formulas |= {table.model} if table.model and len(table.points) else set()
    used = set(table.quantities).union(*map(table.names_in, formulas))
    used |= {p.name for p in table.parameters if p.name in table.slopes and p.constraint}
    used |= {name for name, column in table.slopes.items() if column.any()}
    lost = {p.name for p in table.parameters if p.name not in used}
    # A parameter that only derived quantities involve lives on its constraint or its fixed value.
    lost -= {p.name for p in table.parameters if p.constraint or p.fixed is not None} & set().union(
        *map(table.names_in, table.derived)
    )
    if not lost:
        return table
    return replace(
        table,
        parameters=tuple(p for p in table.parameters if p.name not in lost),
        slopes={name: column for name, column in table.slopes.items() if name not in lost},
        derived={name: text for name, text in table.derived.items() if not lost & table.names_in(name)},
    )
