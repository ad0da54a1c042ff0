"""Formulas, relations, derived quantities, bins, errors in x and functions, against brute force."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from running import EXTERNAL, INPUTS, ROOT, records, stave, write
from scipy import integrate, optimize

from stavetool import FitError, InputError, Parameter, Table, combine, load, with_model

CASES = ROOT / "tests" / "cases"
PROFILED = ["chi2", "pdg", "gvm", "random"]


def measured(head, *rows):
    return (
        head
        + "\nmeasurements:\n"
        + "".join(f"  - {{measures: '{f}', value: {v}, error: {e}}}\n" for f, v, e in rows)
    )


def ends(profile, estimate):
    """Where a brute-force profile has risen by 1 above its value at the estimate."""
    least = profile(estimate.value)
    far = (estimate.value - 3 * estimate.minus, estimate.value + 3 * estimate.plus)
    return [
        optimize.brentq(lambda value: profile(value) - least - 1, estimate.value, end, xtol=1e-14)
        for end in far
    ]


@pytest.mark.parametrize("method", PROFILED)
def test_a_ratio_passes_through_infinity_with_its_denominator(table_from, method):
    table = table_from(measured("derived: {R: a/b}", ("a", 10, 1), ("b", 0.3, 0.5)))
    negative, positive = np.sort(np.roots([0.3**2 - 0.5**2, -2 * 10 * 0.3, 10**2 - 1]))  # Fieller
    found = combine(table, method).parameters["R"]
    assert np.ravel(found.intervals) == approx([-np.inf, negative, positive, np.inf], rel=1e-4)
    assert found.derived


@pytest.mark.parametrize(("value", "interval"), [(0.5, (0, 2.25)), (0, (0, 1)), (-3, (4, 16))])
def test_a_square_stops_at_zero(table_from, value, interval):
    table = table_from(measured("derived: {S: a^2}", ("a", value, 1)))
    assert np.ravel(combine(table, "chi2").parameters["S"].intervals) == approx(interval, abs=1e-4)


def test_a_derived_quantity_keeps_to_the_bounds(table_from):
    head = "derived: {S: a + b}\nparameters: {a: {min: 0}, b: {min: 0}}"
    found = combine(table_from(measured(head, ("a", -1, 1), ("b", 0.2, 1))), "chi2").parameters["S"]
    # Above, a stays at its bound until b is 1 off, which is just where χ² has risen by 1.
    assert (found.value, *found.intervals[0]) == approx((0.2, 0, 1.2), abs=1e-5)


@pytest.mark.parametrize("angle", [0.0, 0.4, 2.0, math.pi, 4.5])
def test_a_circle_is_its_angle(table_from, angle):
    c, s = round(1.1 * math.cos(angle), 3), round(0.9 * math.sin(angle), 3)
    result = combine(table_from(measured("relations: [c^2 + s^2 = 1]", ("c", c, 0.1), ("s", s, 0.2))), "chi2")
    grid = np.linspace(0, 2 * np.pi, 2_000_001)
    chi2 = ((np.cos(grid) - c) / 0.1) ** 2 + ((np.sin(grid) - s) / 0.2) ** 2
    inside = grid[chi2 < chi2.min() + 1]
    assert (result.gof.statistic, result.gof.dof) == approx((chi2.min(), 1), abs=1e-6)
    for name, values in (("c", np.cos(inside)), ("s", np.sin(inside))):
        pieces = result.parameters[name].intervals
        assert (pieces[0][0], pieces[-1][1]) == approx((values.min(), values.max()), abs=2e-5)


@pytest.mark.parametrize("method", PROFILED)
def test_a_relation_determines_an_unmeasured_parameter_within_its_bound(table_from, method):
    head = "relations: [a + b + c = 1]\nparameters: {c: {min: 0}}\nderived: {total: a + b + c}"
    found = combine(
        table_from(measured(head, ("a", 0.6, 0.03), ("b", 0.42, 0.04))), method, interval="asymptotic"
    ).parameters
    assert (found["c"].value, *found["c"].intervals[0]) == approx(
        (0, 0, math.hypot(0.02, 0.05) - 0.02), abs=1e-6
    )
    assert (found["total"].value, found["total"].error) == approx((1, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("relations", "cause"),
    [
        ("a + b = 1, c = 2*a, b + a = 2", r"3:\d+.*'a \+ b = 1' and 'b \+ a = 2' contradict"),
        ("a^2 + b^2 = -1", r"no values meet the relation 'a\^2"),
        ("a + b = 1, 2*a = 2 - 2*b", r"'2\*a = 2 - 2\*b' holds anyway"),
        ("a + u + v = 1", "cannot determine u, v"),
    ],
)
def test_what_is_wrong_with_the_relations_is_named(table_from, relations, cause):
    rows = [("a", 0.5, 0.1), ("b", 0.4, 0.1), ("c", 1, 0.1), ("d", 1, 0.1)]
    with pytest.raises(InputError, match=cause):
        combine(table_from(measured(f"\n\nrelations: [{relations}]", *rows)), "chi2")


def test_parameters_that_only_a_ratio_involves_are_named(table_from):
    with pytest.raises(InputError, match="cannot determine a, b;"):
        combine(table_from(measured("", ("a/b", 2, 0.1), ("a/b", 2.1, 0.1), ("c", 1, 0.1))), "chi2")


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_products_and_ratios_need_no_starts(table_from, scale):
    rows = [("a*b", 6 * scale, 0.1 * scale), ("a/b", 1.5 * scale, 0.02 * scale), ("c/a", 1e-3, 1e-5)]
    found = combine(table_from(measured("", *rows)), "chi2").parameters
    assert [each.value for each in found.values()] == approx([3 * scale, 2, 3e-3 * scale], rel=1e-6, abs=0)


@pytest.mark.parametrize("method", PROFILED)
def test_equal_solutions_are_pieces_where_the_bounds_hold_them(table_from, method):
    gamma = combine(load(INPUTS / "ckm-gamma.yaml"), method, r=0.1, interval="asymptotic").parameters["gamma"]
    assert np.diff(gamma.intervals, axis=0).ravel() == approx([180, 180])
    assert gamma.value < 180
    bounded, free = (
        combine(table_from(measured(head, ("m^2", 4, 0.4))), method).parameters["m"]
        for head in ("parameters: {m: {min: -5, max: 5}}", "")
    )
    assert np.ravel(bounded.intervals) == approx(np.sqrt([4.4, 3.6, 3.6, 4.4]) * [-1, -1, 1, 1])
    assert (len(bounded.intervals), len(free.intervals), bounded.value) == approx((2, 1, 2))


def test_a_phase_that_is_known_to_no_better_than_a_turn_has_no_interval():
    found = combine(load(CASES / "features" / "phase-in-years.yaml"), "chi2").parameters
    assert found["ph"].intervals == ((-np.inf, np.inf),)
    assert len(found["A"].intervals) == len(found["P"].intervals) == 1


def test_an_epoch_lands_among_the_data():
    table = load(CASES / "features" / "phase-in-years.yaml")
    epoch = combine(with_model(table, "A*sin(2*pi*(x - t0)/P) + c"), "chi2").parameters["t0"]
    assert 2011.5 < epoch.value < 2013.5 and epoch.error < 0.01


def test_sinc_has_a_value_and_a_slope_at_zero():
    x = np.linspace(-3, 3, 13)
    table = with_model(Table.from_arrays(2 * np.sinc(1.7 * x / np.pi), x=x, error=0.01), "a*sinc(k*x)")
    assert [each.value for each in combine(table, "chi2").parameters.values()] == approx([2, 1.7])


def test_the_profile_of_a_binned_exponential():
    table = load(CASES / "formulas" / "wide-bins.yaml")
    errors, (low, high) = table.errors()[0], table.bins.T

    def profile(tau):
        shape = tau * (np.exp(-low / tau) - np.exp(-high / tau)) / (high - low)
        return np.linalg.lstsq((shape / errors)[:, None], table.values / errors)[1][0]

    tau = combine(table, "chi2").parameters["tau"]
    assert tau.intervals[0] == approx(ends(profile, tau), abs=1e-6)


def test_the_profile_of_a_ratio_of_branching_fractions():
    table = load(CASES / "formulas" / "tau-ratio.yaml")

    def profile(e):
        def chi2(mu):
            return (((np.array([e, e, mu, mu, mu / e]) - table.values) / table.errors()[0]) ** 2).sum()

        return optimize.minimize_scalar(chi2, (17, 18)).fun

    found = combine(table, "chi2").parameters["Be"]
    assert found.intervals[0] == approx(ends(profile, found), abs=1e-7)


@pytest.mark.parametrize(
    ("model", "curve", "edges"),
    [
        ("a*x^-k", lambda x: 3 * x**-4.5, [1, 2, 10, 300, 1e4]),
        ("a*x^-k", lambda x: 3 * x**-0.5, [0, 1, 2, 5]),
        ("a*exp(-(x - 2.3)^2*k) + 1", lambda x: 3 * np.exp(-((x - 2.3) ** 2) * 30) + 1, [0, 2, 2.2, 8, 20]),
    ],
)
def test_bins_are_averaged_over_however_steep_the_curve(model, curve, edges):
    bins = np.column_stack([edges[:-1], edges[1:]])
    means = np.array([integrate.quad(curve, *each, epsabs=0, limit=200)[0] / np.ptp(each) for each in bins])
    table = with_model(
        Table.from_arrays(means, error=0.001 * means, bins=bins), model, Parameter("k", start=0.3)
    )
    result = combine(table, "chi2")
    assert result.parameters["a"].value == approx(3, abs=0.01 * result.parameters["a"].error)


@pytest.mark.parametrize("shared", [0, 0.3])
def test_errors_in_x_are_a_nuisance_parameter_for_each_point(shared):
    rng, x = np.random.default_rng(0), np.linspace(0.3, 4, 8)
    y, x = 5 * np.exp(-x) + rng.normal(0, 0.1, 8), x + rng.normal(0, 0.15, 8)
    table = Table.from_arrays(y, x=x, x_error=0.15, stat=0.1, sys=shared + 1e-9, correlation={"sys": 1})

    def least(k):
        def pulls(p):
            return np.append((p[0] * np.exp(-k * (x + 0.15 * p[2:])) - y - shared * p[1]) / 0.1, p[1:])

        return 2 * optimize.least_squares(pulls, [5, *np.zeros(9)], ftol=1e-14, xtol=1e-14).cost

    result = combine(with_model(table, "a*exp(-k*x)"), "chi2")
    k = result.parameters["k"]
    assert result.gof.statistic == approx(least(k.value), abs=1e-7)
    assert k.intervals[0] == approx(ends(least, k), abs=1e-4 * k.error)


def test_several_predictors():
    x, q = np.random.default_rng(0).uniform(1, 3, (2, 12))
    table = with_model(
        Table.from_arrays(2 * x**0.5 * np.log(q), x=x, at={"Q2": q}, error=0.01), "a*x^b*log(Q2)"
    )
    assert {name: each.value for name, each in combine(table, "chi2").parameters.items()} == approx(
        {"a": 2, "b": 0.5}
    )


X = np.linspace(0.5, 5, 10)
DECAY = Table.from_arrays(
    3 * np.exp(-X / 2) + np.random.default_rng(1).normal(0, 0.1, 10), x=X, error=0.1, r=0.2
)


def whole_array(x, a, tau):
    return a * np.exp(-x / tau)


def one_point(x, a, tau):
    return a * math.exp(-x / tau)


def fragile(x, a, tau):
    if tau < 0.9:
        raise ValueError("too short")
    return [a * math.exp(-each / tau) if a < 4 else math.nan for each in x]


@pytest.mark.parametrize("function", [whole_array, one_point, fragile])
@pytest.mark.parametrize("method", PROFILED)
def test_a_function_gives_what_its_formula_does(method, function):
    found, expected = (
        combine(with_model(DECAY, model), method, interval="bartlett").parameters
        for model in (function, "a*exp(-x/tau)")
    )
    for name, estimate in expected.items():
        assert (found[name].value, *found[name].intervals[0]) == approx(
            (estimate.value, *estimate.intervals[0]), abs=1e-3 * estimate.error
        )


def test_a_functions_calls_are_spent_sparingly():
    calls = []

    def counted(x, a, tau):
        calls.append(tau)
        return whole_array(x, a, tau)

    combine(with_model(DECAY, counted), "chi2")
    assert len(calls) < 400


def test_a_function_that_always_fails_says_why():
    with pytest.raises(FitError, match="ZeroDivisionError"):
        combine(with_model(DECAY, lambda x, a: a / 0), "chi2")


HUBBLE = """
import math
from scipy.integrate import quad

