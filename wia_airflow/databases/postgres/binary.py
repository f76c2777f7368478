"""Encodes rows for a binary `COPY`, which spares the server all parsing. Each column is encoded whole, with NumPy."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.databases.postgres.types import bare
from wia_airflow.databases.session import Column
from wia_airflow.databases.text import scalar
from wia_airflow.formats.text import as_bytes

EPOCH_DAYS = 10_957
"""PostgreSQL counts from 2000, Arrow from 1970."""
EPOCH_MICROSECONDS = EPOCH_DAYS * 86_400_000_000
_HEADER, _TRAILER, _NULL = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff", b"\xff\xff\xff\xff"
_ROWS = 16_384
_TEXTS = ("text", "character varying", "character", "bytea", "json")
_FIXED = {
    "boolean": ("i1", 0),
    "integer": ("i4", 0),
    "bigint": ("i8", 0),
    "real": ("i4", 0),
    "double precision": ("i8", 0),
    "date": ("i4", EPOCH_DAYS),
    "time without time zone": ("i8", 0),
    "timestamp without time zone": ("i8", EPOCH_MICROSECONDS),
    "timestamp with time zone": ("i8", EPOCH_MICROSECONDS),
}


def can_encode(column: Column) -> bool:
    if pa.types.is_decimal(column.kind):
        return not column.unbounded and column.kind.precision <= 18
    return bare(column.native) in (*_FIXED, *_TEXTS) and not pa.types.is_nested(column.kind)


def encoded(batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Iterator[bytes | memoryview]:
    yield _HEADER
    for whole in batches:
        for start in range(0, len(whole), _ROWS):  # Small enough to stay in the processor's cache.
            pieces = [scalar(struct.pack(">h", len(columns)))]
            for values, column in zip(whole.slice(start, _ROWS).columns, columns, strict=True):
                pieces += _pieces(values, column)
            yield memoryview(as_bytes(pc.binary_join_element_wise(*pieces, scalar(b""), null_handling="replace")))
    yield _TRAILER


def _pieces(values: pa.Array, column: Column) -> list[pa.Array]:
    """Binary arrays whose values, end to end, are each row's length and content."""
    if pa.types.is_decimal(column.kind):
        return [_as_binary(_numerics(values), values)]
    if bare(column.native) in _TEXTS:
        lengths = np.diff(_buffer(values, "i4", len(values) + 1)).astype(">i4")
        return [_as_binary(lengths, values), values.view(pa.binary())]
    wire, epoch = _FIXED[bare(column.native)]
    cells = np.empty(len(values), [("length", ">i4"), ("value", f">{wire}")])
    cells["length"] = cells.itemsize - 4
    cells["value"] = _buffer(values.cast(pa.int8()) if wire == "i1" else values, wire, len(values)) - epoch
    return [_as_binary(cells, values)]


def _numerics(values: pa.Array) -> Any:
    """A numeric is digits to the base 10,000, counted from the decimal point. The server strips surplus zeros."""
    kind = values.type
    unscaled = np.frombuffer(values.buffers()[1], "i8", 2 * len(values), 16 * values.offset)[::2]
    after, before = -(-kind.scale // 4), -(-(kind.precision - kind.scale) // 4)
    cells = np.empty((len(values), 6 + before + after), ">u2")
    cells[:, :6] = 0, 2 * (4 + before + after), before + after, (before - 1) % 65536, 0, kind.scale
    cells[:, 4] = (unscaled < 0) * 0x4000
    rest, padding = np.abs(unscaled), 10 ** (-kind.scale % 4)
    for place in range(1, before + after + 1):
        base = 10_000 // padding
        higher = rest // base
        cells[:, -place] = (rest - higher * base) * padding
        rest, padding = higher, 1
    return cells


def _buffer(values: pa.Array, kind: str, count: int) -> Any:
    return np.frombuffer(values.buffers()[1], kind, count, values.offset * np.dtype(kind).itemsize)


def _as_binary(cells: Any, original: pa.Array) -> pa.Array:
    width = cells.nbytes // len(original)
    offsets = np.arange(0, cells.nbytes + 1, width, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(cells.reshape(-1).view(np.uint8))]
    binary = pa.Array.from_buffers(pa.binary(), len(original), buffers)
    return pc.if_else(original.is_valid(), binary, scalar(_NULL)) if original.null_count else binary
