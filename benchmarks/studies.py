"""Time toy studies on one core: as a ratio to a peer in the same run where there is one, or else as a rate.

python benchmarks/studies.py
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import time
from pathlib import Path

import numpy as np
import peers
from iminuit import Minuit

import stavetool
from stavetool.options import Options
from stavetool.studies.batches import Batch
from stavetool.studies.pseudo_data import PseudoData
from stavetool.studies.toy_study import toy_study

INPUTS = Path(__file__).parent.parent / "inputs"
FITS = 1000


def timed(work, repeats=3):
    """The least processor time of a few runs, and the outcome."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        outcome = work()
        times.append(time.process_time() - start)
    return min(times), outcome


def rate(name, methods, **settings):
    table, options = stavetool.load(INPUTS / f"{name}.yaml"), Options(toys=FITS, **settings)
    seconds, _ = timed(lambda: toy_study(table, methods.split(","), options))
    flags = "".join(f" --{key} {value}" for key, value in settings.items())
    print(f"| `stave toys {name}.yaml -m {methods}{flags}` | {FITS / seconds:,.0f} experiments/s | – | – |")


def minuit_fit(table, errors, start):
    """The first parameter's value, lower and upper error from MIGRAD and MINOS."""

    def chi2(a4, a5):
        pulls = (peers.toy_pdf(table.x, a4, a5) - table.values) / errors
        return pulls @ pulls

    minuit = Minuit(chi2, *start).migrad().minos()
    return minuit.values[0], -minuit.merrors[0].lower, minuit.merrors[0].upper


def against_minuit():
    table = stavetool.load(INPUTS / "toy-pdf-consistent.yaml")
    data = PseudoData(table, "pdg", False, np.zeros(len(table)))
    sample, start = data.sample(np.random.default_rng(0), FITS), list(data.truth.values())
    tables = [data.table_of(sample, experiment) for experiment in range(FITS)]
    ours, found = timed(lambda: Batch(data, sample, Options()).outcomes("chi2"))
    theirs, fits = timed(lambda: [minuit_fit(each, data.model.errors, start) for each in tables])
    value, minus, plus = np.transpose(fits)
    # MIGRAD stops within about 2% of an error.
    misses = np.abs(found.ends[:, 0] - np.transpose([value - minus, value + plus])) / data.errors[0]
    if not found.settled.all() or misses.max() > 0.03:
        raise SystemExit(f"the intervals differ by up to {misses.max():.3f} errors")
    times = f"{ours * 1e3:,.0f} ms | iminuit {theirs * 1e3:,.0f} ms"
    print(f"| {FITS:,} toy-PDF fits with profile intervals | {times} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    print("| Work | stave | Peer | Ratio |\n|---|---|---|---|")
    against_minuit()
    rate("five", "chi2,pdg,gvm", interval="asymptotic")
    rate("wmass", "chi2,pdg,gvm,gmm")
