"""A run's way through its tables: which commit together, which go twice, what a failure stops."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ....framework import Counts, HeadraceError, Status
from ...databases import RECONNECTING, Session, Unreachable, worth_retrying
from ...databases.portable import Name
from .applying.indexes import copy_indexes
from .loading.unfinished import discard, is_empty, publish
from .lookups.parents import find_orphans
from .options import Mode, Repeat
from .sync import TableSync
from .target import TargetDatabase
from .turn import Together

_LARGE = 1000


def write_tables(target: TargetDatabase, syncs: Sequence[TableSync]) -> None:
    """Give each table its turn, in the order of `TargetDatabase.arrange`."""
    by_name = {sync.table.name: sync for sync in syncs}
    queue = [[by_name[name] for name in group] for group in target.groups]
    if target.options.atomic and target.options.mode is Mode.WRITE and target.run.failed:
        queue, first = [], target.run.failed[0].name
        for sync in (sync for sync in syncs if not sync.part.error):
            target.run.fail(sync.table.name, _undone(first))
    while queue:
        Transaction(target, queue.pop(0), queue).run()
    target.waiting.clear()
    for sync in reversed(syncs) if target.options.mode is Mode.WRITE else ():
        if sync.turn.postponed and not sync.part.error:
            Transaction(target, [sync], [], second=True).run()
    for sync in (sync for sync in syncs if sync.part.status is Status.COMPLETE):
        is_written = target.options.mode is Mode.WRITE and sync.part.counts.inserted > _LARGE
        if is_written and not sync.plan.exists:
            with suppress(HeadraceError), target.connected() as (session, _):  # The rows are safe.
                session.storage.published(sync.plan.name)
        if target.options.indexes:
            copy_indexes(target, sync.part, sync.turn)


class Transaction:
    """One table, or several that commit together. It takes more from the `queue` if it must."""

    def __init__(
        self,
        target: TargetDatabase,
        syncs: Sequence[TableSync],
        queue: list[list[TableSync]],
        second: bool = False,
    ) -> None:
        self._target, self._run, self._queue, self._second = target, target.run, queue, second
        self._syncs = [sync for sync in syncs if not sync.part.error]
        self._created: list[TableSync] = []

    def run(self) -> None:
        if not self._syncs:
            return
        first = self._current = self._syncs[0]
        with self._run.part(first.table.name):
            try:
                self._repeat()
            except BaseException as error:
                self._give_up(error)
                if self._current is first or self._run.stop_reason:
                    raise
                raise _undone(self._current.table.name) from None
            for sync in self._syncs:
                sync.drop_preload(failed=False)
        for sync in self._syncs[1:]:
            if not sync.part.error:
                with self._run.part(sync.table.name):
                    pass

    def _repeat(self) -> None:
        """Try until a try commits: again after a lost connection, and when one asks for it."""
        target = self._target
        while True:
            try:
                patient = worth_retrying(not target.away)
                return RECONNECTING.call(self._try, patient, self._run, self._current.table.name)
            except Together:
                self._take_children()
            except Repeat:
                continue
            except Unreachable:
                target.away = True
                raise

    def _try(self) -> None:
        target = self._target
        failed = {name for name, part in self._run.parts.items() if part.error}
        for sync in self._syncs:
            if parents := target.parents[sync.table.name] & failed:
                self._current = sync
                raise HeadraceError(f"Left as it was, because it refers to {min(parents)}.")
        if len(self._syncs) == 1:
            return self._pass(self._syncs[0], self._second)
        self._preload()
        hidden = self._create_tables()
        with target.connected() as (session, bookkeeping), ExitStack() as locks:
            bookkeeping.create()
            for name in sorted(str(target.names[sync.table.name]) for sync in self._syncs):
                locks.enter_context(session.exclusive(name))
            with session.holding():
                self._write_all(session)
            self._run.fence()
            session.commit()
            if hidden:
                publish(session, bookkeeping, hidden)
            locks.close()
            return session.commit()

    def _write_all(self, session: Session) -> None:
        target = self._target
        target.waiting |= {target.names[sync.table.name] for sync in self._syncs}
        for sync in self._syncs:
            self._pass(sync, second=False)
        postponed = [sync for sync in reversed(self._syncs) if sync.turn.postponed]
        if any(self._waits_for_queue(sync) for sync in postponed):
            raise Together
        for sync in self._syncs:
            find_orphans(session, sync.turn)
        waiting, target.waiting = target.waiting, set()
        try:
            for sync in postponed:
                self._pass(sync, second=True)
        finally:
            target.waiting = waiting

    def _pass(self, sync: TableSync, second: bool) -> None:
        """Of a second pass only the deletes count: it has met the other rows before."""
        self._start(sync)
        self._target.waiting.discard(self._target.names[sync.table.name])
        part = sync.part
        counts, samples, notes = part.counts, part.samples, part.notes
        sync.turn.begin(second)
        deleted = 0
        try:
            sync.attempt()
            deleted = part.counts.deleted
        finally:
            if second:
                part.counts, part.samples = counts + Counts(deleted=deleted), samples
                part.notes = list(dict.fromkeys([*notes, *part.notes]))

    def _start(self, sync: TableSync) -> None:
        self._current, part = sync, sync.part
        part.status, part.started_at = Status.PROCESSING, part.started_at or self._run.clock.now()

    def _preload(self) -> None:
        """New tables are read first. Those before them are planned, as they may be looked up."""
        names = [self._target.names[sync.table.name] for sync in self._syncs]
        for sync in self._syncs:
            sync.hidden = {}
        with self._target.connected() as (session, bookkeeping):
            present = set(session.catalog.tables(names[0].schema))
            unfinished = {progress.table for progress in bookkeeping.loads()}
            session.connection.rollback()
        due = (n for n, one in enumerate(names, 1) if one.table not in present or one in unfinished)
        for sync in self._syncs[: max(due, default=0)]:
            self._start(sync)
            sync.preload()

    def _create_tables(self) -> dict[Name, Name]:
        """Where creating a table commits, new ones are made beforehand. Return their hidden names.

        They have such only if all are new, since no rename commits together with other rows.
        """
        with self._target.connected() as (session, _):
            if session.storage.transactional_ddl:
                return {}
        names, hidden = [self._target.names[sync.table.name] for sync in self._syncs], {}
        hides = all(s.is_preloaded and not any(map(s.plan.mentions, names)) for s in self._syncs)
        for name, sync in zip(names, self._syncs, strict=True):
            self._current = sync
            if hides:
                hidden[name], sync.hidden = sync.create_hidden(), hidden
            elif sync.create():
                self._created.append(sync)
        return hidden

    def _waits_for_queue(self, sync: TableSync) -> bool:
        later = {self._target.names[one.table.name] for group in self._queue for one in group}
        return any(r.child in later for r in sync.turn.referred)

    def _take_children(self) -> None:
        """Take the tables from the queue, up to the last that refers to these at any remove."""
        family, end = {sync.table.name for sync in self._syncs}, 0
        for position, group in enumerate(self._queue, 1):
            if any(self._target.parents[sync.table.name] & family for sync in group):
                family, end = family | {sync.table.name for sync in group}, position
        self._syncs += [
            sync for group in self._queue[:end] for sync in group if not sync.part.error
        ]
        del self._queue[:end]

    def _give_up(self, error: BaseException) -> None:
        """Record that nothing was written. `run.part` does so for the first table."""
        for sync in self._syncs:
            sync.turn.begin(self._second)
            self._target.waiting.discard(self._target.names[sync.table.name])
            if not self._second:
                sync.part.counts = Counts(read=sync.part.counts.read)
        for sync in self._syncs[1:]:
            if self._run.stop_reason or not isinstance(error, Exception):
                sync.part.status, sync.part.error = Status.FAILED, "Stopped before its end."
            else:
                own = error if sync is self._current else _undone(self._current.table.name)
                self._run.fail(sync.table.name, own)
        for sync in self._created:
            with suppress(Exception), self._target.connected() as (session, bookkeeping):
                if is_empty(session, name := self._target.names[sync.table.name]):
                    discard(session, bookkeeping, name)
        for sync in self._syncs:
            sync.drop_preload(failed=True)


def _undone(failed: str) -> HeadraceError:
    return HeadraceError(f"Left as it was, because it commits together with {failed}.")
