"""The `sources` declarations and the measurements' uncertainties → Sources."""

from dataclasses import replace
from itertools import islice

import numpy as np

from stavetool.read.fields import Entries, Reader
from stavetool.read.matrices import read_matrix
from stavetool.read.nodes import Mapping, Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import matrix_blocks, read_correlation
from stavetool.read.yaml.rows import UNNAMED_SOURCES, Rows, Uses
from stavetool.read.yaml.spelling import meant_name, meant_part
from stavetool.table import Block, Floats, Indices, Source, signed_shifts, suggestion

KEYS = ("correlation", "covariance", "r", "common_scale")
MOST_COMPARED = 500  # names, as each is held against every other


def read_sources(reader: Reader, node: Node | None, rows: Rows, default_r: float) -> tuple[Source, ...]:
    """Every source that affects a measurement: stat, sys and error first, then the named ones."""
    declared = reader.entries(node, "sources")
    row_r = np.array([default_r if r is None else r for r in rows.r])
    sources = []
    for name in dict.fromkeys((*UNNAMED_SOURCES, *declared, *rows.uses)):
        if name in declared:
            sources.append(_declared(reader, name, *declared[name], rows, row_r))
        elif uses := rows.uses.get(name):
            affected, sizes = _sizes(uses)
            if len(affected) > 1 and name not in UNNAMED_SOURCES:
                rows.reader.error(uses.nodes[uses.rows.index(affected[1])], _undeclared(uses, list(declared)))
            _refuse_negative(rows, uses, sizes)
            r = np.zeros(len(affected)) if name == "stat" else row_r[affected]
            place = rows.reader.place(uses.nodes[0])
            source = Source(
                uses.name, affected, *signed_shifts(sizes[0], sizes[1]), sizes[2] > 0, r, place=place
            )
            sources.append(replace(source, of="measured") if name in ("stat", "error") else source)
    _refuse_split_totals(rows, sources)
    _question_spellings(rows, declared)
    return tuple(source for source in sources if len(source.rows))


def _undeclared(uses: Uses, declared: list[str]) -> str:
    cause = (
        f"{shown(uses.name)} is used by several measurements, so its correlation must be stated under sources"
    )
    mend = f"; add {shown(uses.name)}: {{correlation: full}}, or none, or group"
    if part := meant_part(uses.name):
        return f"{cause}; did you mean {part!r}?"
    return cause + (suggestion(uses.name[:40], declared[:200]) or mend)


def _question_spellings(rows: Rows, declared: Entries) -> None:
    """A source that is used once needs no declaration, so a mistyped name would pass for a new source."""
    known = list(islice(declared, MOST_COMPARED))
    lone = (
        (name, uses)
        for name, uses in rows.uses.items()
        if len(uses.rows) == 1 and name not in declared and name not in UNNAMED_SOURCES
    )
    for name, uses in islice(lone, MOST_COMPARED):
        near = meant_name(name, known)
        if near and near in rows.uses and uses.rows[0] in rows.uses[near].rows:
            near = None  # the row quotes both, so they are two
        if meant := (declared[near][0].text if near else meant_part(name)):
            cause = f"{shown(uses.name)} is taken as a separate, uncorrelated systematic"
            mend = f"did you mean {shown(meant)}? If not, declare it under sources with correlation none"
            rows.reader.warn(uses.nodes[0], f"{cause}; {mend}")


def _sizes(uses: Uses) -> tuple[Indices, Floats]:
    """The rows with a size other than zero, and their plus, minus and relative flags."""
    sizes = np.array(list(zip(*uses.sizes, strict=True)), dtype=float).reshape(3, -1)
    rows = np.array(uses.rows, dtype=np.intp)
    if sizes[0].all():
        return rows, sizes
    kept = sizes[:2].any(axis=0)
    return rows[kept], sizes[:, kept]


def _refuse_negative(rows: Rows, uses: Uses, sizes: Floats) -> None:
    if (sizes[0] < 0).any():
        for size, node in zip(uses.sizes, uses.nodes, strict=True):
            if size.plus < 0:
                mend = "drop the sign, or state the source's correlation under sources"
                rows.reader.error(node, f"an uncorrelated error cannot be negative; {mend}")


