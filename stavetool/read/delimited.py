"""CSV and TSV as spreadsheets save them → the nodes that the same data would have in YAML."""

import csv
import re
from dataclasses import dataclass
from itertools import islice

from stavetool.read.cells import MAX_LINE, lines_of, read_cells
from stavetool.read.decimal_marks import NumberStyle
from stavetool.read.fields import Reader, standard_key, unknown_key
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.rows import KEYS, UNNAMED_SOURCES

SUFFIXES = (".csv", ".tsv")

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 200  # lines
_BLANKS = frozenset(("", "-", "–", "—", "n/a", "na"))
_TEXT_KEYS = ("name", "group", "note", "quantity", "exclude")
_HEADING = re.compile(
    r"(?P<key>[^.(\[]*?)(?:\.(?!(?:plus|minus)\b)(?P<source>.*?))??(?:[._ ](?P<side>plus|minus))?"
    r"\s*(?:[(\[](?P<remark>.*)[)\]])?",
    re.IGNORECASE | re.DOTALL,
)
_SIDES = {"+": ".plus", "-": ".minus"}
_SUMMARY = re.compile(r"(grand |weighted )?(total|sum|average|mean):?", re.IGNORECASE)
_CORRELATION = re.compile(r"none|full|group|[-+]?[01]?\.\d+|0", re.IGNORECASE)


@dataclass(frozen=True)
class _Column:
    path: tuple[str, ...]  # where its cells go in a measurement, such as ("sys", "lumi", "plus")
    remark: str  # what the heading has in brackets: a unit, % or a correlation
    heading: Scalar

    @property
    def source(self) -> str | None:
        named = [part for part in self.path[:2] if part not in ("plus", "minus")]
        return named[-1] if named[0] in UNNAMED_SOURCES else None


@dataclass(frozen=True)
class Sheet:
    rows: list[Node]
    root: Mapping  # the whole document, with what the title and the headings say


def find_header(text: str) -> tuple[int, str] | None:
    """The index of the first line with a `value` column, and the delimiter that it uses."""
    for index, line in enumerate(islice(lines_of(text), _HEADER_WITHIN)):
        if len(line) <= MAX_LINE and "value" in line.lower():
            known = {}
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line.lstrip("#")], delimiter=delimiter, skipinitialspace=True))
                keys = [_path(cell)[0][0] for cell in cells]
                if "value" in keys:
                    known[delimiter] = sum(key in KEYS for key in keys)
            if known and (max(known.values()) > 1 or not line.startswith("#")):
                return index, max(known, key=known.__getitem__)
    return None


def _path(heading: str) -> tuple[tuple[str, ...], str]:
    spelt = re.sub(r"(?<=\w)[ ._]?([-+])(?=$| ?[(\[])", lambda sign: _SIDES[sign[1]], heading.strip())
    match = _HEADING.fullmatch(spelt) if len(heading) < 200 else None
    if match is None:
        return (heading,), ""
    parts = standard_key(match["key"]), (match["source"] or "").strip(), (match["side"] or "").lower()
    return (parts[0], *filter(None, parts[1:])), (match["remark"] or "").strip()


def read_sheet(reader: Reader, text: str, *, declares: bool = True) -> Sheet:
    """`declares` is false for a sheet whose sources are described by the YAML file that names it."""
    if (header := find_header(text)) is None:
        mend = "add one such as name,value,stat,sys, separated by commas, semicolons or tabs"
        reader.error(Scalar("", 1, 1), f"no header has a column called value; {mend}")
        return Sheet([], Mapping([], 1, 1))
    start, delimiter = header
    records = read_cells(reader, text, start, delimiter)
    columns = _columns(reader, records[0] if records else [])
    body = [cells for cells in records[1:] if not _repeats(cells, records[0])]
    numeric = {index for index, column in columns.items() if column.path[0] not in _TEXT_KEYS}
    style = NumberStyle([c.text for cells in body for i, c in enumerate(cells) if i in numeric], delimiter)
    rows: list[Node] = [_row(reader, cells, columns, len(records[0]), style) for cells in body]
    _question_summary(reader, body[-1] if len(body) > 2 else [], columns)
    top = Scalar("", start + 1, 1)
    if not rows and not reader.failed:
        reader.error(top, "there are no measurements under the header; add some")
    above = (
        line.strip('#"` \n' + _DELIMITERS)
        for line in islice(lines_of(text), start)
        if not line.lower().startswith("sep=")
    )
    document: dict[str, object] = {
        "title": Scalar(next(filter(None, above), "").replace('""', '"'), 1, 1, True),
        "unit": _unit(reader, list(columns.values())),
        "sources": _sources(reader, columns, body, declares),
        "measurements": Sequence(rows, top.line, 1),
    }
    return Sheet(rows, _mapping(document, top))


def _question_summary(reader: Reader, last: list[Scalar], columns: dict[int, _Column]) -> None:
    """A spreadsheet often ends with a row that sums up the others, and that is no measurement."""
    cells = {
        columns[index].path[0]: cell for index, cell in enumerate(last) if index in columns and cell.text
    }
    label = next((cells[key] for key in _TEXT_KEYS if key in cells), None)
    if label and _SUMMARY.fullmatch(label.text) and "exclude" not in cells:
        mend = "remove the row, or set its exclude to true or false"
        reader.error(label, f"{shown(label.text)} looks like a summary of the rows above; {mend}")


def _repeats(cells: list[Scalar], header: list[Scalar]) -> bool:
    """Files that were joined end to end repeat their header."""
    return all(
        cell.text.lower() == heading.text.lower() for cell, heading in zip(cells, header, strict=False)
    )


def _columns(reader: Reader, headings: list[Scalar]) -> dict[int, _Column]:
    columns: dict[int, _Column] = {}
    seen = set()
    for index, heading in enumerate(headings):
        path, remark = _path(heading.text)
        column = _Column(path, remark, heading)
        named = column.source not in (None, path[0])
        if not heading.text:
            continue
        if path[0] not in KEYS or (len(path) > 1 and column.source is None) or (named and path[0] != "sys"):
            reader.error(heading, unknown_key(heading.text, (*KEYS, "sys.NAME")))
            column = _Column(("",), "", heading)
        elif (spelling := tuple(map(str.lower, path))) in seen:
            reader.error(heading, f"the column {shown(heading.text)} is given twice; keep one")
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
            mend = "write the value's unit, %, or a correlation such as full"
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
                mend = "use decimal points, and put quotation marks round text that holds the separator"
                reader.error(
                    cell, f"this row has more cells than the header, perhaps from a decimal comma; {mend}"
                )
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
        if not _put(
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
