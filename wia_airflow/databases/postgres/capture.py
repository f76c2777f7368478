"""`cdc`: a snapshot of a table, and from then on its changes, out of the server's log.

The log is only peeked at. The slot moves once the destination has committed, and progress says what to skip should
it lag. The slot is older than the snapshot, and progress keeps the snapshot too, to skip the transactions that it saw.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from wia_airflow.batch.commit import DELETED, ORDER, Everything
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import Rejects
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.databases.postgres import Postgres, pgoutput
from wia_airflow.databases.postgres.journal import Journal, numbers
from wia_airflow.databases.postgres.shape import rewritten_values, shape_of, unlogged_change
from wia_airflow.databases.postgres.slot import Slot, pg_lsn
from wia_airflow.databases.postgres.versions import Versions
from wia_airflow.databases.reading import Relation, land_rows
from wia_airflow.databases.session import Batches, Column
from wia_airflow.destinations import destination_of
from wia_airflow.engines import duck
from wia_airflow.errors import StaleError, UserError
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.names import published_names
from wia_airflow.sources import Extraction
from wia_airflow.spec.sql import identifier

log = logging.getLogger(__name__)
_ORDER = Column(ORDER, pa.int64(), "bigint")


class Capture:
    def __init__(self, run: Run, relation: Relation, reading: Reading, slot: Slot, progress: dict[str, Any]) -> None:
        self.run, self.relation, self.reading, self.slot, self.progress = run, relation, reading, slot, progress
        self.session = slot.session
        self.keys = [column for name in relation.key for column in relation.columns if column.name == name]
        self.keeps_history = run.config.mode == "scd2"

    def read(self) -> Extraction:
        if self.run.rereads and not self.run.request.full_refresh:
            raise UserError("the log cannot be read again for a window\n  run without `start` and `end`")
        self.slot.check()
        self._refuse_other_keys()
        if self.keeps_history and self.slot.lists_columns():
            cause = f"the publication `{self.slot.publication}` has a column list, so versions would lack values"
            raise UserError(f"{cause}\n  publish the whole table, and leave columns out in a step")
        with self.slot.held():
            shape = shape_of(self.session, self.relation)
            if "lsn" not in self.progress:
                return self._snapshot(shape)
            self._refuse_a_gap()
            was = self.progress["shape"]
            reason = unlogged_change(was, shape) or rewritten_values(self.session, was, shape)
            if reason or not self.slot.is_published():
                reason = reason or "it has left its publication"
                log.warning(f"Reading all of {self.relation.name} again: {reason}, which the log does not carry")
                return self._snapshot(shape)
            return self._changes(shape)

    def _refuse_other_keys(self) -> None:
        own = published_names(self.relation.key, self.reading.keep_names, self.relation.name)
        if {*(self.run.config.destination.merge_keys or own)} != {*own}:
            raise UserError(f"`cdc` merges on the table's primary key ({', '.join(own)})\n  remove `merge_keys`")

    def _refuse_a_gap(self) -> None:
        position = self.slot.position()
        if position is None or position > self.progress["lsn"]:
            if destination_of(self.run).ledger().progress != self.progress:
                raise StaleError("another run has moved the progress")
            raise UserError(
                f"the slot {self.slot.name} {'has moved past the saved progress' if position else 'is gone'}, "
                "so changes would be missed\n  run a full refresh"
            )

    def _snapshot(self, shape: dict[str, Any]) -> Extraction:
        relation = self.relation
        start = 0 if self.run.request.dry_run else self.slot.open()
        with self.session.snapshot(relation.table):
            [(snapshot, now)] = self.session.execute(
                "SELECT txid_current_snapshot()::text, pg_current_wal_insert_lsn() - '0/0'"
            )
            order = max(int(now), self.progress.get("order", 0) + 1)

            def ordered(batches: Batches) -> Batches:
                yield from (batch.append_column(ORDER, numbers([order] * len(batch))) for batch in batches)

            landed = land_rows(
                self.run,
                relation.name,
                [*relation.columns, _ORDER],
                self.reading,
                lambda: ordered(relation.rows()),
                lambda: ordered(relation.most_rows()),
            )
        progress = {"slot": self.slot.name, "lsn": start, "order": order, "shape": shape}
        progress["snapshot"] = {"saw": snapshot, "before": int(now)}
        deletes = self._deletes(lambda: iter(()))
        return self._extraction(
            Extraction(*landed, progress=progress, deletes=deletes), order if self.progress else None
        )

    def _changes(self, shape: dict[str, Any]) -> Extraction:
        start, end = self.progress["lsn"], self._log_end()
        with closing(Postgres(self.session.endpoint, self.run, "table")) as lookups:
            kind = Versions if self.keeps_history else Journal
            journal = kind(replace(self.relation, session=lookups), self.keys, self.progress["order"])
            entries = stage(self.run, journal.schema, journal.batches(self._logged(shape, end, journal)))
        facts = {"changes": entries.count, "log_bytes": end - start}
        incomplete: tuple[Rejects, ...] = ()
        if isinstance(journal, Versions) and journal.looked_up:
            since = self._logged(shape, self._log_end(), journal)
            entries, incomplete = journal.without_outdated(entries, since, self.reading.quarantine)
        columns = [*self.relation.columns, _ORDER]
        rows, misfits = land_rows(
            self.run, self.relation.name, columns, self.reading, lambda: self._pick(entries, journal, False)
        )
        deletes = self._deletes(lambda: self._pick(entries, journal, True))
        progress = {"slot": self.slot.name, "lsn": end, "order": journal.order, "shape": shape}
        if (snapshot := self.progress.get("snapshot")) and end < snapshot["before"]:
            progress["snapshot"] = snapshot
        batch = Extraction(rows, (*incomplete, *misfits), progress, deletes=deletes, facts=facts)
        return self._extraction(batch, journal.truncated)

    def _log_end(self) -> int:
        [(flushed,)] = self.session.execute("SELECT pg_current_wal_flush_lsn() - '0/0'")
        return max(int(flushed), int(self.progress["lsn"]))

    def _logged(self, shape: dict[str, Any], end: int, journal: Journal) -> Iterator[pgoutput.Change]:
        """The table's changes from the saved progress up to `end`."""
        start, snapshot = self.progress["lsn"], self.progress.get("snapshot")

        def wanted(position: int, xid: int) -> bool:
            return start <= position < end and not (
                snapshot and position < snapshot["before"] and _saw(snapshot["saw"], xid)
            )

        names = [column.name for column in self.relation.columns]
        return pgoutput.changes(self._messages(end), shape["table"], names, wanted, journal.unsent)

    def _messages(self, end: int) -> Iterator[bytes]:
        publication = self.session.string(identifier(self.slot.publication))
        peek = (
            f"pg_logical_slot_peek_binary_changes('{self.slot.name}', {pg_lsn(end)}, NULL, "
            f"'proto_version', '1', 'publication_names', {publication})"
        )
        statement = f"COPY (SELECT data FROM {peek}) TO STDOUT (FORMAT binary)"
        with self.session.errors(), self.session.connection.cursor().copy(statement) as copy:
            copy.set_types(["bytea"])
            for (message,) in copy.rows():
                yield message

    def _pick(self, entries: Dataset, journal: Journal, deletes: bool) -> Batches:
        """The rows or the deletes. History takes every change; a merge only the last of each key."""
        if not entries.count:
            return
        keys = ", ".join(identifier(key.name) for key in self.keys)
        last = f"WHERE {ORDER} > {journal.truncated or 0} QUALIFY {ORDER} = max({ORDER}) OVER (PARTITION BY {keys})"
        kept = f"FROM entries {'' if self.keeps_history else last}"
        if not deletes:
            query = f"SELECT * EXCLUDE ({DELETED}) FROM ({kept}) WHERE NOT {DELETED}"
        else:
            query = f"SELECT {keys}, {ORDER} FROM ({kept}) WHERE {DELETED}"
        cursor = duck.cursor_of(self.run)
        cursor.register("entries", duck.Rescannable(entries.columns, entries.batches))
        with duck.blaming(self.run, "sorting out the changes"):
            yield from duck.stream(cursor, query)

    def _deletes(self, read: Callable[[], Batches]) -> Dataset:
        names = published_names([key.name for key in self.keys], self.reading.keep_names, self.relation.name)
        declared = {name: kind for name, kind in self.reading.declared.items() if name in (*names, *self.relation.key)}
        # A key that does not fit its type was never loaded, so its deletion is left out.
        reading = replace(self.reading, declared=declared, quarantine=True, final=False)
        return land_rows(self.run, self.relation.name, [*self.keys, _ORDER], reading, read).rows

    def _extraction(self, batch: Extraction, emptied_at: int | None) -> Extraction:
        """`emptied_at` is the place in the log at which all earlier rows were gone, if there is one."""
        if emptied_at is None:
            return batch
        if not self.keeps_history:
            return replace(batch, replaces=Everything())
        assert batch.deletes is not None
        schema = batch.deletes.columns
        keys = schema.names[:-1]
        flag = pa.schema([("is_current", pa.bool_())])
        true = stage(self.run, flag, [pa.record_batch([numbers([1]).cast(pa.bool_())], flag)])
        current = destination_of(self.run).rows_with(true)
        ended = (each.append_column(ORDER, numbers([emptied_at] * len(each))) for each in current.batches(keys))
        return replace(batch, deletes=stage(self.run, schema, chain(batch.deletes.batches(), ended)))


def _saw(snapshot: str, xid: int) -> bool:
    """Whether a committed transaction was visible. The log has the low 32 bits of its id, the snapshot all 64."""
    _, limit, running = snapshot.split(":")
    age = (int(limit) - xid) % 2**32
    return 0 < age < 2**31 and str(int(limit) - age) not in running.split(",")
