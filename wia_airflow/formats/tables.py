"""Finds the table in rows that people laid out: below titles, above notes. Where that is in doubt, it asks."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.errors import DataError
from wia_airflow.spec.formats import ReadOptions

log = logging.getLogger(__name__)

Row = Sequence[str | None]
SAMPLE_ROWS = 60
_MAX_TITLE_ROWS = 30
_MAX_NOTES = 30
_VALUE = re.compile(r"\s*[-+−(]?[.,]?\d[-+\d.,:/ TZeE)]*\s*")
_UNIT = re.compile(r"\s*([\[(].*[\])]|[%°$€£].?|[a-zµ]{1,3}/[a-z]\w?|EUR|USD|GBP|kg|mm|cm|km|ms|pcs)\s*")
_MISSING = re.compile(r"\s*(?i:n/?a|nan|null|none|nil|unknown|missing|tbd|inf|\\n|#.*|[-.?*]+)\s*")
_DASHES = re.compile(r"\s*[-–—]+\s*")
_TOTAL = re.compile(r"\s*(?i:(grand |sub)?totals?|sum(me)?|gesamt)\s*:?\s*")


@dataclass(frozen=True)
class Heading:
    names: tuple[str, ...]
    """Of all the header's cells."""
    width: int
    """How many of them are columns. The others come from separators at the ends of the rows."""
    rows: int
    """How many rows lie above the data."""

    @property
    def columns(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.names[: self.width]])


def filled(row: Row) -> list[str]:
    return [cell for cell in row if cell and not cell.isspace()]


def find_heading(rows: Sequence[Row], options: ReadOptions, origin: str) -> Heading:
    """From the first rows of a file."""
    at = header_index(rows) if options.header_row is None else options.header_row - 1
    if at >= len(rows) or not any(map(len, rows)) or (options.header_row is None and not filled(rows[at])):
        raise DataError(f"{origin} has no header\n  it is empty, or shorter than `options.header_row` says")
    above = max(at + 1, (options.first_row or 0) - 1)
    data = [row for row in rows[above:] if filled(row)]
    if options.header_row is None and not options.first_row:
        _check_doubts(rows[at], data, at + 1, options.null_values, origin)
        if titles := sum(bool(filled(row)) for row in rows[:at]):
            log.info(f"{origin}: the header is row {at + 1}, below {titles} title row(s)")
    header = rows[at] if at >= 0 else [None] * len(data[0] if data else rows[0])
    used = (index for row in (header, *data) for index, cell in enumerate(row[: len(header)], 1) if cell)
    names = tuple(cell if cell and not cell.isspace() else f"column_{n}" for n, cell in enumerate(header, 1))
    return Heading(names, max(used, default=len(header)), above)


