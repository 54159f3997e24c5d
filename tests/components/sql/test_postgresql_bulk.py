"""Files reach PostgreSQL in its binary format, and leave it in blocks. No value changes."""

import time
from collections import Counter
from dataclasses import replace
from datetime import UTC
from decimal import Decimal as D

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace.components.databases.postgresql import binary, digests
from headrace.components.databases.postgresql.transfer import BINARY
from headrace.components.encodings import ARROW_TEXT, arrow_text
from headrace.components.encodings.copy_text import COPY_TEXT
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.framework import Delivery, HeadraceError, Page, Pull

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?", fullmatch=True).map(D)
VALUES = {
    "text": st.text(st.characters(codec="utf-8", min_codepoint=1)) | st.text("\\N\t\n"),
    "json": st.sampled_from(["[1.10]", '{"b":1, "a":"\\n"}']),
    "boolean": st.booleans(),
    "smallint": st.integers(-(2**15), 2**15 - 1),
    "integer": st.integers(-(2**31), 2**31 - 1),
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "double precision": st.floats(),
    "numeric": NUMBERS | st.sampled_from([D("-0.00"), D("0.00001"), D(10_000)]),
    "date": st.dates(),
    "timestamp without time zone": st.datetimes(),
    "timestamp with time zone": st.datetimes(timezones=st.just(UTC)),
}


@pytest.fixture
def erp(new_database):
    return new_database("postgresql", "erp")


@pytest.fixture
def server(erp):
    with sa.create_engine(erp.url, poolclass=sa.NullPool).connect() as connection:
        yield connection.connection.driver_connection


@settings(max_examples=60)
@given(st.lists(st.tuples(*(st.none() | v for v in VALUES.values())), min_size=1, max_size=8))
@example([(None,) * len(VALUES)])
def test_binary_rows_are_what_the_server_makes_of_their_text(server, rows):
    columns = [arrow_text.from_values(values) for values in zip(*rows, strict=True)]
    declared = ", ".join(f"c{n} {type}" for n, type in enumerate(VALUES))
    given = {
        "binary": b"PGCOPY\n\xff\r\n\0" + bytes(8) + binary.rows(columns, [*VALUES]) + b"\xff\xff",
        "text": arrow_text.to_lines(columns),
    }
    stored = {}
    for format, data in given.items():
        server.execute(f"CREATE TEMP TABLE t ({declared})")
        with server.cursor().copy(f"COPY t FROM STDIN (FORMAT {format})") as copy:
            copy.write(data)
        stored[format] = server.execute("SELECT t::text FROM t").fetchall()
        server.rollback()
    assert stored["binary"] == stored["text"]


@pytest.mark.parametrize(
    ("type", "value"), [("decimal", "1" * 300 + ".5"), ("time", "08:00:00"), ("binary", "\\x00")]
)
def test_what_has_no_binary_form_goes_as_text(erp, server, read, new_run, type, value):
    table = read(f"n,v\n1,{value}\n", table="t", columns={"v": type})
    SqlWriter(erp).request(Delivery([table], new_run()))
    assert server.execute("SELECT v::text FROM t").fetchall() == [(value,)]


@pytest.mark.parametrize("timeout", [0, 500])
def test_many_pages_of_both_formats_arrive_in_order(erp, server, read, new_run, timeout):
    erp.run(f"ALTER DATABASE {erp.url.database} SET statement_timeout = {timeout}")
    erp.close()
    numbers = [str(n) if n % 25 else "9" * 200 for n in range(1, 60)]

    def pages(pull):
        for number in numbers:
            time.sleep(0.6 * (number == "5"))  # A source's pause is no slow statement.
            yield Page(pa.record_batch([arrow_text.strings([number])], ["v"]), ARROW_TEXT)

    table = replace(read("v\n1.5\n", table="t"), source=pages)
    SqlWriter(erp).request(Delivery([table], run := new_run()))
    assert (run.failed, run.counts.inserted) == ([], 59)
    assert server.execute("SELECT v::text FROM t").fetchall() == [(n,) for n in numbers]


def test_a_nul_character_is_named(erp, read, new_run):
    table = read('{"n": 1, "v": "a\\u0000"}', ".jsonl", key=["n"])
    SqlWriter(erp).request(Delivery([table], run := new_run()))
    assert "key n=1, column v" in run.failed[0].error


