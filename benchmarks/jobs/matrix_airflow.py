"""Each of `benchmarks.cases` once under a real scheduler: the sum of its tasks' durations, as Airflow reports them."""

import shutil

from benchmarks.cases import Cases
from benchmarks.harness import Bench
from demo.local_airflow import LocalAirflow

IDLE = {
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "86400",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "86400",
}
"""The folder is parsed only when that is asked for, so that the tasks have the cores."""


def run(bench: Bench) -> None:
    shutil.rmtree(home := bench.folder / "scheduled", ignore_errors=True)
    (dags := home / "dags").mkdir(parents=True)
    (dags / "wia_dags.py").write_text("from wia_airflow import load_dags\n\nload_dags(globals())\n")
    (dags / "case.json").write_text('{"pipeline": {"id": "first"}}')
    with Cases(bench) as cases:
        settings = IDLE | cases.s3.environment | {"WIA_HOME": bench.environment["WIA_HOME"]}
        with LocalAirflow(home, dags, env=settings) as airflow:
            loader = airflow.dag("first")["file_token"]
            for number, (name, make) in enumerate(cases):
                case = cases.fresh(make, dag_id := f"case_{number}")
                pipeline = {"retry_policy": {"max_retries": 0}}
                bench.config(dag_id, pipeline=pipeline, **case.sections).replace(dags / "case.json")
                airflow.api(f"parseDagFile/{loader}", method="PUT")
                run_id = airflow.trigger(dag_id)
                assert airflow.finished(dag_id)[0]["state"] == "success", f"{name} failed: see {home}/logs"
                seconds = [task["duration"] for task in airflow.tasks(dag_id, run_id).values()]
                print(f"| {name}, {case.shape}, as {len(seconds)} tasks | {sum(seconds):.2f} s | | | |", flush=True)
