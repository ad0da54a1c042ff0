import csv
import io
import json
import math

import pytest
from click.testing import CliRunner
from running import ROOT

import stavetool
from stavetool.cli.group import stave

SHARED = """
sources: {scale: {correlation: %s}, own: {correlation: none, r: %s}}
reference: {name: Theory, value: 8, error: 1}
measurements:
  - {name: A, value: 10, stat: 0.3, sys: {scale: 1.0, own: 0.4}, group: G}
  - {name: B, value: 13, stat: 0.4, sys: {scale: 0.8, own: 0.5}, group: G}
  - {name: C, value: 11, stat: 0.5, sys: {scale: 1.2, own: 0.3}, group: H}
"""
EXPERIMENTS = ROOT / "tests" / "cases" / "experiments"
PLAIN = SHARED % ("full", 0)


@pytest.fixture
def scan(tmp_path):
    def run(text, options, status=0):
        path = tmp_path / "scanned.yaml"
        path.write_text(text, encoding="utf-8")
        result = CliRunner().invoke(stave, ["scan", str(path), "-j", "1", *options.split()])
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run


def points(output):
    return json.loads(output)["scan"]


def example(name):
    return CliRunner().invoke(stave, ["example", name]).stdout


def test_the_w_mass_mixture_merges_near_20_mev(scan):
    rows = points(scan(example("wmass"), "--error CDF-II -m gmm --format json"))
    assert {row["k"] for row in rows if row["total_error"] < 0.019} == {2}
    assert {row["k"] for row in rows if row["total_error"] > 0.021} == {1}
    text = scan(example("wmass"), "--error CDF-II -m gmm --range 0.019,0.021")
    assert "gmm goes from 2 components to 1 between 0.019 and 0.021" in text


def test_the_muon_anomaly_fades_with_r(scan):
    text = "measurements: [{value: 116592061, stat: 41}, {value: 116591810, sys: 43}]"
    rows = list(csv.DictReader(io.StringIO(scan(text, "--r 0:0.6:3 -m gvm --format csv"))))
    assert [row["r"] for row in rows] == ["0.0", "0.3", "0.6"]
    assert [float(row["significance"]) for row in rows] == pytest.approx([4.22, 3.13, 1.94], abs=0.1)


@pytest.mark.parametrize(
    ("given", "options", "edited"),
    [
        (PLAIN, "--correlation scale --range 0.4", SHARED % (0.4, 0)),
        (PLAIN, "--correlation scale --range 0", SHARED % ("none", 0)),
        (SHARED % ("none", 0.2), "--correlation scale --range=-0.3", SHARED % (-0.3, 0.2)),
        (SHARED % ("group", 0), "--correlation scale --range 0.5", SHARED % ("{pairs: [[A, B, 0.5]]}", 0)),
        (
            SHARED % ("{pairs: [[A, B, 0.1], [B, C, 0.2]]}", 0),
            "--correlation scale --range 0.5",
            SHARED % ("{pairs: [[A, B, 0.5], [B, C, 0.5]]}", 0),
        ),
        (PLAIN, "--source own --r 40%", SHARED % ("full", 0.4)),
        (
            PLAIN,
            f"--error A --range {2 * math.sqrt(1.25)}",
            PLAIN.replace("0.3, sys: {scale: 1.0, own: 0.4}", "0.6, sys: {scale: 2.0, own: 0.8}"),
        ),
        (PLAIN, "--correlation scale --range 1 --exclude C", PLAIN.replace("group: H", "exclude: true")),
    ],
)
def test_a_point_equals_editing_the_file(scan, table_from, given, options, edited):
    (row,) = points(scan(given, f"{options} -m gvm --interval asymptotic --format json"))
    result = stavetool.combine(table_from(edited), "gvm", interval="asymptotic")
    mu = result.parameters["mu"]
    expected = (mu.value, mu.minus, mu.plus, result.gof.statistic)
    assert (row["value"], row["minus"], row["plus"], row["statistic"]) == pytest.approx(expected)


