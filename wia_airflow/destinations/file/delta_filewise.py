"""A write of a Delta table file by file, so that its memory depends on neither the table nor its partitions."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable

from wia_airflow.batch.commit import ORIGIN, KeyRange, Merge, Partitions
from wia_airflow.batch.dataset import Dataset, together
from wia_airflow.batch.run import Run
from wia_airflow.batch.threads import in_parallel
from wia_airflow.destinations.file import delta_actions, delta_tasks, scopes
from wia_airflow.destinations.file.delta_merge import new_wins, same_key
from wia_airflow.destinations.file.delta_tasks import FILE, ROW, Numbered, Rewritten
from wia_airflow.destinations.file.delta_write import TableWrite
from wia_airflow.engines import engine_of, has_executors, pieces, shares
from wia_airflow.errors import DataError
from wia_airflow.formats.delta_files import Bounds, data_files
from wia_airflow.spec.sql import identifier

T = TypeVar("T")
R = TypeVar("R")


class FilewiseWrite(TableWrite):
    run: Run

    def commit_to(self, table: DeltaTable, properties: CommitProperties) -> None:
        if not (self.unchanged and self.partitioning.names == self.partitions and delta_actions.is_plain(table)):
            self._commit_otherwise(table, properties)
            return
        rows, actions = self.commit.rows, list[Any]()
        if self.everything:
            pass
        elif self.commit.merge and rows.count:
            rows, actions = self._merged(table, self.commit.merge)
        elif isinstance(self.commit.replaces, Partitions):  # A file lies in one partition, and goes or stays whole.
            actions += delta_actions.removed(table, set(self.written_partitions))
        elif bounds := self._replaced_bounds():
            actions += self._rewritten(delta_tasks.without_scope, self._stored(table, bounds))
        if (
            delta_actions.can_link(table, rows)
            and not self.partitions
            and not isinstance(self.commit.replaces, KeyRange)
        ):
            actions += delta_actions.linked(self.location, rows)
        else:
            actions += chain.from_iterable(self._each(delta_tasks.new_files, pieces(self.run, rows)))
        self.run.checkpoint()
        mode = "overwrite" if self.everything else "append"
        table.create_write_transaction(actions, mode, table.schema(), self.partitions, commit_properties=properties)
        table.update_incremental()

    def _commit_otherwise(self, table: DeltaTable, properties: CommitProperties) -> None:
        super().commit_to(table, properties)

    def _each(self, task: Callable[[TableWrite, T], R], items: Sequence[T]) -> list[R]:
        return list(in_parallel(partial(task, self), items, alone=0))

    def _stored(self, table: DeltaTable, bounds: Bounds | None) -> list[Numbered]:
        if (files := data_files(table, self.location, bounds)) is None:
            raise DataError(f"a data file of {self.location} is gone\n  restore it, or run a full refresh")
        return list(enumerate(files))

    def _replaced_bounds(self) -> Bounds | None:
        """Where the stored rows that go may lie. None if there can be none."""
        if keys := self.replaced_range:
            return Bounds(keys.column, *scopes.bounds(keys, self.stored[keys.column]))
        return Bounds(ORIGIN, min(origins), max(origins)) if (origins := self.replaced_origins) else None

    def _merged(self, table: DeltaTable, merge: Merge) -> tuple[Dataset, list[Any]]:
        """The rows to add, and the actions that take away the stored rows which give way to them."""
        engine, rows, first = engine_of(self.run), self.commit.rows, merge.keys[0]
        old, new, bounds = "_wia_old AS old", "_wia_incoming AS new", None
        engine.attach("_wia_incoming", rows)
        if pa.types.is_integer(self.stored[first]) or self.stored[first] == pa.string():
            ends = (engine.value(f"SELECT {end}({identifier(first)}) FROM {new}") for end in ("min", "max"))
            bounds = Bounds(first, *ends)
        if not (stored := self._stored(table, bounds)):
            return rows, []
        columns = pa.schema(map(self.schema.field, dict.fromkeys(filter(None, [*merge.keys, merge.order]))))
        keys = self._each(partial(delta_tasks.keys, columns, has_executors(self.run)), _shares(stored))
        engine.attach("_wia_old", together(keys))
        same, wins = same_key(merge.keys), new_wins(merge, list(self.stored))
        pairs = engine.result(f"SELECT {FILE}, {ROW}, coalesce({wins}, false) AS wins FROM {old} JOIN {new} ON {same}")
        engine.attach("_wia_pairs", pairs)
        if engine.value("SELECT count(*) FROM _wia_pairs WHERE NOT wins"):
            rows = engine.result(f"SELECT * FROM {new} ANTI JOIN {old} ON {same} AND NOT coalesce({wins}, false)")
        places = engine.result(f"SELECT {FILE}, {ROW} FROM _wia_pairs WHERE wins")
        touched = set(engine.value(f"SELECT list(DISTINCT {FILE}) FROM _wia_pairs WHERE wins") or ())
        files = [numbered for numbered in stored if numbered[0] in touched]
        return rows, self._rewritten(partial(delta_tasks.without_rows, places), files)

    def _rewritten(self, task: Callable[[TableWrite, list[Numbered]], Rewritten], files: list[Numbered]) -> list[Any]:
        done = self._each(task, _shares(files))
        return [action for gone, added in done for action in (*map(delta_actions.removal, gone), *added)]


def _shares(files: list[Numbered]) -> list[list[Numbered]]:
    return shares(files, lambda numbered: numbered[1].file.size)
