"""A scriptable service and shortcuts to read and write files."""

import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from threading import Thread
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from headrace.components.readers.file import FileReader
from headrace.components.writers.file import FileWriter
from headrace.containers import load
from headrace.framework import Delivery, HeadraceError, RunContext


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            target=self.path,
            path=address.path,
            query=dict(parse_qsl(address.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        self.server.requests.append(request)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(request) if callable(answer) else answer
        if answer is None:
            return
        status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Starts a service that gives these answers in turn, and then repeats the last.

    An answer is a body, (status, headers, body), None to drop the connection, or a function of
    the request that returns one of those.
    """
    with ExitStack() as stack:

        def start(*answers, tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.answers, server.requests = list(answers), []
            server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
            Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def new_run(clock):
    with ExitStack() as stack:

        def make(**arguments):
            run = RunContext(clock=clock, **arguments)
            stack.enter_context(run.resources)
            return run

        yield make


def rows(table):
    return [row for page in table.pages() for row in page.data]


def raise_failures(run):
    if run.failed:
        raise HeadraceError(run.failed[0].error)


@pytest.fixture
def read(new_run, tmp_path):
    """The table in a file, which is given by its path or its content."""
    numbers = count()

    def read(source, suffix=".csv", **settings):
        if isinstance(source, bytes) or (isinstance(source, str) and "://" not in source):
            content, source = source, tmp_path / f"given{next(numbers)}{suffix}"
            source.write_bytes(content if isinstance(content, bytes) else content.encode())
        tables = FileReader(source, **settings).request(run := new_run())
        raise_failures(run)
        list(tables[0].pages())  # Questions and notes come when the rows are pulled.
        read.notes = [note for part in run.parts.values() for note in part.notes]
        return tables[0]

    return read


@pytest.fixture
def write(new_run):
    """Writes tables, and returns the run."""

    def write(path, *tables, run=None, **settings):
        FileWriter(path, **settings).request(Delivery(tables, run := run or new_run()))
        raise_failures(run)
        return run

    return write


@pytest.fixture
def configure(tmp_path, clock):
    """Loads a config, with the manual clock."""
    with ExitStack() as stack:

        def configure(text):
            (tmp_path / "headrace.toml").write_text(text, encoding="utf-8")
            app = stack.enter_context(load(tmp_path / "headrace.toml"))
            app.container.clock.override(clock)
            return app

        yield configure
