import csv
import io
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from sample_analyses import AWKWARD_NAMES, analysis_of, awkward_analysis

from stavetool import plot
from stavetool.notation import printable
from stavetool.options import Options
from stavetool.report import FORMATS, Failure, format_for, render
from stavetool.results import Column, Estimate, Listing, Result
from stavetool.studies.analysis import analyse

COMPARED = """
title: Compared
reference: {name: Theory, value: 0, error: 0.6}
measurements: [{name: A, value: 2, stat: 1, sys: 0.5}, {name: B, value: 3, stat: 1, sys: 0.5}]
"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def csv_records(entries, **settings):
    return list(csv.DictReader(io.StringIO(render(entries, "csv", **settings))))


def test_the_format_follows_the_file_name():
    names = ("a.TEX", "a.b/c.md", "a.jsonl", "a.htm", "a.png", "json")
    assert [format_for(name) for name in names] == ["latex", "markdown", "json", "html", None, None]


@pytest.mark.parametrize("format", FORMATS)
def test_a_plug_in_and_its_details_appear_in_every_format(format):
    own = Listing("own", "Own", (Column("n", "n", "count"),), ((987,),), detail=True)
    analysis = analysis_of(results={"sivia": Result({"mu": Estimate(4.25, 0.75, 0.75)}, listings=(own,))})
    brief, full = (render([analysis], format, details=details) for details in (False, True))
    assert all(word in brief for word in ("sivia", "4.25", "0.75"))
    assert "987" not in brief
    assert "987" in full


def test_json_is_strict_and_a_failure_is_never_a_result():
    unbounded = Result({"mu": Estimate(0.1 + 0.2, 1.0, math.inf)})
    partly = analysis_of(results={"open": unbounded}, failures={"lost": "no minimum"})
    partly.pulls[0] = math.nan
    entries = [partly, replace(partly, results={}), Failure("b.yaml", "B", "broken")]
    first, second, third = (
        json.loads(line, parse_constant=pytest.fail) for line in render(entries, "json").splitlines()
    )
    assert {"schema", "version", "file", "title", "unit", "cl", "seed"} < set(first)
    assert list(first["results"]) == ["open"]
    assert first["results"]["open"]["parameters"]["mu"] == {
        "value": 0.1 + 0.2,
        "minus": 1.0,
        "plus": None,
        "intervals": [[0.1 + 0.2 - 1, None]],
    }
    assert (first["failures"], first["measurements"]["pull"]) == ({"lost": "no minimum"}, [None, 0, 1])
    assert "error" not in first
    assert "results" not in second | third
    assert (second["error"], third["error"], third["file"]) == ("lost: no minimum", "broken", "b.yaml")


def test_csv_has_a_row_for_each_method_and_parameter_and_no_formulas():
    result = Result({"a": Estimate(-1 / 3, 1, 1), "b": Estimate(2, 1, 1)})
    analysis = analysis_of(title="=1+1", results={"m": result}, failures={"n": "lost"})
    rows = csv_records([analysis, Failure("@b.yaml", "", "broken")])
    assert [(r["method"], r["parameter"], r["value"], r["error"]) for r in rows] == [
        ("m", "a", repr(-1 / 3), ""),
        ("m", "b", "2", ""),
        ("n", "", "", "lost"),
        ("", "", "", "broken"),
    ]
    assert (rows[0]["title"], rows[-1]["file"]) == ("'=1+1", "'@b.yaml")


def test_the_reference_is_in_every_format(table_from):
    analysis = analyse(table_from(COMPARED), ["chi2"], Options())
    sigmas = -2.5 / math.sqrt(1.25 / 2 + 0.36)
    (row,) = csv_records([analysis])
    assert float(row["reference_significance"]) == pytest.approx(sigmas)
    assert json.loads(render([analysis], "json"))["listings"]["reference"][0]["chi2"] == pytest.approx(sigmas)
    for format, figure in {
        "text": "-2.5σ",
        "markdown": "-2.5σ",
        "html": "−2.5σ",
        "latex": r"-2.5\sigma",
    }.items():
        assert figure in render([analysis], format)


def test_both_sides_of_a_reference_are_shown(table_from):
    analysis = analyse(table_from(COMPARED.replace("0.6", "+0.6 -0.3")), ["chi2"], Options())
    (row,) = csv_records([analysis])
    assert (row["reference_minus"], row["reference_plus"]) == ("0.3", "0.6")
    value = json.loads(render([analysis], "json"))["listings"]["reference"][0]["value"]
    assert (value["minus"], value["plus"]) == (0.3, 0.6)
    assert "0.00 +0.60 -0.30" in render([analysis], "text")
    assert "0.00^{+0.60}_{-0.30}" in render([analysis], "latex")


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_names_stay_text_on_a_page(format):
    text = render([awkward_analysis()], format)
    page = Page(text if format == "html" else MarkdownIt("commonmark").enable("table").render(text))
    assert not page.tags & {"script", "a", "em", "img"}
    assert {printable(name).strip() for name in AWKWARD_NAMES} <= {text.strip() for text in page.texts}


def test_html_is_self_contained_and_says_how_it_was_made(table_from):
    table = table_from(COMPARED)
    analysis = analyse(table, ["chi2"], Options(seed=77), figures=True)
    html = render([analysis], "html", figures=[plot.svgs(analysis)])
    page = Page(html)
    assert html.count("<svg") == 4
    assert all(words in html for words in (table.digest, "seed 77", "Lyons", "uncorrelated"))
    ids = [value for key, value in page.attributes if key == "id"]
    assert len(ids) == len(set(ids))
    links = {value for key, value in page.attributes if key.endswith(("href", "src"))}
    assert links <= {f"#{name}" for name in ids}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("main", ["report.tex", "paper.tex"])
def test_latex_compiles_alone_and_inside_a_paper(tmp_path, main):
    characters = "".join(map(chr, [*range(0x250), *range(0x300, 0x400), *range(0x2000, 0x2300)]))
    sentences = tuple(characters[start : start + 20] for start in range(0, len(characters), 20))
    open_ended = {"open": Result({"mu": Estimate(1e-22, 1e-23, math.inf)})}
    entries = [awkward_analysis(), analysis_of(range(150), findings=sentences, results=open_ended)]
    (tmp_path / "report.tex").write_text(render(entries, "latex", details=True), encoding="ascii")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{report}\typeout{went on}\end{document}"
    )
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        "-no-shell-escape",
        "-draftmode",
        main,
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    assert "went on" in run.stdout if main == "paper.tex" else r"Overfull \vbox" not in run.stdout


def test_json_and_csv_load_no_display_library():
    script = (
        "import sys; from sample_analyses import analysis_of; from stavetool.report import render\n"
        "for format in ('json', 'csv'): render([analysis_of()], format)\n"
        "print({'rich', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ | path) == "set()\n"
    )
