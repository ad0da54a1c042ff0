"""Global optima and interval pieces on random discrepant data, against brute force."""

import os

import brute_force
import numpy as np
import pytest
from pytest import approx

from stavetool import Table, combine, with_model
from stavetool.fit import steps

# STAVE_SEEDS=10 runs ten times as many sets.
SCALE = int(os.environ.get("STAVE_SEEDS", "1"))


def seeds(count, *hard):
    return pytest.mark.parametrize("seed", sorted({*range(count * SCALE), *hard}))


def units(rng):
    scale = 10.0 ** rng.integers(-30, 30)
    return scale, scale * rng.choice([0, 1e3, -1e5])


@seeds(300)
def test_gvm_finds_the_optimum_and_every_piece(seed):
    rng = np.random.default_rng([1, seed])
    values, sys = brute_force.discrepant_set(rng)
    stat = sys * rng.choice([0, 0, 0.3, 1, 3]) * rng.uniform(0.5, 1.5, len(sys))
    r = rng.uniform(0.05, 1, rng.choice([1, len(sys)]))
    sigmas, (scale, offset) = rng.choice([1, 2]), units(rng)
    mu, q, pieces = brute_force.scan(
        lambda grid: brute_force.gvm_terms(values - grid[:, None], stat, sys, r).sum(1),
        brute_force.grid_around(values, np.hypot(stat, sys)),
        sigmas**2,
    )
    table = Table.from_arrays(values * scale + offset, stat=stat * scale, sys=sys * scale, r=r)
    result = combine(table, "gvm", interval="asymptotic", cl=f"{sigmas}sigma")
    estimate = result.parameters["mu"]
    assert result.gof.statistic == approx(q, abs=1e-6)
    assert (estimate.value - offset) / scale == approx(mu, abs=1e-4)
    assert (np.array(estimate.intervals) - offset) / scale == approx(pieces, abs=1e-4)


@seeds(100, 249)
def test_chi2_with_asymmetric_errors(seed):
    rng = np.random.default_rng([2, seed])
    values, plus = brute_force.discrepant_set(rng)
    values /= rng.choice([1, 5])
    minus = plus * 10 ** rng.uniform(-0.7, 0.7, len(plus))

    def chi2(grid):
        d = grid[:, None] - values
        return (
            (d * (plus + minus) / (2 * plus * minus + np.clip(d, -minus, plus) * (plus - minus))) ** 2
        ).sum(1)

    mu, q, pieces = brute_force.scan(chi2, brute_force.grid_around(values, np.maximum(plus, minus), 400))
    result = combine(Table.from_arrays(values, error=[minus, plus]), "chi2")
    assert result.gof.statistic == approx(q, abs=1e-5)
    assert result.parameters["mu"].value == approx(mu, abs=1e-4)
    assert np.array(result.parameters["mu"].intervals) == approx(pieces, abs=1e-4)


@seeds(100)
def test_gmm_finds_the_best_mixture(seed):
    rng = np.random.default_rng([3, seed])
    values, errors = brute_force.discrepant_set(rng)
    scale, offset = units(rng)
    result = combine(Table.from_arrays(values * scale + offset, error=errors * scale), "gmm")
    rows = result.to_dict()["details"]["criteria"]
    fits = [brute_force.best_mixture(values, errors, row["k"], rng) for row in rows]
    levels = np.array([fit[0] for fit in fits])
    assert np.array([row["log_likelihood"] for row in rows]) + len(values) * np.log(scale) == approx(
        levels, abs=2e-3
    )
    free = 2 * np.arange(1, len(rows) + 1) - 1
    k = min((penalty * free - 2 * levels).argmin() for penalty in (2, np.log(len(values)))) + 1
    assert result.details["k"] == k
    _, means, weights, factors = fits[k - 1]
    mean = weights @ means
    error = np.sqrt(weights @ (1 / (factors @ errors**-2) + (means - mean) ** 2))
    assert (result.parameters["mu"].value - offset) / scale == approx(mean, abs=1e-3 * error)
    assert result.parameters["mu"].plus / scale == approx(error, rel=1e-3)


def correlated_set(rng):
    """A table with grouped, shared and partly correlated sources, and its parts."""
    values, errors = brute_force.discrepant_set(rng, most=6)
    count, r = len(values), rng.uniform(0.1, 1)
    stat, groups = errors * rng.uniform(0.2, 1), rng.integers(3, size=count)
    sizes = {
        name: errors * rng.uniform(0.2, 1.5, count)
        for name in rng.choice(["group", "full", "partly", "own"], 2, replace=False)
    }
    correlation, parts = {}, []
    for name, size in sizes.items():
        if name == "group":
            correlation[name] = np.equal.outer(groups, groups).astype(float)
            parts += [(size * (groups == group))[:, None] for group in set(groups)]
            continue
        rho = {"full": 1.0, "partly": 0.6, "own": 0.0}[name]
        size *= rng.choice([1, 1, -1], count) if rho == 1 else 1
        correlation[name] = rho
        parts += [np.sqrt(rho) * size[:, None]] * (rho > 0)
        parts += list(np.sqrt(1 - rho) * np.diag(size)[:, :, None]) * (rho < 1)
    table = Table.from_arrays(values, stat=stat, sys=sizes, r=r, correlation=correlation)
    return table, values, stat, [(part, r) for part in parts]


