"""Which columns of a large sheet are read as arrays, and their numbers."""

from functools import partial
from operator import itemgetter

import numpy as np

from stavetool.read.nodes import Scalar
from stavetool.read.sheets.bulk import Bulk
from stavetool.read.sheets.cells import Row
from stavetool.read.sheets.columns import Columns
from stavetool.read.sheets.decimal_marks import NumberStyle
from stavetool.read.sheets.units import BLANKS
from stavetool.read.yaml.rows import UNNAMED_SOURCES

LEAST_CELLS = 2_000  # below this a node for each cell costs no more than a few milliseconds


def bulk_columns(body: list[Row], columns: Columns, style: NumberStyle) -> dict[int, Bulk]:
    """By their index, the columns in which every cell is a plain number or empty."""
    scaled = any(column.key in ("k", "variance") for column in columns.values())
    sided = {column.path[1].lower() for column in columns.values() if len(column.path) > 2}
    candidates = [
        index
        for index, column in columns.items()
        if len(column.path) == 2 and column.unit != "%"
        if column.key == "slopes"
        or (not scaled and column.source and column.source.lower() not in (*UNNAMED_SOURCES, *sided))
    ]
    if len(body) * len(candidates) < LEAST_CELLS:
        return {}
    numbers = np.full((len(body), len(candidates)), np.nan)
    pick, width = itemgetter(*candidates, 0), max(candidates) + 1
    for position, row in enumerate(body):
        cells = pick(row.cells + [""] * (width - len(row.cells)))[:-1]
        try:
            plain = cells if style.only_points else map(style.plain, cells)
            numbers[position] = list(map(float, [cell or "0" for cell in plain] if "" in cells else plain))
        except ValueError:
            numbers[position] = [_number(cell, style) for cell in cells]
    found = {}
    for index, values in zip(candidates, numbers.T, strict=True):
        if np.isfinite(values).all():
            column = columns[index]
            k = column.coverage.factor if column.coverage and column.source else 1.0
            found[index] = Bulk(column.key, column.path[1], values / k, partial(_cell, body, index))
    return found


def _number(cell: str, style: NumberStyle) -> float:
    try:
        return 0.0 if cell.strip().lower() in BLANKS else float(style.plain(cell))
    except ValueError:
        return np.nan  # which leaves its column to be read cell by cell


def _cell(body: list[Row], index: int, row: int) -> Scalar:
    return body[row].node(index)
