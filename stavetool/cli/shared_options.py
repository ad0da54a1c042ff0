"""The options that several commands take, as decorators."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from stavetool.errors import InputError
from stavetool.options import CHOICES, PARSERS, Options

F = TypeVar("F", bound=Callable[..., Any])

FORMATS = ("text", "json", "csv", "markdown", "latex", "html")

_SETTINGS = {
    "cl": ("LEVEL", "Confidence level: 0.95, 95% or 2sigma.  [default: 1sigma]"),
    "r": ("R", "Set r, the relative error on the error, on every source except stat."),
    "interval": ("", "How gvm and random calibrate their intervals.  [default: toys]"),
    "toys": ("N", "Pseudo-experiments to draw.  [default: as many as the precision needs]"),
    "seed": ("N", "Seed of the random numbers.  [default: 0]"),
    "criterion": ("", "How gmm chooses its number of components.  [default: both]"),
    "components": ("K", "Fix gmm's number of components."),
    "membership": ("", "Whether gmm assigns single measurements or whole groups.  [default: auto]"),
    "tolerance": ("T", "Take the chi2 interval from a rise of T²."),
    "asymmetric": ("", "Model of asymmetric errors.  [default: pdg]"),
    "tau": ("", "Estimator of the random-effects variance.  [default: reml]"),
    "exclude": ("NAME", "Leave out a measurement or a group. Repeatable."),
    "predict": ("X,...", "Give each method's curve and its uncertainty at these positions."),
}


def stacked(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """One decorator that applies these, listed in --help in this order."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def method_option(default: str = "chi2,pdg,gvm,gmm") -> Callable[[F], F]:
    """Passes `methods`, for `combiners.resolve`."""
    text = f"Repeatable or comma-separated; also random, bayes, all and plug-ins.  [default: {default}]"
    return click.option("-m", "--method", "methods", multiple=True, metavar="NAME", help=text)


def setting_options(*, without: tuple[str, ...] = ("predict",)) -> Callable[[F], F]:
    """Passes the fields of `Options` as text. Collect them in `**settings`, for `parse_settings`."""
    return stacked(
        *(
            click.option(
                f"--{name}",
                metavar=metavar or f"[{'|'.join(CHOICES[name])}]",
                multiple=name in ("exclude", "predict"),
                help=text,
            )
            for name, (metavar, text) in _SETTINGS.items()
            if name not in without
        )
    )


def parse_settings(settings: dict[str, Any]) -> Options:
    options, problems = Options(), []
    for name in PARSERS:
        try:
            options = options.parse({name: settings.get(name)})
        except InputError as error:
            problems.append(f"--{error.diagnostics[0].message}")
    if problems:
        raise InputError(*problems)
    return options


def output_option() -> Callable[[F], F]:
    """Passes `output`."""
    return click.option("-o", "--output", metavar="FILE", help="Write here, not to standard output.")


def format_option(formats: tuple[str, ...], text: str) -> Callable[[F], F]:
    """Passes `format`, which is None unless it was given."""
    return click.option("--format", type=click.Choice(formats, case_sensitive=False), help=text)


def report_options() -> Callable[[F], F]:
    """Passes `format`, `output`, `rounding` and `plot`."""
    return stacked(
        format_option(FORMATS, "[default: by the name given to -o, or else text]"),
        output_option(),
        click.option(
            "--round",
            "rounding",
            type=click.Choice(("default", "pdg"), case_sensitive=False),
            default="default",
            help="Two significant digits of the error, or the PDG's rule.",
        ),
        click.option("--plot", metavar="FILE", help="Also draw a figure: PNG, PDF or SVG."),
    )


def worker_options() -> Callable[[F], F]:
    """Passes `jobs` and `scheduler`, for `ordered_map`."""
    return stacked(
        click.option(
            "-j",
            "--jobs",
            type=click.IntRange(1, 1024),
            metavar="N",
            help="Local processes.  [default: every core, once the work proves long]",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    )


def model_option() -> Callable[[F], F]:
    """Passes `model`."""
    return click.option(
        "--model", metavar="EXPR", help="A formula in x, such as 'a + b*x', in place of the file's."
    )


def reading_options(*, models: bool = True) -> Callable[[F], F]:
    """Passes `model`, `function` and `columns`, for `loading.overrides`."""
    function = click.option(
        "--function", metavar="FILE.py:NAME", help="A Python function f(x, a, b) as the model."
    )
    columns = click.option(
        "--columns",
        metavar="KEY=COLUMN,...",
        multiple=True,
        help="Pick a sheet's columns by heading or number, as in x=z,value=mb,stat=5.",
    )
    return stacked(model_option(), function, columns) if models else columns
