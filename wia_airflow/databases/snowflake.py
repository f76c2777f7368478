"""Snowflake. Rows come out as Arrow, and go in as Parquet through a stage and a transient table."""

import io
import re
import time
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import snowflake.connector
from snowflake.connector import errors
from snowflake.connector.constants import FIELD_ID_TO_NAME

from wia_airflow.databases.session import CONNECT_SECONDS, Batches, Column, Session, plain_type
from wia_airflow.errors import DataError, TransientError, UserError, WiaError

_KINDS = {
    "BOOLEAN": pa.bool_(),
    "REAL": pa.float64(),
    "TEXT": pa.string(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    "TIMESTAMP_TZ": pa.timestamp("us", "UTC"),
    "TIMESTAMP_LTZ": pa.timestamp("us", "UTC"),
}
_NATIVES = {kind: native for native, kind in reversed(_KINDS.items())} | {pa.float64(): "DOUBLE"}
_SEMI_STRUCTURED = ("VARIANT", "OBJECT", "ARRAY", "MAP")
_PLAIN = r"[a-z_][a-z0-9_$]*"
_MISSING = 2003
_HOLDER, _ABANDONED_SECONDS = "_wia_rows_", 7 * 86_400


class Snowflake(Session):
    failures = (errors.Error,)
    max_name = 255
    transactional_ddl = False
    stages_rows = True
    _holder: str | None = None
    _has_schema = False

    @cached_property
    def _lower_case(self) -> set[str]:
        return set()

    def connect(self) -> Any:
        keys, method = dict(self.endpoint.keys), self.endpoint.method
        extra = self.endpoint.secrets.extra
        if method == "key" or (method == "basic" and extra.keys() & {"private_key_file", "private_key_content"}):
            keys["private_key"] = self._private_key()
        elif method == "basic":
            keys["password"] = self.endpoint.password()
        else:
            keys["authenticator"] = "oauth" if method == "oauth" else "PROGRAMMATIC_ACCESS_TOKEN"
            keys["token"] = self.endpoint.password()
        zone = self.work.zone.key if self.purpose == "query" else "UTC"
        return snowflake.connector.connect(
            **keys,
            **{key: extra[key] for key in ("region", "protocol") if key in extra},
            autocommit=True,
            login_timeout=CONNECT_SECONDS,
            backoff_policy=_pauses,
            arrow_number_to_decimal=True,
            platform_detection_timeout_seconds=0,  # Else it asks every cloud's metadata service where it runs.
            session_parameters={"TIMEZONE": zone, "QUERY_TAG": "wia-airflow", "CLIENT_TELEMETRY_ENABLED": False},
        )

    def _private_key(self) -> bytes:
        """From where Airflow's Snowflake connection keeps it. The password is the key's passphrase."""
        from cryptography.hazmat.primitives import serialization as codec

        secrets = self.endpoint.secrets
        try:
            text = secrets.extra.get("private_key_content") or Path(secrets.extra["private_key_file"]).read_text()
            pem = text.encode() if "-----" in text else b64decode(text)
            key = codec.load_pem_private_key(pem, secrets.password.encode() if secrets.password else None)
        except (KeyError, OSError, ValueError, TypeError):
            fix = "give a PEM key as the extra `private_key_content` or `private_key_file`, its passphrase as password"
            raise UserError(f"the connection `{secrets.id}` has no private key that can be read\n  {fix}") from None
        return key.private_bytes(codec.Encoding.DER, codec.PrivateFormat.PKCS8, codec.NoEncryption())

    def explain(self, error: Any) -> WiaError:
        state, said = error.sqlstate or "", self.endpoint.scrubbed(error.raw_msg or error)
        refused = state == "28000" or (state == "08001" and type(error) is errors.DatabaseError)
        if refused or isinstance(error, errors.ForbiddenError):
            return UserError(f"{self.endpoint} refused the login: {said}\n  {self.endpoint.where_to_mend}")
        if state.startswith(("22", "23")):
            return DataError(f"{self.endpoint} refused a row: {self.work.quote(said)}\n  mend or filter it in a step")
        if isinstance(error, errors.ProgrammingError) and state != "57014":
            return UserError(f"{self.endpoint}: {said}\n  check `connection`, and the privileges of its `role`")
        return TransientError(f"{self.endpoint}: {said}")

    def cancel(self) -> None:
        self.connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({self.connection.session_id})")

    def quote(self, name: str) -> str:
        """A plain lower-case name means what it would without quotes, which is upper case."""
        return super().quote(name.upper() if re.fullmatch(_PLAIN, name) and name not in self._lower_case else name)

    def string(self, text: str) -> str:
        return super().string(text.replace("\\", "\\\\"))

    def moment(self, value: date | datetime) -> str:
        kind = ("TIMESTAMP_TZ" if value.tzinfo else "TIMESTAMP_NTZ") if isinstance(value, datetime) else "DATE"
        return f"'{value}'::{kind}"

    def columns_of(self, table: str) -> list[Column] | None:
        with self.errors():
            try:
                return self._described(self.table(table))
            except errors.ProgrammingError as error:
                if error.errno != _MISSING:
                    raise
        return None

    def describe(self, relation: str) -> list[Column]:
        with self.errors():
            return self._described(relation)

    def _described(self, relation: str) -> list[Column]:
        columns = []
        for found in self.connection.cursor().describe(f"SELECT * FROM {relation}"):
            name = found.name.lower() if re.fullmatch(r"[A-Z_][A-Z0-9_$]*", found.name) else found.name
            if re.fullmatch(_PLAIN, found.name):  # It was created in quotes.
                self._lower_case.add(name)
            native = FIELD_ID_TO_NAME[found.type_code]
            if native == "FIXED":
                kind = pa.decimal128(found.precision, found.scale) if found.scale else pa.int64()
                wide = not found.scale and found.precision > 19  # Any INTEGER is NUMBER(38,0).
                columns.append(Column(name, kind, f"NUMBER({found.precision},{found.scale})", unbounded=wide))
            else:
                kind = _KINDS.get(native, pa.string())
                digits = found.scale if native.startswith("TIME") else None
                columns.append(Column(name, kind, "DOUBLE" if native == "REAL" else native, digits))
        return columns

    def primary_key(self, table: str) -> list[str]:
        with self.errors():
            cursor = self.connection.cursor(snowflake.connector.DictCursor)
            found = cursor.execute(f"SHOW PRIMARY KEYS IN TABLE {self.table(table)}").fetchall()
        names = [row["column_name"] for row in sorted(found, key=lambda row: row["key_sequence"])]
        return [name.lower() if self.quote(name.lower()) == f'"{name}"' else name for name in names]

    def read(self, relation: str, columns: Sequence[Column], where: str = "true") -> Batches:
        with self.errors():
            cursor = self.connection.cursor().execute(f"SELECT {self.listed(columns)} FROM {relation} WHERE {where}")
            for table in cursor.fetch_arrow_batches():
                for batch in table.to_batches():
                    yield pa.record_batch(list(map(_raw, batch.columns)), [column.name for column in columns])

    def has_nan(self, column: Column) -> bool:
        return bool(pa.types.is_floating(column.kind))

    @contextmanager
    def snapshot(self, table: str | None) -> Iterator[None]:
        """Each statement sees a state of its own, and a transaction would not change that."""
        yield

    def column_for(self, name: str, kind: pa.DataType) -> Column:
        if pa.types.is_nested(kind):
            return Column(name, pa.string(), "VARIANT")
        kind = plain_type(name, kind)
        if pa.types.is_decimal(kind):
            return Column(name, kind, f"NUMBER({kind.precision},{kind.scale})")
        if pa.types.is_integer(kind):
            return Column(name, pa.int64(), "NUMBER(19,0)")
        kind = pa.float64() if kind == pa.float32() else kind
        return Column(name, kind, _NATIVES[kind])

    def holding(self, columns: Sequence[Column], batches: Iterable[pa.RecordBatch], keys: Sequence[Column] = ()) -> str:
        self._drop_holders()
        name = f"{_HOLDER}{int(time.time())}_{uuid4().hex[:12]}"
        as_text = [
            column._replace(native="TEXT") if column.native in _SEMI_STRUCTURED else column for column in columns
        ]
        self.execute(f"CREATE TRANSIENT TABLE {self.table(name)} ({self.definitions(as_text)})")
        self._holder = name
        self.write(self.table(name), columns, batches)
        return self.table(name)

    def _drop_holders(self) -> None:
        """Drop the table of the commit before, or at first those that killed runs left long ago."""
        if self._holder:
            names = [self._holder]
        else:
            found = (row[1].lower() for row in self.execute(f"SHOW TABLES LIKE '{_HOLDER.upper()}%'"))
            made = {name: re.fullmatch(rf"{_HOLDER}(\d+)_[0-9a-f]{{12}}", name) for name in found}
            names = [name for name, at in made.items() if at and int(at[1]) < time.time() - _ABANDONED_SECONDS]
        for name in names:
            self.execute(f"DROP TABLE IF EXISTS {self.table(name)}")

    def close(self) -> None:
        if self._holder and "connection" in vars(self):
            with suppress(WiaError):
                self.execute("ROLLBACK")  # Any DDL would commit what is open.
                self._drop_holders()
        super().close()

    def write(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        """Through the table's own stage, straight from memory."""
        schema, dot, name = table.rpartition(".")
        own_stage = f"@{schema}{dot}%{name[1:-1]}"
        for batch in batches:
            pq.write_table(pa.table(batch), file := io.BytesIO())
            file.seek(0)
            with self.errors():
                put = f"PUT file://{uuid4().hex}.parquet {own_stage} AUTO_COMPRESS = FALSE"
                self.connection.cursor().execute(put, file_stream=file)
        self.execute(f"""
            COPY INTO {table} FROM {own_stage} MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE PURGE = TRUE
            FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)""")

    def held(self, column: Column) -> str:
        value = super().held(column)
        return f"PARSE_JSON({value})" if column.native in _SEMI_STRUCTURED else value

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        """There are no locks to ask for. `hold_ledgers` makes up for it."""
        if not self._has_schema and (schema := self.endpoint.keys.get("schema")):
            if not self.execute(f"SHOW SCHEMAS LIKE {self.string(schema)}"):
                self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}")
                self.execute(f"USE SCHEMA {self.quote(schema)}")
            self._has_schema = True
        yield

    def create_ledgers(self, table: str) -> None:
        # With a row from the start, so that even the first two commits have something to queue for.
        row = "SELECT ''::TEXT AS pipeline, NULL::TEXT AS commit_id, NULL::TEXT AS ledger"
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(table)} AS {row}")

    def hold_ledgers(self, table: str) -> None:
        self.execute(f"UPDATE {self.table(table)} SET pipeline = pipeline")

    def index(self, table: str, columns: Sequence[Column]) -> None:
        """Snowflake has none."""


def _pauses() -> Iterator[int]:
    """Seconds between the tries of one request. Left alone, the connector would try for ever."""
    yield from (1, 1, 2, 4, 8)
    raise errors.OperationalError("the service does not answer")


def _raw(values: pa.Array) -> pa.Array:
    """Text, because the connector picks the width of a number and the unit of a time anew for each batch."""
    kind = values.type
    if pa.types.is_binary(kind):
        return values
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    text = values.cast(pa.string())
    return (
        pc.replace_substring_regex(text, r"\.0+(Z?)$|(\.\d*[1-9])0+(Z?)$", r"\1\2\3")
        if pa.types.is_temporal(kind)
        else text
    )
