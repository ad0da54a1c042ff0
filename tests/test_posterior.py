"""Posteriors with relations, equal solutions, nuisance parameters and many dimensions, against integrals."""

import json

import numpy as np
import pytest
from pytest import approx
from running import INPUTS
from scipy import stats

from stavetool import Parameter, Table, analyse, combine, load, with_model
from stavetool.likelihood.asymmetry import Sides

LEVELS = stats.norm.cdf([-1, 0, 1])
NOISE = 0.06  # of an error: four times the noise that the chains may leave on an end


@pytest.fixture
def posterior(table_from):
    return lambda **document: combine(table_from(json.dumps(document)), "bayes")


def direct(**rows):
    return [{"quantity": name, "value": value, "error": error} for name, (value, error) in rows.items()]


def quantiles(values, weights):
    order = np.argsort(values, axis=None)
    mass = weights.ravel()[order]
    return np.interp(LEVELS, (mass.cumsum() - mass / 2) / mass.sum(), values.ravel()[order])


def check(estimate, values, weights):
    found = estimate.value - estimate.minus, estimate.value, estimate.value + estimate.plus
    assert found == approx(quantiles(values, weights), abs=NOISE * estimate.error)


def test_a_derived_ratio_has_its_own_posterior(posterior):
    result = posterior(derived={"R": "a/b"}, measurements=direct(a=(10, 1), b=(2, 0.5)))
    a, b = np.random.default_rng(0).normal([10, 2], [1, 0.5], (400_000, 2)).T
    check(result.parameters["R"], a / b, np.ones(len(a)))
    assert result.parameters["R"].derived and result.samples.shape[2] == 3
    assert result.standard_errors == approx([e.error for e in result.parameters.values()])
    assert result.correlation[1, 2] < -0.8 and result.details["mode"]["R"] < result.parameters["R"].value


def test_a_derived_quantity_counts_only_where_it_has_a_value(posterior):
    result = posterior(derived={"m": "sqrt(m2)"}, measurements=direct(m2=(1, 1)))
    grid = np.linspace(0, 7, 5000)
    check(result.parameters["m"], grid**0.5, stats.norm.pdf(grid, 1))
    assert any("m has no value in 1" in note for note in result.notes)


@pytest.mark.parametrize("bounds", [{}, {"c": {"min": 0}}])
def test_a_linear_relation_holds_in_every_draw(posterior, bounds):
    rows = direct(a=(0.6, 0.05), b=(0.42, 0.03), c=(0.01, 0.04))
    result = posterior(
        relations=["a + b + c = 1"], derived={"all": "a + b + c"}, parameters=bounds, measurements=rows
    )
    assert result.samples[:, :, :3].sum(2) == approx(1, abs=1e-12)
    assert result.parameters["all"].error == 0
    assert result.covariance.sum() == approx(0, abs=1e-12)
    a, c = np.meshgrid(np.linspace(0.3, 0.9, 500), np.linspace(0 if bounds else -0.2, 0.2, 900))
    weights = (
        stats.norm.pdf(a, 0.6, 0.05) * stats.norm.pdf(1 - a - c, 0.42, 0.03) * stats.norm.pdf(c, 0.01, 0.04)
    )
    check(result.parameters["c" if bounds else "a"], c if bounds else a, weights)


@pytest.mark.parametrize("error", [0.1, 1.5])
def test_draws_go_round_an_ellipse(posterior, error):
    """δ(a² + (b/3)² − 1) is uniform in the angle, and not in the length of the arc."""
    result = posterior(relations=["a^2 + (b/3)^2 = 1"], measurements=direct(a=(0.8, error), b=(1, 2 * error)))
    a, b = result.samples.reshape(-1, 2).T
    assert a**2 + (b / 3) ** 2 == approx(1, abs=1e-8)
    angle = np.linspace(0, 2 * np.pi, 20_000)
    a, b = np.cos(angle), 3 * np.sin(angle)
    weights = stats.norm.pdf(a, 0.8, error) * stats.norm.pdf(b, 1, 2 * error)
    check(result.parameters["a"], a, weights)
    check(result.parameters["b"], b, weights)


def test_a_curved_relation_with_errors_on_errors_is_its_substitution(posterior):
    rows = direct(a=(2, 0.3), b=(1, 0.3), c=(3, 0.3))
    related = posterior(r=0.3, relations=["c = a*b"], measurements=rows)
    replaced = posterior(r=0.3, derived={"c": "a*b"}, measurements=rows)
    for name, estimate in replaced.parameters.items():
        assert related.parameters[name].intervals[0] == approx(
            estimate.intervals[0], abs=0.08 * estimate.error
        )


def test_equal_solutions_are_each_a_piece():
    result = combine(load(INPUTS / "ckm-gamma.yaml"), "bayes")
    gamma, index = result.parameters["gamma"], list(result.parameters).index("gamma")
    first, second = gamma.intervals
    assert first[0] < gamma.value < first[1] and gamma.value == approx(62.14, abs=0.2 * gamma.error)
    assert np.subtract(second, first) == approx(180, abs=0.08 * gamma.error)
    assert np.mean(result.samples[:, :, index] > 150) == approx(0.5, abs=0.02)
    assert result.standard_errors[index] == approx(gamma.error)
    assert len(result.parameters["rB"].intervals) == 1


