"""A report says how it was made, and shows its inputs as they were given."""

import shlex

import pytest
from running import TWO_ROWS, records, stave, write

from stavetool import load

SHEET = "t (s),dt,height (m),dh\n1,0.1,2.1,0.2\n2,0.1,3.9,0.2\n3,0.1,6.2,0.2\n4,0.1,7.9,0.2\n"
PICKS = ["--columns", "x=1,value=height,error=4"]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("fit", [*PICKS, "--model", "a + b*x", "-m", "pdg,chi2", "--exclude", "#2", "--cl", "2sigma"]),
        ("fit", [*PICKS, "--function", "f.py:line", "-m", "chi2"]),
        ("scan", [*PICKS, "--model", "b*x", "-m", "chi2", "--error", "#1", "--range", "0.1:0.3:2"]),
        ("toys", [*PICKS, "--model", "b*x", "-m", "chi2", "--toys", "100", "--shift", "2"]),
    ],
)
def test_the_recorded_options_make_the_same_report(tmp_path, monkeypatch, command, options):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.csv", SHEET)
    write(tmp_path / "f.py", "def line(x, a, b):\n    return a + b*x\n")
    (first,) = records(stave(command, "in.csv", *options, "--format", "json"))
    assert records(stave(command, "in.csv", *first["arguments"], "--format", "json")) == [first]
    page = stave(command, "in.csv", *options, "--round", "pdg", "--format", "markdown").stdout
    assert f"Options: {shlex.join(first['arguments'])} --round pdg" in page.replace("\\", "")
    assert str(tmp_path) not in page


def test_a_plain_run_has_the_default_options():
    assert "Options: the defaults" in stave("combine", "-", "--format", "latex", stdin=TWO_ROWS).stdout


def test_picked_headings_label_a_fit(tmp_path):
    path, picks = write(tmp_path / "in.csv", SHEET), {"x": 1, "value": 3, "error": 4}
    display = load(path, model="a + b*x", columns=picks).display
    assert (display.x.label, display.y.label) == ("t (s)", "height (m)")
    assert not load(path, columns=picks).display.x.label  # which an average would put on its values


@pytest.mark.parametrize("rounding", ["default", "pdg"])
def test_no_error_of_an_input_is_rounded_to_zero(rounding):
    text = """measurements:
  - {name: A, value: 10, stat: 0.3, sys: {plus: 1, minus: 0}}
  - {name: B, value: 11, stat: 0.4, sys: {plus: 2, minus: 0.1}}
  - {name: C, value: 12, stat: 3, sys: 0.004}
"""
    run = stave("combine", "-", "-m", "chi2", "--details", "--round", rounding, stdin=text)
    report = " ".join(run.stdout.split())
    assert "A 10.0 +1.0 -0.3" in report and "B 11.0 +2.0 -0.4" in report
    assert report.count(" 0.004 ") == 2  # among the measurements, and among the sources
