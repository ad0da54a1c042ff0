"""What every combiner promises, on seeded random tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from stavetool import Table, combine

METHODS = ["chi2", "pdg", "gvm", "gmm", "random", "bayes"]
every_method = pytest.mark.parametrize("method", METHODS)
seeds = st.integers(0, 2**32)
few = settings(max_examples=8)


def columns(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 7)
    stat, own, shared = rng.uniform(0.3, 1.5, (3, count))
    return rng.normal(0, 3, count), stat, own, shared * rng.integers(2)


def table(values, stat, own, shared, r=0.25, rho=1.0):
    return Table.from_arrays(
        values, stat=stat, sys={"own": own, "shared": shared}, r=r, correlation={"shared": rho}
    )


def figures(table, method, **options):
    mu = combine(table, method, **options).parameters["mu"]
    return np.array([mu.value, mu.value - mu.minus, mu.value + mu.plus])


def same(found, expected, method, allowed=1e-3):
    """To a share of the interval's width. Markov chains keep their noise."""
    return found == approx(expected, abs=(0.04 if method == "bayes" else allowed) * np.ptp(expected))


@every_method
@few
@given(seeds, st.sampled_from([1e-150, 1e-7, 3.0, 1e150]), st.sampled_from([0, -40, 1e7]))
def test_shifting_and_rescaling(method, seed, scale, shift):
    values, *errors = columns(seed)
    moved = table((values + shift) * scale, *(error * scale for error in errors))
    assert same(figures(moved, method) / scale - shift, figures(table(values, *errors), method), method)


@every_method
@few
@given(seeds)
def test_reordering(method, seed):
    given = columns(seed)
    order = np.random.default_rng(seed).permutation(len(given[0]))
    assert same(
        figures(table(*(column[order] for column in given)), method), figures(table(*given), method), method
    )


@every_method
@few
@given(seeds)
def test_a_higher_level_contains_a_lower_one(method, seed):
    narrow, wide = (combine(table(*columns(seed)), method, cl=cl).parameters["mu"] for cl in (0.68, 0.95))
    assert all(any(a <= low and high <= b for a, b in wide.intervals) for low, high in narrow.intervals)
    assert wide.error > narrow.error


@pytest.mark.parametrize(
    ("method", "options"), [("gvm", {"r": 1e-4}), ("bayes", {"r": 1e-4}), ("gmm", {"components": 1})]
)
@few
@given(seeds)
def test_limits_give_chi2(method, options, seed):
    given = table(*columns(seed))
    assert same(figures(given, method, **options), figures(given, "chi2"), method)


@every_method
@few
@given(seeds)
def test_a_negligible_correlation_changes_nothing(method, seed):
    values, stat, own, _ = columns(seed)
    weak, none = (
        figures(table(values, stat, 0 * own, own, rho=rho), method, interval="bartlett") for rho in (1e-6, 0)
    )
    assert same(weak, none, method)


@every_method
def test_the_same_seed_gives_the_same_numbers(method):
    assert combine(table(*columns(1)), method).to_dict() == combine(table(*columns(1)), method).to_dict()


@pytest.mark.parametrize(
    ("method", "rows"),
    [
        ("gmm", "10.028 .23 8.8, 13.527 .57 13.4, 9.581 .2 8.4, 9.773 .1 10.6, 9.933 .18 12.8"),
        (
            "gvm",
            "18.733 .27 9.6, 10.53 .48 1.9, 6.288 .12 10.8, 18.117 .2 5.1, 9.062 .33 12.8, 18.565 .12 9.4, "
            "9.451 .37 2.8, 19.058 .22 2.2",
        ),
    ],
)
def test_percentages_settle_where_each_of_two_solutions_favours_the_other(table_from, method, rows):
    lines = [
        "  - {{value: {}, stat: {}, sys: {{norm: {}%}}}}\n".format(*row.split()) for row in rows.split(", ")
    ]
    text = "sources: {norm: {correlation: 0.6, r: 0.3}}\nmeasurements:\n" + "".join(lines)
    result = combine(table_from(text), method, interval="asymptotic")
    # Both solutions are shown: as a runner-up, or as a second piece.
    assert "runner_up" in result.details or len(result.parameters["mu"].intervals) == 2
