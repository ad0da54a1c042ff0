"""The results as one assumption varies: r, a source's correlation, or a measurement's error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from stavetool import notation
from stavetool.combiners import Workspace, run
from stavetool.errors import FitError, InputError
from stavetool.model.nuisances import validate
from stavetool.options import Options
from stavetool.results import Column, Estimate, Listing, Result
from stavetool.studies.comparisons import reference_listing
from stavetool.studies.executor import ordered_map
from stavetool.studies.knobs import Knob
from stavetool.study import Study, flattened
from stavetool.table import Table

_NAMES = (Column("method", "method", "text"), Column("parameter", "parameter", "text"))
_FIT = (
    Column("statistic", "χ²", "number"),
    Column("dof", "dof", "count"),
    Column("p_value", "p", "probability"),
    Column("significance", "sig.", "sigma"),
)
_REFERENCE = Column("reference_significance", "reference", "sigma")
_REMARK = Column("remark", "remark", "text")


@dataclass(frozen=True)
class _Point:
    """One method at one setting."""

    setting: float
    result: Result | None
    problem: str = ""
    reference: float | None = None
    impossible: bool = False  # the setting is to blame, and not the method


def _run(table: Table, knob: Knob, methods: Sequence[str], options: Options, setting: float) -> list[_Point]:
    try:
        validate(changed := knob.turn(table, setting))
    except InputError as error:
        return [_Point(setting, None, error.diagnostics[0].message, impossible=True) for _ in methods]
    work, results, errors = Workspace(changed.included, options), {}, {}
    for method in methods:
        try:
            results[method] = run(work, method)
        except (FitError, InputError) as error:
            errors[method] = error
    compared = next((item.to_dict()[0] for item in reference_listing(work, results)), {})
    refused = not results and all(isinstance(error, InputError) for error in errors.values())
    return [
        _Point(setting, None, errors[method].diagnostics[0].message, impossible=refused)
        if method in errors
        # Only figures travel back from a worker.
        else _Point(setting, replace(results[method], samples=None, inference=None), "", compared.get(method))
        for method in methods
    ]


def _reported(table: Table, points: list[_Point]) -> list[str]:
    """The free parameters, and the derived quantities that the results hold."""
    held = {name for point in points if point.result for name in point.result.parameters}
    return [p.name for p in table.free_parameters] + [name for name in table.derived if name in held]


def _estimates(point: _Point, parameters: list[str]) -> Iterator[tuple[str, Estimate | None]]:
    return ((name, point.result.parameters.get(name) if point.result else None) for name in parameters)


def _full_listing(
    knob: Knob, series: dict[str, list[_Point]], parameters: list[str], compared: bool
) -> Listing:
    """Every figure, with the methods' numeric details such as k in columns of their own."""
    records: list[dict[str, Any]] = []
    for method, points in series.items():
        for point in points:
            for parameter, estimate in _estimates(point, parameters):
                record: dict[str, Any] = {}
                if point.result and estimate:
                    record = {
                        k: v
                        for k, v in point.result.details.items()
                        if isinstance(v, int | float | np.number)
                    }
                    record |= (
                        flattened(estimate) | point.result.gof.to_dict() | {"remark": point.result.remark}
                    )
                record |= {_REFERENCE.key: point.reference} if compared else {}
                labels = {knob.key: point.setting, "method": method, "parameter": parameter}
                records.append(record | labels | {"error": point.problem or None})
    known = {
        column.key: column for column in (Column(knob.key, knob.title, "exact"), *_NAMES, *_FIT, _REMARK)
    }
    first = (knob.key, "method", "parameter", *flattened(Estimate(0, 0, 0)), *known, "error")
    keys = list(dict.fromkeys([*first, *(key for record in records for key in record)]))
    columns = tuple(known.get(key, Column(key, key, "text" if key == "error" else "number")) for key in keys)
    return Listing("scan", "Scan", columns, tuple(tuple(map(record.get, keys)) for record in records))


