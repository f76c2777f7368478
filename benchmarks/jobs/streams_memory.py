"""Whether memory stays flat when an API or a topic holds ten times as much."""

from benchmarks.harness import Bench
from benchmarks.jobs.streams import NAMES, served, to_parquet


def run(bench: Bench) -> None:
    for kind, what in NAMES.items():
        with served(bench, kind, times=10) as (_, sources):
            once, tenfold = (bench.once(to_parquet(bench, source)) for source in sources.values())
        bench.report(
            f"{bench.rows * 2:,} {what} to Parquet", tenfold, {}, f"near the {once.megabytes:,.0f} MB of a tenth"
        )
