import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from sqlalchemy import event

from headrace.components.databases import SqlDatabase
from headrace.components.databases.portable import Name
from headrace.components.quality.engine.repair import Repair
from headrace.controllers.data_quality import DataQualityController
from headrace.framework import Clock, RunContext, RunOptions
from headrace.framework.runs import Undo


class StoppedClock(Clock):
    def __init__(self):
        super().__init__(UTC)
        self.time = datetime(2027, 1, 10, 12, tzinfo=UTC)

    def now(self):
        return self.time.astimezone(self.zone)


def as_strict_as_mysql(connection, cursor, statement, *_):
    """MySQL refuses a statement that names a temporary table twice, which MariaDB lets pass."""
    named = Counter(re.findall(r"\b_headrace_[0-9a-f]{8}_\d+\b(?!`?\.)", statement))
    assert max(named.values(), default=0) <= 1, statement


class Erp:
    """A database, and runs of a data-quality job on it."""

    def __init__(self, database):
        self.database, self.kind, self.sql = database, database.kind, database.run
        self.time = "TIMESTAMP" if self.kind == "postgresql" else "DATETIME"
        self.serial = {
            "sqlite": "INTEGER PRIMARY KEY",
            "postgresql": "INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            "mariadb": "INT AUTO_INCREMENT PRIMARY KEY",
        }[self.kind]
        self.clock, self._ids = StoppedClock(), count(1)
        if self.kind == "mariadb":
            event.listen(database.engine, "before_cursor_execute", as_strict_as_mysql)

    def log_in(self, user):
        """From now on, jobs run as this user."""
        self.database.close()
        self.database = SqlDatabase(self.database.url.set(username=user).render_as_string())

    def table(self, definition, *rows):
        self.sql(f"CREATE TABLE {definition}")
        if rows:
            self.sql(f"INSERT INTO {definition.split(' (')[0]} VALUES {', '.join(rows)}")

    def rows(self, table, columns="*"):
        return sorted(self.sql(f"SELECT {columns} FROM {table}"), key=repr)

    def ids(self, table):
        return sorted(id for (id,) in self.sql(f"SELECT id FROM {table}"))

    def tables(self):
        """The user's, and ours."""
        with self.database.session(RunContext()) as session:
            names = [Name(None, table) for table in session.catalog.tables(None)]
            if self.kind == "postgresql":
                names += [Name("headrace", t) for t in session.catalog.tables("headrace")]
        ours = [str(name) for name in names if "headrace" in str(name)]
        return [str(name) for name in names if str(name) not in ours], ours

    def snapshot(self):
        return {table: repr(self.rows(f'"{table}"')) for table in self.tables()[0]}

    def context(self, holds_lease=lambda: True, **options):
        options, id = RunOptions(**options), next(self._ids)
        self.last = RunContext("Q", id, options=options, clock=self.clock, holds_lease=holds_lease)
        return self.last

    def controller(self, *tasks, lock_timeout=timedelta(seconds=20), **settings):
        named = {f"task {n}": task for n, task in enumerate(tasks, start=1)}
        return DataQualityController(self.database, named, lock_timeout=lock_timeout, **settings)

    def attempt(self, task, **options):
        """Run one task, and return its part."""
        run = self.context(**options)
        self.controller(task).request(run)
        return run.parts["task 1"]

    def repair(self, task, **options):
        part = self.attempt(task, **options)
        assert part.error is None
        return part

    def refused(self, task, **options):
        """The error of a task that must fail without a change."""
        before = self.snapshot()
        part = self.attempt(task, **options)
        assert part.status == "Failed"
        assert self.snapshot() == before
        return part.error

    def undo(self, id=None, **more):
        run = self.context(undo=Undo(run=id or self.last.id, **more))
        self.controller().request(run)
        assert [part.error for part in run.failed] == []
        return run.parts["task 1"]

    def round_trip(self, task, **options):
        """Shows that a dry run foretells a repair, which is complete, and which undo reverses.

        Returns the repair's part, with the database repaired once more.
        """
        before = self.snapshot()
        assert isinstance(self.controller(task).check(self.context()), list)
        preview = self.repair(task, dry_run=True, **options)
        assert self.snapshot() == before
        part, id = self.repair(task, **options), self.last.id
        assert (preview.found, preview.counts.changed) == (part.found, part.counts.changed)
        assert self.repair(task, **options).counts.changed == 0
        assert self.undo(id).counts.rejected == 0
        assert self.snapshot() == before
        return self.repair(task, **options)


@pytest.fixture
def erp(database):
    return Erp(database)


@pytest.fixture
def erp_on(new_database):
    return lambda kind: Erp(new_database(kind))


@pytest.fixture
def after_batch(monkeypatch):
    """Calls an action with the number of each batch that has just been committed."""

    def install(action):
        numbers, commit = count(1), Repair._commit

        def observed(*arguments, **settings):
            commit(*arguments, **settings)
            action(next(numbers))

        monkeypatch.setattr(Repair, "_commit", observed)

    return install
