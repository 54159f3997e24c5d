"""What every component of a role must do, as pytest suites.

Derive a class whose name starts with Test, and give it the fixtures that the suite names.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import pytest
from sqlalchemy import Connection

from .. import (
    Cancelled,
    Counts,
    Delivery,
    Event,
    HeadraceError,
    Notifier,
    Page,
    Pull,
    QualityTask,
    Reader,
    Retry,
    RunContext,
    RunOptions,
    Table,
    Writer,
)
from ..capabilities import can_dry_run
from ..notifications import Occasion
from ..quality import Assignment, Findings

Records = Sequence[Mapping[str, Any]]


def _bag(records: Any) -> list[dict[str, Any]]:
    return sorted(map(dict, records), key=lambda record: repr(sorted(record.items())))


class ReaderContract:
    """Fixtures: `reader`, with one table of two columns or more; and `records`, its rows."""

    @pytest.fixture
    def table(self, reader: Reader, run_context: RunContext) -> Table:
        (table,) = reader.request(run_context)
        return table

    def test_it_yields_the_records(self, table: Table, records: Records) -> None:
        assert _bag(table.records()) == _bag(records)

    def test_a_table_can_be_read_again_after_a_read_was_given_up(self, table: Table) -> None:
        first = _bag(table.records())
        next(table.pages())
        assert _bag(table.records()) == first

    def test_it_yields_only_the_columns_asked_for(self, table: Table, records: Records) -> None:
        names = table.schema.names[:0:-1]
        pages = table.pages(Pull(columns=names))
        found = (dict(zip(names, row, strict=True)) for page in pages for row in page.data)
        assert _bag(found) == _bag({name: record[name] for name in names} for record in records)

    def test_it_falls_back_on_plain_rows(self, table: Table) -> None:
        assert {page.encoding for page in table.pages(Pull(encodings=("unheard-of",)))} == {"rows"}


class WriterContract:
    """Fixtures: `writer`; and `written`, a function that returns the rows of its table "people".

    Without such a table, that function returns an empty list.
    """

    RECORDS = (
        {"id": 1, "name": 'Kim "K" O\'Neil, Größe\t😀\\'},
        {"id": 2, "name": None},
        {"id": 3, "name": "two\nlines"},
    )

    def deliver(self, writer: Writer, records: Records | Table, run: RunContext) -> Counts:
        table = records if isinstance(records, Table) else Table.of("people", records, ["id"])
        with run.resources:
            return writer.request(Delivery([table], run))

    def test_rows_arrive_once(self, writer: Writer, written: Callable[[], Records]) -> None:
        for _ in range(2):
            counts = self.deliver(writer, self.RECORDS, run := RunContext())
            assert not run.failed
            assert counts.read == run.parts["people"].counts.read == 3
            assert _bag(written()) == _bag(self.RECORDS)

    def test_an_empty_source_destroys_nothing(
        self, writer: Writer, written: Callable[[], Records]
    ) -> None:
        self.deliver(writer, self.RECORDS, RunContext())
        assert self.deliver(writer, [], RunContext()).changed == 0
        assert _bag(written()) == _bag(self.RECORDS)

    def test_a_read_that_fails_leaves_the_table_as_it_was(
        self, writer: Writer, written: Callable[[], Records]
    ) -> None:
        def failing(_: Pull) -> Iterator[Page]:
            yield Page([(1, "changed")])
            raise ConnectionError("The source went away.")

        self.deliver(writer, self.RECORDS, RunContext())
        table = replace(Table.of("people", self.RECORDS, ["id"]), source=failing)
        self.deliver(writer, table, run := RunContext())
        assert "went away" in (run.parts["people"].error or "")
        assert _bag(written()) == _bag(self.RECORDS)

    def test_a_run_that_has_lost_its_lane_writes_nothing(
        self, writer: Writer, written: Callable[[], Records]
    ) -> None:
        with pytest.raises(Cancelled):
            self.deliver(writer, self.RECORDS, RunContext(holds_lease=lambda: False))
        assert not written()

    def test_a_dry_run_writes_nothing(self, writer: Writer, written: Callable[[], Records]) -> None:
        if not can_dry_run(writer):
            pytest.skip("it does not declare supports_dry_run")
        run = RunContext(options=RunOptions(dry_run=True))
        assert self.deliver(writer, self.RECORDS, run).read == 3
        assert not written()


class RetryContract:
    """Fixture: `new_retry`, which makes Retries that share one record and expect today."""

    DAY = date(2027, 1, 4)

    def test_asking_does_not_count_as_success(self, new_retry: Callable[[], Retry]) -> None:
        assert new_retry().request(self.DAY) is True
        assert new_retry().request(self.DAY) is True
        assert new_retry().state(self.DAY).actual_last_date is None

    def test_a_success_lasts_for_its_day(self, new_retry: Callable[[], Retry]) -> None:
        new_retry().record(new_retry().state(self.DAY))
        assert new_retry().request(self.DAY) is False
        assert new_retry().request(self.DAY + timedelta(days=1)) is True

    def test_it_shows_what_was_recorded(self, new_retry: Callable[[], Retry]) -> None:
        new_retry().record(done := new_retry().state(self.DAY))
        state = new_retry().state(self.DAY + timedelta(days=1))
        assert (state.actual_last_date, state.actual_last_status) == (
            self.DAY,
            done.expected_status,
        )


class QualityTaskContract:
    """Fixtures: `task`; `connection`, to a database in which it has something to find; and
    `snapshot`, a function that returns all that the task might change."""

    def perform(self, task: QualityTask, connection: Connection, run: RunContext) -> Findings:
        assignment = Assignment(connection, run)
        try:
            with assignment:
                return task.request(assignment) or Findings()
        except HeadraceError:  # A task may fail because of what it has reported.
            if not assignment.part.found:
                raise
            return Findings(found=assignment.part.found)

    def test_a_second_run_changes_nothing(
        self, task: QualityTask, connection: Connection, snapshot: Callable[[], object]
    ) -> None:
        before, first = snapshot(), self.perform(task, connection, RunContext(id=1))
        after, second = snapshot(), self.perform(task, connection, RunContext(id=2))
        assert first.found or after != before
        assert (second.inserted, second.updated, second.deleted) == (0, 0, 0)
        assert snapshot() == after

    def test_a_dry_run_changes_nothing(
        self, task: QualityTask, connection: Connection, snapshot: Callable[[], object]
    ) -> None:
        if not can_dry_run(task):
            pytest.skip("it does not declare supports_dry_run")
        before = snapshot()
        self.perform(task, connection, RunContext(options=RunOptions(dry_run=True)))
        assert snapshot() == before

    def test_a_run_that_has_lost_its_lane_changes_nothing(
        self, task: QualityTask, connection: Connection, snapshot: Callable[[], object]
    ) -> None:
        before = snapshot()
        with suppress(Cancelled):
            self.perform(task, connection, RunContext(holds_lease=lambda: False))
        assert snapshot() == before


class NotifierContract:
    """Fixtures: `notifier`; `received`, a function that returns the text of each message that has
    arrived; and `unreachable`, a notifier of the same kind whose service is away."""

    EVENT = Event(
        occasion=Occasion.FAILED, job="Prices", title="Prices failed", body="Größe {0} %s is wrong"
    )

    def test_the_message_arrives_as_it_is(
        self, notifier: Notifier, received: Callable[[], Sequence[str]]
    ) -> None:
        assert notifier.request(self.EVENT) is True
        (message,) = received()
        assert self.EVENT.body in message

    def test_it_does_not_claim_a_message_that_was_lost(self, unreachable: Notifier) -> None:
        with suppress(OSError):
            assert unreachable.request(self.EVENT) is False
