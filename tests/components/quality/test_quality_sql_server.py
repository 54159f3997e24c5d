"""No SQL Server is at hand, so the statements that it would get go through a T-SQL parser.

Each task first runs on SQLite, which then serves as the catalog for a connection that only takes
notes. This shows that the syntax is right, and nothing about the results.
"""

import re
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects.mssql import pymssql

from headrace.components.databases import mssql
from headrace.components.databases.mssql.repairs import SqlServerRepairs
from headrace.components.databases.portable.repairs import Repairs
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
from headrace.components.quality.records import Records
from headrace.components.quality.repair import Repair
from headrace.components.quality.undo import Reversal
from headrace.components.quality.workspace import Workspace
from headrace.framework import RunContext
from headrace.framework.quality import Assignment

sqlfluff = pytest.importorskip("sqlfluff.core")


class Answer(list):
    rowcount = 1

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


class Recorder:
    def __init__(self):
        self.dialect, self.statements = pymssql.dialect(), []
        self.dialect.server_version_info = (16,)
        self.dialect._setup_version_attributes()
        self.connection = SimpleNamespace(driver_connection=None)
        self.begin = self.commit = self.rollback = lambda: None
        self.begin_nested = nullcontext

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
        return Answer()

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
    run, recorder = erp.context(), Recorder()
    erp.controller(*tasks).request(run)
    assert not run.failed

    with erp.database.session(RunContext()) as sqlite:
        real = Workspace(Assignment(sqlite.connection, run))
        session = mssql.SESSION(recorder)
        session.catalog = sqlite.catalog
        repairs = SqlServerRepairs(session)
        for borrowed in "indexes", "alters", "rounded":  # The types are SQLite's.
            setattr(repairs, borrowed, getattr(real.sql, borrowed))
        monkeypatch.setattr(Repairs, "on", lambda _: repairs)

        def ensure(_, name, shape, index):
            repairs.create(name, shape, index)
            return real.find(name)

        monkeypatch.setattr(Repair, "ensure", ensure)
        for task in tasks:
            task.request(Assignment(recorder, erp.context()))
        records = Records(real)
        for id, _ in records.of(run.id, None):
            reversal = Reversal(Workspace(Assignment(recorder, run)), records, id)
            for step in records.read(id).steps:
                reversal._take_back(step)
    recorder.execute(sa.schema.CreateTable(records.table))
    return recorder.statements


def faults(statement):
    parsed = sqlfluff.Linter(dialect="tsql").parse_string(statement)
    return [violation.description for violation in parsed.violations]


def test_every_statement_is_t_sql(statements):
    shapes = {re.sub(r"_headrace_\w+|\d+", "", text): text for text in statements}
    assert {text.split()[0] for text in shapes} >= {
        "SELECT",
        "INSERT",
        "UPDATE",
        "DELETE",
        "CREATE",
    }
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
