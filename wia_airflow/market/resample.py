"""`resampled_*`: bars from another dataset's quotes or trades."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from wia_airflow.batch.constants import repeated
from wia_airflow.batch.run import Run
from wia_airflow.errors import DataError, TransientError
from wia_airflow.formats.inference import Reading
from wia_airflow.market import intervals
from wia_airflow.market.findings import Findings, Gap
from wia_airflow.market.rows import (
    MOMENT,
    QUOTES,
    STAMPS,
    VALUES,
    ceil_to,
    column_of,
    holes,
    microsecond,
    numbers,
    schema_with,
    spans,
)
from wia_airflow.market.source import LiveSource, WindowedSource
from wia_airflow.market.stores import store_at
from wia_airflow.sources import Extraction
from wia_airflow.spec.sources.market import MarketSourceSpec

Day = tuple[str, int, int]
"""A pair, and a span of labels."""
_QUOTE_BARS = [("level", pa.int32()), *((name, pa.float64()) for name in intervals.QUOTE_COLUMNS)]


class Resampler:
    def __init__(self, spec: MarketSourceSpec, run: Run) -> None:
        self.spec, self.step, self.store = spec, spec.data.period, store_at(spec, spec.origin, run)
        self.quotes = spec.origin.kind == "bid_ask"
        self.schema = schema_with(_QUOTE_BARS if self.quotes else VALUES["ohlcv"])
        self.gaps: list[Gap] = []
        self.seen: set[str] = set()
        """The pairs whose input had rows in the spans themselves, and not only just before them."""

    def pairs(self) -> list[str]:
        stored = self.store.pairs()
        return self.spec.wanted or stored

    def bars(self, days: Iterable[Day]) -> Iterator[tuple[str, int, int, pa.Table]]:
        """One day is computed while the next is read."""
        with ThreadPoolExecutor(1) as thread:
            started = ((day, thread.submit(self._compute, day, self._read(day))) for day in days)
            for current, _ in pairwise(chain(started, [None])):
                assert current is not None
                yield *current[0], current[1].result()

    def _read(self, day: Day) -> pa.Table | None:
        pair, start, end = day
        kinds = dict(VALUES[self.spec.origin.kind])
        names = ["timestamp", *(("level", *QUOTES) if self.quotes else ("id", "price", "amount"))]
        lead = self.step + (self.spec.carry + intervals.GRID if self.quotes else 0)
        first, last = ceil_to(start, self.step), ceil_to(end, self.step) - self.step
        rows = self.store.read([pair], first - lead + 1, last + 1, names) if first <= last else None
        if rows is None:
            return None
        try:
            return rows.select(names).cast(pa.schema((name, kinds.get(name, pa.int64())) for name in names))
        except (KeyError, pa.ArrowInvalid) as error:
            raise DataError(
                f"{self.store} does not hold {self.spec.origin.kind} rows: {error}\n  check `from`"
            ) from None

    def _compute(self, day: Day, rows: pa.Table | None) -> pa.Table:
        pair, start, end = day
        parts: list[intervals.Columns] = []
        if rows is not None:
            self.seen |= {pair} if numbers(rows["timestamp"]).max() >= start else set()
            if self.quotes:
                parts += intervals.bars_from_quotes(rows, start, end, self.step, self.spec.carry)
            else:
                parts.append(intervals.bars_from_trades(rows, self.step))
        computed = {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
        labels = computed.get("timestamp", np.empty(0, np.int64))
        if self.quotes:  # An interval without trades is no gap.
            missing = holes(labels, start, end, self.step)
            self.gaps += [Gap(pair=pair, start=a, end=b, reason="there are no quotes") for a, b in missing]
        columns = {
            "currency_pair": repeated(pair, len(labels)),
            "exchange_id": repeated(self.spec.data.exchange, len(labels)),
            **dict.fromkeys(STAMPS, column_of(np.full(len(labels), microsecond()), MOMENT)),
        }
        arrays = [
            columns[field.name] if field.name in columns else column_of(computed.get(field.name, labels), field.type)
            for field in self.schema
        ]
        return pa.Table.from_arrays(arrays, schema=self.schema)


class Resampling(WindowedSource):
    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self.spec, self.run)

    @property
    def schema(self) -> pa.Schema:
        return self._resampler.schema

    def days(self, start: int, end: int) -> Iterator[tuple[str, int, int, pa.Table]]:
        self._resampler.gaps.clear()
        self._pairs = self._resampler.pairs()
        over = microsecond() // 1000  # An interval that has not ended gets no bar yet.
        return self._resampler.bars((pair, *span) for pair in self._pairs for span in spans(start, min(end, over)))

    def findings(self) -> Findings:
        resampler = self._resampler
        if not resampler.seen:  # It may only be late.
            raise TransientError(
                f"{resampler.store} has no rows for {self.run.window}\n  load `{self.spec.origin}` first"
            )
        return Findings.of(
            resampler.gaps, {pair: "its input has none" for pair in self._pairs if pair not in resampler.seen}
        )


class LiveResampling(LiveSource):
    """A pair's input is published in order, so an interval is complete once there is a row after it."""

    _due = 0.0

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self.spec, self.run)

    def read(self, reading: Reading, progress: dict[str, Any]) -> Extraction:
        while time.monotonic() < self._due and self.seconds_left > 0:
            self.run.checkpoint()
            time.sleep(0.05)
        self._due = time.monotonic() + max(self.spec.publishing_period / 1000, 1)
        resampler, step, now = self._resampler, self.data.period, microsecond() // 1000
        positions, days = {}, []
        for pair in resampler.pairs():
            start = positions[pair] = progress.get("pairs", {}).get(pair, ceil_to(now, step))
            if start < now and (newest := resampler.store.newest(pair, start + 1)):
                positions[pair] = ceil_to(newest, step)
                days += [(pair, *span) for span in spans(start, positions[pair])]
        resampler.gaps.clear()
        landed = self.staged(resampler.schema, (bars for *_, bars in resampler.bars(days)), reading)
        return self.batch(landed, positions, Findings.of(resampler.gaps, {}), progress)
