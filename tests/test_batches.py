"""A batch of pseudo-experiments gives what each method gives for them one at a time."""

import numpy as np
import pytest
from hypothesis import assume
from pytest import approx
from running import INPUTS
from strategies import ASYMMETRY, documents, for_methods, table_of

import stavetool
from stavetool.combiners import Workspace, run
from stavetool.errors import StaveError
from stavetool.options import Options
from stavetool.studies import toy_study
from stavetool.studies.batches import Batch, batched_methods
from stavetool.studies.pseudo_data import PseudoData
from stavetool.studies.single_population import largest_gain

ASYMPTOTIC = Options(interval="asymptotic")
NOT_GAUSSIAN = ASYMMETRY | {"x_error", "percentages"}
ENDS = 1e-3  # in errors: ten times the precision to which the end of an interval is sought


def pseudo(table):
    return PseudoData(table, "pdg", any(source.r.any() for source in table.sources), np.zeros(len(table)))


def compare(data, method, options, count):
    """Returns the share of the experiments that the batch has settled."""
    sample = data.sample(np.random.default_rng(0), count)
    found = Batch(data, sample, options).outcomes(method)
    for experiment in np.flatnonzero(found.settled):
        result = run(Workspace(data.table_of(sample, experiment), options), method)
        assert not result.components
        assert result.gof.p_value == (
            approx(found.p_values[experiment], abs=1e-4) if data.model.dof else None
        )
        for index, name in enumerate(data.truth):
            estimate, ours = result.parameters[name], found.ends[experiment, index]
            assert [estimate.value, *np.ravel(estimate.intervals)] == approx(
                [found.values[experiment, index], *ours], abs=ENDS * data.errors[index]
            )
    return found.settled.mean()


@for_methods(chi2=10, pdg=8, gvm=10, gmm=4)
def test_generated_inputs(method, draw):
    shapes = {"gmm": {"shapes": ["average"], "most_sources": 0}}.get(method, {})
    try:
        data = pseudo(table_of(draw(documents(without=NOT_GAUSSIAN, **shapes))).included)
    except StaveError:
        assume(False)
    assume(method in batched_methods(data, ASYMPTOTIC))
    compare(data, method, ASYMPTOTIC, 4)


@pytest.mark.parametrize(
    ("name", "methods", "settings"),
    [
        ("wmass", "chi2,pdg,gvm,gmm", {"cl": 0.95, "tolerance": 2}),
        ("wmass", "gvm,gmm", {"r": 0.7, "criterion": "aic"}),
        ("groups", "chi2,pdg,gvm", {}),
        ("toy-pdf-consistent", "chi2,pdg", {}),
    ],
)
def test_both_paths_give_the_same_tallies(monkeypatch, name, methods, settings):
    options = Options(interval="asymptotic", toys=30, **settings)
    table, methods = stavetool.load(INPUTS / f"{name}.yaml"), methods.split(",")
    assert batched_methods(pseudo(options.apply(table)), options) >= set(methods)
    together = toy_study.toy_study(table, methods, options)
    monkeypatch.setattr(toy_study, "batched_methods", lambda data, options: set())
    alone = toy_study.toy_study(table, methods, options)
    assert together.records("p_values") == alone.records("p_values")
    for ours, theirs in zip(together.records("toys"), alone.records("toys"), strict=True):
        assert ours == approx(theirs, abs=ENDS * theirs["width"])


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm"])
def test_a_batch_settles_most_experiments_of_a_plain_average(method):
    assert compare(pseudo(stavetool.load(INPUTS / "five.yaml")), method, ASYMPTOTIC, 20) > 0.8


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm"])
def test_an_average_near_its_bound(table_from, method):
    rows = "measurements: [{value: 0.5, stat: 1, sys: 1}, {value: 1, error: 1}, {value: 2, error: 2}]"
    data = pseudo(table_from(f"r: 0.2\nparameters: {{mu: {{min: 0}}}}\n{rows}"))
    assert method in batched_methods(data, ASYMPTOTIC) and compare(data, method, ASYMPTOTIC, 25) > 0.2


def test_a_large_r_can_hide_a_second_minimum_among_shared_errors():
    assert compare(pseudo(stavetool.load(INPUTS / "groups.yaml").with_r(1)), "gvm", ASYMPTOTIC, 120) < 0.5


@pytest.mark.parametrize(
    "text",
    [
        "parameters: {a: {min: -5, max: 5}}\nmeasurements: [{measures: a**2, value: 4, error: 0.1}]",
        "derived: {R: a/b}\nmeasurements: [{quantity: a, value: 9(1)}, {quantity: b, value: 2(1)}]",
        "sources: {norm: full}\nmeasurements: [{value: 9, stat: 1, sys: {norm: 10%}}, {value: 8, stat: 1}]",
    ],
    ids=["two solutions", "a pole", "a percentage"],
)
def test_what_one_local_fit_would_get_wrong_goes_one_at_a_time(table_from, text):
    assert not batched_methods(pseudo(table_from(text)), ASYMPTOTIC)


def test_shared_toys_calibrate_as_each_experiments_own_would():
    data = pseudo(stavetool.load(INPUTS / "wmass.yaml"))
    sample, options = data.sample(np.random.default_rng(0), 100), Options(toys=400)
    found = Batch(data, sample, options).outcomes("gvm")
    chosen = np.flatnonzero(found.settled)[::6]
    alone = [run(Workspace(data.table_of(sample, each), Options()), "gvm") for each in chosen]
    ratios = np.ptp(found.ends[chosen, 0], axis=1) / [2 * each.parameters["mu"].error for each in alone]
    # The uncalibrated interval is 7% shorter, and its p-values are lower by up to 0.05.
    assert len(chosen) > 12 and ratios.mean() == approx(1, abs=0.02)
    assert found.p_values[chosen] == approx([each.gof.p_value for each in alone], abs=0.02)


def test_no_mixture_gains_more_than_the_bound():
    rng = np.random.default_rng(0)
    errors = np.exp(rng.normal(size=(40, 1, 5)))
    values = rng.normal(size=errors.shape) * errors * 1.5
    means, shares = values.mT.copy(), np.full((40, 5, 1), 0.2)
    for _ in range(300):  # EM with a component on each measurement
        terms = shares * np.exp(-0.5 * ((values - means) / errors) ** 2)
        members = terms / terms.sum(1, keepdims=True) + 1e-200
        shares = members.mean(2, keepdims=True)
        means = np.average(values + 0 * members, 2, members / errors**2, keepdims=True)
    single = np.average(values, 2, errors**-2, keepdims=True)
    gains = 2 * np.log(terms.sum(1)).sum(1) + (((values - single) / errors) ** 2).sum((1, 2))
    bounds = largest_gain(values[:, 0], errors[:, 0] ** -2, 0)
    assert (bounds >= gains).all() and np.median(bounds - gains) < 0.3
