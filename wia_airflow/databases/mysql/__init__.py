"""MySQL and MariaDB, through PyMySQL. Rows are streamed out as text, and go in as long `INSERT` statements.

`LOAD DATA LOCAL` is not used: it turns every value that does not fit into a warning and a different value.
"""

import re
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG

from wia_airflow.batch.threads import ahead
from wia_airflow.databases.mysql.rows import streamed
from wia_airflow.databases.session import CONNECT_SECONDS, Batches, Column, Session, digest, plain_type
from wia_airflow.databases.text import rendered
from wia_airflow.errors import DataError, TransientError, UserError, WiaError
from wia_airflow.formats.text import as_bytes, joined, or_else

_STATEMENT_BYTES = 1 << 20
_BINARY_CHARSET = 63
_LOST = {0, 1040, 1053, 1205, 1213, 1317, 1927, 2003, 2006, 2013, 2055, 4031}
_ABOUT_VALUES = {1048, 1062, 1264, 1265, 1292, 1364, 1366, 1406, 1451, 1452, 3140, 3819, 4025}
_KINDS = {
    r"tinyint\(1\)$": pa.bool_(),
    r"bigint.*unsigned|bit": pa.decimal128(20, 0),
    r"bigint|int.*unsigned": pa.int64(),
    r"(tiny|small|medium|)int|year": pa.int32(),
    r"float": pa.float32(),
    r"double": pa.float64(),
    r"datetime": pa.timestamp("us"),
    r"timestamp": pa.timestamp("us", "UTC"),
    r"date": pa.date32(),
    r"time": pa.time64("us"),
    r"\w*(binary|blob|geom|point|linestring|polygon)": pa.binary(),
}
_NATIVES = {
    pa.bool_(): "tinyint(1)",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.binary(): "longblob",
    pa.date32(): "date",
    pa.time64("us"): "time(6)",
    pa.timestamp("us"): "datetime(6)",
    pa.timestamp("us", "UTC"): "datetime(6)",  # In UTC. A `timestamp` holds only the years 1970 to 2038.
}
_FIELD_NAMES = {"LONGLONG": "bigint", "LONG": "int", "INT24": "mediumint", "SHORT": "smallint", "NEWDATE": "date"}


