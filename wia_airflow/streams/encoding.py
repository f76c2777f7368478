"""Turns a commit's rows into the keys and values of messages."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from io import BytesIO
from itertools import chain
from typing import Any

import pyarrow as pa

from wia_airflow.batch.commit import DELETED, Commit
from wia_airflow.batch.run import Run
from wia_airflow.batch.types import conform, type_name
from wia_airflow.errors import DataError, UserError, suggest
from wia_airflow.formats.arrays import no_rows, ordinary
from wia_airflow.formats.text import as_text, json_rows
from wia_airflow.spec.destinations.stream import StreamDestinationSpec
from wia_airflow.streams.decoding import protobuf, schema_text
from wia_airflow.streams.definitions import json_schema, proto_text
from wia_airflow.streams.registries import Definition, registry_of

Messages = list[tuple[bytes | None, bytes | None]]
Encode = Callable[[pa.RecordBatch], list[bytes]]
_ROWS_AT_ONCE = 10_000


class Encoder:
    def __init__(self, spec: StreamDestinationSpec, run: Run) -> None:
        self.spec, self.run = spec, run
        self._registry = spec.schema_registry and registry_of(spec.schema_registry, run)
        self._prepared: dict[pa.Schema, tuple[bytes, Encode]] = {}

    def messages(self, commit: Commit) -> Iterator[Messages]:
        """The schema is registered before this returns; the rows are encoded as they are asked for."""
        keys = list(commit.merge.keys if commit.merge else self.spec.key)
        if not commit.rows.count:
            return iter(())
        for name in {*keys} - {*commit.schema.names}:
            raise UserError(f"the rows have no column `{name}` for the key\n  {suggest(name, commit.schema.names)}")
        if commit.schema not in self._prepared:
            self._prepared[commit.schema] = self._prepare(ordinary(no_rows(commit.schema)).schema)
        header, encode = self._prepared[commit.schema]

        def encoded(batch: pa.RecordBatch) -> Messages:
            rows = ordinary(conform(batch, commit.schema))
            deleted = batch[DELETED].to_pylist() if DELETED in batch.schema.names else [False] * len(batch)
            values = iter(encode(rows.filter(pa.array([not each for each in deleted])) if any(deleted) else rows))
            return [
                (key, None if gone else header + next(values))
                for key, gone in zip(_keys(rows, keys), deleted, strict=True)
            ]

        slices = (
            batch.slice(at, _ROWS_AT_ONCE)
            for batch in commit.rows.batches()
            for at in range(0, len(batch), _ROWS_AT_ONCE)
        )
        return map(encoded, slices)

    def _prepare(self, columns: pa.Schema) -> tuple[bytes, Encode]:
        """What stands before each payload, and how payloads are made."""
        spec, message_type = self.spec, b""
        if spec.format == "json":
            text, encode = self._json(columns)
        elif spec.format == "avro":
            text, encode = self._avro(columns)
        else:
            text, encode, descriptor = self._protobuf(columns)
            message_type = self._registry.write_message_type(descriptor) if self._registry else b""
        encode(no_rows(columns))  # Columns that do not fit are refused before anything is registered.
        if not (self._registry and spec.schema_registry):
            return b"", encode
        subject = spec.schema_registry.subject or f"{spec.topic}-value"
        header = self._registry.register(spec.schema_registry, subject, Definition(spec.format, text))
        return header + message_type, encode

    def _json(self, columns: pa.Schema) -> tuple[str, Encode]:
        validator = None
        if self._given:
            from wia_airflow.formats.compatibility.json import validator_of

            try:
                validator = validator_of(self._given_json(), validate_formats=False)
            except ValueError as error:
                cause = f"{self.spec.schema_file} is not a JSON Schema: {str(error).splitlines()[0]}"
                raise UserError(f"{cause}\n  correct it") from None

        def encode(rows: pa.RecordBatch) -> list[bytes]:
            texts: list[bytes] = json_rows(rows).cast(pa.binary()).to_pylist()
            if validator:
                for error in chain.from_iterable(validator.iter_errors(json.loads(text)) for text in texts):
                    place = ".".join(["$", *map(str, error.instance_path)])
                    raise self._misfit(f"{place} fails `{''.join(map(str, error.schema_path[-1:])) or 'false'}`")
            return texts

        return self._given or json.dumps(json_schema(columns)), encode

    def _avro(self, columns: pa.Schema) -> tuple[str, Encode]:
        import fastavro

        from wia_airflow.formats.avro import avro_records
        from wia_airflow.formats.avro.schemas import Mapped, avro_schema

        schema = self._given_json() if self._given else avro_schema(columns)
        try:
            parsed, fields = fastavro.parse_schema(schema), Mapped(schema).columns
        except Exception as error:  # fastavro has no one class for these.
            raise UserError(f"{self.spec.schema_file} is not an Avro schema for rows: {error}\n  correct it") from None

        def encode(rows: pa.RecordBatch) -> list[bytes]:
            payloads = []
            for record in avro_records(self._as_fields(rows, fields) if self._given else rows):
                if self._given and not fastavro.validate(record, parsed, raise_errors=False):
                    wrong = (
                        each for each in schema["fields"] if record.get(each["name"]) is None and "default" not in each
                    )
                    hint = next((f"`{each['name']}` is null" for each in wrong if "null" not in each["type"]), None)
                    raise self._misfit(hint or "a value is null, or not among its symbols")
                fastavro.schemaless_writer(payload := BytesIO(), parsed, record)
                payloads.append(payload.getvalue())
            return payloads

        return json.dumps(schema), encode

    def _protobuf(self, columns: pa.Schema) -> tuple[str, Encode, Any]:
        if self._given:
            text, file = self._given, protobuf().compile_file(self.run.config.folder / (self.spec.schema_file or ""))
            if self._registry and any(not each.name.startswith("google/") for each in file.dependencies):
                raise UserError(f"{self.spec.schema_file} imports other files\n  to register it, put all in one")
        else:
            file = protobuf(".protos").compile_text(text := proto_text(columns))
        descriptor = protobuf().row_message(file, self.spec.message)
        filled = [column.name for column in columns if column.type != pa.null()]

        def encode(rows: pa.RecordBatch) -> list[bytes]:
            messages = protobuf().messages_of(rows.select(filled), descriptor)
            return [message.SerializeToString(deterministic=True) for message in messages]

        return text, encode, descriptor

    def _as_fields(self, rows: pa.RecordBatch, fields: pa.Schema) -> pa.RecordBatch:
        """The columns under the types of their fields, if no value changes by that."""
        columns = []
        for name, values in zip(rows.schema.names, rows.columns, strict=True):
            if name not in fields.names:
                raise self._misfit(f"it has no field `{name}`")
            kind = fields.field(name).type
            try:
                columns.append(cast := values.cast(kind))
                same = values.type in (kind, pa.null()) or cast.cast(values.type).equals(values)
            except pa.ArrowException:
                same = False
            if not same or (pa.types.is_timestamp(values.type) and values.type.tz != getattr(kind, "tz", "")):
                raise self._misfit(f"`{name}` is {type_name(kind)} there, which would change its values")
        return pa.RecordBatch.from_arrays(columns, rows.schema.names)

    def _misfit(self, cause: str) -> DataError:
        return DataError(
            f"a row does not fit {self.spec.schema_file}: {cause}\n  change the schema, or the rows in a step"
        )

    def _given_json(self) -> Any:
        try:
            return json.loads(self._given or "")
        except ValueError as error:
            raise UserError(f"{self.spec.schema_file} is not JSON: {error}\n  correct it") from None

    @cached_property
    def _given(self) -> str | None:
        return self.spec.schema_file and schema_text(self.run.config.folder / self.spec.schema_file)


def _keys(rows: pa.RecordBatch, names: list[str]) -> list[bytes | None]:
    if not names:
        return [None] * len(rows)
    if len(names) > 1 or pa.types.is_nested((values := rows[names[0]]).type):
        values = json_rows(rows.select(names))
    keys: list[bytes | None] = (values if values.type == pa.binary() else as_text(values)).cast(pa.binary()).to_pylist()
    return keys
