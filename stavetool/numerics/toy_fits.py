"""Global gamma-variance fits of many pseudo-experiments at once.

Toys use the model linearised at the hypothesis, so plain reweighting never overshoots and needs no damping.
"""

from dataclasses import dataclass

import numpy as np

from stavetool.numerics.gamma_variance import GammaVariance
from stavetool.table import Floats, Indices

TOLERANCE = 3e-4  # in q: far below the noise of any number of toys
SMALLEST_SCALE = 1e-11  # keeps the matrices solvable when a toy's estimated variance is all but 0
ANCHORS = 8
# Past a strain of 1 a part's term is concave, and a second minimum becomes possible.
SUSPECT_STRAIN = 0.7


@dataclass
class ToyFits:
    q: Floats
    theta: Floats
    strain: Floats
    curvature: Floats  # of the reweighted least-squares problem: (toy, parameter, parameter)


def solve_small(matrices: Floats, vectors: Floats) -> Floats:
    """Solve a batch of positive definite systems: (batch, n, n) and (batch, ..., n)."""
    size = matrices.shape[-1]
    if size > 2:
        flat = vectors.reshape(len(vectors), -1, size)
        ridge = np.eye(size) * 1e-14 * np.trace(matrices, axis1=1, axis2=2)[:, None, None]
        return np.linalg.solve(matrices + ridge, flat.mT).mT.reshape(vectors.shape)
    matrices = matrices.reshape(len(matrices), *[1] * (vectors.ndim - 2), size, size)
    if size < 2:
        return vectors / matrices[..., 0] if size else vectors
    a, b, d = matrices[..., 0, 0], matrices[..., 0, 1], matrices[..., 1, 1]
    first, second = vectors[..., 0], vectors[..., 1]
    determinant = np.maximum(a * d - b * b, 1e-15 * a * d)
    return np.stack([(d * first - b * second) / determinant, (a * second - b * first) / determinant], -1)


