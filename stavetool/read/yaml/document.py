"""One document's nodes → a Table, or everything that is wrong with it."""

import hashlib
import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from stavetool.blocks import split_postfit_sources
from stavetool.errors import Diagnostic, InputError
from stavetool.model.nuisances import validate
from stavetool.read.fields import Reader
from stavetool.read.files import File
from stavetool.read.functions import FileFunction, Model, signature_of
from stavetool.read.nodes import Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.sheets.bulk import Bulk
from stavetool.read.sheets.footers import question_footer
from stavetool.read.yaml.display import read_display
from stavetool.read.yaml.expectations import read_expectations
from stavetool.read.yaml.links import checked_links, read_links
from stavetool.read.yaml.parameters import read_parameters, read_reference
from stavetool.read.yaml.parts import Gatherer, Outer, Part, part_of, words_in
from stavetool.read.yaml.repeats import summarised
from stavetool.read.yaml.rows import Rows
from stavetool.read.yaml.sources import read_sources
from stavetool.read.yaml.subjects import Subjects
from stavetool.read.yaml.uses import SIGNED
from stavetool.table import Floats, Table


@dataclass(frozen=True)
class Document:
    """What reading one combination gave. Without a table, the diagnostics hold at least one error."""

    path: str
    table: Table | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    title: str = ""
    included: tuple[str, ...] = ()  # the other files that it names


@dataclass(frozen=True)
class Overrides:
    """What the caller says in place of the file."""

    model: Model | None = None
    columns: Mapping[str, str] | None = None

    @property
    def names(self) -> Set[str]:
        """Those that the model might use as predictors."""
        if callable(self.model):
            return signature_of(self.model).arguments.keys()
        return words_in(Scalar(self.model or "", 0, 1))

    @property
    def arguments(self) -> tuple[str, ...]:
        """As the command takes them. A function that was passed in Python has no such form."""
        words = ["--model", self.model] if isinstance(self.model, str) else []
        if isinstance(self.model, FileFunction):
            words = ["--function", f"{self.model.path}:{self.model.__name__}"]
        if self.columns:
            words += ["--columns", ",".join(f"{key}={pick}" for key, pick in self.columns.items())]
        return tuple(words)


def read_document(
    reader: Reader, file: File, root: Node, aliased: Set[Node], given: Overrides, bulk: tuple[Bulk, ...] = ()
) -> Document:
    title, table = "", None
    if top := part_of(reader, root, aliased, bulk):
        title = reader.text(top.fields.get("title"))
        try:
            table = _table(top, file, title, given)
        except InputError as error:
            reader.problems += [replace(p, place=p.place or reader.place(root)) for p in error.diagnostics]
    included = tuple(other.name for other in reader.included)
    return Document(file.name, None if reader.failed else table, summarised(reader.problems), title, included)


def _digest(file: File, included: list[File]) -> str:
    digests = " ".join(each.digest for each in (file, *included))
    return hashlib.sha256(digests.encode()).hexdigest() if included else file.digest


def _table(top: Part, file: File, title: str, given: Overrides) -> Table | None:
    reader, fields = top.reader, top.fields
    gatherer = Gatherer(reader, given.columns)
    gatherer.gather(top, Outer(given.names))
    if not gatherer.complete:
        return None
    rows, links = gatherer.rows, read_links(top)
    sources, postfits = read_sources(top, rows, {name for link in links for name in link.names})
    subjects, positions = Subjects(top, rows, given.model), rows.positions
    about_parameters = _about_parameters(top, subjects, overridden=given.model is not None)
    table = Table(
        values=np.array(rows.values),
        sources=sources,
        names=tuple(rows.names),
        groups=tuple(rows.groups),
        quantities=tuple(subjects.quantities),
        excluded=np.array(rows.excluded),
        x=_column(positions.x, len(rows), math.nan),
        model=subjects.model.text if subjects.model else None,
        title=title,
        unit=_unit(top, subjects),
        notes=tuple(rows.notes) if any(rows.notes) else (),
        place=reader.place(top.root),
        places=rows.places(),
        measures=tuple(
            subjects.measures[row].text if row in subjects.measures else ""
            for row in range(len(rows) if subjects.measures else 0)
        ),
        at={n: c for n, at in positions.at.items() if (c := _column(at, len(rows), math.nan)) is not None},
        x_error=_column(positions.x_error, len(rows), 0.0),
        bins=_column(positions.bins, (len(rows), 2), math.nan),
        theory=subjects.theory,
        slopes=subjects.slopes,
        relations=tuple(subjects.relations),
        function=given.model if callable(given.model) else None,
        source_correlations=checked_links(links, sources) if not rows.faulty else (),
        postfits=postfits,
        last_digits=np.array([0 if v is None else v.as_tuple().exponent for v in rows.exact_values], float),
        display=read_display(reader, fields.get("plot")),
        digest=_digest(file, reader.included),
        read_with=given.arguments,
        **about_parameters,
    )
    _check_totals(rows, table)
    if all(rows.excluded):
        reader.error(fields.get("measurements", top.root), "every measurement is excluded; keep at least one")
    if not reader.failed:
        table = split_postfit_sources(table)
        validate(table)
        question_footer(rows, table)
    return table


