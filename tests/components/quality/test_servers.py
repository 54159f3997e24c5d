"""Repairs and undo on servers as other people have set them up."""

from datetime import timedelta
from functools import partial

import pytest
from servers import MYSQL_BIN, MariaDB

from headrace.components.quality import (
    Directories,
    Duplicates,
    Fill,
    Lookup,
    Mappings,
    Orphans,
    Purge,
    Rollup,
)
from headrace.framework import Cancelled


def every_repair(erp):
    """Each task does a round trip. Some names are reserved in new servers."""
    people = [f"({n}, NULL, 'm{n // 2}')" for n in range(12)]
    erp.table('"library" (id INT PRIMARY KEY, "position" INT, mail VARCHAR(9))', *people)
    refers = 'FOREIGN KEY (owner) REFERENCES "library" (id) ON DELETE CASCADE'
    visits = [f"({n}, {n}, '2020-01-0{1 + n % 2}')" for n in range(12)]
    erp.table(f"visits (id INT PRIMARY KEY, owner INT, at {erp.time}, {refers})", *visits)
    erp.table("links (id INT PRIMARY KEY, note VARCHAR(9) DEFAULT '-')", "(98, '')", "(99, '')")
    erp.table("days (at DATE PRIMARY KEY, n INT)")
    small = {"batch_size": 3, "max_share": 1}
    lookup = Lookup(table="visits", on={"id": "owner"}, value="id")
    age = {"column": "at", "older_than": "1d"}
    tasks = [
        (12, Fill(table="library", column="position", lookup=lookup, **small)),
        (4, Purge(table="library", where="id < 4", archive="old", cascade=True, **small)),
        (4, Duplicates(table="library", columns=["mail"], **small)),
        (2, Orphans(table="links", columns=["id"], parent="visits", action="delete", **small)),
        (8, Mappings(table="links", query="SELECT id FROM visits", **small)),
        (8, Rollup(table="visits", into="days", aggregates={"n": "count(*)"}, **age)),
    ]
    erp.repair(tasks[1][1])  # Creates the archive, which an undo only empties.
    erp.undo()
    for found, task in tasks:
        assert erp.round_trip(task).found == found
    assert erp.rows("days", "n") == [(4,), (4,)]

    erp.clock.time += timedelta(days=8)
    erp.controller().request(erp.context())
    assert {len(erp.rows(table)) for table in erp.tables()[1]} == {0}


def worklists(erp):
    return [table for table in erp.tables()[1] if "work_" in table]


@pytest.mark.parametrize("connections", [1, 3])
def test_nothing_stays_on_a_pooled_connection(erp_on, pooled, connections, tmp_path):
    erp = erp_on("postgresql")
    erp.database = pooled(erp.database, connections)
    state = """
        SELECT current_setting('row_security'), current_setting('lock_timeout'),
               (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
               (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND objid > 0)
    """
    every_repair(erp)
    folders = Directories(table="library", column="mail", root=tmp_path, action="create")
    assert erp.repair(folders).counts.inserted == erp.undo().counts.deleted == 4
    assert [erp.database.run(state) for _ in range(3)] == [[("on", "0", 0, 0)]] * 3
    assert worklists(erp) == []


def test_a_policy_is_noticed_in_a_later_batch_too(erp_on, after_batch):
    erp = erp_on("postgresql")
    erp.table("a (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.table("b (id INT PRIMARY KEY, a INT)", "(1, 8)", "(2, 9)")
    name = erp.database.url.database
    erp.sql(
        "CREATE ROLE tenant LOGIN",
        "GRANT ALL ON a, b TO tenant",
        f"GRANT CREATE ON DATABASE {name} TO tenant",
        "CREATE POLICY few ON a USING (id < 3)",
    )
    erp.log_in("tenant")
    after_batch(
        lambda _: erp.sql("INSERT INTO a VALUES (9)", "ALTER TABLE a ENABLE ROW LEVEL SECURITY")
    )
    task = Orphans(table="b", columns=["a"], parent="a", action="delete", batch_size=1, max_share=1)
    assert "row-level security" in erp.attempt(task).error
    assert erp.ids("b") == [2]


def test_a_worklist_goes_however_its_task_ends(erp_on, after_batch):
    erp = erp_on("postgresql")
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, NULL)", "(2, NULL)")
    erp.sql("CREATE SCHEMA headrace")
    erp.table("headrace.work_1600000000_headrace_0123abcd_0 (n INT)")  # Of a killed process.
    erp.repair(Purge(table="t", where="id = 0"))
    erp.refused(Purge(table="t", where="id > 0"))
    after_batch(lambda _: erp.last.cancel())
    with pytest.raises(Cancelled):
        erp.attempt(Fill(table="t", column="v", value=1, batch_size=1))
    assert (worklists(erp), erp.rows("t")) == ([], [(1, 1), (2, None)])


