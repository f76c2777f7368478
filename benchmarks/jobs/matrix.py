"""Each of `benchmarks.cases` through `wia run`, beside its bare call. The worst come first."""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.cases import Cases
from benchmarks.harness import Bench, Timing


def _measured(bench: Bench) -> Iterator[tuple[str, Timing, float]]:
    with Cases(bench) as cases:
        for name, make in cases:
            ours, bare = [], []
            for _ in range(bench.repeats):
                case = cases.fresh(make, "case")
                ours.append(bench.once(bench.wia("run", bench.config("case", **case.sections)), clean=False))
                bare.append(bench.once(case.bare, clean=False).seconds)
            job, middle = f"{name}, {case.shape}", sorted(ours)[len(ours) // 2]
            print(f"{job}: {middle.seconds:.2f} s, bare {median(bare):.2f} s", file=sys.stderr)
            yield job, middle, median(bare)


def run(bench: Bench) -> None:
    for job, ours, bare in sorted(_measured(bench), key=lambda each: each[2] / each[1].seconds):
        bench.report(job, ours, {"bare call": bare}, "")
