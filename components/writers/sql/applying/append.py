"""Adds staged rows to a table without a key, whatever it holds already."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from .....framework import HeadraceError
from ....halving import failures
from ..loading.loader import ROW_NUMBER, Loaded
from ..loading.rejects import Rejects, refusal
from ..options import Mode, SyncContext
from ..planning.plan import TablePlan
from ..receipt import Receipt
from .replacement import count_shared


def for_files(context: SyncContext) -> SyncContext:
    """Return the context for a drop folder's files, of which none has all rows."""
    options = context.options
    if options.write_mode == "replace":
        raise HeadraceError("Each file would replace the rows of the earlier ones. Leave mode out.")
    if options.removes_missing and options.mode is not Mode.VERIFY:
        context.note("no row counts as missing, since no file has all rows")
    return replace(context, options=replace(options, on_missing="keep", mark_column=None))


class Append:
    """`review` comes first; then `preview` or `write`."""

    def __init__(
        self, context: SyncContext, plan: TablePlan, loaded: Loaded, receipt: Receipt
    ) -> None:
        self._context, self._plan, self._loaded, self._receipt = context, plan, loaded, receipt
        self._session, self._counts = context.session, context.part.counts

    def review(self) -> None:
        self._counts.inserted = self._loaded.count
        if self._context.options.mode is Mode.VERIFY and self._plan.exists:
            self._counts.inserted -= count_shared(self._session, self._plan, self._loaded.table)

    def preview(self) -> None:
        self._counts.deleted += self._receipt.remove_corrected(self._loaded)

    def write(self, rejects: Rejects) -> None:
        plan, session = self._plan, self._session
        self._counts.deleted += self._receipt.remove_corrected(self._loaded)
        given = plan.incoming.columns
        stage = self._loaded.table.clause(*{*plan.names, *plan.incoming.names, ROW_NUMBER.name})
        rows, number = sa.select(*(stage.c[name] for name in plan.names)), stage.c[ROW_NUMBER.name]

        def attempt(numbers: Sequence[int]) -> str | None:
            self._context.run.checkpoint()
            some = rows.where(number.between(numbers[0], numbers[-1]))
            return refusal(session, partial(session.storage.insert, plan.place, plan.names, some))

        if not self._loaded.numbered:
            session.storage.insert(plan.place, plan.names, rows)
        else:
            session.storage.check_at_once()
            for bad, why in failures(range(self._counts.read), attempt):
                own = sa.select(*(stage.c[column.name] for column in given))
                row = session.transfer.first(
                    own.where(number == sa.literal_column(f"{bad:d}")), given
                )
                rejects.add(row or (), None, why.removeprefix("is refused: "))
                self._counts.inserted -= 1
        session.storage.advance_ids(plan.place, plan.names)
