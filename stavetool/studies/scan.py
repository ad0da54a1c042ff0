"""The results as one assumption varies: r, a source's correlation, or a measurement's error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from stavetool import notation
from stavetool.blocks import is_one_nuisance, members_of, split_postfit_sources, with_between
from stavetool.errors import InputError
from stavetool.model.effects import UNNAMED
from stavetool.model.nuisances import validate
from stavetool.options import Options
from stavetool.results import Column, Estimate, Listing, Result
from stavetool.studies.analysis import analyse
from stavetool.studies.executor import ordered_map
from stavetool.study import Study, flattened
from stavetool.table import MAX_BLOCK, MAX_R, Block, Source, Table, suggestion

TENTHS = tuple(step / 10 for step in range(11))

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
class Knob:
    """What a scan varies."""

    key: str
    title: str
    turn: Callable[[Table, float], Table]
    settings: Sequence[float]  # scanned unless others are given
    least: float
    most: float
    target: str | None = None
    unit: str = ""
    note: str = ""


def _source(table: Table, name: str) -> Source:
    sources = {source.name: source for source in table.sources}
    if name not in sources:
        mend = suggestion(name, sources) or f"; use one of {', '.join(sources)}"
        raise table.refusal(f"no source is named {name!r}{mend}")
    return sources[name]


def r_knob(table: Table, source: str | None = None) -> Knob:
    """r on every source but `stat`, or on one."""
    if (source is not None and _source(table, source).name == "stat") or all(
        s.name == "stat" for s in table.sources
    ):
        raise table.refusal(
            "r never applies to stat; give the uncertain errors as `sys` or `error`, and scan those"
        )
    title = "r" if source is None else f"r of {source}"
    return Knob("r", title, partial(Table.with_r, only=source), TENTHS, 0, MAX_R, source)


def _with_correlation(table: Table, rho: float, name: str) -> Table:
    source, blocks = _source(table, name), []
    for block in source.blocks or (Block(source.rows, 1.0),):
        given = block.correlation
        if isinstance(given, np.ndarray):
            blocks.append(Block(block.rows, np.where(np.eye(len(given)), 1.0, rho * np.sign(given))))
        else:
            blocks.append(Block(block.rows, rho))
    if source.name in UNNAMED and source.assumption == "none":  # as if `sources` now described it
        source = replace(source, of="fitted")
    return _swapped(table, replace(source, blocks=tuple(blocks) if rho else (), assumption=f"{rho:g}"))


def _swapped(table: Table, changed: Source) -> Table:
    if any(changed.name in link[:2] for link in table.source_correlations) and not is_one_nuisance(changed):
        raise table.refusal(f"source_correlations needs {changed.name!r} to be fully correlated")
    sources = tuple(changed if source.name == changed.name else source for source in table.sources)
    return split_postfit_sources(replace(table, sources=sources))


def _with_between(table: Table, rho: float, name: str) -> Table:
    source = _source(table, name)
    try:
        blocks = with_between(source.rows, source.blocks, table.groups, rho)
    except ValueError as error:
        raise table.refusal(str(error)) from None
    blocks.sort(key=lambda block: int(block.rows[0]))
    return _swapped(table, replace(source, blocks=tuple(blocks), assumption=f"{rho:g} between groups"))


def _with_links(table: Table, rho: float, names: list[str]) -> Table:
    others = [link for link in table.source_correlations if not set(link[:2]) <= set(names)]
    links = [(first, second, rho) for first, second in combinations(names, 2) if rho]
    return replace(table, source_correlations=(*others, *links))


def between_groups_knob(table: Table, name: str) -> Knob:
    """One correlation for every pair from different groups. A row without a group is its own."""
    title = f"correlation of {name} between groups"
    note = f"The correlations of {name} within each group stay as in the file."
    # Post-fit inputs have split such a source into one for each group.
    parts = [source.name for source in table.sources if source.name.startswith(f"{name}:")]
    if len(parts) > 1 and all(source.name != name for source in table.sources):
        return Knob("correlation", title, partial(_with_links, names=parts), TENTHS, -1, 1, name, note=note)
    source = _source(table, name)
    rows = source.rows[~table.excluded[source.rows]]
    members = members_of(rows, table.groups)
    if not members or len(members) + len(rows) - sum(map(len, members.values())) < 2:
        mend = "give the measurements their groups, or leave out --between-groups"
        raise table.refusal(f"{name!r} affects fewer than two groups; {mend}")
    return Knob("correlation", title, partial(_with_between, name=name), TENTHS, -1, 1, name, note=note)


def correlation_knob(table: Table, name: str) -> Knob:
    """One correlation for the pairs that the source correlates, or for all if it correlates none."""
    source = _source(table, name)
    if np.count_nonzero(~table.excluded[source.rows]) < 2:
        raise table.refusal(f"{name!r} affects fewer than two measurements, so it has no correlation to scan")
    if not source.blocks and len(source.rows) > MAX_BLOCK:
        raise table.refusal(f"{name!r} affects too many measurements; a correlated block holds {MAX_BLOCK:,}")
    whole = [len(b.rows) == len(source.rows) and np.all(b.correlation) for b in source.blocks]
    note = "" if all(whole) else f"Pairs that {name} leaves uncorrelated in the file stay so."
    if any(isinstance(b.correlation, np.ndarray) and b.correlation.min() < 0 for b in source.blocks):
        note += " Pairs with a negative correlation in the file get the opposite sign."
    turn = partial(_with_correlation, name=name)
    return Knob("correlation", f"correlation of {name}", turn, TENTHS, -1, 1, name, note=note.strip())


def _total_error(table: Table, row: int) -> float:
    plus, minus = table.errors()
    return float(plus[row] / 2 + minus[row] / 2)


def _with_error(table: Table, error: float, row: int) -> Table:
    factors = np.ones(len(table))
    factors[row] = error / _total_error(table, row)
    sources = (s.scaled(factors[s.rows]) for s in table.sources)
    return replace(table, sources=tuple(sources))


def error_knob(table: Table, name: str) -> Knob:
    """One measurement's total error. All its parts grow in proportion, and keep their correlations."""
    row, *others = table.rows_named(name).tolist()
    if others:
        raise table.refusal(f"{name!r} is a group; name one measurement, such as {table.labels[row]!r}")
    if table.excluded[row]:
        raise table.refusal(f"{name!r} is excluded, so its error changes nothing; include it first", row)
    quoted = _total_error(table, row)
    note = f"The quoted error of {name} is {f'{notation.size_text(quoted)} {table.unit}'.strip()}."
    settings = notation.ticks(0.5 * quoted, 3.5 * quoted, 16)
    turn = partial(_with_error, row=row)
    return Knob(
        "total_error", f"error of {name}", turn, settings, np.nextafter(0, 1), np.inf, name, table.unit, note
    )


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
    analysis = analyse(changed, methods, options)
    compared = next((item.to_dict()[0] for item in analysis.listings if item.key == "reference"), {})
    results = {name: replace(result, samples=None) for name, result in analysis.results.items()}
    return [_Point(setting, results.get(m), analysis.failures.get(m, ""), compared.get(m)) for m in methods]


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
    run = partial(
        _run, table, knob, methods, replace(options, r=None, exclude=(), progress=Options().progress)
    )
    found: list[list[_Point]] = []
    for points in ordered_map(run, settings, jobs=jobs, scheduler=scheduler):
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
