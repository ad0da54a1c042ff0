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
from stavetool.model.effects import Cutter, Effects, total_errors
from stavetool.table import Flags, Floats, Indices, Table


@dataclass(frozen=True, eq=False)
class Errors:
    """Rows are the measurements, the control measurements, and the prior of each explicit parameter."""

    covariance: Covariance
    slopes: Floats  # (2, explicit parameter, row): how the residuals move with one above 0, and below
    named: tuple[Effects, ...]  # the sources that are one nuisance parameter each
    mixing: Floats | None  # named = mixing · independent effects, where `source_correlations` tie them


class Decomposition:
    """A table's errors, in units of each measurement's `total`."""

    def __init__(self, table: Table) -> None:
        self.table, self.total = table, total_errors(table)
        if not self.total.all():
            row = int(self.total.argmin())
            raise table.refusal(f"{table.labels[row]} has no uncertainty; give it one that is not 0", row)
        controlled = [(p.name, p.constraint) for p in table.free_parameters if p.constraint]
        self.rows = len(table) + len(controlled)
        self.cutter = cutter = Cutter(table, self.total, np.zeros((2, self.rows)))
        for source in sorted(table.sources, key=lambda source: source.name):
            cutter.add_source(source)
        for row, (name, control) in enumerate(controlled, len(table)):
            cutter.add_own(f"constraint on {name}", np.array([row]), np.eye(2, 1), np.array([control.r]))
        self.mixing = _mixing(table, [effects.name for effects in cutter.shared if effects.name])
        covariance = assemble(cutter, self._mixed(cutter.shared), self.rows)
        # Every shared effect made symmetric and eliminated. Only a Gaussian table is described exactly by it.
        self.symmetrised = self._errors(
            with_measured_effects(covariance, cutter.common), np.zeros((2, 0, self.rows)), cutter.shared
        )

    def _errors(self, covariance: Covariance, slopes: Floats, shared: list[Effects]) -> Errors:
        return Errors(covariance, slopes, tuple(effects for effects in shared if effects.name), self.mixing)

    def _mixed(self, shared: list[Effects]) -> list[Effects]:
        """The same covariance from independent effects."""
        if self.mixing is None:
            return shared
        named, mixed = [each for each in shared if each.name], [each for each in shared if not each.name]
        for effects, weights in zip(named, self.mixing.T, strict=True):
            rows = np.unique(np.concatenate([named[k].rows for k in np.flatnonzero(weights)]))
            columns = np.zeros((len(rows), 1))
            for k in np.flatnonzero(weights):
                columns[rows.searchsorted(named[k].rows)] += weights[k] * named[k].columns
            mixed.append(replace(effects, rows=rows, columns=columns))
        return mixed

    @cached_property
    def exact(self) -> Errors:
        covariance, slopes, shared = self.symmetrised.covariance, self.symmetrised.slopes, []
        for effects in self.cutter.shared:
            # A source that is declared one nuisance parameter stays one, where only an asymmetric row has it.
            alone = effects.name and len(effects.rows) == 1 and effects.source.assumption != "none"
            if alone and effects.slopes is None and covariance.skewed[effects.rows[0]]:
                effects = replace(effects, slopes=np.array([effects.columns] * 2))
            shared.append(effects)
        if count := sum(effects.columns.shape[1] for effects in shared if effects.slopes is not None):
            slopes, shared = _asymmetric_made_explicit(shared, self.rows, count)
            covariance = assemble(self.cutter, self._mixed(shared), self.rows + count, checked=True)
            covariance = replace(covariance, measured=self.symmetrised.covariance.measured)
        awkward = covariance.skewed.copy()
        if self.table.x_error is not None:
            awkward[: len(self.table)] |= self.table.x_error > 0
        if any(awkward[panel.rows].any() for panel in covariance.panels):
            covariance, slopes = _made_explicit(covariance, slopes, awkward)
        return self._errors(covariance, slopes, shared)


def _mixing(table: Table, names: list[str]) -> Floats | None:
    """The symmetric root of the nuisance parameters' correlations, in which each keeps its own r."""
    links = [link for link in table.source_correlations if link[2] and {*link[:2]} <= {*names}]
    if not links:
        return None
    correlation = np.eye(len(names))
    for first, second, rho in links:
        pair = [names.index(first), names.index(second)]
        correlation[pair, pair[::-1]] = rho
    values, vectors = np.linalg.eigh(correlation)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.where(np.abs(root) > 1e-13, root, 0.0)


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


def _made_explicit(covariance: Covariance, slopes: Floats, awkward: Flags) -> tuple[Covariance, Floats]:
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
