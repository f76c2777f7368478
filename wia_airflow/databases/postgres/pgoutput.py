"""Decodes version 1 of PostgreSQL's logical replication messages into the changes of one table."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

OMITTED = b"\0"
"""Stands for a value that the log leaves out. No text holds a NUL."""
Values = list[bytes | None]

_BEGIN, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE = b"BRIUDT"
_TEXT, _NULL, _NEW, _KEY = b"tnNK"
_int32 = struct.Struct(">I").unpack_from


class Change(NamedTuple):
    kind: Literal["row", "delete", "truncate"]
    values: Values
    """The text of each wanted column. Of a delete, only the key is sure to be there."""
    before: Values | None = None
    """Of an update: the old row, if its key changed or the table's replica identity is full."""


def changes(
    messages: Iterable[bytes],
    table: int,
    names: Sequence[str],
    wanted: Callable[[int, int], bool],
    unsent: bytes | None,
) -> Iterator[Change]:
    """`table` is its OID. `wanted` is asked of each transaction, with its commit position and its id.

    `unsent` stands for a column that the log does not have at all.
    """
    oid, taking = struct.pack(">I", table), False
    places: list[int] | None = None

    def row(message: bytes, start: int) -> tuple[Values, int]:
        values, end = _tuple(message, start)
        return values if places is None else [values[at] if at >= 0 else unsent for at in places], end

    for message in messages:
        kind = message[0]
        if kind == _BEGIN:
            position, _, xid = struct.unpack_from(">QqI", message, 1)
            taking = wanted(position, xid)
        elif kind == _TRUNCATE:
            if taking and table in struct.unpack_from(f">{_int32(message, 1)[0]}I", message, 6):
                yield Change("truncate", [])
        elif message[1:5] != oid:
            continue
        elif kind == _RELATION:
            sent = _column_names(message)
            places = None if sent == list(names) else [sent.index(name) if name in sent else -1 for name in names]
        elif taking and kind in (_INSERT, _UPDATE, _DELETE):
            values, end = row(message, 6)
            if kind == _DELETE:
                yield Change("delete", values)
            elif message[5] == _NEW:
                yield Change("row", values)
            else:
                new, _ = row(message, end + 1)
                only_key = message[5] == _KEY  # Its other columns are null, which says nothing of their values.
                old: Values = [OMITTED if only_key and value is None else value for value in values]
                yield Change(
                    "row", [was if value is OMITTED else value for was, value in zip(old, new, strict=True)], old
                )


def _tuple(message: bytes, at: int) -> tuple[Values, int]:
    values: Values = []
    count, at = int.from_bytes(message[at : at + 2]), at + 2
    for _ in range(count):
        if (kind := message[at]) == _TEXT:
            start = at + 5
            at = start + _int32(message, at + 1)[0]
            values.append(message[start:at])
        else:
            values.append(None if kind == _NULL else OMITTED)
            at += 1
    return values, at


def _column_names(message: bytes) -> list[str]:
    at = message.index(0, message.index(0, 5) + 1) + 2  # Past the schema, the name and the replica identity.
    count, at, names = int.from_bytes(message[at : at + 2]), at + 2, []
    for _ in range(count):
        end = message.index(0, at + 1)
        names.append(message[at + 1 : end].decode())
        at = end + 9
    return names
