"""Tables, results and analyses in a notebook or at the Python prompt."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from stavetool import notation
from stavetool.plot.labels import method_label, method_name
from stavetool.report import SCREEN_ROWS
from stavetool.report.describe import describe, heading
from stavetool.report.document import Block, Field, Grid, Heading, Sentences, View
from stavetool.report.estimates import fit_fields, fit_text
from stavetool.report.inputs import inputs_grid
from stavetool.report.records import estimate_rows
from stavetool.results import Analysis, Result
from stavetool.studies.replicas import eigenvectors as eigenvectors
from stavetool.studies.replicas import replicas as replicas
from stavetool.table import Table

if TYPE_CHECKING:
    from stavetool.plot.style import Picture as Picture

MOST_NAMED = 4  # parameters, sources or findings in a line of text
_FRAME_COLUMNS = ("method", "parameter", "value", "minus", "plus", "low", "high", "pieces", "unit", "cl")


def _some(items: list[str]) -> str:
    rest = [f"and {len(items) - MOST_NAMED:,} more"] * (len(items) > MOST_NAMED)
    return notation.printable(", ".join([*items[:MOST_NAMED], *rest]))


def _html(blocks: list[Block]) -> str:
    from stavetool.report import has_content
    from stavetool.report.html import fragment

    return fragment(list(filter(has_content, blocks)))


def table_text(table: Table) -> str:
    title = f" {notation.shorten(table.title, 60)!r}" if table.title else ""
    subject = notation.shorten(notation.printable(heading(table).subtitle), 120)
    return f"<Table{title}: {subject}; errors: {_some([source.name for source in table.sources])}>"


def table_html(table: Table) -> str:
    rows = inputs_grid(table, np.full(len(table), np.nan), {}, View(most_rows=SCREEN_ROWS))
    return _html([Heading(table.title, heading(table).subtitle), replace(rows, title="")])


def _summary(name: str, result: Result) -> str:
    estimates = [f"{key} = {notation.estimate_text(each)}" for key, each in result.parameters.items()]
    fit = f"; {result.gof.symbol}/dof = {fit_text(result.gof)}" if result.gof.statistic is not None else ""
    return ": ".join(filter(None, [notation.printable(method_label(name, result)), _some(estimates)])) + fit


def result_text(result: Result) -> str:
    return f"<Result {_summary(result.method, result).lstrip()}>"


def result_html(result: Result) -> str:
    shown = dict(list(result.parameters.items())[:SCREEN_ROWS])
    fields = [
        Field("parameter", [name + " (derived)" * each.derived for name, each in shown.items()], False),
        Field("estimate", [notation.estimate_text(each) for each in shown.values()]),
        Field("interval", [", ".join(notation.interval_texts(each)) for each in shown.values()]),
    ]
    cut = f"The first {len(shown)} of {len(result.parameters):,}." * (len(shown) < len(result.parameters))
    title = method_label(result.method, result)
    return _html([Grid(title, fields, cut), Grid("", fit_fields([result.gof])), Sentences(result.notes)])


def analysis_text(analysis: Analysis) -> str:
    table = analysis.table
    title = f" {notation.shorten(table.title, 60)!r}" if table.title else ""
    lines = [
        f"<Analysis{title} of {notation.counted(len(table.included), 'measurement')}, "
        f"at {notation.level_text(analysis.options.cl)} confidence",
        *(_summary(method_name(table, name), result) for name, result in analysis.results.items()),
        *(f"{method_name(table, name)}: no result" for name in analysis.failures),
        *map(notation.printable, analysis.findings[:1]),
    ]
    return "\n  ".join(lines) + ">"


def analysis_html(analysis: Analysis) -> str:
    return _html(describe(analysis, View(most_rows=SCREEN_ROWS)))


def figure(analysis: Analysis, kind: str | None) -> "Picture":
    from stavetool import plot

    if plot.needs_shapes(kind) and analysis.results and not analysis.shapes:
        from stavetool.studies.analysis import analyse

        # The seed is the same, so the results are too.
        analysis = analyse(analysis.table, list(analysis.results), analysis.options, figures=True)
    return plot.draw(analysis, kind)


def frame(analysis: Analysis) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise ImportError("to_frame needs pandas; install it, or use each result's to_dict()") from None
    rows = [row | {"derived": row.get("derived", False)} for row in estimate_rows(analysis)]
    columns = dict.fromkeys([*_FRAME_COLUMNS, *(key for row in rows for key in row)])
    return pandas.DataFrame(rows, columns=list(columns))
