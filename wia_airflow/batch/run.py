"""One run of one pipeline, as sources, steps, checks and destinations see it."""

import re
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal
from uuid import uuid4

from wia_airflow import storage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.errors import UserError, suggest
from wia_airflow.spec import templates, windows
from wia_airflow.spec.columns import secrets_of
from wia_airflow.spec.config import Config
from wia_airflow.spec.windows import Window

Trigger = Literal["scheduled", "manual", "event"]
GRACE_SECONDS = 3


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Request:
    """What was asked for, by the command line or by Airflow. All tasks of a run make an equal one."""

    execution_id: str = field(default_factory=lambda: str(uuid4()))
    started: datetime = field(default_factory=now)
    due: datetime | None = None
    """When the run was first asked for, if it has been started again since."""
    trigger: Trigger = "manual"
    start: datetime | None = None
    end: datetime | None = None
    interval: Window | None = None
    """The scheduler's interval, used unless `start` is given."""
    backfill: bool = False
    full_refresh: bool = False
    dry_run: bool = False
    replay: bool = False
    """The rows come from quarantine instead of the sources."""
    params: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    """Copied into the execution record."""


class Run(Workspace):
    def __init__(self, config: Config, request: Request) -> None:
        self.config, self.request = config, request
        self.home = storage.home()
        self.key = f"{request.started.astimezone(UTC):%Y%m%dT%H%M%S.%f}_{request.execution_id}"
        """Names this run's folders; keys sort by time."""
        self.deadline = request.started + timedelta(seconds=config.pipeline.timeout_seconds)
        self.continuing = False
        """Whether this run has already committed a batch."""
        self.last_call = self.deadline - min(timedelta(seconds=15), (self.deadline - request.started) / 4)
        """When a continuous source stops reading, so that its last batch is committed in time."""
        self.watermark: Any = None
        """Where the incremental source stood before this batch."""
        super().__init__(
            self.home / "staging" / config.pipeline.id / self.key, config.pipeline.zone, secrets_of(config)
        )
        self.notes = {column.name: column.notes for column in config.columns}

    @property
    def rereads(self) -> bool:
        """Whether a past range was asked for, by a backfill or by `start` and `end`."""
        return self.request.backfill or self.request.start is not None

    def break_off_soon(self) -> None:
        """After `stop`, from a signal handler: raise the reason in code that does not listen, such as a user's step."""
        signal.signal(signal.SIGALRM, lambda *_: self.checkpoint())
        signal.alarm(GRACE_SECONDS)

    @cached_property
    def window(self) -> Window:
        request, cron = self.request, self.config.pipeline.cron
        due = windows.in_utc(request.due or request.started, self.zone)
        if request.start or request.end:
            return self._given_window()
        covered = self.config.named_sources[self.config.main_sources[0]].covered
        if request.interval and request.interval.start < request.interval.end:
            return covered(Window(*(windows.in_utc(moment, self.zone) for moment in request.interval)))
        if cron:
            return covered(windows.last_complete(cron, self.zone, due))
        # An instant would select no rows, and would load `orders_{{ ds }}.csv` anew on every run of the day.
        return windows.day_of(due, self.zone) if self.config.kind == "windowed" else Window(due, due)

    def _given_window(self) -> Window:
        if not (self.request.start and self.request.end):
            raise UserError("a window needs both `start` and `end`\n  give both; the end is not part of it")
        window = Window(windows.in_utc(self.request.start, self.zone), windows.in_utc(self.request.end, self.zone))
        if window.start >= window.end:
            raise UserError(f"the window {window} is empty\n  `end` is not part of it, so it must be after `start`")
        cron = self.config.pipeline.cron
        for source in self.config.named_sources.values():
            used = {name for text in source.templates().values() for name in templates.names_in(text)}
            if cron and used & templates.START_NAMES and "data_interval_end" not in used:
                covered = windows.next_tick(cron, self.zone, window.start), windows.day_of(window.start, self.zone).end
                if window.end > max(covered):
                    raise UserError(
                        f"the window {window} spans several intervals, but the source would read only the first\n"
                        "  run one interval at a time, or start a backfill in Airflow"
                    )
        return window

    @cached_property
    def params(self) -> dict[str, Any]:
        declared = self.config.pipeline.params
        for name in self.request.params.keys() - declared.keys():
            raise UserError(f"`{name}` is not in `pipeline.params`\n  {suggest(name, declared)}")
        given = {name: _as_type_of(declared[name], name, value) for name, value in self.request.params.items()}
        return declared | given

    @property
    def _watermark_or_first(self) -> Any:
        source = self.config.watermarked_source
        return source.first_watermark if source and self.watermark is None else self.watermark

    def sql_values(self) -> dict[str, Any]:
        """What the `:parameters` of SQL are bound to."""
        start, end = self.window
        return {"window_start": start, "window_end": end, "watermark": self._watermark_or_first, **self.params}

    def render(self, template: str, spell: Callable[[Any], str] | None = None, **more: Any) -> str:
        own = {"params": self.params, "watermark": self._watermark_or_first}
        return templates.render(template, templates.window_values(self.window, self.zone) | own | more, spell)

    def render_path(self, template: str) -> str:
        """Like `render`, but whoever triggers a run cannot steer the path out of its folder."""
        if "params" in templates.names_in(template):
            for name, value in self.params.items():
                overridden = value != self.config.pipeline.params[name]
                in_path = f"params.{name}" in templates.names_in(template) or "params[" in template
                if overridden and in_path and re.search(r"[/\\*?\[\0]|^(\.*|~.*)$", str(value)):
                    raise UserError(f"the parameter `{name}` is part of a path\n  give a plain name, not {value!r}")
        return self.render(template)


def _as_type_of(default: Any, name: str, value: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(type(default)).validate_python(value)
    except ValidationError:
        raise UserError(f"the parameter `{name}` cannot be {value!r}\n  give a value like {default!r}") from None
