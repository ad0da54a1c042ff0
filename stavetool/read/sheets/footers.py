"""A sheet's last row that is no measurement, but the weighted mean of the rows above it."""

import math
from decimal import Decimal

import numpy as np

from stavetool.read import numbers
from stavetool.read.nodes import Node, Scalar
from stavetool.read.yaml.rows import Rows
from stavetool.table import Table

SUMMARY_MEND = "remove the row, or set its exclude to true or false"

# Rounding over the error, where that has two digits, or one digit above 2.
_TWO_DIGITS, _ONE_DIGIT = 0.051, 0.2


def question_footer(rows: Rows, table: Table) -> None:
    """Counting that row would shrink the error by √2 and leave no other trace."""
    last = len(table) - 1
    if rows.nodes[last] not in rows.reader.footers or table.x is not None:
        return
    above = ~table.excluded & (np.array(table.quantities) == table.quantities[last])
    above[last] = False
    plus, minus = table.errors()
    errors = plus / 2 + minus / 2
    value, error = float(table.values[last]), float(errors[last])
    # An error no smaller than all the others' can only match a mean that one row dominates.
    if above.sum() < 2 or error >= errors[above].min():
        return
    weights = (errors[above].min() / errors[above]) ** 2
    mean = float(weights / weights.sum() @ table.values[above])
    mean_error = float(errors[above].min()) / math.sqrt(weights.sum())
    value_slack = _rounding(rows.typed_values[last], rows.unit, value) or 0.0
    # An error that is typed with the value, or as two sides, is taken to be rounded as the value is.
    parts = [uses.nodes[-1] for uses in rows.uses.values() if uses.rows[-1] == last]
    error_slack = math.hypot(*(_rounding(node, rows.unit, value) or value_slack for node in parts))
    noise = 1e-9 * error + 1e-14 * abs(value)
    if abs(value - mean) > value_slack + noise or abs(error - mean_error) > error_slack + noise:
        return
    # The coarser the rounding, the likelier honest data agree by chance, and the more else it takes.
    coarseness, unnamed = max(value_slack, error_slack) / error, not rows.names[last]
    certain = unnamed and (coarseness < _TWO_DIGITS or any(rows.names))
    if certain or coarseness < (_ONE_DIGIT if unnamed else _TWO_DIGITS):
        cause = f"{rows.label(last)} has the value and error of the weighted mean of the rows above"
        report = rows.reader.error if certain else rows.reader.warn
        report(rows.nodes[last], f"{cause}, so it looks like their summary; {SUMMARY_MEND}")


def _rounding(node: Node | None, unit: str, value: float) -> float | None:
    """Half a unit of the last digit of the cell's first number."""
    if not isinstance(node, Scalar):
        return None
    try:
        first, _, errors = numbers.labelled_errors(node.text.removesuffix(unit).removesuffix("%"))
    except ValueError:
        return None
    relative = node.text.endswith("%") and unit != "%" and not errors
    return float(Decimal("0.5").scaleb(int(first.as_tuple().exponent))) * (
        abs(value) / 100 if relative else 1
    )
