"""The manual's examples run, its links lead somewhere, and the README shows today's report."""

import re
import shlex
import shutil

import pytest
from running import INPUTS, ROOT, stave

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# These stand for the reader's own files.
PLACEHOLDERS = re.compile(r"averages/|all\.yaml|import hepdata|\|")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(INPUTS, "inputs")
    for text in blocks(page, "yaml"):
        if re.search(r"^measurements:\n", text, re.MULTILINE):
            name = re.match(r"# (\S+\.yaml)", text)
            path = tmp_path / (name[1] if name else "example.yaml")
            path.write_text(text, "utf-8")
            assert stave("check", path).exit_code == 0, text
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("stave ") and not PLACEHOLDERS.search(line):
            command, _, target = line.partition(" > ")
            run = stave(*shlex.split(command, comments=True)[1:])
            assert run.exit_code == 0, f"{line}\n{run.stderr}"
            if target:
                (tmp_path / target.split()[0]).write_text(run.stdout, "utf-8")
    for code in blocks(page, "python"):
        exec(code, {})


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        assert (
            not anchor
            or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text("utf-8").lower()
        )


def test_the_readme_shows_todays_report_and_the_test_command_of_ci():
    average = stave("combine", INPUTS / "wmass.yaml")
    global_fit = stave("fit", INPUTS / "pdf-sets.yaml", "-m", "chi2", "--table", "data_sets")
    assert blocks(PAGES[0], "text") == [average.stdout, global_fit.stdout]
    assert blocks(PAGES[0], "sh")[1].strip() in (ROOT / ".ci" / "run").read_text("utf-8")
