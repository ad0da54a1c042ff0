"""Files, folders and standard input → documents, one at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import delimited
from stavetool.read.document import Document, read_document
from stavetool.read.fields import Reader
from stavetool.read.files import STDIN, File, read_file
from stavetool.read.nodes import parse_yaml, split_documents

YAML_SUFFIXES = (".yaml", ".yml")


def read_documents(paths: Iterable[str], model: str | None = None) -> Iterator[Document]:
    """Every combination under `paths`, in order. A faulty one is yielded too, with its diagnostics."""
    for path in paths:
        files = files_in(path) if path != STDIN and os.path.isdir(path) else [path]
        if not files:
            yield _refused(path, "the folder holds no YAML, CSV or TSV file; check the path")
        for file in files:
            yield from _documents(file, model)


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
    included = set()
    for path in filter(os.path.isfile, paths):
        try:
            if re.search(r"file['\"]?\s*:", read_file(path).text, re.IGNORECASE):
                included |= {os.path.realpath(name) for each in _documents(path) for name in each.included}
        except InputError:
            continue  # reported when its turn comes
    return included


def _refused(path: str, message: str) -> Document:
    return Document(path, diagnostics=(Diagnostic(message, Place(path)),))


def _is_sheet(file: File) -> bool:
    name = file.name.lower()
    if name.endswith((*YAML_SUFFIXES, ".json", *delimited.SUFFIXES)):
        return name.endswith(delimited.SUFFIXES)
    is_yaml = re.search(r"measurements['\"]?\s*:\s*($|[\[{#&])", file.text, re.IGNORECASE | re.MULTILINE)
    return not is_yaml and delimited.find_header(file.text) is not None


def _documents(path: str, model: str | None = None) -> Iterator[Document]:
    try:
        file = read_file(path)
    except InputError as error:
        yield Document(path, diagnostics=error.diagnostics)
        return
    if _is_sheet(file):
        reader = Reader(file.name)
        sheet = delimited.read_sheet(reader, file.text)
        if sheet.rows:
            yield read_document(reader, file, sheet.root, frozenset(), model)
        else:
            yield Document(file.name, diagnostics=tuple(reader.problems))
        return
    empty = True
    for text, line in split_documents(file.text):
        try:
            root, aliased = parse_yaml(text, file.name, line)
        except InputError as error:
            yield Document(file.name, diagnostics=error.diagnostics)
        else:
            if root is None:
                continue
            yield read_document(Reader(file.name), file, root, aliased, model)
        empty = False
    if empty:
        yield _refused(file.name, "the file is empty; `stave example wmass` prints one to start from")
