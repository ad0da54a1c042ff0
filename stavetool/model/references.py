"""Predictions and priors as further rows of a table, so that every method can weigh them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stavetool.blocks import matrix_blocks
from stavetool.table import Floats, Reference, Source, Table

REFERENCE = "(reference)"  # the source of their errors


def with_references(
    table: Table, references: Sequence[Reference], correlation: Floats | None = None
) -> Table:
    """The table with a last row for each reference. Its error is exactly known, and taken as symmetric."""
    count, errors = len(references), np.array([each.error for each in references])
    rows, values, blank = len(table) + np.arange(count), [each.value for each in references], ("",) * count
    blocks = () if correlation is None else tuple(matrix_blocks(rows, correlation))
    name = REFERENCE + "'" * sum(source.name.startswith(REFERENCE) for source in table.sources)
    source = Source(
        name, rows, errors, -errors, errors < 0, 0 * errors, blocks, "matrix" if blocks else "none"
    )

    def longer(column: Floats | None, filler: float = np.nan) -> Floats | None:
        return (
            None if column is None else np.concatenate([column, np.full((count, *column.shape[1:]), filler)])
        )

    return replace(
        table,
        values=np.append(table.values, values),
        sources=(*table.sources, source),
        names=table.labels + tuple(each.name for each in references),
        groups=table.groups + blank,
        quantities=table.quantities + tuple(each.parameter for each in references),
        excluded=np.append(table.excluded, [False] * count),
        x=longer(table.x),
        notes=(),
        places=(),
        fitted=None if table.fitted is None else np.append(table.fitted, values),
        measures=table.measures and table.measures + blank,
        at={name: np.append(column, [np.nan] * count) for name, column in table.at.items()},
        x_error=longer(table.x_error, 0.0),
        bins=longer(table.bins),
        theory=longer(table.theory),
        slopes={name: np.append(column, [0.0] * count) for name, column in table.slopes.items()},
        last_digits=longer(table.last_digits),
    )
