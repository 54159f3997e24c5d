"""Sources and targets that other people are using meanwhile."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa
from importing import AfterFirstPage


@pytest.mark.parametrize("on_missing", ["delete", "mark"])
@pytest.mark.parametrize(("old", "new"), [(999, 0), (1, 1000)])
def test_a_row_whose_key_changes_during_the_read_is_under_one_key(job, on_missing, old, new):
    if job.source.kind == "sqlite":
        job.source.run("PRAGMA journal_mode = WAL")
    rows = ", ".join(f"({n}, 0)" for n in (*range(1, 12), 999))
    job.source.run("CREATE TABLE t (id int PRIMARY KEY, v int)", f"INSERT INTO t VALUES {rows}")
    job.reader, job.writer = {"page_rows": 2}, {"on_missing": on_missing}
    job.run()
    job.transforms = [
        AfterFirstPage(lambda: job.source.run(f"UPDATE t SET id = {new} WHERE id = {old}"))
    ]
    # A SQLite target runs its queries on the source's file later, and then holds it.
    assert job.run().get("inserted", 0) <= (job.source.kind == "sqlite")
    present = "WHERE _deleted_at IS NULL" if on_missing == "mark" else ""
    found = [id for (id,) in job.target.run(f"SELECT id FROM t {present}")]
    assert (old in found) != (new in found)


def test_a_key_that_came_twice_by_chance_is_read_again(between):
    job, reads = between("sqlite", "sqlite"), []
    job.source.run("CREATE TABLE t (id int, v int)", "INSERT INTO t VALUES (1, 1)")
    job.reader = {"tables": [{"name": "t", "query": "SELECT * FROM t", "key": ["id"]}]}
    job.run()

    class Stuttering:
        def request(self, table):
            def source(pull):
                reads.append(pull)
                return list(table.pages(pull)) * (2 if len(reads) == 1 else 1)

            return replace(table, source=source)

    job.transforms = [Stuttering()]
    assert job.run() == {"unchanged": 1}


@pytest.mark.parametrize("mark", ["datetime", "timestamp"])
def test_mariadbs_defaults_and_triggers_keep_the_servers_zone(between, mark):
    job, local = between("postgresql", "mariadb"), datetime(1970, 1, 1, 20, 30)
    job.writer = {"adopt": True, "on_missing": "mark"}
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz)",
        "INSERT INTO t SELECT generate_series(1, 3), to_timestamp(1800000000)",
    )
    job.target.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamp NULL, changed datetime,"
        f" made datetime DEFAULT (from_unixtime(86400)), _deleted_at {mark} NULL)",
        "CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW"
        " SET new.changed = from_unixtime(86400)",
    )
    job.run()
    job.source.run("UPDATE t SET at = to_timestamp(1800003600)", "DELETE FROM t WHERE id = 1")
    assert job.run() == {"updated": 2, "deleted": 1}
    found = job.target.run("SELECT unix_timestamp(at), made, changed FROM t ORDER BY id")
    assert found == [(1800000000, local, local), *[(1800003600, local, local)] * 2]


@pytest.mark.parametrize(
    ("rule", "odd", "tries"),
    [
        ("CHECK (v % 10 > 0)", "10", 80),
        ("UNIQUE", "5", 80),
        (", UNIQUE (v)", "11", 80),
        (", FOREIGN KEY (v) REFERENCES p (v)", "10", 80),
        (", own int DEFAULT 10, CHECK (v <> own)", "10", 600),
    ],
)
def test_refused_rows_take_few_tries_and_leave_no_savepoint(from_sqlite, rule, odd, tries):
    job, depth = from_sqlite, [0]
    job.writer = {"adopt": True, "max_rejected": 60}
    job.target.run(
        "CREATE TABLE p (v int PRIMARY KEY)",
        f"INSERT INTO p VALUES (5){''.join(f', ({n}1)' for n in range(1, 600))}",
        f"CREATE TABLE t (id int PRIMARY KEY, v int {rule})",
        "INSERT INTO t (id, v) VALUES (0, 5)",
    )
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int)",
        "WITH s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT 600)"
        f" INSERT INTO t SELECT n, iif(n % 10, n * 10 + 1, {odd}) FROM s",
    )

    @sa.event.listens_for(job.target.engine, "before_cursor_execute")
    def count(connection, cursor, statement, *_):
        if step := statement.startswith("SAVEPOINT") - statement.startswith("RELEASE"):
            depth.append(depth[-1] + step)

    assert job.run() == {"inserted": 540, "rejected": 60}
    assert (max(depth), depth[-1]) == (1, 0)
    assert sum(depth) < tries
    assert sorted(int(reject.key["id"]) for reject in job.rejects()) == list(range(10, 601, 10))


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_new_column_waits_only_briefly_for_its_lock(between, engine):
    job, waits = between("sqlite", engine), []
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    job.run()
    job.source.run("ALTER TABLE t ADD v int")
    asked = "SHOW lock_timeout" if engine == "postgresql" else "SELECT @@lock_wait_timeout"

    @sa.event.listens_for(job.target.engine, "before_cursor_execute")
    def ask(connection, cursor, statement, *_):
        if statement.startswith(("ALTER TABLE", "DELETE")):
            cursor.execute(asked)
            waits.append(str(cursor.fetchone()[0]))

    job.run()
    brief, usual = ("5s", "1min") if engine == "postgresql" else ("5", "60")
    assert (waits.count(brief), waits[-1]) == (1, usual)


@pytest.mark.parametrize("on_missing", ["keep", "delete", "mark"])
@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_lock_on_an_unchanged_row_holds_nothing_up(between, engine, on_missing):
    job = between("sqlite", engine)
    job.reader = {"tables": [{"name": "t", "query": "SELECT * FROM t", "key": ["id"]}]}
    job.writer = {"on_missing": on_missing, "lock_timeout": timedelta(seconds=1)}
    job.source.run("CREATE TABLE t (id int, v int)", "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    job.run()
    job.source.run("UPDATE t SET v = 1 WHERE id = 1", "UPDATE t SET id = 4 WHERE id = 3")
    with job.target.engine.connect() as user:
        user.exec_driver_sql("SELECT * FROM t WHERE id = 2 FOR UPDATE")
        counts = job.run()
    assert counts.pop("deleted", 0) == (on_missing != "keep")
    assert counts == {"inserted": 1, "updated": 1, "unchanged": 1}
    assert job.target.run("SELECT v FROM t WHERE id = 1") == [(1,)]


def test_a_refused_run_changes_no_column(job):
    job.writer = {"on_missing": "delete"}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    job.run()
    job.source.run("ALTER TABLE t ADD v int", "DELETE FROM t")
    assert "Refused to remove" in job.error()
    assert job.target.run("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_table_stays_ours_when_its_new_columns_cannot_get_their_lock(between, engine):
    job = between("sqlite", engine)
    job.writer = {"lock_timeout": timedelta(seconds=1)}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    job.run()
    job.source.run("ALTER TABLE t ADD a int DEFAULT 1", "ALTER TABLE t ADD b int")
    with job.target.engine.connect() as reader:
        reader.exec_driver_sql("SELECT * FROM t")
        assert "lock" in job.error().lower()
    assert job.run() == {"updated": 1}
