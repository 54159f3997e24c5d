"""Reads a source in a thread, so that a writer can begin on a guess at its types."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, takewhile
from threading import Thread
from time import monotonic

from ...framework import HeadraceError, Page, Pull, Schema, Table
from .layout import Layout
from .spellings import Spelling
from .spool import Spool
from .texts import Array
from .typed import Typing, typing_of

SAMPLE_PAGES = 2
PATIENCE, PATIENCE_PER_PAGE = 10.0, 0.1
"""Seconds of waiting for the source, in all. The writer may have a transaction open."""


@dataclass
class Arrival:
    """One table's way through a spool."""

    spool: Spool
    name: str
    origin: str
    layout: Layout
    key: Sequence[str]
    blame: str = ""
    """Starts the message of an error about its columns."""

    def table(self, fill: Callable[[], object], guess: bool = True) -> Table:
        """`fill` appends the rows. With `guess`, the answer comes early if they are many."""
        self._filled, self._patience, self._told = Future[None](), PATIENCE, set[str]()
        run = self.spool.run
        (thread := Thread(target=self._fill, args=[fill], name="reader", daemon=True)).start()
        run.resources.callback(thread.join)
        run.resources.callback(self.spool.close)
        with suppress(HeadraceError):
            if guess and self._has_page(SAMPLE_PAGES):
                sample = self.spool.snapshot()
                typing = typing_of(sample, self.name, self.layout, self.key, {}).of_raw_values()
                run.plan(self.name)
                source = partial(self._guessed_pages, typing)
                return _Arriving.start(self, Table(typing.schema, source, origin=self.origin))
        return self.settled

    @cached_property
    def settled(self) -> Table:
        spool, typing = self._whole({})
        self._announce(spool)
        source = partial(typing.pages, spool.pages)
        return Table(typing.schema, source, expected=spool.rows, origin=self.origin)

    def _fill(self, fill: Callable[[], object]) -> None:
        try:
            fill()
            self.spool.flush()
            self._filled.set_result(None)
        except BaseException as error:
            self._filled.set_exception(error)

    def _whole(self, proven: Mapping[str, Spelling]) -> tuple[Spool, Typing]:
        self._filled.result()
        try:
            spool = self.spool.snapshot()
            return spool, typing_of(spool, self.name, self.layout, self.key, proven)
        except HeadraceError as error:
            raise HeadraceError(f"{self.blame}{error}") from None

    def _announce(self, spool: Spool) -> None:
        if not spool.names:
            return
        part = spool.run.plan(self.name)
        part.expected = spool.rows
        for note in map(spool.run.secrets.hide, spool.notes):
            if note not in self._told:
                spool.run.log.warning("{}: {}", self.name, note)
            self._told.add(note)
            part.notes += [note] * (note not in part.notes)

    def _has_page(self, index: int) -> bool:
        while not self._filled.done() and index >= self.spool.page_count:
            self.spool.run.checkpoint()
            if self._patience + index * PATIENCE_PER_PAGE < 0:
                raise HeadraceError("The source is too slow to keep a writer waiting.")
            since = monotonic()
            wait([self._filled], 0.01)
            self._patience -= monotonic() - since
        if self._filled.done():
            self._filled.result()
        return index < self.spool.page_count

    def _guessed_pages(self, typing: Typing, pull: Pull) -> Iterator[Page]:
        def following(names: Sequence[str]) -> Iterator[list[Array]]:
            for index in takewhile(self._has_page, count()):
                yield self.spool.page(index, names)

        yield from typing.pages(following, pull)
        spool, whole = self._whole(typing.proven(pull.columns))
        if whole != typing:
            raise HeadraceError("The later rows have other columns or types than the first.")
        self._announce(spool)


class _Arriving(Table):
    """Its schema and pages wait for the source's end. A copy is an ordinary table."""

    _arrival: Arrival

    @classmethod
    def start(cls, arrival: Arrival, guess: Table) -> Table:
        table = cls(guess.schema, lambda pull: arrival.settled.pages(pull), origin=guess.origin)
        del vars(table)["schema"], vars(table)["expected"]
        vars(table).update(guess=guess, _arrival=arrival)
        return table

    @cached_property
    def schema(self) -> Schema:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._arrival.settled.schema

    @cached_property
    def expected(self) -> int | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._arrival.settled.expected
