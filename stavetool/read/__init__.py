"""YAML, CSV, HEPData and the PDG's database → Table, with a position in every diagnostic."""

import os

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.paths import read_documents
from stavetool.read.yaml.document import Document
from stavetool.table import Table

__all__ = ["Document", "load", "load_all", "read_documents"]


def load_all(path: str | os.PathLike[str], *, model: str | None = None) -> list[Table]:
    """Every combination in a file or a folder. Raises InputError with all that is wrong with any of them."""
    documents = list(read_documents([os.fspath(path)], model))
    if errors := [
        problem for each in documents for problem in each.diagnostics if problem.severity == "error"
    ]:
        raise InputError(*errors)
    return [document.table for document in documents if document.table is not None]


def load(path: str | os.PathLike[str], *, model: str | None = None) -> Table:
    """The one combination in a YAML, CSV or TSV file. `model` replaces the file's own."""
    tables = load_all(path, model=model)
    if len(tables) > 1:
        message = f"there are {len(tables)} combinations here, not one; use load_all, or split the file"
        raise InputError(Diagnostic(message, Place(os.fspath(path))))
    return tables[0]
