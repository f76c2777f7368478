"""Upserts into a Delta table, and looks rows up by key."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable

from wia_airflow.batch.commit import DELETED, Merge
from wia_airflow.batch.dataset import Dataset, together
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import canonical, conform
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import apart, duck, has_executors, shares, spread
from wia_airflow.engines.embedded.scans import scan
from wia_airflow.formats.delta import columns_of, table_batches
from wia_airflow.formats.delta_files import DataFile, at_version, data_files
from wia_airflow.spec.sql import identifier
from wia_airflow.storage import Location


def merge_into(table: DeltaTable, rows: pa.RecordBatchReader, merge: Merge, properties: CommitProperties) -> bool:
    """`rows` has the table's columns, any new ones, and maybe `DELETED`. False if nothing changed: then no commit."""
    stored, version = columns_of(table).names, table.version()
    cells = {identifier(name): f"new.{identifier(name)}" for name in rows.schema.names if name != DELETED}
    wins = new_wins(merge, stored)
    merger = table.merge(
        rows,
        same_key(merge.keys),
        source_alias="new",
        target_alias="old",
        merge_schema=any(name not in (*stored, DELETED) for name in rows.schema.names),
        commit_properties=properties,
    )
    deleted = f"coalesce(new.{DELETED}, false)" if DELETED in rows.schema.names else None
    if deleted:
        merger = merger.when_matched_delete(f"{deleted} AND {wins}")
    merger.when_matched_update(cells, wins).when_not_matched_insert(cells, deleted and f"NOT {deleted}").execute()
    return table.version() != version


def merged(old: Dataset, new: Dataset, merge: Merge, work: Workspace) -> Iterator[pa.RecordBatch]:
    """All rows of a table after a merge, for when it has to be written anew anyway. `new` has `DELETED`."""
    cursor = duck.cursor_of(work)
    same = same_key(merge.keys)
    wins = new_wins(merge, old.columns.names)
    with duck.blaming(work, "merging"):
        yield from duck.stream(
            cursor,
            f"""WITH old AS NOT MATERIALIZED ({scan(cursor, old)}), new AS NOT MATERIALIZED ({scan(cursor, new)})
                SELECT old.* FROM old ANTI JOIN new ON {same} AND {wins}
                UNION ALL BY NAME
                SELECT new.* FROM new ANTI JOIN old ON {same} AND NOT coalesce({wins}, false)
                WHERE {DELETED} IS NOT TRUE""",
        )


def rows_with(table: DeltaTable, location: Location, names: list[str], keys: Dataset, run: Run) -> Dataset:
    columns = canonical(pa.schema(map(columns_of(table).field, names)))
    if not has_executors(run):
        return _in_table(columns, keys, run, table)
    if files := data_files(table, location):
        return together(spread(run, partial(_in_files, columns, keys), shares(files, lambda each: each.file.size)))
    return apart(run, lambda work, at: _in_table(columns, keys, work, at_version(location, at)), table.version())


def _in_table(columns: pa.Schema, keys: Dataset, work: Workspace, table: DeltaTable) -> Dataset:
    def rows() -> Iterator[pa.RecordBatch]:
        return (conform(batch, columns) for batch in table_batches(table, columns.names))

    return _matching(columns, rows, keys, work)


def _in_files(columns: pa.Schema, keys: Dataset, work: Workspace, files: list[DataFile]) -> Dataset:
    return _matching(columns, lambda: (batch for file in files for batch in file.batches(columns, work)), keys, work)


def _matching(
    columns: pa.Schema, rows: Callable[[], Iterator[pa.RecordBatch]], keys: Dataset, work: Workspace
) -> Dataset:
    cursor = duck.cursor_of(work)
    cursor.register("old", duck.Rescannable(columns, rows))
    with duck.blaming(work, "looking up the stored rows"):
        query = f"FROM old SEMI JOIN ({scan(cursor, keys)}) AS new ON {same_key(keys.columns.names)}"
        found = duck.stream(cursor, query)
        return stage(work, found.schema, found)


def same_key(keys: Iterable[str]) -> str:
    return " AND ".join(f"old.{key} = new.{key}" for key in map(identifier, keys))


def new_wins(merge: Merge, stored: list[str]) -> str:
    if merge.order is None or merge.order not in stored:
        return "true"
    order = identifier(merge.order)
    return f"(old.{order} IS NULL OR new.{order} >= old.{order})"
