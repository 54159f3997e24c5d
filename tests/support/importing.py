"""An import between two databases, as the tests of every engine run it."""

from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import RunContext, RunOptions


class Job:
    """An import between two databases. `reader` and `writer` hold their settings."""

    def __init__(self, source, target):
        self.source, self.target = source, target
        self.reader, self.writer, self.transforms, self.clock = {}, {}, [], None

    def attempt(self, **options):
        run = RunContext("Import", options=RunOptions(**options), clock=self.clock)
        reader = SqlReader(self.source, **self.reader)
        writer = SqlWriter(self.target, **self.writer)
        with run.resources:
            ImportController(reader, writer, self.transforms).request(run)
        return run

    def run(self, **options):
        """The counts of a run that must pass, without the zeros and `read`."""
        run = self.attempt(**options)
        assert not [part.error for part in run.failed]
        return {name: count for name, count in run.counts if count and name != "read"}

    def error(self, **options):
        """The error of a run in which one table must fail."""
        (part,) = self.attempt(**options).failed
        return part.error

    def verify(self):
        return self.run(dry_run=True, verify=True, full=True)

    def rejects(self):
        return SqlWriter(self.target, **self.writer).rejects(RunContext("Import", clock=self.clock))

    def tables(self):
        """The target's tables, but for the bookkeeping."""
        with self.target.session(RunContext()) as session:
            own = ("_headrace_tables", "_headrace_rejects")
            return [name for name in session.catalog.tables(None) if name not in own]


class Mapping:
    """Passes each row through a function. Any function bars the bulk encodings."""

    def __init__(self, change=lambda row: row):
        self.change = change

    def request(self, table):
        return table.map(self.change)
