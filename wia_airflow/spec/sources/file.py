from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from wia_airflow.spec.files import FilePlace
from wia_airflow.spec.formats import DELTA, ReadKeys, format_of
from wia_airflow.spec.model import Problem
from wia_airflow.spec.sources import SourceSpec
from wia_airflow.spec.templates import Template

if TYPE_CHECKING:
    from wia_airflow.spec.config import Config


class FileSourceSpec(FilePlace, ReadKeys, SourceSpec):
    """Files, or a Delta table."""

    implementation = "wia_airflow.sources.file:FileSource"

    type: Literal["file"]
    extraction_mode: Literal["full", "incremental"] = "full"
    """Whether a run reads all that `path` matches, or only new and changed files, or a table's new versions."""
    wait_seconds: int = Field(0, ge=0)
    """How long after its start a run waits for `marker`, or else for `path` to match. Airflow defers the task."""
    marker: Template | None = None
    """A file in the folder of `path`, such as `_SUCCESS`, without which nothing is read. May be a template."""
    version: int | None = Field(None, ge=0)
    """Delta: read this version of the table."""
    as_of: Template | None = None
    """Delta: read the table as it was at this time. May be a template, such as `{{ data_interval_end }}`."""

    @property
    def has_watermark(self) -> bool:
        return False

    def templates(self) -> dict[str, str]:
        return super().templates() | {key: text for key in ("marker", "as_of") if (text := getattr(self, key))}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        travel = [key for key in ("version", "as_of") if getattr(self, key) is not None]
        if len(travel) > 1:
            yield Problem(("as_of",), "`version` and `as_of` both choose a version", "give the one or the other")
        if travel and (self.format or format_of(self.path or "") or DELTA) != DELTA:
            yield Problem((travel[0],), f"`{travel[0]}` only applies to a Delta table", "remove it")
        if travel and self.incremental:
            yield Problem((travel[0],), "an incremental source follows the latest version", f"remove `{travel[0]}`")

    def problems_in(self, config: "Config") -> Iterator[Problem]:
        yield from super().problems_in(config)
        if self.wait_seconds >= config.pipeline.timeout_seconds:
            fix = f"raise `pipeline.timeout_seconds` well above {self.wait_seconds}"
            yield Problem(("wait_seconds",), "the run would time out before the wait ends", fix)


SPEC = FileSourceSpec
