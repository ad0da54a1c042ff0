"""Each form of `correlation` and `covariance` → the blocks of measurements that it ties together."""

from collections import defaultdict
from collections.abc import Sequence as Many
from dataclasses import dataclass, replace

import numpy as np

from stavetool.blocks import dense, matrix_blocks, members_of, with_between
from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import numbers
from stavetool.read.fields import Reader
from stavetool.read.matrices import Matrix, read_matrix
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.yaml.rows import Rows
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, suggestion

WORDS = ("none", "full", "group")
FORMS = ("pairs", "file", "within", "between")


@dataclass(frozen=True, eq=False)
class Stated:
    """What one statement says of the correlations of a source among some rows."""

    rows: Indices
    blocks: Many[Block]
    assumption: str
    place: Place
    levels: tuple[float, float] | None = None  # within and between groups, if that is all there is to it
    signless: bool = False  # it says `none`, which leaves a sign no meaning


def by_levels(rows: Rows, affected: Indices, within: float, between: float, place: Place) -> Stated:
    if within == between:
        blocks = [Block(affected, within)] if within and len(affected) > 1 else []
        word = {0.0: "none", 1.0: "full"}.get(within, f"{within:g}")
        return Stated(affected, blocks, word, place, (within, between))
    sets = members_of(affected, rows.groups).values() if within else ()
    inside = [Block(members, within) for members in sets if len(members) > 1]
    word = "group" if (within, between) == (1, 0) else f"{within:g} within, {between:g} between"
    try:
        blocks = with_between(affected, inside, rows.groups, between) if between else inside
    except ValueError as error:
        raise InputError(Diagnostic(str(error), place)) from None
    return Stated(affected, blocks, word, place, (within, between))


def read_correlation(
    reader: Reader, node: Node, rows: Rows, scope: Indices, affected: Indices, inner: Many[Stated] = ()
) -> Stated:
    """A matrix runs over `scope`. `inner` is what included files say, which only a lone `between` keeps."""
    place = reader.place(node)
    if isinstance(node, Scalar):
        word = node.text.strip().lower()
        if word == "group":
            _require_groups(reader, node, rows)
            return by_levels(rows, affected, 1.0, 0.0, place)
        rho = 0.0 if word == "none" else 1.0 if word == "full" else reader.parsed(node, _coefficient_or_word)
        if rho is None:
            return Stated(affected, [], "full", place)
        return replace(by_levels(rows, affected, rho, rho, place), signless=word == "none")
    failed = Stated(affected, [], "matrix", place)
    if isinstance(node, Mapping):
        forms = reader.fields(node, "correlation", FORMS)
        if forms and forms.keys() <= {"within", "between"}:
            _require_groups(reader, node, rows)
            within, between = (reader.parsed(forms.get(key), level) for key in ("within", "between"))
            stated = by_levels(rows, affected, 1.0 if within is None else within, between or 0.0, place)
            return stated if "within" in forms else overlaid(stated, inner)
        if len(forms) != 1:
            reader.error(node, "give either pairs or file, or within and between")
            return failed
        if "pairs" in forms:
            return Stated(
                affected, _from_pairs(reader, forms["pairs"], rows, scope, affected), "pairs", place
            )
    matrix = read_matrix(reader, node, [rows.names[row] for row in scope.tolist()])
    if matrix is None:
        return failed
    # Papers leave zeros on the diagonal for measurements that a source does not affect.
    own = np.searchsorted(scope, affected)
    checked = np.union1d(own, np.flatnonzero(matrix.entries.diagonal()))
    if (whole := matrix.correlation(checked)) is None:
        return failed
    kept = np.searchsorted(checked, own)
    return replace(failed, blocks=matrix_blocks(affected, whole[np.ix_(kept, kept)], _rounding(matrix, own)))


def _rounding(matrix: Matrix, rows: Indices) -> Floats:
    square = np.ix_(rows, rows)
    return np.where(np.isin(matrix.entries[square], (-1, 0, 1)), 0.0, matrix.rounding[square])


def checked_covariance(matrix: Matrix, *, whole: bool = False) -> tuple[Indices, Floats, Floats] | None:
    """The rows that it involves, which `whole` says are all, with their errors and correlations."""
    variances = matrix.entries.diagonal()
    involved = matrix.entries.any(axis=0) | matrix.entries.any(axis=1) | whole
    impossible = np.flatnonzero(involved & (variances <= 0))
    for row in impossible.tolist():
        matrix.error(row, row, f"the variance in row {row + 1} is {variances[row]:g}; it must be above 0")
    affected = np.flatnonzero(variances > 0)
    scale = np.sqrt(variances[affected])
    if len(impossible) or (rho := matrix.correlation(affected, scale)) is None:
        return None
    return affected, scale, rho


