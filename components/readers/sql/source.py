"""The pages of one table, view or query."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from ....framework import Column, Page, Pull, Row, RunContext, Schema
from ...databases import RECONNECTING, Session, SqlDatabase, worth_retrying
from ...databases.portable.transfer import Span, page_rows
from ...prefetch import in_turn

T = TypeVar("T")


class Sessions(ExitStack):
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
            session, closer = self._take()
            try:
                yield session
                session.transfer.finish()
                session.connection.rollback()
            except BaseException:
                closer.close()
                with suppress(IndexError):  # What broke this one may have broken them all.
                    while True:
                        self._idle.pop()[1].close()
                raise
            self._idle.append((session, closer))

    def ask(self, question: Callable[[Session], T], what: str) -> T:
        """Ask the database something, and again if the connection drops."""

        def attempt() -> T:
            with self.borrow() as session:
                return question(session)

        return RECONNECTING.call(attempt, worth_retrying(), self.run, what)

    def _take(self) -> tuple[Session, ExitStack]:
        with suppress(IndexError):
            return self._idle.pop(0)
        closer = self.enter_context(ExitStack())
        return closer.enter_context(self._database.session(self.run)), closer


@dataclass(frozen=True)
class Source:
    """Reads by ranges of the primary key where there is one, and else in a single statement.

    The ranges follow the server's own order and leave no gap, so a row that exists throughout is
    read once. No lock or snapshot is held from one range to the next. A pull `at_once` may
    choose the single statement.
    """

    sessions: Sessions
    rows: sa.FromClause
    schema: Schema
    primary: Sequence[Column]
    page_rows: int | None

    def pages(self, pull: Pull) -> Iterator[Page]:
        self.sessions.reads.add(read := self._read(pull))
        return read

    def _read(self, pull: Pull) -> Generator[Page]:
        columns = [self.schema.column(name) for name in pull.columns or self.schema.names]
        select = sa.select(*(self.rows.c[column.name] for column in columns))
        with self.sessions.borrow() as session:
            transfer = session.transfer
            cursor = self.schema.cursor if pull.since is not None else None
            if cursor:
                own, column = self.rows.c[cursor], self.schema.column(cursor)
                changed = transfer.since(own, column.type, pull.since)
                select = select.where(changed | own.is_(None) if column.nullable else changed)
            at_once = pull.at_once and not self.page_rows and transfer.reads_at_once()
            if cursor or at_once or not self._has_order(session):
                yield from transfer.read(select, columns, pull.encodings)
                return
        size = min(self.page_rows or 2**31, page_rows(len(columns)))
        ranges = (self._range(select, columns, pull, span) for span in self._spans(size))
        yield from in_turn(ranges, transfer.ranges_at_once, self.sessions.run)

    def newest(self) -> Row | None:
        names = [self.schema.cursor or "", *self.schema.key]
        select = sa.select(*(self.rows.c[name].label(f"c{n}") for n, name in enumerate(names)))
        cursor = self.rows.c[names[0]]
        select = select.where(cursor.is_not(None)).order_by(cursor.desc())
        with self.sessions.borrow() as session:
            return session.transfer.first(select, list(map(self.schema.column, names)))

    def _has_order(self, session: Session) -> bool:
        if not self.primary or not all(session.transfer.orders(c.type) for c in self.primary):
            return False
        # SQLite lets a primary key be NULL, and such a row lies in no range.
        nulls = [self.rows.c[column.name].is_(None) for column in self.primary if column.nullable]
        found = (session.connection.scalar(sa.select(1).where(null).limit(1)) for null in nulls)
        return not any(found)

    def _spans(self, size: int) -> Iterator[Span]:
        key = [self.rows.c[column.name] for column in self.primary]
        ends, start = sa.select(*key).order_by(*key).offset(size - 1), None
        while True:
            with self.sessions.borrow() as session:
                rest = session.transfer.between(self.rows, self.primary, (start, None))
                end = session.transfer.boundary(ends.where(rest), self.primary)
            yield start, end
            if (start := end) is None:
                return

    def _range(
        self, select: sa.Select, columns: Sequence[Column], pull: Pull, span: Span
    ) -> Generator[Page]:
        with self.sessions.borrow() as session:
            within = select.where(session.transfer.between(self.rows, self.primary, span))
            unique = all(session.transfer.keeps_apart(column.type) for column in self.primary)
            for page in session.transfer.read_range(within, columns, pull.encodings):
                yield replace(page, span=span if unique else None)
