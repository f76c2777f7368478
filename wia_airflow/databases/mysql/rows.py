"""Takes MySQL's rows apart a column at a time. PyMySQL would make a Python object of each value, at thrice the cost.

In the text protocol a row is its values in turn. The first byte of each is its length if below 251, and null if 251.
252, 253 and 254 say that the length is in the next 2, 3 or 8 bytes.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pymysql.protocol import MysqlPacket

from wia_airflow.databases.session import FETCH_BYTES, Batches, Column

_NULL = 251
_LENGTH_BYTES = {252: 2, 253: 3, 254: 8}


def streamed(cursor: Any, columns: Sequence[Column]) -> Batches:
    """The raw rows of an unbuffered cursor's query."""
    result = cursor._result
    result._read_row_from_packet = MysqlPacket.get_all_data
    rows: list[bytes] = []
    size = 0
    for row in iter(result._read_rowdata_packet_unbuffered, None):
        rows.append(row)
        if (size := size + len(row) + 64) > FETCH_BYTES:
            yield split(rows, columns)
            rows, size = [], 0
    if rows:
        yield split(rows, columns)


def split(rows: list[bytes], columns: Sequence[Column]) -> pa.RecordBatch:
    pairs = zip(_values(rows), columns, strict=True)
    arrays = [values.cast(pa.binary() if column.kind == pa.binary() else pa.string()) for values, column in pairs]
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def _values(rows: list[bytes]) -> Iterator[pa.Array]:
    """One column after the other."""
    data = np.frombuffer(b"".join(rows), np.uint8)
    at = np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows))
    evens = pa.py_buffer(np.arange(0, 2 * len(rows), 2))
    while at[-1] < len(data):
        first, at = data[at], at + 1
        lengths = np.where(first < _NULL, first, 0).astype(np.int64)
        for mark, width in _LENGTH_BYTES.items() if first.max() > _NULL else ():
            long = np.flatnonzero(first == mark)
            lengths[long] = sum(data[at[long] + place].astype(np.int64) << 8 * place for place in range(width))
            at[long] += width
        start, at = at, at + lengths
        # Every second stretch of the data is a value of this column.
        ends = pa.py_buffer(np.column_stack([start, at]).ravel())
        stretches = pa.Array.from_buffers(pa.large_binary(), 2 * len(rows) - 1, [None, ends, pa.py_buffer(data)])
        present = pa.py_buffer(np.packbits(first != _NULL, bitorder="little"))
        yield stretches.take(pa.Array.from_buffers(pa.int64(), len(rows), [present, evens]))
