"""A first load that has all its rows, and has yet to become its table."""

from copy import copy
from dataclasses import dataclass

import sqlalchemy as sa

from ..bookkeeping import CursorPosition
from ..options import SyncContext
from ..planning.plan import TablePlan
from .loader import ROW_NUMBER, Loaded, Loader
from .rejects import Rejects
from .unfinished import Progress


@dataclass(frozen=True, kw_only=True)
class Filled(Loaded):
    """The rows are in the hidden table of their `progress`."""

    progress: Progress
    is_stage: bool
    """Whether the real table is to be filled from this one, rather than be this one renamed."""
    is_small: bool
    """Whether they took no commit on the way."""

    def staged(self, context: SyncContext, plan: TablePlan, rejects: Rejects) -> Loaded:
        """Return them as staged rows: with numbers, if the real table may reject some."""
        if not self.progress.sifted:
            return Loaded(self.table, self.count, has_every_key=False, unique=self.unique)
        storage, names = context.session.storage, plan.incoming.names
        columns = Loader(context, plan.incoming, None, rejects).staged_columns(numbered=True)
        stage = context.cleanup.enter_context(storage.staging(plan.name, columns, "filled"))
        number = storage.row_number() - sa.literal_column("1")
        rows = sa.select(*self.table.clause(*names).c, number)
        storage.insert(stage, [*names, ROW_NUMBER.name], rows)
        return Loaded(stage, self.count, has_every_key=False, numbered=True)


@dataclass(frozen=True)
class Preload:
    """A new table's rows, read before the transaction that it shares with other tables."""

    filled: Filled
    read: int
    notes: list[str]
    reached: CursorPosition | None
    """How far its cursor had come before they were read."""
    position: str | None
    """The same for the source's record of changes."""
    bad_rows: Rejects

    def rejects(self) -> Rejects:
        """Return a copy, since that transaction may add some and then be repeated."""
        rejects = copy(self.bad_rows)
        rejects.rows, rejects.orphans = list(rejects.rows), list(rejects.orphans)
        return rejects
