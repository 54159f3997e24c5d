"""A first load resumes, and shows only when whole, whatever else the job is set to do."""

import os
import signal
import sys
from datetime import UTC, datetime
from itertools import count, product
from multiprocessing import get_context
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from importing import FileJob, Job, Mapping
from servers import version
from watching import Watch

from headrace.components.databases import SqlDatabase
from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql import turns
from headrace.components.writers.sql.loading import catch_up, first_load
from headrace.framework import HeadraceError
from headrace.framework.testing import ManualClock

ROWS = 300
ENGINES = "sqlite", "postgresql", "mariadb"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    monkeypatch.setattr(catch_up, "SMALL", 0)


class Only:
    """The other tables get a transform too, so that all runs have the same settings."""

    def __init__(self, name, transform):
        self.name, self.transform = name, transform

    def request(self, table):
        return (self.transform if table.name == self.name else Watch()).request(table)


def shop(job):
    rows = ", ".join(f"({n}, 'k{n % 2}', {n // 2 or 'NULL'}, '{n}')" for n in range(1, ROWS + 1))
    job.source.run(
        "CREATE TABLE kinds (code varchar(9) PRIMARY KEY, nr int)",
        "INSERT INTO kinds VALUES ('k0', 10), ('k1', 11)",
        "CREATE TABLE t (id bigint PRIMARY KEY, code varchar(9), boss bigint, v varchar(9))",
        f"INSERT INTO t VALUES {rows}",
    )
    job.reader |= {"page_rows": 100, "tables": ["kinds", "t"]}
    return job


def stop(job, at=200, table="t"):
    job.transforms = [Only(table, Watch(at))]
    assert job.attempt().parts[table].error == "Stopped."
    assert table not in job.tables()


def rows(database, table="t"):
    return database.run(f"SELECT count(*) FROM {table}")[0][0]


KIND = {"kind": {"table": "kinds", "on": {"code": "code"}, "value": "nr"}}
BOSS = {"boss_v": {"table": "t", "on": {"boss": "id"}, "value": "v"}}
FEED = {"lookups": KIND | BOSS, "owns": {"shop": "north"}, "history": True}


def test_atomic_goes_on_and_shows_all_tables_at_once(route):
    shop(route).writer = {"atomic": True, "on_missing": "delete"}
    stop(route)
    assert "kinds" not in route.tables()
    route.source.run("UPDATE t SET v = 'changed' WHERE id = 5", "DELETE FROM t WHERE id = 6")
    run = route.attempt()
    assert run.parts["t"].notes == ["went on from the 100 rows of an earlier try"]
    assert (run.counts.read, run.counts.inserted, run.parts["kinds"].notes) == (301, 301, [])
    assert sorted(route.tables()) == ["kinds", "t"]
    assert route.verify() == {"unchanged": 301}


def test_a_whole_load_waits_for_a_table_that_commits_with_it(from_postgresql):
    job = shop(from_postgresql)
    job.source.run("CREATE TABLE z (id int PRIMARY KEY)", "INSERT INTO z VALUES (1)")
    job.reader["tables"].append("z")
    job.writer["atomic"] = True
    stop(job, 0, "z")
    assert "t" not in job.tables()
    job.transforms = [Only("t", watch := Watch())]
    assert job.run() == {"inserted": ROWS + 3}
    assert watch.rows <= (100 if version(job.source) < (14,) else 0)
    assert sorted(job.tables()) == ["kinds", "t", "z"]


@pytest.mark.parametrize("cursor", [None, "boss"])
def test_what_changes_between_the_load_and_its_commit_comes_next_time(from_postgresql, cursor):
    job = shop(from_postgresql)
    job.source.run("CREATE TABLE z (id int PRIMARY KEY)", "INSERT INTO z VALUES (1)")
    job.reader |= {"tables": [{"name": "t", "cursor": cursor}, "z"], "changes": "tracked"}
    job.writer["atomic"] = True
    job.source.run("UPDATE t SET boss = id * 100000")
    edits = [f"UPDATE t SET boss = {id} * 40000000 WHERE id = {id}" for id in (7, 8)]
    job.transforms = [Only("z", Watch(0, lambda: job.source.run(*edits)))]
    job.run()
    job.transforms = [Only("t", watch := Watch())]
    assert job.run()["updated"] == 2
    assert watch.rows < 10 or (not cursor and version(job.source) < (14,))


