"""A fit at one point as a linear, Gaussian problem: what toys, weights and pulls are computed from."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stavetool.fit.constraints import constants
from stavetool.likelihood.objective import Likelihood, reduce_rows
from stavetool.likelihood.points import Points, covariance_root, norms
from stavetool.model.covariance import Covariance
from stavetool.model.effects import KNOWN
from stavetool.results import Nuisance
from stavetool.table import Floats

ON_KINK = 1e-7  # of a nuisance parameter
MOST_NUISANCE_ENTRIES = 2e7  # named nuisance parameters times rows


class Linearisation:
    """Arrays run over the model's rows. On a kink the slope is the mean of both sides'."""

    def __init__(self, likelihood: Likelihood, point: Points) -> None:
        self.likelihood, self.model, self.point, self.theta = (
            likelihood,
            likelihood.model,
            point,
            point.theta[0],
        )
        model, theta = self.model, point.theta[:1]
        if (pinned := model.kinked & (np.abs(self.theta) < ON_KINK)).any():
            theta = np.where(pinned, [[0.0], [-0.0]], theta)
        with np.errstate(all="ignore"):
            found = likelihood.residuals(theta, point.inflation[[0] * len(theta)], smooth=True)
        self.residuals: Floats = np.nan_to_num(found.values[0])  # fitted minus measured
        self.jacobian: Floats = np.nan_to_num(found.jacobian.mean(0))
        self.slopes, self.y_shares = (
            np.nan_to_num(np.broadcast_to(each, found.values.shape)[0])
            for each in (found.slopes, found.y_shares)
        )
        self.precision = likelihood.precision(point.inflation[:1])

    @cached_property
    def covariance(self) -> Covariance:
        """The model's, in which what an error in x adds is exactly known."""
        covariance, share = self.model.covariance, self.y_shares
        if self.model.x_errors is None:
            return covariance
        from_x = (1 - share) * covariance.uncorrelated(self.likelihood.scales(self.point.inflation[:1]))[0]
        own = covariance.own_variance * share[covariance.own_rows]
        return replace(covariance, fixed=covariance.fixed * share + from_x, own_variance=own)

    @cached_property
    def spread(self) -> Floats:
        """The root of the covariance of θ: (parameter, direction)."""
        if self.model.gaussian:
            return np.asarray(self.point[:1].spread()[0])
        root = reduce_rows(self.precision, self.residuals[None], self.jacobian[None])[0]
        if self.model.relations:  # the point's own root has a scale for parameters that only they involve
            root = np.concatenate([root, 1e-6 * self.point.root[:1]], axis=1)
        return np.asarray(covariance_root(root, self.point.normals[:1])[0])

    @cached_property
    def levers(self) -> Floats:
        """(direction, row): how the residuals move per error of the fit; orthonormal under C⁻¹."""
        return self.spread.T @ self.jacobian

    @cached_property
    def reported(self) -> Floats:
        """(quantity, direction): the same for the model's `reported`, in the engine's units."""
        spread = self.model.reported.propagated(self.theta[None], self.spread[None])[1][0]
        return np.asarray(spread * ~constants(self.model, self.point)[:, None])

    def solve(self, vectors: Floats) -> Floats:
        """C⁻¹ times each of (vector, row)."""
        return np.asarray(self.precision.solve(vectors[None])[0])

    def nuisances(self, widening: Floats | float = 1.0) -> dict[str, Nuisance]:
        """The sources that are one nuisance parameter. `widening` multiplies the impacts on each quantity."""
        model, named, mixing = self.model, self.model.nuisances.named, self.model.nuisances.mixing
        if not named or len(named) * model.rows > MOST_NUISANCE_ENTRIES:
            return {}
        scales = self.likelihood.scales(self.point.inflation[:1])
        variances = np.array(
            [1.0 if scales is None or each.part == KNOWN else scales[0, each.part] for each in named]
        )
        stretches = np.sqrt(variances).tolist()
        columns = np.zeros((len(named), model.rows))
        for column, effects in zip(columns, named, strict=True):
            column[effects.rows] = effects.columns[:, 0] * self.slopes[effects.rows]
        # Each one's prior covariance with the residuals.
        prior = np.diag(variances) if mixing is None else (mixing * variances) @ mixing.T
        columns = variances[:, None] * columns if mixing is None else prior @ columns
        solved = self.solve(columns)
        along = solved @ self.levers.T
        errors = np.sqrt(np.maximum(prior.diagonal() - np.vecdot(solved, columns) + norms(along) ** 2, 0))
        impacts = along @ self.reported.T * model.reported.unit * widening
        return {
            effects.name: Nuisance(
                pull,
                error,
                dict(zip(model.reported.names, row, strict=True)),
                None if scales is None else stretch,
            )
            for effects, pull, error, row, stretch in zip(
                named,
                (model.nuisances.means + solved @ self.residuals).tolist(),
                errors.tolist(),
                impacts.tolist(),
                stretches,
                strict=True,
            )
        }
