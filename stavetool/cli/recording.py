"""The options of a scan or a toy study, kept for its report."""

from dataclasses import replace

import click

from stavetool.report.provenance import as_arguments
from stavetool.study import Study

_LEAVE_THE_NUMBERS = ("path", "format", "output", "rounding", "plot", "jobs", "scheduler")


def with_arguments(study: Study) -> Study:
    """The study with the options that the running command was given."""
    context = click.get_current_context()
    typed = {
        max(option.opts, key=len).removeprefix("--"): context.params[option.name]
        for option in context.command.params
        if option.name
        and option.name not in _LEAVE_THE_NUMBERS
        and context.get_parameter_source(option.name) is click.core.ParameterSource.COMMANDLINE
    }
    return replace(study, settings={**study.settings, "arguments": as_arguments(typed)})
