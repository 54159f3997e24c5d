"""headrace rejects"""

from .invocation import Invocation
from .summary import describe


def main(call: Invocation) -> int:
    samples = call.app.operations.rejects(job := call.arguments.job)
    if call.arguments.json:
        call.say_json(samples)
    else:
        lines = (f"{sample.action}  {describe(sample)}" for sample in samples)
        call.say("\n".join(lines) or f"{job} has no rejected rows.")
    return 0
