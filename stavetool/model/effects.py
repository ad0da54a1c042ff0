"""A table's sources, cut into the parts that each have one uncertain variance."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.model.covariance import Covariance, Panel
from stavetool.table import MAX_BLOCK, Block, Floats, Indices, Source, Table

KNOWN = -1  # the part of an exactly known effect, until the parts have been counted
SMALLEST_R = 1e-8  # below it the gamma-variance model is Gaussian to double precision
SHARED_EIGENVALUE = 0.01  # smaller ones are the rounding of a published matrix
WEAK_LINK = 0.01
SINGULAR = 1e-12


@dataclass
class _Effects:
    """Columns of the root on some rows. Those of part KNOWN may subtract, by their sign."""

    source: Source
    rows: Indices
    columns: Floats
    part: int
    signs: Floats | float = 1.0


@dataclass
class _Cutter:
    """Collects the diagonal entries and the shared effects of one source after another."""

    table: Table
    fixed: Floats
    own: list[tuple[Indices, Floats, Indices]] = field(default_factory=list)
    shared: list[_Effects] = field(default_factory=list)
    r: list[float] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    indefinite: list[str] = field(default_factory=list)

    def new_parts(self, origin: str, r: list[float]) -> Indices:
        self.r += r
        self.origins += [origin] * len(r)
        return np.arange(len(self.r) - len(r), len(self.r))

    def add_diagonal(self, origin: str, rows: Indices, variance: Floats, r: Floats, part: int | None) -> None:
        uncertain = (r > SMALLEST_R) & (variance > 0)
        self.fixed[rows] += np.where(uncertain, 0, variance)
        if count := int(uncertain.sum()):
            parts = self.new_parts(origin, r[uncertain].tolist()) if part is None else np.full(count, part)
            self.own.append((rows[uncertain], variance[uncertain], parts))

    def add_source(self, source: Source, sizes: Floats) -> None:
        common = None
        if source.common_scale and sizes.any():
            r = self.agreed_r(source, np.flatnonzero(sizes))
            common = int(self.new_parts(source.name, [r])[0]) if r > SMALLEST_R else KNOWN
        uncorrelated = np.ones(len(sizes))
        for block in source.blocks:
            for inside, correlation in _connected(block, np.searchsorted(source.rows, block.rows), sizes):
                for rows, rho in self.without_weak_links(source, inside, sizes, correlation, common):
                    uncorrelated[rows] = self.add_block(source, rows, sizes[rows], rho, common)
        self.add_diagonal(source.name, source.rows, uncorrelated * sizes**2, source.r, common)

    def without_weak_links(
        self, source: Source, inside: Indices, sizes: Floats, correlation: float | Floats, common: int | None
    ) -> list[tuple[Indices, float | Floats]]:
        """A block, or its strongly linked groups if only weak links join them. Those become known effects.

        Otherwise one fully correlated pair would give all that it touches a single uncertain variance.
        """
        whole = [(inside, correlation)]
        if not isinstance(correlation, np.ndarray) or common is not None or not source.r[inside].any():
            return whole
        strong = np.where(np.abs(correlation) < WEAK_LINK, 0.0, correlation)
        groups = [
            rows for rows, _ in _connected(Block(inside, strong), np.arange(len(inside)), sizes[inside])
        ]
        if not groups or len(groups[0]) == len(inside) or np.linalg.eigvalsh(correlation)[0] > 0.9:
            return whole
        links = correlation - np.eye(len(inside))
        for rows in groups:
            links[np.ix_(rows, rows)] = 0
        values, vectors = np.linalg.eigh(links)
        columns, kept = sizes[inside, None] * vectors * np.sqrt(np.abs(values)), np.abs(values) > 1e-16
        self.shared.append(
            _Effects(source, source.rows[inside], columns[:, kept], KNOWN, np.sign(values[kept]))
        )
        return [(inside[rows], correlation[np.ix_(rows, rows)]) for rows in groups]

    def add_block(
        self, source: Source, inside: Indices, sizes: Floats, correlation: float | Floats, common: int | None
    ) -> float:
        """Record the shared effects of one block, and return the share that is left uncorrelated."""
        rows, r = source.rows[inside], self.agreed_r(source, inside)
        _refuse_if_large(source, len(rows))
        if not isinstance(correlation, np.ndarray) and correlation > 0 and common is None:
            least = 1 - correlation
            values, vectors = np.array([len(rows) * correlation]), np.full((len(rows), 1), len(rows) ** -0.5)
        else:
            values, vectors = np.linalg.eigh(Block(rows, correlation).matrix())
            if values[0] < -1e-9 and source.name not in self.indefinite:
                self.indefinite.append(source.name)
            least = float(values[0]) if values[0] > SINGULAR * len(rows) and common is None else 0.0
            values = values - least
            vectors *= np.where(vectors[np.abs(vectors).round(9).argmax(0), range(len(rows))] < 0, -1, 1)
        columns = sizes[:, None] * vectors * np.sqrt(np.abs(values))
        uncertain = (values > SHARED_EIGENVALUE) & (r > SMALLEST_R)
        known = ~uncertain & (np.abs(values) > 1e-14 * len(rows))
        if uncertain.any():
            part = int(self.new_parts(source.name, [r])[0]) if common is None else common
            self.shared.append(_Effects(source, rows, columns[:, uncertain], part))
        if known.any():
            self.shared.append(_Effects(source, rows, columns[:, known], KNOWN, np.sign(values[known])))
        return least

    def agreed_r(self, source: Source, inside: Indices) -> float:
        r = source.r[inside]
        if r.min() != r.max():
            first, other = source.rows[inside[[0, np.flatnonzero(r != r[0])[0]]]]
            labels = self.table.labels
            raise self.table.refusal(
                f"{labels[first]} and {labels[other]} share the source {source.name!r} but give it "
                f"different r ({r[0]:g} and {r[r != r[0]][0]:g}); give r once, under sources",
                int(other),
            )
        return float(r[0])

    def join(self, rows: Indices, members: list[_Effects]) -> tuple[Floats, Indices]:
        """The columns and their parts on one connected block, with nothing left to subtract."""
        _refuse_if_large(members[-1].source, len(rows))
        widths = [member.columns.shape[1] for member in members]
        columns, signs = np.zeros((len(rows), sum(widths))), np.empty(sum(widths))
        parts = np.repeat([member.part for member in members], widths)
        for member, stop, width in zip(members, np.cumsum(widths), widths, strict=True):
            columns[np.searchsorted(rows, member.rows), stop - width : stop] = member.columns
            signs[stop - width : stop] = member.signs
        known = parts == KNOWN
        if signs.min() > 0 and known.sum() <= len(rows):
            return columns, parts
        exact, diagonal = (columns[:, known] * signs[known]) @ columns[:, known].T, self.fixed[rows]
        columns, parts = columns[:, ~known], parts[~known]
        if signs.min() < 0:
            # Negative eigenvalues are paid for out of the uncorrelated variance, as far as it goes.
            spent = (
                -np.linalg.eigvalsh(exact / np.sqrt(np.outer(diagonal, diagonal)))[0] if diagonal.all() else 1
            )
            spent = min(max(spent, 0), 1)
            exact += np.diag(spent * diagonal)
            self.fixed[rows] = (1 - spent) * diagonal
        values, vectors = np.linalg.eigh(exact)
        root = vectors[:, values > 1e-15] * np.sqrt(values[values > 1e-15])
        columns, parts = np.hstack([columns, root]), np.append(parts, np.full(root.shape[1], KNOWN))
        if values[0] < -SINGULAR:
            return self.absorb(rows, columns, parts, exact - root @ root.T, members)
        return columns, parts

    def absorb(
        self, rows: Indices, columns: Floats, parts: Indices, deficit: Floats, members: list[_Effects]
    ) -> tuple[Floats, Indices]:
        """Bend every effect a little so that their sum takes in `deficit`.

        A negative term left in the fixed covariance would make C(λ) indefinite as λ falls.
        """
        for index, (own_rows, variance, own_parts) in enumerate(self.own):
            inside = np.isin(own_rows, rows)
            columns = np.hstack([columns, np.equal.outer(rows, own_rows[inside]) * np.sqrt(variance[inside])])
            parts = np.append(parts, own_parts[inside])
            self.own[index] = (own_rows[~inside], variance[~inside], own_parts[~inside])
        positive = columns @ columns.T
        self.require_positive(rows, positive + deficit, members)
        return _power(positive + deficit, 0.5) @ _power(positive, -0.5) @ columns, parts

    def require_positive(self, rows: Indices, matrix: Floats, members: list[_Effects]) -> None:
        values, vectors = np.linalg.eigh(matrix)
        if values[0] > SINGULAR:
            return
        weight = np.abs(vectors[:, 0])
        worst = [row for row in np.argsort(-weight, kind="stable")[:5] if weight[row] > 0.1 * weight.max()]
        names = [self.table.labels[row] for row in np.sort(rows[worst])]
        who = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        if values[0] < -1e-9:
            source = next((m.source for m in members if np.min(m.signs) < 0), members[0].source)
            message = (
                f"the total covariance is not positive definite: it has a negative eigenvalue "
                f"({values[0]:.2g}), so the correlations of {who} are impossible; "
                f"check those of {source.name!r}"
            )
        else:
            source = members[0].source
            message = (
                f"the total covariance is singular: {who} are fully correlated, so they cannot differ "
                "freely; give each an uncorrelated error such as stat, lower the correlation, "
                "or keep only one"
            )
        raise InputError(Diagnostic(message, source.place or self.table.place))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values**exponent) @ vectors.T)


def _refuse_if_large(source: Source, size: int) -> None:
    if size > MAX_BLOCK:
        message = (
            f"{source.name!r} makes a correlated block of {size:,} measurements, and the limit is "
            f"{MAX_BLOCK:,}; combine them in stages"
        )
        raise InputError(Diagnostic(message, source.place))


def _connected(block: Block, inside: Indices, sizes: Floats) -> Iterator[tuple[Indices, float | Floats]]:
    """A block without the rows that the source leaves alone, split where nothing links it."""
    affected = sizes[inside] != 0
    if not isinstance(block.correlation, np.ndarray):
        if block.correlation != 0 and affected.sum() > 1:
            yield inside[affected], block.correlation
        return
    links = block.correlation != 0
    while affected.any():
        reached = fresh = np.arange(len(inside)) == affected.argmax()
        while fresh.any():
            fresh = links[fresh].any(0) & affected & ~reached
            reached = reached | fresh
        affected &= ~reached
        if reached.sum() > 1:
            yield inside[reached], block.correlation[np.ix_(reached, reached)]


def _block_labels(size: int, shared: list[_Effects]) -> Indices:
    """For each row, the lowest row that any chain of shared effects links it to."""
    labels = np.arange(size)
    if not shared:
        return labels
    rows = np.concatenate([effects.rows for effects in shared])
    lengths = np.array([len(effects.rows) for effects in shared])
    while True:
        lowest = np.repeat(np.minimum.reduceat(labels[rows], lengths.cumsum() - lengths), lengths)
        if (lowest == labels[rows]).all():
            return labels
        np.minimum.at(labels, labels[rows], lowest)
        while (labels != labels[labels]).any():
            labels = labels[labels]


def source_sizes(table: Table, source: Source, total: Floats) -> Floats:
    """A source's signed, symmetrised errors on its rows, in units of `total`."""
    up, down = table.shifts(source)
    return np.asarray(np.copysign(np.hypot(up, down) * np.sqrt(0.5), up - down) / total[source.rows])