def test_an_impossible_correlation_is_reported_and_the_scan_goes_on(scan):
    options = "--correlation scale --range=-1:1:3 -m chi2"
    impossible, *rest = points(scan(PLAIN, f"{options} --format json"))
    assert (impossible["correlation"], impossible["value"]) == (-1, None)
    assert "covariance" in impossible["error"]
    for row in rest:
        assert row["error"] is None
        assert row["reference_significance"] == pytest.approx((8 - row["value"]) / math.hypot(1, row["plus"]))
    text = scan(PLAIN, options)
    assert "impossible" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_method_that_the_scan_does_not_move_is_shown_once(scan):
    text = scan(PLAIN, "--r 0:1 -m chi2")
    assert "chi2: the same throughout" in text
    assert text.count("±") == 1


def test_files_and_processes(scan, tmp_path):
    options = "--r 0:0.5:3 -m chi2,gvm --interval asymptotic"
    assert scan(PLAIN, f"{options} --format json") == scan(PLAIN, f"{options} --format json -j 2")
    assert scan(PLAIN, f"{options} -o {tmp_path}/scan.html --plot {tmp_path}/scan.pdf") == ""
    assert "<svg" in (tmp_path / "scan.html").read_text(encoding="utf-8")
    assert (tmp_path / "scan.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--r 0:1 --error A", "varies one thing"),
        ("--r 0:30", "write 0.3 or 30%"),
        ("--r 0:1:0.1", "number of points"),
        ("--r 0:x", "not a finite number"),
        ("--source stat", "never applies to stat"),
        ("--correlation scal", "did you mean 'scale'"),
        ("--correlation scale --range 0:2", "from -1 to 1"),
        ("--correlation scale --range=-1", "no scanned correlation of scale is possible"),
        ("--error G", "is a group"),
        ("--error A --range 0:1", "above 0"),
        ("--error A --exclude A", "is excluded"),
    ],
)
def test_refusals(scan, options, cause):
    assert cause in scan(PLAIN, options, status=2)


GLOBAL = """
derived: {ratio: a/b}
relations: [a + b + c = 1]
measurements:
  - {name: A, quantity: a, value: 0.52, error: %s}
  - {name: B, quantity: b, value: 0.31, error: 0.01}
  - {name: C, measures: c/a, value: 0.41, error: 0.02}
  - {name: D, quantity: c, value: 0.2, error: 0.02}
"""


def test_every_method_scans_a_global_fit_with_its_derived_quantities(scan, table_from):
    rows = points(scan(GLOBAL % 0.01, "--error A --range 0.03 -m all --format json"))
    results = {
        method: stavetool.combine(table_from(GLOBAL % 0.03), method)
        for method in ("chi2", "pdg", "gvm", "gmm", "random", "bayes")
    }
    assert [(row["method"], row["parameter"]) for row in rows] == [
        (method, name) for method in results for name in ("a", "b", "c", "ratio")
    ]
    for row in rows:
        estimate = results[row["method"]].parameters[row["parameter"]]
        # A sampler's draws can differ through rounding.
        allowed = estimate.error * (0.1 if row["method"] == "bayes" else 1e-3)
        assert [row["value"], row["plus"]] == pytest.approx([estimate.value, estimate.plus], abs=allowed)


def test_a_scan_of_postfit_inputs_ends_at_the_files_own_result(scan):
    text = (EXPERIMENTS / "postfit.yaml").read_text(encoding="utf-8")
    apart, shared = points(scan(text, "--correlation jes --between-groups --range 0,1 -m chi2 --format json"))
    assert [shared["value"], shared["plus"]] == pytest.approx([172.5666, 0.3289], abs=5e-4)
    assert abs(apart["value"] - shared["value"]) > 1e-3


def test_one_error_of_a_normalised_spectrum_is_not_scanned(scan):
    text = (EXPERIMENTS / "normalised-rounded.yaml").read_text(encoding="utf-8")
    assert "normalised spectrum" in scan(text, "--error A1 -m chi2", status=2)
    assert len(points(scan(text, "--error A1 --exclude A0 --steps 2 -m chi2 --format json"))) == 6
