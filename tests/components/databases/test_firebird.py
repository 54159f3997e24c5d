"""Where a database that Headrace knows nothing about would lose something."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.components.databases import Session
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import RunContext, Table


def test_a_type_is_native_if_it_keeps_every_digit_and_else_text(between):
    job = between("postgresql", "firebird")
    moment = datetime(2027, 1, 4, 8, 0, 0, 123456)
    long = Decimal("123456789012345678.123456789012")
    values = {
        "int": (1, 1),
        "numeric(18,2)": (Decimal("1.50"), Decimal("1.50")),
        "numeric(30,12)": (long, str(long)),
        "numeric": (Decimal("1.750"), "1.750"),
        "timestamp(3)": (moment.replace(microsecond=123000), moment.replace(microsecond=123000)),
        "timestamp": (moment, str(moment)),
        "time(0)": (time(8), time(8)),
        "time": (moment.time(), "08:00:00.123456"),
        "timestamptz": (moment.replace(tzinfo=UTC), f"{moment}+00:00"),
        "uuid": (UUID(int=7), str(UUID(int=7))),
        "interval": ("1 mon", "1 mon"),
        "json": ('{"n": 1.10}', '{"n": 1.10}'),
    }
    columns = {f"c{n}": type for n, type in enumerate(values)}
    job.source.create("t", columns, ["c0"], [[sent for sent, _ in values.values()]])
    job.run()
    assert job.target.rows("t") == [tuple(stored for _, stored in values.values())]
    assert job.verify() == {"unchanged": 1}


@pytest.mark.parametrize(
    ("source", "value", "target"),
    [
        ("timestamp", datetime(2027, 1, 4, 8, 0, 0, 123456), "timestamp"),
        ("time", time(8, 0, 0, 123456), "time"),
        ("double precision", 0.1 + 0.2, "float"),
        ("numeric(9,3)", Decimal("1.005"), "numeric(9,2)"),
        ("bigint", 2**40, "int"),
        ("text", "Ελλάδα", "varchar(20) CHARACTER SET WIN1252"),
        ("text", "abc   ", "varchar(3)"),
        ("date", "infinity", "date"),
    ],
)
def test_what_an_adopted_column_would_change_is_named(between, source, value, target):
    job = between("postgresql", "firebird")
    job.writer = {"adopt": True}
    job.source.create("t", {"id": "int", "v": source}, rows=[(1, None), (2, value)])
    job.target.create("t", {"id": "int", "v": target})
    assert "key id=2, column v" in job.error()
    assert job.target.rows("t") == []
    assert job.target.tables() == ["t"]


@pytest.mark.parametrize("target", ["firebird", "postgresql"])
def test_its_own_types_arrive(between, target):
    job = between("firebird", target)
    values = {
        "smallint": -(2**15),
        "float": 0.10000000149011612,
        "numeric(18,4)": Decimal("-99999999999999.9999"),
        "char(4)": "ä   ",
        "varchar(4) CHARACTER SET WIN1252": "€ß",
        "varchar(4) CHARACTER SET OCTETS": b"\xff\0",
        "time": time(23, 59, 59, 999900),
        "date": date.min,
    }
    columns = {f"c{n}": type for n, type in enumerate(values)}
    job.source.create("t", columns, ["c0"], [values.values()])
    job.run()
    assert job.target.rows("t") == [tuple(values.values())]
    assert job.verify() == {"unchanged": 1}


def test_names_that_were_made_in_quotes_are_found(between):
    job = between("firebird", "sqlite")
    job.source.run(
        'CREATE TABLE "members" ("id" int NOT NULL PRIMARY KEY, "v" int)',
        'INSERT INTO "members" VALUES (1, 2)',
    )
    job.reader = {"tables": ["members", {"name": "q", "query": 'SELECT * FROM "members"'}]}
    assert job.run() == {"inserted": 2}
    assert job.target.rows("members") == job.target.rows("q") == [(1, 2)]


@pytest.mark.parametrize(("default", "own"), [("UTF8", " COLLATE UNICODE_CI"), ("UNICODE_CI", "")])
def test_a_collation_does_not_hide_a_change_of_case(plain, job_of, default, own):
    job = job_of(plain("sqlite"), plain("firebird", collation=default))
    job.writer = {"adopt": True}
    job.source.create("t", {"id": "int", "v": "varchar(9)"}, rows=[(1, "Smith")])
    job.target.create("t", {"id": "int", "v": f"varchar(9){own}"}, rows=[(1, "SMITH")])
    assert job.run() == {"updated": 1}
    assert job.target.rows("t") == [(1, "Smith")]


@pytest.mark.parametrize("role", ["stage", "rows"])
def test_the_staging_table_of_a_killed_run_is_dropped_by_the_next(between, role):
    job = between("sqlite", "firebird")
    job.source.create("t", {"id": "int"}, rows=[(1,)])
    with job.target.session(RunContext()) as session:
        session.storage.stage(session.catalog.name(None, "t"), [], role)
        session.connection.commit()
    assert len(job.target.tables()) == 1
    job.run()
    assert job.target.tables() == ["t"]


def test_a_column_that_cannot_be_widened_is_named(between):
    job = between("postgresql", "firebird")
    job.source.create("t", {"id": "int", "v": "varchar(9)"}, rows=[(1, "a")])
    job.run()
    job.source.run("ALTER TABLE t ALTER v TYPE text")
    assert "Column v of t must become BLOB" in job.error()
    assert job.target.rows("t") == [(1, "a")]
    assert job.target.tables() == ["t"]


def test_rows_go_many_to_a_statement_where_the_dialect_can(between):
    job = between("sqlite", "sqlite")
    job.target.dialect = Session  # Firebird cannot, so SQLite plays a database without a folder.
    job.source.create("t", {"id": "int", "v": "text"}, (), [(n, str(n)) for n in range(1000)])
    sent = []
    sa.event.listen(
        job.target.engine, "before_cursor_execute", lambda *given: sent.append(given[2])
    )
    assert job.run() == {"inserted": 1000}
    assert [one.count("(?, ?, 1)") for one in sent if "(?, ?, 1)" in one] == [450, 100]
    assert job.target.rows("t") == job.source.rows("t")


def test_any_edits_leave_the_target_equal_to_the_source(plain):
    target = plain("firebird")
    row = st.tuples(
        st.none() | st.text(max_size=4),
        st.none() | st.binary(max_size=3),
        st.none() | st.integers(-(2**63), 2**63 - 1),
    )

    class Reader:
        def request(self, run):
            return [Table.of("t", self.records, ["id"])]

    @settings(max_examples=8)
    @given(st.dictionaries(st.integers(1, 4), row, min_size=1))
    def check(rows):
        rows = [(0, "", b"", 0), *((id, *rest) for id, rest in sorted(rows.items()))]
        reader, run = Reader(), RunContext("Import")
        reader.records = [dict(zip(("id", "s", "b", "n"), row, strict=True)) for row in rows]
        ImportController(reader, SqlWriter(target)).request(run)
        assert not run.failed
        assert set(rows) <= set(target.rows("t"))

    check()
