import math
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stavetool import notation
from stavetool.results import Estimate


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((80.40651, 0.00719, 0.00719), "80.4065 ± 0.0072"),
        ((80.39927, 0.0162, 0.0148), "80.399 +0.015 -0.016"),
        ((2.675, 0.125, 0.125), "2.68 ± 0.13"),  # both ties, and 2.675 is a little less in binary
        ((10.249999999999998, 1.0, 1.0), "10.3 ± 1.0"),
        ((1.0, 0.0996, 0.0996), "1.00 ± 0.10"),
        ((-0.001, 1.0, 1.0), "0.0 ± 1.0"),
        ((116591941.4, 127.0, 127.0), "116591940 ± 130"),
        ((1.000000002, 7.07e-10, 7.07e-10), "1.00000000200 ± 0.00000000071"),
        ((1.07477e171, 7.57e169, 7.57e169), "(1.075 ± 0.076)e171"),
        ((-4.2e-22, 3e-23, 5e-23), "(-4.20 +0.50 -0.30)e-22"),
        ((3.0, 0.5, math.inf), "3.00 +∞ -0.50"),
        ((0.0, 1e-17, 0.25), "0.00 +0.25 -0"),
        ((1.0, 0.25, 0.0), "1.00 +0 -0.25"),
        ((0.0, 0.0, 0.0), "0"),
        ((80.35712, 0.0, 0.0), "80.35712"),
    ],
)
def test_two_digits_of_the_error(figures, text):
    assert notation.estimate_text(Estimate(*figures)) == text


@pytest.mark.parametrize(
    ("minus", "plus", "text"),
    [
        (0.119, 0.119, "0.83 ± 0.12"),
        (0.3549, 0.3549, "0.83 ± 0.35"),
        (0.355, 0.355, "0.8 ± 0.4"),
        (0.949, 0.949, "0.8 ± 0.9"),
        (0.95, 0.95, "0.8 ± 1.0"),
        (0.2, 0.218, "0.83 ± 0.21"),
        (0.2, 0.45, "0.83 +0.45 -0.20"),
    ],
)
def test_the_pdg_rule(minus, plus, text):
    assert notation.estimate_text(Estimate(0.827, minus, plus), "pdg") == text


@given(st.floats(-1e9, 1e9), st.floats(1, 10), st.integers(-290, 290), st.sampled_from(["default", "pdg"]))
def test_printed_figures_read_back_to_half_their_last_digit(value, error, power, rounding):
    value, error = value * 10.0**power, error * 10.0**power
    text = notation.estimate_text(Estimate(value, error, error), rounding)
    *figures, exponent = re.fullmatch(r"\(?(\S+) ± ([\d.]+)(?:\)e(-?\d+))?", text).groups("0")
    read_value, read_error = (float(Decimal(figure).scaleb(int(exponent))) for figure in figures)
    allowed = error * (0.0501 if rounding == "default" else 0.141)
    assert abs(read_value - value) <= allowed
    assert abs(read_error - error) <= allowed


def test_a_narrow_piece_keeps_its_ends_apart():
    estimate = Estimate(2500, 4300, 4300, ((-0.6, 0.6), (9999.9, 10000.1)))
    assert notation.interval_texts(estimate) == ["-0.6 to 0.6", "9999.9 to 10000.1"]


def test_neighbours_share_a_power_of_ten_but_strangers_do_not():
    estimates = [Estimate(value, value / 10, value / 10) for value in (9e-23, 2e-22, 3e-22, 5.0)]
    power = notation.common_power(estimates)
    texts = [notation.estimate_text(estimate, power=power) for estimate in estimates]
    assert texts == ["(0.900 ± 0.090)e-22", "(2.00 ± 0.20)e-22", "(3.00 ± 0.30)e-22", "5.00 ± 0.50"]


@pytest.mark.parametrize(("cl", "text"), [(0.682689, "68.3%"), (0.9, "90%"), (0.9999994267, "99.999943%")])
def test_a_confidence_level_never_rounds_to_certainty(cl, text):
    assert notation.level_text(cl) == text


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.integers(-200, 200), st.integers(5, 16))
def test_ticks_lie_inside_and_have_distinct_labels(low, span, power, most):
    low, high = low * 10.0**power, (low + span) * 10.0**power
    ticks = notation.ticks(low, high, most)
    assert 2 <= len(set(notation.aligned_texts(ticks))) == len(ticks) <= most
    assert low <= ticks[0] < ticks[-1] <= high


def test_tex():
    assert notation.to_tex("(1.07 +0.08 -0.07)e-22") == r"$(1.07^{+0.08}_{-0.07})\times10^{-22}$"
