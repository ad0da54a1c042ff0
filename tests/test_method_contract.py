"""What every method promises, on whole inputs that mix all features. test_twin.py has the right answers."""

import os
from dataclasses import FrozenInstanceError, fields, is_dataclass

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st
from pytest import approx
from rewrites import included, moved, redeclared, response, side_by_side, split, substituted, with_rows
from strategies import (
    ASYMMETRY,
    FEATURES,
    SHAPES,
    TOTAL,
    add_source,
    correlations,
    documents,
    for_methods,
    table_of,
)

from stavetool import Table, analyse, combine

COUNTS = {"chi2": 10, "pdg": 6, "gvm": 5, "random": 5, "gmm": 3, "bayes": 2}  # the slower, the fewer
every_method = for_methods(**COUNTS)

PRECISION = 1e-3  # of an error
CHAINS = 0.08  # four times the noise on the difference of two ends, each known to 1.4% of the half-width
NONLINEAR = {"ratios", "x_error"}
LINEAR = tuple(shape for shape in SHAPES if shape != "curve")
plain_averages = documents(("average",), FEATURES - {"full", "r"}, scatter=6, most_sources=1)


def affordable_table(document, method):
    """A posterior of a curve with errors in x can take half a minute, so only longer runs include it."""
    table = table_of(document)
    dear = method == "bayes" and table.x_error is not None and "exp" in table.model
    assume(not dear or "STAVE_SEEDS" in os.environ)
    return table


def outcome(document, method, **options):
    """gvm's toys are slow, so they are drawn only where a test asks for them."""
    options = ({"interval": "asymptotic"} if method == "gvm" else {}) | options
    return combine(affordable_table(document, method), method, **options)


def figures(estimate, method, factor=1, offset=0):
    """The value and then the ends, taken back through a change of units."""
    ends = [estimate.value - estimate.minus, estimate.value + estimate.plus]
    if method not in ("gmm", "bayes"):  # whose regions are read off a grid or a histogram
        ends += np.ravel(estimate.intervals).tolist()
    return [(estimate.value - offset) / factor, *sorted((end - offset) / factor for end in ends)]


def check_estimate(found, expected, method, change=(1, 0)):
    allowed = (CHAINS if method == "bayes" else PRECISION) * expected.error
    assert np.isfinite(allowed)
    assert figures(found, method, *change) == approx(figures(expected, method), abs=allowed)


def check_same(found, expected, change=lambda name: (1, 0)):
    assert set(found.parameters) == set(expected.parameters)
    for name, estimate in expected.parameters.items():
        check_estimate(found.parameters[name], estimate, found.method, change(name))
    if found.method == expected.method != "bayes":
        assert found.gof.dof == expected.gof.dof
        assert found.gof.statistic == approx(expected.gof.statistic, abs=PRECISION, rel=PRECISION)


def check_equivalent(document, rewritten, method):
    check_same(outcome(rewritten, method), outcome(document, method))


def check_moved(document, method, scale=1, shift=0, **options):
    found, expected = (outcome(each, method, **options) for each in (moved(document, scale, shift), document))
    check_same(found, expected, lambda name: response(document, name, scale, shift))
    return found, expected


@every_method
def test_row_order(method, draw):
    document = draw(documents())
    check_equivalent(
        document, with_rows(document, draw(st.permutations(document["measurements"][::-1]))), method
    )


@every_method
def test_units(method, draw):
    check_moved(draw(documents()), method, scale=draw(st.sampled_from([3.0, 1e-7, 1e9])))


@every_method
def test_offset(method, draw):
    document = draw(documents(LINEAR, {"percentages", "ratios"}))
    check_moved(document, method, shift=draw(st.sampled_from([-40, 1e7])))


@every_method
def test_mirroring(method, draw):
    found, expected = check_moved(draw(documents(without={"percentages"})), method, scale=-1)
    allowed = CHAINS if method == "bayes" else PRECISION
    pulls = {name: -nuisance.pull for name, nuisance in found.nuisances.items()}
    assert pulls == approx({name: each.pull for name, each in expected.nuisances.items()}, abs=allowed)


