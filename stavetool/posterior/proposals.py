"""Proposals that do not depend on where a chain is: mixtures of Student's t, flat or on a surface."""

import numpy as np

from stavetool.likelihood.distributions import log_sum_exp
from stavetool.posterior.space import Space
from stavetool.table import Floats, Indices

LEAST_TAIL = 5.0  # degrees of freedom: wider tails than a Gaussian posterior's
REWEIGHTINGS, KEPT_WEIGHT = 3, 0.2  # some weight stays, for where the chains have not been


class StudentMixture:
    """`roots` (component, coordinate, direction) are those of the components' scale matrices."""

    def __init__(self, weights: Floats, means: Floats, roots: Floats) -> None:
        self.weights, self.means, self.roots = weights / weights.sum(), means, roots
        self.size = roots.shape[2]
        # In many dimensions a heavy tail would put most proposals at the wrong distance.
        self.tail = max(LEAST_TAIL, 2.0 * self.size)
        basis, triangle = np.linalg.qr(roots)
        self.inverses = np.linalg.solve(triangle, basis.mT)
        self.log_scales = np.log(self.weights) - np.linalg.slogdet(triangle)[1]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Indices]:
        which = self.weights.cumsum()[:-1].searchsorted(rng.random(count))
        unit = rng.standard_normal((count, self.size))
        unit /= np.sqrt(rng.chisquare(self.tail, (count, 1)) / self.tail)
        return self.means[which] + (unit @ self.roots.mT)[which, np.arange(count)], which

    def terms(self, points: Floats) -> Floats:
        """(component, point): the logarithm of each component's part of the density."""
        whitened = (points - self.means[:, None]) @ self.inverses.mT
        terms = np.log1p(np.vecdot(whitened, whitened) / self.tail) * (-(self.tail + self.size) / 2)
        return np.asarray(terms + self.log_scales[:, None])

    def _shares(self, points: Floats) -> tuple[Floats, Floats]:
        """Each component's term, and the log chance that it is the one to answer for the point."""
        terms = self.terms(points)
        return terms, terms - log_sum_exp(terms, axis=0)

    def reweight(self, draws: Floats) -> None:
        """Give each component the share of these draws that it answers for."""
        first = self.weights
        for _ in range(REWEIGHTINGS):
            weights = KEPT_WEIGHT * first + (1 - KEPT_WEIGHT) * np.exp(self._shares(draws)[1]).mean(1)
            self.log_scales, self.weights = self.log_scales + np.log(weights / self.weights), weights

    def propose(self, rng: np.random.Generator, offsets: Floats) -> tuple[Floats, Floats]:
        """New points, and the logarithm of Hastings' ratio."""
        drawn = self.draw(rng, len(offsets))[0]
        old, new = log_sum_exp(self.terms(np.vstack([offsets, drawn])), axis=0).reshape(2, -1)
        return drawn, old - new


class Atlas(StudentMixture):
    """Each component draws in its tangent plane, and projects along its normals onto the relations."""

    def __init__(self, space: Space, weights: Floats, means: Floats, roots: Floats) -> None:
        normals = np.nan_to_num(space.normals(means))
        frames, count = np.linalg.svd(normals)[2], normals.shape[1]
        self.space, self.normals, tangents = space, frames[:, :count], frames[:, count:]
        within = np.asarray(np.linalg.qr((tangents @ roots).mT, mode="r")).mT
        super().__init__(weights, means, tangents.mT @ within)
        self.reach = np.linalg.norm(within, axis=(1, 2))[:, None]

    def _shares(self, points: Floats) -> tuple[Floats, Floats]:
        terms, above = self.terms(points), (points - self.means[:, None]) @ self.normals.mT
        near = terms - self.tail * np.log1p(np.vecdot(above, above) / self.reach**2)
        return terms, near - log_sum_exp(near, axis=0)

    def _log_density(self, points: Floats, which: Indices) -> Floats:
        """That of proposing each point by its component, on the surface, over that component's chance."""
        terms, shares = self._shares(points)
        normals = self.space.normals(points)
        tilt = np.linalg.slogdet(normals @ self.normals[which].mT)[1]
        tilt -= np.linalg.slogdet(normals @ normals.mT)[1] / 2
        return np.asarray((terms - shares)[which, np.arange(len(points))] + tilt)

    def exchange(self, rng: np.random.Generator, offsets: Floats) -> tuple[Floats, Floats, Indices, Indices]:
        """New points, the logarithm of Hastings' ratio, and the components of the old and the new."""
        flat, target = self.draw(rng, len(offsets))
        drawn, shares = self.space.lift(flat, self.normals[target]), self._shares(offsets)[1]
        origin = (shares + rng.gumbel(size=shares.shape)).argmax(0)
        normals = self.normals[origin]
        shadow = offsets - ((offsets - self.means[origin])[:, None] @ normals.mT @ normals)[:, 0]
        ratio = self._log_density(offsets, origin) - self._log_density(drawn, target)
        return drawn, ratio + self.space.leads_to(shadow, normals, offsets), origin, target

    def propose(self, rng: np.random.Generator, offsets: Floats) -> tuple[Floats, Floats]:
        return self.exchange(rng, offsets)[:2]


def mixture_in(space: Space, *shapes: tuple[Floats, Floats, Floats]) -> StudentMixture:
    """From sets of (weights, means, roots)."""
    padded = [(w, m, np.pad(r, ((0, 0), (0, 0), (0, space.size - r.shape[2])))) for w, m, r in shapes]
    weights, means, roots = (np.concatenate(column) for column in zip(*padded, strict=True))
    return Atlas(space, weights, means, roots) if space.curved else StudentMixture(weights, means, roots)
