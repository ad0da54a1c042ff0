import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import TWO_ROWS, contents, write

from stavetool.errors import InputError
from stavetool.read import load, load_all, read_documents
from stavetool.read.slips import likely_slips
from stavetool.table import Constraint, Prior, Reference

FOUR = """measurements:
  - {name: A, value: 10, stat: 1, sys: {s: 1}, group: g}
  - {name: B, value: 11, stat: 1, sys: {s: 2}, group: h}
  - {name: C, value: 12, stat: 1, sys: {s: 0}, group: g}
  - {name: D, value: 13, stat: 1, sys: {s: -3}, group: g}
"""
LINE = "measurements: [{x: 1, value: 1, error: 1}, {x: 2, value: 2, error: 1}]\n"
EVERYTHING = """title: T
r: 20%
model: a + b*x
reference: {value: 1, error: 0.1, parameter: a}
parameters: {a: {start: 2, min: 0, prior: {normal: [0, 1]}}, b: {constraint: {value: 1, error: 2}}}
sources:
  s: {correlation: [[1, 0.5], [0.5, 1]], r: 0.3}
  t: {correlation: {pairs: [[A, B, 0.2]]}}
  u: {covariance: [[1, 0], [0, 1]]}
measurements:
  - &m {name: A, x: 1, value: 1.0, stat: 3%, sys: {s: 1, t: {plus: 2, minus: 1}}, exclude: false}
  - {<<: *m, name: B, x: 2}
expect: [{method: chi2, parameter: a, with: {cl: 95%}, value: 1.0, within: 0.1}]
"""


def source(table, name):
    return next(each for each in table.sources if each.name == name)


def correlation(table, name):
    rho = np.eye(len(table))
    for block in source(table, name).blocks:
        rho[np.ix_(block.rows, block.rows)] = block.correlation
    np.fill_diagonal(rho, 1)
    return rho


@pytest.mark.parametrize(
    ("form", "ab", "ad", "bd"),
    [
        ("full", 1, 1, 1),
        ("Group", 0, 1, 0),
        ("35%", 0.35, 0.35, 0.35),
        ("0", 0, 0, 0),
        ("{pairs: [[D, A, 0.2], [B, D, -0.1]]}", 0, 0.2, -0.1),
        ("[[1, 0, 0, 0.2], [0, 1, 0, 0], [0, 0, 0, 0], [0.2, 0, 0, 1]]", 0, 0.2, 0),
        ("[[1], [0.1, 1], [0.5, 0, 1], [0.2, 0.3, 0, 1]]", 0.1, 0.2, 0.3),
    ],
)
def test_forms_of_correlation(table_from, form, ab, ad, bd):
    table = table_from(f"sources: {{S: {{correlation: {form}}}}}\n{FOUR}")
    assert source(table, "S").rows.tolist() == [0, 1, 3]
    assert correlation(table, "S").tolist() == [[1, ab, 0, ad], [ab, 1, 0, bd], [0, 0, 1, 0], [ad, bd, 0, 1]]


@pytest.mark.parametrize(
    "text",
    ["4 1\n1 1\n", "# c\n4,1\r\n1,1", "4,0;1\n1;1,0\n", ",A,B\nA,4,1\nB,1,1\n", "- [4, 1]\n- [1, 1]\n"],
)
def test_a_covariance_from_a_file(table_from, tmp_path, text):
    write(tmp_path / "c.txt", text)
    table = table_from("sources: {error: {covariance: {file: c.txt}}}\n" + TWO_ROWS.replace(", error: 1", ""))
    assert (source(table, "error").up.tolist(), correlation(table, "error")[0, 1]) == ([2, 1], 0.5)


@pytest.mark.parametrize("text", ["password=hunter2\n", ",B,A\nB,1,0\nA,0,1\n"])
def test_a_file_that_is_no_matrix_in_this_order_is_refused_unquoted(table_from, tmp_path, text):
    write(tmp_path / "c.txt", text)
    with pytest.raises(InputError, match=r"c\.txt:1:1: error: this line is not a row") as caught:
        table_from("sources: {error: {correlation: {file: c.txt}}}\n" + TWO_ROWS)
    assert "hunter2" not in str(caught.value)


