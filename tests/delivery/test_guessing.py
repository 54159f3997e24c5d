"""A writer may begin on the types of a long source's first rows. The result is the same."""

import json
import subprocess
import sys
from itertools import count
from threading import Event

import pytest
import sqlalchemy as sa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace.components.ahead import in_background
from headrace.components.files import arrival, spool
from headrace.components.files.formats import csv, jsonl
from headrace.components.readers.file import FileReader
from headrace.components.readers.http import HttpReader
from headrace.components.transforms.columns import Columns
from headrace.components.writers.file import FileWriter
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import Attempts, Cancelled, Counts, FanOut, HeadraceError, Kind, RunContext

HEAD = 100
"""Rows that are more than the sample."""


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(spool, "_PAGE_BYTES", 1)
    monkeypatch.setattr(csv, "_BLOCK", 64)
    monkeypatch.setattr(jsonl, "_BLOCK", 64)


@pytest.fixture
def early(monkeypatch):
    """The guess sees only the first pages, however far the reading thread has got."""
    snapshot, seen = spool.Spool.snapshot, []

    def first_pages(self):
        twin = snapshot(self)
        if self not in seen:
            seen.append(self)
            del twin._pages[arrival.SAMPLE_PAGES :]
        return twin

    monkeypatch.setattr(spool.Spool, "snapshot", first_pages)


@pytest.fixture
def file(tmp_path, early):
    """A reader of a CSV file that has these values in its column v."""

    def file(values, **settings):
        rows = "".join(f"{n};{value}\n" for n, value in enumerate(values))
        (path := tmp_path / "t.csv").write_text(f"n;v\n{rows}")
        return FileReader(path, **settings)

    return file


@pytest.fixture
def begun(monkeypatch):
    """Set once a writer has asked for a guess's pages."""
    event, pages = Event(), arrival.Arrival._guessed_pages
    monkeypatch.setattr(arrival.Arrival, "_guessed_pages", lambda *a: event.set() or pages(*a))
    return event


def service(serve, *pages, **settings):
    """A reader of a service with three pages of one record, and then these answers."""
    first = [{"data": [{"n": n}], "next": f"?after={n}"} for n in range(3)]
    return HttpReader(serve(*first, *pages).url, "t", records="data", next="next", **settings)


SPELLED = ["", "7", "007", "1.50", "1,5", "1.234", "true", "x", " 3 ", "2027-02-01", "01.02.2027"]
SPELLED += ["13.02.2027", "02.13.2027", "2027-02-01T08:00:00.50", str(2**63)]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(SPELLED), min_size=1, max_size=2),
    st.lists(st.sampled_from(SPELLED), max_size=2),
    st.sampled_from([None, {"v": "decimal"}, {"v": "date"}]),
)
@example(["7"], ["007"], None)
@example([""], ["true"], None)
@example(["true"], [], None)
@example(["13.02.2027"], ["01.02.2027"], None)
@example(["01.02.2027"], ["02.13.2027"], None)
@example(["13.02.2027"], ["02.13.2027"] * 200, {"v": "date"})
def test_a_guess_changes_nothing_in_the_result(file, new_run, tmp_path, head, tail, columns):
    reader, out = file(head * HEAD + tail, columns=columns), tmp_path / "out.jsonl"

    def outcome(*transforms):
        out.unlink(missing_ok=True)
        try:
            ImportController(reader, FileWriter(out), transforms).request(run := new_run())
        except HeadraceError as error:
            return str(error)
        (part,) = run.parts.values()
        return part.error or (out.read_text(), part.counts, part.notes, part.expected)

    assert outcome() == outcome(Columns())  # A transform waits for the true schema.


def test_a_table_shows_its_true_types_and_keeps_the_guess_apart(file, new_run):
    (table,) = file(["7"] * HEAD + ["007"]).request(new_run())
    assert table.guess.schema.column("v").type.kind is Kind.INTEGER
    with pytest.raises(HeadraceError, match="A later value of v is no integer"):
        list(table.guess.pages())
    assert table.map(dict).guess is table.settled().guess is None
    assert (table.schema.column("v").type.kind, table.expected) == (Kind.TEXT, HEAD + 1)
    assert [record["v"] for record in table.records()][-2:] == ["7", "007"]


@pytest.mark.parametrize(("last", "stored"), [("8", 8), ("008", "008")])
def test_a_database_gets_the_true_types_and_counts(database, file, new_run, last, stored):
    for counts in {"inserted": HEAD + 1}, {"unchanged": HEAD + 1}:
        reader, writer = (
            file(["7"] * HEAD + [last], key=["n"]),
            SqlWriter(database, on_drift="fail"),
        )
        ImportController(reader, writer).request(run := new_run())
        assert (run.failed, run.counts) == ([], Counts(read=HEAD + 1, **counts))
        assert database.run(f"SELECT v FROM t WHERE n = {HEAD}") == [(stored,)]


def test_a_reader_s_note_reaches_the_record_once(database, file, new_run):
    for values in ["7"] * HEAD + ["x"], ["7"] * 15 + ["x"] + ["7"] * HEAD:
        ImportController(file(values), SqlWriter(database)).request(run := new_run())
        assert sum("Column v is read as text" in note for note in run.parts["t"].notes) == 1


