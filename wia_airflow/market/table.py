"""A market dataset in Postgres. Datasets share tables, so each statement is limited to one exchange and some pairs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from wia_airflow.batch.run import Run
from wia_airflow.batch.types import conform
from wia_airflow.databases import open_session
from wia_airflow.databases.reading import schema_of, typed
from wia_airflow.databases.session import Column, Session
from wia_airflow.errors import UserError
from wia_airflow.market.stores import LAST, Store
from wia_airflow.spec.databases import DatabasePlace
from wia_airflow.spec.market import MINUTE, MarketData


class Table(Store):
    def __init__(self, data: MarketData, run: Run, session: Session, name: str) -> None:
        super().__init__(data, run)
        self._session, self._name, self._sql = session, name, session.table(name)
        self._exchange = f"exchange_id = {session.literal(data.exchange)}"
        self._known: list[Column] = []

    @classmethod
    def at(cls, place: DatabasePlace, data: MarketData, run: Run) -> Self:
        key = cls, place.model_dump_json()
        session = run.resource(key, lambda: open_session(place, run.config.folder, run))
        return cls(data, run, session, place.connection.table or data.table)

    def __str__(self) -> str:
        return f"table `{self._name}`"

    @property
    def columns(self) -> list[Column]:
        """Empty while the table does not exist."""
        stored = self._known or self._session.columns_of(self._name) or ()
        self._known = [column for column in stored if not column.name.startswith("_wia_")]
        return self._known

    @cached_property
    def schema(self) -> pa.Schema:
        return schema_of(self.columns)

    def pairs(self) -> list[str]:
        # One step along the index for each pair, where DISTINCT would read every row.
        pairs: list[str] = []
        while self.columns:
            after = f"currency_pair > {self._session.literal(pairs[-1] if pairs else '')}"
            if (pair := self._value("min(currency_pair)", f"{self._exchange} AND {after}")) is None:
                break
            pairs.append(pair)
        return pairs

    def read(self, pairs: Sequence[str], start: int, end: int, names: Sequence[str] | None = None) -> pa.Table | None:
        if not (columns := [column for column in self.columns if names is None or column.name in names]):
            return None
        schema, raw = schema_of(columns), self._session.read(self._sql, columns, self._where(pairs, start, end))
        return pa.Table.from_batches((typed(batch, schema, self.run) for batch in raw), schema) or None

    def newest(self, pair: str, since: int) -> int | None:
        return self._value('max("timestamp")', self._where([pair], since, LAST)) if self.columns else None

    def oldest(self, pair: str, since: int) -> int | None:
        found: int | None = self._value('min("timestamp")', self._where([pair], since, LAST))
        return found

    def delete_equal(self, rows: pa.Table, pair: str, start: int, end: int) -> int:
        """Delete the rows that `rows` has, by key and with every value the same. Returns how many of the span stay."""
        session, keys = self._session, ["exchange_id", "currency_pair", *self.data.keys]
        alike = [
            f"t.{name} {'=' if column.name in keys else session.same} s.{name}"
            for column, name in ((column, session.quote(column.name)) for column in self.columns)
        ]
        with session.transaction():
            copy = session.holding(self.columns, (conform(batch, self.schema) for batch in rows.to_batches()))
            session.execute(f"ANALYZE {copy}")
            session.delete_matching(self._sql, copy, " AND ".join([*alike, self._where([pair], start, end, "t.")]))
            self.run.checkpoint()
        return int(self._value("count(*)", self._where([pair], start, end)))

    def refuse_other_bars(self) -> None:
        if (self.data.kind, self.data.action) != ("ohlcv", "downloaded") or not self.columns:
            return
        some = f'SELECT "timestamp" FROM {self._sql} WHERE {self._exchange} LIMIT 60'
        times, step = sorted({row[0] for row in self._session.execute(some)}), self.data.period
        longer = step < MINUTE and len(times) > 1 and not any(at % MINUTE for at in times)
        if longer or any(at % step for at in times):
            raise UserError(
                f"{self} holds bars of another length for this exchange\n  set `connection.table` to another"
            )

    def _where(self, pairs: Sequence[str], start: int, end: int, prefix: str = "") -> str:
        listed = ", ".join(map(self._session.literal, pairs))
        tests = self._exchange, f"currency_pair IN ({listed})", f'"timestamp" >= {start}', f'"timestamp" < {end}'
        return " AND ".join(prefix + test for test in tests)

    def _value(self, expression: str, where: str) -> Any:
        return self._session.execute(f"SELECT {expression} FROM {self._sql} WHERE {where}")[0][0]
