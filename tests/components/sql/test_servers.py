"""Servers as other people have them: behind a pooler, with other settings, in other versions."""

from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from importing import Job
from servers import MariaDB, version

from headrace.components.databases import SqlDatabase
from headrace.components.databases.postgresql.transfer import FINITE_BINARY
from headrace.components.encodings.copy_text import COPY_TEXT
from headrace.components.readers.sql import SqlReader
from headrace.components.transforms.columns import Columns
from headrace.framework import Pull, RunContext
from headrace.framework.testing import ManualClock


def test_a_source_behind_a_pooler_gives_every_digit(between, pooled):
    job = between("postgresql", "sqlite")
    job.source.run(
        f"ALTER DATABASE {job.source.url.database} SET extra_float_digits = 0",
        "CREATE TABLE t (id int PRIMARY KEY, v float8)",
        "INSERT INTO t SELECT generate_series(1, 7), 0.1::float8 + 0.2::float8",
    )
    job.source, job.reader = pooled(job.source), {"page_rows": 1}
    job.run()
    assert job.target.run("SELECT DISTINCT v FROM t") == [(0.1 + 0.2,)]


@pytest.mark.parametrize("connections", [1, 2])
def test_a_target_behind_a_pooler_is_written_and_left_clean(between, pooled, connections):
    job = between("sqlite", "postgresql")
    job.target, job.writer = (
        pooled(job.target, connections),
        {"on_missing": "delete", "max_rejected": 1},
    )
    traces = """
        SELECT name FROM pg_settings WHERE source = 'session'
        UNION ALL SELECT relname::text FROM pg_class WHERE relpersistence = 't'
        UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'
    """
    before = job.target.run(traces)
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t VALUES (1, 1), (2, 2)"
    )
    assert job.run() == {"inserted": 2}
    job.source.run("INSERT INTO t VALUES (3, 3), (4, 'bad')", "DELETE FROM t WHERE id = 1")
    changes = {"inserted": 1, "deleted": 1, "unchanged": 1, "rejected": 1}
    assert job.run(dry_run=True) == job.run() == changes
    job.source.run("ALTER TABLE t ADD more int DEFAULT 5")
    assert job.run() == {"updated": 2, "rejected": 1}
    assert [job.target.run(traces) for _ in range(connections)] == [before] * connections


CITIES = [
    "CREATE TABLE city (id int PRIMARY KEY)",
    "CREATE TABLE capital (PRIMARY KEY (id)) INHERITS (city)",
    "CREATE TABLE federal (PRIMARY KEY (id)) INHERITS (capital)",
]


@pytest.fixture
def cities(between):
    job = between("postgresql", "postgresql")
    rows = ("city VALUES (1)", "capital VALUES (2)", "federal VALUES (3)")
    job.source.run(*CITIES, *(f"INSERT INTO {row}" for row in rows))
    return job


@pytest.mark.parametrize(
    "expected",
    [
        {"city": [1], "capital": [2], "federal": [3]},
        {"city": [1], "capital": [2, 3]},
        {"city": [1, 2], "federal": [3]},
        {"city": [1, 2, 3]},
    ],
)
def test_each_row_of_inheriting_tables_arrives_once(cities, expected):
    cities.reader = {"tables": list(expected)}
    assert cities.run() == {"inserted": 3}
    found = {name: cities.target.run(f"SELECT id FROM {name} ORDER BY id") for name in expected}
    assert found == {name: [(id,) for id in ids] for name, ids in expected.items()}


def test_a_target_that_inherits_alike_keeps_each_row_in_its_table(cities):
    cities.target.run(*CITIES)
    cities.writer = {"adopt": True, "on_missing": "delete"}
    assert cities.run() == {"inserted": 3}
    assert cities.run() == cities.verify() == {"unchanged": 3}


def test_a_published_table_without_a_key_can_be_changed(between):
    job = between("sqlite", "postgresql")
    job.target.run("CREATE PUBLICATION p FOR ALL TABLES")
    job.source.run(*(f"CREATE TABLE {name} AS SELECT 1 AS v, 2 AS pin" for name in "kl"))
    job.run()
    job.source.run("UPDATE k SET v = 2")
    job.transforms = [Columns("l", drop=["pin"])]
    assert job.run() == {"inserted": 1, "deleted": 1, "unchanged": 1}
    assert job.target.run("TABLE k UNION ALL TABLE l") == [(2, 2), (1, None)]


def test_an_infinite_interval_goes_as_text_to_a_server_before_17(between):
    job = between("postgresql", "postgresql")
    if version(job.source) < (17,):
        pytest.skip("needs PostgreSQL 17")
    job.source.run("CREATE TABLE t AS SELECT interval 'infinity' a, ARRAY[interval '1 day'] b, 1 c")
    with (run := RunContext()).resources:
        (table,) = SqlReader(job.source).request(run)
        for column, encoding in {"a": COPY_TEXT, "b": COPY_TEXT, "c": FINITE_BINARY}.items():
            pull = Pull((FINITE_BINARY, COPY_TEXT), columns=(column,))
            assert [page.encoding for page in table.pages(pull)] == [encoding]


