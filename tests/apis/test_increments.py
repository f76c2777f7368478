import json
import re
from datetime import datetime, timedelta
from secrets import token_hex

import pytest

from tests.support.faults import sweep
from tests.support.project import day, sql_step


class Shop:
    """Answers with the records from `since` on, two a page."""

    def __init__(self, project, api):
        self.project, self.api, self.records = project, api, []

    def add(self, id, at="2026-01-10T10:00:00Z", **more):
        self.records.append({"id": id, "updatedAt": at, **more})

    def __call__(self, request):
        def key(value):
            return datetime.fromisoformat(value) if "-" in str(value) else float(value)

        since, at = request.query.get("since"), int(request.query["offset"])
        found = [r for r in self.records if not (since and r["updatedAt"]) or key(r["updatedAt"]) >= key(since)]
        return found[at : at + 2]

    def config(self, sections=None, **source):
        keys = {"extraction_mode": "incremental", "incremental_key": "updatedAt", "pagination": {"type": "offset"}}
        keys |= {"params": {"since": "{{ watermark }}"}, **source}
        return self.api(self, sections={"destination": {"path": "out", "format": "delta"}} | (sections or {}), **keys)

    def run(self, *arguments, **source):
        self.project.run(self.config(**source), *arguments)
        return sorted(self.project.table("out")["id"].to_pylist())


@pytest.fixture
def shop(project, api):
    return Shop(project, api)


def test_ties_late_records_and_null_keys_are_loaded_once(shop, server):
    shop.add(1), shop.add(2), shop.add(3, None)
    assert shop.run() == [1, 2, 3]
    assert "since" not in server.requests[0].query
    shop.add(4, extra={"new": 1.5}), shop.add(5, "2026-01-10T09:30:00Z"), shop.add(1)
    assert shop.run() == shop.run() == [1, 1, 2, 3, 4, 5]
    assert server.requests[-1].query["since"] == "2026-01-10T09:00:00Z"


@pytest.mark.parametrize(
    "keys",
    [
        ("2026-01-10T10:00:00.123456+05:30", "2026-01-10T10:00:00.123457+05:30"),
        ("2026-01-10 10:00:00", "2026-01-11 10:00:00"),
        ("2026-01-10", "2026-01-12"),
        (2**53 + 1, 2**53 + 9),
        (1.5, 2.25),
    ],
)
@pytest.mark.parametrize("lookback", [{}, {"lookback": 0}])
def test_any_kind_of_key_continues_exactly(shop, keys, lookback):
    for number, key in enumerate([keys[0], keys[0], keys[1], keys[1]]):
        shop.add(number, key)
        assert shop.run(sections={"pipeline": {"timezone": "Asia/Tokyo"}}, **lookback) == list(range(number + 1))


def test_the_first_run_starts_at_the_watermark_even_if_the_api_ignores_it(shop):
    shop.add(1, "2026-01-01T00:00:00Z"), shop.add(2)
    assert shop.run(watermark="2026-01-05T00:00:00Z", params={}) == [2]


def test_a_record_from_the_future_does_not_hide_later_ones(shop):
    shop.add(1), shop.add(2, "2999-01-01T00:00:00Z")
    shop.run()
    shop.add(3, "2026-02-01T00:00:00Z")
    assert shop.run() == shop.run() == [1, 2, 3]


def test_a_longer_lookback_loads_nothing_again(shop):
    shop.add(1, "2026-01-09T00:00:00Z"), shop.add(2)
    shop.run()
    shop.add(3)
    assert shop.run(lookback=10**6) == shop.run(lookback=10**6) == [1, 2, 3]


def test_a_primary_key_merges_and_overlooks_values_that_always_change(shop, project):
    merge = {"destination": {"path": "out", "format": "delta", "mode": "merge"}}
    shop.add(1, status="new", link="a")
    shop.run(sections=merge, primary_key="id")
    shop.records[0]["link"] = "b"
    shop.run(sections=merge, primary_key="id")
    assert project.table("out")["link"].to_pylist() == ["a"]
    shop.records[0] |= {"status": "paid", "updatedAt": "2026-01-11T00:00:00Z"}
    shop.run(sections=merge, primary_key="id")
    assert project.table("out")["status"].to_pylist() == ["paid"]


