"""Each short cut that gvm takes in a large problem, against the general way."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from running import EXTERNAL
from scipy import stats

from stavetool import Parameter, Table, combine, load, with_model
from stavetool.calibration import reduced_fits, shared_toys, toys
from stavetool.calibration.bartlett import expected_statistic
from stavetool.calibration.importance import WIDTH_NOISE
from stavetool.calibration.thresholds import toys_at
from stavetool.fit import profile, reduced
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.minimiser import descend
from stavetool.fit.self_consistency import best_fit
from stavetool.likelihood import reduced as reduced_form
from stavetool.likelihood.objective import Likelihood
from stavetool.model import condensed
from stavetool.model.model import Model

KINDS = ["shared", "own", "dense", "groups"]


def experiment(kind, seed, r=0.3, size=24, outliers=0, stat=1):
    """Three quantities whose rows share sources in one of several ways."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    sys = {f"s{k}": rng.normal(0.5, 1, size) for k in range(5 if kind == "shared" else 1)}
    correlation, index = dict.fromkeys(sys, 1.0), np.arange(size)
    if kind == "dense":
        sys["s0"], correlation["s0"] = np.full(size, 1.5), np.exp(-np.abs(index - index[:, None]) / 4)
    if kind == "groups":
        correlation["s0"] = np.equal.outer(index // 4, index // 4) * 1.0
    if kind == "own":
        sys["own"], correlation["own"] = rng.uniform(0.3, 2, size), 0.0
    values = 10 + rng.normal(0, 1.2 * stat, size) + sys["s0"] * rng.normal(0, 1 + 2 * outliers)
    values[rng.choice(size, outliers)] += rng.normal(0, 10, outliers)
    quantities = ["abc"[row % 3] for row in index]
    return Table.from_arrays(values, stat=stat, sys=sys, correlation=correlation, r=r, quantities=quantities)


def take(monkeypatch, short_cut):
    for module in reduced, toys:
        for name in "REDUCED_ABOVE", "REDUCED_ABOVE_AT_LARGE_R":
            monkeypatch.setattr(module, name, 0 if short_cut else np.inf)


def local_of(table):
    fit = best_fit(Model(table), uncertain=True)
    return Linearisation(fit.likelihood, fit.best)


def assert_same(quick, general):
    assert quick.gof.statistic == approx(general.gof.statistic, abs=1e-6)
    for name, estimate in general.parameters.items():
        assert quick.parameters[name].value == approx(estimate.value, abs=1e-4 * estimate.error)
        ends = approx(np.array(estimate.intervals), abs=1e-3 * estimate.error)
        assert np.array(quick.parameters[name].intervals) == ends


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("r", "outliers"), [(0.2, 0), (0.3, 2), (0.7, 1)])
def test_reduced_fit_has_the_same_optimum_and_intervals(monkeypatch, kind, r, outliers):
    table, results = experiment(kind, 0, r, 9, outliers), []
    table = table if outliers else replace(table, derived={"ratio": "a/b"})
    for short_cut in True, False:
        take(monkeypatch, short_cut)
        results.append(combine(table, "gvm", interval="asymptotic"))
    assert isinstance(results[0].inference.fit.likelihood, reduced.Reduced)
    assert_same(*results)


@pytest.mark.parametrize("margin", [0.1, -0.1])
def test_reduced_fit_keeps_to_bounds(monkeypatch, margin):
    table = replace(experiment("shared", 1), parameters=(), quantities=("",) * 24, x=np.linspace(0, 1, 24))
    slope = combine(with_model(table, "a + b*x"), "gvm", interval="asymptotic").parameters["b"].value
    table, results = with_model(table, "a + b*x", Parameter("b", max=slope + margin)), []
    for short_cut in True, False:
        take(monkeypatch, short_cut)
        results.append(combine(table, "gvm", interval="asymptotic"))
    assert results[0].parameters["b"].intervals[-1][1] == approx(slope + margin)
    assert_same(*results)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tested", [None, 1, "rows"])
@pytest.mark.parametrize("most_dense", [0, 1000])
def test_reduced_toys_have_the_same_statistics(monkeypatch, kind, tested, most_dense):
    monkeypatch.setattr(reduced_form, "MOST_DENSE", most_dense)
    monkeypatch.setattr(reduced_fits, "NEGLIGIBLE", 0)
    local, found = local_of(experiment(kind, 2, 0.25)), []
    for short_cut in True, False:
        take(monkeypatch, short_cut)
        drawn = toys_at(local, more=np.eye(2, 24)) if tested == "rows" else toys_at(local, tested)
        assert drawn.reduced == short_cut
        experiments = drawn.experiments(np.random.default_rng(0), 100, toys.UNTILTED, bool(tested))
        found.append(drawn.statistic(experiments))
    assert found[0] == approx(found[1], abs=0.01, rel=0.005)


def test_parts_that_stay_gaussian_do_not_move_the_threshold(monkeypatch):
    take(monkeypatch, True)
    local, means = local_of(experiment("own", 2, 0.2, 60)), []
    for negligible in reduced_fits.NEGLIGIBLE, 0:
        monkeypatch.setattr(reduced_fits, "NEGLIGIBLE", negligible)
        drawn = toys_at(local, 1)
        assert (len(drawn.reduced_held.held.parts) < 61) == (negligible > 0)
        means.append(drawn.draw(np.random.default_rng(0), 2000).statistic.mean())
    assert means[0] == approx(means[1], rel=WIDTH_NOISE)  # half of the noise that a threshold may have


