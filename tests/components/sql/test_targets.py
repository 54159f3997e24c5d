"""Tables that are there already, changing sources, and rows that go missing."""

from datetime import UTC, datetime, timedelta

import pytest

from headrace.components.databases import SqlDatabase
from headrace.framework.testing import ManualClock

FAMILY = [
    "CREATE TABLE z_parent (id int PRIMARY KEY, v int)",
    "CREATE TABLE a_child (id int PRIMARY KEY, parent int,"
    " FOREIGN KEY (parent) REFERENCES z_parent (id) {})",
]


def simple(job, **writer):
    job.writer = writer
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL)",
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
    )
    return job


def test_a_table_of_anothers_is_written_only_if_adopted(job):
    simple(job).target.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t VALUES (1, 0)"
    )
    assert "set adopt = true" in job.error()
    assert job.target.run("SELECT * FROM t") == [(1, 0)]
    job.writer = {"adopt": True}
    assert job.run() == {"inserted": 3, "updated": 1}


def test_a_table_put_in_place_of_ours_is_not_ours(job):
    simple(job).run()
    job.target.run("DROP TABLE t", "CREATE TABLE t (id int PRIMARY KEY, theirs int)")
    assert "set adopt = true" in job.error()


def test_an_adopted_table_is_never_replaced_for_want_of_a_key(job):
    job.writer = {"adopt": True}
    job.source.run("CREATE TABLE t (v int)")
    job.target.run("CREATE TABLE t (v int)", "INSERT INTO t VALUES (1)")
    assert "Give it key = [...]" in job.error()


def test_an_upsert_spares_children_and_extra_columns_and_fires_no_needless_trigger(job):
    trigger = {
        "sqlite": [
            "CREATE TRIGGER seen AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (new.id); END"
        ],
        "mariadb": [
            "CREATE TRIGGER seen AFTER UPDATE ON t FOR EACH ROW INSERT INTO log VALUES (new.id)"
        ],
        "postgresql": [
            "CREATE FUNCTION seen() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN INSERT INTO log VALUES (new.id); RETURN new; END'",
            "CREATE TRIGGER seen AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION seen()",
        ],
    }
    simple(job, adopt=True).target.run(
        "CREATE TABLE t (extra int DEFAULT 7, id int PRIMARY KEY, v int)",
        "CREATE TABLE notes (t int, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)",
        "CREATE TABLE log (id int)",
        "INSERT INTO t VALUES (10, 1, 1), (20, 2, 0)",
        "INSERT INTO notes VALUES (1), (2)",
        *trigger[job.target.kind],
    )
    assert job.run() == {"inserted": 2, "updated": 1, "unchanged": 1}
    assert job.target.run("SELECT extra FROM t ORDER BY id") == [(10,), (20,), (7,), (7,)]
    assert job.target.run("SELECT count(*) FROM notes") == [(2,)]
    assert job.target.run("SELECT id FROM log") == [(2,)]


def test_columns_match_in_any_case_and_computed_ones_are_left_alone(job):
    job.writer = {"adopt": True}
    job.source.run(
        'CREATE TABLE t ("ID" int PRIMARY KEY, twice int)', "INSERT INTO t VALUES (2, 4)"
    )
    job.target.run(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)"
    )
    job.run()
    assert job.target.run("SELECT * FROM t") == [(2, 4)]


def test_parents_load_first_and_are_deleted_last(job):
    job.writer = {"adopt": True, "on_missing": "delete"}
    job.target.run(FAMILY[0], FAMILY[1].format(""))
    job.source.run(
        FAMILY[0],
        "CREATE TABLE a_child (id int PRIMARY KEY, parent int)",
        "INSERT INTO z_parent VALUES (1, 0), (2, 0), (3, 0)",
        "INSERT INTO a_child VALUES (1, 1), (2, 2), (3, 3)",
    )
    assert job.run() == {"inserted": 6}
    job.source.run(
        "DELETE FROM a_child WHERE id = 1",
        "DELETE FROM z_parent WHERE id = 1",
        "UPDATE z_parent SET v = 1 WHERE id = 2",
    )
    assert job.run() == {"updated": 1, "deleted": 2, "unchanged": 3}


def test_a_table_that_refers_to_itself_loads_in_any_order(job):
    job.writer = {"adopt": True, "on_missing": "delete"}
    job.target.run(
        "CREATE TABLE t (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES t (id))"
    )
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, boss int)",
        "INSERT INTO t VALUES (1, 2), (2, 3), (3, NULL)",
    )
    assert job.run() == {"inserted": 3}
    job.source.run(
        "DELETE FROM t WHERE id = 2",
        "INSERT INTO t VALUES (4, 3)",
        "UPDATE t SET boss = 4 WHERE id = 1",
    )
    assert job.run() == {"inserted": 1, "updated": 1, "deleted": 1, "unchanged": 1}


