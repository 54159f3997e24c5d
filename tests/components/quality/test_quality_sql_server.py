"""No SQL Server is at hand, so the statements that it would get go through a T-SQL parser.

Each task first runs on SQLite, which then serves as the catalog for a connection that only takes
notes. This shows that the syntax is right, and nothing about the results.
"""

import re
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects.mssql import pymssql

from headrace.components.databases import mssql
from headrace.components.databases.mssql import repairs
from headrace.components.databases.mssql.catalog import column_type
from headrace.components.databases.portable import Name
from headrace.components.databases.sqlite.catalog import SqliteCatalog
from headrace.components.databases.sqlite.repairs import SqliteRepairs
from headrace.components.quality import (
    Check,
    Directories,
    Duplicates,
    Fill,
    Lookup,
    Mappings,
    Orphans,
    Purge,
    Range,
    Rollup,
)
from headrace.components.quality.engine.recorder import Recorder
from headrace.components.quality.journal.records import JournalTable
from headrace.components.quality.journal.undo import BatchUndo
from headrace.components.quality.workspace import Workspace
from headrace.framework import RunContext
from headrace.framework.quality import Assignment

sqlfluff = pytest.importorskip("sqlfluff.core")


class Result(list):
    rowcount = -1  # As under NOCOUNT.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def keys(self):
        return ["p", "tag"]

    def one(self):
        return 1, 1, 1

    def all(self):
        return []

    partitions = all

    def scalar_one(self):
        return 1


class Notebook:
    def __init__(self):
        self.dialect, self.statements = pymssql.dialect(), []
        self.dialect.server_version_info = (16,)
        self.dialect._setup_version_attributes()
        self.connection = SimpleNamespace(driver_connection=None)
        self.begin = self.commit = self.rollback = lambda: None
        self.info = {}

    def execute(self, statement, values=None):
        if values and statement.is_dml:
            statement = statement.values(values)
        elif values:
            statement = statement.bindparams(**{name: str(v) for name, v in values.items()})
        inline = {"literal_binds": True}
        return self.exec_driver_sql(
            str(statement.compile(dialect=self.dialect, compile_kwargs=inline))
        )

    def exec_driver_sql(self, text, *_, **options):
        self.statements.append(text)
        return Result()

    def scalar(self, statement, values=None):
        self.execute(statement, values)
        return 2

    scalars = execute


