"""The destination contract for every database, and what only tables have."""

from itertools import count

import pytest

from tests.destinations import contract
from tests.support.project import day
from wia_airflow.databases.session import Session
from wia_airflow.errors import TransientError


class Target:
    atomic = True

    def __init__(self, database):
        self.database, self.destination = database, database.end("t")

    def rows(self, *columns):
        quoted = (f'"{name.upper() if self.database.dialect == "snowflake" else name}"' for name in columns)
        return self.database.sql(f"SELECT {', '.join(quoted)} FROM t")


@pytest.fixture
def target(db):
    return Target(db)


def cut_after(monkeypatch, step):
    """Lose the connection after the `step`th statement that changes something. Returns those that have run."""
    done, execute = [], Session.execute

    def cutting(session, sql):
        rows = execute(session, sql)
        if sql.split()[0] not in ("SELECT", "SHOW", "SET", "ROLLBACK"):
            done.append(sql)
            if len(done) == step:
                if session.endpoint.dialect == "snowflake":  # The stand-in keeps a closed session's transaction.
                    execute(session, "ROLLBACK")
                vars(session).pop("connection").close()
                raise TransientError("the connection is lost")
        return rows

    monkeypatch.setattr(Session, "execute", cutting)
    return done


class Faults(contract.Contract):
    @pytest.fixture(autouse=True)
    def _patching(self, monkeypatch):
        self.monkeypatch = monkeypatch

    def survives_kills(self, batch, expected, columns=("id", "v"), **destination):
        """To a database, a killed process is a lost connection, and that can be had after every single statement."""
        if self.target.database.dialect == "postgresql":
            super().survives_kills(batch, expected, columns, **destination)
            return
        self.load(batch(0), *day(1), **destination)
        for step in count(1):
            arguments = self.config(batch(step), **destination), *day(step + 1)
            before, after = (sorted(expected(n), key=repr) for n in (step - 1, step))
            with self.monkeypatch.context() as patch:
                done = cut_after(patch, step)
                self.project.wia("run", *arguments)
            if len(done) < step:
                assert step > 3
                return
            assert self.stored(*columns) in (before, after), done[-1]
            self.project.run(*arguments)
            assert self.stored(*columns) == after, done[-1]


class TestOverwrites(Faults, contract.Overwrites):
    pass


class TestAppends(Faults, contract.Appends):
    @pytest.mark.parametrize("db", ["pg", "mariadb", "sqlite"], indirect=True)  # fakesnow has no locks to queue for.
    def test_runs_side_by_side_each_land_once(self):
        super().test_runs_side_by_side_each_land_once()


class TestOverwritesPartitions(Faults, contract.OverwritesPartitions):
    pass


class TestMerges(Faults, contract.Merges):
    pass


class TestKeepsHistory(Faults, contract.KeepsHistory):
    pass


@pytest.mark.parametrize("dialect", ["pg", "mariadb", "sqlite"])
def test_an_overwrite_with_other_columns_survives_a_cut_after_every_statement(project, request, monkeypatch, dialect):
    db = request.getfixturevalue(dialect)
    for step in count(1):
        config = project.config(destination=db.end(f"t{step}"), pipeline={"version": "1.0.0"})
        project.write("in.csv", "id,v,gone\n1,1,1\n")
        project.run(config)
        config = project.config(destination=db.end(f"t{step}"), pipeline={"version": "2.0.0"})
        project.write("in.csv", "id,v\n2,text\n")
        with monkeypatch.context() as patch:
            done = cut_after(patch, step)
            project.wia("run", config)
        assert db.sql(f"SELECT id FROM t{step}") == [(2,)] or db.sql(f"SELECT id, v FROM t{step}") == [(1, 1)]
        project.run(config)
        assert db.sql(f"SELECT * FROM t{step}") == [(2, "text")]
        if len(done) < step:
            return


