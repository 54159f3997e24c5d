"""The changes that a task can make. Each first locks its rows and copies them to the journal."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from ....framework import HeadraceError
from ....framework.quality import Findings
from ...databases.portable import Name, Reference
from ...databases.portable.repairs import Query, Sql, all_equal
from ..journal.changes import BatchRecord, Change
from ..tables import RowSet, UserTable, all_set
from ..workspace import RowsSkipped, Workspace
from .recorder import Recorder


@dataclass
class SavedRows:
    """The rows of one change, in the journal."""

    table: UserTable
    change: Change
    rows: RowSet
    match: tuple[list[Sql], Query] | None = None
    """Finds the originals: columns of the table, and a query for their values in these rows."""

    def __getitem__(self, column: str) -> Sql:
        old, new = self.change.split(self.rows)
        return (new | old)[self.table.column(column).name]

    def select(self, columns: Sequence[str]) -> Query:
        return self.rows.select(self[name] for name in columns)


def deleting_spreads(
    workspace: Workspace, table: UserTable, referrers: Iterable[Reference]
) -> bool:
    """Whether deleting rows may change others."""
    return any(r.cascades for r in referrers) or bool(_delete_triggers(workspace, table))


def _delete_triggers(workspace: Workspace, table: UserTable) -> list[str]:
    triggers = workspace.rules(table.name).triggers
    if triggers is None:
        return [f"any trigger on {table} (to rule that out, grant the login TRIGGER)"]
    return [f"the trigger {name}" for name, on_delete in triggers.items() if on_delete]


class RepairBatch:
    """One transaction's work. A rehearsal copies to temporary tables, and changes nothing."""

    def __init__(
        self, workspace: Workspace, recorder: Recorder, cascade: bool, rehearsal: bool
    ) -> None:
        self._workspace, self._dialect, self._sql = workspace, workspace.dialect, workspace.sql
        self._begin = partial(recorder.begin, rehearsal)
        self._has_consent = cascade or workspace.run.options.allow_deletes
        self._triggers: set[str] = set()
        self.rehearsal = rehearsal
        self.record, self.findings = BatchRecord(), Findings()
        self.cascaded = Counter[Name]()
        """The rows that change only because they refer to deleted ones."""
        self.repointed = 0

    def delete(
        self, table: UserTable, where: Sql, referrers: Sequence[Reference] | None = None
    ) -> SavedRows:
        """Delete rows, and do in the open what the database would do to their children."""
        workspace = self._workspace
        referrers = workspace.referrers(table) if referrers is None else referrers
        change = self._begin("deleted", table, table.key, tuple(table.columns), ())
        plain = not workspace.rules(table.name).may_dangle and not self.rehearsal
        if plain and not deleting_spreads(workspace, table, referrers):
            moved = self._dialect.move(table.clause, where, change.clause, change.tag)
            if moved is not None:
                return self._record(SavedRows(table, change, change.rows(moved)))

        first = self._save(table, change, where)
        doomed = self._cascade(first, referrers) if first.rows.size else []
        for saved in doomed:
            self._triggers.update(_delete_triggers(workspace, saved.table))
        if not self.rehearsal:
            self.require_consent()
        cascades = any(reference.on_delete == "CASCADE" for reference in referrers)
        for saved in reversed(doomed):
            if saved.match and not self.rehearsal:
                deleted = self._dialect.delete_among(saved.table.clause, *saved.match)
                if cascades:  # The database may take some of those rows before we do.
                    deleted = max(deleted, saved.rows.size)
                if saved.table.key:
                    _confirm(saved, deleted)
            self._record(saved)
        return first

    def update(
        self, table: UserTable, where: Sql, values: Mapping[str, Sql], tie: Reference | None = None
    ) -> int:
        """Set columns. Other tables may stand in `where`, if they add no further rows."""
        table.key_columns()
        given = dict(zip(table.names(values), values.values(), strict=True))
        automatic = self._workspace.rules(table.name).stamps
        stamps = {name: now for name, now in automatic.items() if name not in given}
        new = (*given, *stamps)
        change = self._begin(
            "updated", table, table.key, tuple(dict.fromkeys(table.key + new)), new
        )
        change.ties, change.stamps = [tie] if tie else [], tuple(stamps)
        saved = self._save(table, change, where, *given.values(), *stamps.values())
        if saved.rows.size and not self.rehearsal:
            _, after = change.split(saved.rows)
            _confirm(saved, self._dialect.update(table.clause, after, self._joined(saved)))
        return self._record(saved).rows.size

    def insert(
        self,
        table: UserTable,
        columns: Sequence[str],
        query: Query,
        key: Sequence[str],
        copy_of: Reference | None = None,
    ) -> int:
        """Insert rows, which `key` tells apart: new ones, or copies of rows that were deleted."""
        given = table.names(columns)
        # What the database fills in is read back, so that undo notices any later edit. Not so for
        # aggregates: a trigger may stamp them in each batch, and would keep their details away.
        watched = not (copy_of or self.record.whole)
        rest = tuple(name for name in table.columns if watched and name not in given)
        change = self._begin("inserted", table, table.names(key), (), given + rest)
        change.ties = [copy_of] if copy_of else []
        tagged = query.with_only_columns(change.tag, *query.selected_columns)
        count = self._dialect.insert(
            change.clause, change.clause.c.keys()[: len(given) + 1], tagged
        )
        saved = SavedRows(table, change, change.rows(count))
        if count and not self.rehearsal:
            write = self._dialect.restore if copy_of else self._dialect.insert
            _confirm(saved, min(count, write(table.clause, given, saved.select(given))))
            if rest:
                update = sa.update(change.clause).where(self._joined(saved))
                self._workspace.connection.execute(
                    update.values({saved[n]: table[n] for n in rest})
                )
        self._record(saved)
        if count:  # Undo goes backwards, and removes a copy only once the original is back.
            self.record.steps.insert(0, self.record.steps.pop())
        return count

    def leave(self, table: UserTable, where: Sql, reason: str, show: Sequence[str] = ()) -> None:
        """Report rows that stay at fault."""
        rows = sa.select(*table.key_columns()).where(where)
        if count := self._workspace.count(rows):
            self.findings.left += count
            key, shown = table.named(table.key), table.named(show)
            self._workspace.sample(self.findings, "left", rows, key, shown, reason=reason)

    def without_referred(self, table: UserTable, where: Sql, referrers: Iterable[Reference]) -> Sql:
        """Report the rows that others refer to, and return the condition without them."""
        for reference in referrers:
            referred = self._workspace.is_referred_to(table, reference)
            self.leave(table, where & referred, f"{reference.child} still refers to it")
            where &= ~referred
        return where

    def require_consent(self) -> None:
        if (effects := self.effects()) and not self._has_consent:
            raise HeadraceError(
                f"Refused: deleting {effects}. "
                "Set cascade = true, or run once with --allow-deletes."
            )

    def effects(self) -> str:
        """Say what deleting does besides."""
        effects = []
        if reached := [f"{count:,} in {table}" for table, count in (+self.cascaded).items()]:
            effects.append(f"cascades to {', '.join(reached)}")
        if fired := sorted(self._triggers):
            effects.append(f"fires {', '.join(fired)}, whose changes cannot be undone")
        return " and ".join(effects)

    def _save(self, table: UserTable, change: Change, where: Sql, *new: Sql) -> SavedRows:
        rows = sa.select(change.tag, *table.pick(change.old), *new).where(where)
        if not self.rehearsal:
            rows = self._dialect.locking(rows, table.clause)
        count = self._dialect.insert(change.clause, change.clause.c.keys(), rows)
        saved = SavedRows(table, change, change.rows(count))
        if table.key:
            saved.match = table.key_columns(), saved.select(table.key)
        if count and self._workspace.rules(table.name).may_dangle and not self.rehearsal:
            for reference in self._workspace.parents(table):
                if set(table.names(reference.columns)) <= set(change.old):
                    self._mark_dangling(saved, reference)
        return saved

    def _mark_dangling(self, saved: SavedRows, reference: Reference) -> None:
        """Note the rows that lack their parent, because the key was not always enforced."""
        change, parent = saved.change, self._workspace.table(reference.parent)
        values = [saved[name] for name in reference.columns]
        orphaned = all_set(values) & ~parent.has(
            all_equal(parent.pick(reference.parent_columns), values)
        )
        marked = self._begin(change.action, saved.table, change.key, change.old, change.new)
        dangling = saved.rows.select([marked.tag, *saved.rows.columns]).where(orphaned)
        if self._dialect.insert(change.clause, change.clause.c.keys(), dangling):
            change.broken.append((reference, marked.entry))

    def _cascade(self, first: SavedRows, referrers: Sequence[Reference]) -> list[SavedRows]:
        """Return all that goes with some rows, parents first, and set NULL where keys say so."""
        doomed, nulled = [first], list[tuple[SavedRows, Reference]]()
        for parent in doomed:  # Grows as it goes.
            for key in referrers if parent is first else self._workspace.referrers(parent.table):
                if key.on_delete == "CASCADE":
                    child, where, match = self._children(parent, key, doomed)
                    change = self._begin("deleted", child, child.key, tuple(child.columns), ())
                    if (saved := self._save(child, change, where)).rows.size:
                        saved.match = saved.match or match
                        self.cascaded[child.name] += saved.rows.size
                        doomed.append(saved)
                elif key.cascades:
                    nulled.append((parent, key))
        for parent, key in nulled:
            self._set_null(parent, key, doomed)
        return doomed

    def _set_null(self, parent: SavedRows, key: Reference, doomed: Sequence[SavedRows]) -> None:
        child, where, _ = self._children(parent, key, doomed)
        if key.on_delete == "SET NULL" and child.key:
            columns = self._workspace.rules(child.name).nulled.get(key.columns, key.columns)
            self.cascaded[child.name] += self.update(
                child, where, dict.fromkeys(columns, sa.null())
            )
        elif self._workspace.count(child.rows(where), limit=1):
            raise HeadraceError(
                f"Refused: deleting from {parent.table} would change {child} in a way that cannot "
                "be undone, as it has no primary key or is ON DELETE SET DEFAULT. Repair it first."
            )

    def _children(
        self, parent: SavedRows, key: Reference, doomed: Sequence[SavedRows]
    ) -> tuple[UserTable, Sql, tuple[list[Sql], Query]]:
        """Return their table, a condition for those not `doomed` yet, and a match for them all."""
        child, names = self._workspace.table(key.child), parent.table.names(key.parent_columns)
        values = (self._sql.collated(parent[name], key.parent, name) for name in names)
        match = child.pick(key.columns), self._reopened(parent.rows.select(values))
        where = self._sql.among(*match)
        taken = [saved for saved in doomed if saved.table.name == child.name]
        if taken and child.key:  # One condition for them all, however deep a tree is.
            keys = taken[0].change.old_values(child.key, *(saved.change.entry for saved in taken))
            others = [(child.key_columns(), self._reopened(keys))]
        else:
            others = [saved.match for saved in taken if saved.match]
        return child, sa.and_(where, *(self._sql.absent(*other) for other in others)), match

    def _reopened(self, saved: Query) -> Query:
        return self._workspace.reopened(saved) if self.rehearsal else saved

    def _joined(self, saved: SavedRows) -> Sql:
        """Join saved rows to their table."""
        keys = (self._workspace.equals(saved.table, n, saved[n]) for n in saved.change.key)
        return sa.and_(saved.rows.where, *keys)

    def _record(self, saved: SavedRows) -> SavedRows:
        if saved.rows.size:
            change, where = saved.change, f"in {saved.table}"
            self.record.steps.append(change)
            self.findings.count(change.action, saved.rows.size)
            shown = change.shown(saved.rows)
            self._workspace.sample(self.findings, change.action, saved.rows.select(), *shown, where)
        return saved


def _confirm(saved: SavedRows, changed: int) -> None:
    if changed < saved.rows.size:
        raise RowsSkipped(f"A trigger or rule kept rows of {saved.table} from being changed.")
    if changed > saved.rows.size:
        raise saved.table.ambiguous_key()
