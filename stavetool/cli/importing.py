"""`stave import`."""

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.diagnostics import show
from stavetool.cli.output import emit, guard_outputs


@click.group("import")
def command() -> None:
    """Write a stave file from the PDG's database or a HEPData table."""


@command.command("pdg")
@click.argument("words", metavar="ID", nargs=-1, required=True)
@click.option("--column", metavar="NAME", help="Which column, where the listing has several.")
@shared.output_option()
def from_pdg(words: tuple[str, ...], column: str | None, output: str | None) -> None:
    """The measurements behind a PDG identifier such as S010M. Other words list the quantities that match."""
    from stavetool.read.importers.pdg import Database

    guard_outputs([output], [])
    with Database() as database:
        if len(words) == 1 and database.has(words[0]):
            text, warnings = database.stave_file(words[0], column)
            show(warnings)
            emit(text, output)
        else:
            emit(database.search(" ".join(words)))


@command.command("hepdata")
@click.argument("file")
@click.option("--table", metavar="NAME", help="A table's name or number, where the file has several.")
@click.option(
    "--column", multiple=True, metavar="NAME", help="A dependent variable's name or number. Repeatable."
)
@click.option("--rows", "--row", multiple=True, metavar="1,3-5", help="The rows to take, counted from 1.")
@click.option("--x", metavar="NAME", help="The independent variable to use as x, by name or number.")
@click.option("--average", is_flag=True, help="Write rows for an average, without x.")
@shared.model_option()
@shared.output_option()
def from_hepdata(
    file: str,
    *,
    table: str | None,
    column: tuple[str, ...],
    rows: tuple[str, ...],
    x: str | None,
    average: bool,
    model: str | None,
    output: str | None,
) -> None:
    """Points for a fit, or rows for an average, from a table in HEPData's YAML format."""
    from stavetool.read.importers.hepdata import Selection, stave_file

    guard_outputs([output], [file])
    text, warnings = stave_file(file, Selection(table, column, ",".join(rows), x, average, model))
    show(warnings)
    emit(text, output)
