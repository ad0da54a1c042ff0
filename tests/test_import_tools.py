"""`stave import convino` and `stave import gvm`."""

import numpy as np
import pytest
import yaml
from running import INPUTS, records, stave, write

from stavetool import load

CONFIG = """Anything before the blocks is ignored.
[global]
  normalise = true
[end global]
[inputs]
  nFiles = 2
  file0 = plain.txt
  file1 = fitted.txt  # a comment
[end inputs]
[observables]
  low = p1 + f1
  high = p2
[end observables]
[correlations]
  lumi = (0.1 & -0.9 : 0.9) JES + (0.3) jes
  #!FILE = more.txt
[end correlations]
[uncertainty impacts]
  jets = jes + JES
[end uncertainty impacts]
"""
PLAIN = """[not fitted]
      lumi  jes      stat
  p1  2     (-3+4)   1
  p2  -1    (+1e-1+2)  2
[end not fitted]
[systematics]
  lumi = relative
[end systematics]
[estimates]
  n_estimates = 2
  name_0 = p1
  value_0 = 100;
  name_1 = p2
  value_1 = 50;
[end estimates]
"""
FITTED = """[correlation matrix]
  JES (0.5) 1
  f1  (5)   0.6 1
[end correlation matrix]
[not fitted]
      model stat
  f1  2     99
[end not fitted]
[estimates]
  n_estimates = 1
  name_0 = f1
  value_0 = 104
[end estimates]
"""


def convino(folder, old="", new=""):
    files = {"config.txt": CONFIG, "plain.txt": PLAIN, "fitted.txt": FITTED, "more.txt": "JES = (0.7) lumi\n"}
    for name, text in files.items():
        write(folder / name, text.replace(old, new) if old else text)
    return stave("import", "convino", folder / "config.txt", "-o", folder / "out.yaml")


def test_convino_files_keep_their_meaning(tmp_path):
    assert convino(tmp_path).exit_code == 0
    table = load(tmp_path / "out.yaml")
    shifts = {source.name: np.round(table.shifts(source), 9).tolist() for source in table.sources}
    assert shifts == {
        "stat": [[1, 2, 4], [-1, -2, -4]],
        "lumi": [[2, -1], [-2, 1]],
        "jes": [[-3, 0.1], [4, 2]],
        "JES-2": [[6], [-6]],
        "model": [[2], [-2]],
    }
    assert [source.name for source in table.sources if source.follows_fit] == ["lumi"]
    assert {source.name for source in table.sources if source.category == "jets"} == {"jes", "JES-2"}
    assert {(frozenset(link[:2]), link[2]) for link in table.source_correlations} == {
        (frozenset(("lumi", "JES-2")), 0.7),
        (frozenset(("lumi", "jes")), 0.3),
    }
    assert table.quantities == ("low", "high", "low") and table.postfits[0].covariance.tolist() == [[0.25]]
    assert table.derived["low_normalised"] == "low / (low + high)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p1 + f1", "p1 + f11", "config.txt:11:1: error: 'f11' is no estimate; did you mean 'f1'?"),
        ("p1 + f1", "p1", "'f1' is part of no observable"),
        ("(0.3) jes", "(1.3) jes", "between -1 and 1"),
        ("(0.3) jes", "0.3 jes", "no list of correlations"),
        ("= relative", "= lognormal", "plain.txt:7:1: error: the type 'lognormal' is not supported"),
        ("(-3+4)", "", "plain.txt:3:1: error: this row has 2 uncertainties"),
        ("(5)", "", "fitted.txt:3:1: error: this row of the triangle needs"),
        ("JES = (0.7) lumi", "#!FILE = more.txt", "already included"),
        ("= plain.txt", "= lost.txt", "there is no file"),
        ("nFiles = 2", "nFiles = 3", "file2 is missing"),
    ],
)
def test_bad_convino_input_is_refused_at_its_place(tmp_path, old, new, message):
    run = convino(tmp_path, old, new)
    assert run.exit_code == 2 and message in run.stderr


def test_no_import_overwrites_a_file_that_it_reads(tmp_path):
    convino(tmp_path)
    run = stave("import", "convino", tmp_path / "config.txt", "-o", tmp_path / "more.txt")
    assert run.exit_code == 2 and "one of the inputs" in run.stderr


def gvm_input(folder, systematics, **data):
    rows = [
        {"label": name, "central": value, "stat_error": 0.5}
        for name, value in zip("ABC", (10, 11, 16), strict=True)
    ]
    general = {"name": "Example", "n_meas": 3, "n_syst": len(systematics), "matrix_dir": "matrices"}
    write(folder / "matrices" / "rho.txt", "1 0.5 0\n0.5 1 0.2\n0 0.2 1\n")
    document = {"global": general, "data": {"measurements": rows, **data}, "syst": systematics}
    return write(folder / "gvm.yaml", yaml.safe_dump(document))


