"""Asymmetric errors, as a map from distances f − y to Gaussian residuals."""

from dataclasses import dataclass

import numpy as np

from stavetool.model.covariance import Covariance, Precision
from stavetool.model.effects import shared_effects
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
    """Each row's distance is divided by the working error of its total, as suits independent rows.

    Vectors are (batch, vector, row). With its factors held, the map is linear.
    """

    def __init__(self, sides: Sides) -> None:
        self.sides = sides

    def factors(self, distances: Floats) -> tuple[list[Floats], list[Floats]]:
        """Those that turn (batch, row) distances into residuals, and those for their derivatives."""
        width, slope = self.sides.widths(distances)
        return [1 / width], [(1 - distances * slope / width) / width]

    def stretched(self, vectors: Floats, factors: list[Floats]) -> Floats:
        return vectors * factors[0][:, None]

    def stretched_back(self, vectors: Floats, factors: list[Floats]) -> Floats:
        """The transpose of `stretched`."""
        return vectors * factors[0][:, None]

    def residuals(self, distances: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        values, slopes = self.factors(distances)
        return self.stretched(distances[:, None], values)[:, 0], self.stretched(jacobian, slopes)

    def distance_at(self, residuals: Floats) -> Floats:
        """One vector's distances from its residuals."""
        return self.sides.distance_at(residuals)


class SharedAsymmetry(Asymmetry):
    """With correlations, dividing whole rows would let a fit shrink their differences on the wide side.

    So each shared effect is a nuisance parameter that shifts a row by its error on the side concerned, and
    the uncorrelated errors act on what the other rows do not predict. Both are estimated with `weights`.
    """

    def __init__(
        self, table: Table, errors: Floats, covariance: Covariance, model: str, weights: Precision
    ) -> None:
        self.rows, self.size, self.weights = len(table), len(covariance), weights
        _, self.block, counts = np.unique(
            covariance.blocks[: self.rows], return_inverse=True, return_counts=True
        )
        self.by_block, self.block_starts = np.argsort(self.block, kind="stable"), counts.cumsum() - counts
        own = np.zeros(self.rows)  # half the difference of the squared uncorrelated sides
        shifts = [np.zeros((3, 0, self.rows))]  # per effect: symmetric, going up, and going down
        for source in table.sources:
            sides = np.zeros((2, self.rows))
            sides[:, source.rows] = np.array(table.sides(source)) / errors[source.rows]
            if (sides[0] != sides[1]).any():
                effects, uncorrelated = shared_effects(table, source, errors, covariance.blocks)
                own += (sides[0] ** 2 - sides[1] ** 2) / 2 * uncorrelated
                upper, lower = sides / np.maximum(np.hypot(*sides) * 0.5**0.5, 1e-300)
                rising, falling = np.where(effects > 0, upper, lower), np.where(effects > 0, lower, upper)
                shifts.append(np.array([effects, effects * rising, effects * falling]))
        effects, *sided = np.concatenate(shifts, axis=1)
        solved = self._solve(weights, effects[None])[0]
        self.estimator = solved / np.maximum(self._dot(solved, effects), 1e-100)
        self.rising, self.falling = (self._correction(covariance.quoted, effects, side) for side in sided)
        # What the other rows predict of a row has an error too, which adds to both sides.
        self.error = covariance.quoted.diagonal[0, : self.rows] ** -0.5
        self.gain = 1 / weights.diagonal[0, : self.rows]
        self.sides, self.own_sides = (
            Sides(np.sqrt(1 + share), np.sqrt(1 - share), model)
            for share in np.clip([own / self.error**2, own], -1 + 1e-9, 1 - 1e-9)
        )

    def _solve(self, weights: Precision, vectors: Floats) -> Floats:
        padded = np.zeros((*vectors.shape[:2], self.size))
        padded[..., : self.rows] = vectors
        return weights.solve(padded)[..., : self.rows] if padded.size else vectors

    def _dot(self, first: Floats, second: Floats) -> Floats:
        """On each row, the dot product over that row's block."""
        sums = np.add.reduceat((first * second)[..., self.by_block], self.block_starts, axis=-1)
        return np.asarray(sums[..., self.block])

    def _correction(self, quoted: Precision, effects: Floats, sided: Floats) -> Floats:
        """What to add per unit of each effect's estimate, for the χ² of the nuisance parameter `sided`."""
        solved = self._solve(quoted, effects[None])[0]
        seen = np.maximum(self._dot(solved, effects), 1e-100)
        along = self._dot(solved, sided) / seen
        across = sided - along * effects
        stiffness = 1 + self._dot(self._solve(quoted, across[None])[0], across)
        noise = np.maximum(1 / seen - 1, 1e-12)
        total = noise * stiffness + along**2
        stretch = np.sqrt((noise * stiffness**2 + along**2) / seen) / total
        return np.asarray((stretch - 1) * effects - along / total * across)

    def _unpredicted(self, vectors: Floats) -> Floats:
        return self._solve(self.weights, vectors) * self.gain

    def _corrections(self, distances: Floats) -> Floats:
        """(batch, slot, row): those of the side that each effect is estimated to lie on."""
        return np.where(self._dot(distances[:, None], self.estimator) > 0, self.rising, self.falling)

    def _shifted(self, vectors: Floats, corrections: Floats) -> Floats:
        estimates = self._dot(vectors[:, :, None], self.estimator)
        return np.asarray(vectors + (estimates * corrections[:, None]).sum(2))

    def factors(self, distances: Floats) -> tuple[list[Floats], list[Floats]]:
        corrections = self._corrections(distances)
        pulls = self._unpredicted(self._shifted(distances[:, None], corrections))[:, 0] / self.error
        values, slopes = super().factors(pulls)
        return [*values, corrections], [*slopes, corrections]

    def stretched(self, vectors: Floats, factors: list[Floats]) -> Floats:
        own, corrections = factors
        vectors = self._shifted(vectors, corrections)
        return np.asarray(vectors + self._unpredicted(vectors) * (own - 1)[:, None])

    def stretched_back(self, vectors: Floats, factors: list[Floats]) -> Floats:
        own, corrections = factors
        vectors = vectors + self._solve(self.weights, vectors * (self.gain * (own - 1))[:, None])
        shares = self._dot(vectors[:, :, None], corrections[:, None])
        return np.asarray(vectors + (shares * self.estimator).sum(2))

    def distance_at(self, residuals: Floats) -> Floats:
        """Nearly exact for the uncorrelated errors. The shared ones are undone by iteration."""
        pull = self._unpredicted(residuals[None, None])[0] / self.error
        distances = wanted = residuals + self.error * (self.sides.distance_at(pull) - pull)
        for _ in range(10):
            corrections = self._corrections(distances)
            inverse = -corrections / (1 + self._dot(corrections, self.estimator))
            miss = wanted - self._shifted(distances[None], corrections)[0]
            distances = distances + self._shifted(miss[None], inverse)[0]
        return np.asarray(distances[0])
