"""Rules that hold between the sections of a config. `RULES` lists them."""

from collections.abc import Callable, Iterator

from wia_airflow.errors import suggest
from wia_airflow.spec import sql, templates
from wia_airflow.spec.columns import columns_are_distinct, protection_can_hold
from wia_airflow.spec.config import Config
from wia_airflow.spec.model import Problem
from wia_airflow.spec.tests import tests_fit_the_config

_LAND_FIRST = "land the rows first and chain a second pipeline to that asset"


def names_are_distinct(config: Config) -> Iterator[Problem]:
    seen: set[str] = set()
    for index, name in enumerate(config.tables, -len(config.named_sources)):
        if name.lower() in seen:
            path = ("sources", name) if index < 0 else ("transformations", index, "step_id")
            yield Problem(path, f"`{name}` already names a source or step", "give each its own name")
        seen.add(name.lower())
    seen.clear()
    for place, check in config.placed_checks():
        if check.check_id in seen:
            yield Problem((*place, "check_id"), f"two checks are called `{check.check_id}`", "give each a `check_id`")
        seen.add(check.check_id)


def steps_read_what_exists(config: Config) -> Iterator[Problem]:
    for index, step in enumerate(config.transformations):
        earlier = config.tables[: len(config.named_sources) + index]
        path = ("transformations", index, "config", "dependencies")
        for name in step.config.dependencies or ():
            if name not in earlier:
                yield Problem(path, f"`{name}` is no source or earlier step", suggest(name, earlier))
        if step.config.python_function and step.config.dependencies is None and index == 0 and len(earlier) > 1:
            yield Problem(path, "it is not clear which sources this function gets", "list them in `dependencies`")


def one_table_is_published(config: Config) -> Iterator[Problem]:
    if not config.transformations and len(config.main_sources) > 1:
        yield Problem(("sources",), "several sources need a step that combines them", "add one to `transformations`")


def checks_read_what_exists(config: Config) -> Iterator[Problem]:
    for path, check in config.placed_checks():
        for key, names in (("input", [check.input] if check.input else []), ("params", check.tables(config.tables))):
            for name in names:
                if name not in config.tables:
                    yield Problem((*path, key), f"`{name}` is no source or step", suggest(name, config.tables))


def checks_suit_the_source(config: Config) -> Iterator[Problem]:
    types = {source.type for source in config.named_sources.values()}
    for path, check in config.placed_checks():
        if check.source_type and check.source_type not in types:
            yield Problem(path, f"a `{check.check_type}` check needs a `{check.source_type}` source", "remove it")


def parameters_are_declared(config: Config) -> Iterator[Problem]:
    declared = config.pipeline.params.keys()
    built_in = sql.BUILT_IN_PARAMETERS
    fix = "declare it in `pipeline.params`, or: {}"
    for path, text in config.queries():
        for name in sorted(sql.parameters_in(text) - built_in - declared):
            yield Problem(path, f"unknown parameter `:{name}`", fix.format(suggest(name, built_in | declared)))
        if any(f"{{{{ {name}" in text or f"{{{{{name}" in text for name in templates.NAMES):
            yield Problem(path, "SQL is not a template", "use `:window_start`, `:window_end` or a declared `:param`")
    for path, text in config.templates():
        for name in sorted(templates.names_in(text)):
            if name.startswith("params.") and name.removeprefix("params.") not in declared:
                yield Problem(path, f"unknown parameter `{name}`", "declare it in `pipeline.params`")
            if name == "row" and dict(config.ends())[path[:-1]].type != "api":
                yield Problem(path, "only an API source with `per_row` has a `row`", "remove it")


def watermark_has_a_value(config: Config) -> Iterator[Problem]:
    """A comparison with a null watermark would drop every row, and the progress would move on without them."""
    queries = {path: text for path, text in config.queries() if "watermark" in sql.parameters_in(text)}
    if (source := config.watermarked_source) is None:
        cause = "only an `incremental` source with an `incremental_key` has a `watermark`"
        for path in (*queries, *(path for path, text in config.templates() if "watermark" in templates.names_in(text))):
            yield Problem(path, cause, "make the source one, or remove this use of it")
    elif source.first_watermark is None:
        fix = "set the source's `watermark`, or write `:watermark IS NULL OR …`"
        for path, text in queries.items():
            if text not in source.queries().values() and sql.compares_with(text, "watermark"):
                yield Problem(path, "`:watermark` is null on the first run, so no row would pass this comparison", fix)


