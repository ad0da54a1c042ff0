"""Correlation and covariance matrices, typed in the document or kept in a file."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from stavetool.model.digits import half_digits
from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.nodes import Mapping, Node, Scalar
from stavetool.read.sheets.cells import lines_of
from stavetool.read.sheets.workbooks import worksheets
from stavetool.table import Floats, Indices

ROUNDING = 1e-6  # how far a correlation that was computed and printed may be off
COARSEST = 0.05  # and how far one from a covariance of two digits

Typed = tuple[Floats, Floats]  # some entries, and half the last digit of each


class Matrix:
    """A square array in the order of all the measurements, which knows where each entry was typed."""

    def __init__(
        self, reader: Reader, node_at: Callable[[int, int], Node], entries: Floats, rounding: Floats
    ) -> None:
        self.reader, self.node_at, self.entries = reader, node_at, entries
        # Half the last typed digit of each entry; 0 for a binary file's. A zero shows no digits of its own,
        # so it has the finest of the others.
        known = rounding[entries != 0]
        self.rounding: Floats = np.where(entries != 0, rounding, known.min() if known.size else 0.0)

    def error(self, row: int, column: int, message: str) -> None:
        self.reader.error(self.node_at(row, column), message)

    def correlation(self, rows: Indices, scale: Floats | None = None) -> Floats | None:
        """The checked correlations between these rows; a covariance gives their standard deviations."""
        given = self.entries[np.ix_(rows, rows)]
        with np.errstate(over="ignore", invalid="ignore"):
            rho = given if scale is None else given / scale / scale[:, None]
            if scale is not None and (rho < -1).any():  # as rounding leaves a normalised spectrum's two bins
                moved = half_digits(given) / scale / scale[:, None]
                moved += (moved.diagonal() + moved.diagonal()[:, None]) / 2
                rho = np.where(rho > -1 - np.minimum(moved, COARSEST), np.maximum(rho, -1), rho)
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
            for i, j in np.argwhere(where)[:1]:
                pair = f"({rows[j] + 1}, {rows[i] + 1})"
                message = fault.format(
                    a=given[j, i], b=given[i, j], rho=rho[i, j], pair=pair, row=rows[i] + 1
                )
                more = f" (and {where.sum() - 1:,} more like it)" if where.sum() > 1 else ""
                self.error(rows[i], rows[j], f"the matrix gives {message}{more}")
        if any(where.any() for where in faults.values()):
            return None
        rho = np.clip((rho + rho.T) / 2, -1, 1)
        np.fill_diagonal(rho, 1)
        return rho


def read_matrix(reader: Reader, node: Node, names: list[str]) -> Matrix | None:
    """A list of rows, or {file: path}. A lower triangle is completed."""
    if not isinstance(node, Mapping):
        return _from_list(reader, node, len(names))
    path = reader.fields(node, "a matrix", ("file",)).get("file")
    if path is None:
        reader.error(node, "the matrix is missing; give a list of rows or {file: path}")
    if path is None or (included := reader.include(path)) is None:
        return None
    file, inner = included
    if file.array:
        return _from_array(inner, file.array, len(names))
    text, *others = worksheets(file.text).values()
    if others:
        reader.error(node, "the workbook has several worksheets; keep the matrix in one of its own")
        return None
    first = [line for _, line in islice(_filled_lines(text), 3)]
    if len(first) > 1 and all(re.fullmatch(r"\s*[-+−.\d][^\s,;]*\s*", line) for line in first):
        return _from_column(inner, text, len(names))
    lines, rows = _file_rows(inner, text, names)
    if rows is None or not _has_rows(reader, node, len(rows), len(names)):
        return None
    return _from_rows(inner, lines, rows, lambda row, _: lines[row])


def _typed(cells: list[str]) -> Typed:
    """Raises ValueError. A file may hold millions of entries, so their digits are counted as arrays."""
    try:
        entries = np.array(cells, dtype=float)
        text = np.array(cells, dtype=bytes)
        if not np.isfinite(entries).all():
            raise ValueError
    except ValueError:
        cells = [str(numbers.exact_number(cell)) for cell in cells]
        entries, text = np.array(cells, dtype=float), np.array(cells, dtype=bytes)
    text = np.strings.lstrip(np.strings.rstrip(text), b" \t+-0.")
    exponent = np.maximum(np.strings.find(text, b"e"), np.strings.find(text, b"E"))
    digits = np.where(exponent < 0, np.strings.str_len(text), exponent) - np.strings.count(text, b".")
    leading = np.floor(np.log10(np.where(entries != 0, abs(entries), 1)) + 1e-12)
    return entries, 0.5 * 10.0 ** (leading + 1 - digits)


def _has_rows(reader: Reader, node: Node, count: int, size: int) -> bool:
    if count != size:
        reader.error(node, f"the matrix has {count} rows; give one for each of the {size} measurements")
    return count == size


def _from_list(reader: Reader, node: Node, size: int) -> Matrix | None:
    lines = reader.items(node, "a matrix")
    cells = [reader.items(line, "a matrix row") for line in lines]
    if None in [reader.number(cell) for row in cells for cell in row]:
        return None
    if not _has_rows(reader, node, len(lines), size):
        return None
    rows = [_typed([reader.text(cell) for cell in row]) for row in cells]
    return _from_rows(reader, lines, rows, lambda i, j: cells[i][j] if j < len(cells[i]) else lines[i])


def _from_rows(
    reader: Reader, lines: list[Node], rows: list[Typed], node_at: Callable[[int, int], Node]
) -> Matrix | None:
    size, triangle = len(rows), len(rows[0][0]) == 1
    for index, (line, (row, _)) in enumerate(zip(lines, rows, strict=True)):
        if len(row) != (wanted := index + 1 if triangle else size):
            reader.error(
                line, f"this row of the matrix has {len(row)} entries; give {wanted}, with decimal points"
            )
            return None
    both = np.zeros((2, size, size))
    for index, typed in enumerate(rows):
        both[:, index, : len(typed[0])] = typed
    entries, rounding = both + np.tril(both, -1).mT if triangle else both
    return Matrix(reader, node_at, entries, rounding)


def _from_array(reader: Reader, data: bytes, size: int) -> Matrix | None:
    whole = Scalar("", 0, 0)
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception:  # a damaged header fails in many ways
        array = np.array("")
    if array.dtype.kind not in "fiu":
        reader.error(whole, "this file holds no array of real numbers; save one with numpy.save")
    elif array.shape != (size, size):
        reader.error(
            whole, f"the array's shape is {array.shape}; give {size} rows of {size}, one a measurement"
        )
    elif not np.isfinite(array).all():
        row, column = np.argwhere(~np.isfinite(array))[0] + 1
        reader.error(whole, f"the entry ({row}, {column}) is not a finite number; give one")
    else:
        short = array.dtype.kind == "f" and array.dtype.itemsize < 8
        rounding = np.spacing(abs(array)).astype(float) / 2 if short else np.zeros((size, size))
        return Matrix(reader, lambda row, column: whole, array.astype(float), rounding)
    return None


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines_of(text), 1):
        if re.search(r"\w", line) and not line.lstrip().startswith("#"):
            yield number, line


def _from_column(reader: Reader, text: str, size: int) -> Matrix | None:
    """One number a line, row after row, and usually the size first."""

    def node_of(index: int) -> Node:
        return Scalar("", next(islice(_filled_lines(text), index, None), (1, ""))[0], 1)

    cells = re.sub("#.*", "", text).split()
    stated = int(cells[0].isdecimal() and len(cells[0]) < 10 and len(cells) != size**2 and cells[0])
    if len(cells) - bool(stated) != size**2 or stated not in (0, size):
        side = math.isqrt(len(cells))
        found = (
            f"is {side} by {side}" if len(cells) - side**2 < 2 < len(cells) else f"has {len(cells):,} lines"
        )
        mend = f"give its size, {size}, and then its {size**2:,} entries for the {size} measurements"
        reader.error(node_of(0), f"the matrix {found}; {mend}")
        return None
    skipped = bool(stated)
    try:
        entries, rounding = (each.reshape(size, size) for each in _typed(cells[skipped:]))
    except ValueError:
        index = next(index for index, cell in enumerate(cells) if not _is_number(cell))
        reader.error(node_of(index), "this line is not an entry of the matrix; give one number")
        return None
    return Matrix(reader, lambda row, column: node_of(skipped + row * size + column), entries, rounding)


def _cells(line: str) -> list[str]:
    line = line.strip().removeprefix("- ").strip("[], ")
    delimiter = next((mark for mark in ";\t," if mark in line), None)
    if delimiter is None:
        return line.split()
    cells = next(csv.reader([line], delimiter=delimiter)) if '"' in line else line.split(delimiter)
    return [
        cell.replace(",", ".") if "," in cell and "." not in cell else cell for cell in cells if cell.strip()
    ]


def _file_rows(reader: Reader, text: str, names: list[str]) -> tuple[list[Node], list[Typed] | None]:
    """Any path can be named as a matrix, so no message here quotes what the file holds."""
    lines: list[Node] = []
    rows: list[Typed] = []
    filled = list(islice(_filled_lines(text), len(names) + 3))
    if len(filled) == len(names) + 1 and set(filled[0][1].split()) == {str(len(names))}:
        del filled[0]  # its size
    for number, line in filled:
        node = Scalar("", number, 1)
        try:
            cells = _cells(line)
            if not rows and [cell.strip() for cell in cells[-len(names) :]] == names:
                continue
            if len(rows) < len(names) and cells[0].strip() == names[len(rows)] and len(cells) > 1:
                cells = cells[1:] if len(cells) > len(names) or not _is_number(cells[0]) else cells
            rows.append(_typed(cells))
        except (ValueError, csv.Error):
            mend = "give only numbers, and any labels as the measurements' names in their order"
            reader.error(node, f"this line is not a row of the matrix; {mend}")
            return [], None
        lines.append(node)
        if len(rows) > len(names):
            reader.error(
                node, f"the matrix has too many rows; give one for each of {len(names)} measurements"
            )
            return [], None
    return lines, rows


def _is_number(text: str) -> bool:
    try:
        numbers.number(text)
    except ValueError:
        return False
    return True
