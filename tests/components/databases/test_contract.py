"""What the SQL reader and writer promise, whichever database is at either end."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from headrace.components.readers.sql import SqlReader
from headrace.framework import RunContext

TEXTS = [
    "",
    "NULL",
    r"\N",
    " ",
    "a ",
    "a\tb",
    "a\r\nb",
    "end\\",
    "it's 100% :x ?",
    "%s",
    "Größe 😀",
]


def four(job, **writer):
    job.writer = writer
    rows = [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
    job.source.create("t", {"id": "int", "v": "varchar(20)"}, rows=rows)
    return job


def read(database, table):
    run = RunContext()
    with run.resources:
        (found,) = SqlReader(database, [table]).request(run)
        return sorted(row for page in found.pages() for row in page.data)


def test_a_first_load_and_then_only_what_differs(job):
    assert four(job).run() == {"inserted": 4}
    assert job.run() == {"unchanged": 4}
    job.source.run("UPDATE t SET v = 'x' WHERE id = 2", "INSERT INTO t VALUES (5, NULL)")
    job.target.run("UPDATE t SET v = 'by hand' WHERE id = 3")
    assert job.run() == {"inserted": 1, "updated": 2, "unchanged": 2}
    assert job.target.rows("t") == job.source.rows("t")
    assert job.target.tables() == ["t"]


def test_awkward_text_and_bytes_stay_distinct(crossing):
    blobs = [b"", b"\0", b"a\0", b"\\x00", bytes(range(256)) * 300]
    rows = [(n, text, text * 9000, blobs[n % 5]) for n, text in enumerate(TEXTS)]
    rows.append((len(rows), None, None, None))
    crossing.source.create(
        "t", {"id": "int", "s": "varchar(20)", "l": "clob", "b": "blob"}, rows=rows
    )
    crossing.run()
    assert crossing.target.rows("t") == rows
    assert crossing.verify() == {"unchanged": len(rows)}


def test_numbers_and_times_keep_every_digit(crossing):
    types = ["int", "bigint", "decimal(15,4)", "double precision", "boolean", "date", "timestamp"]
    first, last = datetime(1900, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999900)
    rows = [
        (1, 2**63 - 1, Decimal("12345678901.2345"), 0.1 + 0.2, True, date.min, first),
        (2, -(2**63), Decimal("-0.0001"), -1.7976931348623157e308, False, date.max, last),
        (3, None, None, None, None, None, None),
    ]
    crossing.source.create("t", dict(zip(["id", *"abcdef"], types, strict=True)), rows=rows)
    assert crossing.run() == {"inserted": 3}
    arrived = read(crossing.target, "t")
    # A timestamp is kept as text where the target's is too coarse.
    moments = [datetime.fromisoformat(str(row[-1])) for row in arrived[:2]]
    assert moments == [first, last]
    assert [row[:-1] for row in arrived] == [row[:-1] for row in rows]
    assert crossing.run() == {"unchanged": 3}


def test_floats_with_the_longest_spellings_keep_every_bit(job):
    floats = [-1.2345678901234567e-12, 1.2345678901234567e-100, -2.2250738585072014e-308, 1e22, 1.0]
    job.source.create("t", {"id": "int", "v": "double precision"}, rows=enumerate(floats))
    job.run()
    assert job.target.rows("t") == list(enumerate(floats))


def test_a_change_of_case_a_blank_or_null_is_a_change(job):
    columns = {"id": "int", "s": "varchar(9)", "l": "clob", "b": "blob"}
    before = [(n, "a", "a", b"a") for n in range(6)] + [(6, None, "a", b"a"), (7, "", "a", b"a")]
    job.source.create("t", columns, rows=before)
    job.run()
    job.source.run("DELETE FROM t")
    after = [("A", "a", b"a"), ("a ", "a", b"a"), ("a", "A", b"a"), ("a", "a ", b"a")]
    after += [("a", "a", b"a\0"), ("a", "a", b"A"), ("", "a", b"a"), (None, "a", b"a")]
    job.source.insert("t", *((n, *row) for n, row in enumerate(after)))
    assert job.run() == {"updated": 8}
    assert job.target.rows("t") == job.source.rows("t")


@pytest.mark.parametrize("table", ["order", "ORDERS", "Order Lines"])
def test_awkward_names_need_no_quoting(crossing, table):
    names = ["ID", "net-kg", "net kg", "net_kg", "vat %", "a:b", "Größe", "select"]
    crossing.source.create(table, dict.fromkeys(names, "int"), ["ID"], [range(8)])
    assert crossing.run() == {"inserted": 1}
    crossing.source.run(f"UPDATE {{{table}}} SET {{vat %}} = 19, {{a:b}} = 20")
    assert crossing.run() == {"updated": 1}
    (made,) = crossing.target.tables()
    assert made.lower() == table.lower()
    assert [name.lower() for name in crossing.target.columns(made)] == [n.lower() for n in names]
    assert crossing.target.rows(made) == [(0, 1, 2, 3, 19, 20, 6, 7)]


def test_composite_and_text_keys_are_paged_without_a_gap(job):
    job.reader = {"page_rows": 2}
    bins = [(0, "a1", 0), (0, "B1", 0), (0, "C1", 0), (0, "d-1", 0), (1, "a1", 0)]
    columns = {"depot": "int", "bin": "varchar(9)", "n": "int"}
    job.source.create("t", columns, ["depot", "bin"], bins)
    assert job.run() == {"inserted": 5}
    job.source.run("UPDATE t SET n = 1 WHERE bin = 'a1'")
    assert job.run() == {"updated": 2, "unchanged": 3}
    assert job.target.rows("t") == job.source.rows("t")


def test_keys_that_differ_in_case_or_blanks_are_kept_apart_or_named(job):
    job.reader = {"tables": [{"name": "t", "key": ["k"]}]}
    job.source.create("t", {"k": "varchar(9)"}, (), [("xy",), ("XY",)])
    assert job.run() == {"inserted": 2}
    job.source.insert("t", ("xy ",))
    if job.target.kind in ("firebird", "mssql"):  # They pad, under every collation.
        assert "more than once" in job.error()
        assert job.target.rows("t") == [("XY",), ("xy",)]
    else:
        job.run()
        assert job.target.rows("t") == [("XY",), ("xy",), ("xy ",)]


def test_a_key_that_gains_a_blank_arrives_with_it(job):
    job.source.create("t", {"id": "varchar(9)"}, rows=[("a",), ("b",), ("c",)])
    job.writer = {"on_missing": "delete"}
    job.run()
    job.source.run("UPDATE t SET id = 'a ' WHERE id = 'a'")
    job.run()
    assert job.target.rows("t") == job.source.rows("t")


def test_a_table_without_a_key_is_replaced_when_it_differs(job):
    job.source.create("t", {"v": "int"}, (), [(1,), (1,), (None,)])
    assert job.run() == {"inserted": 3}
    assert job.run() == {"unchanged": 3}
    job.source.insert("t", (1,))
    job.run()
    assert job.target.rows("t") == [(None,), (1,), (1,), (1,)]


def test_views_and_queries_are_read_and_a_repeated_key_is_named(job):
    four(job).source.run("CREATE VIEW twice AS SELECT id, v FROM t UNION ALL SELECT id, v FROM t")
    query = "SELECT id, v FROM t WHERE id < 3 AND v NOT LIKE ':x%'"
    job.reader = {"tables": [{"name": "few", "query": query, "key": ["id"]}]}
    assert job.run() == {"inserted": 2}
    job.reader = {"tables": [{"name": "twice", "key": ["id"]}]}
    assert "more than once" in job.error()
    assert job.target.tables() == ["few"]
    assert job.target.rows("few") == [(1, "a"), (2, "b")]


def test_columns_are_added_and_widened_and_never_dropped(job):
    columns = {"id": "int", "s": "varchar(3)", "n": "smallint NOT NULL", "old": "int NOT NULL"}
    job.source.create("t", columns, rows=[(1, "abc", 1, 7)])
    job.run()
    job.source.run("DROP TABLE t")
    columns = {"id": "int", "s": "varchar(30)", "n": "bigint", "tier": "int NOT NULL"}
    job.source.create("t", columns, rows=[(1, "abc", None, 3), (2, "x" * 30, 2**40, 3)])
    job.writer = {"on_drift": "fail"}
    assert "add column tier" in job.error()
    job.writer = {}
    assert job.run(dry_run=True) == job.run() == {"inserted": 1, "updated": 1}
    assert job.target.rows("t") == [(1, "abc", None, 7, 3), (2, "x" * 30, 2**40, None, 3)]


def test_missing_rows_are_kept_or_deleted_but_not_most_of_them(job):
    four(job).run()
    job.source.run("DELETE FROM t WHERE id = 1")
    assert job.run() == {"unchanged": 3}
    job.writer = {"on_missing": "delete"}
    assert job.run() == {"deleted": 1, "unchanged": 3}
    job.source.run("DELETE FROM t WHERE id < 4")
    assert "--allow-deletes" in job.error()
    assert len(job.target.rows("t")) == 3
    assert job.run(allow_deletes=True) == {"deleted": 2, "unchanged": 1}
    assert job.target.tables() == ["t"]


def test_missing_rows_are_marked_until_they_return(job):
    def marked():
        return [id for id, mark in job.target.rows("t", "id", "_deleted_at") if mark]

    four(job, on_missing="mark").run()
    job.source.run("DELETE FROM t WHERE id = 1")
    assert job.run() == {"deleted": 1, "unchanged": 3}
    assert marked() == [1]
    job.source.insert("t", (1, "a"))
    assert job.run() == {"updated": 1, "unchanged": 3}
    assert marked() == []


def test_an_adopted_table_keeps_its_own_columns_and_its_children(job):
    own = {"id": "int", "v": "varchar(20)", "note": "int"}
    four(job).target.create("t", own, rows=[(1, "old", 7), (9, "gone", 8)])
    refers = "FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE"
    job.target.create("child", {"id": "int", "t": "int"}, rows=[(1, 1), (2, 9)], more=refers)
    assert "adopt = true" in job.error()
    job.writer = {"adopt": True, "on_missing": "delete"}
    assert "ON DELETE would change them" in job.error()
    job.writer = {"adopt": True}
    assert job.run() == {"inserted": 3, "updated": 1}
    assert job.target.rows("t")[0] == (1, "a", 7)
    assert job.target.rows("child") == [(1, 1), (2, 9)]


def test_a_table_that_refers_to_itself_loses_a_row_only_once_none_refers_to_it(job):
    columns, refers = {"id": "int", "boss": "int"}, "FOREIGN KEY (boss) REFERENCES t (id)"
    staff = [(1, None), (2, 1), (3, 1), (4, 3)]
    job.source.create("t", columns, rows=[(1, None), (2, 1), (4, 3)])
    job.target.create("t", columns, rows=staff, more=refers)
    job.writer = {"adopt": True, "on_missing": "delete"}
    assert "1 rows of t refer to" in job.error()
    job.source.run("UPDATE t SET boss = 2 WHERE id = 4")
    assert job.run() == {"updated": 1, "deleted": 1, "unchanged": 2}


def test_bad_rows_are_named_or_set_aside(job):
    rows = [(1, "ok", 1), (2, "far too long", 1), (3, "ok", -1), (4, "ok", None), (5, "ok", 5)]
    job.source.create("t", {"id": "int", "s": "varchar(20)", "n": "int"}, rows=rows)
    narrow = {"id": "int", "s": "varchar(3)", "n": "int NOT NULL"}
    job.target.create("t", narrow, rows=[(3, "old", 3)], more="CHECK (n >= 0)")
    job.writer = {"adopt": True}
    assert "table t, key id=2, column s" in job.error()
    assert job.target.rows("t") == [(3, "old", 3)]
    job.writer["max_rejected"] = 3
    assert job.run() == {"inserted": 2, "rejected": 3}
    assert job.target.rows("t") == [(1, "ok", 1), (3, "old", 3), (5, "ok", 5)]
    assert sorted(row.key["id"] for row in job.rejects()) == ["2", "3", "4"]
    assert job.target.tables() == ["t"]


def test_a_cursor_skips_old_rows_and_still_finds_late_ones(job):
    noon = datetime(2020, 1, 4, 12)
    rows = [(1, noon - timedelta(days=9), 0), (2, noon, 0)]
    job.source.create("t", {"id": "int", "changed": "timestamp", "v": "int"}, rows=rows)
    job.reader = {"tables": [{"name": "t", "cursor": "changed"}]}
    job.run()
    job.source.run("UPDATE t SET v = 1 WHERE id = 1")
    job.source.insert("t", (3, noon - timedelta(seconds=20), 0), (4, None, 0))
    assert job.run() == {"inserted": 2, "unchanged": 1}
    assert job.run(full=True) == {"updated": 1, "unchanged": 3}
    job.target.run("DROP TABLE t")
    assert job.run() == {"inserted": 4}


def test_a_dry_run_and_verify_show_the_differences_and_change_nothing(job):
    assert four(job).run(dry_run=True) == {"inserted": 4}
    assert job.target.tables() == []
    job.run()
    job.source.run("UPDATE t SET v = 'x' WHERE id = 2", "UPDATE t SET id = 5 WHERE id = 4")
    before = job.target.rows("t")
    (part,) = job.attempt(dry_run=True, verify=True, full=True).parts.values()
    assert [(s.action, s.key["id"], s.after.get("v")) for s in part.samples] == [
        ("insert", "5", "d"),
        ("update", "2", "x"),
        ("delete", "4", None),
    ]
    assert job.target.rows("t") == before
    assert job.target.tables() == ["t"]


def test_a_schema_keeps_tables_apart(job, job_of, plain):
    schema = f"s{job.target.url.database[-6:]}".replace("/", "")
    four(job, schema=schema).run()
    back = job_of(job.target, plain("sqlite", "copy"))
    back.reader = {"schema": schema}
    assert back.run() == {"inserted": 4}
    assert back.target.rows("t") == job.source.rows("t")
    assert "t" not in job.target.tables()
