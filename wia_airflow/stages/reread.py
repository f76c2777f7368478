"""A file, range or partition that is loaded again makes obsolete what was rejected of it before."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from wia_airflow import storage
from wia_airflow.batch.commit import ORIGIN, KeyRange, Origins
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import FILE
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import duck, pieces, shares, spread
from wia_airflow.spec.partitions import Partition
from wia_airflow.spec.sql import identifier, literal


def without_reread(run: Run, rejected: Sequence[Dataset], scope: Origins | KeyRange) -> list[Dataset]:
    """Of each, the rows that lie outside the scope. A row that cannot be placed stays."""
    files = scope
    if isinstance(scope, Origins):
        files = Origins(names=tuple(storage.locate(name, run.config.folder).url for name in scope.names))
    groups = shares(rejected, lambda rows: sum(file.size for file in rows.files))
    done = spread(run, lambda work, some: [_outside(work, rows, scope, files) for rows in some], groups)
    return [rows for some in done for rows in some]


def _outside(work: Workspace, rows: Dataset, scope: Origins | KeyRange, files: Origins | KeyRange) -> Dataset:
    """`files` is the scope as rows without an origin spell it."""
    names = rows.columns.names
    column = scope.column if isinstance(scope, KeyRange) else ORIGIN if ORIGIN in names else FILE
    if column not in names:
        return rows
    cursor, inside = duck.cursor_of(work), _inside(files if column == FILE else scope, rows.columns.field(column).type)

    def stays(batch: pa.RecordBatch) -> pa.Array:
        cursor.register("batch", pa.table([batch[column]], ["x"]))
        return cursor.sql(f"SELECT ({inside}) IS NOT TRUE FROM batch").to_arrow_table()[0].combine_chunks()

    if not any(stays(batch).false_count for batch in rows.batches([column])):
        return rows
    return stage(work, rows.columns, (batch.filter(stays(batch)) for batch in rows.batches()), final=True)


def _inside(scope: Origins | KeyRange, kind: pa.DataType) -> str:
    if isinstance(scope, Origins):
        return f"x IN ({', '.join(map(literal, scope.names))})"
    value = "x"
    if kind == pa.string():  # A row that failed typing holds text.
        value = f"TRY_CAST(x AS {'TIMESTAMPTZ' if isinstance(scope.start, str) else 'DECIMAL(38, 9)'})"
    start, end = (literal(bound) if isinstance(bound, str) else bound for bound in (scope.start, scope.end))
    return f"{value} >= {start} AND {value} < {end}"


def partitions_in(run: Run, rows: Dataset) -> set[str]:
    """Names the destination's partitions that the rows fall into."""
    return set().union(*spread(run, partial(_distinct_partitions, levels_of(run)), pieces(run, rows)))


def _distinct_partitions(entries: list[Partition], work: Workspace, rows: Dataset) -> set[str]:
    return {name for names in partitions_of(entries, work, rows) for name in names.unique().to_pylist()}


def levels_of(run: Run) -> list[Partition]:
    given = getattr(run.config.destination, "partition_by", ())
    return [Partition.model_construct(column=each) if isinstance(each, str) else each for each in given]


def partitions_of(entries: list[Partition], work: Workspace, rows: Dataset) -> Iterator[pa.Array]:
    """Names the partition of each row, batch by batch."""
    from wia_airflow.destinations.file.partitions import Partitioning

    derived = Partitioning([entry for entry in entries if entry.time or entry.buckets], rows.columns, work)
    levels = ", ".join(f"{identifier(name)}::VARCHAR" for entry in entries for name in entry.names)
    cursor = duck.cursor_of(work)
    for batch in filter(len, rows.batches(list(dict.fromkeys(entry.column for entry in entries)))):
        cursor.register("batch", pa.table(derived.with_derived(batch)))
        yield cursor.sql(f"SELECT to_json([{levels}])::VARCHAR FROM batch").to_arrow_table()[0].combine_chunks()
