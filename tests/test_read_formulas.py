"""What rows measure: formulas, predictors, linear theories and Python functions."""

import inspect
import pickle
from functools import partial

import numpy as np
import pytest
from running import TWO_ROWS, stave, write

from stavetool import with_model
from stavetool.errors import InputError
from stavetool.read import load, read_documents
from stavetool.read.functions import FileFunction
from stavetool.table import Axis, Constraint, Parameter

AB = "measurements:\n  - {quantity: a, value: 10(1)}\n  - {quantity: b, value: 2.0(5)}\n"
POINTS = "measurements:\n" + "".join(
    f"  - {{x: {x}, at: {{T: {x * x}}}, value: {x}(1)}}\n" for x in (1, 2, 3)
)


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: load(write(tmp_path / "input.yaml", text), **options)


def names(table):
    return [parameter.name for parameter in table.parameters]


def test_kinds_of_rows_mix(read):
    table = read(
        "model: c*shape\nderived: {twice: 2*R, R: a/b, shape: x + T*d}\nrelations: [a + b + rest = 20]\n"
        + POINTS
        + "  - {measures: a, value: 10(1)}\n  - {measures: a*b, value: 20(1)}\n"
        + "  - {quantity: R, value: 5(1)}\n"
        + "expect: {method: chi2, parameter: twice, value: 10}"
    )
    assert names(table) == ["c", "d", "a", "b", "rest"]
    assert table.quantities == ("", "", "", "a", "", "R")
    assert table.measures == ("", "", "", "", "a*b", "")
    assert table.points.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(table.at["T"], [1, 4, 9, np.nan, np.nan, np.nan])
    assert [str(relation) for relation in table.relations] == ["a + b + rest = 20"]
    assert list(table.derived) == ["twice", "R", "shape"]


def test_x_is_a_parameter_where_no_row_has_a_position(read):
    table = read("measurements: [{quantity: x, value: 1(1)}, {measures: x + y, value: 2(1)}]")
    assert names(table) == ["x", "y"]


def test_bins_and_errors_in_x(read):
    table = read("model: a*x\nmeasurements: [{bin: [1, 4], value: 1(1)}, {x: -5, x_error: 2%, value: 2(1)}]")
    assert (table.x.tolist(), table.x_error.tolist()) == ([2.5, -5], [0, 0.1])
    np.testing.assert_array_equal(table.bins, [[1, 4], [np.nan, np.nan]])


def test_spectra_are_combined_bin_by_bin(read):
    rows = [f"{{group: {g}, bin: [{low}, {low + 1}], value: 1(1)}}" for g in "AB" for low in (0, 1)]
    assert read(f"measurements: [{', '.join(rows)}]").quantities == ("0 to 1", "1 to 2") * 2


def test_a_linear_theory_with_patterns(read):
    table = read(
        'parameters: {"p*": {constraint: 0(1)}, "pdf*": {constraint: 0(2)}, pdf2: {fixed: 1}}\n'
        "measurements:\n  - {theory: 3, slopes: {pdf1: 0.5, p: 1}, value: 3(1)}\n"
        "  - {theory: 4, slopes: {pdf2: 2}, value: 3(1)}\n"
        "  - {quantity: p, value: 0(1)}"
    )
    assert {p.name: p.constraint for p in table.parameters} == {
        "p": Constraint(0, 1),
        "pdf1": Constraint(0, 2),
        "pdf2": None,
    }
    np.testing.assert_array_equal(table.theory, [3, 4, np.nan])
    assert table.slopes["pdf2"].tolist() == [0, 2, 0]


def test_a_name_with_a_star_is_no_pattern(read):
    table = read("parameters: {D*: {min: 0}}\n" + AB.replace("y: a", "y: D*").replace("y: b", "y: D0"))
    assert [parameter.min for parameter in table.parameters] == [0, -np.inf]


@pytest.mark.parametrize("name", ["a+", "a-pi", "R(a)", "a-2", "a/c", "a b"])
def test_names_that_are_no_formulas_of_the_others(read, name):
    assert names(read(AB + f"  - {{quantity: '{name}', value: 1(1)}}")) == ["a", "b", name]


def test_row_keys(read):
    table = read(
        "measurements:\n  - {value: 1.50, stat: 2, sys: 10%, k: 2, dof: 8}\n  - {value: 1.2e3, variance: 9}\n"
        "  - {value: 80.4335(94), k: 2, dof: inf}\n  - {value: 1, stat: 1, sys: {up: -1, down: -0.2}}"
    )
    stat, sys, error = table.sources
    assert (stat.up[0], sys.up.tolist(), sys.down.tolist()) == (1, [0.05, -1], [-0.05, -0.2])
    assert (sys.r[0], error.r.tolist(), error.up.tolist()) == (0.25, [0, 0], [3, 0.0047])
    assert [source.of for source in table.sources] == ["measured", "fitted", "measured"]
    assert table.last_digits.tolist() == [-2, 2, -4, 0]


