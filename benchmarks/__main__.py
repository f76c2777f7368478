import argparse
import compileall
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from benchmarks import jobs
from benchmarks.harness import Bench

names = [module.name for module in iter_modules(jobs.__path__)]
parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(names)}; default: all")
parser.add_argument("--rows", type=int, default=5_000_000, help="the size of the usual input; others scale with it")
parser.add_argument("--seed", type=int, default=1, help="another seed gives fresh data")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", default="", metavar="PATTERN", help="for `matrix` jobs: only cases that match")
arguments = parser.parse_args()

compileall.compile_dir("wia_airflow", quiet=1)  # As an install does, and as the peers are.
folder = Path(".bench", f"{arguments.rows}_{arguments.seed}").resolve()
folder.mkdir(parents=True, exist_ok=True)
bench = Bench(folder, arguments.rows, arguments.seed, arguments.repeats, arguments.only)
print("| Job | wia | Peak memory | Others (how many times as long) | Target |\n| --- | --- | --- | --- | --- |")
for name in arguments.jobs or names:
    import_module(f"{jobs.__name__}.{name}").run(bench)
