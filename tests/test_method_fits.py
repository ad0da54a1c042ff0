"""Curve fits, bounds, random effects and posteriors against independent calculations."""

from dataclasses import replace
from itertools import compress, permutations, product

import numpy as np
import pytest
from pytest import approx
from running import EXTERNAL, INPUTS
from scipy import optimize, stats

import stavetool
from stavetool import Constraint, FitError, InputError, Parameter, Prior, Table, combine, with_model
from stavetool.table import Reference

X = np.linspace(0.5, 5, 10)
NOISE = np.random.default_rng(3).normal(size=10)


def points(y, model, *parameters, x=X, **errors):
    return with_model(Table.from_arrays(y, x=x, **(errors or {"stat": 0.1})), model, *parameters)


def test_profile_interval_of_a_nonlinear_fit():
    y = 3 * np.exp(-0.7 * X) + 0.3 * NOISE
    result = combine(points(y, "a*exp(-b*x)", stat=0.3), "chi2")

    def profile(b):
        return np.linalg.lstsq(np.exp(-b * X)[:, None], y)[1][0] / 0.09

    best = optimize.minimize_scalar(profile, bounds=(0.1, 3), options={"xatol": 1e-10})
    ends = [optimize.brentq(lambda b: profile(b) - best.fun - 1, best.x, far) for far in (0.01, 5)]
    assert result.parameters["b"].value == approx(best.x, abs=1e-5)
    assert result.parameters["b"].intervals[0] == approx(ends, abs=1e-5)


@pytest.mark.parametrize("frequency", [0.9, 3.3, 7.0])
def test_the_global_minimum_is_found_from_the_default_start(frequency):
    x = np.sort(np.random.default_rng(0).uniform(0, 6, 40))
    result = combine(points(2 * np.sin(frequency * x), "a*sin(w*x)", x=x), "chi2")
    assert result.parameters["w"].value == approx(frequency)
    assert len(result.parameters["w"].intervals) == 1


@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
@pytest.mark.parametrize("model", ["a + b*x", "a*exp(-b*x)"])
def test_fits_do_not_depend_on_units(model, scale):
    y = 3 * np.exp(-0.1 * X) + 0.1 * NOISE
    plain, scaled = (
        combine(points(y * s, model, error=0.1 * s, r=0.2), "gvm", interval="bartlett") for s in (1, scale)
    )
    assert scaled.parameters["a"].value / scale == approx(plain.parameters["a"].value, rel=1e-5)
    assert scaled.parameters["a"].plus / scale == approx(plain.parameters["a"].plus, rel=1e-4)


def test_a_polynomial_in_the_year():
    y = 1 + 0.1 * X**3 + 0.1 * NOISE
    near, far = (combine(points(y, "a + b*x + c*x^2 + d*x^3", x=X + year), "chi2") for year in (0, 2020))
    assert far.parameters["d"].value == approx(near.parameters["d"].value, rel=1e-4)
    assert far.parameters["d"].plus == approx(near.parameters["d"].plus, rel=1e-4)


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm", "random", "bayes"])
def test_no_interval_crosses_a_bound(method):
    estimate = combine(
        points(1 - 0.02 * X + 0.1 * NOISE, "a + b*x", Parameter("b", min=0), error=0.1, r=0.2), method
    ).parameters["b"]
    assert 0 <= estimate.intervals[0][0] <= estimate.value <= estimate.intervals[-1][1]


def test_an_interval_without_an_end():
    result = combine(points(5 + 0 * X, "a*(1 - exp(-b*x))", Parameter("b", max=30), x=X, stat=0.5), "chi2")
    assert result.parameters["b"].intervals[0][1] == 30
    y = 5 * (1 - np.exp(-5 * X))
    result = combine(points(y, "a*(1 - exp(-b*x))", stat=0.5), "chi2")
    assert result.to_dict()["parameters"]["b"]["plus"] is None
    with pytest.raises(InputError, match=r"improper.* b "):
        combine(points(y, "a*(1 - exp(-b*x))", stat=0.5), "bayes")


