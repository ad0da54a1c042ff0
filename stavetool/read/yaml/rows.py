"""The `measurements` list → columns."""

import math
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from stavetool.errors import Place
from stavetool.read import numbers
from stavetool.read.fields import Reader, Shifts
from stavetool.read.nodes import Mapping, Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.sheets.bulk import Bulk
from stavetool.read.yaml import positions
from stavetool.read.yaml.uses import Uses
from stavetool.table import MAX_R, Floats, Indices

KEYS: tuple[str, ...] = ("value", "stat", "sys", "error", "r", "group", "name", "note", "quantity", "exclude")
KEYS += (*positions.KEYS, "measures", "theory", "slopes", "k", "dof", "variance")
UNNAMED_SOURCES = ("stat", "sys", "error")
_PLAIN_KEYS = {"name", "value", *UNNAMED_SOURCES}
_KNOWN = dict.fromkeys(KEYS)
_SIDES = (
    ("up", "down"),
    ("up", "dn"),
    ("upper", "lower"),
    ("high", "low"),
    ("hi", "lo"),
    ("+", "-"),
    ("pos", "neg"),
)


class Rows:
    """Every row takes a place in each column, even a faulty one, so that matrices still line up."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.unit = reader, ""  # those of the file that was read last
        self.readers: list[Reader] = []
        self.nodes: list[Node] = []
        self.values: list[float] = []
        self.typed_values: list[Node | None] = []
        self.exact_values: list[Decimal | None] = []
        self.names: list[str] = []
        self.groups: list[str] = []
        self.notes: list[str] = []
        self.quantities: list[str] = []
        self.r: list[float] = []
        self.excluded: list[bool] = []
        self.positions = positions.Positions()
        self.measures: dict[int, Scalar] = {}
        self.theory: dict[int, float] = {}
        self.slopes: dict[str, list[tuple[Indices, Floats]]] = {}  # by parameter: some rows, and theirs
        self.uses: dict[str, Uses] = {}  # by the source's name in lower case
        self.faulty: set[int] = set()  # rows already reported, which would only give follow-on errors
        self._typed_sizes: dict[str, tuple[list[int], list[Shifts], list[Node]]] = {}
        self._typed_slopes: dict[str, dict[int, float]] = {}
        self._k = 1.0

    def __len__(self) -> int:
        return len(self.nodes)

    def label(self, row: int) -> str:
        return shown(self.names[row]) if self.names[row] else f"measurement {row + 1}"

    def places(self) -> tuple[Place, ...]:
        return tuple(map(Reader.place, self.readers, self.nodes))

    def error(self, row: int, message: str) -> None:
        if row not in self.faulty:
            self.readers[row].error(self.nodes[row], message)

    def uses_of(self, source: str) -> Uses:
        return self.uses.get(source.lower()) or self.uses.setdefault(source.lower(), Uses(source))

    def read(
        self, reader: Reader, nodes: list[Node], bulk: Iterable[Bulk], *, unit: str, r: float, group: str
    ) -> None:
        """Add one file's rows. `r` and `group` are for those that give none."""
        self.reader, self.unit, start = reader, unit, len(self)
        self.nodes += nodes
        self.readers += [reader] * len(nodes)
        for row, node in enumerate(nodes, start):
            before = len(reader.problems)
            self._read(row, node, r, group)
            reported = len(reader.problems) > before
            if node in reader.incomplete or (
                reported and any(p.severity == "error" for p in reader.problems[before:])
            ):
                self.faulty.add(row)
        for name, (rows, sizes, cells) in self._typed_sizes.items():
            self.uses[name].add(np.array(rows), np.array(list(zip(*sizes, strict=True)), float), cells)
        for name, slopes in self._typed_slopes.items():
            self.slopes.setdefault(name, []).append((np.array([*slopes]), np.array([*slopes.values()])))
        self._typed_sizes, self._typed_slopes = {}, {}
        for column in bulk:
            given = np.flatnonzero(column.values)
            if column.key == "slopes":
                self.slopes.setdefault(column.name, []).append((start + given, column.values[given]))
            else:
                first = column.cell(int(given[0]) if len(given) else 0)
                uses = self.uses_of(column.name)
                for row in np.intersect1d(uses.rows, start + given).tolist() if uses.nodes else ():
                    message = f"{shown(column.name)} is given twice, here and in the value; keep one"
                    reader.error(column.cell(row - start), message)
                uses.add_symmetric(start + given, column.values[given], first)

    def _read(self, row: int, node: Node, r: float, group: str) -> None:
        reader, before = self.reader, len(self.reader.problems)
        fields: dict[str, Node]
        fields = {"value": node} if isinstance(node, Scalar) else reader.fields(node, "a measurement", _KNOWN)
        get = fields.get
        if "value" not in fields and len(reader.problems) == before:
            reader.error(node, "this measurement has no value; add one, or remove the row")
        self._k = self._coverage_factor(fields) if "k" in fields else 1.0
        self.typed_values.append(get("value"))
        self.exact_values.append(value := self._value(row, get("value")))
        self.values.append(math.nan if value is None else float(value))
        self.names.append(reader.text(get("name")))
        if fields.keys() <= _PLAIN_KEYS:  # as nearly every row of a long file is
            self._add_labels(group, "", "", r, False)
        else:
            self._read_rarer_keys(row, fields, r, group)
        for source in UNNAMED_SOURCES:
            if source in fields:
                given = fields[source]
                if source == "sys" and isinstance(given, Mapping):
                    self._systematics(row, given)
                else:
                    self._use(row, source, reader.shifts(given), given)
        if "variance" in fields:
            if "error" in fields:
                reader.error(fields["variance"], "variance is the square of error; keep one of the two")
            elif (error := reader.parsed(fields["variance"], _root)) is not None:
                self._use(row, "error", Shifts(error, -error), fields["variance"])

    def _add_labels(self, group: str, note: str, quantity: str, r: float, excluded: bool) -> None:
        self.groups.append(group)
        self.notes.append(note)
        self.quantities.append(quantity)
        self.r.append(r)
        self.excluded.append(excluded)

    def _read_rarer_keys(self, row: int, fields: dict[str, Node], r: float, group: str) -> None:
        reader, get = self.reader, fields.get
        own_group, note, quantity = (reader.text(get(key)) for key in ("group", "note", "quantity"))
        own_r = self._r(fields) if "r" in fields or "dof" in fields else None
        self._add_labels(
            own_group or group, note, quantity, r if own_r is None else own_r, reader.flag(get("exclude"))
        )
        self.positions.read(reader, row, fields)
        self._prediction(row, fields)

    def _coverage_factor(self, fields: dict[str, Node]) -> float:
        for key in ("value", *UNNAMED_SOURCES):
            if key in fields and _states_coverage(fields[key]):
                where = "the value" if key == "value" else key
                self.reader.error(fields["k"], f"k is given twice, here and in {where}; keep one")
        return self.reader.parsed(fields["k"], _positive_k) or 1.0

    def _r(self, fields: dict[str, Node]) -> float | None:
        if "r" in fields and "dof" in fields:
            self.reader.error(fields["dof"], "dof sets r, which is given too; keep one of the two")
        return self.reader.r(fields["r"]) if "r" in fields else self.reader.parsed(fields["dof"], _r_of_dof)

    def _prediction(self, row: int, fields: dict[str, Node]) -> None:
        reader = self.reader
        if "measures" in fields and reader.text(node := fields["measures"]) and isinstance(node, Scalar):
            self.measures[row] = node
        if "theory" in fields and (theory := reader.number(fields["theory"])) is not None:
            self.theory[row] = theory
        if "slopes" in fields:
            for name, (_, slope) in reader.named_numbers(fields["slopes"], "slopes").items():
                self._typed_slopes.setdefault(name, {})[row] = slope

    def _value(self, row: int, node: Node | None) -> Decimal | None:
        if isinstance(node, Scalar):
            try:
                if math.isfinite(float(node.text)):
                    return Decimal(node.text)
            except (ValueError, ArithmeticError):
                pass
        quoted = self.reader.parsed(node, lambda text: numbers.quoted_result(text, self.unit))
        if quoted is None or node is None:
            return None
        for source, size in quoted.sizes.items():
            self._use(row, source, Shifts.of(size), node)
        return quoted.value

    def _systematics(self, row: int, node: Mapping) -> None:
        entries = self.reader.entries(node, "sys")
        if "plus" in entries or "minus" in entries or entries.keys() == {"up", "down"}:
            self._use(row, "sys", self.reader.shifts(node), node)
            return
        for upper, lower in _SIDES:
            if upper in entries and lower in entries:
                mend = "write plus and minus, or give the sources other names"
                self.reader.error(node, f"{upper} and {lower} look like the sides of one error; {mend}")
        for name, (key, given) in entries.items():
            if name in ("stat", "error"):
                self.reader.error(key, f"{name} is not a systematic; move it out of sys, or rename it")
            elif not (isinstance(given, Scalar) and given.null):
                self._use(row, name if name == "sys" else key.text.strip(), self.reader.shifts(given), given)

    def _question_percent(self, row: int, node: Node) -> None:
        value = self.typed_values[row]
        mend = "drop the % sign from whatever is in the file's unit"
        if isinstance(value, Scalar) and value.text.rstrip().endswith("%"):
            self.reader.error(node, f"% could be the value's unit or a relative error; {mend}")
        else:
            self.reader.warn(node, f"this is a percentage of the value, not percentage points; {mend}")

    def _use(self, row: int, source: str, size: Shifts | None, node: Node) -> None:
        if size is None:
            return
        if size.signed and source in ("stat", "error") and size.up * size.down > 0:
            mend = "write {plus: ..., minus: ...}"
            self.reader.error(node, f"up and down are signed shifts, and {source} must go both ways; {mend}")
        if size.relative and self.unit == "%":
            self._question_percent(row, node)
        if (typed := self._typed_sizes.get(source.lower())) is None:
            typed = self._typed_sizes[self.uses_of(source).name.lower()] = [], [], []
        rows, sizes, nodes = typed
        if rows and rows[-1] == row:
            self.reader.error(node, f"{shown(source)} is given twice, here and in the value; keep one")
        else:
            rows.append(row)
            sizes.append(
                size if self._k == 1 else size._replace(up=size.up / self._k, down=size.down / self._k)
            )
            nodes.append(node)


def _states_coverage(node: Node) -> bool:
    if isinstance(node, Mapping):
        return any(_states_coverage(given) for _, given in node.pairs())
    return isinstance(node, Scalar) and numbers.states_coverage(node.text)


def _positive_k(text: str) -> float:
    if (k := numbers.number(text)) <= 0:
        raise ValueError(f"the coverage factor k = {k:g} is not above 0; write, say, 2")
    return k


def _r_of_dof(text: str) -> float:
    if text.strip().lower().lstrip("+.") in ("inf", "infinity", "infinite", "∞"):
        return 0.0
    if (dof := numbers.number(text)) < (least := 0.5 / MAX_R**2):
        raise ValueError(f"dof = {dof:g} is too few degrees of freedom; give at least {least:g}, or inf")
    return 1 / math.sqrt(2 * dof)


def _root(text: str) -> float:
    if (variance := numbers.number(text)) < 0:
        raise ValueError("a variance cannot be negative; give the square of the error")
    return math.sqrt(variance)
