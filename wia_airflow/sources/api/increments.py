"""Keeps the records that an incremental source has not loaded yet.

Each run asks for a little more than what is new, so that ties and late records are not lost. It tells them from those
that it has by their digests, which the progress holds for as long as a run could meet them again.
"""

from datetime import UTC, date, datetime, timedelta
from itertools import compress
from typing import Any

import pyarrow as pa

from wia_airflow.batch.commit import KeyRange
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import ABOUT, RAW
from wia_airflow.batch.run import Run, now
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import type_name
from wia_airflow.engines import duck
from wia_airflow.engines.casts import sql_type
from wia_airflow.errors import DataError, UserError, suggest
from wia_airflow.formats.landing import Landed
from wia_airflow.formats.names import snake_case
from wia_airflow.sources import Extraction
from wia_airflow.sources.api.digests import Digests
from wia_airflow.spec.sources.api import ApiSourceSpec, Watermark, parse_watermark
from wia_airflow.spec.sql import identifier, literal

DEFAULT_LOOKBACK_SECONDS = 3600


class Increment:
    """One run's share of the records. Progress is `watermark`, the `floor` below it, and the digests `seen`."""

    def __init__(self, spec: ApiSourceSpec, run: Run, progress: dict[str, Any]) -> None:
        self.spec, self.run, self.progress, self.started = spec, run, progress, now()
        if progress and progress["key"] != spec.incremental_key:
            raise UserError(f"the saved watermark is one of `{progress['key']}`\n  start anew with a full refresh")
        self.floor: Watermark | None = _parsed(progress.get("floor", spec.watermark))
        self._digests = Digests(run, progress.get("seen", []))
        if run.rereads and not (progress.get("watermark") and isinstance(self.floor, date)):
            raise UserError(
                "a past range can only be read again by an `incremental_key` that is a time, once there is progress\n"
                "  run without a window, or start anew with a full refresh"
            )

    @property
    def start(self) -> Watermark | None:
        """What the request asks from."""
        if self.run.rereads and self.floor:
            start: Watermark = self._like(self.floor, self.run.window.start)
            return start
        return self.floor

    def take(self, landed: Landed, final: bool) -> Extraction:
        rows = landed.rows
        if self.run.rereads:
            return self._take_range(landed, final)
        seen, progress = self._digests.groups, {"key": self.spec.incremental_key} | self.progress
        unplaced: list[int] = []  # With no key to go by, they could come again at any time.
        if rows.count:
            key = self._key_of(rows)
            progress |= self._advanced(rows, key)
            floor = _parsed(progress.get("floor"))
            seen = [each for each in seen if each["until"] is None or not self._is_past(each["until"], floor)]
            rows, recent, until = self._unseen_rows(rows, key, floor, unplaced, final)
            seen += [self._digests.group(recent, until)] if recent else []
        rejects = (each.but(rows=self._unseen_rejects(each.rows, rows.columns, unplaced)) for each in landed.rejects)
        kept = tuple(each for each in rejects if each.rows.count)
        seen = [*seen, self._digests.group(unplaced, None)] if unplaced else seen
        return Extraction(rows, kept, progress | {"seen": seen} if rows.count or kept else None)

    def _take_range(self, landed: Landed, final: bool) -> Extraction:
        """What lies above the floor is left to the next run, which alone can record that it has seen it."""
        assert self.floor is not None
        start, end = (self._like(self.floor, moment) for moment in self.run.window)
        end, rows = max(start, min(end, self.floor)), landed.rows
        name = self._key_name(rows)
        if rows.count:
            key = self._key_of(rows)
            inside = f"coalesce({key} >= {_sql(start)} AND {key} < {_sql(end)}, false)"
            rows = self._only(rows, [self._select(batch, inside)[0] for batch in rows.batches([name])], final)
        scope = KeyRange(column=name, start=_stored(start), end=_stored(end))
        return Extraction(rows, landed.rejects, replaces=scope)

    def _advanced(self, rows: Dataset, key: str) -> dict[str, Any]:
        """The new watermark and floor. A record from the future, or changed while we paged, does not move them."""
        kind = rows.columns.field(self._key_name(rows)).type
        temporal, before = pa.types.is_temporal(kind), self.progress.get("watermark")
        slack = timedelta(hours=0 if getattr(kind, "tz", None) else 14)  # Without a zone, it may be in any.
        usable = f"{key} <= {_sql(self.started + slack)}" if temporal else f"isfinite({key})"
        newest = self._greatest(rows, key, usable)
        if newest is None or (before is not None and self._is_past(newest, _parsed(before))):
            return {}
        watermark: Any = parse_watermark(newest)
        if not temporal:
            may_tie = self._key_name(rows).lower() != "id"  # And the API's filter may leave out its bound.
            floor = watermark - type(watermark)(may_tie if self.spec.lookback is None else self.spec.lookback)
        else:
            seconds = DEFAULT_LOOKBACK_SECONDS if self.spec.lookback is None else self.spec.lookback
            floor = self._like(watermark, self._moment(watermark) - timedelta(seconds=seconds))
        # What lies below an earlier floor is no longer among the digests.
        floor = self.floor if self.floor is not None and self._is_past(floor, self.floor) else floor
        return {"watermark": newest, "floor": _stored(self._like(watermark, floor))}

    def _unseen_rows(
        self, rows: Dataset, key: str, floor: Watermark | None, unplaced: list[int], final: bool
    ) -> tuple[Dataset, list[int], Any]:
        """The new rows, the digests of those from `floor` on, and their greatest key."""
        names = self._identity(rows)
        wanted, recent = (f"coalesce({key} >= {_sql(bound)}, true)" for bound in (self.floor, floor))
        digest = f"CASE WHEN {wanted if self._digests.groups else recent} THEN {_digest(names)} END"
        masks, digests = [], list[int]()
        for batch in rows.batches(names):
            keep, found, is_recent, keyless = self._select(batch, wanted, digest, recent, f"{key} IS NULL")
            for at in compress(range(len(found)), found):
                keep[at] = self._digests.is_new(found[at])
                if keep[at] and is_recent[at]:
                    (unplaced if keyless[at] else digests).append(found[at])
            masks.append(keep)
        return self._only(rows, masks, final), digests, self._greatest(rows, key, f"isfinite({key})")

    def _identity(self, rows: Dataset) -> list[str]:
        named = [*self.spec.primary_key, self.spec.incremental_key or ""] if self.spec.primary_key else []
        own = [name for name in rows.columns.names if name not in ABOUT.names]
        return own if RAW in own else list(dict.fromkeys(self._column(rows, name) for name in named)) or own

    def _unseen_rejects(self, rows: Dataset, typed: pa.Schema, unplaced: list[int]) -> Dataset:
        """Rejects are text. They get the digest that they would have as rows, so that a mended type doubles none."""
        names, masks = self._identity(rows), []
        times = {field.name: sql_type(field.type) for field in typed if pa.types.is_timestamp(field.type)}
        for batch in rows.batches(names):
            (found,) = self._select(batch, _digest(names, times))
            masks.append(keep := [self._digests.is_new(digest) for digest in found])
            unplaced += compress(found, keep)
        return self._only(rows, masks, final=True)

    def _only(self, rows: Dataset, masks: list[list[bool]], final: bool) -> Dataset:
        if all(map(all, masks)):
            return rows
        pairs = zip(rows.batches(), masks, strict=True)
        return stage(self.run, rows.columns, (batch.filter(pa.array(mask)) for batch, mask in pairs), final)

    def _select(self, batch: pa.RecordBatch, *expressions: str) -> list[list[Any]]:
        cursor = duck.cursor_of(self.run)
        cursor.register("records", duck.Rescannable(batch.schema, lambda: iter([batch])))
        found = duck.stream(cursor, f"SELECT {', '.join(expressions)} FROM records").read_all()
        return [column.to_pylist() for column in found.columns]

    def _greatest(self, rows: Dataset, key: str, condition: str) -> Any:
        """As JSON holds it."""
        name, cursor = self._key_name(rows), duck.cursor_of(self.run)
        cursor.register(
            "records", duck.Rescannable(pa.schema([rows.columns.field(name)]), lambda: rows.batches([name]))
        )
        temporal = pa.types.is_temporal(rows.columns.field(name).type)
        query = f"SELECT max({key}){'::VARCHAR' * temporal} FROM records WHERE {condition}"
        found = duck.first_row(cursor, query)[0]
        return _stored(_parsed(found if temporal or found is None or isinstance(found, int) else float(found)))

    def _key_of(self, rows: Dataset) -> str:
        """SQL for the key, once it is known to be one that can be ordered and compared with the watermark."""
        name = self._key_name(rows)
        kind = rows.columns.field(name).type
        if pa.types.is_null(kind):
            return "NULL::TIMESTAMP" if isinstance(self.floor, date) else "NULL::BIGINT"
        temporal = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if not (temporal or numeric) or (self.floor is not None and temporal != isinstance(self.floor, date)):
            like = "neither a time nor a number" if self.floor is None else f"unlike the watermark {self.floor}"
            raise DataError(
                f"the incremental key `{name}` is {type_name(kind)}, which is {like}\n  declare its type in `columns`"
            )
        return identifier(name)

    def _key_name(self, rows: Dataset) -> str:
        return self._column(rows, self.spec.incremental_key or "")

    def _column(self, rows: Dataset, given: str) -> str:
        name = given if given in rows.columns.names else snake_case(given)
        if rows.count and name not in rows.columns.names:
            raise DataError(f"the records have no column `{given}`\n  {suggest(name, rows.columns.names)}")
        return name

    def _moment(self, value: Any) -> Any:
        """A number as it is; a date or time as an instant, by the pipeline's zone if it has none."""
        if not isinstance(value, date):
            return value
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return moment.replace(tzinfo=moment.tzinfo or self.run.zone).astimezone(UTC)

    def _like(self, model: Any, value: Any) -> Any:
        """`value` as a date, a local time or an instant: whichever `model` is."""
        if not isinstance(model, date):
            return value
        if isinstance(model, datetime) and model.tzinfo:
            return self._moment(value)
        local = self._moment(value).astimezone(self.run.zone)
        return local.replace(tzinfo=None) if isinstance(model, datetime) else local.date()

    def _is_past(self, value: Any, bound: Watermark | None) -> bool:
        return bound is not None and bool(self._moment(_parsed(value)) < self._moment(bound))


def _digest(names: list[str], casts: dict[str, str] | None = None) -> str:
    """SQL for a number that stays the same for a record, whichever columns and types the rest of its batch brings."""
    values = {name: identifier(name) for name in names}
    for name in values.keys() & (casts := casts or {}):
        values[name] = f"coalesce(to_json(TRY_CAST({values[name]} AS {casts[name]})), to_json({values[name]}))"
    record = f"to_json(struct_pack({', '.join(f'{identifier(name)} := {value}' for name, value in values.items())}))"
    text = rf"""regexp_replace(json_normalize(json_strip_nulls({record})), '\.0+\b|"', '', 'g')"""
    return f"(md5_number({text}) >> 64)::UBIGINT | 1::UBIGINT"


def _parsed(value: Any) -> Watermark | None:
    return None if value is None else parse_watermark(value)


def _stored(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return value.isoformat() if isinstance(value, date) else value


def _sql(value: Watermark | None) -> str:
    if not isinstance(value, date):
        return "NULL" if value is None else repr(value)
    return f"{literal(value.isoformat())}::TIMESTAMP{'TZ' if getattr(value, 'tzinfo', None) else ''}"
