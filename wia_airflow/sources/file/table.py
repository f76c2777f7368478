"""A Delta table as a source: one version of it, or what the versions since the last run have added."""

import logging
from dataclasses import replace
from typing import Any

from deltalake import DeltaTable

from wia_airflow.batch.commit import Everything
from wia_airflow.batch.run import Run
from wia_airflow.errors import TransientError, UserError
from wia_airflow.formats import delta
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.schemas import described_columns
from wia_airflow.sources import Extraction
from wia_airflow.sources.file import executors
from wia_airflow.spec.formats import DELTA
from wia_airflow.spec.model import parse_moment
from wia_airflow.spec.sources.file import FileSourceSpec
from wia_airflow.spec.windows import in_utc
from wia_airflow.storage import File, Location

log = logging.getLogger(__name__)
Added = dict[File, dict[str, str | None]]


def read_table(
    spec: FileSourceSpec, run: Run, location: Location, reading: Reading, progress: dict[str, Any]
) -> Extraction:
    if (table := delta.open_table(location)) is None:
        raise TransientError(f"there is no Delta table at {location}\n  run the pipeline that fills it first")
    if problem := next(spec.format_problems(DELTA), None):  # Until now, it may have been a folder of files.
        raise UserError(f"{location}: {problem.cause}\n  {problem.fix}")
    if spec.schema_file:
        reading = reading.expecting(described_columns(run.config.folder / spec.schema_file))
    if spec.version is not None:
        delta.travel(table, location, spec.version)
    elif spec.as_of:
        try:
            moment = parse_moment(run.render(spec.as_of))
        except ValueError as error:
            raise UserError(f"`as_of`: {error}\n  write it as 2026-01-31T08:00:00Z") from None
        delta.travel(table, location, in_utc(moment, run.zone))
    facts = {"version": table.version()}
    if not spec.incremental:
        return Extraction(*executors.read_table(table, location, None, reading, run), facts=facts)
    if run.rereads:
        raise UserError(f"{location} is followed by version, not by time\n  run without a window, or a full refresh")
    reached = {"table_id": table.metadata().id, "version": table.version()}
    if progress and (added := _added_since(table, location, progress, run.config.keyed)) is not None:
        return Extraction(*executors.read_table(table, location, added, reading, run), progress=reached, facts=facts)
    batch = Extraction(*executors.read_table(table, location, None, reading, run), progress=reached, facts=facts)
    if not progress or run.config.keyed:
        return batch
    if run.config.destination.adopt and not run.config.destination.allow_history_loss:
        raise UserError(
            f"{location} has changed rows that were loaded, and loading it anew would remove the adopted rows\n"
            "  use `mode: merge`, or set `destination.allow_history_loss: true`"
        )
    log.warning(f"{location} has changed rows that were loaded, or its log is gone: loading all of it anew")
    return replace(batch, replaces=Everything())


def _added_since(table: DeltaTable, location: Location, progress: dict[str, Any], keyed: bool) -> Added | None:
    """The files that bring a destination up to date. None if no files can, so that the whole table must be read."""
    if progress.get("table_id") != table.metadata().id or progress["version"] > table.version():
        return None
    added: dict[str, dict[str, Any]] = {}
    compacted: dict[str, dict[str, Any]] = {}
    rewritten = False
    for version in range(progress["version"] + 1, table.version() + 1):
        if (actions := delta.actions_of(location, version)) is None:
            return None
        rewritten = rewritten or any(removal.get("dataChange", True) for removal in actions.get("remove", ()))
        for add in actions.get("add", ()):
            (added if add.get("dataChange", True) else compacted)[add["path"]] = add
    if rewritten and not keyed:
        return None
    if rewritten:  # A merge may be given unchanged rows again, but none that has been superseded.
        current = set(delta.data_paths(table))
        added = {path: add for path, add in (added | compacted).items() if path in current}
    configuration = table.metadata().configuration
    mapped = configuration.get("delta.columnMapping.mode", "none") != "none"
    files = {delta.data_file(location, path): add for path, add in added.items()}
    if files and (mapped or None in files or any(add.get("deletionVector") for add in added.values())):
        return None
    return {file: add["partitionValues"] for file, add in files.items() if file}
