"""What every format promises."""

import gzip
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.formats import exactly
from wia_airflow.batch.types import arrow_type, canonical
from wia_airflow.errors import DataError
from wia_airflow.spec.formats import CODEC_ENDINGS, FORMATS

WRITTEN = ["csv", "tsv", "json", "jsonl", "parquet", "avro", "orc", "xml", "yaml"]
PROTO = 'syntax = "proto3"; message Row { optional int64 id = 1; optional string text = 2; }'
TEXTS = [
    "",
    None,
    "NULL",
    " a ",
    'say "hi", \\"ok\\";\t',
    "two\r\nlines\n",
    "007",
    "é👩\u2028\x85<&>]]>",
    "\ufeffx",
    "~",
]
VALUES = {
    "string": TEXTS,
    "integer": [-(2**31), 2**31 - 1],
    "long": [-(2**63), 2**63 - 1],
    "float": [0.1, -0.0, 3.4028234663852886e38, 1e-45, 16777216.0],
    "double": [0.1 + 0.2, -0.0, 1.0, 1e20, 5e-324, 1.7976931348623157e308],
    "boolean": [True, False],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), datetime(2026, 1, 1, tzinfo=UTC)],
    "timestamp(ms)": [datetime(2026, 1, 1, 1, 2, 3, 4000, UTC)],
    "timestamp(ns)": [1_700_000_000_123_456_789],
    "timestamp_ntz": [datetime(1900, 1, 1, 0, 0, 0, 1)],
    "bytes": [b"", b"\x00\xff"],
    "decimal(38,10)": [Decimal("9" * 28 + "." + "9" * 10), Decimal("-1E-10"), Decimal(0), Decimal("1.5")],
    "array<long>": [[], [1, None]],
    "array<array<string>>": [[[], None, [""], ["a", None]], [[None]]],
    "map<string, timestamp>": [[], [("", None), ("a b", datetime(2026, 1, 1, tzinfo=UTC))]],
    "struct<a: bytes, b: struct<item: decimal(20,2)>>": [
        {"a": b"x", "b": {"item": Decimal("123456789012345678.90")}},
        {},
    ],
    "array<struct<key: date, value: double>>": [[{"key": date(2026, 1, 1), "value": 1.0}, None]],
}
RARE = {
    pa.int8(): [-128],
    pa.uint64(): [2**64 - 1],
    pa.time64("us"): [time(23, 59, 59, 999999), time(0)],
    pa.time64("ns"): [1],
    pa.duration("us"): [timedelta(days=-400, microseconds=1), timedelta(0), timedelta(seconds=100)],
    pa.decimal256(50, 5): [Decimal("1" * 45 + ".00001")],
    pa.map_(pa.int64(), pa.string()): [[(1, "a")]],
    pa.timestamp("us"): [datetime(1, 1, 1), datetime(9999, 12, 31)],
    pa.float64(): [float("nan"), float("inf"), float("-inf")],
    pa.string(): ["\x00\x1f\x7f"],
}
REFUSED = {
    "json": {"double"},
    "jsonl": {"double"},
    "avro": {"time64[ns]", "map<int64, string>"},
    "orc": {"time64[us]", "time64[ns]", "duration[us]", "decimal256(50, 5)", "timestamp[us]"},
    "xml": {"string"},
}


def keys_for(extension, files):
    if extension == "pb":
        return {"schema": files.put("row.proto", PROTO).name}
    return {"options": {"nested": "json"}} if extension in ("csv", "tsv") else {}


def table_of(columns):
    length = max(map(len, columns.values())) + 1  # The last row is all null.
    arrays = [pa.array(values + [None] * (length - len(values)), kind) for kind, values in columns.items()]
    table = pa.table(arrays, names=[f"Größe {at}" for at in range(len(arrays))])
    return table.cast(canonical(table.schema))


def simple(count=3):
    words = random.Random(0)
    return pa.table({"id": range(count), "text": [f"t{words.random()}" for _ in range(count)]})


@pytest.mark.parametrize("extension", WRITTEN)
def test_every_type_reads_back_exactly(files, extension):
    table = table_of({arrow_type(name): values for name, values in VALUES.items()})
    assert exactly(files.round_trip(f"x.{extension}", table, **keys_for(extension, files))) == exactly(table)


@pytest.mark.parametrize("extension", WRITTEN)
def test_a_rare_type_is_kept_or_refused_by_column(files, extension):
    refused = {kind for kind in RARE if str(kind) in REFUSED.get(extension, ())}
    keys = keys_for(extension, files)
    table = table_of({kind: values for kind, values in RARE.items() if kind not in refused})
    assert exactly(files.round_trip(f"x.{extension}", table, **keys)) == exactly(table)
    for kind in refused:
        with pytest.raises(DataError, match="cannot hold column `Größe 0`"):
            files.write(f"x.{extension}", table_of({kind: RARE[kind]}), **keys)


@pytest.mark.parametrize("extension", [*WRITTEN, "pb"])
def test_an_empty_string_and_a_null_stay_distinct_without_declaring_anything(files, extension):
    table, keys = pa.table({"id": range(len(TEXTS)), "text": TEXTS}), keys_for(extension, files)
    assert files.read(files.write(f"x.{extension}", table, **keys), schema=keys.get("schema")).equals(table)


@pytest.mark.parametrize("extension", [*WRITTEN, "pb"])
def test_no_rows_and_a_lone_null_read_back(files, extension):
    keys = keys_for(extension, files)
    assert files.round_trip(f"x.{extension}", simple().slice(0, 0), **keys).equals(simple().slice(0, 0))
    lone = pa.table({"text": [None, "a", None]})
    assert files.round_trip(f"x.{extension}", lone, **keys)["text"].to_pylist() == [None, "a", None]


