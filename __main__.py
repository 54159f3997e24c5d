"""The command line's process: its settings, and the container's factories."""

import gc
import os
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from .controllers import cli


def _factory(name: str) -> Callable[..., Any]:
    """Return a function of `containers`, which `--help` need not import."""
    return lambda *args, **named: resolve_name(f"headrace.containers:{name}")(*args, **named)


def main() -> None:
    # Arrow's own allocator keeps tens of megabytes for each thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(200_000, 20, 100)  # Start-up makes little garbage, and rows make no cycles.
    sys.setswitchinterval(0.0005)  # A thread that feeds a server needs little time, but at once.
    status = cli.main(sys.argv[1:], _factory("load"), _factory("build"))
    gc.freeze()  # Or the exit would first look through all that the libraries hold.
    sys.exit(status)


if __name__ == "__main__":
    main()
