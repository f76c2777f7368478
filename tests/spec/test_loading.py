"""How files become configs, and what is said when they cannot."""

import json
from datetime import datetime

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import sql_step
from wia_airflow.errors import ConfigError
from wia_airflow.spec.document import parse
from wia_airflow.spec.loader import find_configs, load_config, load_files

ENDS = "source: {type: file, path: in.csv}\ndestination: {type: file, path: out.parquet}\n"


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [
        ("  schedul: '@daily'", ":3:3: unknown key `schedul` in `pipeline`\n  did you mean `schedule`?"),
        ("  id: again", ":3:3: `id` is given twice\n  the first is on line 2"),
        ("  schedule: */5 * * * *", 'needs quotes, as in `schedule: "*/5 * * * *"`'),
        ("  schedule: @daily", "needs quotes"),
        ("\towner: me", ":3:1: a tab is used for indentation\n  indent with spaces"),
        ("  schedule: '0 0 31 2 *'", ":3:3: `0 0 31 2 *` is not a cron schedule that ever runs"),
        ("  timezone: Europe/Berln", "did you mean `Europe/Berlin`?"),
        ("  tasks: singel", "`tasks` cannot be `singel`\n  did you mean `single`?"),
        ("  enabled: maybe", "`enabled` must be true or false"),
        ("  owner: ${NOT_SET_ANYWHERE}", ":3:3: `${NOT_SET_ANYWHERE}` has no value"),
        ("  owner: !!python/object/apply:os.getcwd []", "is not allowed"),
        ("  catchup: true", "`catchup` needs a cron `schedule` and a `start_date`"),
    ],
)
def test_a_fault_names_its_place_cause_and_fix(project, pipeline, expected):
    assert expected in project.faults(project.write("p.yaml", f"pipeline:\n  id: p\n{pipeline}\n{ENDS}".encode()))


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"source": {"type": "fil"}}, "did you mean `file`?"),
        ({"source": "a_{{ day }}.csv"}, "unknown template variable `day`"),
        ({"source": "a_{{ params.x }}.csv"}, "unknown parameter `params.x`"),
        ({"source": "a_{{ ds }}.csv", "pipeline": {"schedule": "@daily"}}, "needs a `start_date`"),
        ({"source": {"path": "a.csv", "columns": {"a": "lung"}}}, "did you mean `long`?"),
        ({"sources": {"a": "a.csv", "b": "b.csv"}}, "several sources need a step"),
        ({"transformations": [sql_step("SELECT :window_stat")]}, "did you mean `window_start`?"),
        ({"transformations": [sql_step("SELECT '{{ ds }}'")]}, "SQL is not a template"),
        ({"transformations": [sql_step("SELEC 1")]}, "syntax error"),
        ({"transformations": [sql_step("SELECT 1; DROP TABLE source")]}, "more than one statement"),
        ({"transformations": [sql_step("SELECT 1", "source")]}, "already names a source or step"),
        ({"validations": [{"field": "a", "rule": "range"}]}, "no bound is given"),
        ({"validations": [{"field": "a", "rule": "regex", "pattern": "(?=a)"}]}, "does not compile"),
        ({"validations": [{"field": "a", "rule": "not_null", "input": "sorce"}]}, "did you mean `source`?"),
        ({"validations": [{"rule": "row_count", "min": 1, "severity": "critical"}]}, "no rows to quarantine"),
        ({"destination": {"path": "out", "merge_keys": "id"}}, "`merge_keys` has no effect"),
    ],
)
def test_sections_must_fit_together(project, sections, expected):
    assert expected in project.faults(project.config(**sections))


def test_every_fault_is_reported_at_once(project):
    config = project.write("p.yaml", "pipeline: {idd: p}\nsource: {type: file, pth: a.csv}\n")
    assert [fault["line"] for fault in project.wia("validate", config, "--json").json["faults"]] == [1, 1, 2]


def test_two_files_with_one_id_are_both_named(project):
    files = [project.write(name, "pipeline: {id: same}\n" + ENDS) for name in ("a.yaml", "b.yaml")]
    assert f"in {files[0]} and {files[1]}" in project.faults(project.folder)


def test_yaml_is_version_1_2(project):
    assert parse("values: [NO, on, 010, 12:30]", "p.yaml") == {"values": ["NO", "on", 10, "12:30"]}
    (config,) = load_config(
        project.write("p.yaml", "pipeline: {id: p, version: 1.10, start_date: 2026-01-02}\n" + ENDS)
    )
    assert (config.pipeline.version, config.pipeline.start_date) == ("1.10", datetime(2026, 1, 2))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pipeline: " + "[" * 200_000, "nested more than"),
        ("pipeline: &a [*a]", "no finished anchor"),
        ("pipeline:\n- &a0 [x, x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)), "values"),
        ("pipeline: {id: p}\n#" + "x" * (5 << 20), "over 4 MB"),
    ],
    ids=["nested", "recursive", "aliased", "large"],
)
def test_an_endless_config_is_refused(project, text, expected):
    assert expected in project.faults(project.write("p.yaml", text.encode()))


