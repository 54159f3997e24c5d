"""A run's connections to its source."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from ....framework import HeadraceError, Page, RunContext
from ...databases import RECONNECTING, Session, SqlDatabase, Transient, worth_retrying
from ...databases.portable import Name

T = TypeVar("T")


class SourceSessions(ExitStack):
    """Those that are idle are used again. Once pinned, there is only one."""

    def __init__(self, database: SqlDatabase, run: RunContext) -> None:
        super().__init__()
        self._database, self.run = database, run
        self._idle: list[tuple[Session, ExitStack]] = []
        self.reads = WeakSet[Generator[Page]]()
        self.ending = False
        self._snapshot: _Snapshot | None = None

    def __exit__(self, *error: Any) -> bool:
        self.ending = True
        # A read that a failing transform left halfway must end before its connection does.
        for read in list(self.reads):
            with suppress(Exception):  # Another thread may be stuck in it.
                read.close()
        return bool(super().__exit__(*error))

    @property
    def pinned(self) -> bool:
        return self._snapshot is not None

    def pin(self, names: Sequence[Name]) -> None:
        """From now on, read everything as of this instant. Raise if the database cannot."""
        with self._database.explaining():
            self._snapshot = _Snapshot(self._database, self._take(self._idle)[0], names)

    def borrow(self) -> AbstractContextManager[Session]:
        return self._snapshot.borrow() if self._snapshot else self._any()

    @contextmanager
    def _any(self) -> Iterator[Session]:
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
        session = closer.enter_context(self._database.session(self.run))
        session.transfer.only_reads = True
        return session, closer


class _Snapshot:
    """The one session that sees the instant. Reads take turns on it."""

    def __init__(self, database: SqlDatabase, session: Session, names: Sequence[Name]) -> None:
        self._database, self._session = database, session
        self._turn, self._lost = Lock(), ""
        catalog, connection = session.catalog, session.connection
        start = f"Database {database.name} cannot give a snapshot"
        if loose := [name for name in names if not catalog.has_transactions(name)]:
            raise HeadraceError(
                f"{start} of {loose[0]}, which has no transactions. Change its engine to InnoDB, "
                "or leave snapshot out."
            )
        locking = _locking(session, names)
        connection.rollback()
        if not session.begin_snapshot():
            fix = (
                "set ALLOW_SNAPSHOT_ISOLATION ON, or " if connection.dialect.name == "mssql" else ""
            )
            raise HeadraceError(f"{start} of several tables: {fix}leave snapshot out.")
        if locking:
            connection.exec_driver_sql(locking)
        # The first read sets the instant. Each keeps its table from being emptied or rebuilt.
        for name in names:
            any_row = sa.select(sa.literal_column("1")).select_from(name.clause()).limit(1)
            connection.execute(any_row).all()

    @contextmanager
    def borrow(self) -> Iterator[Session]:
        if not self._turn.acquire(timeout=60):
            raise HeadraceError("With snapshot = true, only one table can be read at a time.")
        try:
            if self._lost:
                raise HeadraceError(self._lost)
            with self._database.explaining(), self._session.savepoint():
                yield self._session
                self._session.transfer.finish()
        except Transient as error:
            self._lost = f"{error} That ended the snapshot. Run the job again."
            raise HeadraceError(self._lost) from error
        finally:
            self._turn.release()


def _locking(session: Session, names: Sequence[Name]) -> str:
    """On PostgreSQL, a read that had waited for a TRUNCATE would see the table empty."""
    dialect = session.connection.dialect
    if dialect.name != "postgresql":
        return ""
    tables = {schema: session.catalog.tables(schema) for schema in {name.schema for name in names}}
    plain = [name.clause() for name in names if name.table in tables[name.schema]]
    listed = ", ".join(map(dialect.identifier_preparer.format_table, plain))
    return listed and f"LOCK TABLE {listed} IN ACCESS SHARE MODE"
