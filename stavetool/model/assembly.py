"""Effects → a Covariance: connected blocks, with nothing left to subtract and a total that is positive."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.errors import Diagnostic, InputError
from stavetool.model.covariance import Covariance, Panel
from stavetool.model.effects import KNOWN, SINGULAR, Cutter, Effects, OwnErrors, refuse_large_block
from stavetool.table import Floats, Indices

# The variance left to a row whose errors have all become explicit parameters: they meet it to 1e-5 errors.
LEAST_VARIANCE = 1e-10
LEAST_SHARE = 1e-6  # of a row's variance: with less of its own, Woodbury's identity cancels to nothing
SMALL_BLOCK = 200  # rows: up to here a block is solved as fast without that identity
IMPOSSIBLE = -1e-9  # an eigenvalue below this is not rounding


class _Assembly:
    def __init__(self, cutter: Cutter, size: int, checked: bool) -> None:
        self.table, self.own, self.checked = cutter.table, list(cutter.own), checked
        self.fixed, self.skew = np.hstack([cutter.known, np.zeros((2, size - cutter.known.shape[1]))])

    def add_single(self, effects: Effects) -> None:
        variance = (effects.columns**2 * effects.signs).sum(1)
        if effects.part == KNOWN:
            self.fixed[effects.rows] += variance
        else:
            self.own.append(OwnErrors(effects.rows, variance, 0 * variance, np.array([effects.part])))

    def join(self, rows: Indices, members: list[Effects]) -> tuple[Floats, Indices]:
        """The columns and their parts on one connected block, with nothing left to subtract."""
        widths = [member.columns.shape[1] for member in members]
        refuse_large_block(members[-1].source, min(len(rows), sum(widths)))
        columns, signs = np.zeros((len(rows), sum(widths))), np.empty(sum(widths))
        parts = np.repeat([member.part for member in members], widths)
        for member, stop, width in zip(members, np.cumsum(widths), widths, strict=True):
            columns[np.searchsorted(rows, member.rows), stop - width : stop] = member.columns
            signs[stop - width : stop] = member.signs
        known = parts == KNOWN
        if signs.min() > 0 and known.sum() <= len(rows):
            return columns, parts
        refuse_large_block(members[-1].source, len(rows))
        exact, diagonal = (columns[:, known] * signs[known]) @ columns[:, known].T, self.fixed[rows]
        columns, parts = columns[:, ~known], parts[~known]
        if signs.min() < 0:
            # Negative eigenvalues are paid for out of the uncorrelated variance, as far as it goes.
            spent = (
                -np.linalg.eigvalsh(exact / np.sqrt(np.outer(diagonal, diagonal)))[0] if diagonal.all() else 1
            )
            spent = min(max(spent, 0), 1)
            exact += np.diag(spent * diagonal)
            self.fixed[rows] *= 1 - spent
            self.skew[rows] *= 1 - spent
        values, vectors = np.linalg.eigh(exact)
        root = vectors[:, values > 1e-15] * np.sqrt(values[values > 1e-15])
        columns, parts = np.hstack([columns, root]), np.append(parts, np.full(root.shape[1], KNOWN))
        if values[0] < -SINGULAR:
            return self.absorb(rows, columns, parts, exact - root @ root.T, members)
        return columns, parts

    def absorb(
        self, rows: Indices, columns: Floats, parts: Indices, deficit: Floats, members: list[Effects]
    ) -> tuple[Floats, Indices]:
        """Bend every effect a little so that their sum takes in `deficit`.

        A negative term left in the fixed covariance would make C(λ) indefinite as λ falls.
        """
        for index, own in enumerate(self.own):
            inside = np.isin(own.rows, rows)
            columns = np.hstack(
                [columns, np.equal.outer(rows, own.rows[inside]) * np.sqrt(own.variance[inside])]
            )
            parts = np.append(parts, own.parts[inside])
            self.own[index] = OwnErrors(*(column[~inside] for column in vars(own).values()))
        positive = columns @ columns.T
        self.require_positive(rows, positive + deficit, members)
        return _power(positive + deficit, 0.5) @ _power(positive, -0.5) @ columns, parts

    def require_positive(self, rows: Indices, matrix: Floats, members: list[Effects]) -> None:
        values, vectors = np.linalg.eigh(matrix)
        if values[0] > SINGULAR:
            return
        weight = np.abs(vectors[:, 0]) * (rows < len(self.table))
        worst = [row for row in np.argsort(-weight, kind="stable")[:5] if weight[row] > 0.1 * weight.max()]
        names = [self.table.labels[row] for row in np.sort(rows[worst])]
        who = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        source = next((m.source for m in members if np.min(m.signs) < 0), members[0].source)
        if self.checked:
            message = (
                f"the correlations of {who} are only possible with the asymmetric errors made symmetric; "
                f"check those of {source.name!r}"
            )
        elif values[0] < IMPOSSIBLE:
            message = (
                f"the total covariance is not positive definite: it has a negative eigenvalue "
                f"({values[0]:.2g}), so the correlations of {who} are impossible; "
                f"check those of {source.name!r}"
            )
        else:
            message = (
                f"the total covariance is singular: {who} are fully correlated, so they cannot differ "
                "freely; give each an uncorrelated error such as stat, lower the correlation, "
                "or keep only one"
            )
        raise InputError(Diagnostic(message, source.place or self.table.place))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values**exponent) @ vectors.T)


def _tied_prior_variance(columns: Floats, diagonal: Floats) -> Floats:
    """What the prior row of a tied source needs of its own, since all its variance is shared."""
    small = len(columns) <= SMALL_BLOCK
    if small and np.linalg.eigvalsh(columns @ columns.T + np.diag(diagonal))[0] > LEAST_SHARE:
        return np.zeros(len(columns))
    return np.asarray(LEAST_SHARE * np.vecdot(columns, columns) + LEAST_VARIANCE)


def assemble(cutter: Cutter, shared: Sequence[Effects], size: int, checked: bool = False) -> Covariance:
    """The cutter's uncorrelated errors with these effects, on `size` rows.

    `checked` says that these are what explicit parameters leave of a total that is known to be positive.
    """
    assembly, count = _Assembly(cutter, size, checked), len(cutter.r)
    for effects in shared:
        if len(effects.rows) == 1:
            assembly.add_single(effects)
    shared = [effects for effects in shared if len(effects.rows) > 1]
    labels, members = linked_rows(size, [effects.rows for effects in shared]), defaultdict(list)
    for effects in shared:
        members[int(labels[effects.rows[0]])].append(effects)
    blocks = []
    for label, group in sorted(members.items()):
        rows = group[0].rows if len(group) == 1 else np.unique(np.concatenate([m.rows for m in group]))
        blocks.append((rows, *assembly.join(rows, group), members[label]))

    empty = (np.zeros(0, np.intp), np.zeros(0), np.zeros(0), np.zeros(0, np.intp))
    own = OwnErrors(
        *map(np.concatenate, zip(empty, *(vars(each).values() for each in assembly.own), strict=True))
    )
    diagonal = assembly.fixed + np.bincount(own.rows, own.variance, size)
    if checked:
        least = np.where(diagonal <= SINGULAR, LEAST_VARIANCE, 0)
        for rows, columns, _, _ in blocks:
            if (priors := (rows >= cutter.known.shape[1]) & (least[rows] > 0)).any():
                least[rows[priors]] = _tied_prior_variance(columns, diagonal[rows])[priors]
        assembly.fixed += least
    shapes = defaultdict(list)
    for rows, columns, parts, group in blocks:
        if diagonal[rows].min() <= SINGULAR and not checked:
            refuse_large_block(group[-1].source, len(rows))
            assembly.require_positive(rows, columns @ columns.T + np.diag(diagonal[rows]), group)
        if len(parts):
            shapes[columns.shape].append((rows, columns, np.where(parts == KNOWN, count, parts)))
    panels = tuple(Panel(*map(np.array, zip(*alike, strict=True))) for alike in shapes.values())
    every_part = np.concatenate([own.parts, *(panel.parts.ravel() for panel in panels)])
    rank = np.bincount(every_part, minlength=count + 1)[:count].astype(float)
    return Covariance(
        assembly.fixed,
        assembly.skew,
        own.rows,
        own.variance,
        own.skew,
        own.parts,
        panels,
        nu=0.5 / np.array(cutter.r) ** 2,
        rank=rank,
        measured=rank,
        origins=tuple(cutter.origins),
        blocks=labels,
        indefinite=tuple(cutter.indefinite),
    )


def with_measured_effects(covariance: Covariance, common: Sequence[int]) -> Covariance:
    """Count only the effects that the data can measure, or a dense matrix's variance would collapse."""
    dense = covariance.rank > 1
    dense[list(set(common) - {KNOWN})] = False
    if not dense.any():
        return covariance
    seen = covariance.by_part(covariance.quoted.effect_diagonal()[None])[0]
    return replace(covariance, measured=np.where(dense, np.maximum(seen, 1), covariance.rank))
