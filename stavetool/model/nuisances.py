"""The nuisance parameters of a table: those that its covariance eliminates, and those that a fit must move.

A symmetric effect among Gaussian errors is eliminated in closed form. Any other is an explicit parameter u,
with a row of its own for its prior. So no error is shared by a row whose own error is not Gaussian.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.model.assembly import LEAST_VARIANCE, assemble, with_measured_effects
from stavetool.model.covariance import Covariance, Panel
from stavetool.model.effects import KNOWN, SINGULAR, Cutter, Effects, declared_nuisance, total_errors
from stavetool.model.named import NEGLIGIBLE, Knowledge, knowledge, nuisance_names, pulled
from stavetool.model.nulls import Null, null_directions, suspect_blocks
from stavetool.table import MAX_BLOCK, Flags, Floats, Indices, Table


@dataclass(frozen=True, eq=False)
class Errors:
    """Rows are the measurements, control measurements, auxiliary rows, and explicit parameters' priors."""

    covariance: Covariance
    slopes: Floats  # (2, explicit parameter, row): how the residuals move with one above 0, and below
    named: tuple[Effects, ...]  # the sources that are one nuisance parameter each
    # named = means + mixing · independent effects, where `source_correlations` or post-fit inputs tie them
    mixing: Floats | None
    means: Floats
    offsets: Floats | None  # what post-fit inputs add to each row's distance


