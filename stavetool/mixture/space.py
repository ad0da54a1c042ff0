"""The coordinates in which mixtures are fitted: offsets from the χ² fit, in units of its errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stavetool.fit.constraints import project
from stavetool.fit.search import search
from stavetool.fit.starts import linearised
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import column_sizes
from stavetool.model.model import Model
from stavetool.model.nuisances import decompose
from stavetool.table import Floats


@dataclass(frozen=True)
class Mixture:
    theta: Floats  # (component, parameter)
    weights: Floats
    shares: Floats  # (component, row)
    log_likelihood: float  # without the normalisation


class MixtureSpace:
    """A state is (start, component, 1 + parameter): the log weight, then the offset from the χ² fit."""

    def __init__(self, model: Model, start: Floats) -> None:
        # Rows stem from different components here, so none can tell another what a shared shift is.
        self.model = model = model.symmetrised
        self.likelihood = Likelihood(model)
        self.rows, self.fit = len(model.table), search(self.likelihood, model.inward(start[None])).best
        self.basis = self.fit.spread()[0].T * math.sqrt(self.rows)
        self.single = Mixture(self.fit.theta, np.ones(1), np.ones((1, self.rows)), -float(self.fit.q[0]) / 2)
        table, self.covariance = model.table, model.covariance
        self.correlated = bool(self.covariance.panels)
        if self.correlated and len(self.covariance) > self.rows:
            bare = tuple(replace(parameter, constraint=None) for parameter in table.parameters)
            self.covariance = decompose(replace(table, parameters=bare)).symmetrised.covariance
        # The rough cost of one component in one EM step, in independent rows.
        self.work = self.rows + sum(
            4 * panel.rows.size + panel.columns.size / 20 for panel in self.covariance.panels
        )
        self.linear = None
        if model.linear:
            residuals, jacobian = linearised(self.likelihood, self.fit)
            self.linear = residuals, self.basis @ jacobian

    def theta_at(self, offsets: Floats) -> Floats:
        theta = np.asarray(self.fit.theta[0] + offsets @ self.basis)
        if self.model.relations is None or self.model.relations.linear.all():
            return theta
        flat = theta.reshape(-1, self.model.size)
        scale = np.broadcast_to(1 / column_sizes(self.fit.root), flat.shape)
        return project(self.model, None, flat, scale)[0].reshape(theta.shape)

    def offsets_of(self, theta: Floats) -> Floats:
        return np.asarray((theta - self.fit.theta[0]) @ self.fit.root[0].T @ self._unwhiten)

    @cached_property
    def _unwhiten(self) -> Floats:
        return np.linalg.pinv(self.basis @ self.fit.root[0].T)

    @cached_property
    def linear_directions(self) -> Floats:
        """The offsets that move only one linear parameter of a nonlinear model."""
        moves = np.diag(np.abs(self.basis).max(0))[self.model.linear_parameters & self.model.curved]
        return self.offsets_of(self.fit.theta + moves[: 0 if self.model.relations else None])

    def residuals_at(self, offsets: Floats) -> tuple[Floats, Floats]:
        if self.linear:
            return self.linear[0] + offsets @ self.linear[1], self.linear[1][None, None]
        shape = offsets.shape[:2]
        found = self.likelihood.residuals(
            self.theta_at(offsets).reshape(-1, self.model.size), self.fit.inflation
        )
        residuals, jacobian = found.values, self.basis @ found.jacobian
        # Where the model is undefined for a component, that row cannot belong to it.
        usable = (np.abs(residuals) < 1e50) & np.isfinite(jacobian.sum(1))
        residuals, jacobian = np.where(usable, residuals, 1e50), np.where(usable[:, None], jacobian, 0)
        return residuals.reshape(*shape, -1), jacobian.reshape(*shape, *jacobian.shape[1:])

    def within_bounds(self, state: Floats) -> Floats:
        if not self.model.bounded:
            return state
        theta = self.theta_at(state[..., 1:])
        for _ in range(3):  # the other parameters follow one that is held at its bound
            excess = np.clip(theta, self.model.lower, self.model.upper) - theta
            lever = self.basis / np.abs(self.basis).max(0)
            follow = (lever.T @ self.basis) / np.einsum("ij,ij->j", lever, self.basis)[:, None]
            theta = theta + excess @ follow
        state[..., 1:] = self.offsets_of(np.clip(theta, self.model.lower, self.model.upper))
        return state

    def state_of(self, mixture: Mixture) -> Floats:
        return np.column_stack([np.log(mixture.weights + 1e-300), self.offsets_of(mixture.theta)])

    def log_densities(self, offsets: Floats) -> Floats:
        """(component, row), leaving out the correlations."""
        residuals = self.residuals_at(offsets[None])[0][0, :, : self.rows]
        return -0.5 * residuals * residuals
