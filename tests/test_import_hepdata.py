"""HEPData's totals, labels, matrices and records. No error may be lost or counted twice."""

import shutil

import numpy as np
import pytest
import yaml
from running import EXTERNAL, records, stave, write

from stavetool import load

EDGES = [0, 10, 30, 60]
STAT = np.array([[0.09, 0.03, 0.0], [0.03, 0.16, -0.04], [0.0, -0.04, 0.25]])
SYS = np.array([[0.16, 0.2, 0.3], [0.2, 0.64, 0.5], [0.3, 0.5, 1.44]])
VALUES = [10.0, 20.0, 30.0]
needs_external = pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the external data sets are absent")


def bins(rows=range(3), name="pT"):
    return {"header": {"name": name}, "values": [{"low": EDGES[i], "high": EDGES[i + 1]} for i in rows]}


def table(errors, values=VALUES, name="pT"):
    """`errors` maps each label to one size, or to one for each row."""
    sizes = {label: np.broadcast_to(size, len(values)).tolist() for label, size in errors.items()}
    cells = [
        {"value": value, "errors": [{"label": label, "symerror": each[row]} for label, each in sizes.items()]}
        for row, value in enumerate(values)
    ]
    outputs = [{"header": {"name": "sigma", "units": "pb"}, "values": cells}]
    return {"independent_variables": [bins(range(len(values)), name)], "dependent_variables": outputs}


def matrix(entries, name="Covariance", pairs=None, numbered=False):
    pairs = pairs or list(np.ndindex(entries.shape))
    axes = [
        {"header": {"name": "Bin"}, "values": [{"value": i + 1} for i in side]} if numbered else bins(side)
        for side in zip(*pairs, strict=True)
    ]
    cells = [{"value": float(f"{entries[pair]:.8g}")} for pair in pairs]
    return {
        "independent_variables": axes,
        "dependent_variables": [{"header": {"name": name}, "values": cells}],
    }


def roots(covariance):
    return np.sqrt(covariance.diagonal()).round(6)


def rho(covariance):
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def covariance_of(path):
    loaded = load(path)
    total = np.zeros((len(loaded), len(loaded)))
    for source in loaded.sources:
        shifts, correlation = np.zeros(len(loaded)), np.eye(len(loaded))
        shifts[source.rows] = loaded.shifts(source)[0]
        for block in source.blocks:
            correlation[np.ix_(block.rows, block.rows)] = block.matrix()
        total += correlation * np.outer(shifts, shifts)
    return total


@pytest.fixture
def imported(tmp_path):
    def run(*tables, options=()):
        paths = [write(tmp_path / f"t{n}.yaml", yaml.safe_dump(each)) for n, each in enumerate(tables, 1)]
        result = stave("import", "hepdata", *paths, *options)
        result.document = yaml.safe_load(result.stdout)
        result.path = write(tmp_path / "out.yaml", result.stdout)
        return result

    return run


SPLIT = table({"stat": roots(STAT), "sys": roots(SYS)})
TOTALS = ["total", "Total exp.", "Total (stat+syst)", "stat+syst uncertainty", "Total Unc", "(Total)"]
TOTALS += [
    "total,exp",
    "stat ⊕ syst",
    r"$\mathrm{stat.}\oplus\mathrm{syst.}$",
    "total excl. lumi",
    "combined",
]


