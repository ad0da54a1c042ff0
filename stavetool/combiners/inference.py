"""The Gaussian answers that any result can give to further questions: curves, contours, bands, tensions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from stavetool.combiners.tails import significance_of_origin
from stavetool.likelihood.distributions import log_sum_exp
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.mixture.regions import GaussianSum
from stavetool.model.model import Model
from stavetool.model.predictors import Predictor, curve_at
from stavetool.options import Options
from stavetool.results import Band, Contour, Curve, Estimate, Result
from stavetool.table import Floats, Indices

# One and two sigma's worth of probability; a rise of 1 holds only 39.3% in two dimensions.
CONTOUR_PROBABILITIES = (math.erf(math.sqrt(0.5)), math.erf(math.sqrt(2)))
CONTOUR_POINTS = 61
NO_ERROR = 1e-7  # of a row's error: what stands for none, so that its pull is finite


def correlation_of(spread: Floats) -> Floats:
    """The correlation matrix of the covariance spread · spreadᵀ."""
    unit = spread / np.maximum(norms(spread), 1e-300)[:, None]
    correlation = np.clip(unit @ unit.T, -1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation


def nearest_piece(pieces: Sequence[tuple[float, float]], value: float) -> tuple[float, float]:
    return min(pieces, key=lambda piece: max(piece[0] - value, value - piece[1]))


def estimate_from(model: Model, index: int, value: float, pieces: list[tuple[float, float]]) -> Estimate:
    """An estimate of one of `model.reported` in the table's units, from one in the engine's."""
    origin, unit = float(model.reported.origin[index]), float(model.reported.unit[index])
    low, high = nearest_piece(pieces, value)
    return Estimate(
        origin + unit * float(value),
        unit * max(float(value - low), 0.0),
        unit * max(float(high - value), 0.0),
        tuple((origin + unit * float(low), origin + unit * float(high)) for low, high in pieces),
        derived=index >= model.count,
    )


class Inference:
    """θ as a sum of Gaussians (weights, means, covariance roots), in the engine's units.

    Methods that know better than that override what they can.
    """

    scale = 1.0  # the factor by which the method has widened its errors, as the PDG's S does

    def __init__(
        self,
        model: Model,
        options: Options,
        estimates: Mapping[str, Estimate],
        gaussians: tuple[Floats, Floats, Floats],
    ) -> None:
        self.model, self.options, self.estimates = model, options, estimates
        self.weights, self.means, self.spreads = gaussians
        self.quantities = model.reported

    @classmethod
    def of(cls, model: Model, options: Options, result: Result) -> "Inference":
        """One Gaussian with a result's values, errors and correlation."""
        estimates, count = [result.parameters[name] for name in model.names], model.count
        correlation = np.eye(count) if result.correlation is None else result.correlation[:count, :count]
        values, vectors = np.linalg.eigh(correlation)
        errors = np.array([e.error for e in estimates]) / model.unit / options.sigmas
        spread = np.zeros((model.size, count))
        spread[:count] = errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))
        mean = model.inward(np.array([e.value for e in estimates]))
        minus, plus = estimates[0].minus, estimates[0].plus
        one_quantity = len(model.reported) == 1 and model.table.is_average
        kind = _TwoSided if one_quantity and minus > 0 and plus > 0 and minus != plus else cls
        return kind(model, options, result.parameters, (np.ones(1), mean[None], spread[None]))

    def reported(self) -> tuple[Floats, Floats]:
        """Each Gaussian's values (Gaussian, quantity) and covariance root, with the derived quantities."""
        return self.quantities.propagated(self.means, self.spreads)

    def carried_to(self, other: Model) -> Floats:
        """The means as θ of a model with the same parameters."""
        return other.inward(self.model.outward(self.means))

    def span(self, index: int, points: int, margin: float = 2.2) -> Floats:
        """Values of one quantity that show its whole interval and what lies around it."""
        quantities, estimate = self.quantities, self.estimates[self.quantities.names[index]]
        widths = [w for w in (estimate.minus, estimate.plus) if 0 < w < math.inf]
        error = max(widths, default=float(norms(self.reported()[1][0, index]) * quantities.unit[index]))
        ends = [end for piece in estimate.intervals for end in piece if math.isfinite(end)] + [estimate.value]
        reach = (margin + 1) * error / min(self.options.sigmas, 2) - error / 2
        low, high = (
            np.array([min(ends) - reach, max(ends) + reach]) - quantities.origin[index]
        ) / quantities.unit[index]
        return np.asarray(
            np.linspace(max(low, quantities.lower[index]), min(high, quantities.upper[index]), points)
        )

    def outward(self, index: int, values: Floats) -> Floats:
        return np.asarray(self.quantities.origin[index] + self.quantities.unit[index] * values)

    def range_of(self, name: str) -> tuple[float, float]:
        """The values that the method allows a quantity."""
        bounds = ((p.min, p.max) for p in self.model.table.parameters if p.name == name)
        return next(bounds, (-math.inf, math.inf))

    def marginal(self, index: int) -> GaussianSum:
        means, spreads = self.reported()
        return GaussianSum(
            self.weights,
            means[:, index],
            np.maximum(norms(spreads[:, index]), 1e-15 * np.abs(means[:, index]) + 1e-300),
        )

    def curve_at(self, x: Floats) -> Predictor:
        table = self.model.table
        if table.model is None:
            raise table.refusal("there is no model to predict from; give the quantities under `derived`")
        if table.at and (table.function is not None or table.names_in(table.model) & table.at.keys()):
            raise table.refusal(
                "the model has more predictors than x; add the points as excluded measurements"
            )
        return curve_at(table, {"x": x})

    def curve(self, index: int) -> Curve:
        marginal = self.marginal(index)
        x = marginal.grid(4.5, 201)
        height = marginal.log_density(x)
        cut = marginal.log_density(np.array(marginal.densest(self.options.cl)[0][:1]))
        threshold = np.full(len(x), 2 * (height.max() - cut[0]))
        return Curve(self.outward(index, x), 2 * (height.max() - height), threshold, "density")

    def contour(self, first: int, second: int) -> Contour:
        means, spreads = (each[:, [first, second]] for each in self.reported())
        widths = norms(spreads)
        ends = zip(
            (means - 3.5 * widths).min(0),
            (means + 3.5 * widths).max(0),
            strict=True,
        )
        x, y = (np.linspace(low, high, 4 * CONTOUR_POINTS) for low, high in ends)
        terms = []
        for weight, mean, spread, width in zip(self.weights, means, spreads, widths, strict=True):
            rho = np.clip(correlation_of(spread)[0, 1], -1 + 1e-9, 1 - 1e-9)
            u, v = (x - mean[0]) / width[0], (y[:, None] - mean[1]) / width[1]
            log_scale = math.log(weight + 1e-300) - np.log(width).sum() - math.log1p(-rho * rho) / 2
            terms.append(log_scale - (u * u - 2 * rho * u * v + v * v) / (2 - 2 * rho * rho))
        return self.density_contour(first, second, x, y, log_sum_exp(np.array(terms), axis=0))

    def density_contour(self, first: int, second: int, x: Floats, y: Floats, log_density: Floats) -> Contour:
        rise = 2 * (log_density.max() - log_density)
        ranked = np.sort(rise.ravel())
        held = np.exp(-ranked / 2).cumsum()
        levels = tuple((float(np.interp(p * held[-1], held, ranked)), p) for p in CONTOUR_PROBABILITIES)
        names = (self.quantities.names[first], self.quantities.names[second])
        return Contour(names, self.outward(first, x), self.outward(second, y), rise, levels)

    def component_bands(self, x: Floats) -> list[Band]:
        """Each Gaussian's curve, with its errors propagated linearly."""
        with np.errstate(all="ignore"):
            values, jacobian = self.curve_at(x).with_jacobian(self.model.outward(self.means))
            errors = (
                norms(jacobian.mT * self.model.unit @ self.spreads[:, : self.model.count])
                * self.options.sigmas
            )
        return [Band(x, value, error, error) for value, error in zip(values, errors, strict=True)]

    def band(self, x: Floats) -> Band:
        bands = self.component_bands(x)
        values = np.array([band.value for band in bands])
        mean = self.weights @ values
        errors = np.hypot([band.plus for band in bands], (values - mean) * self.options.sigmas)
        error = norms(errors.T * np.sqrt(self.weights))
        return Band(x, mean, error, error)

    def _against(self, wider: Model, rows: Indices) -> tuple[Floats, Floats, Floats]:
        """The residuals of `wider` and their Jacobian at each mean, and these rows of its C⁻¹."""
        wider = wider.symmetrised
        with np.errstate(all="ignore"):
            found = Likelihood(wider).residuals(self.carried_to(wider), np.zeros((1, 0)))
        given = wider.covariance.quoted.solve(np.equal.outer(rows, np.arange(wider.rows))[None] * 1.0)[0]
        return found.values, found.jacobian * (self.model.unit / wider.unit)[:, None], given

    def joint_surprises(self, wider: Model, rows: Indices) -> tuple[Floats, Floats]:
        """Per Gaussian: independent pulls of `rows` given the others, and their covariance with the fit's."""
        if len(rows) == 1:
            pulls, errors = self.surprises(wider, int(rows[0]))
            return pulls[:, None], 1 + errors[:, None, None] ** 2
        residuals, jacobian, given = self._against(wider, rows)
        given = np.linalg.solve(np.linalg.cholesky(given[:, rows]), given)
        errors = given @ jacobian.mT @ self.spreads[:, : self.model.count]
        return residuals @ given.T, np.eye(len(rows)) + errors @ errors.mT

    def surprises(self, wider: Model, row: int) -> tuple[Floats, Floats]:
        """Per Gaussian: the pull of `row` given the other rows, and its error from the parameters."""
        residuals, jacobian, (given,) = self._against(wider, np.array([row]))
        precision, spreads = float(given[row]), self.spreads[:, : self.model.count]
        null = wider.symmetrised.completed_null(self.model)  # the others then leave it no error of its own
        given = given / math.sqrt(precision) if null is None else null / NO_ERROR
        errors = norms(((jacobian @ given)[:, None] @ spreads)[:, 0])
        if self.scale != 1 and null is None:
            # The inputs' residuals help to predict a correlated row, and the scale widens their part too.
            levers = spreads[0].T @ jacobian[0] * given / self.scale
            of_result = float((levers[:, row] ** 2).sum())
            of_residuals = max(precision - 1 - float((np.delete(levers, row, 1).sum(1) ** 2).sum()), 0)
            excess = (self.scale**2 - 1) * (of_result + of_residuals)
            errors = np.sqrt(np.maximum((errors / self.scale) ** 2 + excess, 0))
        return residuals @ given, errors

    def tension(self, wider: Model, rows: Indices) -> float:
        """In sigmas, how far the result is from further rows, which `wider` has and the fit had not."""
        if len(rows) > 1:
            return significance_of_origin(self.weights, *self.joint_surprises(wider, rows))
        pulls, errors = self.surprises(wider, int(rows[0]))
        return GaussianSum(self.weights, pulls, np.hypot(1, errors)).significance_of(0.0)


class _TwoSided(Inference):
    """One quantity with another width on each side."""

    def _widths(self) -> Floats:
        (estimate,) = self.estimates.values()
        return np.asarray(np.divide([estimate.minus, estimate.plus], self.model.unit * self.options.sigmas))

    def curve(self, index: int) -> Curve:
        pulls, (minus, plus) = np.linspace(-4.5, 4.5, 201), self._widths()
        x = self.means[0, 0] + pulls * np.where(pulls < 0, minus, plus)
        return Curve(self.outward(0, x), pulls**2, np.full(len(x), self.options.sigmas**2), "density")

    def tension(self, wider: Model, rows: Indices) -> float:
        width = self._widths()[int(self.joint_surprises(wider, rows)[0].sum() < 0)]
        spreads = np.full((1, 1, 1), width)
        facing = Inference(self.model, self.options, self.estimates, (self.weights, self.means, spreads))
        facing.scale = self.scale
        return facing.tension(wider, rows)