class MySQL(Session):
    failures = (pymysql.MySQLError,)
    same = "<=>"
    key_text = "varchar(250) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
    long_text = "longtext CHARACTER SET utf8mb4"
    table_options = "ENGINE = InnoDB"
    transactional_ddl = False

    def connect(self) -> Any:
        keys, secret = self.endpoint.keys, self.endpoint.password() or ""
        mode = keys.get("sslmode", "prefer")
        setup = "SET time_zone = '+00:00', net_write_timeout = 3600"
        if self.purpose == "write":
            setup += (
                ", sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"
            )
        connection = pymysql.connect(
            **{key: keys[key] for key in ("host", "port", "user", "database") if key in keys},
            password=b"" if self.endpoint.method == "key" else secret.encode(),
            ssl=None if mode in ("disable", "prefer") and "sslcert" not in keys else self._tls(mode, secret),
            ssl_disabled=mode == "disable",
            charset="utf8mb4",
            conv={},  # Values stay the server's text.
            connect_timeout=CONNECT_SECONDS,
            autocommit=True,
            init_command=setup,
        )
        level = "READ COMMITTED" if self.purpose == "write" else "REPEATABLE READ, READ ONLY"
        connection.query(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")
        return connection

    def _tls(self, mode: str, secret: str) -> ssl.SSLContext:
        keys = self.endpoint.keys
        try:
            context = ssl.create_default_context(cafile=keys.get("sslrootcert"))
            if "sslcert" in keys:
                context.load_cert_chain(keys["sslcert"], keys.get("sslkey"), lambda: secret)
        except ssl.SSLError as error:
            raise UserError(f"a certificate or key cannot be read: {error}\n  give files in PEM format") from None
        context.check_hostname = mode == "verify-full"
        context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("verify") else ssl.CERT_NONE
        return context

    def explain(self, error: Any) -> WiaError:
        code, said = error.args[0], self.endpoint.scrubbed(error.args[-1])
        if code in (1045, 1698):
            return UserError(f"{self.endpoint} refused the login: {said}\n  {self.endpoint.where_to_mend}")
        if code == 2026 or "CERTIFICATE" in said:
            return UserError(f"{self.endpoint}: {said}\n  check `sslmode` and `sslrootcert`")
        if code in _LOST or isinstance(error, pymysql.InterfaceError):
            return TransientError(f"{self.endpoint}: {said or 'the connection is lost'}")
        if code in _ABOUT_VALUES:
            fix = "mend or filter such rows in a step, or change the table"
            return DataError(f"{self.endpoint} refused a row: {self.work.quote(said)}\n  {fix}")
        fix = "grant that to the user, or connect as another" if "denied" in said else "correct that"
        return UserError(f"{self.endpoint}: {said}\n  {fix}")

    def is_lost(self) -> bool:
        return not self.connection.open

    def cancel(self) -> None:
        with closing(self.connect()) as other:
            other.query(f"KILL QUERY {self.connection.thread_id()}")

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        return str(self.connection.escape(text))

    def moment(self, value: date | datetime) -> str:
        if not isinstance(value, datetime):
            return f"DATE '{value}'"
        return f"TIMESTAMP '{(value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None)}'"

    def _about(self, table: str) -> str:
        return f"table_schema = DATABASE() AND table_name = {self.string(table)}"

    def columns_of(self, table: str) -> list[Column] | None:
        found = self.execute(f"""
            SELECT column_name, CONCAT(column_type, COALESCE(CONCAT(' COLLATE ', collation_name), ''))
            FROM information_schema.columns WHERE {self._about(table)} ORDER BY ordinal_position""")
        return [_column_of(name, native) for name, native in found] or None

    def describe(self, relation: str) -> list[Column]:
        with self.errors(), self.connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
            # `description` does not tell bytes from text, or signed from unsigned.
            return [_column_of(field.name, _native_of(field)) for field in cursor._result.fields]

    def primary_key(self, table: str) -> list[str]:
        found = self.execute(f"""
            SELECT column_name FROM information_schema.statistics
            WHERE {self._about(table)} AND index_name = 'PRIMARY' ORDER BY seq_in_index""")
        return [name for (name,) in found]

    def read(self, relation: str, columns: Sequence[Column], where: str = "true") -> Batches:
        # As text a float has only six digits, and a bit field is bytes.
        forms = {"flo": "{} + 0e0", "bit": "{} + 0"}
        cells = ", ".join(forms.get(column.native[:3], "{}").format(self.quote(column.name)) for column in columns)
        with self.errors():
            cursor = self.connection.cursor(pymysql.cursors.SSCursor)
            cursor.execute(f"SELECT {cells} FROM {relation} WHERE {where}")
            yield from streamed(cursor, columns)

    @cached_property
    def _text(self) -> str:
        """Text that compares as it does everywhere else: by case, accents and trailing spaces too."""
        mariadb = "MariaDB" in self.connection.get_server_info()
        return f"longtext COLLATE utf8mb4_{'nopad' if mariadb else '0900'}_bin"

    def column_for(self, name: str, kind: pa.DataType) -> Column:
        kind = pa.string() if pa.types.is_nested(kind) else plain_type(name, kind)
        decimal = pa.types.is_decimal(kind) and f"decimal({kind.precision},{kind.scale})"
        return _column_of(name, decimal or _NATIVES.get(kind) or self._text)

    def write(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        head = f"INSERT INTO {table} ({self.listed(columns)}) VALUES ".encode()
        for rows in ahead(self._tuples(batch, columns) for batch in batches):
            for piece in _pieces(rows):
                with self.errors():
                    self.connection.query(head + memoryview(as_bytes(piece))[:-1])

    def _tuples(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.Array:
        cells: list[pa.Array | str] = []
        for values, column in zip(batch.columns, columns, strict=True):
            cells += [or_else(self._literals(values, column), "NULL"), ","]
        return joined("(", *cells[:-1], "),")

    def _literals(self, values: pa.Array, column: Column) -> pa.Array:
        kind = column.kind
        if pa.types.is_floating(kind):
            if pc.all(pc.is_finite(values)).as_py() is False:
                raise DataError(f"MySQL cannot hold the NaN or infinity in `{column.name}`\n  make it null in a step")
            if "," in column.native:
                raise DataError(f"`{column.name}` is {column.native}, which rounds\n  make it a `double` or `decimal`")
            values = values.cast(pa.float64())
        text = rendered(
            values.cast(pa.timestamp("us")) if pa.types.is_timestamp(kind) else values, column.name, self.work
        )
        if kind == pa.string():
            text = pc.replace_substring(text, "'", "''")
        if column.native.startswith("bit") or pa.types.is_integer(kind):
            return text
        return joined("x'" if kind == pa.binary() else "'", text, "'")

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        name = f"'wia {digest(self.endpoint.keys['database'] + '.' + table.lower())}'"
        while self.execute(f"SELECT GET_LOCK({name}, 1)") != [("1",)]:
            self.work.checkpoint()
        try:
            engines = self.execute(f"""
                SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
                WHERE {self._about(table)} AND transactions <> 'YES'""")
            for (engine,) in engines:
                fix = f"run `ALTER TABLE {self.quote(table)} ENGINE = InnoDB`"
                raise UserError(f"table `{table}` is {engine}, which cannot undo a failed load\n  {fix}")
            yield
        except BaseException:
            self.close()
            raise
        self.execute(f"SELECT RELEASE_LOCK({name})")

    def retype(self, table: str, stored: Column, wanted: Column, keep_values: bool) -> bool:
        name = self.quote(stored.name)
        if not keep_values and self.execute(f"SELECT 1 FROM {self.table(table)} WHERE {name} IS NOT NULL LIMIT 1"):
            return False
        # MODIFY takes a whole definition, and would drop a default or NOT NULL that it does not repeat.
        [(nullable, default, extra, comment)] = self._definition(table, stored)
        if default not in (None, "NULL") or extra:
            fix = f"widen it to {wanted.native} yourself"
            raise UserError(f"column `{stored.name}` is too narrow, and has a default or is generated\n  {fix}")
        rest = f"{'' if nullable == 'YES' else 'NOT NULL'} COMMENT {self.string(comment)}"
        self.execute(f"ALTER TABLE {self.table(table)} MODIFY {self.definitions([wanted])} {rest}")
        return True

    def _definition(self, table: str, column: Column) -> list[tuple[Any, ...]]:
        return self.execute(f"""
            SELECT is_nullable, column_default, extra, column_comment FROM information_schema.columns
            WHERE {self._about(table)} AND column_name = {self.string(column.name)}""")

    def index(self, table: str, columns: Sequence[Column]) -> None:
        name = self.own_name(*(column.name for column in columns))
        exists = f"SELECT 1 FROM information_schema.statistics WHERE {self._about(table)} AND index_name = "
        if not self.execute(exists + self.string(name)):
            prefix = f"({min(191, 700 // len(columns))})"
            parts = (
                self.quote(each.name) + prefix * bool(re.match(r"\w*(text|blob)", each.native)) for each in columns
            )
            self.execute(f"CREATE INDEX {self.quote(name)} ON {self.table(table)} ({', '.join(parts)})")

    def comment(self, table: str, column: Column, text: str) -> None:
        [(nullable, default, extra, _)] = self._definition(table, column)
        if default in (None, "NULL") and not extra:  # Else it is somebody else's column, and stays as it is.
            rest = f"{'' if nullable == 'YES' else 'NOT NULL'} COMMENT {self.string(text[:1024])}"
            self.execute(f"ALTER TABLE {self.table(table)} MODIFY {self.definitions([column])} {rest}")

    def delete_matching(self, table: str, rows: str, condition: str) -> None:
        self.execute(f"DELETE t FROM {table} AS t JOIN {rows} AS s ON {condition}")

    def update_matching(self, table: str, rows: str, condition: str, columns: Sequence[Column]) -> None:
        changes = ", ".join(f"t.{name} = s.{name}" for name in (self.quote(column.name) for column in columns))
        self.execute(f"UPDATE {table} AS t JOIN {rows} AS s ON {condition} SET {changes}")


def _column_of(name: str, native: str) -> Column:
    if decimal := re.match(r"decimal\((\d+),(\d+)\)", native):
        precision, scale = map(int, decimal.groups())
        # Sums and products claim up to 65 digits that they seldom have.
        kind = pa.decimal128(min(precision, 38), min(scale, 38))
        return Column(name, kind, native, unbounded=precision > 38)
    kind = next((kind for pattern, kind in _KINDS.items() if re.match(pattern, native)), pa.string())
    digits = int((re.findall(r"\d", native) or [0])[0]) if "time" in native and pa.types.is_temporal(kind) else None
    varchar = re.match(r"varchar\((\d+)\)", native)
    return Column(name, kind, native, digits, length=int(varchar[1]) if varchar else None)


def _native_of(field: Any) -> str:
    """The type of a query's column, as far as `_column_of` cares."""
    code = next(name for name, value in vars(FIELD_TYPE).items() if name.isupper() and value == field.type_code)
    unsigned = bool(field.flags & FLAG.UNSIGNED)
    if code.endswith("DECIMAL"):
        return f"decimal({max(field.length - bool(field.scale) - (not unsigned), field.scale, 1)},{field.scale})"
    if code.endswith(("BLOB", "STRING", "VARCHAR")):
        return "blob" if field.charsetnr == _BINARY_CHARSET else "text"
    native = f"tinyint({field.length})" if code == "TINY" else _FIELD_NAMES.get(code, code.lower())
    return native + " unsigned" * (unsigned and "int" in native)


def _pieces(rows: pa.Array) -> Iterator[pa.Array]:
    """Runs of rows that each fit into one statement."""
    if len(rows) == 1 or as_bytes(rows).size <= _STATEMENT_BYTES:
        yield rows
    else:
        yield from _pieces(rows[: len(rows) // 2])
        yield from _pieces(rows[len(rows) // 2 :])
