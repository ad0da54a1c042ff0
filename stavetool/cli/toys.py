"""`stave toys`."""

from dataclasses import replace
from typing import Any

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.loading import load_one, overrides
from stavetool.cli.output import choose_format, emit, guard_outputs, plot_suffix, screen
from stavetool.cli.progress import ProgressBar
from stavetool.cli.recording import with_arguments
from stavetool.combiners import resolve
from stavetool.errors import InputError
from stavetool.plot import save_toy_study
from stavetool.report import render_study
from stavetool.studies.tail_count import count_p_value
from stavetool.studies.toy_study import INNER_TOYS, TRUTHS, toy_study


@click.command("toys")
@click.argument("path")
@click.option("--toys", metavar="N", help="Pseudo-experiments.  [default: 1000; with --p-value, 1e6]")
@click.option(
    "--truth",
    type=click.Choice(TRUTHS, case_sensitive=False),
    help="Errors as quoted or uncertain by r, or an input shifted.  [default: uncertain if there is an r]",
)
@click.option(
    "--shift",
    type=click.FloatRange(-1e9, 1e9),
    metavar="SIGMAS",
    help="Shift one input by so many of its errors.",
)
@click.option(
    "--shifted", metavar="NAME", help="The measurement or group to shift.  [default: the most precise input]"
)
@click.option(
    "--p-value", is_flag=True, help="Count the goodness-of-fit p-value of the file's own data instead."
)
@click.option(
    "--inner-toys",
    type=click.IntRange(100),
    default=INNER_TOYS,
    metavar="N",
    help=f"Toys that calibrate gvm within each pseudo-experiment.  [default: {INNER_TOYS}]",
)
@shared.reading_options()
@shared.method_option()
@shared.setting_options(without=("toys", "predict"))
@shared.report_options()
@shared.worker_options()
def command(path: str, **given: Any) -> None:
    """Find out which method can be trusted on data like these, from pseudo-experiments.

    \b
    stave toys wmass.yaml --plot coverage.png
    stave toys wmass.yaml --shift 4 --shifted CDF-II
    stave toys g2.yaml --p-value --toys 1e8
    """
    output, plot = given["output"], given["plot"]
    design = {name: given[name] for name in ("truth", "shift", "shifted")}
    if given["p_value"] and (plot or any(setting is not None for setting in design.values())):
        raise InputError("--p-value counts toys at the best fit, so it takes no --truth, --shift or --plot")
    if given["p_value"] and given["methods"] and resolve(given["methods"]) != ("gvm",):
        raise InputError("--p-value counts the gvm statistic, which is χ² with --r 0; leave out --method")
    options, format = shared.parse_settings(given), choose_format(given["format"], output)
    suffix = plot_suffix(plot) if plot else ""
    guard_outputs([output, plot], [path])
    table, workers = load_one(path, overrides(given)), {name: given[name] for name in ("jobs", "scheduler")}
    with ProgressBar() as bar:
        options = replace(options, progress=bar)
        if given["p_value"]:
            study = count_p_value(table, options, **workers)
        else:
            study = toy_study(
                table, resolve(given["methods"]), options, inner_toys=given["inner_toys"], **design, **workers
            )
    if plot:
        emit(save_toy_study(study, suffix), plot)
    figures = [save_toy_study(study, "svg").decode()] if format == "html" and not given["p_value"] else []
    study = with_arguments(study)
    emit(render_study(study, format, rounding=given["rounding"], figures=figures, **screen(output)), output)
