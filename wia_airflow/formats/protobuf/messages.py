"""Protobuf messages as Arrow rows, and back."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass

from wia_airflow.batch.types import cast_exactly, type_name
from wia_airflow.errors import DataError, UserError, suggest
from wia_airflow.formats.arrays import CannotHoldError, items_of, ordinary, refuse_repeated_keys
from wia_airflow.formats.shapes import fits_double, lists_of, maps_of, nulls_in
from wia_airflow.formats.text import as_text
from wia_airflow.spec.typenames import MAX_NESTING

_SCALARS = {
    Field.CPPTYPE_INT32: pa.int32(),
    Field.CPPTYPE_INT64: pa.int64(),
    Field.CPPTYPE_UINT32: pa.uint32(),
    Field.CPPTYPE_UINT64: pa.uint64(),
    Field.CPPTYPE_DOUBLE: pa.float64(),
    Field.CPPTYPE_FLOAT: pa.float32(),
    Field.CPPTYPE_BOOL: pa.bool_(),
    Field.CPPTYPE_ENUM: pa.string(),
    Field.CPPTYPE_STRING: pa.string(),
}
_TIMES = {"google.protobuf.Timestamp": pa.timestamp("us", "UTC"), "google.protobuf.Duration": pa.duration("us")}
_AS_JSON, _WRAPPERS = "google/protobuf/struct.proto", "google/protobuf/wrappers.proto"


def columns_of(message: Any, depth: int = 0) -> pa.Schema:
    """The columns for a message's `Descriptor`."""
    if depth > MAX_NESTING:
        raise UserError(f"the message `{message.name}` holds itself, which no column can\n  remove that field")
    return pa.schema([(field.name, _type_of(field, depth)) for field in message.fields])


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _type_of(field: Any, depth: int = 0) -> pa.DataType:
    if _is_map(field):
        return pa.map_(*columns_of(field.message_type, depth + 1).types)
    return pa.list_(_item_type(field, depth)) if field.is_repeated else _item_type(field, depth)


def _item_type(field: Any, depth: int = 0) -> pa.DataType:
    if (message := field.message_type) is None:
        return pa.binary() if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]
    if message.file.name == _WRAPPERS:
        return _item_type(message.fields[0])
    if message.file.name == _AS_JSON:
        return pa.string()
    return _TIMES[message.full_name] if message.full_name in _TIMES else pa.struct(columns_of(message, depth + 1))


def batch_of(messages: Sequence[Any], descriptor: Any) -> pa.RecordBatch:
    """A field that tracks presence is null when it is not set; any other has its default."""
    columns = [_column(messages, field, False) for field in descriptor.fields]
    return pa.RecordBatch.from_arrays(columns, schema=columns_of(descriptor))


def _column(messages: Sequence[Any], field: Any, gaps: bool) -> pa.Array:
    name, get = field.name, attrgetter(field.name)
    if field.has_presence:
        values = [get(each) if each is not None and each.HasField(name) else None for each in messages]
    else:
        values = [None if each is None else get(each) for each in messages] if gaps else list(map(get, messages))
    if _is_map(field):
        key, value = field.message_type.fields

        def entries(pairs: list[Any]) -> pa.Array:
            arrays = [_array([pair[at] for pair in pairs], each) for at, each in enumerate((key, value))]
            return pa.StructArray.from_arrays(arrays, ["key", "value"])

        return maps_of(lists_of([each if each is None else sorted(each.items()) for each in values], entries))
    if field.is_repeated:
        return lists_of([each if each is None else each[:] for each in values], lambda items: _array(items, field))
    return _array(values, field)


def _array(values: list[Any], field: Any) -> pa.Array:
    kind, message = _item_type(field), field.message_type
    if pa.types.is_struct(kind):
        fields = [_column(values, each, True) for each in message.fields]
        return pa.StructArray.from_arrays(fields, kind.names, mask=nulls_in([each and 1 for each in values]))
    change: Callable[[Any], Any]
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        change = lambda number: names.get(number) or str(number)  # noqa: E731
    elif message is None:
        return pa.array(values, kind)
    elif message.full_name in _TIMES:
        if any(each is not None and each.nanos % 1000 for each in values):
            raise ValueError(f"`{field.name}` has nanoseconds, and only microseconds are kept")
        change = lambda time: time.seconds * 1_000_000 + time.nanos // 1000  # noqa: E731
    else:
        change = attrgetter("value") if message.file.name == _WRAPPERS else _json_of
    return pa.array([None if each is None else change(each) for each in values], kind)


def _json_of(message: Any) -> str:
    return json.dumps(json_format.MessageToDict(message), ensure_ascii=False, sort_keys=True)