def test_a_publication_for_all_tables(erp_on):
    erp = erp_on("postgresql")
    erp.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    every_repair(erp)


@pytest.mark.parametrize(
    "settings",
    [
        "sql_safe_updates = 1, GLOBAL sql_select_limit = 1",
        "sql_require_primary_key = 1" if MYSQL_BIN else "innodb_force_primary_key = 1",
    ],
)
def test_a_mysql_server_with_safety_settings(erp_on, mariadb, settings):
    erp = erp_on("mariadb")
    erp.sql = partial(erp.database.run, "SET sql_select_limit = 999")
    mariadb.execute(f"SET GLOBAL {settings}")
    try:
        erp.database.close()
        every_repair(erp)
    finally:
        mariadb.execute(f"SET GLOBAL {settings.replace('= 1', '= DEFAULT')}")


class TestStatementLog:
    @pytest.fixture
    def mariadb(self):
        # With global transaction ids on top, MySQL refuses temporary tables, and says why.
        no_ids = "--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"
        with MariaDB(
            "--log-bin=log", "--server-id=1", "--binlog-format=STATEMENT", *no_ids
        ) as server:
            yield server

    def test_repairs_work(self, erp_on):
        erp = erp_on("mariadb")
        repeatable = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        erp.sql = partial(erp.database.run, repeatable)
        assert erp.sql("SELECT @@log_bin, @@binlog_format") == [(1, "STATEMENT")]
        every_repair(erp)


@pytest.mark.skipif(not MYSQL_BIN, reason="only MySQL generates invisible keys")
def test_an_invisible_primary_key_is_restored(erp_on, mariadb):
    erp = erp_on("mariadb")
    if not erp.sql("SHOW VARIABLES LIKE 'sql_generate_invisible_primary_key'"):
        pytest.skip("needs MySQL 8.0.30")
    mariadb.execute("SET GLOBAL sql_generate_invisible_primary_key = 1")
    try:
        erp.database.close()
        erp.table("t (v INT)", "(5)", "(5)", "(6)", "(7)")
        assert erp.repair(Purge(table="t", where="v = 5", archive="gone")).counts.deleted == 2
        erp.undo()
        assert erp.rows("t", "my_row_id, v") == [(1, 5), (2, 5), (3, 6), (4, 7)]
        erp.sql("DROP TABLE t, gone")
        every_repair(erp)
    finally:
        mariadb.execute("SET GLOBAL sql_generate_invisible_primary_key = 0")


def test_a_trigger_needs_consent_even_if_the_login_may_not_manage_it(erp_on):
    erp = erp_on("mariadb")
    erp.table("a (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.table("b (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.sql(
        "CREATE TRIGGER fired AFTER DELETE ON a FOR EACH ROW DELETE FROM b",
        "CREATE USER plain@localhost",
        "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, CREATE TEMPORARY TABLES, DROP, INDEX"
        " ON * TO plain@localhost",
    )
    erp.log_in("plain")
    assert "trigger" in erp.refused(Purge(table="a", where="id = 1"))
    erp.sql("GRANT TRIGGER ON b TO plain@localhost")
    assert erp.repair(Purge(table="b", where="id = 1")).counts.deleted == 1


def test_a_key_that_is_not_enforced_neither_cascades_nor_holds_rows_back(erp_on):
    erp = erp_on("postgresql")
    if int(erp.sql("SHOW server_version_num")[0][0]) < 180000:
        pytest.skip("needs PostgreSQL 18")
    erp.table("a (id INT PRIMARY KEY, v INT)", "(1, 1)", "(2, 2)", "(3, 2)")
    refers = "REFERENCES a ON DELETE CASCADE NOT ENFORCED"
    erp.table(f"b (id INT PRIMARY KEY, a INT {refers})", "(1, 1)", "(2, 2)", "(3, 3)")
    assert erp.round_trip(Purge(table="a", where="id = 1")).counts.deleted == 1
    assert erp.round_trip(Orphans(table="b", columns=["a"], parent="a", action="delete")).found == 1
    erp.round_trip(Duplicates(table="a", columns=["v"]))
    assert erp.rows("b") == [(2, 2), (3, 2)]
