"""The statements that a run spares: for each of many small tables, and over many rows."""

import re

import pytest
import sqlalchemy as sa

from headrace.components.databases.portable import Name
from headrace.framework import RunContext


@pytest.fixture
def sent():
    """The statements that pass through SQLAlchemy, which are all but the bulk transfers."""
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement.strip())

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield statements
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


def add_tables(job, *names):
    for name in names:
        job.source.run(
            f"CREATE TABLE {name} (id int PRIMARY KEY, v text)",
            f"INSERT INTO {name} VALUES (1, 'a'), (2, NULL)",
            f"ANALYZE {name}",
        )
    job.run()


@pytest.mark.parametrize("on_missing", ["keep", "delete"])
@pytest.mark.parametrize(("engine", "most"), [("postgresql", 5), ("mariadb", 10)])
def test_an_unchanged_table_takes_few_statements_and_no_write(
    between, sent, engine, most, on_missing
):
    job = between("postgresql", engine)
    job.writer["on_missing"] = on_missing

    def rerun(rows):
        sent.clear()
        assert job.run() == {"unchanged": rows}
        return list(sent)

    add_tables(job, "a")
    for_one = rerun(2)
    add_tables(job, "b", "c")
    for_three = rerun(6)

    assert len(for_three) - len(for_one) <= 2 * most
    (write,) = filter(re.compile("CREATE|DROP|INSERT|UPDATE|DELETE").match, for_three)
    assert "rejected_at" in write  # Rejected rows expire, once in a run.


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_layouts_come_at_once_as_they_do_singly(new_database, sent, engine):
    database, mark = new_database(engine), '"' if engine == "postgresql" else "`"
    database.run(
        "CREATE TABLE t (a int, gone int, b varchar(3), PRIMARY KEY (b, a))",
        "ALTER TABLE t DROP gone",
        f"CREATE TABLE {mark}T %{mark} (c decimal(4, 2) NOT NULL)",
        "CREATE VIEW v AS SELECT b FROM t",
    )
    names = [Name(None, table) for table in ("t", "T %", "v")]
    with database.session(RunContext()) as session:
        singly = [session.catalog.layout(name) for name in names]
        sent.clear()
        at_once = session.catalog.layouts([*names, Name(None, "absent")])
    assert len(sent) <= 3
    assert at_once == dict(zip(names, singly, strict=True))
    assert [[c.name for c in one.columns] for one in singly] == [["a", "b"], ["c"], ["b"]]
    assert [one.key for one in singly] == [("b", "a"), (), ()]


@pytest.fixture
def many(between):
    """A job whose table has 12,000 rows, of which all but each tenth are about to differ."""
    job = between("postgresql", "postgresql")
    job.writer["on_missing"] = "delete"
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int)",
        "INSERT INTO t SELECT n, n FROM generate_series(1, 12000) n",
    )
    job.run()
    job.source.run("UPDATE t SET v = v + 1 WHERE mod(id, 10) <> 0")
    return job


def test_many_updates_are_counted_as_they_are_made(many, sent):
    many.source.run("DELETE FROM t WHERE id = 7", "INSERT INTO t VALUES (0, 0), (12001, 0)")
    versions = "SELECT id, xmin::text FROM t WHERE mod(id, 10) = 0 AND id > 0 ORDER BY id"
    before = many.target.run(versions)

    assert many.run() == {"inserted": 2, "updated": 10_799, "deleted": 1, "unchanged": 1200}
    comparing = [one.split()[0] for one in sent if "record_image_ne" in one and "LIMIT" not in one]
    assert comparing == ["UPDATE"]
    assert many.target.run(versions) == before
    assert many.verify() == {"unchanged": 12_001}


def test_many_updates_still_hand_unique_values_over(many):
    many.source.run("UPDATE t SET v = 12001 - id")
    many.target.run("CREATE UNIQUE INDEX ON t (v)")
    assert many.run() == {"updated": 12_000}
    assert many.verify() == {"unchanged": 12_000}


def test_a_domain_that_changes_between_two_tables_is_seen(new_database):
    database = new_database("postgresql")
    database.run("CREATE DOMAIN code AS varchar(3)", "CREATE TABLE t (c code)")
    with database.session(RunContext()) as session:
        (before,) = session.catalog.columns(Name(None, "t"))
        database.run("ALTER DOMAIN code SET NOT NULL")
        (after,) = session.catalog.columns(Name(None, "t"))
    assert (before.nullable, after.nullable, after.type.size) == (True, False, 3)
