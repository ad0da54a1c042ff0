"""Which rows measure the same thing, and which parameters the measurements link."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.table import AVERAGE, Indices, Parameter, Table


def nodes(table: Table) -> dict[str, Indices]:
    """The rows of each quantity or formula, however it is spaced; under "", those of curves or a theory."""
    spelling: dict[object, str] = {}
    names = {subject: subject for subject in table.subjects}
    predictors = {"x", *table.at} - {parameter.name for parameter in table.parameters}
    for subject in filter(None, dict.fromkeys(table.measures)):
        from stavetool.formula import parse

        names[subject] = (
            ""
            if predictors & table.names_in(subject)
            else spelling.setdefault(parse(subject).postfix, subject)
        )
    members: dict[str, list[int]] = {}
    for row, subject in enumerate(table.subjects):
        members.setdefault(names[subject], []).append(row)
    return {subject: np.array(rows) for subject, rows in members.items()}


def as_average(table: Table, rows: Indices) -> Table:
    """The rows of one node, as measurements of a quantity of their own."""
    table = replace(
        table.take(rows), model=None, function=None, derived={}, relations=(), slopes={}, x_error=None
    )
    return replace(table, quantities=(AVERAGE,) * len(rows), measures=(), parameters=(Parameter(AVERAGE),))


def constant_as_quantity(table: Table) -> Table:
    """A model that is a bare parameter is an average of it."""
    if table.function is not None or table.model not in [parameter.name for parameter in table.parameters]:
        return table
    quantities = tuple(
        q if subject else str(table.model)
        for q, subject in zip(table.quantities, table.subjects, strict=True)
    )
    return replace(table, model=None, quantities=quantities, x_error=None, bins=None)


def _involved(table: Table, subject: str, rows: Indices) -> set[str]:
    if subject:
        return (
            table.names_in(subject)
            if subject in table.derived or subject != table.quantities[rows[0]]
            else {subject}
        )
    names = {name for name, slopes in table.slopes.items() if slopes.any()}
    if table.function is not None:
        import inspect

        names |= set(inspect.signature(table.function).parameters)
    formulas = {table.subjects[row] for row in rows.tolist()} | {
        table.model if table.function is None else ""
    }
    return names.union(*(table.names_in(text) for text in formulas if text))


class Part(NamedTuple):
    """Free parameters that formulas or relations link, the rows that involve them, and the table of those."""

    parameters: Indices
    rows: Indices
    table: Table


def linked_parts(table: Table) -> list[Part]:
    position = {parameter.name: index for index, parameter in enumerate(table.free_parameters)}

    def among_free(names: set[str]) -> Indices:
        return np.array(sorted(position[name] for name in names if name in position), dtype=np.intp)

    if len(position) == 1 == len(table.parameters):
        return [Part(np.arange(1), np.arange(len(table)), table)]
    measured = [(among_free(_involved(table, subject, rows)), rows) for subject, rows in nodes(table).items()]
    tied = [among_free(table.names_in(each.left) | table.names_in(each.right)) for each in table.relations]
    labels = linked_rows(
        len(position), [each for each in (*(free for free, _ in measured), *tied) if len(each)]
    )
    parts = []
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        rows = [rows for free, rows in measured if len(free) and labels[free[0]] == label]
        relations = tuple(
            each for each, free in zip(table.relations, tied, strict=True) if label in labels[free]
        )
        if rows:
            part = replace(table, relations=relations) if table.relations else table
            part = part.take(members := np.sort(np.concatenate(rows)))
            kept = tuple(
                p for p in table.parameters if p.fixed is not None or labels[position[p.name]] == label
            )
            known = {p.name for p in kept} | {"x", *table.at}
            derived = {name: text for name, text in table.derived.items() if table.names_in(name) <= known}
            parts.append(Part(own, members, replace(part, parameters=kept, derived=derived)))
    return parts
