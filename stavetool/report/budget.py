"""The error budget, as papers give it: `value ± stat ± sys`, and the sources by measurement."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stavetool import notation
from stavetool.plot.labels import data_unit, leading, method_name, unit_of
from stavetool.plot.lineup import published_places
from stavetool.report.document import INDENT, Field, Grid, View, titled
from stavetool.results import SOURCE_LINKS, Analysis, Column, Estimate, Listing
from stavetool.table import AVERAGE, Source, Table

MOST_MEASUREMENTS = 24  # with more columns than these, only the combined ones are worth reading
MOST_COMBINED = 4
SAME_ERROR = 0.02  # a smaller relative difference does not show in two digits
_PARTS = {
    "stat": "stat",
    "sys": "sys",
    "error": "unsplit",
    "x_errors": "from x",
    "tau": "τ",
    "constraints": "constraints",
}


def headline(analysis: Analysis) -> Listing | None:
    """The least-squares values with the parts of their errors."""
    result, rows = analysis.results.get(analysis.explained), analysis.listing("breakdown")
    if result is None or not rows:
        return None
    keys = [key for key in (*_PARTS, "total") if any(row.get(key) for row in rows)]
    columns = (Column("parameter", "parameter", "text"), *(Column(k, k, "size") for k in ("value", *keys)))
    cells = tuple(
        (name, result.parameters[name].value, *(row[key] or 0.0 for key in keys))
        for row in rows
        if (name := row["parameter"]) in result.parameters and result.parameters[name].error
    )
    title = f"The {method_name(analysis.table, analysis.explained)} result in parts"
    return Listing("headline", title, columns, cells) if cells else None


def headline_grid(analysis: Analysis, listing: Listing, powers: dict[str, int], view: View) -> Grid:
    table, estimates = analysis.table, analysis.results[analysis.explained].parameters
    shown = leading(analysis, view.most_rows)
    rows = [row for row in listing.rows if row[0] in shown]
    units = {unit_of(table, row[0]) for row in rows}
    unit = units.pop() if len(units) == 1 else ""
    names = [row[0] if unit else titled(row[0], unit_of(table, row[0])) for row in rows]
    texts = [
        notation.split_text(value, parts, total, view.rounding, powers.get(name))
        for name, value, *parts, total in rows
    ]
    title = " ± ".join(["value", *(_PARTS[column.key] for column in listing.columns[2:-1])])
    notes = [f"At {notation.level_text(analysis.options.cl)} confidence."] * (analysis.options.sigmas != 1)
    sides = [(side, row[-1]) for row in rows for side in (estimates[row[0]].minus, estimates[row[0]].plus)]
    if any(abs(side - total) > SAME_ERROR * total for side, total in sides):
        notes.append("The parts add up to the symmetric Gaussian error, which is not the result's interval.")
    if len(rows) < len(listing.rows):
        notes.append(f"{len(rows)} of {len(listing.rows):,} parameters.")
    fields = [
        Field("parameter", [] if [row[0] for row in rows] == [AVERAGE] else names, numeric=False),
        Field(titled(title, unit), [text for text, _ in texts]),
        Field("total", [total for _, total in texts] if len(listing.columns) > 4 else []),
    ]
    return Grid(listing.title, fields, " ".join(notes), name="headline")


class _Line(NamedTuple):
    name: str
    category: str
    sources: list[Source]  # summed in quadrature
    impacts: list[str]  # the rows of the `impacts` listing that it sums
    is_sum: bool = False


def _lines(table: Table, further: list[str]) -> Iterator[_Line]:
    """`further` names what adds to the result's error without being a source, such as constraints."""

    def line(name: str, sources: list[Source], category: str = "", is_sum: bool = False) -> _Line:
        return _Line(name, category, sources, [source.name for source in sources], is_sum)

    named = [source for source in table.sources if source.name not in ("stat", "error")]
    yield from (line("stat", [source]) for source in table.sources if source.name == "stat")
    for category in sorted(dict.fromkeys(source.category for source in named), key=lambda name: not name):
        members = [source for source in named if source.category == category]
        yield from [line(category, members)] if category else []
        yield from (line(source.name, [source], category) for source in members)
    yield from (line("unsplit", [source]) for source in table.sources if source.name == "error")
    if further:
        constraints = [name for name in further if name.startswith("constraint on ")]
        yield from [_Line("constraints", "", [], constraints)] if constraints else []
        yield from (_Line(name, "", [], [name]) for name in further if name not in constraints)
    if len(named) > 1:
        links = [name for name in further if name == SOURCE_LINKS]
        yield _Line("total sys", "", named, [*(source.name for source in named), *links], True)
    yield _Line("total", "", list(table.sources), [*(s.name for s in table.sources), *further], True)


