"""What runs steps and checks. Stages speak SQL and `Dataset` to an engine, and know nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import pyarrow as pa

from wia_airflow import registry
from wia_airflow.batch.dataset import Dataset, together
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.spec.steps import Step, StepConfig

T = TypeVar("T")
R = TypeVar("R")
SHARE_BYTES = 64 << 20


@dataclass(frozen=True)
class RowTest:
    """One check as an engine runs it."""

    check_id: str
    fails: str | Callable[[pa.Table], pa.Array]
    """True for a failing row: an SQL expression in DuckDB's dialect, or a function of the whole table."""
    reason: str
    columns: Sequence[str] = ()
    """The columns that it is about."""
    allowed: int = 0
    """The check still passes with this many failing rows."""
    only_repeats: bool = False
    """Whether it fails only rows that repeat `columns`, so that an engine which knows them distinct can skip it."""


class Screening(ABC):
    """The outcome of running tests over a table, in one scan."""

    total: int
    failures: dict[str, int]
    """How many rows failed, by check id."""

    @abstractmethod
    def examples(self, test: RowTest, limit: int) -> list[tuple[str, dict[str, Any]]]:
        """The first rows that failed: where each came from, and its values."""

    @abstractmethod
    def split(self, tests: Sequence[RowTest], final: bool) -> tuple[Dataset, Dataset]:
        """The rows that pass all of these tests, and the others with the columns of `rejects.ABOUT`."""

    def count(self, tests: Sequence[RowTest]) -> int:
        """How many rows fail any of these tests."""
        return self.split(tests, final=False)[1].count


def plain(one: pa.Array) -> Any:
    """An array's only value, for an example. Arrow spells dates and times: Python's types cannot hold them all."""
    return (one.cast(pa.string()) if pa.types.is_temporal(one.type) else one)[0].as_py()


class Engine(ABC):
    """Holds tables by name. SQL may use the run's `:parameters`. A fault in the SQL is a `UserError`."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def attach(self, name: str, rows: Dataset) -> None:
        """Make `rows` the table `name`, in place of any earlier one."""

    @abstractmethod
    def apply(self, step: Step, inputs: Sequence[str]) -> None:
        """Make a step's result the table `step.step_id`. The work may wait until the rows are needed."""

    @abstractmethod
    def columns(self, name: str) -> pa.Schema: ...

    @abstractmethod
    def dataset(self, name: str, final: bool = False) -> Dataset:
        """The table's rows, staged unless they are at rest already. See `Stager` for `final`."""

    @abstractmethod
    def value(self, sql: str) -> Any:
        """The first value of a query's first row."""

    @abstractmethod
    def screen(self, name: str, tests: Sequence[RowTest]) -> Screening: ...

    def result(self, sql: str) -> Dataset:
        """A query's rows, staged."""
        name = f"_wia_{uuid4().hex}"
        self.apply(Step.model_construct(step_id=name, type="sql", config=StepConfig(sql=sql)), [])
        return self.dataset(name)

    def spread(self, function: Callable[[Workspace, T], R], items: Sequence[T]) -> list[R]:
        """For one with executors: call a function there for each item. All three must be picklable and small."""
        raise NotImplementedError

    @abstractmethod
    def forget(self) -> None:
        """Let go of a finished batch's tables, of which a continuous run would pile up thousands."""

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def has_executors(run: Run) -> bool:
    """Whether rows should be worked on through `Engine.spread`, rather than in this process."""
    return run.config.pipeline.engine == "spark"


def shares(items: Sequence[T], size: Callable[[T], int]) -> list[list[T]]:
    """Consecutive items, gathered until they are enough bytes for one task."""
    found: list[list[T]] = []
    room = 0
    for item in items:
        if room <= 0:
            found.append([])
            room = SHARE_BYTES
        found[-1].append(item)
        room -= size(item)
    return found


def pieces(run: Run, rows: Dataset) -> list[Dataset]:
    """The rows in a share for each task, if there are executors. The `count` of each stays that of all."""
    if not (has_executors(run) and rows.files):
        return [rows]
    return [rows.but(files=tuple(files), spans=()) for files in shares(rows.files, lambda file: file.size)]


def spread(run: Run, function: Callable[[Workspace, T], R], items: Sequence[T]) -> list[R]:
    """Call a function for each item: on the executors if there are any, else here."""
    return engine_of(run).spread(function, items) if has_executors(run) else [function(run, item) for item in items]


def apart(run: Run, function: Callable[[Workspace, T], R], item: T) -> R:
    """Do work on rows that cannot be shared out. One executor does it, if there are any."""
    return spread(run, function, [item])[0]


def reworked(run: Run, rows: Dataset, change: Callable[[Workspace, Dataset], Dataset]) -> Dataset:
    """The rows as a change stages them, each alone and in its place. Executors make it, if there are any."""
    if not (has_executors(run) and rows.files):
        return change(run, rows).but(spans=rows.spans)
    return together(spread(run, partial(_as_parquet, change), pieces(run, rows))).but(spans=rows.spans)


def _as_parquet(change: Callable[[Workspace, Dataset], Dataset], work: Workspace, rows: Dataset) -> Dataset:
    rows = change(work, rows)
    return rows if rows.plain_parquet else stage(work, rows.columns, rows.batches(), final=True)


def conformed(schema: pa.Schema, work: Workspace, rows: Dataset) -> Dataset:
    return stage(work, schema, rows.batches())


def selected(names: list[str], schema: pa.Schema, work: Workspace, rows: Dataset, final: bool = False) -> Dataset:
    """These columns, under the names and types of `schema`."""
    return stage(work, schema, (batch.rename_columns(schema.names) for batch in rows.batches(names)), final)


def engine_of(run: Run) -> Engine:
    name = run.config.pipeline.engine
    engine: Engine = run.resource(Engine, lambda: registry.load(f"{__name__}.{name}:ENGINE", extra=name)(run))
    return engine