@pytest.fixture
def statements(erp_on, monkeypatch, tmp_path):
    erp = erp_on("sqlite")
    people = [f"(1, {n}, 'm{n // 2}', NULL, '2020-01-01')" for n in range(8)]
    erp.table("people (a INT, b INT, mail TEXT, v INT, at DATETIME, PRIMARY KEY (a, b))", *people)
    refers = "FOREIGN KEY (a, b) REFERENCES people ON DELETE"
    erp.table(
        f"visits (a INT, b INT, n INT, PRIMARY KEY (a, b, n), {refers} CASCADE)",
        "(1, 0, 1)",
        "(1, 2, 1)",
        "(1, 3, 1)",
        "(1, 3, 2)",
    )
    erp.table(
        f"notes (id INT PRIMARY KEY, a INT, b INT, {refers} SET NULL)", "(1, 1, 0)", "(2, 1, 3)"
    )
    erp.table("tags (id INTEGER PRIMARY KEY, p INT, tag INT)", "(1, 99, 1)", "(2, 98, 1)")
    erp.table("days (at DATE, mail TEXT, n INT, high INT)", "('2020-01-01', 'm1', 1, 1)")
    common, age = {"max_share": 1, "cascade": True}, {"column": "at", "older_than": timedelta(1)}
    lookup = Lookup(table="tags", on={"a": "tag"}, value="p", where="p = 99")
    sums = {"n": "count(*)", "high": "max(v)"}
    rules = {"not_null": ("v",), "unique": ("mail", "v"), "range": {"v": Range(min=1)}}
    rules |= {"like": {"mail": "m%"}, "freshness": {"at": timedelta(1)}}
    tasks = [
        Purge(table="people", where="b = 0", archive="old", **common, **age),
        Fill(table="people", column="v", lookup=lookup, missing=(0,)),
        Fill(table="tags", column="tag", expression="p + 1", missing=(1,)),
        Orphans(
            table="tags",
            columns=("p",),
            parent="notes",
            action="set_null",
            where="id = 1",
            **common,
        ),
        Orphans(table="visits", columns=("a", "b"), parent="people"),
        Mappings(table="tags", query="SELECT b AS p, a AS tag FROM people", **common),
        Duplicates(table="people", columns=("mail",), expressions=("a + 1",), by="v", max_share=1),
        Rollup(table="people", into="days", group_by=("mail",), aggregates=sums, **common, **age),
        Check(table="people", query="SELECT p, tag FROM tags", action="report", **rules),
        Directories(table="people", column="mail", root=tmp_path),
    ]
    run, notebook = erp.context(), Notebook()
    erp.controller(*tasks).request(run)
    assert not run.failed

    with erp.database.session(RunContext()) as sqlite:
        real = Workspace(Assignment(sqlite.connection, run))
        session = notebook.info["session"] = mssql.SESSION(notebook)
        session.catalog = sqlite.catalog
        monkeypatch.setattr(repairs.REPAIRS, "indexes", lambda _, name: real.dialect.indexes(name))
        for borrowed in "alters", "rounded":  # The types are SQLite's.
            method = staticmethod(getattr(real.sql, borrowed))
            monkeypatch.setattr(repairs.SqlServerSql, borrowed, method)

        def ensure(_, name, shape, index):
            repairs.REPAIRS(session).create(name, shape, index)
            return real.find(name)

        monkeypatch.setattr(Recorder, "ensure", ensure)
        for task in tasks:
            task.request(Assignment(notebook, erp.context()))
        journal = JournalTable(real)
        for id, _ in journal.runs(run.id)[0].batches:
            workspace, record = Workspace(Assignment(notebook, run)), journal.read(id)
            undo = BatchUndo(workspace, JournalTable(workspace), record)
            for change in record.steps:
                undo._undo(change)
    notebook.execute(sa.schema.CreateTable(journal.table))
    return notebook.statements


def faults(statement):
    parsed = sqlfluff.Linter(dialect="tsql").parse_string(statement)
    return [violation.description for violation in parsed.violations]


def test_every_statement_is_t_sql(statements):
    shapes = {re.sub(r"_headrace_\w+|\d+", "", text): text for text in statements}
    kinds = {text.removeprefix("SET NOCOUNT ON;").split()[0] for text in shapes}
    assert kinds >= {"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE"}
    assert {text: found for text in shapes.values() if (found := faults(text))} == {}
    # The parser lets these pass, though the server would not.
    for text in (re.sub("'[^']*'", "", text) for text in shapes.values()):
        assert not re.search(
            r"\(\w+\.\w+, [\w., ]+\) (IN|=|<|>)|\b(true|false)\b|DISTINCT FROM", text
        )


@pytest.mark.parametrize(
    "foreign", ["SELECT a FROM t LIMIT 1", "DELETE FROM t USING u WHERE t.a = u.a"]
)
def test_the_parser_notices_other_dialects(foreign):
    assert faults(foreign)


@pytest.fixture
def dialect():
    return repairs.REPAIRS(mssql.SESSION(Notebook()))


def test_rows_are_counted_by_the_server_and_not_by_the_driver(dialect):
    table = sa.table("t", sa.column("v"))
    assert dialect.delete(table, table.c.v == "50%") == 1
    assert dialect.update(table, {"v": sa.literal(1)}, sa.true()) == 1
    deleting, updating = dialect.connection.statements
    assert "WHERE t.v = '50%'; SELECT @@ROWCOUNT" in deleting
    assert "; SELECT @@ROWCOUNT" in updating


@pytest.mark.parametrize("type", ["datetime", "smalldatetime"])
@pytest.mark.parametrize("value", [date(2024, 3, 4), datetime(2024, 3, 4, 5), "2024-03-04 05:00"])
def test_a_date_is_not_read_in_the_logins_language(dialect, type, value):
    dialect.connection.execute(sa.select(dialect.sql.constant(value, column_type(type))))
    assert (
        f"CAST(CAST('{value}' AS DATETIME2) AS {type.upper()})" in dialect.connection.statements[0]
    )


def test_text_that_looks_like_a_date_stays_text(dialect):
    assert dialect.sql.constant("2024-03-04", column_type("nvarchar(20)")).value == "2024-03-04"


