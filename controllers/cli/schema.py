"""headrace schema"""

from ...framework.wiring import reference
from .invocation import Invocation


def main(call: Invocation) -> int:
    call.say_json(reference.schema())
    return 0
