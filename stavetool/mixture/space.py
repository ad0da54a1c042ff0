"""The coordinates in which mixtures are fitted: offsets from the χ² fit, in units of its errors."""

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from stavetool.fit.constraints import project, pseudo_inverse
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit, search
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import column_sizes, norms
from stavetool.mixture.em import Problem
from stavetool.mixture.errors import RowErrors
from stavetool.table import Flags, Floats

UNDEFINED = 1e50  # the residual of a row that a component cannot predict
# From this cost of one evaluation, the starts race on the model's tangent and only the winner on the model.
SLOW_MODEL = 5e3
MANY_PARAMETERS = 10


@dataclass(frozen=True)
class Mixture:
    theta: Floats  # (component, θ)
    weights: Floats
    shares: Floats  # (component, row)
    log_likelihood: float  # without the normalisation
    free: float  # the parameters that count in a criterion, with the weights


class MixtureSpace:
    """A state is (start, component, 1 + direction): the log weight, then the offset from the χ² fit.

    Explicit nuisance parameters are common to the components. They are linearised at `shifts`, so each has
    the slope of its side there, and eliminated like the others.
    """

    def __init__(self, fit: Fit) -> None:
        model = fit.model
        tied = model.nuisances.mixing is not None or model.nuisances.offsets is not None
        if model.size > model.count and tied:  # their priors are not independent unit Gaussians
            fit = search(Likelihood(model.symmetrised), fit.best.theta[:, : model.count])
        self.fit, self.model, self.likelihood = fit, fit.model, fit.likelihood
        model, self.local = fit.model, Linearisation(fit.likelihood, fit.best)
        self.rows, self.bent = len(model.table), bool(model.relations and not model.relations.linear.all())
        self.dimension = self.local.spread.shape[1] - (model.size - model.count)
        self.basis = self._basis() * math.sqrt(self.rows)
        self.straight = not model.curved and self.likelihood.working is None
        self._on_tangent = not self.straight and (
            model.predictor.costly or (self.likelihood.cost > SLOW_MODEL and self.dimension > MANY_PARAMETERS)
        )
        self.slow = self._on_tangent or model.x_errors is not None  # so the search is on a simpler model
        self.controls = np.arange(self.rows, model.rows - (model.size - model.count))
        slopes = self.local.jacobian[model.count :, : self.rows]
        if model.has_kinks:  # on a kink, the slope of one side and not the mean of both
            slopes = self._effects(fit.best.theta)[0]
        self._linearise(fit.theta[model.count :], slopes)

    def _basis(self) -> Floats:
        """(direction, parameter). A nonlinear relation keeps its direction, and every step returns to it."""
        model, spread = self.model, self.local.spread[: self.model.count]
        if model.size > model.count:
            size = np.maximum(norms(spread), 1e-300)[:, None]
            vectors, values, _ = np.linalg.svd(spread / size, full_matrices=False)
            spread = (size * vectors * values)[:, : self.dimension]
        if not self.bent:
            return spread.T
        normals = (self.fit.best.normals[0] * self._scale)[:, : model.count]
        across = normals / np.maximum(norms(normals), 1e-300)[:, None] * self._scale[: model.count]
        return np.vstack([spread.T, across])

    @cached_property
    def _scale(self) -> Floats:
        return np.asarray(1 / column_sizes(self.fit.best.root)[0])

    def _effects(self, theta: Floats) -> Floats:
        """(batch, explicit nuisance parameter, row): the slopes of the measurements' residuals."""
        with np.errstate(all="ignore"):
            jacobian = self.likelihood.residuals(theta, self.fit.best.inflation).jacobian
        return np.nan_to_num(jacobian[:, self.model.count :, : self.rows])

    def _linearise(self, shifts: Floats, slopes: Floats) -> None:
        model = self.model
        self.shifts, self.centre = shifts, np.append(self.fit.theta[: model.count], shifts)
        self.errors = RowErrors(model.covariance, slopes)
        self._taken_up = shifts @ self.errors.shared
        residuals, jacobian = self._evaluated(np.zeros((1, 1, len(self.basis))))
        self.tangent = Problem.linear(residuals[0, 0], jacobian[0, 0], self.rows, confined=self.confined)
        curved = Problem(self._evaluated, self.rows, confined=self.confined)
        self.exact = self.tangent if self.straight else curved
        rough = Problem(partial(self._evaluated, rough=True), self.rows, confined=self.confined)
        self.searched = self.tangent if self._on_tangent else rough if self.slow else self.exact

    def best_shifts(self, mixture: Mixture) -> Floats:
        residuals = self.exact.residuals_at(self.offsets_of(mixture.theta)[None])[0][0, :, : self.rows]
        mean = np.where(residuals < UNDEFINED, mixture.shares * residuals, 0).sum(0)
        return -self.errors.shared @ self.errors.solve(mean)

    def shifted(self, mixture: Mixture, shifts: Floats, pinned: Flags) -> Self:
        """The same space, linearised at these nuisance parameters. The `pinned` stay on their kinks."""
        model, theta, moved = self.model, mixture.theta.copy(), copy(self)
        theta[:, model.count :] = shifts = np.where(pinned, 0.0, shifts)
        slopes = (self._effects(theta) * mixture.shares[:, None]).sum(0)
        moved._linearise(shifts, slopes * ~pinned[:, None])
        return moved

    def theta_at(self, offsets: Floats) -> Floats:
        theta = np.tile(self.centre, (*offsets.shape[:-1], 1))
        theta[..., : self.model.count] += offsets @ self.basis
        return theta

    def offsets_of(self, theta: Floats) -> Floats:
        return np.asarray((theta - self.centre)[..., : self.model.count] @ self._coordinates)

    @cached_property
    def _coordinates(self) -> Floats:
        size = np.maximum(np.abs(self.basis).max(0), 1e-300)
        if self.basis.size == 1:
            return 1 / self.basis
        return np.asarray(np.linalg.pinv(self.basis / size, rcond=1e-15) / size[:, None])

    @cached_property
    def linear_directions(self) -> Floats:
        """The offsets that move only one linear parameter of a nonlinear model."""
        model = self.model
        alone = model.linear_parameters[: model.count] & model.curved & (not model.relations)
        return np.asarray(np.diag(np.abs(self.basis).max(0))[alone] @ self._coordinates)

    def along_relations(self, theta: Floats) -> Floats:
        """(batch, direction, direction): the projection onto the moves that the relations allow there."""
        normals = np.nan_to_num(self.model.violations(theta)[1][:, :, : self.model.count] @ self.basis.T)
        return np.asarray(np.eye(len(self.basis)) - pseudo_inverse(normals) @ normals)

    def _evaluated(self, offsets: Floats, rough: bool = False) -> tuple[Floats, Floats]:
        """A `rough` one keeps the effective variances of the χ² fit, and looks for no true x."""
        model, shape = self.model, offsets.shape[:2]
        theta = self.theta_at(offsets).reshape(-1, model.size)
        with np.errstate(all="ignore"):
            if rough:
                residuals, jacobian = (each * self.local.slopes for each in model.distances(theta))
            else:
                found = self.likelihood.residuals(theta, self.fit.best.inflation)
                residuals, jacobian = found.values, found.jacobian
            jacobian = self.basis @ jacobian[:, : model.count]
            jacobian = self.along_relations(theta) @ jacobian if self.bent else jacobian
        if len(self.shifts):
            kept = self.rows + len(self.controls)
            residuals, jacobian = residuals[:, :kept], jacobian[..., :kept]
            residuals[:, : self.rows] -= self._taken_up
        # Where the model is undefined for a component, that row cannot belong to it.
        usable = (np.abs(residuals) < UNDEFINED) & np.isfinite(jacobian.sum(1))
        residuals, jacobian = np.where(usable, residuals, UNDEFINED), np.where(usable[:, None], jacobian, 0)
        return residuals.reshape(*shape, -1), jacobian.reshape(*shape, *jacobian.shape[1:])

    def confined(self, offsets: Floats) -> Floats:
        """The nearest offsets that are within the bounds and meet the relations."""
        model, count = self.model, self.model.count
        if not (model.bounded or self.bent):
            return offsets
        theta = self.theta_at(offsets).reshape(-1, model.size)
        lever = self.basis / np.maximum(np.abs(self.basis).max(0), 1e-300)
        follow = (lever.T @ self.basis) / np.maximum(np.vecdot(lever.T, self.basis.T), 1e-300)[:, None]
        for _ in range(3 * model.bounded):  # the other parameters follow one that is held at its bound
            theta[:, :count] += (np.clip(theta, model.lower, model.upper) - theta)[:, :count] @ follow
        theta = np.clip(theta, model.lower, model.upper)
        if model.relations:
            theta, _, met = project(model, None, theta, np.broadcast_to(self._scale, theta.shape))
            theta[~met] = self.centre
        return self.offsets_of(theta).reshape(offsets.shape)

    def state_of(self, mixture: Mixture) -> Floats:
        return np.column_stack([np.log(mixture.weights + 1e-300), self.offsets_of(mixture.theta)])

    def log_densities(self, offsets: Floats) -> Floats:
        """(component, row), leaving out the correlations."""
        residuals = self.searched.residuals_at(offsets[None])[0][0, :, : self.rows]
        return -0.5 * residuals * residuals

    @cached_property
    def single(self) -> Mixture:
        """The χ² fit. A constrained parameter counts by the share of it that the data determine."""
        constrained = float((self.tangent.at_centre[1][:, self.rows :] ** 2).sum()) / self.rows
        return Mixture(
            self.fit.best.theta,
            np.ones(1),
            np.ones((1, self.rows)),
            -self.fit.q / 2,
            self.dimension - constrained,
        )
