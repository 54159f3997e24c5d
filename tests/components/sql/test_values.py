import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from headrace.components.transforms.columns import Columns

TEXTS = [
    "",
    None,
    "NULL",
    r"\N",
    " ",
    "a\tb",
    "a\nb\r\n",
    "end\\",
    "😀",
    "'",
    "\f\v\b",
    r"\.",
    "%s",
]


def literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def test_awkward_texts_stay_distinct(route, path):
    route.transforms = path
    rows = ", ".join(f"({n}, {literal(t)}, {literal(t)})" for n, t in enumerate(TEXTS))
    route.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b varchar(20))", f"INSERT INTO t VALUES {rows}"
    )
    assert route.run() == {"inserted": len(TEXTS)}
    assert route.target.run("SELECT a, b FROM t ORDER BY id") == [(t, t) for t in TEXTS]
    assert route.run() == {"unchanged": len(TEXTS)}


def test_every_digit_of_a_decimal_arrives(from_postgresql, path):
    job, long = from_postgresql, "123456789012345678.123456789012"
    job.transforms = path
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a decimal(30,12), b numeric, c numeric(6,2))",
        f"INSERT INTO t VALUES (1, {long}, 1.75, 19.99)",
    )
    job.run()
    (row,) = job.target.run("SELECT a, b, c FROM t")
    assert [str(value) for value in row] == [long, "1.75", "19.99"]


def test_timestamps_keep_their_year_and_instant(from_postgresql, path, monkeypatch):
    job = from_postgresql
    job.transforms = path
    monkeypatch.setenv("PGTZ", "Asia/Kathmandu")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, plain timestamp, zoned timestamptz)",
        "INSERT INTO t VALUES (1, '0001-01-01 00:00', '2027-10-31 02:30:00.000001+02'),"
        " (2, '9999-12-31 23:59:59.999999', '2027-10-31 02:30+01')",
    )
    job.run()
    found = [
        [datetime.fromisoformat(str(value)) for value in row]
        for row in job.target.run("SELECT plain, zoned FROM t ORDER BY id")
    ]
    assert [plain for plain, _ in found] == [datetime.min, datetime.max]
    assert [z.astimezone(UTC) if z.tzinfo else z.replace(tzinfo=UTC) for _, z in found] == [
        datetime(2027, 10, 31, 0, 30, 0, 1, UTC),
        datetime(2027, 10, 31, 1, 30, tzinfo=UTC),
    ]
    assert job.run() == {"unchanged": 2}


def test_a_mariadb_timestamp_keeps_its_instant(between):
    job = between("mariadb", "postgresql")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamp NULL)",
        "INSERT INTO t VALUES (1, from_unixtime(1800000000))",
    )
    job.run()
    assert job.target.run("SELECT extract(epoch FROM at) FROM t") == [(1800000000,)]


def test_tinyint_1_and_the_largest_unsigned_are_integers(from_mariadb, path):
    job = from_mariadb
    job.transforms = path
    job.source.run(
        "CREATE TABLE t (id bigint unsigned PRIMARY KEY, flag tinyint(1))",
        f"INSERT INTO t VALUES ({2**64 - 1}, 5), (7, 0)",
    )
    job.run()
    found = job.target.run("SELECT id, flag FROM t ORDER BY id")
    assert [(int(id), flag) for id, flag in found] == [(7, 0), (2**64 - 1, 5)]
    assert job.run() == {"unchanged": 2}