def test_r_of_a_source_beats_the_measurement_which_beats_the_file(table_from):
    table = table_from("""r: 0.1
sources: {own: {r: 30%, correlation: none}}
measurements:
  - {value: 1, stat: 1, sys: {own: 1, sys: 1}, r: 0.2}
  - {value: 1, stat: 1, sys: {own: 1, sys: 1}}
""")
    assert {s.name: s.r.tolist() for s in table.sources} == {
        "stat": [0, 0],
        "sys": [0.2, 0.1],
        "own": [0.3, 0.3],
    }


def test_parameters_reference_and_expectations(table_from):
    table = table_from(EVERYTHING + "unit: m\n")
    a, b = table.parameters
    assert (a.start, a.min, a.prior, b.constraint) == (2, 0, Prior("normal", (0, 1)), Constraint(1, 2, 0))
    assert table.reference == Reference("reference", 1, 0.1, "a")
    pinned = table_from(TWO_ROWS + "expect: [{method: chi2, value: 11.00, error: 7.07e-1, dof: 1}]")
    assert pinned.expectations[0].figures == {"value": (11, 0.005), "error": (0.707, 0.0005), "dof": (1, 0.5)}


@pytest.mark.parametrize(
    "content",
    [
        TWO_ROWS.replace("\n", "\r\n").encode("utf-8-sig"),
        TWO_ROWS.encode("utf-16"),
        TWO_ROWS.replace(", error: ", " ± ").encode("cp1252"),
        TWO_ROWS.replace(" ", "\xa0"),
        TWO_ROWS.upper(),
        f"%YAML 1.1\n---\n{TWO_ROWS}...\n---\n",
        '{"measurements": [{"name": "A", "value": "10", "error": 1},'
        '{"name": "B", "value": 12, "error": 1, "r": null}]}',
        "base: &b {Error: 1, value: 0}\n" + TWO_ROWS.replace("error: 1", "<<: *b"),
    ],
)
def test_the_same_data_as_people_save_them(table_from, tmp_path, content):
    assert contents(load(write(tmp_path / "saved.yaml", content))) == contents(table_from(TWO_ROWS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- {value: 1, error: 1}", "1:1: .*under `measurements:`"),
        ("title: x", "no list of measurements"),
        ("measurements:\n\t- 1", "2:1: .*not tabs"),
        ("title: a\x07\n", "1:9: .*control character"),
        (TWO_ROWS + "  - {value: 1, error: 1\n  - {value: 2}", "4:5: .*close the bracket"),
        (TWO_ROWS + "  - {value:1, error: 1}", "4:6: .*space after the colon"),
        (TWO_ROWS + "  - {value: 1, err: 1}", "did you mean 'error'"),
        (TWO_ROWS + "  - {value: 1, sys: 1, SYST: 2}", "given twice"),
        (TWO_ROWS + "  - {value: 1 ± 1 ± 1, stat: 2}", "given twice"),
        (TWO_ROWS + "  - {value: 1, error: {plus: 1, minus: 0}}", "no lower uncertainty"),
        (TWO_ROWS + "  - {value: 1, error: {plus: 1}}", "needs both sides"),
        (TWO_ROWS + "  - {value: 1, sys: {up: 2, down: 1}}", "sides of one error"),
        (TWO_ROWS + "  - {value: 1, error: [2, 1]}", "a list is no uncertainty"),
        (TWO_ROWS + "  - {name: Lee, Yang, value: 1, error: 1}", "quote text that holds a comma"),
        (TWO_ROWS + "  - {value: 0, error: 5%}", "no uncertainty"),
        (TWO_ROWS + "  - {value: 1, error: 1, quantity: q}", "2:5: .*'A' has no quantity"),
        (TWO_ROWS + "  - {value: 1, error: 1, exclude: maybe}", "neither true nor false"),
        (TWO_ROWS + "  - {value: 429228004229873.1234(12)}", "common offset"),
        (TWO_ROWS + "  - !!python/object:os.system {}", "tag"),
        (TWO_ROWS + "  - &a [*a]", "no anchor"),
        (TWO_ROWS + "  - {value: 9%, error: 1%}\nunit: '%'", "unit or a relative error"),
        (TWO_ROWS + "sorces: {a: &f {correlation: full}, error: *f}", "did you mean 'sources'"),
        (TWO_ROWS + "sources: {error: {correlation: ful}}", "did you mean 'full'"),
        (TWO_ROWS + "sources: {error: {correlation: 35}}", "0.35 or 35%"),
        (TWO_ROWS + "sources: {error: {correlation: group}}", "no measurement has a group"),
        (TWO_ROWS + "sources: {error: {correlation: [[1, 2], [2, 1]]}}", "between -1 and 1"),
        (TWO_ROWS + "sources: {error: {correlation: [[4, 0], [0, 1]]}}", "diagonal"),
        (TWO_ROWS + "sources: {error: {correlation: [[1]]}}", "each of the 2"),
        (TWO_ROWS + "sources: {error: {correlation: {pairs: [[A, Z, 0.1]]}}}", "no measurement is named 'Z'"),
        (
            TWO_ROWS.replace("B", "A") + "sources: {error: {correlation: {pairs: [[A, A, 0.1]]}}}",
            "2 measurements",
        ),
        (TWO_ROWS + "sources: {error: {correlation: {file: gone.csv}}}", "there is no file"),
        (TWO_ROWS + "sources: {error: {covariance: [[1, 0], [0, 1]]}}", "already gives this size"),
        (TWO_ROWS + "sources: {stat: {r: 0.2}}", "r never applies"),
        (TWO_ROWS + "parameters: {nu: {start: 1}}", "no parameter is named 'nu'"),
        (TWO_ROWS + "parameters: {mu: {min: 2, max: 1}}", "not below max"),
        (TWO_ROWS + "parameters: {mu: {prior: {log-uniform: [0, 1]}}}", "0 < a < b"),
        (TWO_ROWS + "parameters: {mu: {fixed: 1}}", "nothing is left to fit"),
        (TWO_ROWS + "expect: [{method: chi2, with: {cl: 95}, value: 1}]", "95%"),
        (TWO_ROWS + "expect: [{method: chi2}]", "pins nothing"),
        (TWO_ROWS + "model: a + b*x", "'A' has no x"),
        (LINE + 'model: "a + 2x"', "2:14: .*operator is missing"),
        (LINE + "model: a + bx", r"2:8: .*x never appears.*'b\*x'"),
        (LINE + "model: a + cx2", r"'c\*x\^2'"),
        (TWO_ROWS + "  - {value: 80,433, error: 9}", "'80.433' or '80433'"),
        (TWO_ROWS + "  - {value: 1, error: 40 MeV}", "convert the numbers"),
        (TWO_ROWS + "  - {value: 1, plus: 2, minus: 1}", "write error: {plus"),
        (TWO_ROWS + "  - 1 ± 1 (sta)\n  - 2 ± 1 (sta)", "did you mean 'stat'"),
        (LINE + "model: a + b*X", "lower case"),
        (LINE + "model: a + b*x\nreference: {value: 1}", "say which one"),
        (TWO_ROWS + "reference: {value: 1, error: -1}", "cannot be negative"),
        (TWO_ROWS + "parameters: {mu: {constraint: 5 +2 -1}}", "must be symmetric"),
    ],
)
def test_refusals(table_from, text, message):
    with pytest.raises(InputError, match=message):
        table_from(text)