def test_defaults_apply_to_their_folder_and_below(project):
    project.write("_defaults.yaml", "pipeline: {owner: top, tags: [a], retry_policy: {max_retries: 9}}")
    project.write("sub/_defaults.yaml", "pipeline: {owner: sub}\nsource: {type: file, on_bad_row: quarantine}")
    text = """
        pipeline: {id: p, retry_policy: {retry_delay_seconds: 1}}
        sources: {one: {path: in.csv}}
        destination: {type: file, path: out}
    """
    (config,) = load_config(project.write("sub/p.yaml", text))
    pipeline, policy = config.pipeline, config.pipeline.retry_policy
    assert (pipeline.owner, pipeline.tags, policy.max_retries, policy.retry_delay_seconds) == ("sub", ["a"], 9, 1)
    assert config.sources["one"].on_bad_row == "quarantine"


def test_a_config_that_does_not_parse_keeps_the_alerts_and_schedule_of_its_defaults(project):
    project.write("_defaults.yaml", "pipeline: {owner: top, schedule: '@daily', notify: [{type: slack_webhook}]}")
    (entry,) = load_files([project.write("p.yaml", b"pipeline:\n  id: p\n  owner: me\n\ttags: x\n")])
    assert entry.faults
    assert entry.pipeline == {"id": "p", "owner": "me", "schedule": "@daily", "notify": [{"type": "slack_webhook"}]}


def test_for_each_and_the_environment_fill_variables(project, monkeypatch):
    monkeypatch.setenv("RETRIES", "7")
    text = """
        for_each: [{name: a, tags: [x, y]}, {name: 010, tags: []}]
        pipeline:
          id: load_${name}
          name: $${name} by ${WHO:-nobody}
          tags: ${tags}
          retry_policy: {max_retries: "${RETRIES}"}
        source: {type: file, path: "${name}.csv"}
        destination: {type: file, path: "out/${name}"}
    """
    first, second = (config.pipeline for config in load_config(project.write("p.yaml", text)))
    assert (first.id, first.tags, first.retry_policy.max_retries, second.id) == ("load_a", ["x", "y"], 7, "load_010")
    assert first.name == "${name} by nobody"


def test_only_files_with_our_top_level_keys_are_ours(project):
    project.write("other.yaml", "jobs:\n  source: x\n")
    project.write("other.json", '{"a": {"source": 1}, "b": "source"}')
    project.write("rows.json", '[{"source": 1}]')
    project.write("broken.json", '{"x": [1], "pipeline": {"id": "named",')
    project.write("wide.yaml", "pipeline: {id: w}".encode("utf-16"))
    assert [(entry.id, bool(entry.faults)) for entry in load_files(find_configs(project.folder))] == [
        ("named", True),
        ("wide", True),
    ]


def test_an_unforeseen_fault_stays_with_its_config(project):
    early = project.config("early", pipeline={"start_date": "0001-01-01T00:00+01:00", "end_date": "2026-01-01"})
    entries = load_files([early, project.config("tilde", source="~nobody_here/in.csv")])
    assert "cannot be loaded: OverflowError" in str(entries[0].faults[0])
    assert entries[1].config.source.dataset_id(project.folder) == f"file://{project.folder}/~nobody_here/in.csv"


def test_a_parameter_may_be_named_like_a_method_of_dict(project):
    project.write("in.csv", "id\n1\n")
    project.run(project.config(source="{{ params.items }}.csv", pipeline={"params": {"items": "in"}}))
    assert project.rows() == [(1,)]


def test_a_parameter_without_a_value_is_not_taken_for_empty(project):
    result = project.wia("run", project.config(pipeline={"params": {"region": "eu"}}), "--param", "region")
    assert (result.status, result.err) == (2, "`region` has no value\n  write it as `region=VALUE`\n")


def test_every_key_of_the_pipeline_section_is_described(project):
    keys = project.wia("schema", "json").json["$defs"]["Pipeline"]["properties"]
    assert [key for key, about in keys.items() if "description" not in about] == []


def test_the_json_schema_agrees_with_the_model(project):
    schema = project.wia("schema", "json").json
    config = json.loads(
        project.config(quality_checks=[{"check_id": "c", "check_type": "unique", "column": "a"}]).read_text()
    )
    jsonschema.validate(config, schema)
    config["source"]["pth"] = "x"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, schema)


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT


@given(
    st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)),
    st.sampled_from([None, 2, "\t"]),
)
def test_any_json_reads_as_json_reads_it(value, indent):
    assert parse(json.dumps({"key": value}, indent=indent), "p.json") == {"key": value}


@given(st.text("ab:-[]{},&*!|>'\"#\n \t<?", max_size=30))
def test_any_text_is_a_value_or_a_fault_with_a_place(text):
    try:
        parse(text, "p.yaml")
    except ConfigError as error:
        assert error.faults[0].line >= 1