def test_one_tables_failure_stops_only_those_that_depend_on_it(job):
    simple(job).source.run(FAMILY[0], FAMILY[1].format(""))
    job.target.run("CREATE TABLE z_parent (theirs int)")
    run = job.attempt()
    assert {part.name: part.status for part in run.parts.values()} == {
        "t": "Complete",
        "z_parent": "Failed",
        "a_child": "Failed",
    }
    assert "refers to z_parent" in run.parts["a_child"].error


@pytest.mark.parametrize(
    ("target", "identity"),
    [
        ("postgresql", "int GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
        ("postgresql", "serial PRIMARY KEY"),
        ("mariadb", "int AUTO_INCREMENT PRIMARY KEY"),
        ("sqlite", "integer PRIMARY KEY AUTOINCREMENT"),
    ],
)
def test_source_ids_are_kept_and_the_next_one_is_free(between, target, identity):
    job = simple(between("sqlite", target), adopt=True)
    job.source.run("INSERT INTO t VALUES (0, 0)")
    job.target.run(f"CREATE TABLE t (id {identity}, v int)")
    job.run()
    job.source.run("UPDATE t SET v = 1 WHERE id = 0")
    job.run()
    job.target.run("INSERT INTO t (v) VALUES (9)")
    assert job.target.run("SELECT id FROM t ORDER BY id") == [(n,) for n in range(6)]


NARROW = [
    ("varchar(3)", "varchar(9)", "'abc'", "'abcdef'"),
    ("smallint", "bigint", "1", "5000000000"),
    ("numeric(5,2)", "numeric(7,4)", "1.25", "1.2345"),
    ("numeric(5,2)", "numeric(30,20)", "1.25", "1.23456789012345678901"),
    ("integer", "numeric(7,2)", "1", "1.25"),
    ("timestamp(0)", "timestamp(6)", "'2027-01-04 10:00'", "'2027-01-04 10:00:00.500001'"),
    ("date", "timestamp", "'2027-01-04'", "'2027-01-04 10:00:00'"),
    ("integer", "text", "1", "'007'"),
]


@pytest.mark.parametrize(("narrow", "wide", "small", "large"), NARROW)
def test_our_columns_widen(from_postgresql, narrow, wide, small, large):
    job = from_postgresql
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {narrow} NOT NULL)",
        f"INSERT INTO t VALUES (1, {small})",
    )
    job.run()
    job.target.run("CREATE INDEX theirs ON t (id)")
    job.source.run(f"ALTER TABLE t ALTER v TYPE {wide}", f"INSERT INTO t VALUES (2, {large})")
    assert job.run(dry_run=True)["inserted"] == job.run()["inserted"] == 1
    assert str(job.target.run("SELECT v FROM t WHERE id = 2")[0][0]) == large.strip("'")
    assert job.verify() == {"unchanged": 2}
    assert job.attempt().parts["t"].notes == []
    job.target.run("DROP INDEX theirs" + (" ON t" if job.target.kind == "mariadb" else ""))


@pytest.mark.parametrize(("narrow", "wide", "small", "large"), NARROW)
def test_a_narrow_column_of_anothers_takes_what_fits(from_postgresql, narrow, wide, small, large):
    job = from_postgresql
    if job.target.kind == "sqlite" and narrow in ("smallint", "timestamp(0)"):
        narrow = "boolean" if narrow == "smallint" else "date"  # SQLite has no narrower ones.
        small = "1" if narrow == "boolean" else "'2027-01-04'"
    job.writer = {"adopt": True}
    declared = narrow.replace("timestamp", "datetime") if job.target.kind == "mariadb" else narrow
    job.target.run(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {wide})", f"INSERT INTO t VALUES (1, {small})"
    )
    assert job.run() == {"inserted": 1}
    job.source.run(f"INSERT INTO t VALUES (2, {large})")
    assert "table t, key id=2, column v " in job.error()


def test_nothing_is_dropped_when_the_source_drops_or_relaxes_a_column(from_postgresql):
    job = simple(from_postgresql)
    job.source.run("ALTER TABLE t ADD old int NOT NULL DEFAULT 8", "ALTER TABLE t ADD a int")
    job.run()
    job.source.run(
        "ALTER TABLE t DROP old, ALTER v DROP NOT NULL", "INSERT INTO t VALUES (5, NULL, NULL)"
    )
    assert job.run() == {"inserted": 1, "unchanged": 4}
    assert job.target.run("SELECT v, old FROM t WHERE id > 3 ORDER BY id") == [(4, 8), (None, None)]


def test_a_job_can_fail_on_drift_instead(job):
    simple(job, on_drift="fail").run()
    job.source.run("ALTER TABLE t ADD tier int")
    assert "would have to add column tier" in job.error()
    assert job.target.run("SELECT * FROM t WHERE id = 1") == [(1, 1)]


