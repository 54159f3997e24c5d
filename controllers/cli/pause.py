"""headrace pause"""

from .invocation import Invocation


def main(call: Invocation) -> int:
    call.app.operations.pause(job := call.arguments.job)
    call.say(f"{job or 'The scheduler'} is paused. Manual runs and work in progress go on.")
    return 0