def test_new_tables_that_commit_together_are_read_once(from_sqlite):
    job = shop(from_sqlite)
    job.source.run("UPDATE t SET v = 'bad' WHERE id = 299", "UPDATE t SET code = '' WHERE id = 298")
    job.source.run("CREATE TABLE z (id int PRIMARY KEY, n int)", "INSERT INTO z VALUES (1, 1)")
    job.reader["tables"] = ["z"]
    job.writer = {"atomic": True, "max_rejected": 2}
    job.run()
    job.source.run("ALTER TABLE z ADD more int")  # That has the transaction start again.
    job.source.run("CREATE TABLE a AS SELECT * FROM kinds")
    job.reader["tables"] = ["a", "kinds", "t", "z"]
    job.writer["tables"] = {"t": {"lookups": KIND}}
    job.transforms = [Only("t", Columns(types={"v": "integer"})), Only("a", watch := Watch())]
    assert job.run() == {"inserted": ROWS + 2, "rejected": 2, "unchanged": 1}
    assert (watch.rows, sorted(job.tables())) == (2, ["a", "kinds", "t", "z"])
    assert sorted(row.key["id"] for row in job.rejects()) == ["298", "299"]
    assert job.target.run("SELECT sum(kind) FROM t") == [(149 * 10 + 149 * 11,)]


def killed_at(step, job):
    """It ends before the commit, or after the DDL statement, that has this number."""
    steps = count()

    def deadly(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def after(connection, cursor, statement, *_):
        if statement.startswith(("CREATE TABLE", "RENAME", "DROP TABLE")):
            deadly()

    job.source, job.target = (SqlDatabase(one.config_url) for one in (job.source, job.target))
    sa.event.listen(job.target.engine, "commit", deadly)
    if job.target.url.get_backend_name() not in ("postgresql", "sqlite"):
        sa.event.listen(job.target.engine, "after_cursor_execute", after)
    job.run()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("engine", "atomic"), [*product(ENGINES, ["", "new"]), ("mariadb", "old")])
def test_a_kill_around_any_commit_costs_no_committed_row(between, engine, atomic):
    """Beside an old table, MySQL can only commit the rows of a new one that is there already."""
    job = shop(between("sqlite", engine))
    if atomic == "old":
        job.reader["tables"] = ["kinds"]
        job.run()
        job.reader["tables"] = ["kinds", "t"]
    job.reader["page_rows"] = 200
    job.writer = {"atomic": bool(atomic), "tables": {"t": FEED}}
    resumed = 0
    for step in count():
        (process := get_context("fork").Process(target=killed_at, args=(step, job))).start()
        process.join()
        kept = max((rows(job.target, n) for n in job.tables() if "_load_" in n), default=0)
        shown = rows(job.target) if "t" in job.tables() else None
        assert shown in (None, ROWS) or (atomic == "old" and not shown)
        assert atomic != "new" or ("kinds" in job.tables()) == bool(shown)
        run = job.attempt()
        assert not run.failed
        if kept >= 200 and not shown:
            assert run.parts["t"].notes == [f"went on from the {kept} rows of an earlier try"]
            resumed += 1
        assert sorted(job.tables()) == ["kinds", "t", "t_history"]
        assert job.target.run("SELECT count(*), count(boss_v) FROM t_history") == [(ROWS, ROWS - 1)]
        if process.exitcode != -signal.SIGKILL:
            break
        job.target.run("DROP TABLE t", "DROP TABLE t_history")
        job.target.run("SELECT 1" if atomic == "old" else "DROP TABLE kinds")
    assert (process.exitcode, resumed >= 2) == (0, True)
    assert job.verify() == {"unchanged": ROWS + 2}


@pytest.mark.parametrize(("where", "mode"), [("v <> ''", None), ("t.v <> ''", None), (0, "append")])
def test_mariadb_names_a_table_last(between, where, mode):
    job = shop(between("sqlite", "mariadb"))
    boss = {"boss_v": BOSS["boss_v"] | {"where": where}} if where else {}
    job.writer["tables"] = {"t": {"lookups": KIND | boss, "mode": mode}}
    if mode:
        job.reader["tables"][1] = {"name": "t", "key": []}
    assert job.run() == {"inserted": ROWS + 2}
    assert sorted(job.tables()) == ["kinds", "t"]
    assert job.verify() == {"unchanged": ROWS + 2}


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("as_text", [False, True])
def test_within_one_sqlite_file(new_database, journal, as_text):
    database = new_database("sqlite")
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"PRAGMA journal_mode = {journal}")
    job = shop(Job(database, database))
    job.reader |= {"tables": ["t"], "page_rows": 20}
    job.writer = {"tables": {"t": {"into": "copy"}}, "lock_timeout": "5s"}
    job.transforms = [Columns(types={"boss": "text"})] * as_text + [Watch(200)]
    assert job.error() == "Stopped."
    assert "copy" not in job.tables()
    job.source.run("UPDATE t SET v = 'changed' WHERE id = 5", "DELETE FROM t WHERE id = 6")
    assert "went on" in job.attempt().parts["t"].notes[0]
    assert sorted(job.tables()) == ["copy", "kinds", "t"]
    assert job.verify() == {"unchanged": ROWS - 1}


