"""Excluded bins of normalised spectra, and references under exact relations, against plain linear algebra."""

import numpy as np
import pytest
import yaml
from scipy import stats

from stavetool import analyse, load

METHODS = ["chi2", "pdg", "random", "gvm", "gmm", "bayes"]
BINS = ["low", "middle", "high"]
A = 1e-5 * np.array([[5.28, -3.42, -1.86], [-3.42, 6.19, -2.77], [-1.86, -2.77, 4.63]])
B = 1e-5 * np.array([[7.25, -4.79, -2.46], [-4.79, 8.25, -3.46], [-2.46, -3.46, 5.92]])
OF_A, OF_B = np.array([0.303, 0.452, 0.245]), np.array([0.340, 0.430, 0.230])
CLOSE = np.array([0.311, 0.447, 0.242])  # to A, so that no method widens its errors


@pytest.fixture
def run(tmp_path):
    def analysed(document, method="chi2", **options):
        text = document if isinstance(document, str) else yaml.safe_dump(document, sort_keys=False)
        (tmp_path / "input.yaml").write_text(text, "utf-8")
        return analyse(load(tmp_path / "input.yaml"), method, **options)

    return analysed


def spectra(**groups):
    return {
        "groups": {name: {"covariance": {"stat": matrix.tolist()}} for name, (_, matrix) in groups.items()},
        "measurements": [
            {"name": f"{name}{index + 1}", "group": name, "quantity": BINS[index], "value": value}
            for name, (values, _) in groups.items()
            for index, value in enumerate(values.tolist())
        ],
    }


def sigmas(analysis, key):
    (listing,) = (each for each in analysis.listings if each.key == key)
    return [row[2] for row in listing.rows]


def chi2_of(difference, covariance):
    return difference @ np.linalg.solve(covariance, difference)


def significance(chi2, dof):
    return stats.norm.isf(stats.chi2.sf(chi2, dof) / 2)


def near(value, method):
    return pytest.approx(value, abs=0.1 if method == "bayes" else 2e-3)


@pytest.mark.parametrize("bounded", [False, True])
def test_each_bin_of_an_excluded_spectrum_is_compared_alone(run, bounded):
    document = spectra(A=(OF_A, A), B=(OF_B, B)) | ({"parameters": {"low": {"min": 0}}} if bounded else {})
    analysis = run(document, exclude=["B"])
    expected = near((OF_B - OF_A) / np.sqrt(np.diag(A + B)), "chi2")
    assert analysis.pulls[3:] == expected and sigmas(analysis, "excluded") == expected


def test_two_excluded_bins_each_give_the_rise_in_chi2(run):
    analysis, difference = run(spectra(A=(OF_A, A), B=(OF_B, B)), exclude=["B1", "B2"]), OF_B - OF_A
    rise = chi2_of(difference[:2], (A + B)[:2, :2]) - difference[2] ** 2 / (A + B)[2, 2]
    expected = near([rise**0.5, -(rise**0.5)], "chi2")
    assert analysis.pulls[3:5] == expected and sigmas(analysis, "excluded") == expected


@pytest.mark.parametrize(("method", "values"), [("chi2", OF_B), *((method, CLOSE) for method in METHODS)])
def test_a_bin_that_the_others_fix_keeps_its_pull(run, method, values):
    analysis = run(spectra(A=(OF_A, A), B=(values, B)), method, exclude=["B1"], interval="asymptotic")
    gain = B[:2, :2] @ np.linalg.inv((A + B)[:2, :2])
    expected = (gain @ (values - OF_A)[:2])[0] / (gain @ B[:2, :2])[0, 0] ** 0.5
    assert analysis.pulls[3] == near(expected, "chi2")
    assert sigmas(analysis, "excluded") == near([expected], method)


@pytest.mark.parametrize("method", METHODS)
def test_the_last_bin_tests_a_normalisation_that_the_fit_lacks(run, method):
    document = spectra(B=(OF_B, B))
    document["measurements"].append({"name": "C", "quantity": "low", "value": 0.36, "error": 0.005})
    analysis, expected = run(document, method, exclude=["B1"]), -0.02 / (0.005**2 + B[0, 0]) ** 0.5
    assert analysis.pulls[0] == near(expected, "chi2")
    assert sigmas(analysis, "excluded") == near([expected], method)


PAIR = """
relations: [a + b = 1]
measurements: [{quantity: a, value: 0.5(1)}, {quantity: b, value: 0.5(1)}]
reference: {name: SM, %s}
"""


