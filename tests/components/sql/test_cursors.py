from datetime import UTC, datetime

import pytest

from headrace.components.transforms.columns import Columns
from headrace.framework.testing import ManualClock


def prepare(job, type=None):
    type = type or ("timestamp" if job.source.kind == "postgresql" else "datetime")
    job.reader, job.clock = (
        {"tables": [{"name": "t", "cursor": "at"}]},
        ManualClock(datetime(2027, 1, 4, 12, tzinfo=UTC)),
    )
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v int, at {type} NULL)",
        "INSERT INTO t VALUES (1, 0, '2027-01-01 08:00:00'), (10, 0, '2027-01-04 08:00:00')",
    )
    assert job.run() == {"inserted": 2}


def test_late_tied_and_null_cursors_all_arrive(route):
    prepare(route)
    route.source.run(
        "INSERT INTO t VALUES (11, 0, '2027-01-04 07:59:40'), (5, 0, '2027-01-04 08:00:00'),"
        " (6, 0, NULL)"
    )
    assert route.run() == {"inserted": 3, "unchanged": 1}


@pytest.mark.parametrize("type", ["timestamptz", "date", "text"])
def test_other_types_serve_as_cursors(from_postgresql, type):
    prepare(from_postgresql, type)
    from_postgresql.source.run("INSERT INTO t VALUES (11, 0, '2027-01-04 07:59:40')")
    assert from_postgresql.run() == {"inserted": 1, "unchanged": 1}


def test_a_number_serves_as_a_cursor(job):
    job.reader = {"tables": [{"name": "t", "cursor": "id"}]}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (9000)")
    job.run()
    job.source.run("INSERT INTO t VALUES (8999), (9001)")
    assert job.run() == {"inserted": 2, "unchanged": 1}


def test_sqlite_cursors_may_be_spelled_in_several_ways(from_sqlite):
    prepare(from_sqlite)
    from_sqlite.source.run(
        "INSERT INTO t VALUES (11, 0, '2027-01-04T07:30'), (12, 0, '2027-01-05')"
    )
    assert from_sqlite.run() == {"inserted": 2, "unchanged": 1}


@pytest.mark.parametrize("future", ["2999-01-01 00:00:00", "2027-01-04 20:00:00"])
def test_a_row_dated_in_the_future_hides_no_other(job, future):
    prepare(job)
    job.source.run(f"INSERT INTO t VALUES (20, 0, '{future}')")
    job.run()
    job.source.run("INSERT INTO t VALUES (21, 0, '2027-01-04 11:00:00')")
    assert job.run()["inserted"] == 1


def test_what_a_cursor_misses_is_found_by_the_full_comparison(job):
    prepare(job)
    job.target.run("UPDATE t SET v = 9 WHERE id = 1")
    job.clock.advance(hours=23)
    assert job.run() == {"unchanged": 1}
    job.clock.advance(hours=1)
    assert job.run() == {"updated": 1, "unchanged": 1}
    job.target.run("UPDATE t SET v = 9 WHERE id = 1")
    assert job.run() == {"unchanged": 1}
    assert job.run(full=True) == {"updated": 1, "unchanged": 1}


@pytest.mark.parametrize(
    "mishap", ["DROP TABLE t", "DELETE FROM t", "UPDATE t SET v = 9, at = '2027-01-01 08:00:00'"]
)
def test_a_target_that_was_dropped_or_restored_ends_up_complete(job, mishap):
    prepare(job)
    job.target.run(mishap)
    job.run()
    assert job.verify() == {"unchanged": 2}


def test_another_source_is_read_whole(job, new_database):
    prepare(job)
    job.source = new_database(job.source.kind)
    type = "timestamp" if job.source.kind == "postgresql" else "datetime"
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v int, at {type} NULL)",
        "INSERT INTO t VALUES (2, 0, '2020-01-01 00:00:00'), (10, 0, '2027-01-04 08:00:00')",
    )
    assert job.run() == {"inserted": 1, "unchanged": 1}


def test_a_new_column_is_filled_in_for_old_rows(route):
    prepare(route)
    route.source.run("ALTER TABLE t ADD tier int NOT NULL DEFAULT 3")
    assert route.run() == {"updated": 2}
    assert route.target.run("SELECT tier FROM t") == [(3,), (3,)]
    assert route.run() == {"unchanged": 1}


def test_the_saved_state_does_not_grow_with_ties(between):
    job = between("postgresql", "postgresql")
    prepare(job)
    job.source.run(
        "INSERT INTO t SELECT n, 0, '2027-01-04 09:00' FROM generate_series(11, 300010) n"
    )
    assert job.run()["inserted"] == 300_000
    ((size,),) = job.target.run("SELECT sum(length(t::text)) FROM headrace.tables t")
    assert size < 1024


def test_a_corrected_row_among_more_than_a_page_of_changes(between):
    job = between("postgresql", "postgresql")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, at int, v text)",
        "INSERT INTO t VALUES (0, 0, 'bad'), (1, 0, '1'), (2, 9000, '1')",
    )
    job.reader["tables"], job.writer["max_rejected"] = [{"name": "t", "cursor": "at"}], 1
    job.transforms = [Columns(types={"v": "integer"})]
    assert job.run() == {"inserted": 2, "rejected": 1}
    job.source.run(
        "UPDATE t SET v = '1', at = 9001 WHERE id = 0",
        "INSERT INTO t SELECT n, 9001, '1' FROM generate_series(3, 60000) n",
    )
    assert job.run() == {"inserted": 59_999, "unchanged": 1}
    assert job.rejects() == []