def _column(given: Mapping[int, Any], shape: int | tuple[int, int], blank: float) -> Floats | None:
    if not given:
        return None
    column = np.full(shape, blank)
    column[list(given)] = list(given.values())
    return column


def _about_parameters(top: Part, subjects: Subjects, *, overridden: bool) -> dict[str, Any]:
    """The fields of the Table that can be read only once the parameters' names are known."""
    reader, fields = top.reader, top.fields
    if not subjects.sound or (not subjects.names and reader.failed):
        return {"parameters": ()}
    parameters = read_parameters(top, subjects, others_allowed=overridden)
    free = tuple(parameter.name for parameter in parameters if parameter.fixed is None)
    if not free:
        at = fields.get("parameters") or (subjects.model.node if subjects.model else top.root)
        reader.error(at, "nothing is left to fit; free a parameter")
        return {"parameters": parameters}
    reported = free + tuple(name for name in subjects.derived if not subjects.predictors_in([name]))
    # Expectations may name parameters that --model has done away with, which is no fault of the file.
    lenient = Reader(reader.path) if overridden else reader
    expectations = read_expectations(lenient, fields.get("expect"), free, reported)
    if lenient is not reader and lenient.failed:
        reader.warn(fields["expect"], "the expect block does not suit this model, so it is not used")
        expectations = ()
    reference = fields.get("reference")
    return {
        "parameters": parameters,
        "derived": {name: formula.text for name, formula in subjects.derived.items()},
        "reference": read_reference(reader, reference, free, reported) if reference else None,
        "expectations": expectations,
    }


def _unit(top: Part, subjects: Subjects) -> str:
    """Files in different units may stand together only if they measure different things."""
    parts = [part for part in top.walk() if part.unit]
    if len({part.unit for part in parts}) < 2:
        return parts[0].unit if parts else ""
    owners = {row: part for part in parts for row in range(part.start, part.stop)}
    first: dict[str, Part] = {}
    for row, part in owners.items():
        subject = subjects.measures[row].text if row in subjects.measures else subjects.quantities[row]
        other = top if top.unit else first.setdefault(subject, part)
        if other.unit != part.unit:
            cause = f"this file is in {shown(part.unit)}, and {other.reader.path} in {shown(other.unit)}"
            at = part.fields["unit"]
            part.reader.error(at, f"{cause}; units are never converted, so convert the numbers of one")
    return top.unit


def _check_totals(rows: Rows, table: Table) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        plus, minus = table.errors()
        smaller = np.minimum(plus, minus)
        doubtful = ~(smaller > 1e-14 * abs(table.values)) | np.isinf(plus + minus)
    for row in doubtful.nonzero()[0].tolist():
        label, exact = rows.label(row), rows.exact_values[row]
        if not plus[row] and not minus[row]:
            rows.error(row, f"{label} has no uncertainty; give it stat, sys or error above 0")
        elif not smaller[row]:
            side = "lower" if plus[row] else "upper"
            mend = "both sides of the total must be above 0"
            if any(uses.sizes[SIGNED, uses.rows == row].any() for uses in rows.uses.values()):
                mend = "up and down are signed shifts; for the sides of one error write plus and minus"
            rows.error(row, f"{label} has no {side} uncertainty; {mend}")
        elif np.isinf(plus[row] / 2 + minus[row] / 2) or max(plus[row], minus[row]) > 1e307:
            rows.error(row, f"the uncertainty of {label} is too large to compute with; use a larger unit")
        elif exact is not None and abs(exact - Decimal(rows.values[row])) > smaller[row] / 100:
            mend = "subtract a common offset from all the values"
            rows.error(row, f"{label} has more significant digits than the 16 that can be kept; {mend}")