@pytest.mark.parametrize("model", ["a + b + c*x", "a*b + c*x"])
@pytest.mark.parametrize("method", ["chi2", "gvm", "gmm", "bayes"])
def test_undetermined_parameters_are_named(model, method):
    with pytest.raises(InputError, match="cannot determine a, b;"):
        combine(points(1 + X, model), method)


def test_a_model_that_is_never_finite_is_no_result():
    with pytest.raises(FitError, match=r"not finite at x = 0\.5"):
        combine(points(X, "a*log(x - 1)"), "chi2")


def test_the_linear_variance_pole_is_named():
    table = Table.from_arrays([0, 10], error={"minus": [2, 1], "plus": [1, 2]}, names="AB")
    with pytest.raises(FitError, match=r"pole.*both B and A"):
        combine(table, "chi2", asymmetric="linear-variance")


@pytest.mark.parametrize("seed", range(8))
def test_a_minimum_on_the_kink_of_an_asymmetric_error(seed):
    rng = np.random.default_rng(seed)
    plus, minus, y = *rng.uniform(0.4, 2, (2, 10)), X + rng.normal(size=10)

    def chi2(p):
        d = np.polyval(p, X) - y
        return (
            (d * (plus + minus) / (2 * plus * minus + np.clip(d, -minus, plus) * (plus - minus))) ** 2
        ).sum()

    result = combine(points(y, "a*x^2 + b*x + c", error=[minus, plus]), "chi2")
    found = [estimate.value for estimate in result.parameters.values()]
    polished = optimize.minimize(chi2, found, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-10})
    assert result.gof.statistic == approx(polished.fun, abs=1e-5)


# By family: the terms that can change places, and the sets of parameters that can change sign together.
NIST_SYMMETRIES = {
    "ENSO": (["b4 b5 b6", "b7 b8 b9"], ["b4 b6", "b7 b9"]),
    "Eckerle": ([], ["b1 b2"]),
    "Gauss": (["b3 b4 b5", "b6 b7 b8"], ["b5", "b8"]),
    "Lanczos": (["b1 b2", "b3 b4", "b5 b6"], []),
    "MGH17": (["b2 b4", "b3 b5"], []),
}


def equivalents(problem, values):
    """Every set of parameters that gives the same curve."""
    terms, signs = next(
        (both for name, both in NIST_SYMMETRIES.items() if problem.startswith(name)), ([], [])
    )
    for order, flips in product(permutations(terms), product([0, 1], repeat=len(signs))):
        places = dict(zip(" ".join(terms).split(), " ".join(order).split(), strict=True))
        negated = " ".join(compress(signs, flips)).split()
        yield {name: values[places.get(name, name)] * (-1 if name in negated else 1) for name in values}


@pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the NIST regressions are not here")
@pytest.mark.parametrize("path", sorted((EXTERNAL / "nist").glob("*.yaml")), ids=lambda path: path.stem)
def test_certified_minima_from_starts_ten_times_further_off(path):
    table = stavetool.load(path)
    certified = {entry.parameter: entry.figures["value"][0] for entry in table.expectations}
    far = tuple(replace(p, start=10 * p.start - 9 * certified[p.name]) for p in table.parameters)
    found = combine(replace(table, parameters=far), "chi2").parameters
    found = {name: estimate.value for name, estimate in found.items()}
    assert any(found == approx(same, rel=1e-4) for same in equivalents(path.stem, certified)), found


