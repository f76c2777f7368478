"""Gives the published rows the names, types and defaults of `columns`. Rows that have them are not touched."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import arrow_type
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import apart, pieces, reworked, selected, spread
from wia_airflow.errors import DataError, UserError
from wia_airflow.formats import Part
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import land
from wia_airflow.spec.columns import Column
from wia_airflow.spec.model import as_written


def shaped(run: Run, rows: Dataset) -> Dataset:
    """Doing it again changes nothing."""
    if not (run.config.columns and rows.columns):
        return rows
    rows = _with_names(run, rows)
    listed = [column for column in run.config.columns if not column.dropped]
    present = [column for column in listed if column.name in rows.columns.names]
    wanted = {column.name: arrow_type(column.type) for column in present if column.type}
    if misfits := {name: kind for name, kind in wanted.items() if rows.columns.field(name).type != kind}:
        rows = reworked(run, rows, partial(_cast, f"`{run.config.published}`", misfits))
    defaulted = (column for column in listed if column.default is not None)
    if lacking := [column for column in defaulted if column not in present or has_nulls(run, rows, column.name)]:
        rows = reworked(run, rows, partial(_with_defaults, lacking))
    return rows


def _cast(origin: str, types: dict[str, pa.DataType], work: Workspace, rows: Dataset) -> Dataset:
    return land([Part([origin], rows.columns, rows.batches)], Reading(types, keep_names=True), work).rows


def refuse_nulls(run: Run, rows: Dataset) -> None:
    """This follows the checks, so that one of them can quarantine the rows instead."""
    for name in (column.name for column in run.config.columns if not column.nullable):
        if name in rows.columns.names and has_nulls(run, rows, name):
            count, first = apart(run, partial(_nulls_in, name), rows)
            raise DataError(
                f"column `{name}` is not nullable, but is null in {count:,} of {rows.count:,} rows, "
                f"first in {rows.place_of(first) or f'row {first + 1}'}\n"
                "  mend the data, give the column a `default`, or add a `not_null` check that quarantines such rows"
            )


def _nulls_in(name: str, _: Workspace, rows: Dataset) -> tuple[int, int]:
    """How many there are, and the index of the first."""
    import pyarrow.compute as pc

    nulls = pa.chunked_array([batch[name].is_null() for batch in rows.batches([name])])
    return pc.sum(nulls).as_py(), pc.index(nulls, True).as_py()


def has_nulls(run: Run, rows: Dataset, name: str) -> bool:
    if rows.plain_parquet and not any(pa.types.is_nested(kind) for kind in rows.columns.types):
        counts = list(_counted_nulls(rows, rows.columns.get_field_index(name)))
        if None not in counts:
            return any(counts)
    return any(spread(run, lambda _, some: any(each[0].null_count for each in some.batches([name])), pieces(run, rows)))


def _counted_nulls(rows: Dataset, position: int) -> Iterator[int | None]:
    """What the footers say, which spares reading the column."""
    import pyarrow.parquet as pq

    for file in rows.files:
        with file.location.open_input() as source:
            footer = pq.read_metadata(source)
        for group in range(footer.num_row_groups):
            statistics = footer.row_group(group).column(position).statistics
            yield statistics.null_count if statistics and statistics.has_null_count else None


def projected(run: Run, rows: Dataset, names: Mapping[str, str]) -> Dataset:
    """Only the columns in `names`, each under the name that it maps to."""
    if [*names] == [*names.values()] == rows.columns.names:
        return rows
    schema = pa.schema([rows.columns.field(old).with_name(new) for old, new in names.items()])
    return reworked(run, rows, partial(selected, list(names), schema)).but(columns=schema)


def _with_names(run: Run, rows: Dataset) -> Dataset:
    """A batch may have a column under two of its names, as when its files span a rename."""
    contract = {name.lower(): column for column in run.config.columns for name in column.names}
    groups: dict[str, list[str]] = {}
    for name in rows.columns.names:
        if not ((column := contract.get(name.lower())) and column.dropped):
            groups.setdefault(column.name if column else name, []).append(name)
    if all(len(group) == 1 for group in groups.values()):
        return projected(run, rows, {group[0]: name for name, group in groups.items()})
    return reworked(run, rows, partial(_coalesced, groups))


def _coalesced(groups: dict[str, list[str]], work: Workspace, rows: Dataset) -> Dataset:
    import pyarrow.compute as pc

    from wia_airflow.batch.types import cast_exactly, common_type

    def field(name: str, group: list[str]) -> pa.Field:
        kind = pa.null()
        for other in group:
            kind = common_type(kind, rows.columns.field(other).type) or pa.string()
        return pa.field(name, kind)

    def joined(batch: pa.RecordBatch, column: pa.Field) -> pa.Array:
        values, *others = (cast_exactly(batch[name], column) for name in groups[column.name])
        for other in others:
            both = pc.and_(values.is_valid(), other.is_valid())
            if not values.filter(both).equals(other.filter(both)):
                names = " and ".join(f"`{name}`" for name in groups[column.name])
                raise DataError(f"{names} are one column by `aliases`, but a row has a value for each\n  drop one")
            values = pc.coalesce(values, other)
        return values

    schema = pa.schema([field(name, group) for name, group in groups.items()])
    batches = (pa.record_batch([joined(batch, column) for column in schema], schema=schema) for batch in rows.batches())
    return stage(work, schema, batches)


def _default_of(work: Workspace, column: Column) -> pa.Scalar:
    """The default under the column's type, by the rules that hold for any value."""
    value = as_written(column.default)
    text = pa.record_batch({column.name: [str(value).lower() if isinstance(value, bool) else value]})
    reading = Reading({column.name: arrow_type(column.type or "string")}, keep_names=True)
    try:
        typed = land([Part(["default"], text.schema, lambda: iter([text]))], reading, work).rows
    except DataError:
        raise UserError(f"the `default` of `{column.name}` is not exactly a {column.type}\n  correct it") from None
    return next(typed.batches())[0][0]


def _with_defaults(columns: list[Column], work: Workspace, rows: Dataset) -> Dataset:
    defaults = {column.name: _default_of(work, column) for column in columns}
    added = [(name, value.type) for name, value in defaults.items() if name not in rows.columns.names]
    schema = pa.schema([*rows.columns, *added])

    def filled(batch: pa.RecordBatch, name: str) -> pa.Array:
        if name not in batch.schema.names:
            return pa.repeat(defaults[name], len(batch))
        return batch[name].fill_null(defaults[name]) if name in defaults else batch[name]

    batches = (pa.record_batch([filled(batch, name) for name in schema.names], schema) for batch in rows.batches())
    return stage(work, schema, batches)