def test_one_run_lists_every_problem_in_every_document(tmp_path):
    faulty = "r: 5\nmeasurements:\n  - {value: x, error: 1}\n  - {value: 1, stat: -1}\n  - {value: 1}\n"
    path = write(tmp_path / "many.yaml", f"{faulty}---\ntitle: [\n---\n{TWO_ROWS}")
    first, second, third = read_documents([str(path)])
    assert [problem.place.line for problem in first.diagnostics + second.diagnostics] == [1, 3, 4, 5, 8]
    assert [place.line for place in third.table.places] == [10, 11]


def test_load_takes_exactly_one_document(tmp_path):
    path = write(tmp_path / "two.yaml", f"{TWO_ROWS}---\n{TWO_ROWS}")
    assert len(load_all(path)) == 2
    with pytest.raises(InputError, match="2 combinations"):
        load(path)


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ("{name: A, value: 10, error: 1}", "same row twice"),
        ("{value: 11000, error: 900}", "about 1000 times"),
        ("{value: 0.011, error: 0.001}", "about 0.001 times"),
        ("{value: 30, error: 1}", ""),
        ("{value: 11000, error: 900, exclude: true}", ""),
    ],
)
def test_likely_slips(table_from, row, warning):
    slips = likely_slips(table_from(f"{TWO_ROWS}  - {row}"))
    assert [(slip.place.line, warning in slip.message) for slip in slips] == [(4, True)] * bool(warning)


