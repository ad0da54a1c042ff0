"""Pseudo-experiments follow the model: by their moments, and by how often χ² covers the truth."""

import numpy as np
import pytest
from pytest import approx
from running import ROOT
from scipy import stats

import stavetool
from stavetool.fit.minimiser import descend
from stavetool.fit.search import search
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model
from stavetool.studies.pseudo_data import PseudoData

EXPERIMENTS = ROOT / "tests" / "cases" / "experiments"
MANY = 100_000  # a mean or a covariance is then good to 0.3% or 0.5%


@pytest.fixture
def pseudo(table_from):
    def build(text, uncertain=False, asymmetric="pdg"):
        table = table_from(text)
        return PseudoData(table, asymmetric, uncertain, np.zeros(len(table)))

    return build


def misses(data):
    """Observed minus true, in the table's units."""
    sample = data.sample(np.random.default_rng(0), MANY)
    found = sample.misses[:, : len(data.table)] * data.model.errors
    assert data.table_of(sample, 7).values == approx(data.table.values + found[7])
    return found


def tables(data, count):
    sample = data.sample(np.random.default_rng(0), count)
    return [data.table_of(sample, experiment) for experiment in range(count)]


@pytest.mark.parametrize(("up", "down"), [(1.5, -0.5), (2.0, 1.0), (-1.0, 0.25)])
def test_a_shared_effect_is_one_number_with_its_own_sides(pseudo, up, down):
    first, second = misses(
        pseudo(f"""
sources: {{scale: full}}
measurements:
  - {{quantity: a, value: 1, stat: 1e-4, sys: {{scale: {{up: {up}, down: {down}}}}}}}
  - {{quantity: b, value: 2, stat: 1e-4, sys: {{scale: 1}}}}
""")
    ).T
    u = -second  # which moves each measurement back to the truth
    assert stats.kstest(u, "norm").pvalue > 1e-3
    assert -first == approx(np.where(u > 0, up * u, -down * u), abs=2e-3)


@pytest.mark.parametrize("rule", ["pdg", "linear-variance"])
def test_the_truth_lies_beyond_each_side_of_an_own_error_in_16_percent(pseudo, rule):
    (miss,) = misses(pseudo("measurements: [{value: 5, error: {plus: 2, minus: 1}}]", asymmetric=rule)).T
    assert [(-miss > 2).mean(), (miss > 1).mean(), (miss > 0).mean()] == approx(
        [0.1587, 0.1587, 0.5], abs=0.005
    )


def test_correlated_sources_and_percentages_of_the_true_value(pseudo):
    data = pseudo("""
sources: {one: full, other: full, norm: full}
source_correlations: [[one, other, -0.5]]
measurements:
  - {value: 8, stat: 1, sys: {one: 1, norm: 10%}}
  - {value: 12, stat: 1, sys: {other: 1, norm: 10%}}
""")
    assert data.truth == approx({"mu": 10})
    assert np.cov(misses(data).T) == approx(np.array([[3, 0.5], [0.5, 3]]), abs=0.05)


def test_bins_slopes_and_formulas_scatter_about_their_predictions(pseudo):
    binned = pseudo("model: a*x**2\nmeasurements: [{bin: [0, 3], value: 6, error: 1}]")
    linear = pseudo("measurements: [{theory: 1, slopes: {a: 2}, value: 5, error: 1}]")
    formula = pseudo("parameters: {a: {min: 0}}\nmeasurements: [{measures: a**2, value: 4, error: 1}]")
    for data, value in ((binned, 6), (linear, 5), (formula, 4)):
        assert data.truth == approx({"a": 2})
        assert (data.table.values + misses(data)).mean() == approx(value, abs=0.015)


def test_x_and_control_measurements_are_drawn_too(pseudo):
    data = pseudo(
        """
model: a + b*x
parameters: {b: {constraint: {value: 2, error: 0.5, r: 0.25}}}
measurements: [{x: 1, x_error: 0.3, value: 3, error: 1}, {x: 2, value: 7, error: 1}]
""",
        uncertain=True,
    )
    drawn = tables(data, 3000)
    x, controls = np.array([t.x for t in drawn]), [t.parameters[1].constraint for t in drawn]
    assert stats.kstest(x[:, 0], stats.norm(1, 0.3).cdf).pvalue > 1e-3 and (x[:, 1] == 2).all()
    assert stats.kstest([c.value for c in controls], stats.norm(data.truth["b"], 0.5).cdf).pvalue > 1e-3
    assert stats.kstest([8 * (c.error / 0.5) ** 2 for c in controls], stats.chi2(8).cdf).pvalue > 1e-3