def _declared(reader: Reader, name: str, key: Scalar, node: Node, rows: Rows, row_r: Floats) -> Source:
    spelt = name if name in UNNAMED_SOURCES else key.text.strip()
    entries: Entries = {"correlation": (key, node)}  # `lumi: full` is short for this
    if isinstance(node, Mapping):
        entries = reader.entries(node, "a source")
    fields = reader.known(entries, KEYS)
    uses = rows.uses.get(name) or Uses(spelt)
    form = next((form for form in ("covariance", "correlation") if form in fields), None)
    affected, sizes = _sizes(uses)
    assumption, blocks = "none", list[Block]()
    if form == "covariance":
        if "correlation" in fields:
            reader.error(key, "a covariance already holds the correlation; keep one of the two")
        for given in uses.nodes:
            rows.reader.error(given, f"the covariance of {shown(spelt)} already gives this size; remove it")
        assumption, (affected, sizes, blocks) = "covariance", _covariance(reader, fields[form], rows)
    elif form:
        assumption, blocks = read_correlation(reader, fields[form], rows, affected)
    elif len(affected) > 1 and name not in UNNAMED_SOURCES:
        reader.warn(key, f"{shown(spelt)} states no correlation, so none is assumed; add `correlation`")
    if assumption == "none":
        # `correlation: 0` keeps its signs, ready for the day when the number changes.
        if form is None or reader.text(fields[form]).lower() == "none":
            _refuse_negative(rows, uses, sizes)
        sizes = abs(sizes)
    if not uses.rows and form != "covariance" and not rows.faulty:
        hint = suggestion(spelt[:40], [each.name for each in rows.uses.values()][:200])
        reader.warn(key, f"no measurement uses the source {shown(spelt)}{hint or '; use it or remove it'}")
    elif len(affected) == 1 and form == "correlation" and assumption != "none" and not rows.faulty:
        cause = (
            f"only {rows.label(int(affected[0]))} uses the source {shown(spelt)}, so it correlates nothing"
        )
        reader.warn(key, f"{cause}; check its name in the other measurements, or make its correlation none")
    r = reader.r(fields.get("r"))
    if name == "stat":
        if r:
            reader.error(fields["r"], "stat is exactly known, so r never applies to it; remove r")
        r = 0.0
    return Source(
        spelt,
        affected,
        *signed_shifts(sizes[0], sizes[1]),
        relative=sizes[2] > 0,
        r=row_r[affected] if r is None else np.full(len(affected), r),
        blocks=tuple(blocks),
        assumption=assumption,
        common_scale=reader.flag(fields.get("common_scale")),
        place=reader.place(entries[form][0] if form else key),
    )


def _covariance(reader: Reader, node: Node, rows: Rows) -> tuple[Indices, Floats, list[Block]]:
    if (matrix := read_matrix(reader, node, rows.names)) is not None:
        variances = matrix.entries.diagonal()
        involved = matrix.entries.any(axis=0) | matrix.entries.any(axis=1)
        impossible = np.flatnonzero(involved & (variances <= 0))
        for row in impossible.tolist():
            matrix.error(row, row, f"the variance in row {row + 1} is {variances[row]:g}; it must be above 0")
        affected = np.flatnonzero(variances > 0)
        scale = np.sqrt(variances[affected])
        if not len(impossible) and (rho := matrix.correlation(affected, scale)) is not None:
            return affected, np.array([scale, scale, 0 * scale]), matrix_blocks(affected, rho)
    rows.faulty.update(range(len(rows)))
    return np.zeros(0, np.intp), np.zeros((3, 0)), []


def _refuse_split_totals(rows: Rows, sources: list[Source]) -> None:
    total = next((source for source in sources if source.name == "error"), None)
    if total is not None and len(sources) > 1:
        split = np.zeros(len(rows), bool)
        for source in sources:
            split[source.rows] |= source is not total
        for row in total.rows[split[total.rows]].tolist():
            rows.error(
                row, "error is the unsplit total and cannot stand beside stat or sys; call it one of those"
            )
