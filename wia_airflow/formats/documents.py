"""Reads records that carry no schema: JSON, YAML and XML.

The columns are taken from the first records. If a later one does not fit, all are looked at and reading starts again.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wia_airflow.batch.threads import in_parallel
from wia_airflow.batch.workspace import Workspace
from wia_airflow.errors import DataError
from wia_airflow.formats import Malformed, Part, Spelling
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.shapes import BadValueError, Shape, field_of
from wia_airflow.spec.formats import ReadOptions
from wia_airflow.storage import File

log = logging.getLogger(__name__)

SAMPLE_RECORDS = 200
CHUNK_RECORDS = 5_000

Record = dict[str, Any]


class Chunk(ABC):
    """Some records of one origin, in order."""

    carried: pa.RecordBatch | None = None
    """Columns that go along with them as they are."""

    @abstractmethod
    def records(self) -> Iterable[Record | Malformed]: ...

    def quickly(self, schema: pa.Schema) -> pa.RecordBatch | None:
        """The records without Python objects, if they fit `schema` exactly. Called on any thread."""
        return None


@dataclass
class Parsed(Chunk):
    parsed: Sequence[Record | Malformed]

    def records(self) -> Iterable[Record | Malformed]:
        return self.parsed


Chunks = Callable[[int], Iterator[Chunk]]
"""Reads the origin with that index from its start."""


@dataclass
class Documents:
    origins: Sequence[str]
    chunks: Chunks
    reading: Reading
    work: Workspace
    null_values: Sequence[str] = ()
    shape: Shape = field(default_factory=Shape)
    carried: pa.Schema = field(default_factory=lambda: pa.schema([]))
    spelling: Spelling | None = None

    def part(self) -> Part:
        seen = 0
        for which, chunk in self._all_chunks():
            seen += len(self._observe(which, chunk, None, SAMPLE_RECORDS))
            if seen >= SAMPLE_RECORDS:
                break
        return self._part()

    def _part(self) -> Part:
        schema = self._schema()
        names = [name or f"column_{position}" for position, name in enumerate(schema.names, 1)]
        shapes = zip(names, self.shape.fields.values(), strict=True)
        untyped = frozenset(name for name, shape in shapes if shape.open_to_typing)
        columns = pa.schema([*zip(names, schema.types, strict=True), *self.carried])
        part = _DocumentPart(self.origins, columns, untyped=untyped, spelling=self.spelling, documents=self)
        part.read_with(lambda: self._batches(schema, part))
        return part

    def widened(self) -> Part:
        """The part that fits every record."""
        schemas = [self._schema()]
        for which, chunk, batch in in_parallel(lambda each: (*each, each[1].quickly(schemas[0])), self._all_chunks()):
            if batch is None or self.null_values:
                self._observe(which, chunk, None)
                schemas[0] = self._schema()
        return self._part()

    def _all_chunks(self) -> Iterator[tuple[int, Chunk]]:
        for which in range(len(self.origins)):
            for chunk in self.chunks(which):
                self.work.checkpoint()
                yield which, chunk

    def _declared_as_text(self, name: str) -> pa.DataType | None:
        """The column's declared type, if its values have to get there as text."""
        declared, found = self.reading.declared_for(name), self.shape.fields[name].type
        if declared is None or declared == found != pa.string() or pa.types.is_null(found):
            return None
        as_text = declared == pa.string() or found == pa.string() or any(map(pa.types.is_nested, (declared, found)))
        return declared if as_text else None

    def _schema(self) -> pa.Schema:
        fields = self.shape.fields.items()
        return pa.schema(
            [(name, pa.string() if self._declared_as_text(name) is not None else each.type) for name, each in fields]
        )

    def _batches(self, schema: pa.Schema, part: Part) -> Iterator[tuple[int, pa.RecordBatch]]:
        # A string where an object is declared must not pass for that object's JSON.
        slowly = self.null_values or any(
            kind is not None and pa.types.is_nested(kind) for kind in map(self._declared_as_text, schema.names)
        )
        attempts = in_parallel(lambda each: (*each, None if slowly else each[1].quickly(schema)), self._all_chunks())
        for which, chunk, batch in attempts:
            if batch is None:
                records = self._observe(which, chunk, part)
                if self._schema() != schema:
                    raise _WidenedError
                if not records:
                    continue
                batch = self._build(which, records, schema)
            extra = chunk.carried.columns if chunk.carried is not None else []
            yield which, pa.RecordBatch.from_arrays([*batch.columns, *extra], schema=part.columns)

    def _observe(self, which: int, chunk: Chunk, part: Part | None, limit: int | None = None) -> list[Record]:
        records = []
        for record in chunk.records():
            if not isinstance(record, Malformed):
                records.append(record)
                if len(records) == limit:
                    break
            elif not self.reading.quarantine or chunk.carried is not None:
                fix = "correct the record, or set `on_bad_row: quarantine`"
                line = f", line {record.line}" if record.line else ""
                raise DataError(f"{self.origins[which]}{line}: {record.reason}\n  {fix}")
            elif part:
                part.left_out.append((self.origins[which], record))
        if nulls := frozenset(self.null_values):
            records = [{k: None if type(v) is str and v in nulls else v for k, v in each.items()} for each in records]
        try:
            self.shape.observe_objects(records)
        except BadValueError as error:
            raise DataError(f"{self.origins[which]}: {error}\n  flatten or split the records") from None
        return records

    def _build(self, which: int, records: list[Record], schema: pa.Schema) -> pa.RecordBatch:
        if not schema and not self.carried:
            raise DataError(f"{self.origins[which]}: the records have no keys\n  check `options.records`")
        columns = []
        for name, shape in self.shape.fields.items():
            values, declared = field_of(records, name), self._declared_as_text(name)
            try:
                columns.append(shape.as_declared(values, declared) if declared is not None else shape.build(values))
            except UnicodeError:
                cause = f"column `{name}` holds half of a surrogate pair, which is no character"
                raise DataError(f"{self.origins[which]}: {cause}\n  correct the `\\u` escape") from None
        return pa.RecordBatch.from_arrays(columns, schema=schema)


