"""`COPY` as CSV: the way in and out that every type and every query has."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wia_airflow.batch.workspace import Workspace
from wia_airflow.databases.session import Batches, Column, Session
from wia_airflow.databases.text import rendered, scalar
from wia_airflow.formats.text import as_bytes, joined, or_else

_CHUNK_BYTES = 8 << 20


def read(session: Session, query: str, columns: Sequence[Column]) -> Batches:
    header = b"\n"  # Arrow would drop a byte order mark from the very first value.
    with session.errors(), session.connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv)") as copy:
        chunk = bytearray(header)
        for row in copy:
            chunk += row
            if len(chunk) > _CHUNK_BYTES:
                yield from _split(chunk, columns)
                chunk = bytearray(header)
    if chunk != header:
        yield from _split(chunk, columns)


def _split(chunk: bytearray, columns: Sequence[Column]) -> Batches:
    names = [column.name for column in columns]
    table = pa.csv.read_csv(
        pa.py_buffer(chunk),
        pa.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(chunk) + 1, use_threads=False),
        pa.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    yield from table.to_batches()


def encoded(batches: Iterable[pa.RecordBatch], columns: Sequence[Column], work: Workspace) -> Iterator[memoryview]:
    for batch in batches:
        cells: list[pa.Array | str] = []
        for values, column in zip(batch.columns, columns, strict=True):
            quoted = joined('"', pc.replace_substring(_text(values, column.kind, column.name, work), '"', '""'), '"')
            cells += [or_else(quoted, ""), ","]
        yield memoryview(as_bytes(joined(*cells[:-1], "\n")))


def _text(values: pa.Array, kind: pa.DataType, name: str, work: Workspace) -> pa.Array:
    if not pa.types.is_list(kind):
        text = rendered(values, name, work)
        return joined("\\x", text) if pa.types.is_binary(kind) else text
    values = pa.concat_arrays([values])  # So that it starts at its first element.
    escaped = pc.replace_substring_regex(_text(values.values, kind.value_type, name, work), r'["\\]', r"\\\0")
    elements = or_else(joined('"', escaped, '"'), "NULL")
    lists = pa.ListArray.from_arrays(values.offsets, elements, mask=values.is_null())
    return joined("{", pc.binary_join(lists, scalar(",")), "}")
