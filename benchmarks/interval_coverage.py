"""The coverage of gvm's three intervals, and its false alarms, on pseudo-data that stave does not draw.

    python benchmarks/interval_coverage.py [EXPERIMENTS]

An interval covers if the rise in q at the true value is below the threshold there, so only that
value is tested.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
from dataclasses import replace
from itertools import product
from statistics import NormalDist

import numpy as np

from stavetool import Table
from stavetool.calibration.bartlett import expected_statistic
from stavetool.calibration.thresholds import goodness_toys, toys_at
from stavetool.combiners.profiled import profile_of
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.self_consistency import best_fit
from stavetool.model.model import Model
from stavetool.studies.executor import cores, ordered_map

LEVELS = np.array([0.6827, 0.95])
TOYS = 199
# Many inputs, and one uncertain variance for all of them.
MORE_CELLS = [(0.5, 100, 0.3, False), (1, 100, 0.3, False), (0.2, 100, 1, True), (0.5, 20, 1, True)]


def coverage(cell):
    """In percent: toys, bartlett and asymptotic at each level, and then the toys' false alarms."""
    r, size, stat, common, experiments = cell
    rng = np.random.default_rng([size, int(10 * stat), int(10 * r)])
    plain = np.array([NormalDist().inv_cdf((1 + level) / 2) ** 2 for level in LEVELS])
    covered, alarms = np.zeros((3, len(LEVELS))), 0
    for _ in range(experiments):
        values = rng.normal(0, np.hypot(stat, 1), size)
        quoted = np.sqrt(rng.gamma(0.25 / r**2, 4 * r**2, None if common else size))
        table = Table.from_arrays(values, stat=stat, sys=np.maximum(quoted, 1e-12), r=r)
        sources = tuple(replace(s, common_scale=common and s.name == "sys") for s in table.sources)
        fit = best_fit(Model(replace(table, sources=sources)), uncertain=True)
        likelihood, minima = fit.likelihood, fit.minima
        at_truth = profile_of(fit).at(np.array([0]), fit.model.inward(np.zeros(1)))
        rise = at_truth.q[0] - minima.q[0]
        rank = (toys_at(Linearisation(likelihood, at_truth), 0).draw(rng, TOYS).statistic < rise).sum()
        covered[0] += np.clip(LEVELS * (TOYS + 1) - rank, 0, 1)
        covered[1] += rise < plain * expected_statistic(toys_at(Linearisation(likelihood, fit.best), 0))
        covered[2] += rise < plain
        misfits = goodness_toys(likelihood, minima[:1]).draw(rng, TOYS, enough=minima.q[0]).statistic
        alarms += (misfits > minima.q[0]).sum() < 0.05 * (TOYS + 1)
    return 100 * np.append(covered.T, alarms) / experiments


if __name__ == "__main__":
    experiments = int(sys.argv[1]) if sys.argv[1:] else 4000
    cells = [*product((0.2, 0.5, 1), (2, 3, 5, 20), (0, 0.3, 1), [False]), *MORE_CELLS]
    methods = "toys | bartlett | asymptotic"
    print(f"| r | N | stat/sys | 68.3%: {methods} | 95%: {methods} | p < 0.05 |")
    print("|---" * 10 + "|")
    results = ordered_map(coverage, [(*cell, experiments) for cell in cells], jobs=cores())
    for (r, size, stat, common), figures in zip(cells, results, strict=True):
        row = [r, f"{size}, common" if common else size, stat, *(f"{figure:.1f}" for figure in figures)]
        print("|", " | ".join(map(str, row)), "|", flush=True)
