"""Time stave beside its peers in one run, after checking that the answers agree.

    python benchmarks/speed.py [WORD ...]

Words select benchmarks by name. STAVE_DATA names a folder with the data that are not ours to ship:
pdg-averages.yaml, pdg-fit-b0.yaml and hera/hera.yaml.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import peers
from timing import STAVE, example, in_process, process, require_agreement, show, show_times, timed

import stavetool
from stavetool.calibration.toy_fits import ToyFitter
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.model.nuisances import decompose

DATA = Path(os.environ["STAVE_DATA"]) if "STAVE_DATA" in os.environ else None


def synthetic(folder, size):
    """Independent inputs with stat and sys, of which one in twenty, and the first, is an outlier."""
    rng = np.random.default_rng(size)
    stat, syst = rng.uniform(0.5, 1.5, (2, size))
    values = 10 + np.hypot(stat, syst) * (rng.normal(size=size) + 4 * (np.arange(size) % 20 == 0))
    rows = (
        f"  - {{value: {v:.4f}, stat: {a:.3f}, sys: {b:.3f}}}\n"
        for v, a, b in zip(values, stat, syst, strict=True)
    )
    path = folder / f"n{size}.yaml"
    path.write_text("r: 0.2\nmeasurements:\n" + "".join(rows))
    return path


def whole_process(folder):
    for name, path, goal in (
        ("N = 6", synthetic(folder, 6), 3),
        ("N = 50", synthetic(folder, 50), 5),
        ("top-mass-r", example("top-mass-r"), 20),
    ):
        theirs_path = peers.gvm_combinations_file(stavetool.load(path), folder / f"process {name}")
        theirs, printed = timed(process(sys.executable, "-c", peers.GVM_COMBINATIONS_RUN, theirs_path))
        ours, _ = timed(process(STAVE, "combine", path, "-m", "gvm"))
        found = json.loads(
            process(STAVE, "combine", path, "-m", "gvm", "--interval", "bartlett", "--format", "json")()
        )
        mu = found["results"]["gvm"]["parameters"]["mu"]
        require_agreement(
            [mu["value"], (mu["minus"] + mu["plus"]) / 2],
            np.array(printed.split()[:2], float),
            0.03 * mu["plus"],
        )
        show_times(f"Whole process, gvm with toys, {name}; gvm-combinations", ours, theirs, goal)


def bartlett(folder):
    for name, goal in (("five-outlier", 50), ("top-mass-r", 200)):
        table = stavetool.load(example(name))
        theirs, answer = timed(peers.gvm_combinations_fit(peers.gvm_combinations_file(table, folder / name)))
        ours, result = timed(in_process(table, "gvm", interval="bartlett"))
        mu = result.parameters["mu"]
        require_agreement([mu.value, mu.error], answer, 0.03 * mu.error)
        show_times(f"In process, Bartlett, {name}; gvm-combinations", ours, theirs, goal)


def toy_fits(folder):
    rng, r, count, few = np.random.default_rng(0), 0.5, 6000, 300
    values, variances = rng.normal(size=(5, count)).T, rng.gamma(0.25 / r**2, 4 * r**2, (5, count)).T
    parts = GammaVariance(decompose(stavetool.Table.from_arrays(np.zeros(5), sys=1, r=r)).exact.covariance)
    ours, fits = timed(
        lambda: ToyFitter(parts, np.full((1, 5), 5**-0.5)).fit(values, parts.rest * variances, 0 * values)
    )
    theirs, minima = timed(
        lambda: [peers.minuit_toy_fit(values[i], variances[i], 0.5 / r**2) for i in range(few)]
    )
    require_agreement(fits.q[:few], minima, 0.02)
    rates = count / ours, few / theirs
    show(
        "Global toy fits, N = 5, r = 0.5; iminuit",
        *(f"{rate:,.0f}/s" for rate in rates),
        rates[0] / rates[1],
        "100×",
    )


def bayes(folder):
    for name, model in (("line", peers.line), ("toy-pdf-tension", peers.toy_pdf)):
        table = stavetool.load(example(name))
        ours, result = timed(in_process(table, "bayes"))
        start = np.array([estimate.value for estimate in result.parameters.values()])
        theirs, chains = timed(
            lambda table=table, model=model, start=start: peers.emcee_chains(table, model, start)
        )
        first = next(iter(result.parameters.values()))
        require_agreement(
            [first.value, first.error], [np.median(chains[..., 0]), chains[..., 0].std()], 0.08 * first.error
        )
        rates = peers.effective_samples(result.samples) / ours, peers.effective_samples(chains) / theirs
        show(
            f"Effective samples, {name}; emcee",
            *(f"{rate:,.0f}/s" for rate in rates),
            rates[0] / rates[1],
            "5×",
        )


def batch(folder):
    if DATA:
        paths = (DATA / "pdg-averages.yaml", example("wmass"))
        many, one = (timed(process(STAVE, "combine", each))[0] for each in paths)
        show("The PDG averages; wmass.yaml", f"{many:.2f} s", f"{one:.2f} s", many / one, "at most 20×")


def global_fits(folder):
    one = timed(process(STAVE, "combine", example("wmass")))[0]
    for work, path, options, goal in (
        (
            ("HERA, -m chi2", "hera/hera.yaml", ["-m", "chi2"], "at most 4×"),
            ("HERA, --r 0.3", "hera/hera.yaml", ["--r", "0.3"], "at most 60×"),
            ("The B0 fit", "pdg-fit-b0.yaml", [], "a few seconds"),
        )
        if DATA
        else ()
    ):
        many = timed(process(STAVE, "fit", DATA / path, *options))[0]
        show(f"{work}; wmass.yaml", f"{many:.2f} s", f"{one:.2f} s", many / one, goal)


def scaling(folder):
    small, large = synthetic(folder, 1000), synthetic(folder, 10_000)
    many, few = (timed(process(STAVE, "combine", path))[0] for path in (large, small))
    child = subprocess.Popen([STAVE, "combine", large], stdout=subprocess.DEVNULL)
    megabytes = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
    show(
        "10,000 inputs; 1,000 inputs",
        f"{many:.2f} s, {megabytes:.0f} MB",
        f"{few:.2f} s",
        many / few,
        "at most 12×, 500 MB",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Work; compared with | stave | Other | Ratio | Goal |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (scaling, batch, global_fits, whole_process, bartlett, toy_fits, bayes):
            if not sys.argv[1:] or any(word in benchmark.__name__ for word in sys.argv[1:]):
                benchmark(Path(scratch))