def messages_of(batch: pa.RecordBatch, descriptor: Any) -> list[Any]:
    """A message for each row. A column that has no field, or a value that its field would change, is refused."""
    batch, columns = ordinary(batch), []
    chosen: dict[str, pa.Array] = {}
    for column, values in zip(batch.schema, batch.columns, strict=True):
        try:
            columns.append(_values(values, field := _field(descriptor, column.name)))
            _choose(field, values, chosen)
        except CannotHoldError as error:
            raise error.of("Protobuf", column) from None
    make, names = GetMessageClass(descriptor), batch.schema.names
    try:
        return [make(**dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]
    except ValueError:
        raise DataError(f"a row does not fit the message `{descriptor.name}`\n  check its fields' types") from None


def _choose(field: Any, values: pa.Array, chosen: dict[str, pa.Array]) -> None:
    """Note in `chosen` which rows set the field's `oneof`. A message would keep only the last of two values."""
    if choice := field.containing_oneof:
        is_set = values.is_valid()
        if (earlier := chosen.get(choice.name)) is not None and pc.and_(earlier, is_set).true_count:
            raise CannotHoldError(f"a row sets two fields of the oneof `{choice.name}`", "make one null in a step")
        chosen[choice.name] = is_set if earlier is None else pc.or_(earlier, is_set)


def _field(message: Any, name: str) -> Any:
    if name not in message.fields_by_name:
        raise CannotHoldError(f"`{message.name}` has no field `{name}`", suggest(name, message.fields_by_name))
    return message.fields_by_name[name]


def _values(column: pa.Array, field: Any, parents: pa.Array | None = None) -> list[Any]:
    if (not field.has_presence or field.is_required) and column.null_count > (parents.null_count if parents else 0):
        fix = "replace them in a step" + ("" if field.is_repeated else ", or make the field `optional`")
        raise CannotHoldError(f"it has nulls, which `{field.name}` would turn into its default", fix)
    if not field.is_repeated or pa.types.is_null(column.type):
        return _items(column, field)
    if not (pa.types.is_map(column.type) if _is_map(field) else pa.types.is_list(column.type)):
        raise CannotHoldError(f"`{field.name}` is {type_name(_type_of(field))}")
    offsets, flat = items_of(column)
    children = flat.flatten() if _is_map(field) else [flat]
    if any(child.null_count for child in children):
        raise CannotHoldError(f"`{field.name}` has no place for nulls among its items")
    bounds = offsets.to_pylist()
    if _is_map(field):
        refuse_repeated_keys(column)
        pairs = list(zip(*map(_items, children, field.message_type.fields), strict=True))
        return [dict(pairs[start:end]) for start, end in pairwise(bounds)]
    items = _items(flat, field)
    return [items[start:end] for start, end in pairwise(bounds)]


def _items(values: pa.Array, field: Any) -> list[Any]:
    kind, message = _item_type(field), field.message_type
    if pa.types.is_null(values.type):
        return [None] * len(values)
    if pa.types.is_struct(kind) and pa.types.is_struct(values.type):
        names = values.type.names
        chosen: dict[str, pa.Array] = {}
        for name, each in zip(names, values.flatten(), strict=True):
            _choose(_field(message, name), each, chosen)
        fields = [_values(each, _field(message, n), values) for n, each in zip(names, values.flatten(), strict=True)]
        rows = zip(values.is_valid().to_pylist(), zip(*fields, strict=True), strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, row in rows]
    exact = _exactly(values, kind, field)
    if message is None:
        labels: list[Any] = exact.to_pylist()
        if field.enum_type and {*labels} - {None, *field.enum_type.values_by_name}:
            raise CannotHoldError(f"it has a value that `{field.enum_type.name}` does not list")
        return labels
    if message.full_name in _TIMES:
        return [None if each is None else _time(each, kind) for each in exact.cast(pa.int64()).to_pylist()]
    if message.file.name == _WRAPPERS:
        return [None if each is None else {"value": each} for each in exact.to_pylist()]
    return [None if each is None else _from_json(each, message) for each in exact.to_pylist()]


def _from_json(text: str, message: Any) -> Any:
    def exact(number: str) -> None:
        if not fits_double(number):
            raise CannotHoldError(f"it has a number that a `{message.name}` would round", "write it as a JSON string")

    try:
        json.loads(text, parse_int=exact, parse_float=exact)
        return json_format.Parse(text, GetMessageClass(message)())
    except (ValueError, json_format.ParseError):
        raise CannotHoldError(f"it has text that is not the JSON of a `{message.name}`") from None


def _exactly(values: pa.Array, kind: pa.DataType, field: Any) -> pa.Array:
    given = values.type
    if kind == pa.string() and not pa.types.is_nested(given):
        return as_text(values)
    numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) or pa.types.is_decimal(t) for t in (given, kind))
    try:
        if numbers or (given.id == kind.id and bool(getattr(given, "tz", None)) == bool(getattr(kind, "tz", None))):
            return cast_exactly(values, pa.field(field.name, kind))
    except DataError:
        pass
    raise CannotHoldError(f"`{field.name}` is {type_name(kind)}, which would change it", "change the field's type")


def _time(microseconds: int, kind: pa.DataType) -> dict[str, int]:
    sign = -1 if microseconds < 0 and pa.types.is_duration(kind) else 1  # Both parts of a duration have its sign.
    seconds, rest = divmod(sign * microseconds, 1_000_000)
    return {"seconds": sign * seconds, "nanos": sign * rest * 1000}