def test_a_long_export_is_whole_or_fails(erp, write, read, new_run, tmp_path):
    def export(value):
        query = f"SELECT n, {value} AS v FROM generate_series(1, 30000) n"
        (table,) = SqlReader(erp, [{"name": "t", "query": query}]).request(new_run())
        write(tmp_path / "t.parquet", table)

    export("repeat('ü', 50) || chr(10) || n")
    with pytest.raises(HeadraceError, match="division by zero"):
        export("1 / (n - 29999)")
    found = [record["v"] for record in read(tmp_path / "t.parquet").records()]
    assert found == [f"{'ü' * 50}\n{n}" for n in range(1, 30001)]


def test_an_export_shows_one_moment(erp, write, read, new_run, tmp_path):
    erp.run(
        "CREATE TABLE t AS SELECT generate_series(1, 60000) id, 1 v",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    (table,) = SqlReader(erp).request(new_run())

    def changing(pull):
        for page in table.pages(pull):
            erp.run("UPDATE t SET v = 2 WHERE id = 60000")
            yield page

    write(path := tmp_path / "t.csv", replace(table, source=changing))
    assert Counter(record["v"] for record in read(path).records()) == {1: 60000}


ODD = {
    "numeric": ["1.0", "1.00", "'NaN'"],
    'text COLLATE "POSIX"': ["''", r"'\N'", r"E'\b\f\n\r\t\013\\ü'", r"'\t'", r"E'\t'"],
    "char(3)": ["''", "'a'"],
    "double precision": ["0", "'-0'", "0.1", "0.10000000000000002"],
    "boolean": ["true", "false"],
    "bytea": ["''", r"'\x00'"],
    "timestamptz": ["'2026-01-01 00:00+00'", "'infinity'"],
    "json": [r"""'{"a": "\n"}'""", r"""'{"a":"\n"}'"""],
    "text[]": ["'{NULL}'", """'{"NULL"}'""", "'{}'"],
    "inet": ["'10.0.0.1'", "'10.0.0.1/8'"],
    "pair": ["ROW(NULL, NULL)", "ROW(1, '')"],
}


@pytest.mark.parametrize("encodings", [(BINARY,), (COPY_TEXT,), (ARROW_TEXT,), ()])
def test_the_server_makes_the_digest_of_the_rows_that_it_sent(erp, new_run, encodings):
    declared = ", ".join(f"c{n} {type}" for n, type in enumerate(ODD))
    erp.run(
        "CREATE TYPE pair AS (a int, b text)",
        f"CREATE TABLE t (id int PRIMARY KEY, {declared})",
        "INSERT INTO t (id) VALUES (1), (2)",
    )
    (table,) = SqlReader(erp).request(new_run())
    seen = set()
    for change in ["id = 1", *(f"c{n} = {v}" for n, own in enumerate(ODD.values()) for v in own)]:
        erp.run(f"UPDATE t SET {change} WHERE id = 1")
        sent = {}
        list(table.pages(Pull(encodings, span=(None, None), digests=sent)))
        erp.run("UPDATE t SET id = 2 WHERE id = 2")  # Now the rows lie in another order.
        made = {span: digest.partition(":")[0] for span, digest in sent.items()}
        list(table.pages(Pull(keys=(), digests=made)))
        assert made == sent
        assert seen.isdisjoint(sent.values())
        seen.add(sent[None, None])


def test_a_range_that_has_outgrown_digests_never_seems_the_same(erp, new_run, monkeypatch):
    monkeypatch.setattr(digests, "MOST_BYTES", 2)
    erp.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    (table,) = SqlReader(erp).request(new_run())
    before, after, made = {}, {}, {(None, None): "text"}
    list(table.pages(Pull(digests=before)))
    erp.run("INSERT INTO t VALUES (2)")
    list(table.pages(Pull(digests=after)))
    list(table.pages(Pull(keys=(), digests=made)))
    assert (len(before), after) == (1, {})
    assert made != before


def test_a_large_table_comes_in_the_same_order_after_a_read_that_was_given_up(erp, new_run):
    erp.run(
        "CREATE UNLOGGED TABLE t (n int, v text) WITH (fillfactor = 10)",
        "INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, 5000) n",
        "SELECT FROM t LIMIT 2500",
    )
    (table,) = SqlReader(erp).request(new_run())
    assert [record["n"] for record in table.records()] == list(range(1, 5001))
