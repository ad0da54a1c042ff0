"""A linear gamma-variance problem in its uncertain effects alone, with one factorisation for all its fits.

At some reference variances, let b be the fitted effects in units of their errors and V their covariance, with
the parameters eliminated. Any other variances give effects u = b + V t for some forces t, and

    q = χ² + t · V t − |u|² + Σ (M + ν) ln(1 + Q/tolerated).

The parameters, in units of their errors, move by `directions` · t. A fit needs only products with V.
"""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.table import Flags, Floats, Indices

MOST_DENSE = 1500  # effects; V of more takes longer to form than it saves
ITERATIONS = 600
PATIENCE = 40  # scaled steps can stall far from the reference, so after this many come plain ones
# A step may assume this share of the reweighted curvature. Any share above a half is sure to go downhill.
LEAST_CURVATURE = 0.55
NO_SLOPE = 1e-12  # of the steepest direction


class ReducedForm:
    """Residuals `residuals + y · design` at fitted inflations. The design is made orthonormal, in its order.

    `spare` counts rows of pure noise that have been left out.
    """

    def __init__(
        self, parts: GammaVariance, design: Floats, residuals: Floats, inflation: Floats, spare: int = 0
    ) -> None:
        self.parts, self.covariance, self.residuals, self.spare = parts, parts.covariance, residuals, spare
        self.inflation, self.scales, self.given = inflation, (parts.rest * (1 + inflation))[None], design
        self.precision = self.covariance.inverse(self.scales)
        self.roots = np.sqrt(self.covariance.per_effect(self.scales))
        weight = np.sqrt(self.precision.diagonal[0])
        design = np.linalg.qr((design * weight).T)[0].T / weight
        solved = self.solve(design)
        whitening = np.linalg.inv(np.linalg.cholesky(solved @ design.T))
        self.design, self.solved_design = whitening @ design, whitening @ solved
        self.directions = self.covariance.project(self.solved_design) * self.roots

    def solve(self, vectors: Floats) -> Floats:
        return np.asarray(self.precision.solve(vectors[None])[0])

    def inflated(self, inflation: Floats) -> "ReducedForm":
        return ReducedForm(self.parts, self.given, self.residuals, inflation, self.spare)

    @cached_property
    def to_given(self) -> Floats:
        """y · design = (y @ to_given) · the design as it was given."""
        matrix = self.given @ self.solved_design.T
        # A parameter without slope, such as a term in quadrature at 0, then has a huge error and not none.
        flat = ~matrix.any(1) * NO_SLOPE * (np.abs(matrix).max() or 1)
        return np.asarray(np.linalg.inv(matrix + np.diag(flat)))

    def unit_gradients(self, gradients: Floats) -> Floats:
        """Those of (quantity, direction) along the first given directions, along the orthonormal ones."""
        scaled = gradients / np.maximum(np.abs(gradients).max(1, keepdims=True), 1e-300)
        along = scaled @ self.to_given.T[: gradients.shape[1]]
        along[~along.any(1), -1] = 1  # a constant has no interval, so any direction will do
        return np.asarray(along / np.linalg.norm(along, axis=1, keepdims=True))

    def turned(self, gradient: Floats) -> Self:
        """The same form, reflected so that only the last direction moves along this unit gradient."""
        turned, mirror = copy(self), gradient.copy()
        mirror[-1] += np.copysign(1, mirror[-1])
        mirror /= np.sqrt(mirror @ mirror / 2)
        turned.design, turned.solved_design, turned.directions = (
            each - np.outer(mirror, mirror @ each)
            for each in (self.design, self.solved_design, self.directions)
        )
        for stale in "to_given", "moves":
            vars(turned).pop(stale, None)
        return turned

    @cached_property
    def shares(self) -> Floats:
        """Each effect's share of the variance where it acts."""
        return np.asarray(self.precision.effect_diagonal() * self.roots[0] ** 2)

    @cached_property
    def uncertain(self) -> Indices:
        """The effects that u holds. Those of parts with several come last, part by part."""
        parts = self.covariance.effect_parts
        chosen = np.flatnonzero(parts < len(self.covariance.nu))
        return chosen[np.lexsort([parts[chosen], self.covariance.rank[parts[chosen]] > 1])]

    @cached_property
    def moves(self) -> Floats:
        """(direction, uncertain effect)."""
        return self.directions[:, self.uncertain]

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of V."""
        return np.asarray(1 - self.shares[self.uncertain] + (self.moves**2).sum(0))

    def fitted(self, residuals: Floats) -> tuple[Floats, Floats, Floats]:
        """For (batch, row) at the reference variances: b, the parameters y, and χ²."""
        solved, along = self.solve(residuals), residuals @ self.solved_design.T
        effects = (self.covariance.project(solved) * self.roots)[:, self.uncertain] - along @ self.moves
        return effects, -along, np.vecdot(residuals, solved) - np.vecdot(along, along)

    def respond(self, forces: Floats) -> Floats:
        """V t, without forming V."""
        if self.parts.exact:
            moves, kept = (
                each.astype(forces.dtype) for each in (self.moves, 1 - self.shares[self.uncertain])
            )
            return np.asarray(forces * kept + forces @ moves.T @ moves)
        effects = np.zeros((len(forces), self.roots.size))
        effects[:, self.uncertain] = forces
        return (forces - self.fitted(self.covariance.spread(effects * self.roots))[0]).astype(forces.dtype)

    @property
    def dense(self) -> bool:
        """Whether products are quicker with V formed. For independent rows it is a diagonal plus low rank."""
        return len(self.uncertain) <= (4 * len(self.design) if self.parts.exact else MOST_DENSE)

    @cached_property
    def matrix(self) -> Floats:
        return self.respond(np.eye(len(self.uncertain)))


class EffectFitter:
    """Local fits of a batch of (t, u), in which only the `chosen` uncertain effects may change their forces.

    `held` (direction, uncertain effect) are the `moves` of directions that stay. `chosen` splits no part.
    """

    def __init__(
        self,
        form: ReducedForm,
        dtype: type = np.float64,
        held: Floats | None = None,
        chosen: Indices | None = None,
    ) -> None:
        count = len(form.uncertain)
        self.form, self.chosen = form, slice(None) if chosen is None else chosen
        self.parts = form.covariance.effect_parts[form.uncertain][self.chosen]
        rank, weight = form.covariance.rank[self.parts], form.parts.weight[self.parts]
        held = np.zeros((0, len(rank))) if held is None else held[:, self.chosen]
        self.held: Floats = held.astype(dtype)
        self.weight: Floats = weight.astype(dtype)
        self.share: Floats = (1 / rank).astype(dtype)
        self.variances: Floats = np.clip(form.variances[self.chosen] - (held**2).sum(0), 0, 1).astype(dtype)
        self.singles = int((rank == 1).sum())
        _, self.starts, self.sizes = np.unique(
            self.parts[self.singles :], return_index=True, return_counts=True
        )
        self.matrix: Floats | None = None
        if form.dense or chosen is not None:
            rows = (
                form.matrix[self.chosen]
                if form.dense
                else form.respond(np.equal.outer(np.arange(count)[self.chosen], np.arange(count)) * 1.0)
            )
            self.matrix = (rows[:, self.chosen] - held.T @ held).astype(dtype)

    def respond(self, forces: Floats) -> Floats:
        if self.matrix is not None:
            return forces @ self.matrix
        moved = self.form.respond(forces)
        return moved - forces @ self.held.T @ self.held if len(self.held) else moved

    def totals(self, terms: Floats) -> Floats:
        """Each effect's term replaced, in place, by the sum over its part."""
        if len(self.starts):
            shared = terms[:, self.singles :]
            shared[:] = np.add.reduceat(shared, self.starts, axis=1).repeat(self.sizes, axis=1)
        return terms

    def by_effect(self, by_part: Floats) -> Floats:
        return np.ascontiguousarray(by_part[:, self.parts], dtype=self.weight.dtype)

    def tolerated(self, rest: Floats, weight: Floats | None = None) -> Floats:
        """νv in the reference's units, by effect, from a batch of `rest` by part."""
        return self.by_effect(
            rest * ((self.form.parts.weight if weight is None else weight) / self.form.scales)
        )

    def excess(self, effects: Floats, tolerated: Floats, weight: Floats | None = None) -> Floats:
        """The last two terms of q."""
        logs = np.log1p(self.totals(effects * effects) / tolerated)
        total = logs @ (self.weight * self.share) if weight is None else logs * weight @ self.share
        return np.asarray(total - np.vecdot(effects, effects))

    def arrived(
        self, forces: Floats, effects: Floats, tolerated: Floats, along: Floats | None, tolerance: float
    ) -> Flags:
        """Whether the forces are those that the effects' own weights ask for."""
        gradient = forces + (self.weight / (tolerated + self.totals(effects * effects)) - 1) * effects
        left = np.vecdot(gradient, self.respond(gradient))
        return np.asarray(left - (0 if along is None else np.vecdot(along, gradient) ** 2) < tolerance)

    def descend(
        self,
        forces: Floats,
        effects: Floats,
        tolerated: Floats,
        tolerance: float,
        along: Floats | None = None,
        frozen: bool = False,
        weight: Floats | None = None,
        patience: int = PATIENCE,
    ) -> tuple[Floats, Floats, Floats]:
        """Conjugate gradients to the nearest minimum: its t and u, and the change in t · V t.

        Each walker may hold one more direction, `along`, and have its own M + ν, `weight`. With `frozen`,
        `tolerated` includes a constant Q.
        """
        t, u, walkers = forces.copy(), effects.copy(), np.arange(len(forces))
        found_t, found_u, change = np.empty_like(t), np.empty_like(u), np.zeros(len(t))
        dt = du = last = t  # the previous step and gradient
        norm, gain = np.zeros((2, len(t)), t.dtype)
        weight = self.weight if weight is None else weight
        for iteration in range(ITERATIONS):
            weights = weight / (tolerated if frozen else tolerated + self.totals(u * u))
            stiffening = weights - 1
            gradient = stiffening * u
            gradient += t
            if iteration >= patience:
                pt = gradient.copy()
            else:  # V is the right metric at the reference, and its diagonal allows for the new weights
                pt = stiffening * self.variances
                pt += 1
                np.divide(gradient, pt, out=pt)
            pu = self.respond(pt)
            if along is not None:
                pu -= along * np.vecdot(along, pt)[:, None]
            last_norm, norm = norm, np.vecdot(gradient, pu)
            if iteration not in (0, patience):  # Polak and Ribière's
                carried = np.clip((norm - np.vecdot(last, pu)) / (last_norm + 1e-30), 0, 2)[:, None]
                pt += carried * dt
                pu += carried * du
            dt, du, last = pt, pu, gradient
            slope, size = np.vecdot(gradient, du), np.vecdot(dt, du)
            curvature = size + np.vecdot(stiffening * du, du)
            if not frozen:
                pulls = weights * u * du
                concave = 2 * np.vecdot(pulls / weight, self.totals(pulls))
                curvature = np.maximum(curvature - concave, LEAST_CURVATURE * curvature)
            length = np.divide(slope, curvature, out=np.zeros_like(slope), where=curvature > 1e-30)
            change[walkers] += length * (length * size - 2 * np.vecdot(t, du))
            t -= length[:, None] * dt
            u -= length[:, None] * du
            last_gain, gain = gain, length * slope
            # One short step can be luck, so the one before must have been fairly short too.
            going = (gain > tolerance) | (last_gain > 30 * tolerance)
            if iteration == ITERATIONS - 1 or not going.any():
                break
            # Copying costs as much as a third of a step.
            if 3 * going.sum() <= 2 * len(going):
                found_t[walkers], found_u[walkers] = t, u
                walkers, t, u, dt, du, last, norm, gain, tolerated = (
                    each[going] for each in (walkers, t, u, dt, du, last, norm, gain, tolerated)
                )
                along, weight = (
                    None if along is None else along[going],
                    weight[going] if weight.ndim > 1 else weight,
                )
        found_t[walkers], found_u[walkers] = t, u
        return found_t, found_u, change
