"""Our own components pass the suites that we ship."""

import json
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from servers import free_port

from headrace.components.databases import SqlDatabase
from headrace.components.notifiers.apprise import AppriseNotifier
from headrace.components.quality import (
    Check,
    Directories,
    Duplicates,
    Fill,
    Mappings,
    Orphans,
    Purge,
    Rollup,
)
from headrace.components.readers.file import FileReader
from headrace.components.readers.http import HttpReader
from headrace.components.readers.sql import SqlReader
from headrace.components.retry.store import StoreRetry
from headrace.components.retry.xml import XmlRetry
from headrace.components.store import SqlJobStore
from headrace.components.writers.file import FileWriter
from headrace.components.writers.sql import SqlWriter
from headrace.framework import Delivery, RunContext, Table
from headrace.framework.testing import MemoryReader, MemoryRetry, contracts

RECORDS = [{"id": 1, "name": "Kim", "city": "Köln"}, {"id": 2, "name": "Lee", "city": None}]
FORMATS = ["csv", "jsonl", "parquet", "xlsx"]


def write(writer):
    run = RunContext()
    with run.resources:
        writer.request(Delivery([Table.of("people", RECORDS, ["id"])], run))


def read(reader):
    run = RunContext()
    with run.resources:
        return [record for table in reader.request(run) for record in table.records()]


@pytest.fixture
def records():
    return RECORDS


@pytest.fixture
def service():
    """Answers the records to a GET, and keeps what is posted."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(RECORDS).encode())

        def do_POST(self):
            server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted = []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class TestMemoryReader(contracts.ReaderContract):
    @pytest.fixture
    def reader(self):
        return MemoryReader(people=RECORDS)


class TestSqlReader(contracts.ReaderContract):
    @pytest.fixture
    def reader(self, database):
        write(SqlWriter(database))
        return SqlReader(database)


class TestFileReader(contracts.ReaderContract):
    @pytest.fixture(params=FORMATS)
    def reader(self, request, tmp_path):
        write(FileWriter(path := str(tmp_path / f"people.{request.param}")))
        return FileReader(path)


class TestHttpReader(contracts.ReaderContract):
    @pytest.fixture
    def reader(self, service):
        return HttpReader(f"http://127.0.0.1:{service.server_port}/people")


class TestMemoryWriter(contracts.WriterContract):
    @pytest.fixture
    def writer(self, memory_writer):
        return memory_writer

    @pytest.fixture
    def written(self, writer):
        return lambda: writer.tables.get("people", [])


class TestSqlWriter(contracts.WriterContract):
    @pytest.fixture
    def writer(self, database):
        return SqlWriter(database)

    @pytest.fixture
    def written(self, database):
        return lambda: read(SqlReader(database))


class TestFileWriter(contracts.WriterContract):
    @pytest.fixture(params=FORMATS)
    def path(self, request, tmp_path):
        return tmp_path / f"people.{request.param}"

    @pytest.fixture
    def writer(self, path):
        return FileWriter(str(path))

    @pytest.fixture
    def written(self, path):
        return lambda: read(FileReader(str(path))) if path.exists() else []


class TestXmlRetry(contracts.RetryContract):
    @pytest.fixture
    def new_retry(self, tmp_path):
        return lambda: XmlRetry(tmp_path / "status.xml")


class TestMemoryRetry(contracts.RetryContract):
    @pytest.fixture
    def new_retry(self):
        retry = MemoryRetry()
        return lambda: retry


class TestStoreRetry(contracts.RetryContract):
    @pytest.fixture
    def new_retry(self, clock):
        store = SqlJobStore(SqlDatabase("sqlite://"), clock)
        yield lambda: StoreRetry(store, "Prices")
        store.close()


class TestApprise(contracts.NotifierContract):
    @pytest.fixture
    def notifier(self, service):
        return AppriseNotifier(f"json://127.0.0.1:{service.server_port}")

    @pytest.fixture
    def received(self, service):
        return lambda: [message["message"] for message in service.posted]

    @pytest.fixture
    def unreachable(self):
        return AppriseNotifier(f"json://127.0.0.1:{free_port()}")


OLD = {"column": "day", "older_than": timedelta(days=365)}
TASKS = {
    "purge": lambda _: Purge(table="notes", **OLD),
    "orphans": lambda _: Orphans(
        table="notes", columns=("person",), parent="people", action="delete"
    ),
    "fill": lambda _: Fill(table="notes", column="title", value="none"),
    "duplicates": lambda _: Duplicates(table="people", columns=("name",)),
    "mappings": lambda _: Mappings(table="authors", query="SELECT id AS person FROM people"),
    "rollup": lambda _: Rollup(
        table="notes", into="totals", group_by=("person",), aggregates={"n": "count(*)"}, **OLD
    ),
    "directories": lambda root: Directories(
        table="people", column="name", root=root, action="create"
    ),
    "check": lambda _: Check(table="notes", not_null=("title",)),
}


class TestQualityTasks(contracts.QualityTaskContract):
    @pytest.fixture
    def root(self, tmp_path):
        (tmp_path / "root").mkdir()
        return tmp_path / "root"

    @pytest.fixture(params=TASKS)
    def task(self, request, root):
        return TASKS[request.param](root)

    @pytest.fixture
    def erp(self, new_database):
        erp = new_database("sqlite")
        erp.run(
            "CREATE TABLE people (id int PRIMARY KEY, name text)",
            "CREATE TABLE authors (person int PRIMARY KEY)",
            "CREATE TABLE totals (person int, day date, n int, PRIMARY KEY (person, day))",
            "CREATE TABLE notes (id int PRIMARY KEY, person int, day date, title text)",
            "INSERT INTO people VALUES (1, 'Kim'), (2, 'Lee'), (3, 'Lee')",
            "INSERT INTO notes VALUES (1, 1, '2001-01-01', 'a'), (2, 9, '2999-01-01', 'b'),"
            " (3, 1, '2999-01-01', NULL)",
        )
        return erp

    @pytest.fixture
    def connection(self, erp):
        with erp.engine.connect() as connection:
            yield connection

    @pytest.fixture
    def snapshot(self, erp, root):
        tables = "people", "authors", "totals", "notes"
        return lambda: [sorted(root.iterdir()), *(erp.run(f"SELECT * FROM {t}") for t in tables)]
