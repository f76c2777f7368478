"""What the pages ask Airflow: who may see which DAG, and what became of a run."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from wia_airflow.stages.records import Record
from wia_airflow.ui import INVALID_TAG, TAG


class Dag(NamedTuple):
    id: str
    paused: bool
    faults: str | None
    """What is wrong with its config, if it stands in for a broken one."""


def visible_to(user: Any) -> dict[str, Dag]:
    """Those of our DAGs that the user may read."""
    permitted = get_auth_manager().get_authorized_dag_ids(user=user)
    columns = DagModel.dag_id, DagModel.is_paused, DagModel.description, DagModel.tags.any(DagTag.name == INVALID_TAG)
    query = select(*columns).where(DagModel.tags.any(DagTag.name == TAG), ~DagModel.is_stale).order_by(DagModel.dag_id)
    with create_session() as session:
        return {
            dag_id: Dag(dag_id, paused, description if broken else None)
            for dag_id, paused, description, broken in session.execute(query)
            if dag_id in permitted
        }


def may_trigger(user: Any, dag_id: str) -> bool:
    return _may(user, "POST", DagAccessEntity.RUN, dag_id)


def may_see_rows(user: Any, dag_id: str) -> bool:
    """Whoever is kept from a DAG's logs is kept from its data."""
    return _may(user, "GET", DagAccessEntity.TASK_LOGS, dag_id)


def _may(user: Any, method: Literal["GET", "POST"], entity: DagAccessEntity, dag_id: str) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return bool(get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user))


def start_of(dag_id: str, run_id: str) -> datetime | None:
    started: datetime | None = _of_run(DagRun.start_date, dag_id, run_id)
    return started


def as_airflow_saw_it(record: Record) -> Record:
    """A task that was killed could not end its record, but Airflow knows."""
    dag_id, run_id = record.metadata.get("dag_id"), record.metadata.get("run_id")
    if record.status == "running" and dag_id and run_id and _of_run(DagRun.state, dag_id, run_id) == "failed":
        return record.but(status="failed", error_message=record.error_message or "Airflow ended the run; see its logs")
    return record


def _of_run(column: Any, dag_id: str, run_id: str) -> Any:
    with create_session() as session:
        return session.scalar(select(column).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
