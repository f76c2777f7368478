"""A Delta table file by file, so that many tasks can each work on a few."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa
from deltalake import DeltaTable

from wia_airflow.batch.workspace import Workspace
from wia_airflow.formats import delta
from wia_airflow.storage import File, Location


class DataFile(NamedTuple):
    path: str
    """As the log spells it."""
    file: File
    values: dict[str, str | None]
    """Those of the partition columns."""

    def batches(self, columns: pa.Schema, work: Workspace) -> Iterator[pa.RecordBatch]:
        return delta.file_batches(self.file, self.values, columns, work)


class Bounds(NamedTuple):
    """The least and the greatest value of a column that is of interest."""

    column: str
    low: Any
    high: Any

    def overlaps(self, actions: pa.Table) -> list[bool]:
        """For each file, whether it may hold such a value. Only whole numbers and text have bounds to rely on."""
        if not isinstance(self.low, int | str) or f"min.{self.column}" not in actions.column_names:
            return [True] * len(actions)

        def may_hold(least: Any, greatest: Any) -> bool:
            if not type(least) is type(greatest) is type(self.low) is type(self.high):
                return True
            low = self.low[: len(greatest)] if isinstance(self.low, str) else self.low  # Writers cut long text short.
            return bool(least <= self.high and low <= greatest)

        return list(map(may_hold, *(actions[f"{end}.{self.column}"].to_pylist() for end in ("min", "max"))))


def data_files(table: DeltaTable, location: Location, within: Bounds | None = None) -> list[DataFile] | None:
    """None unless they alone make up the table's rows."""
    if not delta.files_suffice(table):
        return None
    actions, names = delta.add_actions(table), table.metadata().partition_columns
    if not len(actions):
        return []
    levels = [actions[f"partition.{name}"].cast(pa.string()).to_pylist() for name in names]
    found = []
    listed = zip(actions["path"].to_pylist(), *levels, strict=True)
    for path, *values in compress(listed, within.overlaps(actions)) if within else listed:
        if (file := delta.data_file(location, path)) is None:
            return None
        found.append(DataFile(path, file, dict(zip(names, values, strict=True))))
    return sorted(found)


def at_version(location: Location, version: int) -> DeltaTable:
    return DeltaTable(location.url, version, location.delta_options())
