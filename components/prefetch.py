"""Overlaps reading with writing, or with other reading."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any, TypeVar

from ..framework import RunContext

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def prefetch(items: Generator[T], run: RunContext) -> Iterator[Iterator[T]]:
    """Have another thread keep two items ready. Its error comes out in the item's place."""
    ready: Queue[tuple[bool, Any]] = Queue(2)
    enough = Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((True, item))
                    if enough.is_set():
                        return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    def consume() -> Iterator[T]:
        while True:
            run.checkpoint()
            try:
                more, item = ready.get(timeout=0.2)
            except Empty:
                continue
            if more:
                yield item
            elif item is None:
                return
            else:
                raise item

    thread = Thread(target=produce, name=f"{run.job} reader", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        enough.set()
        # A source that hangs is left behind, once the run has been told to stop.
        while thread.is_alive() and not (run.stop_reason and ready.empty()):
            with suppress(Empty):
                ready.get_nowait()
            thread.join(0.01)
        thread.join(5)


def overlapped(work: Callable[[T], R], items: Iterable[T], threads: int = 2) -> Iterator[R]:
    """Like `map`, but works in threads while the next is being made."""
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque[Future[R]]()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def in_turn(sources: Iterable[Generator[T]], at_once: int, run: RunContext) -> Generator[T]:
    """The items of each source in turn, with up to `at_once` of them at work."""
    if at_once == 1:
        for source in sources:
            yield from source
        return
    waiting, started = iter(sources), deque[tuple[Iterator[T], ExitStack]]()
    try:
        while True:
            for source in islice(waiting, at_once - len(started)):
                stack = ExitStack()
                started.append((stack.enter_context(prefetch(source, run)), stack))
            if not started:
                return
            yield from started[0][0]
            started.popleft()[1].close()
    finally:
        for _, stack in started:
            stack.close()
