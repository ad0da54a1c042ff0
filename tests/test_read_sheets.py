import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import contents, write

from stavetool.errors import InputError
from stavetool.read import load, read_documents

YAML = """measurements:
  - {name: Müller, value: 1080.376, stat: 0.033, sys: 0.5}
  - {name: B, value: -2.5, stat: 0.25, exclude: true}
"""
CSV = "name,value,stat,sys,exclude\nMüller,1080.376,0.033,0.5,\nB,-2.5,0.25,,true\n"
CONTINENTAL = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def sheet(tmp_path):
    return lambda content, name="sheet.csv": load(write(tmp_path / name, content))


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace(",", " , ").replace("-", "−"),
        CONTINENTAL.encode("cp1252"),
        "sep=;\n" + CONTINENTAL.replace("1080", "1.080").replace("true", "WAHR"),
        CSV.replace("1080.376", '"1,080.376"'),
        CSV.replace("0.033", '"0,033"'),
        'The value of "it",,,,\n\n' + CSV.replace("\nB", '\n,,,,\n# 5" wide\n\nB') + "\n\n",
        CSV.replace("name,value,stat,sys", "# Name,VALUE [m],Stat. (m),Syst"),
        CSV.replace("stat,sys", "stat. error,syst. error"),
        CSV.replace("stat,sys", "Statistical uncertainty,sys_err"),
        CSV.replace("name,value,stat,sys", "Experiment,Result,Uncertainty (stat),Error (syst.)"),
        "Result\n# Measurement, by year, source\n" + CSV.replace("name,value", "Source,Measurement (m)"),
        CSV.replace("\n", ",,\n").replace("0.25,,", "0.25,n/a,"),
        ",name,value,stat,sys,exclude\n0,Müller,1080.376,0.033,0.5,False\n1,B,-2.5,0.25,,True\n",
        "name;value;stat (%);exclude\nMüller;1080,376 ± 0,033 ± 0,5;;\nB;-2,5;10;x\n",
    ],
)
@pytest.mark.parametrize("name", ["sheet.csv", "sheet.txt"])
def test_a_sheet_as_saved_equals_the_yaml(sheet, table_from, content, name):
    assert contents(sheet(content, name)) == contents(table_from(YAML))


def test_title_unit_named_sources_and_sides(sheet, table_from):
    table = sheet(
        "W mass;;\nvalue (GeV);stat;sys;sys.lumi (full);sys.jes.plus;sys.jes-\n1;1;2;3%;4;-5\n2;1;;-1;;\n"
    )
    assert (table.title, table.unit) == ("W mass", "GeV")
    assert contents(table) == contents(
        table_from("""sources: {lumi: full}
measurements:
  - {value: 1, stat: 1, sys: {sys: 2, lumi: 3%, jes: {plus: 4, minus: 5}}}
  - {value: 2, stat: 1, sys: {lumi: -1}}""")
    )


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        ("Experiment,Value,Uncertainty\nA,1,2", "name: A"),
        ("Experiment,Measurement,+/-\nA,1,2", "name: A"),
        ("Experiment,Measurement,Value,Unc.\nG,A,1,2", "name: A, group: G"),
        ("Experiment,name,group,value,σ\nE,A,G,1,2", "name: A, group: G, note: E"),
        ("Reference,Lab,Year,Result,Uncertainty (%)\nPRL,A,2020,1,200", "name: A, note: PRL; 2020"),
        ("# x,y,dy\n3,1,2", "x: 3"),
    ],
)
def test_everyday_headings(sheet, table_from, content, fields):
    table, expected = sheet(content), table_from(f"measurements: [{{value: 1, error: 2, {fields}}}]")
    assert (contents(table), table.notes, table.x) == (contents(expected), expected.notes, expected.x)


