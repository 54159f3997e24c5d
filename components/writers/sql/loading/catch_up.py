"""Brings the rows that an earlier try at a first load has left up to date with the source."""

from bisect import bisect_left
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace

import sqlalchemy as sa

from .....framework import Column, Kind, Part, Pull, Row
from .....framework.changes import Changes, Doubt
from ....databases import SqlDatabase
from ....databases.portable import Expression, Name
from ....databases.portable.transfer import Span
from ....databases.records import finder_of
from ..applying.diff import TableDiff
from ..changes.narrowing import Narrowed, Narrowing
from ..options import SyncContext
from ..planning.plan import TablePlan
from .loader import ROW_NUMBER, Loaded, Loader
from .rejects import Rejects
from .sieve import Sieve
from .unfinished import Bound, Progress

SMALL = 250
"""So few rows come as one range, which leaves nothing to resume. More may be wide."""
_ORDERED = {Kind.INTEGER, Kind.DECIMAL, Kind.DATE, Kind.TIMESTAMP}
"""Every database has these in the same order."""


def is_row_wise(plan: TablePlan) -> bool:
    """Whether a row of the source that stays the same is sure to arrive the same."""
    changes = plan.table.changes
    return bool(changes and not changes.doubt and changes.source is plan.table.source)


def source_position(plan: TablePlan, known: str | None) -> str | None:
    """Return the source's position, if it is worth asking for and leaves nothing to trust."""
    table, changes = plan.table, plan.table.changes
    if not changes or not is_row_wise(plan):
        return None
    if (changes.tracked or changes.record.finder.tallies) and (table.expected or 0) >= SMALL:
        with suppress(Doubt):
            return known or changes.record.position()
    return None