def assert_impossible(analysis, names):
    (result,) = analysis.results.values()
    assert result.details["reference_significance"] is None
    assert any(f"breaks an exact relation between {names}" in each for each in analysis.findings)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "reference",
    [
        "values: {a: 0.6, b: 0.6}",
        "values: {a: 0.6, b: 0.5}",
        "values: {a: 0.600, b: 0.410}",
        "values: {a: 0.60(5), b: 0.60(5)}, correlation: -1",
    ],
)
def test_a_reference_that_breaks_a_relation_has_no_significance(run, method, reference):
    assert_impossible(run(PAIR % reference, method), "a and b")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("reference", "chi2", "dof"),
    [
        ("values: {a: 0.6, b: 0.4}", 0.1**2 / 0.005, 1),
        ("values: {a: 0.667, b: 0.3333}", 0.1667**2 / 0.005, 1),
        ("values: {a: 0.60(5), b: 0.40(5)}, correlation: -1", 0.1**2 / 0.0075, 1),
        ("values: {a: 0.60(5), b: 0.55(5)}", 0.15**2 / 0.005 + 0.05**2 / 0.025, 2),
        ("values: {a: 0.6, b: 0.45(5)}", 0.1**2 / 0.005 + 1, 2),
        ("values: {a: 0.65(5), b: 0.45(5)}, correlation: 1", 0.2**2 / 0.02 + 1, 2),
    ],
)
def test_a_reference_has_a_degree_of_freedom_for_all_that_it_can_miss(run, method, reference, chi2, dof):
    analysis = run(PAIR % reference, method, interval="asymptotic")
    assert sigmas(analysis, "reference")[0] == near(significance(chi2, dof), method)


@pytest.mark.parametrize("error", [0, 1])
def test_a_reference_for_a_normalised_spectrum(run, error):
    def against(values):
        sizes = np.sqrt(np.diag(B))
        typed = [f"{v:.4f}" + f" +- {s:.4f}" * error for v, s in zip(values, sizes, strict=True)]
        reference = {"values": dict(zip(BINS, typed, strict=True))}
        reference |= {"correlation": (B / np.outer(sizes, sizes)).round(3).tolist()} if error else {}
        return run(spectra(A=(OF_A, A)) | {"reference": reference})

    expected = significance(chi2_of((OF_B - OF_A)[:2], (A + error * B)[:2, :2]), 2)
    assert sigmas(against(OF_B), "reference")[0] == pytest.approx(expected, rel=0.01)  # two-digit errors
    assert_impossible(against(OF_B + np.array([0, 0, 0.02])), "low, middle and high")


def test_a_curved_relation_is_judged_at_the_reference(run):
    document = """
    derived: {c: a * b}
    measurements: [{quantity: a, value: 2.0(3)}, {quantity: b, value: 3.0(4)}]
    reference: {values: {a: 2.600, b: 3.800, c: %s}}
    """
    assert sigmas(run(document % "9.880"), "reference")[0] == near(significance(8, 2), "chi2")
    assert_impossible(run(document % "9.400"), "a, b and c")  # on the tangent at the result


TWO = "measurements: [{quantity: a, value: 0.6(1)}, {quantity: b, value: 0.8(1)}]\n"


@pytest.mark.parametrize(("a", "b"), [(0.6, -0.8), (-0.6, 0.8)])
def test_a_reference_on_another_branch_of_a_relation_is_far(run, a, b):
    analysis = run(TWO + f"relations: [a^2 + b^2 = 1]\nreference: {{values: {{a: {a}, b: {b}}}}}")
    assert sigmas(analysis, "reference")[0] == near(np.hypot(a - 0.6, b - 0.8) / 0.1, "chi2")


@pytest.mark.parametrize("method", ["chi2", "pdg", "gmm"])
@pytest.mark.parametrize(
    "rule", ["relations: [a^2 + b^2 = 1]", "relations: [a + b = 1]\nparameters: {b: {min: 0}}"]
)
def test_an_exact_value_that_a_relation_rules_out_has_no_significance(run, method, rule):
    analysis = run(TWO + rule + "\nreference: {parameter: a, value: 1.2}", method)
    assert analysis.results[method].details["reference_significance"] is None
    assert any("rule it out" in each for each in analysis.findings)


def test_the_last_bin_is_calibrated_like_an_exact_reference_for_the_sum(run):
    def document(bins):
        rows = spectra(B=(OF_B, B))["measurements"][bins]
        others = ["0.370(5)", "0.435(20)", "0.235(3)"]
        return {
            "sources": {"unfolding": {"r": 0.3, "common_scale": True}},  # else its parts depend on the bins
            "groups": {"B": {"covariance": {"unfolding": B[bins, bins].tolist()}}},
            "measurements": [
                *rows,
                *({"quantity": q, "value": v} for q, v in zip(BINS, others, strict=True)),
            ],
        }

    total = {"derived": {"total": "low + middle + high"}, "reference": {"parameter": "total", "value": 1}}
    expected = sigmas(run(document(slice(1, 3)) | total, "gvm"), "reference")
    found = sigmas(run(document(slice(3)), "gvm", exclude=["B1"]), "excluded")
    assert found == pytest.approx(expected, abs=0.05)  # each has its own toys
