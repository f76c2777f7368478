"""A real Airflow runs pipelines on a standalone master with two worker processes."""

import json

import psutil
import pytest

from demo.local_airflow import LocalAirflow, wait_for
from tests.support.project import Project
from tests.support.spark import QUICK_JAVA, cluster, kill_with_children

STEPS = """
    import os, time
    from pathlib import Path

    def held_up(orders):
        "Each task says that it has begun, after a shuffle, and then waits to be let go."
        folder = Path(__file__).parent

        def wait(batches):
            (folder / f"begun_{os.getpid()}").touch()
            while not (folder / "go").exists():
                time.sleep(0.1)
            yield from batches

        return orders.repartition(2, "id").mapInArrow(wait, orders.schema)
"""
ROWS = 10_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("site")
    project = Project(home / "dags")
    project.write("wia_dags.py", "from wia_airflow import load_dags  # airflow DAG\nload_dags(globals())\n")
    project.write("held.py", STEPS)
    project.write(".airflowignore", "held.py\n")
    project.write("in.csv", "id,total\n" + "".join(f"{n},{n % 100 - 1}\n" for n in range(ROWS)))
    java = {f"spark.{role}.extraJavaOptions": QUICK_JAVA for role in ("driver", "executor")}
    project.config(
        "orders",
        pipeline={
            "engine": "spark",
            "tasks": "single",
            "retry_policy": {"max_retries": 0},
            "spark": {"connection": "cluster", "conf": {**java, "spark.locality.wait": 0}},
        },
        transformations=[{"step_id": "held", "type": "spark", "config": {"python_function": "held:held_up"}}],
        validations=[{"field": "total", "rule": "range", "min": 0, "severity": "critical"}],
        destination={"path": "out", "format": "delta"},
    )
    with cluster() as spark:
        connection = {"conn_type": "spark", "host": "127.0.0.1", "port": spark.port, "extra": {"conf": spark.conf}}
        with LocalAirflow(
            home / "airflow", project.folder, env={"AIRFLOW_CONN_CLUSTER": json.dumps(connection)}
        ) as airflow:
            yield project, spark, airflow


def begun(project):
    return [int(file.name.removeprefix("begun_")) for file in project.folder.glob("begun_*")]


def test_a_run_that_is_marked_failed_leaves_no_task_on_the_cluster(site):
    project, spark, airflow = site
    run_id = airflow.trigger("orders")
    wait_for("a task on each worker", lambda: len(begun(project)) == 2)
    airflow.api(f"dags/orders/dagRuns/{run_id}", {"state": "failed"}, "PATCH")
    wait_for("the tasks to end", lambda: not any(map(psutil.pid_exists, begun(project))), 120)
    wait_for("the application to end", lambda: not spark.state()["activeapps"], 120)
    assert not (project / "out").exists()
    for pid in begun(project):
        (project / f"begun_{pid}").unlink()


def test_killing_a_worker_changes_no_result(site):
    project, spark, airflow = site
    run = f"dags/orders/dagRuns/{airflow.trigger('orders')}"
    wait_for("a task on each worker", lambda: len(begun(project)) == 2)
    kill_with_children(spark.workers[0])
    project.write("go", "")
    wait_for("the run's end", lambda: airflow.api(run)["state"] in ("success", "failed"))
    assert airflow.api(run)["state"] == "success"
    assert spark.state()["aliveworkers"] == 1
    assert sorted(project.rows("out")) == [(n, n % 100 - 1) for n in range(ROWS) if n % 100]
    assert not spark.state()["activeapps"]
