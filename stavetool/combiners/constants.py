"""Derived quantities that the relations fix, such as a sum of fractions: exact, and not rounding noise."""

import math
from dataclasses import replace

import numpy as np

from stavetool.fit.constraints import constants
from stavetool.fit.search import Fit
from stavetool.results import Estimate, Result

DIGITS = 9  # to which the relations are met


def with_constants(fit: Fit, result: Result) -> Result:
    quantities, fixed = fit.model.reported, constants(fit.model, fit.best)
    if not fixed.any() or tuple(result.parameters) != quantities.names:
        return result
    values, jacobian = quantities.with_jacobian(fit.best.theta[:1])
    sizes = np.fmax(np.abs(values[0]), np.abs(jacobian[0]).sum(0))
    estimates = dict(result.parameters)
    for index in np.flatnonzero(fixed).tolist():
        value = round(float(values[0, index]), DIGITS - math.ceil(math.log10(sizes[index] or 1)))
        estimates[quantities.names[index]] = Estimate(value + 0.0, 0.0, 0.0, derived=True)
    correlation, errors = result.correlation, result.standard_errors
    if correlation is not None:
        correlation = np.where(fixed | fixed[:, None], np.eye(len(fixed)), correlation)
    errors = None if errors is None else np.where(fixed, 0.0, errors)
    return replace(result, parameters=estimates, correlation=correlation, standard_errors=errors)
