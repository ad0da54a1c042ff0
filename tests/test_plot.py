import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sample_analyses import analysis_of, awkward_analysis

from stavetool import plot
from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.plot import figures, style
from stavetool.plot.lineup import line_up
from stavetool.results import Column, Estimate, Listing, Result
from stavetool.studies.analysis import analyse
from stavetool.study import Study
from stavetool.table import Table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as a layout that collapses

AVERAGE = """
unit: GeV
reference: {name: Theory, value: 9, error: 0.5}
sources: {sys: {correlation: 0.3}}
measurements:
  - {name: A, value: 10, stat: 0.3, sys: 0.4, group: G}
  - {name: B, value: 11, stat: 0.6, sys: 0.8, group: G}
  - {name: C, value: 12, stat: 1.2, sys: 1.6, exclude: true}
"""


@pytest.fixture
def drawn(monkeypatch):
    """The figures that get saved."""
    saved, savefig = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *a, **k: (saved.append(figure), savefig(figure, *a, **k))
    )
    return saved


@pytest.fixture
def two_lines(table_from):
    rows = ", ".join(f"{{x: {x}, value: {a + x / 2}, stat: 0.1}}" for a in (1, 5) for x in range(6))
    table = table_from(f"model: a + b*x\nmeasurements: [{rows}]")
    return analyse(table, ["chi2", "gmm"], Options(), figures=True)


def test_the_summary_puts_bars_where_the_numbers_say(table_from, drawn):
    plot.save(analyse(table_from(AVERAGE), ["chi2"], Options(), figures=True), "summary", "png")
    ax = drawn[0].axes[0]
    names = {tick: text.get_text() for tick, text in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True)}
    assert list(names.values()) == ["G", "A", "B", "C", "chi2", "Theory"]
    bars = {
        (names[y], round(low, 6), round(high, 6))
        for c in ax.collections
        for (low, y), (high, _) in c.get_segments()
    }
    assert {("A", 9.5, 10.5), ("A", 9.7, 10.3), ("C", 10, 14), ("C", 10.8, 13.2)} < bars
    (hollow,) = (line for line in ax.lines if line.get_markerfacecolor() == "white")
    assert hollow.get_xdata().tolist() == [12]
    assert ax.get_xlabel() == "value [GeV]"


def test_the_reference_band_has_both_sides(table_from, drawn):
    table = table_from(AVERAGE.replace("error: 0.5", "error: +0.5 -2"))
    plot.save(analyse(table, ["chi2"], Options(), figures=True), "summary", "png")
    ax = drawn[0].axes[0]
    assert (7, 2.5) in [(band.get_x(), band.get_width()) for band in ax.patches]
    assert ax.get_xlim()[0] < 7


def test_every_kind_is_drawn_for_an_average_or_a_fit(table_from, two_lines):
    average, fit = analyse(table_from(AVERAGE), ["chi2"], Options(), figures=True), two_lines
    assert tuple(figures.PANELS) == plot.KINDS
    for kind in plot.KINDS[: plot.KINDS.index("ranking")]:  # test_plot_large_fits.py draws the rest
        analysis = average if kind in figures.telling_kinds(average) else fit
        assert plot.save(analysis, kind, ".png").startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"needs a model.*summary, likelihood"):
        plot.save(average, "fit", ".png")


def test_a_contour_holds_the_probability_in_its_title(two_lines, drawn):
    analysis = two_lines
    plot.save(replace(analysis, results={"chi2": analysis.results["chi2"]}), "contour", "png")
    ax, a = drawn[0].axes[0], analysis.results["chi2"].parameters["a"]
    assert ax.get_title("left") == "Joint 68.3% and 95.4% regions"
    reach = np.ptp(ax.collections[0].get_paths()[0].vertices[:, 0]) / 2
    assert reach == pytest.approx(a.error * math.sqrt(2.2957), rel=0.02)


