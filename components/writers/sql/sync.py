"""One table's way from the source into the target: plan, load, apply, commit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

from sqlalchemy.exc import DBAPIError

from ....framework import Counts, HeadraceError, Table
from ...databases.portable import Name
from ...values import Unfit
from .applying.append import Append, for_files
from .applying.covering import covered
from .applying.history import History
from .applying.replacement import Replacement
from .applying.upsert import Upsert
from .bookkeeping import Claim, SyncState
from .changes.awaited import awaited, review_position
from .changes.cursors import CursorWindow
from .changes.finding import ChangeFinding
from .changes.resuming import FetchedWindow, NeedsAll
from .loading.filled import Filled, Preload
from .loading.first_load import FirstLoad
from .loading.loader import NOWHERE, Loaded, Loader
from .loading.rejects import Rejects
from .loading.unfinished import discard, draft_name, is_empty
from .lookups.joins import Previews
from .lookups.resolver import Resolver
from .options import Mode, Repeat, SyncContext
from .planning.definition import TableDefinition
from .planning.ids import SharedIds
from .planning.ownership import Ownership
from .planning.plan import TablePlan
from .planning.planner import expect, make_plan
from .receipt import Receipt
from .target import TargetDatabase
from .turn import Reading

Window = CursorWindow | FetchedWindow


class TableSync:
    """The rows and the bookkeeping commit together. A change of columns commits before them."""

    def __init__(self, target: TargetDatabase, table: Table, previews: Previews) -> None:
        self.table, self.part = table, target.run.plan(table.name)
        self._target, self._name = target, target.names[table.name]
        self._run, self._options = target.run, target.options.for_table(table.name)
        self._previews, self._delivery, self._committed = previews, uuid4().hex, Counts()
        # What one try hands on to the next.
        self.turn = target.turns[self._name]
        self._row_by_row = self._in_commits = self._in_one_piece = False
        self._stretched: set[str] = set()
        self._orphans: dict[str, int] = {}
        self._altered: list[str] = []
        self._notes = list(self.part.notes)
        self._preload: Preload | None = None
        self._filled: Filled | None = None
        self.hidden: dict[Name, Name] = {}
        """As in `TablePlan`, for tables that commit together."""

    def attempt(self) -> None:
        """One try. It raises `Repeat` if it has learned something that calls for another."""
        # Unlike a cursor, a change finder sees deletes, and starts again where it did.
        if self.turn.whole and (self.table.schema.cursor or not self.table.changes):
            self._options = replace(self._options, full_every=timedelta())
        with self._transaction():
            self.plan = plan = self._plan()
            if not plan.mappings or self._is_in_already(plan):
                return
            context, storage = self._context, self._session.storage
            if context.writes and not storage.exact and self._definition.drop_unfilled():
                raise Repeat
            rejects = self._before_reading(plan)
            if self._preload and not self.turn.second:
                loaded, rejects = self._take_preload(plan, self._preload)
            else:
                # A file that comes again for its waiting rows has had its other bad rows recorded.
                again = self._receipt.is_retry
                unfit = Rejects(context, plan, self._stretched) if again else rejects
                loaded = self._load(plan, self.window, unfit)
            self.turn.reading = Reading(plan, self.window.since, rejects)
            loaded = self._receipt.due(self._ready(plan, loaded, rejects))
            self._apply(plan, loaded, rejects)
            self._commit(plan, loaded, rejects)

    def preload(self) -> None:
        """Load a new table in commits, before the transaction that it shares with others."""
        if self._preload:
            return
        with self._transaction():
            try:
                self.plan = plan = self._plan()
            except (HeadraceError, DBAPIError):  # It may need the others. If not, its turn tells.
                return
            self._previews.columns[plan.name] = plan.columns  # For the tables that look it up.
            if plan.mappings and self._definition.drop_unfilled():
                raise Repeat
            if not (plan.mappings and self._can_load_in_commits(plan)):
                return
            rejects = self._before_reading(plan)
            reached = self.window.reached if isinstance(self.window, CursorWindow) else None
            self._filled = filled = self._first_load(plan, rejects).preload()
            part, position = self.part, self._finding.source_position
            self._preload = Preload(
                filled, part.counts.read, part.notes, reached, position, rejects
            )

    @property
    def is_preloaded(self) -> bool:
        return bool(self._preload)

    def create_hidden(self) -> Name:
        """Make all that a preloaded table needs, and return where its rows are to be."""
        with self._transaction():
            if (plan := self._plan()).exists:  # It has been made since, or renamed after all.
                raise Repeat
            self._history.prepare()
            if self._filled and not self._filled.is_stage:
                return self._filled.table
            self._definition.begin_writing()
        return plan.place

    def drop_preload(self, failed: bool) -> None:
        """After a failure the rows stay, if a later try can go on from them."""
        filled, self._filled, self._preload = self._filled, None, None
        if not filled:
            return
        kept = {filled.table} if failed and filled.progress.rows else set()
        with suppress(Exception), self._target.connected() as (session, bookkeeping):
            drafts = {draft_name(self._run.job, self._name)} if self.hidden else set()
            for name in ({filled.table} - kept) | drafts:
                discard(session, bookkeeping, name)

    def _before_reading(self, plan: TablePlan) -> Rejects:
        """Note how far the source has come, and work out which of its rows to read."""
        context = self._context
        self.window = (FetchedWindow if plan.table.fetched else CursorWindow)(context, plan)
        self._finding = ChangeFinding(context, plan, self._target)
        SharedIds(context, plan).before_reading()
        return Rejects(context, plan, self._stretched)

    def _take_preload(self, plan: TablePlan, preload: Preload) -> tuple[Filled, Rejects]:
        session, filled = self._session, preload.filled
        is_kept = self._bookkeeping.state(filled.table).progress == filled.progress
        is_due = not plan.exists or is_empty(session, plan.name)
        if not (is_kept and is_due and session.catalog.columns(filled.table)):
            raise Repeat  # Another run came in between, or a commit only seemed to fail.
        if isinstance(self.window, CursorWindow):
            self.window.reached = preload.reached
        self._finding.predate(preload.position)
        self._in_commits, self.part.counts.read = True, preload.read
        self.part.notes = list(dict.fromkeys([*preload.notes, *self.part.notes]))
        return filled, preload.rejects()

    def _plan(self) -> TablePlan:
        """An empty source may not know its columns: its plan has no mappings."""
        context, previewed = self._context, self._previews.columns
        if self._session.storage.held and not self.hidden:  # Earlier tables are there by now.
            previewed = {}
        others = self._target.names.values()
        if self.table.files:
            context = self._context = for_files(context)
        self._ownership = Ownership(context, self._bookkeeping, self._name)
        state, layout = self._ownership.state(others), self._ownership.layout
        plan = make_plan(
            context, self.table, self._name, state, others, self._stretched, previewed, layout
        )
        plan.hidden = dict(self.hidden)
        if plan.mappings:
            self._ownership.review(plan)
            self._definition = TableDefinition(context, plan, self._bookkeeping, self._cleanup)
            self._history, self._receipt = History(context, plan), Receipt(context, plan)
            review_position(context, plan)
        if self._options.mode is not Mode.WRITE:
            previewed[plan.name] = plan.columns
        return plan

    def _is_in_already(self, plan: TablePlan) -> bool:
        """A commit can go through and seem to fail. Rows without a key must not come twice."""
        if plan.state.appended == self._delivery:
            self.part.counts = self._committed
            return True
        return not self._receipt.review()

    def _load(self, plan: TablePlan, window: Window, rejects: Rejects) -> Loaded:
        """Rows go to a staging table, unless they can go straight into a table that has none."""
        loader = Loader(self._context, plan.incoming, window.since, rejects, self._finding.keys)
        if self._can_load_in_commits(plan):
            return self._first_load(plan, rejects).run()
        if self._can_load_directly(plan):
            self._history.prepare()
            self._definition.begin_writing()
            return loader.in_bulk(plan.place)
        return loader.staged(numbered=self._row_by_row)

    def _first_load(self, plan: TablePlan, rejects: Rejects) -> FirstLoad:
        self._in_commits = True
        how = self._row_by_row, self._finding.source_position
        return FirstLoad(self._context, plan, self._bookkeeping, self._target, rejects, *how)

    def _ready(self, plan: TablePlan, loaded: Loaded, rejects: Rejects) -> Loaded:
        """Return the rows in the table itself, or else staged."""
        if isinstance(loaded, Filled) and (loaded.is_stage or plan.exists):
            loaded = loaded.staged(self._context, plan, rejects)
        elif isinstance(loaded, Filled):
            if not loaded.is_small:
                self._session.storage.set_upkeep(loaded.table, on=True)
            self._history.create()
            self._definition.take_over(loaded.table)
            loaded = Loaded(plan.place, loaded.count, has_every_key=False)
        if loaded.table == plan.place:
            return loaded
        expect(self._context, plan, loaded.count, self._is_whole and self._finding.keys is None)
        return loaded if plan.has_source_key else replace(loaded, unique=False)

    def _apply(self, plan: TablePlan, loaded: Loaded, rejects: Rejects) -> None:
        """The guards have their say while nothing is changed or locked."""
        context, definition, history = self._context, self._definition, self._history
        if loaded.table == plan.place:
            self.part.counts.inserted = self._finding.narrowed(loaded).count
            definition.finish()
            return history.record(loaded, is_whole=True)
        resolver = Resolver(context, plan, rejects, self._target, self._previews, self._orphans)
        loaded = self._finding.narrowed(resolver.resolve(loaded))
        changes = self._changes(plan, loaded, rejects)
        changes.review()
        if loaded.table != NOWHERE:
            self._finding.audit()
        self._ownership.refuse_others_loss(plan)
        if self._options.mode is not Mode.WRITE:
            definition.preview()
            history.preview()
            self._previews.keep(context, plan, loaded)
            changes.preview()
            return resolver.finish()
        self._alter(plan)
        history.prepare()
        definition.begin_writing()
        definition.finish()
        changes.write(rejects)
        resolver.finish()
        definition.clear_dropped()
        if self.turn.postponed and self.turn.whole and self._session.storage.held:
            return None  # Nobody sees the rows until the second pass has completed them.
        return history.record(loaded, is_whole=self._is_whole and not self._finding.spares_the_rest)

    def _alter(self, plan: TablePlan) -> None:
        """A change of columns commits by itself, and the table then starts over."""
        changes = plan.changes + self._history.changes
        if new := [change for change in changes if change not in self._altered]:
            if plan.changes:
                self._definition.alter()
            self._history.alter()
            self._altered += new
            self._notes += new
            raise Repeat

    def _changes(
        self, plan: TablePlan, loaded: Loaded, rejects: Rejects
    ) -> Upsert | Replacement | Append:
        if plan.appends:
            return Append(self._context, plan, loaded, self._receipt)
        narrowed = covered(self._context, plan, loaded, rejects)
        return (Upsert if plan.key else Replacement)(*narrowed, self._target)

    def _commit(self, plan: TablePlan, loaded: Loaded, rejects: Rejects) -> None:
        self._receipt.save(loaded, rejects)
        counts = self._committed = self.part.counts
        counts.rejected = rejects.count
        counts.unchanged = counts.read - counts.inserted - counts.updated - counts.rejected
        self.part.samples += rejects.samples()
        if self._options.mode is Mode.WRITE:
            keep, had_none = self._options.keep_rejected, self._ownership.entries.has_no_rejects
            self._ownership.save(self._state_after(plan, rejects))
            came = None if self._is_whole else rejects.came(self._session, loaded.table)
            self.part.still_rejected = self._bookkeeping.save_rejects(
                plan.name, rejects.rows, keep, came, had_none
            )
            self._run.fence()
            self._definition.publish()
        self._session.commit()

    def _state_after(self, plan: TablePlan, rejects: Rejects) -> SyncState:
        turn, saved = self.turn, plan.state
        position = self._finding.position(rejects, finished=not turn.postponed, left=turn.left)
        if plan.table.schema.cursor or plan.table.fetched:
            position = turn.position(self.window.reached, saved.position)
            earlier = [] if self._is_whole and not turn.behind else saved.awaited
            saved.awaited = awaited(self._context, plan, rejects, self._target.references, earlier)
        saved.appended = self._delivery if plan.appends else ""
        return plan.state_after(position)

    @property
    def _is_whole(self) -> bool:
        """Whether all of the source's rows have come."""
        return self.window.since is None and not self.table.files

    def create(self) -> bool:
        """Create the table without rows, unless it is there. Return whether it is new."""
        with self._transaction():
            plan = self._plan()
            if plan.mappings:
                self._history.prepare()
                self._definition.create()
        return bool(plan.mappings) and not plan.exists

    def check(self) -> Claim | None:
        """Raise if the table cannot be written. Return what the job would do to it."""
        with self._transaction():
            plan = self._plan()
            if grants := self._session.catalog.missing_rights(plan.name, plan.names):
                raise HeadraceError(f"To write {plan.name}, the login needs {grants}. Grant that.")
        return plan.state.claim

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Connect, and lock the table against other runs. A bad row in bulk asks for a repeat."""
        part, self._in_commits = self.part, False
        part.counts, part.notes, part.samples = Counts(), list(self._notes), []
        with self._target.connected() as (session, bookkeeping), ExitStack() as self._cleanup:
            self._session, self._bookkeeping = session, bookkeeping
            self._context = SyncContext(session, self._run, part, self._options, self._cleanup)
            if self._options.mode is Mode.WRITE:
                bookkeeping.create()
                self._cleanup.enter_context(session.exclusive(str(self._name)))
            try:
                yield
                self._cleanup.close()
                session.commit()
            except BaseException as error:
                part.counts, self._preload = Counts(read=part.counts.read), None
                with suppress(Exception):  # The first error is the one to report.
                    session.connection.rollback()
                if isinstance(error, NeedsAll):
                    self.table = error.fetched.whole()
                    raise Repeat from error
                is_refused = isinstance(error, Unfit) or session.refusal(error)
                if is_refused and (self._in_commits or not self._row_by_row):
                    # Only the ordinary way tells a key that comes twice from one that is too long.
                    self._in_one_piece, self._row_by_row = self._row_by_row, True
                    raise Repeat from error
                raise

    def _needs_no_review(self, plan: TablePlan) -> bool:
        """Whether rows may be written to a table of ours before all have been seen."""
        if self._options.mode is not Mode.WRITE or self._history.changes or self._receipt.is_retry:
            return False
        return plan.ours and plan.key_is_exact

    def _can_load_in_commits(self, plan: TablePlan) -> bool:
        if self._row_by_row and (self._in_one_piece or not self._options.max_rejected):
            return False
        return self._needs_no_review(plan) and FirstLoad.suits(self._context, plan)

    def _can_load_directly(self, plan: TablePlan) -> bool:
        is_indirect = self._row_by_row or plan.given or plan.is_within(self._target.database)
        if is_indirect or not (self._session.storage.exact and self._needs_no_review(plan)):
            return False
        if self._ownership.layout.rows:  # Should it be empty after all, staging is only slower.
            return False
        is_plain = not plan.changes and not plan.unfilled
        return not plan.exists or (is_plain and is_empty(self._session, plan.name))
