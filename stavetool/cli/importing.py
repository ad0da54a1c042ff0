"""`stave import`."""

import click

from stavetool.cli import shared_options as shared
from stavetool.cli.diagnostics import show
from stavetool.cli.output import emit, guard_outputs
from stavetool.errors import Diagnostic


@click.group("import")
def command() -> None:
    """Write a stave file from the PDG's database, HEPData, Convino or gvm-combinations."""


def _write(output: str | None, text: str, warnings: list[Diagnostic], inputs: list[str]) -> None:
    """Which files are inputs is known only once they are read, as one can name others."""
    guard_outputs([output], inputs)
    show(warnings)
    emit(text, output)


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
            _write(output, *database.stave_file(words[0], column), [])
        else:
            emit(database.search(" ".join(words)))


@command.command("hepdata")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--table",
    multiple=True,
    metavar="[FILE:]NAME",
    help="A table of a record, by name or number. Repeatable.",
)
@click.option(
    "--column", multiple=True, metavar="NAME", help="A dependent variable's name or number. Repeatable."
)
@click.option("--rows", "--row", multiple=True, metavar="1,3-5", help="The rows to take, counted from 1.")
@click.option("--x", metavar="NAME", help="The independent variable to use as x, by name or number.")
@click.option("--average", is_flag=True, help="Write rows for an average, without x.")
@click.option(
    "--correlation",
    metavar="C",
    help="none, full, group or a number, for every named source whose label does not give one.",
)
@shared.model_option()
@shared.output_option()
def from_hepdata(
    files: tuple[str, ...],
    *,
    table: tuple[str, ...],
    column: tuple[str, ...],
    rows: tuple[str, ...],
    x: str | None,
    average: bool,
    correlation: str | None,
    model: str | None,
    output: str | None,
) -> None:
    """Points for a fit, or rows for an average, from HEPData's tables and their matrices.

    A FILE is a table in YAML, or a record: its zip, its folder or its submission.yaml.
    """
    from stavetool.read.importers.hepdata import stave_file
    from stavetool.read.importers.hepdata_selection import Selection

    selection = Selection(table, column, ",".join(rows), x, average, model, correlation)
    _write(output, *stave_file(files, selection))


@command.command("convino")
@click.argument("config")
@shared.output_option()
def from_convino(config: str, output: str | None) -> None:
    """The combination that a Convino configuration and its measurement files describe."""
    from stavetool.read.importers.convino import stave_file

    _write(output, *stave_file(config))


@command.command("gvm")
@click.argument("file")
@shared.output_option()
def from_gvm(file: str, output: str | None) -> None:
    """The combination in an input file of gvm-combinations."""
    from stavetool.read.importers.gvm import stave_file

    _write(output, *stave_file(file))
