"""Fill and mappings."""

from datetime import date

import pytest
from servers import MYSQL_BIN
from sqlalchemy import event

from headrace.components.quality import Fill, Lookup, Mappings


def test_a_row_with_two_values_to_choose_from_is_left_and_reported(erp):
    rows = "(1, 90)", "(1, 120)", "(2, 60)", "(2, 60)", "(2, NULL)", "(3, NULL)"
    erp.table("rates (kind INT, rate INT)", *rows)
    timers = "(1, 1, NULL)", "(2, 2, NULL)", "(3, 3, NULL)", "(4, 2, 5)"
    erp.table("timers (id INT PRIMARY KEY, kind INT, rate INT)", *timers)
    lookup = Lookup(table="rates", on={"kind": "kind"}, value="rate")
    part = erp.round_trip(Fill(table="timers", column="rate", lookup=lookup, max_rows=1))
    assert erp.rows("timers", "id, rate") == [(1, None), (2, 60), (3, None), (4, 5)]
    assert {s.key["id"]: s.reason for s in part.samples if s.action == "left"} == {
        "1": "rates has several values for it",
        "3": "rates has no value for it",
    }
    assert (part.found, part.counts.updated, part.counts.rejected) == (3, 1, 2)


def test_a_lookup_can_be_filtered_and_use_the_same_table(erp):
    rows = "(1, 7, 'a', 1)", "(2, 7, 'b', 0)", "(3, 7, NULL, 0)"
    erp.table("t (id INT PRIMARY KEY, team INT, room VARCHAR(9), boss INT)", *rows)
    lookup = Lookup(table="t", on={"team": "team"}, value="room", where="boss = 1")
    erp.round_trip(Fill(table="t", column="room", lookup=lookup))
    assert erp.rows("t", "id, room")[2] == (3, "a")


def test_what_counts_as_missing_is_a_setting(erp):
    rows = "(1, NULL)", "(2, '')", "(3, 'n/a')", "(4, 'kept')"
    erp.table("t (id INT PRIMARY KEY, v VARCHAR(9))", *rows)
    assert erp.repair(Fill(table="t", column="v", value="x"), dry_run=True).found == 1
    erp.round_trip(
        Fill(table="t", column="v", value="it's 5%", missing=("", "n/a"), where="id > 1")
    )
    assert erp.rows("t") == [(1, None), (2, "it's 5%"), (3, "it's 5%"), (4, "kept")]
    assert "holds text" in erp.refused(Fill(table="t", column="v", value="x", missing=(0,)))


def test_constants_take_the_columns_type(erp):
    erp.table("t (id INT PRIMARY KEY, d DATE, b BOOLEAN, n DECIMAL(9,2))", "(1, NULL, NULL, 0)")
    erp.round_trip(Fill(table="t", column="d", value=date(2027, 1, 2)))
    erp.round_trip(Fill(table="t", column="b", value=False))
    erp.round_trip(Fill(table="t", column="n", value="1.25", missing=(0,)))
    assert erp.sql("SELECT id FROM t WHERE d = '2027-01-02' AND NOT b AND n = 1.25") == [(1,)]


def test_an_expression_that_gives_nothing_leaves_the_row(erp):
    erp.table("t (id INT PRIMARY KEY, net INT, gross INT)", "(1, 10, NULL)", "(2, NULL, NULL)")
    part = erp.round_trip(Fill(table="t", column="gross", expression="net * 2"))
    assert erp.rows("t") == [(1, 10, 20), (2, None, None)]
    assert part.counts.rejected == 1


def test_a_value_that_the_application_has_just_set_is_kept(erp, after_batch):
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, NULL)", "(2, NULL)")
    after_batch(lambda _: erp.sql("UPDATE t SET v = 7 WHERE id = 2"))
    assert erp.repair(Fill(table="t", column="v", value=1, batch_size=1)).counts.unchanged == 1
    assert erp.rows("t") == [(1, 1), (2, 7)]


def test_zero_dates_can_be_filled_and_restored(erp_on):
    erp = erp_on("mariadb")
    erp.table("t (id INT PRIMARY KEY, d DATE NOT NULL)", "(1, '0000-00-00')")
    erp.round_trip(Fill(table="t", column="d", value=date(2020, 1, 1), missing=("0000-00-00",)))
    assert erp.rows("t") == [(1, date(2020, 1, 1))]


