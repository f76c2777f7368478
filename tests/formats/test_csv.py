"""CSV as people save it gives the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import logging
import random
from datetime import date, datetime

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wia_airflow.errors import DataError
from wia_airflow.formats.csv import blocks

CLEAN = 'id,name,total\n1,"Lee, Ann",1259.5\n2,Bø,\n3,"say ""hi""",-4.25\n'
ROWS = {"id": [1, 2, 3], "name": ["Lee, Ann", "Bø", 'say "hi"'], "total": [1259.5, None, -4.25]}
SEMICOLONS = 'id;name;total\n1;Lee, Ann;1259.5\n2;Bø;\n3;"say ""hi""";-4.25\n'
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "typeset minus": CLEAN.replace("-4.25", "−4.25"),
    "padded fraction": CLEAN.replace("1259.5", " 1259.5 "),
    "no last line end": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "pipes": SEMICOLONS.replace(";", "|"),
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace("1259.5", "1.259,5").replace("4.25", "4,25"),
    "thousands": CLEAN.replace("1259.5", '"1,259.5"'),
    "backslashes": CLEAN.replace('""hi""', r"\"hi\""),
    "backslashes without quotes": CLEAN.replace('"Lee, Ann"', r"Lee\, Ann").replace('"say ""hi"""', r"say \"hi\""),
    "all quoted": '"id","name","total"\n"1","Lee, Ann","1259.5"\n"2","Bø",""\n"3","say ""hi""","-4.25"\n',
    "spaces after commas": 'id, name, total\n1, "Lee, Ann", 1259.5\n2, Bø, \n3, "say ""hi""", -4.25\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Orders of May\n" + CLEAN,
    "padded title": "Orders of May,,\n,,\n" + CLEAN,
    "export details": "Exported:,2026-05-01\nBy:,shop\n\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("2,Bø", "\n,,\n  \n2,Bø") + ",,\n\n",
    "a blank row inside": CLEAN.replace("2,Bø", ",,\n2,Bø"),
    "notes": CLEAN + ",,\nSource: the shop,,\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_clean_result(files, form):
    assert files.values("x.csv", SAVED[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "option", "value"),
    [
        (CLEAN.encode("cp1252"), "encoding", "cp1252"),
        (CLEAN.encode("utf-16-le"), "encoding", "utf-16-le"),
        (CLEAN + "Total,,1255.25\n", "skip_footer", 1),
        (CLEAN + "3 rows\n\n", "skip_footer", 1),
        (CLEAN.replace("total\n", "total\n,,EUR\n"), "first_row", 3),
        (CLEAN.replace("total\n", "total\n-,-,-\n"), "first_row", 3),
        ("Who,,Money\n" + CLEAN, "header_row", 2),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(files, content, option, value):
    with pytest.raises(DataError, match=f"(?s)x.csv.*options.{option}"):
        files.values("x.csv", content)
    assert files.values("x.csv", content, **{option: value}) == ROWS


def test_dashes_that_mean_null_are_no_row_of_units(files):
    content = CLEAN.replace("total\n", "total\n-,-,-\n")
    assert files.values("x.csv", content, null_values=["-"])["id"] == [None, 1, 2, 3]


def test_a_last_row_that_may_be_data_is_not_taken_for_a_note(files):
    people = "name,city,age\nAnn Lee,Oslo,31\nBo Ek,Lund,47\n\n"
    with pytest.raises(DataError, match=r"options\.skip_footer"):
        files.values("x.csv", people + "Cy Orr,,\n")
    assert files.values("x.csv", people + "Cy Orr,,\n", skip_footer=0)["name"][-1] == "Cy Orr"
    assert files.values("x.csv", people + "Source: census,,\n")["age"] == [31, 47]


def test_two_possible_delimiters_are_not_guessed_between(files):
    with pytest.raises(DataError, match=r"options\.delimiter"):
        files.values("x.csv", "a;b,c\n1;2,5\n")
    assert files.values("x.csv", "a;b,c\n1;2,5\n", delimiter=";") == {"a": [1], "b,c": [2.5]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("tags\na;b;c\nd;e;f\n", {"tags": ["a;b;c", "d;e;f"]}),
        (",a,b\nx,y,z\nu,1,2\n", {"column_1": ["x", "u"], "a": ["y", "1"], "b": ["z", "2"]}),
        ('a,b\n1,5" disk\n2,C:\\new\\\n', {"a": [1, 2], "b": ['5" disk', "C:\\new\\"]}),
        ('a,b\n1,"C:\\"\n', {"a": [1], "b": ["C:\\"]}),
        ("a,b\nx,n/a\ny,1\nz,2\nw,3\n", {"a": [*"xyzw"], "b": ["n/a", "1", "2", "3"]}),
        ("a,b,\n\n1,2,3\n4,5,6\n", {"a": [1, 4], "b": [2, 5], "column_3": [3, 6]}),
        ('"a, b",c\n1, x\n', {"a, b": [1], "c": [" x"]}),
        ("a,b\n1,x\r\n2,y\r\n", {"a": [1, 2], "b": ["x", "y"]}),
        ("a,b,c\n1,2,3\n\n4,,\n", {"a": [1, 4], "b": [2, None], "c": [3, None]}),
        ('a,b\n"1,5",0.5\n"2,75",1\n', {"a": ["1,5", "2,75"], "b": [0.5, 1.0]}),
        ('a,b\n"101,102",0.5\n', {"a": ["101,102"], "b": [0.5]}),
        ('a,b\n1,""\n2,5\n', {"a": [1, 2], "b": ["", "5"]}),
    ],
)
def test_data_is_not_mistaken_for_layout_or_spelling(files, content, expected):
    assert files.values("x.csv", content) == expected
    assert files.values("x.csv.gz", gzip.compress(content.encode())) == expected


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["31/01/2026", "03/04/2026"], [date(2026, 1, 31), date(2026, 4, 3)]),
        (["1/31/2026 1:05 PM", "3/4/2026 0:00:09"], [datetime(2026, 1, 31, 13, 5), datetime(2026, 3, 4, 0, 0, 9)]),
        (["2026/1/5", "5 Jan 2026", "January 5, 2026", "05-JAN-2026"], [date(2026, 1, 5)] * 4),
        (["31/01/2026", "01/31/2026"], ["31/01/2026", "01/31/2026"]),
        (["31/02/2026"], ["31/02/2026"]),
        (["31/01/26"], ["31/01/26"]),
        (["1.234", "2,5"], [1234.0, 2.5]),
        (["1.25", "2,5"], ["1.25", "2,5"]),
        (["1.234", "5"], ["1.234", "5"]),
        ([" 12 ", "−3"], [12, -3]),
    ],
)
def test_local_spellings_are_typed_only_without_doubt(files, texts, values):
    assert files.values("x.csv", "id;v\n" + "".join(f"1;{text}\n" for text in texts))["v"] == values


