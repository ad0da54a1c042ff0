"""Analyses made by hand, as a plug-in's would be, so that reports are tested apart from the statistics."""

from dataclasses import replace

import numpy as np

from stavetool.options import Options
from stavetool.results import Analysis, Column, Estimate, GoodnessOfFit, Listing, Nuisance, Result
from stavetool.table import Constraint, Parameter, Table

AWKWARD_NAMES = (
    "sigma [pb] [/x] :100:",
    "$a_b_c$ 50% & #1 ~ ^ {x} \\input{x}",
    "<script>alert(1)</script>",
    "=1+1",
    "a | b *c* `d` [e](f)",
    "\x1b[31mred\nline\u202e",
    "中文实验 Müller χ² ‰",
    "[1] -- x",
    "A name far too long for any column, " * 4,
)


def analysis_of(values=(1.0, 2.0, 3.0), error=1.0, *, names=None, groups=None, title="", unit="", **changes):
    table = Table.from_arrays(values, error=error, names=names, groups=groups, title=title, unit=unit)
    spread = float(np.max(error))
    estimate = Estimate(float(np.mean(values)), spread / 2, spread / 2)
    result = Result(
        {"mu": estimate}, GoodnessOfFit(2.0, 2, 0.37, 0.9), remark="c = 7", notes=("A plug-in's note.",)
    )
    pulls = (table.values - estimate.value) / spread
    analysis = Analysis(
        table,
        Options(),
        {"plugin": result},
        {},
        pulls,
        ("A finding.",),
        ("An assumption.",),
        (),
        ("A paper",),
    )
    return replace(analysis, **changes)


def awkward_analysis():
    names = AWKWARD_NAMES
    return analysis_of(
        range(len(names)), names=names, groups=names[::-1], title=names[2] + names[1], unit="%_$"
    )


def listing_of(key, kinds, rows):
    columns = tuple(Column(name, name, kind) for name, kind in kinds.items())
    return Listing(key, key.replace("_", " ").capitalize(), columns, tuple(rows))


def large_analysis():
    """99 constrained parameters, 169 nuisances and 1,145 points of a linear theory in seven sets."""
    random, count = np.random.default_rng(5), 1145
    groups = [f"set {row * 7 // count + 1}" for row in range(count)]
    pulls = random.normal(size=count) + (np.array(groups) == "set 3")
    x = 10 ** random.uniform(-4, 0, count)
    names = [f"pdf{index + 1}" for index in range(99)]
    table = replace(
        Table.from_arrays(x**-0.2 + 0.1 * pulls, stat=0.1, groups=groups, x=x, title="Large"),
        quantities=("",) * count,
        theory=x**-0.2,
        slopes={name: np.ones(count) for name in names},
        parameters=tuple(Parameter(name, constraint=Constraint(1.0, 2.0)) for name in names),
    )
    parameters = {name: Estimate(1 + random.normal() / 2, 1.9, 1.9) for name in names}
    parameters |= {"pdf70": Estimate(1.2, 0.5, 0.5), "pdf80": Estimate(-6.0, 1.8, 1.8)}
    nuisances = {
        f"hz{index}": Nuisance(
            random.normal() * 0.7, 0.8, dict(zip(names, random.normal(size=99) / 9, strict=True))
        )
        for index in range(169)
    }
    nuisances["hz99"] = replace(nuisances["hz99"], pull=-4.5)
    stretched = {
        name: replace(n, pull=1.1 * n.pull, stretch=0.9 + n.pull**2 / 9) for name, n in nuisances.items()
    }
    results = {
        "chi2": Result(parameters, GoodnessOfFit(1472.8, 1145, 1e-10, 6.4), nuisances=nuisances),
        "gvm": Result(parameters, GoodnessOfFit(1451.0, 1145, 1e-9, 6.0, "q"), nuisances=stretched),
    }
    kinds = {"group": "text", "points": "count", "chi2": "number", "significance": "sigma"}
    sets = [(f"set {n}", 164, *((330.0, 7.2) if n == 3 else (160.0, 0.5))) for n in (3, 1, 2, 4, 5, 6, 7)]
    *others, last = nuisances
    assumptions = (
        f"Correlated: {', '.join(others)} and {last} fully.",
        *(f"{name} has a control measurement of 1 ± 2." for name in names),
    )
    listings = (listing_of("data_sets", kinds, sets),)
    return Analysis(table, Options(), results, {}, pulls, (), assumptions, listings, (), fitted=x**-0.2)


def global_analysis():
    """Two widths, their ratio and their sum."""
    table = replace(
        Table.from_arrays([10.0, 10.4, 5.0, 0.40, 0.62], error=[0.2, 0.4, 0.1, 0.02, 0.04], unit="keV"),
        quantities=("A", "A", "B", "", ""),
        measures=("", "", "", "B/A", "B/A"),
        parameters=(Parameter("A"), Parameter("B")),
        derived={"share": "B/(A + B)"},
    )
    parameters = {"A": Estimate(10.1, 0.17, 0.17), "B": Estimate(4.9, 0.09, 0.09)}
    parameters["share"] = Estimate(0.327, 0.005, 0.005, derived=True)
    kinds = {
        "node": "text",
        "inputs": "count",
        "fitted": "estimate",
        "chi2": "number",
        "significance": "sigma",
    }
    nodes = [("B/A", 2, Estimate(0.48, 0.011, 0.011), 28.2, 4.9)]
    nodes += [("B", 1, parameters["B"], 1.0, 1.0), ("A", 2, parameters["A"], 0.8, 0.4)]
    result = Result(
        parameters,
        GoodnessOfFit(30.0, 3, 1e-6, 4.8),
        correlation=np.array([[1, 0.2, -0.6], [0.2, 1, 0.6], [-0.6, 0.6, 1]]),
        standard_errors=np.array([0.17, 0.09, 0.005]),
    )
    listings = (listing_of("nodes", kinds, nodes),)
    return Analysis(table, Options(), {"chi2": result}, {}, np.zeros(5), (), (), listings, ())


def spectrum_analysis():
    """Two experiments in four bins, 10% above and 10% below the result."""
    truth, edges = np.array([100.0, 30.0, 4.0, 0.2]), np.array([[0, 50], [50, 100], [100, 200], [200, 400.0]])
    values, names = np.append(1.1 * truth, 0.9 * truth), [f"bin{n}" for n in range(4)]
    table = Table.from_arrays(values, error=0.08 * values, quantities=names * 2, groups="AAAABBBB", unit="pb")
    table = replace(table, bins=np.tile(edges, (2, 1)), x=np.tile(edges.mean(1), 2))
    results = {
        method: Result(
            {name: Estimate(v, share * v, share * v) for name, v in zip(names, truth, strict=True)}
        )
        for method, share in (("chi2", 0.05), ("pdg", 0.1))
    }
    return Analysis(table, Options(), results, {}, np.zeros(8), (), (), (), ())
