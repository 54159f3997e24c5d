"""The main controller: ask Retry, read, transform, write, record the success."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from ..framework import (
    Counts,
    Delivery,
    HeadraceError,
    Reader,
    Reason,
    RunContext,
    Table,
    Transform,
    Writer,
)
from ..framework.channel import supports
from ..framework.retry import Retry

T = TypeVar("T")

_READER = "A reader must return a list of tables, such as [Table.of(name, rows)]"
_TRANSFORM = "A transform must return a table, such as table.map(change)"
_WRITER = "A writer must return its Counts, such as Counts(read=3, inserted=3)"


class ImportController:
    """Moves tables from any reader to any writer. With a Retry, until the day has succeeded."""

    supports_dry_run = supports_verify = True

    def __init__(
        self,
        reader: Reader,
        writer: Writer,
        transforms: Sequence[Transform] = (),
        retry: Retry | None = None,
    ) -> None:
        """
        reader: Where the tables come from.
        writer: Where they go.
        transforms: What reshapes them on the way, in order.
        retry: Skips the job once it has succeeded for the day.
        """
        self._reader, self._writer, self._transforms = reader, writer, transforms
        self.retry = retry
        self.lane: str | None = getattr(writer, "lane", None)

    def request(self, run: RunContext, /) -> Reason | None:
        if run.options.verify and not supports(self._writer, "verify"):
            raise HeadraceError("This job's writer cannot compare its target with the source.")
        if run.options.dry_run and not supports(self._writer, "dry_run"):
            run.log.warning("Skipped: the writer does not declare supports_dry_run")
            return None

        # Taken now, so that an edit of the expected values during the run is not marked as done.
        state = self.retry.state(run.date) if self.retry else None
        insists = run.options.force or run.options.verify
        if self.retry and not insists and not self.retry.request(run.date):
            run.log.info("Already done: {}", state)
            return Reason.ALREADY_DONE

        answer = _checked(self._reader.request(run), Iterable, _READER)
        tables = [_checked(table, Table, _READER) for table in answer]
        for transform in self._transforms:
            tables = _transformed(tables, transform, run)
        counts = _checked(self._writer.request(Delivery(tables, run)), Counts, _WRITER)
        if not (counts.read or counts.changed):
            return Reason.NO_DATA

        if self.retry and state and not (run.failed or run.options.dry_run):
            run.fence()
            self.retry.record(state)
        return None


def _transformed(tables: Sequence[Table], transform: Transform, run: RunContext) -> list[Table]:
    if not any(table.schema.columns for table in tables):
        return list(tables)  # An empty source has no columns to reshape.
    if (expect := getattr(transform, "expect", None)) and not run.failed:
        expect([table.schema for table in tables])

    def apply(table: Table) -> Table:
        return _checked(transform.request(table), Table, _TRANSFORM)

    passed = []
    for table in tables:
        try:
            passed.append(table.through(apply))
        except Exception as error:
            run.fail(table.name, error)
    return passed


def _checked(answer: T, kind: type, rule: str) -> T:
    """A component without annotations passes `check`, whatever it answers."""
    if not isinstance(answer, kind):
        raise HeadraceError(f"{rule}. This one gave {type(answer).__name__}.")
    return answer
