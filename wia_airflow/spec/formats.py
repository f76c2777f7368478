"""File formats: what each is called and can do, told without importing its library."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from wia_airflow.errors import suggest
from wia_airflow.registry import Registry
from wia_airflow.spec.model import Model, Problem, Text, Texts, invalid

DELTA = "delta"

Codec = Literal["none", "gzip", "zstd", "lz4", "bzip2", "xz", "snappy", "deflate", "zlib"]
CODEC_ENDINGS: dict[str, Codec] = {
    ".gz": "gzip",
    ".zst": "zstd",
    ".lz4": "lz4",
    ".bz2": "bzip2",
    ".xz": "xz",
    ".snappy": "snappy",
    ".deflate": "deflate",
    ".zlib": "zlib",
    ".gzip": "gzip",
    ".zstd": "zstd",
}


@dataclass(frozen=True)
class FormatSpec:
    name: str
    extensions: tuple[str, ...]
    implementation: str
    """`module:name` of its `Format`."""
    codecs: tuple[Codec, ...] = ("none",)
    """What it can be written with; the first is the default for a folder. Empty if it is only read."""
    options: tuple[str, ...] = ()
    """The keys of `options` that mean something to it."""
    extra: str | None = None
    """The extra that installs its library."""


_GZIPPED: tuple[Codec, ...] = ("gzip", "none", "zstd", "lz4", "bzip2", "xz")
_PLAIN: tuple[Codec, ...] = ("none", "gzip", "zstd", "lz4", "bzip2", "xz")
_SPELLING = ("null_values", "decimal", "date_order")
_TABLE = (*_SPELLING, "header_row", "first_row", "skip_footer", "blank_rows")
_DELIMITED = (*_TABLE, "encoding", "delimiter", "quote", "escape", "nested")
_DOCUMENT = ("encoding", "records", "null_values", "date_order")


def _spec(name: str, endings: str, implementation: str, codecs: tuple[Codec, ...], *options: str) -> FormatSpec:
    extra = name if name == "protobuf" else None
    return FormatSpec(name, tuple(endings.split()), f"wia_airflow.formats.{implementation}", codecs, options, extra)


_BUILT_IN = (
    _spec("csv", ".csv .psv .ssv", "csv:Csv", _GZIPPED, *_DELIMITED),
    _spec("tsv", ".tsv .tab", "csv:Tsv", _GZIPPED, *_DELIMITED),
    _spec("json", ".json", "json:Json", _GZIPPED, *_DOCUMENT),
    _spec("jsonl", ".jsonl .ndjson", "json:JsonLines", _GZIPPED, *_DOCUMENT),
    _spec("parquet", ".parquet .parq", "parquet:Parquet", ("snappy", "none", "gzip", "lz4", "zstd")),
    _spec("avro", ".avro", "avro:Avro", ("snappy", "none", "deflate", "zstd", "bzip2", "xz")),
    _spec("orc", ".orc", "orc:Orc", ("zlib", "none", "snappy", "lz4", "zstd")),
    _spec("xml", ".xml", "xml:Xml", _PLAIN, "encoding", "records", *_SPELLING),
    _spec("yaml", ".yaml .yml", "yaml:Yaml", _PLAIN, *_DOCUMENT),
    _spec("protobuf", ".pb .binpb .protobuf", "protobuf:Protobuf", _PLAIN, "message"),
    _spec("excel", ".xlsx .xlsm .xlsb .xls .ods", "excel:Excel", (), "sheet", *_TABLE),
)
FORMATS: Registry[FormatSpec] = Registry("formats", {spec.name: spec for spec in _BUILT_IN})


def codec_of(path: str) -> Codec | None:
    """The codec that a file's name ends in."""
    return CODEC_ENDINGS.get("." + path.lower().rpartition(".")[2])


def format_of(path: str) -> str | None:
    """The format that a file's name gives away, with or without a codec's ending."""
    name = (path.rpartition(".")[0] if codec_of(path) else path).lower()
    return next((spec.name for spec in _BUILT_IN if name.endswith(spec.extensions)), None)


def _known(name: str) -> str:
    if name != DELTA and FORMATS.get(name) is None:
        raise invalid(f"unknown format `{name}`", suggest(name, [DELTA, *FORMATS.names()]))
    return name


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise invalid(f"unknown encoding `{name}`", "use a name such as utf-8, cp1252, latin-1 or shift_jis") from None


