"""The journal: exact values, rows that have changed since, and expiry."""

from datetime import timedelta
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.components.quality import Duplicates, Fill, Lookup, Mappings, Orphans, Purge
from headrace.framework import HeadraceError, RunContext
from headrace.framework.runs import Undo

TEXTS = ["''", "' '", "'NULL'", r"'\N'", "'a'", "'A'", "'a '", "'tab\there\n'", r"'end\'", "'😀'"]
DIGITS = ["123456789012345678.123456789012", "-0.000000000001", "1.75"]
TIMES = ["'0001-01-01 00:00:00'", "'9999-12-31 23:59:59.999999'", "'2027-03-28 02:30:00.000001'"]
FLOATS = ["0.1", "1.7976931348623157e308", "2.2250738585072014e-308", "0.30000000000000004"]
AWKWARD = {
    "sqlite": {
        "TEXT COLLATE NOCASE": [*TEXTS, "x'00ff'", "'007'"],
        "DECIMAL(30,12)": DIGITS,
        "DATETIME": [*TIMES, "1799000000"],
        "REAL": [*FLOATS, "9e999"],
        "INTEGER": ["9223372036854775807", "'text'", "1.5"],
        "BLOB": ["x''", "x'00ff'", "1", "1.0", "'1'"],
    },
    "postgresql": {
        "text": TEXTS,
        "numeric": [*DIGITS, "1.0", "1.00", "'NaN'"],
        "timestamptz": [*TIMES, "'infinity'"],
        "float8": [*FLOATS, "'-0'", "'NaN'"],
        "json": ["""'{"b": 1.10,  "a": 12345678901234567890.123}'""", "'null'"],
        "interval": ["'1 mon'", "'30 days'"],
        "int[]": ["'{{1,2},{3,NULL}}'", "'[0:1]={1,2}'"],
        "bytea": ["''", r"'\x00ff'"],
        "point": ["'(1.5,2)'", "'(0,0)'"],
    },
    "mariadb": {
        "VARCHAR(20)": TEXTS,
        "TEXT CHARACTER SET latin1": ["'é'", "'É'"],
        "DECIMAL(30,12)": DIGITS,
        "DATETIME(6)": [*TIMES, "'0000-00-00'"],
        "TIMESTAMP(3) NULL": ["'2027-10-31 02:30:00.125'", "'1980-01-01'"],
        "DOUBLE": FLOATS,
        "FLOAT": ["1.0000001", "1.0000002"],
        "BIGINT UNSIGNED": ["18446744073709551615", "0"],
        "TINYINT(1)": ["5", "0"],
        "BLOB": ["''", "x'00ff'"],
        "BIT(9)": ["b'100000001'", "b'0'"],
        "ENUM('2', '1')": ["'1'", "'2'"],
        "TIME(6)": ["'-838:59:59'", "'00:00:00.000001'"],
    },
}
EXACT = {
    "sqlite": "quote({})",
    "postgresql": "CAST({} AS text)",
    "mariadb": "concat(hex(CAST({0} AS BINARY)), ' ', CAST({0} AS DOUBLE))",
}


