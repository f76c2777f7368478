"""The `pipeline` section: identity, schedule and how Airflow runs it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, PlainValidator

from wia_airflow.errors import suggest
from wia_airflow.spec.model import Identifier, Model, Moment, Problem, Text, Texts, invalid
from wia_airflow.spec.operating import Notify, Retention
from wia_airflow.spec.spark import SparkSettings
from wia_airflow.spec.sql import BUILT_IN_PARAMETERS
from wia_airflow.spec.windows import PRESETS, in_utc

ID_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}"
CONTINUOUS = "@continuous"
MAX_TIMEOUT_SECONDS = 366 * 86_400
FORM_FIELDS = ("start", "end", "full_refresh", "replay")


def _id(text: str) -> str:
    if not re.fullmatch(ID_PATTERN, text) or ".." in text:
        raise invalid(f"`{text}` cannot be a DAG id", "use up to 200 letters, digits, `_`, `-` and single dots")
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise invalid(f"unknown time zone `{name}`", suggest(name, available_timezones())) from None
    return name


class AssetSchedule(Model):
    assets: Texts = Field(min_length=1)
    """Run once all of these are updated: a destination's `table` or `path`, or a URI. A folder beside the config is
    `./name`, since a bare name is a table."""


def parse_schedule(value: Any) -> str | AssetSchedule | None:
    if isinstance(value, dict | AssetSchedule):
        return AssetSchedule.model_validate(value)
    return None if value is None else _cron(str(value))


@cache
def _cron(text: str) -> str:
    if text in PRESETS or text == CONTINUOUS:
        return text
    if text.startswith("@"):
        raise invalid(f"unknown preset `{text}`", suggest(text, [*PRESETS, CONTINUOUS]))
    from croniter import croniter

    try:
        if len(text.split()) == 5 and croniter(text).get_next():
            return text
    except ValueError:
        pass
    fix = 'give minute, hour, day, month and weekday, as in "0 6 * * *", or a preset such as "@daily"'
    raise invalid(f"`{text}` is not a cron schedule that ever runs", fix)


def _parameter(value: Any) -> Any:
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    raise invalid("a parameter's default must be text, a number or a boolean", "give a default; it sets the type")


Parameter = Annotated[Any, PlainValidator(_parameter, json_schema_input_type=bool | int | float | str)]
Schedule = Annotated[
    str | AssetSchedule | None, PlainValidator(parse_schedule, json_schema_input_type=str | AssetSchedule | None)
]


class RetryPolicy(Model):
    max_retries: int = Field(3, ge=0)
    """How often a task is tried again after a fault that may pass."""
    retry_delay_seconds: float = Field(60, ge=0, le=86_400)
    """The wait before the first retry."""
    backoff_multiplier: float = Field(2.0, ge=1, le=100)
    """Each wait is this many times the one before; 1 keeps it fixed."""


class Pipeline(Model):
    id: Annotated[Text, AfterValidator(_id)]
    """The DAG id. It also marks the destination as this pipeline's."""
    name: Text | None = None
    """A description for people."""
    version: Text = "1.0.0"
    """Recorded with every run and commit."""
    owner: Text | None = None
    """The owner shown in Airflow."""
    schedule: Schedule = None
    """A cron expression, a preset such as `@daily`, `@continuous`, or `{assets: [...]}`. Absent: by hand only."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The zone of the schedule, of templates and of SQL."""
    start_date: Moment | None = None
    """The start of the first window."""
    end_date: Moment | None = None
    """No window starts after this."""
    catchup: bool | None = None
    """Whether missed windows are run. Default: true for a windowed pipeline, else false."""
    enabled: bool = True
    """False: visible in Airflow, but never scheduled."""
    retry_policy: RetryPolicy = Field(default_factory=RetryPolicy)
    """How tasks are retried."""
    timeout_seconds: int = Field(3600, gt=0, le=MAX_TIMEOUT_SECONDS)
    """A run that takes longer, retries included, stops and publishes nothing more."""
    tags: Annotated[Texts, Field(max_length=100)] = []
    """Airflow's tags."""
    tasks: Literal["stages", "single"] = "stages"
    """`single` runs all stages in one task, for frequent small runs."""
    engine: Literal["embedded", "spark"] = "embedded"
    """What runs the steps and checks."""
    spark: SparkSettings | None = None
    """Which Spark `engine: spark` uses. Default: a local one."""
    params: dict[Identifier, Parameter] = {}
    """Parameters with their defaults: `:name` in SQL, `{{ params.name }}` in paths, a field in the trigger form."""
    max_rejected: float = Field(0.5, ge=0, le=1)
    """A batch that replaces rows fails if more than this share of it is rejected."""
    protection_secret: Texts = []
    """The connection whose password is the key for protected columns. To rotate, list the new one before the old:
    the first encrypts, all decrypt, and the last makes tokens."""
    masked: bool = False
    """Mask every column that would be encrypted. Set it in the `_defaults.yaml` of a non-production environment."""
    notify: list[Notify] = []
    """Whom Airflow tells when a run fails or quarantines rows."""
    retention: Retention = Field(default_factory=Retention)
    """How long run records and quarantined rows are kept."""
    pool: Text | None = None
    """Airflow's pool for the tasks."""
    queue: Text | None = None
    """Airflow's queue for the tasks."""
    executor_config: dict[str, Any] | None = None
    """Passed to Airflow's executor for each task."""

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def cron(self) -> str | None:
        if isinstance(self.schedule, str) and self.schedule != CONTINUOUS:
            return PRESETS.get(self.schedule, self.schedule)
        return None

    def problems(self) -> Iterator[Problem]:
        for name in self.params.keys() & {*FORM_FIELDS, *BUILT_IN_PARAMETERS}:
            yield Problem(("params", name), f"`{name}` is a built-in parameter", "choose another name")
        if self.start_date and self.end_date and in_utc(self.end_date, self.zone) < in_utc(self.start_date, self.zone):
            yield Problem(("end_date",), "`end_date` is before `start_date`", "swap or correct them")
        if self.catchup and not (self.cron and self.start_date):
            yield Problem(
                ("catchup",), "`catchup` needs a cron `schedule` and a `start_date`", "add them, or remove it"
            )
        if self.schedule == CONTINUOUS and self.tasks == "stages" and "tasks" in self.model_fields_set:
            yield Problem(("tasks",), f"`{CONTINUOUS}` always runs in one task", "remove `tasks`")
        if any(len(tag) > 100 for tag in self.tags):
            yield Problem(("tags",), "Airflow takes no tag of over 100 characters", "shorten it")
