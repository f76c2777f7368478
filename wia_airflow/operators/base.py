"""What the operators share: Airflow's context in, one call down, and errors sorted for Airflow's retries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from wia_airflow.errors import CancelledError, UserError
from wia_airflow.operators import alerts, assets, handwritten
from wia_airflow.operators.links import DataLink
from wia_airflow.ui import TAG

if TYPE_CHECKING:
    from airflow.sdk import Context

    from wia_airflow.spec.config import Config, Stage
    from wia_airflow.stages.runner import Task


class PipelineOperator(BaseOperator):
    """Runs a whole `config` in one task. Its subclasses each run one stage."""

    operator_extra_links = (DataLink(),)
    stage: Stage = "load"
    """The last that it runs."""
    source_name: str | None = None
    """The one source that it reads, if not all."""

    def __init__(
        self,
        *,
        config: Config | None = None,
        pipeline: dict[str, Any] | None = None,
        sections: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """`pipeline` is the config's section of that name, for a hand-written DAG. Its `id` defaults to the DAG's."""
        super().__init__(**kwargs)
        self.config = config
        self.sections = {} if config else handwritten.checked(self, {**(sections or {}), "pipeline": pipeline})
        self._task: Task | None = None
        if config is None or config.pipeline.notify:
            self.on_failure_callback = [*self.on_failure_callback, _tell_of_failure]
        if dag := self.get_dag():
            dag.tags.add(TAG)  # Airflow shows the tabs by it.
        if destination := self.sections.get("destination"):
            self.outlets = [*self.outlets, assets.of_section(destination, handwritten.folder_of(self))]

    def work(self, task: Task, context: Context) -> dict[str, Any]:
        return task.everything()

    def execute(self, context: Context, event: object = None) -> dict[str, Any]:
        # Data libraries load here and not with the DAG: they slow the scheduler, and deltalake cannot be forked.
        from wia_airflow.batch.run import Run
        from wia_airflow.operators.lineage import lineage_of
        from wia_airflow.operators.requests import request_of
        from wia_airflow.operators.waiting import late_file
        from wia_airflow.stages.runner import Task

        instance = context["ti"]
        try:
            config = self.whole_config()
            run = Run(config, request_of(context, config))
            extracts = self.source_name or type(self) is PipelineOperator
            if extracts and not run.request.replay and (trigger := late_file(run, self.source_name)):
                self.defer(trigger=trigger, method_name="execute")
            task = self._task = Task(run, self.task_id, will_retry=instance.try_number <= instance.max_tries)
            summary = self._replay(task) if run.request.replay else self.work(task, context)
        except (UserError, CancelledError) as error:
            raise AirflowFailException(str(error)) from error.__cause__
        tally = task.entry.tally
        if config.pipeline.notify and tally.commits and tally.failed and not run.request.replay:
            alerts.tell_of_quarantine(config.pipeline, context, task.record)
        return summary | {"lineage": lineage_of(run, tally)}

    def _replay(self, task: Task) -> dict[str, Any]:
        from wia_airflow.stages.replay import Replay

        if self.stage == "load":
            return task.everything(Replay(task.run.config.pipeline.id))
        self.log.info("This run is a replay, all of which happens in the task that loads")
        return {}

    def on_kill(self) -> None:
        if self._task:
            self._task.run.stop(CancelledError("the task was stopped"))
            self._task.run.break_off_soon()

    def get_openlineage_facets_on_start(self) -> Any:
        return self._openlineage(None)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Also for a failure. Airflow calls this in a fork, so it touches no data."""
        return self._openlineage(self._task.record.model_dump(mode="json") if self._task else None)

    def _openlineage(self, record: dict[str, Any] | None) -> Any:
        from airflow.providers.openlineage.extractors import OperatorLineage

        from wia_airflow.lineage.events import datasets_of

        return OperatorLineage(*datasets_of(self.whole_config(), record, self.stage, self.source_name))

    def whole_config(self) -> Config:
        return self.config or handwritten.config_around(self)


def _tell_of_failure(context: Any) -> None:
    operator: PipelineOperator = context["task"]
    error = context.get("exception") or f"the task `{operator.task_id}` was killed, or its worker was lost"
    record = operator._task.record if operator._task else None
    alerts.tell_of_failure(operator.whole_config().pipeline, context, error, record)
