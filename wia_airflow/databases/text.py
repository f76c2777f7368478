"""Values as text, which every database gives and takes: whole columns at a time, and exactly or not at all."""

import re
import struct

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.types import type_name
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import duck
from wia_airflow.errors import DataError
from wia_airflow.formats.text import joined

_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)


class MisfitError(Exception):
    """A column holds a value that its type cannot: `NaN` as a decimal, say, or `infinity` as a date."""


def scalar(text: str | bytes) -> pa.Scalar:
    """`pa.scalar` would import pandas, which takes longer than a small run."""
    data, kind = (text.encode(), pa.string()) if isinstance(text, str) else (text, pa.binary())
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(struct.pack("=ii", 0, len(data))), pa.py_buffer(data)])[0]


def parsed(raw: pa.Array, kind: pa.DataType, work: Workspace) -> pa.Array:
    """A raw column under its type, or `MisfitError`."""
    if raw.type == kind:
        return raw
    if raw.null_count == len(raw):
        return pa.nulls(len(raw), kind)
    try:
        if raw.type != pa.string():
            return raw.cast(kind)
        if pa.types.is_boolean(kind):
            return pc.replace_substring_regex(pc.replace_substring_regex(raw, "^t$", "1"), "^f$", "0").cast(kind)
        if pa.types.is_decimal(kind):
            return _decimals(raw, kind)
        if pa.types.is_time(kind):
            return joined("1970-01-01 ", raw).cast(pa.timestamp("us")).cast(kind)
        if pa.types.is_binary(kind):
            return computed(work, raw, "from_hex(x[3:])").cast(kind)
        if pa.types.is_list(kind):
            lists = pa.array([text and _elements(text) for text in raw.to_pylist()], pa.list_(pa.string()))
            values = parsed(lists.values, kind.value_type, work)
            return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
        return raw.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise MisfitError from None


def _decimals(raw: pa.Array, kind: pa.DataType) -> pa.Array:
    digits = (pc.max(pc.binary_length(raw)).as_py() or 0) + kind.scale
    if digits > 76:  # Arrow would wrap around without a word.
        raise MisfitError
    return raw.cast(kind) if digits <= 38 else raw.cast(pa.decimal256(76, kind.scale)).cast(kind)


def _elements(array: str) -> list[str | None]:
    """The elements of a PostgreSQL array, which must have one dimension and count from 1."""
    if array.startswith(("{{", "[")):
        raise MisfitError
    found = _ELEMENT.findall(array[1:-1])
    return [None if bare == "NULL" else bare or re.sub(r"\\(.)", r"\1", quoted, flags=re.S) for quoted, bare in found]


def rendered(values: pa.Array, name: str, work: Workspace) -> pa.Array:
    """Text that a database reads back as the same values. Bytes are in hexadecimal, nested values in JSON."""
    kind = values.type
    if pa.types.is_boolean(kind):
        return values.cast(pa.int8()).cast(pa.string())
    if pa.types.is_binary(kind):
        return computed(work, values, "hex(x)").cast(pa.string())
    if pa.types.is_decimal128(kind) and kind.scale > 6:  # Arrow would use an exponent for small ones.
        return computed(work, values, "x::VARCHAR").cast(pa.string())
    if not pa.types.is_nested(kind):
        return values.cast(pa.string())
    text = computed(work, values, "to_json(x)::VARCHAR").cast(pa.string())
    if not from_json(text, kind, work).equals(values):
        fix = "cast it to text, or take it apart, in a step"
        raise DataError(f"column `{name}` holds {type_name(kind)} values that JSON would change\n  {fix}")
    return text


def from_json(text: pa.Array, kind: pa.DataType, work: Workspace) -> pa.Array:
    cursor = duck.cursor_of(work)
    spelled = cursor.from_arrow(pa.table([pa.nulls(0, kind)], ["x"])).types[0]
    return computed(work, text, f"TRY_CAST(x::JSON AS {spelled})").cast(kind)


def computed(work: Workspace, values: pa.Array, sql: str) -> pa.Array:
    """A DuckDB expression of `x`, for what Arrow has no function for."""
    rows = duck.cursor_of(work).from_arrow(pa.table([values], ["x"]))
    return rows.project(sql).to_arrow_table()[0].combine_chunks()
