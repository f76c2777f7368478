"""Finds the schema that a message is written in, and turns payloads of that schema into rows."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from wia_airflow import registry
from wia_airflow.batch.run import Run
from wia_airflow.errors import UserError
from wia_airflow.formats.arrays import no_rows, ordinary
from wia_airflow.formats.schemas import described_columns, json_columns
from wia_airflow.spec.sources.stream import StreamSourceSpec
from wia_airflow.streams.avro_columns import IrregularError, decode_columns
from wia_airflow.streams.registries import Definition, UndecodableError, registry_of

BARE_VALUE = "_wia_value"
"""The column for a key that is no record."""


class Framing(NamedTuple):
    """All that stands before a payload."""

    header: bytes = b""
    message_type: bytes = b""


class Decoder(ABC):
    columns: pa.Schema

    def decode(self, payloads: pa.Array) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The rows, and the reason for each payload that has none."""
        records, reasons = {}, {}
        for at, data in enumerate(payloads.to_pylist()):
            try:
                records[at] = self._parse(data)
            except Exception as error:  # The libraries let through whatever a wrong length or index raises.
                reasons[at] = f"it does not match its schema ({type(error).__name__})"
        with suppress(ValueError, OverflowError):
            return self._build(list(records.values())), reasons
        for at in list(records):
            try:
                self._build([records[at]])
            except (ValueError, OverflowError):
                del records[at]
                reasons[at] = "it has a value that its column would change, such as a time with nanoseconds"
        return self._build(list(records.values())), reasons

    @abstractmethod
    def _parse(self, data: bytes) -> Any: ...

    @abstractmethod
    def _build(self, records: list[Any]) -> pa.RecordBatch: ...


class AvroDecoder(Decoder):
    def __init__(self, definition: Definition, bare_name: str) -> None:
        import fastavro

        from wia_airflow.formats.avro.schemas import Mapped

        schema = _whole_avro_schema(definition)
        if not (isinstance(schema, dict) and schema.get("type") == "record"):
            schema = {"type": "record", "name": "_", "fields": [{"name": bare_name, "type": schema}]}
        self._mapped = Mapped(schema)
        self._read, self._parsed = fastavro.schemaless_reader, fastavro.parse_schema(self._mapped.plain)
        self.columns = ordinary(no_rows(self._mapped.columns)).schema

    def decode(self, payloads: pa.Array) -> tuple[pa.RecordBatch, dict[int, str]]:
        try:
            return ordinary(decode_columns(payloads, self._mapped.plain, self._mapped.columns)), {}
        except IrregularError:
            return super().decode(payloads)

    def _parse(self, data: bytes) -> Any:
        record = self._read(stream := BytesIO(data), self._parsed, None)
        if stream.read(1):
            raise BufferError
        return record

    def _build(self, records: list[Any]) -> pa.RecordBatch:
        from wia_airflow.formats.avro import avro_batch

        (batch := avro_batch(records, self._mapped)).validate(full=True)
        return batch


class ProtobufDecoder(Decoder):
    def __init__(self, descriptor: Any) -> None:
        from google.protobuf.message_factory import GetMessageClass

        self._descriptor, self._class = descriptor, GetMessageClass(descriptor)
        self.columns = protobuf().columns_of(descriptor)

    def _parse(self, data: bytes) -> Any:
        return self._class.FromString(data)

    def _build(self, records: list[Any]) -> pa.RecordBatch:
        return protobuf().batch_of(records, self._descriptor)


def protobuf(module: str = "") -> Any:
    return registry.load(f"wia_airflow.formats.protobuf{module}", "protobuf")


def schema_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read the schema {path}: {error}\n  `schema` is relative to the config file") from None


def _whole_avro_schema(definition: Definition) -> Any:
    """With each type that it takes from another schema written out where it is first used."""
    schema = json.loads(definition.text)
    if not definition.references:
        return schema
    import fastavro.schema

    named: dict[str, Any] = {}
    for text in (*definition.references.values(), definition.text):
        schema = fastavro.parse_schema(json.loads(text), named)

    def written_out(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(written_out, part))
        if isinstance(part, dict):
            if part["type"] in ("record", "enum", "fixed"):
                named.pop(part["name"], None)
            return part | {key: written_out(part[key]) for key in ("type", "fields", "items", "values") if key in part}
        return written_out(named[part]) if part in named else part

    return written_out(schema)