def _separator(text: str) -> str:
    text = "\t" if text in (r"\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text in '\r\n"\\\0' or text.isalnum():
        raise invalid(f"`{text}` cannot separate cells", 'use one ASCII mark, such as ";", "|" or "\\t"')
    return text


def _schema_file(path: str) -> str:
    if not path.lower().endswith((".json", ".avsc", ".xsd", ".proto")):
        raise invalid(f"`{path}` is no schema file", "name a JSON Schema (.json), .avsc, .xsd or .proto file")
    return path


FormatName = Annotated[str, AfterValidator(_known)]
SchemaFile = Annotated[str, AfterValidator(_schema_file)]


class Options(Model):
    """What reading and writing share."""

    delimiter: Annotated[str, AfterValidator(_separator)] | None = None
    """CSV: the character between cells. Default: found when reading; a comma, or a tab for TSV, when writing."""
    records: Text | None = None
    """Where the rows are: keys such as `data.items` in JSON and YAML, elements such as `catalog/book` in XML."""
    message: str | None = None
    """Protobuf: the message that is a row, if the `.proto` file leaves a choice."""


class ReadOptions(Options):
    """What a file does not say about itself."""

    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Such as `cp1252`. Default: that of a byte order mark or an XML declaration, else UTF-8."""
    null_values: Texts = []
    """Texts that stand for a missing value, such as `NA`. In CSV an empty cell always does."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; the other one groups thousands. Default: what the values prove, else they stay text."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read `03/04/2026`. Default: what the values prove, else they stay text."""
    quote: Literal['"', "'", ""] = '"'
    """CSV: the character around a cell, or nothing if cells are never quoted."""
    escape: Literal['"', "\\"] | None = None
    """CSV: whether a quote in a cell is doubled or follows a backslash. Default: the first that works."""
    header_row: int | None = Field(None, ge=0)
    """CSV, Excel: the row that names the columns, counted from 1, or 0 if none does. Default: below any title."""
    first_row: int | None = Field(None, ge=1)
    """CSV, Excel: the first row of data. Default: the one below the header."""
    skip_footer: int | None = Field(None, ge=0, le=1000)
    """CSV, Excel: how many rows at the end are no data, not counting blank ones. Default: notes below a blank row."""
    blank_rows: Literal["skip", "keep"] = "skip"
    """CSV, Excel: whether a row without any value is left out, or is a row of nulls."""
    sheet: Text | None = None
    """Excel: the name of the sheet, if more than one holds cells."""


class WriteOptions(Options):
    """How a file is laid out."""

    records: Text | None = None
    """XML: the elements down to a row, such as `catalog/book`. Default: `rows/row`."""
    nested: Literal["refuse", "json"] = "refuse"
    """CSV: whether an array, map or struct is an error, or is written into its cell as JSON."""


class FormatKeys(Model):
    """The keys of a file source or destination that say how its bytes are encoded."""

    format: FormatName | None = None
    """Default: by the extension; `delta` for a table."""

    def format_problems(self, name: str, file_name: str | None = None) -> Iterator[Problem]:
        """Faults of these keys for the format `name`, which for a folder may only be known once it is listed."""
        options: Options = getattr(self, "options", Options())
        usable = [key for key in (() if name == DELTA else FORMATS[name].options) if key in type(options).model_fields]
        for key in sorted(options.model_fields_set - {*usable}):
            fix = "remove it" + (f"; {name} takes {', '.join(usable)}" if usable else "")
            yield Problem(("options", key), f"`options.{key}` means nothing for {name}", fix)
        if name == "protobuf" and not (getattr(self, "schema_file", None) or "").lower().endswith(".proto"):
            yield Problem(("schema",), "Protobuf files do not describe themselves", "name a `.proto` file in `schema`")

    def _named_format(self) -> tuple[str | None, str | None]:
        """The format as far as the config tells it, and the path if that names one file."""
        path = getattr(self, "path", None) or ""
        named = format_of(path)
        return DELTA if getattr(self, "table", None) else self.format or named, path if named else None


class ReadKeys(FormatKeys):
    options: ReadOptions = Field(default_factory=ReadOptions)
    """What the files do not say about themselves."""
    schema_file: SchemaFile | None = Field(None, alias="schema")
    """A JSON Schema, `.avsc`, `.xsd` or `.proto` file, relative to the config, that gives the columns' types."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if name := self._named_format()[0]:
            yield from self.format_problems(name)


class WriteKeys(FormatKeys):
    compression: Codec | None = None
    """Default: what a file's name says; else gzip for CSV and JSON, snappy for Parquet and Avro, zlib for ORC."""
    options: WriteOptions = Field(default_factory=WriteOptions)
    """How the files are laid out."""
    schema_file: SchemaFile | None = Field(None, alias="schema")
    """Protobuf: the `.proto` file, relative to the config."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        name, file_name = self._named_format()
        yield from self.format_problems(name or "parquet", file_name)

    def format_problems(self, name: str, file_name: str | None = None) -> Iterator[Problem]:
        yield from super().format_problems(name)
        possible = ("snappy",) if name == DELTA else FORMATS[name].codecs
        named = codec_of(file_name or "")
        codec, key = (self.compression, "compression") if self.compression else (named, "path")
        if self.schema_file and name != "protobuf":
            yield Problem(("schema",), f"`schema` means nothing for writing {name}", "declare types in `columns`")
        if self.options.records and name in ("json", "jsonl", "yaml"):
            yield Problem(("options", "records"), f"{name} is written as a plain list of rows", "remove `records`")
        if not possible:
            yield Problem(("path",), f"{name} files are only read", "write CSV, which spreadsheets open")
        elif codec and codec not in possible:
            yield Problem((key,), f"{name} is not compressed with {codec}", f"use one of: {', '.join(possible)}")
        elif file_name and codec and codec != (named or ("none" if possible in (_GZIPPED, _PLAIN) else codec)):
            yield Problem((key,), f"the file's name does not say {codec}", "remove `compression`: the name decides")
