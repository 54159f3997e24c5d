from dataclasses import replace

import pytest

from headrace.components.transforms.columns import Columns
from headrace.framework import HeadraceError


def test_a_composite_key_is_paged_whole(route):
    route.reader = {"page_rows": 2}
    route.source.run(
        "CREATE TABLE t (depot int, bin int, PRIMARY KEY (depot, bin))",
        "INSERT INTO t VALUES (0, 1), (0, 2), (0, 3), (1, 1)",
    )
    assert route.run() == {"inserted": 4}
    assert route.run() == {"unchanged": 4}


def test_the_servers_order_decides_the_pages(route):
    collation = {"sqlite": "NOCASE", "postgresql": '"en-x-icu"', "mariadb": "utf8mb4_general_ci"}
    icu = "SELECT 1 FROM pg_collation WHERE collname = 'en-x-icu'"
    if route.source.kind == "postgresql" and not route.source.run(icu):
        pytest.skip("this PostgreSQL was built without ICU")
    route.reader = {"page_rows": 2}
    route.source.run(
        f"CREATE TABLE t (k varchar(5) COLLATE {collation[route.source.kind]} PRIMARY KEY, v int)",
        "INSERT INTO t VALUES ('a1', 0), ('B1', 0), ('C1', 0), ('D1', 0)",
    )
    assert route.run() == {"inserted": 4}
    route.source.run("UPDATE t SET v = 1 WHERE k = 'a1'")
    assert route.run() == {"updated": 1, "unchanged": 3}


def test_a_mariadb_enum_key_loses_no_row(from_mariadb):
    from_mariadb.reader = {"page_rows": 1}
    from_mariadb.source.run(
        "CREATE TABLE t (k enum('z', 'a', 'm') PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)"
    )
    assert from_mariadb.run() == {"inserted": 3}


@pytest.mark.parametrize("type", ["text", "integer NULL", "int"])
def test_a_null_key_is_named(from_sqlite, type):
    job = from_sqlite
    job.reader = {"tables": [{"name": "t", "key": ["k"]}]}
    key = "" if "NULL" in type else "PRIMARY KEY"
    job.source.run(
        f"CREATE TABLE t (k {type} {key}, v int)", "INSERT INTO t VALUES (1, 1), (NULL, 2)"
    )
    assert "key k=NULL, column k" in job.error()


def test_no_lasting_row_is_missed_while_the_source_changes(job):
    class Meddling:
        def request(self, table):
            def source(pull):
                for number, page in enumerate(table.pages(pull)):
                    yield page
                    if number < 5:
                        job.source.run(
                            f"INSERT INTO t VALUES ({-number}, 0), ({100 + number}, 0)",
                            "UPDATE t SET v = v + 1",
                        )

            return replace(table, source=source)

    if job.source.kind == "sqlite":
        job.source.run("PRAGMA journal_mode = WAL")
    rows = ", ".join(f"({n}, 0)" for n in range(1, 21))
    job.source.run("CREATE TABLE t (id int PRIMARY KEY, v int)", f"INSERT INTO t VALUES {rows}")
    job.reader, job.transforms = {"page_rows": 3}, [Meddling()]
    job.run()
    assert job.target.run("SELECT count(*) FROM t WHERE id BETWEEN 1 AND 20") == [(20,)]
    job.transforms = []
    job.run()
    assert job.verify() == {"unchanged": 30}


@pytest.mark.parametrize("source", ["sqlite", "postgresql"])
def test_keys_that_differ_in_case_or_blanks_stay_apart_in_mariadb(between, source):
    job = between(source, "mariadb")
    job.source.run(
        "CREATE TABLE t (k text PRIMARY KEY)", "INSERT INTO t VALUES ('xy'), ('XY'), ('xy ')"
    )
    assert job.run() == {"inserted": 3}
    assert sorted(job.target.run("SELECT k FROM t")) == [("XY",), ("xy",), ("xy ",)]


@pytest.mark.parametrize("present", [False, True])
@pytest.mark.parametrize(("target", "collation"), [("mariadb", ""), ("sqlite", "COLLATE NOCASE")])
def test_an_existing_table_that_would_merge_keys_is_named(between, target, collation, present):
    job = between("postgresql", target)
    job.writer = {"adopt": True}
    job.target.run(f"CREATE TABLE t (k varchar(5) {collation} PRIMARY KEY)")
    if present:
        job.target.run("INSERT INTO t VALUES ('xy')")
    job.source.run(
        "CREATE TABLE t (k varchar(5) PRIMARY KEY)", "INSERT INTO t VALUES ('xy'), ('XY')"
    )
    assert "k=xy" in job.error().lower()
    assert job.target.run("SELECT k FROM t") == [("xy",)] * present


def test_a_key_that_changes_its_case_follows_in_an_existing_table(between):
    job = between("postgresql", "mariadb")
    job.writer = {"adopt": True}
    job.target.run("CREATE TABLE t (k varchar(5) PRIMARY KEY)", "INSERT INTO t VALUES ('xy')")
    job.source.run("CREATE TABLE t (k varchar(5) PRIMARY KEY)", "INSERT INTO t VALUES ('XY')")
    assert job.run() == {"updated": 1}
    assert job.target.run("SELECT k FROM t") == [("XY",)]


