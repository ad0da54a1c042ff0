"""Fits of toys in the reduced form: products with one matrix, in single precision, and no solve."""

from dataclasses import dataclass

import numpy as np

from stavetool.likelihood.reduced import EffectFitter, ReducedForm
from stavetool.table import Floats

TOLERANCE = 5e-4  # in q: far below the noise of any number of toys
# The share of a quantity's variance whose effects may stay Gaussian once it is held. The threshold then errs
# by that share of its own correction.
NEGLIGIBLE = 0.003
# In units of the reference's variance. A smaller νv would only slow the fit: this holds u at 0 already.
LEAST_TOLERATED = 1e-3


@dataclass
class FreeFits:
    q: Floats
    parameters: Floats  # (toy, direction)
    forces: Floats
    effects: Floats
    tolerated: Floats


def fit_free(fitter: EffectFitter, data: Floats, rest: Floats) -> FreeFits:
    """From the least-squares fit at the variances that the toys were drawn with."""
    start, parameters, chi2 = fitter.form.fitted(data)
    start = np.ascontiguousarray(start, dtype=fitter.weight.dtype)
    tolerated = fitter.tolerated(rest)
    floored = np.maximum(tolerated, LEAST_TOLERATED)
    forces, effects, change = fitter.descend(np.zeros_like(start), start, floored, TOLERANCE)
    q = chi2 + change + fitter.excess(effects, floored)
    return FreeFits(q, parameters + forces @ fitter.form.moves.T, forces, effects, floored)


def held_fitter(form: ReducedForm, moves: Floats) -> EffectFitter:
    """For toys with these directions held. It refits only the parts that those pull on, if they are few."""
    parts = form.covariance.effect_parts[form.uncertain]
    exposure = np.bincount(parts, (moves**2).sum(0))
    order = np.argsort(exposure, kind="stable")
    chosen = np.flatnonzero(
        np.isin(parts, order[exposure[order].cumsum() >= min(NEGLIGIBLE, exposure.max())])
    )
    few = len(chosen) < (len(parts) if form.dense else 100)
    return EffectFitter(form, np.float32, moves, chosen if few else None)


def rise_when_held(fitter: EffectFitter, free: FreeFits, shifts: Floats) -> Floats:
    """How far q rises when the fitter's held directions move by (toy, direction) from the free fits."""
    forces, effects, tolerated = (
        np.ascontiguousarray(each[:, fitter.chosen]) for each in (free.forces, free.effects, free.tolerated)
    )
    moved = np.dot(shifts.astype(effects.dtype), fitter.held)
    _, found, change = fitter.descend(forces, effects + moved, tolerated, TOLERANCE)
    rise = np.vecdot(shifts, shifts) + 2 * np.vecdot(forces, moved) + change
    return np.asarray(rise + fitter.excess(found, tolerated) - fitter.excess(effects, tolerated))
