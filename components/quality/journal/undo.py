"""Undoes one batch."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from ....framework import HeadraceError
from ....framework.quality import Findings
from ...databases.portable import Reference
from ...databases.portable.repairs import Sql, all_equal
from ..tables import RowSet, UserTable, Worklist, all_set
from ..workspace import RowsSkipped, Workspace
from .changes import BatchRecord, Change, Values
from .records import JournalTable

_OPPOSITE = {"deleted": "inserted", "updated": "updated", "inserted": "deleted"}


class _NotWhole(Exception):
    """Rolls back a batch that must be undone whole, and cannot be."""


class BatchUndo:
    """Rows that cannot be restored are reported, and stay in the journal."""

    def __init__(self, workspace: Workspace, journal: JournalTable, record: BatchRecord) -> None:
        self._workspace, self._journal, self._record = workspace, journal, record
        self._dialect, self._sql = workspace.dialect, workspace.sql
        # Read now, as an unchecked transaction may hide foreign keys.
        self._parents = {c.table: workspace.parents(workspace.table(c.table)) for c in record.steps}
        self._done, self._left = Findings(), Findings()

    def run(self, id: int) -> None:
        workspace, changes = self._workspace, self._record.steps
        try:
            workspace.transact(
                partial(self._undo_all, id), [*{c.table for c in changes if c.broken}]
            )
        except _NotWhole:
            self._left.left += self._done.changed
            self._done = Findings()
        for note in self._done.notes:
            workspace.note(note)
        found = self._done.changed + self._left.left
        workspace.add(replace(self._done + self._left, found=found, notes=[]))

    def _undo_all(self, id: int) -> None:
        self._done, changes = Findings(), self._record.steps
        self._workspace.session.storage.check_at_once()
        while True:  # A row that was refused may only have lacked one that is back by now.
            self._left, before = Findings(), self._done.changed
            changes = [change for change in reversed(changes) if not self._undo(change)][::-1]
            if not changes or self._done.changed == before:
                break
        if changes and self._record.whole:
            raise _NotWhole
        folders = [path for path in reversed(self._record.folders) if not self._remove(path)]
        self._journal.rewrite(id, replace(self._record, steps=changes, folders=folders[::-1]))

    def _undo(self, change: Change) -> bool:
        """Return whether nothing of the change is left."""
        workspace, table = self._workspace, self._workspace.table(change.table)
        if gone := [name for name in change.old + change.new if name not in table.columns]:
            raise HeadraceError(
                f"{table} has no column {gone[0]} any more, and its values would be lost. "
                "Add it again, and repeat the undo."
            )
        work, before = workspace.collect(change.rows().select()), self._left.left
        self._journal.delete_rows(change, change.entry)
        if change.action == "inserted" and change.ties:  # An archive, which has no key.
            workspace.session.storage.allow_changes(table.name)
        if change.action != "deleted":
            workspace.lock(table, self._joined(change, table, work))
        for reason, obstacle in self._obstacles(change, table, work):
            self._leave(change, work, obstacle, reason)
        for row, reason in workspace.refused_rows(work, partial(self._apply, change, table)):
            self._leave(change, work, row.where, reason)
        if change.old and change.key and workspace.rules(table.name).triggers != {}:
            self._overrule_triggers(change, table, work)

        key, old, new = change.shown(work)
        action, left = _OPPOSITE[change.action], self._left.left - before
        workspace.sample(self._done, action, work.select(), key, new, old)
        self._done.count(action, work.size - left)
        self._dialect.drop_temporary(work.table)
        if change.broken and not left:
            self._journal.delete_rows(change, *(entry for _, entry in change.broken))
        return not left

    def _apply(self, change: Change, table: UserTable, rows: RowSet) -> None:
        old, new = change.split(rows)
        with self._workspace.session.savepoint():
            if change.action == "deleted":
                values = self._writable(table, old)
                done = self._dialect.restore(table.clause, [*values], rows.select(values.values()))
            elif change.action == "updated":
                values = {name: old[name] for name in new}
                for name, now in self._workspace.rules(table.name).stamps.items():
                    if name in change.stamps:  # One that tells of a later edit must not go back.
                        values[name] = sa.case((table[name] == new[name], old[name]), else_=now)
                joined = rows.where & self._joined(change, table, rows)
                done = self._dialect.update(table.clause, values, joined)
            else:
                intact = self._intact(change, table, rows)
                done = self._dialect.delete(table.clause, rows.where, intact)
            if done < rows.size and done < self._workspace.count(rows.select()):
                raise RowsSkipped

    def _overrule_triggers(self, change: Change, table: UserTable, work: Worklist) -> None:
        """A trigger may take a restored row for a new one, and stamp it with today's date, say."""
        workspace, (old, _) = self._workspace, change.split(work)
        joined = sa.and_(*(workspace.equals(table, name, old[name]) for name in change.key))
        restored = [n for n in self._writable(table, old) if n not in change.key + change.stamps]

        def altered() -> list[str]:
            rows = {n: table.rows(joined, self._differs(table, {n: old[n]})) for n in restored}
            return [name for name in restored if workspace.count(rows[name], limit=1)]

        def update(rows: RowSet) -> None:
            stamps = workspace.rules(table.name).stamps
            values = {name: old[name] for name in restored if name in wrong or name in stamps}
            with workspace.session.savepoint():
                where = sa.and_(rows.where, joined, self._differs(table, values))
                self._dialect.update(table.clause, values, where)

        if wrong := altered():
            next(workspace.refused_rows(work, update), None)  # One refusal stands for them all.
            for name in altered():
                self._done.notes.append(f"A trigger kept {table}.{name} from its old values.")

    def _obstacles(
        self, change: Change, table: UserTable, rows: RowSet
    ) -> Iterator[tuple[str, Sql]]:
        workspace, (old, new) = self._workspace, change.split(rows)
        if change.action != "deleted":
            yield "changed since", ~table.has(self._intact(change, table, rows))
        else:
            for names in sorted(workspace.unique_indexes(table) | {change.key}):
                if names and set(names) <= set(old):
                    taken = all_equal(table.pick(names), [old[name] for name in names])
                    yield f"another row has its ({', '.join(names)}) now", table.has(taken)

        parents = [*(self._parents[change.table] if old else ()), *change.ties]
        needed = [r for r in parents if set(table.names(r.columns)) <= set(old or new)]
        for _ in range(rows.size):  # They may be each other's parents, so leaving one leaves more.
            left = self._left.left
            for reference in needed:
                orphaned = self._orphaned(change, table, rows, reference)
                yield f"its row in {reference.parent} is not back", orphaned
            if self._left.left == left:
                break

        for reference in workspace.referrers(table) if change.action == "inserted" else ():
            referred = workspace.is_referred_to(table, reference)
            joined = self._joined(change, table, rows)
            yield f"{reference.child} refers to it now", table.has(joined, referred)

    def _orphaned(self, change: Change, table: UserTable, rows: RowSet, key: Reference) -> Sql:
        """Whether a row would lack its parent, and did not before the repair."""
        old, new = change.split(rows)
        parent, names = self._workspace.table(key.parent), table.names(key.columns)
        referred, values = parent.names(key.parent_columns), [(old or new)[n] for n in names]
        missing = [~parent.has(all_equal(parent.pick(referred), values))]
        for other in self._record.steps:  # If it is still in the journal, another row has its key.
            if (other.action, other.table) == ("deleted", parent.name):
                missing.append(self._sql.among(values, other.old_values(referred, other.entry)))
        orphaned = all_set(values) & sa.or_(*missing)
        if (change.action, change.table) == ("deleted", parent.name):
            coming = self._workspace.reopened(rows.select(old[name] for name in referred))
            orphaned &= self._sql.absent(values, coming)
        for broken, entry in change.broken:
            if broken == key:
                orphaned &= self._sql.absent(values, change.old_values(names, entry))
        return orphaned

    def _joined(self, change: Change, table: UserTable, rows: RowSet) -> Sql:
        """Join the table's rows to the change's."""
        old, new = change.split(rows)
        return sa.and_(*(self._workspace.equals(table, n, (old | new)[n]) for n in change.key))

    def _intact(self, change: Change, table: UserTable, rows: RowSet) -> Sql:
        _, new = change.split(rows)
        written = {name: value for name, value in new.items() if name not in change.stamps}
        return self._joined(change, table, rows) & sa.not_(self._differs(table, written))

    def _differs(self, table: UserTable, values: Values) -> Sql:
        storage, types = self._workspace.session.storage, {n: table.column(n).type for n in values}
        return storage.differs(
            [(table[n], storage.cast(values[n], t), t) for n, t in types.items()]
        )

    def _writable(self, table: UserTable, values: Values) -> Values:
        computed = self._workspace.computed(table.name)
        return {name: value for name, value in values.items() if name not in computed}

    def _leave(self, change: Change, work: Worklist, which: Sql, reason: str) -> None:
        """Move rows from the worklist back to the journal."""
        rows = sa.select(change.tag, *work.columns).where(which)
        if count := self._dialect.insert(change.clause, change.clause.c.keys(), rows):
            reason = f"{change.table}: {reason}"
            self._workspace.sample(self._left, "left", rows, *change.shown(work), reason)
            self._left.left += count
            self._workspace.connection.execute(sa.delete(work.clause).where(which))

    def _remove(self, folder: str) -> bool:
        """Return whether the folder is gone."""
        try:
            Path(folder).rmdir()
            self._done.deleted += 1
        except OSError as error:
            if os.path.isdir(folder):  # noqa: PTH112 - Path raises for a name too long.
                self._left.left += 1
                self._workspace.show(self._left, "left", error.strerror, key={"folder": folder})
                return False
        return True
