"""A document and the files that it includes → their keys, and one list of rows."""

import os
import re
from collections.abc import Iterator, Set
from collections.abc import Mapping as Columns
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from stavetool.errors import InputError
from stavetool.read.fields import Entries, Reader
from stavetool.read.files import File
from stavetool.read.nodes import MAX_DEPTH, Mapping, Node, Scalar, Sequence, parse_yaml, split_documents
from stavetool.read.numbers import shown
from stavetool.read.sheets import delimited
from stavetool.read.sheets.bulk import Bulk
from stavetool.read.yaml.foreign import refuse_foreign
from stavetool.read.yaml.rows import Rows
from stavetool.table import MAX_MEASUREMENTS, Indices, suggestion

KEYS: tuple[str, ...] = ("title", "unit", "r", "reference", "sources", "model", "parameters", "measurements")
KEYS += ("expect", "derived", "relations", "include", "groups", "source_correlations", "plot")


@dataclass(eq=False)
class Part:
    """One file. What it declares applies to its own rows and to those of the files that it includes."""

    reader: Reader
    root: Node
    fields: dict[str, Node]
    bulk: tuple[Bulk, ...] = ()  # if it is a sheet
    unit: str = ""
    children: list["Part"] = field(default_factory=list)
    start: int = 0
    stop: int = 0

    @property
    def scope(self) -> Indices:
        return np.arange(self.start, self.stop)

    def among(self, rows: Indices) -> Indices:
        return rows[rows.searchsorted(self.start) : rows.searchsorted(self.stop)]

    def walk(self) -> Iterator["Part"]:
        """Each file before those that it includes, as its word counts for more."""
        yield self
        for child in self.children:
            yield from child.walk()


def part_of(reader: Reader, root: Node, aliased: Set[Node], bulk: tuple[Bulk, ...] = ()) -> Part | None:
    if not isinstance(root, Mapping):
        mend = "put a list under `measurements:`, as `stave example` shows"
        reader.error(root, f"this is not a stave file; {mend}")
        return None
    fields = reader.known(_without_templates(reader.entries(root, "a document"), aliased), KEYS)
    return Part(reader, root, fields, bulk, reader.text(fields.get("unit")))


def _without_templates(entries: Entries, aliased: Set[Node]) -> Entries:
    """Drop the keys that are only there to hold anchors, unless they look like misspellings."""

    def is_template(name: str, node: Node) -> bool:
        inside = [node] if isinstance(node, Scalar) else [node, *node.items]
        return name not in KEYS and not aliased.isdisjoint(inside) and not suggestion(name[:40], KEYS)

    return {name: entry for name, entry in entries.items() if not is_template(name, entry[1])}


def words_in(node: Node | None) -> set[str]:
    """Every name that a formula, or a mapping of formulas, might use."""
    if isinstance(node, Mapping):
        keys = {key.text.strip() for key, _ in node.pairs() if isinstance(key, Scalar)}
        return set[str]().union(*map(words_in, node.items[1::2])) - keys
    return set(re.findall(r"[^\W\d][^\W⁰¹²³⁴⁵⁶⁷⁸⁹]*", node.text)) if isinstance(node, Scalar) else set()


@dataclass(frozen=True)
class Outer:
    """What a file takes from those that include it."""

    names: Set[str]  # in formulas, which tell a sheet's predictors from unknown columns
    unit: str = ""
    r: float = 0.0
    group: str = ""
    paths: tuple[str, ...] = ()


