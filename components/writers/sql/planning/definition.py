"""Creates a target table, or changes its columns, as its plan says."""

from contextlib import ExitStack, suppress
from functools import partial

import sqlalchemy as sa

from .....framework import HeadraceError
from ....databases.portable import Name
from ..bookkeeping import Bookkeeping, SyncState
from ..loading.unfinished import Progress, discard, draft_name, drop, hidden_name, is_empty, publish
from ..options import Mode, SyncContext
from .plan import TablePlan


class TableDefinition:
    """Where DDL commits, a new table gets its name last, with `publish`."""

    def __init__(
        self, context: SyncContext, plan: TablePlan, bookkeeping: Bookkeeping, cleanup: ExitStack
    ) -> None:
        self._context, self._plan = context, plan
        self._session, self._run = context.session, context.run
        self._bookkeeping, self._cleanup = bookkeeping, cleanup

    def alter(self) -> None:
        """Commit the change of columns by itself, so that readers wait only for the change."""
        plan = self._plan
        self._session.let_go()
        self._session.begin_writing()
        self._run.fence()
        self._bookkeeping.save(plan.name, plan.state_before_rows())
        try:
            self._session.storage.alter(plan.name, plan.added, plan.altered)
        except Exception:
            with suppress(Exception):  # Where DDL commits, the claim to new columns has too.
                self._session.connection.rollback()
                self._bookkeeping.save(plan.name, plan.state.model_copy(update={"position": None}))
                self._session.connection.commit()
            raise
        self._session.connection.commit()

    def begin_writing(self) -> None:
        """Start the transaction that writes the rows, into a new table if there is none."""
        plan, session = self._plan, self._session
        if plan.name in plan.hidden:  # It was made before the transaction that it shares.
            return self._claim()
        if plan.exists or not self._can_hide():
            return self.create()
        plan.hidden[plan.name] = draft = draft_name(self._run.job, plan.name)
        drop(session, self._bookkeeping, draft)
        now = self._run.clock.now()
        progress = Progress(hidden=draft, table=plan.name, circumstances="", saved_at=now)
        self._bookkeeping.save(draft, SyncState(progress=progress))  # For the sweep.
        return self.create()

    def create(self) -> None:
        """Like `begin_writing`, but others see a new table at once if DDL commits."""
        plan, session, storage = self._plan, self._session, self._session.storage
        session.begin_writing()
        if plan.exists:
            return
        self._claim()
        if plan.name.schema:
            storage.create_schema(plan.name.schema)
        storage.create(plan.place, plan.columns_and_mark, plan.primary_key)
        if not storage.transactional_ddl:
            session.begin_writing()
            give_up = partial(discard, session, self._bookkeeping, plan.place)
            self._cleanup.push(lambda failed, *_: give_up() if failed else None)

    def take_over(self, filled: Name) -> None:
        """Make the new table of one that has its columns and rows."""
        self._plan.hidden[self._plan.name] = filled
        self._claim()
        if self._session.storage.transactional_ddl:
            self.publish()

    def finish(self) -> None:
        if not self._plan.exists:
            self._session.storage.created(self._plan.place, self._plan.primary_key)

    def publish(self) -> None:
        """Give the table its name. If that commits, the bookkeeping is in before it shows."""
        plan, storage = self._plan, self._session.storage
        if plan.name in plan.hidden and (storage.transactional_ddl or not storage.held):
            publish(self._session, self._bookkeeping, {plan.name: plan.hidden.pop(plan.name)})

    def drop_unfilled(self) -> bool:
        """Drop the table if a first load has left it empty in its last step. Return whether."""
        plan, session = self._plan, self._session
        if session.storage.transactional_ddl or not (plan.exists and plan.state.created):
            return False
        unfinished = self._bookkeeping.state(hidden_name(self._run.job, plan.name)).progress
        is_as_made = [column.name for column in plan.existing] == plan.state.columns
        if not (unfinished and is_as_made and is_empty(session, plan.name)):
            return False
        self._run.fence()
        session.connection.commit()  # Firebird drops no table that its transaction has read.
        drop(session, self._bookkeeping, plan.name)
        session.commit()
        return True

    def _claim(self) -> None:
        """It comes first: where DDL commits, a crash must not leave a table that is nobody's."""
        self._run.fence()
        self._bookkeeping.disown(self._plan.name)
        if not (self._session.storage.transactional_ddl or self._plan.name in self._plan.hidden):
            self._bookkeeping.save(self._plan.name, self._plan.state_before_rows())

    def _can_hide(self) -> bool:
        name, storage = self._plan.name, self._session.storage
        is_needed = storage.transactional_ddl or self._plan.mentions(name)
        return not is_needed and storage.may_rename(name)

    def preview(self) -> None:
        plan, context = self._plan, self._context
        for change in plan.changes if plan.exists else ["create the table"]:
            context.note(change)
        for name in plan.dropped:
            if context.options.mode is Mode.VERIFY and plan.has_values(self._session, name):
                raise HeadraceError(
                    f"Column {name} of {plan.name} still has values, though the job drops it. "
                    "Run the job."
                )

    def clear_dropped(self) -> None:
        plan = self._plan
        for name in set(plan.dropped).intersection(plan.state.columns):
            self._session.storage.allow_changes(plan.name)
            table = plan.name.clause(name)
            clearing = table.update().where(table.c[name].is_not(None), plan.scope(table))
            self._session.connection.execute(clearing.values({name: sa.null()}))
