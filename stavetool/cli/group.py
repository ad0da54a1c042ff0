"""The table of commands, and the one place where errors become exit codes."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from stavetool.cli.diagnostics import as_stave_error, exit_code, show
from stavetool.version import __version__

# The summaries are here so that --help loads no command.
COMMANDS = {
    "combine": ("combine:command", "Average measurements, with every method side by side."),
    "fit": ("combine:fit", "Fit a model to measurements, with the same methods."),
    "check": ("check:command", "Validate inputs and verify their expect blocks."),
    "scan": ("scan:command", "Show results against r, a correlation or an error."),
    "toys": ("toys:command", "Measure coverage and bias with pseudo-experiments."),
    "import": ("importing:command", "Write a stave file from the PDG's database or HEPData."),
    "methods": ("methods:command", "List the combiners."),
    "example": ("example:command", "Print an example input."),
    "schema": ("schema:command", "Print the JSON Schema of the input."),
}
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


class _Stave(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            mend = f"; try `stave combine {cmd_name}`" if os.path.exists(cmd_name) else ""
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}{mend or '; use one of ' + ', '.join(COMMANDS)}.")
        module, name = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"stavetool.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush complains
            ctx.exit(PIPE_CLOSED)
        except Exception as caught:
            error = as_stave_error(caught)
            show(error.diagnostics)
            ctx.exit(exit_code(error))


@click.group(cls=_Stave, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "--version", prog_name="stave", message="%(prog)s %(version)s")
def stave() -> None:
    """Combine measurements, above all those that disagree.

    \b
    To start: stave example wmass > wmass.yaml && stave combine wmass.yaml
    Exit 0: fine. Exit 1: a check failed or a fit did not converge. Exit 2: bad input or usage.
    """
