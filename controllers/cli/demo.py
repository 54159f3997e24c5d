"""headrace demo"""

from ...framework import RunOptions, Status
from .. import demo
from ..demo.delivery import serving
from .invocation import Invocation
from .summary import summary


def main(call: Invocation) -> int:
    given = call.arguments
    given.config = given.folder / demo.CONFIG
    if demo.create(given.folder):
        call.say(f"Wrote sample data and {given.config}.")
    else:
        call.say(f"Using the demo in {given.folder}, as it is.")
    failed = False
    with serving(given.folder):
        for job in call.app.jobs:
            run = call.execute(job, RunOptions(), "Demo")
            call.say(f"\n{summary(run)}")
            failed |= run.status is Status.FAILED
        if given.serve:
            from .serve import main as serve

            return serve(call)
    call.say(f"\nEdit {given.config} as you like. In its folder, try:")
    call.say("  headrace status\n  headrace run ConnectProd\n  headrace verify ConnectProd")
    call.say("For the dashboard, run the demo again with --serve.")
    return int(failed)