BAD_VALUES = [
    *(("mariadb", t, "date", "'2027-01-04'", "'0000-00-00'") for t in ("sqlite", "postgresql")),
    ("mariadb", "mariadb", "datetime", "'2027-01-04'", "'2027-00-04 10:00'"),
    ("mariadb", "postgresql", "text", "'a'", "concat('a', char(0))"),
    ("mariadb", "postgresql", "time", "'10:00'", "'100:00'"),
    ("sqlite", "postgresql", "text", "'a'", "'a' || char(0)"),
    *(("sqlite", t, "integer", "1", "'many'") for t in ("sqlite", "postgresql", "mariadb")),
    *(("sqlite", t, "text", "'a'", "CAST(x'e9' AS text)") for t in ("postgresql", "mariadb")),
    ("sqlite", "postgresql", "integer", "1", "1.5"),
    ("sqlite", "postgresql", "numeric(5,2)", "1", "1.234"),
    ("sqlite", "postgresql", "varchar(3)", "'abc'", "'abc '"),
    ("sqlite", "postgresql", "date", "'2027-01-04'", "'01/02/2027'"),
    ("sqlite", "postgresql", "date", "'2027-01-04'", "'2027-01-04 10:00'"),
    ("sqlite", "postgresql", "datetime", "'2027-01-04 10:00'", "'2027-01-04 10:00:00+02:00'"),
    ("sqlite", "postgresql", "datetime", "'2027-01-04 10:00'", "'2027-01-04 10:00:00.1234567'"),
    ("sqlite", "mariadb", "boolean", "1", "2"),
    ("postgresql", "mariadb", "float8", "1", "'NaN'"),
    ("postgresql", "mariadb", "numeric(5,2)", "1", "'NaN'"),
    ("postgresql", "mariadb", "date", "'2027-01-04'", "'infinity'"),
    ("postgresql", "mariadb", "date", "'2027-01-04'", "'0044-03-15 BC'"),
    ("postgresql", "mariadb", "timestamptz", "'2027-01-04'", "'12027-01-04'"),
]


@pytest.mark.parametrize(("source", "target", "type", "good", "bad"), BAD_VALUES)
def test_a_value_that_cannot_arrive_is_named_or_set_aside(between, source, target, type, good, bad):
    job = between(source, target)
    job.source.run(
        f"CREATE TABLE stock (id int PRIMARY KEY, odd {type})",
        f"INSERT INTO stock VALUES (1, {good}), (42, {bad}), (50, {good})",
    )
    assert job.error().startswith("Job Import, table stock, key id=42, column odd ")
    assert job.tables() == []

    job.writer = {"max_rejected": 1}
    assert job.run() == {"inserted": 2, "rejected": 1}
    assert job.run() == {"unchanged": 2, "rejected": 1}
    (reject,) = job.rejects()
    assert (reject.action, reject.key) == ("stock", {"id": "42"})
    assert reject.reason.startswith("column odd")


def test_a_declared_type_lets_an_overlong_sqlite_text_through(between):
    job = between("sqlite", "postgresql")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(3), b datetime)",
        "INSERT INTO t VALUES (1, 'abcdef', '2027-01-04T10:00:00Z')",
    )
    job.transforms = [Columns("t", types={"a": "text", "b": "instant"})]
    job.run()
    assert job.target.run("SELECT a, b FROM t") == [
        ("abcdef", datetime(2027, 1, 4, 10, tzinfo=UTC))
    ]


def test_sqlite_values_keep_their_spelling_in_sqlite(between, path):
    job = between("sqlite", "sqlite")
    job.transforms = path
    job.source.run(
        "CREATE TABLE t (at datetime PRIMARY KEY, loose, short varchar(2), price numeric(4,1))",
        "INSERT INTO t VALUES ('2027-01-04T10:00:00Z', 1, 'long', 1.25), (1800000000, 1.0, '', 2),"
        " ('2027-01-04 10:00:00.000', '1', NULL, NULL), ('soon', x'00', '007', 1e300)",
    )
    job.run()
    query = "SELECT quote(at), quote(loose), quote(short), quote(price) FROM t ORDER BY at"
    assert job.target.run(query) == job.source.run(query)
    job.source.run("UPDATE t SET loose = 1.0 WHERE short = 'long'")
    assert job.run() == {"updated": 1, "unchanged": 3}


def test_awkward_names_are_kept(route):
    names = ["net-kg", "net kg", "net_kg", "vat %", "a:b", "Größe", 'a"b', "select", "x`y", "?"]
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    columns = ", ".join(f"{name} int" for name in quoted)
    route.source.run(
        f'CREATE TABLE "order" ({columns}, PRIMARY KEY ("vat %", "a:b"))',
        f'INSERT INTO "order" VALUES ({", ".join(map(str, range(len(names))))})',
    )
    route.reader = {"tables": [{"name": "order", "cursor": "net kg"}], "page_rows": 1}
    route.run()
    route.source.run('UPDATE "order" SET "Größe" = 50')
    assert route.run(full=True) == {"updated": 1}
    assert route.run() == route.verify() == {"unchanged": 1}
    found = route.target.run(f'SELECT {", ".join(quoted)} FROM "order"')
    assert found == [(0, 1, 2, 3, 4, 50, 6, 7, 8, 9)]


