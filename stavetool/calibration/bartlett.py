"""Bartlett's correction: the expected value of the gamma-variance statistics to order r²."""

import numpy as np

from stavetool.calibration.toys import Toys
from stavetool.table import Floats

COLUMNS_AT_ONCE = 200


def _measured(toys: Toys) -> Floats:
    """M in experiments that quote about these variances, since a dense matrix's M follows its quoted size."""
    return np.asarray(toys.weights(toys.form.scales)[0] - toys.covariance.nu)


def _correction(toys: Toys, free: int) -> float:
    """B = Σ r² (4 trA − 2 tr(A²) + (trA)²), with the first `free` directions of the design projected out."""
    covariance, directions, roots = toys.covariance, toys.form.directions[:free], toys.form.roots
    diagonal = 1 - toys.form.shares + (directions**2).sum(0)
    trace, squares = covariance.by_part(np.array([diagonal, diagonal**2]))
    # A part with several effects also has the entries between them.
    parts = covariance.effect_parts
    several = np.flatnonzero(np.append(covariance.rank, 0)[parts] > 1)
    for start in range(0, len(several), COLUMNS_AT_ONCE):
        chosen = several[start : start + COLUMNS_AT_ONCE]
        unit = np.equal.outer(chosen, np.arange(len(parts)))
        solved = toys.form.solve(covariance.spread(unit * roots))
        entries = covariance.project(solved) * roots - directions[:, chosen].T @ directions
        between = np.equal.outer(parts[chosen], parts) & ~unit
        squares += np.bincount(parts[chosen], (entries**2 * between).sum(1), len(squares))
    unmeasured = covariance.rank - _measured(toys)
    return float((4 * trace - 2 * squares + trace**2 - 2 * unmeasured * trace) @ (0.5 / covariance.nu))


def expected_statistic(toys: Toys) -> float:
    """E[q_min] or, for a tested parameter, E[q(μ) − q_min], which multiplies the threshold."""
    count, rank = len(toys.form.design), toys.covariance.rank
    if toys.tested:
        return toys.tested + _correction(toys, count) - _correction(toys, toys.untested)
    return (
        toys.dof
        + float((rank * (2 * _measured(toys) - rank + 2)) @ (0.5 / toys.covariance.nu))
        - _correction(toys, count)
    )
