"""`stave methods`."""

import textwrap

import click

from stavetool.cli.output import emit
from stavetool.combiners import DEFAULT_METHODS, available
from stavetool.notation import printable


@click.command("methods")
def command() -> None:
    """List the combiners, with those that other packages add."""
    combiners = available()
    indent = " " * (max(len(combiner.name) for combiner in combiners) + 2)
    for combiner in combiners:
        default = " (default)" if combiner.name in DEFAULT_METHODS else ""
        lead = combiner.name.ljust(len(indent))
        for paragraph in (combiner.summary + default, *combiner.citations):
            emit(
                textwrap.fill(printable(paragraph) or "-", 80, initial_indent=lead, subsequent_indent=indent)
                + "\n"
            )
            lead = indent
