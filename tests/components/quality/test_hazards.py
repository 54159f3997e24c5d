"""Schemas in which a plain repair would change more than its journal holds, or other rows."""

from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa
from pydantic import TypeAdapter

from headrace.components.quality import (
    Check,
    Duplicates,
    Fill,
    Lookup,
    Mappings,
    Orphans,
    Purge,
    Rollup,
)
from headrace.framework import ConfigError, HeadraceError, Settings
from headrace.framework.quality import Age, Assignment

AGE = {"column": "at", "older_than": timedelta(days=1)}
FIRST = {"table": "a", "where": "id = 1"}


def left(part):
    return [(*s.key.values(), s.reason) for s in part.samples if s.action == "left"]


def family(erp, more=""):
    erp.table(f"a (id INT PRIMARY KEY){more}")
    if more:
        erp.table("low PARTITION OF a FOR VALUES FROM (0) TO (9)")
    erp.sql("INSERT INTO a VALUES (1), (2), (3)")
    refers = "FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE"
    erp.table(f"b (id INT PRIMARY KEY, a INT, {refers})", "(1, 1)", "(2, 2)", "(3, 3)")


def trigger(erp, when, table, action):
    if erp.kind == "postgresql":
        erp.sql(f"CREATE FUNCTION f() RETURNS trigger AS 'BEGIN {action}; END' LANGUAGE plpgsql")
        body = "EXECUTE FUNCTION f()"
    else:
        body = f"BEGIN {action}; END"
    erp.sql(f"CREATE TRIGGER fired {when} ON {table} FOR EACH ROW {body}")


@pytest.mark.parametrize("text", ["6m", "6M", "0d"])
def test_an_age_that_would_keep_next_to_nothing_is_a_mistake(text):
    with pytest.raises(ValueError, match=r"minutes|above zero"):
        TypeAdapter(Age).validate_python(text)
    assert TypeAdapter(Age).validate_python("0h6m") == timedelta(minutes=6)


def test_a_name_in_another_letter_case_still_has_its_cascades(erp_on):
    family(erp := erp_on("sqlite"))
    assert "cascades to 1 in b" in erp.refused(Purge(table="A", where="id = 1"))
    assert "own archive" in erp.refused(Purge(**FIRST, archive="A"))


def test_a_partition_of_a_table_that_is_referred_to_is_refused(erp_on):
    family(erp := erp_on("postgresql"), " PARTITION BY RANGE (id)")
    assert "Name a instead" in erp.refused(Purge(table="low", where="id = 1"))
    assert erp.round_trip(Purge(**FIRST, cascade=True)).counts.deleted == 2


def test_a_parent_that_a_policy_hides_makes_no_orphan(erp_on):
    family(erp := erp_on("postgresql"))
    erp.sql(
        "CREATE ROLE policed LOGIN",
        "GRANT ALL ON a, b TO policed",
        "ALTER TABLE a ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY few ON a USING (id < 3)",
    )
    erp.log_in("policed")
    assert "row-level security" in erp.attempt(Orphans(table="b", columns=("a",), parent="a")).error


def test_a_login_that_may_not_read_the_children_deletes_none(erp_on):
    family(erp := erp_on("mariadb"))
    erp.sql(
        "CREATE USER narrow@localhost",
        "GRANT CREATE, CREATE TEMPORARY TABLES ON * TO narrow@localhost",
        "GRANT ALL ON a TO narrow@localhost",
    )
    erp.log_in("narrow")
    assert "no right to read b" in erp.attempt(Purge(**FIRST), dry_run=True).error


def test_a_key_from_the_config_that_is_not_unique_is_refused(erp):
    rows = "(1, 'a', NULL)", "(2, 'a', NULL)", "(2, 'b', NULL)", "(3, 'c', 1)", "(4, 'd', 1)"
    erp.table("t (n INT, mail VARCHAR(9), v INT)", *rows)
    keyed = {"table": "t", "key": ("n",)}
    for task in (
        Duplicates(**keyed, columns=("mail",)),
        Fill(**keyed, column="v", expression="n"),
        Purge(**keyed, where="mail = 'b'"),
    ):
        assert "(n) does not identify one row of t" in erp.refused(task)


def test_a_row_whose_key_is_null_is_reported(erp):
    erp.table("t (n INT, v INT)", "(1, NULL)", "(NULL, NULL)")
    part = erp.round_trip(Fill(table="t", key=("n",), column="v", value=1))
    assert (left(part), part.counts.unchanged) == ([(None, "its key is NULL")], 0)


