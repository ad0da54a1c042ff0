"""The global optimum of a likelihood, and the other minima that an interval may have to include."""

from dataclasses import dataclass

import numpy as np

from stavetool.errors import FitError
from stavetool.fit import starts, validity
from stavetool.fit.constraints import Held
from stavetool.fit.curve_search import race_starts
from stavetool.fit.equivalents import canonical_forms
from stavetool.fit.minima import GAIN, ROUGH, ROUGH_STEPS, affordable, distinct
from stavetool.fit.minimiser import NONE_FREE, descend
from stavetool.fit.stretches import STRETCH_STARTS, restretched
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.model.model import Model
from stavetool.model.predictors import Linear
from stavetool.table import Floats

ROUNDS = 20
ROW_STARTS, SUBSET_STARTS = 80, 300
RIVAL = 12.0  # in q: from a minimum this close to the best, other stretches are tried too


@dataclass(frozen=True)
class Fit:
    """A likelihood's distinct minima, best first."""

    likelihood: Likelihood
    minima: Points
    degenerate_gain: float = 0.0  # how far below the best of them the search saw a degenerate curve

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def best(self) -> Points:
        return self.minima[:1]

    @property
    def theta(self) -> Floats:
        return np.asarray(self.minima.theta[0])

    @property
    def q(self) -> float:
        return float(self.minima.q[0])


def settle(likelihood: Likelihood, theta: Floats, held: Held | None = None) -> Points:
    """Descend from new parameter values, after letting the uncertain variances adapt to them."""
    inflation = None
    if likelihood.iterative:
        inflation = descend(likelihood, theta, None, NONE_FREE, held, tolerance=1e-2, iterations=8).inflation
    return descend(likelihood, theta, inflation, None, held, tolerance=ROUGH, iterations=ROUGH_STEPS)


def _screened(likelihood: Likelihood, theta: Floats, keep: int) -> Floats:
    if len(theta) <= keep:
        return theta
    free = None if likelihood.model.relations else NONE_FREE
    return theta[
        np.argsort(descend(likelihood, theta, None, free, iterations=4 if likelihood.iterative else 1).q)[
            :keep
        ]
    ]


def _neighbours(likelihood: Likelihood, point: Points) -> Points:
    model = likelihood.model
    theta = starts.rivals(
        likelihood, point, affordable(likelihood, ROW_STARTS) * (1 if likelihood.iterative else 2)
    )[1]
    if model.size > 1 and likelihood.parts:
        subsets = starts.through_subsets(likelihood, point, affordable(likelihood, SUBSET_STARTS))
        theta = np.concatenate(
            [theta, _screened(likelihood, subsets, affordable(likelihood, SUBSET_STARTS // 5))]
        )
    elif len(model.table) > ROW_STARTS and not model.has_kinks:
        theta = _screened(likelihood, theta, affordable(likelihood, ROW_STARTS // 3))
    return settle(likelihood, np.concatenate([point.theta, theta])) if len(theta) else point


def _widen(likelihood: Likelihood, found: Points) -> Points:
    """Search around the best point until it stays the best."""
    model = likelihood.model
    # From one start through each row, one parameter has nowhere left to go.
    complete = (
        model.size == 1 and likelihood.parts and not likelihood.iterative and len(model.table) <= ROW_STARTS
    )
    for _ in range(ROUNDS):
        best = found.q[0]
        found = distinct(Points.join(found, _neighbours(likelihood, found[:1])))
        if likelihood.iterative:
            rivals = np.flatnonzero(found.q < found.q[0] + RIVAL)[
                : affordable(likelihood, STRETCH_STARTS) // 60 + 1
            ]
            found = distinct(Points.join(found, restretched(likelihood, found[rivals])[1]))
        if complete or not found.q[0] < best - GAIN:
            break
    return found


def _first_minima(likelihood: Likelihood, home: Floats) -> Points:
    model = likelihood.model
    if model.curved:
        return race_starts(likelihood, home)
    start = model.start
    if likelihood.working and model.asymmetric == "linear-variance":  # which has no value past its poles
        if isinstance(model.predictor, Linear) and model.table.is_average and model.size == model.count:
            start = validity.within_poles(likelihood)
        else:
            start = descend(Likelihood(Model(model.table, "pdg", like=model)), start[None]).theta[0]
    return descend(likelihood, start[None])


def search(
    likelihood: Likelihood,
    start: Floats | None = None,
    *,
    home: Floats | None = None,
    known: Points | None = None,
) -> Fit:
    """Raises FitError or InputError if there is no sound minimum.

    `start` (batch, θ) replaces a nonlinear model's scattered starts. Those set out from `home`, and of
    equal curves the one nearest to it is reported. `known` are the minima of an all but equal likelihood.
    """
    model, gain = likelihood.model, 0.0
    validity.require_enough_rows(model)
    validity.require_possible_relations(model)
    home = (known.theta[0] if known else model.start if start is None else start[0]) if home is None else home
    if known:
        found = distinct(
            descend(likelihood, known.theta, known.inflation, tolerance=ROUGH, iterations=ROUGH_STEPS)
        )
    else:
        found = _first_minima(likelihood, home) if start is None else distinct(settle(likelihood, start))
    if not np.isfinite(found.q[0]):
        raise FitError(validity.why_not_finite(model))
    bumpy = not likelihood.smooth
    if bumpy and not known:
        found = _widen(likelihood, found)
    rough_best = not likelihood.quadratic and found.residual[0] @ found.residual[0] > 1e-10
    if rough_best or known or bumpy or not found.converged[0]:
        rough = found.converged | (np.arange(len(found)) == 0)
        found = distinct(descend(likelihood, found.theta[rough], found.inflation[rough], iterations=100))
        if not found.converged[0]:
            found[np.array([0])] = descend(likelihood, found.theta[:1], found.inflation[:1], iterations=3000)
    if model.curved:
        if (first := validity.first_sound(model, found)) is None:
            validity.refuse_runaway(model, found)
        else:
            gain, found = float(found.q[first] - found.q[0]), found[first:]
            found = found[np.flatnonzero(~validity.running_away(model, found).any(1))]
            found = canonical_forms(likelihood, found, home)
    if names := validity.undetermined(model, found):
        validity.refuse_undetermined(model, names)
    if not found.converged[0]:
        values = zip(model.names, model.outward(found.theta[0]), strict=True)
        where = ", ".join(f"{name} = {value:.4g}" for name, value in values)
        raise FitError(f"the fit did not converge (it stopped at {where}); try another start, or bounds")
    return Fit(likelihood, found[found.converged], gain)
