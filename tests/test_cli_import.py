import math

import pytest
import yaml
from running import EXTERNAL, records, stave, write

BINS = {
    "header": {"name": "pT"},
    "values": [{"low": 0, "high": 2}, {"value": "2-6"}, {"value": 7, "low": 6, "high": 9}],
}


def column(*cells, name="sigma", units="pb"):
    return {"header": {"name": name, "units": units}, "values": list(cells)}


def cell(value, *errors):
    return {"value": value, "errors": list(errors or [{"symerror": 1}])}


def sym(size, label=None):
    return {"symerror": size} | ({"label": label} if label else {})


def asym(plus, minus, label="s"):
    return {"asymerror": {"plus": plus, "minus": minus}, "label": label}


@pytest.fixture
def hepdata(tmp_path):
    def run(*columns, inputs=(), options=(), tables=1):
        table = {"independent_variables": list(inputs), "dependent_variables": list(columns)}
        text = yaml.safe_dump_all(table | {"name": f"Table {number + 1}"} for number in range(tables))
        result = stave("import", "hepdata", write(tmp_path / "table.yaml", text), *options)
        if result.exit_code == 0:
            assert stave("check", "-", stdin=result.stdout).exit_code == 0
            result.rows = yaml.safe_load(result.stdout)["measurements"]
        return result

    return run


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([asym(2, -1)], {"s": {"plus": 2, "minus": 1}}),
        ([asym(-1, 2)], {"s": {"plus": -1, "minus": 2}}),
        ([asym(2, 1)], {"s": {"up": 2, "down": 1}}),
        ([asym("", -1)], {"s": {"plus": 0, "minus": 1}}),
        ([asym("-3%", "+3%")], {"s": "-3%"}),
        ([asym("10%", -1)], {"s": {"plus": 5, "minus": 1}}),
        ([sym(2, "sys,MC-stat")], {"MC-stat": 2}),
        ([sym(2, "sys,stat")], {"sys,stat": 2}),
        ([sym(2, "sys"), sym(3, "sys")], {"sys": 2, "sys-2": 3}),
        ([sym(2), sym(" "), sym(3)], {"unlabelled": 2, "unlabelled-3": 3}),
        ([sym(4, "syst."), sym(5, "total")], 4),
        ([sym(3, "a"), sym(4, "b"), sym(5, "sys,total")], {"a": 3, "b": 4}),
        ([sym(3, "a"), sym(5, "total syst.")], {"a": 3, "sys": 4}),
        ([sym(1, "x: [y]\n#")], {"x: [y] #": 1}),
    ],
)
def test_hepdata_errors(hepdata, errors, expected):
    (row,) = hepdata(column(cell(50, sym(3, "Stat."), *errors))).rows
    assert row == {"name": "row 1", "value": 50, "stat": 3, "sys": expected}


def test_a_one_sided_shift_keeps_its_direction(hepdata):
    (row,) = hepdata(column(cell(50, sym(3, "stat"), asym(-2, "")))).rows
    assert row["sys"]["s"] == {"plus": -2, "minus": 0}
    (row,) = hepdata(column(cell(50, sym(3, "stat"), asym("", 2)))).rows
    assert math.copysign(1, row["sys"]["s"]["plus"]) == -1 and row["sys"]["s"]["minus"] == 2


def test_hepdata_points_for_a_fit(hepdata):
    run = hepdata(column(cell(1), cell(4), cell(7.5)), inputs=[BINS], options=["--model", "a*x"])
    assert [row["bin"] for row in run.rows] == [[0, 2], [2, 6], [6, 9]]
    (fitted,) = records(stave("fit", "-", "-m", "chi2", "--format", "json", stdin=run.stdout))
    assert fitted["results"]["chi2"]["parameters"]["a"]["value"] == pytest.approx(1)


def test_hepdata_missing_bins_and_selection(hepdata):
    columns = column(cell(1), cell("-"), cell(3), name="ee"), column(cell(4), cell(5), cell(6), name="mm")
    run = hepdata(*columns, inputs=[BINS], options=["--column", "EE", "--table", "2"], tables=2)
    assert [row["value"] for row in run.rows] == [1, 3] and "row 2 has no number" in run.stderr
    run = hepdata(*columns, inputs=[BINS], options=["--column", 1, "--column", 2, "--rows", 3])
    assert [(row["name"], row["value"]) for row in run.rows] == [("ee", 3), ("mm", 6)]
    for options, tables, reason in [
        ([], 1, "--column"),
        ([], 2, "--table"),
        (["--column", 1, "--rows", 4], 1, "1-3"),
    ]:
        run = hepdata(*columns, inputs=[BINS], options=options, tables=tables)
        assert run.exit_code == 2 and reason in run.stderr


@pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the external data sets are absent")
def test_real_hepdata_files():
    paths = sorted((EXTERNAL / "hepdata").iterdir())
    for path in paths:
        run = stave("import", "hepdata", path, "--table", 1, "--column", 1, "--correlation", "none")
        assert run.exit_code == stave("check", "-", stdin=run.stdout).exit_code == 0, path
    matrix = stave(
        "import", "hepdata", next(path for path in paths if "BELLE" in path.name), "--table", "Table 5"
    )
    assert len(paths) == 8 and matrix.exit_code == 2 and "correlation matrix" in matrix.stderr
