"""Fits of toys in the reduced form: products with one matrix, in single precision, and no solve."""

from dataclasses import dataclass

import numpy as np

from stavetool.likelihood.reduced import EffectFitter, ReducedForm
from stavetool.table import Floats

TOLERANCE = 5e-4  # in q: far below the noise of any number of toys
ONE_START_NU = 2.0  # up to r = 0.5, other minima move a threshold by less than a point of coverage
# Parts may stay Gaussian once a quantity is held, while their shares of its variance, each over its ν, sum to
# less than this. The threshold then errs by about twice as much.
NEGLIGIBLE = 1e-3
FEW_EFFECTS = 100  # so few are worth forming their own V
# In units of the reference's variance. A smaller νv would only slow the fit: this holds u at 0 already.
LEAST_TOLERATED = 1e-3


@dataclass
class FreeFits:
    q: Floats
    parameters: Floats  # (toy, direction)
    forces: Floats
    effects: Floats
    tolerated: Floats
    weight: Floats  # each toy's own M + ν by effect; no columns where all have the same


def one_start(form: ReducedForm) -> bool:
    return bool((form.covariance.nu >= ONE_START_NU).all())


def _lowest(
    fitter: EffectFitter, forces: Floats, effects: Floats, tolerated: Floats, weight: Floats | None
) -> list[Floats]:
    """The change in t · V t plus the excess, t and u: from here and, at large r, from the quoted errors."""
    found = fitter.descend(forces, effects, tolerated, TOLERANCE, weight=weight)
    best = [found[2] + fitter.excess(found[1], tolerated, weight), *found[:2]]
    if not one_start(fitter.form):
        forces, effects, moved = fitter.descend(
            forces, effects, tolerated, 20 * TOLERANCE, frozen=True, weight=weight
        )
        found = fitter.descend(forces, effects, tolerated, TOLERANCE, weight=weight)
        other = [moved + found[2] + fitter.excess(found[1], tolerated, weight), *found[:2]]
        lower = other[0] < best[0]
        for mine, theirs in zip(best, other, strict=True):
            mine[lower] = theirs[lower]
    return best


def fit_free(fitter: EffectFitter, data: Floats, rest: Floats, weight: Floats | None) -> FreeFits:
    """From the least-squares fit at the variances that the toys were drawn with."""
    start, parameters, chi2 = fitter.form.fitted(data)
    start = np.ascontiguousarray(start, dtype=fitter.weight.dtype)
    tolerated = np.maximum(fitter.tolerated(rest, weight), LEAST_TOLERATED)
    weight = None if weight is None else fitter.by_effect(weight)
    change, forces, effects = _lowest(fitter, np.zeros_like(start), start, tolerated, weight)
    weight = tolerated[:, :0] if weight is None else weight
    return FreeFits(
        chi2 + change, parameters + forces @ fitter.form.moves.T, forces, effects, tolerated, weight
    )


class HeldFitter:
    """Refits toys with some directions held, and only in the parts that those pull on, if they are few."""

    def __init__(self, form: ReducedForm, moves: Floats) -> None:
        parts = form.covariance.effect_parts[form.uncertain]
        exposure = np.bincount(parts, (moves**2).sum(0)) / form.covariance.nu
        order = np.argsort(exposure, kind="stable")
        chosen = np.flatnonzero(
            np.isin(parts, order[exposure[order].cumsum() >= min(NEGLIGIBLE, exposure.max())])
        )
        few = one_start(form) and len(chosen) < (len(parts) if form.dense else FEW_EFFECTS)
        self.held = EffectFitter(form, np.float32, moves, chosen if few else None)
        self.free = None if one_start(form) else EffectFitter(form, np.float32)

    def rise(self, free: FreeFits, shifts: Floats) -> Floats:
        """How far q rises when the held directions move by (toy, direction) from the free fits."""
        fitter, weight = self.held, free.weight[:, self.held.chosen] if free.weight.size else None
        forces, effects, tolerated = (
            np.ascontiguousarray(each[:, fitter.chosen])
            for each in (free.forces, free.effects, free.tolerated)
        )
        moved = np.dot(shifts.astype(effects.dtype), fitter.held)
        change, held_forces, held_effects = _lowest(fitter, forces, effects + moved, tolerated, weight)
        rise = np.vecdot(shifts, shifts) + 2 * np.vecdot(forces, moved) + change
        rise -= fitter.excess(effects, tolerated, weight)
        if self.free is None:
            return np.asarray(rise)
        # The held fit may lie in a deeper well than the free one found, so let it go again.
        pull = (shifts - (held_forces - forces) @ fitter.held.T).astype(effects.dtype)
        back = np.dot(pull, fitter.held)
        _, found, change = self.free.descend(
            held_forces, held_effects - back, tolerated, TOLERANCE, weight=weight
        )
        fall = np.vecdot(pull, pull) + 2 * np.vecdot(held_forces, back) - change
        fall += fitter.excess(held_effects, tolerated, weight) - fitter.excess(found, tolerated, weight)
        return np.asarray(np.maximum(rise, fall))
