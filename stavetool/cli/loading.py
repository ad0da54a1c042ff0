"""Reading, for the commands that take one combination."""

from itertools import islice

from stavetool.cli.diagnostics import show
from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import read_documents
from stavetool.table import Table


def load_one(path: str, model: str | None = None) -> Table:
    """The one table at `path`. Its warnings are shown."""
    document, *others = islice(read_documents([path], model), 2)
    if others:
        message = "this holds several combinations, and the command takes one; put it in a file of its own"
        raise InputError(Diagnostic(message, Place(path)))
    if document.table is None:
        raise InputError(*document.diagnostics)
    show(document.diagnostics)
    return document.table
