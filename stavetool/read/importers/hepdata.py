"""A table in HEPData's YAML format → a stave file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.files import File, read_file
from stavetool.read.importers.hepdata_errors import error_fields, is_opposite, read_errors, values_of
from stavetool.read.importers.writing import comment, inline, keyed, listed
from stavetool.read.nodes import Mapping, Node, Scalar, parse_yaml, split_documents
from stavetool.read.numbers import Size, shown
from stavetool.read.yaml.parameters import model_parameters

_RANGE = re.compile(r"(.*?[\d.])\s*(?:-|–|to)\s*(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Selection:
    """Tables and columns are chosen by name or by number, from 1."""

    table: str | None = None
    columns: tuple[str, ...] = ()
    rows: str = ""  # such as 1,3-5
    x: str | None = None
    average: bool = False
    model: str | None = None


class _Variable:
    def __init__(self, reader: Reader, node: Node) -> None:
        self.reader, self.node = reader, node
        fields = values_of(reader, node, "a variable")
        header = values_of(reader, fields.get("header"), "a header")
        self.name, self.unit = reader.text(header.get("name")), reader.text(header.get("units"))
        self.nodes = reader.items(fields.get("values"), "values")
        self.cells = [values_of(reader, cell, "a value") for cell in self.nodes]
        qualifiers = (
            values_of(reader, each, "a qualifier")
            for each in reader.items(fields.get("qualifiers"), "qualifiers")
        )
        self.qualifiers = [
            " ".join(reader.text(each.get(key)) for key in ("name", "value", "units")).strip()
            for each in qualifiers
        ]

    def text(self, row: int, key: str = "value") -> str:
        return self.reader.text(self.cells[row].get(key))

    def label(self, row: int) -> str:
        return self.text(row) or " to ".join(filter(None, (self.text(row, "low"), self.text(row, "high"))))

    def position(self, row: int) -> float | None:
        """The value, or else the centre of the bin."""
        if (value := _number(self.text(row))) is not None:
            return value
        typed = _RANGE.fullmatch(self.label(row)[: numbers.MAX_TEXT])
        edges = (
            (self.text(row, "low"), self.text(row, "high"))
            if "low" in self.cells[row]
            else typed and typed.groups()
        )
        low, high = map(_number, edges or ("", ""))
        return None if low is None or high is None else low / 2 + high / 2

    def measurement(self, row: int) -> tuple[float, dict[str, Size]] | None:
        value = _number(self.text(row))
        return (
            None if value is None else (value, read_errors(self.reader, self.cells[row].get("errors"), value))
        )


def _number(text: str) -> float | None:
    try:
        return numbers.number(text)
    except ValueError:
        return None


def stave_file(path: str, selection: Selection) -> tuple[str, list[Diagnostic]]:
    """The file's text, and warnings of what was left out."""
    file = read_file(path)
    reader = Reader(file.name)
    if selection.model is not None:
        model_parameters(reader, Scalar(selection.model, 0, 1))
    if selection.average and (selection.x or selection.model):
        raise InputError("--average writes no x; leave out --x and --model")
    table = _table(reader, file, selection.table)
    inputs, outputs = (
        [_Variable(reader, node) for node in reader.items(table.get(key), key)]
        for key in ("independent_variables", "dependent_variables")
    )
    columns = _columns(reader, outputs, selection.columns)
    for variable in (*inputs, *columns):
        if len(variable.cells) != len(columns[0].cells):
            counts = f"{len(variable.cells)} values, where another has {len(columns[0].cells)}"
            raise _refusal(reader, f"{shown(variable.name)} has {counts}; mend the table", variable.node)
    rows = _rows(reader, selection.rows, len(columns[0].cells))
    axis = None if selection.average else _axis(reader, inputs, rows, selection)
    measurements, sources = _measurements(reader, columns, inputs, rows, axis)
    if not measurements:
        raise _refusal(reader, "none of these rows has a number with errors; choose others", columns[0].node)
    if reader.failed:
        raise InputError(*dict.fromkeys(reader.problems))
    origin = ", ".join(filter(None, (Path(file.name).name, reader.text(table.get("name")))))
    notes = [f"From HEPData: {origin}. Cite the paper that it belongs to."]
    notes += dict.fromkeys(qualifier for column in columns for qualifier in column.qualifiers)
    if axis:
        notes.append(f"x is {axis.name}{f' [{axis.unit}]' * bool(axis.unit)}, or the centre of its bin.")
        notes += [] if selection.model else ["Add a model, or give one to `stave fit --model`."]
    problems = list(dict.fromkeys(reader.problems))
    text = "".join(map(comment, [*notes, *(problem.message for problem in problems)]))
    title = ", ".join(dict.fromkeys(column.name for column in columns))
    text += keyed(title=title, unit=columns[0].unit, model=selection.model)
    return text + _declarations(sources) + listed("measurements", measurements), problems


def _refusal(reader: Reader, message: str, node: Node | None = None) -> InputError:
    errors = (problem for problem in reader.problems if problem.severity == "error")
    return InputError(
        *dict.fromkeys(errors), Diagnostic(message, reader.place(node) if node else Place(reader.path))
    )


