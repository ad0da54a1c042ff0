import doctest
import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sample_analyses import analysis_of, awkward_analysis, global_analysis, large_analysis

import stavetool
from stavetool import Analysis, Estimate, GoodnessOfFit, InputError, Result, Table


def test_text_is_short_at_any_size():
    large = large_analysis()
    assert all(len(repr(item)) < 400 for item in (large, large.table, large.results["chi2"]))
    assert "1,145 measurements" in repr(large.table)
    assert repr(analysis_of().results["plugin"]).endswith("mu = 2.00 ± 0.50; χ²/dof = 2.0/2>")


def test_html_is_a_fragment_in_which_names_stay_text():
    analysis = awkward_analysis()
    result = Result({"<script>": Estimate(1, 1, 1)})
    for html in (analysis._repr_html_(), analysis.table._repr_html_(), result._repr_html_()):
        assert "<table>" in html and "&lt;script&gt;" in html
        assert "<script>" not in html and "<html" not in html


def test_the_covariance_is_of_the_free_parameters():
    result = global_analysis().results["chi2"]
    shared = 0.2 * 0.17 * 0.09
    assert result.covariance == pytest.approx(np.array([[0.17**2, shared], [shared, 0.09**2]]))


def test_predict_takes_a_number_or_a_list_and_refuses_the_rest():
    result = Result({}, inference=SimpleNamespace(band=lambda x: x.tolist()))
    assert (result.predict(2), result.predict([1, 2])) == ([2.0], [1.0, 2.0])
    with pytest.raises(InputError, match="finite"):
        result.predict([np.nan])
    with pytest.raises(InputError, match="no curve"):
        replace(result, inference=None).predict(1)


def test_an_analysis_plots_without_having_asked_for_figures():
    analysis = stavetool.analyse(Table.from_arrays([9.0, 11.0], error=1.0), "chi2")
    figure = analysis.plot()
    assert isinstance(figure, Figure) and len(figure.axes) == 3
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert file.getvalue().startswith(b"%PDF")
    with pytest.raises(InputError, match="use summary, likelihood"):
        analysis.plot("forest")


def test_the_frame_has_a_row_for_each_method_and_parameter():
    pytest.importorskip("pandas")
    frame = global_analysis().to_frame()
    assert frame[["method", "parameter", "value", "derived"]].values.tolist() == [
        ["chi2", "A", 10.1, False],
        ["chi2", "B", 4.9, False],
        ["chi2", "share", 0.327, True],
    ]


def test_every_exported_name_shows_in_dir():
    assert set(stavetool.__all__) <= set(dir(stavetool))


@pytest.mark.parametrize("exported", [Analysis, Estimate, GoodnessOfFit, Result])
def test_docstring_examples_hold(exported):
    names = {name: getattr(stavetool, name) for name in stavetool.__all__}
    test = doctest.DocTestParser().get_doctest(exported.__doc__, names, exported.__name__, None, 0)
    outcome = doctest.DocTestRunner().run(test)
    assert outcome.attempted and not outcome.failed