def header_index(rows: Sequence[Row]) -> int:
    """The first row that is not blank, unless a later one is clearly the header and all above it are narrower."""
    counts = [len(filled(row)) for row in rows]
    first = next((at for at, count in enumerate(counts) if count), 0)
    wide = [count for count in counts if count > 1]
    usual = max(lower := wide[len(wide) // 2 :], key=lambda count: (lower.count(count), count), default=0)
    for at in range(first + 1, min(len(rows), _MAX_TITLE_ROWS)):
        widest = max(counts[:at])
        if widest >= usual:
            break
        if counts[at] > widest and counts[at] + (not rows[at][0]) >= usual:  # The corner may be empty.
            labels, titles = _names_values(rows[at], rows[at + 1 :]), sum(map(bool, counts[:at]))
            if not counts[at - 1]:  # A header with unnamed columns can have a blank row below it, too.
                return at if labels or widest == 1 or titles > 1 else first
            return at if labels and (widest == 1 or not any(map(_has_gaps, rows[:at]))) else first
    return first


def _has_gaps(row: Row) -> bool:
    return any(not cell for cell in row[: len(filled(row))])


def _value_columns(data: Sequence[Row]) -> list[int]:
    """The columns that hold numbers or dates, more than anything else."""
    found: Counter[int] = Counter()
    for row in data[:12]:
        found.update({at: 1 if _VALUE.fullmatch(cell) else -2 for at, cell in enumerate(row) if cell})
    return [at for at, score in found.items() if score > 0]


def _names_values(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has words above columns of numbers or dates, and no such value itself."""
    words = [cell for cell in _cells(row, _value_columns(below)) if not _MISSING.fullmatch(cell)]
    return bool(words) and not any(map(_VALUE.fullmatch, filled(row)))


def _cells(row: Row, columns: list[int]) -> list[str]:
    return filled([row[at] for at in columns if at < len(row)])


def _check_doubts(header: Row, data: Sequence[Row], number: int, null_values: Sequence[str], origin: str) -> None:
    if len(data) < 2:
        return
    second, named = data[0], len(filled(header))
    labels = _names_values(second, data[1:])
    if named + (not header[0]) < len(filled(second)) and (labels or named == 1 < len(header) - 1):
        fix = f"set `options.header_row` to the row that names the columns: {number}, or one below it"
        raise DataError(f"{origin}: row {number} leaves columns unnamed, so it may be a title or name groups\n  {fix}")
    words = _cells(second, _value_columns(data[1:]))
    units = labels and (any(map(_UNIT.fullmatch, words)) or len(words) > 1)
    dashes = named > 1 and all(_DASHES.fullmatch(c) and c not in null_values for c in filled(second))
    if len(data) > 2 and (units or (words and dashes)):
        fix = f"set `options.first_row` to {number + 2} to leave it out, or to {number + 1} if it is data"
        raise DataError(f"{origin}: row {number + 1} looks like units or a second header\n  {fix}")


def tidied(batches: Iterable[pa.RecordBatch], options: ReadOptions, origin: str) -> Iterator[pa.RecordBatch]:
    """The rows below a heading, without footer, blank rows and null markers."""
    for batch in _without_footer(batches, options, origin):
        if options.blank_rows == "skip" and all(column.null_count for column in batch.columns):
            batch = batch.filter(_has_values(batch))
        if options.null_values:
            markers, null = pa.array(options.null_values), pa.scalar(None, pa.string())
            columns = [pc.if_else(pc.is_in(column, markers), null, column) for column in batch.columns]
            batch = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
        yield batch


def _has_values(batch: pa.RecordBatch) -> pa.Array:
    return reduce(pc.or_, (column.is_valid() for column in batch.columns))


def _without_footer(batches: Iterable[pa.RecordBatch], options: ReadOptions, origin: str) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        if options.skip_footer == 0 or len(batch) > 1000 + _MAX_NOTES:
            yield from held
            held = []
        held.append(batch)
    if held:
        last = pa.concat_batches(held) if len(held) > 1 else held[0]
        yield last if options.skip_footer == 0 else last.slice(0, _data_end(last, options.skip_footer, origin))


def _data_end(batch: pa.RecordBatch, footer: int | None, origin: str) -> int:
    last = filled([column[-1].as_py() for column in batch.columns]) if len(batch) else []
    if footer is None and len(last) > 1 and not _TOTAL.fullmatch(last[0]):
        return len(batch)
    places = pc.indices_nonzero(_has_values(batch))
    if footer is not None:
        return places[-footer].as_py() if len(places) >= footer else 0
    places = places[-_MAX_NOTES:]
    rows = list(zip(*(column.to_pylist() for column in batch.take(places).columns), strict=True))
    at, count = places.to_pylist(), len(rows)
    while count and batch.num_columns > 2 and len(filled(rows[count - 1])) == 1 and rows[count - 1][0]:
        count -= 1
    set_off = 0 < count < len(rows) and at[count] > at[count - 1] + 1
    if set_off and all(re.search(r"[^\W\d]\S* +\S", row[0]) for row in rows[count:]):
        if _could_be_values([row[0] for row in rows[count:]], [row[0] or "" for row in rows[:count]]):
            fix = f"set `options.skip_footer` to {len(rows) - count} to leave them out, or to 0 if they are data"
            raise DataError(f"{origin}: the rows below the last blank one may be notes or data\n  {fix}")
        log.warning(f"{origin}: left out {len(rows) - count} row(s) of notes at the end; see `options.skip_footer`")
        return int(at[count - 1]) + 1
    if len(rows) > 1 and _is_total(rows[-1], rows[:-1]):
        fix = "set `options.skip_footer` to 1 to leave it out, or to 0 if it is data"
        raise DataError(f"{origin}: the last row looks like a row of totals\n  {fix}")
    return len(batch)


def _could_be_values(notes: list[str], above: list[str]) -> bool:
    """Whether any has no more words than a cell above it, and is not set apart by a colon or a full stop."""
    most = max((len(cell.split()) for cell in above if not _VALUE.fullmatch(cell)), default=0)
    return any(len(note.split()) <= most and not re.search(r":|\.\s*$", note) for note in notes)


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    label, *rest = filled(row) or [""]
    once = not any(_TOTAL.fullmatch(cell) for each in above for cell in filled(each)[:1])
    return bool(once and _TOTAL.fullmatch(label) and rest and all(map(_VALUE.fullmatch, rest)))
