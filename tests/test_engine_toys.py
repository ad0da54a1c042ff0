"""The toys: their fits, their noise, and what the calibration achieves."""

from dataclasses import replace

import brute_force
import numpy as np
import pytest
from pytest import approx
from scipy import stats

from stavetool import Table, combine
from stavetool.calibration.toy_fits import ToyFitter
from stavetool.likelihood import distributions
from stavetool.likelihood.gamma_variance import GammaVariance
from stavetool.model.nuisances import decompose


def pseudo_data(rng, count, size, stat, r):
    """Values about 0 with a true systematic error of 1, and the systematic errors that would be quoted."""
    quoted = np.sqrt(rng.gamma(1 / (4 * r**2), 4 * r**2, (count, size)))
    return rng.normal(0, np.hypot(stat, 1), (count, size)), quoted


@pytest.mark.parametrize(
    ("size", "stat", "r"), [(2, 0, 1), (5, 0, 0.5), (5, 0.3, 1), (5, 1, 0.5), (20, 0, 1), (20, 0.1, 0.7)]
)
def test_toy_fits_are_global(size, stat, r):
    values, quoted = pseudo_data(np.random.default_rng(size), 300 if size < 10 else 100, size, stat, r)
    # The table's own errors span decades, as they do at large r, and must not mislead the choice of starts.
    table = Table.from_arrays(np.zeros(size), stat=stat, sys=quoted[0], r=r)
    parts, errors = GammaVariance(decompose(table).exact.covariance), table.errors()[0]
    fitter = ToyFitter(parts, 1 / errors[None] / size**0.5, weights=errors**2)
    with np.errstate(all="ignore"):
        found = fitter.fit(values / errors, parts.rest * (quoted / quoted[0]) ** 2, 0 * values)
    excess = []
    for y, sys, q in zip(values, quoted, found.q, strict=True):
        grid = np.append(y + np.hypot(stat, sys) * np.array([[-0.3], [0], [0.3]]), np.linspace(-3, 3, 60))
        excess.append(q - brute_force.gvm_terms(y - grid[:, None], stat + 0 * y, sys, r).sum(1).min())
    assert np.mean(np.array(excess) > 0.01) <= 0.01


@pytest.mark.parametrize(
    ("r", "cl"), [(0.3, 0.6827), (0.5, 0.95), (1, 0.6827), (0.5, 0.9973), (0.2, 0.9999994)]
)
def test_one_measurement_gives_students_t(r, cl):
    estimate = combine(Table.from_arrays([5], error=1, r=r), "gvm", cl=cl).parameters["mu"]
    assert estimate.error == approx(stats.t(1 / (2 * r**2)).isf((1 - cl) / 2), rel=0.025)


@pytest.mark.parametrize(("r", "distance"), [(0.2, 3), (0.3, 6), (0.5, 40), (1, 3000), (0.3, 40)])
def test_p_value_against_an_exact_input(r, distance):
    """Against a value with a negligible error, the distance follows Student's t."""
    result = combine(Table.from_arrays([0, distance], stat=[1e-6, 0], sys=[0, 1], r=r), "gvm")
    exact = stats.norm.isf(stats.t(1 / (2 * r**2)).sf(distance))
    assert result.gof.significance == approx(exact, abs=0.05 if exact < 3.5 else 0.12)


def test_noise_is_under_one_percent():
    table = Table.from_arrays([8, 9, 20, 11, 12], stat=0.5, sys=1, r=0.4)
    results = [combine(table, "gvm", seed=seed) for seed in range(16)]
    widths = np.array([result.parameters["mu"].plus for result in results])
    assert 0 < widths.std() / widths.mean() < 0.01
    assert 0 < np.std([result.gof.significance for result in results]) < 0.025


@pytest.mark.parametrize("cl", ["1sigma", "4sigma"])
def test_noise_vanishes_with_r(cl):
    table = Table.from_arrays([8, 9, 20, 11, 12], stat=1, sys=1, r=1e-4)
    gvm, chi2 = (combine(table, method, cl=cl) for method in ("gvm", "chi2"))
    assert gvm.parameters["mu"].plus == approx(chi2.parameters["mu"].plus, rel=1e-4)
    assert gvm.gof.significance == approx(chi2.gof.significance, abs=2e-3)


def test_p_value_beyond_the_toys_is_extrapolated_and_says_so():
    result = combine(Table.from_arrays([0, 1, 1e6], error=1, r=0.05), "gvm")
    assert result.gof.p_value > 0
    assert result.gof.significance > 30
    assert any("extrapolated" in note for note in result.notes)


@pytest.mark.parametrize(("r", "low", "high"), [(0.5, 0.64, 0.73), (1, 0.62, 0.74)])
def test_default_interval_covers(r, low, high):
    values, quoted = pseudo_data(np.random.default_rng(7), 700, 5, 0, r)
    covered = 0
    for seed, (y, sys) in enumerate(zip(values, quoted, strict=True)):
        result = combine(Table.from_arrays(y, sys=sys, r=r), "gvm", toys=200, seed=seed)
        covered += any(start <= 0 <= end for start, end in result.parameters["mu"].intervals)
    assert low < covered / len(values) < high


@pytest.mark.parametrize(
    ("size", "stat", "r", "common"), [(20, 0.3, 1, False), (150, 1, 0.6, False), (60, 1, 0.2, True)]
)
def test_calibration_where_stat_hides_many_uncertain_errors(size, stat, r, common):
    """Toys at the fitted variances give too many false alarms here, and intervals that are too narrow."""
    values, quoted = pseudo_data(np.random.default_rng(size), 250, size, stat, r)
    covered, p_values = 0, []
    for seed, (y, sys) in enumerate(zip(values, quoted, strict=True)):
        table = Table.from_arrays(y, stat=stat, sys=sys[0] if common else sys, r=r)
        sources = tuple(replace(s, common_scale=common and s.name == "sys") for s in table.sources)
        result = combine(replace(table, sources=sources), "gvm", toys=100, seed=seed)
        covered += any(start <= 0 <= end for start, end in result.parameters["mu"].intervals)
        p_values.append(result.gof.p_value)
    assert covered / len(values) == approx(0.683, abs=0.06)
    assert np.mean(np.array(p_values) < 0.05) < 0.085
    assert np.median(p_values) == approx(0.5, abs=0.15)


@pytest.mark.parametrize("dof", [1, 2, 3, 10, 101, 99_999])
@pytest.mark.parametrize("p", [0.999, 0.5, 1e-3, 1e-20, 1e-280])
def test_tails_agree_with_scipy(dof, p):
    statistic = stats.chi2(dof).isf(p)
    assert distributions.chi2_log_tail(statistic, dof) == approx(np.log(p), rel=1e-6, abs=1e-7)
    assert distributions.chi2_quantile(np.log(p), dof) == approx(statistic, rel=1e-5)
    assert distributions.goodness(statistic, dof).significance == approx(stats.norm.isf(p / 2), abs=1e-6)


def test_significance_goes_on_where_p_underflows():
    gof = distributions.goodness(1e8, 1)
    assert gof.p_value > 0
    assert gof.significance == approx(1e4)
