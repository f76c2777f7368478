"""Values go in and come out as they were, or are refused with the reason."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.project import Project
from wia_airflow.databases.postgres import columnar

TEXTS = ["", None, "NULL", "\\N", "\\.", 'it\'s "so", 100%s \\ \r\n\t', "﻿名前 🙂 ", "\x1f", "\x1e"]


def column(values, kind):
    return pa.array([*values, *[None] * (len(TEXTS) - len(values))], kind)


TABLE = pa.table(
    {
        "id": pa.array(range(len(TEXTS)), pa.int64()),
        "text": pa.array(TEXTS),
        'Odd "name" `%`': column([-(2**63), 2**63 - 1], pa.int64()),
        "flag": column([True, False], pa.bool_()),
        "real": column([0.1, 1.7976931348623157e308, -2.2250738585072014e-308, 1 / 3], pa.float64()),
        "money": column([Decimal("-0.01"), Decimal("9999999999.99"), Decimal(0)], pa.decimal128(12, 2)),
        "wide": column([Decimal("1e-18"), Decimal("-12345678901234567890.123456789012345678")], pa.decimal128(38, 18)),
        "day": column([date(1, 1, 1), date(9999, 12, 31)], pa.date32()),
        "clock": column([time(0), time(23, 59, 59, 999999)], pa.time64("us")),
        "wall": column([datetime(2026, 3, 29, 2, 30, 0, 123456), datetime(1969, 12, 31)], pa.timestamp("us")),
        "blob": column([b"", b"\0\xff'\\"], pa.binary()),
    }
)


def round_trip(project, db, table):
    project.folder.mkdir(exist_ok=True)
    pq.write_table(table, project / "in.parquet")
    keep = {"column_names": "keep"}
    project.run(project.config("in", source={"path": "in.parquet", **keep}, destination=db.end('My "Table"')))
    project.run(project.config("out", source=db.end('My "Table"', **keep)))
    return project.table().sort_by("id")


def test_values_and_odd_names_survive_every_database(project, db, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    table = TABLE.drop_columns('Odd "name" `%`') if db.dialect == "snowflake" else TABLE  # fakesnow cannot spell it.
    assert round_trip(project, db, table).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("dialect", ["pg", "mariadb", "sqlite"])
def test_a_query_has_the_types_of_its_table(project, request, dialect):
    db = request.getfixturevalue(dialect)
    pq.write_table(table := TABLE.drop_columns('Odd "name" `%`'), project / "in.parquet")
    project.run(project.config("in", source="in.parquet", destination=db.end("t")))
    query = "SELECT t.*, id + 1 AS later FROM t WHERE id >= :least AND :word <> '' -- all of them"
    project.run(project.config(source=db.end(query=query), pipeline={"params": {"least": 0, "word": "it's \\"}}))
    assert project.table().sort_by("id").drop_columns("later") == table


def test_nested_values_survive_a_history(project, db):
    rows = pa.table({"id": [1], "tags": [["a", None, 'q"\\', "NULL"]], "who": [{"name": "é", "age": 7}]})
    pq.write_table(rows, project / "in.parquet")
    config = project.config(source="in.parquet", destination=db.end("t", mode="scd2", merge_keys="id"))
    for _ in range(2):
        project.run(config)
    assert db.sql("SELECT count(*) FROM t") == [(1,)]


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_values_survive_the_binary_paths_of_postgres(project, pg, data):
    precision = data.draw(st.integers(1, 18))
    scale = data.draw(st.integers(0, precision))
    kinds = {
        pa.decimal128(precision, scale): st.integers(1 - 10**precision, 10**precision - 1).map(
            lambda digits: Decimal(digits).scaleb(-scale)
        ),
        pa.int32(): st.integers(-(2**31), 2**31 - 1),
        pa.float32(): st.floats(width=32),
        pa.float64(): st.floats(),
        pa.bool_(): st.booleans(),
        pa.date32(): st.dates(),
        pa.time64("us"): st.times(),
        pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
        pa.string(): st.text(st.characters(codec="utf-8", exclude_characters="\0")),
        pa.binary(): st.binary(),
    }
    arrays = [
        pa.array(data.draw(st.lists(st.none() | each, min_size=4, max_size=4)), kind) for kind, each in kinds.items()
    ]
    table = pa.table([pa.array(range(4)), *arrays], ["id", *(f"c{at}" for at in range(len(kinds)))])
    db = pg.fresh()  # Each example starts anew, or it would inherit the wider types of the last.
    assert repr(round_trip(Project(project / db.name), db, table).to_pylist()) == repr(table.to_pylist())


def test_a_table_of_many_pages_reads_as_a_query_does(project, pg, monkeypatch):
    monkeypatch.setattr(columnar, "PAGES", 3)
    pg.sql("""
        CREATE TABLE t AS
        SELECT n AS id, nullif(n % 3, 0)::smallint AS small, n % 2 = 0 AS even, 'a'::char(3) AS padded,
            '10.0.0.1'::inet AS address, CASE n WHEN 500 THEN chr(31) WHEN 2000 THEN chr(30) END AS mark
        FROM generate_series(1, 3000) AS n;
        DELETE FROM t WHERE id BETWEEN 900 AND 1900""")
    project.run(project.config("table", source=pg.end("t"), destination="table.parquet"))
    project.run(project.config("query", source=pg.end(query="TABLE t")))
    assert project.table("table.parquet").sort_by("id") == project.table()
    assert project.rows()[0] == (1, 1, False, "a  ", "10.0.0.1", None)


def test_the_types_of_postgres_are_kept(project, pg):
    pg.sql(r"""
        CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE t AS SELECT '{"n": 12345678901234567890.10}'::jsonb AS doc, 'ok'::mood AS mood,
            'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS uuid, ARRAY['a,b', NULL, 'NULL', '', '"\'] AS words,
            '{}'::int[] AS none, 1.5::numeric AS plain, 1e40::numeric AS huge, 'NaN'::numeric AS nan,
            '-infinity'::float8 AS low, '0001-01-01 00:00Z'::timestamptz AS early, '1 mon 2 sec'::interval AS span""")
    project.run(project.config(source=pg.end("t")))
    assert project.table().to_pylist() == [
        {
            "doc": '{"n": 12345678901234567890.10}',
            "mood": "ok",
            "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "words": ["a,b", None, "NULL", "", '"\\'],
            "none": [],
            "plain": Decimal("1.5"),
            "huge": "1" + "0" * 40,
            "nan": "NaN",
            "low": float("-inf"),
            "early": datetime(1, 1, 1, tzinfo=UTC),
            "span": "P1MT2S",
        }
    ]
    pg.sql("CREATE TABLE copy (LIKE t)")
    project.run(project.config("back", source=pg.end("t"), destination=pg.end("copy")))
    select = "SELECT doc, mood, uuid, words, none, plain, span FROM"
    assert pg.sql(f"{select} t EXCEPT {select} copy") == []


@pytest.mark.parametrize(
    ("dialect", "kind", "good", "bad"),
    [
        ("pg", "timestamptz", "2026-01-01", "infinity"),
        ("pg", "date", "2026-01-01", "0044-03-15 BC"),
        ("pg", "date", "2026-01-01", "-infinity"),
        ("pg", "numeric(5,2)", "1", "NaN"),
        ("pg", "time", "10:00", "24:00:00"),
        ("mariadb", "date", "2026-01-01", "0000-00-00"),
        ("mariadb", "time", "10:00", "838:00:00"),
        ("sqlite", "integer", "1", "n/a"),
        ("sqlite", "decimal(5,2)", "1", "1.005"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_rejected_or_kept_as_text(project, request, dialect, kind, good, bad):
    db = request.getfixturevalue(dialect)
    db.sql(f"CREATE TABLE t (id int, v {kind});\nINSERT INTO t VALUES (1, '{good}'), (2, '{bad}')")
    assert f"column `v` holds '{bad}'" in project.fail(project.config(source=db.end("t")))
    record = project.run(project.config(source=db.end("t", on_bad_row="quarantine")))
    assert (record["records_loaded"], record["records_failed"]) == (1, 1)
    project.run(project.config("text", source=db.end("t", columns={"v": "string"}), destination="text.parquet"))
    assert (2, bad) in project.rows("text.parquet")


def test_the_types_of_mysql_are_kept(project, mariadb):
    mariadb.sql("""
        CREATE TABLE t (big bigint unsigned, f float, bits bit(9), kind enum('a'), y year, at timestamp(3), j json);
        INSERT INTO t VALUES (18446744073709551615, 16777215, 257, 'a', 2026, '2026-01-01 00:00:00.5', '[1]')""")
    for source in (mariadb.end("t"), mariadb.end(query="SELECT * FROM t")):
        project.run(project.config(source=source))
        assert project.rows() == [
            (2**64 - 1, 16777215, 257, "a", 2026, datetime(2026, 1, 1, 0, 0, 0, 500000, UTC), "[1]")
        ]


def test_an_array_of_two_dimensions_is_not_flattened(project, pg):
    assert "declare it as `string`" in project.fail(
        project.config(source=pg.end(query="SELECT '{{1},{2}}'::int[] AS a"))
    )


@pytest.mark.parametrize(("dialect", "kind"), [("pg", "timestamp(0)"), ("mariadb", "datetime")])
def test_a_column_that_would_round_refuses(project, request, dialect, kind):
    db = request.getfixturevalue(dialect)
    db.sql(f"CREATE TABLE t (at {kind})")
    project.write("in.csv", "at\n2026-01-01T00:00:00.5\n")
    assert "would round" in project.fail(project.config(destination=db.end("t")))


@pytest.mark.parametrize(
    ("dialect", "kind", "fitting", "changed"),
    [
        ("pg", "timestamp(0)[]", [datetime(2026, 1, 1)], [datetime(2026, 1, 1, microsecond=600_000)]),
        ("pg", "varchar(3)", "äb ", "ab  "),
        ("pg", "money", "1.500", "1.505"),
        ("pg", "interval(0)", "PT1S", "PT1.5S"),
        ("pg", "timetz(1)", "10:00:00.5+01", "10:00:00.55+01"),
        ("pg", "name", "a" * 63, "ä" * 32),
        ("mariadb", "varchar(3)", "äb ", "ab  "),
        ("sqlite", "UUID", "7", "007"),
        ("sqlite", "JSON", "[1.50]", "1.50"),
    ],
)
def test_an_adopted_column_refuses_what_it_would_change(project, request, dialect, kind, fitting, changed):
    db = request.getfixturevalue(dialect)
    db.sql(f"CREATE TABLE t (v {kind})")
    config = project.config(source="in.parquet", destination=db.end("t", mode="append"))
    pq.write_table(pa.table({"v": [fitting]}), project / "in.parquet")
    project.run(config)
    pq.write_table(pa.table({"v": [changed]}), project / "in.parquet")
    assert "`v`" in project.fail(config)
    assert db.sql("SELECT count(*) FROM t") == [(1,)]


def test_widening_never_changes_a_stored_value(project, db):
    for name, value in (("a", 2**53 + 1), ("b", 0.5)):
        pq.write_table(pa.table({"n": [value]}), project / f"{name}.parquet")
    project.run(project.config(source="a.parquet", destination=db.end("t", mode="append")))
    assert "would change" in project.fail(project.config(source="b.parquet", destination=db.end("t", mode="append")))
    assert db.sql("SELECT n FROM t") == [(2**53 + 1,)]


def test_keys_that_differ_in_case_or_a_space_stay_apart(project, db):
    config = project.config(destination=db.end("t", mode="merge", merge_keys="k"))
    for key in ("a", "A", '"a "', "ä"):
        project.write("in.csv", f"k,v\n{key},1\n")
        project.run(config)
    assert db.sql("SELECT count(*) FROM t") == [(4,)]
