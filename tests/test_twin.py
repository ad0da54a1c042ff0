"""The twin against known answers, and then every method against the twin."""

import numpy as np
import pytest
from hypothesis import reject
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from strategies import ASYMMETRY, documents, for_methods, table_of
from twin import Twin, Unsettled
from twin_integrals import joint_covariance, posterior_quantiles, reml_tau, row_pulls

from stavetool import analyse, combine

PRECISION = 1e-3  # of an error, in a profile's best value and its ends
CHAINS = 0.08  # four times the 2% of the half-width to which the chains know an end
LEVELS = stats.norm.cdf([-1, 0, 1])
LINEAR = ("average", "quantities", "line", "theory")
NOT_GAUSSIAN = {*ASYMMETRY, "bounds", "x_error", "ratios"}


def sides(plus, minus):
    return {"plus": plus, "minus": minus}


def rows(values, **keys):
    return [{"value": value, **keys} for value in values]


YORK = [  # Pearson's points with York's weights: York et al., Am. J. Phys. 72 (2004) 367
    [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4],
    [1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1],
    [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5],
    [1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500],
]
# A document, and the value, lower error and upper error of one of its quantities.
KNOWN = {
    "shared errors add in quadrature on each side": (
        {
            "sources": {"a": "full", "b": "full"},
            "measurements": rows([10, 10.2, 9.8], stat=0.3, sys={"a": sides(2, 1), "b": sides(2, 1)}),
        },
        ("mu", 10, 2.03**0.5, 8.03**0.5),
    ),
    "a lone measurement keeps its sides": (
        {
            "sources": {"l": "full"},
            "measurements": [
                *rows([10], quantity="p", stat=0.1, sys={"l": sides(1.5, 1)}),
                *rows([5], quantity="q", stat=0.1, sys={"l": sides(-1.5, 1)}),
            ],
        },
        ("q", 5, 2.26**0.5, 1.01**0.5),
    ),
    "two shifts of one sign widen one side": (
        {"sources": {"l": "full"}, "measurements": rows([1], stat=0.3, sys={"l": {"up": 0.1, "down": 0.4}})},
        ("mu", 1, 0.3, 0.5),
    ),
    "correlated sources": (
        {
            "sources": {"a": "full", "b": "full"},
            "source_correlations": [["a", "b", 0.5]],
            "measurements": rows([1], stat=1, sys={"a": 1, "b": 1}),
        },
        ("mu", 1, 2, 2),
    ),
    "Fieller's interval of a ratio": (
        {
            "derived": {"R": "a/b"},
            "measurements": rows([10], quantity="a", error=1) + rows([2], quantity="b", error=0.5),
        },
        ("R", 5, (28.75**0.5 - 1.25) / 3.75, (28.75**0.5 + 1.25) / 3.75),
    ),
    "a relation shares out the excess": (
        {
            "relations": ["a + b = 10"],
            "measurements": rows([4], quantity="a", error=1) + rows([8], quantity="b", error=1),
        },
        ("a", 3, 0.5**0.5, 0.5**0.5),
    ),
    "the mean over a bin": (
        {"model": "a*x**2", "measurements": rows([6], bin=[0, 3], error=3)},
        ("a", 2, 1, 1),
    ),
    "percentages of the fitted value": (
        {"measurements": rows([8, 12], sys="10%")},
        ("mu", 10, 0.5**0.5, 0.5**0.5),
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_the_twin_gives_exact_answers(case):
    document, (name, value, minus, plus) = KNOWN[case]
    twin = Twin(document)
    found = twin.values[name], -twin.end(name, -minus), twin.end(name, plus)
    assert found == approx((value, minus, plus), rel=1e-4)


def test_the_twin_gives_yorks_line():
    points = [
        {"x": x, "x_error": wx**-0.5, "value": y, "error": wy**-0.5}
        for x, wx, y, wy in zip(*YORK, strict=True)
    ]
    twin = Twin({"model": "a + b*x", "measurements": points})
    assert twin.values == approx({"a": 5.4799, "b": -0.4805}, abs=1e-4)
    assert twin.minimum == approx(11.866, abs=1e-3)


def test_the_twin_gives_students_t_for_one_uncertain_error():
    document = {"r": 0.25, "measurements": rows([0], error=1)}
    assert Twin(document, uncertain=True).profile("mu", 3) == approx(9 * np.log1p(9 / 8))
    assert posterior_quantiles(document, LEVELS) == approx(stats.t(8).ppf(LEVELS), abs=1e-3)


def test_the_twin_integrates_over_a_shared_asymmetric_error():
    """Half of the posterior lies on each side, as half of the nuisance parameter does."""
    document = {"sources": {"l": "full"}, "measurements": rows([0], stat=0.1, sys={"l": sides(2, 1)})}
    draws = np.random.default_rng(0).normal(size=(2, 1_000_000))
    truths = 0.1 * draws[0] + np.where(draws[1] > 0, 2, 1) * draws[1]
    assert posterior_quantiles(document, LEVELS) == approx(np.quantile(truths, LEVELS), abs=0.01)


def twin_of(document, **settings):
    try:
        return Twin(document, **settings)
    except Unsettled:
        reject()


def check_values(result, twin):
    assert set(result.parameters) == set(twin.values)
    for name, estimate in result.parameters.items():
        if abs(estimate.value - twin.values[name]) > PRECISION * estimate.error:
            assert twin.profile(name, estimate.value) <= twin.minimum + PRECISION**2, (name, twin.values)


def check_ends(result, twin, rise):
    for name, estimate in result.parameters.items():
        limits = twin.described.get(name, {})
        bounds = [limits[side] for side in ("min", "max") if side in limits]
        for end in np.ravel(estimate.intervals):
            found, wanted = twin.profile(name, end) - twin.minimum, rise(name)
            if any(abs(end - bound) < 1e-6 * estimate.error for bound in bounds):
                assert found <= wanted * (1 + 2 * PRECISION), (name, end)
            else:  # on a parabola, an end that is off by δ changes the rise by the share 2δ/(its distance)
                allowed = 2 * PRECISION * max(1, estimate.error / abs(end - estimate.value))
                assert found == approx(wanted, rel=allowed), (name, end)


def against_twin(document, check, **settings):
    """The twin can miss a minimum too, so it searches harder before a difference counts."""
    try:
        check(twin_of(document, **settings))
    except AssertionError:
        check(twin_of(document, effort=8, **settings))


@for_methods(chi2=30, gvm=14, gmm=3)
def test_minimum_pulls_and_interval_are_the_twins(method, draw):
    document, sigmas = draw(documents()), draw(st.sampled_from([1, 2]))
    # The mixture's own interval is a standard deviation, but with one component it is chi2's.
    result = combine(table_of(document), method, interval="asymptotic", components=1, cl=f"{sigmas}sigma")

    def check(twin):
        assert result.gof.dof == twin.dof
        assert result.gof.statistic == approx(twin.minimum, abs=PRECISION, rel=PRECISION)
        check_values(result, twin)
        check_ends(result, twin, lambda name: sigmas**2)
        if method != "gmm":
            pulls = {name: result.nuisances[name].pull for name in twin.pulls}
            assert pulls == approx(twin.pulls, abs=2 * PRECISION)  # the twin has its share of the difference

    against_twin(document, check, uncertain=method == "gvm")


@for_methods(chi2=15)
def test_row_pulls_constraints_and_impacts_are_the_twins(method, draw):
    document = draw(documents(LINEAR, {*NOT_GAUSSIAN, "derived"}))
    analysis, twin = analyse(table_of(document), method), twin_of(document)
    included = np.array([not row.get("exclude") for row in document["measurements"]])
    tested = [twin.formulas.count(text) > 1 or text not in ("p", "q") for text in twin.formulas]
    tested = np.array(tested[: len(twin.rows)])  # a quantity's only measurement has no pull
    with np.errstate(all="ignore"):
        assert analysis.pulls[included][tested] == approx(row_pulls(twin)[tested], abs=PRECISION)
    covariance = joint_covariance(twin)
    for name in twin.pulls:
        found, k = analysis.results[method].nuisances[name], len(twin.names) + twin.effects.index(name)
        assert found.constraint == approx(covariance[k, k] ** 0.5, abs=PRECISION)
        for i, parameter in enumerate(twin.names):
            assert found.impacts[parameter] == approx(
                covariance[i, k], abs=PRECISION * covariance[i, i] ** 0.5
            )


@for_methods(pdg=12)
def test_pdg_scales_the_twins_interval(method, draw):
    document = draw(documents(("average", "line", "theory"), {*ASYMMETRY, "x_error"}))
    result = combine(table_of(document), method)

    def check(twin):
        check_values(result, twin)
        check_ends(result, twin, lambda name: result.details["scale_factor"] ** 2)
        if "model" in document:
            assert result.details["scale_factor"] ** 2 == approx(
                max(1, twin.minimum / twin.dof), rel=PRECISION
            )

    against_twin(document, check)


def row_taus(document, tau):
    """`details["tau"]` is one number, or one for each quantity or formula that rows measure."""
    if not isinstance(tau, dict):
        return tau
    included = [row for row in document["measurements"] if not row.get("exclude")]
    return [tau[row.get("quantity") or row["measures"]] for row in included]


@for_methods(random=14)
def test_random_effects_profile_the_twin_with_tau(method, draw):
    document = draw(documents())
    result = combine(table_of(document), method, interval="asymptotic")

    def check(twin):
        check_values(result, twin)
        check_ends(result, twin, lambda name: 1)

    against_twin(document, check, tau=row_taus(document, result.details["tau"]))


@for_methods(random=8)
def test_tau_and_students_t_are_the_twins(method, draw):
    document = draw(documents(("average", "line", "theory"), {*NOT_GAUSSIAN, "percentages"}))
    result, tau = combine(table_of(document), method), reml_tau(twin_of(document))
    assert result.details["tau"] ** 2 == approx(tau**2, rel=PRECISION, abs=PRECISION)
    twin = twin_of(document, tau=tau)
    rise = max(1, stats.t(twin.dof).ppf(LEVELS[2]) ** 2 * twin.minimum / twin.dof)
    check_ends(result, twin, lambda name: rise)


@for_methods(bayes=6)
def test_the_posterior_is_the_twins(method, draw):
    # The grid takes two independent shared effects, and a row's errors either uncertain or asymmetric.
    without = {"percentages", "source_correlations", "group", "within and between", "rho", "none"}
    without.add(draw(st.sampled_from(["asymmetric stat and sys", "r"])))
    document = draw(documents(("average",), without))
    mu = combine(table_of(document), method).parameters["mu"]
    found = mu.value - mu.minus, mu.value, mu.value + mu.plus
    assert found == approx(posterior_quantiles(document, LEVELS), abs=CHAINS * mu.error)
