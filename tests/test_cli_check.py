from xml.etree import ElementTree

import pytest
import yaml
from running import INPUTS, ROOT, TWO_ROWS, records, stave, write

from stavetool.read.nodes import parse_yaml

WRONG = TWO_ROWS + "expect: [{method: chi2, value: 11.01}]\n"


@pytest.mark.parametrize(
    ("entry", "status", "message"),
    [
        ("method: chi2, value: 11.00, error: 0.71, statistic: 2.0, dof: 1, pieces: 1, p_value: 0.157", 0, ""),
        ("method: chi2, error: 0.70", 1, "error is 0.7071; expected 0.7 within 0.005"),
        ("method: chi2, error: 0.70, within: 2%", 0, ""),
        ("method: chi2, with: {exclude: B, cl: 2sigma}, value: 10.00, plus: 2.00", 0, ""),
        ("method: chi2, with: {exclude: B}, p_value: 0.5", 1, "not defined"),
        ("method: pdg, details: {scale_factor: 1.414}", 0, ""),
        ("method: pdg, scale_facter: 1.414", 2, "did you mean 'scale_factor'"),
        ("method: chi3, value: 11", 2, "did you mean 'chi2'"),
    ],
)
def test_expectations(entry, status, message):
    run = stave("check", "-", stdin=f"{TWO_ROWS}expect:\n  - {{{entry}}}")
    assert run.exit_code == status and message in run.stderr
    assert run.stderr.startswith("<stdin>:5:5: error:") == bool(status)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--min-p 0.1", 0),
        ("--min-p 20%", 1),
        ("--max-pull 1.5", 0),
        ("--max-pull 1.3", 1),
        ("--min-p 5", 2),
        ("--strict", 1),
    ],
)
def test_thresholds_and_warnings(options, status):
    run = stave("check", "-", *options.split(), stdin=TWO_ROWS + "sources: {unused: {correlation: full}}")
    assert run.exit_code == status
    assert status == 2 or "<stdin>:4:11: warning: no measurement uses the source 'unused'" in run.stderr


@pytest.mark.parametrize(("name", "options"), [("wmass", ["--exclude", "LHC", "--cl", "95%"]), ("line", [])])
def test_pinned_results_hold_until_the_data_change(name, options):
    text = (INPUTS / f"{name}.yaml").read_text().partition("expect:")[0]
    pinned = text + stave("check", "-", "--pin", *options, stdin=text).stdout
    (record,) = records(stave("check", "-", "--format", "json", stdin=pinned))
    assert record["ok"] and record["held"] >= 8
    assert (
        stave("check", "-", stdin=pinned.replace("80.4335", "80.4345").replace("1.33", "1.34")).exit_code == 1
    )


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "a.yaml", TWO_ROWS)
    write(tmp_path / "b,%.yaml", 'title: "<b>\\e[31m\\n::error::"\n' + WRONG)
    write(tmp_path / "c" / "d.csv", 'value,error\n"1\n::warning::",1\n')
    write(tmp_path / ".hidden" / "e.yaml", "not: stave")
    return tmp_path


def test_text_and_json(folder):
    run = stave("check", folder)
    assert run.exit_code == 2
    assert [line.split()[0] for line in run.stdout.splitlines()] == ["ok", "failed", "invalid", "invalid"]
    found = records(stave("check", folder, "--format", "json"))
    assert [[problem["line"] for problem in record["diagnostics"]] for record in found] == [[], [5], [2]]


def test_github_annotations_stay_one_line_each(folder):
    first, second, _ = stave("check", folder, "--format", "github").stdout.splitlines()
    assert first.startswith(f"::error file={folder}/b%2C%25.yaml,line=5,col=10::chi2: value is 11")
    assert second.startswith("::error file=")


def test_junit_is_inferred_from_the_name(folder):
    stave("check", folder, "-o", folder / "report.xml")
    suite = ElementTree.parse(folder / "report.xml").find("testsuite")
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"]]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("3", "1", "1")


def test_the_pre_commit_hook_runs():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert stave(*hook["entry"].split()[1:], INPUTS / "lyons.yaml").exit_code == 0


@pytest.mark.parametrize("command", ["combine", "check"])
def test_a_fault_in_reading_one_input_stops_no_other(tmp_path, monkeypatch, command):
    def fragile(text, *rest):
        return [][0] if "cursed" in text else parse_yaml(text, *rest)

    monkeypatch.delenv("STAVE_TRACEBACK", raising=False)
    monkeypatch.setattr("stavetool.read.paths.parse_yaml", fragile)
    monkeypatch.setattr("stavetool.read.sheets.delimited.read_sheet", lambda *_: [][0])
    write(tmp_path / "a.csv", "value,error\n1,1\n")
    write(tmp_path / "b.yaml", f"title: cursed\nmeasurements: {{file: x}}\n---\n{TWO_ROWS}")
    write(tmp_path / "c.yaml", TWO_ROWS)
    run = stave(command, tmp_path, "--format", "json", "-j", 1)
    assert [bool(line.get("ok") or line.get("results")) for line in records(run)] == [
        False,
        False,
        True,
        True,
    ]
    assert run.exit_code == 2 and "b.yaml:1:1: error: IndexError" in run.stderr


@pytest.mark.parametrize("command", [["combine"], ["scan", "--r", "0:1:2"], ["toys", "--toys", "100"]])
def test_results_among_the_inputs_are_named_as_such(tmp_path, command):
    stave(*command, write(tmp_path / "a.yaml", TWO_ROWS), "-m", "chi2", "-o", tmp_path / "out.csv")
    run = stave("check", tmp_path, "--format", "json")
    assert [line["ok"] for line in records(run)] == [True, False]
    assert "out.csv:1:1: error: this looks like results that stave wrote" in run.stderr