@pytest.mark.parametrize(
    ("own", "archived", "altered"),
    [
        (
            "nvarchar(9) COLLATE Latin1_General_CI_AS",
            "varchar(99) COLLATE Latin1_General_CI_AS",
            True,
        ),
        ("varchar(9) COLLATE Greek_CI_AS", "varchar(9) COLLATE Latin1_General_CI_AS", True),
        ("ntext", "text", True),
        ("datetime2(3)", "datetime", True),
        ("datetime2(0)", "smalldatetime", True),
        ("datetime", "smalldatetime", True),
        ("decimal(9,5)", "money", True),
        ("varchar(9) COLLATE Greek_CI_AS", "varchar(20) COLLATE Greek_CI_AS", False),
        ("varchar(9) COLLATE Greek_CI_AS", "nvarchar(9) COLLATE Latin1_General_CI_AS", False),
        ("smalldatetime", "datetime", False),
        ("datetime", "datetime", False),
        ("datetime", "datetime2(7)", False),
    ],
)
def test_an_archive_must_keep_every_character_and_digit(dialect, own, archived, altered):
    assert dialect.sql.alters(column_type(own), column_type(archived)) == altered


@pytest.mark.parametrize(
    ("said", "retried"),
    [
        ((1222, b"Lock request time out period exceeded."), True),
        (("40001", "[SQL Server]Transaction was deadlocked. (1205) (SQLExecDirectW)"), True),
        (
            ("Driver Error: General error; DDBC Error: Lock request time out period exceeded.",),
            True,
        ),
        ((2627, b"The duplicate key value is (1205)."), False),
    ],
)
def test_a_lock_is_recognised_from_every_driver(dialect, said, retried):
    assert dialect.is_lock_error(Exception(*said)) == retried


def test_a_login_that_cannot_see_the_catalog_is_refused(dialect):
    dialect.connection.scalar = lambda _: 0
    assert "VIEW DEFINITION" in dialect.rules(Name(None, "t")).refusal


@pytest.fixture
def stand_in(erp_on, monkeypatch):
    """SQLite, asking its catalog about masks and policies as SQL Server does."""
    monkeypatch.setattr(SqliteRepairs, "require_visible", repairs.REPAIRS.require_visible)
    erp = erp_on("sqlite")
    erp.table("staff (id INT PRIMARY KEY, pay INT)", "(1, NULL)", "(2, 5)")
    erp.table("t (id INT PRIMARY KEY, v INT)", "(2, NULL)")
    return erp


def test_rows_that_a_policy_may_hide_make_no_orphans(stand_in, monkeypatch):
    monkeypatch.setattr(SqliteCatalog, "policies", lambda _, t: "policy p" * (t.name == "staff"))
    for task in (
        Orphans(table="t", columns=("id",), parent="staff"),
        Mappings(table="t", query="SELECT id FROM staff"),
    ):
        assert "policy p may hide rows" in stand_in.refused(task)


def test_masks_are_never_stored_as_values(stand_in, monkeypatch):
    erp = stand_in
    monkeypatch.setattr(SqliteCatalog, "masked", lambda _, name: ["pay"] * (name.table == "staff"))
    for task in (
        Purge(table="staff", where="id = 1"),
        Fill(table="t", column="v", lookup=Lookup(table="staff", on={"id": "id"}, value="pay")),
        Fill(table="t", column="v", expression="(SELECT max(pay) FROM [staff])"),
        Mappings(table="t", query="SELECT s.id, pay AS v FROM t, staff s"),
    ):
        assert "mask of staff.pay" in erp.refused(task)
    assert erp.repair(Check(table="staff", not_null=("pay",), action="report")).found == 1
    assert erp.repair(Fill(table="t", column="v", value=1)).counts.updated == 1


def test_no_guard_trusts_a_negative_count(erp_on, monkeypatch):
    erp = erp_on("postgresql")
    erp.table("t (id INT PRIMARY KEY)", "(1)", "(2)", "(3)")
    monkeypatch.setattr(sa.CursorResult, "rowcount", -1)
    assert "how many rows" in erp.refused(Purge(table="t", where="id > 1", max_rows=1))
    assert "how many rows" in erp.refused(Purge(table="t", where="id = 1"))
