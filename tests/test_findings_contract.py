"""Each sentence of the findings against the refit that it speaks of."""

import re
from copy import deepcopy

import pytest
from pytest import approx
from rewrites import included, with_rows
from strategies import documents, for_methods, table_of

from stavetool import StaveError, analyse, combine

TENSION = 2  # sigmas, below which the report says that inputs agree
PRINTED = 0.051  # significances have one decimal
INPUT = r"([A-G]|[Tt]he constraint on \w+)"


def without(document, name):
    if "constraint" not in name:
        return with_rows(document, [row for row in document["measurements"] if row["name"] != name])
    document, parameter = deepcopy(document), name.split()[-1]
    del document["parameters"][parameter]["constraint"]
    return document


def sigmas(document):
    """The tension with the errors as quoted, which is what these sentences speak of."""
    return combine(table_of(document), "chi2").gof.significance or 0


def check_tension(document, text):
    """Returns the kinds of sentence that it checked."""
    seen = []

    def said(kind, pattern):
        found = re.search(pattern, text)
        seen.extend([kind] * bool(found))
        return found

    if said("agree", "The inputs agree|The curve describes the data|scatter far less"):
        assert sigmas(document) < TENSION
    if found := said("disagree", r"disagree at ([\d.]+) sigma with the errors as quoted"):
        assert sigmas(document) == approx(float(found[1]), abs=PRINTED)
    if found := said("drives", rf"{INPUT} drives that: without it the rest agree"):
        assert sigmas(without(document, found[1])) < TENSION
    if found := said("either", rf"Without either {INPUT} or {INPUT} the rest would agree"):
        assert max(sigmas(without(document, name)) for name in found.groups()) < TENSION
    if found := said("remain", rf"{INPUT} adds most to that, but without it ([\d.]+) sigma remain"):
        assert sigmas(without(document, found[1])) == approx(float(found[2]), abs=PRINTED)
    if said("no single", "No single input explains that") or "remain" in seen:
        least = float(found[2]) - PRINTED if found else TENSION
        for row in included(document):
            try:
                rest = combine(table_of(without(document, row["name"])), "chi2").gof
            except StaveError:  # what is left does not determine the parameters
                continue
            if rest.dof == combine(table_of(document), "chi2").gof.dof - 1:
                assert rest.significance >= least, row["name"]
    return seen


@for_methods(chi2=25, pdg=4, gvm=4, random=4, gmm=2, bayes=2)
def test_sentences_on_tension(method, draw):
    document = draw(documents(without={"exclusions"}, scatter=4))
    findings = analyse(table_of(document), method, interval="asymptotic").findings
    assert check_tension(document, " ".join(findings)), findings


@pytest.mark.parametrize(
    ("values", "agree"), [((-2, -2.2, -1.9, 7), False), ((-9, 2.2, 2.5, 2.3), True)], ids=["held", "freed"]
)
def test_sentences_on_tension_at_a_bound(values, agree):
    rows = [{"name": name, "value": value, "error": 1} for name, value in zip("ABCD", values, strict=True)]
    document = {"parameters": {"mu": {"min": 0}}, "measurements": rows}
    seen = check_tension(document, " ".join(analyse(table_of(document), "chi2").findings))
    assert seen == ["disagree", "drives" if agree else "remain"]


def check_negative_weights(document, method):
    """Returns whether the findings name any."""
    text = " ".join(analyse(table_of(document), method).findings)
    if not (found := re.search(r"([A-G](?:(?:, | and )[A-G])*) ha(?:s a|ve) negative weight", text)):
        return False
    mean = combine(table_of(document), method).parameters["mu"].value
    for name in re.findall("[A-G]", found[1]):
        raised = [row | {"value": row["value"] + 0.01 * (row["name"] == name)} for row in included(document)]
        assert combine(table_of(with_rows(document, raised)), method).parameters["mu"].value < mean
    if "puts the average outside the inputs" in text:
        values = [row["value"] for row in included(document)]
        assert not min(values) <= mean <= max(values)
    return True


def shared_pair(values, **keys):
    rows = [
        {"name": name, "value": value, "stat": 0.5, "sys": {"l": size}}
        for name, value, size in zip("AB", values, (1, 2), strict=True)
    ]
    return {"sources": {"l": "full"}, "measurements": rows, **keys}


def test_a_negative_weight_is_named_only_where_it_acts():
    assert check_negative_weights(shared_pair([10, 11]), "chi2")
    assert not check_negative_weights(shared_pair([10, 10], parameters={"mu": {"min": 10.5}}), "chi2")


@for_methods(chi2=15, random=6)
def test_sentences_on_negative_weights(method, draw):
    document = draw(documents(("average",), {"percentages", "none"}, scatter=0.5))
    for row in document["measurements"]:  # negative weights need errors that are mostly shared
        row["stat"] = 0.2
    check_negative_weights(document, method)