def test_a_rejected_record_is_quarantined_once(shop, project):
    keys = {"columns": {"id": "long"}, "on_bad_row": "quarantine"}
    shop.add(1), shop.add("x")
    shop.run(**keys)
    shop.add(2)
    assert shop.run(**keys) == [1, 2]
    assert len(project.quarantine(shop.config(**keys))) == 1


def test_steps_see_a_column_that_this_batch_lacks(shop, project):
    steps = {"transformations": [sql_step("SELECT id, upper(note) AS note FROM source")]}
    shop.add(1, "2026-01-01T00:00:00Z", note="a"), shop.add(2)
    shop.run(sections=steps)
    shop.add(3)
    assert shop.run(sections=steps) == [1, 2, 3]
    shop.records.clear()
    assert shop.run(sections=steps) == [1, 2, 3]


def test_a_backfill_replaces_its_range_and_leaves_progress_alone(shop, project):
    shop.add(1, "2026-01-02T08:00:00Z"), shop.add(2)
    assert "once there is progress" in project.fail(shop.config(), *day(2))
    shop.run()
    shop.add(3, "2026-01-02T09:00:00Z"), shop.add(4)
    assert shop.run(*day(2)) == shop.run(*day(10)) == [1, 2, 3]
    assert shop.run() == [1, 2, 3, 4]


def test_digests_of_protected_records_depend_on_the_key_and_survive_its_rotation(shop, project, monkeypatch):
    def run(pipeline_id, *secrets):
        sections = {
            "pipeline": {"id": pipeline_id, "protection_secret": secrets},
            "columns": [{"name": "email", "classification": "pii"}],
            "destination": {"path": pipeline_id, "format": "delta"},
        }
        project.run(shop.config(sections))
        stored = "".join(
            file.read_text(errors="replace") for file in (project / pipeline_id).rglob("*") if file.is_file()
        )
        return set(re.findall(r'"digests": "(.+?)"', stored))

    for name in ("OLD", "NEW"):
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps({"conn_type": "generic", "password": token_hex(32)}))
    shop.add(1, email="a@example.com")
    first, second = run("a", "old"), run("b", "new")
    assert len(first) == len(second) == 1
    assert first != second
    shop.add(2, email="b@example.com")
    run("a", "new", "old"), run("a", "old", "new")
    assert sorted(project.table("a")["id"].to_pylist()) == [1, 2]


def test_a_key_that_is_text_is_refused(shop, project):
    shop.add(1, "10/01/2026")
    assert "neither a time nor a number" in project.fail(shop.config())


def test_each_record_arrives_once_whenever_the_run_is_killed(shop, project):
    def next_batch(step):
        for half in (0, 1):  # The first is a tie with the last of the batch before.
            shop.add(len(shop.records), (datetime(2026, 1, 1) + timedelta(minutes=20 * (step + half))).isoformat())
        return [shop.config(sections={"destination": "out"})]

    for step, retried in sweep(project, next_batch):
        if retried:
            assert sorted(row[0] for row in project.rows("out")) == list(range(2 * step))


@pytest.mark.parametrize("identity", [{}, {"primary_key": "id"}])
def test_a_record_that_fits_once_its_type_is_mended_comes_only_by_replay(shop, project, identity):
    shop.add(1, n=1), shop.add(2, n=2.5)
    shop.run(columns={"n": "long"}, on_bad_row="quarantine", **identity)
    mended = {"columns": {"n": "double"}, "on_bad_row": "quarantine", **identity}
    shop.run(**mended)
    assert project.wia("quarantine", "replay", shop.config(**mended)).status == 0
    assert shop.run(**mended) == [1, 2]


def test_a_tie_is_not_lost_behind_a_filter_that_leaves_out_its_bound(project, api):
    records = [{"id": 1, "created": 100}]
    config = api(
        lambda request: [each for each in records if each["created"] > int(request.query.get("after", 0))],
        extraction_mode="incremental",
        incremental_key="created",
        params={"after": "{{ watermark }}"},
    )
    project.run(config)
    records.append({"id": 2, "created": 100})
    project.run(config)
    assert project.rows() == [(1, 100), (2, 100)]