@pytest.mark.parametrize(
    ("centre", "error", "count"), [(1, 1e-9, 2), (5e-22, 1e-22, 1000), (1e171, 1e170, 33)]
)
def test_extreme_values_give_short_ticks_and_a_tidy_page(centre, error, count, drawn):
    values = centre + error * np.random.default_rng(1).normal(size=count)
    plot.save(analyse(Table.from_arrays(values, error=error), ["chi2"], Options(), figures=True), None, "png")
    for ax in drawn[0].axes:
        ticks = [text.get_text() for text in ax.get_xticklabels()]
        assert len(set(ticks)) == len(ticks) >= 3
        assert max(map(len, ticks)) <= 6
        assert "10^" in ax.get_xlabel()
        box = ax.get_tightbbox()
        assert 0 <= box.x0 < box.x1 <= drawn[0].bbox.x1


@pytest.mark.parametrize("suffix", plot.SUFFIXES)
def test_awkward_names_and_open_intervals_are_drawn_the_same_every_time(suffix):
    analysis = replace(awkward_analysis(), results={"open": Result({"mu": Estimate(3.0, 1.0, math.inf)})})
    first, second = (plot.save(analysis, None, suffix) for _ in range(2))
    assert first == second
    assert first.startswith({".png": b"\x89PNG", ".pdf": b"%PDF", ".svg": b"<?xml"}[suffix])


def test_only_valid_mathematics_is_rendered():
    assert style.label(r"$\sqrt{s}$ = 13 TeV") == r"$\sqrt{s}$ = 13 TeV"
    assert style.label("$a_b_c$") == r"\$a_b_c\$"
    assert style.label("US$ 5") == r"US\$ 5"


@given(st.text("$\\{}_^ ax", max_size=8))
def test_any_label_can_be_laid_out_beside_mathematics(text):
    assert Figure().text(0, 0, f"({style.label(text)}) / $10^{{3}}$").get_window_extent().width > 0


def test_a_vague_input_does_not_squash_the_rest():
    result = Result({"mu": Estimate(1.5, 0.7, 0.7)})
    low, high = line_up(analysis_of([1, 2, 900], [1, 1, 1000], results={"m": result}), "mu").window()
    assert -1 < low < 0
    assert 3 < high < 4


def test_the_toy_study_marks_the_nominal_figures(drawn):
    def listing(key, names, rows):
        return Listing(key, "", tuple(Column(name, name, "number") for name in names.split()), rows)

    names = "method parameter coverage coverage_error bias bias_error width width_error"
    names += " false_alarms false_alarms_error"
    toys = listing(
        "toys", names, (("a", "mu", 0.88, 0.01, 0, 0.1, 1, 0.1, 0.06, 0.01), ("b", "mu", *[None] * 8))
    )
    shares = listing("p_values", "method low high share", (("a", 0, 0.5, 0.75), ("a", 0.5, 1, 0.25)))
    plot.save_toy_study(Study("Toys", "", Options(cl=0.9), (toys, shares)), "png")
    coverage, _, _, alarms, histogram = drawn[0].axes
    assert (coverage.lines[1].get_xdata()[0], coverage.lines[-1].get_xdata()[0]) == pytest.approx((88, 90))
    assert alarms.lines[-1].get_xdata()[0] == pytest.approx(5)
    assert histogram.patches[0].get_data().values.tolist() == [1.5, 0.5]


def test_thresholds_cross_the_likelihood_panel_and_tick_labels_stand_apart(table_from, drawn):
    rows = ", ".join(f"{{x: {x}, value: {a + x}, stat: 500}}" for a in (300_000, 750_000) for x in range(6))
    table = table_from(f"model: a + b*x\nmeasurements: [{rows}]")
    plot.save(analyse(table, ["chi2", "gmm"], Options(), figures=True), "likelihood", "png")
    for ax in drawn[0].axes:
        low, high = ax.get_xlim()
        cuts = [line.get_xdata() for line in ax.lines if line.get_linewidth() < 1 and len(line.get_xdata())]
        assert len(cuts) == 2 and all(x[0] <= low and x[-1] >= high for x in cuts)
        boxes = [t.get_window_extent() for t in ax.get_xticklabels() if low <= t.get_position()[0] <= high]
        assert len(boxes) > 1 and all(b.x0 - a.x1 > 0.5 * a.height for a, b in pairwise(boxes))
