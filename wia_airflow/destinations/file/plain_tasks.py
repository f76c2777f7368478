"""The pieces of work that one commit of plain files is made of. Each runs here, or on an executor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import inf

import pyarrow as pa

from wia_airflow.batch.commit import ORIGIN
from wia_airflow.batch.constants import repeated
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.staging import FILE_BYTES
from wia_airflow.batch.threads import ahead
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations.file.drafts import Drafts, Naming
from wia_airflow.destinations.file.holdings import Holding
from wia_airflow.destinations.file.partitions import Partitioning
from wia_airflow.destinations.file.scopes import surviving
from wia_airflow.errors import UserError
from wia_airflow.formats import Format
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import read_files
from wia_airflow.spec.partitions import Partition
from wia_airflow.storage import File


@dataclass(frozen=True)
class StoredFile:
    name: str
    file: File
    held: Holding
    columns: Sequence[pa.Field]
    """With the types that the ledger knows."""
    labels: Mapping[pa.Field, str | None] = field(default_factory=dict)
    """The values that its partition's folders give."""

    def batches(self, kind: Format, work: Workspace) -> Iterator[pa.RecordBatch]:
        """Its rows, with their labels and `ORIGIN`."""
        rows = _read(kind, self.file, self.columns, work)
        if self.held.rows not in (None, rows.count):
            raise UserError(f"{self.file.url} was edited since it was written\n  restore it, or run a full refresh")
        origins, start = self.held.labels(rows.count), 0
        for batch in rows.batches():
            for column, value in self.labels.items():
                if column.name not in batch.schema.names:
                    batch = batch.append_column(column.name, repeated(value, len(batch), column.type))
            yield batch.append_column(ORIGIN, origins.slice(start, len(batch)).cast(pa.string()))
            start += len(batch)
        for staged in rows.files if rows.staged else ():
            staged.location.delete()


def partition_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def columns_in(kind: Format, work: Workspace, file: File) -> pa.Schema:
    return _read(kind, file, (), work).columns


def new_files(levels: Sequence[Partition], schema: pa.Schema, drafts: Drafts, names: Naming, rows: Dataset) -> set[str]:
    """Returns the partitions that got rows."""
    partitioning, written = Partitioning(levels, drafts.commit.schema, drafts.work), set[str]()
    for values, batches in partitioning.split(rows) if levels else [((), ahead(rows.batches()))]:
        written.add(partition := partitioning.folder(values))
        drafts.write(partial(names, partition), schema, batches, FILE_BYTES)
    return written - {""}


def rewritten(schema: pa.Schema, always: bool, drafts: Drafts, names: Naming, files: list[StoredFile]) -> list[str]:
    """Write again what stays of each file; unless `always`, only if it loses a row. Returns the names of those."""
    commit, done = drafts.commit, []
    for stored in files:
        batches = partial(stored.batches, drafts.format, drafts.work)
        if always or any(len(surviving(batch, commit)) < len(batch) for batch in batches()):
            rest = (surviving(batch, commit) for batch in batches())
            drafts.write(partial(names, partition_of(stored.name)), schema, rest, FILE_BYTES)
            done.append(stored.name)
    return done


def one_file(drafts: Drafts, names: Naming, stored: StoredFile | None) -> None:
    """What stays of the stored rows, and then the commit's own."""
    commit = drafts.commit
    old = (surviving(batch, commit) for batch in (stored.batches(drafts.format, drafts.work) if stored else ()))
    drafts.write_one(names(""), commit.schema, ahead(chain(old, commit.rows.batches())), inf)


def _read(kind: Format, file: File, columns: Sequence[pa.Field], work: Workspace) -> Dataset:
    types = {column.name: column.type for column in columns if not pa.types.is_null(column.type)}
    return read_files(kind, [file], Reading(types, types, keep_names=True), work).rows
