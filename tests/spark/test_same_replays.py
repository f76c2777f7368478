"""Replays and rewritten files: the embedded engine's tests hold on Spark, and its driver sees no row."""

import json

import pytest
from deltalake import DeltaTable, TableFeatures

from tests.operating import test_replay as replays
from tests.operating import test_replay_after_changes as changes
from tests.spark.pairs import no_rows_here
from tests.support.project import Project

pytestmark = pytest.mark.usefixtures("spark")


class OnSpark(Project):
    def config(self, *name, pipeline=None, **sections):
        return super().config(*name, pipeline={"engine": "spark", **(pipeline or {})}, **sections)

    def wia(self, *arguments):
        if arguments[:2] == ("quarantine", "show"):
            return super().wia(*arguments)
        with no_rows_here():
            return super().wia(*arguments)


@pytest.fixture
def project(project):
    return OnSpark(project.folder)


def test_rows_rejoin_where_they_were_rejected(project):
    replays.test_rows_rejoin_where_they_were_rejected(project)


def test_a_key_that_a_later_run_may_have_written_stays(project):
    replays.test_without_an_order_a_row_stays_if_a_later_run_may_have_written_its_key(project, "merge")


def test_a_replaced_partition_gets_no_old_row(project):
    changes.test_a_row_is_not_added_to_a_partition_that_was_replaced_since(project, "sold")


def test_a_file_that_comes_again_replaces_its_rows_and_its_rejects(project):
    destination = {"path": "out", "partition_by": {"column": "id", "buckets": 2}}
    changes.test_a_file_that_comes_again_takes_its_own_rows_out_of_quarantine(project, destination)


def test_an_adopted_file_is_appended_to(project):
    project.write("out.csv", "id\n1\n")
    project.write("in.csv", "id\n2\n")
    project.run(project.config(destination={"path": "out.csv", "mode": "append", "adopt": True}))
    assert project.rows("out.csv") == [(1,), (2,)]


def test_a_contracts_nulls_are_found_on_the_executors(project):
    project.write("in.jsonl", '{"id": 1, "tags": ["a"]}\n{"id": null, "tags": []}')
    said = project.fail(project.config(source="in.jsonl", columns=[{"name": "id", "nullable": False}]))
    assert "null in 1 of 2 rows, first in" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [("in.csv", "id,n\n1,1\n2,50\n3,500\n"), ("in.jsonl", '{"id":1,"n":1}\n{"id":2,"n":50}\n{"id":3,"n":500}')],
)
def test_a_json_schema_judges_on_the_executors(project, name, text):
    def config(limit):
        project.write(
            "rows.json",
            json.dumps({"properties": {"id": {"type": "integer"}, "n": {"type": "integer", "maximum": limit}}}),
        )
        source = {"path": name, "schema": "rows.json", "on_bad_row": "quarantine"}
        return project.config(source=source, pipeline={"max_rejected": 1})

    project.write(name, text)
    assert project.run(config(10))["records_failed"] == 2
    assert replays.replay(project, config(100)) == (2, 1, 1)
    assert sorted(project.rows()) == [(1, 1), (2, 50)]


def test_history_is_looked_up_on_an_executor_where_files_do_not_suffice(project):
    project.write("in.csv", "id,n\n1,1\n")
    config = project.config(destination=replays.MERGE | {"mode": "scd2"})
    project.run(config)
    DeltaTable(project / "out").alter.add_feature(TableFeatures.DeletionVectors, allow_protocol_versions_increase=True)
    project.write("in.csv", "id,n\n1,2\n")
    project.run(config)
    assert sorted((row["n"], row["is_current"]) for row in project.table("out").to_pylist()) == [(1, False), (2, True)]
