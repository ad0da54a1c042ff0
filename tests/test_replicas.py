"""Replicas and eigenvector sets carry each method's uncertainty to a prediction made elsewhere."""

import numpy as np
import pytest
from pytest import approx
from running import INPUTS, TWO_ROWS, stave, write
from scipy import stats

from stavetool import Combiner, Estimate, InputError, Result, Table, combine, load, with_model

METHODS = ["chi2", "pdg", "gvm", "gmm", "random", "bayes"]
LEVELS, COUNT = stats.norm.cdf([-1, 0, 1]), 20_000
NOISE = 0.06  # of an error: four times that of a quantile, with the chains' own
FRACTIONS = """
r: 0.3
relations: [a + b + c = 1]
derived: {R: a/b}
parameters: {c: {min: 0}}
measurements:
  - {quantity: a, value: 0.60, stat: 0.02, sys: 0.02}
  - {quantity: a, value: 0.55, stat: 0.02, sys: 0.02}
  - {quantity: b, value: 0.40, stat: 0.02, sys: 0.02}
  - {quantity: b, value: 0.42, stat: 0.02, sys: 0.02}
  - {quantity: c, value: 0.02, stat: 0.02, sys: 0.02}
"""


def ends(estimate):
    return estimate.value - estimate.minus, estimate.value, estimate.value + estimate.plus


def line(start=0, model="a + b*x"):
    x, y = np.arange(8.0), [1.1, 1.3, 2.2, 2.4, 4.6, 3.4, 4.1, 4.3]
    return with_model(Table.from_arrays(y, x=start + x, stat=0.1, sys=0.2, r=0.4), model)


@pytest.mark.parametrize("method", ["chi2", "pdg", "gvm", "random", "bayes"])
def test_replicas_have_the_methods_intervals(method):
    result = combine(line(), method)
    sets = result.replicas(COUNT)
    for column, estimate in zip(sets.T, result.parameters.values(), strict=True):
        assert np.quantile(column, LEVELS) == approx(ends(estimate), abs=NOISE * estimate.error)
    assert np.corrcoef(sets.T)[0, 1] == approx(result.correlation[0, 1], abs=0.03)


def test_replicas_keep_the_asymmetry_of_gvm():
    result = combine(Table.from_arrays([0, 0.3, 2.6], stat=0.2, sys=0.5, r=0.5), "gvm")
    mu = result.parameters["mu"]
    assert mu.plus > 1.1 * mu.minus
    assert np.quantile(result.replicas(COUNT), LEVELS) == approx(ends(mu), abs=NOISE * mu.error)


def test_replicas_of_a_mixture_keep_its_peaks():
    result = combine(Table.from_arrays([0, 0.1, -0.1, 10, 10.1, 9.9, 10.2, 9.8, 10], error=0.5), "gmm")
    sets = result.replicas(COUNT)[:, 0]
    assert not ((sets > 2) & (sets < 8)).any()
    assert np.mean(sets > 5) == approx(2 / 3, abs=0.015)
    assert sets[sets < 5].std() == approx(
        min(result.components, key=lambda c: c.weight).parameters["mu"].error, rel=0.04
    )
    assert 0 < np.mean(sets[:50] > 5) < 1


