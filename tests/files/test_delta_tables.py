"""Delta tables as sources, and their upkeep."""

import random
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.project import sql_step
from wia_airflow.destinations.file import delta_upkeep

FOLLOW = {"path": "t", "extraction_mode": "incremental"}
DELTA = {"path": "out", "format": "delta"}


def append(project, *ids, **options):
    write_deltalake(project / "t", pa.table({"id": ids, "k": [f"k/{n % 2}" for n in ids]}), mode="append", **options)


def ids(project, path="out.parquet"):
    return sorted(project.table(path)["id"].to_pylist())


def test_time_travel(project):
    append(project, 1)
    between = datetime.now(UTC).isoformat()
    project.run(project.config(source="t"))
    append(project, 2)
    for choice in ({"version": 0}, {"as_of": between}):
        project.run(project.config(source={"path": "t", **choice}))
        assert ids(project) == [1]
    assert "has no version 7" in project.fail(project.config(source={"path": "t", "version": 7}))
    assert "has no version as of 2001" in project.fail(project.config(source={"path": "t", "as_of": "2001-01-01"}))


def test_a_version_whose_files_were_vacuumed_is_named(project):
    append(project, 1)
    table = DeltaTable(project / "t")
    table.delete()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert str(project / "t") in project.fail(project.config(source={"path": "t", "version": 0}))


def test_a_plain_table_is_read_where_it_lies(project):
    from wia_airflow import storage
    from wia_airflow.batch.workspace import Workspace
    from wia_airflow.formats import delta
    from wia_airflow.formats.inference import Reading

    append(project, 1, 2)
    append(project, 3)
    DeltaTable(project / "t").delete("id = 2")
    with Workspace(storage.locate(str(project / "staging"))) as work:
        location = storage.locate(str(project / "t"))
        rows = delta.read_table(delta.open_table(location), location, Reading(), work).rows
    assert not rows.staged
    assert sorted(rows.reader().read_all()["id"].to_pylist()) == [1, 3]


@pytest.mark.parametrize("partitions", [None, ["k"]])
def test_only_new_versions_are_read_also_across_a_compaction(project, partitions):
    config = project.config(source=FOLLOW, transformations=[sql_step("SELECT id, k FROM source")])
    append(project, 1, 2, partition_by=partitions)
    project.run(config)
    append(project, 3)
    DeltaTable(project / "t").optimize.compact()
    append(project, 4)
    assert [project.run(config)["records_extracted"] for _ in range(2)] == [2, 0]
    assert sorted(project.rows()) == [(1, "k/1"), (2, "k/0"), (3, "k/1"), (4, "k/0")]


def test_changed_rows_and_a_new_table_are_loaded_anew(project):
    config = project.config(source=FOLLOW)
    append(project, 1, 2)
    project.run(config)
    DeltaTable(project / "t").update({"id": "20"}, predicate="id = 2")
    project.run(config)
    assert ids(project) == [1, 20]
    shutil.rmtree(project / "t")
    for number in (7, 8, 9):
        append(project, number)
    project.run(config)
    assert ids(project) == [7, 8, 9]


def test_a_merge_reads_only_the_files_that_changed(project):
    config = project.config(source=FOLLOW, destination=DELTA | {"mode": "merge", "merge_keys": "id"})
    append(project, 1)
    append(project, 2)
    project.run(config)
    for value in ("'old'", "'new'"):
        DeltaTable(project / "t").update({"k": value}, predicate="id = 2")
    assert project.run(config)["records_extracted"] == 1
    assert sorted(project.rows("out")) == [(1, "k/1"), (2, "new")]


def test_frequent_runs_are_compacted_and_only_what_is_past_retention_goes(project, monkeypatch):
    monkeypatch.setattr(delta_upkeep, "EVERY_COMMITS", 3)
    config = project.config(source={"path": "in", "extraction_mode": "incremental"}, destination=DELTA)

    def load(*numbers):
        for number in numbers:
            project.write(f"in/{number % 10}.csv", f"id\n{number}\n")
            project.run(config)

    load(1, 2, 3)
    assert len(DeltaTable(project / "out").file_uris()) == 1
    assert DeltaTable(project / "out", version=2).to_pyarrow_table(engine="datafusion").num_rows == 2
    DeltaTable(project / "out").alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 days"})
    load(4, 5, 12)
    assert ids(project, "out") == [1, 3, 4, 5, 12]
    assert len([*(project / "out").glob("*.parquet")]) == len([*(project / "out/_wia/_files").iterdir()]) == 1
    assert len([*(project / "out/_wia").glob("_[0-9]*")]) == 3
    assert project.wia("verify", project / "out").status == 0


