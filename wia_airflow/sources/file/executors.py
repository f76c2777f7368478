"""Has Spark's executors read files and Delta tables, with the very readers of the embedded engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import canonical, visible
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import Engine, engine_of, has_executors, shares
from wia_airflow.errors import DataError
from wia_airflow.formats import Format, Part, hive
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import Landed, land, renamed
from wia_airflow.sources.file.labels import read_labelled
from wia_airflow.storage import File, Location

if TYPE_CHECKING:
    from deltalake import DeltaTable

T = TypeVar("T")
Read = Callable[[Reading, Workspace, list[T]], Landed]
Added = Mapping[File, Mapping[str, str | None]]


def read_files(
    kind: Format,
    files: Mapping[str, File],
    types: Mapping[str, pa.DataType],
    with_origins: bool,
    reading: Reading,
    run: Run,
) -> Landed:
    """`read_labelled`, wherever the run's engine works on rows."""
    read = partial(_read_files, kind, types, with_origins)
    if not has_executors(run):
        return read(reading, run, list(files.items()))
    if reading.judge and kind.name in ("json", "jsonl"):  # The executors' copies of it cannot say so.
        reading.judge.applied = True
    if not (with_origins or any(map(hive.values_in, files))):
        rows = kind.in_place(list(files.values()))
        if rows and (landed := renamed(rows, reading)):
            return landed
    return _spread(engine_of(run), read, reading, shares(list(files.items()), lambda named: named[1].size))


def read_table(table: "DeltaTable", location: Location, added: Added | None, reading: Reading, run: Run) -> Landed:
    """The rows of the version that `table` has open, or only those of the files in `added`."""
    from wia_airflow.formats import delta, delta_files

    if not has_executors(run):
        return _read_table(table, location, added, reading, run)
    engine, version = engine_of(run), table.version()
    columns = canonical(visible(delta.columns_of(table)))
    if added is None:
        from wia_airflow.engines.spark import delta_of

        files = delta.plain_files(table, location, columns)
        if files and (rows := delta.parquet().in_place(files)) and (landed := renamed(rows, reading)):
            return landed.unnumbered()
        if delta_of(run).can_read:
            rows = delta_of(run).read(location, version, columns)
            pieces = [[file] for file in rows.files] or [[]]
            return renamed(rows, reading) or _spread(engine, partial(_retyped, rows, location), reading, pieces)
        if (stored := delta_files.data_files(table, location)) is None:
            return engine.spread(partial(_read_version, location, version, reading), [None])[0]
        added = {each.file: each.values for each in stored}
    read = partial(_read_added, location, version)
    return _spread(engine, read, reading, shares(list(added.items()), lambda entry: entry[0].size) or [[]])


def _spread(engine: Engine, read: Read[T], reading: Reading, groups: list[list[T]]) -> Landed:
    """Each group is typed on its own, and the result must be that of reading all together."""
    read, reading = partial(_as_parquet, read), replace(reading, final=True)
    together = partial(engine.spread, partial(read, reading), [[item for group in groups for item in group]])
    try:
        parts = engine.spread(partial(read, reading), groups)
    except DataError as error:
        if len(groups) == 1 or not str(error).startswith("`columns` names"):
            raise
        return together()[0]  # Another group may have that column.
    columns = _agreed([part.rows.columns for part in parts])
    if odd := [at for at, part in enumerate(parts) if columns and part.rows.columns != columns]:
        known = {field.name: field.type for field in columns or () if not pa.types.is_null(field.type)}
        again = partial(_fitted, read, replace(reading, known={**reading.known, **known}), columns)
        for at, part in zip(odd, engine.spread(again, [groups[at] for at in odd]), strict=True):
            parts[at] = part
    if any(part.rows.columns != columns for part in parts):
        return together()[0]
    rows = parts[0].rows.but(
        count=sum(part.rows.count for part in parts),
        files=tuple(file for part in parts for file in part.rows.files),
        spans=tuple(span for part in parts for span in part.rows.spans),
        staged=all(part.rows.staged for part in parts),
    )
    return Landed(rows, tuple(each for part in parts for each in part.rejects))


def _as_parquet(read: Read[T], reading: Reading, work: Workspace, group: list[T]) -> Landed:
    rows, rejects = read(reading, work, group)
    if not rows.plain_parquet:
        rows = stage(work, rows.columns, rows.batches(), final=True).but(spans=rows.spans)
    return Landed(rows, rejects)


def _agreed(schemas: Sequence[pa.Schema]) -> pa.Schema | None:
    """The columns of all groups, if it is plain what type each would get."""
    seen: dict[str, set[pa.DataType]] = {}
    for field in (field for schema in schemas for field in schema):
        seen.setdefault(field.name, set()).update({field.type} - {pa.null()})
    columns = []
    for name, kinds in seen.items():
        # Text beside fractions may be whole numbers too long for a long, which together make a decimal.
        fractions = any(pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in kinds)
        if len(kinds) <= 1:
            columns.append((name, next(iter(kinds), pa.null())))
        elif kinds == {pa.int64(), pa.float64()} or (pa.string() in kinds and not fractions):
            columns.append((name, pa.float64() if fractions else pa.string()))
        else:
            return None
    return pa.schema(columns)


def _fitted(read: Read[T], reading: Reading, columns: pa.Schema, work: Workspace, group: list[T]) -> Landed:
    """The group under `columns`, if it lacks no more than some columns or their order."""
    rows, rejects = read(reading, work, group)
    if rows.columns != columns and all(own.type in (columns.field(own.name).type, pa.null()) for own in rows.columns):
        rows = stage(work, columns, rows.batches(), final=True).but(spans=rows.spans)
    return Landed(rows, rejects)


def _read_files(
    kind: Format,
    types: Mapping[str, pa.DataType],
    with_origins: bool,
    reading: Reading,
    work: Workspace,
    files: list[tuple[str, File]],
) -> Landed:
    return read_labelled(kind, dict(files), types, with_origins, reading, work)


def _retyped(rows: Dataset, location: Location, reading: Reading, work: Workspace, files: list[File]) -> Landed:
    landed = land([Part([location.url], rows.columns, rows.but(files=tuple(files)).batches)], reading, work)
    return landed.unnumbered()


def _read_table(
    table: "DeltaTable", location: Location, added: Added | None, reading: Reading, work: Workspace
) -> Landed:
    from wia_airflow.formats import delta

    if added is None:
        return delta.read_table(table, location, reading, work)
    return delta.read_added(table, added, reading, work)


def _read_version(location: Location, version: int, reading: Reading, work: Workspace, added: Added | None) -> Landed:
    from wia_airflow.formats.delta_files import at_version

    return _read_table(at_version(location, version), location, added, reading, work)


def _read_added(
    location: Location,
    version: int,
    reading: Reading,
    work: Workspace,
    added: list[tuple[File, Mapping[str, str | None]]],
) -> Landed:
    return _read_version(location, version, reading, work, dict(added))
