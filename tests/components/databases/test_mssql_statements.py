"""Has a T-SQL parser read what reader and writer send to SQL Server.

No server runs here. A script answers in its place, so these tests prove syntax and nothing more.
"""

import re
from contextlib import nullcontext
from datetime import timedelta
from decimal import Decimal
from functools import cache
from uuid import UUID

import pymssql
import pytest
import sqlglot
from importing import advised
from pymssql import _mssql
from sqlfluff.core import Linter
from sqlglot import exp

from headrace.components.databases import SqlDatabase, Unreachable
from headrace.components.databases.portable import transfer
from headrace.components.writers.sql.bookkeeping import Bookkeeping, SyncState
from headrace.components.writers.sql.loading import first_load
from headrace.framework import RunContext
from headrace.framework.testing import ManualClock

CI = "SQL_Latin1_General_CP1_CI_AS"
TEXT = "a'%s\\\n".encode("utf-16-le")
# By column: type, length, precision, scale and collation, and a value as the server would send it.
COLUMNS = {
    "id": ("int", 4, 10, 0, None, 1),
    "code": ("varchar", 9, 0, 0, CI, TEXT),
    "vat %": ("money", 8, 19, 4, None, Decimal("1.5000")),
    "a]:b": ("decimal", 9, 9, 2, None, Decimal("-1.50")),
    "changed": ("datetime", 8, 23, 3, None, "2020-01-04 08:00:00.003"),
    "fine": ("datetime2", 8, 27, 7, None, "2020-01-04 08:00:00.1234567"),
    "zoned": ("datetimeoffset", 10, 34, 7, None, "2020-01-04 08:00:00.1234567 +00:00"),
    "clock": ("time", 5, 16, 7, None, "08:00:00.5000000"),
    "day": ("date", 3, 10, 0, None, "0001-01-01"),
    "flag": ("bit", 1, 1, 0, None, True),
    "ratio": ("float", 8, 53, 0, None, 0.1),
    "guid": ("uniqueidentifier", 16, 0, 0, None, str(UUID(int=10)).upper()),
    "notes": ("text", 16, 0, 0, CI, TEXT),
    "picture": ("image", 16, 0, 0, None, b""),
    "document": ("xml", -1, 0, 0, None, "<a/>".encode("utf-16-le")),
    "node": ("hierarchyid", 892, 0, 0, None, "/1/".encode("utf-16-le")),
    "place": ("geography", -1, 0, 0, None, b"\xe6\x10"),
    "version": ("timestamp", 8, 0, 0, None, bytes(8)),
    "anything": ("sql_variant", 8016, 0, 0, None, None),
}
KEY = ["id", "code"]


def described(names, nullable=True):
    return [(name, nullable and name not in KEY, *COLUMNS[name][:5]) for name in names]


class Script:
    """Stands in for a connection and its cursor. The first pattern found in a statement answers."""

    def __init__(self):
        self.sent, self.answers, self.description, self.rowcount = [], {}, None, 1
        self.usual = {
            "@@version": [("Microsoft SQL Server 2019 - 15.0.2000.5",)],
            r"^SELECT schema_name\(\)": [("dbo",)],
            "system_views": [("dm_exec_sessions",)],
            "transaction_isolation_level": [("READ COMMITTED",)],
            r"^SELECT SCHEMA_NAME\(schema_id": [],
            r"filter_definition|index_columns AS ind_col|INFORMATION_SCHEMA|all_objects": [],
            "@@SPID": [(55, "2020-01-04T08:00:00")],
            "AS rejected": [(None, None, None, 0)],
            "sp_getapplock": [(0,)],
            "is_computed": [("version",)],
            "sys.columns": [],
            "sys.indexes": [(name,) for name in KEY],
            "sys.key_constraints": [("PK_t",)],
            "sys.identity_columns": [("id",)],
            "sys.partitions": [(1,)],
            r"^SELECT count\(CASE": [(1, 2)],
            r"^SELECT count\(\*\).* JOIN ": [(0,)],
            r"^SELECT count\(\*\)": [(1,)],
        }

    def execute(self, statement, parameters=None):
        if parameters:
            statement = _mssql.substitute_params(statement, parameters).decode()
        self.sent.append(statement)
        answers = [*self.answers.items(), *self.usual.items()]
        found = next((a for text, a in answers if re.search(text, statement, re.S)), [])
        self.rows = list(found(statement) if callable(found) else found)
        asks = re.match(r"\s*(SELECT|DECLARE)", statement, re.I)
        width = len(self.rows[0]) if self.rows else max(len(re.findall(r" AS v\d", statement)), 1)
        self.description = [(f"c{n}", 1, *[None] * 5) for n in range(width)] if asks else None

    def executemany(self, statement, parameters):
        for one in parameters:
            self.execute(statement, one)

    def fetchmany(self, count):
        taken, self.rows = self.rows[:count], self.rows[count:]
        return taken

    def fetchall(self):
        return self.fetchmany(len(self.rows))

    def fetchone(self):
        return next(iter(self.fetchmany(1)), None)

    def cursor(self):
        return self

    def commit(self, *_):
        pass

    rollback = close = autocommit = commit


