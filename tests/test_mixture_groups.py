"""Mixtures of whole groups against the explicit sum, and the toys that test a split."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pytest import approx
from running import EXTERNAL, INPUTS
from scipy import optimize, special, stats

import stavetool
from stavetool import InputError, Table, combine, with_model
from stavetool.table import Constraint


def groups_of(result):
    return sorted(component["groups"] for component in result.details["components"])


def linear_sets(seed, shared, sets=4, rows=6, size=2, offset=4.0):
    """A table of a linear theory whose first set is off, with its slopes, covariance and labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(sets).repeat(rows)
    slopes, shifts = rng.normal(size=(size, len(labels))), shared * rng.normal(size=(2, len(labels)))
    covariance = np.eye(len(labels)) + shifts.T @ shifts
    values = rng.multivariate_normal(offset * slopes[0] * (labels == 0), covariance)
    table = Table.from_arrays(
        values,
        stat=1.0,
        sys={"a": shifts[0], "b": shifts[1]} if shared else None,
        correlation={"a": 1, "b": 1} if shared else None,
        theory=0.0,
        slopes={f"p{index}": row for index, row in enumerate(slopes)},
        groups=[f"G{label}" for label in labels],
    )
    return table, slopes, covariance, labels


def constrained(table, error):
    return replace(
        table, parameters=tuple(replace(p, constraint=Constraint(0, error)) for p in table.parameters)
    )


@pytest.mark.parametrize(
    ("seed", "shared", "offset"), [(0, 0, 4), (1, 1, 4), (2, 1, 1), (3, 0, 1), (4, 3, 2)]
)
def test_the_likelihood_is_the_sum_over_assignments_at_its_maximum(seed, shared, offset):
    table, slopes, covariance, labels = linear_sets(seed, shared, offset=offset)
    normal, assignments = stats.multivariate_normal(cov=covariance), np.array(list(product((0, 1), repeat=4)))

    def log_likelihood(point):
        curves, weights = point[1:].reshape(2, -1) @ slopes, special.log_softmax([0, point[0]])
        residuals = table.values - curves[assignments[:, labels], np.arange(len(labels))]
        return special.logsumexp(normal.logpdf(residuals) + weights[assignments].sum(1))

    details = combine(table, "gmm", membership="group", components=2).to_dict()["details"]
    first, second = details["components"]
    values = [each["value"] for part in (first, second) for each in part["parameters"].values()]
    found = log_likelihood(np.array([np.log(second["weight"] / first["weight"]), *values]))
    assert details["criteria"][1]["log_likelihood"] == approx(found, abs=1e-6)
    starts = np.random.default_rng(seed).normal(0, 2, (4, 5))
    assert found > -min(optimize.minimize(lambda p: -log_likelihood(p), each).fun for each in starts) - 1e-4


def test_the_toy_pdfs_components_are_its_sets_each_with_its_own_fit():
    table = stavetool.load(INPUTS / "toy-pdf-tension.yaml")
    result = combine(table, "gmm")
    assert (result.details["membership"], groups_of(result)) == ("group", [["set-1"], ["set-2"]])
    for component in result.components:
        alone = combine(table.take(component.members), "chi2")
        for (name, estimate), error in zip(alone.parameters.items(), alone.standard_errors, strict=True):
            assert component.parameters[name].value == approx(estimate.value, abs=1e-3 * error)
            assert component.parameters[name].error == approx(error, rel=1e-3)
    assert "set-2 disagrees with set-1" in result.notes[0] or "set-1 disagrees with set-2" in result.notes[0]


def test_the_w_mass_prefers_single_measurements():
    table, gains = stavetool.load(INPUTS / "wmass.yaml"), {}
    for membership in ("measurement", "group"):
        one, two = combine(table, "gmm", membership=membership).to_dict()["details"]["criteria"][:2]
        gains[membership] = 2 * (two["log_likelihood"] - one["log_likelihood"])
    assert gains == approx({"measurement": 15.8, "group": 13.3}, abs=0.05)
    result = combine(table, "gmm")
    assert result.details["membership"] == "measurement"
    assert result.components[1].parameters["mu"].error == approx(0.0094, rel=0.02)  # CDF-II's own


