"""PostgreSQL, through psycopg. Rows move by `COPY`, or by the quicker ways of `columnar` and `binary`."""

import re
import selectors
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from threading import Lock
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import sql

from wia_airflow.batch.threads import ahead
from wia_airflow.batch.workspace import Workspace
from wia_airflow.databases.endpoint import Endpoint
from wia_airflow.databases.postgres import binary, columnar, delimited, types
from wia_airflow.databases.session import CONNECT_SECONDS, Batches, Column, Purpose, Session, digest
from wia_airflow.errors import DataError, TransientError, UserError, WiaError

READER = "wia-airflow reader"
_TRANSIENT_CLASSES = ("08", "40", "53", "57", "58", "55P03", "55006")
_REFUSED = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied|not permitted to log in"
    "|certificate|does not support SSL|invalid \\w+ value|private key"
)
_FIXES = {
    "42501": "grant that to the user, or connect as another",
    "42P01": "check `connection.table` and `connection.schema`: names are exact, so mind their case",
    "0A000": "drop what depends on the column for this run, or cast the column to its stored type in a step",
    "2BP01": "drop what depends on the column, or keep the column",
    "25006": "a source's query can only read, and a destination must be on the primary",
}
_OPEN_TRANSACTIONS = f"""
    SELECT pid || ' ' || virtualxid, false FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND granted AND datname = current_database() AND usesysid IS NOT NULL
      AND application_name <> '{READER}'
    UNION ALL SELECT transaction::text, true FROM pg_prepared_xacts WHERE database = current_database()"""


