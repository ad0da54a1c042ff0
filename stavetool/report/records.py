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
from stavetool.plot.labels import parameter_names, unit_of
from stavetool.report.budget import Budget, headline
from stavetool.report.document import Failure, file_of
from stavetool.report.provenance import arguments_of
from stavetool.report.rankings import nuisance_listing
from stavetool.results import Analysis, Estimate, Listing, Result, plain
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
    columns |= {"quantity": table.quantities} if table.x is None or any(table.quantities) else {}
    columns |= {"measures": table.measures} if any(table.measures) else {}
    numbers = {"x": table.x, "x_error": table.x_error}
    numbers |= {} if table.bins is None else {"bin.low": table.bins[:, 0], "bin.high": table.bins[:, 1]}
    numbers |= {f"at.{name}": column for name, column in table.at.items()}
    numbers |= {"value": table.values, "minus": minus, "plus": plus}
    numbers |= {"fitted": analysis.fitted, "pull": analysis.pulls}
    for key, column in numbers.items():
        if column is not None:
            columns[key] = np.where(np.isfinite(column), column.astype(object), np.array(None)).tolist()
    return columns | {"excluded": table.excluded.tolist()}


def _method(result: Result, details: bool) -> Record:
    record = result.to_dict() | {"remark": result.remark, "listings": _listings(result.listings, details)}
    if result.standard_errors is not None:
        record["standard_errors"] = plain(dict(zip(result.parameters, result.standard_errors, strict=True)))
    return record


def _combination(entry: Analysis | Failure, details: bool) -> Record:
    if isinstance(entry, Failure):
        return _head(entry.file, entry.title) | {"error": entry.message}
    table = entry.table
    record = _head(file_of(table), table.title) | _run(table.unit, entry.options, table.digest)
    record["arguments"] = arguments_of(entry)
    if entry.results:
        record["results"] = {name: _method(result, details) for name, result in entry.results.items()}
    else:
        record["error"] = "; ".join(f"{name}: {why}" for name, why in entry.failures.items())
    return record | {
        "failures": dict(entry.failures),
        "model": table.model,
        "measurements": _measurements(entry),
        "findings": entry.findings,
        "assumptions": entry.assumptions,
        "listings": _listings([*entry.listings, *filter(None, [headline(entry)])], details),
        "citations": entry.citations,
    }


def _line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def json_lines(entries: Sequence[Analysis | Failure], details: bool) -> str:
    return "".join(_line(_combination(entry, details)) for entry in entries)


def study_json(study: Study) -> str:
    record = _head(study.file, study.title) | _run(study.unit, study.options, study.digest)
    record["arguments"] = arguments_of(study)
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


def estimate_rows(analysis: Analysis) -> Iterator[Record]:
    """One for each method and parameter."""
    table = analysis.table
    compared = analysis.listing("reference")
    references = {part.parameter: part for part in table.reference.parts} if table.reference else {}
    for name, result in analysis.results.items():
        for parameter, estimate in result.parameters.items():
            figures = (
                flattened(estimate) | result.gof.to_dict() | ({"derived": True} if estimate.derived else {})
            )
            if reference := references.get(parameter):
                sigmas = compared[0].get(name) if len(compared) == 1 else None
                sigmas = result.details.get("reference_significance") if sigmas is None else sigmas
                figures |= {"reference": reference.value, "reference_significance": plain(sigmas)}
                figures["reference_minus"], figures["reference_plus"] = reference.sides
            run = {"unit": unit_of(table, parameter), "cl": analysis.options.cl, "remark": result.remark}
            yield {"method": name, "parameter": parameter} | figures | run


def _own_listings(analysis: Analysis, result: Result) -> list[Listing]:
    return [*result.listings, nuisance_listing(result, parameter_names(analysis))]


def _result_rows(analysis: Analysis, details: bool) -> Iterator[Record]:
    yield from estimate_rows(analysis)
    for name, why in analysis.failures.items():
        yield {"method": name, "error": why}
    for listing in analysis.listings:
        if details or (listing.key == "predictions" and analysis.options.predict):
            yield from _listing_rows(listing)
    for name, result in analysis.results.items():
        for listing in _own_listings(analysis, result) if details else ():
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


def _flat(listing: Listing) -> Iterator[Record]:
    for row in listing.rows:
        record: Record = {}
        for column, cell in zip(listing.columns, row, strict=True):
            record[column.key] = cell.value if isinstance(cell, Estimate) else cell
            if isinstance(cell, Estimate):
                record |= {f"{column.key}.minus": cell.minus, f"{column.key}.plus": cell.plus}
        yield record


def table_rows(analysis: Analysis, name: str) -> list[Record]:
    """One table of the report, with a number or a text in each cell. Empty if only the whole JSON has it."""
    results = analysis.results.items()
    if name in ("results", "parameters"):
        return list(estimate_rows(analysis))
    if name == "goodness_of_fit":
        return [{"method": method} | result.gof.to_dict() for method, result in results]
    if name == "sources":
        return Budget(analysis, len(parameter_names(analysis))).records()
    if name == "measurements":
        columns = _measurements(analysis)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    owned: list[tuple[Record, Listing]] = []
    owned += [({}, listing) for listing in [*analysis.listings, *filter(None, [headline(analysis)])]]
    owned += [
        ({"method": m}, listing) for m, result in results for listing in _own_listings(analysis, result)
    ]
    return [owner | row for owner, listing in owned if listing.key == name for row in _flat(listing)]


def table_text(analysis: Analysis, name: str, rows: list[Record], format: str) -> str:
    head = _head(file_of(analysis.table), analysis.table.title)
    return _csv(rows) if format == "csv" else _line(head | {"cl": analysis.options.cl, name: plain(rows)})


def study_csv(study: Study) -> str:
    return _csv(study.records(study.listings[0].key))
