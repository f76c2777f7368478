"""Stages what a format or source has read, typed so that no value changes.

Types are guessed from the first rows, and every value is tested against the guess on its way to staging. Usually the
guess holds and that is the only pass; if not, all values are profiled and the rows are read again.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch import rejects
from wia_airflow.batch.dataset import Dataset, Span, gathered
from wia_airflow.batch.rejects import Rejects
from wia_airflow.batch.staging import Stager
from wia_airflow.batch.threads import in_parallel
from wia_airflow.batch.types import canonical, needs_fitting, type_name
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import duck
from wia_airflow.errors import DataError
from wia_airflow.formats import WHICH, Format, Part
from wia_airflow.formats.conversion import Conversion, as_read, converted
from wia_airflow.formats.inference import Reading, Typing
from wia_airflow.formats.spellings import hint_of, option_for
from wia_airflow.storage import File

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 200
_GATHERED_VALUES = 100_000
MALFORMED = pa.schema([(rejects.RAW, pa.string()), *rejects.ABOUT])
"""The columns of rejects that never split into columns of their own."""


class Landed(NamedTuple):
    rows: Dataset
    rejects: tuple[Rejects, ...] = ()
    """Their `table` is left empty."""

    def unnumbered(self) -> "Landed":
        """For the rows of a table, which have no row numbers to be named by."""
        return self._replace(rows=self.rows.but(spans=()))


class _Typed(NamedTuple):
    raw: pa.RecordBatch
    good: pa.RecordBatch
    """The rows that fit, under their names and types."""
    lost: dict[int, pa.Array]
    """By a column's position: which of its values do not fit, if there are any."""


class _WrongGuessError(Exception):
    pass


class _UnreadableError(Exception):
    pass


def read_files(kind: Format, files: Sequence[File], reading: Reading, work: Workspace) -> Landed:
    """The files' rows: where they lie if they need no more than new names, else staged."""
    reading = reading.expecting(kind.described(files, work))
    if (rows := kind.in_place(files)) and (landed := renamed(rows, reading)):
        return landed
    return land(kind.read(files, work, reading), reading, work)


def renamed(rows: Dataset, reading: Reading) -> Landed | None:
    """Typed rows where they lie, under their published names. None if a column needs another type."""
    schema = Typing([Part([rows.files[0].url if rows.files else ""], rows.columns)], reading).schema
    return Landed(rows.but(columns=schema)) if schema.types == rows.columns.types else None


def land(parts: Sequence[Part], reading: Reading, work: Workspace) -> Landed:
    while True:
        try:
            return _Landing(parts, reading, work).run()
        except _UnreadableError as unreadable:
            failed, error = unreadable.args
            parts = [new for part in parts for new in (part.retry(error, work) if part is failed else [part])]