@pytest.mark.parametrize("target", ["postgresql", "mariadb"])
def test_names_that_would_be_cut_are_refused_before_any_write(between, target):
    job, names = between("sqlite", target), ["x" * 69 + "a", "x" * 69 + "b"]
    job.source.run(*(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in names))
    failed = job.attempt().failed
    assert [part.name for part in failed] == names
    assert all(part.name in part.error for part in failed)
    assert job.tables() == []


def test_columns_that_differ_only_in_case_are_refused_where_they_would_merge(between):
    job = between("postgresql", "sqlite")
    job.source.run('CREATE TABLE t (id int PRIMARY KEY, "a" int, "A" int)')
    assert "takes the columns a and A for one" in job.error()


def test_an_existing_sqlite_column_that_would_change_a_value_is_named(between):
    job = between("postgresql", "sqlite")
    job.writer = {"adopt": True, "max_rejected": 2}
    job.target.run("CREATE TABLE t (id integer PRIMARY KEY, exact numeric, code string)")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, exact numeric, code text)",
        "INSERT INTO t VALUES (1, 1.5, 'a'), (2, 0.12345678901234567890, 'b'), (3, 1, '007')",
    )
    assert job.run() == {"inserted": 1, "rejected": 2}
    assert sorted(r.reason.split()[1] for r in job.rejects()) == ["code", "exact"]


def test_a_float_and_a_decimal_never_pass_for_each_other(between):
    job = between("postgresql", "postgresql")
    job.writer = {"adopt": True}
    job.target.run("CREATE TABLE t (id int PRIMARY KEY, a real, b numeric)")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a float8, b float8)",
        "INSERT INTO t VALUES (1, .5, .1)",
    )
    job.run()
    assert job.target.run("SELECT a, b FROM t") == [(0.5, Decimal("0.1"))]
    job.source.run("UPDATE t SET a = 0.123456789012")
    assert "column a (real): '0.123456789012' would be rounded" in job.error()


MEASURED = """
import resource, sys
from headrace.components.databases import SqlDatabase
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import RunContext
source, target = map(SqlDatabase, sys.argv[1:])
run = RunContext()
with run.resources:
    ImportController(SqlReader(source), SqlWriter(target)).request(run)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(run.counts.inserted, int(peak.split()[1]) // 1024)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux to read memory")
@pytest.mark.parametrize(
    ("source", "target", "rows"),
    [("postgresql", "postgresql", 2000), ("sqlite", "mariadb", 300), ("mariadb", "sqlite", 300)],
)
def test_pages_are_bounded_by_bytes(between, source, target, rows):
    job = between(source, target)
    fill = {
        "postgresql": f"SELECT n, repeat('x', 1000000) FROM generate_series(1, {rows}) n",
        "mariadb": f"WITH RECURSIVE s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s WHERE n < {rows})"
        " SELECT n, repeat('x', 1000000) FROM s",
        "sqlite": f"WITH s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT {rows})"
        " SELECT n, printf('%.1000000c', 'x') FROM s",
    }[source]
    long = "longtext" if source == "mariadb" else "text"
    job.source.run(f"CREATE TABLE t (id int PRIMARY KEY, body {long})", f"INSERT INTO t {fill}")
    command = [sys.executable, "-c", MEASURED, job.source.config_url, job.target.config_url]
    inserted, megabytes = map(int, subprocess.check_output(command).split())
    assert inserted == rows
    assert megabytes < 250


def test_of_several_bad_values_the_first_is_named(between):
    job = between("sqlite", "sqlite")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int)",
        "INSERT INTO t VALUES (1, 0, 'x'), (2, 'y', 0)",
    )
    assert "key id=1, column b" in job.error()


def test_a_converted_column_is_checked_like_any_other(route):
    route.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(3), b text)",
        "INSERT INTO t VALUES (1, 'a\tb', '7'), (2, NULL, '8')",
    )
    route.transforms = [Columns(convert={"a": str.upper}, types={"b": "integer"})]
    assert route.run() == {"inserted": 2}
    assert route.target.run("SELECT a, b FROM t ORDER BY id") == [("A\tB", 7), (None, 8)]
    assert route.run() == {"unchanged": 2}
    route.source.run("UPDATE t SET b = '007' WHERE id = 2")
    assert "key id=2, column b" in route.error()
