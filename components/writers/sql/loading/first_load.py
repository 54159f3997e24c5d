"""Fills a new table under another name, in commits that a later try can go on from."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC
from hashlib import sha1
from typing import Any

import sqlalchemy as sa

from .....framework import Kind, Page
from ....databases.portable import ColumnMapping
from ....databases.portable.transfer import Span
from ....encodings import measures
from ....values import Unfit
from ..bookkeeping import Bookkeeping, SyncState
from ..changes.cursors import circumstances_of
from ..options import Repeat, SyncContext
from ..planning.plan import TablePlan
from ..target import TargetDatabase
from .catch_up import CatchUp, is_row_wise, source_position
from .filled import Filled
from .loader import Loaded, Loader
from .rejects import Rejects
from .sieve import Sieve
from .unfinished import Bound, Progress, discard, drop, hidden_name

CHUNK_BYTES = 40 << 20
"""With the pages that are under way, about 64 MB can be lost."""
_MOST_REJECTED = 100_000
"""The progress lists them. With more, the rest of the load is one commit."""


class FirstLoad:
    """The rows of an earlier try are checked against the source before they count.

    Those that came by ranges of the key are brought up to date. Others are read again, and stand
    if their digest is the same.

    Where values are looked up or owned, or the target is not known to be exact, the table holds
    the rows as they came, and is then the staging table from which the real one is filled.
    """

    def __init__(
        self,
        context: SyncContext,
        plan: TablePlan,
        bookkeeping: Bookkeeping,
        target: TargetDatabase,
        rejects: Rejects,
        row_by_row: bool,
        position: str | None,
    ) -> None:
        """`position` is the source's, if it has just been asked for."""
        self._session, self._storage = context.session, context.session.storage
        self._is_stage = bool(plan.given) or not self._storage.exact
        plan = _as_given(plan) if plan.given else plan
        self._context, self._plan, self._bookkeeping = context, plan, bookkeeping
        self._target, self._rejects = target, rejects
        self._name = hidden_name(context.run.job, plan.name)
        self._takes_turns = plan.is_within(target.database) and self._storage.excludes_readers()
        """Whether the source cannot be read while rows are written."""
        shaping = plan.table.changes and plan.table.changes.shaping
        layout = [self._storage.body(plan.columns_and_mark, plan.primary_key), shaping]
        circumstances = ascii([circumstances_of(context, plan), layout, self._takes_turns])
        self._progress = Progress(
            hidden=self._name,
            table=plan.name,
            circumstances=sha1(circumstances.encode()).hexdigest(),
            saved_at=context.run.clock.now(),
            position=source_position(plan, position),
            sifted=row_by_row,
        )
        is_indirect = row_by_row or self._takes_turns or not self._storage.exact
        self._sieve = Sieve(context, plan, self._progress) if is_indirect else None
        self._exists = False
        self._is_small = True
        """Whether no row has been committed yet."""

    @staticmethod
    def suits(context: SyncContext, plan: TablePlan) -> bool:
        """Where a login may not rename a table, it may not be able to drop one either."""
        storage = context.session.storage
        if plan.exists or storage.held:
            return False
        return not storage.exact or storage.may_rename(plan.name)

    def run(self) -> Loaded:
        """Return `Filled` rows, or staged ones that needed no commit. A transaction stays open."""
        loaded, progress = self._load(), self._progress
        if self._sieve and not self._exists:
            return Loaded(self._sieve.table, loaded.count, False, loaded.unique, progress.sifted)
        if self._is_stage:
            self._keep()
            self._context.cleanup.push(
                lambda failed, *_: None if failed and progress.rows else self._discard()
            )
            return loaded
        self._pour()
        if not self._storage.transactional_ddl:  # Any DDL from here on commits the rows.
            self._close_progress()
            self._save()
        return loaded

    def preload(self) -> Filled:
        """Like `run`, but commit all rows. Whoever uses them drops the table."""
        loaded = self._load()
        self._keep()
        return loaded

    def _load(self) -> Filled:
        plan, progress, counts = self._plan, self._progress, self._context.part.counts
        self._begin()
        self._context.run.fence()
        if earlier := self._resumable():
            self._exists, self._is_small = True, False
            self._context.note(f"went on from the {earlier.rows:,} rows of an earlier try")
        if earlier and earlier.by_ranges:
            self._catch_up(earlier)
            earlier = None
        counts.read, self._digest, self._by_ranges = progress.read, sha1(), progress.by_ranges
        while not (progress.has_all or self._read_on(earlier)):
            self._commit()
        progress.rows = counts.read - len(progress.rejected)
        count = self._loader().loaded(self._name, progress.rows).count
        alike = all(one.source.type.kind is one.read_back.type.kind for one in plan.key)
        unique = self._by_ranges and alike and not progress.sifted
        return Filled(
            self._name,
            count,
            False,
            unique,
            progress=progress,
            is_stage=self._is_stage,
            is_small=self._is_small,
        )

    def _loader(self) -> Loader:
        """For the rows that have yet to come."""
        span = self._progress.after and self._progress.after.key, None
        return Loader(self._context, self._plan, None, self._rejects, span=span)

    def _begin(self) -> None:
        if self._sieve:
            self._sieve.renew(self._loader())
        self._session.begin_writing()

    def _resumable(self) -> Progress | None:
        saved, name = self._bookkeeping.state(self._name).progress, self._name
        if not saved:
            return None
        holds = saved.rows and saved.circumstances == self._progress.circumstances
        if saved.sifted and not self._progress.sifted:
            if holds and self._context.options.max_rejected:
                raise Unfit("An earlier try has met a bad row.")
            holds = False
        elif self._progress.sifted and not (saved.sifted or saved.by_ranges):
            holds = False  # Plain rows have another digest than those in bulk.
        if not (holds and self._session.catalog.columns(name) and self._count() == saved.rows):
            self._start_over()
        return saved

    def _start_over(self) -> None:
        drop(self._session, self._bookkeeping, self._name)
        self._session.commit()
        raise Repeat

    def _create(self) -> None:
        plan, storage = self._plan, self._storage
        if not storage.transactional_ddl:  # A crash must not leave a table that nobody knows of.
            self._save()
            self._context.cleanup.push(
                lambda failed, *_: self._discard() if failed and self._is_small else None
            )
        if plan.name.schema:
            storage.create_schema(plan.name.schema)
        storage.create(self._name, plan.columns_and_mark, plan.primary_key)
        if not storage.transactional_ddl:
            self._session.begin_writing()
        self._exists = True

    def _discard(self) -> None:
        discard(self._session, self._bookkeeping, self._name)

    def _read_on(self, earlier: Progress | None) -> bool:
        """Load the rest. Return False if the reader has had to stop for a commit."""
        plan, progress, counts = self._plan, self._progress, self._context.part.counts
        loader, sieve, digests = self._loader(), self._sieve, dict[Span, str]()
        loader.digests = digests if is_row_wise(plan) else None
        unsaved, spans = 0, list[Span | None]()
        if sieve:
            loader.on_reject = sieve.note
        reading = loader.plain() if progress.sifted else loader.prepared(at_once=True)
        with reading as pages, self._session.transfer.loading() as loading:
            if not (self._exists or sieve):  # Only now, so that the first rows are read meanwhile.
                self._create()
            if earlier:
                self._pass_over(pages, earlier, loader)
            for page, ready in pages:
                self._by_ranges |= bool(page.span and plan.key and not counts.read)
                if unsaved >= CHUNK_BYTES and self._reach(page, spans[-1]):
                    # Those of ranges that the source has read ahead stay for the next commit.
                    progress.note({one: digests.pop(one) for one in spans if one in digests})
                    if self._takes_turns:
                        return False
                    loading.close()
                    self._commit()
                    unsaved, spans = 0, []
                start, into = counts.read, sieve.table if sieve else self._name
                self._take(page)
                if progress.sifted:
                    loader.sift(into, dict(enumerate(page.data, start)))
                else:
                    loading.load(into, plan.mappings, ready, self._is_small and not sieve)
                unsaved += measures.size(page)
                spans.append(page.span)
        progress.note(digests)
        return True

    def _take(self, page: Page) -> None:
        self._context.part.counts.read += len(page)
        for buffer in () if self._by_ranges else measures.content(page):
            self._digest.update(buffer)

    def _reach(self, page: Page, last: Span | None) -> bool:
        """Note the progress up to this page. Return False if no try could go on from there."""
        progress, table = self._progress, self._plan.table
        # To stop a reader is to have some rows pass the transforms twice.
        can_stop = self._by_ranges and table.changes and table.changes.source is table.source
        if len(progress.rejected) > _MOST_REJECTED or (self._takes_turns and not can_stop):
            return False
        if not self._by_ranges:
            progress.digest = self._digest.hexdigest()
        elif page.span and last and page.span != last and (bound := Bound.of(page.span[0])):
            progress.after = bound
        else:
            return False
        progress.rows = self._context.part.counts.read - len(progress.rejected)
        return True

    def _pass_over(
        self, pages: Iterator[tuple[Page, Any]], earlier: Progress, loader: Loader
    ) -> None:
        """Read the rows that are there already. If they are not the same, start over."""
        counts, rejected = self._context.part.counts, set(earlier.rejected)
        for page, _ in pages:
            start = counts.read
            self._take(page)
            if self._sieve and (again := rejected.intersection(range(start, counts.read))):
                loader.sift(self._sieve.table, {n: page.data[n - start] for n in sorted(again)})
            if counts.read >= earlier.read:
                break
        if self._digest.hexdigest() != earlier.digest:
            self._context.run.log.info("{}: the source has changed; starting over", self._plan.name)
            self._start_over()

    def _catch_up(self, earlier: Progress) -> None:
        with ExitStack() as cleanup:
            context = replace(self._context, cleanup=cleanup)
            catching = CatchUp(context, self._plan, earlier, self._target.database, self._sieve)
            try:
                catching.run(self._progress, self._rejects)
                self._commit()
            except BaseException:
                with suppress(Exception):  # Before the staging tables go, since that commits.
                    self._session.connection.rollback()
                raise
        self._session.begin_writing()

    def _keep(self) -> None:
        """Commit the last rows too."""
        self._close_progress()
        self._commit()

    def _close_progress(self) -> None:
        """Note that all rows have come. A later try is to go on from them only if they are many."""
        progress = self._progress
        progress.after, progress.has_all = None, self._by_ranges
        progress.digest = self._digest.hexdigest()
        if self._is_small or len(progress.rejected) > _MOST_REJECTED:
            progress.rows, progress.rejected, progress.rejected_keys = 0, [], None

    def _pour(self) -> None:
        if self._sieve:
            if not self._exists:
                self._create()
            self._sieve.pour()

    def _commit(self) -> None:
        """Commit the rows with their progress, and take the table's lock again."""
        session, name = self._session, self._plan.name
        self._pour()
        if self._is_small and self._progress.rows:
            self._storage.set_upkeep(self._name, on=False)
        self._save()
        self._context.run.fence()
        session.commit()
        self._is_small = False
        self._begin()
        self._context.cleanup.enter_context(session.exclusive(str(name)))
        saved = self._bookkeeping.state(self._name).progress
        if saved != self._progress or session.catalog.columns(name):  # Another came in between.
            raise Repeat

    def _save(self) -> None:
        # In a zone, a time that comes twice would never equal what is read back.
        self._progress.saved_at = self._context.run.clock.now().astimezone(UTC)
        self._bookkeeping.save(self._name, SyncState(progress=self._progress))

    def _count(self) -> int:
        counting = sa.select(sa.func.count()).select_from(self._name.clause())
        return self._session.connection.execute(counting).scalar_one()


def _as_given(plan: TablePlan) -> TablePlan:
    """The plan for a table of the source's own columns. It has their key if that stays exact."""

    def is_exact(mapping: ColumnMapping) -> bool:
        kinds = {mapping.source.type.kind, mapping.target.type.kind}
        is_whole_number = kinds == {Kind.INTEGER} and not mapping.target.nullable
        return is_whole_number or mapping.target.name in plan.primary_key

    exact = {one.source.name: one for one in plan.incoming.mappings if is_exact(one)}
    names = plan.table.schema.key
    key = [exact[name] for name in names] if exact.keys() >= set(names) else []
    return replace(plan.incoming, key=key, key_is_exact=True, lookups=[], owned=[], mark=None)
