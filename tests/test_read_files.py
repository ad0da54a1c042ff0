"""Tables as they are published: spaced, in workbooks, under other headings, and at other coverages."""

import math

import numpy as np
import pytest
from openpyxl import Workbook
from pytest import approx
from running import EXTERNAL, ROOT, contents, write

from stavetool import combine
from stavetool.errors import InputError
from stavetool.read import load, read_documents
from stavetool.read.fields import Reader
from stavetool.read.files import read_file
from stavetool.read.matrices import read_matrix
from stavetool.read.nodes import Mapping, Scalar, parse_yaml
from stavetool.read.sheets.delimited import read_sheet
from stavetool.read.slips import likely_slips

FILES = ROOT / "tests" / "files"
AB = [{"name": "A", "value": "10", "error": "1"}, {"name": "B", "value": "12", "error": "2"}]


def plain(node):
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, Mapping):
        return {key.text: plain(value) for key, value in node.pairs()}
    return list(map(plain, node.items))


def read(text, columns=None, **settings):
    reader = Reader("sheet")
    picks = columns and dict(pick.split("=", 1) for pick in columns.split(","))
    sheet = read_sheet(reader, text, columns=picks, **settings)
    if reader.failed:
        raise InputError(*reader.problems)
    return sheet


def rows(text, columns=None, **settings):
    return list(map(plain, read(text, columns, **settings).rows))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("two-sigma.csv", 101.00, 0.71),
        ("expanded.yaml", 33.33, 0.57),
        ("key-comparison.csv", 33.33, 0.57),
        ("variances.csv", 1.20, 0.89),
        ("spaces.dat", 11.00, 0.71),
    ],
)
def test_the_average_of_a_file_as_it_was_typed(name, value, error):
    estimate = combine(load(FILES / name), "chi2").parameters["mu"]
    assert (estimate.value, estimate.plus) == approx((value, error), abs=0.005)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("other-unit.yaml", r"4:22: .*\(MeV\) is a unit"), ("last-digits.csv", "4:3: .*last digits")],
)
def test_a_file_that_could_be_misread_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        load(FILES / name)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("name value error\nA 10 1\nB 12 2\n", None),
        ("#name value error\n  A   10  1  # the first\n  # a comment\nB\t12 2\n", None),
        ("# The value and error\n# name value (GeV) error (GeV)\n#\nA 10 1\nB 12 2\n", None),
        ("# name, value, error\nA 10 1\nB 12 2\n", None),
        ("# name value error\nA,10,1\nB,12,2\n", None),
        ("name value error\n---- ----- -----\nA 10 ± 1\nB 12 +/- 2\n", None),
        ('"name" "value" "error"\n"1" "A" 10 1\n"2" "B" 12 2\n', None),
        ("name\t\tvalue\terror\nA\t\t\t10\t1\nB\t\t12\t2\n", None),
        ("| name | value | error |\n|---|---|---|\n| A | 10 | 1 |\n| B | 12 | 2 |\n", None),
        ("name,value,error\n,GeV,GeV\nA,10,1\nB,12,2\n", None),
        ("name value error\n[counts] [counts]\nA 10 1\nB 12 2\n", None),
        ("name,value,error\n,furlong,furlong\nA,10,1\nB,12,2\n", None),
        ("! made in 2020 with version 2\nA 10 1\nB 12 2\n", "name=1,value=2,error=3"),
        ("name,value,error\n,-,-\nA,10,1\nB,12,2\n", None),
        ("Details,Values,\nname,value,error\nA,10,1\nB,12,2\n", None),
        ("study,yi,sei\nA,10,1\nB,12,2\n", None),
        ("label,estimate,std.error\nA,10,1\nB,12,2\n", None),
        ("lab,value,u,k,U\nA,10,1,2,2\nB,12,2,2,4\n", None),
        ("A 10 1 7\nB 12 2 7\n", "name=1,value=2,error=3"),
        ("Run 2 results\n# a b\nA;10;1\nB;12;2\n", "name=1,value=2,error=3"),
        ("who,m,dm\nA,10,1\nB,12,2\n", "name=1,value=2,error=3"),
        ("who,m,dm\n,GeV,GeV\nA,10,1\nB,12,2\n", "name=1,value=2,error=3"),
        (
            "# m is the mass and dm its error\n#who z m dm ra dec\nA 0 10 1 0\nB 0 12 2 0\n",
            "name=1,value=m,error=dm",
        ),
        ("Who,value,Mass (GeV),dm\nA,x,10,1\nB,y,12,2\n", "name=who,value=Mass,error=4"),
        ("who H(z) err(z)\nA 10 1\nB 12 2\n", "name=who,value=H(z),error=err(z)"),
    ],
)
def test_layouts_of_the_same_table(text, columns):
    assert rows(text, columns) == AB