def test_knapp_hartung_is_students_t_and_never_narrower_than_wald():
    values, errors = np.array([1.0, 4.0, 2.5, 7.0]), np.array([0.5, 1.0, 0.7, 0.4])
    result = combine(Table.from_arrays(values, error=errors), "random", cl=0.95)
    weights = 1 / (errors**2 + result.details["tau"] ** 2)
    mean = weights @ values / weights.sum()
    half = stats.t(3).isf(0.025) * np.sqrt(weights @ (values - mean) ** 2 / 3 / weights.sum())
    assert result.parameters["mu"].intervals[0] == approx((mean - half, mean + half))
    agreeing = combine(Table.from_arrays([1, 1.01], error=1), "random")
    assert (agreeing.details["tau"], agreeing.parameters["mu"].plus) == approx((0, 0.5**0.5))


def test_reml_with_a_correlation_and_a_curve():
    y, design = X + NOISE, np.vander(X, 2)
    table = points(y, "a + b*x", stat=0.3, sys=0.1 * X, correlation={"sys": 0.6})

    def restricted(tau):
        covariance = np.diag(0.09 + tau**2 + 0.004 * X**2) + 0.006 * np.outer(X, X)
        inverse = np.linalg.inv(covariance)
        normal = design.T @ inverse @ design
        misfit = y - design @ np.linalg.solve(normal, design.T @ inverse @ y)
        return misfit @ inverse @ misfit + np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(normal)[1]

    assert combine(table, "random").details["tau"] == approx(
        optimize.minimize_scalar(restricted, bounds=(0, 9)).x, rel=1e-4
    )


def test_mixture_of_two_lines_with_a_shared_source_and_a_control():
    x = np.tile(X, 2)
    y = np.append(1 + 0.5 * X, 4 + 0.5 * X) + 0.05 * np.append(NOISE, NOISE[::-1])
    slope = Parameter("b", constraint=Constraint(0.5, 0.05))
    result = combine(points(y, "a + b*x", slope, x=x, stat=0.1, sys=0.5, correlation={"sys": 1}), "gmm")
    assert sorted(component.members.tolist() for component in result.components) == [
        list(range(10)),
        list(range(10, 20)),
    ]
    assert sorted(component.parameters["a"].value for component in result.components) == approx(
        [1, 4], abs=0.15
    )


def test_the_mixtures_interval_is_its_densest_region():
    result = combine(stavetool.load(INPUTS / "wmass.yaml"), "gmm", cl=0.9)
    sigmas = stats.norm.isf(0.05)
    parts = [
        (c.weight, stats.norm(c.parameters["mu"].value, c.parameters["mu"].plus / sigmas))
        for c in result.components
    ]
    pieces = np.array(result.parameters["mu"].intervals)
    assert sum(weight * np.diff(part.cdf(pieces)).sum() for weight, part in parts) == approx(0.9, abs=1e-5)
    heights = sum(weight * part.pdf(pieces.ravel()) for weight, part in parts)
    assert heights == approx(heights[0], rel=1e-3)


def assert_posterior(estimate, grid, density):
    below = np.append(0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1])))
    found = [estimate.value - estimate.minus, estimate.value, estimate.value + estimate.plus]
    assert np.interp(found, grid, below / below[-1]) == approx([0.1587, 0.5, 0.8413], abs=0.015)


@pytest.mark.parametrize(
    ("prior", "shape"),
    [
        (Prior("normal", (3, 0.2)), stats.norm(3, 0.2)),
        (Prior("exponential", (0.01,)), stats.expon(scale=0.01)),
        (Prior("uniform", (2, 9)), stats.uniform(2, 7)),
        (Prior("log-uniform", (1e-4, 100)), stats.loguniform(1e-4, 100)),
    ],
)
def test_priors(prior, shape):
    table = replace(Table.from_arrays([0.5, 1.5], error=1), parameters=(Parameter("mu", prior=prior),))
    grid = np.geomspace(1e-6, 12, 20_000)
    assert_posterior(
        combine(table, "bayes").parameters["mu"], grid, shape.pdf(grid) * np.exp(-((grid - 1) ** 2))
    )


