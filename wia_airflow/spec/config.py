"""A whole config, and what follows from it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field, PrivateAttr

from wia_airflow.spec import sql, templates
from wia_airflow.spec.checks import AnyCheck, Check, Validation
from wia_airflow.spec.columns import Column
from wia_airflow.spec.destinations import AnyDestination
from wia_airflow.spec.ends import End
from wia_airflow.spec.model import Identifier, Model, Problem
from wia_airflow.spec.model import Path as KeyPath
from wia_airflow.spec.pipeline import Pipeline
from wia_airflow.spec.sources import AnySource, SourceSpec
from wia_airflow.spec.steps import Step
from wia_airflow.spec.tests import PipelineTest

Kind = Literal["snapshot", "windowed", "incremental"]
Stage = Literal["extract", "transform", "quality", "load"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Config(Model):
    """One pipeline: where its rows come from, what happens to them, and where they go."""

    pipeline: Pipeline
    """Identity, schedule and how Airflow runs it."""
    source: AnySource | None = None
    """Where the rows come from. Steps know it as `source`."""
    sources: dict[Identifier, AnySource] = {}
    """Several sources by name, instead of `source`."""
    transformations: list[Step] = []
    """Steps, in order. The last one's result is published."""
    quality_checks: list[AnyCheck] = []
    """Checks that run before anything is published."""
    validations: list[Validation] = []
    """The same checks, spelled `{field, rule, …}` with their params inline."""
    columns: list[Column] = []
    """The contract for what is published: types, defaults, descriptions and protection."""
    destination: AnyDestination
    """Where the rows go."""
    tests: list[PipelineTest] = []
    """Examples of rows in and rows out, which `wia test` runs."""
    for_each: list[dict[str, Any]] = []
    """Makes one pipeline per entry, with the entry's values as `${name}`."""
    editor_schema: str | None = Field(None, alias="$schema")
    """For editors: the path of the file that `wia schema json` wrote."""

    _folder: Path = PrivateAttr(Path())

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self._folder

    @cached_property
    def named_sources(self) -> dict[str, SourceSpec]:
        return {"source": self.source} if self.source else self.sources

    @cached_property
    def checks(self) -> list[Check]:
        return [*self.quality_checks, *self.validations]

    @cached_property
    def tables(self) -> list[str]:
        """The names of the sources, then of the steps."""
        return [*self.named_sources, *(step.step_id for step in self.transformations)]

    @cached_property
    def published(self) -> str:
        """The table that goes to the destination."""
        return self.tables[-1] if self.transformations else self.main_sources[0]

    @cached_property
    def main_sources(self) -> list[str]:
        """The sources that give rows, rather than only values for a check to look up."""
        looked_up = {name for check in self.checks for name in check.tables(self.tables) if name != check.input}
        read = {name for step in self.transformations for name in self.inputs_of(step)}
        return [name for name in self.named_sources if name in read or name not in looked_up] or self.tables[:1]

    @cached_property
    def stages(self) -> list[Stage]:
        """The stages that have something to do. With steps, `transform` runs the checks on what they read."""
        checks = self.checks_on(self.published) if self.transformations else self.checks
        needed = {"extract": True, "transform": self.transformations, "quality": checks, "load": True}
        return [stage for stage in STAGES if needed[stage]]

    def inputs_of(self, step: Step) -> list[str]:
        return step.inputs(self.tables[: self.tables.index(step.step_id)])

    def checks_on(self, table: str) -> list[Check]:
        return [check for check in self.checks if (check.input or self.published) == table]

    @cached_property
    def incremental_source(self) -> str | None:
        return next((name for name, source in self.named_sources.items() if source.incremental), None)

    @property
    def watermarked_source(self) -> SourceSpec | None:
        return next((source for source in self.named_sources.values() if source.has_watermark), None)

    @cached_property
    def partial_tables(self) -> list[str]:
        """The incremental source and the steps that come of it: they hold only the new rows."""
        tables = [self.incremental_source] if self.incremental_source else []
        for step in self.transformations if tables else ():
            if {*self.inputs_of(step)} & {*tables}:
                tables.append(step.step_id)
        return tables

    @property
    def keyed(self) -> bool:
        return self.mode in ("merge", "scd2")

    @cached_property
    def kind(self) -> Kind:
        """Decides what running again means."""
        if self.incremental_source:
            return "incremental"
        uses_window = (
            any(source.windowed for source in self.named_sources.values())
            or any(templates.names_in(text) & templates.WINDOW_NAMES for _, text in self.templates())
            or any(sql.parameters_in(text) & sql.WINDOW_PARAMETERS for _, text in self.queries(checks=False))
        )
        return "windowed" if uses_window else "snapshot"

    @cached_property
    def mode(self) -> str:
        implied = (source.default_mode for source in self.named_sources.values() if source.default_mode)
        return self.destination.mode or next(implied, "overwrite" if self.kind == "snapshot" else "append")

    @property
    def dataset_id(self) -> str:
        return self.destination.signature or self.destination.dataset_id(self.folder)

    def ends(self) -> Iterator[tuple[KeyPath, End]]:
        """The sources and the destination, each with its place in the config."""
        for name, source in self.named_sources.items():
            yield (("source",) if self.source else ("sources", name)), source
        yield ("destination",), self.destination

    def placed_checks(self) -> Iterator[tuple[KeyPath, Check]]:
        for section in ("quality_checks", "validations"):
            yield from (((section, index), check) for index, check in enumerate(getattr(self, section)))

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        for path, end in self.ends():
            yield from (((*path, key), text) for key, text in end.templates().items())

    def queries(self, checks: bool = True) -> Iterator[tuple[KeyPath, str]]:
        for path, end in self.ends():
            yield from (((*path, key), text) for key, text in end.queries().items())
        for index, step in enumerate(self.transformations):
            if step.config.sql:
                yield ("transformations", index, "config", "sql"), step.config.sql
        if checks:
            yield from (((*path, "params", "sql"), check.sql) for path, check in self.placed_checks() if check.sql)

    def problems(self) -> Iterator[Problem]:
        if bool(self.source) == bool(self.sources):
            yield Problem(("sources",), "exactly one of `source` and `sources` is needed", "give the one or the other")
