"""The fit and the profile of a large linear model with errors on errors, through its reduced form."""

from dataclasses import replace

import numpy as np

from stavetool.fit.constraints import Held
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.minima import GAIN, distinct
from stavetool.fit.search import ROUNDS, Fit, search
from stavetool.fit.stretches import INFLATED, TEMPTING
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.likelihood.reduced import EffectFitter, ReducedForm
from stavetool.model.condensed import condensed
from stavetool.table import Floats

# The `Likelihood.cost` above which the reduced form is used. At large r its steps are slow, so it waits
# until the full form can afford only a few starts.
REDUCED_ABOVE, REDUCED_ABOVE_AT_LARGE_R = 3e3, 5e4
EXACT, ROUGH, FROZEN = 1e-12, 1e-6, 1e-4  # tolerances in q: of a result, of a search, and of a start
FAR = 4.0  # a variance this many times the reference's, or its inverse, slows the steps: refer to it instead
LINEARISATIONS, ON_TARGET = 12, 1e-6  # for a held function; in its errors
RELEASED, PINNED = 100.0, -0.97  # inflations that let a part take any misfit, and next to none
PARTS_AT_BEST, PARTS_AT_ENDS = 60, 3  # how many the search tries at a minimum, and at a point of the profile
MOST_ENTRIES = 40_000  # walkers times effects at a time, so that the work stays in the cache


def form_at(local: Linearisation, more: Floats | None = None) -> ReducedForm:
    """The linear problem at a point's variances, on as few rows as hold it, and with `more` directions."""
    covariance, extra = local.covariance, local.likelihood.extra
    if extra is not None:
        covariance = replace(covariance, fixed=covariance.fixed + extra)
    smaller, vectors = condensed(
        covariance, np.vstack([local.levers, *([] if more is None else [more]), local.residuals])
    )
    parts = GammaVariance(smaller)
    inflation = local.point.inflation[0] if local.likelihood.parts else 1 / parts.rest - 1
    return ReducedForm(parts, vectors[:-1], vectors[-1], inflation, len(covariance) - len(smaller))