def _method_listing(knob: Knob, method: str, points: list[_Point], table: Table) -> Listing:
    """One method's table for people. Figures that the scan does not move are given once."""
    parameters, rows = _reported(table, points), []
    for point in points:
        result, estimates = point.result, [estimate for _, estimate in _estimates(point, parameters)]
        pieces = max(len(estimate.intervals) if estimate else 0 for estimate in estimates)
        remark = "impossible" if point.impossible else "no result"
        if result:
            own = "" if result.remark == f"{knob.key} = {point.setting:g}" else result.remark
            remark = ", ".join(filter(None, [own, f"{pieces} pieces" * (pieces > 1)]))
        fit = [getattr(result.gof, column.key) if result else None for column in _FIT]
        rows.append((point.setting, *estimates, *fit, point.reference, remark))
    unit = f" [{table.unit}]" if table.unit and not table.model else ""
    titles = parameters if table.model or len(parameters) > 1 else ["estimate"]
    columns = (
        Column("setting", knob.key.replace("_", " "), "exact"),
        *(Column(f"estimate {title}", title + unit, "estimate") for title in titles),
        *(*_FIT, _REFERENCE, _REMARK),
    )
    if len(rows) > 1 and all(row[1:] == rows[0][1:] for row in rows):
        return Listing(method, f"{method}: the same throughout", columns[1:], (rows[0][1:],))
    return Listing(method, method, columns, tuple(rows))


def _notes(knob: Knob, series: dict[str, list[_Point]]) -> Iterator[str]:
    problems: dict[str, dict[str, None]] = {}
    for method, points in series.items():
        counts = [(notation.exact_text(p.setting), len(p.result.components) or 1) for p in points if p.result]
        for (start, before), (end, after) in pairwise(counts):
            if before != after:
                change = f"from {notation.counted(before, 'component')} to {after}"
                yield f"{method} goes {change} between {start} and {end}."
        for point in points:
            if point.problem:
                cause = point.problem if point.impossible else f"{method}: {point.problem}"
                problems.setdefault(cause, {})[notation.exact_text(point.setting)] = None
    yield from (f"No result at {', '.join(settings)}: {cause}" for cause, settings in problems.items())
    if knob.note:
        yield knob.note


def scan(
    table: Table,
    knob: Knob,
    settings: Sequence[float],
    methods: Sequence[str],
    options: Options,
    *,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Study:
    """Combine the table at each setting. An impossible setting is reported, and the scan goes on."""
    table = options.apply(table)
    for setting in settings:
        if not knob.least <= setting <= knob.most:
            allowed = "above 0" if np.isinf(knob.most) else f"from {knob.least:g} to {knob.most:g}"
            raise InputError(f"{knob.title} = {setting:g} is out of range; scan values {allowed}")
    at = partial(
        _run, table, knob, methods, replace(options, r=None, exclude=(), progress=Options().progress)
    )
    found: list[list[_Point]] = []
    for points in ordered_map(at, settings, jobs=jobs, scheduler=scheduler):
        found.append(points)
        options.progress(f"scanning {knob.title}", len(found) / len(settings))
    if all(points[0].impossible for points in found):
        raise table.refusal(f"no scanned {knob.title} is possible: {found[0][0].problem}")
    series = {method: [points[index] for points in found] for index, method in enumerate(methods)}
    parameters = _reported(table.included, [point for points in found for point in points])
    return Study(
        table.title,
        table.place.path if table.place else "",
        options,
        (_full_listing(knob, series, parameters, table.reference is not None),),
        notes=tuple(_notes(knob, series)),
        subject=f"Results against {knob.title}, with errors at {notation.level_text(options.cl)} confidence",
        unit="" if table.model else table.unit,
        digest=table.digest,
        settings={
            "scanned": knob.key,
            "target": knob.target,
            "scanned_unit": knob.unit,
            "converged": all(p.result or p.impossible for points in found for p in points),
        },
        printed=tuple(_method_listing(knob, m, points, table.included) for m, points in series.items()),
    )
