"""Asks what may hang, such as a database or a file on a share, without hanging with it."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread
from time import monotonic
from typing import Generic, Self, TypeVar

from ...framework import HeadraceError

T = TypeVar("T")

_PATIENCE = 2.0


class Prober(Generic[T]):
    """Has at most one call of `ask` under way, in a thread, and keeps its result for a while."""

    def __init__(self, subject: str, ask: Callable[[], T], fresh_for: float = 0) -> None:
        self._subject, self._ask, self._fresh_for = subject, ask, fresh_for
        self._lock, self._future = Lock(), Future[T]()
        self._began = self._stale_at = float("-inf")

    def start(self) -> Self:
        with self._lock:
            if monotonic() >= self._stale_at:
                self._began, self._stale_at, self._future = monotonic(), float("inf"), Future()
                Thread(target=self._probe, args=[self._future], daemon=True).start()
        return self

    def result(self) -> T:
        """Return or raise what `ask` did. Raises `HeadraceError` if it takes too long."""
        with self._lock:
            future, began = self._future, self._began
        if not wait([future], max(0, began + _PATIENCE - monotonic())).done:
            raise HeadraceError(f"{self._subject} gave no answer within {_PATIENCE:.0f} s.")
        return future.result()

    def _probe(self, future: Future[T]) -> None:
        try:
            result, settle = self._ask(), future.set_result
        except Exception as error:
            result, settle = error, future.set_exception
        self._stale_at = monotonic() + self._fresh_for
        settle(result)  # pyright: ignore[reportArgumentType]
