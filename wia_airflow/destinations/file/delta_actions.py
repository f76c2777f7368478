"""Data files that go into a Delta table without passing through delta-rs.

It would decode and encode staged Parquet again, and hold the files of all partitions in memory at once.
"""

import json
import time
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.transaction import AddAction, RemoveAction

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.staging import FILE_BYTES, parquet_writer
from wia_airflow.batch.types import conform
from wia_airflow.destinations.file.intents import in_threads
from wia_airflow.destinations.file.partitions import Values
from wia_airflow.formats.delta import add_actions, columns_of, data_paths, is_inside
from wia_airflow.formats.delta_files import DataFile
from wia_airflow.storage import File, Location

_PLAIN_FEATURES = {"appendOnly", "invariants", "timestampNtz"}
_INDEXED_COLUMNS = 32
_MAX_BOUND_LENGTH = 64
_EPOCH = datetime(1970, 1, 1)


def is_plain(table: DeltaTable) -> bool:
    """Whether it has no rule, feature or foreign file that only a full Delta writer would respect."""
    protocol = table.protocol()
    known = protocol.min_writer_version in (1, 2, 7) and {*(protocol.writer_features or ())} <= _PLAIN_FEATURES
    free = all(field.nullable and "delta.invariants" not in field.metadata for field in table.schema().fields)
    return known and free and all(map(is_inside, data_paths(table)))


def can_link(table: DeltaTable, rows: Dataset) -> bool:
    return bool(rows.files) and rows.staged and rows.plain_parquet and rows.columns.equals(columns_of(table))


def linked(location: Location, rows: Dataset) -> list[AddAction]:
    def link(file: File) -> AddAction:
        (location / (name := _new_name())).copy_from(file.location)
        with file.location.open_input() as source:
            return _added(name, file.size, {}, pq.read_metadata(source), rows.columns)

    return in_threads(link, rows.files)


def written(
    location: Location, folder: str, values: dict[str, str | None], schema: pa.Schema, rows: Iterator[pa.RecordBatch]
) -> Iterator[AddAction]:
    """Write the files of one partition."""
    for first in rows:
        with (location / (name := folder + _new_name())).open_output() as sink:
            with parquet_writer(sink, schema) as writer:
                for batch in chain([first], rows):
                    writer.write_batch(conform(batch, schema))
                    if sink.tell() >= FILE_BYTES:
                        break
            size = sink.tell()
        yield _added(name, size, values, writer.writer.metadata, schema)


def removed(table: DeltaTable, partitions: Collection[Values]) -> Iterator[RemoveAction]:
    """All files of these partitions."""
    files, names = add_actions(table), table.metadata().partition_columns
    columns = (files[f"partition.{name}"].cast(pa.string()).to_pylist() for name in names if len(files))
    for path, size, *values in zip(files["path"].to_pylist(), files["size_bytes"].to_pylist(), *columns, strict=True):
        if tuple(values) in partitions:
            yield RemoveAction(unquote(path), True, _now(), size, dict(zip(names, values, strict=True)))


def removal(file: DataFile) -> RemoveAction:
    return RemoveAction(unquote(file.path), True, _now(), file.file.size, file.values)


def _new_name() -> str:
    return f"part-{uuid4()}.snappy.parquet"


def _now() -> int:
    return time.time_ns() // 1_000_000


def _added(
    name: str, size: int, values: dict[str, str | None], metadata: pq.FileMetaData, columns: pa.Schema
) -> AddAction:
    return AddAction(name, size, values, _now(), True, json.dumps(_statistics(metadata, columns)))


def _statistics(metadata: pq.FileMetaData, columns: pa.Schema) -> dict[str, Any]:
    """What lets readers skip the file. Any column may be left out."""
    found: dict[str, Any] = {"numRecords": metadata.num_rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    for field, groups in _flat_columns(metadata, columns):
        if all(group and group.has_null_count for group in groups):
            found["nullCount"][field.name] = sum(group.null_count for group in groups)
            if bounds := _bounds(field.type, [group for group in groups if group.num_values]):
                found["minValues"][field.name], found["maxValues"][field.name] = bounds
    return found


def _flat_columns(metadata: pq.FileMetaData, columns: pa.Schema) -> Iterator[tuple[pa.Field, list[Any]]]:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for position, field in enumerate(list(columns)[:_INDEXED_COLUMNS]):
        if pa.types.is_nested(field.type):  # From here on, positions in the file are no longer those in the schema.
            return
        yield field, [group.column(position).statistics for group in groups]


def _bounds(kind: pa.DataType, groups: list[Any]) -> tuple[Any, ...] | None:
    ordered = pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_temporal(kind)
    if not (ordered and groups and all(group.has_min_max for group in groups)):
        return None
    least, greatest = min(group.min_raw for group in groups), max(group.max_raw for group in groups)
    if pa.types.is_integer(kind):
        return least, greatest
    try:
        if pa.types.is_string(kind):
            return (least.decode(), greatest.decode()) if max(len(least), len(greatest)) <= _MAX_BOUND_LENGTH else None
        if pa.types.is_date(kind):
            return tuple((_EPOCH + timedelta(days)).date().isoformat() for days in (least, greatest))
        milliseconds = least // 1000, -(-greatest // 1000)  # Delta keeps no finer unit here.
        moments = (_EPOCH + timedelta(milliseconds=count) for count in milliseconds)
        return tuple(moment.isoformat(timespec="milliseconds") + "Z" * bool(kind.tz) for moment in moments)
    except (OverflowError, UnicodeDecodeError):
        return None
