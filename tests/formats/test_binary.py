"""What only Parquet, Avro, Protobuf and workbooks have."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.formats import exactly
from wia_airflow.errors import DataError, UserError

ORDER = """syntax = "proto3"; package shop;
import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
import "google/protobuf/wrappers.proto";
enum Status { NEW = 0; PAID = 1; }
message Line { string sku = 1; optional float weight = 2; }
message Order {
  int32 id = 1; Status status = 2; repeated Line lines = 3; map<string, int64> counts = 4; Line gift = 5;
  google.protobuf.Timestamp at = 6; google.protobuf.Duration wait = 7; google.protobuf.BytesValue data = 8;
}"""


@pytest.mark.parametrize(
    "values", [pa.array([datetime(9999, 12, 31), None], pa.timestamp("us")), pa.array([1, -1], pa.timestamp("ns"))]
)
def test_int96_keeps_far_years_and_nanoseconds(files, values):
    table = pa.table({"t": values, "nested": pa.ListArray.from_arrays([0, 1, 2], values)})
    pq.write_table(table, files.folder / "x.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert exactly(files.read("x.parquet")) == exactly(table)


def test_unusual_parquet_types_become_ordinary_ones(files):
    columns = {
        "half": pa.array([1.5], pa.float32()).cast(pa.float16()),
        "id": pa.array([UUID(int=1).bytes], pa.uuid()),
        "wait": pa.array([timedelta(seconds=1)], pa.duration("ms")),
        "clock": pa.array([time(1)], pa.time32("ms")),
        "label": pa.array(["a"]).dictionary_encode(),
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "n": ["7"],
    }
    pq.write_table(pa.table(columns), files.folder / "x.parquet")
    row = files.read("x.parquet", columns={"n": "long"}).to_pylist()[0]
    assert list(row.values()) == [1.5, str(UUID(int=1)), timedelta(seconds=1), time(1), "a", [1, 2], 7]


def avro(fields, records):
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "R", "namespace": "n", "fields": fields}, records)
    return file.getvalue()


def test_avro_unions_named_types_and_the_standards_spelling(files):
    fields = [
        {"name": "either", "type": ["null", "string", "long"]},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A"]}},
        {"name": "again", "type": ["null", "Kind"]},
        {"name": "at", "type": "long", "logicalType": "timestamp-millis"},
    ]
    assert files.values("x.avro", avro(fields, [{"either": 7, "kind": "A", "again": "A", "at": 1000}])) == {
        "either": [{"member0": None, "member1": 7}],
        "kind": ["A"],
        "again": ["A"],
        "at": [datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)],
    }


def test_a_recursive_avro_schema_is_refused(files):
    with pytest.raises(DataError, match="holds itself"):
        files.values("x.avro", avro([{"name": "next", "type": ["null", "R"]}], [{"next": None}]))


def test_another_reader_sees_avro_logical_types(files):
    rows = [{"at": datetime(2026, 1, 1, tzinfo=UTC), "day": date(2026, 1, 1), "total": Decimal("-1.50")}]
    with files.write("x.avro", pa.Table.from_pylist(rows)).open("rb") as source:
        reader = fastavro.reader(source)
        assert (list(reader), reader.codec) == (rows, "snappy")


def test_protobuf_messages_read_back(files):
    files.put("order.proto", ORDER)
    full = {
        "id": 1,
        "status": "PAID",
        "lines": [{"sku": "a", "weight": 0.5}, {"sku": "", "weight": None}],
        "counts": [("a", 2**62)],
        "gift": {"sku": "", "weight": None},
        "at": datetime(1969, 12, 31, 23, 59, 59, 1, UTC),
        "wait": timedelta(microseconds=-1_500_000),
        "data": b"",
    }
    rows = [full, dict.fromkeys(full) | {"id": 0, "status": "NEW", "lines": [], "counts": []}]
    columns = files.read(files.put("none.pb", b""), schema="order.proto").schema
    files.write("x.pb", pa.Table.from_pylist(rows, columns), schema="order.proto")
    assert files.read("x.pb", schema="order.proto").to_pylist() == rows
    assert files.write("id.pb", pa.table({"id": [150]}), schema="order.proto").read_bytes() == b"\x03\x08\x96\x01"


def test_protobuf_refuses_what_its_fields_would_change(files):
    files.put("order.proto", ORDER)
    for name, values in [("id", [1, None]), ("id", [2**31]), ("id", ["007"]), ("status", ["LOST"]), ("other", [1])]:
        with pytest.raises(DataError, match=f"Protobuf cannot hold column `{name}`"):
            files.write("x.pb", pa.table({name: values}), schema="order.proto")
    files.put("bad.proto", "message {")
    with pytest.raises(UserError, match="does not compile"):
        files.read("x.pb", schema="bad.proto")


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_sheet_is_read_below_its_title_and_beside_its_margin(files):
    rows = [
        ["Orders of May"],
        [],
        ["id", "zip", "total", "at", "paid", "ratio"],
        [1, "01067", 0.1 + 0.2, datetime(2026, 5, 1), True, 2],
        [],
        [2, 10115, None, datetime(2026, 5, 2, 8, 30), False, "#DIV/0!"],
    ]
    assert files.values("x.xlsx", workbook(notes=[["Read me"]], orders=[[None, *row] for row in rows])) == {
        "id": [1, 2],
        "zip": ["01067", "10115"],
        "total": [pytest.approx(0.3, abs=1e-15), None],
        "at": [datetime(2026, 5, 1), datetime(2026, 5, 2, 8, 30)],
        "paid": [True, False],
        "ratio": ["2", "#DIV/0!"],
    }


def test_one_of_several_tables_must_be_named(files):
    content = workbook(may=[["a", "b"], [1, 2]], june=[["a", "b"], [3, 4]])
    with pytest.raises(DataError, match=r"(?s)`may`, `june`.*options\.sheet"):
        files.values("x.xlsx", content)
    assert files.values("x.xlsx", content, sheet="june") == {"a": [3], "b": [4]}


def test_a_fraction_in_a_cell_is_never_taken_for_thousands(files):
    assert files.values("x.xlsx", workbook(s=[["a", "b"], [1.234, "2,5"]]))["a"] == [1.234]
    assert files.read("x.xlsx", decimal=",").to_pydict() == {"a": [1.234], "b": [2.5]}


def test_protobuf_refuses_what_a_message_would_drop_or_round(files):
    choice = "oneof c { int64 a = 1; int64 b = 2; }"
    files.put(
        "r.proto",
        f"""syntax = "proto3"; import "google/protobuf/struct.proto"; message Part {{ {choice} }}
        message R {{ {choice} map<string, int64> m = 3; google.protobuf.Struct s = 4; Part p = 5; }}""",
    )
    for columns, cause in [
        ({"a": [1, 1], "b": [None, 2]}, "oneof"),
        ({"p": [{"a": 1, "b": 2}]}, "oneof"),
        ({"m": pa.array([[("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int64()))}, "same key twice"),
        ({"s": ['{"id": 9007199254740993}']}, "would round"),
        ({"s": [""]}, "not the JSON"),
    ]:
        with pytest.raises(DataError, match=cause):
            files.write("x.pb", pa.table(columns), schema="r.proto")
    fitting = pa.table({"a": [1, None], "b": [None, 2], "s": ['{"n": 0.1}', None]})
    assert files.read(files.write("x.pb", fitting, schema="r.proto"), schema="r.proto").select([0, 1, 3]) == fitting
