"""Great Expectations as checks. One that equals a check of ours runs as that; any other runs in the library itself."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

from wia_airflow import registry
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.types import visible
from wia_airflow.batch.workspace import Workspace
from wia_airflow.checks import Subject, Verdict
from wia_airflow.checks.expectations.equals import as_our_check
from wia_airflow.engines import RowTest, apart
from wia_airflow.errors import UserError
from wia_airflow.spec.checks import Custom
from wia_airflow.spec.suites import columns_in

_LIBRARY = f"{__name__}.library"
_ABOUT_NAMES = ("expect_table_column", "expect_column_to_exist")


def expectation(check: Custom, subject: Subject) -> RowTest | Verdict:
    kind, kwargs = call_of(check)
    if outcome := as_our_check(check, kind, kwargs, subject):
        return outcome
    rows = subject.engine.dataset(subject.name)
    columns = {name: name for name in visible(rows.columns).names}
    about = {} if kind.startswith(_ABOUT_NAMES) else {n: subject.field(check, n).name for n in columns_in(kwargs)}
    if kind.startswith(_ABOUT_NAMES):
        rows = Dataset(columns=rows.columns)
    elif about:
        condition = str(kwargs.get("row_condition") or "")
        columns = {name: name for name in columns if name in condition} | about
    judge = partial(_judge, kind, kwargs, subject.run.params, columns)
    try:
        passed, observed, marks = apart(subject.run, judge, rows)
    except UserError as error:
        raise UserError(f"check `{check.check_id}` cannot be evaluated: {error}") from None
    finding = f"{kind} is {'met' if passed else 'not met'}"
    if marks:
        names = list(dict.fromkeys(about.values()))
        return RowTest(
            check.check_id, partial(_marked, marks), finding + (f" by {', '.join(names)}" * bool(names)), names
        )
    return Verdict(passed, finding + (f"; it observed {observed}" if observed else ""))


def call_of(check: Custom) -> tuple[str, dict[str, Any]]:
    """The expectation's type, in snake case, and all its arguments."""
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", check.params.expectation or "").lower()
    kwargs, columns = json.loads(json.dumps(check.params.kwargs)), check.column  # As Python's own types.
    if "_pair_" in kind and len(columns) == 2:
        return kind, kwargs | {"column_A": columns[0], "column_B": columns[1]}
    if columns:
        return kind, kwargs | ({"column": columns[0]} if len(columns) == 1 else {"column_list": columns})
    return kind, kwargs


def refuse_unless_valid(check: Custom) -> None:
    """Have the library look at the expectation's name and arguments."""
    registry.load(f"{_LIBRARY}:built", extra="gx")(*call_of(check))


def _judge(
    kind: str, kwargs: dict[str, Any], params: dict[str, Any], columns: dict[str, str], work: Workspace, rows: Dataset
) -> tuple[bool, str | None, Dataset | None]:
    """The library is imported where the rows are, which may be an executor."""
    judge: Callable[..., tuple[bool, str | None, Dataset | None]] = registry.load(f"{_LIBRARY}:judge", extra="gx")
    return judge(kind, kwargs, params, columns, work, rows)


def _marked(marks: Dataset, _: pa.Table) -> pa.Array:
    return marks.reader().read_all().column(0).combine_chunks()
