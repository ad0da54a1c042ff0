"""The tables that go into a paper, and the report on a large fit."""

import csv
import io
import json
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from rich.cells import cell_len
from sample_analyses import analysis_of, awkward_analysis, global_analysis, large_analysis, spectrum_analysis

from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.report import FORMATS, render, render_table
from stavetool.results import Estimate, GoodnessOfFit, Result
from stavetool.studies.analysis import analyse
from stavetool.table import Display

# Equal weights, so the average's parts are: stat 0.4/√2, each shared source whole, and `mc` 0.2/√2.
TWINS = """
title: Twins
unit: GeV
sources: {jes: full, bjes: full, mc: none}
measurements:
  - {name: A, value: 172.31, stat: 0.4, sys: {jes: 1.2, bjes: 0.9, mc: 0.2}}
  - {name: B, value: 173.09, stat: 0.4, sys: {jes: 1.2, bjes: 0.9, mc: 0.2}}
"""


@pytest.fixture
def twins(table_from):
    table = table_from(TWINS)
    sources = tuple(replace(s, category="Jets") if s.name.endswith("jes") else s for s in table.sources)
    return lambda **options: analyse(
        replace(table, sources=sources), ["chi2"], Options(**options), details=True
    )


def cells(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines() if not line.startswith("─")]


def test_the_headline_splits_the_error(twins):
    assert "172.70 ± 0.28 ± 1.51" in render(twins(), "text")
    assert r"$172.70 \pm 0.28 \pm 1.51$" in render_table(twins(), "headline", "latex")
    (row,) = json.loads(render(twins(), "json"))["listings"]["headline"]
    assert (row["value"], row["stat"], row["sys"]) == pytest.approx((172.7, 0.08**0.5, 2.27**0.5))


@pytest.mark.parametrize("cl", [Options.cl, 0.95])
def test_sources_by_measurement_sum_by_category_at_one_sigma(twins, cl):
    assert cells(render_table(twins(cl=cl), "sources"))[1:10] == [
        ["source", "A", "B", "combined", "correlation"],
        ["value", "172.31", "173.09", "172.70"],
        ["stat", "0.40", "0.40", "0.28", "none"],
        ["Jets", "1.50", "1.50", "1.50"],
        ["jes", "1.20", "1.20", "1.20", "full"],
        ["bjes", "0.90", "0.90", "0.90", "full"],
        ["mc", "0.20", "0.20", "0.14", "none"],
        ["total sys", "1.51", "1.51", "1.51"],
        ["total", "1.57", "1.57", "1.53"],
    ]


def test_one_table_as_csv_is_not_rounded(twins):
    rows = csv.DictReader(io.StringIO(render_table(twins(), "sources", "csv")))
    (stat,) = (row for row in rows if (row["source"], row["parameter"]) == ("stat", "mu"))
    assert float(stat["plus"]) == pytest.approx(0.08**0.5, rel=1e-9)


def test_a_wrong_name_lists_the_tables_and_each_of_them_can_be_had(twins):
    analysis = twins()
    with pytest.raises(InputError, match="did you mean 'sources'") as caught:
        render_table(analysis, "sorces")
    names = str(caught.value).partition("It has ")[2].split(", ")
    assert {"measurements", "results", "headline", "sources", "weights"} <= set(names)
    for name in names:
        assert all(render_table(analysis, name, format).strip() for format in FORMATS)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_single_tables_compile_in_a_plain_article_and_fit_its_width(twins, tmp_path):
    tables = [render_table(twins(), name, "latex") for name in ("headline", "sources", "results")]
    assert not re.search(r"\\(documentclass|usepackage|expandafter|mbox|rightskip)", "".join(tables))
    tables += [render_table(large_analysis(), "nuisances", "latex")]
    wide = len("\n".join(tables).splitlines())
    tables += [render_table(awkward_analysis(), name, "latex") for name in ("measurements", "sources")]
    text = "\\documentclass{article}\\begin{document}" + "\n".join(tables) + "\\end{document}"
    (tmp_path / "paper.tex").write_text(text, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    assert all(int(line) > wide for line in re.findall(r"Overfull.*?lines (\d+)", run.stdout))


@pytest.mark.parametrize(
    ("value", "error", "typed", "text"),
    [
        (172.31, math.hypot(0.75, 1.35), math.nan, "172.31 ± 1.54"),
        (172.5, math.hypot(0.43, 1.52), -2, "172.50 ± 1.58"),
        (80.43, 0.08, -2, "80.43 ± 0.08"),
        (172.3, 1.35, -1, "172.30 ± 1.35"),
        (80433.5, 9.4, -1, "80433.5 ± 9.4"),
        (math.pi, 0.1 / 3, -15, "3.142 ± 0.033"),
    ],
)
def test_inputs_keep_their_published_digits_and_computed_ones_are_rounded(value, error, typed, text):
    analysis = analysis_of([value] * 2, error)
    table = replace(analysis.table, last_digits=np.full(2, typed))
    assert text in render_table(replace(analysis, table=table), "measurements")


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("17.0 ± 0.54 ± 0.18", "17.00 ± 0.57  0.54  0.18"),
        ("881.5 ± 0.7 ± 0.6", "881.5 ± 0.9  0.7  0.6"),
        ("172.31 ± 0.75 ± 1.35", "172.31 ± 1.54  0.75  1.35"),
    ],
)
def test_a_total_error_has_the_digits_of_its_parts(table_from, typed, shown):
    analysis = analyse(table_from(f"measurements: [{{value: {typed}}}]"), ["chi2"], Options())
    assert cells(render_table(analysis, "measurements"))[2][1:4] == shown.split("  ")


