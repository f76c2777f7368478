"""What formats share whose files are a run of records inside one codec."""

from abc import abstractmethod
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.threads import in_parallel
from wia_airflow.errors import DataError
from wia_airflow.formats import MAX_RECORD_BYTES, TOO_LARGE, Format
from wia_airflow.formats.arrays import no_rows, ordinary
from wia_airflow.formats.compression import packed
from wia_airflow.formats.text import as_bytes

_SLICE_BYTES = 2 << 20


class WrappedFormat(Format):
    """Slices of rows are spelled and compressed on all cores."""

    wrapped = True
    separator = b""
    """What `records` puts before each record that the first one must do without."""

    @abstractmethod
    def records(self, batch: pa.RecordBatch) -> pa.Array:
        """The bytes or text of each row."""

    def head(self, schema: pa.Schema) -> str:
        return ""

    def tail(self, empty: bool) -> str:
        return ""

    def write(self, rows: pa.RecordBatchReader, sink: pa.NativeFile) -> None:
        self.records(ordinary(no_rows(rows.schema)))  # A type that cannot be held is refused even without rows.
        head, empty = self.head(rows.schema).encode(), True

        def encoded(numbered: tuple[int, pa.RecordBatch]) -> bytes | pa.Buffer:
            number, batch = numbered
            records = self.records(ordinary(batch))
            data = as_bytes(records)
            if data.size > MAX_RECORD_BYTES and pc.max(pc.binary_length(records)).as_py() > MAX_RECORD_BYTES:
                raise DataError(f"{TOO_LARGE} as {self.name}, so it could not be read again\n  write Parquet")
            return packed(data if number else head + data[len(self.separator) :].to_pybytes(), self.codec)

        for frame in in_parallel(encoded, enumerate(_slices(rows))):
            sink.write(frame)
            empty = False
        rest = (head if empty else b"") + self.tail(empty).encode()
        if rest or empty:
            sink.write(packed(rest, self.codec))


def _slices(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    for batch in rows:
        # Each column of a slice costs a dozen calls, so a wide one is not cut as short.
        size = max(_SLICE_BYTES, min(batch.num_columns << 15, 16 << 20))
        step = max(1, len(batch) * size // max(batch.nbytes, 1))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))