@pytest.mark.parametrize("first", ["1O.2,O.1", "n/a,n/a", "10.2 ± 0.3 (stat),", "1.2×10^3,2×10^1", "< 5,"])
def test_a_first_row_is_not_dropped_as_a_header(first):
    assert [row["name"] for row in rows(f"A,{first}\nB,1,2\nC,3,4\n", "name=1,value=2,error=3")] == [*"ABC"]


def test_a_named_row_is_not_dropped_as_the_units():
    assert len(rows("name,value,error\nA,m,m\nB,1,2\n")) == 2


def test_a_picked_column_of_percentages():
    assert rows("age,err %\n100,4", "value=age,error=2") == [{"value": "100", "error": "4%"}]


def test_words_with_spaces_in_a_spaced_table():
    text = 'name value error note\nCDF II   10   1   new\n"D0 I" 12 2 an old one\nLEP 3 4\n'
    assert [(row["name"], row["value"], row.get("note")) for row in rows(text)] == [
        ("CDF II", "10", "new"),
        ("D0 I", "12", "an old one"),
        ("LEP", "3", None),
    ]


@pytest.mark.parametrize(
    ("text", "columns", "error"),
    [
        ("value,error (2σ)\n100,4", None, 2),
        ("value,2σ\n100,4", None, 2),
        ("value (Ma),±2s (Ma)\n100,4", None, 2),
        ("value,error 2 sigma\n100,4", None, 2),
        ("value,U (k=2.5)\n100,4", None, 1.6),
        ("value,error (95% CL)\n100,4", None, 4 / 1.959964),
        ("value,error (1σ)\n100,4", None, 4),
        ("value,error\nMa,2σ Ma\n100,4", None, 2),
        ("# value error\n# Ma 2σ\n100 4", None, 2),
        ("age,err (2σ)\n100,4", "value=1,error=2", 2),
        ("age,Age_2SE\n100,4", "value=1,error=2", 2),
        ("f,err_1s_2s_line\n100,4", "value=1,error=2", 4),
        ("age,2s abs\n100,4", "value=1,error=2", 2),
        ("value (10^-12 s),error (10^-12 s)\n100,4", None, 4),
        ("100 4", "value=1,error (2σ)=2", 2),
    ],
)
def test_a_coverage_in_a_heading_divides_the_error(text, columns, error):
    assert float(rows(text, columns)[0]["error"]) == approx(error)


def test_percentages_and_sides_are_divided_too(tmp_path, table_from):
    text = 'value,stat (2σ %),"sys.a (full, k=2)"\n100,4,+2 -6\n50,2,-8\n'
    expected = """sources: {a: full}
measurements: [{value: 100, stat: 2%, sys: {a: +1 -3}}, {value: 50, stat: 1%, sys: {a: -4}}]"""
    assert contents(load(write(tmp_path / "a.csv", text))) == contents(table_from(expected))


def test_a_row_of_units_gives_the_unit_and_the_percentages():
    sheet = read("name,value,stat,sys\nunits,km/s/Mpc,km/s/Mpc,%\nA,70,1,2\n")
    assert (sheet.unit, plain(sheet.rows[0])["sys"]) == ("km/s/Mpc", "2%")


