"""A first load into a database that is not known to be exact, and may have no way to rename."""

import pytest
from watching import Watch

from headrace.components.databases.portable import Storage
from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql.applying.upsert import Upsert
from headrace.components.writers.sql.loading import catch_up, first_load
from headrace.framework import HeadraceError

ROWS = 120
EDITS = "UPDATE {t} SET {v} = '0' WHERE {id} = 5", "DELETE FROM {t} WHERE {id} = 26"


@pytest.fixture
def job(to_other, monkeypatch):
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    monkeypatch.setattr(catch_up, "SMALL", 0)
    rows = [(n, str(n)) for n in range(ROWS)]
    to_other.source.create("t", {"id": "int", "v": "varchar(9)"}, rows=rows)
    to_other.reader["page_rows"] = 20
    return to_other


@pytest.mark.parametrize("owns", [{}, {"shop": "north"}])
def test_it_goes_on_and_follows_what_changed_meanwhile(job, owns):
    job.writer["tables"], job.transforms = {"t": {"owns": owns}}, [Watch(80)]
    assert job.error() == "Stopped."
    assert "t" not in job.target.tables()
    job.source.run(*EDITS)
    assert job.attempt().parts["t"].notes == ["went on from the 60 rows of an earlier try"]
    assert job.target.tables() == ["t"]
    assert job.target.rows("t", "id", "v") == job.source.rows("t")


def test_it_goes_on_with_rejected_rows(job):
    job.source.run("UPDATE {t} SET {v} = 'bad' WHERE {id} IN (3, 110)")
    job.writer["max_rejected"], job.transforms = 1, [Columns(types={"v": "integer"})]
    assert "key id=110" in job.error()
    job.writer["max_rejected"] = 2
    job.source.run(*EDITS)
    part = job.attempt().parts["t"]
    assert "went on" in part.notes[0]
    assert (part.counts.inserted, part.counts.rejected) == (ROWS - 3, 2)
    assert (job.target.tables(), len(job.target.rows("t"))) == (["t"], ROWS - 3)


def test_it_goes_on_after_a_crash_in_the_last_step(job, monkeypatch):
    def crash(*_):
        patch.setattr(Storage, "discard", lambda *_: None)
        raise HeadraceError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(Upsert, "write", crash)
        assert job.error() == "Stopped."
    assert job.attempt().parts["t"].notes == [f"went on from the {ROWS} rows of an earlier try"]
    assert job.target.tables() == ["t"]
    assert job.target.rows("t") == job.source.rows("t")


def test_a_key_that_comes_twice_is_named(job):
    job.source.run("UPDATE {t} SET {v} = '1' WHERE {id} = 100")
    job.writer["tables"] = {"t": {"key": ["v"]}}
    assert "the key v=1 comes more than once" in job.error()
    assert "t" not in job.target.tables()


def test_a_table_that_a_user_makes_after_a_failure_is_not_dropped(job, monkeypatch):
    def fail(*_):
        raise HeadraceError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(Upsert, "write", fail)
        assert job.error() == "Stopped."
    assert "t" not in job.target.tables()
    job.target.create("t", {"id": "int", "v": "varchar(9)", "note": "varchar(9)"})
    job.writer["adopt"] = True
    job.run()
    assert job.target.columns("t") == ["id", "v", "note"]


def test_a_key_that_is_respelled_meanwhile(job):
    job.source.run("DROP TABLE {t}")
    job.source.create("t", {"id": "varchar(9)"}, rows=[(f"k{n:03}",) for n in range(ROWS)])
    job.transforms = [Watch(80)]
    assert job.error() == "Stopped."
    job.source.run("UPDATE {t} SET {id} = 'k005 ' WHERE {id} = 'k005'")
    assert "went on" in job.attempt().parts["t"].notes[0]
    assert job.target.rows("t") == job.source.rows("t")