ON_A_KINK = {
    "r": 0.5,
    "sources": {
        "alpha": {"correlation": "full", "r": 0.1},
        "lumi": {"correlation": 0.24, "common_scale": True},
    },
    "measurements": [
        {"value": value, "stat": stat, "sys": {"alpha": alpha, "lumi": lumi}}
        for value, stat, alpha, lumi in [
            (11.99, 0.679, {"plus": 1.1, "minus": 0.54}, {"plus": 0.785, "minus": 1.0}),
            (10.92, 0.477, 0.515, 0.785),
            (8.3, {"plus": 0.523, "minus": 0.431}, 0.532, 1.47),
            (9.99, {"plus": 0.85, "minus": 0.694}, 1.07, 0.376),
        ]
    ],
}


def check_mirrored_pulls(document, method):
    pulls, mirrored = (analyse(table_of(each), method).pulls for each in (document, moved(document, -1)))
    signs = [response(document, row.get("measures", ""), -1, 0)[0] for row in document["measurements"]]
    assert mirrored * signs == approx(pulls, abs=PRECISION, nan_ok=True)


@for_methods(chi2=15, random=4)
def test_mirroring_mirrors_the_rows_pulls(method, draw):
    check_mirrored_pulls(draw(documents(without={"percentages"})), method)


def test_mirroring_mirrors_the_pulls_of_a_minimum_on_a_kink():
    check_mirrored_pulls(ON_A_KINK, "chi2")


@for_methods(**dict.fromkeys(COUNTS, 4))
def test_default_options_in_extreme_units_and_in_any_order(method, draw):
    """gvm's toys too are the same ones, so they add no noise."""
    document = draw(plain_averages)
    scale, shift = draw(st.sampled_from([1e-150, 1e-7, 3.0, 1e150])), draw(st.sampled_from([0, -40, 1e7]))
    rewritten = moved(
        with_rows(document, draw(st.permutations(document["measurements"]))), scale, shift * scale
    )
    found, expected = (combine(table_of(each), method) for each in (rewritten, document))
    check_same(found, expected, lambda name: (scale, shift * scale))


@for_methods(gvm=4)
def test_toys_keep_to_their_noise_when_the_input_is_rewritten(method, draw):
    document = draw(documents(without={"percentages"}))
    rewritten = moved(with_rows(document, document["measurements"][::-1]), -3)
    found, expected = (combine(table_of(each), method) for each in (rewritten, document))
    noise = np.hypot(*(result.details.get("width_noise", 0) for result in (found, expected)))
    for name, estimate in expected.parameters.items():
        ends = figures(found.parameters[name], method, *response(document, name, -3, 0))
        assert ends == approx(figures(estimate, method), abs=(PRECISION + 4 * noise) * estimate.error)


@every_method
def test_exclusion_is_deletion(method, draw):
    document = draw(documents())
    rows = document["measurements"]
    outlier = draw(st.sampled_from(rows))
    outlier = outlier | {"name": "Z", "value": 2 * outlier["value"], "exclude": True}
    outlier["sys"] = {name: size for name, size in outlier["sys"].items() if not name.startswith("own")}
    check_equivalent(with_rows(document, included(document)), with_rows(document, [outlier, *rows]), method)


@for_methods(**{method: count for method, count in COUNTS.items() if method != "gmm"})
def test_unrelated_quantities_are_separate_files(method, draw):
    """Not for the mixture, whose groups may tie the quantities."""
    averages = {"p": draw(documents(("average",))), "q": moved(draw(documents(("average",))), 1000.0)}
    together = outcome(side_by_side(**averages), method)
    for name, document in averages.items():
        check_estimate(together.parameters[name], outcome(document, method).parameters["mu"], method)


@every_method
def test_a_source_split_in_two_is_the_whole(method, draw):
    """Two shared asymmetric effects can move apart, and two uncertain errors can be stretched apart."""
    document, correlation = (
        draw(documents(most_sources=1)),
        draw(correlations(FEATURES - {"within and between"})),
    )
    features = FEATURES - (set() if correlation == "none" else ASYMMETRY)
    add_source(
        draw, document, "whole", correlation, features - ({"r"} if method in ("gvm", "bayes") else set())
    )
    check_equivalent(document, split(document, "whole"), method)


@every_method
def test_continuity_in_the_correlation(method, draw):
    document = draw(documents(most_sources=1))
    limit, near = draw(st.sampled_from([("none", 1e-6), (0, 1e-6), ("full", 1 - 1e-9), (0.5, 0.5 + 1e-6)]))
    add_source(draw, document, "varied", limit, FEATURES - {"up and down", "signed"})
    check_equivalent(document, redeclared(document, "varied", correlation=near), method)


