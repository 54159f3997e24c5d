"""headrace run"""

from loguru import logger

from ...framework import Run, RunOptions, Status
from ..app import user
from .invocation import Invocation
from .summary import summary


def main(call: Invocation) -> int:
    given = call.arguments
    options = RunOptions(
        dry_run=given.dry_run, force=given.force, full=given.full, allow_deletes=given.allow_deletes
    )
    if not given.queue:
        return report(call, call.execute(given.job, options, given.by))
    run = call.app.operations.submit(given.job, given.by or user(), options)
    if not any(process.role == "serve" for process in call.app.store.processes.alive()):
        logger.warning("No service is running. The run waits until `headrace serve` starts.")
    return report(call, run)


def report(call: Invocation, run: Run) -> int:
    """Print a run, and return the exit status that goes with it."""
    if getattr(call.arguments, "json", False):
        call.say_json(run)
    else:
        call.say(summary(run))
    return int(run.status is Status.FAILED)
