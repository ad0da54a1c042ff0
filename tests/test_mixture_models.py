"""The mixture on every kind of model, against fits of each component's members."""

import pickle

import numpy as np
import pytest
from pytest import approx

from stavetool import Table, combine, combiners, with_model
from stavetool.options import Options

NOISE = np.random.default_rng(0).standard_normal(24)


def check_members_alone(table, result, errors=2e-2):
    assert len(result.components) == 2
    for component in result.components:
        alone = combine(table.take(component.members), "chi2")
        for (name, estimate), error in zip(alone.parameters.items(), alone.standard_errors, strict=True):
            assert component.parameters[name].value == approx(estimate.value, abs=1e-2 * error)
            assert component.parameters[name].error == approx(error, rel=errors)


@pytest.mark.parametrize("relation", ["a + b = 1.4", "a*a + b*b = 1"])
def test_components_meet_relations_and_report_derived_quantities(table_from, relation):
    rows = zip("aabbaabb", [0.6, 0.61, 0.8, 0.79, 0.8, 0.81, 0.6, 0.59], strict=True)
    lines = "".join(f"  - {{quantity: {name}, value: {value} ± 0.01}}\n" for name, value in rows)
    table = table_from(f"derived: {{R: a/b}}\nrelations: [{relation}]\nmeasurements:\n{lines}")
    result = combine(table, "gmm")
    check_members_alone(table, result)
    ratio = result.parameters["R"]
    assert ratio.derived and len(ratio.intervals) == 2
    assert ratio.value == approx(sum(c.weight * c.parameters["R"].value for c in result.components))
    assert result.standard_errors == approx([estimate.error for estimate in result.parameters.values()])
    assert result.correlation[0, 1:] == approx([-1, 1], abs=0.01)
    assert result.gof.dof == 6


@pytest.mark.parametrize("membership", ["measurement", "group"])
@pytest.mark.parametrize("kind", ["bins", "x errors"])
def test_curves_with_bins_or_errors_in_x(kind, membership):
    x = np.tile(np.arange(12.0), 2)
    y = np.repeat([10, 30], 12) * np.exp(-x / 8) + 0.1 * NOISE
    place = {"bins": np.column_stack([x - 0.5, x + 0.5])} if kind == "bins" else {"x": x, "x_error": 0.05}
    table = with_model(Table.from_arrays(y, error=0.1, groups="A" * 12 + "B" * 12, **place), "a*exp(-x/t)")
    check_members_alone(table, combine(table, "gmm", membership=membership))


def test_a_python_function_is_called_sparingly():
    calls, x = [], np.tile(np.arange(12.0), 2)

    def decay(x, a, t):
        calls.append(1)
        return a * np.exp(-x / t)

    y = np.repeat([10, 30], 12) * np.exp(-x / np.repeat([8, 12], 12)) + 0.1 * NOISE
    table = with_model(Table.from_arrays(y, x=x, error=0.1), decay)
    combine(table, "chi2")
    for_chi2 = len(calls)
    result = combine(table, "gmm")
    assert len(calls) - 2 * for_chi2 < 2000
    check_members_alone(table, result)


def angles(table_from, *degrees):
    lines = [
        f"  - {{measures: {name}(2*g*pi/180), value: {getattr(np, name)(np.radians(2 * each)):.4f} ± 0.05, "
        f"group: G{index}}}\n"
        for index, each in enumerate(degrees)
        for name in ("cos", "sin")
    ]
    return table_from("parameters: {g: {start: 60, min: 0, max: 360}}\nmeasurements:\n" + "".join(lines))


def test_equal_solutions_are_pieces_and_not_populations(table_from):
    assert combine(angles(table_from, 60, 61, 59), "gmm").details["k"] == 1
    result = combine(angles(table_from, 60, 60, 80, 80), "gmm")
    assert sorted(each.parameters["g"].value for each in result.components) == approx([60, 80], abs=0.01)
    assert np.mean(result.parameters["g"].intervals, axis=1) == approx([60, 80, 240, 260], abs=0.05)


