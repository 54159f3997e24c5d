"""headrace history"""

from ...framework.store import Search
from ..wording import outcome, took
from .invocation import Invocation
from .text import moment, table


def main(call: Invocation) -> int:
    given, app = call.arguments, call.app
    runs = app.store.history.search(Search(limit=given.limit, before=given.before, job=given.job))
    if given.job and not runs:
        app.jobs.settings(given.job)  # A job that has left the config still has its history.
    if given.json:
        call.say_json(runs)
        return 0
    zone = app.clock.zone
    rows = [
        [
            str(run.id),
            run.job,
            outcome(run),
            moment(run.started_at, zone),
            took(run.started_at, run.finished_at),
            run.counts.read,
            run.counts.changed,
            run.requested_by,
            run.error,
        ]
        for run in runs
    ]
    heading = "Run", "Job", "Status", "Started", "Took", "Read", "Changed", "By", "Error"
    call.say(table(heading, rows) or "No runs yet.")
    return 0
