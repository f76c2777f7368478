"""The operators. Each takes its section of the config, or the whole `config` from the factory.

In a hand-written DAG, the operators that are linked to each other make up one pipeline.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wia_airflow.operators.base import PipelineOperator
from wia_airflow.operators.handwritten import linked

if TYPE_CHECKING:
    from airflow.sdk import Context

    from wia_airflow.stages.runner import Task

__all__ = ["ExtractOperator", "LoadOperator", "PipelineOperator", "QualityOperator", "TransformOperator"]


class ExtractOperator(PipelineOperator):
    """Reads one source. Steps know it by `name`."""

    ui_color = "#d6eaf8"
    stage = "extract"

    def __init__(self, *, source: dict[str, Any] | None = None, name: str = "source", **kwargs: Any) -> None:
        super().__init__(sections={"sources": {name: source}}, **kwargs)
        self.source_name: str = name

    def work(self, task: Task, context: Context) -> dict[str, Any]:
        return task.extract(self.source_name)


class _LaterStageOperator(PipelineOperator):
    """Goes on with what our nearest operators upstream have left in XCom."""

    def work(self, task: Task, context: Context) -> dict[str, Any]:
        pulled = [context["ti"].xcom_pull(task_ids=each.task_id) for each in linked(self, upstream=True)]
        ends_run = self.stage == "load" or not linked(self, upstream=False)
        return task.continue_from(pulled if all(pulled) else [], self.stage, ends_run)


class TransformOperator(_LaterStageOperator):
    """Runs steps on what the operators before it have extracted."""

    ui_color = "#fdebd0"
    stage = "transform"

    def __init__(self, *, transformations: list[dict[str, Any]] | None = None, **kwargs: Any) -> None:
        super().__init__(sections={"transformations": transformations}, **kwargs)


class QualityOperator(_LaterStageOperator):
    """Runs checks, and sets aside the rows that go to quarantine."""

    ui_color = "#e8daef"
    stage = "quality"

    def __init__(
        self,
        *,
        quality_checks: list[dict[str, Any]] | None = None,
        validations: list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(sections={"quality_checks": quality_checks, "validations": validations}, **kwargs)


class LoadOperator(_LaterStageOperator):
    """Publishes the rows in one commit."""

    ui_color = "#d5f5e3"

    def __init__(self, *, destination: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(sections={"destination": destination}, **kwargs)
