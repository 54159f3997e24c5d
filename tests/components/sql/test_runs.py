"""Dry runs, verification, progress, and what goes wrong in mid-import."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
import sqlalchemy as sa
from importing import AfterFirstPage
from sqlalchemy import event

from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.framework import Cancelled, Delivery, HeadraceError, Pull, RunContext, Table
from headrace.framework.testing import ManualClock


def loaded(job):
    """A job that has run once, after which the source has changed in each way."""
    job.reader, job.clock = {"page_rows": 2}, ManualClock()
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(9), b int)",
        "INSERT INTO t VALUES (1, 'one', 1), (2, 'two', 2), (3, 'three', 3), (4, 'four', 4)",
    )
    job.run()
    job.source.run(
        "UPDATE t SET a = 'ONE' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "INSERT INTO t VALUES (5, 'five', NULL)",
    )
    return job


def contents(job):
    return job.target.run("SELECT * FROM t ORDER BY id")


def test_a_dry_run_shows_what_would_change_and_changes_nothing(route):
    before = contents(loaded(route))
    route.writer = {"on_missing": "delete"}
    route.source.run("ALTER TABLE t ADD c int")
    part = route.attempt(dry_run=True).parts["t"]
    assert (part.counts.inserted, part.counts.updated, part.counts.deleted) == (1, 1, 1)
    assert [(s.action, s.key["id"]) for s in part.samples] == [
        ("insert", "5"),
        ("update", "1"),
        ("delete", "2"),
    ]
    assert (part.samples[1].before, part.samples[1].after) == ({"a": "one"}, {"a": "ONE"})
    assert "add column c" in part.notes[0]
    assert contents(route) == before


def test_a_dry_run_of_a_first_load_creates_nothing(job):
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    assert job.run(dry_run=True) == {"inserted": 1}
    inspector = sa.inspect(job.target.engine)
    assert inspector.get_table_names() == []
    assert "headrace" not in inspector.get_schema_names()


def test_verify_counts_rows_that_the_job_would_keep(job):
    assert loaded(job).verify() == {"inserted": 1, "updated": 1, "deleted": 1, "unchanged": 2}


def test_percent_moves_with_the_rows(between):
    job, run, seen = between("sqlite", "sqlite"), RunContext(), []
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "WITH s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT 100) INSERT INTO t SELECT n FROM s",
    )
    with run.resources:
        (table,) = SqlReader(job.source, page_rows=10).request(run)
        watched = replace(
            table, source=lambda p: (seen.append(run.percent) or x for x in table.pages(p))
        )
        SqlWriter(job.target).request(Delivery([watched], run))
    assert seen == sorted(seen)
    assert seen[0] == 0
    assert 50 <= seen[-1] < 100


def cut_off(server, database):
    name = database.url.database
    if database.kind == "postgresql":
        sessions = f"SELECT pid FROM pg_stat_activity WHERE datname = '{name}'"
        kill = "SELECT pg_terminate_backend({})"
    else:
        sessions = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
        kill = "KILL {}"
    doomed = set(server.execute(sessions))
    for (session,) in doomed:
        with suppress(sa.exc.DBAPIError):  # It may have ended by itself.
            server.execute(kill.format(session))
    while doomed.intersection(server.execute(sessions)):
        time.sleep(0.01)


@pytest.mark.parametrize("end", ["source", "target"])
@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_dropped_connection_is_tried_again_but_not_forever(between, request, engine, end):
    job, server = loaded(between(engine, engine)), request.getfixturevalue(engine)
    dropping = AfterFirstPage(lambda: cut_off(server, getattr(job, end)), times=100)
    job.transforms = [dropping]
    assert job.error().startswith(f"Database {getattr(job, end).name}: ")
    assert dropping.times == 95
    dropping.times = 2
    assert job.run() == {"inserted": 1, "updated": 1, "unchanged": 2}


def test_a_deadlock_is_tried_again(between):
    job = loaded(between("sqlite", "postgresql"))
    job.target.run(
        "CREATE SEQUENCE tries",
        """CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN new; END $$""",
        "CREATE TRIGGER once BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION once()",
    )
    assert job.run() == {"inserted": 1, "updated": 1, "unchanged": 2}


def test_a_lock_wait_ends_the_table_and_leaves_it_as_it_was(job):
    before = contents(loaded(job))
    job.writer = {"lock_timeout": timedelta(seconds=0.1)}
    with job.target.engine.connect() as holder:
        holder.exec_driver_sql("UPDATE t SET b = 0 WHERE id = 1")
        assert "lock" in job.error().lower()
    assert contents(job) == before


@pytest.mark.parametrize("key", [["id"], []])
def test_readers_see_the_old_rows_until_the_commit(job, key):
    job.source.run("CREATE TABLE t (id int, a int)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    reader, seen = SqlReader(job.source, [{"name": "t", "key": key}]), []
    job.reader = {"tables": [{"name": "t", "key": key}]}
    job.run()
    job.source.run("UPDATE t SET a = 0")
    run = RunContext("Import", holds_lease=lambda: not seen.append(contents(job)))
    with run.resources:
        SqlWriter(job.target).request(Delivery(reader.request(run), run))
    assert seen == [[(1, 1), (2, 2)]]
    assert contents(job) == [(1, 0), (2, 0)]


@pytest.mark.parametrize("first", [False, True])
def test_a_run_that_has_lost_its_lease_commits_nothing(job, first):
    before = contents(loaded(job))
    if first:
        job.target.run("DROP TABLE t")
    answers = iter([True] * first + [False])
    run = RunContext("Import", holds_lease=lambda: next(answers))
    with pytest.raises(Cancelled), run.resources:
        SqlWriter(job.target).request(Delivery(SqlReader(job.source).request(run), run))
    assert job.tables() == [] if first else contents(job) == before


KILLED = """
import os, sys
import sqlalchemy as sa
from headrace.components.databases import SqlDatabase
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.framework import Delivery, RunContext
source, target = map(SqlDatabase, sys.argv[1:3])
run = RunContext("Import", holds_lease=lambda: next(fences, None) or os._exit(9))
fences = iter([True] * int(sys.argv[3]))
tables = SqlReader(source, [{"name": "t", "cursor": "id"}]).request(run)
SqlWriter(target).request(Delivery(tables, run))
os._exit(9)
"""


@pytest.mark.parametrize("fences", [1, 2], ids=["before the commit", "after it"])
def test_the_run_after_a_killed_one_ends_equal_to_the_source(job, fences):
    job.reader = {"tables": [{"name": "t", "cursor": "id"}]}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (9000)")
    urls = job.source.config_url, job.target.config_url
    assert subprocess.call([sys.executable, "-c", KILLED, *urls, str(fences)]) == 9
    job.run()
    assert job.verify() == {"unchanged": 2}


def test_an_empty_source_without_columns_writes_nothing_and_deletes_nothing(job):
    def write(records, **settings):
        run = RunContext()
        SqlWriter(job.target, **settings).request(Delivery([Table.of("t", records, ["id"])], run))
        return run.parts["t"]

    assert write([]).status == "Complete"
    assert job.tables() == []
    write([{"id": 1, "day": None}])
    assert "Refused to remove 1 of the 1 rows" in write([], on_missing="delete").error


def test_a_column_that_is_empty_today_keeps_its_type(job):
    def write(value):
        run = RunContext()
        table = Table.of("t", [{"id": 1, "n": value}], ["id"])
        SqlWriter(job.target).request(Delivery([table], run))
        return run.parts["t"].notes, job.target.run("SELECT n FROM t")[0][0]

    write(5)
    assert write(None) == ([], None)
    assert write("6") == ([], 6)
    assert write("six")[1] == "six"


@pytest.mark.parametrize("end", ["source", "target"])
def test_a_connection_dropped_over_the_catalog_is_tried_again(between, postgresql, end):
    job, dropped = loaded(between("postgresql", "postgresql")), []

    @event.listens_for(getattr(job, end).engine, "before_cursor_execute")
    def drop(connection, cursor, statement, *_):
        if "pg_constraint" in statement and not dropped:
            dropped.append(cut_off(postgresql, getattr(job, end)))

    assert job.run() == {"inserted": 1, "updated": 1, "unchanged": 2}
    assert dropped


def test_a_named_table_wins_over_a_pattern_and_is_named_once(between):
    job = between("sqlite", "sqlite")
    job.source.run("CREATE TABLE m (id int PRIMARY KEY, pin int)", "INSERT INTO m VALUES (1, 42)")
    query = {"name": "m", "query": "SELECT id FROM m", "key": ["id"]}
    job.reader = {"tables": [query, {"name": "m*", "cursor": "id"}]}
    job.run()
    assert job.target.run("SELECT * FROM m") == [(1,)]
    job.reader = {"tables": [query, "m"]}
    with pytest.raises(HeadraceError, match="names m twice"):
        job.run()


@pytest.mark.parametrize(("timeout", "ranged"), [("0", False), ("1h", True)])
def test_a_first_load_is_one_statement_unless_statements_are_limited(between, timeout, ranged):
    job = between("postgresql", "sqlite")
    job.source.run(
        f"ALTER DATABASE {job.source.url.database} SET statement_timeout = '{timeout}'",
        "CREATE TABLE t (id int PRIMARY KEY)",
        "INSERT INTO t VALUES (1)",
    )
    job.source.close()
    with (run := RunContext()).resources:
        (table,) = SqlReader(job.source).request(run)
        assert [bool(page.span) for page in table.pages(Pull(at_once=True))] == [ranged]