def test_an_adopted_table_keeps_its_rows_partitions_and_constraints(project):
    append(project, 1, partition_by=["k"])
    DeltaTable(project / "t").alter.add_constraint({"small": "id < 10"})
    config = project.config(destination={"path": "t", "format": "delta", "mode": "append", "adopt": True})
    project.write("in.csv", "id,k\n2,a\n")
    project.run(config)
    project.write("in.csv", "id,k\n20,a\n")
    assert "refuses this batch" in project.fail(config)
    assert ids(project, "t") == [1, 2]
    assert DeltaTable(project / "t").metadata().partition_columns == ["k"]


def test_a_column_of_nulls_takes_the_type_of_its_first_value(project):
    config = project.config(destination=DELTA | {"mode": "append"})
    for text in ("id,late\n1,\n", "id,late\n2,7\n"):
        project.write("in.csv", text)
        project.run(config)
    assert project.table("out").schema.field("late").type == pa.int64()


def test_descriptions_become_comments(project):
    project.write("in.csv", "id\n1\n")
    for description in ("The key", "The order's key"):
        project.run(project.config(destination=DELTA, columns=[{"name": "id", "description": description}]))
        assert DeltaTable(project / "out").schema().fields[0].metadata["comment"] == description


def test_staged_files_are_committed_as_they_are_with_true_statistics(project):
    project.write(
        "in.csv", "id,name,day,at\n7,b,2026-01-02,2026-01-01T00:00:00.000001Z\n9,a,,1969-12-31T23:59:59.9995Z\n"
    )
    for _ in range(2):
        project.run(project.config(destination=DELTA))
    table = DeltaTable(project / "out")
    [added] = pa.table(table.get_add_actions()).to_pylist()
    assert "-c000" not in added["path"]
    assert (added["min"]["id"], added["max"]["name"], added["null_count"]["day"]) == (7, "b", 1)
    for test in ("at > '2026-01-01T00:00:00Z'", "at < '1970-01-01T00:00:00Z'", "day = '2026-01-02'", "id = 9"):
        assert table.scan(predicate=test).read_all().num_rows == 1


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_a_vacuum_spares_the_files_of_oddly_named_partitions(project, monkeypatch, mode):
    monkeypatch.setattr(delta_upkeep, "EVERY_COMMITS", 1)
    config = project.config(destination=DELTA | {"partition_by": "k", "mode": mode})
    odd = ["a/b", "é ü", "50%", "%2F", "x+y", "a:b=c", "#?", "~&,;@$()!", "`"]
    project.write("in.csv", "id,k\n" + "".join(f'1,"{value}"\n' for value in odd))
    project.run(config)
    DeltaTable(project / "out").alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 days"})
    project.run(config)
    project.write("in.csv", "id,k\n1,plain\n")
    project.run(config)
    assert sorted(project.table("out")["k"].to_pylist()) == sorted(["plain", *odd * (2 if mode == "append" else 1)])
    assert len([*(project / "out").rglob("*.parquet")]) - len([*project.folder.glob("out/_delta_log/*.parquet")]) == 10
    assert project.wia("verify", project / "out").status == 0


@pytest.mark.parametrize("key", [lambda n: n - 50, lambda n: f"{'é' * 40}{n:03}", lambda n: f"k{n}"])
def test_merges_into_many_files_equal_a_dictionary(project, key):
    draw, expected = random.Random(1), {key(n): 5 for n in range(100)}
    for start in range(0, 100, 20):
        rows = pa.table({"id": [key(n) for n in range(start, start + 20)], "at": [5] * 20})
        write_deltalake(project / "out", rows, mode="append")
    to = {**DELTA, "mode": "merge", "merge_keys": "id", "order_by": "at", "adopt": True}
    for _ in range(8):
        start = draw.randrange(110)
        batch = {key(n): draw.randrange(10) for n in range(start, start + draw.randrange(1, 25))}
        project.write("in.csv", "id,at\n" + "".join(f"{name},{at}\n" for name, at in batch.items()))
        project.run(project.config(destination=to))
        expected |= {name: max(at, expected.get(name, at)) for name, at in batch.items()}
        assert sorted(project.rows("out")) == sorted(expected.items())


def test_a_merge_reads_no_file_outside_its_keys(project):
    write_deltalake(project / "out", pa.table({"id": [1, 2]}))
    (far,) = (project / "out").glob("*.parquet")
    write_deltalake(project / "out", pa.table({"id": [8, 9]}), mode="append")
    saved = far.rename(project / "saved")
    project.write("in.csv", "id\n9\n10\n")
    project.run(project.config(destination={**DELTA, "mode": "merge", "merge_keys": "id", "adopt": True}))
    saved.rename(far)
    assert ids(project, "out") == [1, 2, 8, 9, 10]


def test_a_table_takes_a_schema_but_no_options(project):
    append(project, 1)
    project.write("row.avsc", '{"type": "record", "name": "r", "fields": [{"name": "id", "type": "string"}]}')
    project.run(project.config(source={"path": "t", "schema": "row.avsc"}))
    assert ids(project) == ["1"]
    assert "means nothing for delta" in project.fail(project.config(source={"path": "t", "options": {"quote": "'"}}))
