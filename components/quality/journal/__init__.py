"""The journal of the built-in tasks, which lives in the database that they repair."""

from datetime import UTC, datetime
from functools import partial

from ....framework import HeadraceError
from ....framework.quality import Assignment, Findings
from ..workspace import Workspace
from .records import JournalTable
from .undo import BatchUndo


class SqlJournal:
    supports_undo = True

    def request(self, assignment: Assignment, /) -> Findings:
        workspace = Workspace(assignment)
        journal = JournalTable(workspace)
        for id, task in _batches(journal, assignment):
            if task == assignment.part.name and (record := journal.read(id)):
                assignment.checkpoint()
                BatchUndo(workspace, journal, record).run(id)
        if left := workspace.findings.left:
            workspace.note(
                f"{left:,} left as they are. They stay in the journal, for another undo."
            )
        return workspace.findings

    def tasks(self, assignment: Assignment) -> list[str]:
        batches = _batches(JournalTable(Workspace(assignment)), assignment)
        return list(dict.fromkeys(task for _, task in batches))

    def starts(self, assignment: Assignment, run: int) -> list[datetime]:
        runs = JournalTable(Workspace(assignment)).runs(run)
        return [datetime.fromtimestamp(run.started, UTC) for run in runs]

    def expire(self, assignment: Assignment) -> None:
        workspace = Workspace(assignment)
        journal = JournalTable(workspace)
        for id in journal.expired():
            assignment.checkpoint()
            workspace.transact(partial(journal.remove, id))


def _batches(journal: JournalTable, assignment: Assignment) -> list[tuple[int, str]]:
    """Return those of the one run that is to be undone."""
    if not (undo := assignment.run.options.undo):
        raise HeadraceError("The run's options name no run to undo.")
    runs = [run for run in journal.runs(undo.run) if run.is_meant_by(undo)]
    moment = (undo.since or assignment.run.started_at).timestamp()
    return min(runs, key=lambda run: abs(run.started - moment)).batches if runs else []
