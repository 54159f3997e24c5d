"""Purge and orphans, and the guards around every deletion."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from headrace.components.quality import Fill, Orphans, Purge
from headrace.framework import Cancelled

DAY = timedelta(days=1)


def numbered(count, rest=""):
    return [f"({n}{rest.format(n=n)})" for n in range(1, count + 1)]


def stock(erp, *parents):
    erp.table("bins (a INT, b INT, PRIMARY KEY (a, b))", *parents)
    children = "(1, 1, 1)", "(2, 1, NULL)", "(3, NULL, NULL)", "(4, 8, 8)"
    erp.table("stock (id INT PRIMARY KEY, a INT, b INT)", *children)
    return {"table": "stock", "columns": ("a", "b"), "parent": "bins"}


def test_a_row_with_a_null_in_its_reference_is_no_orphan(erp):
    settings = stock(erp, "(1, 1)")
    report = erp.repair(Orphans(**settings))
    assert (report.found, report.counts.changed) == (1, 0)
    assert [(s.key, s.before) for s in report.samples] == [({"id": "4"}, {"a": "8", "b": "8"})]
    assert erp.tables()[1] == []

    assert erp.round_trip(Orphans(**settings, action="delete")).counts.deleted == 1
    assert erp.ids("stock") == [1, 2, 3]


def test_orphans_can_be_set_to_null(erp):
    part = erp.round_trip(Orphans(**stock(erp, "(1, 1)"), action="set_null"))
    assert erp.rows("stock")[3] == (4, None, None)
    assert (part.samples[0].before, part.samples[0].after) == (
        {"a": "8", "b": "8"},
        {"a": None, "b": None},
    )


@pytest.mark.parametrize("action", ["delete", "set_null"])
def test_an_empty_parent_is_refused(erp, action):
    task = Orphans(**stock(erp), action=action, max_share=1)
    assert "bins is empty" in erp.refused(task)
    assert "bins is empty" in erp.refused(task, allow_deletes=True)
    assert "bins is empty" in erp.refused(task, dry_run=True)


def test_a_parent_that_is_emptied_meanwhile_stops_the_task(erp, after_batch):
    erp.table("parents (id INT PRIMARY KEY)", "(0)")
    erp.table("kids (id INT PRIMARY KEY, parent INT)", *numbered(3, ", {n}"))
    after_batch(lambda _: erp.sql("DELETE FROM parents"))
    settings = {"action": "delete", "batch_size": 1, "max_share": 1}
    part = erp.attempt(Orphans(table="kids", columns=("parent",), parent="parents", **settings))
    assert "parents is empty" in part.error
    assert erp.ids("kids") == [2, 3]


@pytest.mark.parametrize("kind", ["sqlite", "mariadb"])
@pytest.mark.parametrize(
    "task",
    [
        Orphans(table="kids", columns=("p",), parent="parents", action="delete"),
        Purge(table="kids", where="id = 3"),
        Fill(table="kids", column="p", value=1, missing=(7,)),
    ],
)
def test_rows_that_break_a_declared_key_can_be_restored(erp_on, kind, task):
    erp = erp_on(kind)
    erp.table("parents (id INT PRIMARY KEY)", "(1)")
    erp.table("kids (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parents (id))")
    off = "PRAGMA foreign_keys = OFF" if kind == "sqlite" else "SET foreign_key_checks = 0"
    erp.sql(off, "INSERT INTO kids VALUES (1, 1), (2, 1), (3, 7)")
    erp.round_trip(task)
    assert (3, 7) not in erp.rows("kids")


def orders(erp):
    erp.table("orders (id INT PRIMARY KEY)", *numbered(30))
    refers = "FOREIGN KEY ({}) REFERENCES {} (id) ON DELETE {}".format
    erp.table(
        f"items (id INT PRIMARY KEY, o INT, {refers('o', 'orders', 'CASCADE')})",
        *numbered(30, ", {n}"),
    )
    erp.table(  # Has no key, and is reached on two paths.
        f"tags (o INT, i INT, {refers('o', 'orders', 'CASCADE')}, "
        f"{refers('i', 'items', 'CASCADE')})",
        *["(1, 1)", "(1, 1)", "(NULL, 2)", "(20, 20)", "(21, 21)", "(22, 22)"],
    )
    erp.table(
        f"notes (id INT PRIMARY KEY, i INT, {refers('i', 'items', 'SET NULL')})",
        "(1, 3)",
        "(2, 25)",
    )
    return {"table": "orders", "where": "id <= 11", "batch_size": 4}


def test_a_cascade_is_refused_unless_allowed_and_then_counted_and_undoable(erp):
    settings = orders(erp)
    error = erp.refused(Purge(**settings))
    assert all(text in error for text in ("11 in items", "3 in tags", "1 in notes", "cascade = "))

    part = erp.round_trip(Purge(**settings, cascade=True))
    assert (part.found, part.counts.deleted, part.counts.updated) == (11, 25, 1)
    assert erp.ids("items") == list(range(12, 31))
    assert erp.rows("notes") == [(1, None), (2, 25)]


def test_allow_deletes_lets_a_cascade_pass_and_caps_count_it(erp):
    settings = orders(erp)
    assert "26 rows would change" in erp.refused(Purge(**settings, cascade=True, max_rows=25))
    assert erp.repair(Purge(**settings, max_rows=25), allow_deletes=True).counts.deleted == 25


def test_a_cascade_that_appears_meanwhile_is_refused_too(erp, after_batch):
    erp.table("a (id INT PRIMARY KEY)", *numbered(9))
    erp.table("b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE)")
    after_batch(lambda _: erp.sql("INSERT INTO b VALUES (1, 2)"))
    assert "cascade" in erp.attempt(Purge(table="a", where="id < 3", batch_size=1)).error
    assert erp.ids("b") == [1]


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL"])
def test_a_tree_is_followed_and_restored(erp, rule):
    refers = f"FOREIGN KEY (up) REFERENCES tree (id) ON DELETE {rule}"
    rows = "(9, NULL)", "(5, 9)", "(2, 5)", "(7, 2)", "(1, 7)", "(20, NULL)"
    erp.table(f"tree (id INT PRIMARY KEY, up INT, {refers})", *rows)
    erp.round_trip(Purge(table="tree", where="id IN (9, 5, 7)", cascade=True, max_share=1))
    assert erp.ids("tree") == ([20] if rule == "CASCADE" else [1, 2, 20])


def test_a_cascade_follows_the_parents_collation(erp_on):
    erp = erp_on("sqlite")
    erp.table("a (id TEXT COLLATE NOCASE PRIMARY KEY)", "('X')", "('y')")
    erp.table(
        "b (id INT PRIMARY KEY, a TEXT REFERENCES a ON DELETE CASCADE)", "(1, 'x')", "(2, 'Y')"
    )
    assert erp.repair(Orphans(table="b", columns=("a",), parent="a")).found == 0
    assert erp.round_trip(Purge(table="a", where="id = 'X'", cascade=True)).counts.deleted == 2


def test_a_row_that_others_depend_on_is_left_and_reported(erp):
    erp.table("a (id INT PRIMARY KEY)", *numbered(9))
    erp.table("b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id))", "(1, 2)")
    part = erp.round_trip(Purge(table="a", where="id <= 3"))
    assert (part.counts.deleted, part.counts.rejected) == (2, 1)
    assert [(s.key, s.reason) for s in part.samples if s.action == "left"] == [
        ({"id": "2"}, "b still refers to it")
    ]


def test_a_cancelled_purge_keeps_its_batches_and_the_next_run_does_the_rest(erp, after_batch):
    erp.table(
        f"log (id INT PRIMARY KEY, at {erp.time})", *numbered(5000, ", '2020-01-01 10:00:00'")
    )
    task = Purge(table="log", column="at", older_than=90 * DAY, batch_size=500)
    run = erp.context()
    after_batch(lambda number: number == 3 and run.cancel())
    with pytest.raises(Cancelled):
        erp.controller(task).request(run)
    assert run.counts.deleted == 1500
    assert erp.ids("log") == list(range(1501, 5001))

    assert erp.repair(task).counts.deleted == 3500
    assert erp.undo(run.id).counts.inserted == 1500


def test_a_row_that_is_put_right_meanwhile_is_left_alone(erp, after_batch):
    erp.table("t (id INT PRIMARY KEY, bad INT)", *numbered(4, ", 1"))
    after_batch(lambda _: erp.sql("UPDATE t SET bad = 0 WHERE id = 4"))
    part = erp.repair(Purge(table="t", where="bad = 1", batch_size=2, max_share=1))
    assert (part.found, part.counts.deleted, part.counts.unchanged) == (4, 3, 1)
    assert erp.ids("t") == [4]


def test_caps_are_heard_before_the_first_change(erp):
    erp.table("t (id INT PRIMARY KEY)", *numbered(10))
    six = {"table": "t", "where": "id <= 6", "batch_size": 1}
    assert "6 of the 10 rows of t" in erp.refused(Purge(**six))
    assert "max_rows is 5" in erp.refused(Purge(**six, max_share=0.6, max_rows=5))
    preview = erp.attempt(Purge(**six), dry_run=True)
    assert (preview.status, preview.counts.deleted) == ("Failed", 6)
    assert erp.repair(Purge(**six, max_share=0.6, max_rows=6)).counts.deleted == 6


def test_age_is_read_in_the_configured_zone(erp):
    erp.clock.zone = ZoneInfo("Europe/Berlin")  # It is 13:00 there.
    rows = "(1, '2027-01-09 12:59:59')", "(2, '2027-01-09 13:00:01')", "(3, NULL)"
    erp.table(f"t (id INT PRIMARY KEY, at {erp.time})", *rows)
    erp.table("d (id INT PRIMARY KEY, at DATE)", "(1, '2027-01-08')", "(2, '2027-01-09')")
    for table in "td":
        erp.repair(Purge(table=table, column="at", older_than=DAY))
    assert (erp.ids("t"), erp.ids("d")) == ([2, 3], [2])


def test_a_zoned_time_is_compared_by_its_instant(erp):
    erp.clock.zone = ZoneInfo("Asia/Tokyo")
    if erp.kind == "mariadb":
        type, times = "TIMESTAMP NULL", ["'2027-01-09 08:29:00'", "'2027-01-09 08:31:00'"]
    else:
        type, times = "TIMESTAMPTZ", ["'2027-01-09T16:59:00+05:00'", "'2027-01-09T12:01:00Z'"]
    erp.table(f"t (id INT PRIMARY KEY, at {type})", f"(1, {times[0]})", f"(2, {times[1]})")
    erp.round_trip(Purge(table="t", column="at", older_than=DAY))
    assert erp.ids("t") == [2]


def test_what_is_no_time_has_no_age(erp):
    erp.table("t (id INT PRIMARY KEY, at BIGINT)", "(1, 1799000000)")
    assert "does not hold dates" in erp.refused(Purge(table="t", column="at", older_than=DAY))
    if odd := {"sqlite": ["1799000000", "''"], "mariadb": ["'0000-00-00'"]}.get(erp.kind):
        rows = [f"({n}, {value})" for n, value in enumerate(["'2020-01-01'", *odd])]
        erp.table("u (id INT PRIMARY KEY, at DATETIME)", *rows)
        assert erp.repair(Purge(table="u", column="at", older_than=DAY)).counts.deleted == 1


def test_an_archive_is_created_and_undo_takes_its_rows_out(erp):
    erp.table(f"t (id {erp.serial}, price DECIMAL(30,12))")
    erp.sql("INSERT INTO t (price) VALUES (1.75), (NULL), (3), (4)")
    rows, task = erp.rows("t"), Purge(table="t", where="id <= 2", archive="old")
    assert erp.repair(task, dry_run=True).counts.inserted == 2
    assert erp.tables() == (["t"], [])
    erp.repair(task)
    assert (erp.rows("old"), erp.rows("t")) == (rows[:2], rows[2:])

    erp.undo()
    assert (erp.rows("old"), erp.rows("t")) == ([], rows)
    erp.round_trip(task)


def test_an_archive_that_would_lose_something_is_refused(erp):
    erp.table("t (id INT PRIMARY KEY, price DECIMAL(9,3))", "(1, 1.755)", "(2, 2)")
    erp.table("narrow (id INT)")
    erp.table("coarse (id INT, price DECIMAL(9,2))")
    assert "no column price" in erp.refused(Purge(table="t", where="id = 1", archive="narrow"))
    if erp.kind != "sqlite":
        assert "would round" in erp.refused(Purge(table="t", where="id = 1", archive="coarse"))


def test_a_key_must_identify_one_row(erp):
    erp.table("t (code INT, bad INT)", "(1, 1)", "(1, 0)", "(2, 0)")
    assert "no primary key" in erp.refused(Purge(table="t", where="bad = 1"))
    erp.attempt(Purge(table="t", key=("code",), where="bad = 1"))
    assert {(1, 0), (2, 0)} <= set(erp.rows("t"))


def test_names_and_conditions_may_hold_any_character(erp):
    table = '"order" ("a:b" INT PRIMARY KEY, "vat %" VARCHAR(20), "Größe" INT)'
    erp.table(table, "(1, '5% :x', 1)", "(2, 'other', 2)")
    vat = "`vat %`" if erp.kind == "mariadb" else '"vat %"'
    part = erp.round_trip(Purge(table="order", where=f"{vat} LIKE '5% :x' -- a comment"))
    assert part.samples[0].before == {"vat %": "5% :x", "Größe": "1"}


def test_a_table_without_transactions_is_refused(erp_on):
    erp = erp_on("mariadb")
    erp.table("t (id INT PRIMARY KEY) ENGINE = MyISAM", "(1)", "(2)")
    assert "has no transactions" in erp.refused(Purge(table="t", where="id = 1"))


def test_a_view_is_refused_as_it_may_hide_columns(erp):
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, 1)", "(2, 2)")
    erp.sql("CREATE VIEW part AS SELECT id FROM t")
    assert "is a view" in erp.refused(Purge(table="part", key=("id",), where="id = 1"))


def test_partitions_are_one_table_but_heirs_are_not(erp_on):
    erp = erp_on("postgresql")
    erp.table("t (id INT PRIMARY KEY) PARTITION BY RANGE (id)")
    erp.table("low PARTITION OF t FOR VALUES FROM (0) TO (9)")
    erp.table("base (id INT PRIMARY KEY)", "(1)")
    erp.table("heir (more INT) INHERITS (base)", "(2, 2)")
    erp.sql("INSERT INTO t VALUES (1), (2)")
    erp.round_trip(Purge(table="t", where="id = 1"))
    assert "inherits" in erp.refused(Purge(table="base", where="id = 2"))
