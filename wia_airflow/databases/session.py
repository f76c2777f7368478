"""One connection to one database. The methods here speak standard SQL; a dialect overrides what it says otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from wia_airflow.batch.workspace import Workspace
from wia_airflow.databases.endpoint import Endpoint
from wia_airflow.errors import CommitUnknownError, DataError, TransientError, WiaError
from wia_airflow.spec.sql import identifier

Purpose = Literal["table", "query", "write"]
"""Whether a session reads a table, reads a user's query, or writes."""
Batches = Iterator[pa.RecordBatch]
CONNECT_SECONDS = 15
FETCH_BYTES = 8 << 20


class ConnectionLostError(TransientError):
    """A connection that worked is gone, and any transaction with it."""


class Column(NamedTuple):
    name: str
    kind: pa.DataType
    """The type that holds its values. Whatever Arrow has no type for is kept as the database's own text."""
    native: str
    """Its type in the database's words."""
    digits: int | None = None
    """For a time or money: how many digits it keeps after the point, where it would round the rest."""
    unbounded: bool = False
    """For a number: it has no declared precision, so `kind` is only likely to do."""
    length: int | None = None
    """For text: how many characters it keeps, where it would cut off spaces beyond them."""


class Session(ABC):
    failures: ClassVar[tuple[type[BaseException], ...]]
    """What the driver raises."""
    max_name: ClassVar[int] = 63
    same: ClassVar[str] = "IS NOT DISTINCT FROM"
    key_text: ClassVar[str] = "TEXT"
    long_text: ClassVar[str] = "TEXT"
    table_options: ClassVar[str] = ""
    transactional_ddl: ClassVar[bool] = True
    case_sensitive: ClassVar[bool] = False
    stages_rows: ClassVar[bool] = False
    """Whether rows can only reach a table through another, which is filled before the transaction."""

    def __init__(self, endpoint: Endpoint, work: Workspace, purpose: Purpose) -> None:
        self.endpoint, self.work, self.purpose = endpoint, work, purpose

    # Connecting

    @abstractmethod
    def connect(self) -> Any:
        """A new connection of the driver's, which commits each statement unless told `BEGIN`."""

    @abstractmethod
    def explain(self, error: Any) -> WiaError:
        """Our error for one of the driver's."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the statement that is running on another thread."""

    @cached_property
    def connection(self) -> Any:
        with self.errors():
            return self.connect()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self.failures as error:
            self.work.checkpoint()
            fault = self.explain(error)
            if isinstance(fault, TransientError) and "connection" in vars(self) and self.is_lost():
                self.close()
                raise ConnectionLostError(str(fault)) from None
            raise fault from None

    def is_lost(self) -> bool:
        return False

    def interrupt(self) -> None:
        if "connection" in vars(self):
            with suppress(*self.failures):
                self.cancel()

    def close(self) -> None:
        if connection := vars(self).pop("connection", None):
            with suppress(*self.failures):
                connection.close()

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        with self.errors():
            cursor = self.connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    # Spelling

    def quote(self, name: str) -> str:
        return identifier(name)

    def table(self, name: str) -> str:
        return ".".join(self.quote(part) for part in (self.endpoint.keys.get("schema"), name) if part)

    def listed(self, columns: Iterable[Column], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(column.name) for column in columns)

    def literal(self, value: object) -> str:
        """SQL for a value. Bulk statements such as `COPY` take no parameters, so values are always spelled out."""
        if value is None:
            return "NULL"
        if isinstance(value, date):
            return self.moment(value)
        return self.string(value) if isinstance(value, str) else f"({value})"

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    @abstractmethod
    def moment(self, value: date | datetime) -> str: ...

    def own_name(self, *words: str) -> str:
        """A name for something of ours that is short enough, and the same for the same words."""
        name = "_".join(("_wia", *words))
        if len(name.encode()) <= self.max_name:
            return name
        return f"{name.encode()[: self.max_name - 13].decode(errors='ignore')}_{digest(name)}"

    def at_least(self, column: Column, value: object) -> str:
        return f"{self.quote(column.name)} >= {self.literal(value)}"

    def has_nan(self, column: Column) -> bool:
        """Whether a numeric column can hold `NaN` or `Infinity`, and sorts them above all numbers."""
        return False

    def ordered(self, column: Column, prefix: str) -> str:
        """The column as something that compares in the order of its values."""
        return prefix + self.quote(column.name)

    # Reading

    @abstractmethod
    def columns_of(self, table: str) -> list[Column] | None:
        """None if there is no such table."""

    @abstractmethod
    def describe(self, relation: str) -> list[Column]:
        """The columns of anything that can follow `FROM`."""

    @abstractmethod
    def primary_key(self, table: str) -> list[str]: ...

    @abstractmethod
    def read(self, relation: str, columns: Sequence[Column], where: str = "true") -> Batches:
        """Rows in raw form: each column is either of its `kind` already, or text that `text.parsed` takes."""

    def scan(self, table: str, columns: Sequence[Column], where: str = "true") -> Batches:
        """Like `read`, for all or most of a table. A column may be text in one batch and typed in the next."""
        return self.read(self.table(table), columns, where)

    @contextmanager
    def snapshot(self, table: str | None) -> Iterator[None]:
        """Within the block, reads see one state of the database. `table` is the one to be read, if known."""
        self.begin_reading(table)
        try:
            yield
        except BaseException:
            self.close()  # It may be in the middle of a result.
            raise
        self.execute("ROLLBACK")

    def begin_reading(self, table: str | None) -> None:
        self.execute("BEGIN")

    def open_transactions(self, patience: float) -> dict[str, bool]:
        """Those that may yet commit rows, and outlast `patience` seconds, each with whether its age is unknown."""
        return {}

    # Writing

    @abstractmethod
    def column_for(self, name: str, kind: pa.DataType) -> Column:
        """The column that would be made for values of this type."""

    @abstractmethod
    def write(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows, whose columns match `columns` by position. `table` is SQL."""

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        """Keep other writers of ours out, with a lock that dies with the connection."""
        with self.transaction():
            yield

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except BaseException:
            self.close()  # The surest rollback, whatever state the connection is in.
            raise
        self.commit()

    def begin(self) -> None:
        self.execute("BEGIN")

    def commit(self) -> None:
        try:
            self.execute("COMMIT")
        except TransientError as error:
            self.close()
            raise CommitUnknownError(f"the commit may or may not have landed: {error}") from None

    def holding(self, columns: Sequence[Column], batches: Iterable[pa.RecordBatch], keys: Sequence[Column] = ()) -> str:
        """Put rows into a temporary table, and return SQL for it. It holds them until the next of its shape.

        `keys` are the columns that it will be joined by, if not all.
        """
        name = self.quote(self.own_name("rows", digest(self.definitions(columns))))
        self.execute(f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({self.definitions(columns)})")
        self.execute(f"DELETE FROM {name}")
        self.write(name, columns, batches)
        return name

    def definitions(self, columns: Iterable[Column]) -> str:
        return ", ".join(f"{self.quote(column.name)} {column.native}" for column in columns)

    def create(self, table: str, columns: Sequence[Column]) -> None:
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {self.table(table)} ({self.definitions(columns)}) {self.table_options}"
        )

    def create_ledgers(self, table: str) -> None:
        columns = f"pipeline {self.key_text} PRIMARY KEY, commit_id {self.key_text}, ledger {self.long_text}"
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(table)} ({columns}) {self.table_options}")

    def hold_ledgers(self, table: str) -> None:
        """Where `locked` cannot lock: make other commits wait until this transaction ends."""
        return

    def retype(self, table: str, stored: Column, wanted: Column, keep_values: bool) -> bool:
        """Change a column's type in place, if that can be done safely. Returns whether it was."""
        return False

    def drop_column(self, table: str, name: str) -> None:
        self.execute(f"ALTER TABLE {self.table(table)} DROP COLUMN {self.quote(name)}")

    def held(self, column: Column) -> str:
        """SQL for a value of the row `s` of `holding`, as its own column takes it."""
        return f"s.{self.quote(column.name)}"

    def index(self, table: str, columns: Sequence[Column]) -> None:
        name = self.quote(self.own_name(table, *(column.name for column in columns)))
        self.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {self.table(table)} ({self.listed(columns)})")

    def comment(self, table: str, column: Column, text: str) -> None:
        self.execute(f"COMMENT ON COLUMN {self.table(table)}.{self.quote(column.name)} IS {self.string(text)}")

    def delete_matching(self, table: str, rows: str, condition: str) -> None:
        """Delete the rows `t` of a table that meet the condition with a row `s` of another."""
        self.execute(f"DELETE FROM {table} AS t USING {rows} AS s WHERE {condition}")

    def update_matching(self, table: str, rows: str, condition: str, columns: Sequence[Column]) -> None:
        changes = ", ".join(f"{self.quote(column.name)} = {self.held(column)}" for column in columns)
        self.execute(f"UPDATE {table} AS t SET {changes} FROM {rows} AS s WHERE {condition}")


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def find_column(columns: Iterable[Column], name: str, case_sensitive: bool = False) -> Column | None:
    alike = [column for column in columns if column.name.lower() == name.lower()]
    exact = next((column for column in alike if column.name == name), None)
    return exact or (None if case_sensitive else next(iter(alike), None))


def plain_type(name: str, kind: pa.DataType) -> pa.DataType:
    """The type, among the dozen that databases have, that stands in for one that is not nested."""
    if pa.types.is_integer(kind):
        bits = kind.bit_width + pa.types.is_unsigned_integer(kind)
        return pa.int32() if bits <= 32 else pa.int64() if bits <= 64 else pa.decimal128(20, 0)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_time(kind):
        return pa.time64("us")
    if pa.types.is_date(kind):
        return pa.date32()
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.binary()):
        return kind
    if (stand_in := {pa.null(): pa.string(), pa.float16(): pa.float32()}.get(kind)) is None:
        raise DataError(f"no database column holds `{name}` ({kind})\n  cast it to a number or to text in a step")
    return stand_in
