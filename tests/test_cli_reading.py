"""The options that steer reading, and which command takes which file."""

import pytest
from running import records, stave, write

SHEET = "z,flag,m,dm\n0,a,1,0.1\n1,b,3,0.1\n2,c,5,0.1\n"
GROUPS = """sources: {s: group}
measurements:
  - {group: A, value: 1, stat: 1, sys: {s: 1}}
  - {group: A, value: 2, stat: 1, sys: {s: 1}}
  - {group: B, value: 3, stat: 1, sys: {s: 1}}
  - {group: B, value: 4, stat: 1, sys: {s: 1}}
"""


def fitted(run, name):
    return records(run)[0]["results"]["chi2"]["parameters"][name]["value"]


def test_picked_columns(tmp_path):
    path, json = write(tmp_path / "sheet.csv", SHEET), ("-m", "chi2", "--format", "json")
    line = stave("fit", path, "--columns", "x=z,value=m", "--columns", "stat=4", "--model", "a + b*x", *json)
    assert fitted(line, "b") == pytest.approx(2)
    assert fitted(stave("combine", path, "--columns", "value=m,stat=dm", *json), "mu") == pytest.approx(3)
    named = write(tmp_path / "a.yaml", "measurements: {file: sheet.csv, columns: {value: z, error: 4}}")
    assert fitted(stave("combine", named, *json), "mu") == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--columns", "value"], "KEY=COLUMN"),
        (["check", "--columns", "x=1,x=2"], "given twice"),
        (["toys", "--function", "line"], "model.py:line"),
        (["fit", "--function", "absent.py:line"], "cannot be read"),
        (["fit", "--function", "model.py:line", "--model", "a*x"], "keep one"),
        (["scan", "--between-groups"], "add --correlation"),
    ],
)
def test_refused_options(tmp_path, arguments, cause):
    run = stave(*arguments, write(tmp_path / "input.yaml", GROUPS))
    assert (run.exit_code, cause in run.stderr) == (2, True)


def test_a_scan_between_groups(tmp_path):
    path = write(tmp_path / "input.yaml", GROUPS)
    scan = ("--correlation", "s", "--between-groups", "--range", "0,0.5,1", "-m", "chi2", "--format", "csv")
    header, *lines = (line.split(",") for line in stave("scan", path, *scan).stdout.splitlines())
    errors = [float(line[header.index("plus")]) for line in lines]
    assert errors == pytest.approx([(1 / 4 + (1 + rho) / 2) ** 0.5 for rho in (0, 0.5, 1)])
