"""The codecs that wrap a whole file. They are told by their first bytes, whatever the file is called."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from wia_airflow.errors import DataError
from wia_airflow.storage import File

_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>\x04\x22\x4d\x18)|(?P<bz2>BZh\d(1AY|\x17rE))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
)
_NOT_TEXT = {
    b"PAR1\x15": "a Parquet file",
    b"Obj\x01": "an Avro file",
    b"ORC\n": "an ORC file",
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF document",
}
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_LEVELS = {"gzip": 3}  # Three times the speed of the usual level, for a tenth more bytes.
BOM = codecs.BOM_UTF8


@contextmanager
def opened(file: File) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked."""
    with file.location.open_input() as source:
        packed = _CODECS.match(source.read(10))
        source.seek(0)
        codec = packed and packed.lastgroup
        stream: Any = source
        if codec:
            stream = lzma.open(source) if codec == "xz" else pa.CompressedInputStream(source, codec)  # noqa: SIM115
        try:
            yield io.BufferedReader(stream, 1 << 16)
        except (OSError, EOFError, lzma.LZMAError) as error:
            if not codec or getattr(error, "errno", None):
                raise
            raise DataError(f"{file.url} is not a whole {codec} file: {error}\n  replace or remove it") from None


@contextmanager
def opened_text(file: File, encoding: str | None) -> Iterator[io.BufferedReader]:
    """The file's text as UTF-8, without a byte order mark."""
    with opened(file) as stream:
        start = stream.peek(8)
        for magic, what in _NOT_TEXT.items():
            if start.startswith(magic) and b"\0" in start[:4096]:
                raise DataError(f"{file.url} is {what}, not text\n  correct its name or `format`")
        if start.startswith(b"```"):
            raise DataError(f"{file.url} starts with a Markdown code fence\n  remove its first and last line")
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
        try:
            if encoding in (None, "utf-8", "utf-8-sig") or start.startswith(BOM):
                while stream.peek(3).startswith(BOM):
                    stream.read(3)
                yield stream
            else:
                yield io.BufferedReader(
                    pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"), 1 << 16
                )
        except UnicodeError:
            raise wrong_encoding(file.url, encoding) from None


def wrong_encoding(place: str, encoding: str | None = None) -> DataError:
    fix = "set `options.encoding` to that of the file, such as cp1252, latin-1, shift_jis or utf-16"
    return DataError(f"{place} is not {encoding or 'UTF-8'} text\n  {fix}")


def packed(data: bytes | pa.Buffer, codec: str) -> bytes | pa.Buffer:
    """One frame. Frames of any of these codecs can be written end to end."""
    if codec == "none":
        return data
    if codec == "xz":
        return lzma.compress(data, preset=1)
    if codec == "bzip2":
        import bz2

        return bz2.compress(data)
    return pa.Codec(codec, _LEVELS.get(codec)).compress(data)
