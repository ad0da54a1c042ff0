"""The inputs that the reference pages show are valid, and their option tables are complete."""

import re

import pytest
from running import ROOT, stave

PAGES = {
    name: (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    for name in ("input", "commands", "ci", "importing")
}
SAMPLES = re.findall(r"^```(?:yaml|csv)\n(.*?)^```", "".join(PAGES.values()), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_samples_run(text):
    for command in (["check", "--strict"], ["fit" if "model:" in text else "combine", "-m", "chi2"]):
        run = stave(*command, "-", stdin=text)
        assert (run.exit_code, run.stderr) == (0, "")


@pytest.mark.parametrize("command", ["combine", "fit", "check", "import pdg", "import hepdata"])
def test_every_option_is_documented(command):
    options = set(re.findall(r"--[a-z-]+", stave(*command.split(), "--help").stdout)) - {
        "--help",
        "--output",
        "--row",
    }
    assert options and options <= set(re.findall(r"--[a-z-]+", "".join(PAGES.values())))
