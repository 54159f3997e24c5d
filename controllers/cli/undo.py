"""headrace undo"""

from ..data_quality import undoing
from .invocation import Invocation
from .run import report


def main(call: Invocation) -> int:
    past = call.app.operations.get(call.arguments.id)
    return report(call, call.execute(past.job, undoing(past)))
