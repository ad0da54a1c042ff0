"""The log posterior of a batch of chains at given variances, and its gradient."""

from dataclasses import dataclass, replace

import numpy as np

from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.likelihood.residuals import Residuals
from stavetool.model.covariance import Precision
from stavetool.model.model import Model
from stavetool.model.nuisances import made_explicit
from stavetool.posterior.nuisances import Sources
from stavetool.posterior.priors import Priors
from stavetool.table import Flags, Floats

DEAR_SOLVE = 5e3  # the `Covariance.cost` above which it pays to sample the shared effects too
X_PRECISION = 1e-2  # in errors of x: a row's term is then off by far less than the chains can tell
ROW_COST, COLUMNS_PER_ROW = 12, 100  # a sweep's work on a row, and the columns whose products cost as much


@dataclass
class Rows:
    """Arrays (chain, row) that are kept, because the predictor is dear."""

    distances: Floats  # unless x has errors: those are found anew for each variance
    residuals: Floats
    slopes: Floats | None = None  # of the residuals by the distances
    from_x: Floats | None = None  # what errors in x add to −2 ln L

    def take(self, other: "Rows", where: Flags) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            if mine is not None:
                np.copyto(mine, theirs, where=where)


class Target:
    """Uncertain variances are integrated out where that gives Student's t. Otherwise they are `latent`."""

    def __init__(self, model: Model, priors: Priors) -> None:
        self.model, self.priors, self.covariance = model, priors, model.covariance
        plain = Likelihood(model)
        self.working, self.cost = plain.working, plain.cost
        if self.working:
            self.working.x_precision = X_PRECISION
        parts = GammaVariance(self.covariance, self.working is None)
        self.student = len(parts.rest) > 0 and parts.exact and not parts.any_known
        self.latent = len(parts.rest) > 0 and not self.student
        self.cost += self.latent * self.covariance.cost * (1 + model.size / 2)
        self.sources = Sources(model, self.covariance, model.slopes)
        if self.student:  # a row's term is weight · ln(1 + e²/tolerated), or Gaussian if it has no r
            covariance, self.rows = self.covariance, parts.rows
            nu, fixed = covariance.nu[covariance.own_parts], covariance.fixed
            self.tolerated, self.weight = nu * covariance.own_variance, nu + 1
            self.known = np.divide(1, fixed, out=np.zeros(len(fixed)), where=fixed > 0)

    def adopt(self, modes: Points) -> Points:
        """The model's modes in this target's θ."""
        return modes

    def distances(self, theta: Floats) -> Floats:
        return self.model.distance_values(theta)

    def linearised(self, theta: Floats, scales: Floats | None) -> Residuals:
        if self.working is None:
            return Residuals(*self.model.distances(theta))
        return self.working(theta, scales)

    def rows_at(self, theta: Floats, scales: Floats | None, distances: Floats | None = None) -> Rows:
        """`distances` are those at θ, if they are known."""
        if (working := self.working) is not None and self.model.x_errors is not None:
            found = working(theta, scales)
            # The determinant has the stretch of y's variance; it should have that of the row's whole one.
            stretch, in_x = np.ones(found.values.shape), 1 - np.asarray(found.y_shares)
            stretch[:, working.rows] = (working.sides(scales)[1] / working.quoted[1]) ** 2
            return Rows(found.values, found.values, np.asarray(found.slopes), -np.log1p((stretch - 1) * in_x))
        distances = self.distances(theta) if distances is None else distances
        if working is None:
            return Rows(distances, distances)
        sides, error = working.quoted if scales is None else working.sides(scales)
        residuals, slopes = distances.copy(), np.ones(distances.shape)
        pulls, rates = sides.pulls(distances[:, working.rows])
        residuals[:, working.rows], slopes[:, working.rows] = error * pulls, error * rates
        return Rows(distances, residuals, slopes)

    def height(self, theta: Floats, rows: Rows, precision: Precision) -> Floats:
        residuals = rows.residuals
        if self.student:
            squares = residuals * residuals
            misfit = np.log1p(squares[:, self.rows] / self.tolerated) @ self.weight + squares @ self.known
        else:
            misfit = np.vecdot(residuals, precision.solve(residuals[:, None])[:, 0])
            misfit += 0 if rows.from_x is None else rows.from_x.sum(1)
        return np.fmax(self.priors.log_density(theta[:, : self.model.size]) - misfit / 2, -np.inf)

    def gradient(self, theta: Floats, scales: Floats | None, precision: Precision) -> Floats:
        found = self.linearised(theta, scales)
        if self.student:
            forces, own = found.values * self.known, found.values[:, self.rows]
            forces[:, self.rows] = self.weight * own / (self.tolerated + own * own)
        else:
            forces = precision.solve(found.values[:, None])[:, 0]
        jacobian = found.jacobian
        pull = forces @ jacobian[0].T if len(jacobian) == 1 else np.vecdot(jacobian, forces[:, None])
        return np.asarray(self.priors.gradient(theta) - pull)