@for_methods(gvm=4)
def test_a_negligible_correlation_leaves_bartletts_factor(method, draw):
    document = draw(plain_averages)
    add_source(draw, document, "varied", 0, {"r"})
    weak = redeclared(document, "varied", correlation=1e-6)
    check_same(*(outcome(each, method, interval="bartlett") for each in (weak, document)))


@for_methods(gvm=8, bayes=2)
def test_continuity_in_r(method, draw):
    document = draw(documents(most_sources=1))
    r = draw(st.sampled_from([0, 0.3]))
    add_source(draw, document, "varied", draw(st.sampled_from(["full", "none", 0.5])), FEATURES)
    check_equivalent(*(redeclared(document, "varied", r=each) for each in (r, r + 1e-5)), method)


@for_methods(gvm=6, bayes=4, gmm=6)
def test_limits_give_chi2(method, draw):
    # A posterior's quantiles are the profile's ends only where the likelihood is Gaussian.
    gaussian = documents(
        LINEAR, {*ASYMMETRY, *NONLINEAR, "bounds", "percentages", "source_correlations", "r"}
    )
    document = draw(gaussian if method == "bayes" else documents(without={"source_correlations", "r"}))
    options = {"components": 1} if method == "gmm" else {"r": 1e-4}
    check_same(combine(table_of(document), method, **options), outcome(document, "chi2"))


@every_method
def test_a_relation_is_its_substitution(method, draw):
    document = draw(documents(("relation",)))
    rewritten = substituted(document, "s", f"{TOTAL} - p - q")
    del rewritten["relations"]
    check_equivalent(document, rewritten, method)


@every_method
def test_a_derived_quantity_is_a_reparametrisation(method, draw):
    """A flat prior, a mixture's mean and the PDG's δ depend on the parameters' form, if it is not linear."""
    document = draw(documents(("formulas",), {"derived", *["ratios"] * (method == "pdg")}))
    forms = [("p - q", "D + q"), *[("p/q", "D*q")] * (method not in ("bayes", "gmm", "pdg"))]
    formula, inverse = draw(st.sampled_from(forms))
    check_equivalent(document | {"derived": {"D": formula}}, substituted(document, "p", inverse), method)


@for_methods(**dict.fromkeys(COUNTS, 3))
def test_a_higher_level_contains_a_lower_one(method, draw):
    table = affordable_table(draw(plain_averages if method == "gvm" else documents()), method)
    narrow, wide = (combine(table, method, cl=cl).parameters for cl in (0.68, 0.95))
    for name, estimate in narrow.items():
        slack = 1e-9 * estimate.error  # both may stop at one bound
        for low, high in estimate.intervals:
            assert any(a <= low + slack and high - slack <= b for a, b in wide[name].intervals)
        assert wide[name].error > estimate.error


@for_methods(**dict.fromkeys(COUNTS, 1))
def test_the_same_seed_gives_the_same_numbers(method, draw):
    document = draw(documents())
    assert combine(table_of(document), method).to_dict() == combine(table_of(document), method).to_dict()


def arrays_in(item):
    if isinstance(item, np.ndarray):
        yield item
    elif is_dataclass(item):
        yield from arrays_in([getattr(item, field.name) for field in fields(item)])
    elif isinstance(item, list | tuple) or hasattr(item, "values"):
        for part in item if isinstance(item, list | tuple) else item.values():
            yield from arrays_in(part)


@for_methods(chi2=10)
def test_a_table_cannot_be_changed(method, draw):
    table = table_of(draw(documents()))
    for each in (table, table.included, table.with_r(0.1), analyse(table, method).table):
        with pytest.raises(ValueError, match="read-only"):
            each.values[:] += 10
        with pytest.raises(FrozenInstanceError):
            each.values = each.values + 10
        assert not any(array.flags.writeable for array in arrays_in(each))


@pytest.mark.parametrize("method", COUNTS)
def test_a_table_does_not_follow_the_arrays_that_it_was_made_from(method):
    values, errors = np.array([10.0, 11.0]), np.ones(2)
    table = Table.from_arrays(values, error=errors)
    values += 10
    errors *= 2
    assert combine(table, method).parameters["mu"].value == approx(10.5, abs=CHAINS * 0.5**0.5)
    assert table.errors()[0].tolist() == [1, 1]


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
