"""The statements that apply a commit's rows to a table, within the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.commit import DELETED, ORIGIN, Commit, Everything, KeyRange, Merge, Origins
from wia_airflow.databases.columns import Reshaping, fitted
from wia_airflow.databases.session import Batches, Column
from wia_airflow.databases.text import scalar
from wia_airflow.errors import UserError, suggest

Share = Mapping[str, Sequence[str]]
_NAMES_PER_STATEMENT = 1000


class Changes:
    def __init__(self, shape: Reshaping, commit: Commit, partition_by: Sequence[str], share: Share) -> None:
        self.session, self.shape, self.commit = shape.session, shape, commit
        self.partition_by, self.share = partition_by, share
        self.table = self.session.table(shape.table)
        self.columns = list(shape.written.values())
        self.rows: str | None = None
        """The temporary table with the commit's rows, if they do not go straight into the table."""

    def hold(self) -> None:
        marks = [self.session.column_for(DELETED, pa.bool_())] if DELETED in self.commit.rows.columns.names else []
        keys = map(self.column, self.commit.merge.keys if self.commit.merge else self.partition_by)
        self.rows = self.session.holding([*self.columns, *marks], self._batches(marks), [*keys, *marks])

    def apply(self, was_empty: bool, emptied: bool) -> None:
        session, merge = self.session, self.commit.merge
        if self.shape.carried:
            session.execute(f"UPDATE {self.table} SET {', '.join(self.shape.carried)}")
        upserts = merge and not (was_empty or emptied)
        if self.commit.rows.count and not self.rows and (upserts or (self.partition_by and not was_empty)):
            self.hold()
        if not was_empty:
            self._take_away()
        if self.rows and merge and upserts:
            self._upsert(self.rows, merge)
        elif self.rows:
            self._insert(self.rows, "true")
        elif self.commit.rows.count:
            session.write(self.table, self.columns, self._batches([]))

    def column(self, name: str) -> Column:
        if (found := self.shape.written.get(name) or self.shape.find(name)) is None:
            raise UserError(
                f"the table has no column `{name}` to replace rows by\n  {suggest(name, self.shape.written)}"
            )
        return found

    def _batches(self, marks: list[Column]) -> Batches:
        """The rows as the table's columns take them. Deletions are left out, unless there is a column to mark them."""
        commit = self.commit
        for batch in commit.rows.batches():
            self.session.work.advance(len(batch))
            if DELETED in batch.schema.names and not marks:
                batch = batch.filter(pc.invert(batch[DELETED]))
            if commit.origin and ORIGIN not in batch.schema.names:
                batch = batch.append_column(ORIGIN, pa.repeat(scalar(commit.origin), len(batch)))
            names = [*self.shape.written, *(mark.name for mark in marks)]
            if len(batch):
                yield fitted(self.session, [*self.columns, *marks], batch.select(names).columns)

    def _take_away(self) -> None:
        session, scope = self.session, self.commit.replaces
        if isinstance(scope, Everything):
            # Not TRUNCATE: readers would wait for it, or, with an older snapshot, find the table empty.
            self._delete("true")
        elif isinstance(scope, Origins):
            for start in range(0, len(scope.names) if self.shape.find(ORIGIN) else 0, _NAMES_PER_STATEMENT):
                names = ", ".join(map(session.string, scope.names[start : start + _NAMES_PER_STATEMENT]))
                self._delete(f"{session.quote(ORIGIN)} IN ({names})")
        elif isinstance(scope, KeyRange):
            column = self.column(scope.column)
            low, high = (session.at_least(column, _bound(end, column.kind)) for end in (scope.start, scope.end))
            self._delete(f"{low} AND NOT ({high})")
        elif self.rows:
            columns = [self.column(name) for name in self.partition_by]
            partitions = f"(SELECT DISTINCT {session.listed(columns)} FROM {self.rows})"
            mine = self._mine("t.")
            # Nulls apart, since only plain equality lets a database hash the partitions or use an index.
            session.delete_matching(self.table, partitions, f"{self._equal(columns)} AND {mine}")
            null = " OR ".join(f"{session.quote(column.name)} IS NULL" for column in columns)
            if session.execute(f"SELECT 1 FROM {self.rows} WHERE {null} LIMIT 1"):
                partitions = f"(SELECT DISTINCT {session.listed(columns)} FROM {self.rows} WHERE {null})"
                session.delete_matching(self.table, partitions, f"{self._equal(columns, session.same)} AND {mine}")

    def _delete(self, condition: str) -> None:
        self.session.execute(f"DELETE FROM {self.table} WHERE {condition} AND {self._mine()}")

    def _mine(self, prefix: str = "") -> str:
        """The condition for the rows that the pipeline may take away from a table that it shares."""
        quote, string = self.session.quote, self.session.string
        tests = (f"{prefix}{quote(name)} IN ({', '.join(map(string, values))})" for name, values in self.share.items())
        return " AND ".join(tests) or "true"

    def _upsert(self, rows: str, merge: Merge) -> None:
        session, keys = self.session, [self.column(name) for name in merge.keys]
        wins = same_key = self._equal(keys)
        if merge.order:
            old, new = (session.ordered(self.column(merge.order), prefix) for prefix in ("t.", "s."))
            wins += f" AND ({old} IS NULL OR {new} >= {old})"
        if DELETED in self.commit.rows.columns.names:
            session.delete_matching(self.table, rows, f"{wins} AND s.{session.quote(DELETED)}")
        if values := [column for column in self.columns if column not in keys]:
            session.update_matching(self.table, rows, f"{wins} AND {self._live}", values)
        self._insert(rows, f"NOT EXISTS (SELECT 1 FROM {self.table} AS t WHERE {same_key})")

    def _insert(self, rows: str, condition: str) -> None:
        names, values = self.session.listed(self.columns), ", ".join(map(self.session.held, self.columns))
        self.session.execute(
            f"INSERT INTO {self.table} ({names}) SELECT {values} FROM {rows} AS s WHERE {self._live} AND {condition}"
        )

    @property
    def _live(self) -> str:
        return f"NOT s.{self.session.quote(DELETED)}" if DELETED in self.commit.rows.columns.names else "true"

    def _equal(self, columns: Iterable[Column], operator: str = "=") -> str:
        names = (self.session.quote(column.name) for column in columns)
        return " AND ".join(f"t.{name} {operator} s.{name}" for name in names)


def _bound(value: float | str, kind: pa.DataType) -> object:
    if not (isinstance(value, str) and pa.types.is_temporal(kind)):
        return value
    moment = datetime.fromisoformat(value)
    if pa.types.is_date(kind):
        return moment.date()
    return moment.replace(tzinfo=moment.tzinfo or UTC) if kind.tz else moment
