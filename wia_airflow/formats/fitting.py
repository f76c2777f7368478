"""Makes text a declared type that SQL cannot read it as: a nested one from its JSON, or a rare one."""

import re
from bisect import bisect_right
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from wia_airflow.batch.types import portable
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import casts
from wia_airflow.formats.conversion import selected
from wia_airflow.formats.shapes import JSON, as_texts, field_of, lists_of, maps_of, nulls_in
from wia_airflow.formats.text import UNIT_DIGITS


def fitted(texts: pa.Array, kind: pa.DataType, work: Workspace) -> pa.Array:
    """The values as `kind`; null for each that would change, or that has a part which would."""
    values = texts.to_pylist()
    if pa.types.is_nested(kind):
        values = list(map(_parsed, values))
    bad: set[int] = set()
    array = _fit(values, kind, work, bad)
    return _fit([None if at in bad else each for at, each in enumerate(values)], kind, work, bad) if bad else array


def _parsed(text: str | None) -> Any:
    with suppress(ValueError, RecursionError):
        return text and JSON.decode(text)
    return None


def _fit(values: list[Any], kind: pa.DataType, work: Workspace, bad: set[int]) -> pa.Array:
    """Adds the index of each value that does not fit to `bad`."""

    def only(wanted: Any) -> list[Any]:
        bad.update(at for at, each in enumerate(values) if each is not None and not wanted(each))
        return [each if each is not None and wanted(each) else None for each in values]

    if pa.types.is_struct(kind):
        names = set(kind.names)
        objects = only(lambda each: type(each) is dict and each.keys() <= names)
        fields = [_fit(field_of(objects, field.name), field.type, work, bad) for field in kind]
        return pa.StructArray.from_arrays(fields, kind.names, mask=nulls_in(objects))
    if not pa.types.is_nested(kind):
        texts = as_texts(values)
        array = _leaves(texts, kind, work)
        if array.null_count > texts.null_count:
            bad.update(at for at, lost in enumerate(array.is_null().to_pylist()) if lost and values[at] is not None)
        return array
    is_map = pa.types.is_map(kind)
    if is_map:
        values = [[{"key": k, "value": v} for k, v in each.items()] if type(each) is dict else each for each in values]
    item = pa.struct([("key", kind.key_type), ("value", kind.item_type)]) if is_map else kind.value_type
    bad_items: set[int] = set()
    lists = lists_of(only(lambda each: type(each) is list), lambda items: _fit(items, item, work, bad_items))
    if is_map:
        bad_items.update(at for at, key in enumerate(lists.values.flatten()[0].is_null().to_pylist()) if key)
    offsets = lists.offsets.to_pylist()
    bad.update(bisect_right(offsets, at) - 1 for at in bad_items)
    if not is_map:
        return lists
    return pa.nulls(len(values), kind) if bad_items else maps_of(lists)


def _leaves(texts: pa.Array, kind: pa.DataType, work: Workspace) -> pa.Array:
    if kind == pa.string():
        return texts
    if texts.null_count == len(texts) or pa.types.is_null(kind):
        return pa.nulls(len(texts), kind)
    if portable(kind) != kind:
        return pa.array([_rare(text, kind) if text else None for text in texts.to_pylist()], kind)
    return selected(f"SELECT {casts.declared('raw', kind)} FROM raws", texts, work)[0].cast(kind)


def _rare(text: str, kind: pa.DataType) -> Any:
    """A duration, a time in nanoseconds or a decimal of over 38 digits, as Arrow takes it; else None."""
    if pa.types.is_decimal(kind):
        with suppress(ArithmeticError, pa.ArrowInvalid, TypeError):
            return pa.scalar(Decimal(text), kind).as_py()
        return None
    duration, clock = r"(-?)PT()()(\d{1,19})(?:\.(\d+))?S", r"()(\d\d):(\d\d):(\d\d)(?:\.(\d+))?"
    found, digits = re.fullmatch(clock if pa.types.is_time(kind) else duration, text), UNIT_DIGITS[kind.unit]
    if not found or len(fraction := (found[5] or "").rstrip("0")) > digits:
        return None
    seconds = int(found[2] or 0) * 3600 + int(found[3] or 0) * 60 + int(found[4])
    count = int(f"{found[1]}{seconds}{fraction.ljust(digits, '0')}")
    return count if -(1 << 63) <= count < 1 << 63 else None