@pytest.mark.parametrize(
    ("errors", "variance"),
    [
        *(({"stat": 3, "syst": 4, label: 5}, 25) for label in TOTALS),
        ({"stat": 1, "total syst": 3, "lumi": 2}, 14),
        ({"tot": 0.6, "lumi": 6}, 36.36),
        ({"tot": 5, "lumi": 2}, 29),
        ({"total incl. lumi": 5, "lumi": 2}, 25),
        ({"stat": 3, "sys": 4, "lumi": 2, "total": 5}, 29),
        ({"stat": 3, "sys": 4, "lumi": 12, "total": 13}, 169),
        ({"stat": 3, "sys": 4, "theory": 2, "total": 5}, 29),
        ({"stat": 3, "total": 5}, 25),
        ({"stat": 6, "total": 2}, 40),
        ({"stat": 12, "a": 3, "b": 4, "sys": 5}, 169),
        ({"stat": 12, "a": 3, "b": 4, "sys,total": 5, "total": 13}, 169),
        ({"stat": 12, "JES1": 3, "JES2": 4, "total JES": 5, "b": 1}, 170),
        ({"stat": 3, "sys": 5, "model": 4}, 50),
        ({"stat": 0.01, "sys": 0.02, "theory": 0.02, "lumi": 0.01}, 0.001),
        ({"stat": 1, "total correlated": 2, "total uncorrelated": 2}, 9),
    ],
)
def test_the_arithmetic_decides_what_a_total_holds(imported, errors, variance):
    run = imported(table(errors), options=["--average", "--correlation", "none"])
    assert covariance_of(run.path).diagonal() == pytest.approx(variance)


def test_random_breakdowns_keep_their_whole_error(imported):
    rng = np.random.default_rng(1)
    for _ in range(25):
        parts = {name: rng.uniform(1, 9, 3).round(2) for name in ("stat", "a", "b", "c", "lumi")}
        inside = [name for name in parts if name != "lumi" or rng.random() < 0.5]
        totals = {"total": inside, rng.choice(["sys", "total syst."]).item(): inside[1:]}
        sums = {
            n: np.sqrt(sum(parts[p] ** 2 for p in of)).round(2)
            for n, of in totals.items()
            if rng.random() < 0.7
        }
        run = imported(table(parts | sums), options=["--average", "--correlation", "0.5"])
        assert covariance_of(run.path).diagonal() == pytest.approx(sum(size**2 for size in parts.values()))
        assert run.stderr.count("so it is left out") == len(sums)


def test_labels_give_correlations_and_silent_ones_are_asked_for(imported):
    stated = dict.fromkeys(["lumi", "Luminosity", "norm", "cor", "sys,corr", "fully correlated"], "full")
    stated |= dict.fromkeys(["uncor", "Uncorrelated syst.", "MC stat", "not correlated"], "none")
    silent = ["JES", "rad. corr.", "partially correlated", "aluminium"]
    data = table({label: 1 + n / 7 for n, label in enumerate([*stated, *silent])})
    expected = {label.removeprefix("sys,"): {"correlation": kind} for label, kind in stated.items()}
    run = imported(data, options=["--average"])
    assert run.document["sources"] == expected and "no label gives the correlation of JES" in run.stderr
    assert "'JES' is used by several measurements" in stave("check", run.path).stderr
    run = imported(data, options=["--average", "--correlation", "0.5"])
    assert run.document["sources"] == expected | {label: {"correlation": 0.5} for label in silent}
    assert imported(data, options=["--correlation", "2"]).exit_code == 2