def test_on_conflict_replace_deletes_no_row(erp_on):
    erp = erp_on("sqlite")
    erp.table("t (id INT PRIMARY KEY, v TEXT UNIQUE ON CONFLICT REPLACE)", "(1, 'A')", "(2, NULL)")
    links = "SELECT id, v FROM t UNION SELECT 3, 'A'"
    for task in Fill(table="t", column="v", value="A"), Mappings(table="t", query=links):
        assert "UNIQUE" in erp.attempt(task).error
        assert erp.rows("t") == [(1, "A"), (2, None)]


def test_a_value_that_is_referred_to_is_not_replaced(erp):
    erp.table("a (id INT PRIMARY KEY, code INT UNIQUE)", "(1, 0)", "(2, NULL)")
    refers = "FOREIGN KEY (code) REFERENCES a (code) ON UPDATE SET NULL"
    erp.table(f"b (id INT PRIMARY KEY, code INT, {refers})", "(1, 0)")
    part = erp.round_trip(Fill(table="a", column="code", expression="id", missing=(0,)))
    assert (left(part), erp.rows("b")) == ([("1", "b still refers to it")], [(1, 0)])


def test_a_delete_trigger_needs_consent_like_a_cascade(erp):
    erp.table("a (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.table("b (a INT)", "(1)")
    action = "DELETE FROM b WHERE a = OLD.id" + "; RETURN OLD" * (erp.kind == "postgresql")
    trigger(erp, "AFTER DELETE", "a", action)
    assert "fires the trigger fired" in erp.refused(Purge(**FIRST))
    assert "cannot be undone" in erp.repair(Purge(**FIRST, cascade=True)).notes[0]
    assert erp.rows("b") == []


@pytest.mark.parametrize(
    ("kind", "skip"), [("sqlite", "SELECT RAISE(IGNORE)"), ("postgresql", "RETURN NULL")]
)
def test_a_row_that_a_trigger_keeps_out_stays_in_the_journal(erp_on, kind, skip):
    erp = erp_on(kind)
    erp.table("a (id INT PRIMARY KEY)", "(1)", "(2)", "(3)", "(4)")
    erp.table("more (id INT PRIMARY KEY)", "(8)", "(9)")
    erp.repair(Purge(**FIRST))
    id = erp.last.id
    trigger(erp, "BEFORE INSERT", "a", skip)
    assert left(erp.undo(id)) == [("1", "a: a trigger or rule skips it")]
    assert "trigger" in erp.refused(Purge(table="more", where="id = 8", archive="a"))

    erp.sql("DROP TRIGGER fired" + " ON a" * (kind == "postgresql"))
    erp.undo(id)
    assert erp.ids("a") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("kind", "own", "archived"),
    [
        ("postgresql", "numeric(18,2)", "real"),
        ("postgresql", "bigint", "float8"),
        ("postgresql", "timestamptz", "timestamp"),
        ("sqlite", "TEXT", "INTEGER"),
        ("sqlite", "INTEGER", "REAL"),
    ],
)
def test_an_archive_of_another_kind_is_refused(erp_on, kind, own, archived):
    erp = erp_on(kind)
    erp.table(f"a (id INT PRIMARY KEY, v {own})", "(1, NULL)", "(2, NULL)")
    erp.table(f"old (id INT, v {archived})")
    assert "old.v would round or change" in erp.refused(Purge(**FIRST, archive="old"))


def stamp(erp, when):
    if erp.kind == "sqlite":
        trigger(erp, f"AFTER {when}", "a", "UPDATE a SET made = 2027 WHERE id = NEW.id")
    else:
        sets = {"postgresql": "NEW.made = 2027; RETURN NEW", "mariadb": "SET NEW.made = 2027"}
        trigger(erp, f"BEFORE {when}", "a", sets[erp.kind])


def test_a_trigger_does_not_make_a_restored_row_a_new_one(erp):
    erp.table("a (id INT PRIMARY KEY, made INT, v INT)", "(1, 1999, 5)", "(2, 2001, 6)")
    stamp(erp, "INSERT")
    erp.round_trip(Purge(**FIRST))
    assert (erp.undo().notes, erp.rows("a")) == ([], [(1, 1999, 5), (2, 2001, 6)])


