"""The command line, as if on a machine of its own: MACHINE names it, and SKEW sets its clock off.

LEASE shortens the leases, so that a test need not wait 45 s for one to run out.
"""

import os
import socket
from datetime import timedelta

from headrace.__main__ import main
from headrace.framework import Clock, store

if __name__ == "__main__":
    socket.gethostname = lambda: os.environ["MACHINE"]
    store.LEASE = float(os.environ.get("LEASE", store.LEASE))
    now, skew = Clock.now, timedelta(seconds=float(os.environ.get("SKEW", 0)))
    Clock.now = lambda clock: now(clock) + skew
    main()
