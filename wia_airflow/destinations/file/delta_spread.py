"""A write of a Delta table whose files are made by Spark's executors, and committed from here in one transaction."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import DeltaError

from wia_airflow.batch.commit import DELETED, Commit
from wia_airflow.batch.dataset import Dataset, together
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations.file.delta_filewise import FilewiseWrite
from wia_airflow.destinations.file.delta_merge import new_wins, same_key
from wia_airflow.destinations.file.delta_write import TableWrite
from wia_airflow.destinations.file.partitions import Values
from wia_airflow.engines import engine_of, pieces
from wia_airflow.engines.spark import delta_of
from wia_airflow.formats.delta_files import at_version
from wia_airflow.spec.destinations.file import FileDestinationSpec
from wia_airflow.storage import Location

T = TypeVar("T")
R = TypeVar("R")


class SpreadWrite(FilewiseWrite):
    def __init__(
        self,
        table: DeltaTable | None,
        location: Location,
        commit: Commit,
        before: Ledger,
        spec: FileDestinationSpec,
        run: Run,
    ) -> None:
        super().__init__(table, location, commit, before, spec, run)
        self._engine, self._delta, self._version = engine_of(run), delta_of(run), table.version() if table else 0
        self._there = partial(_carry_out, self._version, (location, commit, before, spec))

    def _each(self, task: Callable[[TableWrite, T], R], items: Sequence[T]) -> list[R]:
        return self._engine.spread(partial(self._there, task), items)

    @cached_property
    def written_partitions(self) -> list[Values]:
        found = self._each(_partitions, pieces(self.run, self.commit.rows)) if self.partitioning.names else []
        return list(dict.fromkeys(values for some in found for values in some))

    def _commit_otherwise(self, table: DeltaTable, properties: CommitProperties) -> None:
        (transaction,) = ((each.app_id, each.version) for each in properties.app_transactions or ())
        if self.unchanged and self.commit.rows.count and self._delta.can_commit:
            self._commit_through_spark(transaction)
        elif complaint := self._each(partial(_commit_all, self._version, properties.custom_metadata), [transaction])[0]:
            raise DeltaError(complaint)
        table.update_incremental()
        if table.transaction_version(transaction[0]) != transaction[1]:  # Spark skips a commit that comes too late.
            raise DeltaError("the commit is not in the table's log")

    def _commit_through_spark(self, transaction: tuple[str, int]) -> None:
        """For a table with rules or features that only a full Delta writer respects."""
        merge = self.commit.merge if not self.everything else None
        schema = self.schema
        if merge and DELETED in self.commit.rows.columns.names:
            schema = schema.append(pa.field(DELETED, pa.bool_()))
        rows = together(self._each(partial(_conformed, schema), pieces(self.run, self.commit.rows)))
        if merge:
            self._delta.merge(
                self.location, rows, same_key(merge.keys), new_wins(merge, list(self.stored)), transaction
            )
        else:
            replaced = self.everything or self._replaced(self.written_partitions) or False
            self._delta.write(self.location, rows, replaced, transaction)


def _carry_out(
    version: int,
    write: tuple[Location, Commit, Ledger, FileDestinationSpec],
    task: Callable[[TableWrite, Any], Any],
    work: Workspace,
    item: Any,
) -> Any:
    """One task, on an executor."""
    return task(TableWrite(at_version(write[0], version), *write, work), item)


def _partitions(write: TableWrite, rows: Dataset) -> list[Values]:
    return write.partitioning.distinct(rows)


def _conformed(schema: pa.Schema, write: TableWrite, rows: Dataset) -> Dataset:
    return stage(write.run, schema, write.new_rows(schema, rows), final=True)


def _commit_all(version: int, metadata: Any, write: TableWrite, transaction: tuple[str, int]) -> str | None:
    try:
        write.commit_to(at_version(write.location, version), CommitProperties(metadata, 0, [Transaction(*transaction)]))
    except Exception as error:
        if write.failure or not isinstance(error, DeltaError | OSError):
            raise write.failure or error from None
        return str(error)
    return None