def progress_stays_in_one_place(config: Config) -> Iterator[Problem]:
    if not config.incremental_source:
        return
    # Where each window has files of its own, each may well have a destination of its own.
    read = templates.names_in(config.named_sources[config.incremental_source].templates().get("path", ""))
    moving = {"watermark"} if read & templates.WINDOW_NAMES else {"watermark", *templates.WINDOW_NAMES}
    for key, text in config.destination.templates().items():
        if templates.names_in(text) & moving:
            cause = f"progress is kept in the destination, so each new `{key}` would load all earlier rows again"
            yield Problem(("destination", key), cause, f"give a fixed `{key}`, with `partition_by` for folders by time")


def windows_have_a_start(config: Config) -> Iterator[Problem]:
    if config.kind == "windowed" and config.pipeline.cron and not config.pipeline.start_date:
        cause = "a scheduled pipeline that uses its window needs a `start_date`"
        yield Problem(("pipeline", "schedule"), cause, "add `start_date:` with the first day to load")


def mode_is_possible(config: Config) -> Iterator[Problem]:
    path, modes = ("destination", "mode"), config.destination.modes
    if config.mode not in modes:
        yield Problem(path, f"this destination cannot `{config.mode}`", f"set `mode` to one of: {', '.join(modes)}")
    if config.kind == "incremental" and config.mode.startswith("overwrite"):
        cause = f"`{config.mode}` would replace earlier rows with only the new ones of an incremental source"
        yield Problem(path, cause, "use `append` or `merge`")
    if sum(source.incremental for source in config.named_sources.values()) > 1:
        yield Problem(
            ("sources",), "at most one source can be incremental", "land the others in pipelines of their own"
        )


def keys_suit_the_mode(config: Config) -> Iterator[Problem]:
    destination, sources = config.destination, config.named_sources.values()
    if config.keyed and not destination.merge_keys and not any(source.knows_keys for source in sources):
        yield Problem(("destination", "mode"), f"`{config.mode}` needs `merge_keys`", "name the columns of a row's key")
    for key in ("merge_keys", "order_by"):
        if getattr(destination, key) and not config.keyed:
            yield Problem(("destination", key), f"`{key}` has no effect under `{config.mode}`", "set `mode: merge`")
    if any(source.extraction_mode == "cdc" for source in sources):
        if not config.keyed:
            yield Problem(("destination", "mode"), "`cdc` updates and deletes rows", "set `mode` to `merge` or `scd2`")
        for index, step in enumerate(config.transformations):
            if step.scope == "batch":
                yield Problem(("transformations", index, "scope"), "`cdc` needs row-wise steps", _LAND_FIRST)


def steps_suit_a_batch(config: Config) -> Iterator[Problem]:
    if config.incremental_source and config.published not in config.partial_tables:
        cause = f"the published rows do not come from the incremental source `{config.incremental_source}`"
        yield Problem(("transformations",), cause, "read it in a step, or make it `full`")
    for index, step in enumerate(config.transformations):
        path = ("transformations", index, "config", "sql")
        if step.scope == "batch" and step.step_id not in config.partial_tables:
            cause = "`scope` has no effect: this step reads no incremental source, so it sees all rows"
            yield Problem(("transformations", index, "scope"), cause, "remove it")
        if step.step_id in config.partial_tables and step.scope != "batch" and step.config.sql:
            # SQLGlot is slow to import, so only configs that need it pay.
            from sqlglot.errors import SqlglotError

            from wia_airflow.spec.rowwise import needs_all_rows

            try:
                if reason := needs_all_rows(step.config.sql, config.partial_tables):
                    cause = f"this step sees only the new rows of an incremental source, but has {reason}"
                    yield Problem(path, cause, f"{_LAND_FIRST}, or set `scope: batch` if one batch is what you mean")
            except SqlglotError as error:
                yield Problem(path, f"this SQL does not parse: {str(error).splitlines()[0]}", "correct it")


def spark_is_the_engine(config: Config) -> Iterator[Problem]:
    if config.pipeline.engine != "spark":
        fix = "set `pipeline.engine: spark`"
        if config.pipeline.spark:
            yield Problem(("pipeline", "spark"), "the embedded engine has no use for `spark`", fix)
        for index, step in enumerate(config.transformations):
            if step.type == "spark":
                yield Problem(("transformations", index, "type"), "the embedded engine cannot run a `spark` step", fix)


def ends_fit_the_rest(config: Config) -> Iterator[Problem]:
    for path, end in config.ends():
        yield from (problem.under(*path) for problem in end.problems_in(config))


RULES: list[Callable[[Config], Iterator[Problem]]] = [
    names_are_distinct,
    steps_read_what_exists,
    one_table_is_published,
    checks_read_what_exists,
    checks_suit_the_source,
    parameters_are_declared,
    watermark_has_a_value,
    progress_stays_in_one_place,
    windows_have_a_start,
    mode_is_possible,
    spark_is_the_engine,
    keys_suit_the_mode,
    steps_suit_a_batch,
    ends_fit_the_rest,
    columns_are_distinct,
    protection_can_hold,
    tests_fit_the_config,
]
