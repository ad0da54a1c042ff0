"""A sheet's row → the mapping that the same measurement would be in YAML."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import partial

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.sheets.cells import Row
from stavetool.read.sheets.columns import Column, Columns
from stavetool.read.sheets.decimal_marks import NumberStyle
from stavetool.read.sheets.units import BLANKS

_RUN_ON_SIDES = re.compile(r"\+\d+-\d+")


class Records:
    def __init__(self, reader: Reader, columns: Columns, style: NumberStyle) -> None:
        self.reader, self.style = reader, style
        used = {index: column for index, column in columns.items() if column.key}
        mixed = sum(column.key == "sys" for column in used.values()) > 1
        self.columns = [(index, column, _path(column, mixed)) for index, column in used.items()]
        self.width = 1 + max(columns, default=0)
        self.lost = any(column.path == ("",) for column in columns.values())  # to a fault in the header
        # Only then can a row leave it open what its U is.
        self.needs_k = any(column.expanded and not column.coverage for column in columns.values())
        self.has_k = any(column.key == "k" for column in columns.values())

    def read(self, row: Row, *, faulty: bool = False) -> Node:
        reader, starts = self.reader, row.columns(self.width)
        fields: dict[str, object] = {}
        before = len(reader.problems)
        for index, column, path in self.columns:
            text = row.text(index)
            if not text or (text.lower() in BLANKS and column.numeric):
                continue
            cell = Scalar(text, row.line, starts[index], True)
            if column.numeric:
                self._standardise(cell, column, fields)
            if len(path) == 1 and path[0] not in fields:
                fields[path[0]] = cell
            elif column.key == "note" and isinstance(note := fields.get("note"), Scalar):
                fields["note"] = Scalar(f"{note.text}; {cell.text}", note.line, note.column, True)
            elif not _put(fields, path, cell):
                reader.error(cell, "this uncertainty is given both whole and by sides; keep one")
        start = Scalar("", row.line, starts[0])
        if isinstance(edges := fields.get("bin"), dict):
            if len(edges) < 2:
                reader.error(start, "a bin has two edges; give both bin.low and bin.high")
            fields["bin"] = Sequence([edges[edge] for edge in ("low", "high") if edge in edges], row.line, 1)
        if self.needs_k and self.has_k and "error" in fields and "k" not in fields:
            reader.error(start, "this row's U is ambiguous without its coverage factor; fill in k")
        for index, column, _ in self.columns if "k" in fields else ():
            if (column.source or column.key == "value") and numbers.states_coverage(row.text(index)):
                reader.error(row.node(index), "this states a coverage, and so does the column k; keep one")
        record = mapping(fields, start)
        if faulty or self.lost or len(reader.problems) > before:
            reader.incomplete.add(record)
        return record

    def _standardise(self, cell: Scalar, column: Column, fields: dict[str, object]) -> None:
        """Rewrite a number with decimal points, and an error as one standard deviation."""
        reader = self.reader
        if not self.style.only_points:
            cell.text = reader.parsed(cell, self.style.plain) or "1"
        if column.unit == "%" and (column.source or column.key in ("r", "x_error")) and cell.text[-1] != "%":
            cell.text += "%"
        if column.source and cell.text[0] == "+" and isinstance(value := fields.get("value"), Scalar):
            reader.parsed(cell, partial(_refuse_last_digits, value.text))
        if column.coverage and (column.source or column.key == "x_error"):
            cell.text = reader.parsed(cell, partial(_divided, k=column.coverage.factor)) or "1"


def _path(column: Column, mixed: bool) -> tuple[str, ...]:
    """Beside other columns of systematics, the unnamed one is `sys.sys`."""
    unnamed = column.source == "sys" and len(column.path) < 3
    return ("sys", "sys", *column.path[1:]) if unnamed and mixed else column.path


def _refuse_last_digits(value: str, error: str) -> None:
    with suppress(ArithmeticError):
        if _RUN_ON_SIDES.fullmatch(error) and Decimal(value).is_finite():
            numbers.refuse_last_digits(Decimal(value), error)


def _divided(text: str, k: float) -> str:
    if numbers.states_coverage(text):
        raise ValueError(f"{numbers.shown(text)} states a coverage, and so does its heading; keep one")
    plus, minus, relative = numbers.uncertainty(text)
    scale, sign = (100 / k, "%") if relative else (1 / k, "")
    if k == 1:
        return text
    return f"{plus * scale}{sign}" if abs(plus) == minus else f"+{plus * scale}{sign} -{minus * scale}{sign}"


def _put(fields: dict[str, object], path: tuple[str, ...], cell: Scalar) -> bool:
    if len(path) == 1:
        return fields.setdefault(path[0], cell) is cell
    inner = fields.setdefault(path[0], {})
    return isinstance(inner, dict) and _put(inner, path[1:], cell)


def mapping(fields: dict[str, object], at: Scalar) -> Mapping:
    items: list[Node] = []
    for key, value in fields.items():
        node = mapping(value, at) if isinstance(value, dict) else value
        assert isinstance(node, Node)
        items += Scalar(key, node.line, node.column), node
    return Mapping(items, at.line, at.column)