def row_of(statement):
    """The values of the columns that a SELECT names, in their order."""
    selected = sqlglot.parse_one(statement, "tsql").expressions
    known = COLUMNS | {"_headrace_row": [0]}
    return [tuple(known[one.find(exp.Column).name][-1] for one in selected)]


@pytest.fixture
def job(monkeypatch, job_of):
    """Copies one row with a column of each type. Afterwards, all that was sent is parsed."""
    scripts = {"shop": Script(), "erp": Script()}
    monkeypatch.setattr(pymssql, "connect", lambda database, **_: scripts[database])
    monkeypatch.setattr(transfer, "_bag", lambda *_: None)  # A script stores nothing.
    ends = iter([True, False] * 9)
    scripts["shop"].answers = {
        "sys.objects.*'U'": [("t",)],
        "sys.columns": described(COLUMNS),
        "dm_exec_describe": [(None, *column) for column in described(COLUMNS)],
        "OFFSET \\d": lambda statement: row_of(statement) if next(ends) else [],
        r" AS v0.*WHERE t.id >= ": [],
        " AS v0": row_of,
    }
    scripts["erp"].usual[r"WHERE \S+_headrace_batch\]? = "] = row_of
    job = job_of(*(SqlDatabase(f"mssql://etl@127.0.0.1/{name}", name) for name in scripts))
    job.asked, job.sent = scripts["shop"].sent, scripts["erp"].sent
    job.source_answers, job.answers = scripts["shop"].answers, scripts["erp"].answers
    yield job
    for statement in dict.fromkeys(job.asked + job.sent):
        check(statement)


LINTER = Linter(dialect="tsql")


@cache
def check(statement):
    if not re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE)", statement):
        # SQLFluff is slow, but knows more of T-SQL: all but a doubled bracket and KILL.
        known = statement.replace("]]", "").replace(") KILL ", ") PRINT ")
        assert not LINTER.parse_string(known).violations, statement
        return
    # SQLGlot lets some things pass that SQL Server does not.
    tree = sqlglot.parse_one(statement, "tsql")
    tests = (exp.Predicate, exp.Connector, exp.Not, exp.Exists)
    for select in tree.find_all(exp.Select):
        assert not any(isinstance(one.unalias(), tests) for one in select.expressions), statement
        assert not (select.parent and select.args.get("order")) or select.args.get("limit")
    conditions = [node.this for node in tree.find_all(exp.Where, exp.Not, exp.Having)]
    conditions += [when.this for when in tree.find_all(exp.If) if not when.parent.this]
    conditions += [
        side for node in tree.find_all(exp.Connector) for side in node.iter_expressions()
    ]
    assert all(isinstance(one.unnest(), tests) for one in conditions), statement
    assert not any(count.find(exp.Select) for count in tree.find_all(exp.AggFunc)), statement
    assert all(isinstance(row.parent, exp.Values) for row in tree.find_all(exp.Tuple)), statement
    assert not tree.find(exp.Boolean), statement


def has(statements, *patterns):
    """Whether statements with these patterns were sent, in this order."""
    rest = iter(statements)
    return all(any(re.search(pattern, one, re.S) for one in rest) for pattern in patterns)


def entry(state):
    """Answers that the job has this state, under the id that is asked for."""
    return lambda statement: [(re.search("[0-9a-f]{40}", statement)[0], "Import", state, 0)]


