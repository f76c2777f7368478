"""Reads a table a column at a time: the server aggregates each column of some pages into one value.

`COPY` sends a message for each row and a length for each value, and taking those apart costs more than making them.
An aggregated column is nearly an Arrow buffer as it comes. Null travels as a mark; where a real value looks like a
mark, the counts disagree and those pages are read by `COPY` instead.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format

from wia_airflow.batch.threads import ahead
from wia_airflow.databases.postgres.binary import EPOCH_DAYS, EPOCH_MICROSECONDS
from wia_airflow.databases.postgres.types import bare
from wia_airflow.databases.session import Batches, Column
from wia_airflow.databases.text import MisfitError, scalar

if TYPE_CHECKING:
    from wia_airflow.databases.postgres import Postgres

PAGES = 1000
_MAX_OUT_OF_LINE = 64 << 20
_MAX_COLUMNS = 800
_SEPARATOR, _NULL = "\x1f", "\x1e"
_DAY = 86_400_000_000
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # The years 1 to 9999.


class _Fixed(NamedTuple):
    send: str
    wire: str
    mark: str
    """The value that stands for null. Its bits are those of the lowest integer."""
    epoch: int = 0
    per_day: int = 0


_FIXED = {
    "integer": _Fixed("int4send", ">i4", "'-2147483648'"),
    "smallint": _Fixed("int4send", ">i4", "-2147483648"),
    "bigint": _Fixed("int8send", ">i8", "'-9223372036854775808'"),
    "real": _Fixed("float4send", ">i4", "'-0'"),
    "double precision": _Fixed("float8send", ">i8", "'-0'"),
    "date": _Fixed("date_send", ">i4", "'-infinity'", EPOCH_DAYS, 1),
    "timestamp without time zone": _Fixed("timestamp_send", ">i8", "'-infinity'", EPOCH_MICROSECONDS, _DAY),
    "timestamp with time zone": _Fixed("timestamptz_send", ">i8", "'-infinity'", EPOCH_MICROSECONDS, _DAY),
}


def scan(session: "Postgres", table: str, columns: Sequence[Column], where: str) -> Batches:
    """Must run within a snapshot."""
    relation = session.table(table)
    [(pages,)] = session.execute(f"""
        SELECT CASE WHEN relkind IN ('r', 'm') AND NOT relhassubclass
                     AND current_setting('server_version_num')::int >= 140000  -- Earlier ones cannot seek to a page.
                     AND coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) < {_MAX_OUT_OF_LINE}
               THEN pg_relation_size(oid) / current_setting('block_size')::int END
        FROM pg_class WHERE oid = {session.oid(table)}""")
    if not pages or len(columns) > _MAX_COLUMNS:
        yield from session.read(relation, columns, where)
        return
    session.execute("SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0")
    libpq = session.connection.pgconn
    aggregates = ", ".join(_aggregates(session, column) for column in columns)

    def fetched() -> Iterator[tuple[str, Any]]:
        for first in range(0, pages, PAGES):
            within = f"ctid >= '({first},0)' AND ctid < '({first + PAGES},0)' AND ({where})"
            query = f"SELECT count(*), {aggregates} FROM {relation} WHERE {within}"
            # libpq by itself, because psycopg would need the interpreter's lock for every packet.
            with session.busy:
                result = libpq.exec_params(query.encode(), None, result_format=Format.BINARY)
            if result.status != ExecStatus.TUPLES_OK:
                raise error_from_result(result)
            yield within, result

    doubtful = []
    with session.errors():
        for within, result in ahead(fetched()):
            if batch := _decoded(result, columns):
                yield batch
            elif batch is None:
                doubtful.append(within)
    for within in doubtful:
        yield from session.read(relation, columns, within)


def _aggregates(session: "Postgres", column: Column) -> str:
    name, native = session.quote(column.name), bare(column.native)
    if fixed := _FIXED.get(native):
        return f"count({name}), string_agg({fixed.send}(coalesce({name}, {fixed.mark})), NULL)"
    if native in ("text", "character varying", "numeric"):
        text = f"coalesce({name}::text, '{_NULL}')"
    else:  # A cast would trim, or spell it otherwise than `COPY` does.
        text = f"CASE num_nulls({name}) WHEN 0 THEN concat({name}) ELSE '{_NULL}' END"
    return f"count({name}), string_agg({text}, '{_SEPARATOR}')"


def _decoded(result: Any, columns: Sequence[Column]) -> pa.RecordBatch | None:
    """None if a value cannot be told from a mark."""
    count, arrays = int.from_bytes(result.get_value(0, 0)), []
    for position, column in enumerate(columns):
        filled, data = int.from_bytes(result.get_value(0, 2 * position + 1)), result.get_value(0, 2 * position + 2)
        fixed = _FIXED.get(bare(column.native))
        values = pa.nulls(0) if not count else _numbers(data, fixed, column.kind) if fixed else _texts(data)
        if (len(values), values.null_count) != (count, count - filled):
            return None
        arrays.append(values)
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def _numbers(data: bytes, fixed: _Fixed, kind: pa.DataType) -> pa.Array:
    numbers = np.frombuffer(data, fixed.wire).astype(fixed.wire[1:])
    valid = numbers != np.iinfo(numbers.dtype).min
    if fixed.per_day:
        numbers[~valid] = 0
        lowest, highest = ((int(end) + fixed.epoch) // fixed.per_day for end in (numbers.min(), numbers.max()))
        if lowest < _FIRST_DAY or highest > _LAST_DAY:
            raise MisfitError
        numbers += fixed.epoch
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(numbers), [bitmap, pa.py_buffer(numbers)])


def _texts(data: bytes) -> pa.Array:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(_SEPARATOR))
    offsets = np.concatenate([[0], ends - np.arange(len(ends)), [len(data) - len(ends)]]).astype(np.int32)
    buffers = [pa.py_buffer(offsets), pa.py_buffer(data.replace(_SEPARATOR.encode(), b""))]
    values = pa.Array.from_buffers(pa.string(), len(ends) + 1, [None, *buffers])
    if _NULL.encode() not in data:
        return values
    return pa.Array.from_buffers(pa.string(), len(values), [pc.not_equal(values, scalar(_NULL)).buffers()[1], *buffers])
