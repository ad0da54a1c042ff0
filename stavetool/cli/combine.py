"""`stave combine` and `stave fit`, which differ only in whether the input has a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.batch import Batch
from stavetool.cli.diagnostics import as_stave_error, exit_code, show
from stavetool.cli.loading import overrides
from stavetool.cli.output import choose_format, emit, plot_suffix, screen
from stavetool.cli.progress import ProgressBar
from stavetool.cli.samples import eigenvectors_file, replicas_file, samples_file
from stavetool.combiners import resolve
from stavetool.errors import Diagnostic, InputError, Place
from stavetool.options import Options
from stavetool.read import Document
from stavetool.read.slips import likely_slips
from stavetool.report import Failure, needs_details, render, render_table
from stavetool.results import Analysis
from stavetool.studies.analysis import analyse
from stavetool.table import Table

_SHOWN_DETAILS = ("interval", "reference_significance")
_NOT_CSV = (".npy", ".npz", ".json", ".yaml", ".yml", ".xlsx", ".tsv")


@dataclass
class Outcome:
    """What comes back from one combination, perhaps from another process."""

    entry: Analysis | Failure | None
    diagnostics: list[Diagnostic]
    status: int = 0
    json: str = ""
    svgs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    fitting: bool
    methods: tuple[str, ...]
    options: Options
    format: str
    rounding: str
    details: bool
    plotting: bool
    several: bool

    def __call__(self, document: Document) -> Outcome:
        outcome = Outcome(None, list(document.diagnostics))
        if document.table is None:
            outcome.status = 2
        else:
            try:
                self._analyse(document.table, outcome)
            except Exception as caught:
                error = as_stave_error(caught, document.table.place or Place(document.path))
                outcome = Outcome(None, [*outcome.diagnostics, *error.diagnostics], exit_code(error))
        if outcome.entry is None:
            errors = (str(each) for each in outcome.diagnostics if each.severity == "error")
            outcome.entry = Failure(document.path, document.title, "\n".join(errors))
        if self.format == "json":
            outcome.json = render([outcome.entry], "json", details=self.details)
        if self.several:
            outcome.entry = None if outcome.json else _lightened(outcome.entry)
        return outcome

    def _analyse(self, table: Table, outcome: Outcome) -> None:
        if table.model and not self.fitting:
            raise table.refusal("this file has a model; use `stave fit`")
        either = bool(table.measures or table.slopes or table.relations or table.derived)
        if self.fitting and not table.model and not either:
            raise table.refusal("there is no model; add one, give --model, or use `stave combine` to average")
        # In a spectrum or a linear theory, x only labels the points.
        varies = table.x is not None and bool((table.x != table.x[0]).any())
        if varies and not self.fitting and not either and len(table.parameters) == 1:
            message = "an average takes no notice of x; for a curve, use `stave fit --model`"
            outcome.diagnostics.append(Diagnostic(message, table.place, "warning"))
        if not self.several:
            outcome.diagnostics += likely_slips(table)
        figures = self.plotting or self.format == "html"
        analysis = analyse(table, self.methods, self.options, details=self.details, figures=figures)
        outcome.diagnostics += failures(analysis)
        outcome.entry, outcome.status = analysis, 2 if analysis.refused else int(bool(analysis.failures))
        if self.format == "html" and analysis.results:
            from stavetool.plot import svgs

            outcome.svgs = svgs(analysis, rounding=self.rounding)


def failures(analysis: Analysis) -> list[Diagnostic]:
    return [Diagnostic(f"{method}: {why}", analysis.table.place) for method, why in analysis.failures.items()]


def _lightened(entry: Analysis | Failure) -> Analysis | Failure:
    """Without what no report shows, so that a large batch stays small."""
    if isinstance(entry, Failure):
        return entry
    results = {}
    for name, result in entry.results.items():
        # Other details are for JSON alone, and gmm would draw toys to work them out.
        details = {key: result.details[key] for key in _SHOWN_DETAILS if key in result.details}
        results[name] = replace(result, inference=None, samples=None, details=details)
    return replace(entry, results=results)


def _plot_kind(kind: str | None, plot: str | None) -> str | None:
    if kind is not None:
        from stavetool.plot import KINDS

        if not plot:
            raise InputError("--plot-kind chooses what --plot draws; add --plot FILE")
        if kind.lower() not in KINDS:
            raise InputError(f"--plot-kind: {kind!r} is not one of {', '.join(KINDS)}")
    return kind and kind.lower()


def _check_sets(
    methods: tuple[str, ...], files: dict[str, str | None], count: int | None, output: str | None
) -> None:
    if count is not None and files["--replicas"] is None:
        raise InputError("--count is the number of replicas; add --replicas FILE")
    for option, path in files.items():
        if path is not None and len(methods) > 1:
            raise InputError(
                f"{option} carries one method's uncertainty; choose one of {', '.join(methods)} with -m"
            )
        if path is not None and (not path or path.lower().endswith(_NOT_CSV)):
            raise InputError(f"{option} writes CSV; give it a name such as {option[2:]}.csv")
    if [*files.values(), output or "-"].count("-") > 1:
        raise InputError("two outputs would go to standard output; send the report to a file with -o")


def _run(
    paths: tuple[str, ...],
    *,
    fitting: bool,
    methods: tuple[str, ...],
    details: bool,
    format: str | None,
    output: str | None,
    rounding: str,
    plot: str | None,
    plot_kind: str | None,
    table: str | None,
    samples: str | None,
    replicas: str | None,
    eigenvectors: str | None,
    count: int | None,
    jobs: int | None,
    scheduler: str | None,
    **settings: Any,
) -> int:
    options, format = shared.parse_settings(settings), choose_format(format, output)
    methods = resolve(methods or ([*resolve([]), "bayes"] if samples else []))
    suffix, plot_kind = plot_suffix(plot) if plot else "", _plot_kind(plot_kind, plot)
    _check_sets(methods, {"--replicas": replicas, "--eigenvectors": eigenvectors}, count, output)
    batch = Batch(paths, overrides(settings), [output, plot, samples, replicas, eigenvectors])
    if batch.several and (replicas or eigenvectors):
        raise InputError("--replicas and --eigenvectors take one combination; run them on each")
    if batch.several and (plot or samples):
        raise InputError(
            "--plot and --samples take one combination; for a batch's figures use -o report.html"
        )
    if table is not None and batch.several:
        raise InputError("--table takes one combination; run it on each")
    details = details or (table is not None and needs_details(table))
    streaming = format == "json" and output is None and not batch.alone and table is None
    outcomes, status = [], 0
    with ProgressBar() as bar:
        options = options if batch.several else replace(options, progress=bar)
        job = Job(
            fitting,
            methods,
            options,
            format if table is None else "text",
            rounding,
            details,
            bool(plot),
            batch.several,
        )
        for outcome in batch.map(job, bar, jobs, scheduler):
            show(outcome.diagnostics)
            status = max(status, outcome.status)
            if streaming:
                bar.erase()
                emit(outcome.json)
            if not (streaming and batch.several):
                outcomes.append(outcome)
    entries = [outcome.entry for outcome in outcomes if outcome.entry is not None]
    if batch.alone and isinstance(entries[0], Failure):
        return status
    files: list[tuple[str | bytes, str | None]] = []
    if entries and isinstance(analysis := entries[0], Analysis) and analysis.results:
        if plot:
            from stavetool.plot import save

            files.append((save(analysis, plot_kind, suffix, rounding=rounding), plot))
        if samples and (content := samples_file(analysis, samples)):
            files.append((content, samples))
        if replicas:
            files.append((replicas_file(analysis, count), replicas))
        if eigenvectors:
            files.append((eigenvectors_file(analysis), eigenvectors))
        if table is not None:
            files.append((render_table(analysis, table, format, rounding=rounding, **screen(output)), output))
    for made, path in files:
        emit(made, path)
    if table is not None:
        return status
    if format != "json":
        svgs = [outcome.svgs for outcome in outcomes]
        emit(
            render(entries, format, rounding=rounding, details=details, figures=svgs, **screen(output)),
            output,
        )
    elif not streaming:
        emit("".join(outcome.json for outcome in outcomes), output)
    return status


def _arguments(*, without: tuple[str, ...]) -> Callable[[shared.F], shared.F]:
    return shared.stacked(
        click.argument("paths", metavar="PATH...", nargs=-1, required=True),
        shared.method_option(),
        shared.setting_options(without=without),
        click.option(
            "--details", is_flag=True, help="Weights, error breakdown, leave-one-out, groups, correlations."
        ),
        shared.report_options(),
        click.option("--table", metavar="NAME", help="Print one table alone; a wrong name lists them."),
        click.option("--plot-kind", metavar="KIND", help="Draw one panel only; a wrong name lists them."),
        click.option("--samples", metavar="FILE", help="Save the chains of bayes, as CSV, .npy or .npz."),
        click.option("--replicas", metavar="FILE", help="Random parameter sets of one method, as CSV."),
        click.option(
            "--count", type=click.IntRange(min=1), metavar="N", help="How many replicas.  [default: 1000]"
        ),
        click.option(
            "--eigenvectors", metavar="FILE", help="Its central set, and two for each direction, as CSV."
        ),
        shared.worker_options(),
    )


@click.command("combine")
@shared.reading_options(models=False)
@_arguments(without=("predict",))
def command(paths: tuple[str, ...], **given: Any) -> None:
    """Average one or several quantities, with every method side by side.

    PATH is a YAML, CSV or TSV file, a folder, or - for standard input.
    """
    raise click.exceptions.Exit(_run(paths, fitting=False, **given))


@click.command("fit")
@shared.reading_options()
@_arguments(without=())
def fit(paths: tuple[str, ...], **given: Any) -> None:
    """Fit a model to measurements, with every method side by side.

    PATH is a YAML, CSV or TSV file, a folder, or - for standard input.
    """
    raise click.exceptions.Exit(_run(paths, fitting=True, **given))