def test_the_columns_of_fits():
    header = (
        "measures,at.Q2,y,T,value,dx,bin.low,bin.high,theory,slope.c_plus,sys.a.up,sys.a.down,sys.up,vi,dof"
    )
    assert rows(f"{header}\na/b,1,2,3,4,5,6,7,8,9,10,-11,12,13,14\n", predictors=("T", "y", "a")) == [
        {
            "measures": "a/b",
            "at": {"Q2": "1", "y": "2", "T": "3"},
            "value": "4",
            "x_error": "5",
            "bin": ["6", "7"],
            "theory": "8",
            "slopes": {"c_plus": "9"},
            "sys": {"a": {"up": "10", "down": "-11"}, "up": "12"},
            "variance": "13",
            "dof": "14",
        }
    ]


def test_a_parameter_does_not_take_the_errors_away():
    assert rows("x,y,sigma\n1,2,3", predictors=("sigma",)) == [{"x": "1", "value": "2", "error": "3"}]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("value,U\n1,1", None, "1:7: .*ambiguous without its coverage factor"),
        ("value,U (95%)\n1,1", None, "ambiguous without its coverage factor"),
        ("x,U\n1,1", "value=x,error=U", "ambiguous without its coverage factor"),
        ("value,U,k\n1,1,2\n1,1,", None, "3:1: .*fill in k"),
        ("value,u,k\n1,1,2", None, "so does the column k"),
        ("value,error (2σ),k\n1,1,2", None, "so does the column k"),
        ("value,error (2σ)\n1,1 (k=2)", None, "so does its heading"),
        ("value,k\n1 ± 1 (2σ),2", None, "so does the column k"),
        ("value (2σ)\n1 ± 1", None, "unclear which errors"),
        ("value,error\n1.02,+10-6", None, "last digits"),
        ("value,error\nGeV,MeV\n1,1", None, "'MeV' is not the unit"),
        ("value (GeV),error\nMeV,\n1,1", None, "heading says 'GeV'"),
        ("name value stat sys\nA 1 1 1\nB 2 1\n", None, "3:1: .*3 cells for 4 columns"),
        ("name value error\nA 1 1\nRun 2 1 1\n", None, "3:1: .*quotation marks"),
        ("A 1 1\nRun 2 1 1\nB 1 1\n", "value=2,error=3", "2:1: .*4 cells for 3 columns"),
        ("1,1\n2,5,1\n", "value=1,error=2", "2:5: .*decimal comma"),
        ("0.07 69.0 19.6\n", None, "no header.*--columns"),
        ("#z mb dmb\n1 2 3\n", None, "'z', 'mb', 'dmb'.*--columns"),
        ("value,error,colour,size\n1,1,1,1", None, "^[^\n]*'colour', 'size'.*--columns[^\n]*$"),
        ("#z mb dmb\n1 2 3\n", "value=mb,error=dm", "no header has a column called 'dm'.*'dmb'"),
        ("m(s),dm(ms)\n1,2", "value=1,error=2", "'ms' is not the unit"),
        ("value,stat,sys (90%)\n1,1,1", None, "'90%' is not the unit"),
        ("# value error\n1 1\n2 1\n\n# value error\n5 1\n", None, "5:3: .*second header"),
        ("1 2\n", "value=1,error=3", "no column 3"),
        ("1 2\n", "value=1,eror=2", "did you mean 'error'"),
        ("1 2\n", "x=1,error=2", "no column is picked as the value"),
        ("m,e,e\n1,2,3\n", "value=m,error=e", "2 columns are headed 'e'"),
        ("bin.low,value,error\n1,1,1", None, "two edges"),
    ],
)
def test_doubtful_tables_are_refused(text, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(text, columns)


def test_a_column_that_the_model_also_names_is_not_guessed():
    with pytest.raises(InputError, match=r"head it at\.k"):
        read("k,value,error\n1,1,1", predictors=("k", "a"))


@pytest.mark.parametrize("marks", [",.", ";,", " ."])
def test_the_arrays_of_a_wide_sheet_are_its_cells(marks):
    numbers = np.random.default_rng(1).normal(size=(60, 50)).round(4)
    cells = [["1", "1", *map(str, row)] for row in numbers]
    cells[7][2], cells[8][3] = "-", "2%"
    numbers[7, 0] = 0
    header = ["value", "stat", *(f"{'slope' if i > 29 else 'sys'}.s{i}" for i in range(50))]
    body = "\n".join(map(marks[0].join, cells)).replace(".", marks[1])
    sheet = read(f"{marks[0].join(header)}\n{body}\n", declares=False, bulk=True)
    assert [each.key for each in sheet.bulk] == ["sys"] * 29 + ["slopes"] * 20
    assert [each.values.tolist() for each in sheet.bulk] == np.delete(numbers, 1, axis=1).T.tolist()
    assert plain(sheet.rows[8]) == {"value": "1", "stat": "1", "sys": {"s1": "2%"}}
    assert (sheet.bulk[0].cell(3).line, sheet.bulk[0].cell(3).column) == (5, 5)


def workbook(path, **sheets):
    book = Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
        for cell in sheet["D"]:
            cell.number_format = "0.0%"
    book.save(path)
    return path


def test_a_workbook_equals_the_yaml(tmp_path, table_from):
    data = [
        ["W, mass"],
        [],
        ["name", "value (GeV)", "stat", "sys", "exclude"],
        ["A\nB", 80.4, 0.1, 0.02, False],
    ]
    table = load(
        workbook(tmp_path / "a.xlsx", Notes=[["About these"]], Data=[*data, ["C", "80.5", 1e-5, None, True]])
    )
    expected = (
        "[{name: A B, value: 80.4, stat: 0.1, sys: 2%}, {name: C, value: 80.5, stat: 1e-5, exclude: true}]"
    )
    assert contents(table) == contents(table_from(f"measurements: {expected}"))
    assert (table.title, table.unit, table.places[1].line) == ("W, mass", "GeV", 5)


def test_a_workbook_is_not_guessed_at(tmp_path):
    header = ["value", "stat", "sys"]
    path = workbook(tmp_path / "a.xlsx", Old=[header, [1, 1, 1]], New=[header, [2, 1, "=A2/10"]])
    with pytest.raises(InputError, match=r"'Old', 'New' each hold a table.*sheet=Old"):
        load(path)
    assert rows(read_file(str(path)).text, "sheet=old")[0]["value"] == "1"
    with pytest.raises(InputError, match=r"2:3: .*is a formula"):
        load(workbook(path, New=[header, [2, 1, "=A2/10"]]))
    with pytest.raises(InputError, match="not an Excel workbook"):
        load(write(path, b"PK\x03\x04"))


def test_a_folder_gives_its_tables_and_not_its_notes(tmp_path):
    write(tmp_path / "a.dat", "# name value error\nA 1 1\n")
    write(tmp_path / "README.txt", "The value, error and name of\n2 results\n")
    write(tmp_path / "matrix.txt", "1 0\n0 1\n")
    workbook(tmp_path / "b.xlsx", S=[["value", "error"], [1, 1]])
    workbook(tmp_path / "budget.xlsx", S=[["item", "cost"], ["tea", 1]])
    found = [(each.path[-5:], len(each.table)) for each in read_documents([str(tmp_path)])]
    assert found == [("a.dat", 1), (".xlsx", 1)]


def matrix(folder, typed, size=2):
    reader = Reader(str(folder / "a.yaml"))
    found = read_matrix(reader, parse_yaml(typed, reader.path)[0], [""] * size)
    if reader.failed:
        raise InputError(*reader.problems)
    return found


@pytest.mark.parametrize(
    "text",
    [
        "2\n4.0\n−1.25\n-125e-2\n1E1\n",
        "# c\n4.0\n-1.25\n\n-1.25\n1e1",
        "2\n4.0 -1.25\n-1.25 .1e2\n",
        "4.0\n-1.25 1e+01\n",
    ],
)
def test_forms_of_a_matrix_file_and_their_digits(tmp_path, text):
    write(tmp_path / "c.txt", text)
    for found in (matrix(tmp_path, "{file: c.txt}"), matrix(tmp_path, "[[4.0], [-1.25, 1e1]]")):
        assert found.entries.tolist() == [[4, -1.25], [-1.25, 10]]
        assert found.rounding == approx(np.array([[0.05, 0.005], [0.005, 5]]))


def test_a_zero_is_as_fine_as_the_finest_entry(tmp_path):
    assert matrix(tmp_path, "[[1.0e-6, 0], [0.0, 0.002]]").rounding[[0, 1], [1, 0]] == approx([5e-8, 5e-8])


def test_a_numpy_matrix_is_exact_and_never_unpickled(tmp_path):
    np.save(tmp_path / "c.npy", [[4, 1], [1, math.pi]])
    found = matrix(tmp_path, "{file: c.npy}")
    assert (found.entries.tolist(), found.rounding.any()) == ([[4, 1], [1, math.pi]], False)
    with pytest.raises(InputError, match=r"shape is \(2, 2\)"):
        matrix(tmp_path, "{file: c.npy}", 3)
    with pytest.raises(InputError, match="only hold a matrix"):
        load(tmp_path / "c.npy")

    class Trace:
        def __reduce__(self):
            return open, (str(tmp_path / "trace"), "w")

    np.save(tmp_path / "c.npy", np.full((2, 2), Trace()))
    with pytest.raises(InputError, match="no array of real numbers"):
        matrix(tmp_path, "{file: c.npy}")
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3\n" + "1\n" * 9, "is 3 by 3"),
        ("2\n1\n0\n0\n1\n0\n0\n", "has 7 lines"),
        ("2\n1\n0\nx\n1\n", "4:1: .*not an entry"),
    ],
)
def test_a_column_that_is_not_this_matrix(tmp_path, text, cause):
    write(tmp_path / "c.txt", text)
    with pytest.raises(InputError, match=cause):
        matrix(tmp_path, "{file: c.txt}")


