"""chi2 with every profile interval, in process, against the faster of iminuit (MIGRAD and MINOS) and lsqfit.

    python benchmarks/least_squares.py [FOLDER]

FOLDER holds the data that are not ours to ship: nist/Gauss1.yaml, pdg-fit-b0.yaml and hera/hera.yaml.
The peers start from the file's values or, for formulas, from the answer moved by three errors.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
import warnings
from pathlib import Path

import gvar
import lsqfit
import numpy as np
from iminuit import Minuit
from timing import example, in_process, require_agreement, timed

import stavetool


def as_function(table, names, library=np, first=""):
    """The table's predictions as plain Python of the named parameters. `first` defines any other."""
    lines = [f"{p.name} = {p.fixed}" for p in table.parameters if p.fixed is not None] + [first]
    lines += [f"{name} = {text}" for name, text in table.derived.items()]
    lines += [f"return {table.model}" if table.model else f"return array([{', '.join(table.subjects)}])"]
    source = f"def f({', '.join(names)}):\n    " + "\n    ".join(lines).replace("^", "**")
    scope = {"x": table.x, "array": np.array, "exp": library.exp}
    exec(source, scope)
    return scope["f"]


def formula_peers(table, start, first=""):
    """Each returns the first parameter's value and error."""
    names, (plus, minus) = list(start), table.errors()
    predict, for_gvar = as_function(table, names, np, first), as_function(table, names, gvar, first)
    symmetric = (plus == minus).all()

    def chi2(values):
        d = predict(*values) - table.values
        width = (
            plus
            if symmetric
            else (2 * plus * minus + np.clip(d, -minus, plus) * (plus - minus)) / (plus + minus)
        )
        return ((d / width) ** 2).sum()

    def minuit():
        fit = Minuit(chi2, list(start.values())).migrad().minos()
        return fit.values[0], (fit.merrors[0].upper - fit.merrors[0].lower) / 2

    def lsq():
        data = gvar.gvar(table.values, (plus + minus) / 2)
        fit = lsqfit.nonlinear_fit(data=data, fcn=lambda p: for_gvar(*p), p0=list(start.values()))
        return fit.p[0].mean, fit.p[0].sdev

    return {"iminuit": minuit, "lsqfit": lsq}


def linear_peers(table):
    """For constrained slopes and fully correlated sources, with the errors and the pulls of all."""
    stat, shifts = table.errors("stat")[0], np.zeros((len(table.sources) - 1, len(table)))
    for row, source in zip(shifts, table.sources[1:], strict=True):
        row[source.rows] = -source.up
    design = np.vstack([*table.slopes.values(), shifts]).T
    whitened, data = design / stat[:, None], (table.values - table.theory) / stat

    def minuit():
        def gradient(p):
            return 2 * (whitened.T @ (whitened @ p - data) + p)

        fit = Minuit(
            lambda p: ((whitened @ p - data) ** 2).sum() + p @ p, np.zeros(design.shape[1]), grad=gradient
        )
        return fit.migrad().hesse().values[0], fit.errors[0]

    def lsq():
        prior = gvar.gvar(np.zeros(design.shape[1]), np.ones(design.shape[1]))
        fit = lsqfit.nonlinear_fit(
            data=gvar.gvar(table.values, stat), fcn=lambda p: table.theory + design @ p, prior=prior
        )
        return fit.p[0].mean, fit.p[0].sdev

    return {"iminuit": minuit, "lsqfit": lsq}


def compare(work, path, goal, first=""):
    table = stavetool.load(path)
    ours, result = timed(in_process(table, "chi2"))
    free = {p.name: p for p in table.free_parameters if not first.startswith(f"{p.name} =")}
    if table.slopes:
        peers = linear_peers(table)
    else:
        near = {name: result.parameters[name].value + 3 * result.parameters[name].error for name in free}
        peers = formula_peers(table, {name: p.start or near[name] for name, p in free.items()}, first)
    found, times = result.parameters[next(iter(free))], {}
    for name, peer in peers.items():
        times[name], answer = timed(peer)
        # lsqfit makes asymmetric errors symmetric, and gives no profile.
        require_agreement(
            [found.value, found.error], answer, (0.02 if name == "iminuit" else 0.2) * found.error
        )
    cells = [f"{each * 1e3:,.1f} ms" for each in (ours, *times.values())]
    print("|", " | ".join([work, *cells, f"{min(times.values()) / ours:.1f}×", f"{goal}×"]), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Fit | stave | iminuit | lsqfit | Against the faster | Goal |\n" + "|---" * 6 + "|")
    compare("Toy PDF, 2 parameters", example("toy-pdf-consistent"), 1)
    compare("Toy PDF in tension", example("toy-pdf-tension"), 1)
    rest = "B_3pi0 - B_pi02g - B_3pi - B_pipig - B_eeg - B_mumug - B_pipiee"
    compare("The η fit, 9 parameters", example("eta"), 2, f"B_2g = 1 - {rest}")
    for folder in map(Path, sys.argv[1:]):
        compare("NIST Gauss1, 8 parameters", folder / "nist" / "Gauss1.yaml", 2)
        compare("The B0 fit, 24 parameters", folder / "pdg-fit-b0.yaml", 3)
        compare("HERA, 99 parameters and 169 pulls", folder / "hera" / "hera.yaml", 20)
