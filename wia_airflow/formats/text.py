"""Spells Arrow values as text, a column at a time: ISO 8601, base64 and JSON."""

import json
from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.formats.arrays import CannotHoldError, by_column, refuse_repeated_keys, regrouped, text

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DAYS = range(-719_162, 2_932_897)  # The years 1 to 9999.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x{9f}\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]"
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF)}


def joined(*pieces: str | pa.Array) -> pa.Array:
    """Row by row; null where a piece is."""
    return pc.binary_join_element_wise(*(text(each) if isinstance(each, str) else each for each in (*pieces, "")))


def or_else(texts: pa.Array, instead: str) -> pa.Array:
    return pc.coalesce(texts, text(instead)) if texts.null_count else texts


def as_bytes(texts: pa.Array) -> pa.Buffer:
    """The texts end to end."""
    if not len(texts):
        return pa.py_buffer(b"")
    _, offsets, data = texts.buffers()
    bounds = memoryview(offsets).cast("B")[: 4 * (texts.offset + len(texts) + 1)].cast("i")
    return data[bounds[texts.offset] : bounds[-1]]


def occurs(data: bytes | pa.Buffer, pattern: str) -> bool:
    """Whether a pattern is found in UTF-8. Unlike `re`, this takes linear time and lets other threads run."""
    offsets = pa.py_buffer(bytes(4) + len(data).to_bytes(4, "little"))
    whole = pa.StringArray.from_buffers(1, offsets, pa.py_buffer(data))
    return bool(pc.match_substring_regex(whole, pattern)[0].as_py())


def holds(texts: pa.Array, pattern: str) -> bool:
    """Whether any text may hold a character. One search of all the bytes costs a fraction of one for each value."""
    return occurs(as_bytes(texts), pattern)


def amended(texts: pa.Array, chosen: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`texts` with `change` applied to the chosen ones only."""
    return pc.replace_with_mask(texts, chosen, change(texts.filter(chosen))) if chosen.true_count else texts


def _each(change: Callable[..., str], values: pa.Array) -> pa.Array:
    return pa.array([None if each is None else change(each) for each in values.to_pylist()], pa.string())


def as_text(values: pa.Array) -> pa.Array:
    """Values that are not nested, spelled so that they read back exactly."""
    kind = values.type
    if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return _each(lambda data: b64encode(data).decode(), values)
    if pa.types.is_duration(kind):
        return _each(partial(_duration, UNIT_DIGITS[kind.unit]), values.cast(pa.int64()))
    if pa.types.is_timestamp(kind):
        _check_years(values.cast(pa.int64()), 86_400 * 10 ** UNIT_DIGITS[kind.unit])
        texts = pc.binary_replace_slice(values.cast(pa.timestamp(kind.unit)).cast(pa.string()), 10, 11, "T")
        texts = pc.replace_substring(texts, "." + "0" * UNIT_DIGITS[kind.unit], "")
        return joined(texts, "Z") if kind.tz else texts
    if pa.types.is_date32(kind):
        _check_years(values.cast(pa.int32()), 1)
    try:
        texts = values.cast(pa.string())
    except pa.ArrowNotImplementedError:
        raise CannotHoldError("it has no spelling as text") from None
    if pa.types.is_floating(kind):  # Without its point, 1.0 would read back as a whole number.
        whole = pc.invert(pc.match_substring(texts, "."))
        return amended(texts, whole, lambda some: pc.replace_substring_regex(some, r"^(-?\d+)", r"\1.0"))
    if pa.types.is_decimal(kind):
        return amended(texts, pc.match_substring(texts, "E"), partial(_each, lambda each: f"{Decimal(each):f}"))
    if pa.types.is_time(kind):
        return pc.replace_substring(texts, "." + "0" * UNIT_DIGITS[kind.unit], "")
    return texts


def _check_years(numbers: pa.Array, per_day: int) -> None:
    if any(each is not None and each // per_day not in _DAYS for each in pc.min_max(numbers).as_py().values()):
        raise CannotHoldError("it has a year outside 1 to 9999")


def _duration(digits: int, count: int) -> str:
    return f"{'-' if count < 0 else ''}PT{Decimal(abs(count)).scaleb(-digits).normalize():f}S"


def json_rows(batch: pa.RecordBatch, before: str = "", after: str = "") -> pa.Array:
    """Each row as a JSON object."""
    return _objects(batch.schema.names, by_column("JSON", batch, as_json), before, after, ":")


def as_json(values: pa.Array, yaml: bool = False) -> pa.Array:
    """Each value as JSON text, or null. With `yaml`, in that dialect of it, which also has NaN and infinity."""
    kind, inner = values.type, partial(as_json, yaml=yaml)
    colon = ": " if yaml else ":"
    if pa.types.is_struct(kind):
        objects = _objects(kind.names, [inner(each) for each in values.flatten()], "", "", colon)
        return pc.if_else(values.is_valid(), objects, pa.nulls(1, pa.string())[0])
    if pa.types.is_map(kind):
        if pa.types.is_nested(kind.key_type):
            raise CannotHoldError("its keys are nested")
        refuse_repeated_keys(values)

        def entries(pairs: pa.Array) -> pa.Array:
            keys, items = pairs.flatten()
            return joined(_quoted(as_text(keys)), colon, or_else(inner(items), "null"))

        return joined("{", pc.binary_join(regrouped(values, entries), text(",")), "}")
    if pa.types.is_list(kind):
        items = regrouped(values, lambda each: or_else(inner(each), "null"))
        return joined("[", pc.binary_join(items, text(",")), "]")
    texts = as_text(values)
    if pa.types.is_floating(kind) and pc.is_finite(values).false_count:
        if not yaml:
            raise CannotHoldError("it has NaN or infinity", "turn those into nulls in a step, or write CSV or Parquet")
        return pc.replace_substring_regex(texts, "(nan|inf)", r".\1")
    if pa.types.is_temporal(kind) or pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return joined('"', texts, '"')
    return _quoted(texts) if pa.types.is_string(kind) else texts


def json_string(value: str) -> str:
    return f'"{_escaped(value)}"'


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1].translate(_ESCAPES)


def _quoted(texts: pa.Array) -> pa.Array:
    if holds(texts, rf'["\\]|{_UNPRINTABLE}'):
        for plain in '\\"\n\r\t':
            texts = pc.replace_substring(texts, plain, _escaped(plain))
        if holds(texts, _UNPRINTABLE):
            rare = {**_ESCAPES, **{code: f"\\u{code:04x}" for code in range(32)}}
            chosen = pc.match_substring_regex(texts, _UNPRINTABLE)
            texts = amended(texts, chosen, partial(_each, lambda each: each.translate(rare)))
    return joined('"', texts, '"')


def _objects(names: list[str], fields: list[pa.Array], before: str, after: str, colon: str) -> pa.Array:
    pieces = []
    for at, (name, values) in enumerate(zip(names, fields, strict=True)):
        pieces += [f"{',' if at else before + '{'}{json_string(name)}{colon}", or_else(values, "null")]
    return joined(*pieces, "}" + after) if pieces else text(before + "{}" + after)
