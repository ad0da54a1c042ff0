import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from sample_analyses import analysis_of, awkward_analysis

from stavetool import notation
from stavetool.errors import InputError, Place
from stavetool.options import Options
from stavetool.report import Failure, render, render_study
from stavetool.results import Column, Component, Estimate, GoodnessOfFit, Listing, Result
from stavetool.studies.analysis import analyse
from stavetool.study import Study


def widest(text):
    return max(map(cell_len, text.split("\n")))


def test_the_whole_report():
    assert render([analysis_of(names="ABC", title="Mass", unit="GeV")], "text") == (
        """\
Mass
3 measurements

Measurements
measurement  value [GeV]  pull
───────────  ───────────  ────
A            1.0 ± 1.0    -1.0
B            2.0 ± 1.0     0.0
C            3.0 ± 1.0    +1.0

Results
method          estimate [GeV]  68.3% interval  χ²/dof  p     sig.
──────────────  ──────────────  ──────────────  ──────  ────  ────
plugin (c = 7)  2.00 ± 0.50     1.50 to 2.50    2.0/2   0.37  0.9σ

A         ├────────────────●────────────────┤
B                          ├────────────────●───────────────┤
C                                           ├───────────────●────────────────┤
plugin                             ╞════════■═══════╡
        ──┬────────────────┬────────────────┬───────────────┬────────────────┬──
          0                1                2               3                4

• A finding.
• plugin: A plug-in's note.
• An assumption.
"""
    )


@settings(max_examples=60)
@given(st.lists(st.text(max_size=90), min_size=2, max_size=5), st.integers(-250, 250), st.integers(0, 11))
def test_any_names_and_sizes_fit_and_keep_their_digits(names, power, digits):
    error = 10.0**power
    values = (10.0**digits + np.arange(len(names))) * error
    analysis = analysis_of(values, error, names=names, groups=names, title=names[0], unit=names[1])
    text = render([analysis], "text")
    assert widest(text) <= 80
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    estimate = analysis.results["plugin"].parameters["mu"]
    written = (notation.estimate_text(estimate, power=power + digits + shift) for shift in (-1, 0, 1, 9))
    assert any(form in text for form in written)


def test_names_stay_as_typed_and_colour_adds_nothing_else():
    plain, coloured = (render([awkward_analysis()], "text", width=200, colour=c) for c in (False, True))
    assert "sigma [pb] [/x] :100:" in plain
    assert r"\x1b[31mred line\u202e" in plain
    assert "\x1b" not in plain
    assert coloured != plain == re.sub("\x1b\\[[\\d;]+m", "", coloured)


def test_thousands_of_rows_are_summarised_by_their_largest_pulls():
    values = np.zeros(5000)
    values[1234] = 9
    text = render([analysis_of(values)], "text")
    assert len(text.splitlines()) < 40
    assert re.search(r"─\n#1235 +9.0 ± 1.0 +\+9.0", text)
    assert "5,000 pulls (1 beyond 2, 1 beyond 3)" in text


def test_pieces_open_ends_and_failures_all_show():
    estimate = Estimate(1.0, 0.5, 0.25, ((0.5, 1.25), (3.0, math.inf)))
    analysis = analysis_of(results={"split": Result({"mu": estimate})}, failures={"lost": "no minimum"})
    text = render([analysis], "text")
    assert re.search(r"split +1.00 \+0.25 -0.50 +0.50 to 1.25\n +3.00 to ∞", text)
    assert re.search(r"split +╞═+■═+╡ +╞═+>\n", text)
    assert text.count("lost") == 1
    assert "lost gave no result: no minimum" in text


@pytest.mark.parametrize("first", [False, True])
def test_components_lead_when_the_mean_is_in_none(first):
    parts = tuple(
        Component(0.5, {"mu": Estimate(value, 1, 1)}, np.array(rows), np.eye(1))
        for value, rows in ((0, range(10)), (9, [10, 11]))
    )
    result = Result({"mu": Estimate(4.5, 4, 4)}, components=parts, components_first=first)
    text = render([analysis_of(range(12), groups="XXXXXXYYYYYZ", results={"mix": result})], "text")
    assert (text.index("mix: 2 components") < text.index("Results")) == first
    assert "6 of 6 in X, 4 of 5 in Y" in text
    assert "#11 (Y); #12 (Z)" in text


