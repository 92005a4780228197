"""Files as people save them give what the clean file gives, or a message that names the cause."""

import json
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from stanflow.binding import bind
from stanflow.binding.table.dates import read_dates
from stanflow.errors import DataError
from stanflow.language import parse

PROGRAM = parse("""
data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
  array[N] int<lower=0> b;
}
parameters {
  vector[J] a;
}
model {
  y ~ normal(a[g], 1);
}
""")
ONE_COLUMN = parse("""
data {
  int N;
  vector[N] y;
}
""")
NAMES = {"g": "site", "y": "weight", "b": "alive"}
CLEAN = "site,weight,alive\nZürich,1.5,1\nNA,-2.25,0\n007,1234,1\nNone,4,0\n"
FRAME = pd.DataFrame(
    {
        "site": ["Zürich", "NA", "007", "None"],
        "weight": [1.5, -2.25, 1234, 4],
        "alive": [True, False, True, False],
    }
)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def assert_clean(data, **options):
    binding = bind(PROGRAM, data, NAMES, **options)
    assert binding.labels["J"] == ("007", "NA", "None", "Zürich")
    expected = {"N": 4, "J": 4, "g": [4, 2, 1, 3], "y": [1.5, -2.25, 1234, 4], "b": [1, 0, 1, 0]}
    np.testing.assert_equal(binding.data, expected)


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Survey of 2024\n" + CLEAN,
    "padded title": "Survey,,\nExported:,today,\n,,\n" + CLEAN,
    "comment": "# weights, in kg\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces and case": CLEAN.replace(",", " , ").replace("weight", "Weight"),
    "yes and no": CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "group names above the header": "Place,Measured,\n" + CLEAN,
    "totals that add up": CLEAN + "Total,1237.25,2\n",
    "thousands commas": CLEAN.replace("1234", '"1,234.0"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234,0"),
    "thousands spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1\xa0234,0"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "thousands spaces in whole numbers": CLEAN.replace("1234", "1 234"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "pandas index": FRAME.to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(saved, form):
    assert_clean(saved(FORMS[form]))


def test_other_containers(tmp_path, saved):
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    for data in (
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.set_index("site"),
        tmp_path / "t.parquet",
        tmp_path / "t.xlsx",
        saved("\ufeff" + json.dumps(FRAME.to_dict("list")), "t.json"),
        saved(FRAME.to_json(orient="records"), "rows.json"),
    ):
        assert_clean(data)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_not_guessed(saved, encoding):
    path = saved(CLEAN.encode(encoding))
    with pytest.raises(DataError, match=f"Save it as UTF-8.*{encoding}"):
        bind(PROGRAM, path, NAMES)
    assert_clean(path, encoding=encoding)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,y\n1,1.5\n1,2.5\n1,"3,5"\n', r"column 'y', row 3 \(line 4\): '3,5'"),
        ("x;y\n1;1.234\n", "'1.234' has a decimal or thousands mark"),
        ("x\ty\n1\t1.234\n", "'1.234' has a decimal or thousands mark"),
        ('x,y\n"1,5",1.234\n', "'1.234' has a decimal or thousands mark"),
        ("x;y\n1;1,234\n", "'1,234' has a decimal or thousands mark"),
        ("y\n1,5\n2,5\n", "'1,5' has a decimal or thousands mark"),
        ("y\n1\n\n3\n", r"1 missing value, in row 2 \(line 3\)"),
        ("x,y\n1,NA\n1,n/a\n1,3\n", "2 missing values"),
        ("x,y\n1,2\n1,inf\n", "row 2 .* not a finite number"),
        ("x,y\n1,2024-01-02\n", "is a date"),
        ("x,y\n1,12%\n", "Remove the unit"),
        ("x,y\n1,2\n1,2,3\n1,2\n", "line 3: 3 cells"),
        ('x,y\n1,"2\n1,2\n', "quotation mark"),
        ("y,y\n1,2\n", "more than one column named 'y'"),
        ("1,2\n3,4\n", "numbers where the column names belong"),
        ("x,y\na,1\nb,2\nTotal,4\n", "looks like a total"),
        ("x,y\na,1\nb,2\nc,4\n,7\n", "line 5: the last row looks like a total"),
        ("g,x,y\na,1,1\nb,5,2\nc,2,4\nGesamt,8,7\n", "looks like a total"),
        ('x,y\n1.5,"1,234"\n', "'1,234' has a decimal or thousands mark"),
        ('x,y\n"1,234.5","1,23"\n', "'1,23' has a decimal or thousands mark"),
        ("x;y\n1,5;1.234\n", "'1.234' has a decimal or thousands mark"),
        ("x,y\n1,(2.5)\n", "put a minus sign in front"),
        ("x,y\n1,2.5-\n", "put a minus sign in front"),
        ("x,y\n1,10²\n", "not a"),
        ("x,y\n1,#DIV/0!\n", "spreadsheet's error"),
        ("x,y\ncm,kg\n1,2\n", "If line 2 holds units"),
        ("x,y\n1,2\n1,2\n```\n", "line 4: 1 cell, starting with '```'"),
        ("a,b\nx,y\n1,2\n", "skip_rows"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(saved, content, message):
    with pytest.raises(DataError, match=message):
        bind(ONE_COLUMN, saved(content), {"y": "y"})


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [("1.234", ",", 1234), ("1.234", ".", 1.234), ("-1 234,5", ",", -1234.5), ("1,234", ".", 1234)],
)
def test_a_stated_decimal_mark_settles_it(saved, cell, mark, value):
    assert bind(ONE_COLUMN, saved(f"x;y\n1;{cell}\n"), decimal=mark).data["y"].tolist() == [value]


def test_na_among_ids_is_missing(saved):
    with pytest.raises(DataError, match="column 'g' has 1 missing value"):
        bind(PROGRAM, saved("g,y,b\n1001,1,1\nNA,1,1\n"))


def test_labels_that_are_nearly_alike_are_refused(saved):
    with pytest.raises(DataError, match="spelled almost alike"):
        bind(PROGRAM, saved("g,y,b\nOak,1,1\noak.,1,1\n"))


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    book = openpyxl.Workbook()
    for title, value in (("first", 1), ("second", 2)):
        sheet = book.create_sheet(title)
        sheet.append(["y"])
        sheet.append([value])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="sheets 'first', 'second'"):
        bind(ONE_COLUMN, tmp_path / "t.xlsx")
    assert bind(ONE_COLUMN, tmp_path / "t.xlsx", sheet="second").data["y"].tolist() == [2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", "text", "cannot read"),
        ("t.parquet", "text", "cannot read"),
        ("t.json", '{"y": [1], "y": [2]}', "more than once"),
        ("t.json", '{"y": [1,]}', "line 1, column"),
        ("t.json", '{"y": [[1], [1, 2]]}', "different lengths"),
        ("t.json", "[1]", "one object"),
        ("t.json", '// weights\n{"y": [1]}', "at '// weights'.*no comments"),
        ("t.json", '[{"y": 1}, {"x": 2}]', "1 missing value, in row 2"),
        ("t.rds", "text", "was not saved by R"),
        ("t.RData", "", "was not saved by R"),
        ("t.dta", "text", "not a Stata data file"),
        ("t.dta", "", "not a Stata data file"),
        ("t.sav", "text", "as an SPSS data file"),
    ],
)
def test_damaged_files(saved, name, content, message):
    with pytest.raises(DataError, match=message):
        bind(ONE_COLUMN, saved(content, name))