def test_undo_says_if_a_trigger_insists_on_its_value(erp):
    erp.table("a (id INT PRIMARY KEY, made INT)", "(1, NULL)")
    erp.repair(Fill(table="a", column="made", value=1))
    stamp(erp, "UPDATE")
    assert erp.undo().notes == ["A trigger kept a.made from its old values."]


STAMP = "seen TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)"


def test_an_automatic_timestamp_goes_back_unless_it_tells_of_a_later_edit(erp_on):
    erp = erp_on("mariadb")
    rows = "(1, NULL, 0, '2020-01-01')", "(2, NULL, 0, '2020-01-01')"
    erp.table(f"t (id INT PRIMARY KEY, v INT, other INT, {STAMP})", *rows)
    erp.repair(Fill(table="t", column="v", value=1))
    assert erp.sql("SELECT id FROM t WHERE year(seen) = 2020") == []
    erp.sql("UPDATE t SET other = 1 WHERE id = 2")
    assert erp.undo().counts.updated == 2
    first, second = erp.rows("t", "id, v, seen")
    assert first == (1, None, datetime(2020, 1, 1))
    assert second[1] is None
    assert second[2].year > 2020


def test_stamped_aggregates_can_be_undone(erp_on):
    erp = erp_on("mariadb")
    erp.table("t (id INT PRIMARY KEY, at DATETIME)", "(1, '2020-01-01')", "(2, '2020-01-01')")
    erp.table(f"days (at DATE PRIMARY KEY, n INT, {STAMP})")
    erp.repair(Rollup(table="t", **AGE, into="days", aggregates={"n": "count(*)"}, batch_size=1))
    assert erp.rows("days", "n") == [(2,)]
    erp.undo()
    assert (erp.ids("t"), erp.rows("days")) == ([1, 2], [])


def test_a_duplicate_that_has_become_the_newest_is_left_alone(erp, after_batch):
    rows = "(1, 'a', 1)", "(2, 'a', 2)", "(3, 'b', 1)", "(4, 'b', 2)"
    erp.table("t (id INT PRIMARY KEY, mail VARCHAR(9), v INT)", *rows)
    after_batch(lambda _: erp.sql("UPDATE t SET v = 9 WHERE id = 3"))
    erp.repair(Duplicates(table="t", columns=("mail",), by="v", keep="highest", batch_size=1))
    assert erp.ids("t") == [2, 3, 4]


@pytest.mark.parametrize("likeness", [{"columns": ("v",)}, {"expressions": ("lower(v)",)}])
def test_texts_that_only_the_default_collation_confuses_are_no_duplicates(erp, likeness):
    rows = [f"({n}, '{v}')" for n, v in enumerate(["Bar", "Bär", "🍌", "🍎", "Bär"])]
    erp.table("t (id INT PRIMARY KEY, v VARCHAR(9))", *rows)
    erp.round_trip(Duplicates(table="t", **likeness))
    assert erp.ids("t") == [0, 1, 2, 3]


def test_merging_makes_no_circle_in_a_tree(erp):
    rows = "(3, 'a', NULL)", "(2, 'b', 3)", "(1, 'a', 2)"
    refers = "FOREIGN KEY (up) REFERENCES t (id)"
    erp.table(f"t (id INT PRIMARY KEY, v VARCHAR(9), up INT, {refers})", *rows)
    part = erp.repair(Duplicates(table="t", columns=("v",)))
    assert (left(part), erp.ids("t")) == ([("3", "its survivor refers to it")], [1, 2, 3])


def test_max_rows_counts_the_rows_that_are_repointed(erp):
    erp.table("a (id INT PRIMARY KEY, v INT)", "(1, 1)", "(2, 1)")
    both = "PRIMARY KEY (a, n), UNIQUE (n, a), FOREIGN KEY (a) REFERENCES a (id)"
    erp.table(f"b (a INT, n INT, {both})", "(1, 1)", "(2, 1)", "(2, 2)")
    assert "3 rows would change" in erp.refused(Duplicates(table="a", columns=("v",), max_rows=2))
    erp.round_trip(Duplicates(table="a", columns=("v",), max_rows=3))


@pytest.mark.parametrize(
    ("names", "declared"),
    [(("bin", "depot"), ""), (("y", "x"), ", FOREIGN KEY (x, y) REFERENCES bins (depot, bin)")],
)
def test_columns_in_another_order_meet_the_right_ones_of_the_parent(erp, names, declared):
    erp.table("bins (depot INT, bin INT, PRIMARY KEY (depot, bin))", "(1, 3)")
    erp.table(f"t (id INT PRIMARY KEY, {names[0]} INT, {names[1]} INT{declared})", "(1, 3, 1)")
    assert erp.repair(Orphans(table="t", columns=names, parent="bins")).found == 0


