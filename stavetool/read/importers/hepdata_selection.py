"""The tables, columns and rows that were asked for, each with the matrices that are its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.fields import Reader
from stavetool.read.importers.hepdata_errors import Point, quadrature, read_point, says
from stavetool.read.importers.hepdata_matrices import (
    MATRIX_WORDS,
    SAME_ERRORS,
    Matrix,
    Placed,
    apply_matrices,
    is_matrix,
    read_matrices,
)
from stavetool.read.importers.hepdata_tables import DataTable, Variable, choose, read_record, refusal
from stavetool.read.importers.hepdata_totals import resolve_totals
from stavetool.read.numbers import shown


@dataclass(frozen=True)
class Selection:
    """Tables and columns are chosen by name or by number, from 1."""

    tables: tuple[str, ...] = ()  # each may start with FILE:
    columns: tuple[str, ...] = ()
    rows: str = ""  # such as 1,3-5
    x: str | None = None
    average: bool = False
    model: str | None = None
    correlation: str | None = None


class Column:
    """One dependent variable. All its rows are read, since each is evidence of what its totals hold."""

    def __init__(self, table: DataTable, variable: Variable, rows: str) -> None:
        self.table, self.variable, self.reader = table, variable, table.reader
        self.points = [read_point(variable, row, key) for row, key in enumerate(table.keys(variable))]
        self.chosen = [self.points[row] for row in _rows(self.reader, rows, len(self.points))]
        for message, where in resolve_totals(self.points).items():
            if first := next((point for point in where if point in self.chosen), None):
                self.reader.warn(variable.nodes[first.row], message)


def _rows(reader: Reader, wanted: str, count: int) -> list[int]:
    rows: list[int] = []
    for part in wanted.split(",") if wanted else ():
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-:]\s*(\d{1,9})\s*)?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= count:
            raise refusal(reader, f"--rows: {shown(part)} is not within 1-{count}; write, say, 1,3-5")
        rows += range(int(match[1]) - 1, int(match[2] or match[1]))
    return sorted(set(rows)) if wanted else list(range(count))


def _tables(records: dict[str, list[DataTable]], wanted: tuple[str, ...]) -> list[DataTable]:
    """--table applies to the file that it starts with, or else to each that has several tables."""
    chosen: list[DataTable] = []
    prefixes = {f"{name}:": path for path in records for name in (Path(path).name, path)}
    general = [each for each in wanted if not each.startswith(tuple(prefixes))]
    only_single = all(len(tables) == 1 for tables in records.values())
    for path, tables in records.items():
        own = [
            each.removeprefix(p)
            for each in wanted
            for p in prefixes
            if prefixes[p] == path and each.startswith(p)
        ]
        own = own or (general if len(tables) > 1 or only_single else [])
        reader, names = Reader(path), [table.name for table in tables]
        if own:
            chosen += [tables[choose(reader, "--table", each, names)] for each in own]
        elif len(tables) == 1 or sum(not is_matrix(table) for table in tables) == 1:
            chosen += tables
        else:
            choose(reader, "--table", None, names)
    return list(dict.fromkeys(chosen))


def _variables(table: DataTable, wanted: tuple[str, ...], with_matrix: bool) -> list[Variable]:
    variables, reader = table.outputs, table.reader
    names = [variable.name for variable in variables]
    if wanted:
        return [
            variables[i] for i in dict.fromkeys(choose(reader, "--column", each, names) for each in wanted)
        ]
    usable = [v for v in variables if any(read_point(v, row, ()).errors for row in range(len(v.cells)))]
    if not (usable := usable or (variables if with_matrix else [])):
        cause = "no column has numbers with errors, as is usual for limits"
        raise refusal(reader, f"{cause}; choose a table of measurements")
    return usable if len(usable) == 1 else [variables[choose(reader, "--column", None, names)]]


def _spans(matrix: Matrix, columns: list[Column], record: list[DataTable]) -> list[Placed]:
    """Each way to lay a matrix over the data: on one column, on all of them, or on all of its record's."""
    spans = [matrix.rows_of(column.points) for column in columns if column.points]
    every = [point for column in columns for point in column.points]
    if not any(spans) and len(matrix.keys) == len(every):
        spans = [matrix.rows_of([Point(i, (), None, {}) for i in range(len(every))])]
        spans = [[every[point.row] for point in span if point] for span in spans if span]
    elif not any(spans):
        taken = {column.variable: column.points for column in columns}
        variables = [v for table in record if not is_matrix(table) for v in table.outputs]
        cells = [point for v in variables for point in taken.get(v, [None] * len(v.cells))]
        if len(matrix.keys) == len(cells) and any(cells):
            order = matrix.rows_of([Point(i, (), None, {}) for i in range(len(cells))])
            spans = [order and [cells[point.row] for point in order if point]]
    return [placed for span in spans if span and (placed := matrix.on(span)).points]


