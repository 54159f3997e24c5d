"""An import in a process of its own, which takes a small table for a large one."""

from contextlib import ExitStack
from types import SimpleNamespace

import sqlalchemy as sa
from forks import CONTEXT
from importing import Job
from loguru import logger

from headrace.components.databases import SqlDatabase
from headrace.components.writers.sql.changes import finding, narrowing
from headrace.components.writers.sql.loading import catch_up, first_load
from headrace.framework import HeadraceError, RunContext


class Importer(ExitStack):
    """One process does run after run, as a service would, until it is killed.

    SQLite has no link to tap, so the process waits for `tap` before each statement there.
    """

    def __init__(self, source, target, reader, writer, tap):
        super().__init__()
        self._job, self._tap, self._process = (source, target, reader, writer), tap, None
        self._is_killed = True
        self.callback(self.kill)

    def run(self, **writer):
        """How the table t has fared, or None if the process was killed."""
        if self._is_killed:
            self._is_killed = False
            self._pipe, other = CONTEXT.Pipe()
            self._process = CONTEXT.Process(target=_serve, args=(other, *self._job), daemon=True)
            self._process.start()
            other.close()
        try:
            self._pipe.send(writer)
            while isinstance(message := self._pipe.recv(), tuple):
                self._tap(*message)
                self._pipe.send(None)
        except (EOFError, ConnectionError):
            assert self._is_killed, "The import has ended by itself."
            return None
        return message

    def kill(self):
        if not self._is_killed:
            self._is_killed = True
            self._process.kill()


def _serve(pipe, source, target, reader, writer):
    finding.SMALL = narrowing.LARGE = catch_up.SMALL = 0
    narrowing._PAGE, first_load.CHUNK_BYTES = 45, 1
    RunContext.sleep = lambda run, _: run.checkpoint()
    logger.remove()
    job = Job(SqlDatabase(source, "shop"), SqlDatabase(target, "erp"))
    job.reader = reader
    if target.startswith("sqlite"):
        _trace(job.target.engine, pipe)
    while True:
        job.writer = writer | pipe.recv()
        try:
            part = job.attempt(allow_deletes=True).parts["t"]
            error, reading, notes, read = part.error, part.reading, part.notes, part.counts.read
        except HeadraceError as failure:
            error, reading, notes, read = str(failure), None, [], 0
        pipe.send(SimpleNamespace(error=error, reading=reading or "", notes=notes, read=read))


def _trace(engine, pipe):
    def tap(statement, answered=False):
        pipe.send((statement.encode(), answered))
        pipe.recv()

    def commit(connection, real=engine.dialect.do_commit):
        real(connection)
        tap("COMMIT", answered=True)

    sa.event.listen(engine, "connect", lambda driver, _: driver.set_trace_callback(tap))
    engine.dialect.do_commit = commit
