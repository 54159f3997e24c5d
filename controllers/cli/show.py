"""headrace show"""

from .invocation import Invocation
from .summary import summary
from .text import moment


def main(call: Invocation) -> int:
    run = call.app.operations.get(call.arguments.id)
    log = call.app.store.history.log(run.id)
    if call.arguments.json:
        call.say_json(run.model_dump(mode="json") | {"log": log})
        return 0
    zone = call.app.clock.zone
    lines = [f"{moment(line.at, zone)} {line.level:<7} {line.message}\n" for line in log]
    call.say("".join(lines) + "\n" * bool(lines) + summary(run))
    return 0