def modulus(x, Om, M):
    return M + 5 * math.log10((1 + x) * quad(lambda z: (Om * (1 + z) ** 3 + 1 - Om) ** -0.5, 0, x)[0])
"""


@pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the supernovae are not here")
def test_supernovae_from_a_function_with_an_integral(tmp_path):
    path, function = EXTERNAL / "cosmology" / "pantheon.yaml", write(tmp_path / "hubble.py", HUBBLE)
    run = stave(
        "fit", path, path, "--function", f"{function}:modulus", "-m", "chi2", "--format", "json", "-j", 2
    )
    assert [each["results"]["chi2"]["parameters"]["Om"]["value"] for each in records(run)] == approx(
        [0.2963] * 2, abs=5e-5
    )


def test_a_source_that_is_one_nuisance_parameter_has_no_limit_on_its_rows():
    count = 20_000
    table = Table.from_arrays(
        np.zeros(count), stat=1, sys=[[0.1] * count, [0.2] * count], correlation={"sys": 1}
    )
    mu = combine(table, "chi2").parameters["mu"]
    assert (mu.minus, mu.plus) == approx(np.hypot([0.1, 0.2], count**-0.5))


def test_a_dense_matrix_keeps_its_size_on_consistent_data():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 40)
    rho = np.exp(-np.abs(x[:, None] - x) * 3)
    values = rng.multivariate_normal(0 * x, np.eye(40) + 0.25 * rho)
    table = Table.from_arrays(values, stat=1, sys=0.5, correlation={"sys": rho})
    uncertain, plain = (combine(table, "gvm", r=r, interval="asymptotic").parameters["mu"] for r in (0.3, 0))
    assert uncertain.error == approx(plain.error, rel=0.2)


def test_a_constant_model_is_an_average_to_the_pdg():
    table = load(INPUTS / "wmass.yaml")
    curve = with_model(replace(table, x=np.arange(7.0)), "m")
    assert combine(curve, "pdg").parameters["m"] == combine(table, "pdg").parameters["mu"]


def test_negative_parameters_need_no_starts(table_from):
    rows = [
        ("a*b", -12, 0.2),
        ("b/c", -0.6, 0.01),
        ("a/(a + b + c)", 4 / 6, 0.01),
        ("exp(b/10)*c", -6.749, 0.1),
    ]
    found = combine(table_from(measured("", *rows)), "chi2").parameters
    assert [each.value for each in found.values()] == approx([-4, 3, -5], abs=1e-3)


def test_a_difference_of_large_numbers_is_profiled_at_a_bound(table_from):
    def difference(offset):
        head = f"derived: {{D: p - q}}\nparameters: {{q: {{min: {offset + 13}}}}}"
        table = table_from(measured(head, ("p", offset + 10, 1), ("q", offset + 12, 1)))
        return combine(table, "chi2").parameters["D"].intervals[0]

    assert difference(1e9) == approx(difference(0), abs=1e-4)


def test_too_many_asymmetric_nuisance_parameters_are_refused(table_from):
    rows = "".join(f"  - {{value: 0, stat: 1, group: g{i // 2}, sys: +2 -1}}\n" for i in range(4002))
    with pytest.raises(InputError, match="2,001 shared errors are asymmetric"):
        combine(table_from("sources: {sys: group}\nmeasurements:\n" + rows), "chi2")