@pytest.mark.parametrize("shared", [False, True])
def test_half_of_ten_large_sets_are_found_to_be_offset(shared):
    rng, labels = np.random.default_rng(0), np.arange(10).repeat(300)
    x = rng.uniform(0, 1, 3000)
    values = 1 + 2 * x + 0.8 * (labels % 2) + rng.standard_normal(3000)
    errors = {"sys": 0.2 * x, "correlation": {"sys": 1}} if shared else {}
    table = Table.from_arrays(values, x=x, stat=1.0, groups=[f"S{label}" for label in labels], **errors)
    result = combine(with_model(table, "a + b*x"), "gmm")
    assert groups_of(result) == [[f"S{label}" for label in range(first, 10, 2)] for first in (0, 1)]
    assert result.gof.p_value == result.details["split_p_value"] < 1e-20


def test_a_set_that_sees_one_combination_is_named_and_keeps_finite_errors():
    subjects = ["a", "a", "b", "b"] * 2 + ["a - b"] * 4
    values = np.array([1, 1, 2, 2] * 2 + [4] * 4) + np.tile([-0.5, 0.5, 0.2, -0.2], 3)
    table = Table.from_arrays(values, error=0.5, measures=subjects, groups="AAAABBBBDDDD")
    result = combine(table, "gmm", membership="group")
    assert groups_of(result) == [["A", "B"], ["D"]]
    a, b = result.components[1].parameters.values()
    # Its own a − b, and the a + b of the others.
    assert (a.value - b.value, a.value + b.value) == approx((4, 3), abs=1e-3)
    assert a.error == approx(np.hypot(0.25, 0.25 * 2**0.5) / 2, rel=1e-2)
    assert [row["free"] for row in result.details["criteria"].to_dict()][:2] == [2, 4]


@pytest.mark.parametrize("membership", ["group", "measurement"])
def test_a_constrained_parameter_counts_by_the_share_that_the_data_determine(membership):
    table, slopes, _, _ = linear_sets(5, 0, sets=2, rows=15, size=3, offset=30)
    table = replace(table, slopes=dict(table.slopes) | {"p2": 0.1 * slopes[2]})
    slopes[2] *= 0.1
    result = combine(constrained(table, 1.0), "gmm", membership=membership, components=2)

    def share(rows):
        information = np.linalg.eigvalsh(slopes[:, rows] @ slopes[:, rows].T)
        return (information / (1 + information)).sum()

    one, two = result.details["criteria"].to_dict()
    assert one["free"] == approx(share(slice(None)))
    # Rows that both curves pass through have a share in each.
    allowed = 1e-6 if membership == "group" else 0.1
    assert two["free"] == approx(1 + sum(share(each.members) for each in result.components), abs=allowed)
    assert two["aic"] == approx(2 * two["free"] - 2 * two["log_likelihood"])


def test_pulls_are_those_of_the_components_joint_fit():
    table, _, _, labels = linear_sets(6, 1, offset=10)
    result = combine(table, "gmm", membership="group", components=2)
    apart = {
        f"{name}_{side}": column * ((labels == 0) == side)
        for name, column in table.slopes.items()
        for side in (0, 1)
    }
    names = tuple(replace(table.parameters[0], name=name) for name in apart)
    joint = combine(replace(table, slopes=apart, parameters=names), "chi2")
    for name, nuisance in joint.nuisances.items():
        found = result.nuisances[name]
        assert (found.pull, found.constraint) == approx((nuisance.pull, nuisance.constraint), abs=1e-5)
        assert found.impacts["p0"] == approx(
            0.75 * nuisance.impacts["p0_0"] + 0.25 * nuisance.impacts["p0_1"], abs=1e-5
        )


