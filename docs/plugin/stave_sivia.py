"""Sivia's conservative average: each quoted error is only a lower bound on the true one."""

import numpy as np

from stavetool import Combiner, Estimate, Options, Result, Table


def combine(table: Table, options: Options) -> Result:
    parameter, *others = table.parameters
    if table.model or others or table.correlated or parameter.constraint:
        raise table.refusal("sivia averages independent measurements of one quantity; use another method")
    plus, minus = table.errors()
    # Even steps near each input, and ever wider ones out into the posterior's long tails.
    grid = np.unique(table.values + plus * np.sinh(np.linspace(-12, 12, 2001))[:, None])
    grid = grid[(grid >= parameter.min) & (grid <= parameter.max)]
    log_posterior = np.zeros(len(grid))
    for value, up, down in zip(table.values, plus, minus, strict=True):
        squares = np.maximum(((grid - value) / np.where(grid > value, up, down)) ** 2, 1e-30)
        log_posterior += np.log(-np.expm1(-squares / 2) / squares)
    posterior = np.exp(log_posterior - log_posterior.max())
    below = np.append(0, np.cumsum(np.diff(grid) * (posterior[1:] + posterior[:-1])))
    levels = np.array([1 - options.cl, 1, 1 + options.cl]) / 2
    low, median, high = np.interp(levels, below / below[-1], grid)
    return Result({parameter.name: Estimate(median, median - low, high - median)})


COMBINER = Combiner(
    "sivia",
    "Sivia's conservative average",
    combine,
    citations=("D. S. Sivia and J. Skilling, Data Analysis: A Bayesian Tutorial, 2nd ed. (2006)",),
)
