"""Each type in the manuals of PostgreSQL and MariaDB, with a value that is easy to get wrong."""

import pytest
from servers import MYSQL_BIN, version

from headrace.components.readers.sql import SqlReader
from headrace.components.values import text
from headrace.framework import RunContext

# The declaration, a literal, and its text as a plain value where that is not the literal itself.
POSTGRESQL = [
    ("smallint", "-32768"),
    ("integer", "2147483647"),
    ("bigint", "-9223372036854775808"),
    ("numeric", "0.000000000000000000000000000000000000000000000000000000000000000000010"),
    ("numeric(70,35)", "1.00000000000000000000000000000000001"),
    ("numeric(3,-2)", "12300"),
    ("real", "0.1"),
    ("real", "3.4028233e+38"),
    ("double precision", "0.30000000000000004"),
    ("double precision", "5e-324"),
    ("double precision", "-1.7976931348623157e+308"),
    ("money", "1234567.89"),
    ("boolean", "true"),
    ("char(4)", "ab", "ab  "),
    ("varchar(4)", "äöü "),
    ("name", "a name"),
    ('"char"', "x"),
    ("bytea", r"\x00ff0a095c27"),
    ("bytea", r"\x"),
    ("date", "0001-01-01"),
    ("time", "23:59:59.999999"),
    ("time(0)", "24:00:00"),
    ("timetz", "10:00:00+05:45"),
    ("timestamp(3)", "2027-01-04 10:00:00.120", "2027-01-04 10:00:00.120000"),
    ("interval", "1 year 2 mons -3 days +04:05:06.789"),
    ("interval year", "3 years"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", '{"b": 1.10,  "a": 123456789012345678901234567890, "b": "\\n"}'),
    ("jsonb", '{"a": [1.10, 123456789012345678901234567890]}'),
    ("json", "null"),
    ("jsonpath", '$."a"[*]'),
    ("xml", "<a>b</a>"),
    ("integer[]", "[0:1][1:2]={{1,NULL},{3,4}}"),
    ("text[]", r'{"a,b","",NULL,"NULL","\\"}'),
    ("numeric(5,2)[]", "{1.50}"),
    ("mood", "so so"),
    ("mood[]", '{"so so",good}'),
    ("price", "1.50"),
    ("pair", '(1,"a b")'),
    ("int4range", "[1,5)"),
    ("nummultirange", "{[1.0,2.00)}"),
    ("inet", "10.0.0.1/8"),
    ("cidr", "2001:db8::/32"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("macaddr8", "08:00:2b:01:02:03:04:05"),
    ("bit(3)", "101"),
    ("varbit", "0010"),
    ("point", "(0.1,0.30000000000000004)"),
    ("line", "{1,2,3}"),
    ("lseg", "[(0,0),(1,1)]"),
    ("box", "(1,1),(0,0)"),
    ("path", "[(0,0),(1,1)]"),
    ("polygon", "((0,0),(1,1),(1,0))"),
    ("circle", "<(0,0),2>"),
    ("tsvector", "'a':1 'b':2"),
    ("tsquery", "'a' & 'b'"),
    ("pg_lsn", "16/B374D848"),
    ("pg_snapshot", "10:20:10,14,15"),
    ("oid", "4294967295"),
    ("regclass", "pg_class"),
]
MARIADB = [
    ("tinyint", "-128"),
    ("tinyint unsigned", "255"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-8388608"),
    ("int unsigned", "4294967295"),
    ("int(6) zerofill", "12"),
    ("bigint", "-9223372036854775808"),
    ("decimal(65,30)", f"{'9' * 35}.{'9' * 30}"),
    ("decimal(65,38)", f"0.{'1' * 38}"),
    ("decimal(6,2) zerofill", "1.50"),
    ("float", "1.2345678"),
    ("float(7,2)", "19.99"),
    ("double", "0.30000000000000004"),
    ("double", "-1.2345678901234568e-300"),
    ("double", "-0.00012345678901234567"),
    ("bit(1)", "b'1'", "1"),
    ("bit(64)", "x'ffffffffffffffff'", "18446744073709551615"),
    ("year", "2155"),
    ("year", "0000", "0"),
    ("date", "1000-01-01"),
    ("time(6)", "00:00:00.000010"),
    ("datetime(6)", "9999-12-31 23:59:59.999999"),
    ("datetime(2)", "2027-01-10 10:00:00.00", "2027-01-10 10:00:00"),
    ("char(4)", "ab"),
    ("varchar(4) CHARACTER SET latin1", "äß€ "),
    ("varchar(4) CHARACTER SET utf16", "😀"),
    ("varchar(4) COLLATE utf8mb4_bin", "a\tb"),
    ("tinytext", "a"),
    ("mediumtext CHARACTER SET latin1", "ä\n"),
    ("longtext", r"\N"),
    ("binary(3)", "x'00ff'", r"\x00ff00"),
    ("varbinary(9)", "x'fdfefffc0a'", r"\xfdfefffc0a"),
    ("blob", "x''", r"\x"),
    ("longblob", "x'fe275c'", r"\xfe275c"),
    ("enum('50%', 'it''s')", "it's"),
    ("set('a', 'b')", "a,b"),
    ("json", '{"a": 1.10}'),
    ("uuid", "123e4567-e89b-12d3-a456-426655440000"),
    ("inet6", "2001:db8::1"),
    ("inet4", "10.0.0.1"),
    ("point", "point(1, 2)", r"\x000000000101000000000000000000f03f0000000000000040"),
]
OWN_TYPES = [
    "CREATE TYPE mood AS ENUM ('good', 'so so')",
    "CREATE DOMAIN amount AS numeric(5,2)",
    "CREATE DOMAIN price AS amount CHECK (VALUE > 0)",
    "CREATE TYPE pair AS (a int, b text)",
]


# The version of PostgreSQL that first has a type, or a value of it.
SINCE = {"numeric(3,-2)": 15, "nummultirange": 14, "pg_snapshot": 13, ("numeric", "Infinity"): 14}
MARIADB_ONLY = {"decimal(65,38)", "json", "uuid", "inet6", "inet4"}


def known(cases, database):
    """The cases that this server can have."""
    if database.kind == "mariadb":
        return [case for case in cases if not (MYSQL_BIN and case[0] in MARIADB_ONLY)]
    major = version(database)[0]
    return [case for case in cases if SINCE.get(case[0], SINCE.get(case, 0)) <= major]


def plain(database):
    run = RunContext()
    with run.resources:
        (table,) = SqlReader(database, ["t"]).request(run)
        rows = sorted(table.records(), key=lambda row: row["id"])
    return [[None if v is None else text(v) for v in row.values()][1:] for row in rows]


def check(job, cases, view):
    def literal(value):
        as_is = value.startswith(("x'", "b'", "point("))
        return value if as_is else "'" + value.replace("'", "''") + "'"

    cases = known(cases, job.source)
    table = "base" if view else "t"
    columns = ", ".join(f"c{n} {case[0]}" for n, case in enumerate(cases))
    job.source.run(
        f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})",
        f"INSERT INTO {table} VALUES (1, {', '.join(literal(case[1]) for case in cases)})",
        f"INSERT INTO {table} (id) VALUES (2)",
    )
    query = {"name": "t", "query": "SELECT * FROM base", "key": ["id"]}
    job.reader = {"tables": [query] if view else ["t"]}
    assert job.run() == {"inserted": 2}
    assert job.run() == job.verify() == {"unchanged": 2}

    found, nulls = plain(job.target)
    assert nulls == [None] * len(cases)
    expected = [case[-1] for case in cases]
    if job.target.kind == "mariadb":  # Its booleans are small integers.
        expected = ["1" if value == "true" else value for value in expected]
    assert [(case[0], value) for case, value in zip(cases, found, strict=True)] == [
        (case[0], value) for case, value in zip(cases, expected, strict=True)
    ]


@pytest.mark.parametrize("view", [False, True], ids=["table", "query"])
def test_every_postgresql_type_arrives(from_postgresql, path, view):
    from_postgresql.transforms = path
    from_postgresql.source.run(*OWN_TYPES)
    check(from_postgresql, POSTGRESQL, view)


@pytest.mark.parametrize("view", [False, True], ids=["table", "query"])
def test_every_mariadb_type_arrives(from_mariadb, path, view):
    from_mariadb.transforms = path
    check(from_mariadb, MARIADB, view)


@pytest.mark.parametrize("target", ["postgresql", "sqlite"])
def test_what_is_not_a_number_or_a_day_arrives(between, target, path):
    job = between("postgresql", target)
    job.transforms = path
    cases = [
        ("float8", "NaN"),
        ("real", "-Infinity"),
        ("numeric", "Infinity"),
        ("numeric(5,2)", "NaN"),
        ("date", "infinity"),
        ("date", "0044-03-15 BC"),
        ("timestamp", "294276-12-31 23:59:59.999999"),
        ("timestamptz", "-infinity"),
    ]
    check(job, cases, view=False)


def test_postgresql_keeps_its_own_declarations(between):
    job = between("postgresql", "postgresql")
    columns = ", ".join(f"c{n} {case[0]}" for n, case in enumerate(known(POSTGRESQL, job.source)))
    job.source.run(*OWN_TYPES, f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    job.run()
    query = """
        SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
        WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum
    """
    local = dict.fromkeys(["mood", "mood[]", "pair", "regclass"], "text") | {
        "price": "numeric(5,2)"
    }
    expected = [(name, local.get(type, type), null) for name, type, null in job.source.run(query)]
    assert job.target.run(query) == expected


@pytest.mark.parametrize("declared", ["enum('a', 'b')", "set('a', 'b')"])
@pytest.mark.parametrize("value", ["A", "1", "b,a"])
def test_mariadb_is_not_left_to_guess_a_label(between, declared, value):
    job = between("sqlite", "mariadb")
    job.writer = {"adopt": True}
    job.target.run(f"CREATE TABLE t (id int PRIMARY KEY, c {declared})")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, c text)",
        f"INSERT INTO t VALUES (1, 'a'), (2, '{value}')",
    )
    assert "key id=2, column c " in job.error()


