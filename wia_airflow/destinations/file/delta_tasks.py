"""The pieces of work that one write of a Delta table is made of. Each can run on a thread or on an executor."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
from deltalake.transaction import AddAction

from wia_airflow.batch.commit import ORIGIN, KeyRange
from wia_airflow.batch.constants import repeated
from wia_airflow.batch.dataset import BATCH_ROWS, Dataset, gathered
from wia_airflow.batch.staging import stage
from wia_airflow.batch.threads import ahead
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations.file import delta_actions, scopes
from wia_airflow.destinations.file.delta_write import Batches, TableWrite
from wia_airflow.destinations.file.partitions import Values
from wia_airflow.formats.delta_files import DataFile

FILE, ROW = "_wia_data_file", "_wia_data_row"
Numbered = tuple[int, DataFile]
Rewritten = tuple[list[DataFile], list[AddAction]]


def new_files(write: TableWrite, rows: Dataset) -> list[AddAction]:
    pieces = write.partitioning.split(rows) if write.partitions else [((), ahead(rows.batches()))]
    return [action for values, batches in pieces for action in _written(write, values, write.marked(batches))]


def keys(columns: pa.Schema, final: bool, write: TableWrite, files: list[Numbered]) -> Dataset:
    """These columns of each stored row, and its place."""

    def placed() -> Batches:
        for number, file in files:
            for start, batch in _positioned(file, columns, write.run):
                numbered = batch.append_column(FILE, repeated(str(number), len(batch), pa.int64()))
                yield numbered.append_column(ROW, pa.arange(start, start + len(batch)))

    return stage(write.run, pa.schema([*columns, (FILE, pa.int64()), (ROW, pa.int64())]), placed(), final)


def without_rows(places: Dataset, write: TableWrite, files: list[Numbered]) -> Rewritten:
    numbers, found = {file.path: number for number, file in files}, defaultdict(list)
    for batch in places.batches():
        in_file, rows = np.from_dlpack(batch[FILE]), np.from_dlpack(batch[ROW])
        for number in np.intersect1d(in_file, list(numbers.values())):
            found[number].append(rows[in_file == number])

    def rest(file: DataFile) -> Batches:
        gone = np.sort(np.concatenate(found[numbers[file.path]]))
        for start, batch in _positioned(file, write.schema, write.run):
            stays = np.ones(len(batch), bool)
            stays[gone[slice(*np.searchsorted(gone, [start, start + len(batch)]))] - start] = False
            bits = pa.py_buffer(np.packbits(stays, bitorder="little"))
            yield batch if stays.all() else batch.filter(pa.Array.from_buffers(pa.bool_(), len(batch), [None, bits]))

    return _rewritten(write, [file for _, file in files], rest)


def without_scope(write: TableWrite, files: list[Numbered]) -> Rewritten:
    commit, scope = write.commit, write.commit.replaces
    deciding = pa.schema([write.schema.field(scope.column if isinstance(scope, KeyRange) else ORIGIN)])
    touched = [
        file
        for _, file in files
        if any(len(scopes.surviving(batch, commit)) < len(batch) for batch in file.batches(deciding, write.run))
    ]
    return _rewritten(
        write, touched, lambda file: (scopes.surviving(each, commit) for each in file.batches(write.schema, write.run))
    )


def _rewritten(write: TableWrite, files: list[DataFile], rest: Callable[[DataFile], Batches]) -> Rewritten:
    added: list[AddAction] = []
    for values, some in groupby(files, lambda file: tuple(file.values[name] for name in write.partitions)):
        added += _written(write, values, ahead(batch for file in some for batch in rest(file)))
    return files, added


def _written(write: TableWrite, values: Values, rows: Batches) -> Iterator[AddAction]:
    schema = pa.schema(field for field in write.schema if field.name not in write.partitions)
    named = dict(zip(write.partitions, values, strict=True))
    return delta_actions.written(
        write.location, write.partitioning.folder(values), named, schema, gathered(rows, BATCH_ROWS // 2)
    )


def _positioned(file: DataFile, columns: pa.Schema, work: Workspace) -> Iterator[tuple[int, pa.RecordBatch]]:
    start = 0
    for batch in file.batches(columns, work):
        work.checkpoint()
        yield start, batch
        start += len(batch)