def _in_quadrature(errors: Iterable[float]) -> float:
    """A negative error stands for a negative variance."""
    errors = list(errors)
    unit = max(map(abs, errors), default=0) or 1.0
    variance = sum(math.copysign((error / unit) ** 2, error) for error in errors)
    return math.copysign(unit * math.sqrt(abs(variance)), variance)


class Budget:
    """Each source's one-sigma error on each measurement, and on the least-squares result."""

    def __init__(self, analysis: Analysis, most: int = MOST_COMBINED) -> None:
        self.table, self.result = analysis.table.included, analysis.results.get(analysis.explained)
        self.method = analysis.explained
        self.rows = range(len(self.table) if len(self.table) <= MOST_MEASUREMENTS else 0)
        impacts: dict[str, dict[str, float]] = {}
        for row in analysis.listing("impacts"):
            impacts.setdefault(row["parameter"], {})[row["source"]] = row["error"] / analysis.options.sigmas
        known = {source.name for source in self.table.sources}
        self.lines = list(_lines(self.table, sorted(set().union(*impacts.values()) - known)))
        self.sides = np.array([self.table.errors_from(line.sources) for line in self.lines if self.rows])
        self.combined = {
            name: [_in_quadrature(impacts[name].get(s, 0.0) for s in line.impacts) for line in self.lines]
            for name in leading(analysis, most)
            if name in impacts
        }

    def records(self) -> list[dict[str, Any]]:
        """One for each source and column, at full precision."""
        records = []
        for index, line in enumerate(self.lines):
            about = {"source": line.name, "category": line.category}
            cells = [(self.table.distinct_labels[row], "", *self.sides[index, :, row]) for row in self.rows]
            cells += [("", name, errors[index], errors[index]) for name, errors in self.combined.items()]
            keys = ("measurement", "parameter", "plus", "minus")
            records += [about | dict(zip(keys, cell, strict=True)) for cell in cells]
        return records

    def _measurement(self, row: int, powers: dict[str, int], view: View) -> Field:
        table, (plus, minus) = self.table, self.sides[-1, :, row]
        whole = Estimate(float(table.values[row]), minus, plus)
        power = powers.get(table.quantities[row], notation.common_power([whole]))
        (place,) = published_places(table, [row], view.rounding)
        place = notation.shared_place(self.sides[:, :, row].ravel().tolist(), place)
        cells = [notation.sides_text(up, down, place, power) for up, down in self.sides[:, :, row].tolist()]
        return Field(table.distinct_labels[row], [notation.fixed_text(whole.value, place, power), *cells])

    def _combination(self, name: str, powers: dict[str, int], view: View) -> Field:
        errors, power = self.combined[name], powers[name]
        estimate = self.result.parameters.get(name) if self.result else None
        main = [e for e, line in zip(errors, self.lines, strict=True) if line.is_sum or line.name == "stat"]
        place = notation.parts_place(main, errors[-1], view.rounding)
        value = notation.fixed_text(estimate.value, place, power) if estimate else ""
        cells = [notation.fixed_text(error, place, power) if error else "" for error in errors]
        title = "combined" if name == AVERAGE else f"combined {name}"
        return Field(title if self.rows else titled(title, unit_of(self.table, name)), [value, *cells])

    def grid(self, powers: dict[str, int], view: View) -> Grid:
        names = ["value", *(INDENT * bool(line.category) + line.name for line in self.lines)]
        alone = [
            line.sources[0] if line.sources and [line.name] == line.impacts else None for line in self.lines
        ]
        assumed = ["", *(source.assumption if source else "" for source in alone)]
        fields = [
            Field("source", names, numeric=False),
            *(self._measurement(row, powers, view) for row in self.rows),
            *(self._combination(name, powers, view) for name in self.combined),
            Field("correlation", assumed if self.table.correlated else [], numeric=False),
        ]
        note = "All errors are one sigma."
        if self.rows and self.table.unit and not all(unit_of(self.table, name) for name in self.combined):
            note += " Each combined column is in its parameter's own unit."
        if self.combined:
            method = method_name(self.table, self.method)
            note += f" The combined ones are the parts of the {method} error, and add in quadrature."
        first_sum = 1 + next(index for index, line in enumerate(self.lines) if line.is_sum)
        unit = data_unit(self.table) if self.rows else ""
        return Grid(
            "Uncertainties by source" + f", in {unit}" * bool(unit),
            fields,
            note,
            name="sources",
            rules=(1, first_sum),
        )