@pytest.mark.parametrize("loaded", [False, True])
def test_a_view_that_yields_a_key_twice_is_named(route, loaded):
    route.reader = {"tables": [{"name": "v", "key": ["id"]}]}
    route.source.run(
        "CREATE TABLE t (id int, x int)",
        "CREATE VIEW v AS SELECT * FROM t",
        "INSERT INTO t VALUES (7, 1)",
    )
    if loaded:
        route.run()
    route.source.run("INSERT INTO t VALUES (7, 2)")
    assert "Table v: the key id=7 comes more than once" in route.error()
    assert route.target.run("SELECT * FROM v") == [(7, 1)] if loaded else route.tables() == []


def test_a_table_without_a_key_is_replaced_only_when_it_differs(route):
    route.source.run(
        "CREATE TABLE t (a int, b text)", "INSERT INTO t VALUES (1, 'x'), (1, 'x'), (NULL, 'y')"
    )
    assert route.run() == {"inserted": 3}
    assert route.run() == {"unchanged": 3}
    route.source.run("UPDATE t SET b = 'Y' WHERE a IS NULL")
    assert route.run() == {"inserted": 3, "deleted": 3}
    assert sorted(route.target.run("SELECT b FROM t")) == [("Y",), ("x",), ("x",)]
    route.source.run("DELETE FROM t")
    assert "Refused to remove 3 of the 3 rows" in route.error()


def test_the_smallest_changes_and_edits_by_hand_are_found(from_postgresql, path):
    job = from_postgresql
    job.transforms = path
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(9), n numeric)",
        "INSERT INTO t SELECT n, CASE WHEN n <> 3 THEN 'a' END, 1.0 FROM generate_series(1, 6) n",
    )
    job.run()
    job.source.run(
        "UPDATE t SET a = CASE id WHEN 1 THEN 'A' WHEN 2 THEN 'a ' ELSE '' END WHERE id <= 3",
        "UPDATE t SET n = 1.00 WHERE id = 4",
    )
    job.target.run("UPDATE t SET a = 'by hand' WHERE id = 5")
    assert job.run() == {"updated": 5, "unchanged": 1}
    found = [(a, str(n)) for a, n in job.target.run("SELECT a, n FROM t ORDER BY id")]
    assert found == [("A", "1.0"), ("a ", "1.0"), ("", "1.0"), ("a", "1.00"), *[("a", "1.0")] * 2]


def test_tables_are_chosen_by_name_pattern_view_and_query(job):
    job.source.run(
        *(f"CREATE TABLE {n} (id int PRIMARY KEY)" for n in ("log_a", "log_b", "members", "other")),
        "INSERT INTO members VALUES (1), (2)",
        "CREATE VIEW recent AS SELECT id FROM members WHERE id > 1",
    )
    query = "SELECT id, id * 2 AS twice, ':a 100%' AS odd FROM members -- why\n;"
    job.reader = {
        "tables": ["log_*", "MEMBERS", "recent", {"name": "sums", "query": query, "key": ["id"]}],
        "exclude": ["log_b"],
    }
    assert job.run() == {"inserted": 5}
    assert job.tables() == ["log_a", "members", "recent", "sums"]
    assert job.target.run("SELECT * FROM sums ORDER BY id") == [
        (1, 2, ":a 100%"),
        (2, 4, ":a 100%"),
    ]


def test_a_missing_table_fails_alone_and_names_the_nearest(job):
    job.source.run("CREATE TABLE members (id int PRIMARY KEY)")
    job.reader = {"tables": ["membres", "members"]}
    assert "no table or view membres. Did you mean members?" in job.error()
    assert job.tables() == ["members"]


def test_a_partitioned_table_is_one_table(from_postgresql):
    from_postgresql.source.run(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5)",
        "CREATE TABLE rest PARTITION OF t DEFAULT",
        "INSERT INTO t VALUES (1), (9)",
    )
    assert from_postgresql.run() == {"inserted": 2}
    assert from_postgresql.tables() == ["t"]


def test_a_database_imports_into_itself_without_its_bookkeeping(job):
    job.source, schema = job.target, f"copy_{job.target.url.database[-3:].strip('.')}"
    job.reader, job.writer = {"exclude": ["copy_*"]}, {"schema": schema}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    assert job.run() == {"inserted": 1}
    assert job.run() == {"unchanged": 1}
    copy = f"{schema}_t" if job.target.kind == "sqlite" else f"{schema}.t"
    assert job.target.run(f"SELECT * FROM {copy}") == [(1,)]


def test_a_dropped_column_is_never_read(from_postgresql):
    job = from_postgresql
    job.source.run(
        "CREATE FUNCTION trap() RETURNS text STABLE LANGUAGE plpgsql"
        " AS 'BEGIN RAISE ''read''; END'",
        "CREATE VIEW members AS SELECT 1 AS id, 'Kim' AS name, trap() AS password",
    )
    job.reader = {"tables": [{"name": "members", "key": ["id"]}]}
    job.transforms = [Columns("members", drop=["password"], rename={"id": "member_id"})]
    job.run()
    assert job.target.run("SELECT member_id, m.* FROM members m") == [(1, 1, "Kim")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "member", "drop": ["password"]}, "no table member. Did you mean members?"),
        ({"table": "*", "drop": ["pasword"]}, "no column pasword in \\*. Did you mean password?"),
    ],
)
def test_a_typo_in_drop_lets_nothing_through(between, settings, message):
    job = between("sqlite", "sqlite")
    job.source.run("CREATE TABLE members (id int PRIMARY KEY, password text)")
    job.transforms = [Columns(**settings)]
    with pytest.raises(HeadraceError, match=message):
        job.attempt()
    assert job.tables() == []
