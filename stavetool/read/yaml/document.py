"""One document's nodes → a Table, or everything that is wrong with it."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.model.effects import validate
from stavetool.read import numbers
from stavetool.read.fields import Entries, Reader
from stavetool.read.files import File
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.sheets import delimited
from stavetool.read.sheets.footers import question_footer
from stavetool.read.yaml.expectations import read_expectations
from stavetool.read.yaml.parameters import model_parameters, read_parameters, read_reference
from stavetool.read.yaml.rows import Rows
from stavetool.read.yaml.sources import read_sources
from stavetool.table import AVERAGE, Table, suggestion

KEYS = ("title", "unit", "r", "reference", "sources", "model", "parameters", "measurements", "expect")


@dataclass(frozen=True)
class Document:
    """What reading one combination gave. Without a table, the diagnostics hold at least one error."""

    path: str
    table: Table | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    title: str = ""
    included: tuple[str, ...] = ()  # the other files that it names


def read_document(reader: Reader, file: File, root: Node, aliased: Set[Node], model: str | None) -> Document:
    """`model` replaces the document's own."""
    title, table = "", None
    if isinstance(root, Mapping):
        fields = reader.known(_without_templates(reader.entries(root, "a document"), aliased), KEYS)
        if model is not None:
            fields["model"] = Scalar(model, 0, 1)
        title = reader.text(fields.get("title"))
        try:
            table = _table(reader, file, root, fields, title)
        except InputError as error:
            reader.problems += error.diagnostics
    else:
        reader.error(
            root, "this is not a stave file; put a list under `measurements:`, as `stave example` shows"
        )
    problems = sorted(
        dict.fromkeys(reader.problems), key=lambda p: (p.place.line, p.place.column) if p.place else ()
    )
    included = tuple(other.name for other in reader.included)
    return Document(file.name, None if reader.failed else table, tuple(problems), title, included)


def _without_templates(entries: Entries, aliased: Set[Node]) -> Entries:
    """Drop the keys that are only there to hold anchors, unless they look like misspellings."""

    def is_template(name: str, node: Node) -> bool:
        inside = [node] if isinstance(node, Scalar) else [node, *node.items]
        return name not in KEYS and not aliased.isdisjoint(inside) and not suggestion(name[:40], KEYS)

    return {name: entry for name, entry in entries.items() if not is_template(name, entry[1])}


def _rows(reader: Reader, root: Node, fields: dict[str, Node], unit: str) -> Rows | None:
    node = fields.get("measurements")
    if isinstance(node, Mapping) and "file" in reader.entries(node, "measurements"):
        path = reader.fields(node, "measurements", ("file",)).get("file")
        if included := reader.include(path or node):
            file, inner = included
            sheet = delimited.read_sheet(inner, file.text, declares=False)
            if unit and sheet.unit not in ("", unit):
                cause = f"the sheet is in {numbers.shown(sheet.unit)}, and units are never converted"
                reader.warn(fields["unit"], f"{cause}; convert its numbers, or give its unit here")
            return Rows(inner, sheet.rows, unit)
    elif isinstance(node, Sequence) and node.items:
        return Rows(reader, node.items, unit)
    elif node is not None or not reader.failed:
        reader.error(
            node or root, "there is no list of measurements; add rows such as `- {value: 10, error: 1}`"
        )
    return None


