"""Running one function over every combination under some paths."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TypeVar

from stavetool.cli.diagnostics import as_stave_error
from stavetool.cli.output import guard_outputs
from stavetool.cli.progress import ProgressBar
from stavetool.read import Document, read_documents
from stavetool.read.yaml.document import Overrides
from stavetool.studies.executor import ordered_map

T = TypeVar("T")


class Batch:
    def __init__(self, paths: tuple[str, ...], given: Overrides, outputs: list[str | None]) -> None:
        guard_outputs(outputs, paths)
        documents = read_documents(paths, given.model, as_stave_error, given.columns)
        first = list(islice(documents, 2))
        # What standard input includes is known only now that it has been read.
        self._documents = (_guarded(document, outputs) for document in chain(first, documents))
        self.several = len(first) > 1
        self.alone = not self.several and not os.path.isdir(paths[0])  # not a batch, not even one of one

    def map(
        self, function: Callable[[Document], T], bar: ProgressBar, jobs: int | None, scheduler: str | None
    ) -> Iterator[T]:
        if not (bar.visible and self.several):
            return ordered_map(function, self._documents, jobs=jobs, scheduler=scheduler)
        counted = list(self._documents)
        outcomes = ordered_map(function, counted, jobs=jobs, scheduler=scheduler)
        return bar.over(outcomes, len(counted), "combination")


def _guarded(document: Document, outputs: list[str | None]) -> Document:
    if document.included:
        guard_outputs(outputs, document.included)
    return document
