"""A staging table that the rows of a first load pass through, one commit's worth at a time."""

from contextlib import ExitStack

import sqlalchemy as sa

from .....framework import Row
from ....databases.portable import Name
from ....values import fit_column
from ..options import SyncContext
from ..planning.plan import TablePlan
from .loader import ROW_NUMBER, Loader
from .unfinished import Bound, Progress


class Sieve:
    """If the progress is `sifted`, it keeps bad rows out, and notes them for a later try."""

    def __init__(self, context: SyncContext, plan: TablePlan, progress: Progress) -> None:
        self._plan, self._progress, self._storage = plan, progress, context.session.storage
        self._key = [(plan.mappings.index(one), one.source.type) for one in plan.key]
        self._lifetime = context.cleanup.enter_context(ExitStack())
        self.sifts = progress.sifted

    def renew(self, loader: Loader) -> None:
        """Make an empty `table`, as is due after each commit. This may commit too."""
        self._lifetime.close()
        columns = loader.staged_columns(numbered=self.sifts)
        staging = self._storage.staging(self._plan.name, columns)
        self.table: Name = self._lifetime.enter_context(staging)

    def note(self, number: int, row: Row) -> None:
        """Take note of a rejected row."""
        progress = self._progress
        progress.rejected.append(number)
        fits = not any(row[n] is None or fit_column([row[n]], type)[1] for n, type in self._key)
        key = Bound.of(tuple(row[n] for n, _ in self._key)) if self._key and fits else None
        if key and progress.rejected_keys is not None:
            progress.rejected_keys.append(key)
        else:
            progress.rejected_keys = None

    def pour(self) -> None:
        """Add the good rows to those of the earlier commits."""
        names = self._plan.names
        *own, number = self.table.clause(*names, ROW_NUMBER.name).c
        good = sa.select(*own).where(number.is_not(None)) if self.sifts else sa.select(*own)
        self._storage.insert(self._progress.hidden, names, good)
