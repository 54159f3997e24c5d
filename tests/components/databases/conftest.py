"""Databases of every engine behind one small interface, and jobs between them.

SQL Server takes part when HEADRACE_TEST_MSSQL_URL names a login that may create databases.
"""

import os
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import pytest
import sqlalchemy as sa
from importing import Job
from servers import NotInstalled

from headrace.components.databases import SqlDatabase

MSSQL_URL = os.environ.get("HEADRACE_TEST_MSSQL_URL")
OTHERS = ["firebird", "mssql"] if MSSQL_URL else ["firebird"]
ROUTES = [(engine, engine) for engine in ("sqlite", "postgresql", "mariadb", *OTHERS)]
ROUTES += [("postgresql", other) for other in OTHERS]
CROSSINGS = [(one, other) for one in ("sqlite", "mariadb") for other in OTHERS]
CROSSINGS += [(other, "postgresql") for other in OTHERS]

# Where an engine departs from the standard's name for a type.
SPELLINGS = {
    "postgresql": {"clob": "text", "blob": "bytea"},
    "mariadb": {"clob": "longtext", "blob": "longblob", "timestamp": "datetime(6)"},
    "firebird": {"clob": "blob sub_type text"},
    "mssql": {
        "varchar": "nvarchar",
        "clob": "nvarchar(max)",
        "blob": "varbinary(max)",
        "timestamp": "datetime2",
        "boolean": "bit",
    },
}


class Plain(SqlDatabase):
    """Makes and shows tables without the code under test. In SQL, {a name} gets its quotes."""

    def __init__(self, kind, url, name):
        super().__init__(url, name)
        self.kind, self.config_url = kind, url

    def run(self, *statements):
        with self.engine.connect() as connection:
            quote = connection.dialect.identifier_preparer.quote
            for statement in statements:
                start, *rest = statement.split("{")
                named = (part.split("}") for part in rest)
                connection.exec_driver_sql(start + "".join(quote(n) + end for n, end in named))
                connection.commit()

    def create(self, table, columns, key=("id",), rows=(), more=""):
        def spelled(type):
            word = type.replace("(", " ").split()[0]
            return type.replace(word, SPELLINGS.get(self.kind, {}).get(word, word), 1)

        parts = [f"{{{n}}} {spelled(t)}{' NOT NULL' * (n in key)}" for n, t in columns.items()]
        parts += [f"PRIMARY KEY ({', '.join(f'{{{n}}}' for n in key)})"] if key else []
        self.run(f"CREATE TABLE {{{table}}} ({', '.join(parts)}{more and ', '}{more})")
        self.insert(table, *rows, columns=list(columns))

    def insert(self, table, *rows, columns=None):
        columns = columns or self.columns(table)
        with self.engine.begin() as connection:
            for row in rows:
                given = (sa.bindparam(None, self._bound(v), sa.types.NullType()) for v in row)
                into = sa.table(table, *map(sa.column, columns)).insert()
                connection.execute(into.values(dict(zip(columns, given, strict=True))))

    def rows(self, table, *columns):
        """In order, as the driver gives them."""
        with self.engine.connect() as connection:
            query = sa.select(sa.table(table, *map(sa.column, columns or self.columns(table))))
            found = list(map(tuple, connection.execute(query)))
        return sorted(found, key=lambda row: [(value is not None, value) for value in row])

    def columns(self, table):
        return [column["name"] for column in sa.inspect(self.engine).get_columns(table)]

    def tables(self):
        """All but the bookkeeping, so that a staging table would show."""
        own = {"_headrace_tables", "_headrace_rejects"}
        return sorted(set(sa.inspect(self.engine).get_table_names()) - own)

    def _bound(self, value):
        if self.kind == "mssql" and isinstance(value, bytes):
            return bytearray(value)
        as_text = self.kind in ("sqlite", "mssql") and not isinstance(value, int | float | bytes)
        return str(value) if as_text and value is not None else value


def firebird(file, collation):
    """Embedded: the client library runs the engine in this process."""
    try:
        from firebird.driver import DatabaseError, create_database, load_api

        load_api()
    except Exception as error:
        raise NotInstalled(f"Firebird is not installed: {error}") from None
    try:
        with create_database(str(file), user="sysdba", charset="UTF8") as connection:
            connection.execute_immediate("ALTER DATABASE SET DEFAULT CHARACTER SET UTF8")
            connection.execute_immediate(
                f"ALTER CHARACTER SET UTF8 SET DEFAULT COLLATION {collation}"
            )
            connection.execute_immediate("ALTER DATABASE SET LINGER TO 5")
            connection.commit()
    except DatabaseError as error:
        raise NotInstalled(f"Firebird's engine is not installed: {error}") from None
    return f"firebird://sysdba@/{file.as_posix()}"


@contextmanager
def sql_server():
    server, name = SqlDatabase(MSSQL_URL), f"headrace_test_{uuid4().hex}"
    with server.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield server.url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(
                f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE"
            )
            connection.exec_driver_sql(f"DROP DATABASE {name}")
    server.close()


@pytest.fixture(scope="session")
def firebird_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Its own folder for locks is open to the members of one group only.
        patch.setenv("FIREBIRD_LOCK", str(tmp_path_factory.mktemp("firebird-locks")))
        yield tmp_path_factory.mktemp("firebird")


@pytest.fixture
def plain(request, tmp_path):
    """Makes an empty database on an engine."""
    with ExitStack() as stack:

        def make(kind, name="database", collation="UTF8"):
            if kind == "sqlite":
                url = f"sqlite:///{(tmp_path / name).as_posix()}"
                (tmp_path / name).touch()
            elif kind == "firebird":
                file = request.getfixturevalue("firebird_files") / uuid4().hex
                url = firebird(file, collation)
            elif kind == "mssql":
                url = stack.enter_context(sql_server())
            else:
                url = stack.enter_context(request.getfixturevalue(kind).database())
            database = Plain(kind, url, name)
            stack.callback(database.close)
            return database

        yield make


@pytest.fixture
def job_of():
    return Job


@pytest.fixture
def between(plain):
    return lambda source, target: Job(plain(source, "shop"), plain(target, "erp"))


@pytest.fixture(params=ROUTES, ids="-".join)
def job(request, between):
    return between(*request.param)


@pytest.fixture(params=ROUTES + CROSSINGS, ids="-".join)
def crossing(request, between):
    """A job on more routes than `job`, for what depends on both ends at once."""
    return between(*request.param)


@pytest.fixture(
    params=[(one, to) for one in ("sqlite", "postgresql") for to in OTHERS], ids="-".join
)
def to_other(request, between):
    """A job into each database whose rows are read back."""
    return between(*request.param)