def _choose(reader: Reader, option: str, wanted: str | None, names: Sequence[str]) -> int:
    """The index of the one entry with this name or number."""
    found = [
        index for index, name in enumerate(names) if name.lower() == (wanted or "").strip().lower() != ""
    ]
    if wanted and wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(names):
        return int(wanted[:9]) - 1
    if len(found) == 1:
        return found[0]
    cause = f"{shown(wanted)} does not name one of them" if wanted else "there are several to choose from"
    choices = ", ".join(f"{index} {shown(name)}" for index, name in enumerate(names, 1))
    raise _refusal(reader, f"{cause}; give {option} with a number or a name: {choices or 'there is none'}")


def _table(reader: Reader, file: File, wanted: str | None) -> dict[str, Node]:
    roots = (parse_yaml(text, file.name, line)[0] for text, line in split_documents(file.text))
    documents = [values_of(reader, root, "a table") for root in roots if isinstance(root, Mapping)]
    tables = [document for document in documents if "dependent_variables" in document]
    if not tables:
        named = [reader.text(document["data_file"]) for document in documents if "data_file" in document]
        mend = (
            f"import a data file that it lists, such as {shown(named[0])}" if named else "download it as YAML"
        )
        raise _refusal(reader, f"this has no dependent_variables, so it is not a HEPData table; {mend}")
    if wanted is None and len(tables) == 1:
        return tables[0]
    return tables[_choose(reader, "--table", wanted, [reader.text(table.get("name")) for table in tables])]


def _columns(reader: Reader, variables: list[_Variable], wanted: tuple[str, ...]) -> list[_Variable]:
    names = [variable.name for variable in variables]
    if wanted:
        columns = [
            variables[i] for i in dict.fromkeys(_choose(reader, "--column", each, names) for each in wanted)
        ]
        if len({column.unit.lower() for column in columns}) > 1:
            raise _refusal(reader, "these columns are in different units; choose columns of one quantity")
        return columns
    usable = [v for v in variables if any((v.measurement(row) or (0, {}))[1] for row in range(len(v.cells)))]
    if not usable:
        cause = "no column has numbers with errors, as is usual for a correlation matrix or limits"
        raise _refusal(reader, f"{cause}; choose a table of measurements")
    return usable if len(usable) == 1 else [variables[_choose(reader, "--column", None, names)]]


def _rows(reader: Reader, wanted: str, count: int) -> list[int]:
    rows: list[int] = []
    for part in wanted.split(",") if wanted else ():
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-:]\s*(\d{1,9})\s*)?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= count:
            raise _refusal(reader, f"--rows: {shown(part)} is not within 1-{count}; write, say, 1,3-5")
        rows += range(int(match[1]) - 1, int(match[2] or match[1]))
    return sorted(set(rows)) if wanted else list(range(count))


def _axis(reader: Reader, inputs: list[_Variable], rows: list[int], selection: Selection) -> _Variable | None:
    """The independent variable that serves as x. Without one, the rows are for an average."""
    names = [variable.name for variable in inputs]
    if selection.x:
        return inputs[_choose(reader, "--x", selection.x, names)]
    varying = [variable for variable in inputs if len({variable.position(row) for row in rows} - {None}) > 1]
    if len(varying) > 1:
        _choose(reader, "--x (or --average, or --rows)", None, names)
    if selection.model and not varying:
        raise _refusal(reader, "no independent variable varies, so there is no x; leave out --model")
    return varying[0] if varying else None


def _measurements(
    reader: Reader, columns: list[_Variable], inputs: list[_Variable], rows: list[int], axis: _Variable | None
) -> tuple[list[dict[str, Any]], dict[str, bool]]:
    """The rows, and for each systematic whether it has shifts in the opposite direction."""
    measurements = []
    sources: dict[str, bool] = {}
    spelling: dict[str, str] = {}
    distinct = len({column.name for column in columns}) == len(columns)
    for number, column in enumerate(columns, 1):
        group = column.name if distinct else f"{column.name} ({number})"
        for row in rows:
            value, sizes = column.measurement(row) or (None, {})
            x = axis.position(row) if axis else None
            if not sizes or (axis and x is None):
                lacks = "no number" if value is None else "no finite x" if sizes else "no error on both sides"
                reader.warn(column.nodes[row], f"row {row + 1} has {lacks}, so it is left out")
                continue
            sizes = {spelling.setdefault(name.lower(), name): size for name, size in sizes.items()}
            for name, size in sizes.items():
                sources[name] = sources.get(name, False) or is_opposite(name, size)
            label = ", ".join(filter(None, (variable.label(row) for variable in inputs))) or f"row {row + 1}"
            fields: dict[str, Any] = {"x": x} if axis else {"name": label}
            if len(columns) > 1 and not axis:  # the columns are combined bin by bin
                fields = (
                    {"name": f"{group}, {label}", "quantity": label} if len(rows) > 1 else {"name": group}
                )
            grouped = {"group": group} if len(columns) > 1 else {}
            measurements.append(fields | {"value": value} | error_fields(sizes) | grouped)
    return measurements, {name: signed for name, signed in sources.items() if name != "stat"}


def _declarations(sources: dict[str, bool]) -> str:
    signed = "{correlation: 0}  # its shifts have signs, so it is probably full"
    lines = [
        f"  {inline(name)}: {signed if sign else '{correlation: none}'}\n" for name, sign in sources.items()
    ]
    ask = comment(
        "The table holds no correlations. Confirm each from the paper: none, full, a number or a matrix."
    )
    return f"{ask}sources:\n{''.join(lines)}" if lines else ""
