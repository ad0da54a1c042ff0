"""Every stored case gives its published or computed answer, or its refusal."""

import re

import pytest
from running import EXTERNAL, INPUTS, ROOT, records, stave

CASES = ROOT / "tests" / "cases"
ANSWERED = sorted(
    [*INPUTS.glob("*.yaml"), *(p for p in CASES.glob("*/*.yaml") if p.parent.name != "refused")]
)
CAUSES = {
    "asymmetric-matrix": "both 0.3 and 0.8",
    "decimal-comma": "decimal comma",
    "duplicate-key": "'stat' is given twice",
    "error-and-parts": "cannot stand beside stat or sys",
    "formula-not-maths": "arithmetic on x and parameters",
    "impossible-matrix": "negative eigenvalue",
    "misspelt-key": "'sysy'; did you mean 'sys'",
    "negative-error": "cannot be negative",
    "not-finite": "not a finite number",
    "r-in-percent": "0.2 or 20%",
    "same-sign-shifts": "{up: ..., down: ...}",
    "singular": "A and B are fully correlated",
    "undeclared-source": "'lumi'.*stated under sources",
    "zero-error": "'B' has no uncertainty",
}
needs_external = pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the external data sets are absent")


@pytest.mark.parametrize("path", ANSWERED, ids=lambda path: path.stem)
def test_expectations_hold(path):
    run = stave("check", path, "--format", "json", *["--strict"] * (path.parent == INPUTS))
    assert run.exit_code == 0, run.stderr
    assert records(run)[0]["held"] == path.read_text("utf-8").count("- {method:") > 0


@pytest.mark.parametrize("path", sorted(CASES.glob("refused/*.yaml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("command", ["check", "combine"])
def test_refusals_give_the_line_and_the_cause(path, command):
    line = re.match(r"# Line (\d+)", path.read_text("utf-8"))[1]
    run = stave(command, path)
    assert run.exit_code == 2
    assert re.fullmatch(rf"{re.escape(str(path))}:{line}:\d+: error: .*{CAUSES[path.stem]}.*\n", run.stderr)


@needs_external
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("pdg-averages.yaml", 1169),
        ("nist", 26),
        ("pdg-fits.yaml", 10),
        ("pdg-fit-b0.yaml", 1),
        ("cosmology/pantheon.yaml", 1),
    ],
)
def test_external_results_are_reproduced(name, count):
    run = stave("check", EXTERNAL / name, "--format", "json", "--jobs", 1)
    assert [line for line in run.stderr.splitlines() if ": error: " in line] == []
    assert sum(record["ok"] and record["held"] > 0 for record in records(run)) == count