def test_a_snapshot_within_one_sqlite_file_names_the_mode_that_it_needs(new_database):
    database = new_database("sqlite")
    job = shop(Job(database, database))
    job.reader |= {"tables": ["t"], "snapshot": True}
    job.writer = {"tables": {"t": {"into": "copy"}}, "lock_timeout": "0.1s"}
    assert "journal_mode = WAL" in job.error()
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    assert job.run() == {"inserted": ROWS}


def test_within_one_sqlite_file_no_row_passes_a_function_twice(new_database):
    database, seen = new_database("sqlite"), []
    job = shop(Job(database, database))
    job.reader |= {"tables": ["t"], "page_rows": 20}
    job.writer = {"tables": {"t": {"into": "copy"}}, "lock_timeout": "5s"}
    job.transforms = [Mapping(lambda row: seen.append(row["id"]) or row)]
    assert job.run() == {"inserted": ROWS}
    assert seen == list(range(1, ROWS + 1))


@pytest.mark.parametrize("key", [[], ["id"]])
def test_a_drop_folder(database, tmp_path, key):
    (tmp_path / "in").mkdir()
    lines = "".join(f"{n},{'x' * 200}\n" for n in range(60_000))
    (tmp_path / "in" / "a.csv").write_text(f"id,v\n{lines}")
    job = FileJob(tmp_path / "in" / "*.csv", database)
    job.reader, job.writer = {"settle": "0s", "key": key}, {"tables": {"t": {"owns": {"at": 1}}}}
    job.transforms = [Only("t", Watch(40_000))]
    assert "Stopped" in job.error()
    assert "t" not in job.tables()
    assert "went on" in " ".join(job.attempt().parts["t"].notes)
    assert job.run() == {}
    assert rows(database) == 60_000
    assert not [name for name in job.tables() if "_load_" in name]


def test_the_hour_that_comes_twice(between):
    job = shop(between("sqlite", "sqlite"))
    job.clock = ManualClock(datetime(2026, 10, 25, 0, 30, tzinfo=UTC))
    job.clock.zone = ZoneInfo("Europe/Berlin")
    job.writer["atomic"] = True
    assert job.run() == {"inserted": ROWS + 2}


def test_a_table_that_a_user_makes_meanwhile_is_not_dropped(between):
    job = shop(between("sqlite", "mariadb"))
    job.source.run("CREATE TABLE z (id int PRIMARY KEY)", "INSERT INTO z VALUES (1)")
    job.reader["tables"] = ["kinds", "z"]
    job.writer = {"atomic": True, "adopt": True, "tables": {"kinds": {"owns": {"shop": "north"}}}}
    made = "CREATE TABLE kinds (shop varchar(9), code varchar(9), nr int, PRIMARY KEY (shop, code))"
    job.transforms = [Only("z", Watch(0, lambda: job.target.run(made)))]
    run = job.attempt()
    assert "kinds" in job.tables(), [part.error for part in run.failed]
    assert not run.failed


