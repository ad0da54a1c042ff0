"""The options that steer reading, and reading for the commands that take one combination."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from stavetool.cli.diagnostics import show
from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import read_documents
from stavetool.read.functions import FileFunction
from stavetool.read.yaml.document import Overrides
from stavetool.table import Table


def overrides(given: Mapping[str, Any]) -> Overrides:
    """From the options of `shared_options.reading_options`."""
    model, function = given.get("model"), given.get("function")
    if model is not None and function is not None:
        raise InputError("--model and --function both give the model; keep one")
    columns: dict[str, str] = {}
    # A comma with no = after it is part of a heading.
    for entry in (part for text in given["columns"] for part in re.split(r",(?=[^,=]*=)", text.rstrip(", "))):
        key, _, heading = map(str.strip, entry.partition("="))
        if not key or not heading:
            raise InputError(f"--columns: {entry!r} is not KEY=COLUMN; write, say, x=z,value=mb,stat=5")
        if key in columns:
            raise InputError(f"--columns: {key!r} is given twice; keep one")
        columns[key] = heading
    return Overrides(model if function is None else FileFunction(function), columns or None)


def load_one(path: str, given: Overrides) -> Table:
    """The one table at `path`. Its warnings are shown."""
    document, *others = islice(read_documents([path], given.model, columns=given.columns), 2)
    if others:
        message = "this holds several combinations, and the command takes one; put it in a file of its own"
        raise InputError(Diagnostic(message, Place(path)))
    if document.table is None:
        raise InputError(*document.diagnostics)
    show(document.diagnostics)
    return document.table
