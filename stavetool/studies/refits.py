"""The χ² fit again without some of its inputs, where a linear guess at it would not be exact."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stavetool.errors import StaveError
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import best_fit, self_consistent
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model
from stavetool.results import GoodnessOfFit
from stavetool.studies.residuals import Residuals
from stavetool.table import Floats, Indices, Table

MOST_REFITS, COSTLY_REFITS = 12, 2  # for one question; the second with the user's own function
REFIT_BUDGET = 2e6  # for one question, in the units of `Likelihood.cost`
LINEAR_SLACK = 1.5  # by no more than this factor do asymmetry and percentages make a linear guess too small


def affordable_refits(fit: Residuals) -> int:
    most = COSTLY_REFITS if fit.model.predictor.costly else MOST_REFITS
    return int(np.clip(REFIT_BUDGET / fit.fit.likelihood.cost, COSTLY_REFITS, most))


def started(fit: Residuals, table: Table) -> Table:
    """The table with the fit's values as its starts."""
    best = dict(zip(fit.model.names, fit.model.outward(fit.theta).tolist(), strict=True))
    return replace(table, parameters=tuple(replace(p, start=best.get(p.name)) for p in table.parameters))


def others(fit: Residuals, rows: Indices) -> Indices:
    return np.delete(np.arange(fit.rows), rows)


def refit(fit: Residuals, table: Table) -> Fit | None:
    """A part of the fit's table; None if it cannot be fitted. A curve sets out from the fit's minima."""
    values = dict(zip(fit.model.names, fit.model.outward(fit.fit.minima.theta).T, strict=True))

    def nearby(model: Model, _: Fit | None) -> tuple[Fit, Floats]:
        found = search(Likelihood(model), model.inward(np.transpose([values[name] for name in model.names])))
        return found, model.predictions(found.theta)

    try:
        model = Model(started(fit, table) if fit.model.curved else table, fit.model.asymmetric)
        return self_consistent(model, nearby) if model.curved else best_fit(model)
    except StaveError:
        return None


def refit_without(fit: Residuals, rows: Indices) -> Fit | None:
    return refit(fit, fit.table.take(others(fit, rows))) if len(rows) < fit.rows else None


def _without_input(fit: Residuals, row: int) -> GoodnessOfFit | None:
    if fit.exact:
        return goodness(fit.fit.q - fit.chi2_drops[row], fit.model.dof - 1)
    if row < fit.rows:
        found = refit_without(fit, np.array([row]))
    else:
        freed = (
            replace(p, constraint=None) if fit.controls.get(p.name) == row else p
            for p in fit.table.parameters
        )
        found = refit(fit, replace(fit.table, parameters=tuple(freed)))
    return goodness(found.q, found.model.dof) if found and 0 < found.model.dof < fit.model.dof else None


def most_discrepant(fit: Residuals, enough: float) -> list[tuple[float, int]]:
    """(sigmas that remain without it, row) for the measurements or control measurements that leave least.

    The second is only sure to be among them if it leaves less than `enough`.
    """
    if fit.model.dof < 2 or (fit.gof.significance or 0) < enough:
        return []
    drops = fit.chi2_drops[: fit.rows + len(fit.controls)]
    # A bound or a curve can make nonsense of the guess, so there all are tried that can be.
    slack = 1 if fit.exact else np.inf if fit.model.bounded or fit.model.curved else LINEAR_SLACK

    def tried() -> Iterator[tuple[float, int]]:
        least, agreeing = fit.fit.q, 0
        for row in np.argsort(-drops.round(9), kind="stable")[: affordable_refits(fit)].tolist():
            hoped = fit.fit.q - slack * drops[row] if slack < np.inf else -np.inf
            if hoped >= least and (
                agreeing != 1 or (goodness(hoped, fit.model.dof - 1).significance or 0) >= enough
            ):
                return
            if rest := _without_input(fit, row):
                least, sigmas = min(least, rest.statistic or 0), rest.significance or 0.0
                agreeing += sigmas < enough
                yield sigmas, row

    return sorted(tried(), key=lambda each: round(each[0], 6))
