"""A sheet as it was saved or typed → the nodes that the same data would have in YAML."""

import re
from collections import abc
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.fields import Reader
from stavetool.read.files import File, read_file
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.sheets import workbooks
from stavetool.read.sheets.body import has_size, read_body, stray_cells
from stavetool.read.sheets.bulk import Bulk
from stavetool.read.sheets.cells import Row, lines_of
from stavetool.read.sheets.columns import Columns, check_coverage, check_units
from stavetool.read.sheets.decimal_marks import NumberStyle
from stavetool.read.sheets.footers import settle_summaries
from stavetool.read.sheets.header import (
    DELIMITERS,
    Layout,
    find_layout,
    header_cells,
    is_output,
    missing_header,
)
from stavetool.read.sheets.headings import is_known, read_headings, without_remark
from stavetool.read.sheets.records import Records, mapping
from stavetool.read.sheets.wide import bulk_columns
from stavetool.read.yaml.rows import UNNAMED_SOURCES

SUFFIXES = (".csv", ".tsv", *workbooks.SUFFIXES)  # always a sheet
TEXT_SUFFIXES = (".dat", ".txt")  # as often notes, logs or matrices

_YAML = re.compile(r"(measurements|include)['\"]?\s*:\s*($|[\[{#&])", re.IGNORECASE | re.MULTILINE)
_TOP = Scalar("", 1, 1)


@dataclass(frozen=True)
class Sheet:
    rows: list[Node]  # none after a fault that leaves nothing to read
    root: Mapping  # the whole document, with what the title and the headings say
    unit: str = ""
    bulk: tuple[Bulk, ...] = ()


def is_sheet(file: File, *, picked: bool = False) -> bool:
    """Whether a file that the user named is a sheet and not YAML. `picked` says that columns were given."""
    if file.array:
        mend = "name it in a YAML file, as in covariance: {file: matrix.npy}"
        raise InputError(Diagnostic(f"a NumPy file can only hold a matrix; {mend}", Place(file.name)))
    name = file.name.lower()
    if name.endswith((".yaml", ".yml", ".json", *SUFFIXES)):
        return name.endswith(SUFFIXES)
    if _YAML.search(file.text):
        return False
    return picked or name.endswith(TEXT_SUFFIXES) or find_layout(file.text) is not None


def belongs_in_batch(path: str) -> bool:
    """Whether a file that was only found in a folder is a sheet. A stray one must show a header."""
    if not path.lower().endswith((*TEXT_SUFFIXES, *workbooks.SUFFIXES)):
        return path.lower().endswith(SUFFIXES)
    try:
        pages = workbooks.worksheets(read_file(path).text).values()
    except InputError:
        return False
    for text in pages:
        if (layout := find_layout(text)) and layout.header and not is_output(text):
            known = [is_known(key) for key, _ in read_headings(filter(str.strip, layout.header.cells))]
            first = "".join(islice(lines_of(text), layout.start, layout.start + 3))
            if sum(known) >= max(2, 0.75 * len(known)) and re.search(r"\d", first):
                return True
    return False


