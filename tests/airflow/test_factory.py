"""The DAGs that configs become."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pendulum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import sql_step
from wia_airflow.errors import ConfigError, UserError
from wia_airflow.spec.windows import last_complete


@pytest.fixture
def dags(project):
    def load():
        from wia_airflow import load_dags

        namespace = {"__file__": str(project / "wia_dags.py")}
        load_dags(namespace)
        return {dag.dag_id: dag for key, dag in namespace.items() if key != "__file__"}

    return load


def core_timetable(dag):
    from airflow.serialization.encoders import coerce_to_core_timetable

    return coerce_to_core_timetable(dag.timetable)


def test_a_broken_config_hurts_only_itself(project, dags):
    project.config("a")
    project.config("b", pipeline={"schedule": {"assets": ["airflow://reserved"]}})
    project.write("c.yaml", b"pipeline:\n  id: named\n  schedule: '@hourly'\n\towner: x\n")
    project.config("d")
    found = dags()
    assert {name: "invalid-config" in dag.tags for name, dag in found.items()} == {
        "a": False,
        "b": True,
        "named": True,
        "d": False,
    }
    assert "c.yaml:4:1" in found["named"].description
    assert found["named"].timetable.expression == "0 * * * *"


def test_the_pipeline_section_reaches_the_dag_and_its_tasks(project, dags):
    pipeline = {
        "name": "Orders",
        "owner": "data",
        "tags": ["sales"],
        "pool": "db",
        "queue": "slow",
        "executor_config": {"key": 1},
        "timeout_seconds": 90,
        "params": {"least": 3},
        "retry_policy": {"max_retries": 5, "retry_delay_seconds": 7, "backoff_multiplier": 3},
    }
    sections = {"transformations": [sql_step("FROM a, b")], "validations": [{"field": "x", "rule": "unique"}]}
    project.config(pipeline=pipeline, sources={"a": "a.csv", "b": "b.csv"}, **sections)
    dag = dags()["p"]
    assert {task.task_id: task.downstream_task_ids for task in dag.tasks} == {
        "extract_a": {"transform"},
        "extract_b": {"transform"},
        "transform": {"quality"},
        "quality": {"load"},
        "load": set(),
    }
    assert (dag.description, "sales" in dag.tags, dag.dagrun_timeout, dag.params["least"]) == (
        "Orders",
        True,
        timedelta(seconds=90),
        3,
    )
    assert dag.is_paused_upon_creation is False
    load = dag.get_task("load")
    assert (load.owner, load.pool, load.queue, load.executor_config) == ("data", "db", "slow", {"key": 1})
    assert (load.retries, load.retry_delay, load.retry_exponential_backoff) == (5, timedelta(seconds=7), 3)
    assert [asset.uri for asset in load.outlets] == [f"file://{project / 'out.parquet'}"]


def test_stages_with_nothing_to_do_have_no_task_and_single_has_one(project, dags):
    project.config("plain")
    project.config("single", pipeline={"tasks": "single"})
    assert {name: dag.task_ids for name, dag in dags().items()} == {
        "plain": ["extract_source", "load"],
        "single": ["run"],
    }


def test_a_disabled_pipeline_is_never_scheduled_and_a_windowed_one_catches_up(project, dags):
    daily = {"schedule": "@daily", "start_date": "2026-01-01"}
    project.config("off", pipeline=daily | {"enabled": False}, source="{{ ds }}.csv")
    project.config("windowed", pipeline=daily, source="{{ ds }}.csv")
    project.config("snapshot", pipeline=daily)
    found = dags()
    assert {name: (core_timetable(dag).can_be_scheduled, dag.catchup) for name, dag in found.items()} == {
        "off": (False, False),
        "snapshot": (True, False),
        "windowed": (True, True),
    }


def test_the_documentation_shows_the_config_unexpanded(project, dags, monkeypatch):
    monkeypatch.setenv("FOLDER", "hidden")
    project.config(source="${FOLDER}/in.csv")
    assert "${FOLDER}/in.csv" in dags()["p"].doc_md


@pytest.mark.parametrize(("first", "hours"), [("2026-03-28", [24, 23, 24]), ("2026-10-24", [24, 25, 24])])
def test_daily_windows_tile_across_a_change_of_the_clocks(project, dags, first, hours):
    project.config(pipeline={"schedule": "0 0 * * *", "timezone": "Europe/Berlin"})
    timetable, noon = core_timetable(dags()["p"]), pendulum.parse(first).add(hours=12)
    windows = [timetable.infer_manual_data_interval(run_after=noon.add(days=n)) for n in (1, 2, 3)]
    assert [(window.end - window.start).total_seconds() / 3600 for window in windows] == hours
    assert all(earlier.end == later.start for earlier, later in pairwise(windows))


@settings(max_examples=200)
@given(
    st.sampled_from(["0 * * * *", "*/20 * * * *", "30 2 * * *", "0 0 * * *", "0 0 * * 0"]),
    st.sampled_from([datetime(2026, 3, 28, 20, tzinfo=UTC), datetime(2026, 10, 24, 20, tzinfo=UTC)]),
    st.integers(0, 200),
)
def test_wia_finds_the_window_that_airflow_does(cron, eve, steps):
    from airflow.timetables.interval import CronDataIntervalTimetable

    moment = eve + timedelta(minutes=10 * steps + 1)
    theirs = CronDataIntervalTimetable(cron, "Europe/Berlin").infer_manual_data_interval(
        run_after=pendulum.instance(moment)
    )
    assert tuple(last_complete(cron, ZoneInfo("Europe/Berlin"), moment)) == tuple(theirs)


def test_parsing_imports_no_data_library_and_gives_the_same_dag_twice(project):
    project.config(
        pipeline={"schedule": "@daily", "tags": list("abcdef")}, validations=[{"field": "x", "rule": "unique"}]
    )
    script = project.write(
        "parse.py",
        """
        import sys
        from wia_airflow import load_dags
        load_dags(globals())
        heavy = {"duckdb", "pyarrow", "deltalake", "pandas", "sqlglot"} & sys.modules.keys()
        from airflow.serialization.serialized_objects import LazyDeserializedDAG
        print(heavy, LazyDeserializedDAG.from_dag(globals()["wia:p"]).hash)
        """,
    )
    first, second = (subprocess.check_output([sys.executable, script], text=True).splitlines()[-1] for _ in range(2))
    assert first == second
    assert first.startswith("set() ")


def test_an_operator_refuses_a_faulty_section_when_the_dag_is_parsed():
    from wia_airflow.operators import ExtractOperator

    with pytest.raises(ConfigError, match="did you mean `path`"):
        ExtractOperator(task_id="read", source={"type": "file", "pth": "a.csv"})


def test_an_operator_refuses_what_only_the_factory_acts_on():
    from wia_airflow.operators import ExtractOperator

    with pytest.raises(UserError, match="pass `retries`"):
        ExtractOperator(task_id="read", source={"type": "file", "path": "a.csv"}, pipeline={"retry_policy": {}})


def test_a_dag_of_ones_own_lends_its_timeout(project):
    from airflow.sdk import DAG

    from wia_airflow import pipeline_group
    from wia_airflow.operators import ExtractOperator

    with DAG("own", dagrun_timeout=timedelta(hours=5)) as dag:
        ExtractOperator(task_id="read", source={"type": "file", "path": "a.csv"})
        pipeline_group(project.config("plain"))
        pipeline_group(project.config("strict", pipeline={"timeout_seconds": 60}))
    configs = [dag.get_task(name).whole_config() for name in ("read", "plain.load", "strict.load")]
    assert [config.pipeline.timeout_seconds for config in configs] == [18_000, 18_000, 60]
    assert configs[1].folder == project.folder
