"""Correlation and covariance matrices, typed in the document or kept in a file."""

import csv
import re

import numpy as np

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.sheets.cells import lines_of
from stavetool.table import Floats, Indices

ROUNDING = 1e-6  # how far a correlation that was computed and printed may be off


class Matrix:
    """A square array in the order of all the measurements, which knows where each entry was typed."""

    def __init__(self, reader: Reader, lines: list[Node], entries: Floats) -> None:
        self.reader, self.lines, self.entries = reader, lines, entries
        self.rounding = np.zeros_like(entries)  # half the last typed digit of each entry; 0 in a binary file

    def error(self, row: int, column: int, message: str) -> None:
        line = self.lines[row]
        typed = isinstance(line, Sequence) and column < len(line.items)
        self.reader.error(line.items[column] if isinstance(line, Sequence) and typed else line, message)

    def correlation(self, rows: Indices, scale: Floats | None = None) -> Floats | None:
        """The checked correlations between these rows; a covariance gives their standard deviations."""
        given = self.entries[np.ix_(rows, rows)]
        with np.errstate(over="ignore", invalid="ignore"):
            rho = given if scale is None else given / scale / scale[:, None]
            lopsided = np.tril(abs(rho - rho.T) > ROUNDING)
        faults = {
            "both {a:g} and {b:g} for the pair {pair}; make it symmetric": lopsided,
            "{a:g} on the diagonal, in row {row}; write 1, or call it a covariance": np.diag(
                abs(rho.diagonal() - 1) > ROUNDING
            ),
            "a correlation of {rho:g} for the pair {pair}; it must lie between -1 and 1": np.tril(
                abs(rho) > 1 + ROUNDING, -1
            ),
        }
        for fault, where in faults.items():
            for i, j in np.argwhere(where)[:10]:
                pair = f"({rows[j] + 1}, {rows[i] + 1})"
                message = fault.format(
                    a=given[j, i], b=given[i, j], rho=rho[i, j], pair=pair, row=rows[i] + 1
                )
                self.error(rows[i], rows[j], f"the matrix gives {message}")
        if any(where.any() for where in faults.values()):
            return None
        rho = np.clip((rho + rho.T) / 2, -1, 1)
        np.fill_diagonal(rho, 1)
        return rho


def read_matrix(reader: Reader, node: Node, names: list[str]) -> Matrix | None:
    """A list of rows, or {file: path}. A lower triangle is completed."""
    lines: list[Node]
    if isinstance(node, Mapping):
        path = reader.fields(node, "a matrix", ("file",)).get("file")
        if path is None:
            reader.error(node, "the matrix is missing; give a list of rows or {file: path}")
        if path is None or (included := reader.include(path)) is None:
            return None
        file, inner = included
        lines, table = _file_rows(inner, file.text, names)
    else:
        inner, lines = reader, reader.items(node, "a matrix")
        table = [[reader.number(cell) for cell in reader.items(line, "a matrix row")] for line in lines]
    size = len(names)
    if any(None in row for row in table):
        return None
    if len(table) != size:
        reader.error(node, f"the matrix has {len(table)} rows; give one for each of the {size} measurements")
        return None
    triangle = len(table[0]) == 1
    for index, (line, row) in enumerate(zip(lines, table, strict=True)):
        if len(row) != (wanted := index + 1 if triangle else size):
            inner.error(
                line, f"this row of the matrix has {len(row)} entries; give {wanted}, with decimal points"
            )
            return None
    entries = np.array([row + [0.0] * (size - len(row)) for row in table], dtype=float)
    return Matrix(inner, lines, entries + np.tril(entries, -1).T if triangle else entries)


def _cells(line: str) -> list[str]:
    line = line.strip().removeprefix("- ").strip("[], ")
    delimiter = next((mark for mark in ";\t," if mark in line), None)
    if delimiter is None:
        return line.split()
    cells = next(csv.reader([line], delimiter=delimiter)) if '"' in line else line.split(delimiter)
    return [
        cell.replace(",", ".") if "," in cell and "." not in cell else cell for cell in cells if cell.strip()
    ]


def _file_rows(reader: Reader, text: str, names: list[str]) -> tuple[list[Node], list[list[float | None]]]:
    """Any path can be named as a matrix, so no message here quotes what the file holds."""
    lines: list[Node] = []
    table: list[list[float | None]] = []
    for index, line in enumerate(lines_of(text), 1):
        if not re.search(r"\w", line) or line.lstrip().startswith("#"):
            continue
        node = Scalar("", index, 1)
        try:
            cells = _cells(line)
            if not table and [cell.strip() for cell in cells[-len(names) :]] == names:
                continue
            if len(table) < len(names) and cells[0].strip() == names[len(table)] and len(cells) > 1:
                cells = cells[1:] if len(cells) > len(names) or not _is_number(cells[0]) else cells
            table.append([numbers.number(cell) for cell in cells])
        except (ValueError, csv.Error):
            mend = "give only numbers, and any labels as the measurements' names in their order"
            reader.error(node, f"this line is not a row of the matrix; {mend}")
            return [], [[None]]
        lines.append(node)
        if len(table) > len(names):
            reader.error(
                node, f"the matrix has too many rows; give one for each of {len(names)} measurements"
            )
            return [], [[None]]
    return lines, table


def _is_number(text: str) -> bool:
    try:
        numbers.number(text)
    except ValueError:
        return False
    return True
