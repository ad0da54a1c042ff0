"""Post-fit inputs against the joint fit of their data, and normalised spectra against dropping a bin."""

from itertools import pairwise

import numpy as np
import pytest
import yaml
from running import ROOT, stave

from stavetool import InputError, Table, combine, load, with_model

CASES = ROOT / "tests" / "cases" / "experiments"
METHODS = ["chi2", "pdg", "random", "gvm", "gmm", "bayes"]


@pytest.fixture
def table_of(tmp_path):
    def read(document):
        (tmp_path / "input.yaml").write_text(yaml.safe_dump(document), "utf-8")
        return load(tmp_path / "input.yaml")

    return read


def figures(result, names):
    estimates = [result.parameters[name] for name in names]
    return np.array([(each.value, each.minus, each.plus) for each in estimates])


def nuisances(result, names):
    return np.array([(result.nuisances[name].pull, result.nuisances[name].constraint) for name in names])


def experiments(seed, r=0.0, linked=True):
    """Random linear problems as one joint fit, and as each experiment's own fit."""
    rng, quantities = np.random.default_rng(seed), ["a", "b"]
    sources = {name: {"correlation": "full", "r": r} for name in ("jes", "lumi", "tag-A", "tag-B", "tag-C")}
    common = {
        "sources": sources,
        "source_correlations": [["tag-A", "tag-B", 0.5], ["jes", "tag-C", -0.3]][: 2 * linked],
    }
    joint, groups, estimates = [], {}, []
    for group in "ABC":
        own, count = ["jes", "lumi", f"tag-{group}"], int(rng.integers(3, 8))
        slopes, shifts = rng.normal(size=(count, 2)), rng.normal(size=(count, 3))
        values = slopes @ [3, -1] + shifts @ rng.normal(size=3) + rng.normal(size=count)
        joint += [
            {"value": y, "stat": 1, "theory": 0, "slopes": dict(zip(quantities, a, strict=True))}
            | {"sys": dict(zip(own, s, strict=True))}
            for y, a, s in zip(values.tolist(), slopes.tolist(), shifts.tolist(), strict=True)
        ]
        design = np.hstack([slopes, -shifts])
        covariance = np.linalg.inv(design.T @ design + np.diag([0, 0, 1, 1, 1]))
        best = (covariance @ design.T @ values).tolist()
        pulls = dict(zip(own, best[2:], strict=True))
        groups[group] = {
            "postfit": {"names": quantities + own, "covariance": covariance.tolist(), "pulls": pulls}
        }
        estimates += [
            {"group": group, "quantity": q, "value": v} for q, v in zip(quantities, best, strict=False)
        ]
    return common | {"measurements": joint}, common | {"groups": groups, "measurements": estimates}


def assert_same_fit(ours, joint, within):
    assert figures(ours, "ab") == pytest.approx(figures(joint, "ab"), abs=within)
    assert nuisances(ours, joint.nuisances) == pytest.approx(nuisances(joint, joint.nuisances), abs=within)


def test_the_postfit_case_gives_its_pull_and_constraint():
    result = combine(load(CASES / "postfit.yaml"), "chi2")
    assert nuisances(result, ["jes"])[0] == pytest.approx([0.618, 0.532], abs=5e-4)
    assert result.gof.dof == 1


