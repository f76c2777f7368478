"""Each change that WIA-DATA-004 §6 and WIA-DATA-010 §8.2 allow or prohibit, on each kind of destination."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tests.support import servers
from tests.support.project import day, sql_step

FILES = {"file": {"path": "out.parquet"}, "folder": {"path": "out"}, "delta": {"path": "out", "format": "delta"}}


class Target:
    """Loads one typed batch after the other into a destination."""

    def __init__(self, project, destination, read):
        self.project, self.destination, self._read, self.days = project, destination, read, 0

    def _config(self, rows, contract=(), version="1.0.0", **destination):
        self.days += 1
        pq.write_table(pa.table(rows), self.project / "in.parquet")
        config = self.project.config(
            source="in.parquet",
            pipeline={"version": version},
            columns=list(contract),
            destination=self.destination | {"allow_history_loss": True} | destination,
        )
        return config, *day(self.days)

    def load(self, rows, *arguments, **options):
        return self.project.run(*self._config(rows, **options), *arguments)["metadata"]

    def refuse(self, rows, *arguments, **options):
        before = self.rows()
        message = self.project.fail(*self._config(rows, **options), *arguments)
        assert self.rows() == before
        return message

    def rows(self):
        return sorted(self._read(), key=lambda row: row["id"])

    def after(self, old, new):
        """The rows that two batches leave."""
        return new if self.destination["mode"] == "overwrite" else old + new


def target_for(request, project, kind, mode):
    keys = {"mode": mode} | ({"merge_keys": ["id"]} if mode == "merge" else {})
    if kind in FILES:
        return Target(project, FILES[kind] | keys, lambda: project.table(FILES[kind]["path"]).to_pylist())
    if kind == "sqlite":
        place = {"dialect": "sqlite", "database": "out.db", "table": "t"}
        section, connect = {"type": "database", "connection": place}, lambda: sqlite3.connect(project / "out.db")
    else:
        database = request.getfixturevalue("pg")
        section, connect = database.end("t"), database.connect

    def read():
        with closing(connect()) as connection:
            found = connection.execute("SELECT * FROM t")
            names = [column[0] for column in found.description]
            return [{k: v for k, v in zip(names, row, strict=True) if "_wia" not in k} for row in found.fetchall()]

    return Target(project, section | keys, read)


KINDS = [
    *((kind, "append") for kind in (*FILES, "sqlite", "postgres")),
    *((kind, "overwrite") for kind in ("file", "delta", "postgres")),
    *((kind, "merge") for kind in ("delta", "postgres")),
]


@pytest.fixture(params=KINDS, ids="-".join)
def target(request, project):
    return target_for(request, project, *request.param)


@pytest.fixture
def table(request, project):
    return target_for(request, project, "delta", "append")


def test_nullable_columns_come_and_go(target):
    assert target.load({"id": [1], "a": ["x"]})["schema_version"] == 1
    assert target.load({"id": [2], "a": ["y"], "b": [True]})["schema_version"] == 2
    assert target.load({"id": [3], "b": [False]})["schema_version"] == 2
    old = [{"id": 1, "a": "x", "b": None}, {"id": 2, "a": "y", "b": True}]
    assert target.rows() == target.after(old, [{"id": 3, "a": None, "b": False}])
    assert target.load({"id": [4], "b": [False], "c": [1]})["schema_version"] == 3  # `a` went earlier: no rename.


def test_types_widen_and_old_rows_stay_readable(target):
    def batch(number, whole, real, exact):
        return {"id": [number], "whole": pa.array(*whole), "real": pa.array(*real), "exact": pa.array(*exact)}

    narrow = ([7], pa.int32()), ([0.5], pa.float32()), ([Decimal("1.5")], pa.decimal128(4, 1))
    target.load(batch(1, *narrow))
    target.load(batch(2, ([2**40], pa.int64()), ([0.1], pa.float64()), ([Decimal("12345.25")], pa.decimal128(9, 2))))
    values = [(row["whole"], row["real"], Decimal(str(row["exact"]))) for row in target.rows()]
    assert values == target.after([(7, 0.5, Decimal("1.5"))], [(2**40, 0.1, Decimal("12345.25"))])
    assert target.load(batch(3, *narrow))["schema_version"] == 2


def test_prohibited_changes_fail_before_any_write_until_the_version_goes_up(target):
    contract = [{"name": "n", "type": "long", "nullable": False}]
    first = {"id": [1], "n": [5], "v": [1], "name": ["x"]}
    target.load(first, contract=contract)

    def without(name):
        return {key: values for key, values in first.items() if key != name}

    retyped = first | {"v": ["one"]}
    message = target.refuse(retyped, contract=contract)
    assert "column `v` was long, but now is string" in message
    assert "raise `pipeline.version` to 2.0.0" in message
    assert "`n` (long) is not nullable, but is gone" in target.refuse(without("n"), contract=contract)
    assert "`n` (long) is not nullable, but is gone" in target.refuse(without("n"))
    message = target.refuse(without("name") | {"title": ["x"]}, contract=contract)
    assert "column `name` vanished as column `title` appeared" in message
    assert "was long, but now is integer" in target.refuse(first, contract=[contract[0] | {"type": "integer"}])
    required = [*contract, {"name": "extra", "nullable": False}]
    assert "is new and not nullable" in target.refuse(first | {"extra": [1]}, contract=required)
    assert "`v` was long" in target.refuse(retyped, "--full-refresh", contract=contract, version="1.9.0")
    if target.destination["mode"] != "overwrite":
        assert "`v` was long" in target.refuse(retyped, contract=contract, version="2.0.0")
    target.load({"id": [2], "v": ["two"], "title": ["y"]}, "--full-refresh", version="2.0.0")
    assert target.rows() == [{"id": 2, "v": "two", "title": "y"}]


def test_aliases_explain_a_rename(target):
    target.load({"id": [1], "mail": ["a"]})
    target.load({"id": [2], "e_mail": ["b"]}, contract=[{"name": "mail", "aliases": ["e_mail"]}])
    renamed = [{"name": "email", "aliases": ["mail", "e_mail"]}]
    target.load({"id": [3], "email": ["c"]}, contract=renamed)
    if target.destination["mode"] != "overwrite":  # Rows that stay keep the column's name.
        assert [row["mail"] for row in target.rows()] == ["a", "b", "c"]
        target.load({"id": [3], "email": ["c"]}, "--full-refresh", contract=renamed)
    assert target.rows() == [{"id": 3, "email": "c"}]


def test_dropped_explains_a_column_that_vanishes_as_another_appears(table):
    table.load({"id": [1], "a": ["x"]})
    dropped = [{"name": "a", "dropped": True}]
    table.load({"id": [2], "b": ["y"]}, contract=dropped)
    table.load({"id": [3], "a": ["back"]}, contract=[*dropped, {"name": "b"}])
    assert [(row["a"], row["b"]) for row in table.rows()] == [("x", None), (None, "y"), (None, None)]


def test_on_new_column(table):
    table.load({"id": [1]}, on_new_column="fail")
    assert "new column `b`" in table.refuse({"id": [2], "b": [1]}, on_new_column="fail")
    table.load({"id": [2], "b": [1]}, on_new_column="ignore")
    assert table.rows() == [{"id": 1}, {"id": 2}]
    table.load({"id": [3], "b": [1]}, on_new_column="fail", contract=[{"name": "b"}])
    assert table.rows()[-1] == {"id": 3, "b": 1}


def test_nullability_cannot_change_once_it_is_declared(table):
    table.load({"id": [1], "a": [1]}, contract=[{"name": "a"}])
    table.load({"id": [2], "a": [1]}, contract=[{"name": "a"}, {"name": "id", "nullable": False}])
    message = table.refuse({"id": [3], "a": [1]}, contract=[{"name": "a", "nullable": False}])
    assert "`id` was not nullable, but now is" in message
    assert "`a` was nullable, but now is not" in message


def test_exact_numbers_do_not_become_approximate(table):
    table.load({"id": [1], "a": [Decimal("1.50")]})
    assert "was decimal(3,2), but now is double" in table.refuse({"id": [2], "a": [1.5]})


def test_text_is_read_under_the_contracts_types_with_defaults(project):
    project.write("in.csv", "Code,Total,Country\n1.50,3,\n2.0,4.5,NO\n")
    columns = [
        {"name": "code", "type": "string"},
        {"name": "amount", "aliases": ["total"], "type": "decimal(9,2)", "nullable": False},
        {"name": "country", "type": "string", "default": "DE", "nullable": False},
        {"name": "active", "type": "boolean", "default": True},
        {"name": "later", "type": "date"},
    ]
    check = {"field": "amount", "rule": "range", "min": 0}
    project.run(project.config(columns=columns, validations=[check]))
    assert project.table().to_pylist() == [
        {"code": "1.50", "amount": Decimal("3.00"), "country": "DE", "active": True, "later": None},
        {"code": "2.0", "amount": Decimal("4.50"), "country": "NO", "active": True, "later": None},
    ]


def test_files_from_before_and_after_a_rename_fill_one_column(project):
    project.write("in/a.csv", "id,mail\n1,a\n")
    project.write("in/b.csv", "id,email\n2,b\n")
    config = project.config(source="in", columns=[{"name": "email", "aliases": "mail"}])
    project.run(config)
    assert project.rows() == [(1, "a"), (2, "b")]
    project.write("in/c.csv", "id,email,mail\n3,c,d\n")
    assert "a row has a value for each" in project.fail(config)


def test_a_steps_result_is_cast_exactly_or_not_at_all(project):
    project.write("in.csv", "n\n2\n3\n")
    step = sql_step("SELECT n / 2 AS half FROM source")
    message = project.fail(project.config(transformations=[step], columns=[{"name": "half", "type": "long"}]))
    assert "row 2: column `half` holds '1.5'" in message
    project.run(project.config(transformations=[step], columns=[{"name": "half", "type": "decimal(4,1)"}]))
    assert project.rows() == [(Decimal("1.0"),), (Decimal("1.5"),)]


def test_a_null_fails_the_run_unless_a_check_quarantines_it(project):
    project.write("in.csv", "id,n\n1,5\n2,\n")
    columns = [{"name": "n", "nullable": False}]
    message = project.fail(project.config(columns=columns))
    assert "`n` is not nullable, but is null in 1 of 2 rows" in message
    assert "in.csv, row 2" in message
    project.run(
        project.config(columns=columns, validations=[{"field": "n", "rule": "not_null", "severity": "critical"}])
    )
    assert project.rows() == [(1, 5)]


def test_mistakes_in_a_contract_are_named(project):
    project.write("in.csv", "total\n\n1\n")
    assert "did you mean `total`" in project.fail(project.config(columns=[{"name": "totl", "description": "x"}]))
    column = {"name": "other", "type": "long", "default": 1.5}
    assert "the `default` of `other` is not exactly a long" in project.fail(project.config(columns=[column]))
    assert "listed twice" in project.faults(project.config(columns=[{"name": "a"}, {"name": "b", "aliases": ["A"]}]))


@pytest.mark.parametrize("kind", [*FILES, "postgres"])
def test_descriptions_travel_with_the_data(request, project, kind):
    labels = {"description": "It's gross", "semantic_type": "currency", "classification": "internal", "format": "EUR"}
    target = target_for(request, project, kind, "append")
    target.load({"id": [1], "total": [1.5]}, contract=[{"name": "total", **labels}])
    if kind == "postgres":
        place = target.destination["connection"]
        database = servers.Database("postgresql", place["port"], place["user"], place["database"])
        assert database.sql("SELECT col_description('t'::regclass, 2)") == [("It's gross",)]
    elif kind == "delta":
        fields = json.loads(DeltaTable(project / "out").schema().to_json())["fields"]
        assert fields[1]["metadata"]["comment"] == "It's gross"
    else:
        file = next(project.folder.glob("out.parquet" if kind == "file" else "out/[!_]*.parquet"))
        stored = pq.read_schema(file).field("total").metadata
        assert {key: stored[key.encode()].decode() for key in labels} == labels
