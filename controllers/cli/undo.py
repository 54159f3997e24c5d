"""headrace undo"""

from ..data_quality import undoing, undoing_from_journal
from .invocation import Invocation
from .run import report


def main(call: Invocation) -> int:
    app, id, started = call.app, call.arguments.id, call.arguments.started
    if not started and (past := app.store.history.get(id)):
        job, options = past.job, undoing(past)
    else:
        job, options = undoing_from_journal(app.jobs, app.secrets, id, started)
    return report(call, call.execute(job, options))
