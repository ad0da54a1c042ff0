"""The manual's plug-in, really installed, appears everywhere without further code."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from running import INPUTS, ROOT, process, records
from scipy.integrate import quad


@pytest.fixture(scope="module")
def stave(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = [
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        ROOT / "docs" / "plugin",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    return lambda *arguments: process(*arguments, env={**os.environ, "PYTHONPATH": str(site)})


def test_it_is_listed_and_agrees_with_quadrature(stave):
    assert "sivia" in stave("methods").stdout
    (record,) = records(stave("combine", INPUTS / "five-outlier.yaml", "-m", "sivia", "--format", "json"))
    mu = record["results"]["sivia"]["parameters"]["mu"]

    def posterior(x):
        squares = (x - np.array([8, 9, 20, 11, 12])) ** 2 / 2 + 1e-12
        return np.prod(-np.expm1(-squares / 2) / squares)

    def below(end):
        return quad(posterior, -50, end, points=[8])[0] / quad(posterior, -50, 70, points=[10, 20])[0]

    ends = [mu["value"] - mu["minus"], mu["value"], mu["value"] + mu["plus"]]
    assert [below(end) for end in ends] == approx([0.1587, 0.5, 0.8413], abs=1e-3)


def test_it_appears_in_comparisons_details_and_figures(stave):
    run = stave(
        "combine",
        INPUTS / "wmass.yaml",
        "-m",
        "chi2,sivia",
        "--exclude",
        "LEP",
        "--details",
        "--format",
        "html",
    )
    assert run.returncode == 0, run.stderr
    assert "Δ sivia" in run.stdout and "Sivia and J. Skilling" in run.stdout


def test_its_refusal_is_a_diagnostic(stave):
    run = stave("combine", INPUTS / "groups.yaml", "-m", "sivia")
    assert run.returncode == 2
    assert "groups.yaml:" in run.stderr and "independent measurements" in run.stderr
