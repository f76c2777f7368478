"""Reads a stored market dataset by pair and time, from its folder or from its share of a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from wia_airflow import storage
from wia_airflow.batch.constants import repeated
from wia_airflow.batch.run import Run
from wia_airflow.destinations import destination_of
from wia_airflow.errors import DataError
from wia_airflow.market.rows import VALUES, moment_of, numbers, schema_with, within
from wia_airflow.spec.databases import DatabasePlace
from wia_airflow.spec.destinations.file import FileDestinationSpec
from wia_airflow.spec.market import MarketData
from wia_airflow.spec.market.place import MarketPlace
from wia_airflow.storage import File, Location

if TYPE_CHECKING:
    from wia_airflow.market.table import Table

LAST = 253_402_300_799_000
"""The end of the year 9999, for a span without an end."""


class Store(ABC):
    def __init__(self, data: MarketData, run: Run) -> None:
        self.data, self.run = data, run

    @abstractmethod
    def pairs(self) -> list[str]:
        """Those that it has rows for."""

    @abstractmethod
    def read(self, pairs: Sequence[str], start: int, end: int, names: Sequence[str] | None = None) -> pa.Table | None:
        """The rows of `[start, end)` in any order, with those of `names` that exist; None if there are none."""

    def refuse_other_bars(self) -> None:
        """Fail if bars of another length are kept here, which ours would be mixed up with."""
        return

    def newest(self, pair: str, since: int) -> int | None:
        rows = self.read([pair], since, LAST, ["timestamp"])
        return None if rows is None else int(numbers(rows["timestamp"]).max())


class Folder(Store):
    def __init__(self, data: MarketData, run: Run, location: Location) -> None:
        super().__init__(data, run)
        self.location = location

    def __str__(self) -> str:
        return self.location.url

    @cached_property
    def _folders(self) -> dict[str, Location]:
        names = (name for name in self.location.children() if name.startswith("currency_pair="))
        return {unquote(name.partition("=")[2]): self.location / name for name in names}

    def pairs(self) -> list[str]:
        self.__dict__.pop("_folders", None)
        return list(self._folders)

    def read(self, pairs: Sequence[str], start: int, end: int, names: Sequence[str] | None = None) -> pa.Table | None:
        first, last = (moment_of(at).timetuple()[:3] for at in (max(start, 0), end - 1))
        tables = []
        for pair in pairs:
            for file in _files(self._folders[pair], first, last) if pair in self._folders else ():
                self.run.checkpoint()
                if rows := self._read(file, start, end, names):
                    if "currency_pair" not in rows.schema.names and (names is None or "currency_pair" in names):
                        rows = rows.append_column("currency_pair", repeated(pair, len(rows)))
                    tables.append(rows)
        return pa.concat_tables(tables, promote_options="permissive") if tables else None

    def _read(self, file: File, start: int, end: int, names: Sequence[str] | None) -> pa.Table | None:
        try:
            rows = self._csv(file) if self.data.storage == "csv" else _parquet(file, start, end, names)
        except pa.ArrowInvalid as error:
            raise DataError(f"cannot read {file.url}: {error}\n  restore or remove the file") from None
        if not rows:
            return None
        if "timestamp" not in rows.schema.names or rows["timestamp"].type != pa.int64():
            raise DataError(f"{file.url} has no `timestamp` in epoch milliseconds\n  it is not market data: remove it")
        present = [name for name in names or rows.schema.names if name in rows.schema.names]
        return within(rows.select(present), start, end)

    def _csv(self, file: File) -> pa.Table:
        from wia_airflow.formats import format_named
        from wia_airflow.formats.inference import Reading
        from wia_airflow.formats.landing import read_files
        from wia_airflow.spec.sources.file import FileSourceSpec

        known = {field.name: field.type for field in schema_with(VALUES[self.data.kind])}
        kind = format_named("csv", FileSourceSpec(type="file", path=file.url), self.run.config.folder)
        rows = read_files(kind, [file], Reading(known=known), self.run).rows
        table = rows.reader().read_all()
        for staged in rows.files:
            staged.location.delete()
        return table


def _files(folder: Location, first: tuple[int, ...], last: tuple[int, ...], at: tuple[int, ...] = ()) -> Iterator[File]:
    """The files in the `year=/month=/day=` folders from one date to another."""
    for name in folder.children():
        key, _, number = name.partition("=")
        if key in ("year", "month", "day") and number.isdecimal():
            below = (*at, int(number))
            if first[: len(below)] <= below <= last[: len(below)]:
                yield from _files(folder / name, first, last, below)
        elif not name.startswith(("_", ".")) and (file := (folder / name).stat()):
            yield file


def _parquet(file: File, start: int, end: int, names: Sequence[str] | None) -> pa.Table | None:
    with pa.memory_map(file.url) if file.location.is_local else file.location.open_input() as source:
        parquet = pq.ParquetFile(source)
        stored = parquet.schema.names

        def may_hold(group: int) -> bool:
            if "timestamp" not in stored:
                return True
            known = parquet.metadata.row_group(group).column(stored.index("timestamp")).statistics
            return not (known and known.has_min_max) or (known.min_raw < end and known.max_raw >= start)

        groups = [group for group in range(parquet.num_row_groups) if may_hold(group)]
        return parquet.read_row_groups(groups, names and [name for name in names if name in stored]) if groups else None


def store_at(place: MarketPlace, data: MarketData, run: Run) -> Store:
    if place.path is None:
        return table_at(place, data, run)
    secret = place.authentication.credentials_secret if place.authentication else None
    return Folder(data, run, storage.locate(place.path, run.config.folder, secret) / data.folder)


def table_at(place: MarketPlace, data: MarketData, run: Run) -> "Table":
    from wia_airflow.market.table import Table

    return Table.at(place.database(data), data, run)


def own_store(data: MarketData, run: Run) -> Store:
    """The pipeline's destination, with whatever a killed run left half committed now in place."""
    spec = run.config.destination
    if isinstance(spec, DatabasePlace):
        from wia_airflow.market.table import Table

        return Table.at(spec, data, run)
    assert isinstance(spec, FileDestinationSpec)
    location = spec.location(run.config.folder, run.render_path)
    if not run.request.dry_run and location.children():
        with destination_of(run).exclusive():
            pass
    return Folder(data, run, location)
