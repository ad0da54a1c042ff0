"""Tables from arrays, DataFrames and numbers that carry their errors."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from running import contents, write
from uncertainties import correlated_values, covariance_matrix, ufloat

from stavetool import Table, combine, load, with_model
from stavetool.errors import InputError

VALUES = np.array([10.0, 12.0, 11.0])
COVARIANCE = np.array([[1, 0.6, 0], [0.6, 4, 0], [0, 0, 2.25]])


def least_squares(values, covariance):
    weights = np.linalg.solve(covariance, np.ones(len(values)))
    return approx((weights @ values / weights.sum(), weights.sum() ** -0.5), rel=1e-6)


def average(table):
    estimate = combine(table, "chi2").parameters["mu"]
    return estimate.value, estimate.plus


@pytest.mark.parametrize(
    "make",
    [
        lambda: Table.from_arrays(VALUES, covariance=COVARIANCE),
        lambda: Table.from_arrays(pd.Series(VALUES), covariance=pd.DataFrame(COVARIANCE)),
        lambda: Table.from_arrays(correlated_values(VALUES, COVARIANCE)),
        lambda: Table.from_arrays(np.array(correlated_values(VALUES, COVARIANCE))),
        lambda: Table.from_frame(pd.DataFrame({"value": correlated_values(VALUES, COVARIANCE)})),
        lambda: Table.from_frame({"m": correlated_values(VALUES, COVARIANCE)}, {"value": "m"}),
    ],
)
def test_a_covariance_gives_generalised_least_squares(make):
    assert average(make()) == least_squares(VALUES, COVARIANCE)


def test_numbers_that_share_a_factor_are_correlated():
    scale = ufloat(1, 0.1)
    numbers = [ufloat(10, 1) * scale, ufloat(9, 2), ufloat(12, 1) / scale, ufloat(11e-1, 1e-1) * 10]
    table = Table.from_arrays(numbers)
    assert [block.rows.tolist() for block in table.sources[0].blocks] == [[0, 2]]
    assert average(table) == least_squares([10, 9, 12, 11], covariance_matrix(numbers))


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        ({"error": [[1, 2], [3, 4]]}, ("error: +3 -1", "error: +4 -2")),
        ({"error": {"minus": [2, 1], "plus": [1, 2]}}, ("error: +1 -2", "error: +2 -1")),
        ({"sys": pd.DataFrame({"plus": [3, 4], "minus": [1, 2]})}, ("sys: +3 -1", "sys: +4 -2")),
        ({"sys": pd.DataFrame({"a": [1, 2], "b": [3, 4]})}, ("sys: {a: 1, b: 3}", "sys: {a: 2, b: 4}")),
        (
            {"stat": 1, "sys": {"a": {"up": [1, 2], "down": [3, -4]}}},
            ("stat: 1, sys: {a: {up: 1, down: 3}}", "stat: 1, sys: {a: {up: 2, down: -4}}"),
        ),
    ],
)
def test_two_rows_of_errors(table_from, columns, fields):
    rows = ", ".join(f"{{value: 5, {each}}}" for each in fields)
    expected = table_from(f"sources: {{a: none, b: none}}\nmeasurements: [{rows}]")
    assert contents(Table.from_arrays([5, 5], **columns)) == contents(expected)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"error": [[1, 0.3], [0.3, 4]]}, "2×2 covariance or the lower and upper"),
        ({"sys": {"a": np.diag([1, 4])}}, "2×2 covariance or the lower and upper"),
        ({"value": VALUES, "error": COVARIANCE}, "a matrix as covariance="),
        ({"sys": pd.DataFrame([[1, 2], [3, 4]])}, "sources, measurements or sides"),
        ({"sys": pd.DataFrame([[1, 0], [0, 4]], ["A", "B"], ["A", "B"])}, "look like a covariance"),
        ({"value": VALUES, "sys": pd.DataFrame(np.ones((2, 3)), columns=[*"ABC"])}, "one for each value"),
        ({"error": pd.DataFrame({"a": [1, 2], "b": [3, 4]})}, "name sources under sys"),
        ({"error": {"up": 1, "down": 1}}, "signed shifts"),
        ({"stat": 1, "sys": {"stat": 2}}, "not a systematic"),
        ({"covariance": np.eye(2), "stat": 1}, "is the total"),
        ({"value": [ufloat(1, 1), ufloat(2, 1)], "sys": 1}, "their own errors"),
        ({"value": [ufloat(1, 1), 2]}, "#2 has no uncertainty"),
        ({"covariance": [1, 1]}, "2 by 2"),
        ({"covariance": [[1, 0.5], [0.1, 1]]}, "not symmetric"),
        ({"covariance": [[1, 2], [2, 1]]}, "beyond ±1"),
        ({"covariance": [[1, 0], [0, 0]]}, r"\[1, 1\] is 0"),
        ({"value": np.ma.array([1, 2], mask=[0, 1]), "error": 1}, r"value\[1\] is not a finite"),
        ({"error": 1, "measures": ["a", "a +"]}, "row 1: "),
        ({"error": 1, "bins": [0, 2, 1]}, "row 1: .*lower edge"),
        ({"error": 1, "bins": [0, 1]}, "3 edges"),
        ({"error": 1, "at": [1, 2]}, "must name each column"),
    ],
)
def test_doubtful_arrays_are_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        Table.from_arrays(**{"value": [1, 2]} | columns)


def subjects(table):
    numbers = [table.x, table.x_error, table.bins, table.theory, dict(table.at), dict(table.slopes)]
    return table.quantities, table.measures, [each.name for each in table.parameters], repr(numbers)


@pytest.mark.parametrize(
    ("columns", "model", "first", "second"),
    [
        ({"quantities": ["a", ""], "measures": [None, "b/a"]}, None, "quantity: a", "measures: b/a"),
        ({"theory": [1, 2], "slopes": {"c": [3, 0]}}, None, "theory: 1, slopes: {c: 3}", "theory: 2"),
        ({"bins": [0, 1, 3]}, "a*x", "bin: [0, 1]", "bin: [1, 3]"),
        (
            {"x": [1, 2], "x_error": [0.1, 0], "at": {"T": 5}},
            "a*x*T",
            "x: 1, x_error: 0.1, at: {T: 5}",
            "x: 2, at: {T: 5}",
        ),
        ({"x": [1, np.nan], "measures": ["", "a*b"]}, "a*x", "x: 1", "measures: a*b"),
    ],
)
def test_arrays_say_what_a_file_does(table_from, columns, model, first, second):
    table = Table.from_arrays([1, 2], error=1, **columns)
    rows = f"measurements: [{{value: 1, error: 1, {first}}}, {{value: 2, error: 1, {second}}}]"
    expected = table_from(f"model: {model}\n{rows}" if model else rows)
    assert subjects(with_model(table, model) if model else table) == subjects(expected)
    assert contents(table) == contents(expected)


SHEET = """name,value (GeV),stat,sys.a (full),exclude
"#1, old",1.234,0.1,0.2,False
B,2.5,0.3,,True
C,3,1,-1,False
"""


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("name"),
        lambda frame: frame.set_index("name").rename_axis(None),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"stat": "float32"}).set_axis([7, 3, 5]),
        lambda frame: frame.to_dict("list"),
    ],
)
def test_a_frame_is_read_as_its_sheet(tmp_path, change):
    path = write(tmp_path / "a.csv", SHEET)
    table = Table.from_frame(change(pd.read_csv(path)))
    assert contents(table) == contents(load(path)) and table.unit == "GeV"


def test_columns_of_a_frame_are_picked_by_heading_or_number():
    frame = pd.DataFrame({"z": [1, 2], "mb": [3, 4], "dmb": [5, 6], "ra": ["a", "b"]}).set_index("z")
    table = Table.from_frame(frame, {"x": "z", "value": "mb", "error": 2})
    assert (table.x.tolist(), table.values.tolist(), table.errors()[0].tolist()) == ([1, 2], [3, 4], [5, 6])
    assert Table.from_frame(pd.DataFrame([[7, 1], [8, 1]]), {"value": 0, "error": 1}).values.tolist() == [
        7,
        8,
    ]


@pytest.mark.parametrize(
    ("frame", "columns", "cause"),
    [
        ({"value": [1, np.nan], "error": [1, 1]}, None, "row 1: .*no value"),
        ({"value": [1], "error": [1], "ra": [1]}, None, "'ra'.*columns={"),
        ({"m": [1]}, {"value": "n"}, "no columns called 'n'"),
        ({"value": [1, 2], "error": [1]}, None, "same length"),
        ([1, 2], None, "takes a DataFrame"),
    ],
)
def test_doubtful_frames_are_refused(frame, columns, cause):
    with pytest.raises(InputError, match=cause):
        Table.from_frame(frame, columns)
