"""Gives a batch's columns their types. Arrow casts the values that are spelled as usual; SQL judges all others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.constants import repeated
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import casts, duck
from wia_airflow.formats import Part
from wia_airflow.formats.arrays import text
from wia_airflow.formats.spellings import Convention


class Converted(NamedTuple):
    values: pa.Array
    lost: pa.Array | None = None
    """True where a value did not survive, and is null instead. None if all did."""

    def slice(self, start: int, length: int) -> "Converted":
        lost = self.lost and self.lost.slice(start, length)
        return Converted(self.values.slice(start, length), lost if lost and lost.true_count else None)


class Conversion(NamedTuple):
    source: pa.DataType
    target: pa.DataType
    rule: Literal["inferred", "declared", "fitted", "text"]
    convention: Convention | None = None

    def of(self, values: pa.Array, work: Workspace) -> Converted:
        if self.rule == "fitted":
            from wia_airflow.formats.fitting import fitted

            typed = fitted(values, self.target, work)
            return Converted(typed, pc.and_not(values.is_valid(), typed.is_valid()))
        if self.source == pa.string() and not self.convention and casts.can_infer(self.target):
            with suppress(pa.ArrowInvalid):  # Such as the 30th of February.
                typed, unusual = _usual(values, self.target)
                if unusual is None:
                    return Converted(typed)
                rest, lost = self.by_sql(values.filter(unusual), work)
                typed = pc.replace_with_mask(typed, unusual, rest.cast(self.target))
                return Converted(typed, pc.replace_with_mask(unusual, unusual, lost))
        return self.by_sql(values, work)

    def by_sql(self, values: pa.Array, work: Workspace) -> Converted:
        spelled = self.convention.sql("raw::VARCHAR") if self.convention else "raw::VARCHAR"
        if self.rule == "text":
            typed = "TRY(decode(raw))" if self.source == pa.binary() else _as_read(self.source)
        else:
            typed = (casts.inferred if self.rule == "inferred" else casts.declared)("text", self.target)
        rows = f"SELECT text, {typed} AS typed FROM (SELECT raw, {spelled} AS text FROM raws)"
        return Converted(*selected(f"SELECT typed, typed IS NULL AND text IS NOT NULL FROM ({rows})", values, work))


def converted(batch: pa.RecordBatch, conversions: Mapping[int, Conversion], work: Workspace) -> dict[int, Converted]:
    """The columns at these positions. Those that are converted alike go together, which wide rows need."""
    alike: dict[Conversion, list[int]] = defaultdict(list)
    for at, conversion in conversions.items():
        alike[conversion].append(at)

    def columns() -> Iterator[tuple[int, Converted]]:
        for conversion, places in alike.items():
            stack = [batch.column(at) for at in places]
            stack = [each if each.type == conversion.source else each.cast(conversion.source) for each in stack]
            result = conversion.of(pa.concat_arrays(stack) if stack[1:] else stack[0], work)
            yield from ((at, result.slice(number * len(batch), len(batch))) for number, at in enumerate(places))

    return dict(columns())


def as_read(values: pa.Array, work: Workspace) -> pa.Array:
    """The values as text from which they could be read again."""
    if values.type == pa.string():
        return values
    return selected(f"SELECT {_as_read(values.type)} FROM raws", values, work)[0]


def _as_read(kind: pa.DataType) -> str:
    if pa.types.is_nested(kind):
        return "to_json(raw)::VARCHAR"
    return "to_base64(raw)" if kind in (pa.binary(), pa.large_binary()) else "raw::VARCHAR"


def selected(query: str, values: pa.Array, work: Workspace) -> list[pa.Array]:
    """The columns of a query of the table `raws`, whose column `raw` holds the values."""
    batch = pa.RecordBatch.from_arrays([values], ["raw"])
    with duck.cursor_of(work) as cursor:
        relation = Part([""], batch.schema, lambda: iter([batch])).relation(cursor)
        result = duck.stream(cursor, f"WITH raws AS (FROM {relation}) {query}").read_all()
    return [column.combine_chunks() for column in result.columns]


def _usual(texts: pa.Array, kind: pa.DataType) -> tuple[pa.Array, pa.Array | None]:
    """The texts as `kind`, and which of them that does not hold for, if any."""
    doubts = []
    if not _all_usual(texts, kind):
        doubts.append(pc.invert(pc.match_substring_regex(texts, rf"\A({casts.usual_spelling(kind)})\z")))
    typed = (pc.if_else(doubts[0], pa.nulls(1, pa.string())[0], texts) if doubts else texts).cast(kind)
    if kind == pa.float64():
        long = pc.greater(pc.binary_length(texts), repeated(str(casts.DOUBLE_DIGITS), 1, pa.int32())[0])
        if long.true_count:
            doubts.append(pc.and_(long, pc.not_equal(typed.cast(pa.string()), texts)))
    if not doubts:
        return typed, None
    unusual = pc.and_kleene(pc.or_kleene(doubts[0], doubts[-1]), texts.is_valid())
    return typed, unusual if unusual.true_count else None


def _all_usual(texts: pa.Array, kind: pa.DataType) -> bool:
    """Provided that Arrow can cast them. One search of all the texts costs a fraction of one for each."""
    if kind == casts.TIMESTAMP_NTZ:  # Arrow is as strict as the pattern, but for letting the minutes go.
        return (pc.min(pc.binary_length(texts)).as_py() or 0) >= len("2026-01-01 00:00")
    pattern, known = casts.usual_spelling(kind), texts.drop_null() if texts.null_count else texts
    ends = pa.py_buffer(bytes(4) + len(known).to_bytes(4, "little"))
    lines = pc.binary_join(pa.Array.from_buffers(pa.list_(pa.string()), 1, [None, ends], children=[known]), text("\n"))
    return bool(pc.match_substring_regex(lines, rf"\A(({pattern})(\n({pattern}))*)?\z")[0].as_py())
