"""HEPData's files and records → tables of variables."""

import re
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path, PurePosixPath

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.files import MAX_BYTES, File, read_file
from stavetool.read.nodes import Mapping, Node, parse_yaml, split_documents
from stavetool.read.numbers import shown

SUBMISSION = "submission.yaml"
_RANGE = re.compile(r"(.*?[\d.])\s*(?:-|–|to)\s*(.+)", re.IGNORECASE)
Key = tuple[Decimal, Decimal] | Decimal | str  # what makes two cells the same bin, however it is typed


def values_of(reader: Reader, node: Node | None, what: str) -> dict[str, Node]:
    return {name: value for name, (_, value) in reader.entries(node, what).items()}


def number(text: str) -> Decimal | None:
    try:
        return numbers.exact_number(text)
    except ValueError:
        return None


def refusal(reader: Reader, message: str, node: Node | None = None) -> InputError:
    errors = (problem for problem in reader.problems if problem.severity == "error")
    return InputError(
        *dict.fromkeys(errors), Diagnostic(message, reader.place(node) if node else Place(reader.path))
    )


def choose(reader: Reader, option: str, wanted: str | None, names: Sequence[str]) -> int:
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
    raise refusal(reader, f"{cause}; give {option} with a number or a name: {choices or 'there is none'}")


class Variable:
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

    def key(self, row: int) -> Key:
        """The edges of the bin, or else the value, or else the text."""
        value = number(self.text(row))
        low, high = number(self.text(row, "low")), number(self.text(row, "high"))
        if value is None and (typed := _RANGE.fullmatch(self.text(row)[: numbers.MAX_TEXT])):
            low, high = (low, high) if "low" in self.cells[row] else map(number, typed.groups())
        if low is not None and high is not None:
            return low if low == high else (min(low, high), max(low, high))
        return self.label(row) if value is None else value


@dataclass(eq=False)
class DataTable:
    """A table of a record. Its data file is read only when it is needed."""

    file: str  # as the user named it
    name: str
    description: str
    load: Callable[[], tuple[Reader, dict[str, Node]]]

    @cached_property
    def _content(self) -> tuple[Reader, list[Variable], list[Variable]]:
        reader, fields = self.load()
        inputs, outputs = (
            [Variable(reader, node) for node in reader.items(fields.get(key), key)]
            for key in ("independent_variables", "dependent_variables")
        )
        return reader, inputs, outputs

    @property
    def reader(self) -> Reader:
        return self._content[0]

    @property
    def inputs(self) -> list[Variable]:
        return self._content[1]

    @property
    def outputs(self) -> list[Variable]:
        return self._content[2]

    @property
    def title(self) -> str:
        return self.name or Path(self.file).stem

    def keys(self, column: Variable) -> list[tuple[Key, ...]]:
        """What the independent variables say of each of a column's rows."""
        for variable in self.inputs:
            if len(variable.cells) != len(column.cells):
                counts = f"{len(variable.cells)} values, where another has {len(column.cells)}"
                message = f"{shown(variable.name)} has {counts}; mend the table"
                raise refusal(self.reader, message, variable.node)
        return [tuple(variable.key(row) for variable in self.inputs) for row in range(len(column.cells))]


def _documents(reader: Reader, file: File) -> list[dict[str, Node]]:
    roots = (parse_yaml(text, file.name, line)[0] for text, line in split_documents(file.text))
    return [values_of(reader, root, "a table") for root in roots if isinstance(root, Mapping)]


def _archive(path: str) -> dict[str, File]:
    """The YAML files of a record's zip or tar file, by their base names. Nothing is written to disk."""
    contents: dict[str, bytes] = {}

    def wanted(sizes: dict[str, int]) -> list[str]:
        names = [name for name in sizes if name.lower().endswith((".yaml", ".yml"))]
        if sum(sizes[name] for name in names) > 4 * MAX_BYTES:
            raise ValueError(f"it holds over {4 * MAX_BYTES // 2**20} MB")
        return names

    try:
        if path.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as zipped:
                sizes = {member.filename: member.file_size for member in zipped.infolist()}
                contents = {name: zipped.read(name) for name in wanted(sizes)}
        else:
            with tarfile.open(path) as tarred:
                for name in wanted({member.name: member.size for member in tarred if member.isfile()}):
                    contents[name] = stream.read() if (stream := tarred.extractfile(name)) else b""
        return {
            PurePosixPath(name).name: File(f"{path}/{name}", data.decode("utf-8-sig"), "")
            for name, data in contents.items()
            if not PurePosixPath(name).name.startswith("._")  # macOS adds these
        }
    except Exception as error:  # each decompressor has errors of its own
        message = f"this archive cannot be read ({error}); check the path, or unpack it"
        raise InputError(Diagnostic(message, Place(path))) from None


def read_record(path: str, problems: list[Diagnostic], opened: list[str]) -> list[DataTable]:
    """The tables of a file, a submission.yaml, its folder or its archive. `opened` gains their paths."""
    members = _archive(path) if path.lower().endswith((".zip", ".tar.gz", ".tgz", ".tar")) else None
    if members is None:
        files = [read_file(str(Path(path, SUBMISSION)) if Path(path).is_dir() else path)]
    else:
        files = [members[SUBMISSION]] if SUBMISSION in members else list(members.values())
    opened += [path, *(file.name for file in files)]

    def table(reader: Reader, fields: dict[str, Node]) -> DataTable:
        listed = PurePosixPath(reader.text(fields.get("data_file"))).name  # always beside the submission
        beside = Path(reader.path).parent / listed
        opened.extend([str(beside)] if listed else [])

        def load() -> tuple[Reader, dict[str, Node]]:
            if "dependent_variables" in fields:
                return reader, fields
            if not (beside.is_file() if members is None else listed in members):
                message = f"the data file {shown(listed)} is missing; put it beside {SUBMISSION}"
                raise refusal(reader, message, fields["data_file"])
            file = read_file(str(beside)) if members is None else members[listed]
            inner = replace(reader, path=file.name)
            return inner, next(iter(_documents(inner, file)), {})

        name = reader.text(fields.get("name")) or (Path(reader.path).stem if members else "")
        return DataTable(path, name, reader.text(fields.get("description")), load)

    tables = [
        table(reader, fields)
        for file, reader in ((file, Reader(file.name, problems)) for file in files)
        for fields in _documents(reader, file)
        if "dependent_variables" in fields or "data_file" in fields
    ]
    if not tables:
        message = "this has no dependent_variables, so it is not a HEPData table; download it as YAML"
        raise refusal(Reader(files[0].name if files else path, problems), message)
    return tables
