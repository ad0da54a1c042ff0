import csv
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from running import COMMAND, INPUTS, TWO_ROWS, process, records, stave, write

from stavetool.cli import progress
from stavetool.errors import FitError
from stavetool.version import __version__

MIXED = f"title: first\n{TWO_ROWS}---\ntitle: bad\nr: 9\n{TWO_ROWS}---\ntitle: last\nr: 0.3\n{TWO_ROWS}"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and links")


def test_options_reach_the_result():
    options = ["-m", "chi2,pdg", "-m", "gvm", "--cl", "2sigma", "--exclude", "B", "--seed", 5]
    (record,) = records(stave("combine", "-", *options, "--format", "json", stdin=TWO_ROWS))
    assert (list(record["results"]), record["seed"], record["file"]) == (["chi2", "pdg", "gvm"], 5, "<stdin>")
    assert record["results"]["chi2"]["parameters"]["mu"]["intervals"] == [pytest.approx([8, 12])]


def test_a_model_on_the_command_line_fits_a_sheet():
    sheet = "x;value;error\n0;1;0,1\n1;3;0,1\n2;5;0,1\n"
    (record,) = records(
        stave(
            "fit",
            "-",
            "--model",
            "a + b*x",
            "-m",
            "chi2",
            "--predict",
            "3,4",
            "--format",
            "json",
            stdin=sheet,
        )
    )
    assert [each["value"] for each in record["results"]["chi2"]["parameters"].values()] == pytest.approx(
        [1, 2]
    )
    assert [row["x"] for row in record["listings"]["predictions"]] == [3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["combine", INPUTS / "line.yaml"], "use `stave fit`"),
        (["fit", "-"], "use `stave combine`"),
        (["fit", "-", "--model", "a + (x"], "column 5"),
        (["combine", "missing.yaml"], "missing.yaml: error: cannot be read"),
        (["combine", "-", "--cl", "95", "--r", "20"], "--r: r = 20"),
        (["combine", "-", "-m", "gmv"], "unknown method"),
        (["combine", "-", "--exclude", "C"], "no measurement or group"),
        (["combine", "-", "--plot", "figure.bmp"], "PNG, PDF or SVG"),
        (["combine", "-", "-o", "figure.png"], "--plot"),
        (["combine", "-", "-o", "no/such/folder.txt"], "does not exist"),
        (["combine", "-", "-m", "chi2", "--samples", "chains.csv"], "-m bayes"),
        (["example", "wmas"], "did you mean 'wmass'"),
        (["frobnicate"], "No such command"),
    ],
)
def test_bad_usage(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = stave(*arguments, stdin=TWO_ROWS)
    assert (run.exit_code, run.stdout, os.listdir()) == (2, "", []) and message in run.stderr


def test_one_bad_input_spares_the_rest_whatever_the_jobs(tmp_path):
    path = write(tmp_path / "mixed.yaml", MIXED)
    one, two = (stave("combine", path, "--format", "json", "--jobs", jobs) for jobs in (1, 2))
    assert (one.exit_code, one.stdout, one.stderr) == (2, two.stdout, two.stderr)
    assert [(r["title"], "results" in r, "error" in r) for r in records(one)] == [
        ("first", True, False),
        ("bad", False, True),
        ("last", True, False),
    ]
    assert stave("combine", path, "-o", tmp_path / "all.csv", "--jobs", 2).stdout == ""
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text("utf-8").splitlines()))
    assert [row["title"] for row in rows] == ["first"] * 4 + ["bad"] + ["last"] * 4
    assert all(title in stave("combine", path).stdout for title in ("first", "bad", "last"))


@pytest.mark.parametrize("fault", [FitError("it did not converge"), ZeroDivisionError("oops")])
def test_a_method_that_fails_gives_a_diagnostic_and_exit_1(monkeypatch, fault):
    from dataclasses import replace

    from stavetool import combiners

    def fail(table, options):
        raise fault

    find = combiners.find
    monkeypatch.delenv("STAVE_TRACEBACK", raising=False)
    monkeypatch.setattr(
        combiners, "find", lambda name: replace(find(name), combine=fail) if name == "pdg" else find(name)
    )
    run = stave("combine", "-", stdin=TWO_ROWS)
    assert (
        run.exit_code == 1
        and run.stderr.startswith("<stdin>:1:1: error: ")
        and str(fault.args[0]).split(": ")[-1] in run.stderr
    )