LOWER = [(i, j) for i in range(3) for j in range(i + 1)]
LUMI = table({"stat": roots(STAT), "sys": roots(SYS), "lumi": 2})


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ([SPLIT, matrix(STAT + SYS)], STAT + SYS),
        ([matrix(STAT + SYS, "", LOWER[::-1] * 2, numbered=True), SPLIT], STAT + SYS),
        ([SPLIT, matrix(STAT)], STAT + np.diag(SYS.diagonal())),
        ([SPLIT, matrix(SYS), matrix(STAT)], STAT + SYS),
        ([SPLIT, matrix(STAT + SYS), matrix(STAT)], STAT + SYS),
        ([SPLIT, matrix(STAT + SYS), matrix(STAT), matrix(SYS)], STAT + SYS),
        ([SPLIT, matrix(STAT + SYS), matrix(rho(STAT + SYS), "Correlation")], STAT + SYS),
        ([SPLIT, matrix(100 * rho(STAT + SYS), "Correlation [%]")], STAT + SYS),
        ([SPLIT, matrix(rho(STAT), "Statistical correlation")], STAT + np.diag(SYS.diagonal())),
        ([SPLIT, matrix(rho(STAT), "stat. corr."), matrix(rho(STAT + SYS), "Total corr.")], STAT + SYS),
        ([LUMI, matrix(STAT + SYS)], STAT + SYS + 4),
        ([LUMI, matrix(STAT + SYS + 4)], STAT + SYS + 4),
        ([table({}), matrix(STAT + SYS)], STAT + SYS),
        ([table({}), matrix(STAT, "stat cov"), matrix(SYS, "syst cov")], STAT + SYS),
        ([table({"": roots(STAT + SYS)}), matrix(STAT, "stat cov"), matrix(SYS, "syst cov")], STAT + SYS),
        ([SPLIT, matrix((STAT + SYS)[:2, :2], numbered=True)], (STAT + SYS)[:2, :2]),
    ],
)
def test_matrices_replace_the_errors_that_they_hold(imported, tables, expected):
    run = imported(*tables, options=["--model", "a + b*x"])
    assert covariance_of(run.path) == pytest.approx(expected, abs=1e-5)


def test_chosen_rows_keep_their_part_of_the_matrix(imported):
    run = imported(SPLIT, matrix(STAT + SYS), options=["--rows", "1,3", "--average"])
    assert covariance_of(run.path) == pytest.approx((STAT + SYS)[::2, ::2])


def test_published_digits_are_kept(tmp_path):
    data = write(tmp_path / "d.yaml", yaml.safe_dump(SPLIT).replace("value: 10.0", "value: 10.000"))
    cov = write(tmp_path / "c.yaml", yaml.safe_dump(matrix(STAT + SYS)).replace("0.25", "0.2500"))
    text = stave("import", "hepdata", data, cov).stdout
    assert "value: 10.000" in text and "[0.2500]" in text


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (matrix(1000 * STAT), "matches no sum of the table's errors"),
        (matrix(np.eye(5), numbered=True), "are not those of the data"),
        (
            matrix(np.array([[0.8, 0.1, 0], [0.3, 0.7, 0], [0, 0, 1]]), "Response"),
            "no covariance or correlation",
        ),
    ],
)
def test_a_matrix_of_something_else_is_refused(imported, other, reason):
    run = imported(SPLIT, other)
    assert run.exit_code == 2 and reason in run.stderr


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_tables_of_one_spectrum_are_averaged_bin_by_bin(imported, order):
    second = np.array([11.0, 19.0, 33.0])
    other = table({"": roots(2 * STAT)}, second.tolist(), name="$p_{T}$")
    tables = [SPLIT, matrix(STAT + SYS), other, matrix(rho(STAT), "Correlation")]
    run = imported(*(tables[index] for index in order))
    rows = run.document["measurements"]
    assert [row["bin"] for row in rows] == [[0, 10], [10, 30], [30, 60]] * 2
    assert len({row["group"] for row in rows}) == 2
    (record,) = records(stave("combine", run.path, "-m", "chi2", "--format", "json"))
    weights = np.linalg.inv(STAT + SYS), np.linalg.inv(2 * STAT)
    expected = np.linalg.solve(sum(weights), weights[0] @ VALUES + weights[1] @ second)
    assert [p["value"] for p in record["results"]["chi2"]["parameters"].values()] == pytest.approx(expected)


