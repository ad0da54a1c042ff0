"""Details, comparisons and findings against plain matrix algebra."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from running import INPUTS
from scipy import stats

import stavetool
from stavetool import Constraint, InputError, Parameter, Prior, Table, analyse, combine
from stavetool.model.nuisances import decompose
from stavetool.report import render
from stavetool.table import Reference

VALUES, STAT, SYS = (
    np.array([10.0, 12, 9, 15, 11]),
    np.array([1, 0.5, 2, 1, 0.7]),
    np.array([1, 2, 0.5, 1, 3]),
)
COVARIANCE = np.diag(STAT**2 + 0.2 * SYS**2) + 0.8 * np.outer(SYS, SYS)
TABLE = Table.from_arrays(VALUES, stat=STAT, sys=SYS, correlation={"sys": 0.8}, names="ABCDE", groups="xxyyy")


def blue(rows):
    inverse = np.linalg.inv(COVARIANCE[np.ix_(rows, rows)])
    weights = inverse.sum(0) / inverse.sum()
    mean = weights @ VALUES[rows]
    return mean, inverse.sum() ** -0.5, (VALUES[rows] - mean) @ inverse @ (VALUES[rows] - mean), weights


def listings(table, methods="chi2", **options):
    return {listing.key: listing.to_dict() for listing in analyse(table, methods, **options).listings}


def test_weights_pulls_and_error_parts():
    found, (mean, error, _, weights) = listings(TABLE, details=True), blue(range(5))
    rows = sorted(found["weights"], key=lambda row: row["name"])
    assert [row["weight"] for row in rows] == approx(weights)
    assert [row["pull"] for row in rows] == approx(
        (VALUES - mean) / np.sqrt(COVARIANCE.diagonal() - error**2)
    )
    (parts,) = found["breakdown"]
    assert parts["stat"] == approx(np.linalg.norm(weights * STAT))
    assert np.hypot(parts["stat"], parts["sys"]) == approx(error)


def test_the_error_in_parts_says_what_its_total_is():
    table = replace(Table.from_arrays([0.2], stat=0.3, sys=0.4), parameters=(Parameter("mu", min=0),))
    (parts,) = (x for x in analyse(table, "chi2", cl=0.9, details=True).listings if x.key == "breakdown")
    assert parts.to_dict()[0]["total"] == approx(0.5 * stats.norm.isf(0.05))
    assert "at 90% (1.64σ)" in parts.note and "ignores bounds" in parts.note


def test_top_mass_breakdown_is_the_published_one():
    (parts,) = listings(stavetool.load(INPUTS / "top-mass.yaml"), details=True)["breakdown"]
    assert (round(parts["stat"], 2), round(parts["sys"], 2)) == (0.14, 0.30)


def test_leave_one_out_groups_and_pairs():
    found = listings(TABLE, details=True)
    for row in found["leave_one_measurement_out"]:
        mean, error, chi2, _ = blue([i for i in range(5) if "ABCDE"[i] != row["name"]])
        assert (row["estimate"]["value"], row["estimate"]["plus"], row["chi2"]) == approx((mean, error, chi2))
    assert [row["estimate"]["value"] for row in found["groups"]] == approx(
        [blue([0, 1])[0], blue([2, 3, 4])[0]]
    )
    whiten = np.linalg.inv(np.linalg.cholesky(COVARIANCE))
    apart = np.linalg.lstsq(whiten @ np.eye(2)[[0, 0, 1, 1, 1]], whiten @ VALUES)[1][0]
    assert found["group_tension"][0]["chi2"] == approx(blue(range(5))[2] - apart)
    top = found["pairs"][0]
    assert (top["higher"], top["lower"]) == ("D", "A")
    assert top["significance"] == approx(
        5 / np.sqrt(COVARIANCE[0, 0] + COVARIANCE[3, 3] - 2 * COVARIANCE[0, 3])
    )


def test_an_excluded_measurement_is_compared_with_its_correlation():
    (row,) = listings(TABLE, "all", exclude="D")["excluded"]
    expected = np.sqrt(blue(range(5))[2] - blue([0, 1, 2, 4])[2])
    assert [row[method] for method in ("chi2", "gvm", "gmm")] == approx([expected] * 3)
    assert row["bayes"] == approx(expected, abs=0.05)
    assert 0 < row["random"] <= expected + 1e-6
    assert analyse(TABLE, "chi2", exclude="D").pulls[3] == approx(expected)


@pytest.mark.parametrize("rho", [0, 1e-6, 0.5, 1])
@pytest.mark.parametrize("shape", ["average", "bounded", "line"])
def test_the_scale_factor_widens_all_that_predicts_an_excluded_measurement(rho, shape):
    values, sys, x = np.array([10.0, 15, 19, 12, 4]), np.array([1, 1.2, 0.8, 1, 1.5]), np.arange(5.0)
    table = Table.from_arrays(values, stat=0.4, sys=sys, correlation={"sys": rho}, names="ABCDE", x=x)
    design = np.vander(x, 2 if shape == "line" else 1)
    covariance = np.diag(0.16 + (1 - rho) * sys**2) + rho * np.outer(sys, sys)
    inner, shared = covariance[:4, :4], covariance[4, :4]
    inverse = np.linalg.inv(inner)
    fit = np.linalg.solve(design[:4].T @ inverse @ design[:4], design[:4].T @ inverse)
    if shape == "line":
        table = stavetool.with_model(table, "a + b*x")
    elif shape == "bounded":  # inside the interval, on the side that the further row does not pull towards
        centre, weights = (fit @ values[:4])[0], np.linalg.solve(covariance, np.ones(5))
        bound = {"max": centre + 0.1} if weights @ values < centre * weights.sum() else {"min": centre - 0.1}
        table = replace(table, parameters=(Parameter("mu", **bound),))
    analysis = analyse(table, "chi2,pdg", exclude="E")
    (row,), scale = analysis.listings[0].to_dict(), analysis.results["pdg"].details["scale_factor"]
    predictor = design[4] @ fit + shared @ inverse @ (np.eye(4) - design[:4] @ fit)
    variance = covariance[4, 4] - 2 * predictor @ shared + scale**2 * predictor @ inner @ predictor
    assert row["pdg"] == approx((values[4] - predictor @ values[:4]) / np.sqrt(variance), rel=1e-5)
    assert scale > 3 and abs(row["pdg"]) < 0.7 * abs(row["chi2"])
    (tolerant,) = analyse(table, "chi2", exclude="E", tolerance=scale).listings[0].to_dict()
    assert tolerant["chi2"] == approx(row["pdg"], rel=1e-5)


@pytest.mark.parametrize("error", [0, 0.4])
def test_a_reference_against_gaussian_results(error):
    analysis = analyse(replace(TABLE, reference=Reference("theory", 7, error)), "chi2,pdg")
    (row,) = analysis.listings[0].to_dict()
    for method, result in analysis.results.items():
        mu = result.parameters["mu"]
        assert row[method] == approx((7 - mu.value) / np.hypot(mu.error, error), rel=1e-6)


@pytest.mark.parametrize(
    ("typed", "sigmas"),
    [
        ("{value: 5, error: {plus: 2, minus: -1}}", -5 / np.hypot(1, 2)),
        ("5 +2 -1", -5 / np.hypot(1, 2)),
        ("{value: 15 +2 -1}", 5 / np.hypot(1, 1)),
        ("{value: -5, error: {plus: 40%, minus: 20%}}", -15 / np.hypot(1, 2)),
        ("15 +20% -10% ± 2", 5 / np.hypot(1, 2.5)),
        ("15 +2 -0", 5),
    ],
)
def test_a_reference_is_compared_by_the_side_that_faces_the_result(table_from, typed, sigmas):
    (row,) = listings(table_from(f"reference: {typed}\nmeasurements: [10 ± 1]"), "chi2,pdg,gvm")["reference"]
    assert [row["chi2"], row["pdg"], row["gvm"]] == approx([sigmas] * 3)


def test_a_reference_between_two_components_faces_the_nearer():
    table = Table.from_arrays([0, 0.2, 10, 10.2], error=0.5)
    uneven, even = (
        listings(replace(table, reference=Reference("theory", 8, 1, minus=minus)), "gmm")["reference"][0]
        for minus in (0.1, None)
    )
    assert uneven["gmm"] == even["gmm"]


def test_a_reference_feels_the_heavy_tails_of_errors_on_errors():
    table = replace(Table.from_arrays([0], error=1, r=0.4), reference=Reference("theory", 8))
    (row,) = listings(table, "chi2,gvm,bayes")["reference"]
    exact = stats.norm.isf(stats.t(1 / 0.32).sf(8))
    assert (row["chi2"], row["gvm"], row["bayes"]) == approx((8, exact, exact), abs=0.08)


def test_a_reference_between_two_components_fits_neither():
    table = replace(Table.from_arrays([0, 0.2, 10, 10.2], error=1), reference=Reference("theory", 5.1))
    # It is 5 from each, whose two members give an error of 1/√2.
    assert abs(listings(table, "gmm")["reference"][0]["gmm"]) == approx(5 * 2**0.5, abs=0.01)


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "random", "bayes"])
def test_the_prediction_at_zero_is_the_intercept(method):
    analysis = analyse(stavetool.load(INPUTS / "line-outlier.yaml"), method, predict=0)
    predicted, intercept = analysis.listings[0].rows[0][2], analysis.results[method].parameters["a"]
    assert predicted.value == approx(intercept.value, abs=0.01 * intercept.error)
    assert predicted.error == approx(intercept.error, rel=0.01)


@pytest.mark.parametrize("name", ["toy-pdf-consistent", "line"])
def test_a_contours_shadow_is_the_profile_interval(name):
    analysis = analyse(stavetool.load(INPUTS / f"{name}.yaml"), "chi2", figures=True)
    contour = analysis.shapes["chi2"].contour
    inside = contour.x[contour.rise.min(0) < 1]
    estimate = analysis.results["chi2"].parameters[contour.parameters[0]]
    assert (inside.min(), inside.max()) == approx(estimate.intervals[0], abs=0.06 * estimate.error)
    assert [rise for rise, _ in contour.levels] == approx([2.30, 6.18], rel=0.02)


def test_findings_name_the_cause():
    said = " ".join(analyse(stavetool.load(INPUTS / "wmass.yaml"), "chi2").findings)
    assert "disagree at 3.4 sigma" in said and "CDF-II drives that" in said
    said = " ".join(analyse(stavetool.load(INPUTS / "toy-pdf-tension.yaml"), "chi2,gmm").findings)
    assert "The chi2 interval of a4 contains neither" in said
    table = Table.from_arrays([10, 11], error=[1, 2], correlation={"error": 0.9}, names="AB")
    assert "B has a negative weight, which puts the average outside" in " ".join(
        analyse(table, "chi2").findings
    )


@pytest.mark.parametrize("stat", [0, 0.05, 1])
def test_indefinite_sources_keep_the_total_covariance(stat):
    rho = np.array([[1, 0.9, 0.9], [0.9, 1, 0], [0.9, 0, 1]])
    table = Table.from_arrays([1, 2, 4], stat=stat, sys={"odd": 1, "own": 1}, r=0.3, correlation={"odd": rho})
    root = decompose(table).exact.covariance.project(np.eye(3))
    assert root @ root.T * (2 + stat**2) == approx(rho + (1 + stat**2) * np.eye(3))
    assert combine(table, "gvm", r=1e-4).parameters["mu"].plus == approx(
        combine(table, "chi2").parameters["mu"].plus, rel=1e-3
    )
    assert 0 < combine(table, "gvm").parameters["mu"].plus < 5


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"value": [1, np.nan], "stat": 1}, r"value\[1\] is not a finite"),
        ({"value": [1, 2], "stat": [1, 2, 3]}, "one for each value"),
        ({"value": [1, 2], "stat": [1, -1]}, r"stat\[1\] is negative"),
        ({"value": [1, 2], "stat": [1, 0]}, "#2 has no uncertainty"),
        ({"value": [1, 2], "sys": 1, "r": 20}, "r must lie between"),
        ({"value": [1, 2], "stat": 1, "error": 1}, "cannot stand beside"),
        ({"value": [1, 2], "sys": 1, "correlation": {"syss": 1}}, "did you mean 'sys'"),
        ({"value": [1, 2], "sys": 1, "correlation": {"sys": [[1, 0.3], [0.8, 1]]}}, "symmetric"),
        ({"value": [1, 2], "sys": 1, "correlation": {"sys": 1}}, "singular"),
    ],
)
def test_bad_arrays_are_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        combine(Table.from_arrays(**columns), "chi2")


def test_pulls_at_a_bound_are_against_the_bound():
    table = replace(Table.from_arrays([-2.5, -2.4], error=[1, 3]), parameters=(Parameter("mu", min=0),))
    analysis = analyse(table, "chi2,pdg")
    assert analysis.pulls == approx([-2.5, -0.8])
    assert analysis.results["pdg"].gof == analysis.results["chi2"].gof
    assert analysis.findings[0].startswith("The inputs and the bound on mu disagree")


def test_constraints_and_priors_are_stated_and_blamed():
    described = Parameter("mu", constraint=Constraint(0, 1), prior=Prior("normal", (2, 3)))
    analysis = analyse(replace(Table.from_arrays([5, 5.2], error=1), parameters=(described,)), "chi2")
    assert analysis.findings[1].startswith("The constraint on mu drives that")
    assert "control measurement of 0 ± 1 and the prior normal(2, 3)" in analysis.assumptions[-1]


def test_weights_sum_to_one_with_asymmetric_errors():
    table = Table.from_arrays([1.9, 2.4, 3.1], error=[[0.5, 0.8, 0.4], [0.7, 0.6, 0.5]])
    assert sum(row["weight"] for row in listings(table, details=True)["weights"]) == approx(1)


def test_a_figures_pulls_are_the_reports_under_a_shared_normalisation():
    points = Table.from_arrays([1, 2, 3.3, 4, 5], x=range(5), stat=0.05, sys=1, correlation={"sys": 1})
    analysis = analyse(stavetool.with_model(points, "a + b*x"), "chi2", figures=True)
    assert analysis.shapes["chi2"].pulls == approx(analysis.pulls)
    assert analysis.pulls[2] > 5


def test_repeated_names_are_told_apart():
    table = Table.from_arrays([1, 5, 9, 5, 1], error=1, names="AABBC", quantities="pqpqp")
    assert analyse(table, "chi2").findings[1].startswith("B (p) drives that")


def test_members_and_excluded_rows_with_one_name_show_their_quantity():
    values = [1, 5, 3, 5.1, 1.1, 8, 2, 6]
    table = Table.from_arrays(values, error=0.1, names="AABBCCDD", groups="GGBBCCDD", quantities="pq" * 4)
    analysis = analyse(table, "gmm", exclude="D")
    assert analysis.results["gmm"].details["components"][-1]["members"] == ["B (p)", "C (q)"]
    assert [row["name"] for row in analysis.listings[0].to_dict()] == ["D (p)", "D (q)"]
    assert "A (p), A (q) (G); B (q); C (p)" in " ".join(render([analysis], "markdown").split())


def test_an_outlier_is_not_called_a_second_curve():
    analysis = analyse(stavetool.load(INPUTS / "line-outlier.yaml"), "chi2,gmm")
    assert [component.determined for component in analysis.results["gmm"].components] == [True, False]
    assert "marks outliers" in analysis.results["gmm"].notes[1]
    assert not any("neither" in sentence for sentence in analysis.findings)
