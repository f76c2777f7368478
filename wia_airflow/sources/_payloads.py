"""Records that arrive one by one as bytes, from an API or a topic. They are staged, and decoded on landing."""

import json
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.staging import stage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.formats import Part, Spelling
from wia_airflow.formats.documents import SAMPLE_RECORDS, Chunk, Documents, Record
from wia_airflow.formats.inference import Judge, Reading
from wia_airflow.formats.json.chunks import Lines, reason_of
from wia_airflow.formats.shapes import JSON, BadValueError, Shape
from wia_airflow.spec.typenames import MAX_NESTING

PAYLOAD = pa.field("_wia_payload", pa.binary())
_CHUNK_BYTES = 2 << 20


def binary_array(values: Sequence[Any]) -> pa.Array:
    """Of bytes, none of them None. `pa.array` would import pandas."""
    offsets = array("i", accumulate(map(len, values), initial=0))
    return pa.Array.from_buffers(
        pa.binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )


def integers(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """Of a buffer of 64-bit integers."""
    return pa.Array.from_buffers(kind or pa.int64(), len(values), [None, pa.py_buffer(values)])


@dataclass
class Payloads:
    """Staged rows of `PAYLOAD` and whatever goes along with each."""

    origin: str
    staged: Dataset
    carried: dict[str, str]
    """The columns that are added to the decoded ones, each with its name there."""
    undecodable: dict[int, str] = field(default_factory=dict)
    """Once they have landed: the index of each payload that was left out, with the reason."""

    @property
    def added(self) -> pa.Schema:
        return pa.schema([self.staged.columns.field(old).with_name(new) for old, new in self.carried.items()])

    def slices(self, size: int, first: int | None = None) -> Iterator[tuple[int, pa.Array, pa.RecordBatch]]:
        """The index of the first, the payloads, and the carried columns, for about `size` bytes at a time."""
        index = 0
        for batch in self.staged.batches([PAYLOAD.name, *self.carried]):
            batch = batch.rename_columns([PAYLOAD.name, *self.carried.values()])
            step, start = max(1, len(batch) * size // max(batch.nbytes, 1)), 0
            while start < len(batch):
                some = batch.slice(start, min(step, first) if first and not index else step)
                yield index, some.column(0), some.remove_column(0)
                index, start = index + len(some), start + len(some)

    def as_json(
        self, reading: Reading, work: Workspace, null_values: Sequence[str] = (), spelling: Spelling | None = None
    ) -> Part:
        """Each is one object."""

        def chunks(_: int) -> Iterator[Chunk]:
            return (_JsonObjects(self, reading.judge, *each) for each in self.slices(_CHUNK_BYTES, SAMPLE_RECORDS))

        return Documents(
            [self.origin], chunks, reading, work, null_values, carried=self.added, spelling=spelling
        ).part()

    def rows_at(self, indexes: Sequence[int]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The staged rows at these sorted indexes."""
        start, at = 0, 0
        for batch in self.staged.batches():
            while at < len(indexes) and indexes[at] < start + len(batch):
                yield indexes[at], batch.slice(indexes[at] - start, 1).to_pylist()[0]
                at += 1
            start += len(batch)


class _JsonObjects(Chunk):
    def __init__(
        self, payloads: Payloads, judge: Judge | None, first: int, texts: pa.Array, carried: pa.RecordBatch
    ) -> None:
        self.payloads, self.first, self.texts, self.all_carried = payloads, first, texts, carried
        self.judge = judge
        self.carried = carried if payloads.carried else None

    def quickly(self, schema: pa.Schema) -> pa.RecordBatch | None:
        texts = pc.ascii_trim_whitespace(self.texts.view(pa.string()))
        # JSON has no `}` and `{` with only a line break between them, so no object can span two of these.
        if self.judge or not pc.all(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))).as_py():
            return None
        whole = pa.ListArray.from_arrays(
            integers(array("q", [0, len(texts)])).cast(pa.int32()), texts.view(pa.binary())
        )
        data = pc.binary_join(whole, binary_array([b"\n"])[0])[0].as_py()
        batch = Lines(data, 1, self.payloads.origin).quickly(schema)
        return batch if batch is not None and len(batch) == len(texts) else None

    def records(self) -> list[Record]:
        records: dict[int, Record] = {}
        for at, data in enumerate(self.texts.to_pylist()):
            try:
                records[at] = _json_object(data)
            except UnicodeError:
                self.payloads.undecodable[self.first + at] = "it is not text in UTF-8"
            except (ValueError, RecursionError) as error:
                self.payloads.undecodable[self.first + at] = reason_of(error)
        if self.judge:
            places = list(records)
            for index, reason in self.judge.faults(list(records.values())).items():
                del records[places[index]]
                self.payloads.undecodable[self.first + places[index]] = reason
        if self.payloads.carried:
            self.carried = self.all_carried.take(integers(array("q", records)))
        return list(records.values())


def _json_object(data: bytes) -> Record:
    """Whatever would later fail the whole batch fails here, where it is one record's fault."""
    record = JSON.decode(data.decode("utf-8-sig"))
    if not isinstance(record, dict):
        raise BadValueError("it is not a JSON object")
    if data.count(b"{") + data.count(b"[") >= MAX_NESTING:
        Shape().observe_objects([record])
    if b"\\ud" in data or b"\\uD" in data:
        json.dumps(record, ensure_ascii=False).encode()  # Half of a surrogate pair is no character.
    return record


def stage_tuples(work: Workspace, schema: pa.Schema, rows: Iterator[tuple[Any, ...]]) -> Dataset:
    """For rejects, which are made one by one."""
    groups = iter(lambda: list(islice(rows, 1000)), [])
    batches = (pa.RecordBatch.from_struct_array(pa.array(group, pa.struct(schema))) for group in groups)
    return stage(work, schema, batches, final=True)
