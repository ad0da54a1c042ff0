"""What a reader needs to make the same numbers again."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import fields

from stavetool.combiners import DEFAULT_METHODS
from stavetool.options import Options
from stavetool.report.document import Sentences
from stavetool.results import Analysis
from stavetool.study import Study
from stavetool.version import __version__


def as_arguments(settings: Mapping[str, object]) -> list[str]:
    """The command's words for these options. A tuple repeats its option, and True is a flag."""
    words = []
    for name, given in settings.items():
        for item in given if isinstance(given, tuple) else [given]:
            if item is not None and item is not False:
                words += [f"--{name}", *([] if item is True else [str(item)])]
    return words


def _changed(options: Options) -> list[str]:
    settings = {option.name: getattr(options, option.name) for option in fields(options) if option.compare}
    return as_arguments({name: given for name, given in settings.items() if given != getattr(Options, name)})


def arguments_of(run: Analysis | Study) -> list[str]:
    """Those that differ from the defaults and change the numbers."""
    if isinstance(run, Study):
        return [*run.settings.get("arguments", _changed(run.options))]
    methods = [*run.results, *run.failures]
    usual = set(methods) == set(DEFAULT_METHODS) and [*run.results] == [
        name for name in DEFAULT_METHODS if name in run.results
    ]
    return [*run.table.read_with, *([] if usual else ["--method", ",".join(methods)]), *_changed(run.options)]


def provenance(file: str, digest: str, seed: int, arguments: Iterable[str], rounding: str) -> Sentences:
    typed = shlex.join([*arguments, *(["--round", rounding] * (rounding != "default"))])
    lines = [
        f"Made by stave {__version__} with seed {seed}.",
        f"Options: {typed or 'the defaults'}",
        file and f"Input: {file}",
        digest and f"SHA-256 of the input: {digest}",
    ]
    return Sentences([line for line in lines if line], "Provenance")
