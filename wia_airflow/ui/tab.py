"""The tab of a DAG, or of one of its runs."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from time import monotonic
from typing import Any

from pydantic import BaseModel, Field

from wia_airflow.errors import UserError
from wia_airflow.lineage.catalog import Catalog, Definition, Derivations, Publication
from wia_airflow.lineage.graph import Graph
from wia_airflow.stages.browsing import rows_of
from wia_airflow.stages.quarantine import Label, Quarantine
from wia_airflow.stages.records import Record, Records
from wia_airflow.ui import dags, drawing

RUNS_PLOTTED, PAGE_ROWS, MAX_COLUMNS, SEARCH_SECONDS = 60, 20, 100, 5
_BATCHES_SUMMED = 100


class Selection(BaseModel):
    run_id: str = ""
    pipeline: str = ""
    """For a DAG that runs several."""
    check: str = ""
    text: str = Field("", max_length=200)
    page: int = Field(0, ge=0, le=10**9)


def tab_of(dag: dags.Dag, selection: Selection, visible: dict[str, dags.Dag], with_rows: bool) -> dict[str, Any]:
    catalog = Catalog()
    pipelines = catalog.in_dag(dag.id)
    values = {"dag": dag, "selection": selection.model_dump(), "pipelines": pipelines, "with_rows": with_rows}
    pipeline = next((each for each in pipelines if selection.pipeline in ("", each.pipeline_id)), None)
    if pipeline is None:
        return values | {"pipeline": None}
    history = _history(dag, pipeline, selection.run_id)
    record = dags.as_airflow_saw_it(history[0]) if history else None
    labels = (quarantine := Quarantine(pipeline.pipeline_id)).labels()
    total = sum(label.rows for label in labels)
    if selection.run_id and not (record and record.metadata.get("replay")):
        labels = [label for label in labels if record and label.execution_id == record.execution_id]

    def permitted(dataset_id: str) -> list[Definition]:
        return [each for each in catalog.touching(dataset_id) if visible.keys() & {*each.shown_in}]

    return values | {
        "pipeline": pipeline,
        "record": record,
        "checked": next((each for each in history if each.metadata["checks"]), None),
        "plots": [] if selection.run_id or not history else drawing.plots(history[::-1]),
        "quarantine": _quarantine(quarantine, labels, selection, with_rows) | {"in_all_runs": total},
        "published": catalog.read(Publication, pipeline.pipeline_id),
        "derivations": catalog.read(Derivations, pipeline.pipeline_id),
        "graph": drawing.diagram(Graph(permitted), pipeline, visible.keys()),
    }


def _history(dag: dags.Dag, pipeline: Definition, run_id: str) -> list[Record]:
    """Newest first."""
    records = Records(pipeline.pipeline_id)
    if not run_id:
        return records.latest(RUNS_PLOTTED)
    started = dags.start_of(dag.id, run_id)
    return [each for each in (records.started_at(started) if started else ()) if each.metadata.get("run_id") == run_id]


def _quarantine(quarantine: Quarantine, labels: list[Label], selection: Selection, with_rows: bool) -> dict[str, Any]:
    by_check = sum((Counter(held.by_check) for held in quarantine.held(labels[:_BATCHES_SUMMED])), Counter[str]())
    found: dict[str, Any] = {
        "count": sum(label.rows for label in labels),
        "by_check": by_check,
        "summed_all": len(labels) <= _BATCHES_SUMMED,
        "note": None,
    }
    if labels and not with_rows:
        return found | {"rows": [], "note": "The rows are shown to those who may read this DAG's task logs."}
    skip, deadline = selection.page * PAGE_ROWS, monotonic() + SEARCH_SECONDS

    passed = 0
    while not (selection.check or selection.text) and passed < len(labels) and labels[passed].rows <= skip:
        skip, passed = skip - labels[passed].rows, passed + 1

    def in_time() -> Iterator[Label]:
        for label in labels[passed:]:
            if monotonic() > deadline:
                found["note"] = f"Only the newest rows were searched, for {SEARCH_SECONDS} seconds."
                return
            yield label

    try:
        matching = rows_of(quarantine.held(in_time()), selection.check, selection.text, skip)
        rows = list(islice(matching, PAGE_ROWS + 1))
    except UserError as error:  # The key of a protected pipeline may be out of this server's reach.
        rows, found["note"] = [], f"The rows cannot be shown: {error}"
    return found | {
        "rows": rows[:PAGE_ROWS],
        "first": selection.page * PAGE_ROWS + 1,
        "more": len(rows) > PAGE_ROWS,
        "columns": list(dict.fromkeys(name for row in rows for name in row.values))[:MAX_COLUMNS],
    }
