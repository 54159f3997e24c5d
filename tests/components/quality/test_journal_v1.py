"""Version 1 of the journal, as commit 72b0728 wrote it, stays good for an undo."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from headrace.components.quality import Fill
from headrace.controllers.data_quality import undoing
from headrace.framework import Run, RunContext, Status

DUMPS = Path(__file__).parent / "journal_v1"
STARTED = datetime(2027, 1, 4, 13, 47, 35, 800_000, tzinfo=UTC)
RUN = Run(
    id=1,
    job="Tidy",
    requested_by="Kim",
    status=Status.COMPLETE,
    created_at=STARTED,
    started_at=STARTED,
    finished_at=STARTED + timedelta(seconds=5),
)
BEFORE = {
    "people": [
        "1|ann|None|2020-01-01 00:00:00",
        "2|ann|AT|2020-01-02 00:00:00",
        "3|bo|CH|2020-01-03 00:00:00",
    ],
    "orders": ["1|1|1.75", "2|3|None", "3|2|3.5", "4|3|4.25"],
    "old_orders": [],
    "items": ["1|1|Größe", "2|3|", "3|4|None", "4|99|dangling"],
    "notes": ["1|2", "2|4"],
    "links": ["1|kept", "7|stale"],
    "calls": ["1|2020-01-01 08:00:00", "2|2020-01-02 09:00:00"],
    "days": ["2020-01-01|5"],
}


@pytest.fixture
def documents(erp, tmp_path):
    """Restores the database and the folders as the run left them."""
    folder = tmp_path / "documents"
    for name in "ann", "bo":
        (folder / name).mkdir(parents=True)
    dump = (DUMPS / f"{erp.kind}.sql").read_text("utf-8").replace("{documents}", folder.as_posix())
    start = {
        "sqlite": "PRAGMA foreign_keys = OFF",
        "postgresql": "SELECT 1",
        "mariadb": "SET sql_mode = '', foreign_key_checks = 0",
    }
    erp.sql(start[erp.kind], *dump.removesuffix(";\n").split(";\n"))
    return folder


def contents(erp):
    def text(value):
        return str(float(value) if hasattr(value, "quantize") else value)

    return {table: ["|".join(map(text, row)) for row in erp.rows(table)] for table in BEFORE}


def undo(erp):
    run = RunContext("Tidy", 2, options=undoing(RUN), clock=erp.clock)
    erp.controller().request(run)
    assert ([part.error for part in run.failed], run.counts.rejected) == ([], 0)
    return run


def test_every_kind_of_change_is_undone(erp, documents):
    tasks = ["Folders", "Calls", "Links", "People", "Countries", "Items", "Orders"]
    assert list(undo(erp).parts) == tasks
    assert contents(erp) == BEFORE
    assert list(documents.iterdir()) == []


def test_later_runs_add_to_it(erp, documents):
    erp.repair(Fill(table="people", column="country", value="FR", missing=("DE",)))
    assert erp.undo().counts.updated == 1
    undo(erp)
    assert contents(erp) == BEFORE


def test_it_expires(erp, documents):
    erp.clock.time += timedelta(days=36500)
    erp.controller().request(erp.context())
    assert {len(erp.rows(table)) for table in erp.tables()[1]} == {0}


def test_a_later_stores_run_with_the_same_id_is_left_alone(erp, documents):
    task = Fill(table="notes", column="id", value=9, missing=(2,))
    erp.controller(task).request(RunContext("Tidy", 1, clock=erp.clock))
    journal = next(table for table in erp.tables()[1] if table.endswith("journal"))
    erp.sql(f"UPDATE {journal} SET record = replace(record, 'run_started', 'unknown')")
    undo(erp)
    assert contents(erp) == BEFORE | {"notes": ["1|2", "9|4"]}


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_publication_keeps_it_neither_from_an_undo_nor_from_expiring(erp, documents):
    erp.sql("CREATE PUBLICATION p FOR ALL TABLES")
    erp.sql("UPDATE headrace.journal SET expires = 0 WHERE task = 'Links'")
    erp.controller().request(erp.context())
    undo(erp)
    assert contents(erp) == BEFORE | {"links": ["1|kept", "3|-"]}