@pytest.mark.parametrize(
    ("kind", "r", "stat"), [("shared", 1, 1), ("dense", 1, 1), ("own", 0.5, 0.1), ("own", 1, 0.1)]
)
def test_reduced_toys_lose_no_coverage_at_large_r(monkeypatch, kind, r, stat):
    model, found = Model(experiment(kind, 2, r, 12, stat=stat)), []
    likelihood = Likelihood(model, uncertain=True)
    local = Linearisation(likelihood, descend(likelihood, model.start[None]))
    for short_cut in True, False:
        take(monkeypatch, short_cut)
        found.append(toys_at(local, 1).draw(np.random.default_rng(0), 1000).statistic)
    for level in 0.683, 0.95:
        # The goal is 4 points at r = 1, and 2 at smaller r. Too little coverage must meet the stricter one.
        assert -0.02 < np.mean(found[1] < np.quantile(found[0], level)) - level < 0.04 * r


@pytest.mark.parametrize("kind", KINDS)
def test_shared_toys_are_each_quantitys_own(monkeypatch, kind):
    take(monkeypatch, True)
    local = local_of(experiment(kind, 3, 0.2))
    shared = shared_toys.SharedToys(toys_at(local).form, local.reported)
    for index in range(3):
        quick = shared.testing(index).draw(np.random.default_rng(0), 200)
        same = shared.toys.experiments(np.random.default_rng(0), 200, toys.UNTILTED, conditioned=True)
        own = toys_at(local, index)
        assert quick.control == approx(own.draw(np.random.default_rng(0), 200).control)
        assert quick.statistic == approx(own.statistic(same), abs=0.003, rel=0.001)


def test_toys_for_two_rows_have_two_degrees_of_freedom():
    drawn = toys_at(local_of(experiment("own", 4, 0.01)), more=np.eye(2, 24))
    assert stats.kstest(drawn.draw(np.random.default_rng(0), 1000).statistic, stats.chi2(2).cdf).pvalue > 0.01


@pytest.mark.parametrize("kind", ["shared", "groups"])
def test_condensed_rows_keep_every_product(kind):
    rng, table = np.random.default_rng(5), experiment(kind, 5, size=160)
    covariance = Model(table).covariance
    covariance = replace(covariance, own_rows=np.array([7]), own_variance=np.ones(1), own_parts=np.array([0]))
    vectors, scales = rng.normal(size=(4, 160)), 10 ** rng.uniform(-2, 2, (1, len(covariance.nu)))
    vars(covariance)["cost"] = np.inf  # whether or not it pays
    smaller, turned = condensed.condensed(covariance, vectors)
    assert len(smaller) == len(covariance.nu) + 5
    products = covariance.inverse(scales).solve(vectors[None])[0] @ vectors.T
    assert smaller.inverse(scales).solve(turned[None])[0] @ turned.T == approx(products)


def test_condensed_rows_give_the_same_result(monkeypatch):
    table = experiment("shared", 6, size=150)
    quick = combine(table, "gvm")
    monkeypatch.setattr(condensed, "FEW_ROWS", np.inf)
    general = combine(table, "gvm")
    assert quick.gof.dof == general.gof.dof == 147
    assert quick.gof.significance == approx(general.gof.significance, abs=0.06)
    assert quick.parameters["a"].plus == approx(general.parameters["a"].plus, rel=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_points_that_skip_the_search_have_no_rival(monkeypatch, seed):
    take(monkeypatch, False)
    table = experiment(KINDS[seed % 4], seed, 0.2, 9, seed // 4)
    quick = combine(table, "gvm", interval="asymptotic")
    monkeypatch.setattr(profile, "unrivalled", lambda _, points: np.zeros(len(points), dtype=bool))
    assert_same(quick, combine(table, "gvm", interval="asymptotic"))


def test_large_dense_block_is_calibrated_by_toys():
    rho = np.exp(-np.abs(np.subtract.outer(*[np.arange(300)] * 2)) / 4)
    values = np.linalg.cholesky(rho + np.eye(300)) @ np.random.default_rng(7).normal(size=300)
    table = Table.from_arrays(values, stat=1, sys=1, correlation={"sys": rho}, r=0.2)
    result = combine(table, "gvm")
    assert result.details["interval"] == "toys"
    assert result.details["width_noise"] < 0.012


@pytest.mark.skipif(not (EXTERNAL / "hera").exists(), reason="the HERA data are not part of the project")
def test_hera_at_full_size():
    result = combine(load(EXTERNAL / "hera" / "hera.yaml"), "gvm", r=0.3)
    assert result.gof.statistic == approx(1451.0, abs=0.1)
    assert result.parameters["pdf3"].value == approx(-2.879, abs=0.005)
    assert result.details["width_noise"] < 0.01


@pytest.mark.parametrize("scatter", [0.5, 2])
def test_bartlett_factor_of_a_dense_matrix_is_the_toys_mean(scatter):
    """Also where the fitted variance lies far from the quoted one, at which M was counted."""
    rho = np.exp(-((np.subtract.outer(*[np.arange(40)] * 2) / 4) ** 2))
    values = np.linalg.cholesky(scatter**2 * rho + np.eye(40)) @ np.random.default_rng(8).normal(size=40)
    drawn = toys_at(local_of(Table.from_arrays(values, stat=1, sys=1, correlation={"sys": rho}, r=0.1)), 0)
    draws = drawn.draw(np.random.default_rng(0), 20_000)
    # The terms of order r⁴ that Bartlett leaves out are about (M r²)².
    assert expected_statistic(drawn) == approx(draws.statistic.mean() / draws.control.mean(), abs=0.03)
