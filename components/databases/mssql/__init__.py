"""SQL Server 2012 and later, through pymssql unless the URL names another driver."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha1
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ....framework import HeadraceError
from ....framework.errors import require
from ..portable import Session
from .catalog import SqlServerCatalog
from .storage import SqlServerStorage
from .transfer import SqlServerTransfer

_DEFAULTS = {"login_timeout": "10", "appname": "headrace", "encryption": "require"}
# A deadlock, a shutdown and a lost connection.
_TRANSIENT = {1205, 6005, 20003, 20004, 20006, 20009, 20017, 20047}
# A database that Azure is waking, moving or throttling.
_BUSY_AZURE = {10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}
# These end the statement alone. Most other errors roll back the transaction, savepoints and all.
_REFUSALS = {220, 232, 242, 511, 515, 547, 1946, 2601, 2627, 2628, 8115, 8152}

# mssql-python's errors carry no number, so the server's English words stand in for it.
_WORDS = {
    "deadlock victim": 1205,
    "Lock request time out": 1222,
    "is not currently available": 40613,
    "Communication link failure": 20047,
}

_LOCK = """
    DECLARE @answer int;
    EXEC @answer = sp_getapplock @Resource = N'{}', @LockMode = 'Exclusive', @LockOwner = 'Session';
    SELECT @answer
"""
_UNLOCK = "EXEC sp_releaseapplock @Resource = N'{}', @LockOwner = 'Session'"
_LOGIN = "CONVERT(varchar(30), login_time, 126)"


class SqlServerSession(Session):
    port = 1433
    parts = SqlServerCatalog, SqlServerStorage, SqlServerTransfer
    _own: Sequence[Any] = ()

    @classmethod
    def locate(cls, url: sa.URL, folder: Path) -> sa.URL:
        if url.drivername not in ("mssql", "mssql+pymssql"):
            return url
        query = _DEFAULTS | dict(url.query) | {"charset": "UTF-8"}
        return url.set(drivername="mssql+pymssql", query=query)

    @classmethod
    def open(cls, url: sa.URL, **options: Any) -> sa.Engine:
        if url.get_driver_name() == "pymssql":
            require("pymssql", "mssql")
            numbers = ("login_timeout", "timeout")  # A URL has them as text.
            options["connect_args"] = {n: int(str(url.query[n])) for n in numbers if n in url.query}
        return super().open(url, **options)

    @classmethod
    def message(cls, error: BaseException) -> str:
        said = _said(error)[1].partition("DB-Lib error message 20018")[0]
        said = re.sub(r"DB-Lib error message \d+, severity \d+:", "", said)
        return " ".join(said.split()).rstrip(".")

    @classmethod
    def transient(cls, error: BaseException) -> bool:
        return _said(error)[0] in _TRANSIENT | _BUSY_AZURE or super().transient(error)

    @classmethod
    def waking(cls, error: BaseException) -> bool:
        return _said(error)[0] in _BUSY_AZURE

    @classmethod
    def refusal(cls, error: BaseException) -> bool:
        number = _said(error)[0]
        return number in _REFUSALS if number else super().refusal(error)

    @classmethod
    def number(cls, error: BaseException) -> int | None:
        """The server's number for an error, as far as the driver lets it be known."""
        return _said(error)[0]

    def prepare(self, lock_timeout: timedelta) -> None:
        # A server's `user options` may say otherwise, and then strings would be cut in silence,
        # and no statement would tell how many rows it has changed.
        self.storage.execute(
            "SET ANSI_WARNINGS ON; SET ANSI_PADDING ON; SET ANSI_NULLS ON; SET ARITHABORT ON;"
            " SET NUMERIC_ROUNDABORT OFF; SET XACT_ABORT OFF; SET TEXTSIZE 2147483647;"
            f" SET LOCK_TIMEOUT {min(int(lock_timeout.total_seconds() * 1000), 2**31 - 1)};"
            " SET DEADLOCK_PRIORITY LOW; SET NOCOUNT OFF"
        )
        own = f"SELECT session_id, {_LOGIN} FROM sys.dm_exec_sessions WHERE session_id = @@SPID"
        self._own = self.connection.exec_driver_sql(own).one()

    def interrupt(self) -> None:
        """No driver cancels safely from another thread.

        KILL needs ALTER ANY CONNECTION, and finding the session needs VIEW SERVER STATE.
        """
        if not self._own:
            return
        number, login = self._own
        # If the connection is gone, its number may be someone else's by now.
        still_ours = f"session_id = {number:d} AND {_LOGIN} = '{login}'"
        with suppress(DBAPIError), self.connection.engine.connect() as other:
            other.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
                f"IF EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE {still_ours}) KILL {number:d}"
            )

    def begin_snapshot(self) -> bool:
        allowed = "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()"
        if self.connection.exec_driver_sql(allowed).scalar() != 1:
            return False
        self.connection.rollback()  # The level cannot change within a transaction.
        self.connection.execution_options(isolation_level="SNAPSHOT")
        return True

    def skips_moving_rows(self) -> bool:
        asked = "SELECT is_read_committed_snapshot_on FROM sys.databases WHERE name = DB_NAME()"
        return not self.connection.exec_driver_sql(asked).scalar()

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        # Lock names are compared as bytes, and tables' names are not.
        key = f"headrace {sha1(name.lower().encode()).hexdigest()}"
        if self.connection.exec_driver_sql(_LOCK.format(key)).scalar_one() < 0:
            raise HeadraceError(f"Timed out waiting for another run's lock on {name}.")
        try:
            yield
        finally:
            # Closing would not free it where the driver keeps a pool of its own.
            with suppress(SQLAlchemyError):
                self.storage.execute(_UNLOCK.format(key))


def _said(error: BaseException) -> tuple[int | None, str]:
    """The server's error number and its words, from any of the drivers."""
    cause = Session.cause(error)
    match cause.args:
        case (int(number), words) | ((int(number), words),):
            return number, words.decode(errors="replace") if isinstance(words, bytes) else words
        case (str(), str(words)) if found := re.search(r"(.*?) \((\d+)\) \(SQL\w+\)", words, re.S):
            return int(found[2]), re.sub(r"^(\[[^]]*\] ?)+", "", found[1])
    words = str(cause)
    return next((number for known, number in _WORDS.items() if known in words), None), words


SESSION = SqlServerSession