class CatchUp:
    """Reads the rows that the source's record names, or else the ranges whose digests differ.

    Rows that were rejected are always read again, so that this try records and counts them.
    It may leave rows in the sieve, to be poured.
    """

    def __init__(
        self,
        context: SyncContext,
        plan: TablePlan,
        earlier: Progress,
        database: SqlDatabase,
        sieve: Sieve | None,
    ) -> None:
        options = replace(context.options, on_missing="delete", mark_column=None)
        self._context = replace(context, options=options, part=Part(name=context.part.name))
        self._plan = replace(
            plan,
            name=earlier.hidden,
            exists=True,
            key_is_exact=context.session.storage.exact,
            mark=None,
            insert_only=set(),
            scope=lambda _: sa.true(),
        )
        self._earlier, self._database, self._sieve = earlier, database, sieve
        self._sifts, self._has_index = bool(sieve and sieve.sifts), False
        self._span: Span = None, earlier.after and earlier.after.key

    def run(self, progress: Progress, rejects: Rejects) -> None:
        """Make the earlier rows the `progress` of this try, which has only its position so far."""
        progress.rows, progress.after = self._earlier.rows, self._earlier.after
        progress.has_all = self._earlier.has_all
        rejected = self._rejected_keys()
        with ExitStack() as self._index:
            if found := self._find(progress.position, rejected):
                progress.digests = self._digests_without(found.keys)
                return self._compare(found, progress, rejects)
            stale = self._stale_ranges(progress) if is_row_wise(self._plan) else [self._span]
            if not (stale or self._earlier.rejected):
                return None
            is_partial = stale != [self._span] and self._plan.has_source_key
            if is_partial and self._is_ordered and rejected is not None:
                return self._reload(stale, rejected, progress, rejects)
            if is_partial and not self._sifts:
                return self._compare_ranges(stale, progress, rejects)
            progress.digests = []
            return self._compare(None, progress, rejects)

    @property
    def _is_ordered(self) -> bool:
        """Whether a range of the source's keys is the same range in the target."""
        kinds = ({m.source.type.kind, m.target.type.kind} for m in self._plan.key)
        return self._plan.has_source_key and all(len(k) == 1 and k <= _ORDERED for k in kinds)

    def _add_index(self) -> None:
        if not self._has_index:
            storage, self._has_index = self._context.session.storage, True
            self._index.enter_context(storage.keyed(self._plan.name, self._plan.key_names))

    def _digests_without(self, keys: set[Row]) -> list[tuple[Bound | None, Bound, str]]:
        """Return those that still tell what the table has, once these rows are up to date."""
        saved = self._earlier.digests
        if keys and not self._is_ordered:
            return []
        ends = [end.key for _, end, _ in saved]
        try:
            touched = {bisect_left(ends, key) for key in keys}
        except TypeError:  # Such as "infinity" among dates.
            return []
        return [one for n, one in enumerate(saved) if n not in touched]

    def _rejected_keys(self) -> set[Row] | None:
        """Return None if the source cannot be asked for just those rows."""
        keys, changes = self._earlier.rejected_keys, self._plan.table.changes
        if not self._earlier.rejected:
            return set()
        names = [mapping.source.name for mapping in self._plan.key]
        if keys is None or not changes or list(changes.key) != names:
            return None
        return {bound.key for bound in keys}

    def _stale_ranges(self, progress: Progress) -> list[Span]:
        """Return those that have another digest now, or none. The others' digests are kept."""
        saved: dict[Span, str] = {(a and a.key, b.key): one for a, b, one in self._earlier.digests}
        present = {span: digest.rpartition(":")[0] for span, digest in saved.items()}
        columns = tuple(mapping.source.name for mapping in self._plan.mappings)
        deque(self._plan.table.pages(Pull(columns=columns, keys=(), digests=present)), 0)
        stale, reached = [], None
        for span, digest in saved.items():
            if present[span] == digest:
                stale += [(reached, span[0])] if reached != span[0] else []
                progress.note({span: digest})
                reached = span[1]
        is_through = reached is not None and reached == self._span[1]
        return stale if is_through else [*stale, (reached, self._span[1])]

    def _reload(
        self, spans: list[Span], rejected: set[Row], progress: Progress, rejects: Rejects
    ) -> None:
        plan = self._plan
        if not self._sieve:
            progress.rows -= self._delete(spans)
        for span in spans:
            loader = Loader(self._context, plan, None, rejects, span=span)
            loader.digests = {}
            progress.rows += self._add(loader)
            progress.note(loader.digests)
        progress.digests.sort(key=lambda one: one[1].key)
        if rest := [key for key in rejected if not any(_lies_in(key, span) for span in spans)]:
            mended = self._add(Loader(self._context, plan, None, rejects, rest, self._span))
            progress.rows += mended
            if mended:  # They have changed since their digests were made.
                progress.digests = []
        if self._sieve:  # Only now, since a write may lock the source's reader out.
            progress.rows -= self._delete(spans)

    def _delete(self, spans: list[Span]) -> int:
        plan, session, count = self._plan, self._context.session, 0
        table, key = plan.name.clause(*plan.key_names), [mapping.target for mapping in plan.key]
        for start in range(0, len(spans), 100):
            within = (session.transfer.between(table, key, s) for s in spans[start : start + 100])
            count += session.connection.execute(table.delete().where(sa.or_(*within))).rowcount
        return count

    def _add(self, loader: Loader) -> int:
        if not self._sieve:
            return loader.in_bulk(self._plan.name).count
        loader.on_reject = self._sieve.note
        return (loader.row_by_row if self._sifts else loader.in_bulk)(self._sieve.table).count

    def _staging(self, columns: list[Column], role: str) -> Name:
        staging = self._context.session.storage.staging(self._plan.name, columns, role)
        return self._context.cleanup.enter_context(staging)

    def _stage(self, loader: Loader) -> Loaded:
        """Return only the good rows. One that has turned bad must go, like one that is missing."""
        stage, sieve = self._staging(loader.staged_columns(self._sifts), "again"), self._sieve
        if not (sieve and sieve.sifts):
            return loader.in_bulk(stage)
        loader.on_reject = sieve.note
        count, rows = loader.row_by_row(stage).count, stage.clause(ROW_NUMBER.name)
        self._context.session.connection.execute(rows.delete().where(rows.c[0].is_(None)))
        return Loaded(stage, count, has_every_key=True)

    def _compare(self, found: Narrowed | None, progress: Progress, rejects: Rejects) -> None:
        """Compare the rows that were `found`, or all."""
        self._add_index()
        keys = found and list(found.keys)
        loaded = self._stage(Loader(self._context, self._plan, None, rejects, keys, self._span))
        if found:
            loaded = replace(loaded, has_every_key=bool(found.gone), among=found.gone)
        progress.rows += self._apply(loaded)

    def _compare_ranges(self, spans: list[Span], progress: Progress, rejects: Rejects) -> None:
        """The target cannot tell which rows lie in them, so deletes are found by all keys."""
        self._add_index()
        context, plan = self._context, self._plan
        keyed = replace(plan, mappings=plan.key)

        def staged(own: TablePlan, spans: list[Span], role: str) -> Loaded:
            unfiltered = replace(own, exists=False)
            loaders = [Loader(context, unfiltered, None, rejects, span=span) for span in spans]
            stage = self._staging(loaders[0].staged_columns(numbered=False), role)
            return Loaded(stage, sum(one.in_bulk(stage).count for one in loaders), own is keyed)

        rows, keys = staged(plan, spans, "again"), staged(keyed, [self._span], "known")
        context.session.storage.index(keys.table, plan.key_names, 1)
        context.session.storage.analyze(keys.table, plan.key_names)
        progress.rows += self._apply(rows)
        if removed := TableDiff(context, keyed, keys, False).remove(context.run.clock.now()):
            progress.rows, progress.digests = progress.rows - removed, []

    def _apply(self, loaded: Loaded) -> int:
        """Nobody else has seen the table, so no guard has a say. Return by how much it grows."""
        context, session, key = self._context, self._context.session, self._plan.key_names
        session.storage.index(loaded.table, key, 1)
        session.storage.analyze(loaded.table, key)
        diff = TableDiff(context, self._plan, loaded, pending=False)
        if not loaded.unique:
            diff.refuse_duplicates()
        session.begin_writing()
        removed = diff.remove(context.run.clock.now()) if loaded.has_every_key else 0
        new, changed = diff.count_changes()
        if changed:
            diff.update()
        if new:
            diff.insert()
        return new - removed

    def _find(self, until: str | None, rejected: set[Row] | None) -> Narrowed | None:
        context, changes, since = self._context, self._plan.table.changes, self._earlier.position
        if not (changes and since and until) or rejected is None:
            return None
        self._add_index()
        try:
            if self._sifts:
                changes = replace(changes, doubt="a row that the source has may be rejected")
            finder = finder_of(self._database, context.run, ())
            narrowing = Narrowing(context, self._plan, self._within_span(changes), finder)
            if narrowing.alike:
                return narrowing.by_versions((since, until), None, rejected, None)
            return narrowing.by_record((since, until), rejected)
        except Doubt as doubt:
            text = "{}: checking all rows of the earlier try, because {}"
            context.run.log.info(text, context.part.name, doubt)
            return None

    def _within_span(self, changes: Changes) -> Changes:
        """Where deletes are found by comparing keys, those that have yet to come must not count."""
        record = changes.record
        if record.finder.names_deletes:
            return changes
        with record.session() as session:
            between = session.transfer.between

        def where(table: sa.FromClause) -> Expression:
            return record.where(table) & between(table, record.key, self._span)

        return replace(changes, record=replace(record, where=where))


def _lies_in(key: Row, span: Span) -> bool:
    start, end = span
    return (start is None or start < key) and (end is None or key <= end)