def test_a_violated_check_leaves_the_table_as_it_was(job):
    simple(job, adopt=True).target.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int, CONSTRAINT sane CHECK (v < 100))"
    )
    job.run()
    job.source.run("UPDATE t SET v = 50 WHERE id = 1", "UPDATE t SET v = 500 WHERE id = 3")
    error = job.error()
    assert "table t, key id=3" in error
    assert "< 100" in error
    assert job.target.run("SELECT v FROM t ORDER BY id") == [(1,), (2,), (3,), (4,)]
    assert job.tables() == ["t"]

    job.writer |= {"max_rejected": 1, "on_missing": "delete"}
    assert job.run() == {"updated": 1, "unchanged": 2, "rejected": 1}
    job.source.run("UPDATE t SET v = 30 WHERE id = 3")
    assert job.run() == {"updated": 1, "unchanged": 3}
    assert job.rejects() == []


def test_a_rejected_rows_old_version_is_not_taken_for_missing(from_sqlite):
    job = simple(from_sqlite, on_missing="delete", max_rejected=1)
    job.run()
    job.source.run("UPDATE t SET v = 'many' WHERE id = 2")
    assert job.run() == {"unchanged": 3, "rejected": 1}
    assert job.target.run("SELECT v FROM t WHERE id = 2") == [(2,)]
    assert [reject.after for reject in job.rejects()] == [{"id": "2", "v": "many"}]

    job.clock = ManualClock(datetime.now(UTC) + timedelta(days=31))
    assert job.rejects() == []


def test_missing_rows_are_kept_deleted_or_marked(route):
    simple(route).run()
    route.source.run("DELETE FROM t WHERE id = 2")
    assert route.run() == {"unchanged": 3}
    route.writer = {"on_missing": "mark"}
    assert route.run() == {"deleted": 1, "unchanged": 3}
    assert route.run() == route.verify() == {"unchanged": 3}
    assert route.target.run("SELECT id FROM t WHERE _deleted_at IS NOT NULL") == [(2,)]
    route.source.run("INSERT INTO t VALUES (2, 2)", "DELETE FROM t WHERE id = 1")
    assert route.run() == {"updated": 1, "deleted": 1, "unchanged": 2}
    route.writer = {"on_missing": "delete"}
    assert route.run() == {"deleted": 1, "unchanged": 3}
    assert route.target.run("SELECT id, _deleted_at FROM t ORDER BY id") == [
        (n, None) for n in (2, 3, 4)
    ]


@pytest.mark.parametrize("on_missing", ["delete", "mark"])
@pytest.mark.parametrize("left", [0, 1])
def test_losing_most_rows_is_refused(job, on_missing, left):
    simple(job, on_missing=on_missing).run()
    job.source.run(f"DELETE FROM t WHERE id > {left}")
    error = job.error()
    assert f"Refused to remove {4 - left} of the 4 rows" in error
    assert "--allow-deletes" in error
    assert job.run(allow_deletes=True)["deleted"] == 4 - left


def test_a_delete_that_would_cascade_is_refused(job):
    simple(job, on_missing="delete").run()
    type = "integer" if job.target.kind == "sqlite" else "int"
    job.target.run(
        f"CREATE TABLE notes (t {type}, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO notes VALUES (1), (2)",
    )
    job.source.run("DELETE FROM t WHERE id = 4")
    assert job.run()["deleted"] == 1
    job.source.run("DELETE FROM t WHERE id = 1")
    assert "1 rows of notes refer to" in job.error()
    assert job.run(allow_deletes=True)["deleted"] == 1
    assert job.target.run("SELECT t FROM notes") == [(2,)]


def test_a_user_called_headrace_keeps_its_default_schema(between, postgresql):
    job = simple(between("sqlite", "postgresql"))
    erp = job.target
    postgresql.execute("CREATE ROLE headrace LOGIN SUPERUSER")
    job.target = SqlDatabase(erp.config_url.replace("postgres@", "headrace@"))
    assert job.run() == {"inserted": 4}
    assert job.run() == {"unchanged": 4}
    assert erp.run("SELECT count(*) FROM public.t") == [(4,)]
    job.target.close()


def test_one_tables_timestamps_do_not_move_the_zone_for_the_next(between):
    job = between("mariadb", "mariadb")
    job.reader, job.writer = {"tables": ["a", {"name": "b", "key": ["id"]}]}, {"adopt": True}
    job.source.run(
        "CREATE TABLE a (id int PRIMARY KEY, at timestamp)",
        "INSERT INTO a VALUES (1, now())",
        "CREATE VIEW b AS SELECT 1 AS id, from_unixtime(86400) AS viewed",
    )
    job.target.run(
        "CREATE TABLE b (id int PRIMARY KEY, viewed datetime,"
        " filled datetime DEFAULT (from_unixtime(86400)))"
    )
    job.run()
    assert job.target.run("SELECT viewed, filled FROM b") == [(datetime(1970, 1, 1, 20, 30),) * 2]
