"""The coverage of gvm's three intervals, on pseudo-data that are drawn here and not by stave.

    python benchmarks/interval_coverage.py [EXPERIMENTS]

An interval covers if the rise in q at the true value is below the threshold there, so only that
value is tested.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
from itertools import product
from statistics import NormalDist

import numpy as np

from stavetool import Table
from stavetool.numerics.bartlett import expected_statistic
from stavetool.numerics.profile import profile
from stavetool.numerics.search import fit_errors_on_errors
from stavetool.numerics.thresholds import toys_at
from stavetool.studies.executor import cores, ordered_map

LEVELS = np.array([0.6827, 0.95])
TOYS = 199


def coverage(cell):
    """In percent: toys, bartlett and asymptotic, at each level."""
    r, size, stat, experiments = cell
    rng = np.random.default_rng([size, int(10 * stat), int(10 * r)])
    plain = np.array([NormalDist().inv_cdf((1 + level) / 2) ** 2 for level in LEVELS])
    covered = np.zeros((3, len(LEVELS)))
    for _ in range(experiments):
        values, quoted = (
            rng.normal(0, np.hypot(stat, 1), size),
            np.sqrt(rng.gamma(0.25 / r**2, 4 * r**2, size)),
        )
        likelihood, minima = fit_errors_on_errors(
            Table.from_arrays(values, stat=stat, sys=np.maximum(quoted, 1e-12), r=r), "pdg"
        )
        at_truth = profile(likelihood, minima, np.array([0]), likelihood.problem.inward(np.zeros(1)))
        rise = at_truth.q[0] - minima.q[0]
        rank = (toys_at(likelihood, at_truth, 0).draw(rng, TOYS).statistic < rise).sum()
        covered[0] += np.clip(LEVELS * (TOYS + 1) - rank, 0, 1)
        covered[1] += rise < plain * expected_statistic(toys_at(likelihood, minima[:1], 0))
        covered[2] += rise < plain
    return 100 * covered.T.ravel() / experiments


if __name__ == "__main__":
    cells = list(
        product((0.2, 0.5, 1), (2, 3, 5, 20), (0, 0.3, 1), [int(sys.argv[1]) if sys.argv[1:] else 4000])
    )
    print("| r | N | stat/sys | 68.3%: toys | bartlett | asymptotic | 95%: toys | bartlett | asymptotic |")
    print("|---" * 9 + "|")
    for cell, figures in zip(cells, ordered_map(coverage, cells, jobs=cores()), strict=True):
        print(
            "|", " | ".join([*map(str, cell[:3]), *(f"{figure:.1f}" for figure in figures)]), "|", flush=True
        )
