"""A linearised fit that can be repeated without some rows, or with more freedom, for one solve each."""

import numpy as np

from stavetool.likelihood.points import norms
from stavetool.model.covariance import Precision
from stavetool.table import Floats, Indices

LEFT_OUT = 1e30  # a variance that takes a row out of the fit, and leaves its correlations without effect
UNSEEN = 1e-9  # a direction of which no more than this share of the information is left is undetermined


class LinearFit:
    """Least squares for `misfit` along `levers` (direction, row), which are orthonormal in the whole fit."""

    def __init__(
        self,
        precision: Precision,
        scales: Floats | None,
        extra: Floats,
        misfit: Floats,
        levers: Floats,
        nulls: Floats,
    ) -> None:
        self.precision, self.scales, self.extra = precision, scales, extra
        self.misfit, self.levers, self.nulls = misfit, levers, nulls
        solved = precision.solve(np.vstack([misfit, levers])[None])[0]
        values, vectors = np.linalg.eigh(solved[1:] @ levers.T)
        seen = values > UNSEEN
        self.lost, root = vectors[:, ~seen], vectors[:, seen] / np.sqrt(values[seen])
        self._solved_levers = root.T @ solved[1:]
        along = self._solved_levers @ misfit
        self.shift = root @ along  # from the whole fit, in its errors
        self.forces = solved[0] - along @ self._solved_levers  # C⁻¹ times the new residuals
        self.chi2 = float((misfit - self.shift @ levers) @ self.forces)
        kept = extra < LEFT_OUT
        self.dof = int(kept.sum() - seen.sum() - (norms(nulls[:, ~kept]) < UNSEEN).sum())

    @property
    def cost(self) -> float:
        """Of one repeat, in the units of `Covariance.cost`."""
        directions, rows = map(int, self.levers.shape)
        return (
            self.precision.covariance.cost + rows * directions * (1 + directions / 100) + directions**3 / 30
        )

    def without(self, rows: Indices) -> "LinearFit":
        extra = self.extra.copy()
        extra[rows] = LEFT_OUT
        precision = self.precision.covariance.inverse(self.scales, extra)
        return LinearFit(precision, self.scales, extra, self.misfit, self.levers, self.nulls)

    def fall_along(self, design: Floats) -> tuple[float, int]:
        """The fall in χ² when the fitted values may also move in these directions, and how many are new."""
        sizes = np.linalg.norm(design, axis=1)
        design = design[sizes > 0] / sizes[sizes > 0, None]
        if not len(design):
            return 0.0, 0
        whole, old = self.precision.solve(design[None])[0] @ design.T, self._solved_levers @ design.T
        values, vectors = np.linalg.eigh(whole - old.T @ old)
        new = values > UNSEEN * whole.diagonal().max()
        return float(((vectors.T @ design @ self.forces)[new] ** 2 / values[new]).sum()), int(new.sum())

    def row_shares(self, measurements: int, penalties: Floats | None = None) -> Floats:
        """Each measurement's share of χ², with the `penalties` of gvm's parts. They add up to the whole.

        A term that is not one row's own, that of a shared effect or of a control measurement, is divided
        among the rows that pull it away from 0, in proportion to their pull.
        """
        covariance, forces = self.precision.covariance, self.precision.solve(self.misfit[None, None])[0, 0]
        effects = covariance.project(forces[None])[0]  # each one's fitted value over its variance
        scales = np.ones((1, len(covariance.nu))) if self.scales is None else self.scales
        terms = covariance.per_effect(scales)[0] * effects**2
        if penalties is not None:
            totals = np.append(covariance.by_part(terms[None])[0], 1)
            terms *= (1 + np.append(penalties, 0) / np.maximum(totals, 1e-300))[covariance.effect_parts]
        start = len(covariance.own_rows)
        shares = (covariance.fixed + self.extra) * forces**2
        shares += np.bincount(covariance.own_rows, terms[:start], len(shares))
        for panel in covariance.panels:
            chosen, shape = slice(start, start + panel.parts.size), (len(panel.rows), 1, -1)
            pulls = panel.columns * forces[panel.rows][:, :, None] * effects[chosen].reshape(shape)
            shares[panel.rows] += np.vecdot(_proportions(pulls, 1), terms[chosen].reshape(shape))
            start += panel.parts.size
        own, others = shares[:measurements], shares[measurements:]
        if len(others) and len(self.levers):
            # The fit is in balance, so the measurements carry the force on each of the further rows.
            carried = np.linalg.pinv(self.levers[:, measurements:], UNSEEN) @ self.levers[:, :measurements]
            pulls = -carried * forces[:measurements] * forces[measurements:, None]
            return np.asarray(own + others @ _proportions(pulls, 1))
        return np.asarray(own + others.sum() / measurements)


def _proportions(pulls: Floats, axis: int) -> Floats:
    """The positive ones as shares of their sum; equal shares where there is none."""
    pulls = np.maximum(pulls, 0) + 1e-300
    return np.asarray(pulls / pulls.sum(axis, keepdims=True))
