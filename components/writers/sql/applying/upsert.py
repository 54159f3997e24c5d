"""Applies staged rows to a table with a key: the guards, the order of statements, the counts."""

import sqlalchemy as sa

from ....values import Unfit
from ..loading.loader import ROW_NUMBER, Loaded
from ..loading.rejects import Rejects
from ..lookups.parents import Parents
from ..options import Mode, SyncContext
from ..planning.ids import SharedIds
from ..planning.plan import TablePlan
from ..planning.repaired import warn_of_undone_repairs
from ..target import TargetDatabase
from ..turn import Together
from .diff import Resolved, TableDiff
from .editing import StagedRows
from .execution import Changes
from .removal import Removal

_MANY, _SAMPLE = 10_000, 25_000


class Upsert:
    """`review` comes first; then `preview` or `write`."""

    def __init__(
        self, context: SyncContext, plan: TablePlan, loaded: Loaded, target: TargetDatabase
    ) -> None:
        self._context, self._plan, self._loaded = context, plan, loaded
        self._session, self._counts, self._target = context.session, context.part.counts, target
        self._turn = target.turns[plan.name]
        self._is_idle = not (loaded.count or loaded.has_every_key)

    def review(self) -> None:
        """Refuse what must not be applied, and count what would be removed."""
        plan, loaded, storage = self._plan, self._loaded, self._session.storage
        if self._is_idle:
            return
        diff = TableDiff(self._context, plan, loaded, pending=True)
        keys_are_apart = isinstance(loaded, Resolved) and loaded.keys != loaded.table
        if loaded.has_every_key and not keys_are_apart:
            storage.index(loaded.table, plan.key_names, 1)
        if loaded.numbered:
            storage.index(loaded.table, [ROW_NUMBER.name], 2)
        storage.analyze(loaded.table, plan.key_names)
        if not loaded.unique and not loaded.numbered and diff.has_null_key():
            raise Unfit("A key is NULL.")
        if loaded.count and not (loaded.unique and plan.key_is_exact):
            diff.refuse_duplicates()
        for mapping in plan.immutable:
            diff.refuse_change(mapping)
        if loaded.has_every_key:
            self._counts.deleted, had = diff.count_missing()
            self._context.refuse_loss(plan.name, self._counts.deleted, had)

    def preview(self) -> None:
        """Count and sample the changes, and make none."""
        context, reading = self._context, self._turn.reading
        rows = StagedRows(context, self._plan, self._loaded, pending=True)
        if reading:
            SharedIds(context, reading.plan).before_writing(self._loaded, rows, reading.rejects)
        self._counts.inserted, self._counts.updated = rows.count_changes()
        if self._counts.updated:
            warn_of_undone_repairs(context, self._plan, rows)
        if self._counts.deleted and context.options.mode is not Mode.VERIFY:
            Removal(context, self._plan, rows, self._target).permitted()
        context.part.samples += rows.samples(missing=self._counts.deleted > 0)

    def write(self, rejects: Rejects) -> None:
        """What must wait for other tables is recorded in the table's `Turn`."""
        if self._is_idle:
            return
        context, plan, loaded, counts = self._context, self._plan, self._loaded, self._counts
        storage, turn, held_back, updated = self._session.storage, self._turn, 0, 0
        rows = StagedRows(context, plan, loaded, pending=False)
        may_have_deferred = storage.held and turn.second
        if (loaded.numbered or storage.held) and not may_have_deferred:
            storage.check_at_once(plan.name)
        if loaded.count:
            if turn.reading:
                SharedIds(context, turn.reading.plan).before_writing(loaded, rows, rejects)
            if updated := self._update_uncounted(rows):
                counts.inserted = rows.count_new() if updated < loaded.count else 0
            else:
                counts.inserted, counts.updated = rows.count_changes()
        if counts.inserted or counts.updated:
            parents, rejected = Parents(context, plan, rows, self._target), rejects.count
            held_back = parents.sort_out(rejects, loaded.numbered)
            if held_back or rejects.count > rejected:
                counts.inserted, counts.updated = rows.count_changes()
            if counts.updated:
                warn_of_undone_repairs(context, plan, rows)
            parents.open_circles()

        removal = Removal(context, plan, rows, self._target)
        changes = Changes(context, plan, loaded, rows, self._target, rejects)
        # Removing first frees unique values. But in a tree a row may leave a parent that is gone.
        removes_last = changes.in_tree and not plan.mark
        if not removes_last:
            removal.run()
        changes.write(missing=removal.pending)
        if removes_last:
            removal.run()

        if changes.parked_missing and removal.pending and storage.can_hold:
            self._keep_placeholders_unseen()
        if counts.inserted:
            storage.advance_ids(plan.name, plan.names)
        if loaded.numbered and not plan.key_is_exact:
            rows.refuse_duplicates()  # Inserted piecemeal, a row can pass for a later one's own.
        counts.read -= held_back
        counts.updated += updated

    def _update_uncounted(self, rows: StagedRows) -> int:
        """Counting many rows takes a quarter as long as updating them, and a bare table needs none.

        Return how many were updated. It does nothing unless one of the first rows differs.
        """
        context, plan, loaded = self._context, self._plan, self._loaded
        if loaded.count < _MANY or loaded.numbered or plan.given or not plan.key_is_exact:
            return 0
        if not (plan.exists and self._session.catalog.is_bare(plan.name)):
            return 0
        # More than a few, since a source tends to give the rows that nobody has touched first.
        size = min(loaded.count // 5, _SAMPLE)
        first = sa.select(loaded.table.clause(*plan.names)).limit(size).subquery()
        if not TableDiff(context, plan, loaded, pending=False, rows=first).count_changes()[1]:
            return 0
        warn_of_undone_repairs(context, plan, rows)
        return rows.update()

    def _keep_placeholders_unseen(self) -> None:
        if not (self._session.storage.held or self._turn.together):
            self._turn.together = True
            raise Together
