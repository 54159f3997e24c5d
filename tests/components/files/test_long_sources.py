"""A long source is read to its end before anything is written."""

import json
from itertools import count
from threading import Event

import pytest

from headrace.components.files import spool
from headrace.components.files.formats import csv, jsonl
from headrace.components.readers.file import FileReader
from headrace.components.readers.http import HttpReader
from headrace.components.writers.file import FileWriter
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import Attempts, Cancelled, Counts, FanOut, HeadraceError

HEAD = 100
"""Rows that fill several pages."""


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(spool, "_PAGE_BYTES", 1)
    monkeypatch.setattr(csv, "_BLOCK", 64)
    monkeypatch.setattr(jsonl, "_BLOCK", 64)


@pytest.fixture
def file(tmp_path):
    """A reader of a CSV file that has these values in its column v."""

    def file(values, **settings):
        rows = "".join(f"{n};{value}\n" for n, value in enumerate(values))
        (path := tmp_path / "t.csv").write_text(f"n;v\n{rows}")
        return FileReader(path, **settings)

    return file


def service(serve, *pages, **settings):
    """A reader of a service with three pages of one record, and then these answers."""
    first = [{"data": [{"n": n}], "next": f"?after={n}"} for n in range(3)]
    return HttpReader(serve(*first, *pages).url, "t", records="data", next="next", **settings)


@pytest.mark.parametrize(("last", "stored"), [("8", 8), ("008", "008")])
def test_the_last_row_counts_for_the_type(database, file, new_run, last, stored):
    for counts in {"inserted": HEAD + 1}, {"unchanged": HEAD + 1}:
        reader = file(["7"] * HEAD + [last], key=["n"])
        ImportController(reader, SqlWriter(database, on_drift="fail")).request(run := new_run())
        assert (run.failed, run.counts) == ([], Counts(read=HEAD + 1, **counts))
        assert database.run(f"SELECT v FROM t WHERE n = {HEAD}") == [(stored,)]


def test_a_reader_s_note_is_made_once_and_only_for_a_new_table(database, file, new_run):
    for notes in 1, 0:
        ImportController(file(["7"] * HEAD + ["x"]), SqlWriter(database)).request(run := new_run())
        assert sum("Column v is read as text" in note for note in run.parts["t"].notes) == notes


def test_each_of_several_writers_gets_every_row(database, file, new_run, tmp_path):
    writers = {"a": FileWriter(tmp_path / "out.csv"), "b": SqlWriter(database)}
    ImportController(file(["7"] * HEAD + ["x"]), FanOut(writers)).request(run := new_run())
    assert (run.failed, run.counts.inserted) == ([], 2 * (HEAD + 1))


def test_a_field_that_first_comes_late_is_kept(serve, new_run, tmp_path):
    reader = service(serve, {"data": [{"n": 3, "late": 1.5}], "next": None})
    ImportController(reader, FileWriter(out := tmp_path / "out.jsonl")).request(new_run())
    records = list(map(json.loads, out.read_text().splitlines()))
    assert records == [{"n": n, "late": 1.5 if n == 3 else None} for n in range(4)]


def test_a_late_failure_leaves_nothing(serve, new_run, tmp_path):
    reader = service(serve, {"error": "Out of order"})
    with pytest.raises(HeadraceError, match="page 4: The service answered with an error"):
        ImportController(reader, FileWriter(tmp_path / "t.csv")).request(new_run())
    assert not any(tmp_path.iterdir())


def test_a_cancelled_run_stops_reading(serve, new_run, tmp_path):
    run = new_run()
    reader = service(serve, lambda _: run.cancel())
    with pytest.raises(Cancelled), run.resources:
        ImportController(reader, FileWriter(tmp_path / "t.csv")).request(run)
    assert not any(tmp_path.iterdir())


def test_attempts_covers_a_late_failure(serve, new_run, tmp_path):
    again = {"data": [{"n": 0}], "next": None}
    reader = service(serve, lambda _: Event().wait(0.3) or {"error": "Busy"}, again)
    (table,) = Attempts(reader, on=HeadraceError).request(new_run())
    assert list(table.records()) == [{"n": 0}]


def test_a_target_that_will_not_wait_gets_the_table_whole(new_database, serve, new_run):
    erp, numbers = new_database("postgresql"), count(3)
    for limit in "idle_in_transaction_session_timeout = 300", "statement_timeout = 30000":
        erp.run(f"ALTER DATABASE {erp.url.database} SET {limit}")
    erp.close()

    def slowly(request):
        Event().wait(0.45)
        return {"data": [{"n": (n := next(numbers))}], "next": f"?n={n}" * (n < 10)}

    ImportController(service(serve, slowly), SqlWriter(erp)).request(run := new_run())
    assert (run.failed, erp.run("SELECT count(*) FROM t")) == ([], [(11,)])
