"""`stave check`."""

from dataclasses import dataclass, replace
from typing import Any

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.batch import Batch
from stavetool.cli.combine import failures
from stavetool.cli.diagnostics import as_stave_error, exit_code, show
from stavetool.cli.loading import overrides
from stavetool.cli.output import emit
from stavetool.cli.progress import ProgressBar
from stavetool.combiners import resolve
from stavetool.errors import InputError
from stavetool.options import PARSERS, Options
from stavetool.read import Document, numbers
from stavetool.read.importers.writing import comment, listed
from stavetool.read.slips import likely_slips
from stavetool.report.checks import WRITERS
from stavetool.studies.analysis import analyse
from stavetool.studies.verify import Verdict, inconsistencies, pins, verify
from stavetool.table import Table

_FORMAT_OF = {"json": "json", "jsonl": "json", "xml": "junit"}


@dataclass(frozen=True)
class Check:
    methods: tuple[str, ...]
    options: Options
    min_p: float | None
    max_pull: float | None
    strict: bool
    pin_with: dict[str, Any] | None  # the options as typed, if results are to be pinned

    def __call__(self, document: Document) -> Verdict:
        table = document.table
        verdict = Verdict(document.path, document.title, table.place.line if table and table.place else 0)
        verdict.add(2 if table is None else self.strict, *document.diagnostics)
        if table is not None:
            try:
                self._examine(table, verdict)
            except Exception as caught:
                error = as_stave_error(caught, table.place)
                verdict.add(exit_code(error), *error.diagnostics)
        verdict.diagnostics = list(dict.fromkeys(verdict.diagnostics))
        return verdict

    def _examine(self, table: Table, verdict: Verdict) -> None:
        verdict.add(self.strict, *likely_slips(self.options.apply(table)))
        if self.pin_with is None:
            verify(table, self.options, verdict)
        if self.pin_with is not None or self.min_p is not None or self.max_pull is not None:
            analysis = analyse(table, self.methods, self.options)
            verdict.add(1, *failures(analysis), *inconsistencies(analysis, self.min_p, self.max_pull))
            verdict.pins = [] if self.pin_with is None else list(pins(analysis, self.pin_with))


def _threshold(option: str, text: str | None, most: float, example: str) -> float | None:
    try:
        if text is None or 0 < numbers.fraction(text) < most:
            return None if text is None else numbers.fraction(text)
    except ValueError:
        pass
    raise InputError(f"{option}: {text!r} is out of range or not a number; write, say, {example}")


def _pinned(verdicts: list[Verdict], several: bool) -> str:
    blocks = (
        (comment(f"{verdict.file}:{verdict.line} {verdict.title}") if several else "")
        + listed("expect", verdict.pins)
        for verdict in verdicts
        if verdict.pins
    )
    return "---\n".join(blocks)


@click.command("check")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--min-p", metavar="P", help="Fail if a goodness-of-fit p-value is below this.")
@click.option("--max-pull", metavar="Z", help="Fail if a measurement's pull is beyond this.")
@click.option("--strict", is_flag=True, help="Fail on warnings.")
@click.option("--pin", is_flag=True, help="Print an expect block for today's results, in place of verifying.")
@shared.format_option(tuple(WRITERS), "[default: by the name given to -o, or else text]")
@shared.output_option()
@shared.method_option("chi2 for --min-p; chi2,pdg,gvm,gmm for --pin")
@shared.reading_options()
@shared.setting_options()
@shared.worker_options()
def command(
    paths: tuple[str, ...],
    *,
    min_p: str | None,
    max_pull: str | None,
    strict: bool,
    pin: bool,
    format: str | None,
    output: str | None,
    methods: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Validate inputs, warn of likely slips, and verify expect blocks.

    PATH is a YAML, CSV or TSV file, a folder, or - for standard input.
    """
    if pin and format not in (None, "text"):
        raise InputError("--pin prints YAML; leave out --format")
    format = format or _FORMAT_OF.get((output or "").lower().rpartition(".")[2], "text")
    options = shared.parse_settings(settings)
    typed = {
        name: list(text) if isinstance(text, tuple) else text
        for name, text in settings.items()
        if text and name in PARSERS
    }
    thresholds = (
        _threshold("--min-p", min_p, 1, "0.01"),
        _threshold("--max-pull", max_pull, float("inf"), "3"),
    )
    methods = resolve(methods if methods or pin else ["chi2"])
    batch = Batch(paths, overrides(settings), [output])
    verdicts = []
    with ProgressBar() as bar:
        options = options if batch.several else replace(options, progress=bar)
        check = Check(methods, options, *thresholds, strict, typed if pin else None)
        for verdict in batch.map(check, bar, jobs, scheduler):
            verdicts.append(verdict)
            if format != "github" or output:
                show(verdict.diagnostics)
    if report := _pinned(verdicts, batch.several) if pin else WRITERS[format](verdicts):
        emit(report, output)
    raise click.exceptions.Exit(int(max(verdict.status for verdict in verdicts)))
