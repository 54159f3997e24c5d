"""MySQL and MariaDB, through PyMySQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha1
from inspect import signature
from math import ceil
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError

from ....framework import HeadraceError
from ....framework.errors import require
from ..portable import Session
from .catalog import MySqlCatalog
from .storage import MySqlStorage
from .tls import split_tls, without_authorities
from .transfer import MySqlTransfer

# Without these the server would cut, round or replace values. The server's other modes stay,
# because the user's queries may count on them.
_MODES_ON = {"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO", "NO_ZERO_DATE", "NO_ZERO_IN_DATE"}
_MODES_OFF = {
    "",
    "ALLOW_INVALID_DATES",
    "EMPTY_STRING_IS_NULL",
    "NO_BACKSLASH_ESCAPES",
    "ORACLE",
    "PAD_CHAR_TO_FULL_LENGTH",
}
_TRANSIENT = {1053, 1213, 1927, 2003, 2006, 2013, 4031}
_REFUSALS = {1118, 1265, 1292, 1300, 1364, 1366, 1367, 1416, 1644, 1977, 3140, 3819, 3988, 4025}


class MySqlSession(Session):
    port = 3306
    parts = MySqlCatalog, MySqlStorage, MySqlTransfer
    _lock_seconds = 60

    @classmethod
    def locate(cls, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(drivername="mysql+pymysql", query=dict(url.query) | {"charset": "utf8mb4"})

    @classmethod
    def open(cls, url: sa.URL, **options: Any) -> sa.Engine:
        connect = without_authorities(require("pymysql", "mysql").Connection)
        known = set(signature(connect).parameters)
        url, arguments = split_tls(url, known) if "creator" not in options else (url, {})
        # The driver would send a password as Latin-1, and servers expect UTF-8.
        arguments |= {"password": url.password.encode()} if url.password else {}
        # Its connect_timeout does not cover a server that accepts, and then stays silent.
        limits_reads = "read_timeout" in url.query
        if not limits_reads:
            arguments["read_timeout"] = int(str(url.query.get("connect_timeout", 10)))
        # Under the default level, comparing two tables would lock every row of both.
        options |= {"isolation_level": "READ COMMITTED", "connect_args": arguments}
        engine = super().open(url, **options)
        event.listen(engine, "do_connect", lambda _, __, given, named: connect(*given, **named))

        @event.listens_for(engine, "connect")
        def _(driver: Any, _: object) -> None:
            if not limits_reads:
                driver._read_timeout = None
            # Only now, as the dialect replaces its preparer once it has seen the server.
            engine.dialect.identifier_preparer.reserved_words = _EveryWord()

        return engine

    @classmethod
    def message(cls, error: BaseException) -> str:
        return str(cls.cause(error).args[-1]) if _code(error) else super().message(error)

    @classmethod
    def transient(cls, error: BaseException) -> bool:
        return _code(error) in _TRANSIENT or super().transient(error)

    @classmethod
    def refusal(cls, error: BaseException) -> bool:
        return _code(error) in _REFUSALS or super().refusal(error)

    @classmethod
    def duplicate(cls, error: BaseException) -> bool:
        return _code(error) == 1062

    def prepare(self, lock_timeout: timedelta) -> None:
        if self.driver.charset != "utf8mb4":
            self.driver.set_character_set("utf8mb4")
        asked = "SELECT @@sql_mode, @@log_bin AND @@binlog_format = 'STATEMENT'"
        modes, logs_statements = self.connection.exec_driver_sql(asked).one()
        self._lock_seconds = seconds = ceil(lock_timeout.total_seconds())
        self.connection.exec_driver_sql(
            "SET sql_mode = %s, innodb_lock_wait_timeout = %s, lock_wait_timeout = %s,"
            " net_write_timeout = 3600, sql_notes = 1, sql_safe_updates = 0, sql_big_selects = 1,"
            " sql_select_limit = 18446744073709551615",
            (",".join(set(modes.split(",")) - _MODES_OFF | _MODES_ON), seconds, seconds),
        )
        if logs_statements:  # Such a server takes no write under READ COMMITTED.
            self.connection.commit()
            try:
                self.storage.execute("SET binlog_format = MIXED")
            except DBAPIError:  # The login lacks the right.
                self.storage.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def begin_snapshot(self) -> bool:
        self.storage.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.storage.execute("START TRANSACTION")
        return True

    @contextmanager
    def holding(self) -> Iterator[None]:
        with super().holding():
            self.storage.execute("SAVEPOINT headrace_held")
            yield
            # This fails if some DDL has committed meanwhile.
            self.storage.execute("RELEASE SAVEPOINT headrace_held")

    def interrupt(self) -> None:
        with self.connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {self.driver.thread_id():d}")

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        # Lock names are the server's, not the database's, and at most 64 characters long.
        key = sha1(f"headrace {self.connection.engine.url.database} {name}".encode()).hexdigest()
        if not self.connection.scalar(sa.select(sa.func.get_lock(key, self._lock_seconds))):
            raise HeadraceError(f"Timed out waiting for another run's lock on {name}.")
        yield  # After an error the session is closed, which lets go of the lock.
        self.connection.execute(sa.select(sa.func.release_lock(key)))


class _EveryWord(set[str]):
    """Has every name quoted: each version reserves new words."""

    def __contains__(self, word: object) -> bool:
        return True


def _code(error: BaseException) -> int | None:
    cause = Session.cause(error)
    return cause.args[0] if type(cause).__module__ == "pymysql.err" and cause.args else None


SESSION = MySqlSession
