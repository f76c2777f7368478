import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, WithJsonSchema

from wia_airflow.spec import templates
from wia_airflow.spec.authentication import Authentication, ServiceUrl
from wia_airflow.spec.formats import ReadKeys
from wia_airflow.spec.model import Identifier, Model, Problem, Text, Texts, as_written, invalid, parse_moment
from wia_airflow.spec.sources import AnySource, SourceSpec
from wia_airflow.spec.sources._pagination import Pagination
from wia_airflow.spec.templates import Template

if TYPE_CHECKING:
    from wia_airflow.spec.config import Config

Watermark = int | float | date | datetime


def parse_watermark(value: Any) -> Watermark:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if isinstance(value, int) else float(value)
    moment = parse_moment(value)
    return moment.date() if len(str(value)) == len("2026-01-31") else moment


def _as_text(value: Any) -> Any:
    value = as_written(value)
    return str(value).lower() if isinstance(value, int | float) else value


def texts_in(body: Any) -> Iterator[str]:
    if isinstance(body, dict | list):
        for each in body.values() if isinstance(body, dict) else body:
            yield from texts_in(each)
    elif isinstance(body, str):
        yield body


def _body(body: Any) -> Any:
    TypeAdapter(list[Template]).validate_python(list(filter(templates.is_template, texts_in(body))))
    return body


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise invalid(f"`{name}` is not a header's name", "use letters, digits and `-`")
    return name


