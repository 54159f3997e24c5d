"""Channels made of other channels. They keep the types of those."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, TypeVar

from .backoff import Backoff
from .capabilities import ExpectsSchemas, Wrapper, find
from .channel import CommunicationChannel, TData, TValue
from .context import RunContext
from .quality import Assignment
from .roles import Delivery, Writer
from .runs import Counts, Part, Status
from .settings import Duration, duration
from .tables import Schema, Table
from .wiring.checked import checked

TBetween = TypeVar("TBetween")


class Chain(Wrapper, Generic[TData, TValue]):
    """Calls `first`, and then `second` with its result."""

    def __init__(
        self,
        first: CommunicationChannel[TBetween, TValue],
        second: CommunicationChannel[TData, TBetween],
    ) -> None:
        self._first: CommunicationChannel[Any, TValue] = first
        self._second: CommunicationChannel[TData, Any] = second

    def request(self, value: TValue, /) -> TData:
        return self._second.request(self._first.request(value))

    def expect(self, schemas: Sequence[Schema]) -> None:
        """For transforms: each sees the schemas as they come to it."""
        tables: list[Any] = [Table(schema, lambda _: ()) for schema in schemas]
        for transform in self._first, self._second:
            if expecting := find(transform, ExpectsSchemas):
                expecting.expect([table.schema for table in tables])
            tables = [transform.request(table) for table in tables]


class Attempts(Wrapper, Generic[TData, TValue]):
    """Tries again when the channel raises one of the errors in `on`, up to `times` in all.

    Each wait is twice the one before. The last error comes out as it is.
    """

    def __init__(
        self,
        channel: CommunicationChannel[TData, TValue],
        *,
        on: type[Exception] | tuple[type[Exception], ...],
        times: int = 3,
        wait: Duration = timedelta(seconds=1),
    ) -> None:
        self._channel, self._on = channel, on
        self._backoff = Backoff(times=times, first=duration(wait).total_seconds())

    def request(self, value: TValue, /) -> TData:
        run = value.run if isinstance(value, Delivery | Assignment) else value
        return self._backoff.call(
            lambda: self._channel.request(value),
            on=lambda error: isinstance(error, self._on),
            run=run if isinstance(run, RunContext) else None,
        )


@checked
class FanOut(Wrapper, Writer):
    """Delivers the same tables to several writers, one after another.

    Each reads the tables anew and commits by itself. One's failure fails the run, but does not
    stop the others.
    """

    def __init__(self, writers: Mapping[str, Writer]) -> None:
        """
        writers: The writers. Each one's `name` starts the names of its parts.
        """
        if not writers:
            raise ValueError("give at least one writer.")
        self._writers = writers

    def request(self, delivery: Delivery, /) -> Counts:
        total = Counts()
        for name, writer in self._writers.items():
            try:
                total += writer.request(Delivery(delivery.tables, _Branch(delivery.run, name)))
            except Exception as error:
                delivery.run.checkpoint()
                delivery.run.fail(name, error)
        for table in delivery.tables:  # A reader may have begun a part, to leave a note on it.
            if (part := delivery.run.parts.get(table.name)) and part.status is Status.NEW:
                part.status = Status.COMPLETE
        return total


class _Branch(RunContext):
    """The run as one writer sees it: with its own parts only, which the run lists by its name."""

    def __init__(self, run: RunContext, name: str) -> None:
        self._run, self._name, self.cancel = run, name, run.cancel
        self.parts = {part.name: part for part in run.failed}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)

    def plan(self, name: str, expected: int | None = None) -> Part:
        return self.parts.setdefault(name, self._run.plan(f"{self._name}: {name}", expected))
