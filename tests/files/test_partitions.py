"""`partition_by`, in folders and in Delta tables."""

import hashlib
import json

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.project import day
from wia_airflow.destinations.file import holdings, partitions, plain_tasks

EVENTS = "id,at\n1,2026-01-31T23:30:00Z\n2,2026-02-01T08:00:00Z\n3,\n"
NULL = "__HIVE_DEFAULT_PARTITION__"


@pytest.fixture(params=["parquet", "delta"])
def out(request):
    return {"path": "out", "format": request.param}


def folders(project):
    return sorted({str(file.parent.relative_to(project / "out")) for file in (project / "out").rglob("[!_]*.parquet")})


def read_back(project, *columns):
    """Through a second pipeline."""
    project.run(project.config("back", source="out", destination="back.parquet"))
    return sorted(
        map(tuple, (row.values() for row in project.table("back.parquet").select(columns).to_pylist())), key=repr
    )


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("year/month/day", ["year=2026/month=01/day=31", "year=2026/month=02/day=01"]),
        ("date=/hour=", ["date=2026-01-31/hour=23", "date=2026-02-01/hour=08"]),
        ("dt", ["dt=2026-01-31", "dt=2026-02-01"]),
        ("date_partition", ["date_partition=20260131", "date_partition=20260201"]),
    ],
)
def test_the_standards_time_layouts(project, out, time, expected):
    project.write("in.csv", EVENTS)
    project.run(project.config(destination=out | {"partition_by": {"column": "at", "time": time}}))
    assert folders(project)[:2] == expected
    assert NULL in folders(project)[2]
    assert read_back(project, "id") == [(1,), (2,), (3,)]


def test_days_are_those_of_the_pipelines_zone_also_from_epoch_numbers(project, out):
    project.write("in.csv", "pair,ms\nBTC_USDT,1769902200000\n")  # 23:30 UTC on 31 January.
    levels = ["pair", {"column": "ms", "time": "year/month/day", "epoch": "ms"}]
    project.run(project.config(destination=out | {"partition_by": levels}, pipeline={"timezone": "Asia/Tokyo"}))
    assert folders(project) == ["pair=BTC_USDT/year=2026/month=02/day=01"]


def test_buckets_follow_the_documented_hash(project):
    project.write("in.csv", "user_id\n" + "\n".join(map(str, range(50))))
    project.run(project.config(destination={"path": "out", "partition_by": {"column": "user_id", "buckets": 4}}))
    rows = pyarrow.dataset.dataset(project / "out", partitioning="hive").to_table().to_pylist()
    assert len(rows) == 50
    for row in rows:
        assert row["user_id_hash"] == int(hashlib.md5(str(row["user_id"]).encode()).hexdigest()[:8], 16) % 4


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(min_size=1, max_size=8) | st.none(), max_size=6))
def test_any_value_stays_in_its_folder_and_comes_back(project, out, values):
    values = ["../../x", "a/b=c", "é %2F+", "it's \\", "007", *values]
    pq.write_table(pa.table({"n": range(len(values)), "k": values}), project / "in.parquet")
    to = out | {"partition_by": "k", "mode": "overwrite_partitions", "allow_history_loss": True}
    config = project.config(source="in.parquet", destination=to)
    project.run(config, "--full-refresh")
    project.run(config)
    assert all(name.startswith("k=") and "/" not in name for name in folders(project))
    assert read_back(project, "n", "k") == sorted(enumerate(values), key=repr)
    if out["format"] == "parquet":
        table = pyarrow.dataset.dataset(project / "out", partitioning="hive").to_table().sort_by("n")
        assert table["k"].to_pylist() == values


@pytest.mark.parametrize(
    ("text", "levels", "message"),
    [
        ('id,k\n1,""\n', "k", "read back from a folder as null"),
        (f"id,k\n1,{NULL}\n", "k", "read back from a folder as null"),
        (f"id,k\n1,{'x' * 300}\n", "k", "too long"),
        ("id,k\n1,a\n", "kk", "did you mean `k`"),
        ("id,k\n1,1.5\n", "k", "`k` is double"),
        (EVENTS, "at", "time: date"),
        ("id,k\n1,5\n", {"column": "k", "time": "dt"}, "epoch: ms"),
        ("dt,k\n1,2026-01-01\n", {"column": "k", "time": "dt"}, "have a column of that name"),
        ("k\na\n", "k", "every column"),
    ],
)
def test_what_folders_cannot_hold_is_refused(project, out, text, levels, message):
    project.write("in.csv", text)
    assert message in project.fail(project.config(destination=out | {"partition_by": levels}))
    assert folders(project) == []


def test_too_many_partitions_are_refused(project, out, monkeypatch):
    monkeypatch.setattr(partitions, "MAX_PARTITIONS", 2)
    project.write("in.csv", "id,k\n1,a\n2,b\n3,c\n")
    assert "more than 2 partitions" in project.fail(project.config(destination=out | {"partition_by": "k"}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "out.csv", "partition_by": "k"}, "one file cannot have partitions"),
        ({"mode": "overwrite_partitions"}, "needs partitions"),
        ({"partition_by": ["k", "K"]}, "two levels"),
        ({"partition_by": {"column": "at", "time": "month"}}, "`month` needs `year`"),
        ({"partition_by": "_k"}, "readers skip"),
        ({"format": "delta", "file_names": "wia-data-010"}, "only applies to a folder"),
        ({"authentication": {"credentials_secret": "x"}}, "only applies to S3"),
    ],
)
def test_faults_in_the_config(project, keys, message):
    assert message in project.faults(project.config(destination={"path": "out"} | keys))


