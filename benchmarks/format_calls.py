"""Times one format's reader and writer beside the fastest library call, in one process: FORMAT ROWS SEED."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from benchmarks import bare
from wia_airflow.batch.workspace import Workspace
from wia_airflow.formats import format_named
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import read_files
from wia_airflow.spec.formats import ReadKeys, WriteKeys
from wia_airflow.storage import locate

FIELDS = {
    "number": ("draw(n, {0}, 500000)", "optional int64"),
    "amount": ("draw(n, {0}, 100000) / 100", "optional double"),
    "text": ("format('user{{}}@example.com', draw(n, {0}, 500000))", "optional string"),
    "moment": ("to_timestamp(1767225600 + draw(n, {0}, 30000000))", "google.protobuf.Timestamp"),
    "tags": ("list_transform(range(draw(n, {0}, 5)), lambda i: format('tag{{}}', i))", "repeated string"),
    "place": ("{{'city': format('city{{}}', draw(n, {0}, 900)), 'floor': draw(n, {0}, 9)}}", "Place"),
}
FLAT = ["number", "text", "amount", "number", "text", "number", "text", "amount", "text", "moment"]
SHAPES = {"narrow": FLAT, "wide": FLAT * 20, "nested": ["number", "text", "tags", "place", "place"]}
OURS, THEIRS = "out/ours", "out/theirs"


def make(kinds: list[str], rows: int, seed: int) -> pa.Table:
    duckdb.execute(
        f"CREATE OR REPLACE MACRO draw(n, s, below) AS (hash({seed}, s, n) % below)::BIGINT; SET TimeZone='UTC'"
    )
    columns = ", ".join(f"{FIELDS[kind][0].format(at)} AS c{at}" for at, kind in enumerate(kinds))
    fields = "".join(f"{FIELDS[kind][1]} c{at} = {at + 1};" for at, kind in enumerate(kinds))
    Path("row.proto").write_text(
        'syntax = "proto3"; import "google/protobuf/timestamp.proto";'
        f"message Place {{ string city = 1; int64 floor = 2; }} message Row {{ {fields} }}"
    )
    return duckdb.sql(f"SELECT {columns} FROM range({rows}) AS numbers(n)").to_arrow_table(122_880)


def seconds(call: Any, *arguments: Any) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def measure(name: str, kinds: list[str], rows: int, seed: int) -> dict[str, Any]:
    table = make(kinds, rows * len(FLAT) // max(len(kinds), len(FLAT)), seed)
    keys = {"schema": "row.proto", "options": {"message": "Row"}} if name == "protobuf" else {}
    writer = format_named(name, WriteKeys(format=name, **keys), Path.cwd(), "ours")
    reader = format_named(name, ReadKeys(**keys), Path.cwd())
    if keys:  # Compiling the schema is not part of either side.
        bare.message.cache_clear()
        assert reader.message and writer.message and bare.message()

    def write() -> None:
        with locate(OURS).open_output() as sink:
            writer.write(table.to_reader(), sink)

    def read() -> None:
        with Workspace(locate("out/staging")) as work:
            rows = read_files(reader, [locate(OURS).stat()], Reading(), work).rows
            assert sum(map(len, rows.batches())) == len(table)

    return {
        "rows": len(table),
        "write": [seconds(write), min(seconds(each, table, THEIRS) for each in bare.WRITERS[name])],
        "read": [seconds(read), min(seconds(each, OURS) for each in bare.READERS[name])],
    }


if __name__ == "__main__":
    name, rows, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    measure(name, FLAT, 10, seed)  # Imports are not part of either side.
    shapes = {shape: kinds for shape, kinds in SHAPES.items() if (name, shape) != ("csv", "nested")}
    print(json.dumps({shape: measure(name, kinds, rows, seed) for shape, kinds in shapes.items()}))
