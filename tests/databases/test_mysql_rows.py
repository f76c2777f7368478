"""Rows in MySQL's text protocol are taken apart exactly."""

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st
from pymysql.connections import _lenenc_int

from wia_airflow.databases.mysql.rows import split
from wia_airflow.databases.session import Column

VALUES = st.none() | st.binary() | st.sampled_from([250, 251, 252, 65_535, 65_536]).map(lambda size: b"\xfb" * size)


@given(st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=20))
@example([(b"x" * (1 << 24), None, b""), (b"", b"y", None)])
def test_rows_are_split_into_their_values(rows):
    packets = [b"".join(b"\xfb" if each is None else _lenenc_int(len(each)) + each for each in row) for row in rows]
    batch = split(packets, [Column(name, pa.binary(), "blob") for name in "abc"])
    assert [tuple(row.values()) for row in batch.to_pylist()] == rows