def test_set_null_of_some_columns_spares_the_others(erp_on):
    erp = erp_on("postgresql")
    if int(erp.sql("SHOW server_version_num")[0][0]) < 150000:
        pytest.skip("needs PostgreSQL 15")
    erp.table("a (t INT, id INT, PRIMARY KEY (t, id))", "(7, 1)", "(7, 2)")
    refers = "FOREIGN KEY (t, a) REFERENCES a ON DELETE SET NULL (a)"
    erp.table(f"b (id INT PRIMARY KEY, a INT, t INT, {refers})", "(1, 1, 7)", "(2, 2, 7)")
    erp.round_trip(Purge(**FIRST, cascade=True))
    assert erp.rows("b") == [(1, None, 7), (2, 2, 7)]


def test_a_cascade_ignores_the_childs_collation(erp_on):
    erp = erp_on("sqlite")
    erp.table("a (id TEXT PRIMARY KEY)", "('ab')", "('AB')")
    refers = "COLLATE NOCASE REFERENCES a ON DELETE CASCADE"
    erp.table(f"b (id INT PRIMARY KEY, a TEXT {refers})", "(1, 'ab')", "(2, 'AB')")
    erp.round_trip(Purge(table="a", where="id = 'ab'", cascade=True))
    assert erp.ids("b") == [2]


def test_a_rollup_groups_as_its_totals_do(erp_on):
    erp = erp_on("sqlite")
    rows = "(1, '2020-01-01', 'Get')", "(2, '2020-01-01', 'GET')"
    erp.table("t (id INT PRIMARY KEY, at DATETIME, v TEXT COLLATE NOCASE)", *rows)
    erp.table("days (at DATE, v TEXT COLLATE NOCASE, n INT, PRIMARY KEY (at, v))")
    sums = {"into": "days", "group_by": ("v",), "aggregates": {"n": "count(*)"}}
    erp.round_trip(Rollup(table="t", **AGE, **sums))
    assert erp.rows("days", "n") == [(2,)]


@pytest.mark.parametrize("kind", ["sqlite", "mariadb"])
def test_only_rows_that_broke_a_key_before_may_break_it_after_undo(erp_on, kind):
    family(erp := erp_on(kind))
    off = "PRAGMA foreign_keys = OFF" if kind == "sqlite" else "SET foreign_key_checks = 0"
    erp.sql(off, "INSERT INTO b VALUES (4, 99)")
    erp.repair(Purge(table="b", where="id IN (1, 4)"))
    erp.sql("DELETE FROM a WHERE id = 1")
    assert left(erp.undo()) == [("1", "b: its row in a is not back")]
    assert erp.ids("b") == [2, 3, 4]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_deferred_key_holds_back_only_the_rows_that_break_it(erp_on, kind):
    erp = erp_on(kind)
    rows = "(1, NULL)", "(2, 1)", "(3, 2)", "(4, NULL)"
    refers = "REFERENCES t ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED"
    erp.table(f"t (id INT PRIMARY KEY, up INT {refers})", *rows)
    erp.repair(Purge(table="t", where="id > 1", max_share=1))
    id = erp.last.id
    erp.sql("DELETE FROM t")
    assert (erp.undo(id).counts.rejected, erp.ids("t")) == (2, [4])

    erp.sql("INSERT INTO t VALUES (5, NULL)")
    part = erp.attempt(Fill(table="t", column="up", expression="id + 1"))
    assert (part.status, erp.rows("t")) == ("Failed", [(4, 5), (5, None)])


def test_undo_waits_for_a_column_that_was_dropped(erp):
    erp.table("a (id INT PRIMARY KEY, v INT)", "(1, 5)", "(2, 6)")
    erp.repair(Purge(**FIRST))
    id = erp.last.id
    erp.sql("ALTER TABLE a DROP COLUMN v")
    with pytest.raises(AssertionError, match="no column v any more"):
        erp.undo(id)
    erp.sql("ALTER TABLE a ADD COLUMN v INT")
    erp.undo(id)
    assert erp.rows("a") == [(1, 5), (2, None)]


