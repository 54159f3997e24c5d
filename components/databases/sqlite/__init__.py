"""SQLite, through the standard library."""

import atexit
import shutil
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event

from ..portable import Session
from .catalog import SqliteCatalog
from .storage import SqliteStorage
from .transfer import SqliteTransfer

_WHO_LOCKS = (
    "Another connection kept a transaction open. Without PRAGMA journal_mode = WAL, one that only "
    "reads is enough, such as this job's own with snapshot = true"
)


class SqliteSession(Session):
    """A write transaction locks the whole file, so `exclusive` has nothing to add."""

    parts = SqliteCatalog, SqliteStorage, SqliteTransfer

    @classmethod
    def locate(cls, url: sa.URL, folder: Path) -> sa.URL:
        if url.query.get("uri"):
            return url
        if url.database in (None, "", ":memory:"):
            # A database in memory is one connection's own, and a run uses several.
            scratch = Path(tempfile.mkdtemp(prefix="headrace-"), "memory.db")
            atexit.register(shutil.rmtree, scratch.parent, ignore_errors=True)
            scratch.touch()
            return url.set(database=str(scratch))
        return url.set(database=str((folder / Path(url.database or "").expanduser()).resolve()))

    @classmethod
    def exists(cls, url: sa.URL) -> bool:
        return bool(url.query.get("uri")) or Path(url.database or "").exists()

    @classmethod
    def open(cls, url: sa.URL, **options: Any) -> sa.Engine:
        # The driver would leave DDL outside transactions, so it is told to start none itself.
        arguments = {"isolation_level": None, "timeout": 60, "uri": True}
        engine = super().open(url, connect_args=arguments, **options)
        preparer = engine.dialect.identifier_preparer
        preparer.reserved_words = preparer.reserved_words | {"nothing", "returning"}
        event.listen(engine, "connect", _enforce_references)
        event.listen(engine, "begin", _begin)
        return engine

    @classmethod
    def message(cls, error: BaseException) -> str:
        said = super().message(error)
        return f"{said}. {_WHO_LOCKS}" if said == "database is locked" else said

    @classmethod
    def refusal(cls, error: BaseException) -> bool:
        return "Could not decode to UTF-8" in str(cls.cause(error)) or super().refusal(error)

    def prepare(self, lock_timeout: timedelta) -> None:
        self.driver.execute(f"PRAGMA busy_timeout = {int(lock_timeout.total_seconds() * 1000)}")
        self.driver.execute("PRAGMA cache_size = -8192")

    def interrupt(self) -> None:
        self.driver.interrupt()

    def begin_snapshot(self) -> bool:
        self.connection.begin()
        return True

    def _begin_writing(self) -> None:
        # Changed pages that spill from the cache would lock readers out before the commit.
        self.driver.execute("PRAGMA cache_size = -65536")
        # A transaction that reads first could not wait for the write lock; it would fail at once.
        self.connection.info["begin"] = "BEGIN IMMEDIATE"
        self.connection.begin()


def _enforce_references(driver: sqlite3.Connection, _: object) -> None:
    driver.execute("PRAGMA foreign_keys = ON")


def _begin(connection: sa.Connection) -> None:
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        connection.exec_driver_sql(connection.info.pop("begin", "BEGIN"))


SESSION = SqliteSession
