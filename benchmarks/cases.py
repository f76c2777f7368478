"""Every source, format, destination, mode and check as one small pipeline, in four shapes, each with a bare call."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.data import EMAIL, generated, orders_sql
from benchmarks.harness import HERE, Bench, Command
from benchmarks.jobs.streams import served
from tests.support.databases import SQLiteFile
from tests.support.kafka import MockKafka
from tests.support.s3 import minio
from tests.support.servers import mariadb, postgres

FORMATS = dict.fromkeys(("csv", "jsonl", "json", "parquet", "orc", "delta"), 1)
FORMATS |= {"avro": 10, "protobuf": 10, "xml": 10, "yaml": 100}
"""By how much each has fewer rows: some are Python for every value, also in the bare call."""
CHECKS: dict[str, tuple[dict[str, Any], str]] = {
    "not_null": ({"field": "customer_id"}, "count(customer_id)"),
    "unique": ({"field": "order_id"}, "count(DISTINCT order_id)"),
    "range": ({"field": "amount", "min": 0}, "count_if(amount < 0)"),
    "regex": ({"field": "email", "pattern": EMAIL}, f"count_if(regexp_matches(email, '{EMAIL}'))"),
    "format": ({"field": "email", "value": "email"}, f"count_if(regexp_matches(email, '{EMAIL}'))"),
    "accepted_values": ({"field": "status", "values": ["new", "paid"]}, "count_if(status IN ('new', 'paid'))"),
    "references": (
        {"field": "customer_id", "source": "source", "column": "order_id"},
        "count_if(customer_id IN (SELECT order_id FROM source))",
    ),
    "row_count": ({"min": 1}, "count(*)"),
    "freshness": ({"field": "updated_at", "max_age_seconds": 1e10}, "max(updated_at)"),
    "custom": ({"sql": "amount * quantity < 5000"}, "count_if(amount * quantity < 5000)"),
}
WIDE = [
    *[("draw(order_id, {0}, 100000)::INTEGER", "int32")] * 14,
    *[("draw(order_id, {0}, 100000) / 100", "double")] * 5,
    ("'v' || draw(order_id, {0}, 500)", "string"),
]
"""The further columns, in turn, as SQL and in Protobuf. With more text, 1,000 would not fit a database's row."""
DRIVERS = "adbc-driver-manager", "adbc-driver-postgresql", "adbc-driver-sqlite", "connectorx", "importlib-resources"
WORKBOOK = """
import sys, duckdb, openpyxl
rows = duckdb.sql(f"SELECT * REPLACE ((updated_at + INTERVAL 1 SECOND)::VARCHAR AS updated_at) FROM '{sys.argv[1]}'")
sheet = (book := openpyxl.Workbook(True)).create_sheet()
for row in [rows.columns, *rows.fetchall()]:
    sheet.append(row)
book.save(sys.argv[2])
"""


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    def less(self, times: int) -> "Shape":
        return replace(self, rows=max(10, self.rows // times))


@dataclass(frozen=True)
class Case:
    shape: Shape
    sections: dict[str, Any]
    bare: Command
    """It runs after ours, and may work on what that left."""
    first: dict[str, Any] | None = None
    """The source of a run that goes before, and is not timed."""


class Cases(ExitStack):
    """Makes inputs and starts servers as cases need them."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self.bench = bench
        self.out = {"type": "file", "path": str(bench.folder / "out" / "ours")}
        self._feed = self.enter_context(ExitStack())

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        """Each name with a function that makes the case anew."""
        many = self.bench.rows * 2 // 5
        for name, make, argument in self._kinds():
            for shape in (Shape(10, 10), Shape(10, 1000), Shape(many, 10), Shape(many // 100, 1000)):
                if re.search(self.bench.only, f"{name} {shape}"):
                    yield name, lambda make=make, argument=argument, shape=shape: make(argument, shape)

    def fresh(self, make: Callable[[], Case], pipeline_id: str) -> Case:
        """The case with nothing left of earlier ones, ready for the run that is timed."""
        shutil.rmtree(self.bench.folder / "out", ignore_errors=True)
        if (case := make()).first:
            self.run(case.first, case.sections["destination"], pipeline_id)
        return case

    def _kinds(self) -> Iterator[tuple[str, Callable[[Any, Shape], Case], Any]]:
        dialects = ("postgresql", "mysql", "sqlite")
        yield from ((f"from {kind}", self.from_file, kind) for kind in (*FORMATS, "excel", "s3"))
        yield from ((f"from {kind}", self.from_database, kind) for kind in dialects)
        yield from ((f"from {kind}", self.from_server, kind) for kind in ("api", "kafka"))
        yield from ((f"to {kind}", self.to_file, kind) for kind in (*FORMATS, "s3"))
        yield from ((f"to {kind}", self.to_database, kind) for kind in dialects)
        yield "to kafka", self.to_kafka, "json"
        yield from ((f"{mode} files", self.over_files, mode) for mode in ("append", "overwrite_partitions"))
        for mode in ("merge", "scd2"):
            yield from ((f"{mode} {kind}", self.keyed, (mode, kind)) for kind in ("delta", *dialects))
        yield from ((f"check {rule}", self.check, rule) for rule in CHECKS)

    def from_file(self, kind: str, shape: Shape) -> Case:
        shape = shape.less(FORMATS.get(kind, 10 if kind == "excel" else 1))
        if kind == "s3":
            self.s3.client.upload_file(self.rows(shape)["path"], bucket := self.s3.bucket(), "in.parquet")
            kind, path = "parquet", f"s3://{bucket}/in.parquet"
        else:
            path = str(self.file(kind, shape))
        source = {"type": "file", "path": path, "format": kind, **self.proto(kind, shape)}
        return Case(shape, {"source": source, "destination": self.out}, self.bare(kind, path, "parquet", "out/theirs"))

    def from_database(self, dialect: str, shape: Shape) -> Case:
        source, place = self.table(dialect)
        self.run(self.rows(shape), source)
        return Case(
            shape, {"source": source, "destination": self.out}, self.bare("database", place, "parquet", "out/theirs")
        )

    def from_server(self, kind: str, shape: Shape) -> Case:
        self._feed.close()
        shape = shape.less(2)
        server = served(self.bench, "api" if kind == "api" else "json", data=self.file("jsonl", shape))
        address, sources = self._feed.enter_context(server)
        bare = self.bare("api", f"{address}/orders", "parquet", "out/theirs")
        if kind == "kafka":
            bare = [sys.executable, HERE / "peers" / "consumer_loop.py", address, "orders", "json", str(shape.rows)]
        return Case(shape, {"source": sources["orders"], "destination": self.out}, bare)

    def to_file(self, kind: str, shape: Shape) -> Case:
        shape, folder = shape.less(FORMATS.get(kind, 1)), str(self.bench.folder / "out")
        if kind == "s3":
            kind, folder = "parquet", f"s3://{self.s3.bucket()}"
        destination = {**self.out, "path": f"{folder}/ours", "format": kind, **self.proto(kind, shape)}
        if kind in ("csv", "json", "jsonl"):
            destination["compression"] = "none"
        return self.written(shape, destination, kind, f"{folder}/theirs")

    def to_database(self, dialect: str, shape: Shape) -> Case:
        return self.written(shape, self.table(dialect)[0], "database", self.table(dialect)[1])

    def to_kafka(self, kind: str, shape: Shape) -> Case:
        ours, ledger, theirs = (self.kafka.create(uuid4().hex) for _ in range(3))
        destination = {"type": "stream", "connection": {"bootstrap_servers": self.kafka.servers}, "topic": ours}
        return self.written(
            shape.less(2),
            {**destination, "format": kind, "mode": "append", "ledger_topic": ledger},
            "stream",
            f"{self.kafka.servers} {theirs}",
        )

    def over_files(self, mode: str, shape: Shape) -> Case:
        keys, writer = (
            ({"format": "delta"}, "delta") if mode == "append" else ({"partition_by": "country"}, "partitions")
        )
        return replace(
            self.written(shape, {**self.out, "mode": mode, **keys}, writer, "out/theirs"), first=self.rows(shape)
        )

    def keyed(self, what: tuple[str, str], shape: Shape) -> Case:
        """A tenth of the rows change."""
        mode, kind = what
        destination, place = (
            ({**self.out, "format": "delta"}, self.out["path"]) if kind == "delta" else self.table(kind)
        )
        destination |= {"mode": mode, "merge_keys": "order_id", "order_by": "updated_at"}
        writer = f"{'delta' if kind == 'delta' else 'database'} {mode}"
        later = "SELECT * REPLACE ('returned' AS status, updated_at + INTERVAL 99 DAY AS updated_at)"
        query = f"{later} FROM '{self.rows(shape)['path']}' WHERE order_id % 10 = 0"
        changes = str(generated(self.bench, f"changes_{shape}.parquet", query))
        sections = {"source": {"type": "file", "path": changes}, "destination": destination}
        return Case(shape, sections, self.bare("parquet", changes, writer, place), self.rows(shape))

    def check(self, rule: str, shape: Shape) -> Case:
        (keys, aggregate), source = CHECKS[rule], self.rows(shape)
        sql = f"""CREATE VIEW source AS FROM '{source["path"]}'; CREATE TABLE found AS SELECT {aggregate} FROM source;
                  COPY source TO 'out/theirs.parquet'"""
        script = "import duckdb, sys; duckdb.execute(sys.argv[1])"
        sections = {
            "source": source,
            "validations": [{"rule": rule, "severity": "warning", **keys}],
            "destination": self.out,
        }
        return Case(shape, sections, [sys.executable, "-c", script, sql])

    def written(self, shape: Shape, destination: dict[str, Any], writer: str, place: str) -> Case:
        source = self.rows(shape)
        return Case(
            shape, {"source": source, "destination": destination}, self.bare("parquet", source["path"], writer, place)
        )

    def bare(self, *arguments: str) -> Command:
        drivers = f"PYTHONPATH={HERE.parent}{os.pathsep}{self.bench.packages(*DRIVERS)}"
        return ["env", drivers, sys.executable, "-m", "benchmarks.bare", *arguments]

    def rows(self, shape: Shape) -> dict[str, Any]:
        """A source of orders in Parquet, with further numbers and text if the shape is wide."""
        more = "".join(f", {WIDE[at % len(WIDE)][0].format(at)} AS c{at}" for at in range(10, shape.columns))
        plain = "amount::DOUBLE AS amount, updated_at::TIMESTAMPTZ AS updated_at"
        query = f"SELECT * REPLACE ({plain}){more} FROM ({orders_sql(shape.rows)})"
        return {"type": "file", "path": str(generated(self.bench, f"rows_{shape}.parquet", query))}

    def file(self, kind: str, shape: Shape) -> Path:
        source, keys = self.rows(shape), {"format": kind, **self.proto(kind, shape)}
        if kind == "excel":
            write = [sys.executable, "-c", WORKBOOK, source["path"]]
            return self.bench.input(f"rows_{shape}.xlsx", lambda path: subprocess.run([*write, path], check=True))
        name = f"rows_{shape}" + {"protobuf": ".pb", "delta": ""}.get(kind, f".{kind}")
        return self.bench.input(name, lambda path: self.run(source, {"type": "file", "path": str(path), **keys}))

    def proto(self, kind: str, shape: Shape) -> dict[str, str]:
        if kind != "protobuf":
            return {}
        kinds = ["int64"] * 2 + ["string"] * 4 + ["int64", "double", "google.protobuf.Timestamp", "string"]
        kinds += [WIDE[at % len(WIDE)][1] for at in range(10, shape.columns)]
        names = [
            "order_id",
            "customer_id",
            "email",
            "status",
            "country",
            "zip",
            "quantity",
            "amount",
            "updated_at",
            "note",
        ]
        names += [f"c{at}" for at in range(10, shape.columns)]
        fields = "".join(f"optional {kinds[at]} {name} = {at + 1};" for at, name in enumerate(names))
        text = f'syntax = "proto3"; import "google/protobuf/timestamp.proto"; message Row {{ {fields} }}'
        (schema := self.bench.folder / "row.proto").write_text(text)
        return {"schema": str(schema)}

    def table(self, dialect: str) -> tuple[dict[str, Any], str]:
        """A new one: as a config names it, and as a bare call does."""
        name = f"t_{uuid4().hex[:12]}"
        if dialect == "sqlite":
            (path := self.bench.folder / "out" / f"{name}.db").parent.mkdir(exist_ok=True)
            return SQLiteFile(path).end(name), f"sqlite://{path} {name}"
        server = getattr(self, dialect)
        return server.end(name), f"{server.url} {name}"

    def run(self, source: dict[str, Any], destination: dict[str, Any], pipeline_id: str = "input") -> None:
        config = self.bench.config(pipeline_id, source=source, destination=destination)
        self.bench.once(self.bench.wia("run", config), clean=False)

    @cached_property
    def postgresql(self) -> Any:
        return self.enter_context(postgres(fsync="on", max_wal_size="8GB"))

    @cached_property
    def mysql(self) -> Any:
        return self.enter_context(mariadb("--innodb-buffer-pool-size=2G", "--innodb-log-file-size=1G")).fresh()

    @cached_property
    def kafka(self) -> Any:
        return self.enter_context(MockKafka())

    @cached_property
    def s3(self) -> Any:
        server = self.enter_context(minio())
        os.environ.update(server.environment)
        return server
