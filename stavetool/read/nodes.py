"""YAML as a tree that keeps positions and leaves every scalar as text: the field decides its type."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import events

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.table import MAX_MEASUREMENTS

MAX_DEPTH = 20
MAX_ALIASED_NODES = 1_000_000
MAX_NODES = 10_000_000

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DOCUMENT_START = re.compile(r"^(?:%.*\n){0,9}---(?=\s|$)", re.MULTILINE)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
_NULLS = frozenset(("~", "null", "Null", "NULL"))
_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} deep; flatten it"
_TOO_MANY = f"the document is over the limit of {MAX_NODES:,} values; move matrices to files"
_PROSE = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'""")
_MENDS = {
    "nesting": _TOO_DEEP,
    "cannot start any token": "indent with spaces, not tabs; quote text that starts with @ or %; drop ```",
    "tab character": "indent with spaces, not tabs",
    "mapping values": "check the indentation, and quote text that holds ': '",
    "expected ',' or": "close the bracket, and quote text that holds brackets or commas",
    "end of stream": "close the quotation",
    "expected ':'": "write `key: value`, with a space after the colon",
    "escape": "use single quotes round text that holds a backslash",
    "alphabetic or numeric": "quote text that starts with * or &",
}


class Scalar:
    __slots__ = ("column", "line", "quoted", "text")

    def __init__(self, text: str, line: int, column: int, quoted: bool = False) -> None:
        self.text, self.line, self.column, self.quoted = text, line, column, quoted

    @property
    def null(self) -> bool:
        return self.text in _NULLS and not self.quoted


class Collection:
    __slots__ = ("column", "items", "line")

    def __init__(self, items: list["Node"], line: int, column: int) -> None:
        self.items, self.line, self.column = items, line, column


class Sequence(Collection):
    __slots__ = ()


class Mapping(Collection):
    """`items` alternates keys and values, so duplicate keys survive to be reported."""

    __slots__ = ()

    def pairs(self) -> Iterator[tuple["Node", "Node"]]:
        items = iter(self.items)
        return zip(items, items, strict=False)


Node = Scalar | Sequence | Mapping


def split_documents(text: str) -> Iterator[tuple[str, int]]:
    """Each document's text and first line. They are parsed apart, so that one's fault spares the rest."""
    start, line = 0, 1
    for match in _DOCUMENT_START.finditer(text):
        yield text[start : match.start()], line
        line += text.count("\n", start, match.start())
        start = match.start()
    yield text[start:], line


def parse_yaml(text: str, path: str, first_line: int = 1) -> tuple[Node | None, set[Node]]:
    """One document's root, or None if it is empty, and the nodes that aliases refer to."""
    if _surely_too_many(text):
        raise InputError(Diagnostic(_TOO_MANY, Place(path, first_line, 1)))
    builder = _Builder(path, first_line)
    try:
        root = builder.build(_Loader(text).get_event)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, path, first_line)) from None
    except yaml.reader.ReaderError as error:
        before = text[: max(text.find(chr(error.character)), 0)] if error.character > 0 else ""
        place = Place(path, first_line + before.count("\n"), len(before) - before.rfind("\n"))
        raise InputError(Diagnostic("this is a control character; remove it", place)) from None
    return None if isinstance(root, Scalar) and not root.text else root, builder.aliased


def _surely_too_many(text: str) -> bool:
    """Each of these marks brings a node, and counting them is far quicker than building the nodes."""

    def count(text: str) -> int:
        return sum(map(text.count, (",", "[", "{", ": ", ":\n", "- ")))

    return len(text) > MAX_NODES and count(text) > MAX_NODES and count(_PROSE.sub("", text)) > MAX_NODES