class _WidenedError(pa.ArrowInvalid):  # type: ignore[misc]
    """A record does not fit the columns so far."""


@dataclass
class _DocumentPart(Part):
    documents: Documents = field(kw_only=True)

    def retry(self, error: Exception, work: Workspace) -> list[Part]:
        if isinstance(self.failure, _WidenedError):
            return [self.documents.widened()]
        return super().retry(error, work)


def file_documents(
    files: Sequence[File], chunks: Chunks, options: ReadOptions, reading: Reading, work: Workspace
) -> Part:
    """The part for JSON or YAML files. Their numbers have a spelling of their own, but their dates do not."""
    spelling = Spelling(date_order=options.date_order, delimiter=",")
    return Documents([file.url for file in files], chunks, reading, work, options.null_values, spelling=spelling).part()


def chunked(records: Iterable[tuple[Record | Malformed, int]]) -> Iterator[Chunk]:
    """Records, each with its size in bytes, in chunks of a bounded size. The first is small, being the sample."""
    waiting: list[Record | Malformed] = []
    size, limit = 0, SAMPLE_RECORDS
    for record, length in records:
        waiting.append(record)
        size += length
        if len(waiting) >= limit or size > 4 << 20:
            yield Parsed(waiting)
            waiting, size, limit = [], 0, CHUNK_RECORDS
    if waiting:
        yield Parsed(waiting)


def keys_of(records: str | None) -> list[str]:
    """The steps of a path such as `data.items`."""
    return [key for key in (records or "").removeprefix("$").split(".") if key]


def unwrapped(document: Record | Malformed, origin: str) -> list[Record | Malformed]:
    """The rows of a file that is one object: those under its only key, else the object itself."""
    entries = document if isinstance(document, dict) else {}
    lists = [key for key, value in entries.items() if type(value) is list and {*map(type, value)} <= {dict}]
    if lists and len(entries) == 1:
        return list(entries[lists[0]])
    if lists := [key for key in lists if len(entries[key]) > 1]:
        log.warning(f"{origin} is read as one row; if its rows are under `{lists[0]}`, set `options.records` to that")
    return [document]
