"""What a fitted mixture says of each component: its values, its errors and its other equal solutions."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from stavetool.fit.equivalents import canonical_forms
from stavetool.fit.linearisation import Linearisation
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.mixture.em import ridges
from stavetool.mixture.fitters import Fitter
from stavetool.mixture.space import UNDEFINED, Mixture
from stavetool.results import Nuisance
from stavetool.table import Floats

MEMBER = 0.01  # a row with a smaller share does not determine a component
UNSEEN = 1e-7  # of the whole data's slope along a direction: members with less do not determine it
RETURNING_STEPS = 8


class Components:
    """The heaviest first. Along what its members do not determine, each follows the fit of all the data."""

    def __init__(self, fitter: Fitter, mixture: Mixture) -> None:
        self.fitter, self.space, self.model = fitter, fitter.space, fitter.space.model
        with np.errstate(all="ignore"):
            self.chi2 = fitter.chi2(mixture)
            theta = [self._completed(*each) for each in zip(mixture.theta, mixture.shares, strict=True)]
            solutions = [self._solutions(each) for each in theta]
        order = np.lexsort([np.array([each[0, 0] for each in solutions]), -mixture.weights.round(6)])
        self.solutions = [solutions[k] for k in order]
        self.theta = np.array([each[0] for each in self.solutions])
        self.weights, self.shares = mixture.weights[order], mixture.shares[order]
        self.mixture = replace(mixture, theta=self.theta, weights=self.weights, shares=self.shares)
        self.owners = self.shares.round(9).argmax(0)
        found = [self._local(*each) for each in zip(self.theta, self.shares, strict=True)]
        self._bases, self._jacobians, self._unseen = zip(*(each[1:] for each in found), strict=True)
        owned = [self._null(each, self.owners == k) for k, each in enumerate(self._jacobians)]
        self.determined = [not len(null) for null in owned]

    def _null(self, jacobian: Floats, members: np.ndarray) -> Floats:
        """(null direction, direction): what these rows and the controls do not see."""
        seen = jacobian[:, np.append(members, np.ones(len(self.space.controls), bool))]
        seen = seen / np.maximum(norms(seen.T), 1e-300)  # a loose row still sees what it sees
        values, vectors = np.linalg.svd(np.vstack([seen.T, 0 * np.eye(len(seen))]), full_matrices=False)[1:]
        return np.asarray(vectors[values < UNSEEN])

    def _local(self, theta: Floats, shares: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The residuals; moves (direction, offset) of one error of all data; their Jacobian; the unseen."""
        space = self.space
        residuals, jacobian = (a[0, 0] for a in space.exact.residuals_at(space.offsets_of(theta)[None, None]))
        basis = np.eye(len(jacobian)) / math.sqrt(space.rows)
        if not space.straight:
            vectors, values, _ = np.linalg.svd(jacobian, full_matrices=False)
            basis = (vectors / np.maximum(values, 1e-15 * values[0] + 1e-150)).T[: space.dimension]
            values, vectors = np.linalg.eigh(self._information(basis @ jacobian, None))
            basis = (vectors / np.sqrt(np.maximum(values, 1e-30))).T @ basis
        return residuals, basis, basis @ jacobian, self._null(basis @ jacobian, shares > MEMBER)

    def _information(self, jacobian: Floats, factors: Floats | None) -> Floats:
        errors, rows = self.space.errors, self.space.rows
        own, controls = jacobian[:, :rows], jacobian[:, rows:]
        solved = (errors if factors is None else errors.weighted(factors)).solve(own)
        return np.asarray(solved @ own.T + controls @ controls.T)

    def _completed(self, theta: Floats, shares: Floats) -> Floats:
        """The point nearest to the χ² fit that predicts the members alike."""
        space, members = self.space, np.append(shares > MEMBER, np.ones(len(self.space.controls), bool))
        wanted, basis, jacobian, unseen = self._local(theta, shares)
        residuals, offsets = wanted, space.offsets_of(theta)
        for _ in range(RETURNING_STEPS if len(unseen) else 0):
            away = offsets @ np.linalg.pinv(basis) @ unseen.T @ unseen
            misses = (residuals - wanted)[members] @ np.linalg.pinv(jacobian[:, members], rcond=UNSEEN)
            offsets = space.confined(np.nan_to_num(offsets - (away + misses) @ basis))
            residuals, basis, jacobian, unseen = self._local(space.theta_at(offsets), shares)
            if np.abs(residuals - wanted)[members].max(initial=0) < 1e-4 and norms(away) < 1e-3:
                return space.theta_at(offsets)
        alike = np.abs(residuals - wanted)[members].max(initial=0) < 1e-2
        return space.theta_at(offsets) if alike and residuals is not wanted else theta

    def _solutions(self, theta: Floats) -> Floats:
        """Those within the bounds that predict the same, the nearest to the χ² fit first."""
        space = self.space
        if not self.model.curved:
            return theta[None]
        point = space.likelihood.evaluate(theta[None], space.fit.best.inflation)[0]
        if not np.isfinite(point.q[0]):
            return theta[None]
        point.converged[:] = True
        forms = canonical_forms(space.likelihood, point, space.fit.theta).theta
        return np.asarray(forms[np.argsort(norms(space.offsets_of(forms)), kind="stable")])

    def spreads(self, whole: bool) -> Floats:
        """(component, parameter, direction): roots of the members' covariances, or with `whole` the paper's.

        A row's uncorrelated variance is divided by its share, which the paper divides by the weight.
        """
        roots = []
        for k, (basis, jacobian, unseen) in enumerate(
            zip(self._bases, self._jacobians, self._unseen, strict=True)
        ):
            factors = self.shares[k] / (self.weights[k] if whole else 1)
            values, vectors = np.linalg.eigh(self._information(jacobian, factors) + unseen.T @ unseen)
            values = np.maximum(values, 1e-15 * values[-1] + 1e-300)
            roots.append((basis @ self.space.basis).T @ (vectors / np.sqrt(values)))
        return np.array(roots)

    def of_members(self, k: int) -> Likelihood:
        """The likelihood of one component's members alone."""
        return Likelihood(self.model, extra=np.minimum(self.space.errors.excess(self.shares[k]), 1e13))

    @cached_property
    def nuisances(self) -> dict[str, Nuisance]:
        """Those of the joint fit of the components, with their impacts on the mixture's mean."""
        space, model, count = self.space, self.model, len(self.weights)
        if not model.nuisances.named:
            return {}
        with np.errstate(all="ignore"):
            found = space.likelihood.residuals(self.theta, space.fit.best.inflation, smooth=True)
        shares = np.repeat(self.weights[:, None], model.rows, axis=1)
        shares[:, : space.rows], shares[:, space.controls] = self.shares, 0
        jacobian = np.nan_to_num(found.jacobian) * shares[:, None]
        moves = np.array([basis @ space.basis for basis in self._bases])
        joint = np.vstack([*(moves @ jacobian[:, : model.count]), jacobian[:, model.count :].sum(0)])
        local = Linearisation(space.likelihood, space.fit.best)
        information, size = local.solve(joint) @ joint.T, moves.shape[1]
        for k, (own, unseen) in enumerate(zip(self._jacobians, self._unseen, strict=True)):
            block, controls = slice(k * size, (k + 1) * size), own[:, space.rows :]
            unsure = own[:, : space.rows] * np.sqrt(self.shares[k] * (1 - self.shares[k]).clip(0))
            information[block, block] += controls @ controls.T + unseen.T @ unseen + unsure @ unsure.T
        values, vectors = np.linalg.eigh(information + np.diag(ridges(information, len(information))))
        root = vectors / np.sqrt(values)
        spreads = np.zeros((count, model.size, len(root)))
        spreads[:, : model.count] = moves.mT @ root[: count * size].reshape(count, size, -1)
        local.residuals = np.where(np.abs(found.values) < UNDEFINED, found.values * shares, 0).sum(0)
        local.slopes = np.nan_to_num(found.slopes * shares).sum(0)
        local.levers = root.T @ joint
        local.reported = np.tensordot(self.weights, model.reported.propagated(self.theta, spreads)[1], 1)
        return local.nuisances()