class ToyFitter:
    """Minimises over θ with residuals `data + θ · design`. `rest` carries each toy's estimated variances."""

    def __init__(self, parts: GammaVariance, design: Floats) -> None:
        self.parts, self.design = parts, design
        self.products = (design[:, None] * design).reshape(len(design) ** 2, design.shape[1]).T

    def scales(self, rest: Floats, strain: Floats) -> Floats:
        scales = rest * (1 + strain)
        return scales if self.parts.exact and len(self.design) < 2 else np.maximum(scales, SMALLEST_SCALE)

    def _step(self, residuals: Floats, rest: Floats, strain: Floats, move: bool) -> tuple[ToyFits, Floats]:
        """One iteration: F where it began, the step in θ and the new strains; and the fall that is left."""
        parts, design, count = self.parts, self.design, len(self.design)
        if parts.exact:
            strain = parts.best_strain(residuals, rest)
        scales, penalty = self.scales(rest, strain), parts.penalty(strain)
        precision = parts.covariance.inverse(scales)
        if precision.panels:
            vectors = np.empty((len(residuals), count + 1, residuals.shape[1]))
            vectors[:, 0], vectors[:, 1:] = residuals, design
            solved = precision.solve(vectors)
            pulls, curvature = solved[:, 0], solved[:, 1:] @ design.T
        else:
            weights = 1 / precision.variance
            pulls, curvature = residuals * weights, (weights @ self.products).reshape(len(rest), count, count)
        gradient = pulls @ design.T
        step = -move * solve_small(curvature, gradient)
        gain = -np.einsum("ij,ij->i", step, gradient)
        q = (residuals * pulls) @ np.ones(residuals.shape[1]) + penalty
        if parts.exact:
            if count:
                # Newton's length along the step. Up to twice the plain length is sure to go downhill.
                along = step @ design
                bend = (parts.curvature(strain, precision.variance) * along * along) @ np.ones(along.shape[1])
                stretch = gain / np.maximum(bend, gain / 1.95 + 1e-300)
                step, gain = step * stretch[:, None], gain * stretch
            return ToyFits(q - gain, step, strain, curvature), gain
        pulls = pulls + (
            (step[:, None] @ solved[:, 1:])[:, 0] if precision.panels else (step @ design) * weights
        )
        updated = parts.next_strain(pulls, scales, rest)
        ratio = (1 + updated) / (1 + strain)
        fall = (ratio - 1 - np.log(ratio)) @ parts.weight
        return ToyFits(q - gain - fall, step, updated, curvature), fall

    def descend(
        self,
        data: Floats,
        rest: Floats,
        theta: Floats,
        strain: Floats,
        enough: float = -np.inf,
        rivals: ToyFits | None = None,
    ) -> ToyFits:
        """Local fits. A lane ends early below `enough`, or when it will not beat its entry in `rivals`."""
        lanes, result = np.arange(len(data)), None
        for iteration in range(100):
            move = rivals is None or self.parts.exact or iteration > 1
            residuals = data + theta @ self.design if len(self.design) else data
            fits, fall = self._step(residuals, rest, strain, move)
            theta = fits.theta = theta + fits.theta
            strain = fits.strain
            going = (fall > TOLERANCE) & (fits.q > enough) | (not move)
            if rivals is not None and move:
                ahead = fits.q - rivals.q[lanes]
                apart = theta - rivals.theta[lanes]
                joining = np.einsum("ij,ijk,ik->i", apart, fits.curvature, apart) < 0.1
                going &= (ahead < 0) | (ahead < 0.2 + 6 * fall) & ~(joining & self.parts.exact)
            if result is None:
                result = fits
            else:
                for whole, part in zip(vars(result).values(), vars(fits).values(), strict=True):
                    whole[lanes] = part
            kept = np.flatnonzero(going)
            if not len(kept):
                break
            if len(kept) < len(lanes):
                lanes, data, rest, theta, strain = (
                    a.take(kept, 0) for a in (lanes, data, rest, theta, strain)
                )
        assert result is not None
        return result

    def fit(self, data: Floats, rest: Floats, strain: Floats, enough: float = -np.inf) -> ToyFits:
        """The global fits, from the truth and, for toys that may have another minimum, from other starts."""
        best = self.descend(data, rest, np.zeros((len(data), len(self.design))), strain, enough)
        if self.parts.exact and not len(self.design):
            return best
        suspects = np.flatnonzero((best.strain.max(1) > SUSPECT_STRAIN) & (best.q > enough))
        if len(suspects):
            toys, theta, strain = self._other_starts(suspects, best, data, rest)
            rivals = ToyFits(best.q[toys], best.theta[toys], strain, strain)
            found = self.descend(data.take(toys, 0), rest.take(toys, 0), theta, strain, enough, rivals)
            wins = np.flatnonzero(found.q < rivals.q - TOLERANCE)
            wins = wins[np.argsort(-found.q[wins])]  # of several for one toy, the last written stands
            best.q[toys[wins]], best.theta[toys[wins]] = found.q[wins], found.theta[wins]
            best.strain[toys[wins]] = found.strain[wins]
        return best

    def _other_starts(
        self, toys: Indices, best: ToyFits, data: Floats, rest: Floats
    ) -> tuple[Indices, Floats, Floats]:
        theta, strain, rest = best.theta[toys], best.strain[toys], rest[toys]
        starts = []
        if len(self.design):
            which, moved = self._anchors(theta, data[toys], best.curvature[toys], rest, strain)
            starts.append((toys[which], moved, np.zeros((len(which), strain.shape[1]))))
        if not self.parts.exact:
            # Let the most strained part give up the blame, to its runner-up or to all the others.
            ranked, every = np.argsort(-strain, axis=1), np.arange(len(toys))
            for takes_over in (False, True)[: strain.shape[1]]:
                trial = strain.copy()
                trial[every, ranked[:, 0]] = 0
                if takes_over:
                    trial[every, ranked[:, 1]] = (strain * rest).max(1) / rest[every, ranked[:, 1]]
                starts.append((toys, theta, trial))
        lanes, thetas, strains = (np.concatenate(column) for column in zip(*starts, strict=True))
        return lanes, thetas, strains

    def _anchors(
        self, theta: Floats, data: Floats, curvature: Floats, rest: Floats, strain: Floats
    ) -> tuple[Indices, Floats]:
        """Starts that pass through single measurements, whose small estimated errors may dig a deep well."""
        design, parts = self.design, self.parts
        residuals = data + theta @ design
        levers = solve_small(curvature, np.broadcast_to(design.T, (len(theta), *design.T.shape)))
        reach = np.einsum("ijk,kj->ij", levers, design) + 1e-300
        # What the row would save by being met, and what the move would cost if nothing else gave way.
        saving = np.zeros_like(residuals)
        if parts.exact:
            saving[:, parts.rows] = np.log1p(strain) * parts.weight
        else:
            saving += np.abs(residuals)
        cost = residuals * residuals / reach
        toys, rows = np.nonzero(saving > 0.5 * parts.weight.min()) if parts.exact else np.nonzero(saving)
        most = ANCHORS if parts.exact else 3
        if len(design.T) > most or not parts.exact:
            merit = saving - 2 * np.log1p(cost / 4) * len(design.T) ** 0.5 / 2 if parts.exact else saving
            merit = np.where(saving > (0.5 * parts.weight.min() if parts.exact else 0), merit, -np.inf)
            rows = np.argsort(-merit, axis=1)[:, :most]
            toys = np.arange(len(theta)).repeat(rows.shape[1])
            rows = rows.ravel()
            useful = merit[toys, rows] > -(len(design.T) ** 0.5) * 2
            toys, rows = toys[useful], rows[useful]
        return toys, theta[toys] - levers[toys, rows] * (residuals[toys, rows] / reach[toys, rows])[:, None]
