"""Results for programs, at full precision: JSON lines and CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from stavetool.notation import printable
from stavetool.options import Options
from stavetool.report.document import Failure, file_of
from stavetool.results import Analysis, Estimate, Listing, plain
from stavetool.study import Study, flattened
from stavetool.version import __version__

SCHEMA = 1
_RESULT_COLUMNS = (
    *("file", "title", "method", "parameter", "value", "minus", "plus", "unit", "cl"),
    *("statistic", "dof", "p_value", "significance", "low", "high", "pieces", "intervals", "remark", "error"),
)

Record = dict[str, Any]


def _head(file: str, title: str) -> Record:
    return {"schema": SCHEMA, "version": __version__, "file": file, "title": title}


def _run(unit: str, options: Options, digest: str) -> Record:
    settings = {option.name: getattr(options, option.name) for option in fields(options) if option.compare}
    return {"unit": unit, "cl": options.cl, "seed": options.seed, "options": settings, "sha256": digest}


def _listings(listings: Iterable[Listing], details: bool) -> Record:
    return {listing.key: listing.to_dict() for listing in listings if details or not listing.detail}


def _measurements(analysis: Analysis) -> Record:
    """By column, which keeps 100,000 rows cheap."""
    table = analysis.table
    plus, minus = table.errors()
    columns: Record = {"name": table.labels, "group": table.groups}
    columns |= {"quantity": table.quantities} if table.x is None else {"x": table.x.tolist()}
    columns |= {"value": table.values.tolist(), "minus": minus.tolist(), "plus": plus.tolist()}
    pulls = [
        pull if finite else None
        for pull, finite in zip(analysis.pulls.tolist(), np.isfinite(analysis.pulls), strict=True)
    ]
    return columns | {"excluded": table.excluded.tolist(), "pull": pulls}


def _combination(entry: Analysis | Failure, details: bool) -> Record:
    if isinstance(entry, Failure):
        return _head(entry.file, entry.title) | {"error": entry.message}
    table = entry.table
    record = _head(file_of(table), table.title) | _run(table.unit, entry.options, table.digest)
    if entry.results:
        record["results"] = {
            name: result.to_dict()
            | {"remark": result.remark, "listings": _listings(result.listings, details)}
            for name, result in entry.results.items()
        }
    else:
        record["error"] = "; ".join(f"{name}: {why}" for name, why in entry.failures.items())
    return record | {
        "failures": dict(entry.failures),
        "model": table.model,
        "measurements": _measurements(entry),
        "findings": entry.findings,
        "assumptions": entry.assumptions,
        "listings": _listings(entry.listings, details),
        "citations": entry.citations,
    }


def _line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def json_lines(entries: Sequence[Analysis | Failure], details: bool) -> str:
    return "".join(_line(_combination(entry, details)) for entry in entries)


def study_json(study: Study) -> str:
    record = _head(study.file, study.title) | _run(study.unit, study.options, study.digest)
    return _line(record | plain(study.settings) | _listings(study.listings, True) | {"notes": study.notes})


def _cell(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, tuple):
        return json.dumps(plain(cell))
    if not isinstance(cell, str):
        return "" if cell != cell else cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _csv(rows: Iterable[Record], columns: Sequence[str] = ()) -> str:
    """Columns beyond those given follow in order of first appearance."""
    rows = list(rows)
    names = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _listing_rows(listing: Listing, method: str = "") -> Iterator[Record]:
    """One row for each figure. The text cells beside it say what it is about."""
    for row in listing.rows:
        cells = list(zip(listing.columns, row, strict=True))
        labels = {column.key: cell for column, cell in cells if column.kind in ("text", "exact")}
        about = {"method": labels.pop("method", method), "parameter": labels.pop("parameter", "")}
        item = " / ".join(str(label) for label in labels.values() if label not in (None, ""))
        for column, cell in cells:
            if column.kind not in ("text", "exact") and cell is not None:
                figures = flattened(cell) if isinstance(cell, Estimate) else {"value": cell}
                yield about | figures | {"listing": listing.key, "item": item, "figure": column.key}


def _result_rows(analysis: Analysis, details: bool) -> Iterator[Record]:
    table = analysis.table
    run = {"unit": "" if table.model else table.unit, "cl": analysis.options.cl}
    compared = next((item.to_dict()[0] for item in analysis.listings if item.key == "reference"), {})
    references = {part.parameter: part for part in table.reference.parts} if table.reference else {}
    for name, result in analysis.results.items():
        for parameter, estimate in result.parameters.items():
            figures = flattened(estimate) | result.gof.to_dict()
            if reference := references.get(parameter):
                figures |= {"reference": reference.value, "reference_significance": compared.get(name)}
                figures["reference_minus"], figures["reference_plus"] = reference.sides
            yield {"method": name, "parameter": parameter, "remark": result.remark} | run | figures
    for name, why in analysis.failures.items():
        yield {"method": name, "error": why}
    for listing in analysis.listings:
        if details or (listing.key == "predictions" and analysis.options.predict):
            yield from _listing_rows(listing)
    for name, result in analysis.results.items():
        for listing in result.listings if details else ():
            yield from _listing_rows(listing, name)


def csv_rows(entries: Sequence[Analysis | Failure], details: bool) -> str:
    rows = []
    for entry in entries:
        if isinstance(entry, Failure):
            rows.append({"file": entry.file, "title": entry.title, "error": entry.message})
        else:
            source = {"file": file_of(entry.table), "title": entry.table.title}
            rows += [source | row for row in _result_rows(entry, details)]
    return _csv(rows, _RESULT_COLUMNS)


def study_csv(study: Study) -> str:
    return _csv(study.records(study.listings[0].key))