@posix
def test_no_output_goes_over_an_input(tmp_path):
    matrix = write(tmp_path / "in" / "rho.csv", "1,0\n0,1\n")
    path = write(tmp_path / "in" / "a.yaml", TWO_ROWS + "sources: {error: {correlation: {file: rho.csv}}}")
    (tmp_path / "link.txt").symlink_to(path)
    before = path.read_text(), matrix.read_text()
    for given, output in [(path, path), (path, tmp_path / "link.txt"), (path, matrix), (path.parent, matrix)]:
        run = stave("combine", given, "--format", "csv", "-o", output)
        assert run.exit_code == 2 and "one of the inputs" in run.stderr
    with path.open() as redirected:
        assert process("combine", "-", "-o", tmp_path / "link.txt", stdin=redirected).returncode == 2
    assert (path.read_text(), matrix.read_text()) == before


def test_a_failed_run_or_write_leaves_the_old_file(tmp_path, monkeypatch):
    old = write(tmp_path / "report.json", "old")
    assert stave("combine", "-", "-o", old, stdin="bad: 1").exit_code == 2

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in stave("combine", "-", "-o", old, stdin=TWO_ROWS).stderr
    assert old.read_text() == "old" and os.listdir(tmp_path) == ["report.json"]


def test_plot_samples_and_html(tmp_path):
    files = ["--plot", tmp_path / "a.svg", "--samples", tmp_path / "a.csv", "-o", tmp_path / "a.html"]
    assert stave("combine", "-", "-m", "bayes", *files, stdin=TWO_ROWS).exit_code == 0
    draws = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)["mu"]
    assert (draws.mean(), draws.std()) == pytest.approx((11, 0.707), abs=0.05)
    assert all("<svg" in (tmp_path / name).read_text("utf-8") for name in ("a.svg", "a.html"))


def test_diagnostics_carry_no_terminal_escapes(tmp_path):
    run = stave(
        "combine", "-", stdin=TWO_ROWS + '"\\e[2J": 1\nexpect: [{method: m, "\\e": 1, with: {r: "\\e"}}]'
    )
    assert run.exit_code == 2 and "\x1b" not in run.stderr


@posix
@pytest.mark.parametrize(("ending", "status"), [("interrupt", 130), ("close", 141)])
def test_ctrl_c_and_a_closed_pipe_end_quietly(tmp_path, ending, status):
    path = write(tmp_path / "long.yaml", f"---\nr: 0.3\n{TWO_ROWS}" * 3000)
    command = [*COMMAND, "combine", path, "--format", "json", "--jobs", "2"]

    def allow_interrupts():  # a test run in the background inherits SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=allow_interrupts
    ) as running:
        assert running.stdout.readline().startswith(b"{")
        running.send_signal(signal.SIGINT) if ending == "interrupt" else running.stdout.close()
        assert (running.communicate(timeout=60)[1], running.returncode) == (b"", status)


@pytest.mark.parametrize("terminal", [True, False])
def test_the_progress_bar_is_for_terminals_and_erases_itself(capsys, monkeypatch, terminal):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress.ProgressBar() as bar:
        bar("toys", 0.5)
    assert capsys.readouterr().err == terminal * f"\r[{'#' * 12}{'-' * 12}]  50% toys\x1b[K\r\x1b[K"


def test_small_commands():
    assert stave("--version").stdout == f"stave {__version__}\n"
    assert {"chi2", "gvm", "bayes"} <= {line.split(" ")[0] for line in stave("methods").stdout.splitlines()}
    assert stave("example", "lyons").stdout == (INPUTS / "lyons.yaml").read_text("utf-8")
    listing = stave("example").stdout
    assert "neutron-lifetime" in listing and stave("combine", "-", "-m", "chi2", stdin=listing).exit_code == 0


def test_output_is_utf_8_in_any_locale():
    run = process(
        "combine", "-", input=TWO_ROWS, env=os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    )
    assert run.returncode == 0 and "11.00 ± 0.71" in run.stdout
