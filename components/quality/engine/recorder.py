"""Writes a task's batches to the journal, and creates the tables that this takes."""

import secrets
from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeVar

from sqlalchemy.exc import DBAPIError

from ...databases.portable import Name
from ...databases.portable.repairs import Query
from ..journal.changes import ENTRY, BatchRecord, Change, ChangeKind, undo_table
from ..journal.records import JournalTable
from ..tables import UserTable
from ..workspace import Workspace
from .guards import require_undoable

T = TypeVar("T")
ColumnNames = tuple[str, ...]


class _MissingTable(Exception):
    """Creating a table may commit, so it has to wait until the batch is rolled back."""


class Recorder:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._journal = workspace, JournalTable(workspace)
        self._has_journal = False
        self._undo_tables: dict[object, Name] = {}
        self._entries = count(secrets.randbits(40) << 22)

    def commit(self, work: Callable[[], T]) -> T:
        """Do one batch in a transaction of its own."""
        if not self._has_journal:
            self._create(self._journal.create)
            self._has_journal = True
        while True:
            try:
                return self._workspace.transact(work)
            except _MissingTable as missing:
                self._create(missing.args[0])

    def write(self, record: BatchRecord) -> None:
        if record:
            self._journal.add(record)

    def ensure(self, name: Name, shape: Query, index: Sequence[str]) -> UserTable:
        """Return a table that a batch needs. If it has to be created, the batch starts again."""
        find, create = self._workspace.find, self._workspace.dialect.create
        if table := find(name):
            return table
        raise _MissingTable(lambda: find(name) or create(name, shape, index))

    def begin(
        self,
        rehearsal: bool,
        action: ChangeKind,
        table: UserTable,
        key: ColumnNames,
        old: ColumnNames,
        new: ColumnNames,
    ) -> Change:
        """Return a change without rows. A rehearsal's undo table is temporary."""
        if (shape := (rehearsal, table.name, old, new)) not in self._undo_tables:
            self._undo_tables[shape] = self._open(rehearsal, table, old, new)
        store = self._undo_tables[shape]
        return Change(action, table.name, key, old, new, store, next(self._entries))

    def _open(self, rehearsal: bool, table: UserTable, old: ColumnNames, new: ColumnNames) -> Name:
        workspace = self._workspace
        if workspace.find(table.name):  # In a rehearsal, an archive may not be there yet.
            require_undoable(workspace, table.name)
        label, shape = undo_table(workspace.sql, table, old, new)
        if rehearsal:
            return workspace.temporary(shape)
        name = self.ensure(workspace.catalog.bookkeeping(label), shape, [ENTRY]).name
        workspace.session.storage.allow_changes(name)
        return name

    def _create(self, create: Callable[[], object]) -> None:
        """Create a table if it is missing, which another job may be doing just now."""
        try:
            self._workspace.transact(create)
        except DBAPIError:
            self._workspace.run.checkpoint()
            self._workspace.transact(create)
