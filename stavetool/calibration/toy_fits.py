"""Global gamma-variance fits of many pseudo-experiments at once.

Toys use the model linearised at the hypothesis, so plain reweighting never overshoots and needs no damping.
"""

from dataclasses import dataclass

import numpy as np

from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.table import Floats, Indices

TOLERANCE = 1e-3  # in q: far below the noise of any number of toys
SMALLEST_SCALE = 1e-11  # keeps the matrices solvable when a toy's estimated variance is all but 0
ANCHORS = 12
ITERATIONS = 60
# Past an inflation of 1 a part's term is concave, and a second minimum becomes possible.
SUSPECT_INFLATION = 0.7
MOST_OVERSHOOT = 1.7  # of a reweighted step; up to 2 is sure to go downhill
MOST_STRETCH, CONCAVE_STRETCH = 1.9, 1.5  # the same for Newton's length, and where that would be longer
JOINING, JOINING_SCALES = 0.1, 0.7  # in q and in ln λ: a walker this near its rival ends in the same minimum
PROSPECT = 0.2, 6  # a walker can still fall by the first, and by so many times its last fall
WELL_DEPTH = 0.3  # in M + ν: a row that saves less by being met digs no well
HOPELESS = -4.0  # in q: what a start through a row may at first seem to lose
HEAVY_TAILS = 2.5  # M + ν, for r above about 0.6


@dataclass
class ToyFits:
    q: Floats
    theta: Floats
    inflation: Floats
    curvature: Floats  # of the reweighted least-squares problem: (toy, parameter, parameter)


def solve_small(matrices: Floats, vectors: Floats) -> Floats:
    """Solve a batch of positive definite systems: (batch, n, n) and (batch, n)."""
    size = matrices.shape[-1]
    if size > 2:
        ridge = np.eye(size) * 1e-14 * np.trace(matrices, axis1=1, axis2=2)[:, None, None]
        return np.linalg.solve(matrices + ridge, vectors[:, :, None])[:, :, 0]
    if size < 2:
        return vectors / matrices[..., 0] if size else vectors
    a, b, d = matrices[..., 0, 0], matrices[..., 0, 1], matrices[..., 1, 1]
    first, second = vectors[..., 0], vectors[..., 1]
    determinant = np.maximum(a * d - b * b, 1e-15 * a * d)
    return np.stack([(d * first - b * second) / determinant, (a * second - b * first) / determinant], -1)


def _times(batch: Floats, matrix: Floats) -> Floats:
    """batch @ matrix, with the longer axis contiguous in memory: NumPy is slow along a short one."""
    return np.asarray(np.dot(matrix.T, batch.T).T if len(batch) > matrix.shape[1] else np.dot(batch, matrix))


def _pick(batch: Floats, toys: Indices) -> Floats:
    return batch.T.take(toys, -1).T if len(toys) > batch.shape[-1] else np.ascontiguousarray(batch[toys])


