"""PostgreSQL's types and Arrow's."""

import re

import pyarrow as pa

from wia_airflow.databases.session import Column, plain_type

_KINDS = {
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "smallint": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_LENGTHS = {"name": 63, '"char"': 1}
_NATIVES = {kind: native for native, kind in reversed(_KINDS.items())}


def bare(native: str) -> str:
    """`numeric(12,2)` without its numbers."""
    return re.sub(r"\(.*?\)", "", native)


def column_of(name: str, native: str) -> Column:
    """The column of a type as `format_type` spells it."""
    if native.endswith("[]"):
        element = column_of(name, native[:-2])
        if native == "box[]":  # The one type whose elements are not set apart by commas.
            return Column(name, pa.string(), native)
        return element._replace(kind=pa.list_(element.kind), native=native)
    numbers = [int(number) for group in re.findall(r"\((.*?)\)", native) for number in re.findall(r"-?\d+", group)]
    if bare(native) != "numeric":
        kind = _KINDS.get(bare(native), pa.string())
        limit = numbers[0] if numbers else None
        if native.startswith(("time", "interval", "money")):
            return Column(name, kind, native, digits=2 if native == "money" else limit)
        return Column(name, kind, native, length=limit if native.startswith("character") else _LENGTHS.get(native))
    if not numbers:
        return Column(name, pa.decimal128(38, 18), native, unbounded=True)
    precision, scale = numbers
    precision, scale = max(precision, scale, precision - scale), max(scale, 0)
    return Column(name, pa.decimal128(precision, scale) if precision <= 38 else pa.string(), native)


def native_for(name: str, kind: pa.DataType) -> str:
    if pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type):
        return f"{native_for(name, kind.value_type)}[]"
    if pa.types.is_nested(kind):
        return "jsonb"
    kind = plain_type(name, kind)
    return f"numeric({kind.precision},{kind.scale})" if pa.types.is_decimal(kind) else _NATIVES[kind]
