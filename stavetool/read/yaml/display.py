"""The `plot` key."""

from stavetool.read.fields import Reader
from stavetool.read.nodes import Node, Scalar, Sequence
from stavetool.table import Axis, Display

KEYS = ("x", "y", "methods")
AXIS_KEYS = ("label", "range", "log")


def read_display(reader: Reader, node: Node | None) -> Display:
    if node is None:
        return Display()
    fields = reader.fields(node, "plot", KEYS)
    names = reader.entries(fields.get("methods"), "methods")
    methods = {method: text for method, (_, given) in names.items() if (text := reader.text(given))}
    return Display(_axis(reader, fields.get("x")), _axis(reader, fields.get("y")), methods)


def _axis(reader: Reader, node: Node | None) -> Axis:
    fields = {"label": node} if isinstance(node, Scalar) else reader.fields(node, "an axis", AXIS_KEYS)
    log, span = reader.flag(fields["log"]) if "log" in fields else None, None
    if given := fields.get("range"):
        ends = [reader.number(item) for item in given.items] if isinstance(given, Sequence) else []
        match ends:
            case [float(low), float(high)] if low < high:
                span = low, high
                if log and low <= 0:
                    reader.error(given, "a log axis cannot reach 0; start its range above that")
            case _ if None not in ends:
                reader.error(given, "a range is its lower and then its upper end; write range: [0, 10]")
    return Axis(reader.text(fields.get("label")), span, log)