class Schemas:
    """The schemas that a source's messages name. Each is fetched once."""

    def __init__(self, spec: StreamSourceSpec, run: Run) -> None:
        self.spec, self.run = spec, run
        self._registry = spec.schema_registry and registry_of(spec.schema_registry, run)
        self.header_size = self._registry.header_size if self._registry else 0
        self._definitions: dict[bytes, Definition | UndecodableError] = {}
        self._files: dict[bytes, Any] = {}
        self._decoders: dict[tuple[Framing, str], Decoder] = {}

    def plain_framing(self, header: bytes) -> Framing | None:
        """That of all values which start with these `header_size` bytes, if no more is needed to tell it."""
        if not self._registry:
            return Framing()
        if len(header) == self.header_size and self._registry.is_plain(header) and self.spec.format != "protobuf":
            with suppress(UndecodableError):
                self.definition(header, self.spec.format)
                return Framing(header)
        return None

    def unwrap(self, data: bytes, message: Any, part: str) -> tuple[Framing, bytes]:
        """The framing and the payload of a `key` or `value`."""
        assert self._registry
        header, payload = self._registry.unwrap(data, message, part)
        definition = self.definition(header, self.spec.format if part == "value" else self.spec.key_format)
        if definition.format != "protobuf":
            return Framing(header), payload
        end = self._registry.read_message_type(self._file(header), payload)[1]
        return Framing(header, payload[:end]), payload[end:]

    def definition(self, header: bytes, expected: str) -> Definition:
        assert self._registry
        if header not in self._definitions:
            try:
                self._definitions[header] = self._registry.definition(header)
            except UndecodableError as error:
                self._definitions[header] = error
        if isinstance(found := self._definitions[header], UndecodableError):
            raise found.with_traceback(None)
        if found.format != expected:
            raise UndecodableError(f"its schema is for {found.format}, not for {expected}")
        return found

    def json_types(self, headers: Iterable[bytes]) -> dict[str, pa.DataType]:
        """The types on which these JSON Schemas agree. The values decide the others."""
        if not self._registry:
            return described_columns(self._path) if self.spec.schema_file else {}
        found: dict[str, set[pa.DataType]] = {}
        for header in headers:
            for name, kind in json_columns(json.loads(self.definition(header, "json").text)).items():
                found.setdefault(name, set()).add(kind)
        return {name: kinds.pop() for name, kinds in found.items() if len(kinds) == 1}

    def decoder(self, framing: Framing, bare_name: str = "value") -> Decoder:
        """For Avro and Protobuf. `bare_name` is the column for what is no record."""
        if known := self._decoders.get(key := (framing, bare_name)):
            return known
        try:
            self._decoders[key] = self._new_decoder(framing, bare_name)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"a schema of topic `{self.spec.topic}` cannot be used: {error}") from None
        return self._decoders[key]

    def _new_decoder(self, framing: Framing, bare_name: str) -> Decoder:
        if self._registry:
            if framing.message_type:
                descriptor, _ = self._registry.read_message_type(self._file(framing.header), framing.message_type)
                return ProtobufDecoder(descriptor)
            return AvroDecoder(self.definition(framing.header, "avro"), bare_name)
        if self.spec.format == "avro":
            return AvroDecoder(Definition("avro", schema_text(self._path)), bare_name)
        return ProtobufDecoder(protobuf().row_message(protobuf().compile_file(self._path), self.spec.message))

    def _file(self, header: bytes) -> Any:
        if header not in self._files:
            found = self.definition(header, "protobuf")
            self._files[header] = protobuf(".protos").compile_text(found.text, found.references)
        return self._files[header]

    @cached_property
    def _path(self) -> Path:
        return self.run.config.folder / (self.spec.schema_file or "")