class Gatherer:
    """Reads the rows of a file and of all that it includes, in the order in which they are typed."""

    def __init__(self, reader: Reader, columns: Columns[str, str] | None) -> None:
        self.rows, self.columns = Rows(reader), columns
        self.complete = True
        self._seen: set[str] = set()
        self._groups: set[str] = set()

    def gather(self, part: Part, outer: Outer) -> None:
        reader, fields = part.reader, part.fields
        r = reader.r(fields.get("r"))
        names = outer.names | words_in(fields.get("model")) | words_in(fields.get("derived"))
        paths = (*outer.paths, os.path.realpath(reader.path)) if "include" in fields else ()
        own = Outer(names, part.unit or outer.unit, outer.r if r is None else r, outer.group, paths)
        part.start = len(self.rows)
        for key, node in fields.items():
            if key == "measurements":
                self._measurements(part, node, own)
            elif key == "include":
                self._include(part, [node] if isinstance(node, Scalar) else reader.items(node, key), own)
        part.stop = len(self.rows)
        if part.start == part.stop:
            self.complete = False
            if not reader.failed:
                reader.error(fields.get("include", part.root), _NO_ROWS)
        elif part.stop > MAX_MEASUREMENTS and self.complete:
            self.complete = False
            reader.error(part.root, f"together these files are over the limit of {MAX_MEASUREMENTS:,} rows")

    def _measurements(self, part: Part, node: Node, own: Outer) -> None:
        reader, bulk = part.reader, part.bulk
        nodes = node.items if isinstance(node, Sequence) else []
        if isinstance(node, Mapping) and "file" in reader.entries(node, "measurements"):
            fields = reader.fields(node, "measurements", ("file", "columns"))
            if included := reader.include(fields.get("file") or node):
                file, inner = included
                picked = reader.entries(fields.get("columns"), "columns", str.strip)
                columns = {key: reader.text(heading) for key, (_, heading) in picked.items()} or self.columns
                sheet = delimited.read_sheet(
                    inner, file.text, declares=False, columns=columns, predictors=own.names, bulk=True
                )
                if part.unit and sheet.unit not in ("", part.unit):
                    cause = f"the sheet is in {shown(sheet.unit)}, and units are never converted"
                    reader.warn(part.fields["unit"], f"{cause}; convert its numbers, or give its unit here")
                reader, nodes, bulk = inner, sheet.rows, sheet.bulk
            self.complete &= bool(nodes)
        elif not nodes and not (isinstance(node, Sequence) and "include" in part.fields):
            reader.error(node, _NO_ROWS)
            self.complete = False
        self.rows.read(reader, nodes, bulk, unit=own.unit, r=own.r, group=own.group)

    def _include(self, part: Part, nodes: list[Node], own: Outer) -> None:
        paths = [PurePath(part.reader.text(node)) for node in nodes]
        stems = [path.stem for path in paths]
        for node, path in zip(nodes, paths, strict=True):
            child = self._open(part.reader, node, own) if isinstance(node, Scalar) else None
            if child is None:
                self.complete = False
                continue
            group = path.stem if stems.count(path.stem) == 1 else path.as_posix()
            group = child.reader.path if group in self._groups else group
            self._groups.add(group)
            part.children.append(child)
            self.gather(child, Outer(own.names, own.unit, own.r, group, own.paths))

    def _open(self, reader: Reader, node: Node, own: Outer) -> Part | None:
        if (included := reader.include(node)) is None:
            return None
        file, inner = included
        path, typed = os.path.realpath(file.name), shown(reader.text(node))
        if path in own.paths:
            cycle = " → ".join(map(os.path.basename, (*own.paths[own.paths.index(path) :], path)))
            reader.error(node, f"these files include each other in a cycle, {cycle}; remove this entry")
        elif path in self._seen:
            reader.error(node, f"{typed} is included twice, which would count its rows twice; keep one")
        elif len(own.paths) > MAX_DEPTH:
            reader.error(node, f"the files include each other over {MAX_DEPTH} deep; list them in one")
        else:
            self._seen.add(path)
            try:
                return self._parse(reader, node, file, inner, own)
            except InputError as error:
                reader.problems += error.diagnostics
        return None

    def _parse(self, reader: Reader, node: Node, file: File, inner: Reader, own: Outer) -> Part | None:
        refuse_foreign(file)
        if delimited.is_sheet(file):
            sheet = delimited.read_sheet(
                inner, file.text, columns=self.columns, predictors=own.names, bulk=True
            )
            return part_of(inner, sheet.root, frozenset(), sheet.bulk) if sheet.rows else None
        documents = (parse_yaml(text, file.name, line) for text, line in split_documents(file.text))
        roots = [(root, aliased) for root, aliased in documents if root is not None]
        if len(roots) == 1:
            return part_of(inner, *roots[0])
        cause = f"{shown(reader.text(node))} holds {len(roots)} combinations"
        reader.error(node, f"{cause}; an included file must hold one")
        return None


_NO_ROWS = "there is no list of measurements; add rows such as `- {value: 10, error: 1}`"