def _matching(spans: list[Placed]) -> list[Placed]:
    """The spans whose own errors show that a covariance is theirs."""
    covariances = (span for span in spans if span.kind == "covariance" and span.sources)
    return [span for span in covariances if span.mismatch(span.best_cover()) <= SAME_ERRORS]


def _place(
    tables: list[DataTable], columns: list[Column], records: dict[str, list[DataTable]]
) -> list[Placed]:
    """A matrix belongs to the data whose errors it matches, or else to those that the order pairs it with."""
    owner = {point: column for column in columns for point in column.points}
    matrices = [matrix for table in tables if is_matrix(table) for matrix in read_matrices(table)]
    last = max(tables.index(column.table) for column in columns)
    paired = len(matrices) == len(columns) and all(tables.index(m.table) > last for m in matrices)
    placed = []
    for number, matrix in enumerate(matrices):
        spans = _spans(matrix, columns, records[matrix.table.file])
        if not spans:
            cause = f"the {len(matrix.keys)} bins of this {matrix.kind} matrix are not those of the data"
            raise matrix.refusal(f"{cause}; give it with the table that it belongs to")
        spans = _matching(spans) or spans
        tables_of = [owner[span.points[0]].table for span in spans]
        before = [table for table in tables[: tables.index(matrix.table)] if table in tables_of]
        near = [
            s for s, table in zip(spans, tables_of, strict=True) if table is (before or tables_of[:1])[-1]
        ]
        in_order = [span for span in spans if paired and owner[span.points[0]] is columns[number]]
        if len(near := in_order or near) > 1:
            raise matrix.refusal(
                "this matrix could be that of several columns; import one --column at a time"
            )
        placed += near
    return placed


def _unasked(
    tables: list[DataTable], columns: list[Column], records: dict[str, list[DataTable]]
) -> list[Placed]:
    """A record's other matrices: those that surely belong are taken, and those that may are pointed out."""
    placed = []
    for path, record in records.items():
        own = [column for column in columns if column.table.file == path]
        if not own or any(table.file == path and is_matrix(table) for table in tables):
            continue
        doubtful = []
        for table in record:
            if table in tables or not says(f"{table.name} {table.description}", MATRIX_WORDS):
                continue
            noted = len(own[0].reader.problems)
            try:
                spans = [_spans(m, own, record) for m in (read_matrices(table) if is_matrix(table) else ())]
            except InputError:  # a fault in a table that was not asked for stops nothing
                spans = []
            del own[0].reader.problems[noted:]
            sure = [matching[0] for each in spans if len(matching := _matching(each)) == 1]
            placed += sure
            doubtful += [shown(table.name)] if any(spans) and not sure else []
        if doubtful and not placed:
            message = (
                f"a matrix for these bins is in {', '.join(doubtful)}; if it is theirs, add it with --table"
            )
            own[0].reader.problems.append(Diagnostic(message, Place(path), "warning"))
    return placed


def select(
    paths: Sequence[str], selection: Selection, problems: list[Diagnostic], opened: list[str]
) -> tuple[list[Column], list[Placed]]:
    """The columns, whose points say if they are left out, and the matrices over those points."""
    records = {path: read_record(path, problems, opened) for path in paths}
    tables = _tables(records, selection.tables)
    data = [table for table in tables if not is_matrix(table)]
    if not data:
        cause = "this is a covariance or correlation matrix"
        raise refusal(
            tables[0].reader, f"{cause}; give it after the table of measurements that it belongs to"
        )
    columns = [
        Column(table, variable, selection.rows)
        for table in data
        for variable in _variables(table, selection.columns, len(data) < len(tables))
    ]
    placed = _place(tables, columns, records) + _unasked(tables, columns, records)
    for column in columns:
        spans = [set(each.points) for each in placed if not set(each.points).isdisjoint(column.points)]
        for point in column.points:
            if point.value is None:
                point.left_out = "has no number"
            elif any(point not in span for span in spans):
                point.left_out = "is not in the matrix, as is usual for a bin that a normalisation fixes"
            elif not all(quadrature(point.errors.values()).sides) and not (spans and not point.errors):
                point.left_out = "has no error on both sides"
    together: dict[Point, list[Placed]] = {}
    for each in placed:
        first = next(c.points[0] for c in columns if not set(c.points).isdisjoint(each.points))
        together.setdefault(first, []).append(each)
    return columns, [each for matrices in together.values() for each in apply_matrices(matrices)]
