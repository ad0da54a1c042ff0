"""Columns that are held in memory → the same Table as the file that they would be saved as."""

import csv
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.read.fields import Reader
from stavetool.read.files import File
from stavetool.read.propagated import is_uncertain, with_correlations
from stavetool.read.sheets.delimited import read_sheet
from stavetool.read.sheets.header import matches
from stavetool.read.sheets.headings import is_known, read_headings
from stavetool.read.yaml.document import Overrides, read_document
from stavetool.read.yaml.repeats import summarised
from stavetool.table import Table

_NAME = "<frame>"


def table_from_frame(frame: Any, picks: Mapping[str, str | int] | None) -> Table:
    headings, columns = _columns(frame)
    # The index follows the columns, so that those keep their numbers.
    for heading, labels in _index(frame, headings, picked=bool(picks)):
        headings.append(heading)
        columns.append(labels)
    numbers = {key: _number_of(headings, pick) for key, pick in (picks or {}).items()}
    held = read_headings(numbers or headings)
    places = list(numbers.values()) or range(1, len(headings) + 1)
    at = {path: place for (path, _), place in zip(held, places, strict=True)}
    table = table_from_columns(headings, columns, {key: str(place) for key, place in numbers.items()})
    values = columns[at["value",] - 1] if ("value",) in at else []
    if any(map(is_uncertain, values)):
        filled = zip(values, zip(*columns, strict=True), strict=True)
        values = [value for value, row in filled if any(map(_text, row))]
        sources = (with_correlations(s, values) if s.name == "error" else s for s in table.sources)
        table = replace(table, sources=tuple(sources))
    return table


def _columns(frame: Any) -> tuple[list[str], list[list[Any]]]:
    """Of pandas and a dict by `items`, which keeps repeated headings; of others, such as Polars, by name."""
    try:
        pairs = frame.items() if hasattr(frame, "items") else ((name, frame[name]) for name in frame.columns)
        # pandas would widen a float32 of 0.1 to 0.10000000149, where NumPy keeps its digits.
        named = [(name, list(np.asarray(each) if _is_short(each) else each)) for name, each in pairs]
    except (AttributeError, TypeError):
        named = []
    if len({len(column) for _, column in named}) != 1:
        raise InputError("from_frame takes a DataFrame, or a dict of columns that have the same length")
    # Headings on two levels, such as ("sys", "lumi"), are the parts of one.
    parts = (name if isinstance(name, tuple) else (name,) for name, _ in named)
    return [".".join(filter(None, map(str, each))) for each in parts], [column for _, column in named]


def _is_short(column: Any) -> bool:
    return str(getattr(column, "dtype", "")) == "float32"


def _index(frame: Any, headings: list[str], *, picked: bool) -> Iterator[tuple[str, list[Any]]]:
    """Each level that has a name is a column. Text without one, or with an unknown one, names the rows."""
    index = getattr(frame, "index", None)
    taken = [path for path, _ in read_headings(headings)]
    for level, name in enumerate(getattr(index, "names", ())):
        labels = list(frame.index.get_level_values(level))
        if name is not None and (picked or is_known(read_headings([str(name)])[0][0])):
            if str(name) not in headings:
                yield str(name), labels
        elif not level and ("name",) not in taken and all(isinstance(label, str) for label in labels):
            yield "name", labels


def _number_of(headings: list[str], pick: str | int) -> int:
    """A heading wins over a number, since a frame's headings may be 0, 1, 2."""
    found = matches(headings, str(pick))
    if len(found) == 1:
        return found[0] + 1
    if not found and str(pick).isdecimal() and 0 < int(pick) <= len(headings):
        return int(pick)
    known = ", ".join(map(repr, headings[:12]))
    raise InputError(f"the frame has {len(found) or 'no'} columns called {pick!r}; its columns are {known}")


def table_from_columns(headings: list[str], columns: list[list[Any]], picks: Mapping[str, str]) -> Table:
    """`picks` are by number. A diagnostic names the row, counted from 0, and not a line."""
    saved = io.StringIO()
    writer = csv.writer(saved, lineterminator="\n")
    for row in (list(map(_text, headings)), *zip(*(map(_text, column) for column in columns), strict=True)):
        if row[0].startswith(("#", "```")):  # a name, and no comment
            csv.writer(saved, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(row)
        else:
            writer.writerow(row)
    reader, file = Reader(_NAME), File(_NAME, saved.getvalue(), "")
    sheet = read_sheet(reader, file.text, columns=picks, bulk=True, header_first=True)
    problems = summarised(reader.problems)
    if sheet.rows:
        document = read_document(reader, file, sheet.root, frozenset(), Overrides(), sheet.bulk)
        if (table := document.table) is not None:
            sources = tuple(replace(source, place=None) for source in table.sources)
            parameters = tuple(replace(parameter, place=None) for parameter in table.parameters)
            return replace(table, sources=sources, parameters=parameters, place=None, places=())
        problems = document.diagnostics
    raise InputError(*(_by_row(problem) for problem in problems if problem.severity == "error"))


def _by_row(problem: Diagnostic) -> str:
    line = problem.place.line if problem.place else 0
    message = problem.message.replace("--columns value=2,error=3", 'columns={"value": "m", "error": "dm"}')
    return f"row {line - 2}: {message}" if line > 1 else message


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return " ".join(cell.split())
    if isinstance(cell, float | Real):
        return "" if math.isnan(cell) else str(cell)
    if is_uncertain(cell):
        return f"({float(cell.nominal_value)!r} ± {float(cell.std_dev)!r})"
    return "" if cell is None or str(cell) in ("<NA>", "NaT") else " ".join(str(cell).split())
