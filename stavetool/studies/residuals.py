"""How each measurement sits in the χ² fit: its weight, its pull and its share of the tension."""

from functools import cached_property

import numpy as np

from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.points import norms
from stavetool.model.effects import source_sizes
from stavetool.table import Floats, Indices, Source


class Residuals:
    """The fit linearised at its minimum. Arrays run over the model's rows, in units of their errors."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.local = fit, Linearisation(fit.likelihood, fit.best)
        self.model, self.table, self.rows = fit.model, fit.model.table, len(fit.model.table)
        self.theta, self.spread = fit.theta, self.local.spread
        self.gof, self.chi2, self.precision = goodness(fit.q, self.model.dof), fit.q, self.local.precision
        self.misfit, self.levers = (
            -self.local.residuals,
            self.local.levers,
        )  # the first is measured minus fitted
        solved = self.local.solve(np.vstack([self.misfit, self.levers]))
        self.solved_misfit, self.solved_levers = solved[0], solved[1:]
        self.pinned = (self.theta <= self.model.lower) | (self.theta >= self.model.upper)
        # The directions in which the fit can follow the data: not those of a parameter at its bound.
        held = self.spread[self.pinned] / norms(self.spread[self.pinned])[:, None]
        self._loose = np.eye(self.spread.shape[1]) - (np.linalg.pinv(held) @ held if len(held) else 0)

    @cached_property
    def residual_errors(self) -> Floats:
        """The error of each residual, which is smaller than the measurement's: the fit follows it."""
        variance = (1 - ((self._loose @ self.levers) ** 2).sum(0))[: self.rows]
        return np.asarray(np.sqrt(np.where(variance > 1e-12, variance, np.nan)))

    @cached_property
    def pulls(self) -> Floats:
        return np.asarray(self.misfit[: self.rows] / self.residual_errors)

    @cached_property
    def chi2_drops(self) -> Floats:
        """The fall in χ² when each measurement, and then each control measurement, is left out."""
        diagonal = self.precision.diagonal[0]
        free = diagonal - ((self._loose @ self.solved_levers) ** 2).sum(0)
        return np.asarray(self.solved_misfit**2 / np.where(free > 1e-12 * diagonal, free, np.inf))

    @cached_property
    def responses(self) -> Floats:
        """(parameter, row): the shift of each parameter when a row moves by its error."""
        return np.asarray(self.spread[: self.model.count] @ self.solved_levers * self.model.unit[:, None])

    @cached_property
    def weights(self) -> Floats:
        """(parameter, measurement): the derivative of each parameter by each value."""
        return np.asarray((self.responses * self.local.slopes)[:, : self.rows] / self.model.errors)

    @cached_property
    def errors(self) -> Floats:
        """Propagated from the symmetrised errors, so that they do not depend on a side."""
        moves = np.hstack([self.weights * self.model.errors, self.responses[:, self.rows :]])
        return norms(self.model.symmetrised.covariance.project(moves[:, : self.model.symmetrised.rows]))

    def variance_shares(self, source: Source) -> Floats:
        """wᵀ C_s w over the whole variance, per parameter. An indefinite matrix can make it negative."""
        shifts = np.zeros((self.model.count, self.rows))
        shifts[:, source.rows] = source_sizes(self.table, source, self.model.errors)
        shifts *= self.weights * self.model.errors / self.errors[:, None]
        shares = (shifts**2).sum(1)
        for block in source.blocks:
            inside, rho = shifts[:, block.rows], block.correlation
            own = (inside**2).sum(1)
            shares += (
                np.vecdot(inside @ rho, inside) - own
                if isinstance(rho, np.ndarray)
                else rho * (inside.sum(1) ** 2 - own)
            )
        return np.asarray(shares)

    def correlation(self, rows: Indices) -> Floats:
        """The correlation matrix of these measurements."""
        covariance = self.model.symmetrised.covariance
        if not covariance.panels:
            return np.eye(len(rows))
        effects = covariance.project(np.equal.outer(rows, np.arange(len(covariance))).astype(float))
        return np.clip(effects @ effects.T, -1, 1)

    @cached_property
    def groups(self) -> dict[str, Indices]:
        members: dict[str, list[int]] = {}
        for row, group in enumerate(self.table.groups):
            if group:
                members.setdefault(group, []).append(row)
        return {group: np.array(rows) for group, rows in members.items()}

    def chi2_of(self, rows: Indices) -> float:
        """These measurements' χ² about the common fit."""
        misfit = self.misfit[rows]
        if not self.model.covariance.panels:
            return float(misfit @ misfit)
        alone = np.isin(np.arange(len(self.misfit)), rows)
        precision = self.model.covariance.inverse(extra=np.where(alone, 0, 1e30))
        return float(self.misfit * alone @ precision.solve((self.misfit * alone)[None, None])[0, 0])

    @cached_property
    def between_groups(self) -> tuple[float, int] | None:
        """The fall in χ², and its degrees of freedom, when each group gets parameters of its own."""
        if (
            len(self.groups) < 2
            or len(self.groups) * self.levers.size > 2e7
            or len(self.groups) * len(self.theta) > 1000
        ):
            return None
        masks = np.zeros((len(self.groups), len(self.misfit)))
        for mask, rows in zip(masks, self.groups.values(), strict=True):
            mask[rows] = 1
        # The groups are compared with each other, so control measurements and bounds have no say.
        common = self.levers * (np.arange(len(self.misfit)) < self.rows)
        apart = np.vstack([common, (masks[:, None] * common).reshape(-1, len(self.misfit))])
        (fall, dof), (common_fall, common_dof) = self._fall_along(apart), self._fall_along(common)
        return (max(fall - common_fall, 0.0), dof - common_dof) if dof > common_dof else None

    def _fall_along(self, design: Floats) -> tuple[float, int]:
        """The fall in χ² when the fitted values may move in these directions, and how many they are."""
        design = design / np.maximum(norms(design), 1e-300)[:, None]
        values, vectors = np.linalg.eigh(self.precision.solve(design[None])[0] @ design.T)
        seen = values > 1e-11 * values[-1]
        return float(((vectors.T @ design @ self.solved_misfit)[seen] ** 2 / values[seen]).sum()), int(
            seen.sum()
        )