def shared_effects(table: Table, source: Source, total: Floats, blocks: Indices) -> tuple[Floats, Floats]:
    """A source's shared effects (slot, row), and the share of each row's variance that they leave.

    Effects in different `blocks` share a slot, so that many small groups take little memory.
    """
    cutter, sizes = _Cutter(table, np.zeros(len(table))), source_sizes(table, source, total)
    cutter.add_source(replace(source, r=0 * source.r, common_scale=False), sizes)
    by_block = defaultdict(list)
    for effects in cutter.shared:
        for column in effects.columns.T[np.asarray(effects.signs) > 0]:
            by_block[blocks[effects.rows[0]]].append((effects.rows, column))
    slots = np.zeros((max(map(len, by_block.values()), default=0), len(table)))
    for columns in by_block.values():
        for slot, (rows, column) in zip(slots, columns, strict=False):
            slot[rows] = column
    cutter.fixed[source.rows] /= np.maximum(sizes**2, 1e-300)
    return slots, cutter.fixed


def total_errors(table: Table) -> Floats:
    return np.asarray(np.hypot(*table.errors()) * np.sqrt(0.5))


@lru_cache(maxsize=16)
def decompose(table: Table) -> Covariance:
    """The covariance of the measurements, followed by a row for each control measurement."""
    total = total_errors(table)
    if not total.all():
        row = int(total.argmin())
        raise table.refusal(f"{table.labels[row]} has no uncertainty; give it one that is not 0", row)
    cutter = _Cutter(table, np.zeros(len(table)))
    for source in sorted(table.sources, key=lambda source: source.name):
        cutter.add_source(source, source_sizes(table, source, total))
    for parameter in table.free_parameters:
        if parameter.constraint:
            cutter.fixed = np.append(cutter.fixed, 0)
            last, r = np.array([len(cutter.fixed) - 1]), np.array([parameter.constraint.r])
            cutter.add_diagonal(f"constraint on {parameter.name}", last, np.ones(1), r, None)

    labels = _block_labels(len(cutter.fixed), cutter.shared)
    members = defaultdict(list)
    for effects in cutter.shared:
        members[int(labels[effects.rows[0]])].append(effects)
    blocks = []
    for _, group in sorted(members.items()):
        rows = group[0].rows if len(group) == 1 else np.unique(np.concatenate([m.rows for m in group]))
        blocks.append((rows, *cutter.join(rows, group), group))

    count = len(cutter.r)
    empty = (np.zeros(0, np.intp), np.zeros(0), np.zeros(0, np.intp))
    own_rows, own_variance, own_parts = (np.concatenate(a) for a in zip(empty, *cutter.own, strict=True))
    diagonal = cutter.fixed + np.bincount(own_rows, own_variance, len(cutter.fixed))
    shapes = defaultdict(list)
    for rows, columns, parts, group in blocks:
        if diagonal[rows].min() <= SINGULAR:
            cutter.require_positive(rows, columns @ columns.T + np.diag(diagonal[rows]), group)
        if len(parts):
            shapes[columns.shape].append((rows, columns, np.where(parts == KNOWN, count, parts)))
    panels = tuple(Panel(*map(np.array, zip(*alike, strict=True))) for alike in shapes.values())
    every_part = np.concatenate([own_parts, *(panel.parts.ravel() for panel in panels)])
    return Covariance(
        cutter.fixed,
        own_rows,
        own_variance,
        own_parts,
        panels,
        nu=0.5 / np.array(cutter.r) ** 2,
        rank=np.bincount(every_part, minlength=count + 1)[:count].astype(float),
        origins=tuple(cutter.origins),
        blocks=labels,
        indefinite=tuple(cutter.indefinite),
    )


def validate(table: Table) -> None:
    """Raise InputError unless the measurements that are combined have a usable covariance."""
    if table.correlated or any(source.common_scale for source in table.sources):
        decompose(table.included)
