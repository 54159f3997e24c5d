"""headrace serve"""

import gc

from .invocation import Invocation


def main(call: Invocation) -> int:
    gc.set_threshold(10_000, 10, 10)  # Short pauses matter more here than in a single run.
    call.app.serve(call.arguments.host, call.arguments.port)
    return 0
