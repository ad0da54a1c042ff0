"""Files, folders and standard input → documents, one at a time."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from stavetool.errors import Diagnostic, InputError, Place, StaveError
from stavetool.read.fields import Reader
from stavetool.read.files import STDIN, File, read_file
from stavetool.read.functions import Model
from stavetool.read.nodes import parse_yaml, split_documents
from stavetool.read.sheets import delimited
from stavetool.read.yaml.document import Document, Overrides, read_document
from stavetool.read.yaml.foreign import refuse_foreign
from stavetool.read.yaml.repeats import summarised

YAML_SUFFIXES = (".yaml", ".yml")

Explain = Callable[[Exception, Place], StaveError]


def read_documents(
    paths: Iterable[str],
    model: Model | None = None,
    explain: Explain | None = None,
    columns: Mapping[str, str] | None = None,
) -> Iterator[Document]:
    """Every combination under `paths`, in order. A faulty one is yielded too, with its diagnostics.

    `explain` turns an unexpected exception into diagnostics, so that the other inputs are still read.
    """
    for path in paths:
        files = files_in(path) if path != STDIN and os.path.isdir(path) else [path]
        if not files:
            yield _refused(path, "the folder holds no YAML, CSV or TSV file; check the path")
        for file in files:
            yield from _documents(file, Overrides(model, columns), explain)


def files_in(folder: str) -> list[str]:
    """The inputs in a folder and below it, without hidden ones or those that another input includes."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [
            Path(parent, name)
            for name in names
            if not name.startswith((".", "~$"))
            and (
                name.lower().endswith(YAML_SUFFIXES) or delimited.belongs_in_batch(os.path.join(parent, name))
            )
        ]
    included = included_files(str(path) for path in found if path.suffix.lower() in YAML_SUFFIXES)
    return [str(path) for path in sorted(found) if os.path.realpath(path) not in included]


def included_files(paths: Iterable[str]) -> set[str]:
    """The real paths of the matrices, sheets and documents that these files name."""
    named: dict[str, set[str]] = defaultdict(set)
    for path in filter(os.path.isfile, paths):
        with suppress(Exception):  # reported when its turn comes
            if re.search(r"(file|include)['\"]?\s*:", read_file(path).text, re.IGNORECASE):
                for document in _documents(path, Overrides(), lambda error, place: StaveError()):
                    named[os.path.realpath(path)].update(map(os.path.realpath, document.included))
    # Files in a cycle stay in the batch, so that it is reported.
    return {other for path, others in named.items() for other in others if path not in named.get(other, ())}


def _refused(path: str, message: str) -> Document:
    return Document(path, diagnostics=(Diagnostic(message, Place(path)),))


def _sheet(file: File, given: Overrides) -> Document:
    reader = Reader(file.name)
    sheet = delimited.read_sheet(reader, file.text, columns=given.columns, predictors=given.names, bulk=True)
    if sheet.rows:
        return read_document(reader, file, sheet.root, frozenset(), given, sheet.bulk)
    return Document(file.name, diagnostics=summarised(reader.problems))


def _yaml(file: File, text: str, line: int, given: Overrides) -> Document | None:
    root, aliased = parse_yaml(text, file.name, line)
    return None if root is None else read_document(Reader(file.name), file, root, aliased, given)


def _failed(error: Exception, place: Place, explain: Explain | None) -> Document:
    if isinstance(error, InputError):
        return Document(place.path, diagnostics=error.diagnostics)
    if explain is None:
        raise error
    return Document(place.path, diagnostics=explain(error, place).diagnostics)


def _documents(path: str, given: Overrides, explain: Explain | None) -> Iterator[Document]:
    parts: list[tuple[int, Callable[[], Document | None]]]
    try:
        file = read_file(path)
        refuse_foreign(file)
        if delimited.is_sheet(file, picked=bool(given.columns)):
            parts = [(0, partial(_sheet, file, given))]
        else:
            parts = [(n, partial(_yaml, file, text, n, given)) for text, n in split_documents(file.text)]
    except Exception as error:
        yield _failed(error, Place(path), explain)
        return
    empty = True
    for line, read in parts:
        try:
            document = read()
        except Exception as error:
            document = _failed(error, Place(file.name, line, 1), explain)
        if document is not None:
            empty = False
            yield document
    if empty:
        yield _refused(file.name, "the file is empty; `stave example wmass` prints one to start from")
