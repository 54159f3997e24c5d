"""The pages of one table, view or query."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import sqlalchemy as sa

from ....framework import Column, Page, Pull, Row, RunContext, Schema
from ...databases import Session
from ...databases.portable import Expression
from ...databases.portable.changes import Finder
from ...databases.portable.transfer import PAGE_BYTES, Span, page_rows
from ...encodings import measures
from ...prefetch import in_turn, prefetch
from .sessions import SourceSessions

T = TypeVar("T")
Borrow = Callable[[], AbstractContextManager[Session]]


@dataclass
class _Stride:
    """How many rows the next range has: fewer, once they have proved wide."""

    rows: int
    most: int

    def follow(self, page: Page) -> None:
        fitting = 3 * PAGE_BYTES // 2 * len(page) // max(measures.size(page), 1)
        self.rows = max(1, min(self.most, fitting))


@dataclass(frozen=True)
class TableSource:
    """Reads by ranges of the primary key where there is one, and else in a single statement.

    The ranges follow the server's own order and leave no gap, so a row that keeps its key is read
    once. No lock or snapshot is held from one range to the next, unless the pull asks for one.
    """

    sessions: SourceSessions
    rows: sa.FromClause
    where: Expression
    schema: Schema
    primary: Sequence[Column]
    page_rows: int | None
    finder: Finder

    def pages(self, pull: Pull) -> Iterator[Page]:
        self.sessions.reads.add(read := self._read(pull))
        return read

    def newest(self) -> Row | None:
        columns = list(map(self.schema.column, [self.schema.cursor or "", *self.schema.key]))
        select = sa.select(*(self.rows.c[c.name].label(f"c{n}") for n, c in enumerate(columns)))
        cursor = self.rows.c[columns[0].name]
        with self.sessions.borrow() as session:
            select = select.where(self.where, session.transfer.settled(cursor, columns[0].type))
            return session.transfer.first(select.order_by(cursor.desc()), columns)

    def _read(self, pull: Pull) -> Generator[Page]:
        columns = [self.schema.column(name) for name in pull.columns or self.schema.names]
        select = sa.select(*(self.rows.c[column.name] for column in columns)).where(self.where)
        if pull.digests:
            self._renew(pull.digests, select, columns)
        if pull.keys is not None and not pull.keys:
            return
        size = min(self.page_rows or 2**31, page_rows(len(columns)))
        sessions, key = self.sessions, [self.rows.c[name] for name in self.schema.key]
        if sessions.pinned:  # With an excerpt, the target would read the source's file by itself.
            from ...databases.sqlite.transfer import EXCERPT

            pull = replace(pull, encodings=tuple(e for e in pull.encodings if e != EXCERPT))
        if pull.highest and key:
            select = select.where(*(one.is_not(None) for one in key))
            with sessions.borrow() as session:
                row = session.transfer.first(select.order_by(*(c.desc() for c in key)), columns)
            yield from [Page([row])] if row else []
            return

        # Whoever asks for a span may go on from the end of any, so none must be too long.
        stride = _Stride(min(size, 250) if pull.span else size, size)

        def ranges(borrow: Borrow, together: bool) -> Iterator[Generator[Page]]:
            groups = self._spans(borrow, stride, pull.span or (None, None), together)
            return (self._ranges(borrow, select, columns, pull, spans, stride) for spans in groups)

        with sessions.borrow() as session:
            transfer = session.transfer
            at_once = pull.at_once and not self.page_rows and transfer.reads_at_once()
            by_ranges = bool(pull.span or not at_once) and self._can_read_ranges(session, pull)
            if pull.snapshot or at_once or not by_ranges or sessions.pinned:
                if self._begin_snapshot(session, pull) and by_ranges:
                    yield from in_turn(ranges(lambda: nullcontext(session), True), 1, sessions.run)
                    return
                for some in self._wanted(session, pull):
                    pages = transfer.read(select.where(some), columns, pull.encodings)
                    yield from self._drained(pages)
                return
        each = ranges(sessions.borrow, False)
        yield from next(each)  # Alone, since only it shows how wide the rows are.
        is_wide = stride.rows < min(size, 50)  # Each thread would keep the memory of its pages.
        pages = in_turn(each, 1 if is_wide else transfer.ranges_at_once, sessions.run)
        is_ahead = not is_wide and transfer.reads_ahead(pull.encodings)
        with prefetch(pages, sessions.run) if is_ahead else closing(pages) as ready:
            yield from ready

    def _renew(self, digests: dict[Span, str], select: sa.Select, columns: list[Column]) -> None:
        for span, way in digests.items():
            self.sessions.run.checkpoint()
            with self.sessions.borrow() as session:
                within = select.where(session.transfer.between(self.rows, self.primary, span))
                digests[span] = session.transfer.digest(within, columns, way)

    def _wanted(self, session: Session, pull: Pull) -> Iterator[Expression]:
        """A condition for each statement, where the rows are not read by ranges."""
        within = session.transfer.between(self.rows, self.primary, pull.span or (None, None))
        if pull.keys is None:
            yield within & self._since(session, pull.since)
            return
        key = list(map(self.schema.column, self.schema.key))
        yield from (within & some for some in self.finder.among(session, self.rows, key, pull.keys))

    def _drained(self, pages: Iterator[T]) -> Iterator[T]:
        """A pinned session cannot be replaced, so a statement that is given up runs to its end."""
        try:
            for page in pages:  # noqa: UP028 (yield from would close them)
                yield page
        finally:
            if self.sessions.pinned and not (self.sessions.ending or self.sessions.run.stop_reason):
                deque(pages, maxlen=0)
            elif isinstance(pages, Generator):
                pages.close()

    def _can_read_ranges(self, session: Session, pull: Pull) -> bool:
        transfer = session.transfer
        if not self.primary or (self.schema.cursor and pull.since is not None):
            return False
        if pull.keys is not None:
            return False
        # SQLite lets a primary key be NULL, and such a row lies in no range.
        nulls = [self.rows.c[column.name].is_(None) for column in self.primary if column.nullable]
        found = (session.connection.scalar(sa.select(1).where(null).limit(1)) for null in nulls)
        return all(transfer.orders(column.type) for column in self.primary) and not any(found)

    def _begin_snapshot(self, session: Session, pull: Pull) -> bool:
        if self.sessions.pinned:
            return True
        session.connection.rollback()
        if session.begin_snapshot():
            return True
        if pull.snapshot and session.skips_moving_rows():
            warn(
                self.sessions.run,
                self.schema.name,
                "a row that changes during the read may be missed, and so be removed until the "
                "next run. Set ALLOW_SNAPSHOT_ISOLATION ON for the source",
            )
        return False

    def _since(self, session: Session, value: Any) -> Expression:
        if not self.schema.cursor or value is None:
            return sa.true()
        column, own = self.schema.column(self.schema.cursor), self.rows.c[self.schema.cursor]
        changed = session.transfer.since(own, column.type, value)
        return changed | own.is_(None) if column.nullable else changed

    def _spans(
        self, borrow: Borrow, stride: _Stride, within: Span, together: bool
    ) -> Iterator[list[Span]]:
        """Each by itself, or `together` with as many as are best read in one round trip.

        The first is found alone, and more at once for as long as the rows get no wider.
        """
        (start, stop), most = within, 1
        while True:
            with borrow() as session:
                transfer, step = session.transfer, stride.rows
                most = min(most, transfer.ranges_in_a_trip)
                ends = transfer.boundaries(self.rows, self.primary, (start, stop), step, most)
                is_one_read = together and len(ends) > 1 and transfer.reads_at_once()
            ends = ends[: ends.index(stop) + 1] if stop in ends else ends
            spans = list(pairwise([start, *(end or stop for end in ends)]))
            for some in [spans] if is_one_read else ([span] for span in spans):
                yield some
                if (start := some[-1][1]) == stop:
                    return
                if stride.rows < step // 2:
                    most = 1
                    break
            else:
                most *= 4

    def _ranges(
        self,
        borrow: Borrow,
        select: sa.Select,
        columns: Sequence[Column],
        pull: Pull,
        spans: Sequence[Span],
        stride: _Stride,
    ) -> Generator[Page]:
        def note(number: int, digest: str) -> None:
            if pull.digests is not None:
                pull.digests[spans[number]] = digest

        with borrow() as session:
            transfer, noting = session.transfer, None if pull.digests is None else note
            ranges = [select.where(transfer.between(self.rows, self.primary, s)) for s in spans]
            # A key that is read with fewer digits than it has may come twice.
            as_stored = (c.type == self.schema.column(c.name).type for c in self.primary)
            unique = all(as_stored) and all(transfer.keeps_apart(c.type) for c in self.primary)
            pages = transfer.read_ranges(ranges, columns, pull.encodings, noting)
            for number, page in self._drained(pages):
                if len(page):
                    stride.follow(page)
                yield replace(page, span=spans[number] if unique else None)


def warn(run: RunContext, table: str, text: str) -> None:
    if text not in (notes := run.plan(table).notes):
        run.log.warning("{}: {}", table, text)
        notes.append(text)
