"""PostgreSQL, through psycopg."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy import event

from ....framework.errors import require
from ..portable import Session
from .catalog import PostgresCatalog
from .storage import PostgresStorage
from .transfer import PostgresTransfer

_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "60", "application_name": "headrace"}
# The time zone stays, because views, defaults and triggers may depend on it.
_SETTINGS = {
    "client_encoding": "UTF8",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "jit": "off",
    "synchronize_seqscans": "off",  # Or a scan would start where one that was given up had ended.
    # Or the locks of a machine that vanishes would last for hours.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "3",
}
_UNQUOTED_KEYWORDS = {"collation", "concurrently", "lateral", "system_user", "tablesample"}
_OWN_SCHEMA = "headrace"
_SILENCE = logging.NullHandler()
_LOCK_SPACE = crc32(b"headrace") >> 1


class PostgresSession(Session):
    """Keeps nothing on the connection between two transactions, so a pooler may swap it there.

    Settings, locks and temporary tables all end with their transaction.
    """

    port = 5432
    transfer: PostgresTransfer
    parts = PostgresCatalog, PostgresStorage, PostgresTransfer

    @classmethod
    def locate(cls, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(drivername="postgresql+psycopg", query=_DEFAULTS | dict(url.query))

    @classmethod
    def open(cls, url: sa.URL, **options: Any) -> sa.Engine:
        require("psycopg", "postgresql")
        # It warns of each COPY that is cancelled, and with no handler Python would print that.
        logging.getLogger("psycopg").addHandler(_SILENCE)
        # Prepared statements outlive a change of columns, and do not pass connection poolers.
        arguments = {"client_encoding": "utf8", "prepare_threshold": None}
        engine = super().open(url, connect_args=arguments, use_native_hstore=False, **options)
        preparer = engine.dialect.identifier_preparer
        preparer.reserved_words = preparer.reserved_words | _UNQUOTED_KEYWORDS
        event.listen(engine, "begin", _keep_default_schema)
        return engine

    @classmethod
    def message(cls, error: BaseException) -> str:
        primary = getattr(getattr(cls.cause(error), "diag", None), "message_primary", None)
        return primary or super().message(error).partition(" Is the server running")[0]

    @classmethod
    def transient(cls, error: BaseException) -> bool:
        cause = cls.cause(error)
        if state := getattr(cause, "sqlstate", None):
            return state.startswith(("08", "40", "57P"))
        return type(cause).__name__ in ("OperationalError", "ConnectionTimeout")

    @classmethod
    def refusal(cls, error: BaseException) -> bool:
        # Besides bad data and constraints: a key too long for its index, and a trigger's RAISE.
        state = getattr(cls.cause(error), "sqlstate", None) or ""
        return state.startswith(("22", "23", "54000", "P0001")) or super().refusal(error)

    def prepare(self, lock_timeout: timedelta) -> None:
        self.driver.prepare_threshold = None
        self.driver.autocommit = True  # So that BEGIN and the settings travel as one message.
        milliseconds = max(1, int(lock_timeout.total_seconds() * 1000))
        self._settings, self._level = dict(_SETTINGS), "READ COMMITTED"
        self.configure(lock_timeout=f"{milliseconds}ms")
        event.listen(self.connection, "begin", self._begin)

    def configure(self, **settings: str) -> None:
        """Give the open transaction, and each later one, these server settings."""
        self._settings |= settings
        if self.driver.info.user != _OWN_SCHEMA:
            self.transfer.opening = self._opening("READ COMMITTED")
        if self.connection.in_transaction():
            self.connection.exec_driver_sql(_set_local(settings))

    def interrupt(self) -> None:
        self.driver.cancel_safe(timeout=5)

    def begin_snapshot(self) -> bool:
        self._level = "REPEATABLE READ"
        self.connection.begin()
        return True

    def begin_writing(self) -> None:
        if not self.connection.in_transaction():
            self.connection.begin()

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        key = _LOCK_SPACE, crc32(name.encode()) >> 1
        self.connection.execute(sa.select(sa.func.pg_advisory_xact_lock(*key)))
        yield

    def _begin(self, connection: sa.Connection) -> None:
        level, self._level = self._level, "READ COMMITTED"
        if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql(self._opening(level))

    def _opening(self, level: str) -> str:
        return f"BEGIN ISOLATION LEVEL {level}; {_set_local(self._settings)}"


def _set_local(settings: Mapping[str, str]) -> str:
    return "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items())


def _keep_default_schema(connection: sa.Connection) -> None:
    """For a user called headrace, "$user" would make the bookkeeping's schema the default one."""
    driver: Any = connection.connection.driver_connection
    if driver.info.user == _OWN_SCHEMA:
        path = """replace(current_setting('search_path'), '"$user"', '"$nobody"')"""
        connection.exec_driver_sql(f"SELECT set_config('search_path', {path}, true)")
        default = connection.exec_driver_sql("SELECT current_schema()").scalar()
        connection.dialect.default_schema_name = default


SESSION = PostgresSession