@pytest.mark.parametrize("seed", range(6))
def test_postfit_inputs_equal_the_joint_fit(seed, table_of):
    joint, separate = (combine(table_of(each), "chi2") for each in experiments(seed))
    assert_same_fit(separate, joint, 1e-6)
    for name, nuisance in joint.nuisances.items():
        assert separate.nuisances[name].impacts == pytest.approx(nuisance.impacts, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_postfit_inputs_equal_the_joint_fit_with_errors_on_errors(seed, table_of):
    tables = map(table_of, experiments(seed, 0.4, linked=seed % 2))
    joint, separate = (combine(table, "gvm", interval="asymptotic") for table in tables)
    assert_same_fit(separate, joint, 1e-3)


def test_bayes_gives_the_joint_posterior(table_of):
    joint, separate = (figures(combine(table_of(each), "bayes"), "ab") for each in experiments(1, 0.4))
    assert np.abs((separate - joint) / joint[:, 1:2]).max() < 0.1


@pytest.mark.parametrize(("method", "r"), [("chi2", 0), ("gvm", 0.3)])
def test_a_constrained_source_may_be_asymmetric_elsewhere(method, r, table_of):
    row = {"quantity": "a", "value": 4, "stat": 0.3, "sys": {"jes": {"plus": 0.9, "minus": 0.3}}}
    tables = [table_of(each | {"measurements": [*each["measurements"], row]}) for each in experiments(2, r)]
    joint, separate = (combine(table, method, interval="asymptotic") for table in tables)
    assert_same_fit(separate, joint, 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_one_postfit_input_gives_back_its_own_fit(method):
    table = load(CASES / "postfit.yaml")
    result, error = combine(table, method, exclude="mass-B"), 0.205730**0.5
    assert table.errors()[0] == pytest.approx([error, 0.136403**0.5])
    within = 0.05 * error if method == "bayes" else 1e-6
    assert figures(result, ["mu"])[0] == pytest.approx([173.24593, error, error], abs=within)
    if method == "chi2":
        assert (result.gof.statistic, result.gof.dof) == pytest.approx((0, 0), abs=1e-12)
        expected = [[0.69706, 0.443428**0.5], [-0.529, 0.725432**0.5]]
        assert nuisances(result, ["jes", "btag-A"]) == pytest.approx(np.array(expected))


def test_a_fits_own_pulls_are_no_tension_with_errors_on_errors_either():
    table = load(CASES / "postfit.yaml")
    alone = combine(table, "gvm", r=0.3, exclude="mass-B").gof
    assert (alone.statistic, alone.dof) == pytest.approx((0, 0), abs=1e-6)
    slight, gaussian = combine(table, "gvm", r=1e-3, interval="asymptotic").gof, combine(table, "chi2").gof
    assert (slight.statistic, slight.dof) == pytest.approx((gaussian.statistic, 1), rel=1e-4)


def test_an_excluded_fit_constrains_nothing_though_its_group_stays(table_of):
    fit = {"names": ["fit", "jes"], "covariance": [[1], [0.1, 0.04]], "pulls": {"jes": 1.5}}
    rows = [{"name": "fit", "value": 3, "exclude": True}, {"value": 5, "stat": 0.3, "sys": {"jes": 0.4}}]
    document = {"sources": {"jes": "full"}, "groups": {"A": {"postfit": fit}}}
    table = table_of(document | {"measurements": [row | {"group": "A"} for row in rows]})
    assert figures(combine(table, "chi2"), ["mu"])[0] == pytest.approx([5, 0.5, 0.5])


@pytest.mark.parametrize("method", ["chi2", "gvm"])
def test_a_nuisance_parameter_that_shifts_nothing_still_informs_those_tied_to_it(method, table_of):
    fit = {"names": ["a", "idle"], "covariance": [[1], [0, 0.25]], "pulls": {"idle": 1}}
    rows = [
        {"group": "A", "quantity": "a", "value": 3},
        {"quantity": "b", "value": 5, "stat": 1, "sys": {"jes": 2}},
    ]
    document = {"groups": {"A": {"postfit": fit}}, "source_correlations": [["idle", "jes", 0.6]]}
    result = combine(table_of(document | {"measurements": rows, "r": 1e-3}), method, interval="asymptotic")
    error = (1 + 4 * (0.64 + 0.36 * 0.25)) ** 0.5
    assert figures(result, "b")[0] == pytest.approx([5 + 2 * 0.6, error, error], abs=1e-4)


def test_fits_that_together_undo_a_prior_are_refused(table_of):
    fit = {"postfit": {"names": ["m", "jes"], "covariance": [[1], [0.2, 2.5]]}}
    rows = [{"group": group, "quantity": "m", "value": 1} for group in "AB"]
    with pytest.raises(InputError, match="leave 'jes' unconstrained"):
        table_of({"sources": {"jes": "full"}, "groups": dict.fromkeys("AB", fit), "measurements": rows})


EDGES = np.array([0, 0.5, 1, 2, 3.5, 6])
WIDTHS = np.diff(EDGES)


def rounded(numbers, digits):
    numbers = np.asarray(numbers, float)
    return np.reshape([float(f"{n:.{digits}g}") for n in numbers.ravel()], numbers.shape).tolist()


def spectra(seed, digits=17, form="covariance", systematics=False, dropped=None, scale=1.0, scatter=1.0):
    """Two experiments' densities, each with a unit integral, and a shift that they share."""
    rng, shares = np.random.default_rng(seed), -np.diff(np.exp(-EDGES / 2)) / (1 - np.exp(-3))
    kept = [index for index in range(len(WIDTHS)) if index != dropped]
    normalise, groups, rows = (np.eye(5) - shares[:, None]) / WIDTHS[:, None], {}, []
    for group, events in (("A", 3000), ("B", 1200)):
        roots = {"stat": normalise * np.sqrt(shares / events)}
        roots |= (
            {"sys": normalise @ (0.01 * shares[:, None] * rng.normal(size=(5, 5)))} if systematics else {}
        )
        shift = normalise @ (0.02 * shares * rng.normal(size=5)) * systematics
        values = (
            shares / WIDTHS + sum(root @ rng.normal(0, scatter, 5) for root in roots.values()) + 0.5 * shift
        )
        values = rounded(values * (scale if group == "B" else 1), digits + 1)
        own = [{"group": group, "quantity": f"bin{i}", "value": values[i]} for i in kept]
        groups[group] = {form: {}}
        for name, root in roots.items():
            matrix = (root @ root.T)[np.ix_(kept, kept)]
            if form == "correlation":
                errors = np.sqrt(matrix.diagonal())
                matrix = np.round(matrix / np.outer(errors, errors), digits)
                own = [row | {name: size} for row, size in zip(own, rounded(errors, digits), strict=True)]
            matrix = rounded(matrix, digits)
            groups[group][form][name] = [line[: index + 1] for index, line in enumerate(matrix)]
        for row, size in zip(own, rounded(shift[kept], digits), strict=True) if systematics else ():
            row["sys"] = {"model": size} | ({"sys": row["sys"]} if "sys" in row else {})
        rows += own
    return {"groups": groups, "measurements": rows} | ({"sources": {"model": "full"}} if systematics else {})


BINS = ["bin0", "bin1", "bin2", "bin3"]


@pytest.mark.parametrize("systematics", [False, True])
@pytest.mark.parametrize("form", ["covariance", "correlation"])
@pytest.mark.parametrize(("digits", "within"), [(17, 1e-6), (4, 0.01), (3, 0.05), (2, 0.3)])
def test_normalised_spectra_equal_dropping_a_bin(digits, within, form, systematics, table_of):
    for seed in range(3):
        whole = combine(table_of(spectra(seed, digits, form, systematics)), "chi2")
        cut = combine(table_of(spectra(seed, 17, form, systematics, dropped=4)), "chi2")
        expected = figures(cut, BINS)
        assert np.abs((figures(whole, BINS) - expected) / expected[:, 1:2]).max() < within
        assert whole.gof.dof == cut.gof.dof == 4
        assert whole.gof.statistic**0.5 == pytest.approx(cut.gof.statistic**0.5, abs=within)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_normalised_spectra(method, table_of):
    # Each bin has its own tau, so where one is above 0 it matters which bin is dropped.
    scatter = 0.3 if method == "random" else 1.5
    documents = [spectra(5, 5, systematics=True, dropped=dropped, scatter=scatter) for dropped in (None, 4)]
    for document in documents:
        document["sources"] = {"model": {"correlation": "full", "r": 0.3}}
    whole, cut = (combine(table_of(document), method) for document in documents)
    expected = figures(cut, BINS)
    within = 0.1 if method in ("bayes", "gvm") else 0.01  # those two draw random numbers
    assert np.abs((figures(whole, BINS) - expected) / expected[:, 1:2]).max() < within
    assert whole.gof.dof == cut.gof.dof


@pytest.mark.parametrize("method", ["chi2", "pdg"])
def test_asymmetric_errors_keep_the_sum(method, table_of):
    document = spectra(1, 6, "correlation")
    for row in document["measurements"]:
        row["stat"] = {"plus": 1.1 * row["stat"], "minus": 0.9 * row["stat"]}
    result = combine(table_of(document), method)
    assert figures(result, [*BINS, "bin4"])[:, 0] @ WIDTHS == pytest.approx(1, abs=1e-5)
    assert result.gof.dof == 4


def test_percentages_of_the_fitted_value_leave_the_sum_fixed(table_of):
    documents = [spectra(2, systematics=True, dropped=dropped) for dropped in (None, 4)]
    for row in documents[0]["measurements"] + documents[1]["measurements"]:
        row["sys"]["model"] = f"{100 * row['sys']['model'] / row['value']}%"
    whole, cut = (combine(table_of(document), "chi2") for document in documents)
    expected = figures(cut, BINS)
    assert np.abs((figures(whole, BINS) - expected) / expected[:, 1:2]).max() < 0.05
    assert whole.gof.dof == 4


def test_two_bins_may_be_rounded_past_a_correlation_of_minus_one(table_of):
    matrices = {"A": [[1.23e-4], [-4.12e-5, 1.37e-5]], "B": [[2.46e-4], [-8.22e-5, 2.74e-5]]}
    groups = {group: {"covariance": {"stat": matrix}} for group, matrix in matrices.items()}
    values = [("A", "low", 0.4), ("A", "high", 0.2), ("B", "low", 0.43), ("B", "high", 0.19)]
    rows = [dict(zip(("group", "quantity", "value"), row, strict=True)) for row in values]
    result = combine(table_of({"groups": groups, "measurements": rows}), "chi2")
    assert figures(result, ["low"])[0] == pytest.approx([0.41, 8.2e-5**0.5, 8.2e-5**0.5], rel=2e-3)
    assert result.gof.dof == 1


def as_curve(document, model, **more):
    rows = [
        {key: given for key, given in row.items() if key != "quantity"}
        | {"bin": EDGES[int(row["quantity"][3]) :][:2].tolist()}
        for row in document["measurements"]
    ]
    return document | {"measurements": rows, "model": model} | more


@pytest.mark.parametrize("digits", [17, 3])
@pytest.mark.parametrize("model", ["exp(-x/tau) / tau / (1 - exp(-6/tau))", "a * exp(-x/tau)"])
def test_a_curve_keeps_the_sum(model, digits, table_of):
    normalised = "exp(-x/tau) / tau / (1 - exp(-6/tau))"
    whole = combine(table_of(as_curve(spectra(0, digits), model)), "chi2")
    cut = combine(table_of(as_curve(spectra(0, dropped=2), normalised)), "chi2")
    expected = figures(cut, ["tau"])
    assert figures(whole, ["tau"]) == pytest.approx(
        expected, abs=expected[0, 1] * (0.05 if digits == 3 else 1e-4)
    )
    assert whole.gof.dof == cut.gof.dof == 7


def test_a_curve_that_all_but_normalises_itself_is_not_bent_to_do_so(table_of):
    model = "exp(-x/tau) / tau / (1 - exp(-6/tau)) + 1e-4 * exp(-(x - 3*tau)^2)"
    whole, cut = (combine(table_of(as_curve(spectra(0, 3, dropped=d), model)), "chi2") for d in (None, 4))
    assert figures(whole, ["tau"]) == pytest.approx(
        figures(cut, ["tau"]), abs=0.1 * cut.parameters["tau"].plus
    )


def test_a_stated_relation_is_not_counted_twice(table_of):
    relation = " + ".join(f"{width} * bin{index}" for index, width in enumerate(WIDTHS)) + " = 1"
    stated, plain = (combine(table_of(spectra(0) | more), "chi2") for more in ({"relations": [relation]}, {}))
    assert figures(stated, BINS) == pytest.approx(figures(plain, BINS))
    assert stated.gof.dof == 4


@pytest.mark.parametrize("digits", [17, 4, 3])
def test_sums_that_differ_beyond_their_rounding_are_refused(digits, table_of):
    with pytest.raises(InputError, match="contradict that sum"):
        combine(table_of(spectra(0, digits, scale=1.05)), "chi2")
    with pytest.raises(InputError, match="contradict that sum"):
        combine(
            table_of(as_curve(spectra(0, digits), "1.05 * exp(-x/tau) / tau / (1 - exp(-6/tau))")), "chi2"
        )


def test_arrays_may_be_rounded_too():
    document = spectra(1, 3)
    triangles = [group["covariance"]["stat"] for group in document["groups"].values()]
    covariance = np.zeros((10, 10))
    for row, line in enumerate(triangles[0] + triangles[1]):
        covariance[row, row + 1 - len(line) : row + 1] = covariance[row + 1 - len(line) : row + 1, row] = line
    values = [row["value"] for row in document["measurements"]]
    table = Table.from_arrays(values, covariance=covariance, bins=[*pairwise(EDGES)] * 2)
    assert combine(with_model(table, "a * exp(-x/tau)"), "chi2").gof.dof == 7


def least_squares(values, design, covariance):
    solved = np.linalg.solve(covariance, design)
    spread = np.linalg.inv(design.T @ solved)
    best = spread @ solved.T @ values
    errors, misses = np.sqrt(spread.diagonal()), values - design @ best
    return np.column_stack([best, errors, errors]), misses @ np.linalg.solve(covariance, misses)


@pytest.mark.parametrize("form", ["covariance", "correlation"])
@pytest.mark.parametrize("quantities", ["aaab", "abab"])
@pytest.mark.parametrize("rho", [0.99, 0.999, -0.99, -0.999])
def test_a_strong_correlation_stands(rho, quantities, form, table_of):
    correlation, values = np.eye(4), np.array([10.0, 10.1, 9.0, 11.0])
    correlation[0, 1] = correlation[1, 0] = rho
    rows = [{"quantity": q, "value": v} for q, v in zip(quantities, values.tolist(), strict=True)]
    rows = rows if form == "covariance" else [row | {"stat": 0.1} for row in rows]
    matrix = rounded(correlation * (0.01 if form == "covariance" else 1), 6)
    result = combine(table_of({"sources": {"stat": {form: matrix}}, "measurements": rows}), "chi2")
    expected, chi2 = least_squares(
        values, np.equal.outer(list(quantities), ["a", "b"]) * 1.0, 0.01 * correlation
    )
    assert figures(result, "ab") == pytest.approx(expected)
    assert (result.gof.statistic, result.gof.dof) == pytest.approx((chi2, 2))


@pytest.mark.parametrize("seed", range(4))
def test_included_files_matrices_and_tied_sources_give_plain_least_squares(seed, tmp_path, table_of):
    rng = np.random.default_rng(seed)
    values, (stat, jes, tag) = rng.normal(size=6), rng.uniform(0.3, 1, (3, 6)) * [[1], [1], [-1]]
    same, covariance = np.equal.outer(*[np.arange(6) // 3] * 2), np.zeros((6, 6))
    for group, own in (("A", slice(3)), ("B", slice(3, 6))):
        correlation, root = np.corrcoef(rng.normal(size=(3, 9))), rng.normal(size=(3, 3)) / 3
        covariance[own, own] = correlation * np.outer(stat[own], stat[own]) + root @ root.T
        rows = [
            {"name": f"{group}{i}", "group": group, "quantity": "aba"[i], "value": value, "stat": size}
            | {"sys": {"jes": first, f"tag{group}": second, "lumi": 0.2}}
            for i, (value, size, first, second) in enumerate(
                np.array([values, stat, jes, tag]).T[own].tolist()
            )
        ]
        matrices = {
            "correlation": {"stat": correlation.tolist()},
            "covariance": {"sys": (root @ root.T).tolist()},
        }
        sources = dict.fromkeys(["jes", f"tag{group}", "lumi"], "full")
        document = {"sources": sources, "groups": {group: matrices}, "measurements": rows}
        (tmp_path / f"{group}.yaml").write_text(yaml.safe_dump(document), "utf-8")
    links = [["tagA", "tagB", 0.4], ["tagA", "lumi", -0.5]]
    top = {"sources": {"jes": {"correlation": {"between": 0.5}}}, "source_correlations": links}
    table, crossed = table_of(top | {"include": ["A.yaml", "B.yaml"]}), np.outer(tag * same[0], [0.2] * 6)
    covariance += np.where(same, 1, 0.5) * np.outer(jes, jes) + np.where(same, 1, 0.4) * np.outer(tag, tag)
    covariance += 0.04 - 0.5 * (crossed + crossed.T)
    design = np.equal.outer(list("abaaba"), ["a", "b"]) * 1.0
    for rows in (np.arange(6), rng.permutation(6), np.array([4, 0, 5]), np.array([3, 4])):
        taken = table.take(rows)
        result = combine(taken, "chi2")
        expected, chi2 = least_squares(values[rows], design[rows], covariance[np.ix_(rows, rows)])
        assert taken.errors()[0] ** 2 == pytest.approx(covariance.diagonal()[rows])
        assert figures(result, "ab") == pytest.approx(expected)
        assert result.gof.statistic == pytest.approx(chi2, abs=1e-9)


@pytest.mark.parametrize(
    "row", ["value: 5 ± 2 (2σ)", "value: 5, stat: 2 (k=2)", "value: 5, sys: {a: 2 (2σ)}"]
)
def test_a_coverage_factor_cannot_be_given_twice(row):
    run = stave("combine", "-", stdin=f"measurements:\n  - {{{row}, k: 2}}\n")
    assert run.exit_code == 2
    assert "k is given twice" in run.stderr
