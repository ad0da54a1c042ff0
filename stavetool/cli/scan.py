"""`stave scan`."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.loading import load_one, overrides
from stavetool.cli.output import choose_format, emit, guard_outputs, plot_suffix, screen
from stavetool.cli.progress import ProgressBar
from stavetool.cli.recording import with_arguments
from stavetool.combiners import resolve
from stavetool.errors import InputError
from stavetool.options import PARSERS, parse_r
from stavetool.plot import save_scan
from stavetool.report import render_study
from stavetool.studies.knobs import between_groups_knob, correlation_knob, error_knob, r_knob
from stavetool.studies.scan import scan

STEPS = 11
MOST_STEPS = 1_000


def _spaced(start: float, stop: float, steps: int) -> list[float]:
    """Stepped in decimal, so that 0.3 is the 0.3 that a user would type."""
    first, last = Decimal(repr(start)), Decimal(repr(stop))
    return [float(f"{first + (last - first) * step / (steps - 1):.10g}") for step in range(steps)]


def _settings(option: str, text: str, steps: int | None, number: Callable[[str], float]) -> list[float]:
    """From `A:B`, `A:B:N` or `A,B,C`."""
    try:
        if ":" not in text:
            if steps:
                raise ValueError("--steps divides a range; write A:B, or leave it out")
            return sorted({number(part) for part in text.split(",")})
        start, stop, *rest = text.split(":")
        if rest and (
            steps or len(rest) > 1 or not rest[0].isdecimal() or not 2 <= int(rest[0]) <= MOST_STEPS
        ):
            raise ValueError(
                f"write A:B, with the number of points (2 to {MOST_STEPS:,}) as A:B:N or in --steps"
            )
        return sorted(set(_spaced(number(start), number(stop), int(rest[0]) if rest else steps or STEPS)))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def _number(text: str) -> float:
    return float(PARSERS["predict"](text)[0])


@click.command("scan")
@click.argument("path")
@click.option(
    "--r", "r", metavar="A:B", help="Scan r. With --correlation or --error, one r to hold.  [default: 0:1]"
)
@click.option("--source", metavar="NAME", help="Scan the r of this source only.")
@click.option(
    "--correlation", metavar="SOURCE", help="Scan this source's correlation, by default from 0 to 1."
)
@click.option("--between-groups", is_flag=True, help="With --correlation, leave those within a group alone.")
@click.option("--error", metavar="NAME", help="Scan this measurement's total error, in the file's unit.")
@click.option("--range", "span", metavar="A:B", help="The values to scan: A:B, A:B:N or a list A,B,C.")
@click.option("--steps", type=click.IntRange(2, MOST_STEPS), metavar="N", help=f"Points.  [default: {STEPS}]")
@shared.reading_options()
@shared.method_option()
@shared.setting_options(without=("r", "predict"))
@shared.report_options()
@shared.worker_options()
def command(path: str, **given: Any) -> None:
    """Show how the results move with r, with a source's correlation, or with a measurement's error.

    \b
    stave scan g2.yaml --r 0:0.6
    stave scan top.yaml --correlation JES --range 0:1
    stave scan top.yaml --correlation JES --between-groups
    stave scan wmass.yaml --error CDF-II --range 0.01:0.03 --plot scan.png
    """
    r, source, correlation, error, span, steps, output, plot = (
        given[name] for name in ("r", "source", "correlation", "error", "span", "steps", "output", "plot")
    )
    against_r, r_varies = correlation is None and error is None, r is not None and (":" in r or "," in r)
    if (correlation is not None) + (error is not None) + (r_varies or source is not None) > 1:
        raise InputError(
            "a scan varies one thing; give one of --r A:B (with --source), --correlation and --error"
        )
    if given["between_groups"] and correlation is None:
        raise InputError("--between-groups narrows a scan of a correlation; add --correlation SOURCE")
    if against_r and r is not None and span is not None:
        raise InputError("--r and --range both give the values to scan; keep one")
    options = shared.parse_settings(given | {"r": None if against_r else r})
    format, methods = choose_format(given["format"], output), resolve(given["methods"])
    suffix = plot_suffix(plot) if plot else ""
    guard_outputs([output, plot], [path])
    table = load_one(path, overrides(given))
    applied = options.apply(table)
    if against_r:
        knob = r_knob(applied, source)
    elif correlation is None:
        knob = error_knob(applied, error)
    else:
        knob = (between_groups_knob if given["between_groups"] else correlation_knob)(applied, correlation)
    if against_r and r is not None:
        settings = _settings("--r", r, steps, parse_r)
    elif span is not None:
        settings = _settings("--range", span, steps, parse_r if against_r else _number)
    else:
        settings = _spaced(knob.settings[0], knob.settings[-1], steps) if steps else list(knob.settings)
    with ProgressBar() as bar:
        options = replace(options, progress=bar)
        study = scan(
            table, knob, settings, methods, options, jobs=given["jobs"], scheduler=given["scheduler"]
        )
    if plot:
        emit(save_scan(study, suffix), plot)
    figures = [save_scan(study, "svg").decode()] if format == "html" else []
    study = with_arguments(study)
    emit(render_study(study, format, rounding=given["rounding"], figures=figures, **screen(output)), output)
    raise click.exceptions.Exit(0 if study.settings["converged"] else 1)