def test_one_cause_gives_one_message(tmp_path):
    path = write(tmp_path / "a.csv", "value,error\n" + "".join(f"{n} kg,1\n" for n in range(2000)))
    with pytest.raises(InputError, match=r"2:1: .*'0 kg'.*1,999 more") as caught:
        load(path)
    assert len(caught.value.diagnostics) == 1


@pytest.mark.parametrize(
    ("text", "slips"),
    [
        ("measures,value,error\na+b,10,1\na*b,10,1\na/b,1000,100\n", []),
        ("measures,value,error\na+b,10,1\na+b,10,1\na+b,10000,1000\nb,1,1\n", ["same value", "1000 times"]),
        ("theory,slope.a,value,error\n1,1,10,1\n1,2,10,1\n1,2,10,1\n1,3,10000,1000\n", ["same value"]),
        ("at.T,value,error\n1,10,1\n2,10,1\n3,10000,1000\n", []),
    ],
)
def test_slips_compare_only_rows_that_measure_the_same(tmp_path, text, slips):
    found = likely_slips(load(write(tmp_path / "a.csv", text)))
    assert len(found) == len(slips) and all(
        slip in each.message for slip, each in zip(slips, found, strict=True)
    )


@pytest.mark.skipif(not EXTERNAL.exists(), reason="needs the external data")
def test_pantheon_loads_as_published(table_from):
    folder = EXTERNAL / "cosmology"
    table = table_from(f"""model: a + b*x
sources: {{sys: {{covariance: {{file: {folder}/pantheon_binned_sys.txt}}}}}}
measurements: {{file: {folder}/pantheon_binned_lcparam.txt, columns: {{x: zcmb, value: mb, stat: dmb}}}}""")
    retyped = load(folder / "pantheon.yaml")
    assert contents(table) == contents(retyped) and table.x.tolist() == retyped.x.tolist()
    assert table.sources[1].blocks[0].correlation == approx(retyped.sources[1].blocks[0].correlation)
