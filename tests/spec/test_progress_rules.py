"""Configs under which an incremental source would lose or double rows."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.project import sql_step
from wia_airflow.spec.loader import load_config

NEW_FILES = {"path": "in", "extraction_mode": "incremental"}
APPEND = {"path": "out", "mode": "append"}


def table(key="id", **keys):
    connection = {"dialect": "sqlite", "database": "shop.db", "table": "orders"}
    return {
        "type": "database",
        "connection": connection,
        "extraction_mode": "incremental",
        "incremental_key": key,
    } | keys


def filtered(project, source, condition):
    return project.config(
        source=source, destination=APPEND, transformations=[sql_step(f"FROM source WHERE {condition}")]
    )


def insert(project, *ids):
    with closing(sqlite3.connect(project / "shop.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, stamp TIMESTAMP)")
        database.executemany("INSERT INTO orders VALUES (?, ?)", [(n, f"2026-01-0{n} 00:00:00") for n in ids])


@pytest.mark.parametrize(
    ("source", "condition"),
    [
        (table(watermark=2), "id >= :watermark"),
        (table("stamp", watermark="2026-01-02"), "stamp >= :watermark::TIMESTAMP"),
        (table(), "id > 1 AND (:watermark IS NULL OR id > :watermark)"),
        (table(), "id > coalesce(:watermark, 1)"),
    ],
)
def test_a_step_has_the_watermark_from_the_first_run_on(project, source, condition):
    config = filtered(project, source, condition)
    for ids in ([1, 2], [3]):
        insert(project, *ids)
        project.run(config)
    assert sorted(row[0] for row in project.rows("out")) == [2, 3]


@pytest.mark.parametrize(
    ("source", "condition", "expected"),
    [
        (NEW_FILES, "id > :watermark", "only an `incremental` source with an `incremental_key`"),
        (table(), "id > :watermark", "null on the first run"),
        (table(), "CAST(:watermark AS BIGINT) < id", "null on the first run"),
    ],
)
def test_a_comparison_with_a_null_watermark_is_refused(project, source, condition, expected):
    assert expected in project.faults(filtered(project, source, condition))


def test_a_destination_moves_with_the_window_only_if_the_source_does(project):
    assert "all earlier rows again" in project.faults(project.config(source=NEW_FILES, destination="out/{{ ds }}"))
    daily = project.config(source=NEW_FILES | {"path": "in/{{ ds }}"}, destination="out/{{ ds }}")
    assert load_config(daily)[0].kind == "incremental"


@pytest.mark.parametrize(
    "query", ["PIVOT source ON shop IN ('a') USING sum(total)", "FROM source PIVOT (sum(total) FOR shop IN ('a'))"]
)
def test_a_pivot_is_an_aggregate(project, query):
    assert "has a PIVOT" in project.faults(project.config(source=NEW_FILES, transformations=[sql_step(query)]))