def existing(job, columns, ours=False):
    job.writer["adopt"] = True
    state = SyncState(created=ours, columns=[column[0] for column in columns] if ours else [])
    job.answers |= {
        "sys.objects.*'U'": [("tables",), ("rejects",)],
        "AS rejected": entry(state.model_dump_json()),
        "is_nullable": columns,
    }


def test_a_first_load(job):
    job.writer = {"schema": "Shop.Prod"}
    job.run()
    assert has(
        job.asked, "SET LOCK_TIMEOUT 60000", "OFFSET 1\\d+ ROWS", f"AS varchar.9.. COLLATE {CI}"
    )
    assert has(
        job.sent,
        "sp_getapplock",
        "CREATE SCHEMA headrace",
        r"CREATE TABLE \[#headrace_stage\].*notes nvarchar\(max\) COLLATE DATABASE_DEFAULT NULL",
        r"VALUES \(1, CAST\(0x\w+ AS nvarchar\(max\)\), 1.5000, -1.50, '2020-01-04T08:00:00.003',"
        r" '2020-01-04T08:00:00.1234567', '2020-01-04T08:00:00.1234567\+00:00', '08:00:00.5',",
        r"CREATE TABLE \[Shop.Prod\].t .*version varbinary\(8\) NULL",
        r"INSERT INTO \[Shop.Prod\].t ",
        r"DROP TABLE \[#headrace_stage\]",
        "sp_releaseapplock",
    )


@pytest.mark.parametrize("sifted", [False, True])
def test_a_first_load_in_several_commits(job, monkeypatch, sifted):
    states = {}
    monkeypatch.setattr(Bookkeeping, "save", lambda _, name, state: states.update({name: state}))
    monkeypatch.setattr(Bookkeeping, "state", lambda _, name: states.get(name, SyncState()))
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    job.source_answers[r" AS v0.*WHERE t.id >= "] = row_of
    if sifted:  # The first page does not come back as it went in.
        verdicts = iter([1, 2])
        monkeypatch.setattr(transfer, "_bag", lambda *_: next(verdicts, None))
        job.writer["max_rejected"] = 1
    job.run()
    assert has(
        job.sent,
        r"INSERT INTO \[#headrace_stage\]",
        "CREATE TABLE _headrace_load_.* PRIMARY KEY",
        *[r"INSERT INTO _headrace_load_.*FROM \[#headrace_stage\]"] * 2,
        *[r"row_number\(\) OVER \(ORDER BY \(SELECT NULL\)\)"] * sifted,
        "CREATE TABLE t ",
        "INSERT INTO t ",
        "sp_releaseapplock",
    )


@pytest.mark.parametrize(
    ("on_missing", "sent"), [("delete", "DELETE FROM t"), ("mark", "SET _?.?_deleted_at")]
)
def test_an_adopted_table(job, on_missing, sent):
    job.writer = {"on_missing": on_missing}
    existing(job, described(COLUMNS))
    job.answers["sys.foreign_keys"] = [
        (7, "SET_NULL", False, "dbo", "child", "dbo", "t", "t", "id")
    ]
    job.run(allow_deletes=True)
    assert has(
        job.sent, sent, "UPDATE t SET", "IDENTITY_INSERT t ON", "INSERT INTO t ", "INSERT t OFF"
    )
    assert not has(job.sent, "INSERT INTO t .*version")


@pytest.mark.parametrize("found", [False, True])
def test_a_dry_run_writes_only_to_tempdb(job, found):
    if found:
        existing(job, [("id", False, "smallint", 2, 5, 0, None), *described(["code"])], ours=True)
    job.run(dry_run=True, verify=True, full=True)
    writes = [one for one in job.sent if re.match("INSERT|UPDATE|DELETE|CREATE|ALTER|DROP", one)]
    assert writes
    assert all("#headrace_stage" in one for one in writes)


def test_a_key_is_widened_without_its_constraint(job):
    existing(job, [("id", False, "smallint", 2, 5, 0, None), *described(["code"])], ours=True)
    job.run()
    dropped, added = (
        r"DROP CONSTRAINT \[PK_t\]",
        r"ADD CONSTRAINT \[PK_t\] PRIMARY KEY \(id, code\)",
    )
    assert has(job.sent, "ADD ratio float NULL", dropped, "ALTER COLUMN id int NOT NULL", added)


