"""The new files of one commit: written, given their metadata, and promised to their places."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Self
from uuid import uuid4

import pyarrow as pa

from wia_airflow.batch.commit import ORIGIN, Commit
from wia_airflow.batch.constants import texts
from wia_airflow.batch.types import conform
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations.file.holdings import UNKNOWN, Holding, one_origin
from wia_airflow.destinations.file.intents import THREADS, Books, in_threads
from wia_airflow.destinations.file.metadata import Provenance, sidecar_name
from wia_airflow.engines import R, T
from wia_airflow.formats import Format
from wia_airflow.storage import File
from wia_airflow.storage.file import link_or_copy, sha256_of

PENDING = "_pending"
Naming = Callable[[str], str]
"""Gives the name for a new file in a partition."""


class Drafts:
    """Checksums, syncs and uploads run on other threads while the next file is encoded."""

    def __init__(self, books: Books, kind: Format, commit: Commit, work: Workspace) -> None:
        self._books, self.format, self.commit, self.work = books, kind, commit, work
        self._provenance = Provenance.of(commit)
        self._origin = commit.origin or UNKNOWN
        self._pool = ThreadPoolExecutor(THREADS)
        self._running: deque[tuple[ExitStack, list[Future[None]]]] = deque()
        self.files: dict[str, Holding] = {}
        self.tickets: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown()
        try:
            while self._running and not failure:
                self._finish_oldest()
        finally:
            for cleanup, _tasks in self._running:
                cleanup.close()

    def withdraw(self) -> None:
        in_threads(lambda name: (self._books.folder / name).withdraw(self.tickets[name]), self.tickets)

    @property
    def can_link(self) -> bool:
        """Whether the commit's staged files are already what is to be published."""
        rows, schema = self.commit.rows, self.commit.schema
        return self.format.takes_staged and rows.plain_parquet and rows.staged and rows.columns.equals(schema)

    def each(self, task: Callable[["Drafts", Naming, T], R], names: Naming, items: Sequence[T]) -> list[R]:
        """Do a task that writes files, once for each item."""
        return [task(self, names, item) for item in items]

    def link(self, name: str, staged: File, held: Holding | None = None) -> None:
        import pyarrow.parquet as pq

        with ExitStack() as cleanup:
            path = self._draft(cleanup)
            link_or_copy(staged.location, path)
            with pa.OSFile(str(path)) as source:
                held = held or Holding((self._origin,), pq.read_metadata(source).num_rows)
            self.work.advance(held.rows or 0)
            self._promise(name, path, held, cleanup.pop_all())

    def write(
        self, names: Callable[[], str], schema: pa.Schema, rows: Iterable[pa.RecordBatch], max_bytes: float
    ) -> None:
        """Encode the rows into as many files as it takes; into none if there are none."""
        batches = filter(len, rows)
        for first in batches:
            self.write_one(names(), schema, chain([first], batches), max_bytes)

    def write_one(self, name: str, schema: pa.Schema, rows: Iterable[pa.RecordBatch], max_bytes: float) -> None:
        labels: list[pa.DictionaryArray] = []

        def until_full(sink: pa.NativeFile) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, rows):
                self.work.advance(len(batch))
                labels.append(self._labels(batch))
                yield conform(batch, schema)
                if sink.tell() >= max_bytes:
                    return

        with ExitStack() as cleanup:
            path = self._draft(cleanup)
            with pa.OSFile(str(path), "wb") as sink:
                self.format.write(pa.RecordBatchReader.from_batches(schema, until_full(sink)), sink)
            self._promise(name, path, Holding.of(labels), cleanup.pop_all())

    def _labels(self, batch: pa.RecordBatch) -> pa.DictionaryArray:
        if ORIGIN not in batch.schema.names:
            return one_origin(self._origin, len(batch))
        origins = batch[ORIGIN].cast(pa.string())
        return (origins.fill_null(texts([self._origin])[0]) if origins.null_count else origins).dictionary_encode()

    def _draft(self, cleanup: ExitStack) -> Path:
        if not self._books.place.is_local:
            return cleanup.enter_context(self.work.scratch_file())
        (folder := Path(self._books.place.url, PENDING)).mkdir(parents=True, exist_ok=True)
        return folder / f"_{uuid4().hex}"

    def _promise(self, name: str, path: Path, held: Holding, cleanup: ExitStack) -> None:
        def data() -> None:
            self.tickets[name] = (self._books.folder / name).promise(path)

        def sidecar() -> None:
            with ExitStack() as own_cleanup:
                draft, beside = self._draft(own_cleanup), sidecar_name(name)
                draft.write_bytes(self._provenance.sidecar(held.rows or 0, sha256_of(path.open("rb"))))
                self.tickets[beside] = (self._books.folder / beside).promise(draft)

        self.files[name] = held
        self._running.append((cleanup, [self._pool.submit(data), self._pool.submit(sidecar)]))
        if len(self._running) > THREADS:
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        cleanup, tasks = self._running.popleft()
        with cleanup:
            for task in tasks:
                task.result()