def two_sources(declared, first, second):
    rows = f"[{{value: 1, stat: 1, sys: {{{first}}}}}, {{value: 2, stat: 1, sys: {{{second}}}}}]"
    return f"sources: {{{declared}}}\nmeasurements: {rows}"


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        (two_sources("lumi: full", "lumi: 1", "lumni: 1"), ["correlates nothing", "did you mean 'lumi'"]),
        (two_sources("pdf: none", "pdf: 1", "pfd: 1"), ["did you mean 'pdf'"]),
        (two_sources("jes: none", "jes: 1", "jer: 1"), []),
        (two_sources("pdf1: none", "pdf1: 1", "pdf2: 1"), []),
        (two_sources("lumi: full", "lumi: 1", "lumi: 1, lumis: 1"), []),
        ("measurements: [1.23 ± 0.04 (sta) ± 0.05 (sys)]", ["did you mean 'stat'"]),
        ("measurements: [1.23 ± 0.04 (stat) ± 0.05 (sytematic)]", ["did you mean 'sys'"]),
        ("measurements: [1.23 ± 0.04 (stat) ± 0.05 (MC stat)]", []),
        (LINE + "model: a + b*t", ["x never appears"]),
        (LINE + "model: a + slopex", ["'slope*x'"]),
        (LINE + "model: a", []),
        (LINE + "model: flux", []),
    ],
)
def test_names_that_are_probably_slips_get_warnings(tmp_path, text, warnings):
    (document,) = read_documents([str(write(tmp_path / "a.yaml", text))])
    assert document.table is not None
    for diagnostic, warning in zip(document.diagnostics, warnings, strict=True):
        assert warning in diagnostic.message


WORDS = [
    "",
    "~",
    "[]",
    "{}",
    "[[]]",
    "{a: 1}",
    "-1",
    "0",
    "1e308",
    "1e-320",
    "x",
    "5%",
    "{file: .}",
    "*m",
    "1,5",
    '"',
]


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(WORDS)), min_size=1, max_size=3), st.booleans()
)
def test_any_damage_gives_a_table_or_a_placed_error(tmp_path_factory, changes, whole_value):
    text = EVERYTHING
    for position, word in changes:
        pattern = r"(?<=: )(\{[^{}]*\}|\[[^][]*\]|[\w.%]+)" if whole_value else r"[\w.%]+|\S"
        spans = [match.span() for match in re.finditer(pattern, text)]
        start, end = spans[position % len(spans)]
        text = text[:start] + word + text[end:]
    for document in read_documents([str(write(tmp_path_factory.getbasetemp() / "damaged.yaml", text))]):
        errors = [problem for problem in document.diagnostics if problem.severity == "error"]
        assert (document.table is None) == bool(errors) and all(problem.place.line for problem in errors)
