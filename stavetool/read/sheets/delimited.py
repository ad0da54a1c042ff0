"""CSV and TSV as spreadsheets save them → the nodes that the same data would have in YAML."""

import re
from collections import abc
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stavetool.read.fields import Reader, unknown_key
from stavetool.read.files import File
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.sheets.bulk import LEAST_CELLS, Bulk
from stavetool.read.sheets.cells import lines_of, read_cells
from stavetool.read.sheets.decimal_marks import NumberStyle
from stavetool.read.sheets.footers import SUMMARY_MEND
from stavetool.read.sheets.headings import DELIMITERS, find_header, is_output, missing_header, read_headings
from stavetool.read.yaml.rows import KEYS, UNNAMED_SOURCES

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")  # always a sheet
TEXT_SUFFIXES = (".dat", ".txt")  # as often notes, logs or matrices

_BLANKS = frozenset(("", "-", "–", "—", "n/a", "na"))
_TEXT_KEYS = ("name", "group", "note", "quantity", "exclude")
_SUMS_UP = r"total|sum|average|avg|mean|combined|combination"
_OF_ALL = r"grand|(?:un)?weighted|world|global|overall|our|new|final|pdg|hflav|flag|codata|\d++"
_SUMMARY = re.compile(rf"(?:(?:{_OF_ALL})[\W_]*)*(?:{_SUMS_UP})(?:[\W_]+(?:{_OF_ALL}|value))*\W*", re.I)
_PERHAPS_SUMMARY = re.compile(rf"(?<![a-z])(?:{_SUMS_UP})(?![a-z])", re.I)
_CORRELATION = re.compile(r"none|full|group|[-+]?[01]?\.\d+|0", re.IGNORECASE)


@dataclass(frozen=True)
class _Column:
    path: tuple[str, ...]  # where its cells go in a measurement, such as ("sys", "lumi", "plus")
    remark: str  # what the heading has in brackets: a unit, % or a correlation
    heading: Scalar

    @property
    def source(self) -> str | None:
        if self.path[0] not in UNNAMED_SOURCES:
            return None
        return [part for part in self.path[:2] if part not in ("plus", "minus")][-1]


@dataclass(frozen=True)
class Sheet:
    rows: list[Node]
    root: Mapping  # the whole document, with what the title and the headings say
    unit: str = ""
    bulk: tuple[Bulk, ...] = ()


def is_sheet(file: File, *, picked: bool = False) -> bool:
    """Whether a file that the user named is a sheet and not YAML. `picked` says that columns were given."""
    name = file.name.lower()
    if name.endswith((".yaml", ".yml", ".json", *SUFFIXES)):
        return name.endswith(SUFFIXES)
    if re.search(r"(measurements|include)['\"]?\s*:\s*($|[\[{#&])", file.text, re.IGNORECASE | re.MULTILINE):
        return False
    return picked or name.endswith(TEXT_SUFFIXES) or find_header(file.text) is not None


def belongs_in_batch(path: str) -> bool:
    """Whether a file that was only found in a folder is a sheet. A stray one must show a header."""
    if not path.lower().endswith((*TEXT_SUFFIXES, ".xlsx", ".xlsm")):
        return path.lower().endswith(SUFFIXES)
    return False


def read_sheet(
    reader: Reader,
    text: str,
    *,
    declares: bool = True,
    columns: abc.Mapping[str, str] | None = None,
    predictors: abc.Collection[str] = (),
    bulk: bool = False,
) -> Sheet:
    """`declares` is false for a sheet whose sources are described by the YAML file that names it.

    `columns` maps what a column holds to its heading or number. A bare heading among `predictors` is
    `at.NAME`. With `bulk`, a large sheet's plain `sys.NAME` and `slope.NAME` columns come as arrays.
    """
    return _read(reader, text, declares, bulk)


