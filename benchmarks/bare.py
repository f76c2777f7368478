"""The quickest library calls that read and write each format and system, with no guarantees.

As a program, it copies rows: READER PLACE WRITER PLACE. Each call imports what it needs, and no more.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib import import_module as module
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa


@cache
def message() -> Any:
    """The class of `Row` in `row.proto`."""
    described = (
        module("wia_airflow.formats.protobuf.protos")
        .compile_file(Path("row.proto").absolute())
        .message_types_by_name["Row"]
    )
    return module("google.protobuf.message_factory").GetMessageClass(described)


def _table(records: Iterable[dict[str, Any]]) -> pa.Table:
    records = iter(records)
    some = iter(lambda: list(islice(records, 5000)), [])
    return pa.concat_tables(map(pa.Table.from_pylist, some), promote_options="default")


def _records(table: pa.Table) -> Iterator[dict[str, Any]]:
    return (record for batch in table.to_batches(5000) for record in batch.to_pylist())


def _query(function: str) -> Callable[[str], pa.Table]:
    return lambda place: module("duckdb").sql(f"FROM {function}('{place}')").to_arrow_table()


def _parsed(parse: Callable[[Any], Iterable[dict[str, Any]]]) -> Callable[[str], pa.Table]:
    def read(place: str) -> pa.Table:
        with Path(place).open("rb") as file:
            return _table(parse(file))

    return read


def _xml_value(element: Any) -> Any:
    if len(element) and element[0].tag == "item":
        return [child.text for child in element]
    return {child.tag: _xml_value(child) for child in element} if len(element) else element.text


def _messages(file: Any) -> Iterator[dict[str, Any]]:
    kind, parse = message(), module("google.protobuf.proto").parse_length_prefixed
    return map(module("google.protobuf.json_format").MessageToDict, iter(lambda: parse(kind, file), None))


def _sheet(file: Any) -> Iterator[dict[str, Any]]:
    header, *rows = module("python_calamine").load_workbook(file).get_sheet_by_index(0).to_python()
    return (dict(zip(header, row, strict=True)) for row in rows)


def _pages(url: str | None) -> Iterator[dict[str, Any]]:
    with module("httpx").Client(trust_env=False) as client:
        while url:
            page = client.get(url).json()
            yield from page["data"]
            url = page["next"]


def _adbc(url: str) -> Any:
    dialect, _, path = url.partition("://")
    return module(f"adbc_driver_{dialect}.dbapi").connect(path if dialect == "sqlite" else url)


def _select(place: str) -> pa.Table:
    url, table = place.split()
    if url.startswith("mysql"):
        return module("connectorx").read_sql(url, f"SELECT * FROM {table}", return_type="arrow")
    with _adbc(url) as connection, connection.cursor() as cursor:
        return cursor.execute(f"SELECT * FROM {table}").fetch_arrow_table()


def _parquet(place: str) -> pa.Table:
    files, path = module("pyarrow.fs").FileSystem.from_uri(place) if "://" in place else (None, place)
    return module("pyarrow.parquet").ParquetFile(path, filesystem=files).read()


READERS: dict[str, list[Callable[[str], pa.Table]]] = {
    "csv": [lambda place: module("pyarrow.csv").read_csv(place), _query("read_csv")],
    "json": [_query("read_json")],
    "jsonl": [_query("read_json"), lambda place: module("pyarrow.json").read_json(place)],
    "parquet": [_parquet, _query("read_parquet")],
    "orc": [lambda place: module("pyarrow.orc").read_table(place)],
    "avro": [_parsed(lambda file: module("fastavro").reader(file))],
    "xml": [_parsed(lambda file: map(_xml_value, module("lxml.etree").parse(file).getroot()))],
    "yaml": [_parsed(lambda file: module("yaml").load(file, module("yaml").CSafeLoader))],
    "protobuf": [_parsed(_messages)],
    "excel": [_parsed(_sheet)],
    "delta": [lambda place: module("deltalake").DeltaTable(place).to_pyarrow_table()],
    "database": [_select],
    "api": [lambda place: _table(_pages(place))],
}
"""The first of each is usually the quickest."""


def _copy(options: str) -> Callable[[pa.Table, str], object]:
    return lambda table, place: module("duckdb").from_arrow(table).query("rows", f"COPY rows TO '{place}' ({options})")


def _streamed(write: Callable[[pa.Table, Any], object]) -> Callable[[pa.Table, str], None]:
    def to_file(table: pa.Table, place: str) -> None:
        with Path(place).open("wb") as file:
            write(table, file)

    return to_file


def _avro(table: pa.Table, file: Any) -> None:
    schema = module("wia_airflow.formats.avro.schemas").avro_schema(table.schema)
    module("fastavro").writer(file, schema, _records(table), "snappy")


def _xml(table: pa.Table, place: str) -> None:
    etree = module("lxml.etree")

    def add(parent: Any, name: str, value: Any) -> None:
        element = etree.SubElement(parent, name)
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else (("item", item) for item in value):
                add(element, key, item)
        else:
            element.text = str(value)

    root = etree.Element("rows")
    for record in _records(table):
        add(root, "row", record)
    etree.ElementTree(root).write(place)


def _yaml(table: pa.Table, file: Any) -> None:
    module("yaml").dump(table.to_pylist(), file, module("yaml").CSafeDumper, encoding="utf-8")


def _protobuf(table: pa.Table, file: Any) -> None:
    kind, write = message(), module("google.protobuf.proto").serialize_length_prefixed
    for record in _records(table):
        write(kind(**record), file)


def _insert(rows: pa.Table, place: str, mode: str = "") -> None:
    """`merge` deletes and inserts. `scd2` closes and inserts, without a look at what has changed or when."""
    url, table = place.split()
    key, mysql = rows.column_names[0], url.startswith("mysql")
    names, changed = ", ".join(rows.column_names), f"{key} IN (SELECT {key} FROM changes)"
    joined, closed = f"changes STRAIGHT_JOIN {table} USING ({key})", "SET is_current = false, valid_to = valid_from"
    statements = {
        "": [],
        "merge": [
            f"DELETE {table} FROM {joined}" if mysql else f"DELETE FROM {table} WHERE {changed}",
            f"INSERT INTO {table} ({names}) SELECT * FROM changes",
        ],
        "scd2": [
            f"UPDATE {joined} {closed} WHERE is_current"
            if mysql
            else f"UPDATE {table} {closed} WHERE is_current AND {changed}",
            f"INSERT INTO {table} ({names}, valid_from, is_current) SELECT *, updated_at, true FROM changes",
        ],
    }
    with _pymysql(url) if mysql else _adbc(url) as connection, connection.cursor() as cursor:
        load = _load_data if mysql else type(cursor).adbc_ingest
        load(cursor, "changes" if mode else table, rows, temporary=bool(mode))
        for statement in statements[mode]:
            cursor.execute(statement)
        connection.commit()


def _pymysql(url: str) -> Any:
    at = module("urllib.parse").urlsplit(url)
    login = {"host": at.hostname, "port": at.port, "user": at.username, "database": at.path[1:]}
    return module("pymysql").connect(**login, local_infile=True)


def _load_data(cursor: Any, table: str, rows: pa.Table, temporary: bool) -> None:
    kinds = {"int32": "int", "int64": "bigint", "double": "double", "string": "text"}
    columns = ", ".join(f"{field.name} {kinds.get(str(field.type), 'datetime(6)')}" for field in rows.schema)
    naive = [field if str(field.type) in kinds else field.with_type(pa.timestamp("us")) for field in rows.schema]
    module("pyarrow.csv").write_csv(rows.cast(pa.schema(naive)), "out/load.csv")
    cursor.execute(f"CREATE {'TEMPORARY' * temporary} TABLE {table} ({columns})")
    layout = """FIELDS TERMINATED BY ',' ENCLOSED BY '"' IGNORE 1 LINES"""
    cursor.execute(f"LOAD DATA LOCAL INFILE 'out/load.csv' INTO TABLE {table} {layout}")


def _delta(**options: Any) -> Callable[[pa.Table, str], None]:
    return lambda table, place: module("deltalake").write_deltalake(place, table, **options)


def _merge(table: pa.Table, place: str) -> None:
    key, values = table.column_names[0], {name: f"new.{name}" for name in table.column_names}
    merge = module("deltalake").DeltaTable(place).merge(table, f"new.{key} = old.{key}", "new", "old")
    merge.when_matched_update(values).when_not_matched_insert(values).execute()


def _history(table: pa.Table, place: str) -> None:
    key = table.column_names[0]
    merge = module("deltalake").DeltaTable(place).merge(table, f"new.{key} = old.{key} AND is_current", "new", "old")
    merge.when_matched_update({"is_current": "false", "valid_to": "new.updated_at"}).execute()
    _delta(mode="append", schema_mode="merge")(table.append_column("valid_from", table["updated_at"]), place)


def _partitions(table: pa.Table, place: str) -> None:
    layout = {"partitioning": ["country"], "partitioning_flavor": "hive", "existing_data_behavior": "delete_matching"}
    module("pyarrow.dataset").write_dataset(table, place, format="parquet", **layout)


def _produce(table: pa.Table, place: str) -> None:
    servers, topic = place.split()
    producer = module("confluent_kafka").Producer({"bootstrap.servers": servers, "compression.type": "lz4"})
    for batch in table.to_batches(5000):
        for record in batch.to_pylist():
            producer.produce(topic, json.dumps(record, default=str))
        producer.flush()


WRITERS: dict[str, list[Callable[[pa.Table, str], object]]] = {
    "csv": [lambda table, place: module("pyarrow.csv").write_csv(table, place), _copy("FORMAT csv")],
    "json": [_copy("FORMAT json, ARRAY true")],
    "jsonl": [_copy("FORMAT json")],
    "parquet": [lambda table, place: module("pyarrow.parquet").write_table(table, place), _copy("FORMAT parquet")],
    "orc": [lambda table, place: module("pyarrow.orc").write_table(table, place, compression="zlib")],
    "avro": [_streamed(_avro)],
    "xml": [_xml],
    "yaml": [_streamed(_yaml)],
    "protobuf": [_streamed(_protobuf)],
    "delta": [_delta(mode="append")],
    "database": [_insert],
    "stream": [_produce],
    "partitions": [_partitions],
    "delta merge": [_merge],
    "delta scd2": [_history],
    "database merge": [partial(_insert, mode="merge")],
    "database scd2": [partial(_insert, mode="scd2")],
}


class WithoutPandas:
    """Arrow would import it, which takes longer than a small copy."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


if __name__ == "__main__":
    sys.meta_path.insert(0, WithoutPandas())
    reader, source, writer, destination = sys.argv[1:]
    WRITERS[writer][0](READERS[reader][0](source), destination)