def systematic(name, sizes, correlation, **uncertain):
    return {"name": name, "shift": {"value": sizes, "correlation": correlation}, "error-on-error": uncertain}


GVM_CASES = [
    [systematic("a", [1, -1, 0.7], "diagonal", value=0.4)],
    [systematic("a", [1, 1, 0.7], "diagonal", value=0.4, type="independent")],
    [systematic("a", [1, 0, 0.7], "diagonal", value=[0.1, 0.9, 0.3], type="independent")],
    [systematic("stat", [1, -0.5, 2], "ones", value=0.3), systematic("b", [1, 1, 1], "rho.txt")],
    [systematic("a", [1, 2, 1], "rho.txt", value=0.3, type="dependent")],
]


@pytest.mark.parametrize("data", [{}, {"stat_cov_path": "rho.txt"}])
@pytest.mark.parametrize("systematics", GVM_CASES)
def test_gvm_files_give_the_minimum_of_their_own_likelihood(tmp_path, systematics, data):
    """The likelihood of Canonero and Cowan, with every nuisance parameter explicit."""
    from scipy.optimize import minimize

    path = gvm_input(tmp_path, systematics, **data)
    rho = np.loadtxt(tmp_path / "matrices" / "rho.txt")
    precision = np.linalg.inv(rho if data else np.eye(3) / 4)
    effects = []  # each uncertain variance's shifts, for unit nuisance parameters, and its r
    for each in systematics:
        (sizes, kind), uncertain = each["shift"].values(), each["error-on-error"]
        root = {"diagonal": np.eye(3), "ones": np.ones((3, 1)), "rho.txt": np.linalg.cholesky(rho)}[kind]
        shifts, r = np.array(sizes)[:, None] * root, uncertain.get("value", 1e-4)
        apart = zip(shifts.T[:, :, None], np.broadcast_to(r, 3), strict=False)
        effects += apart if uncertain.get("type") == "independent" else [(shifts, r)]
    ends = np.cumsum([shifts.shape[1] for shifts, _ in effects])

    def objective(point):
        residual, penalty = np.array([10, 11, 16]) - point[0], 0
        for (shifts, r), u in zip(effects, np.split(point[1:], ends[:-1]), strict=True):
            residual = residual - shifts @ u
            penalty += (len(u) + 1 / (2 * r * r)) * np.log1p(2 * r * r * u @ u)
        return residual @ precision @ residual + penalty

    best = min((minimize(objective, [start, *[0] * ends[-1]]) for start in (10, 16)), key=lambda fit: fit.fun)
    text = stave("import", "gvm", path).stdout
    (record,) = records(
        stave("combine", "-", "-m", "gvm", "--interval", "asymptotic", "--format", "json", stdin=text)
    )
    assert record["results"]["gvm"]["parameters"]["mu"]["value"] == pytest.approx(best.x[0], abs=1e-3)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (systematic("a", [1, 1], "ones"), "one number for each of the 3"),
        (systematic("a", [1, 1, 1], "lost.txt"), "there is no file"),
        (systematic("a", [1, 1, 1], "ones", value=0.1, type="independent"), "needs `correlation: diagonal`"),
        ({"name": "a"}, "has no `shift`"),
    ],
)
def test_bad_gvm_input_is_refused(tmp_path, wrong, message):
    run = stave("import", "gvm", gvm_input(tmp_path, [wrong]))
    assert run.exit_code == 2 and message in run.stderr
    assert "has no `data`" in stave("import", "gvm", INPUTS / "wmass.yaml").stderr


def test_a_convino_hessian_of_estimates_alone_is_their_statistical_error(tmp_path):
    block = FITTED[: FITTED.index("[not fitted]")]
    convino(tmp_path, block, "[hessian]\n  f1 0.04\n  JES 0 1\n[end hessian]\n")
    with_source = load(tmp_path / "out.yaml").errors("stat")[0]
    write(tmp_path / "fitted.txt", FITTED.replace(block, "[hessian]\n  f1 0.04\n[end hessian]\n"))
    write(tmp_path / "config.txt", CONFIG[: CONFIG.index("[correlations]")])
    stave("import", "convino", tmp_path / "config.txt", "-o", tmp_path / "alone.yaml")
    assert load(tmp_path / "alone.yaml").errors("stat")[0] == pytest.approx([1, 2, 5])
    assert with_source == pytest.approx([1, 2, 5])
