"""`stave import pdg`, and the PDG's own averages as a test of the pdg method."""

import math
import random
import sqlite3
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from running import records, stave

from stavetool.read.importers.pdg import Database

pytestmark = pytest.mark.skipif(not find_spec("pdg"), reason="the pdg package is absent")
WITH_OTHER_INPUTS = {"M013M2"}  # the PDG's average, 1518.0, is not that of the listing's own inputs
AVERAGES = """
    SELECT d.pdgid, d.value, d.error_positive, d.error_negative, d.scale_factor,
        sum(v.value IS NULL OR m.id IN (SELECT pdgmeasurement_id FROM pdgmeasurement_footnote))
    FROM pdgdata d JOIN pdgmeasurement m ON m.pdgid_id = d.pdgid_id
    JOIN pdgmeasurement_values v ON v.pdgmeasurement_id = m.id
    WHERE d.value_type = 'AC' AND d.error_positive > 0 AND v.used_in_average AND v.column_name = 'VALUE'
    GROUP BY d.pdgid HAVING count(*) > 1 ORDER BY d.pdgid"""


def averaged(text):
    return [
        record["results"]["pdg"]
        for record in records(stave("combine", "-", "-m", "pdg", "--format", "json", "--jobs", 1, stdin=text))
    ]


def test_the_kaon_mass_gives_the_pdg_average():
    run = stave("import", "pdg", "s010m")
    assert "Particle Data Group" in run.stdout and "CC BY" in run.stdout and "exclude: true" in run.stdout
    result = records(stave("combine", "-", "-m", "pdg", "--format", "json", stdin=run.stdout))[0]["results"][
        "pdg"
    ]
    assert result["parameters"]["mu"]["value"] == pytest.approx(493.677, abs=5e-4)
    assert result["details"]["scale_factor"] == pytest.approx(2.369, abs=1e-3)


def test_an_input_that_exists_only_as_text_is_read():
    rows = yaml.safe_load(stave("import", "pdg", "S032B43").stdout)["measurements"]
    (row,) = [row for row in rows if row["value"] == 0.2204]
    assert (row["stat"], row["sys"]) == (0.0028, pytest.approx(math.hypot(0.0209, 0.0151)))


def test_words_list_matching_quantities():
    assert "S017T" in stave("import", "pdg", "neutron", "lifetime").stdout
    assert stave("import", "pdg", "unobtainium").exit_code == 2


def test_a_column_that_lost_its_power_of_ten_is_mended():
    run = stave("import", "pdg", "S013L0")
    mean = averaged(run.stdout)[0]["parameters"]["mu"]
    assert (mean["value"], mean["plus"]) == pytest.approx((0.0150, 0.0013), abs=5e-5)
    assert "factor of 100" in run.stderr and "footnote: LAI 2007A gives a correlation" in run.stderr


def test_a_width_does_not_get_the_errors_of_the_mass():
    rows = yaml.safe_load(stave("import", "pdg", "M300K08", "--column", "width").stdout)["measurements"]
    (row,) = [row for row in rows if row["value"] == 64]
    assert row["error"] == 18 and "stat" not in row


def test_an_error_from_a_common_input_is_shared():
    document = yaml.safe_load(text := stave("import", "pdg", "S061R1").stdout)
    assert document["sources"] == {"B(bbar --> b-baryon at Z)": {"correlation": "full"}}
    (record,) = records(stave("combine", "-", "-m", "chi2", "--format", "json", stdin=text))
    mean = record["results"]["chi2"]["parameters"]["mu"]
    # Both results were divided by (8.4 ± 1.1)%, so averaging leaves that error whole.
    own = (0.0012**-2 + 0.0016**-2) ** -0.5
    assert mean["plus"] == pytest.approx(math.hypot(own, mean["value"] * 1.1 / 8.4), rel=0.05)


def test_a_difference_from_the_pdg_average_is_told_with_the_footnotes():
    run = stave("import", "pdg", "M144R02")
    assert "differs from the PDG's average, 0.00937" in run.stderr and "footnote: ADAMS 2009" in run.stderr
    assert stave("import", "pdg", "S010M").stderr == ""


def test_the_pdg_method_gives_the_pdg_averages():
    """Every average of several inputs that no footnote qualifies, and a sample of the others."""
    path = Path(find_spec("pdg").origin).with_name("pdg.sqlite")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        listings = connection.execute(AVERAGES).fetchall()
    plain = [listing for listing in listings if not listing[-1]]
    chosen = plain + random.Random(0).sample([listing for listing in listings if listing[-1]], 200)
    with Database() as database:
        texts, warnings = zip(*(database.stave_file(listing[0]) for listing in chosen), strict=True)
    results = averaged("---\n".join(texts))
    assert len(plain) > 500
    for (name, value, plus, minus, scale, qualified), result, told in zip(
        chosen, results, warnings, strict=True
    ):
        mean = result["parameters"]["mu"]
        gap = max(abs(mean["value"] - value), abs(mean["plus"] - plus), abs(mean["minus"] - minus))
        if qualified or name in WITH_OTHER_INPUTS:
            assert (gap > 0.05 * (plus + minus) / 2) == any("which differs" in w.message for w in told), name
        else:
            assert gap < 1e-3 * plus, name
            assert result["details"]["scale_factor"] == pytest.approx(scale or 1, abs=1e-3), name
