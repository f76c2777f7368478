"""The `quality_checks` section, and its second spelling `validations`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator

from wia_airflow.registry import Registry
from wia_airflow.spec.model import Model, OneOf, Problem, Text, Texts, invalid
from wia_airflow.spec.sql import words_in
from wia_airflow.spec.steps import Function
from wia_airflow.spec.suites import COLUMN_ARGUMENTS, read_suite

Action = Literal["fail", "quarantine", "log"]
_ACTIONS: dict[str, Action] = {"blocker": "fail", "critical": "quarantine", "warning": "log"}


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, list | dict):
        raise invalid("this must be text, a number or a boolean", "give a single value; null needs no mention")
    return value


Scalar = Annotated[Any, PlainValidator(_scalar, json_schema_input_type=bool | float | str)]


class NoParams(Model):
    pass


class Check(Model):
    """What every check takes. A subclass describes one `check_type`; `implementation` names its rule."""

    implementation: ClassVar[str]
    columns_taken: ClassVar[Literal["none", "one", "some", "any"]] = "one"
    per_row: ClassVar[bool] = True
    source_type: ClassVar[str | None] = None
    """The `type` of source that it needs, if it cannot judge the rows of any."""

    check_id: Text
    """Its name in messages, records and quarantine."""
    check_type: str
    """The rule."""
    column: Texts = []
    """The column to look at."""
    input: str | None = None
    """The source or step to look at. Default: what is about to be published."""
    severity: Literal["blocker", "critical", "warning"] = "blocker"
    """Sets the default `action`: fail, quarantine, log."""
    action: Action | None = None
    """What failing rows cause: the run fails, they go to quarantine, or they are logged and published."""
    tolerance: float = Field(0, ge=0, le=1)
    """The share of failing rows up to which a `fail` check quarantines them instead."""

    @property
    def consequence(self) -> Action:
        return self.action or _ACTIONS[self.severity]

    @property
    def sql(self) -> str | None:
        """SQL that the user wrote for it."""
        return None

    def tables(self, known: list[str]) -> list[str]:
        """The sources and steps that it reads beside its input."""
        return []

    def parts(self, folder: Path) -> list[Self]:
        """The checks that it stands for. `folder` is the config's."""
        return [self]

    def problems(self) -> Iterator[Problem]:
        count, kind = len(self.column), self.check_type
        if self.columns_taken == "none" and count:
            yield Problem(("column",), f"a `{kind}` check takes no column", "remove `column`")
        if (self.columns_taken == "one" and count != 1) or (self.columns_taken == "some" and not count):
            yield Problem(("column",), f"a `{kind}` check needs one column", "write `column: name`, a check for each")
        if not self.per_row and (self.consequence == "quarantine" or self.tolerance):
            cause = f"a `{kind}` check judges the whole batch, so it has no rows to quarantine"
            yield Problem(("action",), cause, "use `action: fail` or `action: log`, without `tolerance`")
        elif self.tolerance and self.consequence != "fail":
            yield Problem(("tolerance",), "`tolerance` only applies to `action: fail`", "remove one of them")


class NotNull(Check):
    """The columns have a value."""

    implementation = "wia_airflow.checks.rows:not_null"
    columns_taken = "some"
    check_type: Literal["not_null"]
    params: NoParams | None = None


class Unique(Check):
    """No two rows of the batch share these columns' values. Every row of a repeated value fails."""

    implementation = "wia_airflow.checks.rows:unique"
    columns_taken = "some"
    check_type: Literal["unique"]
    params: NoParams | None = None


class Bounds(Model):
    min: Scalar = None
    """The least that passes."""
    max: Scalar = None
    """The most that passes."""

    def problems(self) -> Iterator[Problem]:
        if self.min is None and self.max is None:
            yield Problem((), "no bound is given", "give `min`, `max` or both")
        elif isinstance(self.min, int | float) and isinstance(self.max, int | float) and self.min > self.max:
            yield Problem(("min",), "`min` is above `max`", "swap them")


class Range(Check):
    """The value lies within bounds. NaN does not."""

    implementation = "wia_airflow.checks.rows:in_range"
    check_type: Literal["range"]
    params: Bounds


class RegexParams(Model):
    pattern: Text
    """An RE2 pattern, searched for: anchor it with `^` and `$` to match the whole value."""


class Regex(Check):
    """The value matches a pattern."""

    implementation = "wia_airflow.checks.rows:regex"
    check_type: Literal["regex"]
    params: RegexParams


class FormatParams(Model):
    value: Literal["email", "uuid", "url", "date", "date-time", "ipv4"]
    """The format."""


class Format(Check):
    """The value has a well-known format."""

    implementation = "wia_airflow.checks.rows:well_formed"
    check_type: Literal["format"]
    params: FormatParams


class AcceptedParams(Model):
    values: list[Scalar] = Field(min_length=1)
    """The values that pass."""