def _read(reader: Reader, text: str, declares: bool, bulk: bool) -> Sheet:
    if is_output(text):
        mend = "move it away from the inputs, or leave it out of the command"
        reader.error(Scalar("", 1, 1), f"this looks like results that stave wrote, not measurements; {mend}")
        return Sheet([], Mapping([], 1, 1))
    if (header := find_header(text)) is None:
        line, mend = missing_header(text)
        reader.error(Scalar("", line, 1), f"no header has a column called value; {mend}")
        return Sheet([], Mapping([], 1, 1))
    start, delimiter = header
    records = read_cells(reader, text, start, delimiter)
    columns = _columns(reader, records[0] if records else [])
    if (body := _one_table(reader, records, columns)) is None:
        return Sheet([], Mapping([], 1, 1))
    numeric = {index for index, column in columns.items() if column.path[0] not in _TEXT_KEYS}
    style = NumberStyle([c.text for cells in body for i, c in enumerate(cells) if i in numeric], delimiter)
    arrays = []
    for index, column in columns.items() if bulk and len(body) * len(columns) > LEAST_CELLS else ():
        if len(column.path) == 2 and column.source not in (None, *UNNAMED_SOURCES) and column.remark != "%":
            with suppress(ValueError, IndexError):
                cells = [row[index] for row in body]
                values = np.array([float(cell.text or 0) for cell in cells])
                arrays.append((index, Bulk("sys", column.path[1], values, cells.__getitem__)))
    kept = columns | {index: _Column(("note",), "", Scalar("", 0, 0)) for index, _ in arrays}
    blank = Scalar("", 0, 0)
    taken = dict(arrays)
    rest = [[blank if index in taken else cell for index, cell in enumerate(row)] for row in body]
    rows: list[Node] = [_row(reader, cells, kept, len(records[0]), style) for cells in rest]
    for cells in body[2:]:
        if not _settle_summary(reader, cells, columns, last=cells is body[-1]) and cells is body[-1]:
            reader.footers.add(rows[-1])
    top = Scalar("", start + 1, 1)
    if not rows and not reader.failed:
        reader.error(top, "there are no measurements under the header; add some")
    above = (
        line.strip('#"` \n' + DELIMITERS)
        for line in islice(lines_of(text), start)
        if not line.lower().startswith("sep=")
    )
    unit = _unit(reader, list(columns.values()))
    document: dict[str, object] = {
        "title": Scalar(next(filter(None, above), "").replace('""', '"'), 1, 1, True),
        "unit": unit,
        "sources": _sources(reader, columns, body, declares),
        "measurements": Sequence(rows, top.line, 1),
    }
    return Sheet(rows, _mapping(document, top), unit.text, tuple(taken.values()))


def _settle_summary(reader: Reader, row: list[Scalar], columns: dict[int, _Column], *, last: bool) -> bool:
    """A spreadsheet often ends with a row that sums up the others. Whether this row's text decides that."""
    cells = {columns[index].path[0]: cell for index, cell in enumerate(row) if index in columns and cell.text}
    label = next((cells[key] for key in (_TEXT_KEYS if last else ("name",)) if key in cells), None)
    if label is None or "exclude" in cells:
        return "exclude" in cells
    certain = _SUMMARY.fullmatch(label.text)
    # "LEP average" is as likely to be an input, so it gets no more than a warning.
    if certain or (last and label is cells.get("name") and _PERHAPS_SUMMARY.search(label.text)):
        report = reader.error if certain and last else reader.warn
        report(label, f"{shown(label.text)} looks like a summary of the rows above; {SUMMARY_MEND}")
        return True
    return False


def _one_table(
    reader: Reader, records: list[list[Scalar]], columns: dict[int, _Column]
) -> list[list[Scalar]] | None:
    """The rows under the header, or None if a further header may start a table of something else."""
    at = {column.path[0]: index for index, column in columns.items()}
    body, several, value = [], False, at.get("value", 0)
    for cells in records[1:]:
        worded = value < len(cells) and cells[value].text[:1].isalpha()
        headings = read_headings(cell.text for cell in cells) if worded else []
        if not headings or headings[value][0][0] not in KEYS or ("value",) not in dict(headings):
            body.append(cells)
        # Where each row names its quantity, files that were joined end to end leave no doubt.
        elif "quantity" not in at or headings != read_headings(cell.text for cell in records[0]):
            cause = "this is a second header, so the rows below may measure something else"
            mend = "keep one table in each file, or add a quantity column, or delete the repeated header"
            reader.error(cells[0], f"{cause}; {mend}")
            several = True
    return None if several else body


def _columns(reader: Reader, headings: list[Scalar]) -> dict[int, _Column]:
    columns: dict[int, _Column] = {}
    seen = set()
    for index, (path, remark) in enumerate(read_headings(cell.text for cell in headings)):
        heading = headings[index]
        column = _Column(path, remark, heading)
        named = column.source not in (None, path[0])
        if not heading.text:
            continue
        if path[0] not in KEYS or (len(path) > 1 and column.source is None) or (named and path[0] != "sys"):
            reader.error(heading, unknown_key(heading.text, (*KEYS, "sys.NAME")))
            column = _Column(("",), "", heading)
        elif (spelling := tuple(map(str.lower, path))) in seen and path != ("note",):
            cause = f"{shown('.'.join(path))} is given twice, the second time as {shown(heading.text)}"
            reader.error(heading, f"the column {cause}; keep one")
            column = _Column(("",), "", heading)
        else:
            seen.add(spelling)
        columns[index] = column
    return columns