def test_a_phase_near_its_bound_comes_back_at_the_other(posterior):
    rows = [{"measures": f"{f}(g*pi/180)", "value": v, "error": 0.2} for f, v in (("cos", 1), ("sin", 0.05))]
    g = posterior(parameters={"g": {"min": 0, "max": 360, "start": 10}}, measurements=rows).parameters["g"]
    grid = np.linspace(-180, 180, 20_000)
    weights = stats.norm.pdf(np.cos(np.radians(grid)), 1, 0.2) * stats.norm.pdf(
        np.sin(np.radians(grid)), 0.05, 0.2
    )
    low, median, high = quantiles(grid, weights)
    assert [g.value, *np.ravel(g.intervals)] == approx([median, 0, high, 360 + low, 360], abs=NOISE * 11.5)


def test_a_weak_wave_does_not_drift():
    x = np.arange(12) / 12
    table = Table.from_arrays(np.sin(2 * np.pi * x + 1), x=x, error=1.0)
    result = combine(with_model(table, "A*sin(2*pi*x + phase)"), "bayes")
    amplitude, phase = np.meshgrid(np.linspace(0, 4, 700), np.linspace(-np.pi, np.pi, 700))
    weights = np.exp(-3 * (amplitude**2 - 2 * amplitude * np.cos(phase)))
    check(result.parameters["A"], amplitude, weights)
    check(result.parameters["phase"], 1 + phase, weights)


def test_a_phase_far_from_the_data_is_called_undetermined():
    x = 2010 + np.arange(30) / 12
    table = Table.from_arrays(3 * np.sin(2 * np.pi * x + 1), x=x, error=0.5)
    table = with_model(table, "A*sin(2*pi*x/P + phase)", Parameter("P", start=1))
    result, fit = combine(table, "bayes"), combine(table, "chi2")
    assert result.parameters["P"].error == approx(fit.parameters["P"].error, rel=NOISE)
    assert np.ptp(result.samples[:, :, list(result.parameters).index("phase")]) < 2 * np.pi + 1e-6
    assert any("phase is undetermined" in note for note in result.notes)


def test_a_shared_asymmetric_error_alone_keeps_both_sides(posterior):
    rows = [{"value": 10, "stat": 0.001, "sys": {"scale": {"plus": 2, "minus": 1}}}] * 2
    result = posterior(sources={"scale": "full"}, measurements=rows)
    mu, scale = result.parameters["mu"], result.nuisances["scale"]
    assert (mu.value, mu.minus, mu.plus) == approx((10, 1, 2), abs=NOISE * 1.5)
    assert (scale.pull, scale.constraint) == approx((0, 1), abs=NOISE)


def stretched(r):
    """Values of λ, and their prior weights."""
    scales = np.geomspace(0.02, 1e5, 300)[:, None]
    return scales, stats.invgamma(0.25 / r**2, scale=0.25 / r**2).pdf(scales) * scales


def test_a_stretched_error_keeps_its_own_sides(posterior):
    values, grid = [0, 0.5, 6], np.linspace(-12, 18, 3000)
    rows = [
        {"value": v, "stat": {"plus": 0.3, "minus": 0.9}, "sys": {"plus": 1.2, "minus": 0.5}} for v in values
    ]
    scales, prior = stretched(0.4)
    sides = Sides(np.sqrt(0.3**2 + scales * 1.2**2), np.sqrt(0.9**2 + scales * 0.5**2), "pdg")
    terms = (
        prior * np.exp(-(sides.pulls(grid - v)[0] ** 2) / 2) / np.hypot(sides.plus, sides.minus)
        for v in values
    )
    check(posterior(r=0.4, measurements=rows).parameters["mu"], grid, np.prod([t.sum(0) for t in terms], 0))


def test_errors_in_x_with_errors_on_errors(posterior):
    points, grid = [(1, 1.1), (2, 1.8), (3, 3.2), (4, 8)], np.linspace(0, 4, 3000)
    rows = [{"x": x, "x_error": 0.2, "value": y, "sys": 0.15} for x, y in points]
    scales, prior = stretched(0.4)
    variance, quoted = (each * 0.15**2 + (0.2 * grid) ** 2 for each in (scales, 1))
    terms = (
        prior * np.exp(-((grid * x - y) ** 2) / variance / 2) * np.sqrt(quoted / variance) for x, y in points
    )
    result = posterior(r=0.4, model="b*x", measurements=rows)
    check(result.parameters["b"], grid, np.prod([t.sum(0) for t in terms], 0))


def linear_problem(rows, parameters, sources, seed=0, **more):
    rng = np.random.default_rng(seed)
    slopes, shifts = rng.normal(size=(rows, parameters)), rng.normal(size=(rows, sources)) * 0.15
    values = rng.normal(size=rows) + shifts @ rng.normal(size=sources)
    measurements = [
        {
            "value": value,
            "stat": 1,
            "theory": 0,
            "slopes": {f"p{k}": each for k, each in enumerate(own)},
            "sys": {f"s{k}": each for k, each in enumerate(shift)},
        }
        for value, own, shift in zip(values.tolist(), slopes.tolist(), shifts.tolist(), strict=True)
    ]
    return {"sources": {"s*": "full"}, "measurements": measurements, **more}