def test_a_query_without_a_key_replaces_its_table(job):
    job.reader = {"tables": [{"name": "q", "query": "SELECT * FROM t WHERE code LIKE 'a%'"}]}
    existing(job, described(["id", "code"]), ours=True)
    job.answers["sys.indexes"] = []
    job.run()
    assert has(job.asked, "dm_exec_describe_first_result_set")
    assert has(job.sent, "DELETE FROM q", "INSERT INTO q")


def test_a_cursor(job):
    job.reader = {"tables": [{"name": "t", "cursor": "changed"}]}
    existing(job, described(COLUMNS))
    resumed(job)
    assert has(
        job.asked, r"changed >= CAST\(CAST\('2020-01-04T07:00:00.003' AS datetime2\) AS datetime"
    )


def test_a_refused_row_is_rolled_back_to_a_savepoint_and_kept(job):
    def refuse(_):
        raise pymssql.IntegrityError(547, b"It conflicted.DB-Lib error message 20018, severity 16")

    job.writer = {"max_rejected": 1}
    existing(job, described(COLUMNS))
    job.answers["^INSERT INTO t "] = refuse
    job.answers[r"^SELECT .*_headrace_row\]? IN "] = [
        tuple(c[-1] for n, c in COLUMNS.items() if n != "version")
    ]
    (part,) = job.attempt().parts.values()
    assert not part.error
    assert [sample.reason for sample in part.samples] == ["It conflicted"]
    undone = "INSERT INTO t ", "IDENTITY_INSERT t OFF", "ROLLBACK TRANSACTION"
    assert has(job.sent, "SAVE TRANSACTION", *undone, "INSERT INTO headrace.rejects")
    assert job.rejects() == []
    assert has(job.sent, "FROM headrace.rejects.*ORDER BY")


def test_a_deadlock_is_tried_again_and_a_held_lock_is_named(job):
    errors = [pymssql.OperationalError(1205, b"Chosen as the deadlock victim.")]

    def once(_):
        if errors:
            raise errors.pop()
        return []

    job.answers["^INSERT INTO t "] = once
    job.run()
    assert has(job.sent, "INSERT INTO t ", "INSERT INTO t ")
    job.answers["sp_getapplock"] = [(-1,)]
    assert "Timed out waiting" in job.error()


def test_cancelling_kills_the_session_only_while_it_is_ours(job):
    with job.target.session(RunContext()) as session:
        session.interrupt()
    assert has(job.sent, "session_id = 55 AND .* = '2020-01-04T08:00:00'. KILL 55")


def test_a_list_of_values_has_at_most_1000_rows_and_no_parameter(job):
    job.source_answers["sys.columns"] = described(["id"])
    job.source_answers["sys.indexes"] = []
    job.source_answers[" AS v0"] = [(n,) for n in range(2100)]
    job.run()
    loads = [one for one in job.sent if one.startswith("INSERT INTO [#")]
    assert [one.count("), (") + 1 for one in loads] == [1000, 1000, 100]
    job.sent[:] = loads[-1:]


def test_a_name_in_another_case_does_not_get_past_the_cascade_guard(job):
    job.writer = {"on_missing": "delete"}
    existing(job, described(COLUMNS))
    job.answers |= {
        r"^SELECT SCHEMA_NAME\(schema_id": [("DBO", "T")],
        "sys.foreign_keys": [(7, "CASCADE", False, "dbo", "child", "dbo", "T", "t", "id")],
        r"^SELECT count\(\*\).* JOIN ": [(4,)],
        r"^SELECT count\(\*\).*EXISTS": [(1,)],
        r"^SELECT count\(\*\)": [(9,)],
    }
    assert "4 rows of child refer to rows of T" in job.error()
    assert has(job.sent, "SET NOCOUNT OFF")


def test_masked_columns_and_security_policies_are_named(job):
    job.source_answers |= {r"^SELECT OBJECT_ID": [(1,)], "sys.masked_columns": [("code",)]}
    assert job.attempt().parts["t"].notes == ["code come masked. Grant the login UNMASK"]
    job.source_answers["sys.security_policies"] = [("tenants",)]
    assert "(policy tenants on t)" in job.error()


