"""An entry under [databases]."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, PendingRollbackError
from sqlalchemy.pool import QueuePool

from ...framework import ConfigError, Database, HeadraceError, RunContext
from ...framework.backoff import Backoff
from ...framework.quality import Journal
from ...framework.samples import without_values
from .dialects import dialect_module
from .portable import Session

RECONNECTING = Backoff(times=5, first=0.25, factor=3)
_WAKING = Backoff(times=13, first=10, factor=1)


class Transient(HeadraceError):
    """A dropped connection or a deadlock: another try may pass."""


class Unreachable(Transient):
    """No connection could be made."""


def worth_retrying(patient: bool = False) -> Callable[[Exception], bool]:
    """The test for `RECONNECTING`. Only the `patient` wait for a database that is away at first."""

    def test(error: Exception) -> bool:
        nonlocal patient
        patient = isinstance(error, Transient) and (patient or not isinstance(error, Unreachable))
        return patient

    return test


class SqlDatabase(Database):
    """A database by its URL, or by a program's own Engine. Nothing is opened until it is used.

    A given Engine is never changed or disposed of. Sessions use connections of their own, which
    are made in the way that it makes its connections.
    """

    def __init__(self, url: str | Engine, name: str = "database", folder: Path = Path()) -> None:
        self._name = name
        self._given = url if isinstance(url, Engine) else None
        parsed = url.url if isinstance(url, Engine) else self._parse(url)
        self.dialect: type[Session] = dialect_module(parsed.get_backend_name()).SESSION
        self.url = self.dialect.locate(parsed, folder)
        self._engine: Engine | None = None
        self._lock = Lock()

    def __repr__(self) -> str:
        return f"SqlDatabase({self._name!r})"

    @property
    def name(self) -> str:
        return self._name

    @property
    def address(self) -> str:
        """Where it is, without the login: equal for two entries that name the same database."""
        url = self.url
        if not self.dialect.port and not url.host:
            return f"{url.get_backend_name()}:///{url.database}"
        host, port = url.host or url.query.get("host", ""), url.port or url.query.get("port", "")
        return f"{url.get_backend_name()}://{host}:{port or self.dialect.port}/{url.database or ''}"

    @property
    def engine(self) -> Engine:
        return self._given or self._own_engine()

    @property
    def exists(self) -> bool:
        """False for a file that the first connection would create."""
        return self.dialect.exists(self.url)

    @property
    def journal(self) -> Journal:
        """The undo journal of the repairs, which lives in this database."""
        from ..quality.journal import SqlJournal  # Imports do without it.

        return SqlJournal()

    def check(self) -> None:
        if self.exists:
            with self.explaining(), self.session(RunContext()) as session:
                session.catalog.tables(None)
        elif not Path(self.url.database or "").parent.is_dir():
            raise HeadraceError(f"Database {self.name}: no folder to hold {self.url.database}.")

    @contextmanager
    def session(
        self,
        run: RunContext,
        *,
        lock_timeout: timedelta = timedelta(minutes=1),
        create: bool = False,
    ) -> Iterator[Session]:
        """A connection of the run's own: cancelling interrupts it, and its lock waits time out.

        What is not committed is rolled back, and no setting or temporary table outlives it.
        """
        if not create and not self.exists:
            raise HeadraceError(f"Database {self.name}: there is no file {self.url.database}.")
        connection = self._connect(run)
        try:
            session = connection.info["session"] = self.dialect(connection)
            session.prepare(lock_timeout)
            connection.commit()
            with run.interruptible(session.interrupt):
                yield session
        finally:
            connection.invalidate()
            connection.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the driver's errors into ours, which name the database and hide the statement."""
        try:
            yield
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            kind = Transient if self.dialect.transient(error) else HeadraceError
            said = self.dialect.message(error)
            said = without_values(said) if self.dialect.refusal(error) else said
            raise kind(f"Database {self.name}: {said}.") from error
        except PendingRollbackError as error:  # A clean-up has passed over the driver's own error.
            raise Transient(f"Database {self.name}: the connection was lost.") from error

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    def _parse(self, url: str) -> URL:
        try:
            parsed = make_url(_hosts_as_parameters(url))
        except (ArgumentError, ValueError):
            raise ConfigError(
                f"databases.{self.name}: not a database URL. Write it like sqlite:///erp.db or "
                "postgresql://user:${PASSWORD}@host/database."
            ) from None
        if "@" in (parsed.host or ""):
            raise ConfigError(f"databases.{self.name}: give a password that has an @ as ${{NAME}}.")
        return parsed

    def _own_engine(self) -> Engine:
        with self._lock:
            if not self._engine:
                # Lanes bound the runs, and cancelling one must not wait for a free connection.
                options: dict[str, Any] = {"poolclass": QueuePool, "max_overflow": -1}
                if self._given:
                    options |= self._connecting_like(self._given)
                self._engine = self.dialect.open(self.url, **options)
            return self._engine

    def _connecting_like(self, engine: Engine) -> dict[str, Any]:
        """The options for an engine that reaches the same data as a given one."""
        if engine.name == "sqlite":  # Its path says all, and we need the file opened our way.
            if engine.url.database in (None, "", ":memory:") or "memory" in str(engine.url.query):
                raise ConfigError(
                    f"Database {self.name} is in the memory of one connection, and a run needs "
                    "several. Give its Engine a file, such as sqlite:///erp.db."
                )
            return {}
        if engine.driver != self.url.get_driver_name():
            raise ConfigError(
                f"Database {self.name}: its Engine uses {engine.driver}, and Headrace needs "
                f"{self.url.get_driver_name()}. Give the database's URL instead, or an Engine "
                f"for {self.url.drivername}://."
            )
        if engine.get_execution_options().get("schema_translate_map"):
            raise ConfigError(
                f"Database {self.name}: its Engine has a schema_translate_map, which Headrace's "
                "statements would not follow. Give an Engine without one, and set `schema`."
            )
        return {"creator": partial(_new_connection, engine)}

    def _connect(self, run: RunContext) -> Connection:
        connect = self._own_engine().connect
        try:
            return _WAKING.call(connect, self.dialect.waking, run)
        except DBAPIError as error:
            raise Unreachable(
                f"Cannot connect to database {self.name}: {self.dialect.message(error)}. "
                "Check its URL, and that the server is up."
            ) from error


def session_of(connection: Connection) -> Session:
    """Return the session that a connection belongs to, or else a new one that is not prepared."""
    found = connection.info.get("session")
    return found or dialect_module(connection.dialect.name).SESSION(connection)


def _new_connection(engine: Engine) -> Any:
    """A driver's connection, made with the engine's arguments and events but outside its pool."""
    connection = engine.pool.recreate().connect()
    driver: Any = connection.dbapi_connection
    connection.detach()
    with suppress(NotImplementedError):
        if level := engine.dialect.default_isolation_level:  # Rather than AUTOCOMMIT.
            engine.dialect.set_isolation_level(driver, level)
    return driver


def _hosts_as_parameters(url: str) -> str:
    """Turn libpq's one:5432,two:5432 into SQLAlchemy's ?host=one:5432&host=two:5432."""
    found = re.fullmatch(r"(postgres[^/]*//(?:[^/]*@)?)([^/?@]*:\d+,[^/?@]+)([^?]*)\??(.*)", url)
    if not found:
        return url
    login, hosts, database, rest = found.groups()
    parameters = [f"host={host}" for host in hosts.split(",")] + [rest]
    return f"{login}{database}?{'&'.join(filter(None, parameters))}"