def test_unrelated_quantities_are_separate_files():
    sets = {"p": [1, 1.1, 3, 3.1, 0.9], "q": [5, 5.1, 4.9, 5.05], "s": [7, 9, 9.1]}
    quantities = [name for name, values in sets.items() for _ in values]
    result = combine(
        Table.from_arrays(np.concatenate(list(sets.values())), error=0.1, quantities=quantities), "gmm"
    )
    for name, values in sets.items():
        alone, found = (
            combine(Table.from_arrays(values, error=0.1), "gmm").parameters["mu"],
            result.parameters[name],
        )
        assert [found.value, found.plus, *np.ravel(found.intervals)] == approx(
            [alone.value, alone.plus, *np.ravel(alone.intervals)]
        )
    assert result.correlation == approx(np.eye(3), abs=1e-9)
    assert [each.weight for each in result.components] == approx([6 / 15, 4 / 15, 3 / 15, 2 / 15])


def test_many_unrelated_splits_keep_their_own_estimates():
    values = np.tile([0, 0.1, 5], 12) + np.arange(12).repeat(3)
    result = combine(
        Table.from_arrays(values, error=0.1, quantities=[f"q{i // 3}" for i in range(36)]), "gmm"
    )
    assert [each.value for each in result.parameters.values()] == approx(1.7 + np.arange(12))


def test_a_shared_asymmetric_error_is_taken_on_its_side(table_from):
    """A joint fit of the populations as two quantities has the same likelihood, but for the weights."""
    rows = [(0, 3.0, 1.0), (1.5, 0.3, 0.1), (1.4, 0.6, 0.2), (20, 2.0, 0.5), (21, 0.2, 0.1), (21.3, 0.4, 0.1)]

    def table(names):
        lines = [
            f"  - {{quantity: {name}, value: {value}, stat: 0.3, "
            f"sys: {{s: {{plus: {plus}, minus: {minus}}}}}}}\n"
            for name, (value, plus, minus) in zip(names, rows, strict=True)
        ]
        return table_from("sources: {s: full}\nmeasurements:\n" + "".join(lines))

    result, joint = combine(table("mmmmmm"), "gmm", components=2), combine(table("aaabbb"), "chi2")
    found = [each.parameters["m"] for each in result.components]
    assert [each.value for each in found] == approx(
        [each.value for each in joint.parameters.values()], abs=1e-4
    )
    assert result.gof.statistic == approx(joint.gof.statistic, abs=1e-4)
    assert result.nuisances["s"].pull == approx(joint.nuisances["s"].pull, abs=1e-4)
    one, two = result.details["criteria"].to_dict()
    fall = combine(table("mmmmmm"), "chi2").gof.statistic - joint.gof.statistic
    assert 2 * (two["log_likelihood"] - one["log_likelihood"]) == approx(fall - 12 * np.log(2), abs=1e-4)


def test_a_component_keeps_the_sides_of_a_common_error(table_from):
    lines = "".join(
        f"  - {{value: {value}, stat: 0.01, sys: {{s: {{plus: 1.5, minus: 1.0}}}}}}\n"
        for value in (0, 0, 30, 30)
    )
    result = combine(table_from("sources: {s: full}\nmeasurements:\n" + lines), "gmm")
    for component, piece in zip(result.components, result.parameters["mu"].intervals, strict=True):
        estimate = component.parameters["mu"]
        assert (estimate.minus, estimate.plus) == approx((1.0, 1.5), abs=1e-3)
        assert piece == approx(estimate.intervals[0], abs=1e-3)


def test_a_studys_shortcuts_change_no_estimate():
    rng = np.random.default_rng(0)
    for _ in range(40):
        errors = np.exp(rng.normal(0, 0.7, 7))
        table = Table.from_arrays(1.6 * errors * rng.standard_normal(7), error=errors, groups="AABBCCC")
        full, brief = (
            combiners.combine(table, "gmm", Options(brief=each, toys=100)) for each in (False, True)
        )
        assert brief.details["k"] == full.details["k"]
        assert brief.parameters["mu"].value == approx(full.parameters["mu"].value, abs=1e-4)


def test_a_copy_for_another_process_has_the_split_p_value():
    result = combine(Table.from_arrays([0, 1, 2.5], error=1.0), "gmm")
    assert pickle.loads(pickle.dumps(result)).details["split_p_value"] == result.details["split_p_value"] < 1
