"""A file or service is read as the columns of the table that its first day has made."""

import json
from datetime import UTC, datetime

import pytest
from importing import FileJob, advised

from headrace.components.transforms.columns import Columns
from headrace.framework.testing import ManualClock

DAY_ONE = "id,day,price,qty|1,2026-01-14,19.90,3|2,2026-01-15,5.25,4"


@pytest.fixture
def job(database, tmp_path):
    job = FileJob(tmp_path / "in.csv", database)
    job.reader = {"key": ["id"]}
    return job


def column(job, name, order="id"):
    return [str(value) for (value,) in job.target.run(f"SELECT {name} FROM t ORDER BY {order}")]


def as_released(job):
    """Take from the bookkeeping what version 0.1.0 did not record."""
    states = "headrace.tables" if job.target.kind == "postgresql" else "_headrace_tables"
    state = json.loads(job.target.run(f"SELECT state FROM {states}")[0][0])
    del state["filled"]
    job.target.run(f"UPDATE {states} SET state = '{json.dumps(state)}'")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("name", "usual", "odd"),
    [
        ("day", "2026-01-15", "46037"),
        ("price", "5.25", "n/a"),
        ("price", "5.25", "$5.25"),
        ("qty", "4", "４"),
    ],
)
def test_an_odd_value_is_a_bad_row_and_changes_no_type(job, name, usual, odd, released):
    job.deliver(DAY_ONE).run()
    if released:
        as_released(job)
    before = job.target.run("SELECT * FROM t ORDER BY id")
    job.deliver(DAY_ONE.replace(f",{usual}", f",{odd}"))
    assert f"key id=2, column {name} " in job.error()
    assert "Correct the row" not in job.error()
    job.writer = {"max_rejected": 5}
    assert job.run() == {"unchanged": 1, "rejected": 1}
    assert job.deliver(DAY_ONE).run() == {"unchanged": 2}
    assert job.target.run("SELECT * FROM t ORDER BY id") == before


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [("true", "maybe"), ("2026-01-14T10:00:00Z", "2026-01-14T10:00:00"), ("1.5", "true")],
)
def test_a_kind_that_is_kept_in_another_type_holds_too(job, usual, odd, released):
    job.deliver(f"id,v|1,{usual}|2,{usual}").run()
    if released:
        as_released(job)
        assert job.run() == {"unchanged": 2}
    job.writer = {"max_rejected": 5}
    assert job.deliver(f"id,v|1,{usual}|2,{odd}").run() == {"unchanged": 1, "rejected": 1}
    assert job.deliver(f"id,v|1,{odd}|2,{odd}").run() == {"rejected": 2}


@pytest.mark.parametrize("released", [False, True])
def test_other_spellings_are_read_as_the_column(job, released):
    job.deliver("id;amount|1;900,00|2;-5,25").run()
    if released:
        as_released(job)
    assert job.deliver("id;amount|1,0;+900,00|2,0;-5,25").run() == {"unchanged": 2}
    assert column(job, "amount") == ["900.00", "-5.25"]


@pytest.mark.parametrize("released", [False, True])
def test_a_column_of_numbers_and_codes_stays_text_as_written(job, released):
    job.deliver("id;code|1;1.50|2;A7").run()
    if released:
        as_released(job)
    job.deliver("id;code|1;1,50|2;2,75").run()
    assert column(job, "code") == ["1,50", "2,75"]


@pytest.mark.parametrize(
    ("first", "later"), [("10", "10.50"), ("2026-01-14", "2026-01-14 08:30:00")]
)
def test_whole_numbers_and_dates_make_room_for_finer_ones(job, first, later):
    job.deliver(f"id,v|1,{first}").run()
    job.deliver(f"id,v|1,{first}|2,{later}")
    job.writer = {"on_drift": "fail"}
    assert "would have to widen column v" in job.error()
    job.writer = {}
    assert job.run()["inserted"] == 1
    assert column(job, "v")[1] == later
    assert "key id=2, column v" in job.deliver(f"id,v|1,{first}|2,n/a").error()


def test_the_advice_for_a_misfit_works(job):
    job.deliver(DAY_ONE).run()
    error = job.deliver(DAY_ONE.replace("5.25", "n/a")).error()
    assert "nulls" in error
    job.reader = {"key": ["id"], "nulls": ["n/a"]}
    job.run()
    assert column(job, "price") == ["19.90", "None"]
    job.reader = {"key": ["id"]} | advised(error)
    job.run()
    assert column(job, "price") == ["19.90", "n/a"]
    job.reader = {"key": ["id"]}
    assert job.run() == {"unchanged": 2}


