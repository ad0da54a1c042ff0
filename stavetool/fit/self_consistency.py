"""Fits whose errors or quadrature depend on their own result: percentages, and the means over bins."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from stavetool.errors import FitError, StaveError
from stavetool.fit.reduced import quickest_search
from stavetool.fit.search import Fit, search
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model
from stavetool.model.predictors import predictor_of
from stavetool.table import Floats

Outcome = TypeVar("Outcome")

MOST_ROUNDS = 200
RECHECKS, LOWER = 2, 1e-5  # in q
FREE_SWINGS, SWING_DECAY = 10, 0.85
NODE_FACTOR, MOST_NODES = 3, 3000
BIN_PRECISION = 1e-3  # in errors


def self_consistent(
    model: Model, fit: Callable[[Model, Outcome | None], tuple[Outcome, Floats]], tolerance: float = 1e-5
) -> Outcome:
    """Fit until percentages are percentages of the fitted values, which `fit` also returns.

    Its second argument is its last outcome, where the errors have changed too little to need a new search.
    """
    table = model.table
    if not any(source.follows_fit for source in table.sources):
        return fit(model, None)[0]
    base, last_move, share, swings = table.values if table.fitted is None else table.fitted, None, 1.0, 0
    model, last = (
        model if table.fitted is not None else Model(replace(table, fitted=base), model.asymmetric),
        None,
    )
    for _ in range(MOST_ROUNDS):
        outcome, fitted = fit(model, last)
        move = (fitted - base) / model.errors
        if share * np.abs(move).max() < tolerance:
            return outcome
        if last_move is not None:  # a secant's step length; it shrinks if the fit swings about the solution
            rate = float(move @ last_move / (last_move @ last_move))
            # Each of two solutions can favour the other. Ever shorter steps then end where they tie.
            swings += rate < 0 or swings > FREE_SWINGS
            share = min(share / (1 - min(rate, 0.7)), 3 * SWING_DECAY ** max(swings - FREE_SWINGS, 0))
        far = (np.abs(fitted - base) > 0.5 * np.abs(base) + model.errors).any()
        base, last_move, size = base + share * (fitted - base), move, (model.size, len(model.covariance.nu))
        model = Model(replace(table, fitted=base), model.asymmetric, like=model)
        last = None if far or size != (model.size, len(model.covariance.nu)) else outcome
    raise FitError("the percentage errors and the fitted values did not settle; give the errors as numbers")


def best_fit(
    model: Model, uncertain: bool = False, home: Floats | None = None, starts: Floats | None = None
) -> Fit:
    """The global fit, by χ² or with errors on errors. `home` and `starts` are in the table's units."""

    def fit(model: Model, last: Fit | None, first: Fit | None = None) -> tuple[Fit, Floats]:
        last = last or (first if first and first.model.table is model.table else None)
        likelihood = Likelihood(model, uncertain)
        near = None if home is None or last else likelihood.model.inward(home)
        start = None if starts is None or last else likelihood.model.inward(starts)
        found = quickest_search(likelihood, start, home=near, known=last.minima if last else None)
        return found, model.predictions(found.theta)

    model = _started_at_relaxed_fit(model) if model.curved and len(model.nulls) else model
    found = self_consistent(model, fit)
    for _ in range(RECHECKS if found.model.table.fitted is not None and not found.likelihood.smooth else 0):
        # The rounds only followed the first errors' minima, and the last errors may have a lower one.
        again = quickest_search(found.likelihood, found.minima.theta)
        if again.q > found.q - LOWER:
            break
        model = Model(found.model.table, model.asymmetric, like=found.model)
        found = self_consistent(model, partial(fit, first=again))
    return found


def _started_at_relaxed_fit(model: Model) -> Model:
    """Only near the data does it show whether a curve normalises itself, and whether it can meet the sum."""
    table, relaxed = model.table, Model(model.table, model.asymmetric, relaxed=True).symmetrised
    try:
        theta = search(Likelihood(relaxed)).theta
    except StaveError:  # some parameter needs the relations
        return model
    relaxed.require_agreement(theta)
    values = dict(zip(model.names, relaxed.outward(theta).tolist(), strict=True))
    started = tuple(replace(p, start=values.get(p.name)) for p in table.parameters)
    return Model(replace(table, parameters=started), model.asymmetric)


def with_converged_bins(fit: Fit) -> Fit:
    """The χ² fit with so many nodes in each bin that more would change no prediction."""
    while (table := fit.model.table).bins is not None and not table.is_average:
        finer, values = replace(table, bin_nodes=NODE_FACTOR * table.bin_nodes), fit.model.outward(fit.theta)
        with np.errstate(all="ignore"):
            change = predictor_of(finer, fit.model.errors).values(values[None])[0] - fit.model.predictions(
                fit.theta
            )
        if np.abs(change / fit.model.errors).max() < BIN_PRECISION:
            break
        if finer.bin_nodes > MOST_NODES:
            label = table.labels[int(np.abs(np.nan_to_num(change, nan=np.inf) / fit.model.errors).argmax())]
            raise FitError(
                f"the model's mean over the bin of {label} does not converge; is it singular there?"
            )
        fit = best_fit(Model(finer, fit.model.asymmetric), home=values)
    return fit