class Reduced(Likelihood):
    """A likelihood that also finds its own minima. Their curvature is that of the least-squares fit."""

    def __init__(self, full: Likelihood) -> None:
        vars(self).update(vars(full))
        gaussian = search(Likelihood(self.model, extra=self.extra))
        local = Linearisation(gaussian.likelihood, gaussian.best)
        self.origin, self._spread = gaussian.best, local.spread
        self._inverse_root = np.linalg.pinv(self.origin.root[0] / (size := norms(self.origin.root[0].T)))
        self._inverse_root /= size[:, None]
        self.refer_to(form_at(local))

    def refer_to(self, form: ReducedForm) -> None:
        self.form, self.fitter, self.spread = form, EffectFitter(form), self._spread @ form.to_given.T
        self._effects, parameters, self._chi2 = form.fitted(form.residuals[None])
        self._centre = self.origin.theta + parameters @ self.spread.T
        self._tolerated = self.fitter.tolerated(form.parts.rest[None])
        self._seen = np.maximum(np.bincount(self.fitter.parts, 1 - form.variances), 1e-12)
        self._first = np.unique(self.fitter.parts, return_index=True)[1]  # an effect of each part

    def settle(
        self, theta: Floats, inflation: Floats, held: Held | None = None, tolerance: float = EXACT
    ) -> Points:
        """The minima nearest to these inflations. One that needs a bound has not `converged`."""
        width = max(MOST_ENTRIES // len(self.fitter.parts), PARTS_AT_BEST)
        chunks = [slice(start, start + width) for start in range(0, len(theta), width)]
        with np.errstate(all="ignore"):
            found = [self._settle(theta[c], inflation[c], held and held[c], tolerance) for c in chunks]
        return found[0] if len(found) == 1 else Points.join(*found)

    def _settle(self, theta: Floats, inflation: Floats, held: Held | None, tolerance: float) -> Points:
        fitter, moves, count, model = self.fitter, self.form.moves, len(theta), self.model
        tolerated, along, met = self._tolerated.repeat(count, 0), None, np.ones(count, dtype=bool)
        forces, gradients, unit = np.zeros_like(tolerated), 0 * theta, np.zeros((count, len(moves)))
        shift, error = np.zeros(count), np.ones(count)
        for attempt in range(LINEARISATIONS):
            if held:
                values, gradients = held.quantities.pick(theta, held.indices)
                error = norms(gradients @ self.spread)
                last, unit = unit, gradients @ self.spread / error[:, None]
                met = (np.abs(values - held.values) < ON_TARGET * error) & (
                    norms(unit - last) < ON_TARGET**0.5
                )
                if attempt and (met | ~np.isfinite(error)).all():
                    break
                shift = (held.values - values + np.vecdot(gradients, theta - self._centre)) / error
                along = unit @ moves
            effects = self._effects + fitter.respond(forces)
            if along is not None:
                effects += along * (shift - np.vecdot(along, forces))[:, None]
            if not attempt:
                frozen = tolerated * (1 + inflation[:, fitter.parts])
                forces, effects, _ = fitter.descend(forces, effects, frozen, FROZEN, along, frozen=True)
            forces, effects, _ = fitter.descend(forces, effects, tolerated, tolerance, along)
            late = np.flatnonzero(~fitter.arrived(forces, effects, tolerated, along, tolerance**0.75))
            if len(late):
                own = None if along is None else along[late]
                forces[late], effects[late], _ = fitter.descend(
                    forces[late], effects[late], tolerated[late], tolerance, own, patience=0
                )
            free = forces @ moves.T
            pull = shift - np.vecdot(unit, free)  # half the slope of q along the held direction
            theta = self._centre + (free + unit * pull[:, None]) @ self.spread.T
            if not held:
                break
        moved = effects - self._effects - shift[:, None] * (0 if along is None else along)
        q = self._chi2 + shift**2 + np.vecdot(forces, moved) + fitter.excess(effects, tolerated)
        inflation = (fitter.totals(effects * effects) / tolerated)[:, self._first]
        met &= fitter.arrived(forces, effects, tolerated, along, tolerance**0.5)
        met &= np.isfinite(q) & ((theta >= model.lower) & (theta <= model.upper)).all(1)
        same = np.zeros(count, dtype=np.intp)
        residual = (gradients * (pull / error)[:, None]) @ self._inverse_root
        q = np.where(np.isfinite(q), q, np.inf)
        return Points(theta, inflation, q, self.origin.root[same], residual, self.origin.normals[same], met)

    def _trials(self, inflation: Floats, most: int, eagerness: float) -> Floats:
        """Inflations that may lead to other minima: parts that are tempted let go, and inflated ones held."""
        form, inflated = self.form, inflation > INFLATED
        scales = form.parts.rest * (1 + inflation)
        # About the most that χ² could fall if a part were set free.
        drops = form.covariance.nu * inflation * form.scales[0] / scales**2 * form.covariance.rank
        drops = drops / self._seen / form.parts.weight
        tempted = np.argsort(-drops, kind="stable")[: min(most, int((drops > eagerness).sum()))]
        worst = np.argsort(-inflation, kind="stable")[: min(most, int(inflated.sum()))]
        parts, released = np.arange(len(inflation)), RELEASED * (1 + inflation.max())
        trials = [np.where(parts == tempted[~inflated[tempted], None], released, inflation)]
        trials += [np.where(parts == worst[:, None], level, inflation) for level in (0, PINNED)]
        if inflated.any():
            trials.append(np.where(parts == tempted[:, None], released, np.where(inflated, 0, inflation)))
        if len(tempted) > 1:
            trials.append(np.where(drops > eagerness, released, 0)[None])
        return np.vstack(trials)

    def minima(self) -> Points:
        """Search around the best point until it stays the best."""
        found = self.settle(self.origin.theta, self.form.inflation[None])
        for _ in range(ROUNDS):
            best = found[:1]
            distance = np.abs(np.log((1 + best.inflation[0]) / (1 + self.form.inflation))).max()
            if distance > np.log(FAR):
                self.refer_to(self.form.inflated(best.inflation[0]))
                found = distinct(self.settle(found.theta, found.inflation))
                continue
            # Any part might take over from an inflated one.
            eagerness = 0 if best.inflation.max() > INFLATED or not self.form.parts.mild else TEMPTING
            if not len(trials := self._trials(best.inflation[0], PARTS_AT_BEST, eagerness)):
                break
            rivals = self.settle(best.theta.repeat(len(trials), 0), trials, tolerance=ROUGH)
            merged = best.inflation.copy()  # gains in separate parts add up, so take them all at once
            for walker in np.argsort(-rivals.q)[np.sort(-rivals.q) > GAIN - best.q[0]]:
                changed = np.abs(np.log((1 + rivals.inflation[walker]) / (1 + best.inflation[0]))) > INFLATED
                merged[0, changed] = rivals.inflation[walker, changed]
            found = distinct(Points.join(found, rivals, self.settle(best.theta, merged)))
            if found.q[0] > best.q[0] - GAIN:
                break
        return distinct(self.settle(found.theta, found.inflation))

    def deepest(self, points: Points, held: Held) -> Points:
        """Points of the profile after a search for branches that lie lower still."""
        eagerness = TEMPTING if self.form.parts.mild else 0
        trials = [self._trials(inflation, PARTS_AT_ENDS, eagerness) for inflation in points.inflation]
        owners, starts = np.arange(len(points)).repeat([len(each) for each in trials]), np.vstack(trials)
        width = max(MOST_ENTRIES // self.model.size**2, PARTS_AT_BEST)
        for chunk in (slice(start, start + width) for start in range(0, len(owners), width)):
            own = owners[chunk]
            rivals = self.settle(points.theta[own], starts[chunk], held[own], ROUGH)
            points.keep_lowest(own[rivals.converged], rivals[rivals.converged])
        return points


def quickest_search(
    likelihood: Likelihood,
    start: Floats | None = None,
    *,
    home: Floats | None = None,
    known: Points | None = None,
) -> Fit:
    """`search`, by the reduced form where that is much the quicker."""
    model, parts = likelihood.model, likelihood.parts
    limit = REDUCED_ABOVE if parts and parts.mild else REDUCED_ABOVE_AT_LARGE_R
    if likelihood.iterative and model.linear and likelihood.cost > limit:
        reduced = Reduced(likelihood)
        found = reduced.minima()
        if ((found.theta[0] >= model.lower) & (found.theta[0] <= model.upper)).all():
            best = search(reduced, known=found[:1]).best  # checked in the full form, with its own curvature
            return Fit(reduced, Points.join(best, found[1:][found.converged[1:]]))
    return search(likelihood, start, home=home, known=known)
