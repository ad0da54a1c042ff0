"""Imported files, fitted, against the results that their sources publish."""

import re

import numpy as np
import pytest
import yaml
from running import EXTERNAL, records, stave

pytestmark = pytest.mark.skipif(not EXTERNAL.is_dir(), reason="the external data sets are absent")


def chi2_result(command, text):
    (record,) = records(stave(command, "-", "-m", "chi2", "--details", "--format", "json", stdin=text))
    return record["results"]["chi2"]


def test_convinos_example_gives_its_own_values_and_pulls():
    result = chi2_result("combine", stave("import", "convino", EXTERNAL / "convino/exampleconfig.txt").stdout)
    published = (EXTERNAL / "convino/test_ex1_result.txt").read_text()
    estimates = re.findall(r"^(\w+): (\S+) \+(\S+) -(\S+)$", published, re.MULTILINE)
    pulls = re.findall(r"^(sys_\w+) +(\S+) +(\S+)$", published.partition("Name  ")[2], re.MULTILINE)
    assert (len(estimates), len(pulls)) == (2, 12)
    for name, *figures in estimates:
        value, plus, minus = map(float, figures)
        ours = [result["parameters"][name][key] for key in ("value", "plus", "minus")]
        assert ours == pytest.approx([value, plus, minus], abs=0.05 * minus)
    for name, *figures in pulls:
        for key, text in zip(("pull", "constraint"), figures, strict=True):
            # Convino cuts each number to four characters, so it lies within the last digit beyond them.
            digit = 10.0 ** -len(text.partition(".")[2])
            centre = float(text) + digit / 2 * (-1 if text.startswith("-") else 1)
            assert result["nuisances"][name][key] == pytest.approx(centre, abs=digit / 2 + 0.05), name


@pytest.mark.parametrize(("name", "size"), [("cms-top-pt", 6), ("cms-top-pt-normalised", 5)])
def test_the_cms_spectra_fit_with_their_bins_and_covariances(name, size):
    paths = [EXTERNAL / "hepdata-more" / f"{name}{end}.yaml" for end in ("", "-covariance")]
    result = chi2_result("fit", stave("import", "hepdata", *paths, "--model", "a + b*x + c*x^2").stdout)
    values, entries = (
        np.array(
            [float(c["value"]) for c in yaml.safe_load(p.read_text())["dependent_variables"][0]["values"]]
        )
        for p in paths
    )
    edges = np.array([0, 65, 125, 200, 290, 400, 550])[: size + 1]
    design = np.array([np.diff(edges**n) / np.diff(edges) / n for n in (1, 2, 3)]).T
    root = np.linalg.cholesky(entries[: size**2].reshape(size, size))
    expected = np.linalg.lstsq(np.linalg.solve(root, design), np.linalg.solve(root, values[:size]))[0]
    assert [result["parameters"][p]["value"] for p in "abc"] == pytest.approx(expected, rel=1e-5)
