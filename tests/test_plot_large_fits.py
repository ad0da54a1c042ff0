"""The figures of global fits, spectra and large fits, and what the file and the level change in all."""

import math
from dataclasses import replace

import numpy as np
import pytest
from sample_analyses import analysis_of, global_analysis, large_analysis, spectrum_analysis

from stavetool import plot
from stavetool.options import Options
from stavetool.plot import style
from stavetool.plot.lineup import line_up
from stavetool.results import Analysis, Contour, Estimate, Nuisance, Result, Shapes
from stavetool.table import Axis, Display, JointReference, Parameter, Reference, Table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def segments(ax):
    """Every bar as (x, y, x, y)."""
    bars = (c.get_segments() for c in ax.collections if hasattr(c, "get_segments"))
    return {tuple(np.round(bar, 6).ravel().tolist()) for each in bars for bar in each}


def row_names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def with_table(analysis, **changes):
    return replace(analysis, table=replace(analysis.table, **changes))


def test_the_ranking_orders_by_impact_and_draws_pulls_and_signed_impacts():
    nuisances = {"small": Nuisance(1.5, 0.5, {"mu": 0.1}), "large": Nuisance(-0.5, 0.9, {"mu": -0.4})}
    analysis = analysis_of(results={"m": Result({"mu": Estimate(2, 1, 1)}, nuisances=nuisances)})
    pulls, impacts = analysis.plot("ranking").axes
    assert row_names(pulls) == ["large", "small"]
    assert segments(pulls) == {(-1.4, 0, 0.4, 0), (1, 1, 2, 1)}
    assert [bar.get_width() for bar in impacts.patches] == pytest.approx([-0.4, 0.1, 0.4, -0.1])


def test_a_large_fit_shows_its_sets_and_what_stands_out():
    sets, parameters, pulls, _ = plot.draw(large_analysis(), None).axes
    assert [text.get_color() == style.ALERT for text in sets.get_yticklabels()] == [True] + [False] * 6
    assert "pdf70" in row_names(parameters) and row_names(pulls)[0] == "hz99"
    row = row_names(parameters).index("pdf80")
    assert (-4.4, row, -2.6, row) in segments(parameters)  # (-6 ± 1.8 - 1) / 2
    assert len(row_names(parameters)) == len(row_names(pulls)) == 20


def test_nodes_show_their_inputs_against_the_fit_and_mark_tension():
    (ax,) = plot.draw(global_analysis(), None).axes
    assert row_names(ax) == ["B/A", "B", "A"]
    assert [text.get_color() == style.ALERT for text in ax.get_yticklabels()] == [True, False, False]
    assert {(-5, -3), (5, 9), (0, 2)} < {(bar[0], bar[2]) for bar in segments(ax)}


def test_a_spectrum_has_its_bins_and_a_ratio_panel():
    top, bottom = plot.draw(spectrum_analysis(), None).axes
    assert top.get_yscale() == "log" and bottom.get_ylabel() == "ratio to chi2"
    assert (100, 4, 200, 4) in segments(top)
    first, second = (line.get_ydata() for line in bottom.lines)
    assert (first, second) == (pytest.approx([1.1] * 4), pytest.approx([0.9] * 4))


def test_a_spectrum_through_zero_shows_differences():
    analysis = spectrum_analysis()
    parameters = analysis.results["chi2"].parameters | {"bin3": Estimate(0.0, 0.1, 0.1)}
    _, bottom = replace(analysis, results={"chi2": Result(parameters)}).plot("spectrum").axes
    assert bottom.lines[0].get_ydata() == pytest.approx([10, 3, 0.4, 0.22])


def pair_analysis():
    table = Table.from_arrays([1.0, 2.0], error=1.0, quantities=["a", "b"])
    parts = Reference("SM", -2.0, 0.1, "a"), Reference("SM", 0.0, 0.2, "b")
    grid = np.linspace(-4, 6, 41)
    rise = (grid - 1) ** 2 + (grid[:, None] - 2) ** 2
    contour = Contour(("a", "b"), grid, grid, rise, ((2.2957, 0.682689), (6.18, 0.9545)))
    return analysis_of(
        table=replace(table, reference=JointReference("SM", parts, np.eye(2))),
        results={"m": Result({"a": Estimate(1, 1, 1), "b": Estimate(2, 1, 1)})},
        shapes={"m": Shapes({}, contour)},
        ellipses={"Belle": (("b", "a"), np.array([3.0, 0.5]), np.array([[4.0, -1.2], [-1.2, 1.0]]))},
        pulls=np.zeros(2),
    )


