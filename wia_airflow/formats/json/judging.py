"""Takes the records that break a source's JSON Schema out of JSON, before anything is made of their values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec

from wia_airflow.formats import Malformed
from wia_airflow.formats.documents import Chunk, Parsed
from wia_airflow.formats.inference import Judge
from wia_airflow.formats.json.chunks import Elements, Lines
from wia_airflow.formats.shapes import Number, to_json

_CHECK = "schema"
_decode = msgspec.json.Decoder().decode
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def judged(chunks: Iterable[Chunk], judge: Judge) -> Iterator[Chunk]:
    """The same chunks, in which such records are malformed. Those that conform stay text, for Arrow to parse."""
    for chunk in chunks:
        if chunk.carried is not None:
            yield chunk
        elif isinstance(chunk, Lines):
            yield from _lines(chunk, judge)
        elif isinstance(chunk, Elements):
            yield from _elements(chunk, judge)
        else:
            yield _parsed(chunk, judge)


def _lines(chunk: Lines, judge: Judge) -> Iterator[Chunk]:
    lines = chunk.data.splitlines()
    try:
        faults = judge.faults(list(map(_decode, lines)))
    except _UNDECODABLE:  # Some line is blank or broken.
        yield from _sorted_out(chunk, lines, judge)
        return
    yield from _without(chunk, lines, faults)


def _sorted_out(chunk: Lines, lines: list[bytes], judge: Judge) -> Iterator[Chunk]:
    records = {}
    for index, line in enumerate(lines):
        try:
            records[index] = _decode(line)
        except _UNDECODABLE:  # The reader takes a little more than strict JSON, such as NaN.
            for record in replace(chunk, data=line).records():
                if not isinstance(record, Malformed):
                    records[index] = _with_numbers(record)
    indexes = list(records)
    yield from _without(chunk, lines, {indexes[at]: why for at, why in judge.faults([*records.values()]).items()})


def _without(chunk: Lines, lines: list[bytes], faults: dict[int, str]) -> Iterator[Chunk]:
    if faults:
        yield Parsed([Malformed(lines[at].decode(), why, chunk.first_line + at, _CHECK) for at, why in faults.items()])
        for at in faults:
            lines[at] = b""
        chunk = replace(chunk, data=b"\n".join(lines))
    yield chunk


def _elements(chunk: Elements, judge: Judge) -> Iterator[Chunk]:
    data = f"[{chunk.text}]".encode()
    try:
        faults = judge.faults(_decode(data))
    except _UNDECODABLE:
        yield _parsed(chunk, judge)
        return
    if not faults:
        yield chunk
        return
    lines, at, line = [], 0, chunk.first_line
    texts = [bytes(each) for each in msgspec.json.decode(data, type=list[msgspec.Raw])]
    for text in texts:
        start = data.index(text, at)
        lines.append(line := line + data.count(b"\n", at, start))
        at, line = start + len(text), line + text.count(b"\n")
    yield Parsed([Malformed(texts[index].decode(), why, lines[index], _CHECK) for index, why in faults.items()])
    if kept := [text for index, text in enumerate(texts) if index not in faults]:
        yield Elements(b",".join(kept).decode(), chunk.first_line, b"\n".join(kept))


def _parsed(chunk: Chunk, judge: Judge) -> Chunk:
    """Records that are already objects have forgotten their lines."""
    records = list(chunk.records())
    for index, why in judge.faults(_with_numbers(records)).items():
        if not isinstance(record := records[index], Malformed):
            records[index] = Malformed(to_json(record), why, 0, _CHECK)
    return Parsed(records)


def _with_numbers(value: Any) -> Any:
    """The reader keeps fractions as they were written."""
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return (Decimal if value[-1].isdigit() else float)(value) if type(value) is Number else value
