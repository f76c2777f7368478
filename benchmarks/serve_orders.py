"""Serves `orders.jsonl` as pages of an API and as topics, once and `times` over, until its input is closed.

It is a process of its own, since the memory of the benchmark's would count as that of the commands that it starts.
"""

import json
import sys
from datetime import datetime
from io import BytesIO
from pathlib import Path

import fastavro

from tests.support.kafka import MockKafka, serving_registry
from tests.support.web import serving_http

KINDS = {"order_id": "long", "customer_id": "long", "quantity": "int", "amount": "double", "note": ["null", "string"]}
KINDS["updated_at"] = {"type": "long", "logicalType": "timestamp-micros"}

kind, path, times = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
lines = path.read_bytes().splitlines()
PAGE = 1_000 if len(lines[0]) < 1_000 else 100
PER_PARTITION = min(20_000, 5_000_000 // len(lines[0]))  # The mock cluster keeps 5 MB of each.


def page(request):
    number, pages = int(request.query.get("page", 0)), -(-len(lines) // PAGE)
    last = pages * (times if request.path == "/more" else 1) - 1
    link = json.dumps(f"{web.url}{request.path}?page={number + 1}" if number < last else None)
    start = number % pages * PAGE
    return b'{"next":%s,"data":[%s]}' % (link.encode(), b",".join(lines[start : start + PAGE]))


def as_avro(line):
    record, payload = json.loads(line), BytesIO()
    record["updated_at"] = datetime.fromisoformat(record["updated_at"] + "Z")
    fastavro.schemaless_writer(payload, parsed, record)
    return b"\0\0\0\0\1" + payload.getvalue()


def fill(topic, values, copies):
    partitions = -(-len(values) // PER_PARTITION)
    kafka.create(topic, partitions * copies)
    for partition in range(partitions * copies):
        start = partition % partitions * PER_PARTITION
        for value in values[start : start + PER_PARTITION]:
            kafka.producer.produce(topic, value, None, partition)
        kafka.producer.flush()


with serving_http(page) as web, MockKafka({"compression.type": "lz4"}) as kafka, serving_registry() as registry:
    fields = [{"name": name, "type": KINDS.get(name, "string")} for name in json.loads(lines[0])]
    Path("order.avsc").write_text(text := json.dumps({"type": "record", "name": "Order", "fields": fields}))
    registry.schemas.append({"schema": text})
    parsed = fastavro.parse_schema(json.loads(text))
    if kind != "api":
        values = lines if kind == "json" else list(map(as_avro, lines))
        fill("orders", values, 1)
        fill("more", values if times > 1 else values[:1], times)
    print(web.url if kind == "api" else kafka.servers, registry.url, flush=True)
    sys.stdin.read()