def read_sheet(
    reader: Reader,
    text: str,
    *,
    declares: bool = True,
    columns: abc.Mapping[str, str] | None = None,
    predictors: abc.Collection[str] = (),
    bulk: bool = False,
    header_first: bool = False,
) -> Sheet:
    """`declares` is false for a sheet whose sources are described by the YAML file that names it.

    `columns` maps what a column holds to its heading or number, and `sheet` to a workbook's worksheet.
    A bare heading among `predictors` is `at.NAME`. With `bulk`, a large sheet's plain `sys.NAME` and
    `slope.NAME` columns come as arrays. `header_first` is for CSV whose first line is certainly the header.
    """
    nothing = Sheet([], Mapping([], 1, 1))
    picks = {str(key).strip(): str(pick).strip() for key, pick in (columns or {}).items()}
    pages = workbooks.worksheets(text)
    if (page := _worksheet(reader, pages, picks.pop("sheet", ""), picks)) is None:
        return nothing
    text = pages[page]
    if not picks and is_output(text):
        mend = "move it away from the inputs, or leave it out of the command"
        reader.error(_TOP, f"this looks like results that stave wrote, not measurements; {mend}")
        return nothing
    if header_first:
        line = next(lines_of(text))
        layout = Layout(Row(1, line, header_cells(line, ",")), 1, ",")
    elif found_layout := find_layout(text, picks):
        layout = found_layout
    else:
        number, message = missing_header(text, picks)
        reader.error(Scalar("", number, 1), message)
        return nothing
    if (table := read_body(reader, text, layout, picks, predictors, in_workbook=bool(page))) is None:
        return nothing
    found, body = table
    unit = check_units(reader, found.values())
    check_coverage(reader, found.values())
    style = _style(body, found, layout.delimiter)
    arrays = bulk_columns(body, found, style) if bulk else {}
    records = Records(reader, {index: each for index, each in found.items() if index not in arrays}, style)
    strays = stray_cells(reader, layout.header, body, picked=bool(picks))
    rows = [records.read(row, faulty=row.line in strays) for row in body]
    if not settle_summaries(reader, body, found):
        reader.footers.add(rows[-1])
    top = Scalar("", layout.header.line if layout.header else layout.start + 1, 1)
    above = (
        line.strip('#"` \n' + DELIMITERS)
        for line in islice(lines_of(text), top.line - 1)
        if not line.lower().startswith("sep=")
    )
    document: dict[str, object] = {
        "title": Scalar(next(filter(None, above), "").replace('""', '"'), 1, 1, True),
        "unit": Scalar(unit, 1, 1, True),
        "sources": _sources(reader, found, body, declares),
        "measurements": Sequence(rows, top.line, 1),
    }
    if picks and predictors:
        document["plot"] = _axis_labels(found)
    return Sheet(rows, mapping(document, top), unit, tuple(arrays.values()))


def _axis_labels(columns: Columns) -> dict[str, object]:
    """For a fit, the headings of the picked columns, where they say more than their keys."""
    axes = {("x",): "x", ("value",): "y"}
    return {
        axes[column.path]: Scalar(column.heading.text, column.heading.line, column.heading.column, True)
        for column in columns.values()
        if column.path in axes and without_remark(column.heading.text)[0].lower() not in ("", column.key)
    }


def _worksheet(reader: Reader, pages: dict[str, str], asked: str, picks: dict[str, str]) -> str | None:
    """The name of the one that was asked for, or else of the only one with a table."""
    if asked:
        names = [name for name in pages if name and name.lower() == asked.lower()]
    else:
        names = [name for name, text in pages.items() if len(pages) == 1 or find_layout(text, picks)]
        names = names or list(pages)[:1]
    if len(names) == 1:
        return names[0]
    if asked:
        mend = "leave sheet out" if "" in pages else f"there are {', '.join(map(shown, pages))}"
        reader.error(_TOP, f"there is no worksheet {shown(asked)}; {mend}")
    else:
        mend = f"pick one, as in --columns {f'sheet={names[0]}'!r}"
        reader.error(_TOP, f"the worksheets {', '.join(map(shown, names))} each hold a table; {mend}")
    return None


def _style(body: list[Row], columns: Columns, delimiter: str) -> NumberStyle:
    numeric = [index for index, column in columns.items() if column.key and column.numeric]
    # A comma that separates cells can only stand in one that is quoted.
    rows = [row for row in body if delimiter != "," or '"' in row.typed or not row.typed]
    if not rows or not numeric:
        return NumberStyle("", delimiter)
    pick, padding = itemgetter(*numeric, -1), [""] * (max(numeric) + 1)
    return NumberStyle(" ".join(" ".join(pick(row.cells + padding)) for row in body), delimiter)


def _sources(reader: Reader, columns: Columns, body: list[Row], declares: bool) -> object:
    sources: dict[str, object] = {}
    for column in columns.values():
        if column.source and column.correlation:
            sources[column.source] = Scalar(column.correlation, column.heading.line, column.heading.column)
            if not declares:
                reader.error(
                    column.heading, "the YAML file describes the sources; move this correlation there"
                )
    for index, column in columns.items():
        name = column.source
        if declares and name and name not in UNNAMED_SOURCES and name not in sources:
            users = (row for row in body if has_size(row.text(index)))
            if len(list(islice(users, 2))) > 1:
                cause = f"{shown(name)} is used by several measurements, so its correlation must be stated"
                mend = f"head the column {'.'.join(column.path) + ' (full)'!r}, or (none), or (group)"
                reader.error(column.heading, f"{cause}; {mend}")
                sources[name] = Scalar("0", column.heading.line, column.heading.column)
    return sources