def check_against_chi2(table, **options):
    result, fit = combine(table, "bayes", **options), combine(table, "chi2")
    for name, estimate in fit.parameters.items():
        assert result.parameters[name].intervals[0] == approx(
            estimate.intervals[0], abs=0.08 * estimate.error
        )
    assert list(result.nuisances) == list(fit.nuisances) != []
    for name, nuisance in fit.nuisances.items():
        found = result.nuisances[name]
        assert (found.pull, found.constraint) == approx((nuisance.pull, nuisance.constraint), abs=NOISE)
        for key, impact in nuisance.impacts.items():
            assert found.impacts[key] == approx(impact, abs=NOISE * fit.parameters[key].error)


@pytest.mark.parametrize(("shape", "r"), [((40, 30, 4), 0), ((8, 2, 3), 1e-3), ((120, 8, 75), 1e-3)])
def test_a_linear_fit_has_the_pulls_of_least_squares(table_from, shape, r):
    check_against_chi2(table_from(json.dumps(linear_problem(*shape))), r=r)


@pytest.mark.parametrize("links", [[], [["s0", "s1", 0.6]]])
def test_sources_that_an_asymmetric_row_makes_explicit_have_their_pulls(table_from, links):
    document = linear_problem(12, 2, 20, source_correlations=links)
    document["measurements"][0]["stat"] = {"plus": 1.001, "minus": 1}
    check_against_chi2(table_from(json.dumps(document)))


def test_many_parameters_at_their_bounds(posterior):
    rows = direct(**{f"p{k}": (k / 10 - 0.5, 1) for k in range(16)})
    result, grid = posterior(parameters={"p*": {"min": 0}}, measurements=rows), np.linspace(0, 7, 5000)
    for k in (0, 7, 15):
        check(result.parameters[f"p{k}"], grid, stats.norm.pdf(grid, k / 10 - 0.5))


def test_a_python_function_is_called_sparingly():
    calls, x = [], np.linspace(0, 6, 12)

    def decay(x, a=9, tau=2, b=1):
        calls.append(a)
        return a * np.exp(-x / tau) + b

    table = Table.from_arrays(decay(x), x=x, error=0.2)
    result = combine(with_model(table, decay), "bayes")
    assert len(calls) < 50_000
    for name, estimate in combine(with_model(table, "a*exp(-x/tau) + b"), "bayes").parameters.items():
        assert result.parameters[name].intervals[0] == approx(estimate.intervals[0], abs=0.1 * estimate.error)


@pytest.mark.parametrize("distance", [1.5, 9])
def test_a_joint_reference(table_from, distance):
    reference = {"name": "theory", "values": {"a": f"{distance} ± 1", "b": "1 ± 1"}}
    table = table_from(json.dumps({"reference": reference, "measurements": direct(a=(0, 1), b=(0, 1))}))
    found = analyse(table, "bayes").results["bayes"].details["reference_significance"]
    assert found == approx(stats.norm.isf(stats.chi2(2).sf((distance**2 + 1) / 2) / 2), abs=0.08)


def test_sampling_the_shared_effects_gives_what_integrating_them_does(table_from, monkeypatch):
    document = linear_problem(12, 2, 3, r=0.4)
    for row in document["measurements"]:
        row["value"] += 25 * row["sys"]["s0"]
    document["measurements"][0]["sys"]["own"] = 2
    table = table_from(json.dumps(document))
    integrated = combine(table, "bayes")
    monkeypatch.setattr("stavetool.posterior.target.DEAR_SOLVE", 0)
    sampled = combine(table, "bayes")
    for name, estimate in integrated.parameters.items():
        assert sampled.parameters[name].intervals[0] == approx(
            estimate.intervals[0], abs=0.08 * estimate.error
        )
    for name, nuisance in integrated.nuisances.items():
        found, allowed = sampled.nuisances[name], 0.08 * nuisance.constraint
        assert (found.pull, found.constraint) == approx((nuisance.pull, nuisance.constraint), abs=allowed)


def test_an_excluded_row_moves_with_the_asymmetric_source_that_it_shares(table_from):
    rows = [
        {"value": 10, "stat": 0.3, "sys": {"scale": {"plus": 3, "minus": 1}}},
        {"value": 10, "stat": 0.3, "sys": {"scale": {"plus": 3, "minus": 1}}},
        {"value": 12, "stat": 0.3, "sys": {"scale": {"plus": 1, "minus": 1}}, "exclude": True},
    ]
    table = table_from(json.dumps({"sources": {"scale": "full"}, "measurements": rows}))
    u = stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1])
    tail = stats.norm.sf(12, 10 + 2 * np.maximum(u, 0), 0.3 * 1.5**0.5).mean()
    assert analyse(table, "bayes").listing("excluded")[0]["bayes"] == approx(stats.norm.isf(tail), abs=NOISE)
