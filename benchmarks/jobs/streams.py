"""A fifth of the rows from a paged API, and from Kafka as JSON and as Avro. `streams_memory` reads ten times that."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.data import orders
from benchmarks.harness import HERE, Bench, Command

NAMES = {"api": "API records", "json": "Kafka JSON messages", "avro": "Kafka Avro messages"}


@contextmanager
def served(bench: Bench, kind: str, times: int = 1, data: Path | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """The server's address, and sources that read its `orders` and, `times` as many, its `more`."""
    data = data or orders(bench, "fifth.jsonl", bench.rows // 5)
    command = [sys.executable, "-m", "benchmarks.serve_orders", kind, str(data), str(times)]
    options: dict[str, Any] = {"cwd": bench.folder, "env": bench.environment, "text": True}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as server:
        assert server.stdout
        address, registry = server.stdout.readline().split()

        def source(name: str) -> dict[str, Any]:
            if kind == "api":
                return {
                    "type": "api",
                    "url": f"{address}/{name}",
                    "records": "data",
                    "pagination": {"type": "next_url"},
                }
            encoding = {"format": "avro", "schema_registry": {"url": registry}} if kind == "avro" else {}
            return {"type": "stream", "connection": {"bootstrap_servers": address}, "topic": name, **encoding}

        yield address, {name: source(name) for name in ("orders", "more")}


def to_parquet(bench: Bench, source: dict[str, Any]) -> Command:
    return bench.wia("run", bench.config("served", source=source, destination={"type": "file", "path": "out/orders"}))


def run(bench: Bench) -> None:
    count = bench.rows // 5
    for kind, what in NAMES.items():
        with served(bench, kind) as (address, sources):
            loop = [sys.executable, HERE / "peers" / "consumer_loop.py", address, "orders", kind, str(count)]
            peers = {"dlt": bench.peer("dlt_rest", address)} if kind == "api" else {"consumer loop": loop}
            bench.compare(f"{count:,} {what} to Parquet", to_parquet(bench, sources["orders"]), peers, "2x")