class AcceptedValues(Check):
    """The value is one of a list."""

    implementation = "wia_airflow.checks.rows:accepted_values"
    check_type: Literal["accepted_values"]
    params: AcceptedParams


class ReferenceParams(Model):
    source: str
    """The source or step that holds the known values."""
    column: Text
    """Its column."""


class References(Check):
    """The value occurs in a column of another source or step."""

    implementation = "wia_airflow.checks.rows:references"
    check_type: Literal["references"]
    params: ReferenceParams

    def tables(self, known: list[str]) -> list[str]:
        return [self.params.source]


class CountBounds(Bounds):
    min: int | None = Field(None, ge=0)
    """The fewest rows that pass."""
    max: int | None = Field(None, ge=0)
    """The most rows that pass."""


class RowCount(Check):
    """The batch has a plausible number of rows."""

    implementation = "wia_airflow.checks.batch:row_count"
    columns_taken = "none"
    per_row = False
    check_type: Literal["row_count"]
    params: CountBounds


class FreshnessParams(Model):
    max_age_seconds: float = Field(gt=0)
    """How old the newest value may be: at the end of the window for a windowed run or a backfill, else now."""


class Freshness(Check):
    """The newest date or timestamp of the column is recent."""

    implementation = "wia_airflow.checks.batch:freshness"
    per_row = False
    check_type: Literal["freshness"]
    params: FreshnessParams


class CustomParams(Model):
    sql: str | None = None
    """An expression that is true for a good row. Null passes."""
    python_function: Function | None = None
    """`package.module:function`: gets an Arrow table, returns a boolean for each row, true for a good one."""
    expectation: str | None = None
    """A Great Expectations expectation, such as `expect_column_values_to_be_between`. It gets the check's `column`."""
    kwargs: dict[str, Any] = {}
    """The expectation's other arguments, such as `min_value` and `mostly`."""
    suite: Text | None = None
    """The JSON file of a Great Expectations suite. Each of its expectations becomes a check."""

    def problems(self) -> Iterator[Problem]:
        if sum(map(bool, (self.sql, self.python_function, self.expectation, self.suite))) != 1:
            fix = "give `sql`, `python_function`, `expectation` or `suite`"
            yield Problem((), "a `custom` check takes exactly one rule", fix)
        if self.kwargs and not self.expectation:
            yield Problem(("kwargs",), "only an `expectation` takes `kwargs`", "remove them")


class Custom(Check):
    """A rule of your own."""

    implementation = "wia_airflow.checks.custom:custom"
    columns_taken = "any"
    check_type: Literal["custom"]
    params: CustomParams

    @property
    def sql(self) -> str | None:
        return self.params.sql

    def tables(self, known: list[str]) -> list[str]:
        words = words_in(self.sql or "")
        return [name for name in known if name.lower() in words]

    def parts(self, folder: Path) -> list[Self]:
        if not self.params.suite:
            return [self]
        return [
            self.model_copy(update={"check_id": f"{self.check_id}.{label}", "params": CustomParams(**expectation)})
            for label, expectation in read_suite(folder / self.params.suite).items()
        ]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.column and (self.params.suite or self.params.kwargs.keys() & COLUMN_ARGUMENTS):
            yield Problem(("column",), "the suite or `kwargs` already name the columns", "remove `column`")


CHECKS: Registry[type[Check]] = Registry(
    "checks",
    {
        "not_null": NotNull,
        "unique": Unique,
        "range": Range,
        "regex": Regex,
        "format": Format,
        "accepted_values": AcceptedValues,
        "references": References,
        "row_count": RowCount,
        "freshness": Freshness,
        "custom": Custom,
        "no_gaps": "wia_airflow.spec.market.checks:NoGaps",
        "all_pairs": "wia_airflow.spec.market.checks:AllPairs",
        "matches_twin": "wia_airflow.spec.market.checks:MatchesTwin",
    },
)
AnyCheck = Annotated[Check, OneOf(CHECKS, "check_type")]


def _from_validation(entry: Any) -> Check:
    """`{field, rule, min, …}` as the check that it stands for."""
    if not isinstance(entry, dict) or "rule" not in entry:
        raise invalid("a validation needs a `rule`", "write it like `{field: email, rule: not_null}`")
    renamed = {"field": "column", "rule": "check_type"}
    own = renamed.keys() | Check.model_fields.keys() - renamed.values()
    fields = entry.get("field", [])
    name = "_".join(map(str, [*(fields if isinstance(fields, list) else [fields]), entry["rule"]]))
    given = {renamed.get(key, key): value for key, value in entry.items() if key in own}
    params = {key: value for key, value in entry.items() if key not in own}
    check: Check = OneOf(CHECKS, "check_type").validate({"check_id": name, **given, "params": params})
    return check


Validation = Annotated[Check, PlainValidator(_from_validation, json_schema_input_type=dict[str, Any])]
