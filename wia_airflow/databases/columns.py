"""Fits a table's columns to a commit, and a commit's rows to the columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.commit import DELETED, ORIGIN, Commit
from wia_airflow.batch.types import HIDDEN, cast_exactly, common_type, type_name
from wia_airflow.databases.reading import schema_of, typed
from wia_airflow.databases.session import Column, Session, digest, find_column
from wia_airflow.databases.text import MisfitError, rendered
from wia_airflow.errors import DataError

_SUCCESSOR = f"{HIDDEN}next_"


@dataclass
class Reshaping:
    """Gives a table the columns that a commit needs.

    Where a type cannot change in place, or not without harm should the commit fail, the rows go into a new column
    beside the old one. `finish` then drops the old and renames the new, and can do so again after a crash.
    """

    session: Session
    table: str
    stored: list[Column]
    written: dict[str, Column] = field(default_factory=dict)
    """The column that each of the rows' columns goes into."""
    carried: list[str] = field(default_factory=list)
    """Assignments that copy the stored values into new columns."""
    pending: dict[str, str | None] = field(default_factory=dict)
    """The columns to drop after the commit, each with the one that takes its name."""

    def prepare(self, commit: Commit, known: dict[str, pa.DataType], emptied: bool) -> None:
        """`known` are our own columns as of the last commit, and `emptied` says that no stored row stays."""
        hidden = [each for each in commit.rows.columns if each.name.startswith(HIDDEN) and each.name != DELETED]
        if commit.origin and ORIGIN not in commit.rows.columns.names:
            hidden.append(pa.field(ORIGIN, pa.string()))
        fields = [*commit.schema, *hidden]
        if not self.stored:
            if not fields:
                raise DataError("a table cannot be made of rows without columns\n  declare the source's `columns`")
            self.stored = [self.session.column_for(each.name, each.type) for each in fields]
            self.session.create(self.table, self.stored)
        for column in [column for column in self.stored if column.name.startswith(_SUCCESSOR)]:
            self.session.drop_column(self.table, column.name)  # Left by a commit that never landed.
            self.stored.remove(column)
        given = {each.name for each in (*commit.rows.columns, *hidden)}
        for each in fields:
            column = self._column(each, known.get(each.name), commit, emptied)
            if each.name in given:
                self.written[each.name] = column
        for name in known.keys() - set(commit.schema.names) if emptied else ():
            if (gone := self.find(name)) and gone not in self.written.values():
                self.pending[gone.name] = None

    def find(self, name: str) -> Column | None:
        return find_column(self.stored, name, self.session.case_sensitive)

    def _column(self, wanted: pa.Field, was: pa.DataType | None, commit: Commit, emptied: bool) -> Column:
        session, stored = self.session, self.find(wanted.name)
        new = session.column_for(stored.name if stored else wanted.name, wanted.type)
        if stored is None:
            return self._add(new)
        if stored.kind in (new.kind, wanted.type) or pa.types.is_null(wanted.type):
            return stored
        untyped = was == pa.null() and not self._has_values(stored)
        # Unless an overwrite changes it, a column keeps its type for as long as the values fit.
        if (was in (None, wanted.type) or not emptied) and not untyped:
            if stored.native == "numeric" and common_type(stored.kind, new.kind):
                return stored._replace(kind=new.kind, unbounded=False)
            if common_type(stored.kind, new.kind) and self._fits(commit, wanted.name, stored):
                return stored
        keep = not (emptied or untyped)
        if keep:
            self._refuse_to_change_values(stored, new)
        if session.retype(self.table, stored, new, keep):
            self.stored[self.stored.index(stored)] = new
            return new
        successor = new._replace(name=_SUCCESSOR + digest(f"{commit.id} {stored.name}"))
        self.pending[stored.name] = self._add(successor).name
        if keep:
            self.carried.append(f"{session.quote(successor.name)} = {session.quote(stored.name)}")
        return successor

    def _has_values(self, column: Column) -> bool:
        table, name = self.session.table(self.table), self.session.quote(column.name)
        return bool(self.session.execute(f"SELECT 1 FROM {table} WHERE {name} IS NOT NULL LIMIT 1"))

    def _fits(self, commit: Commit, name: str, stored: Column) -> bool:
        try:
            for batch in commit.rows.batches([name]) if name in commit.rows.columns.names else ():
                cast_exactly(batch[0], pa.field(name, stored.kind))
        except DataError:
            return False
        return True

    def _refuse_to_change_values(self, stored: Column, new: Column) -> None:
        """A wider type may still not hold all values: a double lacks some longs."""
        refusal = DataError(
            f"column `{stored.name}` is {stored.native} in the table, and {type_name(new.kind)} would change its values"
            "\n  declare its type in the source's `columns`, or cast it in a step"
        )
        if common_type(stored.kind, new.kind) is None:
            raise refusal
        try:
            for raw in self.session.read(self.session.table(self.table), [stored]):
                cast_exactly(typed(raw, schema_of([stored]), self.session.work)[0], pa.field(new.name, new.kind))
        except (DataError, MisfitError):
            raise refusal from None

    def _add(self, column: Column) -> Column:
        self._alter(f"ADD COLUMN {self.session.definitions([column])}")
        self.stored.append(column)
        return column

    def _alter(self, change: str) -> None:
        self.session.execute(f"ALTER TABLE {self.session.table(self.table)} {change}")

    def finish(self, pending: dict[str, str | None]) -> None:
        for name, successor in pending.items():
            if successor is None or self.find(successor):
                if self.find(name):
                    self.session.drop_column(self.table, name)
                if successor:
                    self._alter(f"RENAME COLUMN {self.session.quote(successor)} TO {self.session.quote(name)}")


def fitted(session: Session, columns: Sequence[Column], arrays: Iterable[pa.Array]) -> pa.RecordBatch:
    """Values under the columns' own types. Databases round without a word, so whatever would change is refused here."""
    result = []
    for values, column in zip(arrays, columns, strict=True):
        if pa.types.is_nested(values.type) and column.kind == pa.string():
            values = rendered(values, column.name, session.work)
        elif values.type == pa.float32() and column.kind == pa.float64():
            values = values.cast(column.kind)
        values = cast_exactly(values, pa.field(column.name, column.kind))
        _refuse_to_shorten(pc.list_flatten(values) if pa.types.is_list(column.kind) else values, column)
        result.append(values)
    return pa.RecordBatch.from_arrays(result, [column.name for column in columns])


def _refuse_to_shorten(values: pa.Array, column: Column) -> None:
    it_is = f"column `{column.name}` is {column.native}"
    if column.digits is not None and column.digits < 6:
        if values.type == pa.string():
            rounds = pc.match_substring_regex(values, rf"\.\d{{{column.digits}}}0*[1-9]").true_count
        else:
            rounds = not pc.floor_temporal(values, 10 ** (6 - column.digits), "microsecond").equals(values)
        if rounds:
            fix = "give the column a type with more digits, or round the values in a step"
            raise DataError(f"{it_is}, which would round its values\n  {fix}")
    length = pc.utf8_length if "(" in column.native else pc.binary_length  # PostgreSQL's `name` counts bytes.
    if column.length is not None and (pc.max(length(values)).as_py() or 0) > column.length:
        raise DataError(f"{it_is}, which is too short for its values\n  widen it, or shorten them in a step")
