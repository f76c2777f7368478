"""Reads any CSV from a stream. Arrow parses each block that is regular; the others go record by record."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from wia_airflow.batch.threads import in_parallel
from wia_airflow.errors import DataError
from wia_airflow.formats import MAX_RECORD_BYTES, TOO_LARGE, Malformed
from wia_airflow.formats.compression import BOM, wrong_encoding
from wia_airflow.formats.csv.layout import Layout

BLOCK_BYTES = 4 << 20
BAD_QUOTES = "a quote is not closed, or text follows it"


class Block(NamedTuple):
    data: memoryview
    first_line: int
    regular: bool


class WiderError(pa.ArrowInvalid):  # type: ignore[misc]
    """A column that has no name and began without values has one after all."""


@dataclass
class Blocks:
    layout: Layout
    origin: str
    footer: int = 0
    """How many rows at the end need not be well formed."""

    def read(self, stream: IO[bytes]) -> Iterator[tuple[pa.RecordBatch, list[Malformed]]]:
        return in_parallel(self._parse, self._cut(stream))

    def _cut(self, stream: IO[bytes]) -> Iterator[Block]:
        dialect, heading, line, rest = self.layout.dialect, self.layout.heading.rows, 1, b""
        usual, final = max(BLOCK_BYTES, min(self.layout.heading.width << 15, MAX_RECORD_BYTES)), False
        sizes = chain([usual // 8] * 2, repeat(usual))  # Types are guessed from the first.
        while not final:
            size = next(sizes)
            more = stream.read(size)
            data, final = rest + more, len(more) < size
            if final and data and not data.endswith((b"\n", b"\r")):
                data += b"\n"
            end = len(data) if final else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            for text, _ in islice(dialect.records(data[:end], final), heading) if heading else ():
                data, end, heading, line = data[len(text) :], end - len(text), heading - 1, line + _lines(text)
            if self.footer:
                end, footer = self._before_footer(data, end, final)
                data = data[:end] if footer else data
            whole = dialect.regular_end(data, end)
            if regular := whole == end or (not final and whole > len(data) // 2):
                end = whole
            else:
                end = sum(len(text) for text, _ in dialect.records(data[:end], final))
                regular = dialect.regular_end(data, end) == end
            longest = len(next(dialect.records(data[:end], True))[0]) if end > MAX_RECORD_BYTES else len(data) - end
            if longest > MAX_RECORD_BYTES:
                raise DataError(f"{self.origin}, line {line}: {TOO_LARGE}\n  is a quote left open here?")
            if end and not heading:
                yield Block(memoryview(data)[:end], line, regular)
            rest, line = data[end:], line if final else line + _lines(memoryview(data)[:end])

    def _before_footer(self, data: bytes, end: int, final: bool) -> tuple[int, bool]:
        """Where the records end that are certain not to be the footer."""
        blank = f'{self.layout.dialect.delimiter}" \t\r\n'.encode()
        at, starts = 0, []
        for text, _ in self.layout.dialect.records(data[:end], final):
            if text.strip(blank):
                starts.append(at)
            at += len(text)
        return starts[-self.footer] if len(starts) >= self.footer else 0, final

    def _parse(self, block: Block) -> tuple[pa.RecordBatch, list[Malformed]]:
        heading = self.layout.heading
        fits_arrow = block.regular and not self.layout.dialect.padded and block.data[:3] != BOM
        parsed = self._by_arrow(block.data) if fits_arrow else None
        columns, malformed = (parsed, []) if parsed else self._by_record(block)
        if any(column.null_count < len(column) and any(column.to_pylist()) for column in columns[heading.width :]):
            raise WiderError
        return pa.RecordBatch.from_arrays(columns[: heading.width], schema=heading.columns), malformed

    def _by_arrow(self, data: memoryview) -> list[pa.Array] | None:
        dialect, names = self.layout.dialect, [str(at) for at in range(len(self.layout.heading.names))]
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    escape_char="\\" if dialect.backslash and dialect.quote else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=np.frombuffer(data, np.uint8).max() > 127,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return list(table.combine_chunks().to_batches()[0].columns)

    def _by_record(self, block: Block) -> tuple[list[pa.Array], list[Malformed]]:
        dialect, heading = self.layout.dialect, self.layout.heading
        width, line = len(heading.names), block.first_line
        rows, malformed = [], []
        for data, sound in dialect.records(bytes(block.data), True):
            try:
                text = data.decode()
            except UnicodeError:
                raise wrong_encoding(f"{self.origin}, line {line}") from None
            cells = dialect.cells(text) if sound else []
            if len(cells) == width:
                rows.append(cells)
            elif sound and not "".join(filter(None, cells)).strip(" \t\x1a"):
                rows.append([None] * width)
            elif len(cells) >= heading.width and not any(cells[width:]):
                rows.append((cells + [None] * width)[:width])
            else:
                reason = f"the row has {len(cells)} cells, but the header {heading.width}" if sound else BAD_QUOTES
                malformed.append(Malformed(text.rstrip("\r\n"), reason, line))
            line += data.count(b"\n") or data.count(b"\r")
        columns = zip(*rows, strict=True) if rows else [()] * width
        return [pa.array(column, pa.string()) for column in columns], malformed


def _lines(data: bytes | memoryview) -> int:
    octets = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(octets == ord("\n")) or np.count_nonzero(octets == ord("\r")))
