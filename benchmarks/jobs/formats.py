"""Each format's reader and writer on narrow, wide and nested rows, beside the fastest library call."""

import json
import sys

from benchmarks.harness import Bench

SHARE_OF_ROWS = {
    **dict.fromkeys(("csv", "jsonl", "json", "parquet", "orc"), 20),
    **dict.fromkeys(("avro", "protobuf", "xml"), 250),
    "yaml": 2000,
}


def run(bench: Bench) -> None:
    for name, share in SHARE_OF_ROWS.items():
        timing = bench.once(
            [sys.executable, "-m", "benchmarks.format_calls", name, str(bench.rows // share), str(bench.seed)]
        )
        for shape, found in json.loads(timing.output.splitlines()[-1]).items():
            for action in ("read", "write"):
                ours, bare = found[action]
                job = f"{action.title()} {found['rows']:,} {shape} rows, {name} (the call alone)"
                bench.report(job, timing._replace(seconds=ours), {"library": bare}, "0.67x")