def test_a_key_that_cannot_be_read_lets_no_row_count_as_missing(job):
    job.writer = {"on_missing": "delete", "max_rejected": 1}
    job.deliver("id,v|1,a|2,b|3,c").run()
    for text in "id,v|1,a|２,b|3,c", "id,v|1,a|2,b,c,d|3,c":
        part = job.deliver(text).attempt().parts["t"]
        assert (part.counts.read, part.counts.rejected, part.counts.deleted) == (3, 1, 0)
        assert "no row counts as missing" in part.notes[-1]
        assert len(job.rejects()) == 1
    job.writer = {}
    assert "Row 3" in job.error()


def test_the_transforms_types_read_a_file_as_declared_ones_do(job):
    job.transforms = [Columns(types={"price": "decimal", "zip": "text"}, rename={"price": "net"})]
    job.deliver('id,price,zip|1,$19.90,+49|2,"$1,200.00",+1')
    assert job.run() == {"inserted": 2}
    assert job.run() == {"unchanged": 2}
    assert (column(job, "net"), column(job, "zip")) == (["19.90", "1200.00"], ["+49", "+1"])


def test_a_name_in_its_own_case_wins_in_the_transform(job):
    job.source = job.source.with_suffix(".jsonl")
    job.deliver('{"id": 1, "Id": "x", "name": "Ann"}')
    job.transforms = [Columns(drop=["ID"])]
    assert "ID could be id or Id" in job.error()
    job.transforms = [Columns(drop=["Id"])]
    assert job.run() == {"inserted": 1}
    assert job.run() == {"unchanged": 1}
    assert job.target.run("SELECT * FROM t") == [(1, "Ann")]


@pytest.fixture
def keyless(job):
    job.reader, job.clock = {}, ManualClock(datetime(2026, 1, 14, tzinfo=UTC))
    return job


@pytest.mark.parametrize("name", ["in.csv", "sales-{date}.csv"])
def test_a_daily_file_without_a_key_adds_its_rows_where_they_are_kept(keyless, name):
    job = keyless
    job.source, job.writer = job.source.with_name(name), {"on_missing": "keep"}
    job.deliver("day,amount|2026-01-14,10|2026-01-14,10").run()
    job.clock.advance(days=1)
    assert job.deliver("day,amount|2026-01-15,20").run(dry_run=True) == {"inserted": 1}
    assert job.run() == {"inserted": 1}
    assert job.run() == {"unchanged": 1}
    assert column(job, "amount", "day") == ["10", "10", "20"]
    assert (
        "may or may not be the same" in job.deliver("day,amount|2026-01-15,20|2026-01-16,5").error()
    )


@pytest.mark.parametrize("on_missing", [None, "mark"])
def test_a_dated_file_without_a_key_replaces_earlier_days_only_if_told_to(keyless, on_missing):
    job = keyless
    job.source, job.writer = job.source.with_name("sales-{date}.csv"), {"on_missing": on_missing}
    job.deliver("day,amount|2026-01-14,10").run()
    job.clock.advance(days=1)
    job.deliver("day,amount|2026-01-14,10|2026-01-15,20").run()
    job.clock.advance(days=1)
    error = job.deliver("day,amount|2026-01-15,20|2026-01-16,30").error()
    assert "would lose 1 rows of earlier runs. Give it key" in error
    assert column(job, "amount", "day") == ["10", "20"]
    job.writer = {"on_missing": "delete"}
    job.run()
    assert column(job, "amount", "day") == ["20", "30"]


def test_a_file_of_one_name_without_a_key_is_the_whole_truth(keyless):
    keyless.deliver("currency,rate|USD,1.08|CHF,0.94").run()
    assert keyless.deliver("currency,rate|USD,1.09|CHF,0.95").run() == {"inserted": 2, "deleted": 2}


def test_a_databases_table_without_a_key_is_the_whole_truth_even_with_keep(from_sqlite):
    job = from_sqlite
    job.writer = {"on_missing": "keep"}
    job.source.run("CREATE TABLE t (v int)", "INSERT INTO t VALUES (1), (2)")
    job.run()
    job.source.run("UPDATE t SET v = v + 5")
    assert job.run() == {"inserted": 2, "deleted": 2}