def test_a_long_varchar_fits_the_journal_twice(erp_on):
    erp = erp_on("mariadb")
    erp.table("t (id INT PRIMARY KEY, v VARCHAR(10000))", "(1, '')")
    assert erp.round_trip(Fill(table="t", column="v", value="😀" * 10000, missing=("",))).found == 1


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_numbers_from_other_tables_are_not_rounded(erp_on, kind):
    erp = erp_on(kind)
    erp.table("rates (id INT PRIMARY KEY, v DECIMAL(9,4))", "(1, 2.5678)", "(2, 3)")
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, NULL)", "(2, NULL)")
    lookup = Lookup(table="rates", on={"id": "id"}, value="v", where="rates.id > 0")
    part = erp.round_trip(Fill(table="t", column="v", lookup=lookup))
    assert left(part) == [("1", "its value would be rounded")]
    assert erp.rows("t") == [(1, None), (2, 3)]
    erp.table("links (v DECIMAL(5,1) PRIMARY KEY)")
    assert "would round" in erp.refused(Mappings(table="links", query="SELECT v FROM rates"))


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_constant_is_not_rounded(erp_on, kind):
    erp = erp_on(kind)
    erp.table("t (id INT PRIMARY KEY, n INT, price DECIMAL(9,2))", "(1, NULL, NULL)")
    assert "t.n would round 1.75" in erp.refused(Fill(table="t", column="n", value=1.75))
    assert "would round" in erp.refused(Fill(table="t", column="price", value="0.125"))
    assert erp.repair(Fill(table="t", column="price", value=1.15)).counts.updated == 1
    assert erp.repair(Fill(table="t", column="n", value=2.0)).counts.updated == 1


def test_text_that_only_looks_like_a_date_has_no_age(erp_on):
    erp = erp_on("sqlite")
    rows = "(1, '2020-01-01')", "(2, '0000-00-00 00:00:00')", "(3, '2020-31-01')"
    erp.table("t (id INT PRIMARY KEY, at DATETIME)", *rows)
    erp.repair(Purge(table="t", **AGE))
    assert erp.ids("t") == [2, 3]


def test_a_row_that_the_database_refuses_is_named_and_stops_no_other(erp):
    rows = "(1, 'taken', 0)", "(2, NULL, 1)", "(3, NULL, 0)", "(4, NULL, 2)"
    erp.table("t (id INT PRIMARY KEY, token VARCHAR(9), n INT, UNIQUE (token, n))", *rows)
    part = erp.attempt(Fill(table="t", column="token", value="taken"))
    assert (part.status, part.counts.updated, left(part)[0][0]) == ("Failed", 2, "3")
    assert "taken" not in part.model_dump_json()


def test_a_task_stops_once_many_rows_are_refused(erp_on):
    erp = erp_on("sqlite")
    erp.table("t (id INT PRIMARY KEY, v INT CHECK (v > 1))", *(f"({n}, NULL)" for n in range(150)))
    part = erp.attempt(Fill(table="t", column="v", value=1))
    assert (part.counts.rejected, "stops there" in part.error) == (100, True)


def test_check_has_the_database_read_conditions_and_constants(erp):
    erp.table("t (id INT PRIMARY KEY, v INT)")
    tasks = [
        Purge(table="t", where="nosuch = 1"),
        Check(table="t", not_null=("v",), where="nosuch = 1"),
        Fill(table="t", column="v", expression="nosuch"),
        *[Fill(table="t", column="v", value="nosuch")] * (erp.kind == "postgresql"),
    ]
    with pytest.raises(ConfigError) as refusal:
        erp.controller(*tasks).check(erp.context())
    assert str(refusal.value).count("says") == len(tasks)


def test_a_dry_run_does_not_let_a_custom_task_commit_the_connection(erp):
    class Bold:
        supports_dry_run = True

        def request(self, assignment):
            assignment.connection.exec_driver_sql("DELETE FROM t")
            assignment.connection.commit()

    erp.table("t (id INT PRIMARY KEY)", "(1)")
    assert "cannot commit" in erp.refused(Bold(), dry_run=True)


def test_logic_never_gets_a_filter_with_default_values():
    class Filter(Settings):
        from_id: int = 0

    class Logic:
        def __init__(self, filter: Filter) -> None: ...

    with sa.create_engine("sqlite://").connect() as connection:
        session = Assignment(connection).session
        with pytest.raises(HeadraceError, match=r"get_logic\(Logic, filter=...\)"):
            session.get_logic(Logic)
