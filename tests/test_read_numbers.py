import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stavetool.read.numbers import number, quoted_result, uncertainty


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010", 10),
        ("−1.5", -1.5),
        ("– 1.5E−3", -1.5e-3),
        ("1.2D3", 1200),
        ("1.2 × 10⁻³", 1.2e-3),
        ("1.2x10^3", 1200),
        (r"$1.2\times10^{-3}$", 1.2e-3),
        ("116 592 061", 116592061),
        ("6.674 301 5", 6.6743015),
        ("1,234.5", 1234.5),
        ("1'234", 1234),
    ],
)
def test_numbers(text, value):
    assert number(text) == value


@pytest.mark.parametrize(
    ("text", "value", "sizes"),
    [
        ("80.4335(94)", 80.4335, {"error": (0.0094, 0.0094)}),
        ("6.674 30(15)e-11", 6.6743e-11, {"error": (1.5e-15, 1.5e-15)}),
        ("12.3(1.2)", 12.3, {"error": (1.2, 1.2)}),
        ("1.23e3(4)", 1230, {"error": (40, 40)}),
        ("120(15)", 120, {"error": (15, 15)}),
        ("1.23(+4-5)", 1.23, {"error": (0.04, 0.05)}),
        ("1.20(3)(4)e1", 12, {"stat": (0.3, 0.3), "sys": (0.4, 0.4)}),
        ("877.75(28)stat(22)syst", 877.75, {"stat": (0.28, 0.28), "sys": (0.22, 0.22)}),
        ("12 +/- 0.3", 12, {"error": (0.3, 0.3)}),
        ("−5 +2 −1", -5, {"error": (2, 1)}),
        ("5 -1/+2", 5, {"error": (2, 1)}),
        (r"$5^{+2}_{-1} \pm 0.5$", 5, {"stat": (2, 1), "sys": (0.5, 0.5)}),
        (r"5 \pm 1_{\rm stat} \pm 2_\text{syst}", 5, {"stat": (1, 1), "sys": (2, 2)}),
        ("12 ± 0.4 (syst.) ± 0.3 (Stat.)", 12, {"sys": (0.4, 0.4), "stat": (0.3, 0.3)}),
        ("12 ± 0.4 (sys) ± 0.3", 12, {"sys": (0.4, 0.4), "stat": (0.3, 0.3)}),
        ("12 ± 1 ± 2 ± 3 (lumi)", 12, {"stat": (1, 1), "sys": (2, 2), "lumi": (3, 3)}),
        ("12 ± 0.3 (stat)", 12, {"stat": (0.3, 0.3)}),
        ("(1.2 ± 0.3) × 10⁻³", 1.2e-3, {"error": (3e-4, 3e-4)}),
        ("1.2e-3 ± 3e-4", 1.2e-3, {"error": (3e-4, 3e-4)}),
        ("0.0123 ± 4e-4", 0.0123, {"error": (4e-4, 4e-4)}),
        ("1.2e-3 ± 0.0003", 1.2e-3, {"error": (3e-4, 3e-4)}),
        ("1.2e0 ± 3e-4", 1.2, {"error": (3e-4, 3e-4)}),
        ("(1.23 ± 0.04)e-3", 1.23e-3, {"error": (4e-5, 4e-5)}),
        ("5 ± 1 (syst. error) ± 2 (stat. unc.)", 5, {"sys": (1, 1), "stat": (2, 2)}),
        ("80.4 ± 0.1 GeV", 80.4, {"error": (0.1, 0.1)}),
        ("80.4 ± 0.1 (GeV)", 80.4, {"error": (0.1, 0.1)}),
        ("34.30 ± 2.06 (k=2)", 34.3, {"error": (1.03, 1.03)}),
        ("34.30 ± 2.06, k = 2", 34.3, {"error": (1.03, 1.03)}),
        ("34.30(206) (95%, k=2)", 34.3, {"error": (1.03, 1.03)}),
        ("(3 ± 1)e2 (2σ)", 300, {"error": (50, 50)}),
        ("5 ± 3 (3 sigma) (stat) ± 4 (sys, k=2)", 5, {"stat": (1, 1), "sys": (2, 2)}),
        ("5 ± 1 (68% CL)", 5, {"error": (1, 1)}),
        ("5 ± 1 (s.e.)", 5, {"error": (1, 1)}),
        ("5 ± 1 (theory)", 5, {"theory": (1, 1)}),
        (
            "5 ± 1 (PDF) ± 2 (PS) ± 3 (mb) ± 4 (SD)",
            5,
            {"PDF": (1, 1), "PS": (2, 2), "mb": (3, 3), "SD": (4, 4)},
        ),
        ("1.02(+10-6)", 1.02, {"error": (0.1, 0.06)}),
        ("1.02 +10.0 -6.0", 1.02, {"error": (10, 6)}),
        ("10.5 +2 -1", 10.5, {"error": (2, 1)}),
        ("102 +10-6", 102, {"error": (10, 6)}),
    ],
)
def test_results_as_papers_print_them(text, value, sizes):
    quoted = quoted_result(text, unit="GeV")
    assert (float(quoted.value), {name: size[:2] for name, size in quoted.sizes.items()}) == (value, sizes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,234", "decimal comma"),
        ("1.2 ± 0.3 × 10^-3", "which numbers"),
        ("1.23 ± 0.04e-3", "which numbers"),
        ("1.23e-3 ± 0.04", "which numbers"),
        ("12 ± 3E5", "which numbers"),
        ("1.2 +0.3 -0.2e-1", "which numbers"),
        ("80,433 ± 9", "'80.433 ± 9' or '80433 ± 9'"),
        ("80,433 ± 0,009", "write '80.433 ± 0.009'$"),
        ("1.234,5 ± 2", "write '1234.5 ± 2'$"),
        ("1.23 ± 40 MeV", "convert the numbers to the file's unit, 'GeV'"),
        ("1,234.5 MeV ± 2 MeV", "because of 'MeV'.*convert"),
        ("1 ± 1 ± 2 ± 3", "label each"),
        ("1 ± 1 (stat) ± 2 (stat)", "same label"),
        ("5 +2 +1", r"one \+ and one -"),
        ("2020-01-02", r"one \+ and one -"),
        ("80 ± 9 MeV", "'MeV'"),
        ("80.4 ± 16 (MeV)", "is a unit.*'GeV'"),
        ("80.4 ± 0.1 (stat) ± 16 (MeV)", "is a unit"),
        ("70 ± 1 [km/s/Mpc]", "is a unit"),
        ("70 ± 1 ± 2 (pb)", "is a unit"),
        ("100 ± 5 (ppm)", "unit or mark a relative error"),
        ("100 ± 5 (%)", "unit or mark a relative error"),
        ("100 ± 5 (CI)", "how many standard errors"),
        ("100 ± 5 (FWHM)", "how many standard errors"),
        ("5 ± 1 ± 2 (k=2)", "which errors"),
        ("5 ± 1 (k=0)", "unclear"),
        ("5 ± 1 (k=two)", "unclear"),
        ("1.02 +10-6", r"last digits.*1\.02\(\+10-6\)"),
        ("1.02^{+10}_{-6}", "last digits"),
        ("25.3 +12 −6", "last digits"),
        ("< 5", "limit"),
        ("1e999", "finite"),
        ("(5)", "not a number"),
        ("12 0.3", "not a number"),
    ],
)
def test_doubtful_results_are_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        quoted_result(text, unit="GeV")


@pytest.mark.parametrize("label", ["CI95", "95% CI", "95%", "95 % C.L.", "CL=95%", "95CI"])
def test_a_level_is_divided_by_its_normal_quantile(label):
    assert quoted_result(f"10 ± 1.959964 ({label})").sizes["error"].plus == pytest.approx(1)
    assert uncertainty(f"1.959964 ({label})").plus == pytest.approx(1)


def test_uncertainties():
    typed = ["-2", "± 3 %", "+2 −1"]
    assert list(map(uncertainty, typed)) == [(-2, 2, False), (0.03, 0.03, True), (2, 1, False)]


@given(
    st.lists(
        st.sampled_from([*"0159.,+-±−()e% ^_{×²²x１", "10", "e999", "stat", "(a)", "(k=2)"]), max_size=12
    ).map("".join)
)
def test_any_text_is_finite_or_refused(text):
    for parse in (number, lambda text: uncertainty(text).plus, lambda text: quoted_result(text).value):
        with contextlib.suppress(ValueError):
            assert math.isfinite(parse(text))
