"""Nonlinear fits where the data say little: asymptotes, weak peaks and waves, from the default starts."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

from stavetool import FitError, Parameter, Table, analyse, combine, with_model

# Each model is linear in all but k: its terms, and a truth near the limit where k has no effect.
ASYMPTOTES = {
    "A*exp(-x/k)": (lambda x, k: [np.exp(-x / k)], lambda x: 10 * np.exp(-x / 100)),
    "A*(1 - exp(-x/k))": (lambda x, k: [-np.expm1(-x / k)], lambda x: -40 * np.expm1(-x / 40)),
    "A*(1 - exp(-x*k))": (lambda x, k: [-np.expm1(-x * k)], lambda x: -40 * np.expm1(-x / 40)),
    "A*x/(k + x)": (lambda x, k: [x / (k + x)], lambda x: 50 * x / (50 + x)),
    "A*x^k + c": (lambda x, k: [x**k, 1 + 0 * x * k], lambda x: 2 + 4 * x**0.3),
    "A*exp(-x/k) + c": (lambda x, k: [np.exp(-x / k), 1 + 0 * x * k], lambda x: 2 + 20 * np.exp(-x / 20)),
}
FAR = 2e3


def fitted(model, x, y, error, *parameters, **settings):
    return with_model(Table.from_arrays(y, x=x, error=error, **settings), model, *parameters)


def union(pieces):
    merged = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1] + 1e-3:
            low, high = merged[-1][0], max(merged.pop()[1], high)
        merged.append([low, high])
    return [[end * np.inf if abs(end) > FAR else end for end in piece] for piece in merged]


def scanned(terms, x, y, error, rise, sizes):
    """The minimum and each parameter's pieces, from a linear fit at every k of a fine grid."""
    k = np.append(-sizes[::-1], sizes)
    basis, triangle = np.linalg.qr(np.stack(terms(x, k[:, None]), -1) / error)
    along, inverse = basis.mT @ (y / error), np.linalg.inv(triangle)
    chi2 = ((y / error - np.vecdot(basis, along[:, None])) ** 2).sum(1)
    room = chi2.min() + rise - chi2
    centre = np.vecdot(inverse, along[:, None])
    half = np.linalg.norm(inverse, axis=2) * np.sqrt(np.maximum(room, 0))[:, None]
    inside = np.flatnonzero(room > 0)
    runs = np.split(inside, 1 + np.flatnonzero((np.diff(inside) > 1) | (inside[1:] == len(sizes))))
    pieces = {"k": union([k[run[0]], k[run[-1]]] for run in runs)}
    for name, low, high in zip("Ac", (centre - half).T, (centre + half).T, strict=False):
        pieces[name] = union([low[run].min(), high[run].max()] for run in runs)
    return chi2.min(), pieces


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("model", ASYMPTOTES)
def test_minima_and_pieces_near_an_asymptote(model, seed):
    terms, truth = ASYMPTOTES[model]
    x, sigmas = np.linspace(1, 7, 7), 1 + seed % 2
    y = truth(x) + np.random.default_rng(seed).normal(0, 0.25, 7)
    sizes = np.geomspace(*((0.2, 1e6) if "/" in model else (1e-5, 5)), 20_000)
    minimum, pieces = scanned(terms, x, y, 0.25, sigmas**2, sizes)
    result = combine(fitted(model, x, y, 0.25), "chi2", cl=f"{sigmas}sigma")
    assert result.gof.statistic == approx(minimum, abs=1e-4)
    for name, estimate in result.parameters.items():
        assert np.ravel(estimate.intervals) == approx(np.ravel(pieces[name]), rel=5e-3, abs=1e-3)


RISING = np.arange(1.0, 6), np.array([9.4, 9.1, 9.6, 9.3, 9.5]), 0.3


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "random"])
def test_a_lifetime_that_passes_through_infinity(method):
    result = combine(fitted("A*exp(-x/k)", *RISING, r=0.2), method)
    (far_low, negative), (positive, far_high) = result.parameters["k"].intervals
    assert (far_low, far_high) == (-np.inf, np.inf)
    assert result.parameters["k"].value < negative < 0 < positive
    assert any("k passes through infinity" in note for note in result.notes)


@pytest.mark.parametrize("method", ["chi2", "gvm"])
@pytest.mark.parametrize("model", ["A*exp(-x/k)", "A*x*k*(1 - exp(-1/k))*exp(-x/k)/x"])
def test_a_best_fit_at_infinity_is_no_result(model, method):
    with pytest.raises(FitError, match="improves for ever as k grows; give a start or a bound"):
        combine(fitted(model, *RISING, Parameter("k", min=0), r=0.2), method)


@pytest.mark.parametrize("method", ["chi2", "gvm", "bayes"])
def test_a_term_in_quadrature_that_the_data_do_not_need(method):
    x = np.array([5.0, 10, 20, 50, 100, 200])
    table = fitted("sqrt(a^2/x + c^2)", x, 0.1 / np.sqrt(x) - 3e-4, 1e-3, r=0.2)
    estimate = combine(table, method).parameters["c"]
    ((low, high),) = estimate.intervals
    assert 0 <= low <= estimate.value < high < 0.005


