"""Seeded inputs that several jobs share."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Bench

EMAIL = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
EIGHT_CHECKS = [
    {"field": field, "rule": rule, "severity": "critical", **params}
    for field, rule, params in [
        ("order_id", "not_null", {}),
        ("order_id", "unique", {}),
        ("customer_id", "not_null", {}),
        ("updated_at", "not_null", {}),
        ("email", "regex", {"pattern": EMAIL}),
        ("amount", "range", {"min": 0, "max": 1_000_000}),
        ("quantity", "range", {"min": 1, "max": 100}),
        ("status", "accepted_values", {"values": ["new", "paid", "shipped", "returned"]}),
    ]
]


def generated(bench: Bench, name: str, query: str) -> Path:
    """The file `name`, in the format of its extension. The query may call `draw(n, stream, below)`."""

    def make(path: Path) -> None:
        macro = f"CREATE MACRO draw(n, stream, below) AS (hash(hash({bench.seed}, stream, n)) % below)::BIGINT"
        script = f"SET enable_progress_bar = false; {macro}; COPY ({query}) TO '{path}'"
        # In a process of its own: a child's peak memory counts that of its parent.
        subprocess.run([sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", script], check=True)

    return bench.input(name, make)


def orders(bench: Bench, name: str = "orders.csv", rows: int | None = None) -> Path:
    return generated(bench, name, orders_sql(rows or bench.rows))


def orders_sql(rows: int) -> str:
    """Ten columns, about 100 bytes a row. One row in a thousand has a bad email, and one a negative amount."""
    return f"""
        SELECT n AS order_id,
               draw(n, 'customer', 500000) AS customer_id,
               if(draw(n, 'bad', 1000) = 0, 'no-address', format('user{{}}@example.com', customer_id)) AS email,
               string_split('new paid shipped returned', ' ')[draw(n, 'status', 4) + 1] AS status,
               string_split('US DE NO JP BR KR', ' ')[draw(n, 'country', 6) + 1] AS country,
               format('{{:05}}', draw(n, 'zip', 100000)) AS zip,
               draw(n, 'quantity', 9) + 1 AS quantity,
               ((draw(n, 'cents', 100000) - 100) * 0.01)::DECIMAL(12, 2) AS amount,
               make_timestamp(1767225600000000 + n * 500000 + draw(n, 'jitter', 500000)) AS updated_at,
               if(draw(n, 'gift', 3) = 0, format('gift, wrap "blue" {{}}', draw(n, 'note', 1000)), NULL) AS note
        FROM range({rows}) AS numbers(n)"""
