"""The plain numbers of a large sheet's `sys.NAME` and `slope.NAME` columns, as arrays in place of nodes."""

from collections.abc import Callable
from dataclasses import dataclass

from stavetool.read.nodes import Scalar
from stavetool.table import Floats


@dataclass(frozen=True, eq=False)
class Bulk:
    """One column, which the sheet's rows leave out. Its numbers are absolute, symmetric and one sigma."""

    key: str  # "sys" or "slopes"
    name: str  # the source or the parameter
    values: Floats  # one for each row; 0 for a blank
    cell: Callable[[int], Scalar]  # a row's cell, for a diagnostic