def test_an_ambiguous_column_stays_text_and_says_which_option_reads_it(files, caplog):
    content = 'day,n\n03/04/2026,"1,234"\n'
    with caplog.at_level(logging.WARNING):
        assert files.values("x.csv", content) == {"day": ["03/04/2026"], "n": ["1,234"]}
    assert "options.date_order" in caplog.text
    assert "options.decimal" in caplog.text
    assert files.values("x.csv", content, date_order="mdy", decimal=".") == {"day": [date(2026, 3, 4)], "n": [1234]}
    with pytest.raises(DataError, match=r"(?s)row 1: column `day`.*options\.date_order"):
        files.values("x.csv", content, columns={"day": "date"})


def test_the_last_row_can_prove_a_spelling_for_all_columns(files):
    content = "day;n;m\n" + "03/04/2026;1.234;1\n" * 20_000 + "13/04/2026;1.000;2,5\n"
    for declared in ({}, {"day": "date", "n": "long", "m": "double"}):
        rows = files.read(files.put("x.csv", content), columns=declared).to_pylist()
        assert rows[0] == {"day": date(2026, 4, 3), "n": 1234, "m": 1.0}


def test_a_later_batch_is_read_in_its_own_spelling(files):
    known = {"n": pa.float64(), "m": pa.float64()}
    assert files.values("x.csv", "n;m\n1.234;2,5\n", known=known) == {"n": [1234.0], "m": [2.5]}
    for first, last in (("1;2,5", "1.234;1"), ("1;1", "1.234;2,5")):
        content = "n;m\n" + f"{first}\n" * 30_000 + last
        assert files.values("x.csv", content, known=known)["n"][-1] == 1234


