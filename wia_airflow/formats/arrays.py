"""Reshapes Arrow arrays, however deeply they are nested."""

from collections.abc import Callable
from functools import cache
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.constants import texts
from wia_airflow.batch.types import canonical, conform, type_name
from wia_airflow.errors import DataError

_COMMON = {pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us")}


class CannotHoldError(Exception):
    """Raised with a description of values that a format has no place for, and perhaps a fix."""

    def of(self, format_name: str, column: pa.Field) -> DataError:
        what, fix, *_ = *self.args, "convert it in a step, or write Parquet"
        return DataError(
            f"{format_name} cannot hold column `{column.name}` ({type_name(column.type)}): {what}\n  {fix}"
        )


def by_column(format_name: str, batch: pa.RecordBatch, change: Callable[[pa.Array], pa.Array]) -> list[pa.Array]:
    """Each column after `change`, whose `CannotHoldError` is given the column's name."""
    columns = []
    for column, values in zip(batch.schema, batch.columns, strict=True):
        try:
            columns.append(change(values))
        except CannotHoldError as error:
            raise error.of(format_name, column) from None
    return columns


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


@cache
def text(value: str) -> pa.Scalar:
    """A string for a compute function. `pa.scalar` would import pandas."""
    return texts([value])[0]


def items_of(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The offsets, from 0, and the items of lists. Those of maps are structs of key and value."""
    if not len(lists):
        return pa.Array.from_buffers(pa.int32(), 1, [None, pa.py_buffer(bytes(4))]), lists.values[:0]
    offsets = lists.offsets
    first, last = offsets[0], offsets[-1]
    return pc.subtract(offsets, first), lists.values[first.as_py() : last.as_py()]


def regrouped(lists: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.ListArray:
    """The same lists with `change` applied to their items."""
    offsets, items = items_of(lists)
    return pa.ListArray.from_arrays(offsets, change(items), mask=lists.is_null())


def refuse_repeated_keys(maps: pa.Array) -> None:
    """Arrow lets a map have a key twice. A format that does not would keep only one of the values."""
    offsets, entries = items_of(maps)
    if len(entries):
        keys = entries.field(0).dictionary_encode()
        owners = np.repeat(np.arange(len(maps)), np.diff(np.from_dlpack(offsets)))
        pairs = np.sort(owners * len(keys.dictionary) + np.from_dlpack(keys.indices))
        if (pairs[1:] == pairs[:-1]).any():
            raise CannotHoldError("a map has the same key twice")


def map_arrays(values: pa.Array, leaf: Callable[[pa.Array], pa.Array], name: Callable[[str], str] = str) -> pa.Array:
    """`values` with `leaf` applied to all in it that is no list, map or struct. A union becomes a struct.

    `name` renames the fields of structs.
    """
    kind = values.type
    if pa.types.is_dictionary(kind):
        return map_arrays(values.dictionary_decode(), leaf, name)
    if pa.types.is_map(kind):
        offsets, entries = items_of(values)
        keys, items = (map_arrays(each, leaf, name) for each in entries.flatten())
        return pa.MapArray.from_arrays(offsets, keys, items, mask=values.is_null())
    if pa.types.is_union(kind):
        members = [pc.struct_field(values, [at]) for at in range(kind.num_fields)]
        names = [f"member{at}" for at in range(kind.num_fields)]
        return pa.StructArray.from_arrays(
            [map_arrays(each, leaf, name) for each in members], names, mask=values.is_null()
        )
    if pa.types.is_struct(kind):
        fields = [map_arrays(each, leaf, name) for each in values.flatten()]
        return (
            pa.StructArray.from_arrays(fields, list(map(name, kind.names)), mask=values.is_null()) if fields else values
        )
    if pa.types.is_nested(kind):
        lists = values if pa.types.is_list(kind) else values.cast(pa.list_(kind.value_field))
        return regrouped(lists, lambda items: map_arrays(items, leaf, name))
    return leaf(values)


def leaves_of(values: pa.Array) -> list[pa.Array]:
    """All in it that is no list, map or struct."""
    found: list[pa.Array] = []

    def collect(leaf: pa.Array) -> pa.Array:
        found.append(leaf)
        return leaf

    map_arrays(values, collect)
    return found


def ordinary(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The same values in the types that every stage knows."""
    if all(kind in _COMMON for kind in batch.schema.types):
        return batch
    plain = pa.RecordBatch.from_arrays([map_arrays(each, _ordinary) for each in batch.columns], batch.schema.names)
    return conform(plain, canonical(plain.schema))


def _ordinary(values: pa.Array) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.UuidType):
        return pa.array([each and str(UUID(bytes=each)) for each in values.storage.to_pylist()], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return map_arrays(values.storage, _ordinary)
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_time32(kind):
        return values.cast(pa.time64("us"))
    if pa.types.is_date64(kind):
        return values.cast(pa.date32())
    return values.cast(pa.binary()) if pa.types.is_fixed_size_binary(kind) else values
