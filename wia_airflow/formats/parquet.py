"""Parquet, through Arrow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from wia_airflow.batch.dataset import Dataset, Span, parquet_batches
from wia_airflow.batch.staging import parquet_writer
from wia_airflow.batch.types import canonical
from wia_airflow.batch.workspace import Workspace
from wia_airflow.formats import Format, Part, int96
from wia_airflow.formats.arrays import map_arrays, no_rows, ordinary
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.typed import not_whole, typed_parts
from wia_airflow.storage import File

_UNUSUAL_ENCODINGS = {"BYTE_STREAM_SPLIT"}


class Parquet(Format):
    name = "parquet"

    @property
    def takes_staged(self) -> bool:
        return self.codec == "snappy"

    def read(self, files: Sequence[File], work: Workspace, reading: Reading) -> list[Part]:
        return typed_parts(files, _columns, _batches)

    def in_place(self, files: Sequence[File]) -> Dataset | None:
        schemas, spans = set(), []
        for file in files:
            with _opened(file) as parquet:
                schemas.add(canonical(parquet.schema_arrow))
                if len(schemas) > 1 or not _is_ordinary(parquet):
                    return None
                spans.append(Span(file.url, parquet.metadata.num_rows))
        count = sum(span.rows for span in spans)
        return Dataset(columns=schemas.pop(), count=count, files=tuple(files), staged=False, spans=tuple(spans))

    def write(self, rows: pa.RecordBatchReader, sink: pa.NativeFile) -> None:
        with parquet_writer(sink, rows.schema, self.codec) as writer:
            for batch in rows:
                writer.write_batch(batch)


@contextmanager
def _opened(file: File, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    with file.location.open_input() as source:
        try:
            yield pq.ParquetFile(
                source,
                coerce_int96_timestamp_unit=int96_unit,
                buffer_size=1 << 20,
                pre_buffer=not file.location.is_local,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as error:
            raise not_whole(file, "Parquet", error) from None


def _int96_columns(parquet: pq.ParquetFile) -> list[str]:
    return [column.path for column in parquet.schema if column.physical_type == "INT96"]


@lru_cache(maxsize=1 << 16)
def _int96_unit(file: File) -> str | None:
    """None if it has no such column."""
    with _opened(file) as micros:
        if not (names := _int96_columns(micros)):
            return None
        with _opened(file, "ns") as nanos:
            return int96.exact_unit(parquet_batches(micros, file, names), parquet_batches(nanos, file, names))


def _columns(file: File) -> pa.Schema:
    with _opened(file, _int96_unit(file) or "us") as parquet:
        return _ordinary_schema(parquet.schema_arrow.remove_metadata())


@lru_cache(maxsize=16)
def _ordinary_schema(schema: pa.Schema) -> pa.Schema:
    return ordinary(no_rows(schema)).schema


def _batches(file: File) -> Iterator[pa.RecordBatch]:
    with _opened(file, _int96_unit(file) or "us") as parquet:
        old = {path.partition(".")[0] for path in _int96_columns(parquet)} if _int96_unit(file) else set()
        for batch in parquet_batches(parquet, file):
            for at, name in enumerate(batch.schema.names):
                if name in old:
                    batch = batch.set_column(at, name, map_arrays(batch.column(at), int96.mended))
            yield ordinary(batch)


def _is_ordinary(parquet: pq.ParquetFile) -> bool:
    """Whether every engine reads it as Arrow does."""
    group = parquet.metadata.row_group(0) if parquet.metadata.num_row_groups else None
    chunks = [group.column(index) for index in range(group.num_columns)] if group else []
    return all(
        chunk.physical_type != "INT96"
        and not _UNUSUAL_ENCODINGS & {*chunk.encodings}
        and "LZ4" not in chunk.compression
        for chunk in chunks
    ) and not any(
        pa.types.is_nested(kind)
        or pa.types.is_float16(kind)
        or pa.types.is_duration(kind)
        or pa.types.is_decimal256(kind)
        or pa.types.is_time32(kind)
        or pa.types.is_fixed_size_binary(kind)
        or isinstance(kind, pa.BaseExtensionType)
        for kind in parquet.schema_arrow.types
    )
