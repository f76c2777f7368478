"""The columns of market data, and the spans of time that it is worked on in."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wia_airflow.spec.market import DAY

Row = tuple[Any, ...]
"""A timestamp, then the `VALUES` of its kind."""
Numbers = NDArray[Any]

MOMENT = pa.timestamp("us", "UTC")
STAMPS = ("end_download_timestamp", "knowledge_timestamp")
QUOTES = ("bid_price", "bid_size", "ask_price", "ask_size")
VALUES = {
    "ohlcv": [(name, pa.float64()) for name in ("open", "high", "low", "close", "volume")],
    "bid_ask": [*((name, pa.float64()) for name in QUOTES), ("level", pa.int32())],
    "trades": [("id", pa.string()), ("side", pa.string()), ("price", pa.float64()), ("amount", pa.float64())],
}
_EPOCH = datetime.fromtimestamp(0, UTC)


def schema_with(values: Sequence[tuple[str, pa.DataType]]) -> pa.Schema:
    about = [("currency_pair", pa.string()), ("exchange_id", pa.string()), *((name, MOMENT) for name in STAMPS)]
    return pa.schema([("timestamp", pa.int64()), *values, *about])


def table_of(kind: str, exchange: str, pages: Sequence[tuple[str, int, Sequence[Row]]]) -> pa.Table:
    """Rows as they came from an exchange. Each page has its pair and the microsecond at which it arrived."""
    schema = schema_with(VALUES[kind])
    rows = [(*row, pair, exchange, arrived) for pair, arrived, page in pages for row in page]
    if not rows:
        return schema.empty_table()
    return pa.table([*zip(*rows, strict=True), [microsecond()] * len(rows)], schema=schema)


def microsecond() -> int:
    return time.time_ns() // 1000


def millisecond(moment: datetime) -> int:
    """The first one that is not before the moment."""
    return -((_EPOCH - moment) // timedelta(milliseconds=1))


def moment_of(timestamp: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=timestamp)


def ceil_to(timestamp: int, step: int) -> int:
    return -(-timestamp // step) * step


def spans(start: int, end: int, length: int = DAY) -> Iterator[tuple[int, int]]:
    """`[start, end)`, cut at the multiples of `length`."""
    while start < end:
        yield start, (start := min(end, ceil_to(start + 1, length)))


def holes(timestamps: Numbers, start: int, end: int, step: int) -> list[tuple[int, int]]:
    """The stretches of `[start, end)` whose multiples of `step` are not among the sorted timestamps."""
    edges = np.concatenate([[ceil_to(start, step) - step], timestamps, [ceil_to(end, step)]]).astype(np.int64)
    return [(int(edges[at]) + step, int(edges[at + 1])) for at in np.flatnonzero(np.diff(edges) > step)]


def skipped(trades: Sequence[Row]) -> list[tuple[int, int]]:
    """The spans in which numbered trades are missing between these."""
    return [(a[0], b[0] + 1) for a, b in pairwise(trades) if int(b[1]) > int(a[1]) + 1]


# Arrow's own conversions to and from numpy import pandas, which takes longer than most runs.
def numbers(column: pa.ChunkedArray) -> Numbers:
    """A column of numbers or times for numpy. Nulls become NaN, or 0 among whole numbers."""
    floating = pa.types.is_floating(column.type)
    kind = np.dtype(f"{'f' if floating else 'i'}{column.type.byte_width}")
    array = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])
    values = np.frombuffer(array.buffers()[1] or b"", kind, len(array), array.offset * kind.itemsize)
    if array.null_count:
        known = np.from_dlpack(array.is_valid().cast(pa.uint8())).view(bool)
        return np.where(known, values, np.nan if floating else 0)
    return values


def column_of(values: Numbers, kind: pa.DataType) -> pa.Array:
    exact = np.ascontiguousarray(values, f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.byte_width}")
    return pa.Array.from_buffers(kind, len(exact), [None, pa.py_buffer(exact)])


def within(table: pa.Table, start: int, end: int) -> pa.Table:
    timestamps = numbers(table["timestamp"])
    inside = (timestamps >= start) & (timestamps < end)
    first, count = int(inside.argmax()) if len(inside) else 0, np.count_nonzero(inside)
    if inside[first : first + count].all():  # As with rows in order, which then need no copy.
        return table.slice(first, count)
    return table.filter(column_of(inside, pa.int8()).cast(pa.bool_()))
