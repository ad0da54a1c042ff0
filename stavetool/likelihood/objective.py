"""−2 ln L of a model at a batch of points: Gaussian, or with its errors on errors."""

from copy import copy
from typing import Self

import numpy as np

from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.points import TINY, Points
from stavetool.likelihood.residuals import Residuals, WorkingErrors
from stavetool.model.covariance import Precision
from stavetool.model.model import Model
from stavetool.model.predictors import Linear
from stavetool.table import Floats

LARGEST_RESIDUAL = 1e45
COSTLY_CALL = 3000  # a call of the user's function, in the units of `Covariance.cost`


def _triangle(stacked: Floats) -> tuple[Floats, Floats]:
    """The square system of the same least squares as (batch, row, parameters + residual)."""
    count, upper = stacked.shape[2] - 1, np.asarray(np.linalg.qr(stacked, mode="r"))
    if upper.shape[1] < count:  # relations can make up for missing rows
        upper = np.pad(upper, ((0, 0), (0, count - upper.shape[1]), (0, 0)))
    return upper[:, :count, :count], upper[:, :count, count]


def reduce_rows(precision: Precision, residuals: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
    """The square system (root, residual) of a generalised least-squares step.

    It goes through a QR factorisation, because the normal equations fail for a polynomial in the year.
    """
    count = jacobian.shape[1]
    if not precision.panels:
        weight = 1 / np.sqrt(precision.variance)
        stacked = np.empty((len(residuals), count + 1, residuals.shape[1]))
        stacked[:, :count], stacked[:, count] = jacobian * weight[:, None], residuals * weight
        if count > 1:
            return _triangle(stacked.mT)
        size = np.maximum(np.abs(stacked[:, :1]).max(2, keepdims=True), TINY)
        unit = stacked[:, :1] / size
        length = np.maximum(np.sqrt(np.vecdot(unit, unit)), TINY)
        return size * length[:, None], np.vecdot(unit, stacked[:, 1:]) / length
    weight = precision.covariance.diagonal**-0.5
    basis, triangle = np.linalg.qr((jacobian * weight).mT)
    basis /= weight[:, None]
    solved = precision.solve(basis.mT)
    values, vectors = np.linalg.eigh(np.nan_to_num(solved @ basis))
    values = np.sqrt(np.maximum(values, 1e-30))[:, :, None]
    root = (values * vectors.mT) @ triangle
    reduced = (vectors.mT @ (solved @ residuals[:, :, None]) / values)[:, :, 0]
    return np.broadcast_to(root, (len(reduced), *root.shape[1:])).copy(), reduced


def _with_relations(root: Floats, residual: Floats, normals: Floats) -> tuple[Floats, Floats]:
    """Add each relation as a row that holds. No allowed move feels it, but it scales its parameters."""
    size = np.abs(root).max(1, keepdims=True)
    reach = np.where(size > TINY, np.abs(normals) / size, 0).max(2, keepdims=True)
    rows = normals / np.where(reach > 0, reach, np.maximum(np.abs(normals).max(2, keepdims=True), TINY))
    stacked = np.zeros((len(root), root.shape[1] + rows.shape[1], root.shape[2] + 1))
    stacked[:, : root.shape[1], :-1], stacked[:, : root.shape[1], -1] = root, residual
    stacked[:, root.shape[1] :, :-1] = rows
    return _triangle(stacked)


class Likelihood:
    """With `uncertain` it is the gamma-variance model's. `extra` is added to the rows' variances.

    `symmetric` says that `extra` has already turned each asymmetric error into a working error.
    """

    def __init__(
        self, model: Model, uncertain: bool = False, extra: Floats | None = None, symmetric: bool = False
    ) -> None:
        if uncertain and model.uncertain is not model:
            controlled, model = model.symmetrised.rows, model.uncertain
            extra = None if extra is None else np.insert(extra, controlled, np.zeros(model.auxiliary))
        self.model, self.extra, covariance = model, extra, model.covariance
        self.working = (
            WorkingErrors(model, extra)
            if (model.skewed and not symmetric) or model.x_errors is not None
            else None
        )
        plain = extra is None and self.working is None
        self.parts = GammaVariance(covariance, plain) if uncertain and len(covariance.nu) else None
        self.iterative = self.parts is not None and not self.parts.exact
        self.smooth = not (
            self.parts or self.working or model.has_kinks
        )  # a linear model then has one minimum
        self.quadratic = self.smooth and not model.curved
        self.separable = model.curved and bool(model.linear_parameters[: model.count].any())
        self.checks_roundoff = False
        self._precision = None if self.parts else covariance.inverse(extra=extra)
        self._formula = not isinstance(model.predictor, Linear)
        solve = covariance.cost if self.parts else model.rows
        self.cost = solve * (1 + model.size / 2) * (1 + self._formula) + model.size**3 / 30
        self.cost += COSTLY_CALL * (1 + model.count) * model.predictor.costly

    def checking_roundoff(self) -> Self:
        """The same likelihood, but infinite where rounding swamps the formula. It is slower."""
        checking = copy(self)
        checking.checks_roundoff = True
        return checking

    def scales(self, inflation: Floats) -> Floats | None:
        """Each part's λ."""
        return None if self.parts is None else self.parts.rest * (1 + inflation)

    def precision(self, inflation: Floats) -> Precision:
        return self._precision or self.model.covariance.inverse(self.scales(inflation), self.extra)

    def uninflated(self, count: int) -> Floats:
        return np.zeros((count, len(self.parts.rest) if self.parts else 0))

    def residuals(self, theta: Floats, inflation: Floats, smooth: bool = False) -> Residuals:
        if self.working is None:
            return Residuals(*self.model.distances(theta))
        return self.working(theta, self.scales(inflation), smooth)

    def residual_values(self, theta: Floats) -> Floats:
        """The residuals at the quoted errors. Without the Jacobian, a formula's cost much less."""
        return self.model.distance_values(theta) if self.working is None else self.working(theta, None).values

    def _reweighted(self, found: Residuals, inflation: Floats, pulls: Floats) -> Floats:
        assert self.parts is not None and self.working is not None and found.own_squares is not None
        own = (self.working.effects, found.own_squares)
        return self.parts.next_inflation(pulls, self.parts.rest * (1 + inflation), self.parts.rest, own)

    def _forces(self, found: Residuals, inflation: Floats) -> Floats:
        """C⁻¹ times the residuals."""
        return self.precision(inflation).solve(np.nan_to_num(found.values)[:, None])[:, 0]

    def _downhill_sides(self, theta: Floats, forces: Floats) -> Floats:
        """The points, with each nuisance parameter that sits on its kink facing the way that q falls."""
        model, theta = self.model, theta.copy()
        rising, falling = forces @ model.slopes.mT
        own = theta[:, model.count :]
        own[:] = np.where(own == 0, np.where(falling > np.maximum(-rising, 0), -0.0, 0.0), own)
        return theta

    def evaluate(self, theta: Floats, inflation: Floats) -> tuple[Points, Floats]:
        """The points, and what `next_inflation` needs to know of them."""
        model, found = self.model, self.residuals(theta, inflation)
        if self.working and self.parts:  # the residuals depend on the stretches, so those must keep up
            inflation = np.nan_to_num(self._reweighted(found, inflation, self._forces(found, inflation)))
            found = self.residuals(theta, inflation)
        if self.parts and self.parts.exact:
            inflation = self.parts.best_inflation(
                np.where(np.abs(found.values) < LARGEST_RESIDUAL, found.values, 0), self.parts.rest
            )
        if model.has_kinks and not theta[:, model.kinked].all():
            theta = self._downhill_sides(theta, self._forces(found, inflation) * found.slopes)
            found = self.residuals(theta, inflation)
        residuals, jacobian, normals = found.values, found.jacobian, model.violations(theta)[1]
        usable = np.abs(residuals).max(1) < LARGEST_RESIDUAL
        if self._formula or self.working:
            usable &= np.abs(jacobian).max((1, 2)) < 1 / TINY
        if model.relations:
            usable &= np.isfinite(normals).all((1, 2))
        if self.checks_roundoff:
            usable &= model.roundoff(theta) < 1
        if not usable.all():
            residuals = np.where(usable[:, None], residuals, 0.0)
            jacobian, normals = (np.where(usable[:, None, None], each, 0.0) for each in (jacobian, normals))
        precision, vectors = self.precision(inflation), residuals[:, None]
        if self.iterative and not self.working:
            vectors = np.concatenate(
                [vectors, np.broadcast_to(jacobian, (len(theta), *jacobian.shape[1:]))], 1
            )
        solved = precision.solve(vectors)
        q = np.vecdot(residuals, solved[:, 0])
        usable &= q > -1e-6  # rounding has overwhelmed a covariance stretched too far
        if self.parts:
            q += self.parts.penalty(inflation)
        q[~usable | np.isnan(q)] = np.inf
        root, residual = reduce_rows(precision, residuals, jacobian)
        if model.relations:
            root, residual = _with_relations(root, residual, normals)
        if self.working and self.parts:
            solved = np.nan_to_num(self._reweighted(found, inflation, solved[:, 0]))
        return Points(theta, inflation, q, root, residual, normals, np.zeros(len(q), dtype=bool)), solved

    def next_inflation(self, here: Points, solved: Floats, theta: Floats) -> Floats:
        """One reweighting, for a step from `here` to `theta`."""
        assert self.parts is not None
        if self.working:
            return solved
        pulls = solved[:, 0] + ((theta - here.theta)[:, None] @ solved[:, 1:])[:, 0]
        return self.parts.next_inflation(pulls, self.parts.rest * (1 + here.inflation), self.parts.rest)