def test_each_of_several_writers_gets_every_row(database, file, new_run, tmp_path):
    writers = {"a": FileWriter(tmp_path / "out.csv"), "b": SqlWriter(database)}
    ImportController(file(["7"] * HEAD + ["x"]), FanOut(writers)).request(run := new_run())
    assert (run.failed, run.counts.inserted) == ([], 2 * (HEAD + 1))


def test_a_field_that_first_comes_while_writing_is_kept(serve, new_run, begun, tmp_path):
    last = {"data": [{"n": 3, "late": 1.5}], "next": None}
    reader, out = service(serve, lambda _: begun.wait(30) and last), tmp_path / "out.jsonl"
    ImportController(reader, FileWriter(out)).request(new_run())
    records = list(map(json.loads, out.read_text().splitlines()))
    assert records == [{"n": n, "late": 1.5 if n == 3 else None} for n in range(4)]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_late_failure_leaves_nothing(new_database, serve, new_run, begun, tmp_path, kind):
    (out := tmp_path / "out").mkdir()
    for writer in SqlWriter(database := new_database(kind)), FileWriter(out / "t.csv"):
        begun.clear()
        reader = service(serve, lambda _: begun.wait(30) and {"error": "Out of order"})
        ImportController(reader, writer).request(run := new_run())
        assert "page 4: The service answered with an error" in run.parts["t"].error
        assert not run.counts.inserted
    assert not sa.inspect(database.engine).has_table("t")
    assert not any(out.iterdir())


def test_a_slow_service_keeps_no_transaction_open(new_database, serve, new_run, begun, monkeypatch):
    erp, open_ones = new_database("postgresql"), []
    sql = """SELECT 1 FROM pg_stat_activity
             WHERE datname = current_database() AND backend_xid IS NOT NULL"""

    def last(request):
        begun.wait(30)
        monkeypatch.setattr(arrival, "PATIENCE_PER_PAGE", -100)
        while len(open_ones) < 3000 and (not open_ones or open_ones[-1]):
            open_ones.append(erp.run(sql))
            Event().wait(0.01)
        return {"data": [{"n": 3}], "next": None}

    ImportController(service(serve, last), SqlWriter(erp)).request(run := new_run())
    assert open_ones[-1] == []
    assert (run.failed, erp.run("SELECT count(*) FROM t")) == ([], [(4,)])


def test_a_cancelled_run_stops_reading_and_writing(serve, new_run, begun, tmp_path):
    run = new_run()
    reader = service(serve, lambda _: begun.wait(30) and run.cancel())
    with pytest.raises(Cancelled), run.resources:
        ImportController(reader, FileWriter(tmp_path / "t.csv")).request(run)
    assert not any(tmp_path.iterdir())


def test_reading_ends_with_the_run(serve, tmp_path, monkeypatch):
    arrivals, table = [], arrival.Arrival.table
    monkeypatch.setattr(arrival.Arrival, "table", lambda *a: arrivals.append(a[0]) or table(*a))
    reader = service(serve, (429, {"Retry-After": "200"}, ""))
    with pytest.raises(HeadraceError, match="no folder"), (run := RunContext()).resources:
        ImportController(reader, FileWriter(tmp_path / "away" / "t.csv")).request(run)
    assert arrivals[0]._filled.done()


def test_waiting_for_one_source_holds_up_no_other(serve, new_run, read):
    other = Event()
    reader = service(serve, lambda _: other.wait(30) and {"data": [{"n": 3}], "next": None})
    (table,) = reader.request(new_run())
    settled = in_background(table.settled)
    Event().wait(0.1)
    assert read("a\n1\n").schema.names == ("a",)
    assert not settled.done()
    other.set()
    assert settled.result().expected == 4


def test_attempts_covers_a_late_failure(serve, new_run, tmp_path):
    again = {"data": [{"n": 0}], "next": None}
    reader = service(serve, lambda _: Event().wait(0.3) or {"error": "Busy"}, again)
    (table,) = Attempts(reader, on=HeadraceError).request(new_run())
    assert list(table.records()) == [{"n": 0}]


def test_a_target_that_will_not_wait_gets_the_table_whole(new_database, serve, new_run, begun):
    erp, numbers = new_database("postgresql"), count(3)
    for limit in "idle_in_transaction_session_timeout = 300", "statement_timeout = 30000":
        erp.run(f"ALTER DATABASE {erp.url.database} SET {limit}")
    erp.close()

    def slowly(request):
        begun.wait(30), Event().wait(0.45)
        return {"data": [{"n": (n := next(numbers))}], "next": f"?n={n}" * (n < 10)}

    ImportController(service(serve, slowly), SqlWriter(erp)).request(run := new_run())
    assert (run.failed, erp.run("SELECT count(*) FROM t")) == ([], [(11,)])


def test_a_write_that_hangs_does_not_keep_the_process_alive(tmp_path):
    script = f"""
from threading import Event, Thread
from headrace.components.files.places.local import Local
def hang():
    with Local().writing({str(tmp_path / "t")!r}, ""):
        begun.set(), Event().wait()
begun = Event()
Thread(target=hang, daemon=True).start()
begun.wait()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
