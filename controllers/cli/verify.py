"""headrace verify"""

from ..app import VERIFY
from .invocation import Invocation
from .run import report


def main(call: Invocation) -> int:
    run = call.execute(call.arguments.job, VERIFY)
    return report(call, run) or int(bool(run.counts.changed or run.counts.rejected))
