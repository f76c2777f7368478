"""SQLite. A column's declared type says what its values should be, and one that is not is a bad row."""

import re
import sqlite3
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.databases.scale import moment_in
from wia_airflow.databases.session import FETCH_BYTES, Batches, Column, Session, plain_type
from wia_airflow.databases.text import rendered
from wia_airflow.errors import DataError, TransientError, UserError, WiaError
from wia_airflow.formats.text import joined

_BUSY_SECONDS = 120
_FETCH_ROWS = 10_000
_MAX_VARIABLES = 999
_NATIVES = {
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INT32",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.string(): "TEXT",
    pa.binary(): "BLOB",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP_NTZ",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
}
_KINDS = {native: kind for kind, native in _NATIVES.items()} | {"BOOL": pa.bool_()}
_AFFINITIES = {"INT": pa.int64(), "CHAR|CLOB|TEXT|JSON|UUID": pa.string(), "REAL|FLOA|DOUB": pa.float64()}
_KEEPS_TEXT = re.compile("CHAR|CLOB|TEXT|BLOB|^(ANY)?$")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class SQLite(Session):
    failures = (sqlite3.Error,)
    max_name = 1000
    same = "IS"

    @property
    def _path(self) -> Path:
        return Path(self.endpoint.keys["database"])

    def connect(self) -> Any:
        if self.purpose == "write":
            self._path.parent.mkdir(parents=True, exist_ok=True)
        elif not self._path.is_file():
            raise UserError(f"there is no SQLite file {self._path}\n  check `database`: it is relative to the config")
        connection = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        connection.create_function("wia_instant", 1, _instant, deterministic=True)
        connection.execute(f"PRAGMA temp_store = {'MEMORY' if self.work.sealed else 'FILE'}")
        return connection

    def explain(self, error: Any) -> WiaError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")):
            return TransientError(f"{self._path}: {error}")
        if name.startswith(("SQLITE_CONSTRAINT", "SQLITE_MISMATCH")):
            return DataError(f"{self._path} refused a row: {error}\n  mend or filter such rows in a step")
        if "decode" in str(error):  # This message quotes the value.
            return DataError(f"{self._path}: {self.work.quote(error)}\n  read that column as a BLOB in a `query`")
        return UserError(f"{self._path}: {error}\n  check `database`, and the table or query")

    def cancel(self) -> None:
        self.connection.interrupt()

    def moment(self, value: date | datetime) -> str:
        """As SQLite's own functions spell it."""
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        return f"'{value}'"

    def at_least(self, column: Column, value: object) -> str:
        if not isinstance(value, date):
            return f"{self.ordered(column, '')} >= {self.literal(value)}"
        # Times are text of many spellings. The plain comparisons are for an index; they settle all but the nearest.
        name, day = self.quote(column.name), date(value.year, value.month, value.day)
        before, after = (day + timedelta(days=days) for days in (-1, 2))
        exact = f"coalesce(wia_instant({name}) >= {_instant(value.isoformat())}, true)"
        return f"({name} >= '{before}' AND ({name} >= '{after}' OR {exact}))"

    def ordered(self, column: Column, prefix: str) -> str:
        name = super().ordered(column, prefix)
        if pa.types.is_timestamp(column.kind):
            return f"wia_instant({name})"
        return f"CAST({name} AS NUMERIC)" if pa.types.is_decimal(column.kind) else name

    def columns_of(self, table: str) -> list[Column] | None:
        if self.purpose == "write" and not self._path.exists():
            return None  # Looking must not create it.
        found = self.execute(
            f"SELECT name, upper(type) FROM pragma_table_xinfo({self.string(table)}) WHERE hidden <> 1"
        )
        return [Column(name, self._kind(table, name, native), native) for name, native in found] or None

    def _kind(self, table: str, name: str, native: str) -> pa.DataType:
        if native in _KINDS:
            return _KINDS[native]
        if decimal := re.fullmatch(r"(?:DECIMAL|NUMERIC)\w*\s*\((\d+)\s*(?:,\s*(\d+))?\)", native):
            precision, scale = int(decimal[1]), int(decimal[2] or 0)
            return pa.decimal128(precision, scale) if scale <= precision <= 38 else pa.string()
        if kind := next((kind for words, kind in _AFFINITIES.items() if re.search(words, native)), None):
            return kind
        # The declaration says too little, so the values must.
        values = f"FROM {self.table(table)} WHERE {self.quote(name)} IS NOT NULL"
        if native.startswith(("DATETIME", "TIMESTAMP")):
            [(first,)] = self.execute(f"SELECT {self.quote(name)} {values} LIMIT 1") or [("",)]
            if isinstance(first, str):
                return pa.timestamp("us", "UTC" if (moment := moment_in(first)) and moment.tzinfo else None)
        classes = {each for (each,) in self.execute(f"SELECT DISTINCT typeof({self.quote(name)}) {values}")}
        if "blob" in classes or "text" in classes:
            return pa.binary() if "blob" in classes else pa.string()
        return pa.float64() if "real" in classes else pa.int64() if classes else pa.null()

    def describe(self, relation: str) -> list[Column]:
        self.execute("DROP VIEW IF EXISTS temp._wia_query")
        self.execute(f"CREATE TEMPORARY VIEW _wia_query AS SELECT * FROM {relation}")
        return self.columns_of("_wia_query") or []

    def primary_key(self, table: str) -> list[str]:
        found = self.execute(f"SELECT name FROM pragma_table_info({self.string(table)}) WHERE pk ORDER BY pk")
        return [name for (name,) in found]

    def read(self, relation: str, columns: Sequence[Column], where: str = "true") -> Batches:
        return self._fetched(relation, columns, where, typed=False)

    def scan(self, table: str, columns: Sequence[Column], where: str = "true") -> Batches:
        return self._fetched(self.table(table), columns, where, typed=True)

    def _fetched(self, relation: str, columns: Sequence[Column], where: str, typed: bool) -> Batches:
        names, count = [column.name for column in columns], 16
        with self.errors():
            cursor = self.connection.execute(f"SELECT {self.listed(columns)} FROM {relation} WHERE {where}")
            while values := list(chain.from_iterable(islice(cursor, count))):
                arrays = [_raw(values[at :: len(names)], column, typed) for at, column in enumerate(columns)]
                yield (batch := pa.RecordBatch.from_arrays(arrays, names))
                count = min(4 * count, _FETCH_ROWS, FETCH_BYTES * len(batch) // batch.nbytes + 1)

    def column_for(self, name: str, kind: pa.DataType) -> Column:
        kind = pa.string() if pa.types.is_nested(kind) else plain_type(name, kind)
        if pa.types.is_decimal(kind):  # The word TEXT keeps SQLite from making a double of it.
            return Column(name, kind, f"DECIMAL_TEXT({kind.precision},{kind.scale})")
        kind = pa.float64() if kind == pa.float32() else kind
        return Column(name, kind, _NATIVES[kind])

    def write(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        head, row = f"INSERT INTO {table} ({self.listed(columns)}) VALUES ", f"({', '.join('?' * len(columns))})"
        step = max(1, _MAX_VARIABLES // len(columns))  # A statement costs as much as a dozen values.
        for batch in batches:
            cells = [self._storable(values, column) for values, column in zip(batch.columns, columns, strict=True)]
            rows = zip(*cells, strict=True)
            with self.errors():
                while some := list(islice(rows, step)):
                    self.connection.execute(head + ", ".join([row] * len(some)), list(chain.from_iterable(some)))

    def _storable(self, values: pa.Array, column: Column) -> list[Any]:
        kind = column.kind
        if pa.types.is_floating(kind) and pc.any(pc.is_nan(values)).as_py():  # SQLite would store null.
            return ["NaN" if value != value else value for value in values.to_pylist()]
        if kind == pa.string() and not _KEEPS_TEXT.search(column.native) and _has_number(values):
            fix = "give it a type with TEXT in its name"
            raise DataError(f"SQLite would make numbers of text in `{column.name}`, which is {column.native}\n  {fix}")
        if pa.types.is_timestamp(kind) and kind.tz:
            values = joined(values.cast(pa.timestamp("us")).cast(pa.string()), "+00:00")
        elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
            values = rendered(values, column.name, self.work)
        if pa.types.is_decimal(kind) and "TEXT" not in column.native and kind.precision > 15:
            fix = "give it a type with TEXT in its name, or cast the values to double in a step"
            raise DataError(f"SQLite keeps only 15 digits in `{column.name}`, which is {column.native}\n  {fix}")
        stored: list[Any] = values.to_pylist()
        return stored

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def drop_column(self, table: str, name: str) -> None:
        ours = self.execute(f"""
            SELECT i.name FROM pragma_index_list({self.string(table)}) AS i, pragma_index_info(i.name) AS c
            WHERE i.name GLOB '_wia_*' AND c.name = {self.string(name)}""")
        for (index,) in ours:
            self.execute(f"DROP INDEX {self.quote(index)}")
        super().drop_column(table, name)

    def comment(self, table: str, column: Column, text: str) -> None:
        """SQLite has none. The description stays in the ledger."""

    def holding(self, columns: Sequence[Column], batches: Iterable[pa.RecordBatch], keys: Sequence[Column] = ()) -> str:
        name = super().holding(columns, batches)
        self.execute(f"ANALYZE temp.{name}")
        return name

    def delete_matching(self, table: str, rows: str, condition: str) -> None:
        matches = f"SELECT t.rowid FROM {rows} AS s JOIN {table} AS t ON {condition}"
        self.execute(f"DELETE FROM {table} WHERE rowid IN ({matches})")


def _raw(values: list[Any], column: Column, typed: bool) -> pa.Array:
    """As text, unless `typed` and all are numbers of the column's kind. Python spells a double exactly; SQLite not."""
    classes = set(map(type, values)) - {NoneType}
    if column.kind == pa.binary():
        return pa.array(
            [each if each is None or type(each) is bytes else str(each).encode() for each in values], column.kind
        )
    if bytes in classes:
        fix = "read it as `CAST(... AS BLOB)` or `CAST(... AS TEXT)` in a `query`"
        raise DataError(f"column `{column.name}` is {column.native}, but holds a BLOB\n  {fix}")
    if classes == {int}:
        numbers = pa.array(values, pa.int64())
        return numbers if typed and pa.types.is_integer(column.kind) else numbers.cast(pa.string())
    if classes == {float} and typed and column.kind == pa.float64():
        return pa.array(values, column.kind)
    return pa.array(
        values if classes <= {str} else [None if each is None else str(each) for each in values], pa.string()
    )


def _has_number(texts: pa.Array) -> bool:
    """Whether any text reads as a number, other than a whole one that would be spelled the same again."""
    numbers = texts.filter(pc.match_substring_regex(texts, r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"))
    return bool(pc.match_substring_regex(numbers, r"^(0|-?[1-9]\d{0,17})$").false_count)


def _instant(text: object) -> int | None:
    """Microseconds since 1970 of a time in ISO 8601, which is in UTC unless it says otherwise."""
    if (moment := moment_in(text)) is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