class ToyFitter:
    """Minimises over θ with residuals `data + θ · design`. `rest` carries each toy's estimated variances.

    `weight` is each toy's own M + ν, where that depends on them.
    """

    def __init__(
        self,
        parts: GammaVariance,
        design: Floats,
        weights: Floats | float = 1.0,
        uncertain_share: float = 0.5,
    ) -> None:
        """`weights` are the rows' typical inverse variances, in which the design should be orthonormal."""
        self.parts, self.design = parts, design
        # What a move through a row costs per squared residual. The median leaves out the few rows that are
        # far more precise than the rest, since they give way at a logarithmic cost.
        lengths = (design**2).sum(0) + 1e-300
        self.stiffness = (
            np.sort(lengths * weights)[len(lengths) // 2] * len(lengths) / max(len(design), 1) / lengths
        )
        self.products = (design[:, None] * design).reshape(len(design) ** 2, design.shape[1]).T
        # A reweighted step falls short by about this factor.
        self.overshoot = min(
            1 + 2 * uncertain_share / (1 + float(parts.covariance.nu.mean())), MOST_OVERSHOOT
        )

    def _step(
        self, residuals: Floats, rest: Floats, inflation: Floats, move: bool, weight: Floats | None
    ) -> tuple[ToyFits, Floats]:
        """One iteration: the q that it reaches, its step in θ and the new inflations; and how far q fell."""
        parts = self.parts if weight is None else self.parts.weighted(weight)
        design, count = self.design, len(self.design)
        if parts.exact:
            inflation = parts.best_inflation(residuals, rest)
        scales = rest * (1 + inflation)
        if count > 1 or not parts.exact:
            scales = np.maximum(scales, SMALLEST_SCALE)
        precision = parts.covariance.inverse(scales)
        if precision.panels:
            vectors = np.empty((len(residuals), count + 1, residuals.shape[1]))
            vectors[:, 0], vectors[:, 1:] = residuals, design
            solved = precision.solve(vectors)
            pulls, curvature = solved[:, 0], np.tensordot(solved[:, 1:], design.T, 1)
        else:
            weights = 1 / precision.variance
            pulls, curvature = (
                residuals * weights,
                _times(weights, self.products).reshape(len(rest), count, count),
            )
        gradient = _times(pulls, design.T)
        step = -move * solve_small(curvature, gradient)
        gain = -(step * gradient).sum(1)
        q = np.einsum("ij,ij->i", residuals, pulls) + parts.penalty(inflation)
        if parts.exact:
            if count:  # Newton's length along the step
                bend = parts.curvature(inflation, weights)
                if count == 1:
                    bend = bend @ self.products[:, 0] * step[:, 0] ** 2
                else:
                    bend = np.einsum("ij,ij->i", bend, _times(step, design) ** 2)
                stretch = np.where(MOST_STRETCH * bend > gain, gain / bend, CONCAVE_STRETCH)
                step, gain = step * stretch[:, None], gain * stretch
                q += gain * (stretch - 1) * (gain > 10 * TOLERANCE)  # far out, count only what is certain
            return ToyFits(q - gain, step, inflation, curvature), gain
        step *= self.overshoot
        gain *= self.overshoot * (2 - self.overshoot)
        if count:
            pulls = pulls + (
                np.einsum("ij,ijk->ik", step, solved[:, 1:])
                if precision.panels
                else _times(step, design) * weights
            )
        updated = parts.next_inflation(pulls, scales, rest)
        ratio = (1 + updated) / (1 + inflation)
        fall = parts.total(ratio - 1 - np.log(ratio))
        return ToyFits(q - gain - fall, step, updated, curvature), fall + gain

    def descend(
        self,
        data: Floats,
        rest: Floats,
        theta: Floats,
        inflation: Floats,
        enough: float,
        weight: Floats | None,
        rivals: ToyFits | None = None,
    ) -> ToyFits:
        """Local fits. A walker ends early below `enough`, or when it will not beat its entry in `rivals`."""
        walkers, result, exact = np.arange(len(data)), None, self.parts.exact
        for iteration in range(ITERATIONS):
            move = rivals is None or exact or iteration > 1  # iterated inflations first adapt to the start
            residuals = data + _times(theta, self.design) if len(self.design) else data
            fits, fall = self._step(
                residuals, rest, inflation, move, None if weight is None else weight[walkers]
            )
            theta = fits.theta = theta + fits.theta
            inflation = fits.inflation
            going = (fall > TOLERANCE) & (fits.q > enough) & (iteration < ITERATIONS - 1) | (not move)
            if rivals is not None and move:
                ahead, apart = fits.q - rivals.q[walkers], theta - rivals.theta[walkers]
                joining = (fits.curvature * apart[:, None] * apart[:, :, None]).sum((1, 2)) < JOINING
                if not exact:
                    joining &= (
                        np.abs(np.log((1 + inflation) / (1 + _pick(rivals.inflation, walkers)))).max(1)
                        < JOINING_SCALES
                    )
                going &= (ahead < 0) | (ahead < PROSPECT[0] + PROSPECT[1] * fall) & ~joining
            if result is None:
                result = fits
            else:
                ended = np.flatnonzero(~going)
                for whole, part in zip(vars(result).values(), vars(fits).values(), strict=True):
                    whole[walkers[ended]] = _pick(part, ended)
            kept = np.flatnonzero(going)
            if not len(kept):
                break
            if len(kept) < len(walkers):
                walkers = walkers[kept]
                data, rest, theta, inflation = (
                    _pick(array, kept) for array in (data, rest, theta, inflation)
                )
        assert result is not None
        return result

    def fit(
        self,
        data: Floats,
        rest: Floats,
        inflation: Floats,
        enough: float = -np.inf,
        weight: Floats | None = None,
    ) -> ToyFits:
        """The global fits: from θ = 0 and, for toys that may have another minimum, from other starts."""
        best = self.descend(
            data, rest, np.zeros((len(data), len(self.design)), order="F"), inflation, enough, weight
        )
        parts = self.parts
        if parts.exact and not len(self.design):
            return best
        residuals, suspect = data + _times(best.theta, self.design), best.inflation.max(1) > SUSPECT_INFLATION
        misfits = np.zeros_like(residuals)
        if parts.any_known and not parts.covariance.panels:
            # A large pull on a known error may be about to give way to the uncertain one.
            known = parts.covariance.fixed
            misfits = (residuals / parts.covariance.uncorrelated(rest * (1 + best.inflation))) ** 2 * known
            suspect |= misfits.max(1) > parts.weight.min()
        suspects = np.flatnonzero(suspect & (best.q > enough))
        if not len(suspects):
            return best
        starts = [self._anchors(suspects, best, residuals, misfits)] if len(self.design) else []
        if not self.parts.exact:
            starts += self._other_stretches(suspects, best, rest)
        toys, theta, inflation = (np.concatenate(column) for column in zip(*starts, strict=True))
        if not len(toys):
            return best
        rivals = ToyFits(*(_pick(array, toys) for array in vars(best).values()))
        weight = None if weight is None else weight[toys]
        found = self.descend(_pick(data, toys), _pick(rest, toys), theta, inflation, enough, weight, rivals)
        wins = np.flatnonzero(found.q < rivals.q - TOLERANCE)
        wins = wins[np.argsort(-found.q[wins])]  # of several for one toy, the last written stands
        for whole, part in zip(vars(best).values(), vars(found).values(), strict=True):
            whole[toys[wins]] = part[wins]
        return best

    def _other_stretches(
        self, toys: Indices, best: ToyFits, rest: Floats
    ) -> list[tuple[Indices, Floats, Floats]]:
        """Starts in which the most inflated part hands its misfit to all others, or to one in its block."""
        covariance, inflation, rest = self.parts.covariance, best.inflation[toys], rest[toys]
        every, worst = np.arange(len(toys)), inflation.argmax(1)
        scale = (rest * (1 + inflation))[every, worst]
        inflation[every, worst] = 0
        blocks = covariance.blocks[covariance.part_rows]
        eager = np.where(blocks == blocks[worst, None], inflation, 0)
        heirs = np.flatnonzero(eager.max(1) > 0)
        heir, handed = eager[heirs].argmax(1), inflation[heirs]
        handed[np.arange(len(heirs)), heir] += 3 * scale[heirs] / rest[heirs, heir]
        return [(toys, best.theta[toys], inflation), (toys[heirs], best.theta[toys[heirs]], handed)]

    def _anchors(
        self, toys: Indices, best: ToyFits, residuals: Floats, misfits: Floats
    ) -> tuple[Indices, Floats, Floats]:
        """Starts that pass through single measurements, whose small estimated errors may dig a deep well."""
        design, parts, rows = self.design, self.parts, self.design.shape[1]
        theta, inflation = _pick(best.theta, toys), _pick(best.inflation, toys)
        residuals = _pick(residuals, toys)
        # What a row would save by being met, against what the move costs the others as they give way.
        merit = parts.covariance.by_main_row(np.log1p(inflation) * parts.weight) + _pick(misfits, toys)
        merit[merit < WELL_DEPTH * parts.weight.min()] = -np.inf
        heavy = parts.weight.min() < HEAVY_TAILS
        most = ANCHORS * (3 if heavy else 1) // (1 if parts.exact else 3)
        if rows > most:
            merit -= np.log1p(residuals**2 * self.stiffness / rows**0.5 / 2) * rows**0.5
            crowded = np.flatnonzero((merit > HOPELESS).sum(1) > most)
            merit[crowded] -= np.where(merit[crowded] < np.sort(merit[crowded])[:, -most, None], np.inf, 0)
        which, row = np.nonzero(merit > HOPELESS)
        lever = solve_small(best.curvature[toys[which]], design.T[row])
        length = residuals[which, row] / ((lever * design.T[row]).sum(1) + 1e-300)
        moves = lever * length[:, None]
        if heavy and parts.any_known:  # known errors also make wells between the measurements
            which, moves = np.tile(which, 2), np.vstack([moves, 0.4 * moves])
        return toys[which], theta[which] - moves, np.zeros((len(which), inflation.shape[1]), order="F")