def test_a_value_far_down_in_an_unnamed_column_is_kept(files):
    table = files.read(files.put("x.csv", "a,b,\n" + "1,2,\n" * 20_000 + "1,2,late\n"))
    assert table["column_3"][-1].as_py() == "late"


def test_the_other_options(files):
    assert files.values("x.csv", "a,b\nNA,1\n2,\n", null_values="NA") == {"a": [None, 2], "b": [1, None]}
    assert files.values("x.csv", "1,2\n", header_row=0) == {"column_1": [1], "column_2": [2]}
    assert files.values("x.csv", "a,b\n,\n1,2\n", blank_rows="keep") == {"a": [None, 1], "b": [None, 2]}
    assert files.values("x.tsv", 'a\tb\n"x\t"y" z\n', quote="") == {"a": ['"x'], "b": ['"y" z']}
    assert files.values("x.csv", 'a\n"x\\\\y"\n', escape="\\") == {"a": ["x\\y"]}


def test_bad_rows_are_set_aside_with_their_lines(files):
    content = 'a,b\n1,"two\nlines"\n2\n3,"x"y\n4,ok\n5,"open\n'
    assert files.values("x.csv", content, quarantine=True) == {"a": [1, 4], "b": ["two\nlines", "ok"]}
    assert [(row["_wia_row"], row["_wia_raw"]) for row in files.rejected] == [(4, "2"), (5, '3,"x"y'), (7, '5,"open')]


def test_a_record_past_the_limit_is_refused_and_one_below_it_is_read(files):
    assert len(files.values("x.csv", "a,b\n1,2\n3," + "x" * (5 << 20))["b"][1]) == 5 << 20
    for content in ('a,b\n1,2\n3,"' + "x\n" * (10 << 20), "a,b\n" + "1,2\n" * 9 + "3," + "x" * (17 << 20) + "\n4,5\n"):
        with pytest.raises(DataError, match="larger than 16 MB"):
            files.values("x.csv", content)


def test_nested_columns_are_refused_unless_asked_for_as_json(files):
    table = pa.table({"tags": [["a"]], "data": [b"\xff"], "at": [datetime(2026, 1, 1)]})
    with pytest.raises(DataError, match=r"(?s)cannot hold column `tags`.*options\.nested"):
        files.write("x.csv", table)
    written = files.write("x.csv", table, options={"nested": "json", "delimiter": ";"})
    assert written.read_text() == 'tags;data;at\n"[""a""]";/w==;2026-01-01T00:00:00\n'


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.text('ab ,"\\\r\n;é', min_size=1), min_size=2, max_size=2), max_size=4))
def test_cells_come_back_as_another_writer_wrote_them(files, rows):
    text = io.StringIO()
    csv.writer(text).writerows([["n", "a", "b"], *([at, *row] for at, row in enumerate(rows))])
    table = files.read(files.put("x.csv", text.getvalue().encode()))
    assert [[row["a"], row["b"]] for row in table.to_pylist()] == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("stray_quotes", [0, 0.0002])
def test_cells_with_line_breaks_survive_the_ends_of_blocks(files, monkeypatch, line_end, stray_quotes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    draw, lines, cells = random.Random(1), ["n,a"], []
    for n in range(30_000):
        stray = draw.random() < stray_quotes
        cells.append('5" disk' if stray else "".join(draw.choices('a,"\r\né', k=12)))
        lines.append(f"{n}," + (cells[-1] if stray else '"' + cells[-1].replace('"', '""') + '"'))
    assert files.values("x.csv", line_end.join(lines).encode()) == {"n": list(range(30_000)), "a": cells}


def test_a_units_row_with_one_dash_is_not_taken_for_data(project):
    project.write("in.csv", "name,total\n,-\na,1\nb,2\nc,3\n")
    assert "`options.first_row` to 3" in project.fail(project.config())
