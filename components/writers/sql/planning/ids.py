"""Keeps the source's ids and the application's apart, in a table that numbers its own rows too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from .....framework import Kind, Pull
from .... import values
from ....databases.portable import ColumnMapping, Name
from ..applying.editing import StagedRows
from ..bookkeeping import Bookkeeping
from ..loading.loader import Loaded
from ..loading.rejects import Rejects, refusal
from ..options import Mode, SyncContext
from .plan import TablePlan

_MOST_REMEMBERED = 10_000


class SharedIds:
    """A row is the application's if it was there before the source's ids had come that far.

    It does nothing unless the key is the table's own numbering.
    """

    def __init__(self, context: SyncContext, plan: TablePlan) -> None:
        self._context, self._plan, self._session = context, plan, context.session
        self._id: ColumnMapping | None = None
        if not plan.ours and len(plan.key) == 1 and plan.key[0].target.type.kind is Kind.INTEGER:
            numbered = plan.key_names[0] in self._session.catalog.generated(plan.name)
            self._id = plan.key[0] if numbered and plan.key[0] in plan.incoming.key else None

    def before_reading(self) -> None:
        """The rows that a table has when it is adopted are the source's, up to its highest id."""
        plan, id, storage = self._plan, self._id, self._session.storage
        if not id or not self._watches():
            self._remember(None, [])
        elif plan.state.highest_id is None:
            highest = self._highest_in(plan.name, id)
            if highest and plan.table.complete:
                highest = min(highest, max(self._of_source(id, Pull()), default=0))
            self._remember(highest, [])
        # Only a database's table has indexes, and so finds its highest key at once.
        is_quick = plan.table.indexes and plan.has_source_key
        if id and is_quick and self._context.writes and storage.reserves_ids:
            for highest in self._of_source(id, Pull(highest=True)):
                if highest > self._highest_in(plan.name, id):
                    storage.reserve_ids(plan.name, id.target.name, highest)

    def before_writing(self, loaded: Loaded, rows: StagedRows, rejects: Rejects) -> None:
        """Move the numbering past the staged ids, and reject the rows whose ids are taken."""
        plan, id, storage = self._plan, self._id, self._session.storage
        if not id or not loaded.count:
            return
        highest = self._highest_in(loaded.table, id)
        if self._context.writes and highest > self._highest_in(plan.name, id):
            storage.reserve_ids(plan.name, id.target.name, highest)
            if storage.reserves_by_inserting:
                insert = partial(rows.insert_one, id.target.name, highest)
                refusal(self._session, insert, keep=False)
        if (reached := plan.state.highest_id) is None:
            return
        own = plan.name.clause(id.target.name).c[0]
        passed = sa.select(own).where(own > reached, own <= highest).order_by(own.desc())
        foreign = {*plan.state.foreign_ids, *self._session.connection.scalars(passed)}
        taken = self._settle(foreign, rows, id)
        why = (
            f"the application has given this id to a row of its own. If equal ids do mean the same "
            f'row, set key = ["{id.source.name}"] under the writer\'s tables.{plan.table.name}'
        )
        for picks in rows.with_values([id.target.name], [(one,) for one in taken]):
            rows.reject_all(picks, why, rejects)
        latest = sorted(foreign)[-_MOST_REMEMBERED:]
        self._remember(max(reached, highest), sorted({*taken, *latest}))

    def _settle(self, foreign: set[int], rows: StagedRows, id: ColumnMapping) -> list[int]:
        """Return the ids whose rows would be overwritten, and forget those that are now ours."""
        if not foreign:
            return []
        staged, taken = rows.meeting(id.target.name), []
        near = staged.where(staged.selected_columns[0].between(min(foreign), max(foreign)))
        for page in self._session.transfer.read(near, [id.target] * 3):
            for one, is_new, differs in page.data:
                if one in foreign and differs and not is_new:
                    taken.append(one)
                else:
                    foreign.discard(one)
        return taken

    def _highest_in(self, table: Name, id: ColumnMapping) -> int:
        highest = sa.select(sa.func.max(table.clause(id.target.name).c[0]))
        return self._session.connection.scalar(highest) or 0

    def _of_source(self, id: ColumnMapping, pull: Pull) -> Iterator[int]:
        """The highest id of each page."""
        only_ids = replace(pull, columns=(id.source.name,), reject=lambda _: None)
        for page in self._plan.table.pages(only_ids):
            self._context.run.checkpoint()
            ids, _ = values.fit_column([one for (one,) in page.data], id.target.type)
            yield max(filter(None, ids), default=0)

    def _watches(self) -> bool:
        """Not if the user says what a row is, or another job fills other columns of the same."""
        options, run = self._context.options, self._context.run
        if options.table.key or options.table.owns or options.mode is Mode.VERIFY:
            return False
        others = Bookkeeping(self._session, run).entries(self._plan.name).others.values()
        return all(other.displaced for other in others)

    def _remember(self, highest: int | None, foreign: list[int]) -> None:
        known = {"highest_id": highest, "foreign_ids": foreign}
        self._plan.state = self._plan.state.model_copy(update=known)
