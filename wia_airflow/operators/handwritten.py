"""Puts the sections that linked operators were given together into one config."""

from __future__ import annotations

from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wia_airflow import storage
from wia_airflow.errors import UserError
from wia_airflow.spec.config import Config
from wia_airflow.spec.document import Place
from wia_airflow.spec.pipeline import MAX_TIMEOUT_SECONDS
from wia_airflow.spec.validation import validate, validate_sections

if TYPE_CHECKING:
    from airflow.sdk import DAG

    from wia_airflow.operators.base import PipelineOperator

_SET_ELSEWHERE = {
    **dict.fromkeys(("name", "tags", "enabled", "catchup", "end_date"), "set it on the DAG"),
    **dict.fromkeys(("owner", "pool", "queue", "executor_config"), "pass it to the operator itself"),
    "retry_policy": "pass `retries` and `retry_delay` to the operator itself",
    "tasks": "remove it: each operator is a task",
}
"""The keys of `pipeline` from which the factory makes a DAG and its tasks."""


def timeout_of(dag: DAG) -> dict[str, int]:
    """The DAG's limit on a run, if it has one, as a key of `pipeline`."""
    seconds = ceil(dag.dagrun_timeout.total_seconds()) if dag.dagrun_timeout else 0
    return {"timeout_seconds": min(seconds, MAX_TIMEOUT_SECONDS)} if seconds else {}


def folder_of(operator: PipelineOperator) -> Path:
    dag = operator.get_dag()
    return Path(dag.fileloc).absolute().parent if dag else Path.cwd()


def checked(operator: PipelineOperator, sections: dict[str, Any]) -> dict[str, Any]:
    """The sections that were given. A fault in them shows when the DAG is parsed."""
    given = {key: value for key, value in sections.items() if value}
    if given.keys() <= {"pipeline"}:
        raise UserError(f"task `{operator.task_id}` has nothing to do\n  pass its section of the config")
    validate_sections(given, folder_of(operator), Place(f"task `{operator.task_id}`", 0, 0))
    for key in given.get("pipeline", ()):
        if fix := _SET_ELSEWHERE.get(key):
            raise UserError(f"task `{operator.task_id}`: `pipeline.{key}` has no effect in a DAG of your own\n  {fix}")
    return given


def linked(operator: PipelineOperator, upstream: bool) -> list[PipelineOperator]:
    """The nearest operators of the same pipeline in one direction. Other tasks may stand in between."""
    if "destination" in operator.sections and not upstream:
        return []
    found: dict[str, Any] = {}
    waiting: list[Any] = [operator]
    seen = set()
    while waiting:
        for task in waiting.pop().get_direct_relatives(upstream):
            if task.task_id in seen:
                continue
            seen.add(task.task_id)
            if not isinstance(getattr(task, "sections", None), dict):
                waiting.append(task)
            elif task.config is operator.config:
                earlier, later = (task, operator) if upstream else (operator, task)
                if "destination" not in earlier.sections and "sources" not in later.sections:
                    found[task.task_id] = task
    return [found[task_id] for task_id in sorted(found)]


def config_around(operator: PipelineOperator) -> Config:
    members: dict[str, PipelineOperator] = {}
    waiting = [operator]
    while waiting:
        if (member := waiting.pop()).task_id not in members:
            members[member.task_id] = member
            waiting += linked(member, upstream=True) + linked(member, upstream=False)
    values: dict[str, Any] = {
        "pipeline": {"id": operator.dag_id, "timezone": operator.dag.timezone.name, **timeout_of(operator.dag)},
        "sources": {},
    }
    for task_id in sorted(members):
        for key, section in members[task_id].sections.items():
            repeated = section.keys() & values[key].keys() if key == "sources" else key != "pipeline" and key in values
            if repeated:
                fix = "give each ExtractOperator its own `name`, and link one operator of each other kind"
                raise UserError(f"task `{task_id}` gives `{key}` that a linked task gives too\n  {fix}")
            values[key] = values[key] | section if key in values else section
    # Without a LoadOperator, the rows stop at the last task.
    values.setdefault("destination", {"type": "file", "path": (storage.home() / "unpublished" / operator.dag_id).url})
    return validate(values, folder_of(operator), Place(f"the tasks {', '.join(sorted(members))}", 0, 0))
