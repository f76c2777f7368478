from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from wia_airflow.spec import sql
from wia_airflow.spec.databases import DatabasePlace
from wia_airflow.spec.model import Problem, Text
from wia_airflow.spec.sources import SourceSpec

if TYPE_CHECKING:
    from wia_airflow.spec.config import Config

_ONLY_WITH = {
    "incremental_key": "incremental",
    "watermark": "incremental",
    "lookback": "incremental",
    "publication": "cdc",
}


def _number_or_text(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text:
                return kind(text)
    return text


class DatabaseSourceSpec(DatabasePlace, SourceSpec):
    """A table, view or query of PostgreSQL, MySQL, MariaDB, SQLite or Snowflake."""

    implementation = "wia_airflow.sources.database:DatabaseSource"

    type: Literal["database"]
    query: str | None = None
    """A `SELECT` in the database's own dialect, instead of `connection.table`. It may use `:parameters`."""
    incremental_key: Text | None = None
    """For `incremental`: a column that grows as rows are added or changed, such as a timestamp or a serial number."""
    watermark: Text | None = None
    """The lowest value of the key that the first run loads. Default: all rows."""
    lookback: int | None = Field(None, ge=0)
    """How far below the greatest key each run looks for late rows: in seconds for a time (default 3600), else in the
    key's own unit (default 10000). Rows that were already loaded are not loaded again."""
    publication: Text | None = None
    """For `cdc`: a publication that holds the table. Default: one that the pipeline creates, as the table's owner."""
    schema_file: str | None = Field(None, alias="schema", pattern=r"(?i)\.json$")
    """A JSON Schema, relative to the config, that each row must conform to. (The database's is `connection.schema`.)"""

    @property
    def default_mode(self) -> str | None:
        return "merge" if self.incremental and self.connection.table else None

    @property
    def order_column(self) -> str | None:
        return self.incremental_key

    @property
    def first_watermark(self) -> int | float | str | None:
        return None if self.watermark is None else _number_or_text(self.watermark)

    @property
    def knows_keys(self) -> bool:
        return self.connection.table is not None

    def queries(self) -> dict[str, str]:
        return {"query": self.query} if self.query else {}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        mode = self.extraction_mode
        if bool(self.query) == bool(self.connection.table):
            yield Problem(("query",), "exactly one of `connection.table` and `query` is needed", "give one of them")
        for key, needed in _ONLY_WITH.items():
            if getattr(self, key) is not None and mode != needed:
                yield Problem((key,), f"`{key}` has no effect in `{mode}` mode", f"set `extraction_mode: {needed}`")
        if mode == "incremental" and not self.incremental_key:
            fix = "name a column that grows, such as `updated_at`"
            yield Problem(("extraction_mode",), "`incremental` needs an `incremental_key`", fix)
        if mode == "cdc" and (self.query or self.connection.dialect not in (None, "postgresql")):
            yield Problem(("extraction_mode",), "`cdc` reads the log of a PostgreSQL table", "use `incremental`")

    def problems_in(self, config: "Config") -> Iterator[Problem]:
        used = sql.parameters_in(self.query or "") if self.incremental else set()
        if "watermark" in used and self.watermark is None:
            fix = "set `watermark`, or remove the condition: the new rows are picked for you"
            yield Problem(("query",), "`:watermark` has no value on the first run", fix)
        if used & sql.WINDOW_PARAMETERS:
            fix = "remove the condition, or use `extraction_mode: full` to load window by window"
            yield Problem(("query",), "an incremental query that is cut to the window would skip rows", fix)


SPEC = DatabaseSourceSpec
