import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stavetool.formula import FUNCTIONS, FormulaError, parse
from stavetool.formula.operations import PARTIALS

X = np.array([0.2, 0.45, 0.7])


def evaluate(text, x=X, **parameters):
    model = parse(text).bind(np.asarray(x, float), {})
    with np.errstate(all="ignore"):
        values, jacobian = model.with_jacobian(np.array([[parameters[name] for name in model.parameters]]))
    return values[0], jacobian[0]


def assert_derivatives_match_differences(text, theta):
    model = parse(text).bind(X, {})
    values, jacobian = model.with_jacobian(theta)
    assert np.array_equal(values, model.values(theta))
    for index, step in enumerate(1e-6 * np.eye(theta.shape[1])):
        difference = (model.values(theta + step) - model.values(theta - step)) / 2e-6
        assert jacobian[:, index] == pytest.approx(difference, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2", 2 * X**2),
        ("-x^2", -(X**2)),
        ("2^3^2 + x", 512 + X),
        ("x^-1 + 010", 1 / X + 10),
        ("1 − 2×x² + x⁻¹", 1 - 2 * X**2 + 1 / X),
        ("cos(π*x)\n + pi", np.cos(np.pi * X) + np.pi),
        ("1/2", [0.5] * 3),
    ],
)
def test_precedence_and_spelling(text, expected):
    assert evaluate(text)[0] == pytest.approx(expected)


def test_parameters_come_in_order_of_appearance():
    assert parse("N*exp(-lambda*x) + e*pi + N/τ + None").parameters == ("N", "lambda", "e", "τ", "None")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_has_its_derivative(name):
    first = "a*x + 1" if name.endswith("cosh") else "a*x"
    arguments = [first, "b + x/9"][: len(PARTIALS[FUNCTIONS[name]])]
    assert_derivatives_match_differences(
        f"b*{name}({', '.join(arguments)})", np.array([[0.9, 0.3], [1.1, 0.5]])
    )


@pytest.mark.parametrize(
    "text", ["a/b/x - b", "a*a*x + (a*x)**2/b", "-(a - b*x)^3 * (a - b*x)", "a^1 * 1*b/1"]
)
def test_chain_rule(text):
    assert_derivatives_match_differences(text, np.array([[0.9, 0.3], [1.1, 0.5]]))


@pytest.mark.parametrize("text", ["a*x**b", "sqrt(a*b*x)", "(x/a)**b", "a*exp(-b/x)", "a/(1 + exp(b/x))"])
def test_derivatives_take_their_limit_at_zero(text):
    values, jacobian = evaluate(text, [0.0], a=2.0, b=0.5)
    assert values.tolist() == [0] and jacobian.tolist() == [[0], [0]]


def test_outside_the_domain_is_not_a_number():
    values, jacobian = evaluate("sqrt(a - x)", a=0.3)
    assert np.isnan(values).tolist() == np.isnan(jacobian[0]).tolist() == [False, True, True]


@pytest.mark.parametrize("text", ["a", "a*1", "x", "exp(a*x)", "a + x"])
@pytest.mark.parametrize("x", [X, X[:1]])
def test_results_may_be_overwritten(text, x):
    model = pickle.loads(pickle.dumps(parse(text).bind(x, {})))
    theta = np.ones((1, len(model.parameters)))
    before = [array.copy() for array in model.with_jacobian(theta)]
    for array in (*model.with_jacobian(theta), model.values(theta)):
        array[...] = -7
    assert all(map(np.array_equal, before, model.with_jacobian(theta)))


@pytest.mark.parametrize(
    ("text", "fixed", "linear"),
    [
        ("a + b*x", {}, (True, True)),
        ("b1*exp(-b2*x) + b3*exp(-b4*x)", {}, (True, False, True, False)),
        ("a*(b + c*x)", {}, (False, True, True)),
        ("(a + b*x)/(1 + c*x)", {}, (True, True, False)),
        ("a*a + b/b + c^2", {}, (False, False, False)),
        ("a*x^n + b", {"n": 2}, (True, True)),
    ],
)
def test_linear_parameters(text, fixed, linear):
    assert parse(text).bind(X, fixed).linear == linear


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("a + x.sum()", 6, "arithmetic"),
        ("__import__('os')", 12, "arithmetic"),
        ("a^2 + 2x", 8, "operator is missing"),
        ("a*(x + 1", 3, "never closed"),
        ("a*x)", 4, "closes nothing"),
        ("a + * x", 5, "missing before"),
        ("a +", 3, "missing after"),
        ("a(x + 1)", 1, r"a\*\("),
        ("sqr(x)", 1, "sqrt"),
        ("exp + 1", 1, "is a function"),
        ("atan2(x)", 1, "two arguments"),
        ("a + 0,5*x", 6, "comma"),
        ("y = a*x", 3, "right-hand side"),
        ("1e999*x", 1, "too large"),
        (" ", 1, "empty"),
        ("x+" * 1000 + "x", 1, "2,000"),
    ],
)
def test_errors_point_at_their_column(text, column, cause):
    with pytest.raises(FormulaError, match=cause) as caught:
        parse(text)
    assert caught.value.column == column


def test_extreme_formulas_neither_recurse_nor_run_away():
    assert evaluate("+".join("a" * 1000), a=1.0)[1].tolist() == [[1000] * 3]
    assert evaluate("9^9^9^9^9 + x")[0].tolist() == [np.inf] * 3
    with pytest.raises(FormulaError, match="nested"):
        parse("(" * 900 + "x" + ")" * 900)


PIECES = [*"ax1.+-*/^(),e ²[]'", "**", "exp(", "max(", "lambda", "-" * 900, "a^" * 450]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.one_of(st.text(max_size=20), st.lists(st.sampled_from(PIECES), max_size=9).map("".join)))
def test_any_text_gives_a_model_or_a_diagnostic(text):
    try:
        formula = parse(text)
    except FormulaError as error:
        assert 1 <= error.column <= max(len(text), 1)
    else:
        values, jacobian = evaluate(text, **dict.fromkeys(formula.parameters, 0.5))
        assert (values.shape, jacobian.shape) == ((3,), (len(formula.parameters), 3))
