"""Where a measurement lies: `x`, `x_error`, `bin` and `at`."""

import math

from stavetool.read.fields import Reader
from stavetool.read.nodes import Node, Sequence

KEYS = ("x", "x_error", "bin", "at")


class Positions:
    """Each column maps the rows that have it to their numbers."""

    def __init__(self) -> None:
        self.x: dict[int, float] = {}
        self.x_error: dict[int, float] = {}
        self.bins: dict[int, tuple[float, float]] = {}
        self.at: dict[str, dict[int, float]] = {}

    def of(self, predictor: str) -> dict[int, float]:
        return self.x if predictor == "x" else self.at.get(predictor, {})

    def read(self, reader: Reader, row: int, fields: dict[str, Node]) -> None:
        if "x" in fields and (x := reader.number(fields["x"])) is not None:
            self.x[row] = x
        if "bin" in fields:
            self._bin(reader, row, fields["bin"])
        if "x_error" in fields:
            self._x_error(reader, row, fields)
        if "at" in fields:
            for name, (key, number) in reader.named_numbers(fields["at"], "at").items():
                if name == "x":
                    reader.error(key, "x has a key of its own; move it out of at")
                else:
                    self.at.setdefault(name, {})[row] = number

    def _bin(self, reader: Reader, row: int, node: Node) -> None:
        if not isinstance(node, Sequence) or len(node.items) != 2:
            reader.error(node, "a bin is its two edges; write bin: [low, high]")
            return
        low, high = map(reader.number, node.items)
        if low is None or high is None:
            return
        if low >= high:
            reader.error(
                node, f"this bin's lower edge, {low:g}, is not below its upper one; swap them, or give x"
            )
        elif not low <= self.x.get(row, low) <= high:
            reader.error(node, f"x = {self.x[row]:g} lies outside this bin; a bin needs no x, so remove it")
        self.bins[row], self.x[row] = (low, high), low / 2 + high / 2

    def _x_error(self, reader: Reader, row: int, fields: dict[str, Node]) -> None:
        node = fields["x_error"]
        if (size := reader.size(node)) is None or not (size.plus or size.minus):
            return
        if "bin" in fields:
            reader.error(node, "a bin's edges are exact, so it can have no x_error; keep one of the two")
        elif "x" not in fields:
            reader.error(node, "there is an x_error but no x; add it")
        elif size.plus != size.minus:
            reader.error(node, "x_error is one number that is not negative; write, say, 0.1 or 2%")
        else:
            self.x_error[row] = size.plus * (abs(self.x.get(row, math.nan)) if size.relative else 1)
