"""The default queue: this process does the work, with a thread for each run."""

from collections.abc import Callable
from threading import Lock, Thread
from traceback import format_exc
from typing import Any

from loguru import logger

from ...framework.queues import RunSteps
from ...framework.secrets import Secrets


class ThreadQueue:
    """One thread at a time visits the store, with all that has gathered since the last visit.

    So a busy service shares one sync to disk among many runs, and an idle one adds no delay.
    """

    trouble: str | None = None

    def __init__(self, runner: RunSteps[Any], secrets: Secrets) -> None:
        self._runner, self._secrets = runner, secrets
        self._pending: list[tuple[str, Any]] = []
        """Lanes to claim in, each with the run that has just ended there, or None."""
        self._lock, self._visiting = Lock(), False
        self._alerts: dict[str, Thread | None] = {}

    def offer(self, lane: str, id: int) -> None:
        self._add(lane, None)

    def _add(self, lane: str, ended: Any) -> None:
        with self._lock:
            self._pending.append((lane, ended))
            idle, self._visiting = not self._visiting, True
        if idle:
            self._spawn(self._visit_while_needed)

    def _visit_while_needed(self) -> None:
        while True:
            with self._lock:
                batch, self._pending, self._visiting = self._pending, [], bool(self._pending)
            if not batch:
                return
            self._guarded(self._visit, batch)

    def _visit(self, batch: list[tuple[str, Any]]) -> None:
        ended, lanes = [active for _, active in batch if active], {lane for lane, _ in batch}
        try:
            for lane, active in self._runner.finish_and_claim(ended, lanes).items():
                self._spawn(self._execute, lane, active)
        finally:
            for lane, active in batch:
                if active:
                    self._alerts[lane] = self._spawn(self._release, active, self._alerts.get(lane))

    def _execute(self, lane: str, active: Any) -> None:
        if self._runner.execute(active):
            self._add(lane, active)

    def _release(self, active: Any, previous: Thread | None) -> None:
        """A lane's alerts keep their order, and a slow one holds up no run."""
        if previous:
            previous.join()
        self._runner.release(active)

    def _spawn(self, task: Callable[..., object], *arguments: Any) -> Thread | None:
        # A daemon, or a run that ignores its cancellation would keep the process alive.
        thread = Thread(target=self._guarded, args=[task, *arguments], name="run", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system has no thread to give.
            return self._guarded(task, *arguments)
        return thread

    def _guarded(self, task: Callable[..., object], *arguments: Any) -> None:
        try:
            task(*arguments)
        except Exception:
            logger.error("Unexpected error in the queue\n{}", self._secrets.hide(format_exc()))
