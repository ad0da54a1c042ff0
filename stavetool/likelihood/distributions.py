"""Tails of the χ² and normal distributions, in logarithms.

Discrepant data go far past where a p-value underflows, and importing SciPy would double the time of a run.
"""

import math
from statistics import NormalDist

import numpy as np

from stavetool.results import GoodnessOfFit
from stavetool.table import Floats

SMALLEST_P = 1e-300


def log_sum_exp(terms: Floats, axis: int = -1) -> Floats:
    top = np.maximum(terms.max(axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(terms - top).sum(axis)) + top.squeeze(axis))


def normal_log_tail(sigmas: float) -> float:
    """The logarithm of the two-sided p-value."""
    if sigmas < 35:
        return math.log(math.erfc(sigmas / math.sqrt(2)))
    square = sigmas * sigmas
    return -square / 2 - math.log(sigmas * math.sqrt(math.pi / 2)) + math.log1p((3 / square - 1) / square)


def significance(log_p: float) -> float:
    """The two-sided number of standard deviations."""
    if log_p > -700:
        return abs(NormalDist().inv_cdf(min(math.exp(log_p), 1.0) / 2))
    sigmas = math.sqrt(-2 * log_p)
    for _ in range(4):
        sigmas += (normal_log_tail(sigmas) - log_p) / sigmas
    return sigmas


def chi2_log_tail(statistic: float, dof: int) -> float:
    """A whole number of degrees of freedom makes the tail a finite Poisson sum."""
    half = statistic / 2
    if not 0 < half < math.inf:
        return 0.0 if half <= 0 else -math.inf
    odd = normal_log_tail(math.sqrt(statistic)) if dof % 2 else -math.inf
    if dof == 1:
        return odd
    orders = np.arange(dof // 2) + dof % 2 / 2
    log_factorials = np.log(np.maximum(orders, 1)).cumsum() + math.lgamma(orders[0] + 1)
    even = log_sum_exp(orders * math.log(half) - log_factorials) - half
    return min(float(np.logaddexp(even, odd)), 0.0)


def chi2_quantile(log_p: float, dof: int) -> float:
    """The χ² whose upper tail is exp(log_p)."""
    if dof == 1:
        return significance(log_p) ** 2
    if log_p > -1e-12:
        return 0.0
    # The log tail is concave, so Newton's method closes in from above.
    statistic = dof + 2 * math.sqrt(-dof * log_p) - 2 * log_p
    for _ in range(100):
        tail, half = chi2_log_tail(statistic, dof), statistic / 2
        log_density = (dof / 2 - 1) * math.log(half) - half - math.lgamma(dof / 2) - math.log(2)
        step = (tail - log_p) * math.exp(tail - log_density)
        statistic += step
        if abs(step) < 1e-9 * statistic:
            break
    return statistic


def goodness(statistic: float, dof: int, equivalent: float | None = None) -> GoodnessOfFit:
    """The goodness of fit when `equivalent`, by default the statistic itself, follows χ²(dof)."""
    statistic = max(float(statistic), 0.0)
    if dof <= 0:
        return GoodnessOfFit(statistic, 0)
    log_p = chi2_log_tail(statistic if equivalent is None else equivalent, dof)
    return GoodnessOfFit(statistic, dof, max(math.exp(log_p), SMALLEST_P), significance(log_p))