@pytest.mark.parametrize("form", ["submission.yaml", "folder", "zip", "gztar"])
def test_a_record_brings_the_covariance_of_the_chosen_table(tmp_path, form):
    tables = {"Spectrum": SPLIT, "Other": table({"": 7}), "Covariance": matrix(STAT + SYS)}
    entries = [{"name": name, "data_file": f"{name}.yaml"} for name in tables]
    folder = write(
        tmp_path / "record" / "submission.yaml", yaml.safe_dump_all([{"comment": "x"}, *entries])
    ).parent
    for name, content in tables.items():
        write(folder / f"{name}.yaml", yaml.safe_dump(content))
    path = {"submission.yaml": folder / form, "folder": folder}.get(form)
    path = path or shutil.make_archive(tmp_path / "record", form, tmp_path, "record")
    assert "1 'Spectrum', 2 'Other'" in stave("import", "hepdata", path).stderr
    for name, expected in ("spectrum", STAT + SYS), ("Other", 49 * np.eye(3)):
        stave("import", "hepdata", path, "--table", name, "--average", "-o", tmp_path / "out.yaml")
        assert covariance_of(tmp_path / "out.yaml") == pytest.approx(expected)
    if form == "submission.yaml":
        assert (
            "one of the inputs"
            in stave("import", "hepdata", path, "--table", 1, "-o", folder / "Other.yaml").stderr
        )


def test_a_broken_archive_is_a_diagnostic(tmp_path):
    run = stave("import", "hepdata", write(tmp_path / "record.zip", "no archive"))
    assert run.exit_code == 2 and "this archive cannot be read" in run.stderr


@needs_external
@pytest.mark.parametrize(("name", "size"), [("cms-top-pt", 6), ("cms-top-pt-normalised", 5)])
def test_the_cms_tables_import_with_their_covariances(tmp_path, name, size):
    data, cov = (EXTERNAL / "hepdata-more" / f"{name}{end}.yaml" for end in ("", "-covariance"))
    stave("import", "hepdata", data, cov, "--model", "a*x", "-o", tmp_path / "out.yaml")
    cells = yaml.safe_load(cov.read_text())["dependent_variables"][0]["values"]
    published = np.array([float(cell["value"]) for cell in cells[: size**2]]).reshape(size, size)
    assert covariance_of(tmp_path / "out.yaml") == pytest.approx(published, rel=1e-9, abs=0)


@needs_external
def test_one_correlation_table_runs_over_all_of_a_record(tmp_path):
    path = EXTERNAL / "hepdata" / "BELLE__1512299.yaml"
    stave("import", "hepdata", path, "--table", 2, "--table", 3, "--table", 5, "-o", tmp_path / "out.yaml")
    cells = list(yaml.safe_load_all(path.read_text()))[-1]["dependent_variables"][0]["values"]
    published = np.array([cell["value"] for cell in cells]).reshape(40, 40)
    assert rho(covariance_of(tmp_path / "out.yaml")) == pytest.approx(published[10:30, 10:30])
    assert len(load(tmp_path / "out.yaml").parameters) == 20  # two angles, though their bins are the same


@pytest.mark.parametrize("other", [matrix(STAT + SYS), matrix(rho(STAT + SYS), "Correlation without lumi")])
def test_each_table_keeps_its_matrix_beside_a_shared_luminosity(imported, other):
    run = imported(LUMI, other, LUMI, other)
    assert covariance_of(run.path) == pytest.approx(np.kron(np.eye(2), STAT + SYS) + 4, abs=1e-5)
    assert "for independent experiments, change full to group" in run.stderr


@pytest.mark.parametrize("labels", [[7, 8, 13], ["0-1", "1-2", ">2"], ["a", "b", "a/b"], ["x", "x", "y"]])
def test_bins_of_any_label_are_averaged(imported, labels):
    data = SPLIT | {
        "independent_variables": [{"header": {"name": "n"}, "values": [{"value": v} for v in labels]}]
    }
    (record,) = records(stave("combine", imported(data, data).path, "-m", "chi2", "--format", "json"))
    assert [p["value"] for p in record["results"]["chi2"]["parameters"].values()] == pytest.approx(VALUES)


def test_an_import_can_be_written_again_beside_its_table(tmp_path):
    path = write(tmp_path / "table.yaml", yaml.safe_dump(SPLIT))
    targets = ["out.yaml", "out.yaml", "table.yaml"]
    assert [stave("import", "hepdata", path, "-o", tmp_path / name).exit_code for name in targets] == [
        0,
        0,
        2,
    ]