def _table(reader: Reader, file: File, root: Node, fields: dict[str, Node], title: str) -> Table | None:
    unit, default_r = reader.text(fields.get("unit")), reader.r(fields.get("r")) or 0.0
    model = fields.get("model")
    if model is not None and not isinstance(model, Scalar):
        reader.error(model, "the model must be a formula; write, say, `model: a + b*x`")
    names = model_parameters(reader, model) if isinstance(model, Scalar) else None
    if not (rows := _rows(reader, root, fields, unit)):
        return None
    sources = read_sources(reader, fields.get("sources"), rows, default_r)
    _check_positions(rows, model is not None)
    quantities = tuple(quantity or ("" if model else AVERAGE) for quantity in rows.quantities)
    if model is None:
        names = tuple(dict.fromkeys(filter(None, rows.quantities))) or (AVERAGE,)
    overridden = model is not None and not model.line
    parameters = (
        read_parameters(reader, fields.get("parameters"), names, others_allowed=overridden) if names else ()
    )
    free = tuple(parameter.name for parameter in parameters if parameter.fixed is None)
    if names is not None and not free:
        reader.error(fields.get("parameters") or model or root, "nothing is left to fit; free a parameter")
    reference = fields.get("reference") if free else None
    # Expectations may name parameters that --model has done away with, which is no fault of the file.
    lenient = Reader(reader.path) if overridden else reader
    expectations = read_expectations(lenient, fields.get("expect"), free) if free else ()
    if lenient is not reader and lenient.failed:
        reader.warn(fields["expect"], "the expect block does not suit this model, so it is not used")
        expectations = ()
    digests = [each.digest for each in (file, *reader.included)]
    table = Table(
        values=np.array(rows.values),
        sources=sources,
        names=tuple(rows.names),
        groups=tuple(rows.groups),
        quantities=quantities,
        excluded=np.array(rows.excluded),
        parameters=parameters,
        x=None if None in rows.x else np.array(rows.x),
        model=model.text.strip() if isinstance(model, Scalar) else None,
        title=title,
        unit=unit,
        reference=read_reference(reader, reference, free) if reference else None,
        expectations=expectations,
        notes=tuple(rows.notes) if any(rows.notes) else (),
        place=reader.place(root),
        places=rows.places(),
        digest=hashlib.sha256(" ".join(digests).encode()).hexdigest() if reader.included else file.digest,
    )
    _check_totals(rows, table)
    if all(rows.excluded):
        reader.error(fields["measurements"], "every measurement is excluded; keep at least one")
    if not reader.failed:
        validate(table)
        question_footer(rows, table)
    return table


def _check_positions(rows: Rows, has_model: bool) -> None:
    """Every measurement must say what it measures in the same way: by x, by quantity or not at all."""
    several, placed = any(rows.quantities), has_model or rows.x.count(None) < len(rows)
    for row in range(len(rows) if several or placed else 0):
        if placed and rows.x[row] is None:
            rows.error(row, f"{rows.label(row)} has no x; give every measurement its position")
        elif has_model and rows.quantities[row]:
            rows.error(row, "a quantity cannot be used with a model; remove one of them")
        elif several and not has_model and not rows.quantities[row]:
            rows.error(row, f"{rows.label(row)} has no quantity, though others have; say which it measures")


def _check_totals(rows: Rows, table: Table) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        plus, minus = table.errors()
        smaller = np.minimum(plus, minus)
        doubtful = ~(smaller > 1e-14 * abs(table.values)) | np.isinf(plus + minus)
    for row in np.flatnonzero(doubtful).tolist():
        label, typed = rows.label(row), rows.typed_values[row]
        if not plus[row] and not minus[row]:
            rows.error(row, f"{label} has no uncertainty; give it stat, sys or error above 0")
        elif not smaller[row]:
            side = "lower" if plus[row] else "upper"
            rows.error(row, f"{label} has no {side} uncertainty; both sides of the total must be above 0")
        elif np.isinf(plus[row] / 2 + minus[row] / 2) or max(plus[row], minus[row]) > 1e307:
            rows.error(row, f"the uncertainty of {label} is too large to compute with; use a larger unit")
        elif row not in rows.faulty and isinstance(typed, Scalar):
            exact = _exact_value(typed.text, rows.unit)
            if abs(exact - Decimal(rows.values[row])) > smaller[row] / 100:
                mend = "subtract a common offset from all the values"
                rows.error(row, f"{label} has more significant digits than the 16 that can be kept; {mend}")


def _exact_value(text: str, unit: str) -> Decimal:
    try:
        return Decimal(text)
    except ArithmeticError:
        return numbers.quoted_result(text, unit).value