def test_any_repairs_followed_by_undo_restore_exact_values(erp):
    types, numbers, changes = AWKWARD[erp.kind], count(), []
    small = st.sampled_from(["NULL", "1", "2", "3"])
    erp.table("parents (id INT PRIMARY KEY)", "(1)", "(2)")

    @settings(max_examples=12)
    @given(st.data())
    def holds(data):
        t, kids = f"t{(n := next(numbers))}", f"kids{n}"
        columns = {f"c{n}": type for n, type in enumerate(types)}
        values = [st.sampled_from(["NULL", *types[type]]) for type in columns.values()]
        rows = data.draw(st.lists(st.tuples(small, small, *values), min_size=4, max_size=9))
        declared = ", ".join(f"{name} {type}" for name, type in columns.items())
        rows = [f"({n}, {', '.join(row)})" for n, row in enumerate(rows)]
        erp.table(f"{t} (id INT PRIMARY KEY, a INT, b INT, {declared})", *rows)
        rule = data.draw(st.sampled_from(["CASCADE", "SET NULL", "RESTRICT"]))
        refers = f"FOREIGN KEY (t) REFERENCES {t} (id) ON DELETE {rule}"
        erp.table(f"{kids} (id INT PRIMARY KEY, t INT, {refers})", "(1, 1)", "(2, 1)", "(3, 3)")

        def state():
            exact = ", ".join(EXACT[erp.kind].format(name) for name in columns)
            return erp.rows(t, f"id, a, b, {exact}"), erp.rows(kids)

        column = data.draw(st.sampled_from(sorted(columns)))
        common = {"table": t, "batch_size": data.draw(st.integers(2, 5)), "max_share": 1}
        orphans = {"columns": ("b",), "parent": "parents", "cascade": True}
        links = "SELECT id + 50 AS id, 2 AS a FROM parents"
        lookup = Lookup(table=t, on={"a": "id"}, value=column)
        tasks = [
            Purge(**common, where="a = 1", cascade=True),
            Purge(**common, where="a IS NULL", cascade=True, archive=f"old{n}"),
            Fill(**common, column=column, lookup=lookup),
            Fill(**common, column="a", expression="b + 1", missing=(1,)),
            Orphans(**common, **orphans, action="delete"),
            Orphans(**common, **orphans, action="set_null"),
            Duplicates(**common, columns=("a",), by="b", keep="highest"),
            Mappings(**common, query=links, columns=("id",), where="a = 2", cascade=True),
        ]
        chosen = data.draw(st.permutations(tasks))[: data.draw(st.integers(2, 5))]
        before, run = state(), erp.context()
        erp.controller(*chosen).request(run)
        assert [part.error for part in run.failed] == []
        assert (state() != before) == bool(run.counts.changed)
        changes.append(run.counts.changed)

        undo = erp.context(undo=Undo(run=run.id, changed=bool(run.counts.changed)))
        erp.controller().request(undo)
        assert ([part.error for part in undo.failed], undo.counts.rejected) == ([], 0)
        assert state() == before
        assert undo.counts.changed == run.counts.changed

    holds()
    assert sum(changes) > 30


def test_a_value_that_has_changed_since_is_left_and_reported(erp):
    rows = [f"({n}, NULL, 0)" for n in range(1, 6)]
    erp.table("t (id INT PRIMARY KEY, v VARCHAR(9), other INT)", *rows)
    erp.repair(Fill(table="t", column="v", value="x"))
    id = erp.last.id
    erp.sql(
        "UPDATE t SET v = 'X' WHERE id = 1",
        "UPDATE t SET v = 'x ' WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "UPDATE t SET other = 7 WHERE id = 4",
    )
    part = erp.undo(id)
    assert erp.rows("t") == [(1, "X", 0), (2, "x ", 0), (4, None, 7), (5, None, 0)]
    left = {s.key["id"]: s.reason for s in part.samples if s.action == "left"}
    assert left == dict.fromkeys("123", "t: changed since")

    erp.sql("UPDATE t SET v = 'x' WHERE id = 1")
    assert erp.undo(id).counts.updated == 1


def test_a_deleted_row_waits_while_its_place_is_taken(erp):
    rows = [f"({n}, {n})" for n in range(1, 9)]
    erp.table("t (id INT PRIMARY KEY, code INT UNIQUE)", *rows)
    refers = "FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE"
    erp.table(f"kids (id INT PRIMARY KEY, t INT, {refers})", *rows)
    erp.repair(Purge(table="t", where="id <= 4", cascade=True, archive="old"))
    id = erp.last.id
    erp.sql("INSERT INTO t VALUES (1, 100), (200, 3)")
    part = erp.undo(id)
    assert erp.ids("kids") == [2, 4, 5, 6, 7, 8]  # The new row 1 does not inherit a child.
    assert erp.ids("old") == [1, 3]
    assert (part.counts.inserted, part.counts.deleted, part.counts.rejected) == (4, 2, 6)

    erp.sql("DELETE FROM t WHERE id IN (1, 200)")
    erp.undo(id)
    assert erp.rows("t") == erp.rows("kids") == [(n, n) for n in range(1, 9)]


def test_an_inserted_row_that_is_in_use_by_now_stays(erp):
    erp.table("links (id INT PRIMARY KEY)")
    refers = "FOREIGN KEY (link) REFERENCES links (id) ON DELETE CASCADE"
    erp.table(f"uses (id INT PRIMARY KEY, link INT, {refers})")
    erp.repair(Mappings(table="links", query="SELECT 1 AS id UNION SELECT 2"))
    erp.sql("INSERT INTO uses VALUES (1, 2)")
    assert erp.undo().counts.rejected == 1
    assert (erp.ids("links"), erp.ids("uses")) == ([2], [1])


def test_generated_columns_and_ids_come_back(erp):
    erp.table(f"t (id {erp.serial}, a INT, b INT GENERATED ALWAYS AS (a * 2) STORED)")
    erp.sql("INSERT INTO t (a) VALUES (5), (6)")
    erp.table("old (id INT, a INT, b INT GENERATED ALWAYS AS (a * 2) STORED)")
    erp.round_trip(Purge(table="t", where="a = 5", archive="old"))
    assert erp.rows("old") == [(1, 5, 10)]


