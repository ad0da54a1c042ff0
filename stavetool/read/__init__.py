"""YAML, CSV, HEPData and the PDG's database → Table, with a position in every diagnostic."""

import os
from collections.abc import Mapping

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.functions import Model
from stavetool.read.paths import read_documents
from stavetool.read.yaml.document import Document
from stavetool.table import Table

__all__ = ["Document", "load", "load_all", "read_documents"]


def load_all(
    path: str | os.PathLike[str],
    *,
    model: Model | None = None,
    columns: Mapping[str, str | int] | None = None,
) -> list[Table]:
    """Every combination in a file or a folder, with `model` and `columns` as for `load`.

    Raises InputError with all that is wrong with any of them.

        results = [combine(table) for table in load_all("inputs/")]
    """
    picked = {key: str(heading) for key, heading in columns.items()} if columns else None
    documents = list(read_documents([os.fspath(path)], model, columns=picked))
    if errors := [
        problem for each in documents for problem in each.diagnostics if problem.severity == "error"
    ]:
        raise InputError(*errors)
    return [document.table for document in documents if document.table is not None]


def load(
    path: str | os.PathLike[str],
    *,
    model: Model | None = None,
    columns: Mapping[str, str | int] | None = None,
) -> Table:
    """The one combination in a YAML file or a sheet. Raises InputError with all that is wrong with it.

    `model` is a formula or a function, in place of the file's own; the file's `parameters` apply to it.
    `columns` picks a sheet's columns by heading or number, and ignores the rest.

        table = load("supernovae.dat", model="a + b*log(x)", columns={"x": "z", "value": "mb", "stat": 5})
    """
    tables = load_all(path, model=model, columns=columns)
    if len(tables) > 1:
        message = f"there are {len(tables)} combinations here, not one; use load_all, or split the file"
        raise InputError(Diagnostic(message, Place(os.fspath(path))))
    return tables[0]
