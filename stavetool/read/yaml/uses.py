"""The sizes that the measurements give to one source."""

from collections.abc import Sequence

import numpy as np

from stavetool.read.nodes import Node
from stavetool.table import Floats, Indices

UP, DOWN, RELATIVE, SIGNED = range(4)  # the lines of `Uses.sizes`, in the order of `fields.Shifts`


class Uses:
    def __init__(self, name: str) -> None:
        self.name = name
        self.rows: Indices = np.zeros(0, np.intp)  # ascending
        self.sizes: Floats = np.zeros((4, 0))
        self.nodes: list[Node] = []  # where each was typed; for an array, where its first one was

    def add(self, rows: Indices, sizes: Floats, nodes: Sequence[Node]) -> None:
        if not self.nodes:
            self.rows, self.sizes, self.nodes = rows, sizes, list(nodes)
            return
        in_order = not len(rows) or rows[0] > self.rows[-1]
        self.rows, self.sizes = np.append(self.rows, rows), np.hstack([self.sizes, sizes])
        self.nodes += nodes
        if not in_order:
            order = np.argsort(self.rows, kind="stable")
            self.rows, self.sizes = self.rows[order], self.sizes[:, order]
            self.nodes = [self.nodes[index] for index in order.tolist()]

    def add_symmetric(self, rows: Indices, shifts: Floats, node: Node) -> None:
        zeros = np.zeros(len(rows))
        self.add(rows, np.array([shifts, -shifts, zeros, zeros]), [node] * len(rows))

    def node(self, row: int) -> Node:
        return self.nodes[int(np.searchsorted(self.rows, row))]