@seeds(24, 78)
def test_correlated_gvm_matches_a_search_over_nuisance_parameters(seed):
    rng = np.random.default_rng([4, seed])
    table, values, stat, parts = correlated_set(rng)
    result = combine(table, "gvm", interval="asymptotic")
    estimate = result.parameters["mu"]
    mu, q = brute_force.nuisance_q(values, stat, parts, rng)
    assert result.gof.statistic == approx(q, abs=1e-5)
    assert estimate.value == approx(mu, abs=2e-3)
    for end in np.ravel(estimate.intervals):
        assert brute_force.nuisance_q(values, stat, parts, rng, end, 40)[1] == approx(q + 1, abs=1e-4)
    for value in values:
        inside = any(low < value < high for low, high in estimate.intervals)
        assert inside or brute_force.nuisance_q(values, stat, parts, rng, value, 5)[1] > q + 1 - 1e-4


@seeds(16)
def test_correlated_gmm_matches_the_exact_sum(seed):
    rng = np.random.default_rng([5, seed])
    count = rng.integers(3, 13)
    errors, shared = 10 ** rng.uniform(-0.3, 0.3, (2, count)) * [[1], [rng.choice([0.3, 1, 4])]]
    groups = rng.integers(rng.choice([1, 3]), size=count)
    rho = np.equal.outer(groups, groups).astype(float)
    covariance = np.diag(errors**2) + np.outer(shared, shared) * rho
    values = rng.multivariate_normal(rng.choice([0, rng.uniform(2, 9)], count), covariance)
    table = Table.from_arrays(values, stat=errors, sys=shared, correlation={"sys": rho})
    details = combine(table, "gmm", components=2).to_dict()["details"]
    means = [component["parameters"]["mu"]["value"] for component in details["components"]]
    weights = [component["weight"] for component in details["components"]]
    exact = brute_force.mixture_log_likelihood(values, covariance, means, weights)
    assert details["criteria"][1]["log_likelihood"] == approx(exact, abs=1e-6)
    assert exact > brute_force.best_correlated_mixture(values, covariance, 2, rng, starts=8) - 1e-4


@seeds(25)
def test_gvm_line_through_outliers(seed):
    from scipy.optimize import minimize

    rng = np.random.default_rng([6, seed])
    count, r = rng.integers(4, 12), rng.uniform(0.2, 1)
    x, errors = np.sort(rng.uniform(0, 10, count)), 10 ** rng.uniform(-0.5, 0.3, count)
    y = 1 + 0.5 * x + errors * rng.normal(size=count) + (rng.random(count) < 0.35) * rng.normal(0, 12, count)

    def q(line):
        return brute_force.gvm_terms(y - line[0] - line[1] * x, 0 * x, errors, r).sum()

    lines = [np.polyfit(x[[i, j]], y[[i, j]], 1)[::-1] for i in range(count) for j in range(i)]
    best = min((minimize(q, line) for line in sorted(lines, key=q)[:15]), key=lambda found: found.fun)
    table = with_model(Table.from_arrays(y, error=errors, r=r, x=x), "a + b*x")
    result = combine(table, "gvm", interval="asymptotic")
    assert result.gof.statistic == approx(best.fun, abs=1e-5)
    for slope in np.ravel(result.parameters["b"].intervals):
        shifted = y - slope * x
        _, least, _ = brute_force.scan(
            lambda grid, shifted=shifted: brute_force.gvm_terms(
                shifted - grid[:, None], 0 * x, errors, r
            ).sum(1),
            brute_force.grid_around(shifted, errors),
        )
        assert least == approx(best.fun + 1, abs=1e-4)


@seeds(10)
def test_a_step_by_the_normal_equations_is_the_one_by_svd(seed, monkeypatch):
    rng = np.random.default_rng([7, seed])
    root, residual, normals = rng.normal(size=(5, 8, 8)), rng.normal(size=(5, 8)), rng.normal(size=(5, 2, 8))
    system = (
        root,
        residual,
        rng.choice([0, 0.5, 1, 1], (5, 8)),
        rng.choice([0, 0.3], 5),
        normals if seed % 2 else None,
    )
    fast = steps.damped_step(*system)
    monkeypatch.setattr(steps, "FEW_PARAMETERS", 99)
    for found, expected in zip(fast, steps.damped_step(*system), strict=True):
        assert found == approx(expected, abs=1e-7)
