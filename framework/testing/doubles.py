"""Stand-ins for a source, a target, a Retry and the time."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from threading import Event
from typing import Any

from .. import Clock, Counts, Delivery, Reader, Retry, RetryState, RunContext, Table, Writer


class ManualClock(Clock):
    """Stands still until it is advanced. A wait takes no time, and advances it."""

    def __init__(self, start: datetime = datetime(2027, 1, 4, 8, tzinfo=UTC)) -> None:
        super().__init__(start.tzinfo or UTC)
        self._moment = start.replace(tzinfo=self.zone).astimezone(UTC)
        self.waits: list[float] = []

    def now(self) -> datetime:
        return self._moment.astimezone(self.zone)

    def advance(self, **length: float) -> None:
        """Move on, by what `timedelta` takes: `clock.advance(hours=1)`."""
        self._moment += timedelta(**length)

    def wait(self, event: Event, seconds: float) -> bool:
        if not event.is_set():
            self.waits.append(seconds)
            self.advance(seconds=seconds)
        return event.is_set()


class MemoryReader(Reader):
    """Returns the given tables, and one for each keyword: `MemoryReader(members=[{"id": 1}])`."""

    def __init__(self, *tables: Table, **records: Iterable[Mapping[str, Any]]) -> None:
        self.tables = [*tables, *(Table.of(name, rows) for name, rows in records.items())]
        self.requests = 0

    def request(self, run: RunContext, /) -> list[Table]:
        self.requests += 1
        return list(self.tables)


class MemoryWriter(Writer):
    """Keeps each table's rows as dicts in `tables`, in place of those that it had."""

    supports_dry_run = True

    def __init__(self) -> None:
        self.tables: dict[str, list[dict[str, Any]]] = {}

    def request(self, delivery: Delivery, /) -> Counts:
        run, total = delivery.run, Counts()
        for table in delivery.tables:
            with run.part(table.name) as part:
                rows = list(table.records())
                if rows and not run.options.dry_run:
                    run.fence()
                    self.tables[table.name] = rows
                part.counts = Counts(read=len(rows), inserted=len(rows))
                total += part.counts
        return total


class MemoryRetry(Retry):
    """Expects a success on each day, and keeps the day of the last one in `done`."""

    def __init__(self, done: date | None = None) -> None:
        self.done = done

    def state(self, day: date, /) -> RetryState:
        return RetryState(
            expected_date=day,
            expected_status="ProcessOK",
            actual_last_date=self.done,
            actual_last_status="ProcessOK" if self.done else None,
        )

    def record(self, done: RetryState, /) -> None:
        self.done = done.expected_date
