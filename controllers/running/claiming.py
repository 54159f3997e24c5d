"""Takes runs from the store, and holds them under a lease until they are released."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Condition, Thread
from time import monotonic, sleep

from ...framework import Reason, Run
from ...framework.store import JobStore, StoreUnavailable
from .active import ActiveRun
from .jobs import Jobs
from .owners import new_owner

_RENEWAL = 1.0
"""Seconds between renewals. They also carry progress and cancellation between processes."""


class Claims:
    """The runs that this process holds. `give_up` gets one that has outstayed its `grace`."""

    def __init__(
        self, jobs: Jobs, store: JobStore, grace: timedelta, give_up: Callable[[ActiveRun], object]
    ) -> None:
        self._jobs, self._store, self._give_up = jobs, store, give_up
        self._grace = grace.total_seconds()
        self.owner = new_owner()
        self.active: dict[int, ActiveRun] = {}
        self.accepting = True
        self._change, self._claiming, self._keeping = Condition(), 0, False

    @contextmanager
    def claiming(self) -> Iterator[bool]:
        """Tells whether runs may still be taken, and has `close` wait for those being taken."""
        with self._change:
            self._claiming += 1
        try:
            yield self.accepting
        finally:
            with self._change:
                self._claiming -= 1
                self._change.notify_all()

    def hold(self, run: Run, queued: bool) -> ActiveRun:
        """Keep the lease of a run that the store has given to this owner."""
        active = ActiveRun(run, self.owner, self._store, self._jobs, queued)
        with self._change:
            self.active[run.id] = active
            if not self._keeping:
                Thread(target=self._keep_leases, name="leases", daemon=True).start()
                self._keeping = True
        return active

    def release(self, active: ActiveRun) -> None:
        with self._change:
            del self.active[active.run.id]
            self._change.notify_all()
        active.done.set()

    def close(self) -> None:
        """Take no more runs, cancel those at work, and wait a bounded time for their release."""
        with self._change:
            self.accepting = False
            self._change.wait_for(lambda: not self._claiming, timeout=5)
            for active in self.active.values():
                active.by_shutdown = not active.told_to_stop
                active.stop(Reason.CANCELLED)
            self._change.wait_for(lambda: not self.active, self._grace + 5)

    def _keep_leases(self) -> None:
        while self._any_held():
            for active in list(self.active.values()):
                try:
                    self._supervise(active, monotonic())
                except StoreUnavailable:
                    pass  # The lease outlasts a short outage, and after a long one the fence holds.
                except Exception:
                    active.context.log.exception("The lease was not renewed")
            sleep(0.25)

    def _any_held(self) -> bool:
        with self._change:
            self._keeping = bool(self.active)
            return self._keeping

    def _supervise(self, active: ActiveRun, now: float) -> None:
        if not active.ending:
            if not active.told_to_stop and now > active.began + active.timeout.total_seconds():
                active.stop(Reason.TIMEOUT)
            elif active.told_to_stop and now > active.told_to_stop + self._grace:
                Thread(target=self._give_up, args=[active], daemon=True).start()
        if active.holds_lane and now > active.renewed + _RENEWAL:
            active.renew()