def assert_reaches(model, function, truth, x, error, seed):
    """The fit from no start is as good as one from the truth. Returns both."""
    y = function(x, *truth) + np.random.default_rng(seed).normal(0, error, len(x))
    best = optimize.curve_fit(function, x, y, truth)[0]
    result = combine(fitted(model, x, y, error), "chi2")
    assert result.gof.statistic < (((function(x, *best) - y) / error) ** 2).sum() + 1e-3
    return [estimate.value for estimate in result.parameters.values()], best


@pytest.mark.parametrize("seed", range(10))
def test_a_weak_peak_is_found(seed):
    assert_reaches(
        "A*exp(-0.5*((x - m)/s)^2) + a + b*x",
        lambda x, height, m, s, a, b: height * np.exp(-0.5 * ((x - m) / s) ** 2) + a + b * x,
        [22, 114 + 2 * seed, 1.8, 200, -1],
        np.linspace(105, 145, 41),
        10,
        seed,
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_threshold_far_from_zero_is_found(seed):
    assert_reaches(
        "A*sqrt(max(x - x0, 0)) + B",
        lambda x, a, x0, b: a * np.sqrt(np.maximum(x - x0, 0)) + b,
        [0.5, 3554, 1],
        np.linspace(3540, 3600, 20),
        0.17,
        seed,
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_peak_on_a_falling_background_is_found(seed):
    assert_reaches(
        "A*exp(-(x - m)^2/(2*s^2)) + B*exp(-x/l)",
        lambda x, a, m, s, b, length: a * np.exp(-((x - m) ** 2) / (2 * s * s)) + b * np.exp(-x / length),
        [650, 125, 1.7, 9e4, 37],
        np.linspace(100, 160, 40),
        150,
        seed,
    )


def test_parameters_that_are_exactly_zero_are_determined():
    x = np.linspace(0, 5, 12)
    result = combine(fitted("A*exp(-k*x) + b + c*x", x, 3 * np.exp(-x), 0.01), "chi2")
    assert [estimate.value for estimate in result.parameters.values()] == approx([3, 1, 0, 0], abs=1e-6)


def test_a_needle_between_two_points_does_not_displace_a_peak():
    x = np.linspace(105, 145, 41)
    y = 20 * np.exp(-0.5 * ((x - 125) / 2) ** 2) - 28 * np.isin(x, [110, 111])
    result = combine(fitted("A*exp(-0.5*((x - m)/s)^2)", x, y, 10), "chi2")
    assert [estimate.value for estimate in result.parameters.values()] == approx([20, 125, 2], rel=1e-4)
    assert any("degenerate curve" in note and "1.5" in note for note in result.notes)


@pytest.mark.parametrize("step", [0.1, 1, 30])
@pytest.mark.parametrize("pace", [0.3, 0.72, 2.4])
def test_of_a_waves_aliases_the_slowest_is_reported(pace, step):
    x = step * np.arange(30)
    found, best = assert_reaches(
        "A*cos(w*x + p) + c",
        lambda x, a, w, p, c: a * np.cos(w * x + p) + c,
        [2, pace / step, -1, 5],
        x,
        0.5,
        1,
    )
    assert found == approx(best, rel=1e-4)
    found, best = assert_reaches(
        "A*sin(2*pi*x/T)", lambda x, a, t: a * np.sin(2 * np.pi * x / t), [2, 6.3 * step / pace], x, 0.5, 2
    )
    assert found == approx(best, rel=1e-4)


def test_a_start_chooses_the_alias():
    x = np.arange(30.0)
    table = fitted("A*cos(w*x)", x, 2 * np.cos(0.7 * x), 0.5, Parameter("w", start=7))
    assert combine(table, "chi2").parameters["w"].value == approx(2 * np.pi + 0.7)


@pytest.mark.parametrize("seed", range(4))
def test_every_method_names_like_terms_alike(seed):
    x = np.linspace(0, 12, 30)
    y = 10 * np.exp(-x / 0.8) + 4 * np.exp(-x / 6) + np.random.default_rng(seed).normal(0, 0.1, 30)
    table = fitted("a*exp(-x/s) + b*exp(-x/t)", x, y, 0.1, r=0.2)
    results = analyse(table, ["chi2", "gvm", "bayes"], interval="bartlett").results
    first = results["chi2"].parameters["s"]
    assert [r.parameters["s"].value for r in results.values()] == approx([first.value] * 3, abs=first.error)


def test_a_result_does_not_depend_on_the_methods_before_it():
    x = np.linspace(0, 5, 12)
    y = 3 * np.exp(-x) + np.random.default_rng(0).normal(0, 0.1, 12)
    alone, after = (
        analyse(fitted("a*exp(-b*x)", x, y, 0.1), methods).results["bayes"].to_dict()
        for methods in ("bayes", "chi2,bayes")
    )
    assert alone == after
