"""An HTTP API. Its pages go to staging as they come, and are typed once all are in."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from wia_airflow import registry
from wia_airflow.batch.run import Run
from wia_airflow.batch.types import arrow_type, visible
from wia_airflow.errors import UserError, suggest
from wia_airflow.formats.arrays import no_rows
from wia_airflow.formats.inference import Reading
from wia_airflow.sources import Extraction, Source
from wia_airflow.sources._reshaping import with_earlier_columns
from wia_airflow.sources.api.increments import Increment
from wia_airflow.sources.api.records import FileReplies, JsonReplies
from wia_airflow.sources.api.requests import Api
from wia_airflow.spec.sources.api import ApiSourceSpec, PerRow

log = logging.getLogger(__name__)


class ApiSource(Source[ApiSourceSpec]):
    def __init__(self, spec: ApiSourceSpec, run: Run) -> None:
        super().__init__(spec, run)
        self._api = Api(spec, run)

    def read(self, reading: Reading, progress: dict[str, Any]) -> Extraction:
        spec, api, pages = self.spec, self._api, 0
        increment = Increment(spec, self.run, progress) if spec.incremental else None
        values = {"watermark": increment.start} if increment else {}
        kept, requests = self._requests(spec.per_row) if spec.per_row else (pa.schema([]), iter([({}, "", None)]))
        collector = JsonReplies if spec.format in ("json", "jsonl") else FileReplies
        with collector(spec, self.run, api.name, kept) as replies:
            for row, which, kept_values in requests:
                for page in api.pages(values | row, which):
                    pages += 1
                    if page.count:
                        replies.add(page, kept_values)
        landed = replies.land(reading)
        batch = increment.take(landed, reading.final) if increment else Extraction(*landed)
        earlier = progress.get("columns", []) if batch.rows.count or progress else list(reading.known)
        rows = with_earlier_columns(batch.rows, earlier, reading, self.run)
        facts = {"pages": pages, "requests": api.http.requests}
        if api.not_found:
            facts["not_found"] = api.not_found
            log.warning(f"{api.name} answered 404 for {api.not_found:,} rows, which were skipped")
        reached = batch.progress and batch.progress | {"columns": visible(rows.columns).names}
        return replace(batch, rows=rows, progress=reached, keys=tuple(spec.primary_key), facts=facts)

    def interrupt(self) -> None:
        self._api.http.interrupt()

    def close(self) -> None:
        self._api.http.close()

    def _requests(self, per_row: PerRow) -> tuple[pa.Schema, Iterator[tuple[dict[str, Any], str, Any]]]:
        """The columns to keep; then for each row its values for templates, its name in messages, and what is kept."""
        spec = per_row.source
        source: Source[Any] = self.run.resource(
            id(spec), lambda: registry.load(spec.implementation, spec.extra)(spec, self.run)
        )
        declared = {column: arrow_type(kind) for column, kind in spec.columns.items()}
        rows = source.read(Reading(declared=declared, keep_names=spec.column_names == "keep"), {}).rows
        for name in per_row.keep.values():
            if rows.count and name not in rows.columns.names:
                raise UserError(f"`per_row.source` has no column `{name}`\n  {suggest(name, rows.columns.names)}")

        def kept(batch: pa.RecordBatch) -> pa.RecordBatch:
            return batch.select(list(per_row.keep.values())).rename_columns(list(per_row.keep))

        def each_row() -> Iterator[tuple[dict[str, Any], str, Any]]:
            number = 0
            for batch in rows.batches():
                columns = kept(batch)
                for at, row in enumerate(batch.to_pylist()):
                    number += 1
                    yield {"row": _Row(row)}, f" for row {number}", columns.slice(at, 1) if per_row.keep else None

        return kept(no_rows(rows.columns)).schema if rows.count else pa.schema([]), each_row()


class _Row:
    """Not a dict, whose methods would hide the columns `items`, `keys` and `values` from a template."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise UserError(f"`per_row.source` has no column `{name}`\n  {suggest(str(name), self._values)}")
        return self._values[name]
