"""Transactions on the store, whose tables are brought up to date before the first."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib import import_module
from pathlib import Path
from threading import Lock
from time import monotonic, sleep
from typing import Any
from zlib import crc32

import sqlalchemy as sa
from pydantic_core import from_json, to_json
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.pool import PoolProxiedConnection

from ...framework import ConfigError
from ...framework.store import StoreUnavailable
from ..databases import SqlDatabase
from .cursor import Compiler, Cursor
from .tables import VERSION, metadata, version

_PATIENCE = 15
"""Seconds until a store that does not answer counts as away: well within a lease."""
_JSON: dict[str, Any] = {
    "json_serializer": lambda value: to_json(value).decode(),
    "json_deserializer": from_json,
}


class Conflict(Exception):
    """A constraint refused a change."""


class Connections:
    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        backend = database.url.get_backend_name()
        if backend not in ("sqlite", "postgresql"):
            raise ConfigError("headrace.store: give a sqlite:/// or postgresql:// URL.")
        self.local = backend == "sqlite"
        self.insert: Any = import_module(f"sqlalchemy.dialects.{backend}").insert
        """The dialect's INSERT, which has ON CONFLICT."""
        self._engine = _open_sqlite(database) if self.local else _open_postgresql(database)
        self._compiler = Compiler(self._engine.dialect)
        self._driver = self._engine.dialect.loaded_dbapi
        self._turn, self._writer = Lock(), None
        self._preparing, self._prepared = Lock(), False

    def numbering(self, insert: Any) -> sa.Insert:
        """An INSERT for `Cursor.insert`. SQLite is quicker without RETURNING."""
        return insert if self.local else insert.returning(insert.table.c.id)

    def reading(self) -> AbstractContextManager[Cursor]:
        return self._visit(self._borrowed(), commit=False)

    def writing(self) -> AbstractContextManager[Cursor]:
        """A transaction that is on disk when the block ends."""
        return self._visit(self._in_turn() if self.local else self._borrowed(), commit=True)

    def close(self) -> None:
        if self._turn.acquire(timeout=1):  # A write that hangs must not hold up the exit.
            if self._writer:
                self._writer.close()
            self._writer = None
            self._turn.release()
        self._engine.dispose()

    @contextmanager
    def _visit(self, connecting: AbstractContextManager[Any], commit: bool) -> Iterator[Cursor]:
        try:
            if not self._prepared:
                self._prepare()
            with connecting as connection:
                yield Cursor(connection.cursor(), self._compiler)
                if commit:
                    connection.commit()
        except self._driver.IntegrityError as error:
            raise Conflict(self._database.dialect.message(error)) from error
        except (self._driver.Error, DBAPIError, PoolTimeout) as error:
            cause = self._database.dialect.message(error)
            raise StoreUnavailable(
                f"The job store {self._database.address} cannot be used: {cause}. "
                "Check headrace.store, and that its server or disk is there."
            ) from error

    @contextmanager
    def _borrowed(self) -> Iterator[PoolProxiedConnection]:
        with closing(self._engine.raw_connection()) as connection:
            try:
                yield connection
            except self._driver.Error:
                connection.invalidate()
                raise

    @contextmanager
    def _in_turn(self) -> Iterator[PoolProxiedConnection]:
        """SQLite's own wait for the write lock sleeps in steps; this one hands over at once.

        Writes share one connection, as each of them empties the other connections' caches.
        """
        if not self._turn.acquire(timeout=_PATIENCE):
            raise self._driver.OperationalError("database is locked")
        try:
            self._writer = self._writer or self._engine.raw_connection()
            yield self._writer
        except BaseException:
            if self._writer:
                self._writer.rollback()
            raise
        finally:
            self._turn.release()

    def _prepare(self) -> None:
        with self._preparing, self._engine.connect() as connection:
            if _version(connection) != VERSION:
                if self.local:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(crc32(b"store"))))
                if (found := _version(connection)) is None:
                    metadata.create_all(connection, checkfirst=False)
                    connection.execute(version.insert().values(version_num=VERSION))
                elif found != VERSION:
                    _upgrade(connection, found)
                connection.commit()
            self._prepared = True


def _version(connection: sa.Connection) -> str | None:
    known = sa.inspect(connection).has_table(version.name)
    return connection.scalar(version.select()) if known else None


def _upgrade(connection: sa.Connection, found: str) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    try:
        command.upgrade(settings, VERSION)
    except util.CommandError:
        raise ConfigError(
            f"The job store has version {found}, which a newer Headrace wrote; this one knows "
            f"up to {VERSION}. Upgrade Headrace, or name another store."
        ) from None


def _open_sqlite(database: SqlDatabase) -> sa.Engine:
    # The driver begins a transaction at the first write, so reading takes no lock.
    arguments = {"isolation_level": "IMMEDIATE", "timeout": _PATIENCE}
    engine = sa.create_engine(database.url, connect_args=arguments, **_JSON)

    @event.listens_for(engine, "connect")
    def _(driver: sqlite3.Connection, _: object) -> None:
        # Of two processes that switch a new file to WAL, one is refused without the usual wait.
        deadline = monotonic() + _PATIENCE
        while True:
            try:
                driver.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                    raise
                sleep(0.01)
        driver.execute("PRAGMA synchronous = FULL")

    return engine


def _open_postgresql(database: SqlDatabase) -> sa.Engine:
    query = {"tcp_user_timeout": str(_PATIENCE * 1000), "keepalives_idle": "5"}
    url = database.url.update_query_dict(query)
    engine = database.dialect.open(url, pool_timeout=_PATIENCE, paramstyle="format", **_JSON)

    @event.listens_for(engine, "connect")
    def _(driver: Any, _: object) -> None:
        # Or a machine that vanished in a transaction would keep its locks for hours.
        for limit in "idle_in_transaction_session_timeout", "lock_timeout":
            driver.execute(f"SET {limit} = '{_PATIENCE}s'")
        driver.commit()

    return engine
