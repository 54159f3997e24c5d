"""A first load resumes, and shows only when whole, whatever else the job is set to do."""

import os
import signal
import sys
from itertools import count, product
from multiprocessing import get_context

import pytest
import sqlalchemy as sa
from importing import FileJob, Job, Mapping
from servers import version
from watching import Watch

from headrace.components.databases import SqlDatabase
from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql.loading import catch_up, first_load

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
