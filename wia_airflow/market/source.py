"""What the market sources share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from wia_airflow.batch.run import Run, now
from wia_airflow.batch.staging import stage
from wia_airflow.errors import UserError
from wia_airflow.formats import Part
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import Landed, land
from wia_airflow.market.findings import Findings
from wia_airflow.market.held import Held
from wia_airflow.market.rows import millisecond, spans
from wia_airflow.sources import Extraction, Source
from wia_airflow.spec.sources.market import MarketSourceSpec

REMEMBERED_GAPS = 200


class MarketSource(Source[MarketSourceSpec]):
    def __init__(self, spec: MarketSourceSpec, run: Run) -> None:
        super().__init__(spec, run)
        self.data = spec.data

    def staged(self, schema: pa.Schema, tables: Iterable[pa.Table], reading: Reading) -> Landed:
        rows = stage(self.run, schema, (batch for table in tables for batch in table.to_batches()), reading.final)
        if not reading.declared:
            return Landed(rows)
        return land([Part([str(self.data)], schema, rows.batches)], reading, self.run)


class WindowedSource(MarketSource):
    """Makes the rows of the run's window, a pair and a day at a time."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def days(self, start: int, end: int) -> Iterator[tuple[str, int, int, pa.Table]]:
        """Each pair's rows for each day of the window, with that span."""

    @abstractmethod
    def findings(self) -> Findings:
        """What `days` has missed. Raises if that was everything."""

    def read(self, reading: Reading, progress: dict[str, Any]) -> Extraction:
        if self.data.mode == "bulk" and not self.run.rereads:
            raise UserError("a `bulk` run needs a window\n  give `start` and `end`; the end is not part of it")
        start, end = map(millisecond, self.run.window)
        landed = self.staged(self.schema, self._with_held(start, end), reading)
        findings = self.findings()
        findings.log()
        findings.leave(self.run)
        return Extraction(*landed, facts=findings.facts)

    def _with_held(self, start: int, end: int) -> Iterator[pa.Table]:
        held, pairs = Held(self.data, self.run), set()
        for pair, low, high, rows in self.days(start, end):
            pairs.add(pair)
            yield held.joined(rows, [pair], low, high)
        for pair in held.other_pairs([*pairs]):
            for low, high in spans(start, end):
                yield held.joined(self.schema.empty_table(), [pair], low, high)


class LiveSource(MarketSource):
    """Gives batch after batch until shortly before the run's deadline. Its progress has a position for each pair."""

    def __init__(self, spec: MarketSourceSpec, run: Run) -> None:
        super().__init__(spec, run)
        if run.rereads:
            raise UserError("a `realtime` dataset cannot go back\n  download that range as a `bulk` dataset")
        self._found = self._unjudged = Findings()

    @property
    def seconds_left(self) -> float:
        return (self.run.last_call - now()).total_seconds()

    def batch(self, landed: Landed, positions: dict[str, Any], found: Findings, progress: dict[str, Any]) -> Extraction:
        found.log()
        self._found += found
        (unjudged := self._unjudged + found).leave(self.run)
        self._unjudged = Findings() if landed.rows.count else unjudged  # A batch without rows skips its checks.
        # Gaps are committed with the rows that end them, so that a killed run cannot forget one.
        gaps = [*progress.get("gaps", ()), *(gap.model_dump() for gap in found.gaps)][-REMEMBERED_GAPS:]
        after = {"pairs": progress.get("pairs", {}) | positions, "gaps": gaps}
        return Extraction(*landed, progress=after, more=self.seconds_left > 0, facts=self._found.facts)
