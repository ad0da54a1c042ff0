"""Pulls, nodes, data sets, joint references and their sentences, against matrix algebra and refits."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from rewrites import included, moved
from running import EXTERNAL, INPUTS, ROOT
from scipy import stats
from strategies import documents, for_methods, table_of

from stavetool import Constraint, Parameter, Table, analyse, combine, load, with_model
from stavetool.combiners.tails import significance_of_origin
from stavetool.report import FORMATS, render

CASES, FILES = ROOT / "tests" / "cases", ROOT / "tests" / "files"


def sigmas(chi2, dof):
    return stats.norm.isf(stats.chi2.sf(chi2, dof) / 2)


def said(analysis):
    return " ".join(analysis.findings)


def gls(design, covariance, values):
    """The parameters, their covariance and χ²."""
    inverse = np.linalg.inv(covariance)
    spread = np.linalg.inv(design.T @ inverse @ design)
    theta = spread @ design.T @ inverse @ values
    return theta, spread, (values - design @ theta) @ inverse @ (values - design @ theta)


@for_methods(chi2=10, random=2)
def test_every_explanation_of_any_input_adds_up(method, draw):
    table = table_of(draw(documents()))
    analysis = analyse(table, method, details=table.model is None and method == "chi2", cl="2sigma")
    if method not in analysis.results:
        return
    for format in FORMATS:
        assert render(analysis, format, details=True)
    kept, result = ~analysis.table.excluded, analysis.results[method]
    distances = (analysis.table.values - analysis.fitted)[kept]
    assert not (distances * analysis.pulls[kept] < -1e-9).any()
    for parts in analysis.listing("breakdown"):
        own = [row["error"] for row in analysis.listing("impacts") if row["parameter"] == parts["parameter"]]
        assert sum(error * abs(error) for error in own) == approx(parts["total"] ** 2, rel=1e-6)
    for key in ("nodes", "data_sets") if method == "chi2" else ():
        if shares := [row["chi2"] for row in analysis.listing(key)]:
            assert min(shares) >= 0 and sum(shares) == approx(result.gof.statistic, rel=1e-4, abs=1e-6)


@for_methods(chi2=8)
def test_pulls_mirror(method, draw):
    document = draw(documents(("average", "quantities", "line"), {"percentages"}))
    pulls, mirrored = (analyse(table_of(each), method).pulls for each in (document, moved(document, -1)))
    assert mirrored == approx(-pulls, abs=2e-3, nan_ok=True)
    assert np.isfinite(pulls).sum() >= len(included(document)) - 1


def test_pulls_mirror_on_a_kink():
    table = load(FILES / "pull-mirror.yaml")
    mirrored = replace(table, values=-table.values, sources=tuple(each.scaled(-1) for each in table.sources))
    mirrored = replace(
        mirrored,
        sources=tuple(replace(s, up=s.down, down=s.up) if s.name == "stat" else s for s in mirrored.sources),
    )
    assert analyse(mirrored, "chi2").pulls == approx(-analyse(table, "chi2").pulls, abs=1e-4)


def test_a_pull_includes_the_shared_errors_that_are_fitted_explicitly():
    values, stat, sys = np.array([10.0, 12, 9, 14]), np.array([1, 0.5, 2, 1]), np.array([1, 2, 0.5, 3])
    nearly = {"plus": sys * (1 + 1e-7), "minus": sys}
    analysis = analyse(Table.from_arrays(values, stat=stat, sys=nearly, correlation={"sys": 1}), "chi2")
    covariance = np.diag(stat**2) + np.outer(sys, sys)
    (mean,), ((variance,),), _ = gls(np.ones((4, 1)), covariance, values)
    assert analysis.results["chi2"].inference.model.size == 2
    assert analysis.pulls == approx((values - mean) / np.sqrt(covariance.diagonal() - variance), rel=1e-5)


def test_errors_in_x_are_in_the_pulls_and_the_parts():
    x, y = np.arange(6.0), np.array([0.2, 2.3, 3.5, 6.4, 7.7, 10.3])
    analysis = analyse(with_model(Table.from_arrays(y, x=x, x_error=0.2, stat=0.3), "a + b*x"), "chi2")
    a, b = (estimate.value for estimate in analysis.results["chi2"].parameters.values())
    error, misses = math.hypot(0.3, 0.2 * b), y - a - b * x
    design = np.vander(x + misses * b * 0.04 / error**2, 2)
    leverages = (design * np.linalg.pinv(design).T).sum(1)
    assert analysis.pulls == approx(misses / error / np.sqrt(1 - leverages), rel=1e-4)
    parts = analysis.listing("breakdown")[1]
    assert parts["x_errors"] / parts["stat"] == approx(0.2 * b / 0.3, rel=1e-4)
    assert "The true x of 6 points" in " ".join(analysis.assumptions)


def test_a_normalised_spectrum_has_the_pulls_of_one_without_its_last_bin():
    table = load(CASES / "experiments" / "normalised-rounded.yaml")
    analysis, kept = analyse(table, "chi2"), np.array(table.quantities) != table.quantities[-1]
    assert analysis.pulls[kept] == approx(analyse(table.take(np.flatnonzero(kept)), "chi2").pulls, abs=0.03)


def test_the_parts_of_a_postfit_combination_are_its_impacts():
    analysis = analyse(load(CASES / "experiments" / "postfit.yaml"), "chi2")
    result, parts = (
        analysis.results["chi2"],
        {row["source"]: row["error"] for row in analysis.listing("impacts")},
    )
    assert parts["jes"] == approx(abs(result.nuisances["jes"].impacts["mu"])) and parts["stat"] > 0
    assert analysis.listing("breakdown")[0]["total"] == approx(result.parameters["mu"].error)


def test_random_effects_have_their_own_weights_and_group_test():
    """metafor 4.8.0 on the BCG trials."""
    analysis = analyse(load(CASES / "faults" / "random-groups.yaml"), "random", details=True)
    (test,), top = analysis.listing("group_tension"), analysis.listing("weights")[0]
    assert (top["name"], round(top["weight"], 3)) == ("TPT Madras 1980", 0.102)
    assert (round(test["p_value"], 2), test["dof"]) == (0.41, 2)
    assert "the groups do not differ (p = 0.41)" in said(analysis) and "χ²" not in said(analysis)
    variances = analysis.table.errors()[0] ** 2 + analysis.results["random"].details["tau"] ** 2
    assert analysis.listing("breakdown")[0]["total"] == approx((1 / variances).sum() ** -0.5)


def test_a_reference_that_cannot_be_compared_says_why(table_from):
    analysis = analyse(load(FILES / "sentence-reference.yaml"), "chi2")
    assert "Theory cannot be compared: every measurement of q is excluded" in said(analysis)
    table = table_from("reference: -1\nparameters: {mu: {min: 0}}\nmeasurements: [1 ± 1]")
    assert "outside the bounds of mu" in said(analyse(table, "chi2"))
    assert combine(table, "chi2").details["reference_significance"] is None


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm", "bayes"])
def test_a_joint_reference_is_the_gaussian_distance(method):
    result = combine(load(CASES / "experiments" / "rd-rdstar.yaml"), method)
    distance = np.array([each.value for each in result.parameters.values()]) - [0.299, 0.258]
    chi2 = distance @ np.linalg.solve(result.covariance + np.diag([0.003**2, 0.005**2]), distance)
    assert result.details["reference_significance"] == approx(
        sigmas(chi2, 2), abs=0.1 if method == "bayes" else 1e-6
    )


def test_the_tail_of_a_mixture_in_two_dimensions():
    weights, means = np.array([0.7, 0.3]), np.array([[2.0, 1], [-1, 3]])
    covariances = np.array([[[1, 0.3], [0.3, 1]], [[2, -0.5], [-0.5, 1]]])
    grid = np.stack(np.meshgrid(*[np.linspace(-10, 10, 801)] * 2), -1)
    density = sum(
        w * stats.multivariate_normal(m, c).pdf(grid)
        for w, m, c in zip(weights, means, covariances, strict=True)
    )
    tail = density[density < density[400, 400]].sum() / density.sum()
    assert significance_of_origin(weights, means, covariances) == approx(stats.norm.isf(tail / 2), abs=0.01)


def test_each_experiment_has_its_ellipse_and_its_share_in_the_other_quantity():
    table = load(CASES / "experiments" / "rd-rdstar.yaml")
    analysis = analyse(table, "chi2", figures=True, details=True)
    assert list(analysis.ellipses) == ["BaBar", "Belle hadronic", "Belle semileptonic"]
    pair, centre, covariance = analysis.ellipses["BaBar"]
    assert pair == analysis.shapes["chi2"].contour.parameters and centre == approx([0.440, 0.332])
    assert covariance[0] == approx([0.058**2 + 0.042**2, -0.45 * 0.058 * 0.024 - 0.07 * 0.042 * 0.018])
    raised = combine(replace(table, values=table.values + np.eye(9)[0]), "chi2").parameters["RDst"].value
    (row,) = (row for row in analysis.listing("weights") if row["name"] == "#1")
    assert row["in.RDst"] == approx(raised - analysis.results["chi2"].parameters["RDst"].value)


RATIO = """
derived: {R: B/A}
reference: {value: 0.6, error: 0.02, parameter: R}
measurements:
  - {quantity: A, value: 10 ± 0.2}
  - {quantity: A, value: 10.2 ± 0.3}
  - {quantity: B, value: 5 ± 0.1}
  - {quantity: B, value: 5.1 ± 0.2}
  - {name: first, measures: B/A, value: 0.42 ± 0.02}
  - {name: second, measures: (B / A), value: 0.45 ± 0.02}
  - {name: sum, measures: A + B, value: 16 ± 0.4, exclude: true}
  - {name: other, measures: A + C, value: 16 ± 0.4, exclude: true}
