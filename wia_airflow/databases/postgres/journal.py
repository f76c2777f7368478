"""Numbers the changes of a table, and fills in the values that the log leaves out."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from wia_airflow.batch.commit import DELETED, ORDER
from wia_airflow.databases.postgres.pgoutput import OMITTED, Change, Values
from wia_airflow.databases.reading import Relation
from wia_airflow.databases.session import Batches, Column

_ENTRIES, _WITH_GAPS, _BYTES = 5000, 200, 32 << 20

Key = tuple[bytes | None, ...]
Entry = tuple[Values, int, bool]
"""A row, the number of its change, and whether it is a deletion."""


class Journal:
    """An omitted value comes from the key's previous change nearby, or else from the table as it is now. Should that
    be newer than the change, a later change says so, and a merge ends up right.
    """

    unsent: ClassVar[bytes | None] = OMITTED
    """What stands for a column that a change does not have at all."""

    def __init__(self, relation: Relation, keys: Sequence[Column], order: int) -> None:
        self.relation, self.keys, self.order = relation, keys, order
        self.truncated: int | None = None
        """The number of the last truncation."""
        self._key_places = [relation.columns.index(key) for key in keys]
        texts = [(column.name, pa.string()) for column in relation.columns]
        self.schema = pa.schema([*texts, (ORDER, pa.int64()), (DELETED, pa.bool_())])

    def batches(self, changes: Iterable[Change]) -> Batches:
        entries: list[Entry] = []
        gaps: list[Entry] = []
        latest: dict[Key, Values] = {}
        size = 0
        for kind, values, before in changes:
            self.order += 1
            if kind == "truncate":
                self.truncated = self.order
                entries += self._truncation()
            elif kind == "delete":
                entries.append(self._deletion(self._key(values)))
            else:
                key = old_key = self._key(values)
                if before and (old_key := self._key(before)) != key:
                    entries.append(self._deletion(old_key))
                if OMITTED in values and old_key in latest:
                    values[:] = _filled(values, latest[old_key])
                entries.append((values, self.order, False))
                if OMITTED in values:
                    gaps.append(entries[-1])
                self._wrote(key)
                latest[key] = values
                size += sum(map(len, filter(None, values)))
            if len(entries) >= _ENTRIES or len(gaps) >= _WITH_GAPS or size >= _BYTES:
                yield from self._batch(self._completed(entries, gaps))
                entries, gaps, latest, size = [], [], {}, 0
        yield from self._batch(self._completed(entries, gaps))

    def _wrote(self, key: Key) -> None:
        """A change has left a row under this key."""

    def _truncation(self) -> list[Entry]:
        """None are needed: a merge takes only what follows the last truncation."""
        return []

    def _key(self, values: Values) -> Key:
        return tuple([values[at] for at in self._key_places])

    def _deletion(self, key: Key) -> Entry:
        values: Values = [None] * len(self.relation.columns)
        for at, value in zip(self._key_places, key, strict=True):
            values[at] = value
        return values, self.order, True

    def _completed(self, entries: list[Entry], gaps: list[Entry]) -> list[Entry]:
        """The entries, of which `gaps` are those with omitted values, once these are filled in."""
        self._look_up(gaps)
        # A row that is no longer there has been deleted or given another key by a change that is still to come.
        return [entry for entry in entries if OMITTED not in entry[0]] if gaps else entries

    def _batch(self, entries: list[Entry]) -> Batches:
        if entries:
            rows, orders, deleted = zip(*entries, strict=True)
            texts = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
            yield pa.record_batch([*texts, numbers(orders), numbers(deleted).cast(pa.bool_())], self.schema)

    def _look_up(self, gaps: list[Entry]) -> None:
        if not gaps:
            return
        session = self.relation.session
        keys = {self._key(values) for values, _, _ in gaps}
        listed = ", ".join(f"({', '.join(session.string((part or b'').decode()) for part in key)})" for key in keys)
        rows = rows_of(self.relation.rows(f"({session.listed(self.keys)}) IN ({listed})"))
        found = {self._key(row): row for row in rows}
        for values, _, _ in gaps:
            values[:] = _filled(values, found.get(self._key(values), values))


def rows_of(batches: Batches) -> Iterator[Values]:
    """Rows of text as the log would give them."""
    for batch in batches:
        yield from map(list, zip(*(column.cast(pa.binary()).to_pylist() for column in batch.columns), strict=True))


def _filled(values: Values, others: Values) -> Values:
    return [other if value == OMITTED else value for value, other in zip(values, others, strict=True)]


def numbers(values: Sequence[int]) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(array("q", values))])