def _syntax_problem(error: yaml.MarkedYAMLError, path: str, first_line: int) -> Diagnostic:
    problem = error.problem or "syntax error"
    mend = next((mend for sign, mend in _MENDS.items() if sign in problem), "check the indentation")
    # An unclosed bracket or quotation is noticed far from where it opened.
    unclosed = any(sign in problem for sign in ("expected ',' or", "end of stream", "expected ':'"))
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    place = Place(path, mark.line + first_line, mark.column + 1) if mark else Place(path)
    return Diagnostic(f"not valid YAML: {problem}; {mend}", place)


class _Builder:
    """Builds nodes from the parser's events, and stops at the first limit that is passed."""

    def __init__(self, path: str, first_line: int) -> None:
        self.path, self.first_line = path, first_line
        self.anchors: dict[str, Node] = {}
        self.aliased: set[Node] = set()
        self.extents: dict[Node, tuple[int, int]] = {}
        self.expansion = 0

    def build(self, next_event: Any) -> Node | None:
        top: list[Node] = []
        items, first_line, count = top, self.first_line, 0
        opened: list[tuple[list[Node], str | None]] = []
        scalar_event, mapping_event = events.ScalarEvent, events.MappingStartEvent
        node: Node
        while (event := next_event()) is not None:
            kind, mark, siblings = type(event), event.start_mark, items
            if kind is scalar_event:
                node = Scalar(event.value, mark.line + first_line, mark.column + 1, bool(event.style))
                items.append(node)
                if event.anchor:
                    self.anchors[event.anchor] = node
            elif kind is mapping_event or kind is events.SequenceStartEvent:
                if len(opened) >= MAX_DEPTH:
                    raise self.refusal(_TOO_DEEP, mark)
                node = (Mapping if kind is mapping_event else Sequence)(
                    [], mark.line + first_line, mark.column + 1
                )
                items.append(node)
                opened.append((items, event.anchor))
                items = node.items
            elif kind is events.MappingEndEvent or kind is events.SequenceEndEvent:
                items, anchor = opened.pop()
                if anchor:
                    self.anchors[anchor] = items[-1]
                continue
            else:
                if kind is events.AliasEvent:
                    items.append(self.follow(event, len(opened)))
                continue
            count += 1
            if event.tag or count > MAX_NODES or len(siblings) > MAX_MEASUREMENTS:
                self.inspect(event, count, siblings)
        return top[0] if top else None

    def inspect(self, event: Any, count: int, siblings: list[Node]) -> None:
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            message = f"the tag {event.tag!r} is not supported; quote text that starts with !"
        elif count > MAX_NODES:
            message = _TOO_MANY
        elif len(siblings) > MAX_MEASUREMENTS:
            message = f"the list is over the limit of {MAX_MEASUREMENTS:,} measurements or entries; split it"
        else:
            return
        raise self.refusal(message, event.start_mark)

    def follow(self, alias: Any, depth: int) -> Node:
        node, mark = self.anchors.get(alias.anchor), alias.start_mark
        if node is None:
            raise self.refusal(f"no anchor &{alias.anchor} ends before this alias; define it above", mark)
        size, height = self.extent(node)
        self.expansion += size
        if self.expansion > MAX_ALIASED_NODES:
            raise self.refusal(
                f"aliases expand past the limit of {MAX_ALIASED_NODES:,} nodes; use fewer", mark
            )
        if depth + height > MAX_DEPTH:
            raise self.refusal(_TOO_DEEP, mark)
        self.aliased.add(node)
        return node

    def extent(self, node: Node) -> tuple[int, int]:
        """How many nodes it expands to, and how deep they go."""
        if isinstance(node, Scalar):
            return 1, 0
        if node not in self.extents:
            parts = [(0, 0), *map(self.extent, node.items)]
            self.extents[node] = 1 + sum(size for size, _ in parts), 1 + max(height for _, height in parts)
        return self.extents[node]

    def refusal(self, message: str, mark: Any) -> InputError:
        return InputError(Diagnostic(message, Place(self.path, mark.line + self.first_line, mark.column + 1)))
