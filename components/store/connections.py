"""Transactions on the store, whose tables are brought up to date before the first."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any
from zlib import crc32

import sqlalchemy as sa
from pydantic_core import from_json, to_json
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from ...framework import ConfigError
from ...framework.backoff import Backoff
from ...framework.store import StoreUnavailable
from ..databases import SqlDatabase
from .tables import VERSION, metadata, version

_PATIENCE = 15
"""Seconds until a store that does not respond counts as away: well within a lease."""
_JSON: dict[str, Any] = {
    "json_serializer": lambda value: to_json(value).decode(),
    "json_deserializer": from_json,
}


class Connections:
    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        backend = database.url.get_backend_name()
        if backend not in ("sqlite", "postgresql"):
            raise ConfigError("headrace.store: give a sqlite:/// or postgresql:// URL.")
        self._sqlite = backend == "sqlite"
        self.insert: Any = import_module(f"sqlalchemy.dialects.{backend}").insert
        """The dialect's INSERT, which has ON CONFLICT."""
        self._engine = _open_sqlite(database) if self._sqlite else _open_postgresql(database)
        self._preparing, self._prepared = Lock(), False

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """What it writes is on disk when the block ends. Only a constraint raises as it is."""
        try:
            if not self._prepared:
                self._prepare()
            with self._engine.begin() as connection:
                yield connection
        except IntegrityError:
            raise
        except (DBAPIError, PoolTimeout) as error:
            self._engine.dispose()  # After a failover, its connections lead to the wrong server.
            cause = self._database.dialect.message(error)
            raise StoreUnavailable(
                f"The job store {self._database.address} cannot be used: {cause}. "
                "Check headrace.store, and that its server or disk is there."
            ) from error

    def rows(self, query: sa.Executable) -> list[Any]:
        """Return the result of one statement, which is a transaction of its own."""
        with self.transaction() as connection:
            result = connection.execute(query)
            return list(result) if result.returns_rows else []

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self) -> None:
        with self._preparing, self._engine.begin() as connection:
            if _version(connection) != VERSION:
                if self._sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(crc32(b"store"))))
                if (found := _version(connection)) is None:
                    metadata.create_all(connection, checkfirst=False)
                    connection.execute(version.insert().values(version_num=VERSION))
                elif found != VERSION:
                    _upgrade(connection, found)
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
    engine = sa.create_engine(database.url, connect_args=arguments, hide_parameters=True, **_JSON)

    @event.listens_for(engine, "connect")
    def _(driver: sqlite3.Connection, _: object) -> None:
        # Of two processes that switch a new file to WAL, one is refused without the usual wait.
        Backoff(within=_PATIENCE, first=0.01, factor=1).call(
            lambda: driver.execute("PRAGMA journal_mode = WAL"),
            on=lambda error: "database is locked" in str(error),
        )
        driver.execute("PRAGMA synchronous = FULL")

    return engine


def _open_postgresql(database: SqlDatabase) -> sa.Engine:
    query = {"tcp_user_timeout": str(_PATIENCE * 1000), "keepalives_idle": "5"}
    url = database.url.update_query_dict(query)
    engine = database.dialect.open(url, pool_timeout=_PATIENCE, **_JSON)

    @event.listens_for(engine, "begin")
    def _(connection: sa.Connection) -> None:
        # Or a machine that vanished in a transaction would keep its locks for hours. The limits
        # are LOCAL because a pooler hands the connection to others after each transaction.
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{_PATIENCE}s';"
            f"SET LOCAL lock_timeout = '{_PATIENCE}s'"
        )

    return engine
