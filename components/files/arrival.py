"""Reads a source in a thread, so that a writer can begin on a guess at its types."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from time import monotonic
from typing import Any

import pyarrow as pa

from ...framework import HeadraceError, Page, Pull, Table
from ..ahead import in_background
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
        self._patience, self._told = PATIENCE, set[str]()
        self._settled: Table | None = None
        self._early: dict[str, Any] = {}
        """The fields of the early answer, which change as more is known."""
        self._filled = in_background(lambda: (fill(), self.spool.flush()))
        self.spool.run.resources.callback(wait, [self._filled], 5)
        self.spool.run.resources.callback(self.spool.close)
        with suppress(HeadraceError):
            if guess and self._has_page(SAMPLE_PAGES):
                return self._guess()
        return self.settle()

    def settle(self) -> Table:
        if not self._settled:
            if self._early:  # The threads that worked on the guess have left much memory unused.
                pa.default_memory_pool().release_unused()
            spool, typing = self._whole({})
            self._announce(spool)
            source = partial(typing.pages, spool.pages)
            self._settled = Table(typing.schema, source, expected=spool.rows, origin=self.origin)
            self._early["expected"] = spool.rows
        return self._settled

    def _guess(self) -> Table:
        sample = self.spool.snapshot()
        typing = typing_of(sample, self.name, self.layout, self.key, {}).of_raw_values()
        guess = Table(typing.schema, partial(self._guessed_pages, typing), origin=self.origin)
        table = _Arriving(typing.schema, lambda pull: self.settle().pages(pull), origin=self.origin)
        self._early = vars(table)
        del self._early["schema"]
        self._early.update(guess=guess, arrival=self)
        return table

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
                if self._filled.done():
                    self.spool.run.plan(self.name).expected = self.spool.rows
                yield self.spool.page(index, names)

        yield from typing.pages(following, pull)
        spool, whole = self._whole(typing.proven(pull.columns))
        if whole != typing:
            raise HeadraceError("The later rows have other columns or types than the first.")
        self._announce(spool)


class _Arriving(Table):
    """Its schema and pages wait for the source's end. A copy is an ordinary table."""

    def __getattr__(self, name: str) -> Any:
        if name != "schema":
            raise AttributeError(name)
        return vars(self)["arrival"].settle().schema
