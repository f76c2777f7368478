"""Collects the records of an API's pages, and lands them."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from wia_airflow import storage
from wia_airflow.batch import rejects
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import Rejects
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import Stager, stage
from wia_airflow.errors import DataError
from wia_airflow.formats import Spelling, format_named
from wia_airflow.formats.arrays import no_rows
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import MALFORMED, Landed, land, read_files
from wia_airflow.formats.schemas import described_columns
from wia_airflow.sources._payloads import PAYLOAD, Payloads, binary_array, stage_tuples
from wia_airflow.sources._reshaping import batches_of, draft_of, land_again
from wia_airflow.sources.api.pages import Page
from wia_airflow.spec.sources.api import ApiSourceSpec
from wia_airflow.storage import File


class Replies(ExitStack):
    """Takes pages while it is open. `kept` are the columns of the row that a request was made for."""

    def __init__(self, spec: ApiSourceSpec, run: Run, origin: str, kept: pa.Schema) -> None:
        super().__init__()
        self.spec, self.run, self.origin, self.kept = spec, run, origin, kept
        self.flatten = spec.nested == "flatten"
        said = spec.options.decimal, spec.options.date_order
        self.spelling = Spelling(*said, ",") if any(said) else None

    @abstractmethod
    def add(self, page: Page, kept: pa.RecordBatch | None) -> None: ...

    @abstractmethod
    def land(self, reading: Reading) -> Landed: ...


class JsonReplies(Replies):
    def __init__(self, spec: ApiSourceSpec, run: Run, origin: str, kept: pa.Schema) -> None:
        super().__init__(spec, run, origin, kept)
        self._stager = self.enter_context(Stager(run, pa.schema([PAYLOAD, *kept])))

    def add(self, page: Page, kept: pa.RecordBatch | None) -> None:
        columns = _repeated(kept, page.count)
        names = [PAYLOAD.name, *self.kept.names]
        self._stager.write(pa.RecordBatch.from_arrays([binary_array(page.records or []), *columns], names))

    def land(self, reading: Reading) -> Landed:
        run, payloads = self.run, Payloads(self.origin, self._stager.dataset, {name: name for name in self.kept.names})
        if self.spec.schema_file:
            reading = reading.expecting(described_columns(run.config.folder / self.spec.schema_file))
        first = draft_of(reading) if self.flatten else reading
        part = payloads.as_json(first, run, self.spec.options.null_values, self.spelling)
        rows, turned_away = land(
            [part] if part.columns or payloads.staged.count > len(payloads.undecodable) else [], first, run
        )
        if self.flatten and rows.count:
            rows, turned_away = land_again(self.origin, partial(batches_of, rows), reading, run, True, self.spelling)
        return Landed(rows, (*self._undecodable(payloads, reading), *turned_away))

    def _undecodable(self, payloads: Payloads, reading: Reading) -> Iterator[Rejects]:
        if not (reasons := payloads.undecodable):
            return
        if not reading.quarantine:
            cause = f"{self.origin}, row {min(reasons) + 1}: {reasons[min(reasons)]}"
            raise DataError(f"{cause}\n  check `records`, or set `on_bad_row: quarantine`")
        rows = (
            (row[PAYLOAD.name].decode(errors="backslashreplace"), ["parse"], reasons[index], self.origin, index + 1)
            for index, row in payloads.rows_at(sorted(reasons))
        )
        yield Rejects(table="", failed="parsing", rows=stage_tuples(self.run, MALFORMED, rows))


class FileReplies(Replies):
    """CSV and XML pages are read like the files that they are."""

    def __init__(self, spec: ApiSourceSpec, run: Run, origin: str, kept: pa.Schema) -> None:
        super().__init__(spec, run, origin, kept)
        self._files: list[File] = []
        self._places: dict[str, str] = {}
        self._kept: dict[str, Any] = {}

    def add(self, page: Page, kept: pa.RecordBatch | None) -> None:
        (path := self.run.scratch()).write_bytes(page.body)
        self._files += filter(None, [storage.locate(str(path)).stat()])
        self._places[self._files[-1].url], self._kept[self._files[-1].url] = page.place, kept
        self.run.advance(page.count)

    def land(self, reading: Reading) -> Landed:
        spec, run, again = self.spec, self.run, self.flatten or self.kept
        if not self._files:
            return land([], reading, run)
        options = spec.options.model_copy(update={"records": spec.records} if spec.records else {})
        kind = format_named(spec.format, spec.model_copy(update={"options": options}), run.config.folder)
        try:
            rows, turned_away = read_files(kind, self._files, draft_of(reading) if again else reading, run)
        except DataError as error:
            raise DataError(self._by_page(str(error))) from None
        turned_away = tuple(each.but(rows=self._placed(each.rows)) for each in turned_away)
        if again:
            rows, misfits = land_again(
                self.origin, partial(self._with_kept, rows), reading, run, self.flatten, self.spelling
            )
            return Landed(rows, (*turned_away, *misfits))
        spans = tuple(span._replace(origin=self._by_page(span.origin)) for span in rows.spans)
        return Landed(rows.but(spans=spans), turned_away)

    def _with_kept(self, rows: Dataset) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([*rows.columns, *self.kept])
        yield no_rows(schema)
        spans, left = iter(rows.spans), 0
        for batch in rows.batches():
            while len(batch):
                while not left:
                    origin, left, _ = next(spans)
                some, batch = batch[:left], batch[left:]
                left -= len(some)
                extra = _repeated(self._kept[origin], len(some))
                yield pa.RecordBatch.from_arrays([*some.columns, *extra], schema=schema)

    def _placed(self, rows: Dataset) -> Dataset:
        at = rows.columns.get_field_index(rejects.FILE)
        batches = (
            batch.set_column(at, rejects.FILE, pa.array(map(self._places.get, batch[at].to_pylist()), pa.string()))
            for batch in rows.batches()
        )
        return stage(self.run, rows.columns, batches, final=True)

    def _by_page(self, text: str) -> str:
        for url in sorted(self._places, key=len, reverse=True) if text not in self._places else [text]:
            text = text.replace(url, self._places[url])
        return text


def _repeated(row: pa.RecordBatch | None, count: int) -> list[pa.Array]:
    return [] if row is None else [pa.repeat(column[0], count) for column in row.columns]
