"""Files, folders and standard input → documents, one at a time."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from stavetool.errors import Diagnostic, InputError, Place, StaveError
from stavetool.read.fields import Reader
from stavetool.read.files import STDIN, File, read_file
from stavetool.read.nodes import parse_yaml, split_documents
from stavetool.read.sheets import delimited
from stavetool.read.sheets.headings import find_header
from stavetool.read.yaml.document import Document, read_document

YAML_SUFFIXES = (".yaml", ".yml")

Explain = Callable[[Exception, Place], StaveError]


def read_documents(
    paths: Iterable[str], model: str | None = None, explain: Explain | None = None
) -> Iterator[Document]:
    """Every combination under `paths`, in order. A faulty one is yielded too, with its diagnostics.

    `explain` turns an unexpected exception into diagnostics, so that the other inputs are still read.
    """
    for path in paths:
        files = files_in(path) if path != STDIN and os.path.isdir(path) else [path]
        if not files:
            yield _refused(path, "the folder holds no YAML, CSV or TSV file; check the path")
        for file in files:
            yield from _documents(file, model, explain)


def files_in(folder: str) -> list[str]:
    """The inputs in a folder and below it, without hidden ones or those that another input includes."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [
            Path(parent, name)
            for name in names
            if name.lower().endswith(YAML_SUFFIXES + delimited.SUFFIXES) and not name.startswith((".", "~$"))
        ]
    included = included_files(str(path) for path in found if path.suffix.lower() in YAML_SUFFIXES)
    return [str(path) for path in sorted(found) if os.path.realpath(path) not in included]


def included_files(paths: Iterable[str]) -> set[str]:
    """The real paths of the matrices and sheets that these files name."""
    included: set[str] = set()
    for path in filter(os.path.isfile, paths):
        with suppress(Exception):  # reported when its turn comes
            if re.search(r"file['\"]?\s*:", read_file(path).text, re.IGNORECASE):
                for document in _documents(path, None, lambda error, place: StaveError()):
                    included.update(map(os.path.realpath, document.included))
    return included


def _refused(path: str, message: str) -> Document:
    return Document(path, diagnostics=(Diagnostic(message, Place(path)),))


def _is_sheet(file: File) -> bool:
    name = file.name.lower()
    if name.endswith((*YAML_SUFFIXES, ".json", *delimited.SUFFIXES)):
        return name.endswith(delimited.SUFFIXES)
    is_yaml = re.search(r"measurements['\"]?\s*:\s*($|[\[{#&])", file.text, re.IGNORECASE | re.MULTILINE)
    return not is_yaml and find_header(file.text) is not None


def _sheet(file: File, model: str | None) -> Document:
    reader = Reader(file.name)
    sheet = delimited.read_sheet(reader, file.text)
    if sheet.rows:
        return read_document(reader, file, sheet.root, frozenset(), model)
    return Document(file.name, diagnostics=tuple(reader.problems))


def _yaml(file: File, text: str, line: int, model: str | None) -> Document | None:
    root, aliased = parse_yaml(text, file.name, line)
    return None if root is None else read_document(Reader(file.name), file, root, aliased, model)


def _failed(error: Exception, place: Place, explain: Explain | None) -> Document:
    if isinstance(error, InputError):
        return Document(place.path, diagnostics=error.diagnostics)
    if explain is None:
        raise error
    return Document(place.path, diagnostics=explain(error, place).diagnostics)


def _documents(path: str, model: str | None, explain: Explain | None) -> Iterator[Document]:
    parts: list[tuple[int, Callable[[], Document | None]]]
    try:
        file = read_file(path)
        if _is_sheet(file):
            parts = [(0, partial(_sheet, file, model))]
        else:
            parts = [(n, partial(_yaml, file, text, n, model)) for text, n in split_documents(file.text)]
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