def test_a_batch_and_its_journal_commit_together(erp):
    erp.table(
        "t (id INT PRIMARY KEY, v INT, CHECK (id < 3 OR v <> 1))",
        "(1, NULL)",
        "(2, NULL)",
        "(3, NULL)",
    )
    assert (
        "refused 1 of the repairs"
        in erp.attempt(Fill(table="t", column="v", value=1, batch_size=2)).error
    )
    assert erp.rows("t") == [(1, 1), (2, 1), (3, None)]
    part = erp.undo()
    assert (part.counts.updated, part.counts.rejected) == (2, 0)


def test_the_journal_expires(erp):
    erp.table("t (id INT PRIMARY KEY)", "(1)", "(2)", "(3)", "(4)")
    erp.repair(Purge(table="t", where="id = 1"))
    old = erp.last.id
    erp.clock.time += timedelta(days=6)
    erp.repair(Purge(table="t", where="id = 2"))
    recent = erp.last.id
    assert [len(erp.rows(table)) for table in erp.tables()[1]] == [2, 2]

    erp.clock.time += timedelta(days=2)
    with pytest.raises(HeadraceError, match="undo_for"):
        erp.undo(old)
    erp.repair(Purge(table="t", where="id = 0"))
    assert [len(erp.rows(table)) for table in erp.tables()[1]] == [1, 1]
    erp.undo(recent)
    assert erp.ids("t") == [2, 3, 4]


def test_an_older_run_with_the_same_id_is_not_undone(erp_on):
    erp = erp_on("sqlite")
    erp.table("t (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.repair(Purge(table="t", where="id = 1"))
    erp.clock.time += timedelta(hours=1)
    undo = Undo(run=erp.last.id, since=erp.clock.now(), changed=False)
    assert erp.controller().request(erp.context(undo=undo)) == "no_data"
    assert erp.ids("t") == [2]


def test_a_value_that_the_database_refuses_by_now_is_left(erp):
    rows = [f"({n}, {-n})" for n in range(1, 8)]
    erp.table("t (id INT PRIMARY KEY, code INT UNIQUE)", *rows)
    erp.repair(Fill(table="t", column="code", expression="id", missing=(-1, -2, -3, -4, -5)))
    erp.sql("UPDATE t SET code = -4 WHERE id = 7")
    part = erp.undo()
    assert (part.counts.updated, part.counts.rejected) == (4, 1)
    assert [code for _, code in erp.rows("t")] == [-1, -2, -3, 4, -5, -6, -4]


def test_of_several_runs_with_one_id_only_the_one_that_is_meant_is_undone(erp):
    erp.table("t (id INT PRIMARY KEY)", *(f"({n})" for n in range(1, 9)))
    starts = []
    for id in 1, 0, 3:  # Three job stores, at nearly the same time. The second finds nothing.
        erp.clock.time += timedelta(milliseconds=100)
        starts.append(erp.clock.now())
        task = Purge(table="t", where=f"id = {id}")
        erp.controller(task).request(RunContext("Q", 1, clock=erp.clock))
    nothing = Undo(run=1, since=starts[1], changed=False)
    assert erp.controller().request(erp.context(undo=nothing)) == "no_data"
    erp.undo(1, since=starts[0])
    assert erp.ids("t") == [1, 2, 4, 5, 6, 7, 8]
    erp.undo(1, since=starts[2])
    assert erp.ids("t") == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "task",
    [
        Orphans(table="kids", columns=("p",), parent="parents", action="delete"),
        Orphans(table="kids", columns=("p",), parent="parents", action="set_null"),
    ],
)
def test_rows_that_broke_a_key_added_as_not_valid_come_back(erp_on, task):
    erp = erp_on("postgresql")
    erp.table("parents (id INT PRIMARY KEY)", "(1)")
    erp.table("kids (id INT PRIMARY KEY, p INT)", "(1, 1)", "(2, 1)", "(3, 7)")
    erp.sql(
        'ALTER TABLE kids ADD CONSTRAINT "50%: k" FOREIGN KEY (p) REFERENCES parents NOT VALID',
        """COMMENT ON CONSTRAINT "50%: k" ON kids IS 'It''s new'""",
    )
    keys = """
        SELECT conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
        FROM pg_constraint WHERE contype = 'f'
    """
    declared = erp.sql(keys)
    erp.round_trip(task)
    assert erp.sql(keys) == declared

    erp.sql('ALTER TABLE kids VALIDATE CONSTRAINT "50%: k"')
    assert erp.undo().counts.rejected == 1