def test_stan_json_spells_infinity(saved):
    path = saved('{"y": ["-Inf", 1, "Infinity"]}', "t.json")
    assert bind(ONE_COLUMN, path).data["y"].tolist() == [-np.inf, 1, np.inf]


def test_a_spreadsheet_error_is_no_label(saved):
    with pytest.raises(DataError, match=r"row 2 \(line 3\): '#REF!' is a spreadsheet's error"):
        bind(PROGRAM, saved("g,y,b\noak,1,1\n#REF!,1,1\n"))


def test_counts_that_add_up_by_chance_are_kept(saved):
    binding = bind(ONE_COLUMN, saved("g,y\na,1\nb,1\nc,0\nd,2\n"))
    assert binding.data["y"].tolist() == [1, 1, 0, 2]


def test_a_first_row_of_gaps_is_not_taken_for_the_header(saved):
    with pytest.raises(DataError, match="1 missing value, in row 1"):
        bind(ONE_COLUMN, saved("g,,y\na,b,NA\nc,d,2\ne,f,3\n"))


def test_a_list_in_quotes_does_not_change_the_decimal_mark(saved):
    assert bind(ONE_COLUMN, saved('x,y\n"1,2",1.234\n3,2.5\n')).data["y"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("thousands", ["", "other mark", " ", "'"])
def test_numbers_survive_each_notation(saved, mark, thousands):
    values = np.round(np.random.default_rng(1).normal(size=90) * np.logspace(-1, 8, 90), 2)
    between = {".": ",", ",": "."}[mark] if thousands == "other mark" else thousands
    marks = {ord(","): between, ord("."): mark}
    cells = [f"{value:,.2f}".removesuffix(".00").translate(marks) for value in [*values, 1234]]
    path = saved("x;y\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert bind(ONE_COLUMN, path).data["y"].tolist() == [*values, 1234]


def workbook(path, sheets, merged=None):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


@pytest.mark.parametrize("titles", [("Notes", "Data"), ("Data", "Notes")])
def test_a_sheet_of_notes_is_passed_over(tmp_path, titles):
    sheets = {"Notes": [["Read me"], ["y", "the weight in kg"]], "Data": [["y"], ["1,5"], [2]]}
    binding = bind(ONE_COLUMN, workbook(tmp_path, {title: sheets[title] for title in titles}))
    assert binding.data["y"].tolist() == [1.5, 2]
    assert "found on sheet 'Data'" in binding.notes[0]


def test_text_in_a_sheet_does_not_say_whether_a_point_marks_thousands(tmp_path):
    path = workbook(tmp_path, {"Data": [["y"], [1.234], ["1.500"]]})
    with pytest.raises(DataError, match=r"row 2 .* '1\.500' has a decimal or thousands mark"):
        bind(ONE_COLUMN, path)
    assert bind(ONE_COLUMN, path, decimal=",").data["y"].tolist() == [1.234, 1500]


def test_a_sheet_of_words_under_the_same_header_may_be_the_data(tmp_path):
    sheets = {"Raw": [["g", "y"], ["a", "yes"]], "Counts": [["g", "y"], ["a", 1]]}
    with pytest.raises(DataError, match="sheets 'Raw', 'Counts'"):
        bind(ONE_COLUMN, workbook(tmp_path, sheets))


def test_a_label_merged_down_a_column_stands_for_each_row(tmp_path):
    rows = [["g", "y", "b"], ["oak", 1, 0], [None, 2, 0], ["ash", 3, 1]]
    assert bind(PROGRAM, workbook(tmp_path, {"Data": rows}, "A2:A3")).data["g"].tolist() == [
        2,
        2,
        1,
    ]


@pytest.mark.parametrize(
    "form", ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
)
def test_typed_dates_are_read_where_one_of_them_settles_the_form(form):
    days = [datetime(2024, 2, 1), datetime(2023, 5, 31), datetime(2024, 1, 2)]
    typed = {day.strftime(form): day for day in days}
    assert read_dates(typed) == typed


@pytest.mark.parametrize("labels", [["01/02/2024"], ["13/01/2024", "01/13/2024"], ["1-2-3"], ["a"]])
def test_unclear_dates_are_not_guessed(labels):
    assert read_dates(labels) is None


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("t.rds", "rdata", "r"), ("t.sav", "pyreadstat", "spss")]
)
def test_a_missing_extra_is_named_with_its_command(saved, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf'pip install "\.\[{extra}\]"'):
        bind(ONE_COLUMN, saved("", name))


@pytest.mark.parametrize("days", [("31/01/2024", "02/02/2024"), ("9 May 2024", "1 Jun 2024")])
def test_groups_that_are_typed_dates_go_in_order_of_time(saved, days):
    assert bind(PROGRAM, saved(f"g,y,b\n{days[1]},1,1\n{days[0]},1,1\n")).labels["J"] == days


def test_a_file_with_spaces_between_its_columns_gets_the_option_that_reads_it(tmp_path):
    program, file = parse("data { int N; vector[N] x; vector[N] y; }"), tmp_path / "spaced.txt"
    file.write_text("x y\n1 2\n3 4\n")
    with pytest.raises(DataError, match='pass separator=" "'):
        bind(program, file)
    assert list(bind(program, file, separator=" ").data["y"]) == [2, 4]
