"""Between distant servers, a large table takes few more round trips than a small one."""

from dataclasses import replace

import pytest
from links import Link
from watching import Watch

from headrace.components.databases.postgresql import transfer
from headrace.components.readers.sql import SqlReader, source
from headrace.framework import HeadraceError, Pull

RANGES, ROWS = 60, 6000


@pytest.fixture
def job(between, monkeypatch):
    """Its ranges have 100 rows, and `asked` has the statements that each server was sent."""
    monkeypatch.setattr(source, "page_rows", lambda _: ROWS // RANGES)
    monkeypatch.setattr(transfer, "_SHORT_BYTES", 0)
    job = between("postgresql", "postgresql")
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        f"INSERT INTO t SELECT n, 'v' FROM generate_series(1, {ROWS}) n",
        "ANALYZE",
    )
    job.asked = {"shop": [], "erp": []}

    def far(database):
        def tap(request, answered):
            if request[:2] in (b"Q\0", b"P\0") and not answered:
                job.asked[database.name].append(request)

        return type(database)(database.kind, link.to(database.config_url, tap), database.name)

    with Link() as link:
        job.source, job.target = far(job.source), far(job.target)
        yield job
        job.source.close()
        job.target.close()


def trips(job, naming=b""):
    """Run it, and return its counts and how often each server was asked something."""
    for requests in job.asked.values():
        requests.clear()
    return job.run(), *(sum(naming in one for one in own) for own in job.asked.values())


def test_a_first_load(job):
    counts, source, target = trips(job, b"COPY")
    assert counts == {"inserted": ROWS}
    assert source <= RANGES // 4 + 6
    assert target <= 2


@pytest.mark.parametrize("on_missing", ["keep", "delete"])
def test_a_whole_comparison(job, on_missing):
    job.writer["on_missing"] = on_missing
    job.run()
    job.source.run("UPDATE t SET v = 'w' WHERE id % 50 = 0", "DELETE FROM t WHERE id % 100 = 7")
    counts, source, target = trips(job)
    assert counts["updated"] == 120
    assert counts.get("deleted", 0) == (60 if on_missing == "delete" else 0)
    # Without a snapshot, no lock is kept from one range to the next.
    assert source <= RANGES // 4 + 20 + (RANGES if on_missing == "keep" else 0)
    assert target <= RANGES // 4 + 40


@pytest.mark.parametrize("side", ["source", "target"])
def test_no_statement_waits_for_the_other_side_where_it_could_time_out(job, side):
    database = getattr(job, side)
    database.run(f"ALTER DATABASE {database.url.database} SET statement_timeout = '1min'")
    counts, *asked = trips(job, b"FORMAT binary")
    assert counts == {"inserted": ROWS}
    assert asked[side == "target"] >= RANGES


def test_a_range_that_fails_among_others_fails_the_read(job, new_run):
    chosen = [{"name": "t", "where": "1 / (id - 1050) < 2"}]
    (table,) = SqlReader(job.source, chosen).request(new_run())
    read = []
    with pytest.raises(HeadraceError, match="division by zero"):
        read.extend(page.span[1] for page in table.pages(Pull(snapshot=True)))
    assert read == [(n,) for n in range(100, 1001, 100)]


def test_a_source_that_fails_leaves_no_copy_open(job):
    job.transforms = [Watch(3000)]
    assert job.error() == "Stopped."
    job.transforms = []
    assert job.run() == {"inserted": ROWS}


def test_a_row_that_an_open_copy_refuses_late_is_the_only_one_rejected(job):
    job.source.run("UPDATE t SET v = 'bad' WHERE id = 150")
    job.target.run(  # Only the server knows of this.
        "CREATE FUNCTION checking() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE t text;"
        " BEGIN SELECT object_identity INTO t FROM pg_event_trigger_ddl_commands()"
        " WHERE object_identity ~ '_headrace_(load|stage|sieve)';"
        " IF FOUND THEN EXECUTE 'ALTER TABLE ' || t || ' ADD CHECK (v <> ''bad'')'; END IF; END $$",
        "CREATE EVENT TRIGGER checking ON ddl_command_end WHEN TAG IN ('CREATE TABLE')"
        " EXECUTE FUNCTION checking()",
    )
    job.writer["max_rejected"] = 1
    counts, _, copies = trips(job, b"FORMAT binary")
    assert (counts, copies) == ({"inserted": ROWS - 1, "rejected": 1}, 1)
    assert [int(row.after["id"]) for row in job.rejects()] == [150]


@pytest.mark.parametrize("snapshot", [False, True])
def test_ranges_shrink_soon_after_the_rows_grow(job, new_run, monkeypatch, snapshot):
    monkeypatch.setattr(source, "PAGE_BYTES", 4000)
    job.source.run("UPDATE t SET v = repeat('x', 300) WHERE id > 1000")
    (table,) = SqlReader(job.source).request(new_run())
    sizes = [len(page) for page in table.pages(Pull(snapshot=snapshot))]
    assert sum(sizes) == ROWS
    assert max(sizes[13 if snapshot else 11 :]) <= 20


@pytest.mark.parametrize("stop", [None, (2, "a1000"), (2, "a1501")])
def test_ranges_of_a_composite_key_join_up(job, new_run, stop):
    job.source.run(
        "CREATE TABLE pairs (a int, b text, PRIMARY KEY (a, b))",
        "INSERT INTO pairs SELECT a, 'a' || b FROM generate_series(1, 3) a,"
        " generate_series(1001, 2000) b",
    )
    (table,) = SqlReader(job.source, ["pairs"]).request(new_run())
    pull, keys = Pull(span=((1, "a1100"), stop)), sorted(job.source.run("SELECT * FROM pairs"))
    for pages in table.pages(pull), table.pages(replace(pull, snapshot=True)):
        sizes, read = zip(*((len(page), page.data) for page in pages), strict=True)
        assert set(sizes[:-1]) == {100}
        wanted = [key for key in keys[100:] if not stop or tuple(key) <= stop]
        assert sorted(row for rows in read for row in rows) == wanted
