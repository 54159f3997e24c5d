"""Channels made of other channels. They keep the types of those."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from time import sleep
from typing import Any, Generic, TypeVar

from .channel import CommunicationChannel, TData, TValue, supports
from .context import RunContext
from .roles import Delivery, Writer
from .runs import Counts, Part, Status
from .tables import Schema, Table

TBetween = TypeVar("TBetween")


class Chain(Generic[TData, TValue]):
    """Asks `first`, and then `second` with its answer."""

    def __init__(
        self,
        first: CommunicationChannel[TBetween, TValue],
        second: CommunicationChannel[TData, TBetween],
    ) -> None:
        self._first: CommunicationChannel[Any, TValue] = first
        self._second: CommunicationChannel[TData, Any] = second
        self.supports_dry_run = supports(first, "dry_run") and supports(second, "dry_run")

    def request(self, value: TValue, /) -> TData:
        return self._second.request(self._first.request(value))

    def expect(self, schemas: Sequence[Schema]) -> None:
        """For transforms: each sees the schemas as they come to it."""
        tables: list[Any] = [Table(schema, lambda _: ()) for schema in schemas]
        for transform in self._first, self._second:
            if expect := getattr(transform, "expect", None):
                expect([table.schema for table in tables])
            tables = [transform.request(table) for table in tables]


class Attempts(Generic[TData, TValue]):
    """Asks again when the channel raises one of the errors in `on`, up to `times` in all.

    Each wait is twice the one before. The last error comes out as it is.
    """

    def __init__(
        self,
        channel: CommunicationChannel[TData, TValue],
        *,
        on: type[Exception] | tuple[type[Exception], ...],
        times: int = 3,
        wait: timedelta = timedelta(seconds=1),
    ) -> None:
        self._channel, self._on, self._times, self._wait = channel, on, times, wait

    def __getattr__(self, name: str) -> Any:
        """What the channel declares, such as its `lane`, holds for this too."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._channel, name)

    def request(self, value: TValue, /) -> TData:
        from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

        run = getattr(value, "run", value)
        return Retrying(
            retry=retry_if_exception_type(self._on),
            stop=stop_after_attempt(self._times),
            wait=wait_exponential(self._wait.total_seconds()),
            sleep=run.sleep if isinstance(run, RunContext) else sleep,
            reraise=True,
        )(self._channel.request, value)


class FanOut(Writer):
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
        self.supports_dry_run = all(supports(w, "dry_run") for w in writers.values())
        self.supports_verify = all(supports(w, "verify") for w in writers.values())
        self.lane = next(filter(None, (getattr(w, "lane", None) for w in writers.values())), None)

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