def read_covariance(reader: Reader, node: Node, rows: Rows, scope: Indices, source: str) -> Stated:
    """The sizes go to `rows`."""
    uses, place = rows.uses_of(source), reader.place(node)
    for row in np.intersect1d(uses.rows, scope).tolist():
        message = f"the covariance of {shown(source)} already gives this size; remove it"
        rows.readers[row].error(uses.node(row), message)
    matrix = read_matrix(reader, node, [rows.names[row] for row in scope.tolist()])
    if matrix is None or (found := checked_covariance(matrix)) is None:
        rows.faulty.update(scope.tolist())
        return Stated(scope[:0], [], "covariance", place)
    own, scale, rho = found
    fresh = ~np.isin(scope[own], uses.rows)
    uses.add_symmetric(scope[own][fresh], scale[fresh], node)
    blocks = matrix_blocks(scope[own], rho, _rounding(matrix, own) / scale / scale[:, None])
    return Stated(scope[own], blocks, "covariance", place)


def overlaid(base: Stated, others: Many[Stated]) -> Stated:
    """Each of `others` has the say over the pairs among its own rows."""
    if not (others := [other for other in others if len(other.rows)]):
        return base
    rows = np.unique(np.concatenate([base.rows, *(other.rows for other in others)]))
    owner = np.full(rows[-1] + 1, -1)
    for index, other in enumerate(others):
        owner[other.rows] = index
    kept = [block for block in base.blocks if owner[block.rows].max() < 0]
    crossing = [block for block in base.blocks if np.ptp(owner[block.rows])]
    blocks = [block for other in others for block in other.blocks]
    if crossing:
        tied = np.unique(np.concatenate([*(each.rows for each in crossing), *(each.rows for each in others)]))
        try:
            rho = np.where(
                (owner[tied] == owner[tied, None]) & (owner[tied] >= 0), 0.0, dense(tied, crossing)
            )
        except ValueError as error:
            raise InputError(Diagnostic(str(error), base.place)) from None
        rho += dense(tied, blocks)
        np.fill_diagonal(rho, 1)
        blocks = matrix_blocks(tied, rho, max(block.rounding for block in (*crossing, *blocks)))
    words = {other.assumption for other in others} | ({base.assumption} if kept or crossing else set())
    alone = len(others) == 1 and len(others[0].rows) == len(rows)
    word = words.pop() if alone or words in ({"none"}, {"covariance"}, {"matrix"}, {"group"}) else "by group"
    return Stated(rows, kept + blocks, others[0].assumption if alone else word, base.place)


def coefficient(text: str) -> float:
    rho = numbers.fraction(text)
    if abs(rho) > 1:
        mend = f"write {rho / 100:g} or {rho:g}%" if 2 < abs(rho) <= 100 else "correct it"
        raise ValueError(f"a correlation of {rho:g} does not lie between -1 and 1; {mend}")
    return rho


def _coefficient_or_word(text: str) -> float:
    if not any(character.isdigit() for character in text):
        mend = suggestion(text[:40], WORDS) or "; write none, full, group, a number or a matrix"
        raise ValueError(f"{shown(text)} is not a correlation{mend}")
    return coefficient(text)


def level(text: str) -> float:
    named = {"none": 0.0, "full": 1.0}.get(text.strip().lower())
    return coefficient(text) if named is None else named


def _require_groups(reader: Reader, node: Node, rows: Rows) -> None:
    if not any(rows.groups) and not rows.faulty:
        reader.error(
            node, "no measurement has a group, so nothing would be correlated; add groups or write full"
        )


def _read_pairs(
    reader: Reader, node: Node, rows: Rows, scope: Indices
) -> dict[tuple[int, int], tuple[float, Node]]:
    named = defaultdict[str, list[int]](list)
    for row in scope.tolist():
        named[rows.names[row]].append(row)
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
        rho = reader.parsed(pair.items[2], coefficient)
        if first is None or second is None or rho is None:
            continue
        if first == second:
            reader.error(pair, "this pairs a measurement with itself; name two different ones")
        elif pairs.setdefault((min(first, second), max(first, second)), (rho, pair))[0] != rho:
            reader.error(pair, "this pair is given twice, with different correlations; keep one")
    return pairs


def _from_pairs(reader: Reader, node: Node, rows: Rows, scope: Indices, affected: Indices) -> list[Block]:
    links: dict[int, dict[int, float]] = {row: {} for row in affected.tolist()}
    for (first, second), (rho, pair) in _read_pairs(reader, node, rows, scope).items():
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