class ExplicitTarget(Target):
    """A large linear problem with its shared effects in θ, so that a new variance needs no new inverse.

    The rows whose errors are then exactly known are reduced to as many as θ has entries.
    """

    def __init__(self, model: Model, priors: Priors) -> None:
        super().__init__(model, priors)
        covariance, slopes = made_explicit(model.covariance, model.slopes, np.ones(model.rows, dtype=bool))
        offset, design = (each[0] for each in model.distances(np.zeros((1, model.size))))
        system = np.zeros((model.count + slopes.shape[1] + 1, len(covariance)))
        system[: model.size, : model.rows], system[-1, : model.rows] = design, offset
        system[model.count : -1] = slopes[0]
        self.sources = Sources(model, covariance, slopes)
        kept = np.asarray(self.sources.columns.any(0))
        kept[covariance.own_rows] = True
        known = system[:, ~kept] / np.sqrt(covariance.fixed[~kept])
        reduced = np.asarray(np.linalg.qr(known.T, mode="r")).T
        system, more = np.hstack([system[:, kept], reduced]), reduced.shape[1]
        self.design, self.offset = system[:-1], system[-1]
        self.sources.columns = np.pad(self.sources.columns[:, kept], ((0, 0), (0, more)))
        self.covariance = replace(
            covariance,
            fixed=np.append(covariance.fixed[kept], np.ones(more)),
            fixed_skew=np.zeros(len(self.offset)),
            own_rows=np.flatnonzero(kept).searchsorted(covariance.own_rows),
            blocks=np.arange(len(self.offset)),
        )
        self.cost = ROW_COST * len(self.offset) * (1 + len(self.design) / COLUMNS_PER_ROW)

    def adopt(self, modes: Points) -> Points:
        size, rest = self.model.size, GammaVariance(self.model.covariance).rest
        theta, roots = np.pad(modes.theta, ((0, 0), (0, len(self.design) - size))), []
        errors = np.sqrt(self.covariance.uncorrelated(rest * (1 + modes.inflation)))
        for point, own, error in zip(theta, modes.root, errors, strict=True):
            weighted = (self.design / error).T
            point[size:] = -np.linalg.lstsq(weighted[:, size:], self.distances(point) / error)[0]
            # A trace of the mode's own root gives a scale to what only priors or relations determine.
            trace = 1e-3 * np.pad(own, ((0, 0), (0, len(point) - size)))
            roots.append(np.linalg.qr(np.vstack([weighted, trace]), mode="r"))
        normals = np.pad(modes.normals, ((0, 0), (0, 0), (0, len(self.design) - size)))
        return replace(modes, theta=theta, root=np.array(roots), residual=0 * theta, normals=normals)

    def distances(self, theta: Floats) -> Floats:
        return np.asarray(self.offset + theta @ self.design)

    def linearised(self, theta: Floats, scales: Floats | None) -> Residuals:
        return Residuals(self.distances(theta), self.design[None])


def target_of(model: Model, priors: Priors) -> Target:
    covariance = model.covariance
    large = model.linear and len(covariance.nu) and covariance.panels and covariance.cost > DEAR_SOLVE
    return (ExplicitTarget if large else Target)(model, priors)
