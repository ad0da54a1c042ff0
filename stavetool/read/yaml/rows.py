"""The `measurements` list → columns."""

import math
from dataclasses import dataclass, field

from stavetool.errors import Place
from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.nodes import Mapping, Node, Scalar
from stavetool.read.numbers import Size, shown

KEYS = ("value", "stat", "sys", "error", "r", "group", "name", "note", "quantity", "x", "exclude")
UNNAMED_SOURCES = ("stat", "sys", "error")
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


@dataclass
class Uses:
    """The measurements that quote one source."""

    name: str
    rows: list[int] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)


class Rows:
    """Every row takes a place in each column, even a faulty one, so that matrices still line up."""

    def __init__(self, reader: Reader, nodes: list[Node], unit: str) -> None:
        self.reader, self.nodes, self.unit = reader, nodes, unit
        self.values: list[float] = []
        self.typed_values: list[Node | None] = []
        self.names: list[str] = []
        self.groups: list[str] = []
        self.notes: list[str] = []
        self.quantities: list[str] = []
        self.x: list[float | None] = []
        self.r: list[float | None] = []
        self.excluded: list[bool] = []
        self.uses: dict[str, Uses] = {}  # by the source's name in lower case
        # Rows already reported, which would only give follow-on errors.
        self.faulty = {row for row, node in enumerate(nodes) if node in reader.incomplete}
        for row, node in enumerate(nodes):
            before = len(reader.problems)
            self._read(row, node)
            if len(reader.problems) > before and any(p.severity == "error" for p in reader.problems[before:]):
                self.faulty.add(row)

    def __len__(self) -> int:
        return len(self.nodes)

    def label(self, row: int) -> str:
        return shown(self.names[row]) if self.names[row] else f"measurement {row + 1}"

    def places(self) -> tuple[Place, ...]:
        return tuple(map(self.reader.place, self.nodes))

    def error(self, row: int, message: str) -> None:
        if row not in self.faulty:
            self.reader.error(self.nodes[row], message)

    def _read(self, row: int, node: Node) -> None:
        reader, before = self.reader, len(self.reader.problems)
        fields = {"value": node} if isinstance(node, Scalar) else reader.fields(node, "a measurement", _KNOWN)
        get = fields.get
        if "value" not in fields and len(reader.problems) == before:
            reader.error(node, "this measurement has no value; add one, or remove the row")
        self.typed_values.append(get("value"))
        self.values.append(self._value(row, get("value")))
        self.names.append(reader.text(get("name")))
        self.groups.append(reader.text(get("group")))
        self.notes.append(reader.text(get("note")))
        self.quantities.append(reader.text(get("quantity")))
        self.x.append(reader.number(fields["x"]) if "x" in fields else None)
        self.r.append(reader.r(fields["r"]) if "r" in fields else None)
        self.excluded.append(reader.flag(get("exclude")))
        for source in UNNAMED_SOURCES:
            if source in fields:
                given = fields[source]
                if source == "sys" and isinstance(given, Mapping):
                    self._systematics(row, given)
                else:
                    self._use(row, source, reader.size(given), given)

    def _value(self, row: int, node: Node | None) -> float:
        if isinstance(node, Scalar):
            try:
                if math.isfinite(value := float(node.text)):
                    return value
            except ValueError:
                pass
        quoted = self.reader.parsed(node, lambda text: numbers.quoted_result(text, self.unit))
        if quoted is None or node is None:
            return math.nan
        for source, size in quoted.sizes.items():
            self._use(row, source, size, node)
        return float(quoted.value)

    def _systematics(self, row: int, node: Mapping) -> None:
        entries = self.reader.entries(node, "sys")
        if "plus" in entries or "minus" in entries:
            self._use(row, "sys", self.reader.size(node), node)
            return
        for upper, lower in _SIDES:
            if upper in entries and lower in entries:
                mend = "write plus and minus, or give the sources other names"
                self.reader.error(node, f"{upper} and {lower} look like the sides of one error; {mend}")
        for name, (key, given) in entries.items():
            if name in ("stat", "error"):
                self.reader.error(key, f"{name} is not a systematic; move it out of sys, or rename it")
            elif not (isinstance(given, Scalar) and given.null):
                self._use(row, name if name == "sys" else key.text.strip(), self.reader.size(given), given)

    def _question_percent(self, row: int, node: Node) -> None:
        value = self.typed_values[row]
        mend = "drop the % sign from whatever is in the file's unit"
        if isinstance(value, Scalar) and value.text.rstrip().endswith("%"):
            self.reader.error(node, f"% could be the value's unit or a relative error; {mend}")
        else:
            self.reader.warn(node, f"this is a percentage of the value, not percentage points; {mend}")

    def _use(self, row: int, source: str, size: Size | None, node: Node) -> None:
        if size is None:
            return
        if size.relative and self.unit == "%":
            self._question_percent(row, node)
        uses = self.uses.get(source.lower()) or self.uses.setdefault(source.lower(), Uses(source))
        if uses.rows and uses.rows[-1] == row:
            self.reader.error(node, f"{shown(source)} is given twice, here and in the value; keep one")
        else:
            uses.rows.append(row)
            uses.sizes.append(size)
            uses.nodes.append(node)