class Decomposition:
    """A table's errors, in units of each measurement's `total`.

    With `auxiliary`, what post-fit inputs know of their nuisance parameters is kept apart from the priors.
    """

    def __init__(self, table: Table, auxiliary: bool = False) -> None:
        self.table, self.total = table, total_errors(table)
        self._cut()
        self.knowledge = knowledge(table, [each.name for each in self.cutter.shared if each.name], auxiliary)
        self.offsets: Floats | None = None
        self.auxiliary = 0
        if self.knowledge is not None:
            self._recut_to_unit_variance()
            self._add_postfits(self.knowledge)
        cutter, shared = self.cutter, self._mixed(self.cutter.shared)
        self.nulls = self._nulls(shared)
        covariance = assemble(cutter, shared + [null.effects() for null in self.nulls], self.rows)
        # Every shared effect made symmetric and eliminated. Only a Gaussian table is described exactly by it.
        self.symmetrised = self._errors(
            with_measured_effects(covariance, cutter.common), np.zeros((2, 0, self.rows)), cutter.shared
        )

    def _cut(self) -> None:
        table = self.table
        if not self.total.all():
            row = int(self.total.argmin())
            raise table.refusal(f"{table.labels[row]} has no uncertainty; give it one that is not 0", row)
        controlled = [(p.name, p.constraint) for p in table.free_parameters if p.constraint]
        self.rows = len(table) + len(controlled)
        self.cutter = cutter = Cutter(table, self.total, np.zeros((2, self.rows)))
        for source in sorted(table.sources, key=lambda source: source.name):
            cutter.add_source(source)
        for fit in table.postfits:
            cutter.add_idle(fit, nuisance_names(table, fit))
        for row, (name, control) in enumerate(controlled, len(table)):
            cutter.add_own(f"constraint on {name}", np.array([row]), np.eye(2, 1), np.array([control.r]))

    def _nulls(self, shared: list[Effects]) -> list[Null]:
        table, blocks = self.table, suspect_blocks(self.cutter, shared)
        if blocks and table.fitted is not None:  # a spectrum's percentages only add up at its own values
            quoted = Decomposition(replace(table, fitted=None))
            return [null.rescaled(self.total / quoted.total) for null in quoted.nulls]
        return [null for block in blocks for null in null_directions(self.cutter, *block)]

    def _tied(self, shared: list[Effects]) -> list[Effects]:
        assert self.knowledge is not None
        named = [effects for effects in shared if effects.name]
        return [named[index] for index in self.knowledge.tied]

    def _recut_to_unit_variance(self) -> None:
        """Tied parameters on one row do not add in quadrature."""
        assert self.knowledge is not None
        rows, columns = _side_by_side(self._tied(self.cutter.shared))
        mixed, factors = columns @ self.knowledge.mixing, np.ones(len(self.table))
        factors[rows] += np.vecdot(mixed, mixed) - np.vecdot(columns, columns)
        if np.abs(factors - 1).max() > SINGULAR:
            self.total = self.total * np.sqrt(np.where(factors > SINGULAR, factors, 0))
            self._cut()

    def _add_postfits(self, known: Knowledge) -> None:
        """Undo each fit's own pulls, and append the auxiliary rows."""
        if not self.table.postfits:
            return
        cutter, self.auxiliary = self.cutter, len(known.observed)
        totals = np.sqrt(1 + ((known.loadings @ known.mixing) ** 2).sum(1))
        self.offsets = np.zeros(self.rows + self.auxiliary)
        self.offsets[: len(self.table)] = pulled(self.table) / self.total
        self.offsets[self.rows :] = (known.observed + known.loadings @ known.mean) / totals
        rows, self.rows = self.rows + np.arange(self.auxiliary), self.rows + self.auxiliary
        cutter.known = np.hstack([cutter.known, [totals**-2, 0 * totals]])
        for effects, loadings in zip(self._tied(cutter.shared), known.loadings.T / totals, strict=True):
            seen = np.abs(loadings) > NEGLIGIBLE
            cutter.shared[cutter.shared.index(effects)] = effects.extended(rows[seen], loadings[seen])

    def _errors(self, covariance: Covariance, slopes: Floats, shared: list[Effects]) -> Errors:
        named = tuple(effects for effects in shared if effects.name)
        mixing, means, offsets = None, np.zeros(len(named)), None
        if (known := self.knowledge) is not None:
            mixing, means[known.tied] = np.eye(len(named)), known.mean
            mixing[np.ix_(known.tied, known.tied)] = known.mixing
        if self.offsets is not None:
            offsets = np.pad(self.offsets, (0, len(covariance) - self.rows))
            for effects, mean in zip(named, means, strict=True):
                offsets[effects.rows] -= mean * effects.columns[:, 0]
        return Errors(covariance, slopes, named, mixing, means, offsets)

    def _mixed(self, shared: list[Effects]) -> list[Effects]:
        """The same covariance from independent effects."""
        if self.knowledge is None:
            return shared
        tied = self._tied(shared)
        rows, columns = _side_by_side(tied)
        return [effects for effects in shared if effects not in tied] + [
            replace(effects, rows=rows[column != 0], columns=column[column != 0, None])
            for effects, column in zip(tied, (columns @ self.knowledge.mixing).T, strict=True)
        ]

    @property
    def constrains_uncertain_sources(self) -> bool:
        """Whether a post-fit input says something of a nuisance parameter that has an r."""
        fitted = bool(self.table.postfits) and self.knowledge is not None
        return fitted and any(effects.part != KNOWN for effects in self._tied(self.cutter.shared))

    @cached_property
    def exact(self) -> Errors:
        covariance, slopes, shared = self.symmetrised.covariance, self.symmetrised.slopes, []
        for effects in self.cutter.shared:
            # A source that is declared one nuisance parameter stays one, where only an asymmetric row has it.
            alone = effects.name and len(effects.rows) == 1 and declared_nuisance(self.table, effects.source)
            if alone and effects.slopes is None and covariance.skewed[effects.rows[0]]:
                effects = replace(effects, slopes=np.array([effects.columns] * 2))
            shared.append(effects)
        if count := sum(effects.columns.shape[1] for effects in shared if effects.slopes is not None):
            _refuse_too_many(self.table, count)
            slopes, shared = _asymmetric_made_explicit(shared, self.rows, count)
            independent = self._mixed(shared) + [null.effects() for null in self.nulls]
            covariance = assemble(self.cutter, independent, self.rows + count, checked=True)
            covariance = replace(covariance, measured=self.symmetrised.covariance.measured)
        awkward = covariance.skewed.copy()
        if self.table.x_error is not None:
            awkward[: len(self.table)] |= self.table.x_error > 0
        if any(awkward[panel.rows].any() for panel in covariance.panels):
            moved = sum(
                int(awkward[panel.rows].any(1).sum()) * panel.parts.shape[1] for panel in covariance.panels
            )
            _refuse_too_many(self.table, count + moved)
            covariance, slopes = made_explicit(covariance, slopes, awkward)
        if covariance is self.symmetrised.covariance:
            return self.symmetrised
        return self._errors(covariance, slopes, shared)