def test_statistics_intervals_and_methods_are_named():
    estimate = {"mu": Estimate(2, 1, 1)}
    other = Result(estimate, GoodnessOfFit(3.0, 2, symbol="q"), {"interval": "knapp-hartung"}, remark="τ = 1")
    analysis = analysis_of(results={"a": other})
    assert "q/dof" in render(analysis, "text") and "χ²" not in render(analysis, "text")
    table = replace(analysis.table, display=Display(methods={"a": "Ours"}))
    both = replace(analysis, table=table, results={"a": other, "b": Result(estimate, GoodnessOfFit(4.0, 2))})
    for text in (render(both, "text", width=120), render([both, both], "text", width=120)):
        assert "χ²/dof" not in text and "q for Ours; χ² for b" in text
        assert "Ours (τ = 1, Knapp–Hartung)" in text


def test_the_chart_draws_inputs_at_the_level_that_it_names():
    result = Result({"mu": Estimate(2, 2, 2)})
    analysis = analysis_of([2, 2], results={"m": result}, options=Options().parse({"cl": "2sigma"}))
    lines = render(analysis, "text").splitlines()
    first, _, combined = lines[lines.index("All bars at 95.4% confidence") + 1 :][:3]
    assert (first.index("├"), first.index("┤")) == (combined.index("╞"), combined.index("╡"))


def test_a_large_fit_takes_one_screen_and_exports_keep_everything():
    analysis = large_analysis()
    text = render(analysis, "text")
    assert len(text.splitlines()) <= 60 and max(map(cell_len, text.splitlines())) <= 80
    assert re.search(r"\npdf70 +25% +0.1σ", text) and re.search(r"\npdf80 +90% +-3.5σ", text)
    assert re.search(r"─\nhz99 +-4.50 ± 0.80", text) and "set 3" in text
    assert "hz0, hz1, hz2, 165 others and hz168 fully." in text
    for format in ("markdown", "latex", "html"):
        page = render(analysis, format)
        assert "hz166, hz167 and hz168" in page and "pdf99 has a control" in page
    gvm = json.loads(render(analysis, "json"))["results"]["gvm"]
    assert (len(gvm["parameters"]), len(gvm["nuisances"]), next(iter(gvm["nuisances"]))) == (99, 169, "hz99")
    assert len(render_table(analysis, "results").splitlines()) > 99
    stretches = [
        float(row[3])
        for row in cells(render_table(analysis, "nuisances"))
        if len(row) == 7 and row[0][:2] == "hz"
    ]
    assert len(stretches) == 169 and stretches == sorted(stretches, reverse=True)


def test_the_unit_goes_only_to_what_is_measured_in_it():
    text = render(global_analysis(), "text")
    assert "A [keV]" in text and "share (derived)" in text
    assert not re.search(r"(share|B/A|value|estimate) \[keV", text)
    rows = csv.DictReader(io.StringIO(render(global_analysis(), "csv")))
    assert [(row["unit"], row["derived"]) for row in rows] == [("keV", ""), ("keV", ""), ("", "True")]


@pytest.mark.parametrize("format", FORMATS)
def test_rows_without_an_x_and_bins_are_written_in_every_format(format):
    mixed = global_analysis()
    table = replace(
        mixed.table, x=np.array([1.5, *[np.nan] * 4]), at={"Q2": np.array([np.nan, 77.0, *[np.nan] * 3])}
    )
    text = render(replace(mixed, table=table), format, details=True)
    assert "nan" not in text.lower().replace("provenance", "") and (format == "csv" or "77" in text)
    assert format == "csv" or re.search(r"200\D+400|400\.0", render(spectrum_analysis(), format))
