"""Duplicates and rollup."""

from datetime import timedelta

import pytest

from headrace.components.quality import Duplicates, Referrer, Rollup

REFERS = "FOREIGN KEY (p) REFERENCES people (id)"


def people(erp):
    rows = "(1, 'a', NULL)", "(2, 'a', 5)", "(3, 'a', 9)", "(4, 'b', 1)"
    blanks = "(5, NULL, 1)", "(6, NULL, 1)", "(7, '', 1)", "(8, '', 1)"
    erp.table("people (id INT PRIMARY KEY, mail VARCHAR(20), score INT)", *rows, *blanks)
    return {"table": "people", "columns": ("mail",)}


@pytest.mark.parametrize(
    ("choice", "survivor"),
    [
        ({}, 1),
        ({"keep": "highest"}, 3),
        ({"by": "score"}, 2),
        ({"by": "score", "keep": "highest"}, 3),
    ],
)
def test_one_of_each_group_survives_and_blanks_are_no_group(erp, choice, survivor):
    erp.repair(Duplicates(**people(erp), **choice))
    assert erp.ids("people") == [survivor, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_references_are_repointed_and_twin_links_dropped(erp, batch_size):
    settings = people(erp)
    erp.table(f"visits (id INT PRIMARY KEY, p INT, {REFERS} ON DELETE CASCADE)", "(1, 2)", "(2, 4)")
    erp.table("loose (id INT PRIMARY KEY, who INT)", "(1, 3)")
    tags = "(1, 10)", "(2, 10)", "(2, 11)", "(3, 11)", "(3, 12)"
    erp.table(f"tags (p INT, tag INT, PRIMARY KEY (p, tag), {REFERS})", *tags)
    loose = Referrer(table="loose", columns=("who",))
    part = erp.round_trip(Duplicates(**settings, references=(loose,), batch_size=batch_size))
    assert (erp.rows("visits"), erp.rows("loose")) == ([(1, 1), (2, 4)], [(1, 1)])
    assert erp.rows("tags") == [(1, 10), (1, 11), (1, 12)]
    assert (part.found, part.counts.deleted, part.counts.updated) == (2, 4, 4)


def test_a_duplicate_whose_rows_would_collide_is_left_whole(erp):
    settings = people(erp)
    erp.table(f"visits (id INT PRIMARY KEY, p INT, {REFERS})", "(1, 2)", "(2, 3)")
    erp.table(f"wallets (p INT PRIMARY KEY, cents INT, {REFERS})", "(1, 100)", "(2, 250)")
    part = erp.round_trip(Duplicates(**settings))
    assert erp.rows("visits") == [(1, 2), (2, 1)]
    assert erp.rows("wallets") == [(1, 100), (2, 250)]
    assert [(s.key, s.reason) for s in part.samples if s.action == "left"] == [
        ({"id": "2"}, "wallets would have (p) twice")
    ]


def test_duplicates_by_an_expression_within_a_table_that_refers_to_itself(erp):
    rows = "(1, 'A', NULL)", "(2, 'a', NULL)", "(3, 'x', 2)", "(4, 'a', 2)"
    erp.table(f"people (id INT PRIMARY KEY, mail VARCHAR(9), p INT, {REFERS})", *rows)
    erp.round_trip(Duplicates(table="people", expressions=("lower(mail)",)))
    assert erp.rows("people") == [(1, "A", None), (3, "x", 1)]


@pytest.mark.parametrize(
    "change", ["UPDATE people SET mail = 'z' WHERE id = 3", "DELETE FROM people WHERE id = 1"]
)
def test_rows_that_are_no_longer_duplicates_are_left_alone(erp, after_batch, change):
    after_batch(lambda _: erp.sql(change))
    assert erp.repair(Duplicates(**people(erp), batch_size=1)).counts.deleted == 1
    assert 3 in erp.ids("people")


def profiler(erp, day="DATE"):
    rows = [
        "(1, '2026-11-01 08:10:00', 'a', 5)",
        "(2, '2026-11-01 08:50:00', 'a', 9)",
        "(3, '2026-11-01 23:59:59', 'a', NULL)",
        "(4, '2026-11-02 00:00:00', NULL, 2)",
        "(5, '2026-11-02 01:00:00', NULL, 1)",
        "(6, '2027-01-10 00:00:00', 'a', 1)",
    ]
    erp.table(f"calls (id INT PRIMARY KEY, at {erp.time}, name VARCHAR(9), ms INT)", *rows)
    erp.table(f"days (at {day} NOT NULL, name VARCHAR(9), n INT, total INT, low INT, high INT)")
    sums = {"n": "count(*)", "total": "sum(ms)", "low": "min(ms)", "high": "MAX( ms )"}
    age = {"column": "at", "older_than": timedelta(days=30)}
    return {"table": "calls", "into": "days", "group_by": ("name",), "aggregates": sums, **age}


def days(erp):
    return sorted((str(at), *rest) for at, *rest in erp.rows("days"))


def test_old_details_become_aggregates_and_late_ones_are_added(erp):
    task = Rollup(**profiler(erp))
    erp.round_trip(task)
    assert days(erp) == [("2026-11-01", "a", 3, 14, 5, 9), ("2026-11-02", None, 2, 3, 1, 2)]
    assert erp.ids("calls") == [6]

    erp.sql("INSERT INTO calls VALUES (7, '2026-11-02 09:00:00', NULL, 30)")
    erp.round_trip(task)
    assert days(erp)[1] == ("2026-11-02", None, 3, 33, 1, 30)


@pytest.mark.parametrize(
    ("period", "starts"), [("month", ["01 00"] * 2), ("hour", ["01 08", "01 23", "02 00", "02 01"])]
)
def test_groups_may_span_batches(erp, period, starts):
    settings = profiler(erp, erp.time)
    before = erp.snapshot()
    erp.repair(Rollup(**settings, period=period, batch_size=1))
    assert sorted(str(at) for (at,) in erp.rows("days", "at")) == [
        f"2026-11-{s}:00:00" for s in starts
    ]
    assert erp.sql("SELECT sum(n), sum(total) FROM days") == [(5, 17)]
    erp.undo()
    assert erp.snapshot() == before


def test_details_are_not_restored_beside_an_aggregate_that_has_moved_on(erp):
    task = Rollup(**profiler(erp))
    erp.repair(task)
    first = erp.last.id
    erp.sql("INSERT INTO calls VALUES (7, '2026-11-02 09:00:00', NULL, 30)")
    erp.repair(task)
    second, before = erp.last.id, erp.snapshot()
    assert erp.undo(first).counts.changed == 0
    assert erp.snapshot() == before

    erp.undo(second)
    erp.undo(first)
    assert (erp.ids("calls"), days(erp)) == ([1, 2, 3, 4, 5, 6, 7], [])


def test_an_average_cannot_be_added_to(erp_on):
    with pytest.raises(ValueError, match="a sum and a count"):
        Rollup(**profiler(erp_on("sqlite")) | {"aggregates": {"n": "avg(ms)"}})