def _side_by_side(named: list[Effects]) -> tuple[Indices, Floats]:
    """The rows that any of them shifts, and their columns on those."""
    rows = np.unique(np.concatenate([effects.rows for effects in named]))
    columns = np.zeros((len(rows), len(named)))
    for column, effects in zip(columns.T, named, strict=True):
        column[rows.searchsorted(effects.rows)] = effects.columns[:, 0]
    return rows, columns


def _refuse_too_many(table: Table, count: int) -> None:
    if count > MAX_BLOCK:
        raise table.refusal(
            f"{count:,} shared errors are asymmetric or act on asymmetric rows, and a fit can move "
            f"{MAX_BLOCK:,} such nuisance parameters; make some symmetric, or combine in stages"
        )


def _asymmetric_made_explicit(shared: list[Effects], rows: int, count: int) -> tuple[Floats, list[Effects]]:
    """Each asymmetric effect leaves the measurements, and acts on the row of its prior instead."""
    slopes, left, index = np.zeros((2, count, rows + count)), [], 0
    for effects in shared:
        if effects.slopes is None:
            left.append(effects)
            continue
        for sides in np.moveaxis(effects.slopes, 2, 0):
            slopes[:, index, effects.rows], slopes[:, index, rows + index] = -sides, 1
            left.append(replace(effects, rows=np.array([rows + index]), columns=np.ones((1, 1)), slopes=None))
            index += 1
    return slopes, left


def made_explicit(covariance: Covariance, slopes: Floats, awkward: Flags) -> tuple[Covariance, Floats]:
    """Every effect of the blocks that hold an `awkward` row becomes a parameter."""
    panels, moved = [], list[tuple[Indices, Floats, Indices]]()
    for panel in covariance.panels:
        taken = awkward[panel.rows].any(1)
        moved += zip(panel.rows[taken], panel.columns[taken], panel.parts[taken], strict=True)
        panels += (
            [] if taken.all() else [Panel(panel.rows[~taken], panel.columns[~taken], panel.parts[~taken])]
        )
    parts = np.concatenate([block[2] for block in moved])
    size, count, before = len(covariance), len(parts), slopes.shape[1]
    slopes, priors = np.pad(slopes, ((0, 0), (0, count), (0, count))), size + np.arange(count)
    slopes[:, before + np.arange(count), priors] = 1
    fixed, uncertain = np.append(covariance.fixed, parts == len(covariance.nu)), parts < len(covariance.nu)
    for rows, columns, _ in moved:
        slopes[:, before : before + columns.shape[1], rows] = -columns.T
        fixed[rows] = np.maximum(fixed[rows], LEAST_VARIANCE)
        before += columns.shape[1]
    return replace(
        covariance,
        fixed=fixed,
        fixed_skew=np.append(covariance.fixed_skew, np.zeros(count)),
        own_rows=np.append(covariance.own_rows, priors[uncertain]),
        own_variance=np.append(covariance.own_variance, np.ones(uncertain.sum())),
        own_skew=np.append(covariance.own_skew, np.zeros(uncertain.sum())),
        own_parts=np.append(covariance.own_parts, parts[uncertain]),
        panels=tuple(panels),
        blocks=linked_rows(size + count, [rows for panel in panels for rows in panel.rows]),
    ), slopes


def decompose(table: Table) -> Decomposition:
    """Once for each table, which cannot change."""
    if Decomposition not in table.compiled:
        table.compiled[Decomposition] = Decomposition(table)
    decomposition: Decomposition = table.compiled[Decomposition]
    return decomposition


def validate(table: Table) -> None:
    """Raise InputError unless the measurements that are combined have a usable covariance."""
    if table.correlated or any(source.common_scale for source in table.sources):
        decompose(table.included)
