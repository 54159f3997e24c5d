"""What a run asks for each table. With hundreds of small ones, that is all that it costs."""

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
@pytest.mark.parametrize(("engine", "most"), [("postgresql", 6), ("mariadb", 11)])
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


def test_a_domain_that_changes_between_two_tables_is_seen(new_database):
    database = new_database("postgresql")
    database.run("CREATE DOMAIN code AS varchar(3)", "CREATE TABLE t (c code)")
    with database.session(RunContext()) as session:
        (before,) = session.catalog.columns(Name(None, "t"))
        database.run("ALTER DOMAIN code SET NOT NULL")
        (after,) = session.catalog.columns(Name(None, "t"))
    assert (before.nullable, after.nullable, after.type.size) == (True, False, 3)
