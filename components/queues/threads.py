"""The default queue: this process does the work."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import process_time, sleep
from traceback import format_exc
from typing import Any

from loguru import logger

from ...framework.queues import Performer
from ...framework.secrets import Secrets

Task = Callable[[], object]

_PATIENCE = 0.002
"""Seconds for which one task may keep others waiting."""
_LINGER = 0.005
"""Seconds for which outcomes may wait for more offers to share their visit to the store."""


class ThreadQueue:
    """Runs in as many threads as it takes for no lane to wait for another.

    The store is visited by one thread at a time, with all that has gathered since the last visit.
    So a busy service shares one sync to disk among many runs, and an idle one adds no delay.
    """

    trouble: str | None = None

    def __init__(self, runner: Performer[Any], secrets: Secrets) -> None:
        self._runner, self._line = runner, _Line(secrets)
        self._for_the_store = _Batches(self._exchange, self._line)
        self._recorded = defaultdict[str, _Batches](lambda: _Batches(runner.follow_up, self._line))
        """By lane, so that a job's alerts keep their order, and a slow one holds up no other's."""

    def offer(self, lane: str, id: int) -> None:
        self._line.threads.catch_up()
        self._for_the_store.add((lane, None))

    def _exchange(self, batch: list[tuple[str, Any]]) -> None:
        ending = {lane for lane, work in batch if work}
        if ending and any(lane not in ending for lane, _ in batch):
            # Offers that come while runs end are seldom the last: let the next share this visit.
            sleep(_LINGER)
            batch += self._for_the_store.take()
        ended = [work for _, work in batch if work]
        try:
            for run in self._runner.exchange(ended, {lane for lane, _ in batch}).items():
                self._line.add(partial(self._perform, *run))
        finally:
            for lane, work in batch:
                if work:
                    self._recorded[lane].add(work)

    def _perform(self, lane: str, work: Any) -> None:
        if self._runner.perform(work):
            self._for_the_store.add((lane, work))


class _Batches:
    """Hands what has gathered to one call at a time, in order."""

    def __init__(self, handle: Callable[[list[Any]], object], line: "_Line") -> None:
        self._handle, self._line = handle, line
        self._items: list[Any] = []
        self._lock, self._in_line = Lock(), False

    def add(self, *items: Any) -> None:
        with self._lock:
            self._items += items
            if self._items and not self._in_line:
                self._line.add(self._drain)
                self._in_line = True

    def take(self) -> list[Any]:
        with self._lock:
            batch, self._items = self._items, []
        return batch

    def _drain(self) -> None:
        try:
            self._handle(self.take())
        finally:
            self._in_line = False
            self.add()  # What has come meanwhile.


class _Line:
    """Quick tasks share one thread, as several would only fight over the interpreter.

    Whenever the line is held up, the tasks at work keep their threads, and twice as many take over.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self.threads, self._lock = secrets, _Threads(), Lock()
        self._waiting: deque[Task] = deque()
        self._shift: object | None = None
        """Stands for the threads that are working through the line."""
        self._hands, self._taken, self._watched = 0, 0, False

    def add(self, task: Task) -> None:
        with self._lock:
            self._waiting.append(task)
            if not self._shift:
                self._begin_shift(hands=1)
            elif not self._watched:
                self._watched = True
                self.threads.start(self._watch)

    def _begin_shift(self, hands: int) -> None:
        self._shift, self._hands = object(), min(hands, len(self._waiting))
        for _ in range(self._hands):
            self.threads.start(partial(self._work, self._shift))

    def _work(self, shift: object) -> None:
        while True:
            with self._lock:
                if self._shift is not shift:
                    return
                if not self._waiting:
                    self._shift = None
                    return
                task, self._taken = self._waiting.popleft(), self._taken + 1
            try:
                task()
            except Exception:
                logger.error("Unexpected error in the queue\n{}", self._secrets.hide(format_exc()))

    def _watch(self) -> None:
        while True:
            seen, spent = self._taken, process_time()
            sleep(_PATIENCE)
            with self._lock:
                # Where the interpreter is what is short, more threads would only slow the line.
                busy = process_time() - spent > _PATIENCE / 2
                if self._taken - seen > (0 if busy else self._hands):
                    continue
                if not self._waiting:
                    self._shift, self._watched = None, False
                    return
                self._begin_shift(2 * self._hands)


class _Threads:
    """A pool with no upper bound, which shrinks to nothing when idle.

    Its threads are daemons, or a run that ignores its cancellation would keep the process alive.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._lock, self._idle = Lock(), 0

    def start(self, task: Task) -> None:
        with self._lock:
            self._tasks.put(task)
            self._keep_one_idle()

    def catch_up(self) -> None:
        """Start what had to wait because the system had no thread to give."""
        with self._lock:
            self._keep_one_idle()

    def _keep_one_idle(self) -> None:
        if not self._idle and not self._tasks.empty():
            try:
                Thread(target=self._serve, name="run", daemon=True).start()
                self._idle += 1
            except RuntimeError as error:
                logger.warning("The queue waits for a thread: {}", error)

    def _serve(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=10)
            except Empty:
                task = None
            with self._lock:
                self._idle -= 1
                self._keep_one_idle()
            if task is None:
                return
            task()
            with self._lock:
                self._idle += 1
