"""Tries a call again after an error that may pass."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TypeVar

from .context import RunContext

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Backoff:
    """How often and how long to try. All times are in seconds."""

    times: float = inf
    """The most tries, the first one included."""
    within: float = inf
    """An error that comes later than this after the start is the last."""
    first: float = 1
    """The wait before the second try."""
    factor: float = 2
    longest: float = inf
    jitter: bool = False
    """Wait a random share of each wait, so that rivals for a lock fall out of step."""

    def call(
        self,
        work: Callable[[], T],
        on: Callable[[Exception], bool],
        run: RunContext | None = None,
        what: str = "",
        asked: Callable[[Exception], float | None] = lambda _: None,
    ) -> T:
        """Return what `work` returns. An error that `on` refuses, or the last, comes out as it is.

        Cancelling the `run` ends a wait. With `what`, its log gets a warning for each further try.
        `asked` gives the wait that an error itself demands, if any.
        """
        deadline, usual = time.monotonic() + self.within, min(self.first, self.longest)
        tries = 0
        while True:
            tries += 1
            try:
                return work()
            except Exception as error:
                if not on(error) or tries >= self.times or time.monotonic() >= deadline:
                    raise
                if (wait := asked(error)) is None:
                    wait = random.uniform(0, usual) if self.jitter else usual
                if run and what:
                    run.log.warning("{} is tried again in {:g} s. {}", what, wait, error)
            (run.sleep if run else time.sleep)(wait)
            usual = min(usual * self.factor, self.longest)
