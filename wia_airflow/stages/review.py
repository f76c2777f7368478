"""Looks deeper into a config than loading a DAG can afford: it parses the SQL and the patterns."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import duckdb

from wia_airflow.engines.embedded import single_query
from wia_airflow.errors import Fault, UserError
from wia_airflow.spec.checks import Regex
from wia_airflow.spec.config import Config
from wia_airflow.spec.document import place_of
from wia_airflow.spec.loader import Entry
from wia_airflow.spec.model import Problem
from wia_airflow.spec.naming import dataset_is_well_named
from wia_airflow.spec.sql import literal, replace_parameters
from wia_airflow.stages.expectations_review import expectations_are_valid
from wia_airflow.stages.spark_review import engine_can_run_it


class Review(NamedTuple):
    faults: list[Fault]
    notes: list[Fault]
    """Advice: the config is valid in spite of it."""


def sql_parses(config: Config) -> Iterator[Problem]:
    for path, sql in config.queries():
        if path[0] == "transformations" and config.transformations[int(path[1])].type != "sql":
            continue
        try:
            plain = replace_parameters(sql, lambda _: "NULL")
            if path[0] == "transformations":
                _database().extract_statements(f"FROM ({single_query(plain)})")
            elif path[0] in ("quality_checks", "validations"):
                _database().extract_statements(f"SELECT NOT ({plain}\n)")
        except (duckdb.Error, UserError) as error:
            yield Problem(
                path, str(error).splitlines()[0], "write one query, or for a check one expression, for DuckDB"
            )


def patterns_compile(config: Config) -> Iterator[Problem]:
    for path, check in config.placed_checks():
        if isinstance(check, Regex):
            try:
                _database().execute(f"SELECT regexp_matches('', {literal(check.params.pattern)})")
            except duckdb.Error as error:
                cause = f"this pattern does not compile: {str(error).splitlines()[0]}"
                yield Problem((*path, "params", "pattern"), cause, "use RE2's syntax, which has no look-around")


def tables_are_used(config: Config) -> Iterator[Problem]:
    """A step that the next one passes over is easily taken for a filter that works."""
    used = {config.published, *(name for step in config.transformations for name in config.inputs_of(step))}
    used.update(name for check in config.checks for name in check.tables(config.tables))
    for index, step in enumerate(config.transformations):
        if step.step_id not in used:
            cause = f"nothing reads the step `{step.step_id}`, so it does not change what is published"
            yield Problem(("transformations", index), cause, "read from it in a later step, or remove it")


Rule = Callable[[Config], Iterable[Problem]]
FAULTS: list[Rule] = [sql_parses, patterns_compile, engine_can_run_it, expectations_are_valid]
NOTES: list[Rule] = [tables_are_used, dataset_is_well_named]


def review(entry: Entry) -> Review:
    if (config := entry.config) is None:
        return Review(list(entry.faults), [])

    def apply(rules: list[Rule], label: str) -> list[Fault]:
        problems = (problem for rule in rules for problem in rule(config))
        return [place_of(entry.values, path, entry.place).fault(label + cause, fix) for path, cause, fix in problems]

    return Review(apply(FAULTS, ""), apply(NOTES, "note: "))


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})
