"""Asymmetric errors, as a map from distances f − y to Gaussian residuals."""

from dataclasses import dataclass

import numpy as np

from stavetool.numerics.covariance import shared_effects
from stavetool.numerics.root_form import Covariance, Precision
from stavetool.table import Floats, Table


@dataclass(frozen=True)
class Sides:
    """Upper and lower errors, in units of their root mean square."""

    plus: Floats
    minus: Floats
    model: str

    def widths(self, distance: Floats) -> tuple[Floats, Floats]:
        """The working error at this distance, and its derivative. NaN is past the model's pole."""
        plus, minus = self.plus, self.minus
        if self.model == "linear-variance":
            width = np.sqrt(plus * minus + (plus - minus) * distance)
            return width, (plus - minus) / (2 * width)
        inside = np.clip(distance, -minus, plus)
        slope = (plus - minus) / (plus + minus)
        return 2 * plus * minus / (plus + minus) + slope * inside, slope * (inside == distance)

    def distance_at(self, residuals: Floats) -> Floats:
        """The inverse of distance / working error."""
        plus, minus = self.plus, self.minus
        if self.model == "linear-variance":
            skew = residuals * (plus - minus) / 2
            return np.asarray(residuals * (skew + np.sqrt(plus * minus + skew * skew)))
        return residuals * 2 * plus * minus / (plus + minus - np.clip(residuals, -1, 1) * (plus - minus))


class Asymmetry:
    """Each row's distance is divided by the working error of its total, as suits independent rows."""

    def __init__(self, sides: Sides) -> None:
        self.sides = [sides]

    def pulls(self, vectors: Floats) -> list[Floats]:
        """For each of `sides`, the part of (batch, vector, row) that it answers for, over its error."""
        return [vectors]

    def stretched(self, vectors: Floats, factors: list[Floats]) -> Floats:
        """The vectors with each of those parts multiplied by (batch, row) factors."""
        return vectors * factors[0][:, None]

    def stretched_back(self, vectors: Floats, factors: list[Floats]) -> Floats:
        """The transpose of `stretched`."""
        return vectors * factors[0][:, None]

    def factors(self, distances: Floats) -> tuple[list[Floats], list[Floats]]:
        """Those that turn distances into residuals, and those for their derivatives."""
        values, slopes = [], []
        for sides, pull in zip(self.sides, self.pulls(distances[:, None]), strict=True):
            width, slope = sides.widths(pull[:, 0])
            values.append(1 / width)
            slopes.append((1 - pull[:, 0] * slope / width) / width)
        return values, slopes

    def residuals(self, distances: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        values, slopes = self.factors(distances)
        return self.stretched(distances[:, None], values)[:, 0], self.stretched(jacobian, slopes)

    def distance_at(self, residuals: Floats) -> Floats:
        """One vector's distances from its residuals; nearly so if several parts of a row are asymmetric."""
        vectors, factors = residuals[None, None], []
        for sides, pull in zip(self.sides, self.pulls(vectors), strict=True):
            pull = np.where(pull[0] == 0, 1e-30, pull[0])
            factors.append(sides.distance_at(pull) / pull)
        return np.asarray(self.stretched(vectors, factors)[0, 0])


class SharedAsymmetry(Asymmetry):
    """With correlations, each asymmetric source acts only on its own estimated shift.

    Dividing whole rows would let a fit shrink their differences by moving to a shared error's wide side.
    The first part is all that is uncorrelated. `weights` estimate the shifts.
    """

    def __init__(
        self, table: Table, errors: Floats, covariance: Covariance, model: str, weights: Precision
    ) -> None:
        self.rows, self.size, self.weights = len(table), len(covariance), weights
        self.effects: list[Floats] = []
        skews = [np.zeros(len(table))]  # half the difference of the squared sides
        for source in table.sources:
            plus, minus = (side / errors[source.rows] for side in table.shifts(source))
            skew = np.zeros(len(table))
            skew[source.rows] = (plus**2 - minus**2) / 2
            if skew.any():
                effects, uncorrelated = shared_effects(table, source, errors)
                skews[0] += skew * uncorrelated
                if len(effects):
                    self.effects.append(effects)
                    skews.append(skew * (1 - uncorrelated))
        # A part's estimate also has the noise of all the other errors, which adds to both sides.
        self.errors = [np.sqrt(variance) for _, variance in self._gains(covariance.quoted)]
        self.gains = [gain for gain, _ in self._gains(weights)]
        shares = [
            np.clip(skew / error**2, -1 + 1e-9, 1 - 1e-9)
            for skew, error in zip(skews, self.errors, strict=True)
        ]
        self.sides = [Sides(np.sqrt(1 + share), np.sqrt(1 - share), model) for share in shares]
        self.own_sides = Sides(np.sqrt(1 + skews[0]), np.sqrt(np.maximum(1 - skews[0], 1e-18)), model)

    def _solve(self, weights: Precision, vectors: Floats) -> Floats:
        padded = np.zeros((*vectors.shape[:2], self.size))
        padded[..., : self.rows] = vectors
        return weights.solve(padded)[..., : self.rows]

    def _gains(self, weights: Precision) -> list[tuple[Floats, Floats]]:
        """Per part: the factor that makes its estimate unbiased, and the variance that it then has."""
        own = 1 / weights.diagonal[0, : self.rows]
        found = [(own, own)]
        for effects in self.effects:
            variance = (effects**2).sum(0)
            seen = (self._solve(weights, effects[None])[0] @ effects.T @ effects * effects).sum(0)
            gain = np.divide(variance, seen, out=np.zeros(self.rows), where=seen > 0)
            found.append((gain, np.where(gain > 0, variance * gain, 1)))
        return found

    def pulls(self, vectors: Floats) -> list[Floats]:
        solved = self._solve(self.weights, vectors)
        shifts = [solved, *(solved @ effects.T @ effects for effects in self.effects)]
        return [
            shift * (gain / error) for shift, gain, error in zip(shifts, self.gains, self.errors, strict=True)
        ]

    def stretched(self, vectors: Floats, factors: list[Floats]) -> Floats:
        parts = zip(self.pulls(vectors), self.errors, factors, strict=True)
        return vectors + sum(pull * (error * (factor - 1))[:, None] for pull, error, factor in parts)

    def stretched_back(self, vectors: Floats, factors: list[Floats]) -> Floats:
        own, *shared = (
            vectors * (gain * (factor - 1))[:, None] for gain, factor in zip(self.gains, factors, strict=True)
        )
        total = own + sum(
            part @ effects.T @ effects for part, effects in zip(shared, self.effects, strict=True)
        )
        return vectors + self._solve(self.weights, total)