def test_quoted_variances_scatter_part_by_part(pseudo):
    data = pseudo(
        """
sources:
  half: {correlation: 0.5, r: 0.25}
  pairs: {correlation: [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0.6], [0, 0, 0.6, 1]], r: 0.5}
  common: {correlation: none, common_scale: true, r: 0.25}
measurements:
"""
        + "  - {value: 0, stat: 1, sys: {half: 1, pairs: 1, common: 1}}\n" * 4,
        uncertain=True,
    )
    pairs = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0.6], [0, 0, 0.6, 1]])
    assert np.cov(misses(data).T) == approx(2.5 * np.eye(4) + 0.5 + pairs, abs=0.07)
    drawn = tables(data, 2000)

    def variances(name):
        return np.array([sum(s.up**2 for s in t.sources if s.name.startswith(name)) for t in drawn]).T

    # A part's quoted variance has a variance of 4r², and parts add by their shares.
    assert np.cov(variances("half")) == approx(0.25 * (0.25 + 0.25 * np.eye(4)), abs=0.02)
    assert np.cov(variances("common")) == approx(np.full((4, 4), 0.25), abs=0.04)
    shares = [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0.52, 0.36], [0, 0, 0.36, 0.52]]
    assert np.cov(variances("pairs")) == approx(np.array(shares), abs=0.2)
    assert (variances("stat") == 1).all()


@pytest.mark.parametrize(
    "text",
    [
        """
sources: {scale: full}
parameters: {mu: {constraint: {value: 10, error: 2}}}
measurements:
  - {value: 10, stat: {plus: 1.2, minus: 0.9}, sys: {scale: {up: 1.2, down: -0.8}}}
  - {value: 11, stat: 1, sys: {scale: {up: 0.5, down: -0.7}}}
""",
        """
model: 1 + b*x
measurements: [{x: 1, x_error: 0.2, value: 3, error: 0.1}, {x: 4, x_error: 0.3, value: 9.3, error: 0.2}]
""",
    ],
    ids=["asymmetric", "errors in x"],
)
def test_the_rise_in_chi2_at_the_truth_is_chi2_distributed(pseudo, text):
    data, rises = pseudo(text), []
    for table in tables(data, 200):
        fit = search(Likelihood(Model(table)))
        theta, nuisances = (
            fit.model.inward(data.model.outward(data.theta))[None],
            np.arange(fit.model.size) > 0,
        )
        rises.append(descend(fit.likelihood, theta, None, nuisances).q[0] - fit.q)
    assert stats.kstest(rises, stats.chi2(1).cdf).pvalue > 1e-3


@pytest.mark.parametrize("r", [0, 0.2])
def test_a_postfit_input_scatters_as_its_own_fit_says(r):
    table = stavetool.load(EXPERIMENTS / "postfit.yaml").with_r(r)
    data = PseudoData(table, "pdg", r > 0, np.zeros(2))
    drawn = tables(data, 1500)
    misses = np.array([each.values for each in drawn]) - data.truth["mu"]
    pulls = np.array([each.postfits[0].pulls for each in drawn])
    # Each experiment's error is its published one, whether or not the other is known.
    assert misses.var(0) == approx([0.205730, 0.136403], rel=0.12)
    constraints = np.array([each.postfits[0].covariance for each in drawn])
    if r:  # in units of a quoted prior that scatters by r, so does what the data know
        assert (np.linalg.inv(constraints)[:, 0, 0] - 1).std() == approx(
            2 * r * (np.linalg.inv(table.postfits[0].covariance)[0, 0] - 1), rel=0.12
        )
    else:  # pulls take up what the fit removes from the prior, and say nothing of the estimate's miss
        assert np.cov(pulls.T) == approx(np.eye(2) - constraints[0], abs=0.07)
        assert misses[:, 0] @ pulls / len(drawn) == approx([0, 0], abs=0.035)


@pytest.mark.parametrize(("name", "dof"), [("postfit", 1), ("normalised-rounded", 2)])
def test_the_chi2_of_postfit_inputs_and_normalised_spectra(name, dof):
    table = stavetool.load(EXPERIMENTS / f"{name}.yaml")
    fits = [search(Likelihood(Model(each))) for each in tables(PseudoData(table, "pdg", False, 0), 200)]
    assert {fit.model.dof for fit in fits} == {dof}
    assert stats.kstest([fit.q for fit in fits], stats.chi2(dof).cdf).pvalue > 1e-3


def test_a_normalised_spectrum_keeps_its_sum_even_with_a_bin_shifted():
    table = stavetool.load(EXPERIMENTS / "normalised-rounded.yaml")
    found = misses(PseudoData(table, "pdg", False, np.eye(6)[0]))
    assert np.abs(found.reshape(-1, 3).sum(1)).max() < 1e-4  # the matrix has four digits, the errors are 0.01
    assert found.var(0)[:3] == approx([5.282e-05, 6.191e-05, 4.628e-05], rel=0.02)
