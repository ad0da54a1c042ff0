"""The coverage of gvm's three intervals, and its false alarms, on pseudo-data that stave does not draw.

    python benchmarks/interval_coverage.py [EXPERIMENTS] [--cells REGEX] [--toys N] [--jobs N] [--whole]

An interval covers if the rise in q at the true value is below the threshold there, so only that
value is tested. `--whole` runs the whole method on each experiment instead, at 68.3% only.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import re
import zlib
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import NormalDist

import numpy as np

from stavetool import Table, combine
from stavetool.calibration.bartlett import expected_statistic
from stavetool.calibration.thresholds import goodness_toys, toys_at
from stavetool.combiners.profiled import profile_of
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.self_consistency import best_fit
from stavetool.model.model import Model
from stavetool.studies.executor import cores, ordered_map

LEVELS = np.array([0.6827, 0.95])


def quoted(rng, true, r):
    """The errors that would be quoted for these true ones."""
    r = np.asarray(r)
    return np.maximum(true * np.sqrt(rng.gamma(0.25 / r**2, 4 * r**2, np.shape(true))), 1e-12)


# Each of these draws one experiment: its table, the quantity that is tested, and its true value.


def average(rng, r, sys, stat):
    values = rng.normal(0, np.hypot(stat, sys))
    return Table.from_arrays(values, stat=stat, sys=quoted(rng, sys, r), r=r), "mu", 0


def common_scale(rng, r, size):
    table = Table.from_arrays(rng.normal(0, 2**0.5, size), stat=1, sys=quoted(rng, 1, r), r=r)
    sources = tuple(replace(source, common_scale=source.name == "sys") for source in table.sources)
    return replace(table, sources=sources), "mu", 0


def dense_matrix(rng, r, size=20):
    """A smooth correlation, whose one uncertain variance the data can measure in a few directions only."""
    rho = np.exp(-((np.subtract.outer(*[np.arange(size)] * 2) / 4) ** 2))
    values = rng.multivariate_normal(np.zeros(size), rho + np.eye(size))
    return Table.from_arrays(values, stat=1, sys=quoted(rng, 1, r), correlation={"sys": rho}, r=r), "mu", 0


def shared_sources(rng, r, size=60, count=12):
    """Six quantities, a statistical error on each row, and many sources that all rows share."""
    shifts = np.random.default_rng(0).normal(0.3, 0.5, (count, size)) * np.geomspace(1, 0.1, count)[:, None]
    values = rng.normal(size=size) + rng.normal(size=count) @ shifts
    sys = {f"s{k}": row * quoted(rng, 1, r) for k, row in enumerate(shifts)}
    measures = [f"q{row % 6}" for row in range(size)]
    shared = dict.fromkeys(sys, 1.0)
    return Table.from_arrays(values, stat=1, sys=sys, correlation=shared, r=r, measures=measures), "q0", 0


def formulas(rng, r, tested):
    """a = 2, b = 3 and c = 5, from eight measurements of them and of their ratios and products."""
    measures = ["a", "a", "b", "c", "a/b", "b/c", "a*c", "a + b"]
    true = np.array([2, 2, 3, 5, 2 / 3, 0.6, 10, 5])
    sys, stat = true * np.array([4, 6, 5, 3, 4, 8, 5, 3]) / 100, true * 0.015
    values = rng.normal(true, np.hypot(stat, sys))
    table = Table.from_arrays(values, stat=stat, sys=quoted(rng, sys, r), r=r, measures=measures)
    if tested == "a":
        return table, "a", 2
    return replace(table, derived={"ratio": "a/c"}), "ratio", 0.4


CELLS = {
    f"{r} | {size} inputs, stat {stat}": partial(average, r=r, sys=np.ones(size), stat=stat)
    for r, size, stat in [*product((0.2, 0.5, 1), (2, 3, 5, 20), (0, 0.3, 1)), (0.5, 100, 0.3), (1, 100, 0.3)]
}
for r, size in (0.2, 100), (0.5, 20):
    CELLS[f"{r} | {size} inputs, stat 1, common scale"] = partial(common_scale, r=r, size=size)
for r, sys, stat in [
    ((0.1, 0.9, 0.4), (1, 0.7, 2), 0.2),
    ((0.1, 0.9, 0.4), (1, 0.7, 2), 0),
    ((0.5, 0.1, 0.3, 0.5, 0.2), (0.5, 1, 1, 2, 3), 0.4),
    ((1, 0.2), (0.3, 1), 0.2),
]:
    name = f"{', '.join(map(str, r))} | mixed: sys {', '.join(map(str, sys))}, stat {stat}"
    CELLS[name] = partial(average, r=r, sys=np.array(sys), stat=stat)
for r in 0.5, 1:
    CELLS[f"{r} | unequal: sys 0.3, 1, 1, 3, 10, stat 0.2"] = partial(
        average, r=r, sys=np.array([0.3, 1, 1, 3, 10]), stat=0.2
    )
for r in 0.2, 0.5, 1:
    CELLS[f"{r} | dense matrix, 20 inputs"] = partial(dense_matrix, r=r)
for r in 0.3, 0.5:
    CELLS[f"{r} | 12 shared sources, 6 quantities"] = partial(shared_sources, r=r)
CELLS["0.5 | global fit of 3 parameters"] = partial(formulas, r=0.5, tested="a")
CELLS["0.5 | derived ratio of that fit"] = partial(formulas, r=0.5, tested="ratio")


def at_true_value(rng, table, name, truth, toys):
    """Toys, bartlett and asymptotic at each level, and then a false alarm."""
    plain = np.array([NormalDist().inv_cdf((1 + level) / 2) ** 2 for level in LEVELS])
    fit = best_fit(Model(table), uncertain=True)
    likelihood, profile, quantities = fit.likelihood, profile_of(fit), fit.model.reported
    index = quantities.names.index(name)
    value = (truth - quantities.origin[index]) / quantities.unit[index]
    held = profile.at(np.array([index]), np.array([value]))
    rise = held.q[0] - fit.q
    rank = (toys_at(Linearisation(likelihood, held), index).draw(rng, toys).statistic < rise).sum()
    factor = expected_statistic(toys_at(Linearisation(likelihood, fit.best), index))
    covered = [np.clip(LEVELS * (toys + 1) - rank, 0, 1), rise < plain * factor, rise < plain]
    misfits = goodness_toys(likelihood, fit.best).draw(rng, toys, enough=fit.q).statistic
    return np.append(np.transpose(covered), (misfits > fit.q).sum() < 0.05 * (toys + 1))


def whole_method(rng, table, name, truth, toys):
    result = combine(table, "gvm", toys=toys, seed=int(rng.integers(2**31)))
    covered = any(low <= truth <= high for low, high in result.parameters[name].intervals)
    return covered, result.gof.p_value < 0.05


def coverage(cell, experiments, trial, toys):
    """In percent."""
    rng = np.random.default_rng(zlib.crc32(cell.encode()))
    return 100 * np.mean([trial(rng, *CELLS[cell](rng), toys) for _ in range(experiments)], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", type=int, nargs="?", default=4000)
    parser.add_argument("--cells", default="", help="only the rows whose first two columns match this")
    parser.add_argument("--toys", type=int, default=199, help="for each experiment")
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--whole", action="store_true")
    given = parser.parse_args()
    cells, methods = [cell for cell in CELLS if re.search(given.cells, cell)], "toys | bartlett | asymptotic"
    columns = "68.3%: toys" if given.whole else f"68.3%: {methods} | 95%: {methods}"
    print(f"| r | Inputs | {columns} | p < 0.05 |\n" + "|---" * (columns.count("|") + 4) + "|")
    trial = whole_method if given.whole else at_true_value
    results = ordered_map(
        partial(coverage, experiments=given.experiments, trial=trial, toys=given.toys), cells, jobs=given.jobs
    )
    for cell, figures in zip(cells, results, strict=True):
        print("|", cell, "|", " | ".join(f"{figure:.1f}" for figure in figures), "|", flush=True)
