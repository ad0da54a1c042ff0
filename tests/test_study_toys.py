"""`stave toys`: known answers, and the same numbers however the work is shared."""

import pytest
from pytest import approx
from running import INPUTS, TWO_ROWS, process, records, stave, write
from scipy import stats


def study(*arguments):
    run = stave("toys", *arguments, "--format", "json", "-j", 1)
    assert run.exit_code == 0, run.stderr
    return records(run)[0]


@pytest.mark.parametrize("name", ["lyons", "line-control", "peelle"])
def test_chi2_is_exact_when_the_errors_are(name):
    for row in study(INPUTS / f"{name}.yaml", "-m", "chi2", "--toys", 800)["toys"]:
        assert row["coverage"] == approx(0.6827, abs=3.5 * row["coverage_error"])
        assert row["false_alarms"] == approx(0.05, abs=3.5 * row["false_alarms_error"])
        assert abs(row["bias"]) < 3.5 * row["bias_error"] + 0.02 * row["width"]


def test_a_shift_biases_by_its_weight(tmp_path):
    (row,) = study(write(tmp_path / "two.yaml", TWO_ROWS), "-m", "chi2", "--shift", 4, "--shifted", "B")[
        "toys"
    ]
    assert row["bias"] == approx(2, abs=3.5 * row["bias_error"])
    assert row["false_alarms"] == approx(stats.ncx2(1, 8).sf(3.841), abs=0.04)


def test_uncertain_errors_defeat_chi2_and_not_gvm(tmp_path):
    path = write(tmp_path / "one.yaml", "r: 0.5\nmeasurements: [{value: 0, error: 1}]")
    chi2, gvm = study(path, "-m", "chi2,gvm", "--toys", 600, "--inner-toys", 100)["toys"]
    assert chi2["coverage"] == approx(1 - 2 * stats.t(2).sf(1), abs=0.06)
    assert gvm["coverage"] == approx(0.6827, abs=0.06)


def test_derived_quantities_are_tallied_and_relations_hold(tmp_path):
    text = """
derived: {ratio: a/b, total: a + b + c}
relations: [a + b + c = 1]
measurements:
  - {quantity: a, value: 0.52, error: 0.01}
  - {quantity: b, value: 0.31, error: 0.01}
  - {measures: c/a, value: 0.41, error: 0.02}
"""
    record = study(write(tmp_path / "fit.yaml", text), "-m", "chi2", "--toys", 2000)
    true, rows = record["true_values"], {row["parameter"]: row for row in record["toys"]}
    assert true["a"] + true["b"] + true["c"] == approx(1) and true["ratio"] == approx(true["a"] / true["b"])
    assert set(rows) == {"a", "b", "c", "ratio"}
    for row in rows.values():
        assert row["coverage"] == approx(0.6827, abs=3.5 * row["coverage_error"])


def test_a_python_function_gives_the_formulas_numbers_on_any_number_of_processes(tmp_path):
    rows = "x,value,error\n0,10.2,0.3\n1,6.1,0.3\n2,3.5,0.2\n3,2.3,0.2\n"
    path, code = write(tmp_path / "decay.csv", rows), tmp_path / "decay.py"
    write(code, "import math\ndef decay(x, a=10, b=0.5):\n    return a * math.exp(-b * x)\n")
    arguments = [path, "-m", "chi2", "--toys", 100]
    run = process("toys", *arguments, "--function", f"{code}:decay", "--format", "json", "-j", 2, check=True)
    expected = study(*arguments, "--model", "a*exp(-b*x)")["toys"]
    assert records(run)[0]["toys"] == [approx(row, abs=1e-4) for row in expected]


def test_counted_p_value_agrees_with_the_default_one():
    (row,) = study(INPUTS / "muon-g2.yaml", "--p-value", "--toys", "1e6")["p_value"]
    (record,) = records(stave("combine", INPUTS / "muon-g2.yaml", "-m", "gvm", "--format", "json"))
    assert row["significance"] == approx(3.13, abs=0.03)
    assert record["results"]["gvm"]["gof"]["significance"] == approx(row["significance"], abs=0.05)


def test_a_count_of_none_gives_a_limit_not_zero():
    record = study(INPUTS / "five-outlier.yaml", "--p-value", "--toys", 1000, "--r", 0)
    assert record["p_value"][0]["p_value"] is None
    assert record["p_value_below"] == approx(0.003, rel=0.01)


@pytest.mark.parametrize(
    "extra", [["--toys", 600, "-m", "gvm,gmm", "--inner-toys", 100], ["--p-value", "--toys", "6e5"]]
)
def test_jobs_and_dask_give_the_same_numbers(extra):
    distributed = pytest.importorskip("distributed")
    arguments = ["toys", INPUTS / "wmass.yaml", "--format", "json", *extra]
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        ways = (["-j", 1], ["-j", 2], ["--scheduler", cluster.scheduler_address])
        serial, *others = (process(*arguments, *way, check=True).stdout for way in ways)
    assert others == [serial, serial]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--truth", "shifted"], "--shift"),
        (["--truth", "uncertain"], "no error has an r"),
        (["--p-value", "--shift", 2], "takes no"),
    ],
)
def test_a_muddled_request_is_refused(arguments, cause):
    run = stave("toys", INPUTS / "lyons.yaml", *arguments)
    assert run.exit_code == 2 and cause in run.stderr


def test_a_truth_on_its_bound_is_covered_by_the_intervals_that_end_there(tmp_path):
    text = "parameters: {mu: {min: 0.1}}\nmeasurements: [{value: -0.7, error: 0.3}]"
    (row,) = study(write(tmp_path / "bound.yaml", text), "-m", "chi2", "--toys", 2000)["toys"]
    assert row["coverage"] == approx(stats.norm.cdf(1), abs=3.5 * row["coverage_error"])