@pytest.mark.parametrize(
    "sides", ["plus,minus", "Uncertainty +,Uncertainty -", "Plus (m),Minus (m)", "total error+,total error-"]
)
def test_bare_sides_are_those_of_the_total_error(sheet, table_from, sides):
    expected = table_from("measurements: [{value: 1, error: {plus: 0.2, minus: 0.1}}]")
    assert contents(sheet(f"value (m),{sides}\n1,0.2,-0.1\n")) == contents(expected)


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("LEP average,3,1,", [4]),
        ("Mean,3,1,\nC,4,1,", [4]),
        ("World average,3,1,false", []),
        ("Sumner,3,1,", []),
        ("1" * 80 + ",3,1,", []),
    ],
)
def test_a_possible_summary_row_gets_a_warning(tmp_path, rows, lines):
    path = write(tmp_path / "a.csv", f"name,value,error,exclude\nA,1,1,\nB,2,1,\n{rows}\n")
    (document,) = read_documents([str(path)])
    assert document.table and [each.place.line for each in document.diagnostics] == lines


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("name,value,error", "name,value,error"),
        ("name,value,error", ",,\nName,Value,Error"),
        ("name,value,error", "\nWidth,,\nname,value,error"),
        ("name,value,error", "# Width\nExperiment,Uncertainty,Result"),
        ("# name,value,error", "# name,value,error"),
        ("quantity,value (GeV),error", "quantity,value (MeV),error"),
    ],
)
def test_a_second_table_is_refused_at_its_header(sheet, first, second):
    with pytest.raises(InputError, match=r"second header.*quantity column") as caught:
        sheet(f"{first}\nA,10,1\nB,11,1\n{second}\nA,2,0.1\n")
    assert [problem.place.line for problem in caught.value.diagnostics] == [4 + second.count("\n")]


NAMED = "name,value,error,exclude\nA,10.2,0.4\nB,9.8,0.3\nC,10.0,0.5\n"  # 9.95449 ± 0.216366
UNNAMED = "value,error\n10.2,0.4\n9.8,0.3\n10.0,0.5\n"


@pytest.mark.parametrize(
    ("content", "severity"),
    [
        (NAMED + ",9.95,0.22", "error"),
        (NAMED + ",10.0,0.2", "error"),
        (NAMED + ",9.95(22)", "error"),
        (NAMED + ",9.95,2.2%", "error"),
        (NAMED + ",9.95448634590377,0.21636553379238566", "error"),
        (NAMED + "D,20,0.1,true\n,9.95,0.22", "error"),
        ((NAMED + ",9.95,0.22").replace(",", ";").replace(".", ","), "error"),
        ("value,stat,sys\n10,3,4\n12,3,4\n11.0,2.1,2.8", "error"),
        (UNNAMED + "9.954,0.216", "error"),
        ("value,error\n10.2,0.6\n9.8,0.6\n10.0,0.4", "warning"),
        (UNNAMED + "10.0,0.2", None),
        (NAMED + "Mittelwert,9.95,0.22", "warning"),
        (NAMED + "LEP average,9.95,0.22", "warning"),
        (NAMED + "D,10.0,0.2", None),
        (NAMED + ",9.95,0.22,false", None),
        (NAMED + ",9.95,0.22,true", None),
        (NAMED + ",9.96,0.22", None),
        (NAMED + ",9.95,0.20", None),
        ("value,error\n10,1\n12,5\n10,1", None),
        ("x,value,error\n1,10,2\n2,12,2\n3,11.0,1.4", None),
        ("quantity,value,error\np,10,2\np,12,2\nq,11.0,1.4", None),
    ],
)
@pytest.mark.parametrize("entry", ["a.csv", "a.yaml"])
def test_a_last_row_that_is_the_mean_of_the_others(tmp_path, content, severity, entry):
    write(tmp_path / "a.csv", content)
    write(tmp_path / "a.yaml", "measurements: {file: a.csv}")
    (document,) = read_documents([str(tmp_path / entry)])
    found = [(each.severity, each.place.line, "summary" in each.message) for each in document.diagnostics]
    assert found == ([(severity, content.count("\n") + 1, True)] if severity else [])


def test_a_header_may_repeat_where_the_rows_name_their_quantity(sheet):
    table = sheet("name,quantity,value,error\nValue,mass,10,1\n\nName,Quantity,Value,Error\nA,width,2,1\n")
    assert table.quantities == ("mass", "width")


def test_a_sheet_in_another_unit_than_its_yaml_file_gets_a_warning(tmp_path):
    write(tmp_path / "rows.csv", "value (MeV),error\n1,1\n")
    (document,) = read_documents(
        [str(write(tmp_path / "a.yaml", "unit: GeV\nmeasurements: {file: rows.csv}"))]
    )
    assert "the sheet is in 'MeV'" in document.diagnostics[0].message