def test_replicas_visit_each_equal_solution():
    result = combine(load(INPUTS / "ckm-gamma.yaml"), "chi2")
    gamma = result.replicas(4000)[:, list(result.parameters).index("gamma")]
    assert np.mean(gamma > 150) == approx(0.5, abs=0.04)
    inside = [(low < gamma) & (gamma < high) for low, high in result.parameters["gamma"].intervals]
    assert np.any(inside, 0).mean() == approx(0.683, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_sets_keep_to_bounds_and_relations(table_from, method):
    result = combine(table_from(FRACTIONS), method, interval="bartlett")
    for sets in (result.replicas(), result.eigenvectors()):
        a, b, c, ratio = sets.T
        assert a + b + c == approx(1, abs=1e-9)
        assert c.min() >= 0 and ratio == approx(a / b)
    assert len(sets) == 5


@pytest.mark.parametrize("method", ["chi2", "gmm", "bayes"])
def test_sets_keep_to_a_circle(table_from, method):
    rows = "[{quantity: a, value: 0.9, error: 0.2}, {quantity: b, value: 0.5, error: 0.2}]"
    result = combine(table_from(f"relations: [a^2 + b^2 = 1]\nmeasurements: {rows}"), method)
    for sets in (result.replicas(), result.eigenvectors()):
        assert np.hypot(*sets.T) == approx(1, abs=1e-8)
    assert abs(sets[1, 1] - sets[2, 1]) / 2 == approx(result.parameters["b"].error, rel=0.05)


# A flat prior on the factor of an exponential does depend on it.
@pytest.mark.parametrize(
    ("method", "model", "far"),
    [(method, "a + b*x + c*x^2", 2020) for method in ("chi2", "gvm", "bayes")]
    + [(method, "a*exp(b*x)", 60) for method in ("chi2", "gvm")],
)
def test_predictions_from_the_sets_do_not_depend_on_where_x_starts(method, model, far):
    def spreads(start):
        result, x = combine(line(start, model), method, interval="asymptotic"), start + 3.0
        curve = (lambda a, b, c: a + b * x + c * x * x) if "c" in model else lambda a, b: a * np.exp(b * x)
        members = curve(*result.eigenvectors().T)
        return np.ptp(np.quantile(curve(*result.replicas(4000).T), LEVELS)), np.linalg.norm(
            members[1::2] - members[2::2]
        )

    assert spreads(far) == approx(spreads(0), rel=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cl", ["1sigma", "90%"])
def test_the_master_formulas_give_the_methods_errors(method, cl):
    result = combine(line(), method, cl=cl, interval="bartlett")
    sets, estimates = result.eigenvectors(), result.parameters.values()
    shifts = (sets[1:] - sets[0]).reshape(-1, 2, 2)
    assert sets[0] == approx([each.value for each in estimates]) and len(sets) == 5
    assert np.linalg.norm(shifts[:, 0] - shifts[:, 1], axis=0) / 2 == approx(
        [e.error for e in estimates], rel=0.01
    )
    assert np.linalg.norm(shifts.max(1), axis=0) == approx([each.plus for each in estimates], rel=0.01)
    assert np.linalg.norm(shifts.min(1), axis=0) == approx([each.minus for each in estimates], rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_replicas_follow_the_seed_and_not_the_level(method):
    table = Table.from_arrays([0, 0.3, 2.6], stat=0.2, sys=0.5, r=0.3)
    settings = ({}, {"cl": "95%"}, {"seed": 1})
    same, wider, other = (
        combine(table, method, interval="bartlett", **each).replicas(50) for each in settings
    )
    assert wider == approx(same) and other != approx(same)


def test_a_plug_ins_sets_have_its_errors(monkeypatch):
    plug_in = Combiner("mine", "", lambda table, options: Result({"mu": Estimate(5, 1, 2)}))
    monkeypatch.setattr("stavetool.combiners.find", lambda name: plug_in)
    result = combine(Table.from_arrays([4, 6], error=1), "mine")
    assert result.eigenvectors()[:, 0] == approx([5, 7, 4], abs=1e-3)
    assert np.quantile(result.replicas(COUNT), LEVELS) == approx([4, 5, 7], abs=NOISE * 1.5)
    with pytest.raises(InputError, match="whole number"):
        result.replicas(0)


def test_the_files_hold_what_python_gives(tmp_path):
    path, replicas, members = write(tmp_path / "in.yaml", FRACTIONS), tmp_path / "r.csv", tmp_path / "e.csv"
    run = stave("fit", path, "-m", "pdg", "--cl", "95%", "--replicas", replicas, "--eigenvectors", members)
    result = combine(load(path), "pdg", cl="95%")
    assert run.exit_code == 0 and replicas.read_text().startswith("a,b,c,R\n")
    assert np.loadtxt(replicas, delimiter=",", skiprows=1) == approx(result.replicas())
    assert np.loadtxt(members, delimiter=",", skiprows=1) == approx(result.eigenvectors())
    stave("combine", path, "-m", "chi2", "--replicas", replicas, "--count", 7)
    assert len(replicas.read_text().splitlines()) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--replicas", "r.csv"], "choose one of chi2, pdg, gvm, gmm with -m"),
        (["-m", "chi2,gvm", "--eigenvectors", "r.csv"], "choose one of chi2, gvm with -m"),
        (["-m", "chi2", "--count", "5"], "add --replicas"),
        (["-m", "chi2", "--replicas", "r.csv", "--count", "0"], "--count"),
        (["-m", "chi2", "--replicas", "r.npy"], "writes CSV"),
        (["-m", "chi2", "--replicas", "-"], "standard output"),
        (["-m", "chi2", "--replicas", "r.csv", "--eigenvectors", "r.csv"], "two outputs"),
        (["in.yaml", "-m", "chi2", "--replicas", "r.csv"], "one combination"),
    ],
)
def test_bad_usage_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    run = stave("combine", write(tmp_path / "in.yaml", TWO_ROWS), *arguments)
    assert run.exit_code == 2 and message in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.yaml"]


@pytest.mark.parametrize(
    ("rows", "warned"),
    [
        ("{x: 1, value: 1, error: 1}, {x: 2, value: 2, error: 1}", True),
        ("{x: 1, quantity: bin1, value: 1, error: 1}, {x: 1, quantity: bin1, value: 2, error: 1}", False),
        ("{x: 1, quantity: bin1, value: 1, error: 1}, {x: 2, quantity: bin2, value: 2, error: 1}", False),
        (
            "{x: 1, slopes: {a: 1}, value: 1, error: 1}, {x: 2, slopes: {a: 2}, value: 2, error: 1}",
            False,
        ),
    ],
)
def test_an_x_that_only_labels_points_draws_no_warning(rows, warned):
    run = stave("combine", "-", "-m", "chi2", stdin=f"measurements: [{rows}]")
    assert run.exit_code == 0 and ("no notice of x" in run.stderr) == warned


def master_errors(members):
    shifts = (members[1:] - members[0]).reshape(-1, 2, members.shape[1])
    return np.linalg.norm([np.minimum(shifts.min(1), 0), np.maximum(shifts.max(1), 0)], axis=1)


@pytest.mark.parametrize("c", [-0.06, -0.01, 0.025])
def test_a_bound_does_not_narrow_what_is_independent_of_it(table_from, c):
    rows = [
        {"quantity": name, "value": v, "error": 0.02} for name, v in zip("abc", (0.6, 0.43, c), strict=True)
    ]
    head = "relations: [a + b + c = 1]\nderived: {D: a - b, R: a/b}\nparameters: {c: {min: 0}}"
    result = combine(table_from(f"{head}\nmeasurements: {rows}"), "chi2")
    replicas, errors = result.replicas(COUNT), master_errors(result.eigenvectors())
    # With equal errors, a - b is independent of a + b, and so of c.
    assert errors[:, 3] == approx(0.02 * np.sqrt(2), rel=0.01)
    assert replicas[:, 3].std() == approx(0.02 * np.sqrt(2), rel=0.02)
    for index, name in ((2, "c"), (4, "R")):
        estimate = result.parameters[name]
        noise = NOISE * estimate.plus
        assert errors[:, index] == approx([estimate.minus, estimate.plus], abs=noise)
        assert np.quantile(replicas[:, index], LEVELS) == approx(ends(estimate), abs=noise)


def test_a_bound_on_the_slope_leaves_the_error_of_the_lines_middle(table_from):
    rows = "[{x: 10, value: 1.0(1)}, {x: 11, value: 1.1(1)}, {x: 12, value: 0.95(10)}]"
    head = "model: a + b*x\nderived: {y: a + 11*b}\nparameters: {b: {min: 0}}"
    result = combine(table_from(f"{head}\nmeasurements: {rows}"), "chi2")
    assert master_errors(result.eigenvectors())[:, 2] == approx(0.1 / np.sqrt(3), rel=0.01)
    assert result.replicas(COUNT)[:, 2].std() == approx(0.1 / np.sqrt(3), rel=0.02)


@pytest.mark.parametrize("option", ["--replicas", "--eigenvectors"])
def test_sets_without_a_derived_value_are_counted(tmp_path, option):
    text, path = "derived: {m: sqrt(m2)}\nmeasurements: [{quantity: m2, value: 0.05(21)}]", tmp_path / "s.csv"
    run = stave("combine", "-", "-m", "chi2", option, path, stdin=text)
    sets = np.loadtxt(path, delimiter=",", skiprows=1)
    assert run.exit_code == 0 and f"m in {(sets[:, 0] < 0).sum()} of the {len(sets):,} " in run.stderr
    bounded = stave("combine", "-", "-m", "chi2", option, path, stdin=text + "\nparameters: {m2: {min: 0}}")
    assert "nan" not in bounded.stderr + path.read_text()
