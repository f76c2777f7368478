"""Rows at rest between two stages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from wia_airflow.batch.stored import Schema, Value
from wia_airflow.batch.types import conform
from wia_airflow.errors import StaleError
from wia_airflow.storage import File

BATCH_ROWS = 122_880
BATCH_BYTES = 32 << 20


class Span(NamedTuple):
    """A stretch of a dataset's rows that came from one place."""

    origin: str
    rows: int
    first_row: int | None = 1
    """The number of the first of them there, unless rows were taken out in between."""


class Dataset(Value):
    """An engine-neutral set of files, pinned by version. Their columns match `columns` by position."""

    columns: Schema
    count: int = 0
    files: tuple[File, ...] = ()
    encoding: Literal["parquet", "arrow", "sealed"] = "parquet"
    secrets: tuple[str, ...] = ()
    """For sealed files: the connections that held the keys when they were written."""
    staged: bool = True
    """False for a source's own files, which are read where they lie."""
    spans: tuple[Span, ...] = ()
    """Where the rows came from, in order, while that is known."""

    @property
    def plain_parquet(self) -> bool:
        """Whether any Parquet reader can take the files as they are."""
        return self.encoding == "parquet"

    @property
    def sealed(self) -> bool:
        """Whether the rows may hold protected values, which must not be shown."""
        return self.encoding == "sealed"

    def verify(self) -> None:
        """Make sure that the files are still those that were read and checked."""
        for file in self.files:
            if (now := file.location.stat()) != file:
                raise StaleError(f"{file.url} {'has changed' if now else 'is gone'} since it was extracted")

    def batches(self, names: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows, always in the same order; with `names`, only those columns."""
        names = self.columns.names if names is None else names
        schema = pa.schema([self.columns.field(name) for name in names])
        positions = [self.columns.get_field_index(name) for name in names]
        read = {"parquet": _read_parquet, "arrow": _read_arrow, "sealed": self._read_sealed}[self.encoding]
        for file in self.files:
            for batch in read(file, positions):
                yield conform(batch.rename_columns(names), schema)
        if not self.staged:  # Its owner may have rewritten it under our hands.
            self.verify()

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.columns, self.batches())

    def place_of(self, index: int) -> str:
        """Where the row at `index` came from, for a message."""
        origin, row = self.origin_of(index)
        return origin or "" if row is None else f"{origin}, row {row}"

    def origin_of(self, index: int) -> tuple[str | None, int | None]:
        """The file that the row at `index` came from and its number there, as far as they are known."""
        for origin, rows, first_row in self.spans:
            if index < rows:
                return origin, None if first_row is None else first_row + index
            index -= rows
        return None, None

    def _read_sealed(self, file: File, positions: list[int]) -> Iterator[pa.RecordBatch]:
        from wia_airflow.batch.sealing import read_sealed

        return (batch.select(positions) for batch in read_sealed(file, self.secrets))


def together(parts: Sequence[Dataset]) -> Dataset:
    return parts[0].but(count=sum(part.count for part in parts), files=tuple(f for part in parts for f in part.files))


def _read_arrow(file: File, positions: list[int]) -> Iterator[pa.RecordBatch]:
    # Mapped, so that columns which nobody looks at cost nothing.
    reader = pa.ipc.open_file(pa.memory_map(file.url) if file.location.is_local else file.location.open_input())
    for index in range(reader.num_record_batches):
        yield reader.get_batch(index).select(positions)


def _read_parquet(file: File, positions: list[int]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    with file.location.open_input() as source:
        parquet = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=not file.location.is_local)
        stored = parquet.schema_arrow.names
        names = [stored[position] for position in positions]
        for batch in parquet_batches(parquet, file, names):
            yield batch.select(names)


def parquet_batches(parquet: Any, file: File, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """A remote file is opened with `pre_buffer`, and so fetches all that is asked for at once: a row group, here."""
    rows = _rows_per_batch(parquet.metadata)
    for groups in [None] if file.location.is_local else ([at] for at in range(parquet.num_row_groups)):
        yield from parquet.iter_batches(rows, groups, names)


def _rows_per_batch(metadata: "pa.parquet.FileMetaData") -> int:
    """How many rows of a Parquet file make a batch of a bounded size."""
    if not metadata.num_row_groups:
        return BATCH_ROWS
    group = metadata.row_group(0)
    width = max(group.total_byte_size // max(group.num_rows, 1), 8 * metadata.num_columns, 1)
    return int(min(BATCH_ROWS, BATCH_BYTES // width + 1))


def bundles(
    batches: Iterable[pa.RecordBatch], max_rows: int = BATCH_ROWS, max_bytes: int = BATCH_BYTES
) -> Iterator[list[pa.RecordBatch]]:
    """Consecutive batches, gathered until they are worth working on."""
    bundle: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        bundle.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= max_rows or size >= max_bytes:
            yield bundle
            bundle, rows, size = [], 0, 0
    if bundle:
        yield bundle


def gathered(batches: Iterable[pa.RecordBatch], rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    """Small batches joined, since work on one has a fixed cost."""
    return (pa.concat_batches(bundle) if bundle[1:] else bundle[0] for bundle in bundles(batches, rows))