"""


def test_nodes_and_comparisons_of_a_global_fit_are_its_refits(table_from):
    table = table_from(RATIO)
    analysis = analyse(table, "chi2", cl="2sigma")
    result, node = analysis.results["chi2"], analysis.listing("nodes")[0]
    ratio, chi2 = result.parameters["R"], result.gof.statistic

    def statistic(text, **options):
        return combine(table_from(text), "chi2", **options).gof.statistic

    assert (node["node"], node["inputs"], node["fitted"].value) == ("B/A", 2, approx(ratio.value))
    assert node["fitted"].error == approx(2 * result.standard_errors[2])
    assert node["chi2"] == approx(((np.array([0.42, 0.45]) - ratio.value) ** 2).sum() / 0.02**2)
    assert node["significance"] == approx(sigmas(chi2 - statistic(RATIO, exclude=["first", "second"]), 2))
    assert "The nodes B/A" in said(analysis)
    (excluded,), (reference,) = analysis.listing("excluded"), analysis.listing("reference")
    assert excluded["chi2"] ** 2 == approx(statistic(RATIO.replace(", exclude: true", "", 1)) - chi2)
    assert reference["chi2"] ** 2 == approx(statistic(RATIO + "  - {quantity: R, value: 0.6 ± 0.02}") - chi2)
    assert analysis.fitted[6] == approx(result.parameters["A"].value + result.parameters["B"].value)
    assert np.isnan(analysis.fitted[7])


def sets_with_offsets(offsets, size=40, count=20):
    """A linear theory in more parameters than any set determines, with shared sources."""
    rng, rows = np.random.default_rng(3), size * len(offsets)
    design, shared = rng.normal(size=(rows, count)) * 0.7 ** np.arange(count), rng.normal(size=(rows, 3)) / 2
    values = design @ rng.normal(size=count) + shared @ rng.normal(size=3) + rng.normal(size=rows)
    values += np.repeat(offsets, size) * design[:, 0]
    table = Table.from_arrays(
        values,
        stat=1.0,
        sys={f"s{k}": column for k, column in enumerate(shared.T)},
        correlation={f"s{k}": 1 for k in range(3)},
        theory=0.0,
        slopes={f"p{k}": column for k, column in enumerate(design.T)},
        groups=np.repeat(list("ABCDEFGHIJ"[: len(offsets)]), size).tolist(),
    )
    return replace(
        table, parameters=tuple(Parameter(p.name, constraint=Constraint(0, 1)) for p in table.parameters)
    )


def test_data_sets_are_their_refits():
    table = sets_with_offsets([0, 0, 1.5, 0])
    analysis = analyse(table, "chi2,gvm", r=0.3, interval="asymptotic")
    whole, rows = analysis.results["chi2"], analysis.listing("data_sets")
    assert rows[0]["group"] == "C" and rows[0]["direction"].startswith("p0 +")
    assert sum(row["chi2"] for row in rows) == approx(whole.gof.statistic)
    for row in rows:
        rest = combine(table, "chi2", exclude=row["group"])
        shifts = np.array(
            [rest.parameters[name].value - each.value for name, each in whole.parameters.items()]
        )
        assert row["significance"] == approx(sigmas(whole.gof.statistic - rest.gof.statistic, 40))
        assert row["shift"] ** 2 == approx(shifts @ np.linalg.solve(whole.covariance, shifts))
        listed = {
            s["parameter"]: s["shift"]
            for s in analysis.listing("data_set_shifts")
            if s["group"] == row["group"]
        }
        assert [listed[name] for name in whole.parameters] == approx(shifts, abs=1e-9)
    gvm = analysis.results["gvm"]
    (own,) = (listing for listing in gvm.listings if listing.key == "data_sets")
    assert sum(row["chi2"] for row in own.to_dict()) == approx(gvm.gof.statistic, rel=1e-4)
    assert len(analysis.assumptions) == 2 and "p18 and p19 each have" in analysis.assumptions[1]


@pytest.mark.parametrize(
    ("offsets", "sentence"),
    [
        ([0, 0, 1.5, 0], "The data set C disagrees with the fit to the rest; without it the rest agree."),
        (
            [0, 3, 0, 0, -2, 0],
            "The data sets B and E disagree with the fit to the rest; without them the rest agree.",
        ),
        ([0, 0, 0, 0], ""),
    ],
)
def test_the_sets_that_disagree_are_named_and_not_those_that_they_drag(offsets, sentence):
    findings = analyse(sets_with_offsets(offsets), "chi2").findings
    assert "".join(each for each in findings if "data set" in each) == sentence


def test_sets_that_differ_a_little_each_are_named():
    analysis = analyse(sets_with_offsets([0, 0.4] * 5, size=300), "chi2")
    named = set(re.findall(r"\b[A-J]\b", analysis.findings[-1]))
    assert len(named) >= 3 and (named <= set("ACEGI") or named <= set("BDFHJ"))


@pytest.mark.skipif(not (EXTERNAL / "hera").exists(), reason="needs the HERA cross sections")
def test_the_shares_of_the_hera_sets_add_up():
    analysis = analyse(load(EXTERNAL / "hera" / "hera.yaml"), "chi2")
    assert sum(row["chi2"] for row in analysis.listing("data_sets")) == approx(1472.8, abs=0.05)


def test_gvm_names_the_source_that_absorbs_a_disagreement():
    sys = {"scale": [1, 1, 0, 0], "lumi": [0.1, 0.2, 0.1, 0.2]}
    table = Table.from_arrays(
        [15, 15.1, 10, 10.1], stat=0.2, sys=sys, r=0.4, correlation={"scale": 1, "lumi": 1}
    )
    assert "the source scale absorbs the disagreement" in said(analyse(table, "gvm", interval="asymptotic"))


def test_degrees_of_equivalence():
    values, errors = np.array([34.3, 32.9, 33.5, 36.0]), np.array([1.03, 0.69, 0.5, 0.8])
    table = Table.from_arrays(values, error=errors, correlation={"error": 0.3}, names="ABCD")
    covariance = np.outer(errors, errors) * (0.3 + 0.7 * np.eye(4))
    weights = np.append(np.linalg.solve(covariance[:3, :3], np.ones(3)), 0)
    differences = np.eye(4) - weights / weights.sum()
    expanded = 2 * np.sqrt((differences @ covariance @ differences.T).diagonal())
    rows = analyse(table, "chi2", exclude="D", details=True, cl=0.9).listing("equivalence")
    assert [row["difference"].plus for row in rows] == approx(expanded)
    assert [row["en"] for row in rows] == approx(differences @ values / expanded)


def test_a_band_reaches_the_edges_of_the_bins():
    table = with_model(Table.from_arrays([8, 3, 1], bins=[1, 2, 4, 8], error=0.3), "a + b/x")
    band = analyse(table, "chi2", figures=True).shapes["chi2"].band
    assert (band.x[0], band.x[-1]) == (1, 8)


def test_a_python_function_is_refitted_sparingly():
    calls = []

    def decay(x, a=100.0, tau=5.0):
        calls.append(1)
        return a * np.exp(-x / tau)

    x = np.arange(30.0)
    y = decay(x) + np.random.default_rng(0).normal(size=30) + 9 * (x == 7)
    table = with_model(Table.from_arrays(y, x=x, error=1.0), decay)
    combine(table, "chi2")
    alone = len(calls)
    assert "#8 drives that" in said(analyse(table, "chi2", details=True))
    assert len(calls) - alone < 2 * alone


def test_the_eta_fit_has_a_row_for_each_node():
    analysis = analyse(load(INPUTS / "eta.yaml"), "chi2")
    rows = analysis.listing("nodes")
    assert sum(row["inputs"] for row in rows) == len(analysis.table.included)
    assert sum(row["chi2"] for row in rows) == approx(analysis.results["chi2"].gof.statistic)


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("agree", "without it 3.1 sigma remain", "the rest agree"),
        ("bound", "without it the rest agree", "remain"),
        ("negative-weight", "The inputs agree", "negative"),
    ],
)
def test_sentences_allow_for_a_bound(name, said, unsaid):
    findings = " ".join(analyse(load(FILES / f"sentence-{name}.yaml"), "chi2").findings)
    assert said in findings and unsaid not in findings
