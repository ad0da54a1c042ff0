"""Comparisons, predictions and group tensions where bounds, priors or several units come in."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from running import INPUTS, records, stave
from scipy import optimize, stats

from stavetool import Constraint, Parameter, Prior, Table, analyse, combine, load, notation, with_model
from stavetool.studies.knobs import correlation_knob
from stavetool.table import Reference

X = np.arange(6.0)
FALLING = np.array([3.1, 2.9, 2.5, 2.6, 2.1, 1.5])
ERRORS = np.array([0.3, 0.3, 0.3, 0.3, 0.3, 0.1])


def listed(analysis, key):
    return next(listing for listing in analysis.listings if listing.key == key).to_dict()


def rising_line(**bounds):
    table = Table.from_arrays(FALLING, x=X, error=ERRORS, names="ABCDEF")
    return with_model(table, "a + b*x", Parameter("b", **(bounds or {"min": 0})))


def test_comparisons_at_a_bound_are_the_rise_in_chi2():
    def least(rows):
        design = np.vander(X, 2)[:rows] / ERRORS[:rows, None]
        return 2 * optimize.lsq_linear(design, (FALLING / ERRORS)[:rows], ([0, -np.inf], np.inf)).cost

    table = replace(rising_line(), reference=Reference("theory", 3.1, 0, "a"))
    analysis = analyse(table, "chi2,pdg", exclude="F")
    expected = -np.sqrt(least(6) - least(5))
    assert (listed(analysis, "excluded")[0]["chi2"], analysis.pulls[5]) == approx((expected, expected))
    held = np.sqrt((((FALLING[:5] - 3.1) / 0.3) ** 2).sum() - least(5))
    (row,), scale = listed(analysis, "reference"), analysis.results["pdg"].details["scale_factor"]
    assert (row["chi2"], row["pdg"]) == approx((held, held / scale), rel=1e-4)


@pytest.mark.parametrize("method", ["chi2", "bayes"])
def test_an_exact_reference_outside_the_bounds_has_no_significance(method):
    table = replace(rising_line(), reference=Reference("theory", -0.5, 0, "b"))
    assert not np.isfinite(analyse(table, method).listings[0].rows[0][-1])


@pytest.mark.parametrize("bounds", [{"min": 0}, {"min": -0.33}, {"min": -0.32, "max": -0.29}, {"max": 9}])
def test_predictions_respect_bounds(bounds):
    slopes = np.linspace(bounds.get("min", -1), min(bounds.get("max", 1), 1), 200_001)
    weights, left = ERRORS**-2, FALLING - slopes[:, None] * X
    centre = left @ weights / weights.sum()
    chi2 = (left - centre[:, None]) ** 2 @ weights
    inside = chi2 < chi2.min() + 4
    half = np.sqrt((chi2.min() + 4 - chi2[inside]) / weights.sum())
    analysis = analyse(rising_line(**bounds), "chi2", predict=[0, 20], cl="2sigma")
    for x, _, curve in analysis.listings[0].rows:
        middle = (centre + slopes * x)[inside]
        ends = (curve.value - curve.minus, curve.value + curve.plus)
        assert ends == approx(((middle - half).min(), (middle + half).max()), abs=1e-3)


@pytest.mark.parametrize("mu", [Parameter("mu", min=12), Parameter("mu", constraint=Constraint(12, 0.3))])
def test_groups_are_compared_with_each_other_only(mu):
    table = Table.from_arrays([10.1, 9.9, 11.2, 10.8], error=0.5, groups="AABB")
    (row,) = listed(analyse(replace(table, parameters=(mu,)), "chi2", details=True), "group_tension")
    assert (row["chi2"], row["dof"]) == approx((4, 1))


@pytest.mark.parametrize("tau", ["reml", "dl", "pm"])
def test_random_effects_keep_quantities_apart(tau):
    values, errors = np.array([5279.1, 5281, 5279.5, 1.1e-4, 1.4e-4, 7]), [0.2, 0.2, 0.3, 1e-5, 1e-5, 1]
    together = combine(Table.from_arrays(values, error=errors, quantities="mmmbbc"), "random", tau=tau)
    for name, rows in {"m": slice(3), "b": slice(3, 5), "c": slice(5, 6)}.items():
        alone = combine(Table.from_arrays(values[rows], error=errors[rows]), "random", tau=tau)
        assert together.details["tau"][name] == approx(alone.details["tau"])
        assert together.parameters[name].intervals[0] == approx(alone.parameters["mu"].intervals[0])


@pytest.mark.parametrize("r", [0.01, 0.5])
@pytest.mark.parametrize("shared", [0, 1e-3])
def test_the_predictive_tail_of_a_row_with_an_uncertain_error(r, shared):
    sizes = {"own": [0, 0, 0.1], "shared": shared}
    table = Table.from_arrays(
        [-0.5, 0.5, 0.45], stat=[1, 1, 0], sys=sizes, r=r, correlation={"shared": 1}, names="ABC"
    )
    table = replace(table, parameters=(Parameter("mu", prior=Prior("exponential", (0.05,))),))
    grid = np.linspace(0, 1, 10_001)
    posterior = np.exp(-grid / 0.05 - grid**2)
    tail = posterior @ stats.t(0.5 / r**2, grid, 0.1).sf(0.45) / posterior.sum()
    assert listed(analyse(table, "bayes", exclude="C"), "excluded")[0]["bayes"] == approx(
        stats.norm.isf(tail), abs=0.06
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_mixture_of_exponentials_is_global_in_any_order(seed):
    rng, x = np.random.default_rng(seed), np.arange(10.0)
    y = 100 * np.exp(-0.2 * x) + rng.normal(0, 2, 10)
    y[rng.choice(10, 2, replace=False)] += rng.choice([-1, 1], 2) * rng.uniform(7, 12, 2)

    def misfit(p):
        terms = [stats.norm.logpdf(y, np.exp(np.minimum(np.polyval(c, x), 50)), 2) for c in (p[:2], p[2:4])]
        return -np.logaddexp(terms[0] - np.logaddexp(0, p[4]), terms[1] - np.logaddexp(0, -p[4])).sum()

    bulk, pairs = [-0.2, np.log(100)], [[i, j] for i in range(10) for j in range(i)]
    guesses = sorted(([*bulk, *np.polyfit(x[p], np.log(y[p]), 1), -1] for p in pairs), key=misfit)
    best = min(optimize.minimize(misfit, guess).fun for guess in guesses[:4])
    forward, backward = (
        combine(with_model(Table.from_arrays(y[::step], x=x[::step], error=2), "a*exp(-x/tau)"), "gmm")
        .details["criteria"]
        .rows[1][1]
        for step in (1, -1)
    )
    assert forward == approx(backward, abs=1e-3)
    assert forward > -best - 1e-2


def test_a_negative_plus_is_the_shift_when_the_source_goes_up(table_from):
    table = table_from(
        "sources: {s: full}\nmeasurements:\n  - {value: 5, sys: {s: {plus: -1.0, minus: 0.2}}}\n"
    )
    estimate = combine(table, "chi2").parameters["mu"]
    assert (estimate.minus, estimate.plus) == approx((1.0, 0.2), rel=1e-3)


@pytest.mark.parametrize("bounds", [{}, {"min": 0.9}])
@pytest.mark.parametrize("gap", [0, 3.5])
def test_gvms_band_encloses_every_curve_that_fits(gap, bounds):
    x, noise = np.tile(np.arange(4.0), 2), np.random.default_rng(2).normal(0, 0.4, 8)
    y = 10 + x + gap * (np.arange(8) > 3) + noise
    table = with_model(Table.from_arrays(y, x=x, error=0.5, r=0.5), "a + b*x", Parameter("b", **bounds))
    a, b = (
        grid.ravel()
        for grid in np.meshgrid(np.linspace(7, 17, 900), np.linspace(bounds.get("min", -2), 4, 900))
    )
    q = 3 * np.log1p((y - a[:, None] - b[:, None] * x) ** 2 / 0.5).sum(1)
    inside = q < q.min() + 4
    analysis = analyse(table, "gvm", interval="asymptotic", cl="2sigma", predict=[0, 1.5, 9])
    for position, _, curve in analysis.listings[0].rows:
        curves = (a + b * position)[inside]
        ends = (curve.value - curve.minus, curve.value + curve.plus)
        assert ends == approx((curves.min(), curves.max()), abs=0.02 * np.ptp(curves))


def test_a_weak_link_to_a_correlated_pair_keeps_the_protection_from_outliers():
    def estimate(link):
        rho = np.eye(8) + link * (np.eye(8, k=1) + np.eye(8, k=-1))
        rho[0, 1] = rho[1, 0] = 1
        values = [10, 10.1, 9.8, 10.3, 9.9, 10.2, 10, 16]
        table = Table.from_arrays(values, stat=0.2, sys=0.5, r=0.4, correlation={"sys": rho})
        return combine(table, "gvm", interval="asymptotic").parameters["mu"].intervals[0]

    assert estimate(1e-3) == approx(estimate(0), abs=2e-3)


def test_the_band_of_a_nonlinear_fit_is_its_profile_interval():
    x = np.arange(3.0, 9)
    y = 20 * np.exp(-x / 3) + np.random.default_rng(1).normal(0, 0.8, 6)
    table = Table.from_arrays(y, x=x, error=0.8)
    (row,) = analyse(with_model(table, "a*exp(-x/t)"), "chi2", predict=[12]).listings[0].rows
    there = combine(with_model(table, "a*exp(-(x - 12)/t)"), "chi2").parameters["a"]
    assert (row[-1].minus, row[-1].plus) == approx((there.minus, there.plus), rel=2e-3)


def test_a_correlation_scan_keeps_the_signs_of_a_matrix(table_from):
    rows = "".join(f"  - {{value: {value}, stat: 0.3, sys: {{s: 1}}}}\n" for value in (10, 11, 12))
    matrix = "[[1, -0.5, 0.5], [-0.5, 1, -0.5], [0.5, -0.5, 1]]"
    table = table_from(f"sources: {{s: {{correlation: {matrix}}}}}\nmeasurements:\n{rows}")
    scanned = correlation_knob(table, "s").turn(table, 0.5)
    assert combine(scanned, "chi2").to_dict() == combine(table, "chi2").to_dict()


def test_a_threshold_on_p_needs_a_method_that_has_one():
    run = stave("check", INPUTS / "wmass.yaml", "--min-p", 0.01, "-m", "bayes")
    assert run.exit_code == 1 and "needs a method with a p-value" in run.stderr


def test_a_size_far_above_its_columns_power_of_ten_keeps_its_own():
    assert [notation.size_text(size, power=-4) for size in (4.0, 6.6e-4)] == ["4.0", "6.6e-4"]


@pytest.mark.parametrize("methods", ["chi2,bayes", "bayes,chi2"])
def test_one_methods_refusal_does_not_lose_the_others_results(methods):
    rows = "".join(f"  - {{x: {x}, value: 5, error: 1}}\n" for x in range(1, 5)).replace("5", "4.8", 1)
    text = f"model: a*(1 - exp(-b*x))\nmeasurements:\n{rows}"
    run = stave("fit", "-", "-m", methods, "--format", "json", stdin=text)
    assert run.exit_code == 2 and "improper" in run.stderr
    assert list(records(run)[0]["results"]) == ["chi2"]


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm", "random", "bayes"])
@pytest.mark.parametrize(
    ("relation", "formula", "constant"),
    [("a + b = 1", "a + b", 1), ("a + b = 1", "2*a + 2*b - 2", 0), ("a^2 + b^2 = 0.5", "a^2 + b^2", 0.5)],
)
def test_a_quantity_that_a_relation_fixes_is_exact(tmp_path, method, relation, formula, constant):
    path = tmp_path / "fixed.yaml"
    path.write_text(
        f"r: 0.2\nrelations: [{relation}]\nderived: {{total: {formula}, ratio: a/b}}\nmeasurements:\n"
        "  - {quantity: a, value: 0.61, error: 0.03}\n  - {quantity: b, value: 0.37, error: 0.02}\n"
    )
    result = combine(load(path), method)
    assert result.parameters["total"].intervals == ((constant, constant),)
    assert result.parameters["ratio"].error > 0.05
    assert np.count_nonzero(result.correlation[2]) == 1


def test_gvm_keeps_the_narrow_directions_of_its_covariance():
    years, noise = np.arange(2000.0, 2012), np.random.default_rng(3).normal(size=12)
    table = with_model(Table.from_arrays(noise, x=years, error=np.ones(12)), "a + b*x + c*x^2")
    gradient = 2005.5 ** np.arange(3)
    plain, stretched = (
        np.sqrt(gradient @ combine(table, method, r=0.2).covariance @ gradient) for method in ("chi2", "gvm")
    )
    assert stretched == approx(plain, rel=0.3)


def test_a_quantity_at_its_extreme_is_not_taken_for_a_constant(tmp_path):
    path = tmp_path / "circle.yaml"
    path.write_text(
        "relations: [a^2 + b^2 = 1]\nderived: {cosine: 1*a}\nmeasurements:\n"
        "  - {quantity: a, value: 1, error: 0.3}\n  - {quantity: b, value: 0, error: 0.1}\n"
    )
    found = combine(load(path), "chi2").parameters
    assert found["cosine"].minus == approx(1 - np.sqrt(1 - found["b"].plus ** 2), rel=1e-3)


def test_an_error_in_x_counts_beside_a_bin(tmp_path):
    def slope(place):
        path = tmp_path / "line.yaml"
        path.write_text(
            f"model: a*x\nmeasurements:\n  - {{{place}, value: 10, error: 1}}\n"
            "  - {x: 2, x_error: 0.5, value: 24, error: 0.2}\n"
        )
        return combine(load(path), "chi2").parameters["a"].intervals[0]

    assert slope("bin: [0, 2]") == approx(slope("x: 1"))


def test_parts_of_a_one_sided_error_add_up_to_the_fits_own(tmp_path):
    path = tmp_path / "sided.yaml"
    path.write_text(
        "measurements:\n  - {value: 10, stat: 0.3, sys: {plus: 1, minus: 0}}\n"
        "  - {value: 11, stat: 0.4, sys: {plus: 2, minus: 0.1}}\n"
    )
    analysis = analyse(load(path), ["chi2"])
    (parts,), result = analysis.listing("breakdown"), analysis.results["chi2"]
    assert parts["total"] == approx(np.sqrt(result.covariance[0, 0]))
    assert np.hypot(parts["stat"], parts["sys"]) == approx(parts["total"])
    (estimate,) = result.parameters.values()
    assert estimate.minus < parts["total"] < estimate.plus


@pytest.mark.parametrize("method", ["chi2", "pdg"])
@pytest.mark.parametrize("shift", [0, 100])
@pytest.mark.parametrize(("a", "b"), [(1, 0.05), (1, 0.001), (-0.5, 0.09), (0.15, -0.02), (1, 0.11)])
def test_a_ratio_near_its_pole_has_fiellers_interval(tmp_path, method, shift, a, b):
    path = tmp_path / "ratio.yaml"
    path.write_text(
        f"derived: {{R: a/b + {shift}}}\nmeasurements:\n"
        f"  - {{quantity: a, value: {a}, error: 0.1}}\n  - {{quantity: b, value: {b}, error: 0.1}}\n"
    )
    low, high = np.sort(np.roots([b**2 - 0.01, -2 * a * b, a**2 - 0.01]))
    expected = [low, high] if abs(b) > 0.1 else [-np.inf, low, high, np.inf]
    found = np.ravel(combine(load(path), method).parameters["R"].intervals) - shift
    assert found == approx(expected, rel=1e-3)


def test_the_interval_of_a_root_ends_at_zero(table_from):
    table = table_from("derived: {m: sqrt(m2)}\nmeasurements:\n  - {quantity: m2, value: 0.05, error: 0.2}\n")
    ((low, high),) = combine(table, "chi2").parameters["m"].intervals
    assert low >= 0 and (low, high) == approx((0, 0.5), abs=1e-4)


def test_a_posterior_under_a_relation_needs_no_least_squares_fit(table_from):
    table = table_from(
        "relations: [a + b + c = 1]\nderived: {rest: b + c}\n"
        "parameters: {b: {prior: {normal: [0.3, 0.1]}}}\n"
        "measurements:\n  - {quantity: a, value: 0.6, error: 0.02}\n"
    )
    rest = combine(table, "bayes").parameters["rest"]
    assert (rest.value, rest.error) == approx((0.4, 0.02), abs=0.08 * 0.02)
