"""Change capture from a real server's log."""

import secrets
import threading

import pytest

from tests.support import servers
from tests.support.faults import sweep
from tests.support.project import day, sql_step

LARGE = secrets.token_hex(50_000)


class Mirror:
    def __init__(self, project, pg):
        self.project, self.pg = project, pg
        pg.sql("CREATE TABLE t (id int PRIMARY KEY, v text, body text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
        self.configure()

    def configure(self, destination=None, source=None, **sections):
        source = self.pg.end("t", extraction_mode="cdc") | (source or {})
        self.config = self.project.config(source=source, destination=destination or self.pg.end("copy"), **sections)

    def follows(self, *statements, columns="id, v, body"):
        for statement in statements:
            self.pg.sql(statement)
        record = self.project.run(self.config)
        source, copy = (self.pg.sql(f"SELECT {columns} FROM {table} ORDER BY id") for table in ("t", "copy"))
        assert copy == source
        return record

    @property
    def slots(self):
        query = "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE database = current_database()"
        return [position for (position,) in self.pg.sql(query)]


@pytest.fixture
def mirror(project, pg):
    return Mirror(project, pg)


def test_inserts_updates_deletes_key_changes_and_truncates(mirror):
    assert mirror.follows()["records_loaded"] == 2
    mirror.follows("INSERT INTO t VALUES (3, ''), (4, NULL), (5, 'ü\"\n')", "UPDATE t SET v = 'c' WHERE id = 1")
    mirror.follows("DELETE FROM t WHERE id = 2")
    mirror.follows("UPDATE t SET id = 2 WHERE id = 3", "UPDATE t SET id = 3 WHERE id = 4", "UPDATE t SET id = -id")
    mirror.follows("INSERT INTO t VALUES (6); TRUNCATE t; INSERT INTO t VALUES (7, 'after')")
    mirror.follows("TRUNCATE t")
    assert mirror.follows()["records_loaded"] == 0


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_large_value_that_the_log_omits_is_kept(mirror, identity):
    mirror.follows(f"ALTER TABLE t REPLICA IDENTITY {identity}", f"UPDATE t SET body = '{LARGE}' || id")
    mirror.follows("UPDATE t SET v = 'x'")
    mirror.follows("UPDATE t SET v = 'y'", "UPDATE t SET id = id + 10", "INSERT INTO t VALUES (1, 'reused')")
    mirror.follows("UPDATE t SET v = 'z'", "DELETE FROM t WHERE id = 11")


def test_changes_of_the_table_that_the_log_does_not_carry(mirror):
    mirror.follows()
    mirror.follows("UPDATE t SET v = 'x'", "ALTER TABLE t ADD n int", columns="id, v, n")
    assert (
        mirror.follows("ALTER TABLE t ADD m int", "UPDATE t SET m = 1 WHERE id = 1", columns="id, m")["records_loaded"]
        == 1
    )
    mirror.follows("ALTER TABLE t ADD flag bool DEFAULT true", columns="id, flag")
    mirror.follows("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED", columns="id, twice")
    mirror.follows(
        "INSERT INTO t VALUES (3)", "ALTER TABLE t DROP body", "INSERT INTO t VALUES (4)", columns="id, twice"
    )
    mirror.follows("ALTER TABLE t ALTER n TYPE bigint USING id::bigint << 40", columns="id, n")
    mirror.follows("ALTER TABLE t ALTER n TYPE bigint USING n + 1", "ANALYZE t", columns="id, n")
    assert mirror.follows("VACUUM FULL t", columns="id, n")["records_extracted"] == 0
    mirror.follows("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (9)", columns="id")
    mirror.follows("INSERT INTO t VALUES (10)", columns="id")


def test_a_partitioned_table(mirror):
    part = "CREATE TABLE {} PARTITION OF t FOR VALUES FROM ({}) TO ({})".format
    table = "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text, body text) PARTITION BY RANGE (id)"
    mirror.follows(table, part("low", 0, 10), part("high", 10, 20), "INSERT INTO t VALUES (1), (11)")
    mirror.follows("INSERT INTO t VALUES (2)", "UPDATE t SET id = 12 WHERE id = 1")
    mirror.follows("TRUNCATE high")


def test_writes_during_the_first_snapshot_are_neither_lost_nor_doubled(mirror, pg):
    mirror.configure(pg.end("history", mode="scd2"))
    done = threading.Event()

    def write():
        with pg.connect() as connection:
            for number in range(100_000):
                connection.execute(f"UPDATE t SET v = {number} WHERE id = 1")
                if done.wait(0.002):
                    return

    (writer := threading.Thread(target=write)).start()
    try:
        mirror.project.run(mirror.config)
    finally:
        done.set()
        writer.join()
    mirror.project.run(mirror.config)
    versions = [int(v) for (v,) in pg.sql("SELECT v FROM history WHERE id = 1 ORDER BY valid_from")]
    assert versions == [*range(versions[0], int(pg.sql("SELECT v FROM t WHERE id = 1")[0][0]) + 1)]


@pytest.mark.parametrize("in_delta", [False, True])
def test_history_closes_versions_on_delete_and_truncate(mirror, pg, project, in_delta):
    mirror.configure(({"path": "out", "format": "delta"} if in_delta else pg.end("history")) | {"mode": "scd2"})
    for change in ("", "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3); TRUNCATE t; INSERT INTO t VALUES (4)"):
        pg.sql(change)
        project.run(mirror.config)
    rows = project.rows("out") if in_delta else pg.sql("SELECT id, is_current FROM history")
    assert sorted((row[0], row[-1]) for row in rows) == [(1, False), (2, False), (3, False), (4, True)]


def test_an_update_that_a_step_filters_out_deletes_its_key(mirror, pg, project):
    step = sql_step("SELECT id, upper(v) AS v FROM source WHERE v <> 'draft'")
    mirror.configure({"path": "out", "format": "delta"}, transformations=[step])
    project.run(mirror.config)
    pg.sql("UPDATE t SET v = 'draft' WHERE id = 1; INSERT INTO t VALUES (3, 'c')")
    project.run(mirror.config)
    assert sorted(project.rows("out")) == [(2, "B"), (3, "C")]


def test_the_slot_follows_a_busy_database_but_never_a_failed_run(mirror, pg, project):
    mirror.follows()
    pg.sql("CREATE TABLE other AS SELECT generate_series(1, 9999)")
    [(busy,)] = pg.sql("SELECT pg_current_wal_lsn() - '0/0'")
    mirror.follows()
    assert (before := mirror.slots)[0] >= busy
    mirror.configure(validations=[{"field": "v", "rule": "not_null"}])
    pg.sql("INSERT INTO t VALUES (3, NULL)")
    project.fail(mirror.config)
    assert mirror.slots == before
    mirror.follows("UPDATE t SET v = 'mended' WHERE id = 3")


def test_a_reset_drops_the_slot_and_a_dry_run_makes_none(mirror, pg, project):
    assert project.run(mirror.config, "--dry-run")["records_extracted"] == 2
    assert mirror.slots == []
    mirror.follows()
    assert "cannot be read again" in project.fail(mirror.config, *day(1))
    assert project.wia("state", "reset", mirror.config).status == 0
    assert (mirror.slots, pg.sql("SELECT pubname FROM pg_publication")) == ([], [])
    mirror.follows("DELETE FROM t WHERE id = 1")


def test_a_slot_that_is_gone_is_never_passed_over(mirror, pg, project):
    mirror.follows()
    pg.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
    pg.sql("DELETE FROM t WHERE id = 1")
    assert "full refresh" in project.fail(mirror.config)
    project.run(mirror.config, "--full-refresh")
    mirror.follows("INSERT INTO t VALUES (5)")


def test_a_publication_of_the_owners_may_hold_other_tables(mirror, pg, project):
    mirror.configure(source={"publication": "All Tables"})
    assert "does not hold" in project.fail(mirror.config)
    mirror.follows("CREATE TABLE u (id int PRIMARY KEY)", 'CREATE PUBLICATION "All Tables" FOR TABLE t, u')
    mirror.follows("INSERT INTO u VALUES (1); DELETE FROM u; TRUNCATE u; INSERT INTO t VALUES (3)")


def test_a_table_without_a_key_is_refused_before_it_is_published(mirror, pg, project):
    pg.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    mirror.configure(pg.end("copy", merge_keys="id"))
    assert "primary key" in project.fail(mirror.config)
    pg.sql("UPDATE t SET v = 'still possible'")


def test_a_wrong_wal_level_says_what_to_change(project):
    with servers.postgres(wal_level="replica") as server:
        assert "ALTER SYSTEM SET wal_level = logical" in project.fail(Mirror(project, server).config)


def test_capture_survives_a_kill_at_every_step(mirror, pg, project):
    def next_batch(step):
        pg.sql(f"INSERT INTO t VALUES ({step + 2}); DELETE FROM t WHERE id = {step}")
        return [mirror.config]

    for step, retried in sweep(project, next_batch):
        if retried:
            assert sorted(pg.sql("SELECT id FROM copy")) == [(step + 1,), (step + 2,)]


def history(pg, columns):
    return pg.sql(f"SELECT {columns} FROM history WHERE id = 1 ORDER BY valid_from")


@pytest.mark.parametrize("later", ["UPDATE t SET body = 'new'", "DELETE FROM t", "UPDATE t SET id = -id", "TRUNCATE t"])
def test_history_never_takes_an_omitted_value_from_a_later_row(mirror, pg, project, later):
    pg.sql(f"UPDATE t SET body = '{LARGE}' WHERE id = 1")
    mirror.configure(pg.end("history", mode="scd2"))
    project.run(mirror.config)
    pg.sql("UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET v = 'c' WHERE id = 1")
    project.run(mirror.config)
    assert history(pg, "v, body") == [("a", LARGE), ("b", LARGE), ("c", LARGE)]
    pg.sql(f"UPDATE t SET v = 'd' WHERE id = 1; {later}")
    assert "REPLICA IDENTITY FULL" in project.fail(mirror.config)
    mirror.configure(pg.end("history", mode="scd2"), {"on_bad_row": "quarantine"})
    assert project.run(mirror.config)["records_failed"] == 1
    assert history(pg, "v, body")[3:] == ([("d", "new")] if "new" in later else [])
    assert "`body`" in str(project.quarantine(mirror.config))


def test_history_is_whole_under_a_full_replica_identity(mirror, pg, project):
    pg.sql(f"ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET body = '{LARGE}' WHERE id = 1")
    mirror.configure(pg.end("history", mode="scd2"))
    project.run(mirror.config)
    pg.sql("UPDATE t SET v = 'd'; UPDATE t SET body = 'new'")
    project.run(mirror.config)
    assert history(pg, "v, body") == [("a", LARGE), ("d", LARGE), ("d", "new")]


def test_history_has_generated_and_new_columns_as_they_were(mirror, pg, project):
    pg.sql("ALTER TABLE t ADD loud text GENERATED ALWAYS AS (upper(v) || id) STORED")
    mirror.configure(pg.end("history", mode="scd2"))
    project.run(mirror.config)
    pg.sql("UPDATE t SET v = 'b'; ALTER TABLE t ADD n int; UPDATE t SET v = 'c', n = 1; UPDATE t SET v = NULL")
    pg.sql("DELETE FROM t")
    project.run(mirror.config)
    assert history(pg, "v, loud, n") == [("a", "A1", None), ("b", "B1", None), ("c", "C1", 1), (None, None, 1)]


def test_history_needs_all_columns_published(mirror, pg, project):
    pg.sql("CREATE PUBLICATION narrow FOR TABLE t (id, v)")
    mirror.configure(pg.end("history", mode="scd2"), {"publication": "narrow"})
    assert "column list" in project.fail(mirror.config)
