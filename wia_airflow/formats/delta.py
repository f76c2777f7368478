"""Reads Delta tables, through delta-rs."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError, TableNotFoundError

from wia_airflow.batch.constants import repeated
from wia_airflow.batch.types import canonical, conform, visible
from wia_airflow.batch.workspace import Workspace
from wia_airflow.errors import DataError, TransientError, UserError
from wia_airflow.formats import Format, Part, format_named
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import Landed, land, read_files
from wia_airflow.spec.formats import ReadKeys
from wia_airflow.spec.sql import identifier
from wia_airflow.storage import File, Location

Actions = dict[str, list[dict[str, Any]]]
"""The entries of one commit in the log, by kind: `add`, `remove`, `commitInfo` and others."""
_NEEDS_THE_LOG = {"deletionVectors", "columnMapping", "typeWidening", "variantType"}


def open_table(location: Location) -> DeltaTable | None:
    """The table as it is now; None if there is none."""
    if not (location / "_delta_log").children():
        return None
    try:
        return DeltaTable(location.url, storage_options=location.delta_options())
    except TableNotFoundError:
        return None
    except DeltaError as error:
        if not location.is_local and "object store" in str(error).lower().replace("objectstore", "object store"):
            raise TransientError(f"cannot reach {location}: {error}") from None
        raise DataError(f"{location} is not a Delta table that can be read: {error}") from None


def travel(table: DeltaTable, location: Location, to: int | datetime) -> None:
    """Open an earlier version, or the one that was current at a time."""
    latest = table.version()
    gone = UserError(f"{location} has no version {'as of ' * isinstance(to, datetime)}{to}\n  its latest is {latest}")
    try:
        table.load_as_version(to)
    except DeltaError:
        raise gone from None
    if isinstance(to, datetime):  # For a time before all that it remembers, delta-rs gives the oldest version.
        info = (actions_of(location, table.version()) or {}).get("commitInfo", [{}])[0]
        if datetime.fromtimestamp((info.get("inCommitTimestamp") or info.get("timestamp", 0)) / 1000, UTC) > to:
            raise gone


def columns_of(table: DeltaTable) -> pa.Schema:
    return pa.schema(table.schema().to_arrow())


def actions_of(location: Location, version: int) -> Actions | None:
    """None if the log no longer holds that version."""
    try:
        lines = (location / "_delta_log" / f"{version:020}.json").read().splitlines()
    except FileNotFoundError:
        return None
    actions: Actions = {}
    for line in filter(bytes.strip, lines):
        for kind, action in json.loads(line).items():
            actions.setdefault(kind, []).append(action)
    return actions


def add_actions(table: DeltaTable) -> pa.Table:
    """A row for each current file. `pa.table` would import pandas."""
    return pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()


def data_paths(table: DeltaTable) -> list[str]:
    """The current files, as the log spells them."""
    return list(add_actions(table)["path"].to_pylist())


def data_file(location: Location, path: str) -> File | None:
    """None if it is gone, or lies outside the table's folder."""
    return (location / unquote(path)).stat() if is_inside(path) else None


def is_inside(path: str) -> bool:
    return not (path.startswith(("/", "file:")) or "://" in path)


def files_suffice(table: DeltaTable) -> bool:
    """Whether each data file means just what a Parquet reader finds in it."""
    protocol = table.protocol()
    return protocol.min_reader_version != 2 and _NEEDS_THE_LOG.isdisjoint(protocol.reader_features or ())


def table_batches(table: DeltaTable, names: list[str]) -> Iterator[pa.RecordBatch]:
    # Only its SQL engine reads deletion vectors and mapped columns.
    rows = QueryBuilder().register("t", table).execute(f"SELECT {', '.join(map(identifier, names))} FROM t")
    yield from pa.RecordBatchReader.from_stream(rows)


def read_table(table: DeltaTable, location: Location, reading: Reading, work: Workspace) -> Landed:
    """The rows of the version that `table` has open, without bookkeeping columns."""
    columns = canonical(visible(columns_of(table)))
    if files := plain_files(table, location, columns):
        landed = read_files(parquet(), files, reading, work)
    else:
        rows = partial(_conformed_batches, table, location, columns)
        landed = land([Part([location.url], columns, rows)], reading, work)
    return landed.unnumbered()


def read_added(
    table: DeltaTable, added: Mapping[File, Mapping[str, str | None]], reading: Reading, work: Workspace
) -> Landed:
    """The rows of some data files, each given with its partition values, under the table's present columns."""
    columns = canonical(visible(columns_of(table)))

    def batches() -> Iterator[pa.RecordBatch]:
        for file, values in added.items():
            yield from file_batches(file, values, columns, work)

    return land([Part([table.table_uri], columns, batches)], reading, work).unnumbered()


def file_batches(
    file: File, values: Mapping[str, str | None], columns: pa.Schema, work: Workspace
) -> Iterator[pa.RecordBatch]:
    """These columns of one data file, whose partition has `values`."""
    rows = read_files(parquet(), [file], Reading(keep_names=True), work).rows
    stored, wanted = [name for name in rows.columns.names if name not in values], {*columns.names}
    for batch in rows.batches([name for name in stored if name in wanted] or stored[:1]):
        for name in values.keys() & wanted:
            batch = batch.append_column(name, _partition_column(values[name], len(batch), columns.field(name).type))
        yield conform(batch, columns)


def _partition_column(text: str | None, count: int, kind: pa.DataType) -> pa.Array:
    # Delta writes null as nothing, and a time in UTC with or without saying so.
    bare = pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind
    return repeated(text.removesuffix("Z") if text and bare != kind else text or None, count, bare).cast(kind)


def plain_files(table: DeltaTable, location: Location, columns: pa.Schema) -> list[File]:
    """The data files, if they hold exactly the table's rows and columns, so that they can be read where they lie."""
    if not files_suffice(table) or table.metadata().partition_columns or len(columns) != len(columns_of(table)):
        return []
    found = [data_file(location, path) for path in sorted(data_paths(table))]
    files = [file for file in found if file]
    rows = parquet().in_place(files) if files and len(files) == len(found) else None
    return files if rows and rows.columns.equals(columns) else []


def _conformed_batches(table: DeltaTable, location: Location, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        yield from (conform(batch, columns) for batch in table_batches(table, columns.names))
    except (DeltaError, FileNotFoundError) as error:
        raise DataError(f"cannot read {location}: {error}\n  its files may have been vacuumed or removed") from None


def parquet() -> Format:
    return format_named("parquet", ReadKeys(), Path())