Parameter = Annotated[Template, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
HeaderName = Annotated[str, AfterValidator(_header_name)]


class ApiAuthentication(Authentication):
    header: HeaderName | None = None
    """The header that carries the secret. Default: `X-API-Key` for `key`, else `Authorization`."""
    prefix: str | None = None
    """The word before the secret. Default: `Bearer` for `token` and `oauth`, `Basic` for `basic`, none for `key`."""
    param: Text | None = None
    """For `key` and `token`: the query parameter that carries the secret, instead of a header."""
    token_params: dict[str, Text] = {}
    """For `oauth`: further fields of the token request, such as `audience`."""
    client_credentials_in: Literal["header", "body"] = "header"
    """For `oauth`: where the token request carries the client's id and secret."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        given = self.model_fields_set
        if self.type == "oauth" and not self.token_url:
            yield Problem(("token_url",), "`oauth` needs a `token_url`", "add it, or use `type: token`")
        for key in sorted(given & {"token_params", "client_credentials_in"} if self.type != "oauth" else ()):
            yield Problem((key,), f"`{key}` only applies to `type: oauth`", "remove it, or change `type`")
        if self.param and (self.type not in ("key", "token") or given & {"header", "prefix"}):
            yield Problem(("param",), "`param` carries a `key` or `token` instead of a header", "keep one of the two")


class PerRow(Model):
    source: Annotated[AnySource, WithJsonSchema({"type": "object", "required": ["type"]})]
    """Any source, read in full. Templates see each of its rows as `row`."""
    keep: dict[Identifier, Text] = {}
    """Columns to add to the records, each from a column of the row, such as `{customer_id: id}`."""
    on_not_found: Literal["fail", "skip"] = "fail"
    """What a 404 for one row causes."""

    def problems(self) -> Iterator[Problem]:
        if self.source.incremental or self.source.on_bad_row != "fail":
            cause = "the rows to make requests for are read in full, with none set aside"
            yield Problem(("source",), cause, "land them with a pipeline of their own, and read its destination here")
        if self.source.decrypt:
            yield Problem(("source", "decrypt"), "the rows to make requests for are not decrypted", "remove it")


class ApiSourceSpec(ReadKeys, SourceSpec):
    """An HTTP API, read page by page."""

    implementation = "wia_airflow.sources.api:ApiSource"

    type: Literal["api"]
    url: Annotated[ServiceUrl, AfterValidator(TypeAdapter(Template).validate_python)]
    """What is requested. All but the host may be a template; its values are percent-encoded."""
    method: Literal["GET", "POST"] = "GET"
    """A `POST` is tried again like a `GET`, so it must only read."""
    params: dict[Text, Parameter | list[Parameter]] = {}
    """The query. Values may be templates; a list repeats its name."""
    headers: dict[HeaderName, Parameter] = {}
    """Further headers. Values may be templates. Secrets belong in `authentication`."""
    body: Annotated[dict[str, Any] | list[Any] | None, AfterValidator(_body)] = None
    """For `POST`: sent as JSON. Its texts may be templates."""
    authentication: ApiAuthentication | None = None
    """The secret is the connection's password; `basic` and `oauth` also use its login."""
    format: Literal["json", "jsonl", "csv", "tsv", "xml"] = "json"
    """How a reply is encoded."""
    records: Text | None = None
    """Where a reply holds its rows: keys such as `data.items` in JSON, elements such as `catalog/book` in XML."""
    nested: Literal["keep", "flatten"] = "keep"
    """Whether a record within a record is a struct column, or a column per field."""
    pagination: Pagination | None = None
    """How further pages are reached."""
    per_row: PerRow | None = None
    """Makes the request once for each row of another source."""
    extraction_mode: Literal["full", "incremental"] = "full"
    """Whether a run reads everything, or continues from the saved watermark."""
    incremental_key: Text | None = None
    """The column, a time or a number, that grows when a record is added or changed."""
    watermark: Annotated[Any, PlainValidator(parse_watermark, json_schema_input_type=str | float)] = None
    """The value of `incremental_key` at which the first run starts."""
    lookback: float | None = Field(None, ge=0, le=1e10)
    """How far before the watermark a run asks: seconds (default 3600), or for a number units (1; for `id`, 0)."""
    primary_key: Texts = []
    """The columns that identify a record. `merge_keys` default to them, and a record is known again by them."""
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """How long one reply may take."""
    max_retries: int = Field(5, ge=0, le=100)
    """How often a request is repeated after a timeout, a lost connection, or a status such as 429 or 503."""
    requests_per_second: float | None = Field(None, ge=1e-4)
    """The most requests to start in a second; 0.5 is one in two."""
    max_reply_megabytes: float = Field(256, gt=0, le=1024)
    """A larger reply, once decompressed, fails the run."""
    ca_file: str | None = None
    """A PEM file, relative to the config, with the authority that signed the server's certificate."""

    @property
    def extra(self) -> str | None:
        return self.per_row.source.extra if self.per_row else None

    @property
    def order_column(self) -> str | None:
        return self.incremental_key

    @property
    def first_watermark(self) -> int | float | str | None:
        first: Watermark | None = self.watermark
        return first.isoformat() if isinstance(first, date) else first

    @property
    def knows_keys(self) -> bool:
        return bool(self.primary_key)

    @property
    def windowed(self) -> bool:
        rows = self.per_row and self.per_row.source
        used = (templates.names_in(text) for text in rows.templates().values()) if rows else ()
        return bool(rows and rows.windowed) or any(names & templates.WINDOW_NAMES for names in used)

    def dataset_id(self, folder: Path) -> str:
        return re.split(r"[?#]|/[^/]*\{[{%]", self.url)[0].rstrip("/")

    def templates(self) -> dict[str, str]:
        keys = ("url", "params", "headers", "body")
        return {key: " ".join(filter(templates.is_template, texts_in(getattr(self, key)))) for key in keys}

    def queries(self) -> dict[str, str]:
        return self.per_row.source.queries() if self.per_row else {}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        given, paging = self.model_fields_set, self.pagination or Pagination(type="none")
        if self.method == "GET" and (self.body is not None or paging.send_in == "body"):
            yield Problem(("method",), "a `GET` has no body", "set `method: POST`")
        if self.incremental and not self.incremental_key:
            yield Problem(("incremental_key",), "`incremental` needs an `incremental_key`", "name the column")
        for key in sorted(given & {"incremental_key", "watermark", "lookback"} if not self.incremental else ()):
            yield Problem((key,), f"`{key}` needs `extraction_mode: incremental`", "add that, or remove it")
        if self.options.records:
            yield Problem(("options", "records"), "an API's `records` is a key of the source", "move it up one level")
        if self.format not in ("json", "xml"):
            in_body = paging.type in ("next_url", "cursor") and not paging.header
            if in_body or paging.total or paging.total_pages or paging.has_more:
                yield Problem(("pagination",), f"a {self.format} reply has only rows", "page by a header or a number")
            if self.records:
                yield Problem(("records",), f"`records` means nothing for {self.format}", "remove it")
        if self.format in ("csv", "tsv") and self.nested == "flatten":
            yield Problem(("nested",), f"a {self.format} reply has nothing to flatten", "remove `nested`")
        urls = self.url, self.authentication and self.authentication.token_url
        if self.ca_file and not any(url and url.lower().startswith("https:") for url in urls):
            yield Problem(("ca_file",), "`ca_file` has no effect without TLS", "use an `https://` URL, or remove it")
        if self.format == "xml" and not self.records:
            yield Problem(("records",), "XML needs `records`", "name the element of a row, such as `catalog/book`")
        for name in self.headers:
            if name.lower() in ("authorization", "x-api-key"):
                yield Problem(("headers", name), "a secret here would be shown with the config", "use `authentication`")
        yield from self._template_problems()

    def problems_in(self, config: "Config") -> Iterator[Problem]:
        if self.primary_key and not (self.incremental or config.keyed):
            fix = "set `destination.mode: merge`, or remove it; a `unique` check finds repeated keys"
            yield Problem(("primary_key",), f"`primary_key` has no effect on a full load under `{config.mode}`", fix)
        if self.per_row:
            yield from (each.under("per_row", "source") for each in self.per_row.source.problems_in(config))

    def _template_problems(self) -> Iterator[Problem]:
        used = {key: templates.names_in(text) for key, text in self.templates().items()}
        for key, names in used.items():
            if "row" in names and not self.per_row:
                yield Problem((key,), "only a source with `per_row` has a `row`", "add `per_row`")
            if "watermark" in names and key != "params" and self.incremental and self.watermark is None:
                yield Problem((key,), "the first run would have no `watermark` to put here", "set `watermark`")
            if self.incremental and names & templates.START_NAMES:
                cause = "an incremental run continues from its watermark, so the window's start would skip records"
                yield Problem((key,), cause, "use `{{ watermark }}`, or remove `extraction_mode`")
        if self.per_row and not any("row" in names for names in used.values()):
            yield Problem(("per_row",), "every row would make the same request", "use `{{ row.column }}` in it")


SPEC = ApiSourceSpec
