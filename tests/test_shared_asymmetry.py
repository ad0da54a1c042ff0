"""Asymmetric errors that measurements share, against the model with a nuisance parameter for each."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

from stavetool import Table, analyse, combine, with_model
from stavetool.table import Reference

VALUES = np.array([820.0, 838, 829])


def sides(minus, plus, count=3):
    return np.array([np.full(count, minus), np.full(count, plus)], dtype=float)


def sharing(values, stat, minus, plus, rho=1.0, **settings):
    return Table.from_arrays(
        values, stat=stat, sys=sides(minus, plus, len(values)), correlation={"sys": rho}, **settings
    )


@pytest.mark.parametrize("asymmetric", ["pdg", "linear-variance"])
@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm"])
@pytest.mark.parametrize(("minus", "plus"), [(30, 40), (40, 10), (0, 20)])
def test_a_common_shift_passes_to_the_average_unchanged(minus, plus, method, asymmetric):
    result = combine(sharing(VALUES, 10, minus, plus), method, asymmetric=asymmetric)
    estimate, stat = result.parameters["mu"], 10 / 3**0.5
    assert (estimate.value, result.gof.statistic) == approx((829, 1.62), abs=1e-2)
    assert (estimate.minus, estimate.plus) == approx(np.hypot([minus, plus], stat), rel=1e-3)


def test_the_details_of_a_common_shift():
    listings = {
        entry.key: entry.to_dict()
        for entry in analyse(sharing(VALUES, 6, 30, 40), "chi2", details=True).listings
    }
    assert [row["weight"] for row in listings["weights"]] == approx([1 / 3] * 3)
    assert listings["breakdown"][0]["stat"] == approx(6 / 3**0.5)
    assert listings["pairs"][0]["significance"] == approx(18 / 72**0.5)


def test_a_shared_normalisation_leaves_a_slope_alone():
    x = np.arange(20.0)
    y = 50 + 2 * x + np.random.default_rng(0).normal(0, 0.5, 20)
    result = combine(with_model(sharing(y, 0.5, 3, 3.6, x=x), "a + b*x"), "chi2")
    assert [result.parameters[name].value for name in "ba"] == approx(np.polyfit(x, y, 1))
    assert (result.parameters["a"].minus, result.parameters["a"].plus) == approx((3, 3.6), rel=0.01)


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "gmm", "random"])
def test_continuity_as_the_correlation_vanishes(method):
    apart, linked = (
        combine(sharing(VALUES + np.array([0, 150, 0]), 6, 30, 45, rho, r=0.2), method, interval="asymptotic")
        for rho in (0, 1e-7)
    )
    for figure in ("value", "minus", "plus"):
        assert getattr(linked.parameters["mu"], figure) == approx(
            getattr(apart.parameters["mu"], figure), abs=0.01
        )


@pytest.mark.parametrize("method", ["gvm", "bayes"])
def test_an_outlier_has_no_say_in_a_shared_shift(method):
    def centre(values):
        sources = {"own": 1, "shared": sides(2, 3, len(values))}
        table = Table.from_arrays(values, sys=sources, r=0.3, correlation={"shared": 1})
        return combine(table, method).parameters["mu"].value

    bulk = [9.5, 10, 10.5, 10.2, 9.8]
    assert centre([*bulk, 1e4]) == approx(centre(bulk), abs=0.15)


def miss(seed, varied):
    """In errors, how far the value and the interval lie from those with two explicit nuisance parameters."""
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 12)
    stat, minus = rng.uniform(0.2, 1, count), rng.uniform(0.3, 1.5, (2, count))
    plus = minus * rng.uniform(0.5, 2, (2, count if varied else 1))
    values = rng.normal(0, stat) + rng.normal(size=2) @ minus

    def profile(mu):
        def on_sides(rising):
            shifts = np.where(np.array(rising)[:, None], plus, -minus)
            design = np.vstack([shifts.T / stat[:, None], np.eye(2)])
            return optimize.nnls(design, np.append((mu - values) / stat, [0, 0]))[1] ** 2

        return min(map(on_sides, product((True, False), repeat=2)))

    # A kink can part two minima, so a grid chooses between them first.
    near = min(np.linspace(-6, 6, 1201), key=profile)
    best = optimize.minimize_scalar(profile, bounds=(near - 0.01, near + 0.01), options={"xatol": 1e-8})
    ends = [optimize.brentq(lambda mu: profile(mu) - best.fun - 1, best.x, far) for far in (-30, 30)]
    sources = {name: np.array([low, high]) for name, low, high in zip("ab", minus, plus, strict=True)}
    table = Table.from_arrays(values, stat=stat, sys=sources, correlation={"a": 1, "b": 1})
    estimate = combine(table, "chi2").parameters["mu"]
    return (
        np.abs(np.subtract((estimate.value, *estimate.intervals[0]), (best.x, *ends))).max() / estimate.error
    )


@pytest.mark.parametrize("varied", [False, True])
def test_two_shared_sources_match_explicit_nuisance_parameters(varied):
    assert max(miss(seed, varied) for seed in range(20)) < 1e-3


def test_pdg_keeps_its_inputs_when_shared_errors_cancel():
    table = Table.from_arrays([10, 10.4, 11], stat=0.05, sys=[1, 2, -1], correlation={"sys": 1})
    result = combine(table, "pdg")
    assert result.details["scale_factor"] == approx((result.gof.statistic / 2) ** 0.5)
    assert result.details["scale_factor"] > 2


@pytest.mark.parametrize(("value", "sigmas"), [(140, 1), (60, -2)])
def test_pdg_meets_a_reference_with_the_side_that_faces_it(value, sigmas):
    table = replace(Table.from_arrays([100], error=[[20], [40]]), reference=Reference("theory", value))
    assert analyse(table, "pdg").listings[0].rows[0][-1] == approx(sigmas, rel=1e-3)


def test_groups_with_their_own_shifts_combine_like_their_averages(table_from):
    values = np.random.default_rng(0).normal(0, 1.2, (5, 4)).round(2)
    rows = [
        f"  - {{value: {value}, stat: 1, group: g{group}, sys: {{s: {{plus: 0.9, minus: 0.4}}}}}}\n"
        for (group, _), value in np.ndenumerate(values)
    ]
    table = table_from("sources: {s: group}\nmeasurements:\n" + "".join(rows[::2] + rows[1::2]))

    def chi2(mu):
        distances = mu - values.mean(1)
        return (distances**2 / (0.25 + np.where(distances > 0, 0.9, 0.4) ** 2)).sum()

    best, result = optimize.minimize_scalar(chi2), combine(table, "chi2")
    assert result.parameters["mu"].value == approx(best.x, abs=1e-5)
    assert result.gof.statistic == approx(best.fun + 4 * values.var(1).sum())
