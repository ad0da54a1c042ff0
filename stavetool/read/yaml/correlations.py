"""Each form of `correlation` → the blocks of measurements that it ties together."""

from collections import defaultdict

import numpy as np

from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.matrices import read_matrix
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.yaml.rows import Rows
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, suggestion

WORDS = ("none", "full", "group")


def read_correlation(reader: Reader, node: Node, rows: Rows, affected: Indices) -> tuple[str, list[Block]]:
    """The assumption in a word, and the blocks among the `affected` rows."""
    if isinstance(node, Scalar):
        word = node.text.strip().lower()
        if word == "group":
            return word, _by_group(reader, node, rows, affected)
        rho = 0.0 if word == "none" else 1.0 if word == "full" else reader.parsed(node, _coefficient_or_word)
        if rho == 0:
            return "none", []
        blocks = [Block(affected, rho)] if rho and len(affected) > 1 else []
        return "full" if rho in (1, None) else f"{rho:g}", blocks
    if isinstance(node, Mapping):
        forms = reader.fields(node, "correlation", ("pairs", "file"))
        if len(forms) != 1:
            reader.error(node, "give either pairs or file")
            return "matrix", []
        if "pairs" in forms:
            return "pairs", _from_pairs(reader, forms["pairs"], rows, affected)
    matrix = read_matrix(reader, node, rows.names)
    if matrix is None:
        return "matrix", []
    # Papers leave zeros on the diagonal for measurements that a source does not affect.
    checked = np.union1d(affected, np.flatnonzero(matrix.entries.diagonal()))
    whole = matrix.correlation(checked)
    kept = np.searchsorted(checked, affected)
    return "matrix", [] if whole is None else matrix_blocks(affected, whole[np.ix_(kept, kept)])


def matrix_blocks(rows: Indices, rho: Floats) -> list[Block]:
    """The connected parts of a correlation matrix over `rows`."""
    blocks = []
    linked, unseen = rho != 0, np.ones(len(rows), bool)
    for first in np.flatnonzero(linked.sum(axis=1) > 1):
        members, edge = [], np.array([first] if unseen[first] else [], int)
        while len(edge):
            members += edge.tolist()
            unseen[edge] = False
            edge = np.flatnonzero(linked[edge].any(axis=0) & unseen)
        if members:
            members.sort()
            blocks.append(Block(rows[members], rho[np.ix_(members, members)]))
    return blocks


def _coefficient(text: str) -> float:
    rho = numbers.fraction(text)
    if abs(rho) > 1:
        mend = f"write {rho / 100:g} or {rho:g}%" if 2 < abs(rho) <= 100 else "correct it"
        raise ValueError(f"a correlation of {rho:g} does not lie between -1 and 1; {mend}")
    return rho


def _coefficient_or_word(text: str) -> float:
    if not any(character.isdigit() for character in text):
        mend = suggestion(text[:40], WORDS) or "; write none, full, group, a number or a matrix"
        raise ValueError(f"{shown(text)} is not a correlation{mend}")
    return _coefficient(text)


def _by_group(reader: Reader, node: Node, rows: Rows, affected: Indices) -> list[Block]:
    if not any(rows.groups) and not rows.faulty:
        reader.error(
            node, "no measurement has a group, so nothing would be correlated; add groups or write full"
        )
    members = defaultdict(list)
    for row in affected.tolist():
        members[rows.groups[row]].append(row)
    return [Block(np.array(each), 1.0) for group, each in members.items() if group and len(each) > 1]


def _read_pairs(reader: Reader, node: Node, rows: Rows) -> dict[tuple[int, int], tuple[float, Node]]:
    named = defaultdict(list)
    for row, name in enumerate(rows.names):
        named[name].append(row)
    named.pop("", None)

    def row_named(text: str) -> int:
        found = named.get(text.strip(), [])
        if len(found) > 1:
            raise ValueError(f"{len(found)} measurements are named {shown(text)}; give them different names")
        if not found:
            hint = suggestion(text[:40], named) if len(reader.problems) < 10 else ""
            raise ValueError(f"no measurement is named {shown(text)}{hint}")
        return found[0]

    pairs: dict[tuple[int, int], tuple[float, Node]] = {}
    for pair in reader.items(node, "pairs"):
        if not isinstance(pair, Sequence) or len(pair.items) != 3:
            reader.error(pair, "a pair is two names and their correlation; write pairs: [[A, B, 0.35]]")
            continue
        first, second = (reader.parsed(name, row_named) for name in pair.items[:2])
        rho = reader.parsed(pair.items[2], _coefficient)
        if first is None or second is None or rho is None:
            continue
        if first == second:
            reader.error(pair, "this pairs a measurement with itself; name two different ones")
        elif pairs.setdefault((min(first, second), max(first, second)), (rho, pair))[0] != rho:
            reader.error(pair, "this pair is given twice, with different correlations; keep one")
    return pairs


def _from_pairs(reader: Reader, node: Node, rows: Rows, affected: Indices) -> list[Block]:
    links: dict[int, dict[int, float]] = {row: {} for row in affected.tolist()}
    for (first, second), (rho, pair) in _read_pairs(reader, node, rows).items():
        if absent := [row for row in (first, second) if row not in links]:
            reader.warn(pair, f"{rows.label(absent[0])} has no such uncertainty, so this pair has no effect")
        elif rho:
            links[first][second] = links[second][first] = rho
    blocks, seen = [], set()
    for start in links:
        if start in seen or not links[start]:
            continue
        members = [start]
        seen.add(start)
        for member in members:
            members += links[member].keys() - seen
            seen.update(links[member])
        if len(members) > MAX_BLOCK:
            limit = f"the limit for one correlated block is {MAX_BLOCK:,}"
            reader.error(node, f"these pairs tie {len(members):,} measurements together; {limit}")
            continue
        position = {row: index for index, row in enumerate(sorted(members))}
        matrix = np.eye(len(members))
        for row, index in position.items():
            matrix[index, [position[other] for other in links[row]]] = list(links[row].values())
        blocks.append(Block(np.array(list(position)), matrix))
    return blocks
