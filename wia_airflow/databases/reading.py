"""From a session's raw rows to typed ones."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from wia_airflow.batch.dataset import Dataset, Span
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import type_name
from wia_airflow.batch.workspace import Workspace
from wia_airflow.databases.session import Batches, Column, Session
from wia_airflow.databases.text import MisfitError, parsed
from wia_airflow.errors import DataError
from wia_airflow.formats import Part
from wia_airflow.formats.inference import Reading, Typing
from wia_airflow.formats.landing import Landed, land
from wia_airflow.formats.names import published_names


@dataclass(frozen=True)
class Relation:
    """A source's table or query."""

    session: Session
    table: str | None
    sql: str
    """What follows `FROM`."""
    columns: Sequence[Column]
    key: Sequence[str] = ()
    """The primary key, by the database's names."""

    @property
    def name(self) -> str:
        return f"table `{self.table}`" if self.table else "the query"

    def rows(self, where: str = "true") -> Batches:
        return self.session.read(self.sql, self.columns, where)

    def most_rows(self, where: str = "true") -> Batches:
        """Like `rows`, where a condition leaves out so few that no index would help."""
        return self.session.scan(self.table, self.columns, where) if self.table else self.rows(where)


def typed(raw: pa.RecordBatch, schema: pa.Schema, work: Workspace) -> pa.RecordBatch:
    columns = [parsed(values, kind, work) for values, kind in zip(raw.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def schema_of(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.kind) for column in columns])


def spool(work: Workspace, columns: Sequence[Column], batches: Batches) -> Dataset:
    """Set raw rows aside as they are, so that they can be read more than once."""
    if (first := next(batches, None)) is None:
        return Dataset(columns=schema_of(columns))
    return stage(work, first.schema, chain([first], batches))


def land_rows(
    work: Workspace,
    origin: str,
    columns: Sequence[Column],
    reading: Reading,
    read: Callable[[], Batches],
    quickly: Callable[[], Batches] | None = None,
) -> Landed:
    """Stage raw rows under their names and types. `read` may be called again, and must then give the same rows.

    Nearly always every value fits its column's type, and the rows go straight to staging. If not, those columns are
    left as text for `land`, which finds the rows to blame.
    """
    names = published_names([column.name for column in columns], reading.keep_names, origin)
    own = pa.schema([(name, column.kind) for name, column in zip(names, columns, strict=True)])
    wanted = Typing([Part([origin], schema_of(columns))], reading)
    # The database's own text is the truest form of a value that is to become text, or a number of other digits.
    as_text = {
        name
        for name, column in zip(names, columns, strict=True)
        if (wanted.types[name] == pa.string() and column.kind != pa.binary())
        or (column.unbounded and (name in wanted.declared or reading.known.get(name) == pa.string()))
    }
    schema = _with_text(own, as_text)
    if schema == wanted.schema:
        batches = (quickly if quickly and schema == own else read)()
        try:
            rows = stage(work, schema, (typed(raw, schema, work) for raw in batches), reading.final)
            return Landed(rows.but(spans=(Span(origin, rows.count),)))
        except MisfitError:
            with suppress(MisfitError):
                deque(batches, 0)  # To abandon the result would end the snapshot.
    rows = spool(work, columns, read())
    misfits = {name for raw in rows.batches() for name in _misfits(raw, schema, work)}
    declared = dict(wanted.declared)
    for name, column in zip(names, columns, strict=True):
        # A number without a precision stays text rather than lose a row, unless earlier batches have fixed its type.
        if name in misfits and name not in declared and not (column.unbounded and name not in reading.known):
            if pa.types.is_nested(column.kind):
                raise DataError(
                    f"{origin}: column `{name}` holds an array that is not exactly an {type_name(column.kind)}\n"
                    "  declare it as `string` in `columns` to keep the database's own text"
                )
            declared[name] = column.kind
    schema = _with_text(own, as_text | misfits)
    part = Part([origin], schema, lambda: (typed(raw, schema, work) for raw in rows.batches()))
    return land([part], replace(reading, declared=declared), work)


def _with_text(schema: pa.Schema, names: set[str]) -> pa.Schema:
    return pa.schema([(field.name, pa.string() if field.name in names else field.type) for field in schema])


def _misfits(raw: pa.RecordBatch, schema: pa.Schema, work: Workspace) -> list[str]:
    found = []
    for values, field in zip(raw.columns, schema, strict=True):
        try:
            parsed(values, field.type, work)
        except MisfitError:
            found.append(field.name)
    return found