@pytest.mark.parametrize("extension", [*WRITTEN, "pb"])
def test_many_files_keep_their_order_and_their_spans(files, extension):
    table, keys = simple(6), keys_for(extension, files)
    cuts = [(0, 1), (1, 3), (4, 0), (4, 2)]
    paths = [files.write(f"{at}.{extension}", table.slice(*cut), **keys) for at, cut in enumerate(cuts)]
    assert files.read(*paths, schema=keys.get("schema")).equals(table)
    assert [(span.origin, span.rows) for span in files.spans] == [
        (str(p), n) for p, (_, n) in zip(paths, cuts, strict=True)
    ]


@pytest.mark.parametrize("extension", ["csv", "json", "jsonl", "xml", "yaml", "avro", "pb"])
def test_rows_cross_block_boundaries(files, extension):
    count = 600 if extension == "yaml" else 6000
    table = pa.table({"id": range(count), "text": [f'{n}"\n}}, {{' + "x" * (6_000_000 // count) for n in range(count)]})
    keys = keys_for(extension, files)
    name = f"x.{extension}" + ("" if extension == "avro" else ".zst")
    assert files.read(files.write(name, table, **keys), schema=keys.get("schema")).equals(table)


@pytest.mark.parametrize("name", ["csv", "jsonl", "parquet", "avro", "orc"])
def test_every_codec_is_chosen_by_the_name_and_found_by_the_bytes(files, name):
    contents = set()
    for codec in FORMATS[name].codecs:
        ending = next((ending for ending, each in CODEC_ENDINGS.items() if each == codec), "")
        data = files.write(f"x.{name}{ending}", simple(500), compression=None if ending else codec).read_bytes()
        contents.add(len(data))
        assert files.read(files.put(f"renamed.{name}", data)).equals(simple(500))
    assert len(contents) == len(FORMATS[name].codecs)


@pytest.mark.parametrize(
    "extension", ["csv.gz", "jsonl.zst", "csv.xz", "json", "jsonl", "parquet", "avro", "orc", "xml", "pb"]
)
def test_a_truncated_file_is_named(files, extension):
    keys = keys_for(extension, files)
    whole = files.write(f"whole.{extension}", simple(3000), **keys)
    cut = files.put(f"cut.{extension}", whole.read_bytes()[:-23])
    with pytest.raises(DataError, match=f"cut.{extension}"):
        files.read(whole, cut, schema=keys.get("schema"))


@pytest.mark.parametrize("extension", [*WRITTEN, "pb", "xlsx"])
def test_a_mislabelled_file_is_named(files, extension):
    other = files.write("x.avro" if extension == "parquet" else "x.parquet", simple()).read_bytes()
    for content in (other, gzip.compress(other), random.Random(1).randbytes(3000)):
        with pytest.raises(DataError, match=f"wrong.{extension}"):
            files.read(files.put(f"wrong.{extension}", content), schema=keys_for(extension, files).get("schema"))


LEAVES = {
    pa.string(): st.text(st.characters(min_codepoint=32, max_codepoint=0xD7FF) | st.sampled_from('\n\r\t"\\,;|')),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False, allow_infinity=False),
    pa.float64(): st.floats(allow_nan=False, allow_infinity=False),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(),
    pa.timestamp("us", "UTC"): st.integers(-(2**52), 2**52),
    pa.timestamp("ms"): st.integers(-(2**42), 2**42),
    pa.binary(): st.binary(),
    pa.decimal128(30, 6): st.integers(1 - 10**30, 10**30 - 1).map(lambda digits: Decimal(f"{digits}e-6")),
}
TYPES = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: (
        inner.map(pa.list_)
        | inner.map(lambda kind: pa.map_(pa.string(), kind))
        | st.dictionaries(st.sampled_from(["a", "item", "value", "x y"]), inner, min_size=1, max_size=2).map(pa.struct)
    ),
    max_leaves=3,
)


def values_of(kind):
    if pa.types.is_struct(kind):
        return st.none() | st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    if pa.types.is_map(kind):
        return st.none() | st.dictionaries(LEAVES[pa.string()], values_of(kind.item_type), max_size=2)
    return st.none() | (st.lists(values_of(kind.value_type), max_size=2) if pa.types.is_list(kind) else LEAVES[kind])


@pytest.mark.parametrize("extension", WRITTEN)
@settings(suppress_health_check=list(HealthCheck), max_examples=20)
@given(data=st.data())
def test_any_table_reads_back_exactly(files, extension, data):
    kinds = data.draw(st.lists(TYPES, min_size=1, max_size=4, unique=True))
    table = table_of({kind: data.draw(st.lists(values_of(kind), min_size=1, max_size=4)) for kind in kinds})
    assert exactly(files.round_trip(f"x.{extension}", table, **keys_for(extension, files))) == exactly(table)


@pytest.mark.parametrize("extension", ["json", "jsonl", "yaml", "avro"])
def test_a_map_with_a_repeated_key_is_refused(files, extension):
    maps = pa.array([[("k", 1)], None, [("k", 2), ("j", 3)], [("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int64()))
    assert files.round_trip(f"x.{extension}", pa.table({"m": maps[:3]}))["m"].to_pylist() == maps[:3].to_pylist()
    with pytest.raises(DataError, match=r"column `m`.*same key twice"):
        files.write(f"x.{extension}", pa.table({"m": maps[1:]}))