class _Landing:
    def __init__(self, parts: Sequence[Part], reading: Reading, work: Workspace) -> None:
        self.parts, self.reading, self.work = parts, reading, work
        self.typing = Typing(parts, reading)

    @cached_property
    def cursor(self) -> duck.Cursor:
        return duck.cursor_of(self.work)

    def run(self) -> Landed:
        self.typing.guess(self.parts, self.query)
        try:
            landed = self.stage()
        except _WrongGuessError:
            self.typing.settle(self.parts, self.query)
            landed = self.stage()
        for name, (value, fix) in self.typing.remarks.items():
            log.warning(
                f"{self.parts[0].origins[0]}: column `{name}` stays text, as it holds {self.work.show(value)}; {fix}"
            )
        return landed

    @contextmanager
    def reading_of(self, part: Part) -> Iterator[None]:
        try:
            yield
        except duck.FAILURES as error:
            self.work.checkpoint()
            if getattr(error, "errno", None):
                raise
            raise _UnreadableError(part, error) from None

    def query(self, part: Part, sql: Callable[[str], str], limit: int | None) -> list[tuple[Any, ...]]:
        with self.reading_of(part):
            source = _start_of(part) if limit else part
            relation = source.relation(self.cursor)
            return self.cursor.execute(sql(f"(FROM {relation} LIMIT {limit})" if limit else relation)).fetchall()

    def stage(self) -> Landed:
        texts = pa.schema([*((name, pa.string()) for name in self.typing.types), *rejects.ABOUT])
        spans: list[Span] = []
        with ExitStack() as stack:
            good = stack.enter_context(Stager(self.work, self.typing.schema, self.reading.final))
            misfits = stack.enter_context(Stager(self.work, texts, final=True))
            malformed = stack.enter_context(Stager(self.work, MALFORMED, final=True))
            for part in self.parts:
                with self.reading_of(part):
                    counts = self.stage_part(part, good, misfits)
                if part.left_out:
                    malformed.write(_left_out(part))
                with_gaps = {origin for origin, _ in part.left_out}
                for origin, (read, kept) in zip(part.origins, counts, strict=True):
                    spans.append(Span(origin, kept, 1 if read == kept and origin not in with_gaps else None))
        turned_away = (
            Rejects(table="", failed="parsing", rows=malformed.dataset),
            Rejects(table="", failed="typing", rows=misfits.dataset),
        )
        return Landed(good.dataset.but(spans=tuple(spans)), tuple(each for each in turned_away if each.rows.count))

    def stage_part(self, part: Part, good: Stager, misfits: Stager) -> list[list[int]]:
        """Returns how many rows were read and kept of each origin."""
        counts = [[0, 0] for _ in part.origins]
        for batch in self.typed(part):
            for which, start, read in _stretches(batch.raw):
                lost = {at: marks.slice(start, read) for at, marks in batch.lost.items()}
                if unfit := self.explain(batch.raw.slice(start, read), lost, part, which, counts[which][0]):
                    misfits.write(pa.RecordBatch.from_pylist(unfit))
                counts[which][0] += read
                counts[which][1] += read - len(unfit)
            good.write(batch.good)
        return counts

    def typed(self, part: Part) -> Iterator[_Typed]:
        names, kinds = self.typing.names(part), canonical(part.columns).types
        conversions = {
            at: conversion
            for at, (kind, name) in enumerate(zip(kinds, names, strict=True))
            if (conversion := self.conversion(part, kind, name))
        }
        if not conversions:
            return (
                _Typed(raw, pa.RecordBatch.from_arrays(raw.columns[: len(names)], names), {}) for raw in part.batches()
            )

        def typed(raw: pa.RecordBatch) -> _Typed:
            new = converted(raw, conversions, self.work)
            lost = {at: new[at].lost for at in conversions if new[at].lost}
            columns = [new[at].values if at in new else raw.column(at) for at in range(len(names))]
            good = pa.RecordBatch.from_arrays(columns, names)
            return _Typed(raw, good.filter(pc.invert(reduce(pc.or_, lost.values()))) if lost else good, lost)

        return in_parallel(typed, gathered(part.batches(), _GATHERED_VALUES // len(names)))

    def conversion(self, part: Part, kind: pa.DataType, name: str) -> Conversion | None:
        """None if the column needs no test."""
        wanted = self.typing.types[name]
        if kind == wanted or pa.types.is_null(kind):
            return None
        if wanted == pa.string():
            return Conversion(kind, wanted, "text")
        if name in self.typing.guessed:
            return Conversion(kind, wanted, "inferred", self.typing.convention(part, name))
        if kind == pa.string() and needs_fitting(wanted):
            return Conversion(kind, wanted, "fitted")
        if name in self.typing.declared and not needs_fitting(kind) and not needs_fitting(wanted):
            return Conversion(kind, wanted, "declared", self.typing.convention(part, name))
        return None  # Staging casts it, exactly or not at all.

    def explain(
        self, raw: pa.RecordBatch, lost: dict[int, pa.Array], part: Part, which: int, rows_before: int
    ) -> list[dict[str, Any]]:
        """The rows that did not fit, as they were read and with the reason."""
        if not lost or not (places := pc.indices_nonzero(reduce(pc.or_, lost.values()))):
            return []
        rows, origin, names = [], part.origins[which], self.typing.names(part)
        blamed = {index: names[at] for at in reversed(lost) for index in pc.indices_nonzero(lost[at]).to_pylist()}
        texts = [as_read(column, self.work) for column in raw.take(places).columns[: len(names)]]
        for index, values in zip(sorted(blamed), pa.RecordBatch.from_arrays(texts, names).to_pylist(), strict=True):
            name, number = blamed[index], rows_before + index + 1
            evidence = self.typing.evidence.get(part.spelling)
            hint = hint_of(values[name]) if evidence else "word"
            is_news = name in self.typing.guessed or (evidence and evidence.is_news(name, hint))
            if is_news and not self.typing.settled:
                raise _WrongGuessError
            wanted = type_name(self.typing.types[name])
            reason = f"column `{name}` holds {self.work.show(values[name])}, which is not exactly a {wanted}"
            if not self.reading.quarantine:
                fix = option_for([hint]) if name in self.typing.doubtful else "correct the value"
                fix += ", change the type in `columns`, or set `on_bad_row: quarantine`"
                raise DataError(f"{origin}, row {number}: {reason}\n  {fix}")
            rows.append(values | dict(zip(rejects.ABOUT.names, (["type"], reason, origin, number), strict=True)))
        return rows


def _start_of(part: Part) -> Part:
    """Its first batches. DuckDB would read far ahead for a `LIMIT`."""
    first: list[pa.RecordBatch] = []
    for batch in part.batches():
        first.append(batch)
        if sum(map(len, first)) >= _SAMPLE_ROWS or len(first) >= _SAMPLE_ROWS:
            break
    return Part(part.origins, part.columns, lambda: iter(first))


def _left_out(part: Part) -> pa.RecordBatch:
    rows = [(row.text, [row.check], row.reason, origin, row.line or None) for origin, row in part.left_out]
    return pa.RecordBatch.from_arrays(list(zip(*rows, strict=True)), schema=MALFORMED)


def _stretches(batch: pa.RecordBatch) -> Iterator[tuple[int, int, int]]:
    """The index of each origin in the batch, where its rows start, and how many they are."""
    if WHICH not in batch.schema.names:
        yield 0, 0, len(batch)
        return
    start = 0
    for entry in batch[WHICH].value_counts().to_pylist():
        yield entry["values"], start, entry["counts"]
        start += entry["counts"]
