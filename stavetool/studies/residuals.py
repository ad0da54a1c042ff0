"""How each measurement sits in a least-squares fit: its fitted value, its pull and its weight."""

from functools import cached_property

import numpy as np

from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.points import norms
from stavetool.model.covariance import Covariance
from stavetool.results import LEAST_SQUARES
from stavetool.studies.linear_fit import LinearFit
from stavetool.table import Floats, Indices

NO_FREEDOM = 1e-12  # the share of a row's variance that is left to its residual when it alone fixes the fit
ON_CURVE = 1e-6  # in errors: a residual too small to divide by


def covariances_with(covariance: Covariance, rows: Indices) -> Floats:
    """These rows of the matrix."""
    return covariance.spread(covariance.project(np.equal.outer(rows, np.arange(len(covariance))) * 1.0))


class Residuals:
    """A method's fit, linearised at its minimum. Arrays run over the model's rows, in their errors."""

    def __init__(self, fit: Fit, method: str = LEAST_SQUARES, local: Linearisation | None = None) -> None:
        self.fit, self.method, self.local = fit, method, local or Linearisation(fit.likelihood, fit.best)
        self.model, self.table, self.rows = fit.model, fit.model.table, len(fit.model.table)
        self.theta, self.spread, self.levers = fit.theta, self.local.spread, self.local.levers
        self.gof, self.precision = goodness(fit.q, self.model.dof), self.local.precision
        self.misfit = -self.local.residuals  # measured minus fitted
        solved = self.local.solve(np.vstack([self.misfit, self.levers]))
        self.solved_misfit, self.solved_levers = solved[0], solved[1:]
        self.pinned = (self.theta <= self.model.lower) | (self.theta >= self.model.upper)
        # The directions in which the fit can follow the data: not those of a parameter at its bound.
        self.loose = np.eye(self.spread.shape[1])
        if self.pinned.any():
            held = self.spread[self.pinned] / np.maximum(norms(self.spread[self.pinned]), 1e-300)[:, None]
            self.loose = np.linalg.svd(held)[2][np.linalg.matrix_rank(held, 1e-8) :]
        self.extra = np.zeros(self.model.rows) if fit.likelihood.extra is None else fit.likelihood.extra

    @cached_property
    def exact(self) -> bool:
        """Whether the linearised fit, with or without some of its rows, is the fit itself."""
        model, table = self.model, self.table
        plain = not (len(model.nulls) or table.postfits or self.fit.likelihood.parts)
        return model.linear and plain and not model.bounded and not any(s.follows_fit for s in table.sources)

    @cached_property
    def linear(self) -> LinearFit:
        scales = self.fit.likelihood.scales(self.fit.best.inflation)
        return LinearFit(
            self.precision, scales, self.extra, self.misfit, self.loose @ self.levers, self.model.nulls
        )

    @cached_property
    def fitted(self) -> Floats:
        return self.model.predictions(self.theta)

    @cached_property
    def _slopes(self) -> Floats:
        return np.where(self.local.slopes != 0, self.local.slopes, np.nan)[: self.rows]

    @cached_property
    def parameter_levers(self) -> Floats:
        """(direction, measurement): the part of `levers` that moves the predictions alone."""
        count = self.model.count
        return np.asarray(self.spread[:count].T @ self.local.jacobian[:count, : self.rows])

    @cached_property
    def fitted_errors(self) -> Floats:
        """In the table's units."""
        return np.asarray(norms(self.parameter_levers.T) / np.abs(self._slopes) * self.model.errors)

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        """Each measurement's: that of its residual, and what the explicit nuisance parameters add."""
        model, own = self.model, (self.model.variances + self.extra)[: self.rows]
        if not (explicit := model.slopes.shape[1]):
            return own, 0 * own
        shifts = self.local.jacobian[model.size - explicit :, : self.rows]
        priors = covariances_with(model.covariance, np.arange(model.rows - explicit, model.rows))
        return own, (shifts * (priors[:, -explicit:] @ shifts - 2 * priors[:, : self.rows])).sum(0)

    @cached_property
    def leverages(self) -> Floats:
        """The share of each measurement's whole variance that the fit takes up."""
        return np.asarray(((self.loose @ self.parameter_levers) ** 2).sum(0) / sum(self._variances))

    @cached_property
    def difference_errors(self) -> Floats:
        """The error of y − f in the table's units, which is less than that of y: the fit follows it."""
        model, (own, shared) = self.model, self._variances
        if self.fit.likelihood.working:  # the error that applies at this distance, and not the slope there
            u, misfit = self.theta[model.size - model.slopes.shape[1] :], self.misfit[: self.rows]
            shifts = np.maximum(u, 0) @ model.slopes[0] + np.minimum(u, 0) @ model.slopes[1]
            distances = (self.model.values - self.fitted) / model.errors - shifts[: self.rows]
            ratios = np.divide(distances, misfit, out=1 / self._slopes, where=np.abs(misfit) > ON_CURVE)
            own, shared = own * ratios**2, shared / self._slopes**2
        left = np.where(1 - self.leverages > NO_FREEDOM, 1 - self.leverages, np.nan)
        return np.asarray(np.sqrt((own + shared) * left) * model.errors)

    @cached_property
    def pulls(self) -> Floats:
        if self.model.gaussian:  # the residuals have kept digits that y − f would lose
            return np.asarray(self.misfit[: self.rows] * self.model.errors / self.difference_errors)
        return np.asarray((self.model.values - self.fitted) / self.difference_errors)

    @cached_property
    def chi2_drops(self) -> Floats:
        """The fall in χ² when each of the model's rows is left out."""
        diagonal = self.precision.diagonal[0]
        free = diagonal - ((self.loose @ self.solved_levers) ** 2).sum(0)
        return np.asarray(self.solved_misfit**2 / np.where(free > NO_FREEDOM * diagonal, free, np.inf))

    @cached_property
    def responses(self) -> Floats:
        """(reported quantity, row): the shift of each quantity when a row's residual moves by its error."""
        return np.asarray(self.local.reported @ self.solved_levers * self.model.reported.unit[:, None])

    @cached_property
    def weights(self) -> Floats:
        """(reported quantity, measurement): the derivative of each quantity by each value."""
        return np.asarray((self.responses * self.local.slopes)[:, : self.rows] / self.model.errors)

    def correlation(self, rows: Indices) -> Floats:
        """The correlation matrix of these measurements."""
        covariance = self.model.symmetrised.covariance
        if not covariance.panels:
            return np.eye(len(rows))
        nulls = self.model.symmetrised.nulls
        effects = covariance.project(np.equal.outer(rows, np.arange(len(covariance))) - nulls.T[rows] @ nulls)
        effects /= norms(effects)[:, None]
        return np.clip(effects @ effects.T, -1, 1)

    @cached_property
    def groups(self) -> dict[str, Indices]:
        members: dict[str, list[int]] = {}
        for row, group in enumerate(self.table.groups):
            if group:
                members.setdefault(group, []).append(row)
        return {group: np.array(rows) for group, rows in members.items()}

    @cached_property
    def controls(self) -> dict[str, int]:
        """The row of each parameter's control measurement."""
        names = [parameter.name for parameter in self.table.free_parameters if parameter.constraint]
        return {name: row for row, name in enumerate(names, self.rows)}

    def own_values(self, rows: Indices) -> Floats:
        """The directions in which the residuals may move if these rows get parameters of their own."""
        design = np.zeros((len(self.parameter_levers), self.model.rows))
        design[:, rows] = self.parameter_levers[:, rows]
        return design
