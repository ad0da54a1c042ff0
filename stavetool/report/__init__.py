"""Results as text, JSON, CSV, Markdown, LaTeX or HTML. Nothing here computes a statistic."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import zip_longest

from stavetool.errors import InputError
from stavetool.report import records
from stavetool.report.batch import describe_batch
from stavetool.report.describe import describe, describe_study
from stavetool.report.document import Block, Failure, Grid, Sentences, View
from stavetool.results import Analysis
from stavetool.study import Study
from stavetool.table import suggestion

__all__ = ["FORMATS", "Failure", "format_for", "needs_details", "render", "render_study", "render_table"]

_SUFFIXES = {
    "text": (".txt", ".text"),
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv",),
    "markdown": (".md", ".markdown"),
    "latex": (".tex",),
    "html": (".html", ".htm"),
}
FORMATS = tuple(_SUFFIXES)
SCREEN_ROWS = 40
PAGE_ROWS = 200
# The tables that need no refits, and so no `details`.
_READY = {"measurements", "results", "goodness_of_fit", "parameters", "parameter_correlations", "components"}
_READY |= {"nuisances", "largest_pulls", "reference", "excluded", "predictions", "nodes", "data_sets"}
_READY |= {"data_set_shifts", "headline", "sources", "impacts", "breakdown"}


def format_for(path: str | os.PathLike[str]) -> str | None:
    """The format that a file's name asks for."""
    suffix = os.path.splitext(path)[1].lower()
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def _check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"there is no format called {format!r}; use {', '.join(FORMATS)}")


def has_content(block: Block) -> bool:
    if isinstance(block, Grid):
        return len(block.filled) > 0
    return not isinstance(block, Sentences) or len(block.items) > 0


def _write(blocks: list[Block], format: str, width: int, colour: bool) -> str:
    # Each format has a module of its name, imported late to keep the start quick.
    write = import_module(f"stavetool.report.{format}").write
    blocks = list(filter(has_content, blocks))
    return str(write(blocks, width, colour) if format == "text" else write(blocks))


def render(
    entries: Analysis | Failure | Sequence[Analysis | Failure],
    format: str,
    *,
    rounding: str = "default",
    details: bool = False,
    width: int = 80,
    colour: bool = False,
    figures: Sequence[Sequence[str]] = (),
) -> str:
    """The full report on one entry, or a summary of several. `figures` holds each entry's SVG texts.

    With `details`, and always in HTML, the full reports follow the summary.
    """
    _check_format(format)
    if isinstance(entries, Analysis | Failure):
        entries = [entries]
    if format == "json":
        return records.json_lines(entries, details)
    if format == "csv":
        return records.csv_rows(entries, details)
    export = format != "text"
    view = View(rounding, details, PAGE_ROWS if details or export else SCREEN_ROWS, provenance=export)
    single = len(entries) == 1 and isinstance(entries[0], Analysis)
    blocks = [] if single else describe_batch(entries, view)
    if single or details or format == "html":
        for entry, svgs in zip_longest(entries, figures):
            if isinstance(entry, Analysis):
                blocks += describe(entry, view, svgs or ())
    return _write(blocks, format, width, colour)


def _table_name(name: str) -> str:
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def needs_details(name: str) -> bool:
    """Whether `render_table` needs an analysis that was made with `details`, to give or refuse this one."""
    return _table_name(name) not in _READY


def render_table(
    analysis: Analysis,
    name: str,
    format: str = "text",
    *,
    rounding: str = "default",
    width: int = 80,
    colour: bool = False,
) -> str:
    """One table of the report, alone and uncut. In LaTeX it is a `table` to paste or to `\\input`."""
    _check_format(format)
    view = View(rounding, details=True, most_rows=sys.maxsize, alone=_table_name(name))
    grids = [block for block in describe(analysis, view) if isinstance(block, Grid) and block.filled]
    chosen = [grid for grid in grids if grid.name == view.alone]
    if not chosen:
        known = list(dict.fromkeys(grid.name for grid in grids))
        hint = "; it splits the result of -m chi2" if view.alone == "headline" else suggestion(name, known)
        problem = f"this report has no table {name!r}{hint}"
        raise InputError(f"{problem}{'' if hint.endswith('?') else '.'} It has {', '.join(known)}")
    if format in ("json", "csv"):
        if not (rows := records.table_rows(analysis, view.alone)):
            raise InputError(f"the table {name!r} has no {format} form of its own; the whole JSON holds it")
        return records.table_text(analysis, view.alone, rows, format)
    if format == "latex":
        from stavetool.report.latex import floats

        return floats(chosen, analysis.table.title)
    return _write([*chosen], format, width, colour)


def render_study(
    study: Study,
    format: str,
    *,
    rounding: str = "default",
    width: int = 80,
    colour: bool = False,
    figures: Sequence[str] = (),
) -> str:
    """The report on a scan or a toy study. `figures` holds SVG texts, for HTML."""
    _check_format(format)
    if format == "json":
        return records.study_json(study)
    if format == "csv":
        return records.study_csv(study)
    view = View(rounding, most_rows=sys.maxsize, provenance=format != "text")
    return _write(describe_study(study, view, figures), format, width, colour)