def test_a_wide_listing_continues_below_and_a_long_one_is_cut():
    columns = (Column("name", "name", "text"), *(Column(f"c{i}", f"c{i}", "count") for i in range(30)))
    rows = tuple((f"row{row}", *range(100, 130)) for row in range(300))
    analysis = analysis_of(listings=(Listing("wide", "Wide", columns, rows, detail=True),))
    assert "Wide" not in render([analysis], "text")
    text = render([analysis], "text", details=True)
    assert widest(text) <= 80
    cells = [cell for line in text.splitlines() if line.startswith("row0 ") for cell in line.split()[1:]]
    assert cells == [str(count) for count in range(100, 130)]
    assert "of 300 rows" in text


def test_a_batch_is_one_table_in_order():
    def at(path, **given):
        analysis = analysis_of(**given)
        return replace(analysis, table=replace(analysis.table, place=Place(path)))

    entries = [
        at("d/b.yaml", unit="GeV"),
        Failure("d/c.yaml", "", "broken"),
        *(at("d/a.yaml", title=t) for t in ("T", "")),
    ]
    lines = render(entries, "text").splitlines()
    rows = [re.split("  +", line)[:3] for line in lines[5:9]]
    figures = ["plugin (c = 7)", "2.00 ± 0.50"]
    assert rows == [
        ["b.yaml [GeV]", *figures],
        ["c.yaml", "failed"],
        ["a.yaml: T", *figures],
        ["a.yaml: document 2", *figures],
    ]
    assert lines[-1] == "• c.yaml: broken"


def test_a_study_merges_figures_with_their_errors():
    kinds = {
        "method": "text",
        "share": "fraction",
        "share_error": "fraction",
        "bias": "size",
        "bias_error": "size",
    }
    columns = tuple(Column(key, key, kind) for key, kind in kinds.items())
    rows = (("a", 0.6812, 0.0147, -0.00123, 0.0021), ("b", None, None, 0.5, 0.25))
    text = render_study(Study("Toys", "", Options(), (Listing("toys", "", columns, rows),)), "text")
    assert re.search(r"a +68.1 ± 1.5% +-0.0012 ± 0.0021\nb +0.50 +± 0.25\n", text)


LINE = (
    "model: a + b*x\nmeasurements: [" + ", ".join(f"{{x: {x}, value: {x}, stat: 1}}" for x in (1, 2, 3)) + "]"
)


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_a_fit_shows_the_correlation_of_its_parameters(table_from, format):
    text = render(analyse(table_from(LINE), ["chi2"], Options()), format)
    assert "Correlations of the parameters" in text
    assert f"{6 / math.sqrt(3 * 14):.3f}" in text  # ρ = -Σx / √(N Σx²)


def test_many_correlations_are_cut_to_the_strongest_and_none_is_one_sentence(table_from):
    rows = ", ".join(f"{{quantity: q{n}, value: 1, stat: {10.0**-n}, sys: 1}}" for n in range(6))
    apart, tied = (
        render(
            analyse(table_from(f"sources: {{sys: {rho}}}\nmeasurements: [{rows}]"), ["chi2"], Options()),
            "text",
        )
        for rho in ("none", "0.9999")
    )
    assert "The results for the 6 quantities are uncorrelated." in apart
    assert re.search(r"─\nq4 +q5 +0\.9999\n", tied) and "The 10 strongest of 15 pairs" in tied


@pytest.mark.parametrize("model", ["a + b*x", "b*x"])
def test_methods_that_coincide_in_a_fit_share_a_row(table_from, model):
    text = render(analyse(table_from(LINE.replace("a + b*x", model)), ["chi2", "gvm"], Options()), "text")
    assert re.search(r"\nb +chi2, gvm +1\.00 ± .*\n\nGoodness of fit\n", text)


def test_no_goodness_of_fit_gives_no_table_and_keeps_the_remark(table_from):
    analysis = analyse(table_from(LINE), ["chi2"], Options())
    result = replace(analysis.results["chi2"], gof=GoodnessOfFit(), remark="c = 7")
    text = render(replace(analysis, results={"plugin": result}), "text")
    assert "Goodness of fit" not in text and "plugin (c = 7)" in text


def test_an_unknown_format_is_refused():
    with pytest.raises(InputError, match=r"no format called 'tex'; use .*latex"):
        render(analysis_of(), "tex")
    with pytest.raises(InputError, match="use text, json"):
        render_study(Study("", "", Options(), ()), "pdf")
