"""What the server keeps for a `cdc` pipeline: a publication of its table, and a slot that holds on to the log."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from wia_airflow.databases.postgres import Postgres
from wia_airflow.databases.session import Session, digest
from wia_airflow.errors import TransientError, UserError
from wia_airflow.spec.config import Config
from wia_airflow.spec.sources.database import DatabaseSourceSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slot:
    session: Postgres
    name: str
    publication: str
    table: str

    @contextmanager
    def held(self) -> Iterator[None]:
        """A slot serves one reader at a time, so runs take turns."""
        key = int(digest(self.name), 16)
        self.session.execute(f"SELECT pg_advisory_lock({key})")
        try:
            yield
        except BaseException:
            self.session.close()
            raise
        self.session.execute(f"SELECT pg_advisory_unlock({key})")

    def check(self) -> None:
        """Refuse a server or table that cannot be captured, before anything is created."""
        [(level, may_replicate, identity, persistence, has_key)] = self.session.execute(f"""
            SELECT current_setting('wal_level'),
                   (SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user)
                   OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')),
                   relreplident, relpersistence,
                   EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND NOT condeferrable)
            FROM pg_class AS c WHERE oid = {self.session.oid(self.table)}""")
        if level != "logical":
            fix = "run `ALTER SYSTEM SET wal_level = logical`, and restart the server"
            raise UserError(f"`cdc` needs `wal_level = logical`, but {self.session.endpoint} has `{level}`\n  {fix}")
        if not may_replicate:
            raise UserError("this user may not read the log\n  run `ALTER ROLE <user> REPLICATION`")
        # Once such a table is published, the server refuses the application's own updates and deletes.
        if not has_key or persistence != "p":
            fix = "give it one, or use `incremental`"
            raise UserError(f"`cdc` needs a logged table with a plain primary key, and `{self.table}` is none\n  {fix}")
        if identity not in "df":
            fix = f"run `ALTER TABLE {self.session.table(self.table)} REPLICA IDENTITY DEFAULT`"
            raise UserError(f"the log does not hold the primary key of `{self.table}`\n  {fix}")

    def position(self) -> int | None:
        """Where the slot stands. None if it is gone, or the server has thrown its log away."""
        found = self.session.execute(f"""
            SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots
            WHERE slot_name = '{self.name}' AND wal_status IS DISTINCT FROM 'lost'""")
        return int(found[0][0]) if found and found[0][0] is not None else None

    def is_published(self) -> bool:
        query = f"""
            SELECT 1 FROM pg_publication_tables AS t JOIN pg_publication USING (pubname), pg_class AS c
            WHERE pubname = {self.session.string(self.publication)} AND c.oid = {self.session.oid(self.table)}
              AND tablename = relname AND quote_ident(schemaname) = relnamespace::regnamespace::text
              AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(t)->>'rowfilter' IS NULL"""
        return bool(self.session.execute(query))

    def lists_columns(self) -> bool:
        """Whether the publication names the table's columns, and so may leave some out."""
        query = f"""
            SELECT 1 FROM pg_publication_rel AS r JOIN pg_publication AS p ON p.oid = prpubid
            WHERE pubname = {self.session.string(self.publication)} AND prrelid = {self.session.oid(self.table)}
              AND to_jsonb(r)->>'prattrs' IS NOT NULL"""
        return bool(self.session.execute(query))

    def open(self) -> int:
        """Have the publication and the slot, and return where that stands. It waits for open transactions to end."""
        session = self.session
        if not self.is_published():
            if self.publication != self.name:
                fix = "add the table to it, unfiltered and with all four operations"
                raise UserError(f"the publication `{self.publication}` does not hold all of `{self.table}`\n  {fix}")
            self.drop()  # A slot cannot decode from before its publication was made.
            options = "WITH (publish_via_partition_root = true)"
            try:
                session.execute(f"CREATE PUBLICATION {self.name} FOR TABLE ONLY {session.table(self.table)} {options}")
            except UserError as error:
                fix = "let the table's owner create a publication of it, and name that in `publication`"
                raise UserError(f"{str(error).splitlines()[0]}\n  {fix}") from None
        if self.position() is None:
            self._drop_slot()
            log.info(f"Creating the replication slot {self.name}, which waits for open transactions to end")
            session.execute(f"SELECT 1 FROM pg_create_logical_replication_slot('{self.name}', 'pgoutput')")
        return self.position() or 0

    def advance(self, lsn: int) -> None:
        try:
            with self.held():
                if (position := self.position()) is not None and position < lsn:
                    self.session.execute(f"SELECT 1 FROM pg_replication_slot_advance('{self.name}', {pg_lsn(lsn)})")
        except TransientError as error:  # The rows are safe, and the next run skips what it has had.
            log.warning(f"The slot {self.name} was not advanced: {error}")

    def drop(self) -> None:
        self._drop_slot()
        self.session.execute(f"DROP PUBLICATION IF EXISTS {self.name}")

    def _drop_slot(self) -> None:
        self.session.execute(
            f"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{self.name}'"
        )


def slot_of(session: Session, spec: DatabaseSourceSpec, config: Config, progress: dict[str, Any]) -> Slot:
    assert isinstance(session, Postgres)
    table = str(spec.connection.table)
    # Slots are named across the whole server, where a copy of the pipeline may feed another destination.
    mark = digest(f"{config.pipeline.id} {session.endpoint.keys['database']} {config.dataset_id}")
    name = _plain(progress.get("slot") or f"wia_{config.pipeline.id[:45]}_{mark}")
    return Slot(session, name, spec.publication or name, table)


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "_", name.lower())


def pg_lsn(position: int) -> str:
    return f"'{position >> 32:X}/{position & 0xFFFFFFFF:X}'"
