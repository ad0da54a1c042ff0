"""Distances → Gaussian residuals, for the rows whose own error is asymmetric or whose x has an error.

Such a row shares no error that is not explicit. Its residual is scaled so that its square, over the row's
symmetrised variance, is its term in −2 ln L. Added variance, τ² or a stretch, keeps its own sides.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stavetool.likelihood.asymmetry import Sides
from stavetool.likelihood.true_x import PRECISION, best_shifts
from stavetool.model.covariance import Totals
from stavetool.model.model import Model
from stavetool.table import Floats

MOST_SKEW = 1 - 1e-10  # a side of 0 is taken as 1e-5 of the other
ON_KINK = 1e-3  # in errors
NEAR_KINK = 0.1  # as a share of the wider error
SEEN_IN_X = 1e-3  # the least slope in x, in errors, from which the pull of x tells the force on its row


@dataclass
class Residuals:
    values: Floats  # (batch, row)
    jacobian: Floats  # (batch or 1, parameter, row)
    slopes: Floats | float = 1.0  # of the values by the distances
    y_shares: Floats | float = 1.0  # the share of each row's variance that does not stem from x
    own_squares: Floats | None = None  # (batch, own effect): Q/λ² of each in `WorkingErrors.effects`


class WorkingErrors:
    x_precision = PRECISION

    def __init__(self, model: Model, extra: Floats | None) -> None:
        self.model, self.covariance, self.extra = model, model.covariance, extra
        awkward = model.covariance.skewed.copy()
        if model.x_errors is not None:
            awkward[: len(model.table)] |= model.x_errors > 0
        self.rows = np.flatnonzero(awkward)
        self.effects = np.flatnonzero(awkward[self.covariance.own_rows])

    @cached_property
    def quoted(self) -> tuple[Sides, Floats]:
        return self.sides(None)

    def sides(self, scales: Floats | None) -> tuple[Sides, Floats]:
        """The upper and lower errors of `rows`, and their root mean square."""
        covariance = self.covariance
        variance = (
            self.model.variances[None] if self.model.is_symmetrised else covariance.uncorrelated(scales)
        )
        variance = (variance if self.extra is None else variance + self.extra)[:, self.rows]
        share, error = (
            np.clip(covariance.skew(scales)[:, self.rows] / variance, -MOST_SKEW, MOST_SKEW),
            np.sqrt(variance),
        )
        return Sides(error * np.sqrt(1 + share), error * np.sqrt(1 - share), self.model.asymmetric), error

    def _at_true_x(self, theta: Floats, sides: Sides) -> tuple[Floats, Floats, Floats, Floats]:
        """The distances and their Jacobian, and for `rows` the pull of x and the distance's slope in it."""
        model, rows = self.model, self.rows
        every = np.zeros((len(theta), len(model.table)))

        def pulls_at(shifts: Floats) -> tuple[Floats, Floats]:
            tried = np.zeros((shifts.size // len(rows), len(model.table)))
            tried[:, rows] = shifts.reshape(-1, len(rows))
            distances, _, in_x = model.displaced(np.tile(theta, (len(tried) // len(theta), 1)), tried)
            pulls, slopes = sides.pulls(distances[:, rows].reshape(shifts.shape))
            return pulls, slopes * in_x[:, rows].reshape(shifts.shape)

        every[:, rows] = best_shifts(pulls_at, (len(theta), len(rows)), self.x_precision)
        distances, jacobian, in_x = model.displaced(theta, every)
        return distances, jacobian, every[:, rows], in_x[:, rows]

    def __call__(self, theta: Floats, scales: Floats | None, smooth: bool = False) -> Residuals:
        """With `smooth`, a row on a kink takes the mean of the slopes on either side."""
        (sides, error), rows, in_x = self.quoted if scales is None else self.sides(scales), self.rows, None
        if self.model.x_errors is None:
            distances, jacobian = self.model.distances(theta)
        else:
            distances, jacobian, x_pulls, in_x = self._at_true_x(theta, sides)
        own = distances[:, rows]
        pulls, slopes = sides.pulls(own)
        found = Residuals(distances, jacobian)
        if scales is not None:
            found.own_squares, slopes = self._own_squares(sides, scales, own, pulls, slopes)
        if smooth:
            slopes = (sides.pulls(own - ON_KINK * error)[1] + sides.pulls(own + ON_KINK * error)[1]) / 2
        if in_x is not None:
            seen = (
                (np.abs(in_x * slopes) > SEEN_IN_X)
                & (np.abs(x_pulls) > SEEN_IN_X)
                & (sides.plus != sides.minus)
            )
            slopes = np.where(seen, -x_pulls / (pulls * in_x), slopes)  # right also on a kink
            found.y_shares = np.ones(distances.shape)
            found.y_shares[:, rows] = share = 1 / (1 + (slopes * in_x) ** 2)
            pulls, slopes = np.copysign(np.hypot(pulls, x_pulls), pulls), slopes * np.sqrt(share)
        found.slopes = np.ones(distances.shape)
        distances[:, rows], found.slopes[:, rows] = pulls * error, slopes * error
        found.jacobian = jacobian * found.slopes[:, None]
        return found

    @cached_property
    def _own(self) -> tuple[Floats, Totals]:
        """The squared upper and lower error of each of `effects`, and their sum by row."""
        covariance = self.covariance
        variance, skew = covariance.own_variance[self.effects], covariance.own_skew[self.effects]
        by_row = Totals(self.rows.searchsorted(covariance.own_rows[self.effects]), len(self.rows))
        return np.array([variance + skew, variance - skew]), by_row

    def _own_squares(
        self, sides: Sides, scales: Floats, distance: Floats, pulls: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        """How fast each row's term falls as an error on it is stretched, and the slopes that go with that."""
        (plus, minus), by_row = self._own
        row, parts = by_row.labels, self.covariance.own_parts[self.effects]
        # Past a pole any stretch helps, so there it is the symmetric error's.
        lost, plain = np.isnan(pulls), 2 * (distance / (sides.plus**2 + sides.minus**2)) ** 2
        upper, lower = (
            np.where(lost, plain, 2 * pulls * pulls * each) for each in sides.sensitivities(distance)
        )
        squares = np.maximum(upper[:, row] * plus + lower[:, row] * minus, 0)
        wide, narrow = np.maximum(sides.plus, sides.minus), np.minimum(sides.plus, sides.minus)
        beyond = np.where(sides.plus > sides.minus, distance, -distance) / wide - 1
        near = (np.abs(beyond) < NEAR_KINK) & (wide > narrow)
        if sides.rule != "pdg" or not near.any():
            return squares, slopes
        # The term has a kink where the distance is the wider error, and the best stretch may hold it there.
        # Then the derivatives are the mixture of those on either side that keeps it so.
        scale, weight = scales[:, parts], (self.covariance.measured + self.covariance.nu)[parts]
        size = np.where((sides.plus > sides.minus)[:, row], plus, minus) * (self.covariance.rank[parts] == 1)
        next_square = wide**2 + by_row(
            size * ((self.covariance.nu[parts] + scale**2 * squares) / weight - scale)
        )
        jump = (wide - narrow) / (wide + narrow) / wide
        gain = by_row((size * scale) ** 2 / weight) * pulls**2 * jump / wide
        outside = np.clip((beyond > 0) + (distance**2 - next_square) / gain, 0, 1)
        change = np.where(near & (gain > 0), outside - (beyond > 0), 0) * jump
        return np.maximum(squares + (change * pulls**2 / wide)[:, row] * size, 0), slopes + change
