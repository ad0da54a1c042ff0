"""`stave schema`."""

import json

import click

from stavetool.cli.output import emit
from stavetool.read.yaml.schema import input_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the input, for editors."""
    emit(json.dumps(input_schema(), indent=2) + "\n")
