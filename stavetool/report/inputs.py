"""The table of measurements, or a summary of them where they are many."""

import numpy as np

from stavetool import notation
from stavetool.plot.labels import data_unit, is_crowded, unit_of
from stavetool.plot.lineup import published_places
from stavetool.report.document import Field, Grid, View, titled
from stavetool.report.listings import texts
from stavetool.results import Estimate
from stavetool.table import Floats, Indices, Table

SUMMARY_ROWS = 10
CROWDED_ROWS = 4  # where rankings of the parameters share the screen
ALERT_PULL = 3.0


def _summary(pulls: Floats, count: int) -> tuple[Indices, str]:
    if np.isnan(pulls).all():
        return np.arange(count), f"The first {count} of {len(pulls):,}."
    sizes = np.nan_to_num(np.abs(pulls), nan=-1)
    beyond = [np.count_nonzero(sizes > limit) for limit in (2, 3)]
    note = (
        f"The {count} largest of {len(sizes):,} pulls "
        f"({beyond[0]:,} beyond 2, {beyond[1]:,} beyond 3). JSON has them all."
    )
    return np.argsort(-sizes, kind="stable")[:count], note


def _part(errors: tuple[Floats, Floats], places: list[int], powers: list[int]) -> list[str]:
    """To the value's last digit, or as far as it takes to show a small or a published error."""
    cells = []
    for plus, minus, place, power in zip(*errors, places, powers, strict=True):
        place = notation.showing_place(place, plus, minus)
        cells.append(notation.sides_text(plus, minus, notation.shared_place((plus, minus), place), power))
    return cells


def _positions(table: Table) -> list[Field]:
    """Where each point lies: its x with any error, or its bin, and the further predictors."""
    fields = []
    if table.x is not None:
        cells, binned = texts("exact", table.x.tolist()), False
        for row, error in enumerate([] if table.x_error is None else table.x_error.tolist()):
            if error > 0:
                cells[row] = notation.input_text(Estimate(float(table.x[row]), error, error))
        for row, edges in enumerate([] if table.bins is None else table.bins.tolist()):
            if np.isfinite(edges).all():
                cells[row], binned = " to ".join(map(notation.exact_text, edges)), True
        fields.append(Field("bin" if binned else "x", cells))
    return fields + [Field(name, texts("exact", column.tolist())) for name, column in table.at.items()]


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


def inputs_grid(
    whole: Table, all_pulls: Floats, powers: dict[str, int], view: View, sigmas: float = 1
) -> Grid:
    rows, note = np.arange(len(whole)), ""
    if len(whole) > view.most_rows:
        count = CROWDED_ROWS if view.brief and is_crowded(whole) else SUMMARY_ROWS
        rows, note = _summary(all_pulls, min(count, view.most_rows))
    table, pulls = whole.take(rows), all_pulls[rows]
    plus, minus = table.errors()
    estimates = [Estimate(*numbers) for numbers in zip(table.values, minus, plus, strict=True)]
    alike: dict[str, list[Estimate]] = {}
    for subject, estimate in zip(table.subjects, estimates, strict=True):
        alike.setdefault(subject, []).append(estimate)
    common = {subject: powers.get(subject, notation.common_power(own)) for subject, own in alike.items()}
    places = published_places(table, range(len(table)), view.rounding)
    row_powers = [
        notation.power_for(estimate, place, common[subject])
        for estimate, place, subject in zip(estimates, places, table.subjects, strict=True)
    ]
    values = [
        notation.input_text(estimate, place, view.rounding, power)
        for estimate, place, power in zip(estimates, places, row_powers, strict=True)
    ]
    stat, sys = (_part(table.errors(kind), places, row_powers) for kind in ("stat", "sys"))
    split = any(stat) and any(sys)
    signed = [("+" if pull >= 0.05 else "") + notation.sigma_text(pull) for pull in pulls]
    several = any(whole.measures) or len(set(whole.subjects)) > 1
    unit = data_unit(whole)
    subjects = [titled(subject, "" if unit else unit_of(whole, subject)) for subject in table.subjects]
    fields = [
        Field("measurement", table.labels, numeric=False),
        Field("measures" if any(whole.measures) else "quantity", subjects if several else (), False),
        Field("group", table.groups, numeric=False, spare=1),
        *_positions(table),
        Field(titled("value", unit), values),
        Field("stat", stat if split else (), spare=3),
        Field("sys", sys if split else (), spare=3),
        Field("r", _r_cells(table), spare=2),
        Field("pull", ["" if np.isnan(pull) else text for pull, text in zip(pulls, signed, strict=True)]),
        Field("", ["excluded" if excluded else "" for excluded in table.excluded], numeric=False),
        Field("note", () if view.brief else table.notes, numeric=False, spare=4),
    ]
    tones = dict.fromkeys(np.flatnonzero(np.abs(pulls) >= ALERT_PULL).tolist(), "alert")
    tones |= dict.fromkeys(np.flatnonzero(table.excluded).tolist(), "faint")
    note += " These errors are one sigma." * (sigmas != 1)
    return Grid("Measurements", fields, note.strip(), tones=tones, name="measurements")
