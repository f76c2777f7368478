"""What Airflow's side costs: parsing many configs, and running a pipeline as four tasks."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from benchmarks.data import EIGHT_CHECKS, orders
from benchmarks.harness import HERE, Bench, Timing

CONFIGS = 1000
OURS = """\
pipeline: {{id: p{n}, schedule: "0 * * * *", owner: data, tags: [sales]}}
source: {{type: file, path: in_{n}.csv}}
transformations:
  - {{step_id: paid, type: sql, config: {{sql: "SELECT * FROM source WHERE status = 'paid'"}}}}
quality_checks:
  - {{check_id: has_id, column: order_id, check_type: not_null}}
destination: {{type: file, path: out_{n}}}
"""
_TASK = "operator: airflow.providers.standard.operators.bash.BashOperator, bash_command: 'true'"
THEIRS = f"""\
p{{n}}:
  default_args: {{{{owner: data, start_date: 2026-01-01, retries: 3}}}}
  schedule: "0 * * * *"
  tags: [sales]
  tasks:
    - {{{{task_id: extract, {_TASK}}}}}
    - {{{{task_id: transform, {_TASK}, dependencies: [extract]}}}}
    - {{{{task_id: quality, {_TASK}, dependencies: [transform]}}}}
    - {{{{task_id: load, {_TASK}, dependencies: [quality]}}}}
"""
OUR_LOADER = "from wia_airflow import load_dags\nload_dags(globals())\n"
THEIR_LOADER = """\
# An airflow DAG file.
import os, sys
sys.path.append({packages!r})
from dagfactory import load_yaml_dags
load_yaml_dags(globals_dict=globals(), dags_folder=os.path.dirname(__file__))
"""


def reported(timing: Timing) -> Timing:
    """The seconds that the process itself printed last."""
    return timing._replace(seconds=float(timing.output.split()[-1]))


def parsing(bench: Bench) -> None:
    def folder(name: str, loader: str, config: str) -> list[str | Path]:
        def fill(path: Path) -> None:
            path.mkdir()
            (path / "loader.py").write_text(loader)
            for n in range(CONFIGS):
                (path / f"p{n}.yaml").write_text(config.format(n=n))

        return [sys.executable, HERE / "parse_dags.py", bench.input(name, fill), str(CONFIGS)]

    their_loader = THEIR_LOADER.format(packages=str(bench.packages("dag-factory")))
    commands = folder("our_dags", OUR_LOADER, OURS), folder("their_dags", their_loader, THEIRS)
    rounds = [[reported(bench.once(command)) for command in commands] for _ in range(bench.repeats)]
    ours, theirs = (sorted(each)[len(each) // 2] for each in zip(*rounds, strict=True))
    bench.report(f"Parse {CONFIGS:,} four-task configs in a DagBag", ours, {"dag-factory": theirs.seconds}, "2x")


def four_tasks(bench: Bench) -> None:
    config = bench.config(
        "four_tasks",
        source={"type": "file", "path": orders(bench).name},
        transformations=[{"step_id": "placed", "type": "sql", "config": {"sql": "FROM source WHERE status <> 'new'"}}],
        validations=EIGHT_CHECKS,
        destination={"type": "file", "path": "out/orders"},
    )

    def as_tasks() -> Timing:
        command = [sys.executable, HERE / "one_task.py", config]
        started = datetime.now(UTC).isoformat()
        tasks = [
            reported(bench.once([*command, task, started], clean=task == "extract_source"))
            for task in ("extract_source", "transform", "quality", "load")
        ]
        return Timing(sum(task.seconds for task in tasks), max(task.megabytes for task in tasks), "")

    rounds = [(as_tasks(), bench.once(bench.wia("run", config)).seconds) for _ in range(bench.repeats)]
    tasks = sorted(each[0] for each in rounds)[len(rounds) // 2]
    whole = {"wia run": median(each[1] for each in rounds)}
    bench.report(f"Four tasks on {bench.rows:,} CSV rows, Airflow's start aside", tasks, whole, "at least 0.67x")


def run(bench: Bench) -> None:
    parsing(bench)
    four_tasks(bench)
