"""An import between two databases, as the tests of every engine run it."""

import re
import tomllib
from dataclasses import replace

from headrace.components.readers.file import FileReader
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import RunContext, RunOptions
from headrace.framework.capabilities import Checkable, find_all


class Job:
    """An import between two databases. `reader` and `writer` hold their settings."""

    def __init__(self, source, target):
        self.source, self.target = source, target
        self.reader, self.writer, self.transforms, self.clock = {}, {}, [], None

    def controller(self):
        reader = SqlReader(self.source, **self.reader)
        return ImportController(reader, SqlWriter(self.target, **self.writer), self.transforms)

    def attempt(self, **options):
        run = RunContext("Import", options=RunOptions(**options), clock=self.clock)
        with run.resources:
            self.controller().request(run)
        return run

    def check(self):
        """Raise what `headrace check` would report."""
        run = RunContext("Import", options=RunOptions(dry_run=True), clock=self.clock)
        with run.resources:
            for component in find_all(self.controller(), Checkable):
                component.check(run)

    def run(self, **options):
        """The counts of a run that must pass, without the zeros and `read`."""
        run = self.attempt(**options)
        assert not run.failed, [part.error for part in run.failed]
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


class FileJob(Job):
    """An import of a file, whose path is the `source`, into the table t."""

    def controller(self):
        reader = FileReader(str(self.source), **{"table": "t"} | self.reader)
        return ImportController(reader, SqlWriter(self.target, **self.writer), self.transforms)

    def deliver(self, text):
        """Put today's file in place, with | for each line end."""
        day = self.clock.now().date() if self.clock else ""
        path = self.source.with_name(self.source.name.format(date=day))
        path.write_text(text.replace("|", "\n") + "\n", "utf-8")
        return self


class AfterFirstPage:
    """Calls a function in mid-read, the first so many times that a table is read."""

    def __init__(self, action, times=1):
        self.action, self.times = action, times

    def request(self, table):
        def source(pull):
            for number, page in enumerate(table.pages(pull)):
                yield page
                if number == 0 and self.times:
                    self.times -= 1
                    self.action()

        return replace(table, source=source)


def advised(error):
    """The setting that an error message spells out first, such as {"types": {"at": "instant"}}."""
    return tomllib.loads(re.search(r"\b[Ss]et (\w+ = (\{.*?\}|true))", error)[1])


class Mapping:
    """Passes each row through a function. Any function bars the bulk encodings."""

    def __init__(self, change=lambda row: row):
        self.change = change

    def request(self, table):
        return table.map(self.change)
