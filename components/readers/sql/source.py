"""The pages of one table, view or query."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from ....framework import Column, Page, Pull, Row, RunContext, Schema
from ...databases import RECONNECTING, Session, SqlDatabase, worth_retrying
from ...databases.portable import Expression
from ...databases.portable.transfer import Span, page_rows
from ...prefetch import in_turn

T = TypeVar("T")
Borrow = Callable[[], AbstractContextManager[Session]]


class SourceSessions(ExitStack):
    """A run's connections to its source. Those that are idle are used again."""

    def __init__(self, database: SqlDatabase, run: RunContext) -> None:
        super().__init__()
        self._database, self.run = database, run
        self._idle: list[tuple[Session, ExitStack]] = []
        self.reads = WeakSet[Generator[Page]]()

    def __exit__(self, *error: Any) -> bool:
        # A read that a failing transform left halfway must end before its connection does.
        for read in list(self.reads):
            with suppress(Exception):  # Another thread may be stuck in it.
                read.close()
        return bool(super().__exit__(*error))

    @contextmanager
    def borrow(self) -> Iterator[Session]:
        """A session that is closed unless its work ends well: it may be broken, or in mid-read."""
        with self._database.explaining():
            idle = self._idle
            session, closer = self._take(idle)
            try:
                yield session
                session.transfer.finish()
                session.connection.rollback()
            except BaseException:
                # What broke this one may have broken all, those that other threads hold included.
                self._idle = []
                closer.close()
                with suppress(IndexError):
                    while True:
                        idle.pop()[1].close()
                raise
            idle.append((session, closer))

    def ask(self, question: Callable[[Session], T], what: str) -> T:
        """Ask the database something, and again if the connection drops."""

        def attempt() -> T:
            with self.borrow() as session:
                return question(session)

        return RECONNECTING.call(attempt, worth_retrying(), self.run, what)

    def _take(self, idle: list[tuple[Session, ExitStack]]) -> tuple[Session, ExitStack]:
        with suppress(IndexError):
            return idle.pop(0)
        closer = self.enter_context(ExitStack())
        return closer.enter_context(self._database.session(self.run)), closer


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
        size = min(self.page_rows or 2**31, page_rows(len(columns)))

        def ranges(borrow: Borrow) -> Iterator[Generator[Page]]:
            spans = self._spans(borrow, size)
            return (self._range(borrow, select, columns, pull, span) for span in spans)

        with self.sessions.borrow() as session:
            transfer = session.transfer
            by_ranges = self._can_read_ranges(session, pull)
            if pull.snapshot or not by_ranges:
                if self._begin_snapshot(session, pull) and by_ranges:
                    yield from in_turn(ranges(lambda: nullcontext(session)), 1, self.sessions.run)
                else:
                    rows = select.where(self._since(session, pull.since))
                    yield from transfer.read(rows, columns, pull.encodings)
                return
        yield from in_turn(ranges(self.sessions.borrow), transfer.ranges_at_once, self.sessions.run)

    def _can_read_ranges(self, session: Session, pull: Pull) -> bool:
        transfer = session.transfer
        if not self.primary or (self.schema.cursor and pull.since is not None):
            return False
        if pull.at_once and not self.page_rows and transfer.reads_at_once():
            return False
        # SQLite lets a primary key be NULL, and such a row lies in no range.
        nulls = [self.rows.c[column.name].is_(None) for column in self.primary if column.nullable]
        found = (session.connection.scalar(sa.select(1).where(null).limit(1)) for null in nulls)
        return all(transfer.orders(column.type) for column in self.primary) and not any(found)

    def _begin_snapshot(self, session: Session, pull: Pull) -> bool:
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

    def _spans(self, borrow: Borrow, size: int) -> Iterator[Span]:
        key = [self.rows.c[column.name] for column in self.primary]
        ends, start = sa.select(*key).order_by(*key).offset(size - 1), None
        while True:
            with borrow() as session:
                rest = session.transfer.between(self.rows, self.primary, (start, None))
                end = session.transfer.boundary(ends.where(rest), self.primary)
            yield start, end
            if (start := end) is None:
                return

    def _range(
        self, borrow: Borrow, select: sa.Select, columns: Sequence[Column], pull: Pull, span: Span
    ) -> Generator[Page]:
        with borrow() as session:
            transfer = session.transfer
            within = select.where(transfer.between(self.rows, self.primary, span))
            # A key that is read with fewer digits than it has may come twice.
            as_stored = (c.type == self.schema.column(c.name).type for c in self.primary)
            unique = all(as_stored) and all(transfer.keeps_apart(c.type) for c in self.primary)
            for page in transfer.read_range(within, columns, pull.encodings):
                yield replace(page, span=span if unique else None)


def warn(run: RunContext, table: str, text: str) -> None:
    if text not in (notes := run.plan(table).notes):
        run.log.warning("{}: {}", table, text)
        notes.append(text)
