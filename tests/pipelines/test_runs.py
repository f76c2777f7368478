"""Steps, windows and the record of a run, through `wia`."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from demo.local_airflow import wait_for
from tests.support.project import day, sql_step

REPOSITORY = Path(__file__).parents[2]
ENDLESS = sql_step("SELECT max(hash(a.range, b.range)) AS n FROM range(1000000000) a, range(1000000000) b, source")


@pytest.fixture
def rows(project):
    project.write("in.csv", "id,at\n1,2026-01-01T00:00:00Z\n2,2026-01-01T00:59:59Z\n3,2026-01-01T01:00:00Z\n")


def test_the_record_has_every_field_of_the_standard(project, rows):
    record = project.run(project.config(transformations=[sql_step("FROM source WHERE id > 1;")]))
    assert project.wia("runs", project / "p.json", "--json").json == [record]
    assert record.pop("start_time") < record.pop("end_time")
    assert record.pop("duration_seconds") > 0
    assert len(record.pop("execution_id")) == 36
    assert record.pop("metadata")["destination"] == f"file://{project / 'out.parquet'}"
    assert record == {
        "pipeline_id": "p",
        "status": "completed",
        "trigger_type": "manual",
        "records_extracted": 3,
        "records_transformed": 2,
        "records_loaded": 2,
        "records_failed": 0,
        "error_message": None,
    }
    assert not any((project / "home/staging/p").iterdir())


def test_sql_reads_its_window_and_parameters_as_values(project, rows):
    step = sql_step("""SELECT id, :label AS label, ':label' AS plain FROM source
                       WHERE "at" >= :window_start AND "at" < :window_end AND id >= :least""")
    config = project.config(pipeline={"params": {"label": "", "least": 0}}, transformations=[step])
    project.run(config, "--start", "2026-01-01T00:00Z", "--end", "2026-01-01T01:00Z", "--param", "label='); --")
    assert project.rows() == [(1, "'); --", ":label"), (2, "'); --", ":label")]


def test_sql_and_templates_run_in_the_pipelines_zone(project):
    project.write("in_2026-01-02.csv", "t\n2026-01-01T20:00:00Z\n")
    step = sql_step("SELECT t::DATE::VARCHAR AS day FROM source")
    config = project.config(pipeline={"timezone": "Asia/Tokyo"}, source="in_{{ ds }}.csv", transformations=[step])
    assert project.run(config, *day(2))["metadata"]["window"]["start"] == "2026-01-01T15:00:00Z"
    assert project.rows() == [("2026-01-02",)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("--start", "2026-01-01"), "needs both"),
        (("--start", "2026-01-01", "--end", "2026-01-01"), "is empty"),
        (("--start", "2026-01-01", "--end", "2026-01-08"), "would read only the first"),
        (("--param", "regoin=x"), "did you mean `region`?"),
    ],
)
def test_a_bad_request_is_a_fault_of_usage(project, arguments, expected):
    pipeline = {"schedule": "@daily", "start_date": "2026-01-01", "params": {"region": "eu"}}
    result = project.wia("run", project.config(pipeline=pipeline, source="in_{{ ds }}.csv"), *arguments)
    assert (result.status, expected in result.err) == (2, True)


def test_a_parameter_cannot_steer_a_path_out_of_its_folder(project):
    config = project.config(pipeline={"params": {"name": "a"}}, source="data/{{ params.name }}.csv")
    assert "give a plain name" in project.fail(config, "--param", "name=../in")


def test_python_steps_get_their_dependencies_in_order(project):
    project.write("a.csv", "n\n1\n")
    project.write("b.csv", "n\n10\n")
    project.write("arithmetic.py", "def minus(x, y):\n    return (x.to_pandas() - y.to_pandas()).query('n > 0')\n")
    step = {
        "step_id": "d",
        "type": "python",
        "config": {"python_function": "arithmetic:minus", "dependencies": ["b", "a"]},
    }
    project.run(project.config(sources={"a": "a.csv", "b": "b.csv"}, transformations=[step, sql_step("FROM d")]))
    assert project.table().to_pydict() == {"n": [9]}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [("SELECT idd FROM source", "step `step`: Binder Error"), ("SELECT id, id FROM source", "two columns called `id`")],
)
def test_a_faulty_step_is_named(project, rows, sql, expected):
    assert expected in project.fail(project.config(transformations=[sql_step(sql)]))


def test_a_missing_source_and_a_foreign_destination_fail(project):
    assert "no file matches" in project.fail(project.config())
    project.write("in.csv", "id\n1\n")
    project.write("out.csv", "mine\n1\n")
    assert "adopt: true" in project.fail(project.config(destination="out.csv"))
    assert (project / "out.csv").read_text() == "mine\n1\n"


def test_a_dry_run_counts_and_keeps_nothing(project, rows):
    config = project.config(validations=[{"field": "id", "rule": "range", "max": 2, "severity": "critical"}])
    record = project.run(config, "--dry-run")
    assert (record["records_transformed"], record["records_loaded"], record["records_failed"]) == (3, 0, 1)
    assert {file.name for file in project.folder.rglob("*") if file.is_file()} == {"in.csv", "p.json"}


def test_a_run_past_its_timeout_stops_and_publishes_nothing(project, rows):
    assert "more than 1 seconds" in project.fail(
        project.config(pipeline={"timeout_seconds": 1}, transformations=[ENDLESS])
    )
    assert not (project / "out.parquet").exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "failed")])
def test_a_stopped_run_has_a_true_record_and_its_staging_goes(project, rows, number, status):
    process = project.start("run", project.config(transformations=[ENDLESS]))
    wait_for("the extraction", lambda: process.stderr.readline().startswith("Extracted"))
    process.send_signal(number)
    process.communicate()
    assert [record["status"] for record in project.wia("runs", "--json").json] == [status]
    project.run(project.config())
    assert not any((project / "home/staging/p").iterdir())


def test_a_small_run_imports_neither_airflow_nor_pandas(project, rows):
    config = project.config(validations=[{"field": "id", "rule": "range", "max": 2, "severity": "critical"}])
    heavy = "{'airflow', 'pandas', 'sqlglot'} & sys.modules.keys()"
    script = f"import sys; from wia_airflow.cli import main; print(main(['run', '{config}']), {heavy})"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0 set()\n"


def test_every_config_of_a_starter_project_runs_alone(project):
    assert project.wia("init", project / "new").status == 0
    loaded = [project.run(config)["records_loaded"] for config in sorted((project / "new/dags").glob("*.yaml"))]
    assert loaded == [5, 3]
    assert project.wia("init", project / "new").status == 2


def test_the_examples_are_valid_and_give_their_results(project):
    for name in ("dags", "include"):
        shutil.copytree(REPOSITORY / name, project / name, ignore=shutil.ignore_patterns("output"))
    assert project.wia("validate", project / "dags").status == 0
    for name in ("store_customers_clean", "airpods_after_iphone", "airpods_and_iphone_only"):
        project.run(project / f"dags/airpods/{name}.yaml")
    assert sorted(row[0] for row in project.rows("include/output/airpods_after_iphone.csv")) == [1, 4]
    assert sorted(row[0] for row in project.rows("home/warehouse/airpods_and_iphone_only")) == [1, 2]
    assert project.run(project / "dags/shop/shop_returns_clean.yaml")["records_failed"] == 3


def test_a_full_refresh_keeps_appended_snapshots_unless_it_may_lose_them(project):
    project.write("in.csv", "id\n1\n")
    to = {"path": "out", "mode": "append"}
    for _ in range(2):
        project.run(project.config(destination=to))
    assert "allow_history_loss" in project.fail(project.config(destination=to), "--full-refresh")
    assert project.rows("out") == [(1,), (1,)]
    project.run(project.config(destination=to | {"allow_history_loss": True}), "--full-refresh")
    assert project.rows("out") == [(1,)]


def test_validate_points_out_a_step_that_nothing_reads(project):
    steps = [sql_step("FROM source WHERE id > 1", "few"), sql_step("SELECT id FROM source")]
    result = project.wia("validate", project.config(transformations=steps))
    assert result.status == 0
    assert "nothing reads the step `few`" in result.err
