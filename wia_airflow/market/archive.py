"""`archived_*`: moves old rows from a table to Parquet.

Both halves look only at what is where, so either can be killed and run again. `read` takes the old rows that the
archive lacks, and `committed` deletes those that it finds in the archive with every value the same.
"""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa

from wia_airflow.batch.run import now
from wia_airflow.errors import TransientError
from wia_airflow.formats.inference import Reading
from wia_airflow.market.rows import ceil_to, millisecond, moment_of
from wia_airflow.market.source import MarketSource
from wia_airflow.market.stores import own_store, table_at
from wia_airflow.market.table import Table
from wia_airflow.sources import Extraction
from wia_airflow.spec.market import HOUR

log = logging.getLogger(__name__)


class Archive(MarketSource):
    @cached_property
    def _table(self) -> Table:
        return table_at(self.spec, self.spec.origin, self.run)

    def read(self, reading: Reading, progress: dict[str, Any]) -> Extraction:
        if not self._table.columns:
            raise TransientError(f"there is no {self._table}\n  run the pipeline of `{self.spec.origin}` first")
        before = millisecond(min(self.run.window.end, now()) if self.run.rereads else now()) - self.spec.age
        landed = self.staged(self._table.schema, self._unarchived(before), reading)
        return Extraction(*landed, progress={"before": before}, facts={"before": moment_of(before).isoformat()})

    def committed(self, progress: dict[str, Any]) -> None:
        archive, kept = own_store(self.data, self.run), 0
        for pair, start, end in self._spans(progress.get("before", 0)):
            copies = archive.read([pair], start, end) or self._table.schema.empty_table()
            kept += self._table.delete_equal(copies, pair, start, end)
        if kept:
            log.warning(f"{kept:,} old rows stay in {self._table}, since the archive has no equal copy of them")

    def _unarchived(self, before: int) -> Iterator[pa.Table]:
        archive, keys = own_store(self.data, self.run), self.spec.origin.keys
        for pair, start, end in self._spans(before):
            if rows := self._table.read([pair], start, end):
                if known := archive.read([pair], start, end, keys):
                    rows = rows.join(known, keys, join_type="left anti")
                yield rows.sort_by([(key, "ascending") for key in keys])

    def _spans(self, before: int) -> Iterator[tuple[str, int, int]]:
        """Each pair's spans that have rows in the table. Bars are so few that they go by the month."""
        length = 30 * 24 * HOUR if self.spec.origin.kind == "ohlcv" else HOUR
        for pair in self.spec.wanted or self._table.pairs():
            end = 0
            while (start := self._table.oldest(pair, end)) is not None and start < before:
                yield pair, start, (end := min(ceil_to(start + 1, length), before))