def test_each_experiments_ellipse_and_the_prediction_hold_the_contours_probability():
    (ax,) = pair_analysis().plot("contour").axes
    belle, prediction = (patch.get_xy() for patch in ax.patches)
    offsets = belle - [0.5, 3.0]
    distances = np.vecdot(offsets @ np.linalg.inv([[1.0, -1.2], [-1.2, 4.0]]), offsets)
    assert distances == pytest.approx(-2 * math.log(1 - 0.682689))
    assert (((prediction - [-2, 0]) / [0.1, 0.2]) ** 2).sum(1) == pytest.approx(2.2957, abs=1e-3)


def fit_analysis(values=(1.0, 2.0, 3.0, 4.0, 5.0), pulls=(0.0,) * 5, **changes):
    table = Table.from_arrays(values, error=0.1, x=[1.0, 2.0, 3.0, 4.0, 5.0])
    table = replace(table, model="a*x", quantities=("",) * 5, parameters=(Parameter("a"),), **changes)
    results = {"chi2": Result({"a": Estimate(1, 0.1, 0.1)})}
    return Analysis(table, Options(), results, {}, np.array(pulls), (), (), (), (), fitted=table.x)


def test_a_fit_shows_errors_in_x_and_bins():
    bins = np.full((5, 2), np.nan)
    bins[4] = 4.5, 5.5
    top, _ = plot.draw(fit_analysis(x_error=np.array([0.25, 0, 0, 0, 0]), bins=bins), "fit").axes
    assert {(0.75, 1, 1.25, 1), (4.5, 5, 5.5, 5)} < segments(top)


def test_one_far_outlier_becomes_an_arrow():
    result = Result({"mu": Estimate(2500, 0.5, 0.5)})
    analysis = analysis_of([-0.5, 0, 0.5, 1e4], results={"m": result})
    low, high = line_up(analysis, "mu").window()
    assert -2 < low < -1.5 and 1.5 < high < 2
    arrows = [line for line in analysis.plot("summary").axes[0].lines if line.get_marker() == ">"]
    assert len(arrows) == 2
    top, _ = plot.draw(fit_analysis((1, 2, 900, 4, 5), (-9, -9, 8000, -9, -9)), "fit").axes
    assert top.get_ylim()[1] < 7 and any(line.get_marker() == "^" for line in top.lines)


def test_a_row_without_a_name_goes_by_its_group():
    (ax,) = analysis_of(groups=["BaBar", "Belle", "LHCb"]).plot("summary").axes
    assert row_names(ax)[:3] == ["BaBar", "Belle", "LHCb"]


def test_two_clusters_both_stay_in_view():
    low, high = line_up(analysis_of([0, 0.5, 1, 1000, 1001]), "mu").window()
    assert low < -1 and high > 1002


def test_inputs_and_the_reference_are_drawn_at_the_level_of_the_results():
    analysis = replace(analysis_of(), options=Options().parse({"cl": "2sigma"}))
    (ax,) = with_table(analysis, reference=Reference("SM", 0.0, 0.5)).plot("summary").axes
    assert (-1, 0, 3, 0) in segments(ax)
    assert ax.patches[0].get_width() == pytest.approx(2)
    assert ax.get_title("left") == "Inputs and results at 95.4% confidence"


def test_the_file_sets_labels_ranges_scales_and_names():
    display = Display(Axis("$m_t$", (0.0, 10.0)), methods={"plugin": "This work"})
    (ax,) = with_table(analysis_of(unit="GeV"), display=display).plot("summary").axes
    assert (ax.get_xlabel(), ax.get_xlim()) == ("$m_t$ [GeV]", (0, 10))
    assert row_names(ax)[-1] == "This work (c = 7)"
    display = Display(Axis("t [s]", log=True), Axis("rate [Hz]", (0.5, 50.0), True))
    top, bottom = plot.draw(fit_analysis(display=display, unit="Hz"), "fit").axes
    assert (bottom.get_xlabel(), bottom.get_xscale()) == ("t [s]", "log")
    assert (top.get_ylabel(), top.get_yscale(), top.get_ylim()) == ("rate [Hz]", "log", (0.5, 50))
    top, _ = with_table(spectrum_analysis(), display=Display(y=Axis(log=False))).plot("spectrum").axes
    assert top.get_yscale() == "linear" and top.get_ylim()[1] > 118
