"""Finds the items that make a whole batch fail."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E")


def failures(
    items: Sequence[T], attempt: Callable[[Sequence[T]], E | None]
) -> Iterator[tuple[T, E]]:
    """Pass all items to `attempt`, in order, and yield each that fails alone, with its error.

    `attempt` takes a slice, and returns an error or None. A slice that fails must leave no trace:
    it is halved and tried again. Slices grow again as they pass.
    """
    start, size = 0, len(items)
    while some := items[start : start + size]:
        error = attempt(some)
        if error is None:
            start, size = start + len(some), 2 * size
        elif len(some) > 1:
            size = len(some) // 2
        else:
            yield some[0], error
            start += 1