def test_a_joint_reference_and_the_plot(read):
    table = read(
        AB + "derived: {R: a/b}\nreference: {name: SM, values: {a: 9(2), R: {value: 4}}, correlation: 0.3}\n"
        "plot: {x: mass, y: {range: [1, 2], log: yes}, methods: {GVM: Ours}}"
    )
    assert [(p.parameter, p.value, p.error) for p in table.reference.parts] == [("a", 9, 2), ("R", 4, 0)]
    assert table.reference.correlation.tolist() == [[1, 0.3], [0.3, 1]]
    shown = table.display
    assert (shown.x, shown.y, shown.methods) == (Axis("mass"), Axis("", (1, 2), True), {"gvm": "Ours"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (AB + "  - {quantity: a/b, value: 5(1)}", "4:5: error: .*write measures"),
        (AB + "  - {measures: a*/b, value: 5(1)}", "4:18: error: in measures"),
        (AB + "  - {measures: 2*pi, value: 5(1)}", "no parameter"),
        (AB + "  - {measures: a*b, quantity: c, value: 5(1)}", "keep one"),
        (AB + "  - {value: 5(1)}", "say which"),
        (AB + "derived: {u: v + a, v: u*b}", "cycle u → v → u"),
        (AB + "derived: {R: aa/b}", "nothing measures 'aa'; did you mean 'a'"),
        (AB + "derived: {R(D): a/b}", "could not be used"),
        (AB + "derived: {R: a/b}\nparameters: {R: {min: 0}}", "is derived"),
        (AB + "relations: [a + b]", "one ="),
        (AB + "relations: [a <= b]", "min or max"),
        (AB + "relations: [a = b +]", "4:19: error: in this relation"),
        (AB + "parameters: {'pdf*': {min: 0}}", "no parameter fits"),
        (AB + "model: a*x", "no measurement is a point"),
        (AB + "reference: {values: {a: 1(1), c: 1(1)}}", "no parameter is named 'c'"),
        (POINTS + "  - {x: 4, value: 1(1)}\nmodel: a*T", "has no T"),
        (POINTS + "model: a*t + x", "spell them alike"),
        (POINTS + "model: a*x\nrelations: [a = T]", "is a predictor"),
        (POINTS + "  - {x: 1, theory: 1, slopes: {a: 1}, value: 1(1)}\nmodel: a*x", "linear theory"),
        (POINTS + "  - {bin: [0, 1], x_error: 1, value: 1(1)}", "no x_error"),
        (POINTS + "  - {bin: [1, 0], value: 1(1)}", "lower edge"),
        (TWO_ROWS + "  - {value: 1, stat: 1, sys: {plus: -1, minus: -0.2}}", "{up: "),
        (TWO_ROWS + "  - {value: 1, sys: 1, stat: {up: 1, down: 2}}", "both ways"),
        (TWO_ROWS + "  - {value: 1(1), k: 0}", "coverage factor"),
        (TWO_ROWS + "  - {value: 1(1), dof: 3, r: 0.1}", "dof sets r"),
        (TWO_ROWS + "  - {value: 1, variance: -1}", "negative"),
        (TWO_ROWS + "plot: {x: {range: [0, 1], log: true}}", "log axis"),
        ("dependent_variables: []\nindependent_variables: []", "stave import hepdata"),
        ("[hessian]\n a 1\n[end hessian]\n", "stave import convino"),
        ("global:\n  n_meas: 2\ndata:\n  measurements: []", "stave import gvm"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(text)
    assert len(caught.value.diagnostics) == 1


def test_one_cause_gives_one_message(tmp_path):
    rows = "".join(f"  - {{value: '{row},5', error: 1, nmae: A}}\n" for row in range(300))
    (document,) = read_documents([str(write(tmp_path / "input.yaml", "measurements:\n" + rows))])
    assert [(p.place.line, "299 more" in p.message) for p in document.diagnostics] == [(2, True)] * 2


def curve(x, T, a, b=3, method="quad", scale=1.0):
    return a * x + b * T


def test_a_function_keeps_the_other_rows(read):
    table = read(
        POINTS + "  - {measures: a*c, value: 1(1)}\nmodel: a*x + d\nderived: {R: a/c, S: d^2}\n"
        "parameters: {a: {min: 0}}"
    )
    changed = with_model(table, partial(curve, scale=2), Parameter("c", start=4))
    assert changed.model == "curve(x, T, a, b)"
    assert [(p.name, p.start, p.min == 0) for p in changed.parameters] == [
        ("a", None, True),
        ("b", 3, False),
        ("c", 4, False),
    ]
    assert (changed.measures, changed.derived) == (table.measures, {"R": "a/c"})
    again = with_model(changed, "u*T")
    assert (names(again), again.function) == (["u", "a", "c"], None)
    with pytest.raises(InputError, match="call the position x"):
        with_model(table, lambda z, a: a * z)


def test_a_function_from_a_file_travels_without_it(read, tmp_path):
    path = write(tmp_path / "model.py", "def line(x, a, b=2):\n    return a + b * x\n")
    table = read(
        POINTS + "parameters: {a: {fixed: 1}}\nderived: {c: 2*b}", model=FileFunction(f"{path}:line")
    )
    path.unlink()
    function = pickle.loads(pickle.dumps(table.function))
    assert (function(x=3, a=1, b=2), list(inspect.signature(function).parameters)) == (7, ["x", "a", "b"])
    assert [(p.fixed, p.start) for p in table.parameters] == [(1, None), (None, 2)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def lin(x, a): ...", "did you mean 'lin'"),
        ("\ndef line(x, a) ...", "model.py:2:1: error: loading this file raised SyntaxError"),
        ("\n\nimport absent_module", "model.py:3:1: error: loading this file raised ModuleNotFoundError"),
        ("def line(x, *p): ...", "by name"),
    ],
)
def test_a_function_that_cannot_be_loaded(tmp_path, source, cause):
    data, path = write(tmp_path / "input.yaml", POINTS), write(tmp_path / "model.py", source)
    run = stave("fit", data, "--function", f"{path}:line")
    assert (run.exit_code, run.stderr.count("\n"), cause in run.stderr) == (2, 1, True)
