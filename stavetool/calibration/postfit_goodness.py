"""The goodness of fit of post-fit inputs whose nuisance parameters have errors on errors.

Each auxiliary row would add a degree of freedom, and hundreds of them would hide any tension between the
estimates. So, as in χ², the statistic is what the measurements add to those rows' own.
"""

import numpy as np

from stavetool.calibration.thresholds import goodness_toys
from stavetool.calibration.toys import Toys
from stavetool.fit.minimiser import descend
from stavetool.fit.search import Fit, search
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model

LEFT_OUT = 1e14  # a variance that leaves a row no say


def given_postfits(fit: Fit) -> tuple[Toys, float]:
    """The statistic, and toys for it in which each prior has merged with what the fits know."""
    model = fit.model
    measured = np.arange(model.rows) < model.symmetrised.rows - model.auxiliary
    alone, nuisances = (
        Likelihood(model, True, np.where(measured, LEFT_OUT, 0)),
        np.arange(model.size) >= model.count,
    )
    inflation = np.vstack([fit.best.inflation, 0 * fit.best.inflation])
    own = descend(alone, fit.best.theta[[0, 0]], inflation, nuisances).q.min()
    merged = Model(model.table, model.asymmetric, auxiliary=False, like=model)
    found = search(Likelihood(merged, True), merged.inward(model.outward(fit.best.theta)))
    return goodness_toys(found.likelihood, found.best), max(fit.q - float(own), 0.0)