def test_sets_that_disagree_are_named_also_where_the_criterion_keeps_one_component():
    values = np.tile([-1.0, 1.0], 500) + np.repeat([0, 0, 0, 0.3], 250)
    result = combine(
        Table.from_arrays(values, error=1.0, groups=np.repeat(list("ABCD"), 250).tolist()), "gmm"
    )
    assert result.details["k"] == 1 and result.details["split_p_value"] < 0.01
    assert result.notes[0].startswith("D disagrees with A, B and C.")


def test_more_components_than_groups_are_refused():
    with pytest.raises(InputError, match="3 groups support 3 components"):
        combine(stavetool.load(INPUTS / "wmass.yaml"), "gmm", membership="group", components=4)


def best_gains(values, errors):
    """2 Δ ln L of two components for each row of `values`, by plain EM from every pair of measurements."""
    first, second = np.triu_indices(len(errors), 1)
    means, weights = np.stack([values[:, first], values[:, second]])[..., None], np.full((2, 1, 1, 1), 0.5)
    for _ in range(60):
        terms = weights * np.exp(-(((values[:, None] - means) / errors) ** 2) / 2) + 1e-300
        shares = terms / terms.sum(0)
        weights = shares.mean(-1, keepdims=True)
        means = ((shares * values[:, None]) @ errors**-2 / (shares @ errors**-2))[..., None]
    centred = values - np.average(values, 1, errors**-2)[:, None]
    return 2 * np.log(terms.sum(0)).sum(-1).max(1) + ((centred / errors) ** 2).sum(1)


def test_the_split_p_value_is_the_share_of_toys_that_gain_as_much():
    errors, values = np.array([1, 1, 2, 0.5]), np.array([0, 0.3, -1, 2.4])
    toys = best_gains(errors * np.random.default_rng(0).standard_normal((8000, 4)), errors)
    expected = (toys >= best_gains(values[None], errors)).mean()
    found = combine(Table.from_arrays(values, error=errors), "gmm").details["split_p_value"]
    assert found == approx(expected, abs=3 * np.sqrt(expected * (1 / 8000 + 1 / 1000)))


def test_a_split_between_two_groups_has_the_chi2_tail_also_past_the_toys_reach():
    for sigmas, extrapolated in ((3, False), (12, True)):
        table = Table.from_arrays([0, 0, sigmas, sigmas], error=1.0, groups="AABB")
        details = combine(table, "gmm", membership="group").details
        assert details["split_p_value_extrapolated"] == extrapolated
        assert np.log(details["split_p_value"]) == approx(stats.chi2(1).logsf(sigmas**2), abs=0.5)


def test_consistent_sets_that_share_sources_get_small_p_values_at_their_rate():
    tables = (constrained(linear_sets(seed, 1, size=6, offset=0)[0], 1.0) for seed in range(60))
    rng, small = np.random.default_rng(0), 0
    for table in tables:  # the truth scatters about the constraints, as they say
        values = table.values + rng.standard_normal(6) @ np.array(list(table.slopes.values()))
        result = combine(replace(table, values=values), "gmm", membership="group", toys=100)
        small += result.details["split_p_value"] < 0.2
    assert stats.binomtest(small, 60, 0.2).pvalue > 0.003


@pytest.mark.skipif(not (EXTERNAL / "hera").exists(), reason="the HERA data are not at hand")
def test_a_tilted_hera_set_is_named():
    table = stavetool.load(EXTERNAL / "hera" / "hera.yaml")
    moved = 15 * table.slopes["pdf2"] * (np.array(table.groups) == "NCep_575")
    result = combine(replace(table, values=table.values + moved), "gmm", membership="group")
    assert "NCep_575" in result.details["components"][1]["groups"]
    assert "NCep_575" in result.notes[0].partition("disagree")[0]