@contextmanager
def server_wide(server, setting):
    server.execute(f"SET GLOBAL {setting}")
    try:
        yield
    finally:
        server.execute(f"SET GLOBAL {setting.split()[0]} = DEFAULT")


def changes_arrive(job):
    """Take two tables, one without a key, through each kind of change."""
    rows = ", ".join(f"({n}, 0)" for n in range(20))
    job.writer = {"on_missing": "delete"}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY, v int)", "CREATE TABLE k (id int, v int)")
    job.source.run(*(f"INSERT INTO {name} VALUES {rows}" for name in "tk"))
    assert job.run() == {"inserted": 40}
    job.source.run(*(f"UPDATE {name} SET v = 1, id = id * 100 WHERE id < 2" for name in "tk"))
    assert job.run() == {"inserted": 21, "updated": 1, "deleted": 21, "unchanged": 18}
    assert job.verify() == {"unchanged": 40}


@pytest.mark.parametrize(
    ("source", "target", "setting"),
    [
        ("mariadb", "sqlite", "sql_select_limit = 5"),
        ("sqlite", "mariadb", "sql_select_limit = 1"),
        ("sqlite", "mariadb", "sql_safe_updates = 1"),
        ("sqlite", "mariadb", "max_join_size = 5"),
        ("sqlite", "mariadb", "innodb_force_primary_key = ON"),
        ("sqlite", "mariadb", "sql_require_primary_key = ON"),
        ("sqlite", "mariadb", "sql_generate_invisible_primary_key = ON"),
    ],
)
def test_a_mysql_servers_own_settings_change_nothing(between, mariadb, source, target, setting):
    job = between(source, target)
    if not mariadb.execute(f"SHOW VARIABLES LIKE '{setting.split()[0]}'"):
        pytest.skip("this server has no such setting")
    with server_wide(mariadb, setting):
        job.target.close()
        job.source.close()
        changes_arrive(job)


def test_a_mysql_server_that_logs_statements_is_written(new_database):
    logging = "--log-bin=log", "--binlog-format=STATEMENT", "--loose-enforce-gtid-consistency=OFF"
    with MariaDB(*logging, "--loose-gtid-mode=OFF") as server:
        server.execute("CREATE USER etl@localhost")
        for login in "root", "etl":  # Only one of them may choose its own format.
            with server.database() as url:
                server.execute(f"GRANT ALL ON {url.rpartition('/')[2]}.* TO etl@localhost")
                changes_arrive(Job(new_database("sqlite"), SqlDatabase(url.replace("root", login))))


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_each_of_the_servers_keywords_can_be_a_name(between, engine):
    job = between("sqlite", engine)
    listed = "pg_get_keywords()" if engine == "postgresql" else "information_schema.keywords"
    words = {word.lower() for (word,) in job.target.run(f"SELECT word FROM {listed}")} - {"id"}
    columns = ", ".join(f'"{word}" int' for word in sorted(words))
    for name in "position", "library":
        job.source.run(
            f"CREATE TABLE {name} (id int PRIMARY KEY, {columns})",
            f"INSERT INTO {name} (id) VALUES (1)",
        )
    job.run()
    job.source.run('UPDATE position SET "select" = 1')
    assert job.run() == {"updated": 1, "unchanged": 1}


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_a_table_of_1000_columns_is_synced(between, kind):
    job = between("sqlite", kind)
    columns = ", ".join(f"c{n} int" for n in range(1100))
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})", "INSERT INTO t (id) VALUES (1)"
    )
    job.run()
    job.source.run("UPDATE t SET c1099 = 1")
    assert job.run(dry_run=True) == job.run() == {"updated": 1}


@pytest.mark.parametrize(
    "condition",
    [
        "day = '{date}'",
        "day = {date} -- it's {date:%Y}",
        "note <> 'it''s' AND day > {date-1} AND day < '{date+1}'",
        "id = {date:%Y%m%d}",
    ],
)
def test_a_query_is_given_the_runs_date(job, condition):
    job.clock = ManualClock(datetime(2027, 1, 4, tzinfo=UTC))
    job.source.run(
        "CREATE TABLE s (id int, day date, note text)",
        "INSERT INTO s VALUES (20270104, '2027-01-04', ''), (20270105, '2027-01-05', '')",
    )
    job.reader = {"tables": [{"name": "t", "query": f"SELECT id FROM s WHERE {condition}"}]}
    job.run()
    assert job.target.run("SELECT id FROM t") == [(20270104,)]
    job.clock.advance(days=1)
    assert "would lose 1 rows of earlier runs" in job.error()
    job.writer = {"on_missing": "keep"}
    assert job.run() == {"inserted": 1}
