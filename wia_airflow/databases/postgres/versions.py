"""The journal for `scd2`, where each change becomes a version and so must have the values of its own moment."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.commit import DELETED, ORDER
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import Rejects
from wia_airflow.batch.staging import stage
from wia_airflow.databases.postgres import Postgres
from wia_airflow.databases.postgres.journal import Entry, Journal, Key, numbers, rows_of
from wia_airflow.databases.postgres.pgoutput import OMITTED, Change, Values
from wia_airflow.databases.reading import Relation
from wia_airflow.databases.session import Column
from wia_airflow.errors import DataError
from wia_airflow.formats.landing import MALFORMED
from wia_airflow.sources._payloads import stage_tuples


class Versions(Journal):
    """A value that was looked up in the table only counts if the log shows that nothing has touched it since."""

    unsent = None  # Such a column did not exist yet, or is generated and so computed here.

    def __init__(self, relation: Relation, keys: Sequence[Column], order: int) -> None:
        super().__init__(relation, keys, order)
        self.looked_up: dict[int, list[int]] = {}
        """By a change's number: the positions of the values that the table had to give."""
        self._first = order + 1
        self._written: set[Key] = set()
        self._generated = _generated_columns(relation)

    def without_outdated(
        self, entries: Dataset, changes: Iterable[Change], quarantine: bool
    ) -> tuple[Dataset, tuple[Rejects, ...]]:
        """The entries and the bad rows among them. `changes` start as before, and go on until after the lookups."""
        if not (outdated := dict(self._outdated(changes))):
            return entries, ()
        relation, work, numbered = self.relation, self.relation.session.work, numbers(list(outdated))
        names = [column.name for column in relation.columns]

        def reason(number: int) -> str:
            return f"the log omits `{names[outdated[number]]}` from an update, and the table no longer has that value"

        def is_bad(batch: pa.RecordBatch) -> pa.Array:
            return pc.and_not(pc.is_in(batch[ORDER], numbered), batch[DELETED])

        def rejected(row: dict[str, Any]) -> tuple[Any, ...]:
            known = {name: row[name] for at, name in enumerate(names) if at not in self.looked_up[row[ORDER]]}
            return json.dumps(known, ensure_ascii=False), ["parse"], reason(row[ORDER]), relation.name, None

        if not quarantine:
            raise DataError(
                f"{relation.name}: {reason(min(outdated))}\n  run `ALTER TABLE {relation.sql} REPLICA IDENTITY FULL`, "
                "and set `on_bad_row: quarantine` to get past the versions that were logged before"
            )
        rows = (rejected(row) for batch in entries.batches() for row in batch.filter(is_bad(batch)).to_pylist())
        bad = Rejects(table="", failed="parsing", rows=stage_tuples(work, MALFORMED, rows))
        return stage(work, self.schema, (batch.filter(pc.invert(is_bad(batch))) for batch in entries.batches())), (bad,)

    def _outdated(self, changes: Iterable[Change]) -> Iterator[tuple[int, int]]:
        """The number of each change that was given a later value, and that value's position."""
        waiting: dict[Key, dict[int, list[int]]] = {}  # For each key and position, the changes that rely on it.
        for number, (kind, values, before) in enumerate(changes, self._first):
            for key in list(waiting) if kind == "truncate" else [self._key(before or values)]:
                row_is_gone = kind != "row" or self._key(values) != key
                for at in [at for at in waiting.get(key, ()) if row_is_gone or values[at] != OMITTED]:
                    yield from ((earlier, at) for earlier in waiting[key].pop(at))
            for at in self.looked_up.get(number, ()):
                waiting.setdefault(self._key(values), {}).setdefault(at, []).append(number)

    def _wrote(self, key: Key) -> None:
        self._written.add(key)

    def _truncation(self) -> list[Entry]:
        """The destination knows its own current versions, but not those that are only in this batch."""
        written, self._written = self._written, set()
        return [self._deletion(key) for key in written]

    def _completed(self, entries: list[Entry], gaps: list[Entry]) -> list[Entry]:
        for values, number, _ in gaps:
            self.looked_up[number] = [at for at, value in enumerate(values) if value == OMITTED]
        self._look_up(gaps)
        whole = [values for values, _, deleted in entries if not deleted and OMITTED not in values]
        if self._generated and whole:
            self._generate(whole)
        return entries

    def _generate(self, rows: list[Values]) -> None:
        """The log leaves generated columns out, but they depend on nothing except their own row."""
        session, columns = self.relation.session, self.relation.columns
        cells = (", ".join(session.literal(None if each is None else each.decode()) for each in row) for row in rows)
        given = f"unnest(ARRAY[{', '.join(f'ROW({each})::{self.relation.sql}' for each in cells)}])"
        wanted = [columns[at] for at in self._generated]
        computed = ", ".join(
            f"({sql})::{columns[at].native} AS {session.quote(columns[at].name)}" for at, sql in self._generated.items()
        )
        batches = session.read(f"(SELECT {computed} FROM {given}) AS q", wanted)
        for values, results in zip(rows, rows_of(batches), strict=True):
            for at, result in zip(self._generated, results, strict=True):
                values[at] = result


def _generated_columns(relation: Relation) -> dict[int, str]:
    """The expression of each, by its position."""
    session = relation.session
    assert isinstance(session, Postgres)
    found = dict(
        session.execute(f"""
            SELECT attname, pg_get_expr(adbin, adrelid)
            FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = {session.oid(str(relation.table))} AND attgenerated <> ''""")
    )
    return {at: found[column.name] for at, column in enumerate(relation.columns) if column.name in found}
