"""Notices that an import is about to undo what a repair has put into its table."""

from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from ..applying.editing import StagedRows
from ..options import Mode, SyncContext
from .plan import TablePlan


def warn_of_undone_repairs(context: SyncContext, plan: TablePlan, rows: StagedRows) -> None:
    """The two jobs would take turns for ever, and each would report a success."""
    session = context.session
    journal = session.catalog.bookkeeping("journal")
    if context.options.mode is Mode.VERIFY:
        return
    if journal.table not in session.catalog.tables(journal.schema):
        return
    from ....quality.journal.updates import latest_updates  # Most imports do without it.

    # The login need not be allowed to read another's journal.
    with suppress(DBAPIError), session.savepoint():
        for update in latest_updates(session, plan.name):
            mapping = next((m for m in plan.mappings if m.target.name == update.column), None)
            if not mapping or not rows.is_updated(mapping):
                continue
            undone = rows.overwriting(mapping, update.rows, update.key, update.value)
            if session.connection.scalar(undone.limit(1)):
                _warn(context, update.job, update.task, update.column)


def _warn(context: SyncContext, job: str, task: str, column: str) -> None:
    text = (
        f"this import undoes what job {job} ({task}) put into column {column}. To let the repair "
        "last, list the column under insert_only, or repair the source"
    )
    if text not in context.part.notes:
        context.run.log.warning("{}: {}", context.part.name, text)
        context.note(text)
