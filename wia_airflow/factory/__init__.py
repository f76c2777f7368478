"""Turns configs into DAGs. Nothing here imports a data library."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, TaskGroup, get_parsing_context
from airflow.sdk.definitions._internal.contextmanager import DagContext

from wia_airflow.errors import Fault, UserError
from wia_airflow.factory.dags import build_dag
from wia_airflow.factory.stand_in import build_stand_in
from wia_airflow.factory.tasks import add_tasks, form_fields
from wia_airflow.operators.handwritten import timeout_of
from wia_airflow.spec.config import Config
from wia_airflow.spec.loader import Entry, find_configs, load_config, load_files


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """DAGs are many small objects and no garbage, and each collection would search all of Airflow's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def load_dags(namespace: dict[str, Any], folder: str | Path | None = None) -> None:
    """Make a DAG of every config in and below `folder`, by default that of the calling file. Pass `globals()`."""
    file = Path(namespace["__file__"]).absolute()
    root = file.parent / (folder or "")
    wanted = get_parsing_context().dag_id  # A task needs only its own DAG.
    entries = load_files(find_configs(root, mentioning=wanted))
    if wanted and not any(entry.id == wanted for entry in entries):  # Its id may come from `_defaults.yaml`.
        entries = load_files(find_configs(root))
    for entry in entries:
        if wanted in (None, entry.id):
            dag = namespace[f"wia:{entry.id}"] = _dag(entry)
            dag.fileloc = str(file)


def _dag(entry: Entry) -> DAG:
    if entry.config is None:
        return build_stand_in(entry, entry.faults)
    try:
        return build_dag(entry.config, entry)
    except Exception as error:  # If it got out of here, Airflow would deactivate every DAG of the loader.
        return build_stand_in(entry, [Fault(*entry.place, f"Airflow cannot make a DAG of this: {error}")])


def pipeline_group(path: str | Path, group_id: str | None = None) -> TaskGroup:
    """The tasks of one config as a group in the current DAG. A relative path starts from the DAG's file."""
    if (dag := DagContext.get_current()) is None:
        raise UserError("`pipeline_group` needs a DAG\n  call it inside `with DAG(...)` or a `@dag` function")
    configs = load_config(Path(dag.fileloc).parent / path)
    name = configs[0].pipeline.id if len(configs) == 1 else Path(path).stem
    with TaskGroup(group_id or _group_id(name)) as group:
        for config in configs:
            with TaskGroup(_group_id(config.pipeline.id)) if len(configs) > 1 else nullcontext():
                add_tasks(_with_timeout_of(dag, config), dag)
            for key, field in form_fields(config).items():
                if key not in dag.params:
                    dag.params[key] = field
    return group


def _with_timeout_of(dag: DAG, config: Config) -> Config:
    """The timeout counts from the start of the DAG's run, which may have other work to do first."""
    if "timeout_seconds" in config.pipeline.model_fields_set:
        return config
    return config.model_copy(update={"pipeline": config.pipeline.model_copy(update=timeout_of(dag))})


def _group_id(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