def test_a_misspelt_heading_is_one_problem_not_one_a_row(sheet):
    with pytest.raises(InputError, match="did you mean 'error'") as caught:
        sheet("value,eror\n1,1\n2,1\nthree,1\n")
    assert [problem.place.line for problem in caught.value.diagnostics] == [1, 4]


def test_a_yaml_file_can_describe_the_sources_of_a_sheet(table_from, tmp_path):
    write(tmp_path / "rows.csv", "value,stat,sys.lumi\n1,1,1\n2,1,1\n")
    table = table_from("sources: {lumi: {correlation: 0.5}}\nmeasurements: {file: rows.csv}")
    assert table.sources[1].blocks[0].correlation == 0.5
    assert str(table.places[1]).endswith("rows.csv:3:1")
    assert len(list(read_documents([str(tmp_path)]))) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,4\n", "no header"),
        ("value,error\n", "no measurements"),
        ("value,error\n10,5,0,3\n", "2:6: .*decimal comma"),
        ("value;error\n1,234;12\n", "2:1: .*decimals or thousands"),
        ("value;error\n1.234;0,5\n", "2:1: .*decimals or thousands"),
        ("value,error,colour\n1,1,red\n", "1:13: .*unknown key 'colour'"),
        ("value,sys,Syst\n1,1,1\n", "given twice"),
        ("value,,error\n1,2,3\n", "no heading"),
        ("value (GeV),error (MeV)\n1,1\n", "not the unit"),
        ("value,stat,sys.lumi\n1,1,1\n2,1,1\n", r"1:12: .*sys.lumi \(full\)"),
        ("name,value,error\nA,,1\n", "no value"),
        ("name,value,error\nA,1,#DIV/0!\n", "2:5: .*not a number"),
        ('value,error,name\n1,1,"A\n2,1,B\n', "2:1: .*never closed"),
        ("name,value,error\n#old,1,1\nB,2,1\n", "comment or a measurement"),
        ("name,value,error\nA,1,1\nB,2,1\nAverage,1.5,0.7\n", "4:1: .*summary"),
        ("name,value,error\nA,1,1\nB,2,1\nWorld average,1.5,0.7\n", "4:1: .*summary"),
        ("name,value,error\nA,1,1\nB,2,1\nPDG 2024 avg.,1.5,0.7\n", "4:1: .*summary"),
        ("Title\nx,mean,dy\n1,1,1\n", "2:1: .*rename 'mean' to value"),
        ("value,result,error\n1,1,1\n", "1:7: .*'value' is given twice, the second time as 'result'"),
        ("value,sigma,uncertainty\n1,1,1\n", "'error' is given twice"),
        ("value,stat,uncertainty\n1,1,1\n", "cannot stand beside"),
        ("value,std dev\n1,1\n", "unknown key"),
        ("experiment,value,sys.a (group)\nA,1,1\nA,2,1\n", "no measurement has a group"),
        ("value,plus\n1,1\n", "needs both sides"),
        ("value (GeV),stat (MeV)\n1,1\n", "convert the column"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_doubtful_sheets_are_refused(sheet, content, message):
    with pytest.raises(InputError, match=message):
        sheet(content)


CELLS = [
    "value",
    "stat",
    "sys",
    "sys.a",
    "sys.plus",
    "error.minus",
    "plus",
    "minus",
    "x",
    "1",
    "2,5",
    "1.234",
    "",
    '"',
    "#",
    "5%",
    "\n",
]


@settings(max_examples=400)
@given(
    st.one_of(
        st.binary(max_size=40),
        st.builds(
            lambda cells, mark: mark.join(["value", *cells]),
            st.lists(st.sampled_from(CELLS)),
            st.sampled_from(",;\t"),
        ),
    ),
    st.sampled_from(["any.csv", "any.yaml", "any"]),
)
def test_anything_gives_a_table_or_an_error(tmp_path_factory, content, name):
    documents = list(read_documents([str(write(tmp_path_factory.getbasetemp() / name, content))]))
    assert documents
    for document in documents:
        assert (document.table is None) == any(each.severity == "error" for each in document.diagnostics)