@pytest.mark.parametrize("mode", [None, "append"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_connection_lost_around_the_rename(between, monkeypatch, mode, when):
    job = shop(between("sqlite", "mariadb"))
    own = {"owns": {"shop": "north"}, "mode": mode}
    job.writer = {"atomic": True, "tables": {"t": own, "kinds": own}}
    if mode:
        job.reader["tables"] = [{"name": name, "key": []} for name in ("kinds", "t")]
    publish = turns.publish

    def cut(session, bookkeeping, hidden):
        monkeypatch.setattr(turns, "publish", publish)
        id = session.connection.exec_driver_sql("SELECT connection_id()").scalar()
        if when == "after":
            session.storage.rename({old: new for new, old in hidden.items()})
        job.target.run(f"KILL {id}")
        bookkeeping.disown(next(iter(hidden.values())))

    monkeypatch.setattr(turns, "publish", cut)
    run = job.attempt()
    assert sorted(job.tables()) == ["kinds", "t"], [part.error for part in run.failed]
    assert (run.failed, rows(job.target)) == ([], ROWS)


@pytest.mark.parametrize("old", [False, True])
def test_a_table_that_a_user_makes_after_a_failure_is_not_dropped(between, old):
    job = shop(between("sqlite", "mariadb"))
    if old:
        job.reader["tables"] = ["kinds"]
        job.run()
        job.reader["tables"] = ["kinds", "t"]
    job.source.run("UPDATE t SET code = 'late' WHERE id = 7")
    job.writer = {"atomic": True, "tables": {"t": {"lookups": KIND}}}
    assert "no row with code=late" in job.attempt().parts["t"].error
    assert "t" not in job.tables()
    job.source.run("INSERT INTO kinds VALUES ('late', 12)")
    job.target.run(
        "CREATE TABLE t (id bigint PRIMARY KEY, boss bigint, v varchar(9), kind bigint,"
        " code varchar(9), note varchar(9) DEFAULT 'mine', INDEX (boss))"
    )
    job.writer["adopt"] = True
    job.run()
    assert job.target.run("SELECT DISTINCT note FROM t") == [("mine",)]


def test_a_where_that_names_another_new_table(between):
    job = shop(between("sqlite", "mariadb"))
    job.source.run("CREATE TABLE allowed (nr int)", "INSERT INTO allowed VALUES (10), (11)")
    job.reader["tables"] = ["allowed", "kinds", "t"]
    kind = {"kind": KIND["kind"] | {"where": "nr IN (SELECT nr FROM allowed)"}}
    job.writer = {"atomic": True, "tables": {"t": {"lookups": kind}}}
    assert job.run() == {"inserted": ROWS + 4}


def test_a_digest_does_not_outlive_a_deleted_row(from_postgresql):
    job = shop(from_postgresql)
    job.reader |= {"tables": ["t"], "changes": "tracked", "page_rows": 20}
    job.source.run("CREATE TABLE dump AS SELECT * FROM t")
    stop(job, 100)
    job.source.run("DELETE FROM t WHERE id = 5")
    stop(job, 100)
    job.source.run("TRUNCATE t", "INSERT INTO t SELECT * FROM dump")
    job.transforms = [Watch()]
    assert job.run() == {"inserted": ROWS}
    assert job.verify() == {"unchanged": ROWS}


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("engine", ["sqlite", "mariadb"])
def test_a_lookup_in_a_view_over_a_new_table(between, engine, atomic):
    job = between("sqlite", engine)
    shop(job).writer = {"atomic": atomic}
    job.run()
    job.target.run("CREATE VIEW good AS SELECT * FROM kinds")
    job.target.run("DROP TABLE kinds", "DROP TABLE t")
    job.writer["tables"] = {"t": {"lookups": {"kind": KIND["kind"] | {"table": "good"}}}}
    assert job.run() == {"inserted": ROWS + 2}


def stopped_in(monkeypatch, method):
    def stop(*_):
        raise HeadraceError("Stopped.")

    monkeypatch.setattr(f"headrace.components.writers.sql.applying.diff.TableDiff.{method}", stop)


def test_a_stop_while_catching_up_costs_no_row(job, monkeypatch):
    shop(job).reader |= {"tables": ["t"], "page_rows": 20}
    job.writer["tables"] = {"t": {"key": ["v"]}}
    stop(job, 200)
    job.source.run("DELETE FROM t WHERE id IN (5, 6)", "INSERT INTO t VALUES (0, 'k0', 1, '0')")
    job.transforms = [Watch()]
    with monkeypatch.context() as patch:
        stopped_in(patch, "insert")
        assert job.error() == "Stopped."
    assert job.attempt().parts["t"].notes == ["went on from the 180 rows of an earlier try"]


def test_a_stop_while_catching_up_leaves_no_row_beside_an_old_digest(from_mariadb, monkeypatch):
    job = from_mariadb
    listed = ", ".join(f"('k{n:03}', 'a')" for n in range(ROWS))
    job.source.run(
        "CREATE TABLE t (id varchar(9) PRIMARY KEY, v text)", f"INSERT INTO t VALUES {listed}"
    )
    job.reader["page_rows"] = 20
    stop(job, 200)
    job.source.run("UPDATE t SET v = 'for a while' WHERE id = 'k005'")
    job.transforms = [Watch()]
    with monkeypatch.context() as patch:
        stopped_in(patch, "remove")
        assert job.error() == "Stopped."
    job.source.run("UPDATE t SET v = 'a'")
    job.run()
    assert job.verify() == {"unchanged": ROWS}