def _unit(reader: Reader, columns: list[_Column]) -> Scalar:
    unit = next((column.remark for column in columns if column.path == ("value",)), "")
    for column in columns:
        if (
            column.source
            and column.remark not in ("", "%", unit)
            and not _CORRELATION.fullmatch(column.remark)
        ):
            mend = (
                "convert the column to that unit, as stave never does; % or a correlation may stand here too"
            )
            reader.error(
                column.heading, f"{shown(column.remark)} is not the unit of the value column; {mend}"
            )
        elif column.source and column.remark == unit == "%":
            mend = "drop it from this heading, and write % in any cell that is relative"
            reader.error(column.heading, f"% could be the value's unit or a relative error; {mend}")
    return Scalar(unit, 1, 1, True)


def _sources(reader: Reader, columns: dict[int, _Column], body: list[list[Scalar]], declares: bool) -> object:
    sources: dict[str, object] = {}
    for column in columns.values():
        if column.source and _CORRELATION.fullmatch(column.remark):
            sources[column.source] = Scalar(column.remark, column.heading.line, column.heading.column)
            if not declares:
                reader.error(
                    column.heading, "the YAML file describes the sources; move this correlation there"
                )
    for index, column in columns.items():
        name = column.source
        if declares and name and name not in (*UNNAMED_SOURCES, *sources):
            cells = [cells[index].text for cells in body if index < len(cells)]
            if sum(bool(re.search("[1-9]", cell)) for cell in cells) > 1:
                cause = f"{shown(name)} is used by several measurements, so its correlation must be stated"
                mend = f"head the column {f'{column.heading.text} (full)'!r}, or (none), or (group)"
                reader.error(column.heading, f"{cause}; {mend}")
                sources[name] = Scalar("0", column.heading.line, column.heading.column)
    return sources


def _row(
    reader: Reader, cells: list[Scalar], columns: dict[int, _Column], width: int, style: NumberStyle
) -> Node:
    fields: dict[str, object] = {}
    before = len(reader.problems)
    for index, cell in enumerate(cells):
        if (column := columns.get(index)) is None:
            if cell.text and index >= width:
                mend = "write numbers without commas, as in 1234.5, and quote text that holds the separator"
                cause = "this row has more cells than the header, perhaps from a thousands or decimal comma"
                reader.error(cell, f"{cause}; {mend}")
                break
            if cell.text and not (index == 0 and cell.text.isdigit()):  # pandas leaves its index unnamed
                reader.error(cell, "this cell's column has no heading; add one, such as note")
            continue
        key = column.path[0]
        if not key or not cell.text or (key not in _TEXT_KEYS and cell.text.lower() in _BLANKS):
            continue
        if key not in _TEXT_KEYS:
            cell.text = reader.parsed(cell, style.plain) or "1"
            if column.remark == "%" and (column.source or key == "r") and not cell.text.endswith("%"):
                cell.text += "%"
        if key == "note" and isinstance(note := fields.get(key), Scalar):
            fields[key] = Scalar(f"{note.text}; {cell.text}", note.line, note.column, True)
        elif not _put(
            fields, ("sys", "sys", *column.path[1:]) if column.source == "sys" else column.path, cell
        ):
            reader.error(cell, "this uncertainty is given both whole and by sides; keep one")
    row = _mapping(fields, cells[0])
    if len(reader.problems) > before or any(not column.path[0] for column in columns.values()):
        reader.incomplete.add(row)
    return row


def _put(fields: dict[str, object], path: tuple[str, ...], cell: Scalar) -> bool:
    if len(path) == 1:
        return fields.setdefault(path[0], cell) is cell
    inner = fields.setdefault(path[0], {})
    return isinstance(inner, dict) and _put(inner, path[1:], cell)


def _mapping(fields: dict[str, object], at: Scalar) -> Mapping:
    items: list[Node] = []
    for key, value in fields.items():
        node = _mapping(value, at) if isinstance(value, dict) else value
        assert isinstance(node, Node)
        items += Scalar(key, node.line, node.column), node
    return Mapping(items, at.line, at.column)
