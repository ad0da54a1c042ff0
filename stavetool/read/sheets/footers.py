"""A sheet's last row that is no measurement, but a summary of the rows above it."""

import math
import re
from decimal import Decimal

import numpy as np

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.nodes import Node, Scalar
from stavetool.read.sheets.cells import Row
from stavetool.read.sheets.columns import Columns
from stavetool.read.sheets.headings import TEXT_KEYS
from stavetool.read.yaml.rows import Rows
from stavetool.table import Table

SUMMARY_MEND = "remove the row, or set its exclude to true or false"

# Rounding over the error, where that has two digits, or one digit above 2.
_TWO_DIGITS, _ONE_DIGIT = 0.051, 0.2
_SUMS_UP = r"total|sum|average|avg|mean|combined|combination"
_OF_ALL = r"grand|(?:un)?weighted|world|global|overall|our|new|final|pdg|hflav|flag|codata|\d++"
_SUMMARY = re.compile(rf"(?:(?:{_OF_ALL})[\W_]*)*(?:{_SUMS_UP})(?:[\W_]+(?:{_OF_ALL}|value))*\W*", re.I)
_PERHAPS_SUMMARY = re.compile(rf"(?<![a-z])(?:{_SUMS_UP})(?![a-z])", re.I)


def settle_summaries(reader: Reader, body: list[Row], columns: Columns) -> bool:
    """A sheet often ends with a summary of its rows. Whether the last row's text decides that."""
    at = {column.key: index for index, column in columns.items() if column.key in TEXT_KEYS}
    settled = len(body) < 3
    for row in body[2:]:
        last = row is body[-1]
        filled = {key: index for key, index in at.items() if row.text(index)}
        key = next((key for key in (TEXT_KEYS if last else ("name",)) if key in filled), None)
        settled = "exclude" in filled
        if key is None or settled:
            continue
        label = row.text(filled[key])
        certain = key != "measures" and _SUMMARY.fullmatch(label)
        # "LEP average" is as likely to be an input, so it gets no more than a warning.
        if certain or (last and key == "name" and _PERHAPS_SUMMARY.search(label)):
            report = reader.error if certain and last else reader.warn
            cause = f"{numbers.shown(label)} looks like a summary of the rows above"
            report(row.node(filled[key]), f"{cause}; {SUMMARY_MEND}")
            settled = True
    return settled


def question_footer(rows: Rows, table: Table) -> None:
    """Counting that row would shrink the error by √2 and leave no other trace."""
    last = len(table) - 1
    if rows.nodes[last] not in rows.reader.footers or table.x is not None or not table.subjects[last]:
        return
    above = ~table.excluded & (np.array(table.subjects) == table.subjects[last])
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
        first, _, errors = numbers.labelled_errors(node.text.removesuffix(unit).removesuffix("%"), unit)
    except ValueError:
        return None
    relative = node.text.endswith("%") and unit != "%" and not errors
    return float(Decimal("0.5").scaleb(int(first.as_tuple().exponent))) * (
        abs(value) / 100 if relative else 1
    )