def test_an_overwrite_keeps_grants_indexes_views_and_narrower_types(project, pg):
    pg.sql("""
        CREATE TABLE t (id int PRIMARY KEY, v varchar(9), loaded timestamptz DEFAULT now());
        INSERT INTO t VALUES (1, 'old');
        CREATE INDEX by_v ON t (v); CREATE VIEW shown AS TABLE t; GRANT SELECT ON t TO pg_monitor""")
    config = project.config(destination=pg.end("t", adopt=True))
    for text in ("id,v\n2,new\n", "id,v,more\n3,newer,x\n"):
        project.write("in.csv", text)
        project.run(config)
    assert pg.sql("SELECT id, v, loaded IS NOT NULL FROM shown") == [(3, "newer", True)]
    assert pg.sql("SELECT has_table_privilege('pg_monitor', 't', 'SELECT'), to_regclass('by_v')") == [(True, "by_v")]
    project.write("in.csv", "id,v,more\n4,a,x\n4,b,x\n")
    assert "t_pkey" in project.fail(config)
    assert pg.sql("SELECT id FROM t") == [(3,)]


def test_a_full_refresh_keeps_the_columns_of_an_adopted_table(project, pg):
    pg.sql("CREATE TABLE t (serial_number serial, v numeric)")
    project.write("in.csv", "v\n1\n")
    config = project.config(destination=pg.end("t", mode="append", allow_history_loss=True))
    project.run(config)
    project.run(config, "--full-refresh")
    assert pg.sql("SELECT serial_number, v, pg_typeof(v)::text FROM t") == [(2, 1, "numeric")]


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_keys_get_their_type_after_an_empty_first_batch_and_may_widen(project, db, mode):
    config = project.config(destination=db.end("t", mode=mode, merge_keys="id"))
    for text in ("id,v\n", "id,v\n1,1\n", "id,v\n1,1\n2.5,2\n"):
        project.write("in.csv", text)
        project.run(config)
    assert sorted(db.sql("SELECT id, v FROM t")) == [(1, 1), (2.5, 2)]


def test_a_dropped_table_is_loaded_anew(project, db):
    db.sql("CREATE TABLE events (id int PRIMARY KEY);\nINSERT INTO events VALUES (1)")
    source = db.end("events", extraction_mode="incremental", incremental_key="id")
    project.run(config := project.config(source=source, destination=db.end("t")))
    db.sql("DROP TABLE t")
    project.run(config)
    assert db.sql("SELECT id FROM t") == [(1,)]


def test_pipelines_that_share_a_table_replace_only_their_own_rows(project, db):
    def load(name, text):
        project.write("in.csv", text)
        return project.config(name, destination=db.end("t", share={"shop": [name]}))

    for name, text in [("a", "shop,n\na,1\n"), ("b", "shop,n\nb,2\n"), ("a", "shop,n\na,3\n")]:
        project.run(load(name, text))
    assert "not this pipeline's `share`" in project.fail(load("a", "shop,n\nb,4\n"))
    assert "wrote" in project.fail(project.config("c", destination=db.end("t")))
    assert sorted(db.sql("SELECT shop, n FROM t")) == [("a", 3), ("b", 2)]


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("pg", "SELECT col_description('t'::regclass, 1)"),
        ("mariadb", "SELECT column_comment FROM information_schema.columns WHERE column_name = 'described'"),
    ],
)
def test_a_description_becomes_the_columns_comment(project, request, dialect, query):
    db = request.getfixturevalue(dialect)
    project.write("in.csv", "described\n1\n")
    for text in ("It's \\ first", "Second"):
        project.run(project.config(destination=db.end("t"), columns=[{"name": "described", "description": text}]))
        assert db.sql(query) == [(text,)]


def test_a_missing_schema_is_created_and_a_dry_run_creates_nothing(project, pg, sqlite):
    project.write("in.csv", "id\n1\n")
    project.run(project.config(destination=sqlite.end("t")), "--dry-run")
    assert not sqlite.path.exists()
    (destination := pg.end("t"))["connection"]["schema"] = "New One"
    project.run(project.config(destination=destination))
    assert pg.sql('SELECT id FROM "New One".t') == [(1,)]