def resumed(job):
    """Run, and then again with the state that was saved."""
    job.run()
    saved = next(re.search("N'({.*})'", s)[1] for s in job.sent if "INTO headrace.tables" in s)
    job.answers["AS rejected"] = entry(saved.replace("''", "'"))
    job.answers[r"^SELECT TOP 1 .* AS v0 .FROM t .WHERE t.id = "] = row_of
    return job.attempt().parts["t"].notes


def test_a_rowversion_cursor_stays_below_open_transactions(job):
    job.reader = {"tables": [{"name": "t", "cursor": "version"}]}
    existing(job, described(COLUMNS))  # Its own rowversion has the cursor's name.
    assert resumed(job) == [f"read from {bytes(8)}"]
    assert has(job.asked, r"t.version < MIN_ACTIVE_ROWVERSION\(\)", "t.version >= 0x0")


def test_a_cursor_with_seven_digits_is_saved(job):
    job.reader = {"tables": [{"name": "t", "cursor": "fine"}]}
    existing(job, described(COLUMNS))
    assert resumed(job) == ["read from 2020-01-04 07:00:00.123456"]


def test_the_seventh_digit_can_be_cut_for_another_database(job, plain):
    job.target = plain("sqlite")
    job.source_answers["sys.columns"] = described([*KEY, "fine", "zoned"])
    job.reader |= advised(job.error())
    job.run()
    cut = "2020-01-04 08:00:00.123456"
    assert job.target.rows("t", "fine", "zoned") == [(cut, f"{cut}+00:00")]


def test_an_identity_outside_the_key_is_left_out_of_the_update(job):
    job.reader = {"tables": [{"name": "t", "key": ["code"]}]}
    existing(job, described(COLUMNS))
    job.run()
    (update,) = [one for one in job.sent if one.startswith("UPDATE t")]
    assert not re.search(r"(SET |, )(t\.)?id ?=", update)
    job.answers[r"^SELECT .*t.id != _headrace_staged.id"] = [(TEXT,)]
    assert "column id differs" in job.error()


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_read_before_deleting_takes_a_snapshot_or_warns(job, allowed):
    job.writer = {"on_missing": "mark"}
    existing(job, described(COLUMNS))
    job.source_answers["snapshot_isolation_state"] = [(allowed,)]
    notes = job.attempt(allow_deletes=True).parts["t"].notes
    assert has(job.asked, "ISOLATION LEVEL SNAPSHOT", " AS v0") == allowed
    assert any("ALLOW_SNAPSHOT_ISOLATION" in note for note in notes) != allowed


def test_the_lock_is_released_after_a_failure(job):
    def fail(_):
        raise pymssql.OperationalError(1105, b"The filegroup is full.")

    job.answers["^INSERT INTO t "] = fail
    assert "filegroup is full" in job.error()
    assert has(job.sent, "INSERT INTO t ", "sp_releaseapplock")


@pytest.mark.parametrize(("refusals", "wakes"), [(12, True), (13, False)])
def test_a_paused_database_has_two_minutes_to_wake(job, monkeypatch, refusals, wakes):
    connect, errors = pymssql.connect, [pymssql.OperationalError((40613, b"Not now."))] * refusals

    def waking(**arguments):
        assert arguments["encryption"] == "require"
        if errors:
            raise errors.pop()
        return connect(**arguments)

    monkeypatch.setattr(pymssql, "connect", waking)
    job.clock = ManualClock()
    start = job.clock.now()
    with nullcontext() if wakes else pytest.raises(Unreachable, match="Not now"):
        job.run()
    assert job.clock.now() - start == timedelta(minutes=2)


def test_lookups_owned_rows_and_history(job):
    lookup = {"table": "codes", "on": {"flag": "flag", "code": "code"}, "value": "day"}
    own = {"key": ["id"], "owns": {"code": "a"}, "lookups": {"day": lookup}, "history": True}
    job.source_answers["sys.columns"] = described(["id", "flag", "ratio"])
    job.source_answers["sys.indexes"] = [("id",)]
    job.writer = {"on_missing": "delete", "tables": {"t": own}}
    job.answers["is_nullable.*t_history"] = []
    existing(job, described(COLUMNS))
    job.answers["sys.objects.*'U'"] += [("t",)]
    job.run(allow_deletes=True)
    assert has(
        job.sent,
        r"INSERT INTO \[#headrace_rows\].*row_number\(\) OVER",
        "CREATE TABLE t_history",
        "INSERT INTO t ",
        "INSERT INTO t_history",
    )
