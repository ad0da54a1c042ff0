"""The parts of a table that nothing ties to each other. Each has a mixture of its own."""

from dataclasses import replace

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.fit.search import Fit
from stavetool.mixture.groups import group_labels
from stavetool.table import Indices, Table

NUDGE = 0.137  # in errors: off the fit, where no slope is 0 by accident


def unrelated_parts(fit: Fit, by_group: bool) -> list[tuple[Indices, Indices]]:
    """The rows and the parameters of each. Shared errors and relations tie, and groups if `by_group`."""
    model, table = fit.model, fit.model.table
    whole = [(np.arange(len(table)), np.arange(model.count))]
    if model.count == 1 or table.function is not None:
        return whole
    theta = fit.best.theta
    if model.curved:
        spread = fit.best.spread()[0]
        theta = np.vstack([theta, theta + NUDGE * spread @ np.cos(np.arange(spread.shape[1]))])
    with np.errstate(all="ignore"):
        moved, related = (model.distances(theta)[1] != 0).any(0), (model.violations(theta)[1] != 0).any(0)
    if moved[: model.count, : len(table)].all():
        return whole
    moved[model.count :] |= model.slopes.any(0)
    # The nodes are the rows, and then θ.
    sets = [np.append(np.flatnonzero(rows), model.rows + index) for index, rows in enumerate(moved)]
    sets += [model.rows + np.flatnonzero(each) for each in related if each.any()]
    for labels in [model.covariance.blocks, *([group_labels(table)] if by_group else [])]:
        order = np.argsort(labels, kind="stable")
        sets += [
            rows for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(rows) > 1
        ]
    labels = linked_rows(model.rows + model.size, sets)
    rows, parameters = labels[: len(table)], labels[model.rows : model.rows + model.count]
    found = [(np.flatnonzero(rows == part), np.flatnonzero(parameters == part)) for part in np.unique(rows)]
    found = [part for part in found if len(part[1])]
    return found if len(found) > 1 else whole


def part_of(table: Table, rows: Indices, names: set[str]) -> Table:
    """The table of one part, whose free parameters are `names`."""
    relations = (
        each for each in table.relations if names & table.names_in(f"({each.left}) - ({each.right})")
    )
    return replace(table, relations=tuple(relations), reference=None).take(rows)
