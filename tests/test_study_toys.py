"""`stave toys`: known answers, and the same numbers however the work is shared."""

import numpy as np
import pytest
from pytest import approx
from running import INPUTS, TWO_ROWS, process, records, stave, write
from scipy import stats

from stavetool import Table
from stavetool.studies.pseudo_data import PseudoData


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


def test_quoted_variances_scatter_by_r_about_the_true_ones():
    table = Table.from_arrays([0, 0], sys=[1, 2], r=0.3, correlation={"sys": 0.5})
    data, rng = PseudoData(table, "pdg", True, np.zeros(2)), np.random.default_rng(0)
    draws = [data.draw(rng) for _ in range(4000)]
    variances = np.array([draw.errors()[0] ** 2 for draw in draws])
    assert np.cov([draw.values for draw in draws], rowvar=False) == approx(
        np.array([[1, 1], [1, 4]]), rel=0.1
    )
    assert variances.mean(0) == approx([1, 4], rel=0.03)
    assert variances.std(0) / [1, 4] == approx(2 * 0.3 / 2**0.5, rel=0.06)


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
    "extra", [["--toys", 100, "-m", "gvm,gmm", "--inner-toys", 100], ["--p-value", "--toys", "6e5"]]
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