@pytest.mark.parametrize("stat", [0, 0.5])
def test_chains_share_themselves_between_far_modes(stat):
    grid, sys = np.linspace(-60, 160, 22_001), np.array([1.0, 1.3])
    smear = np.exp(-0.5 * (np.arange(-300, 301) / (100 * stat + 1e-9)) ** 2)
    density = np.prod(
        [np.convolve(stats.t(2, y, s).pdf(grid), smear, "same") for y, s in zip([0, 100], sys, strict=True)],
        0,
    )
    result = combine(Table.from_arrays([0, 100], stat=stat, sys=sys, r=0.5), "bayes")
    assert_posterior(result.parameters["mu"], grid, density)
    assert len(result.details["shortest"]) == 2
    assert result.details["r_hat"] < 1.01


def test_a_shared_uncertain_source_gives_students_t():
    table = Table.from_arrays([5, 5], stat=0.01, sys=1, r=0.5, correlation={"sys": 1})
    assert combine(table, "bayes").parameters["mu"].error == approx(1.3213, rel=0.04)


def test_a_prior_determines_what_the_data_cannot():
    table = points(1 + X, "a + b + c*x", Parameter("b", prior=Prior("normal", (0.5, 2))))
    estimate = stavetool.analyse(table, "bayes").results["bayes"].parameters["a"]
    assert (estimate.value, estimate.error) == approx((0.5, 2), abs=0.08)


def test_chains_that_cannot_reach_the_level_are_no_result(monkeypatch):
    monkeypatch.setattr("stavetool.combiners.bayes.BUDGET", 1)
    with pytest.raises(FitError, match="did not converge"):
        combine(Table.from_arrays([5], error=1, r=1), "bayes", cl=0.999)


def test_the_posterior_of_a_peak_keeps_to_one_sign_of_its_width():
    x = np.linspace(110, 140, 31)
    y = 100 + 90 * np.exp(-0.5 * ((x - 125) / 2) ** 2) + np.random.default_rng(1).normal(0, 10, 31)
    table = points(y, "a*exp(-0.5*((x - m)/s)^2) + b", x=x, stat=10)
    posterior, fit = (combine(table, method).parameters["s"] for method in ("bayes", "chi2"))
    assert (posterior.value, posterior.error) == approx((fit.value, fit.error), abs=0.2 * fit.error)


@pytest.mark.parametrize("r", [0, 1e-3])
@pytest.mark.parametrize(
    ("prior", "shape", "tolerance"),
    [
        (Prior("normal", (0.5, 0.2)), stats.norm(0.5, 0.2), 0.05),
        (Prior("exponential", (0.1,)), stats.expon(scale=0.1), 0.4),
        (Prior("uniform", (0, 1)), stats.uniform(0, 1), 0.5),
    ],
)
def test_a_far_reference_is_judged_with_the_prior(prior, shape, tolerance, r):
    table = replace(
        Table.from_arrays([0.5, 1.5], error=1, r=r),
        parameters=(Parameter("mu", prior=prior, min=0),),
        reference=Reference("theory", 2.2, 0.2),
    )
    grid = np.linspace(0, 5, 50_001)
    posterior = shape.pdf(grid) * np.exp(-((grid - 1) ** 2))
    tail = posterior @ stats.norm.sf(2.2, grid, 0.2) / posterior.sum()
    (listing,) = (entry for entry in stavetool.analyse(table, "bayes").listings if entry.key == "reference")
    assert listing.rows[0][-1] == approx(stats.norm.isf(tail), abs=tolerance)


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "random"])
@pytest.mark.parametrize("model", ["a + b*x", "a + b*x + c*x^2"])
def test_predictions_do_not_depend_on_where_x_starts(model, method):
    y = X + NOISE + 4 * (np.arange(10) == 2)
    near, far = (
        stavetool.analyse(points(y, model, x=X + year, error=1, r=0.3), method, predict=[year + 3.0])
        .listings[0]
        .rows[0][-1]
        for year in (0, 2020)
    )
    assert (far.value, far.plus) == approx((near.value, near.plus), rel=0.1)