class Postgres(Session):
    failures = (psycopg.Error,)
    case_sensitive = True
    _fresh: str | None = None
    """The table that this transaction has created."""

    def __init__(self, endpoint: Endpoint, work: Workspace, purpose: Purpose) -> None:
        super().__init__(endpoint, work, purpose)
        self.busy = Lock()
        """Held while another thread is inside libpq, whose connection must not be freed under it."""

    def close(self) -> None:
        with self.busy:
            super().close()

    def connect(self) -> Any:
        keys = dict(self.endpoint.keys)
        schema, secret = keys.pop("schema", None), self.endpoint.password()
        connection = psycopg.connect(
            dbname=keys.pop("database"),
            autocommit=True,
            prepare_threshold=None,
            application_name="wia-airflow" if self.purpose == "write" else READER,
            client_encoding="utf8",
            connect_timeout=CONNECT_SECONDS,
            keepalives_idle=60,
            **{"sslpassword" if self.endpoint.method == "key" else "password": secret},  # type: ignore[arg-type]
            **keys,
        )
        zone = self.work.zone.key if self.purpose == "query" else "UTC"
        connection.execute(
            f"SET TimeZone = {self.string(zone)}; SET DateStyle = ISO; SET IntervalStyle = iso_8601;"
            "SET extra_float_digits = 3; SET bytea_output = hex; SET default_transaction_isolation = 'read committed'"
        )
        if self.purpose == "query":
            path = f"SET search_path = {self.quote(schema)}, public" if schema else ""
            connection.execute(f"SET default_transaction_read_only = on; {path}")
        return connection

    def explain(self, error: Any) -> WiaError:
        state, said = error.sqlstate or "", self.endpoint.scrubbed(error.diag.message_primary or error)
        if not state and _REFUSED.search(said):
            about_login = re.search("authentication|password|role", said)
            fix = self.endpoint.where_to_mend if about_login else "check `connection` and the server's settings"
            return UserError(f"{self.endpoint} refused the connection: {said}\n  {fix}")
        if not state or state.startswith(_TRANSIENT_CLASSES):
            return TransientError(f"{self.endpoint}: {said}")
        if state.startswith(("22", "23")):  # These messages quote values.
            column = re.search(r", column (.+?):", error.diag.context or "")
            subject = f"column `{column[1]}`" if column else "a row"
            fix = "mend or filter such rows in a step, or change the table"
            return DataError(f"{self.endpoint} refused {subject}: {self.work.quote(said)}\n  {fix}")
        return UserError(f"{self.endpoint}: {said}\n  {_FIXES.get(state) or error.diag.message_hint or 'correct that'}")

    def is_lost(self) -> bool:
        return bool(self.connection.closed)

    def cancel(self) -> None:
        self.connection.cancel_safe(timeout=5)

    def string(self, text: str) -> str:
        if "\0" in text:
            raise UserError("PostgreSQL's text cannot hold a NUL character\n  remove it from the value")
        return sql.quote(text)

    def moment(self, value: date | datetime) -> str:
        kind = ("timestamptz" if value.tzinfo else "timestamp") if isinstance(value, datetime) else "date"
        return f"'{value.isoformat()}'::{kind}"

    def has_nan(self, column: Column) -> bool:
        return not pa.types.is_integer(column.kind)

    def oid(self, table: str) -> str:
        return f"to_regclass({self.string(self.table(table))})"

    def columns_of(self, table: str) -> list[Column] | None:
        # A domain is as good as its base type.
        found = self.execute(f"""
            SELECT attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                            ELSE format_type(atttypid, atttypmod) END
            FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
            WHERE attrelid = {self.oid(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum""")
        return [types.column_of(name, native) for name, native in found] or None

    def describe(self, relation: str) -> list[Column]:
        with self.errors():
            # Asking for binary results makes the server refuse a second statement.
            cursor = self.connection.execute(f"SELECT * FROM {relation} LIMIT 0", binary=True)
        result = cursor.pgresult
        natives = ", ".join(f"format_type({result.ftype(at)}, {result.fmod(at)})" for at in range(result.nfields))
        pairs = zip(cursor.description, self.execute(f"SELECT {natives}")[0], strict=True)
        return [types.column_of(column.name, native) for column, native in pairs]

    def primary_key(self, table: str) -> list[str]:
        found = self.execute(f"""
            SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
            WHERE conrelid = {self.oid(table)} AND contype = 'p' ORDER BY array_position(conkey, attnum)""")
        return [name for (name,) in found]

    def read(self, relation: str, columns: Sequence[Column], where: str = "true") -> Batches:
        return delimited.read(self, f"SELECT {self.listed(columns)} FROM {relation} WHERE {where}", columns)

    def scan(self, table: str, columns: Sequence[Column], where: str = "true") -> Batches:
        return columnar.scan(self, table, columns, where)

    def begin_reading(self, table: str | None) -> None:
        lockable = table and self.execute(f"""
            SELECT 1 FROM pg_class
            WHERE oid = {self.oid(table)} AND relkind IN ('r', 'p', 'v') AND has_table_privilege(oid, 'SELECT')""")
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if table and lockable:  # First, or a snapshot from before another's TRUNCATE and reload would see no row.
            self.execute(f"LOCK TABLE {self.table(table)} IN ACCESS SHARE MODE")

    def open_transactions(self, patience: float) -> dict[str, bool]:
        # Every role may see these views, and a transaction shows in them from its BEGIN, before it has written.
        found, until = dict(self.execute(_OPEN_TRANSACTIONS)), time.monotonic() + patience
        while found and time.monotonic() < until:
            time.sleep(0.02)
            found = {name: old for name, old in self.execute(_OPEN_TRANSACTIONS) if old or name in found}
        return found

    def column_for(self, name: str, kind: pa.DataType) -> Column:
        if len(name.encode()) > self.max_name:
            raise DataError(f"PostgreSQL would cut the name `{name}` to {self.max_name} bytes\n  rename it in a step")
        return types.column_of(name, types.native_for(name, kind))

    def write(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        quick = all(map(binary.can_encode, columns))
        # Frozen rows need no vacuum later. The server allows it only in the transaction that created the table.
        options = f"FORMAT {'binary' if quick else 'csv'}, FREEZE {table == self._fresh}"
        batches = ahead(iter(batches))
        chunks = binary.encoded(batches, columns) if quick else delimited.encoded(batches, columns, self.work)
        statement = f"COPY {table} ({self.listed(columns)}) FROM STDIN ({options})"
        with self.errors(), self.connection.cursor().copy(statement) as copy:
            for chunk in chunks:
                copy.write(chunk)
                self._drain()

    def _drain(self) -> None:
        """Wait until the network has taken all: libpq would hold without limit what the server is not ready for."""
        libpq = self.connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while libpq.flush():
                selector.select(1)
                libpq.consume_input()
                self.work.checkpoint()

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        with self.transaction():
            # By the bare name, since pipelines may reach one table with and without its schema.
            self.execute(f"SELECT pg_advisory_xact_lock({int(digest(table), 16)})")
            yield

    def begin(self) -> None:
        self._fresh = None
        super().begin()

    def holding(self, columns: Sequence[Column], batches: Iterable[pa.RecordBatch], keys: Sequence[Column] = ()) -> str:
        name = self.quote(self.own_name("rows", digest(self.definitions(columns))))
        # Kept for the next commit, since a table for each would bloat the catalog. Nothing vacuums it.
        self.execute(f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({self.definitions(columns)}); TRUNCATE {name}")
        self.write(name, columns, batches)
        self.execute("SET LOCAL default_statistics_target = 10; SET LOCAL work_mem = '64MB'")
        self.execute(f"ANALYZE {name} ({self.listed(keys or columns)})")
        return name

    def create(self, table: str, columns: Sequence[Column]) -> None:
        schema = self.endpoint.keys.get("schema")
        if schema and not self.execute(f"SELECT to_regnamespace({self.string(self.quote(schema))})")[0][0]:
            self.execute(f"SELECT pg_advisory_xact_lock({int(digest(schema), 16)}::bit(30)::int, 0)")
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}")
        self.execute(f"CREATE TABLE {self.table(table)} ({self.definitions(columns)})")
        self._fresh = self.table(table)

    def retype(self, table: str, stored: Column, wanted: Column, keep_values: bool) -> bool:
        name = self.quote(stored.name)
        value = f"{name}::{wanted.native}" if keep_values else "NULL"
        self.execute(f"ALTER TABLE {self.table(table)} ALTER {name} TYPE {wanted.native} USING {value}")
        return True