@pytest.mark.parametrize(
    "settings", [{}, {"value": 1, "expression": "2"}, {"value": 0, "missing": (0,)}]
)
def test_a_fill_needs_one_source_that_helps(settings):
    with pytest.raises(ValueError, match="value"):
        Fill(table="t", column="v", **settings)


@pytest.mark.parametrize("key", [", PRIMARY KEY (a, b)", ""])
def test_a_link_table_becomes_equal_to_its_query(erp, key):
    erp.table("wanted (x INT, y INT)", "(1, 1)", "(1, 2)", "(1, 2)", "(2, 1)", "(3, NULL)")
    erp.table(f"links (a INT, b INT{key})", "(1, 1)", "(2, 2)")
    task = Mappings(table="links", query="SELECT y AS b, x AS a FROM wanted;", batch_size=1)
    part = erp.round_trip(task)
    assert erp.rows("links") == [(1, 1), (1, 2), (2, 1)]
    assert (part.counts.inserted, part.counts.deleted) == (2, 1)


def test_links_outside_the_filter_are_neither_added_nor_removed(erp):
    erp.table("wanted (a INT, origin VARCHAR(9))", "(1, 'auto')", "(2, 'auto')", "(3, 'other')")
    erp.table(f"links (id {erp.serial}, a INT, origin VARCHAR(9), note VARCHAR(9) DEFAULT '-')")
    erp.sql("INSERT INTO links (a, origin) VALUES (9, 'auto'), (2, 'hand'), (8, 'hand')")
    query, where = "SELECT a, origin FROM wanted", "links.origin = 'auto'"
    erp.round_trip(Mappings(table="links", query=query, columns=("a",), where=where))
    assert erp.rows("links", "a, origin") == [(1, "auto"), (2, "hand"), (8, "hand")]

    id = erp.last.id
    erp.sql("UPDATE links SET note = 'edited' WHERE a = 1")
    assert erp.undo(id).counts.rejected == 1
    assert erp.rows("links", "a") == [(1,), (2,), (8,), (9,)]


def test_an_empty_query_is_refused_unless_allowed(erp):
    erp.table("wanted (a INT)")
    erp.table("links (a INT PRIMARY KEY)", "(1)")
    settings = {"table": "links", "query": "SELECT a FROM wanted", "max_share": 1}
    assert "allow_empty" in erp.refused(Mappings(**settings))
    assert erp.repair(Mappings(**settings, allow_empty=True)).counts.deleted == 1


def test_a_link_with_two_sets_of_values_is_refused(erp):
    erp.table("wanted (a INT, v INT)", "(1, 1)", "(1, 2)")
    erp.table("links (a INT, v INT)")
    task = Mappings(table="links", query="SELECT * FROM wanted", columns=("a",))
    assert "twice" in erp.refused(task)


def test_each_batch_of_links_asks_the_query_again(erp, after_batch):
    erp.table("wanted (a INT)", "(5)", "(6)", "(7)")
    erp.table("links (a INT PRIMARY KEY)", "(1)", "(2)")
    changes = "UPDATE wanted SET a = 2 WHERE a = 5", "INSERT INTO links VALUES (6)"
    after_batch(lambda number: number == 1 and erp.sql(*changes))
    part = erp.repair(
        Mappings(table="links", query="SELECT a FROM wanted", batch_size=1, max_share=1)
    )
    assert erp.rows("links") == [(2,), (6,), (7,)]
    assert (part.counts.deleted, part.counts.inserted, part.counts.unchanged) == (1, 1, 3)


@pytest.mark.parametrize("kind", ["sqlite", *["mariadb"] * (not MYSQL_BIN)])
def test_links_are_not_joined_to_a_query_that_no_index_serves(erp_on, kind, monkeypatch):
    monkeypatch.setattr("headrace.components.databases.mysql.repairs._FEW", 0)
    erp, statements = erp_on(kind), []
    erp.table("wanted (a INTEGER PRIMARY KEY)", "(1)", "(2)")
    erp.table("links (a INTEGER PRIMARY KEY)", "(1)", "(2)")
    event.listen(erp.database.engine, "before_cursor_execute", lambda *a: statements.append(a[2]))

    def joins(query):
        statements.clear()
        erp.repair(Mappings(table="links", query=query), dry_run=True)
        return sum(text.startswith("CREATE") and "_other" in text for text in statements)

    assert (joins("SELECT a FROM wanted"), joins("SELECT a + 1 AS a FROM wanted")) == (2, 1)