def test_a_window_replaces_its_rows_in_every_partition(project, out, monkeypatch):
    monkeypatch.setattr(holdings, "PAGE_WEIGHT", 2)
    config = project.config(source="in_{{ ds }}.csv", destination=out | {"partition_by": "k"})
    for number, rows in [(1, "1,a\n2,b\n5,d"), (2, "3,b\n4,c"), (1, "10,c")]:
        project.write(f"in_2026-01-0{number}.csv", f"id,k\n{rows}\n")
        project.run(config, *day(number))
    assert read_back(project, "id", "k") == [(10, "c"), (3, "b"), (4, "c")]
    assert project.wia("verify", project / "out").status == 0


def test_partitions_of_several_levels_and_types_are_replaced_while_a_column_widens(project, out):
    config = project.config(destination=out | {"partition_by": ["d", "n", "b"], "mode": "overwrite_partitions"})
    for rows in ("1,2026-01-01,1,true\n2,2026-01-01,2,true\n3,,1,", "4,2026-01-01,1,true\n5,,1,", "6.5,,1,"):
        project.write("in.csv", f"v,d,n,b\n{rows}\n")
        project.run(config)
    assert read_back(project, "v", "n", "b") == [(2, 2, True), (4, 1, True), (6.5, 1, None)]


def test_other_partitions_rewrite_a_table_and_need_a_refresh_for_a_folder(project, out):
    project.write("in.csv", "id,k,j\n1,a,x\n")
    project.run(project.config(destination=out | {"partition_by": "k", "mode": "append"}))
    config = project.config(destination=out | {"partition_by": "j", "mode": "append", "allow_history_loss": True})
    if out["format"] == "parquet":
        assert "full refresh" in project.fail(config)
    project.run(config, *["--full-refresh"] * (out["format"] == "parquet"))
    assert set(read_back(project, "id", "k", "j")) == {(1, "a", "x")}
    assert "j=x" in folders(project)


def test_a_merge_moves_a_row_to_its_new_partition(project):
    levels = {"column": "at", "time": "dt"}
    config = project.config(
        destination={"path": "out", "format": "delta", "partition_by": levels} | {"mode": "merge", "merge_keys": "id"}
    )
    for text in (EVENTS, "id,at\n1,2026-03-01T00:00:00Z\n"):
        project.write("in.csv", text)
        project.run(config)
    assert read_back(project, "id", "dt") == [(1, "2026-03-01"), (2, "2026-02-01"), (3, None)]


def test_an_empty_folder_shows_its_columns_until_rows_come(project):
    config = project.config(destination={"path": "out", "partition_by": "k", "mode": "append"})
    project.write("in.csv", "id,k\n")
    project.run(config)
    assert project.table("out").column_names == ["id", "k"]
    project.write("in.csv", "id,k\n1,a\n")
    project.run(config)
    assert folders(project) == ["k=a"]


def test_other_readers_take_a_folder_whose_columns_widened(project):
    config = project.config(destination={"path": "out", "partition_by": "k", "mode": "append"})
    for rows in ("1,,a", "2.5,2026-01-01,b"):
        project.write("in.csv", f"n,late,k\n{rows}\n")
        project.run(config)
    assert pyarrow.dataset.dataset(project / "out", partitioning="hive").to_table()["n"].to_pylist() == [1, 2.5]
    assert duckdb.sql(f"SELECT n, k FROM '{project / 'out'}/**/*.parquet' ORDER BY n").fetchall() == [
        (1, "a"),
        (2.5, "b"),
    ]


def test_a_partition_gets_one_file_in_row_order_until_it_is_full(project, monkeypatch):
    monkeypatch.setattr(partitions, "_SORTED_BYTES", 1)
    count = 300_000
    pq.write_table(pa.table({"n": range(count), "k": [n % 2 for n in range(count)]}), project / "in.parquet")
    config = project.config(source="in.parquet", destination={"path": "out", "partition_by": "k"})
    project.run(config)
    [file] = (project / "out/k=1").glob("[!_]*")
    assert pq.ParquetFile(file).read()["n"].to_pylist() == list(range(1, count, 2))
    monkeypatch.setattr(plain_tasks, "FILE_BYTES", 1000)
    project.run(config)
    sidecars = [json.loads(file.read_text()) for file in (project / "out/k=1").glob("_*")]
    assert len(sidecars) == 2
    assert sum(each["row_count"] for each in sidecars) == count // 2


def test_folders_are_columns_unless_the_files_have_their_own(project):
    project.write("out/year=2025/month=01/Zip Code=007/a.csv", "id,year\n1,1999\n")
    project.write("out/year=2025/month=12/Zip Code=123/a.csv", "id,year\n2,1999\n")
    assert read_back(project, "id", "year", "month", "zip_code") == [(1, 1999, 1, "007"), (2, 1999, 12, "123")]


def test_a_folders_column_can_be_declared_and_reaches_quarantine(project):
    project.write("in/k=1/a.csv", "id\n1\n2\nx\n")
    config = project.config(source={"path": "in", "columns": {"k": "string", "id": "long"}, "on_bad_row": "quarantine"})
    project.run(config)
    assert project.rows() == [(1, "1"), (2, "1")]
    assert [row["values"] for row in project.quarantine(config)] == [{"id": "x", "k": "1"}]


def test_text_that_looks_like_a_number_comes_back_as_text(project):
    pq.write_table(pa.table({"id": [1], "k": ["12"], "month": ["01"]}), project / "in.parquet")
    project.run(project.config(source="in.parquet", destination={"path": "out", "partition_by": ["k", "month"]}))
    assert read_back(project, "k", "month") == [("12", "01")]