def test_an_existing_enum_and_domain_are_filled(between):
    job = between("postgresql", "postgresql")
    job.writer = {"adopt": True}
    for database in (job.source, job.target):
        database.run(*OWN_TYPES, "CREATE TABLE t (id int PRIMARY KEY, a mood, b price, c mood[])")
    job.source.run("INSERT INTO t VALUES (1, 'good', 1.5, '{good}')")
    job.run()
    job.source.run("UPDATE t SET a = 'so so'")
    assert job.run() == {"updated": 1}
    assert job.run() == {"unchanged": 1}
    assert job.target.run("SELECT t::text FROM t") == [('(1,"so so",1.50,{good})',)]


def test_the_last_instant_arrives_from_a_server_east_of_utc(from_postgresql, path):
    job = from_postgresql
    job.transforms = path
    job.source.run(
        f"ALTER DATABASE {job.source.url.database} SET timezone = 'Europe/Berlin'",
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz)",
        "INSERT INTO t VALUES (1, '9999-12-31 23:59:59+00')",
    )
    job.source.close()
    assert job.run() == {"inserted": 1}
    assert plain(job.target)[0][0].removesuffix("+00:00") == "9999-12-31 23:59:59"


def test_an_adopted_jsonb_column_loses_no_key(between):
    job = between("postgresql", "postgresql")
    job.writer = {"adopt": True}
    job.target.run("CREATE TABLE t (id int PRIMARY KEY, c jsonb)")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, c json)", """INSERT INTO t VALUES (1, '{"a": 1.10}')"""
    )
    assert job.run() == {"inserted": 1}
    job.source.run("""INSERT INTO t VALUES (2, '{"a": 1, "a": 2}')""")
    assert "key id=2, column c (jsonb)" in job.error()
