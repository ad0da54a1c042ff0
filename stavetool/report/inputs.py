"""The table of measurements, or a summary of them where they are many."""

import numpy as np

from stavetool import notation
from stavetool.report.document import Field, Grid, View
from stavetool.report.listings import texts
from stavetool.results import Analysis, Estimate
from stavetool.table import Floats, Indices, Table

SUMMARY_ROWS = 10
ALERT_PULL = 3.0


def titled(title: str, unit: str) -> str:
    return f"{title} [{unit}]" if unit else title


def _summary(analysis: Analysis) -> tuple[Indices, str]:
    sizes = np.nan_to_num(np.abs(analysis.pulls), nan=-1)
    beyond = [np.count_nonzero(sizes > limit) for limit in (2, 3)]
    note = (
        f"The {SUMMARY_ROWS} largest of {len(sizes):,} pulls "
        f"({beyond[0]:,} beyond 2, {beyond[1]:,} beyond 3). JSON has them all."
    )
    return np.argsort(-sizes, kind="stable")[:SUMMARY_ROWS], note


def _part(errors: tuple[Floats, Floats], powers: list[int], rounding: str) -> list[str]:
    cells = []
    for plus, minus, power in zip(*errors, powers, strict=True):
        up, down = (notation.size_text(error, rounding, power) for error in (plus, minus))
        cells.append("" if not (plus or minus) else up if up == down else f"+{up}/-{down}")
    return cells


def _r_cells(table: Table) -> list[str]:
    """Each row's r, or its range over the row's sources. Nothing if every row is alike."""
    least, most = np.full(len(table), np.inf), np.full(len(table), -np.inf)
    for source in table.sources:
        if source.name != "stat":
            np.minimum.at(least, source.rows, source.r)
            np.maximum.at(most, source.rows, source.r)
    cells = [
        "" if low > high else f"{low:g}" if low == high else f"{low:g} to {high:g}"
        for low, high in zip(least, most, strict=True)
    ]
    return cells if len(set(cells) - {""}) > 1 else []


def inputs_grid(analysis: Analysis, powers: dict[str, int], view: View) -> Grid:
    whole = analysis.table
    rows, note = _summary(analysis) if len(whole) > view.most_rows else (np.arange(len(whole)), "")
    table, pulls = whole.take(rows), analysis.pulls[rows]
    plus, minus = table.errors()
    estimates = [Estimate(*numbers) for numbers in zip(table.values, minus, plus, strict=True)]
    common = notation.common_power(estimates)
    row_powers = [common] * len(table) if table.model else [powers.get(q, common) for q in table.quantities]
    values = [
        notation.estimate_text(estimate, view.rounding, power)
        for estimate, power in zip(estimates, row_powers, strict=True)
    ]
    stat, sys = (_part(table.errors(kind), row_powers, view.rounding) for kind in ("stat", "sys"))
    split = any(stat) and any(sys)
    signed = [("+" if pull >= 0.05 else "") + notation.sigma_text(pull) for pull in pulls]
    several = not table.model and len(whole.parameters) > 1
    fields = [
        Field("measurement", table.labels, numeric=False),
        Field("quantity", table.quantities if several else (), numeric=False),
        Field("group", table.groups, numeric=False, spare=1),
        Field("x", [] if table.x is None else texts("exact", table.x.tolist())),
        Field(titled("value", table.unit), values),
        Field("stat", stat if split else (), spare=3),
        Field("sys", sys if split else (), spare=3),
        Field("r", _r_cells(table), spare=2),
        Field("pull", ["" if np.isnan(pull) else text for pull, text in zip(pulls, signed, strict=True)]),
        Field("", ["excluded" if excluded else "" for excluded in table.excluded], numeric=False),
        Field("note", table.notes if view.details or view.provenance else (), numeric=False, spare=4),
    ]
    tones = dict.fromkeys(np.flatnonzero(np.abs(pulls) >= ALERT_PULL).tolist(), "alert")
    tones |= dict.fromkeys(np.flatnonzero(table.excluded).tolist(), "faint")
    return Grid("Measurements", fields, note, tones=tones)
