"""The gamma-variance model as reweighted least squares.

A part's inflation is Q/(νv), its nuisance χ² against what its estimated variance v tolerates. Its scale is
λ = rest · (1 + inflation), with rest = νv/(M + ν), and

    F = eᵀ C(λ)⁻¹ e + Σ (M + ν) (ln(1 + inflation) − inflation/(1 + inflation))

is at least q, with equality at the best inflations. Unlike q's usual form, no two large terms cancel in it.
"""

from copy import copy
from typing import Self

import numpy as np

from stavetool.model.covariance import Covariance
from stavetool.table import Floats, Indices

MILD_NU = 4.0  # r up to 0.35: data that fit well then leave q with one minimum nearly always


class GammaVariance:
    def __init__(self, covariance: Covariance, exact: bool = True) -> None:
        self.covariance = covariance
        self.weight = covariance.measured + covariance.nu
        self.rest = covariance.nu / self.weight
        self.mild = bool((covariance.nu >= MILD_NU).all())
        rows = covariance.own_rows
        # With at most one uncertain error on each independent row, the best inflations have a closed form.
        self.exact = (
            exact and not covariance.panels and len(self.rest) == len(rows) == len(set(rows.tolist()))
        )
        aligned = np.array_equal(rows, np.arange(len(covariance)))
        self.rows: Indices | slice = slice(None) if aligned else rows
        self.known = covariance.fixed[self.rows]
        self.any_known = bool(self.known.any())

    def weighted(self, weight: Floats) -> Self:
        """The same parts with an M + ν for each member of a batch. Only reweighting allows for that."""
        weighted = copy(self)
        weighted.weight = weight
        return weighted

    def total(self, terms: Floats) -> Floats:
        """Σ (M + ν) · term."""
        return np.asarray(terms @ self.weight if self.weight.ndim == 1 else np.vecdot(terms, self.weight))

    def penalty(self, inflation: Floats) -> Floats:
        return self.total(np.log1p(inflation) - inflation / (1 + inflation))

    def next_inflation(
        self, pulls: Floats, scales: Floats, rest: Floats, own: tuple[Indices, Floats] | None = None
    ) -> Floats:
        """One reweighting, which never raises F. `pulls` is C(λ)⁻¹ e; `own` gives some effects' Q/λ²."""
        squares = np.square(self.covariance.project(pulls))
        if own:
            squares[:, own[0]] = own[1]
        return self.covariance.by_part(squares) * (scales * scales) / (rest * self.weight)

    def best_inflation(self, residuals: Floats, rest: Floats) -> Floats:
        """The global optimum, where `exact` holds."""
        shift = residuals[:, self.rows]
        tolerated = rest * (self.weight * self.covariance.own_variance)
        if self.any_known:
            shift = _best_shift(np.abs(shift), tolerated, self.weight * self.known)
        return shift * shift / tolerated

    def curvature(self, inflation: Floats, weights: Floats) -> Floats:
        """Half the second derivative of q by each residual, where `exact` holds. `weights` is 1/C(λ)."""
        spread = 1 + inflation
        if self.any_known:
            spread -= 2 * inflation * (self.known * weights[:, self.rows])
        if isinstance(self.rows, slice):
            return weights * (1 - inflation) / spread
        curvature = weights.copy()
        curvature[:, self.rows] *= (1 - inflation) / spread
        return curvature


def _best_shift(residual: Floats, tolerated: Floats, known: Floats) -> Floats:
    """The t that minimises (residual − t)²/known + ln(1 + t²/tolerated): the best root of a cubic."""
    third = residual / 3
    square = third * third
    linear = tolerated + known
    p = linear / 3 - square
    half_q = third * (square + tolerated - known / 2)
    discriminant = half_q * half_q + p * p * p
    # Cardano's root, arranged so that nothing cancels when the residual is small.
    u2 = np.cbrt(np.abs(half_q) + np.sqrt(np.abs(discriminant))) ** 2 + 1e-300
    shift = third + 2 * half_q / (u2 + p + p * p / u2)
    several = np.nonzero(discriminant < 0)
    if len(several[0]):
        e, w, k = (np.broadcast_to(array, shift.shape)[several] for array in (residual, tolerated, known))
        radius = np.sqrt(-p[several])
        high = e / 3 + 2 * radius * np.cos(np.arccos(np.clip(half_q[several] / radius**3, -1, 1)) / 3)
        product = e * w / high
        total = np.maximum((w + k - product) / high, 1e-300)
        low = 2 * product / (total + np.sqrt(np.maximum(total * total - 4 * product, 0)))
        low = np.minimum(low, high)
        saving = (high - low) * (2 * e - high - low)
        shift[several] = np.where(saving >= k * np.log((w + high * high) / (w + low * low)), high, low)
    return np.asarray(shift)
