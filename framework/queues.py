"""How a stored run reaches a process that works on it."""

from collections.abc import Callable, Sequence, Set
from typing import Protocol, TypeVar

TActive = TypeVar("TActive")


class RunQueue(Protocol):
    """Carries hints, not runs: the store decides what runs, so a hint may be lost or repeated."""

    trouble: str | None
    """What keeps offers from getting through just now."""

    def offer(self, lane: str, id: int) -> None:
        """Have some process try to claim this run. Returns at once.

        The service offers a run when it is queued, and each second while it could be claimed.
        """


class Broker(RunQueue, Protocol):
    """A queue whose offers reach other machines."""

    def check(self) -> None:
        """Raise `HeadraceError` if it cannot be used."""

    def consume(
        self, queues: Sequence[str], take: Callable[[int], object], has_room: Callable[[], bool]
    ) -> None:
        """Hand each offered id to `take` while there is room. Returns only if it cannot go on."""

    def wake(self) -> None:
        """Have `consume` ask again whether there is room."""


class RunSteps(Protocol[TActive]):
    """The runner, as a queue sees it. Each claimed run passes these steps, in this order."""

    def finish_and_claim(self, ended: Sequence[TActive], lanes: Set[str]) -> dict[str, TActive]:
        """Store these outcomes and further attempts, and claim the next run in each free lane."""
        ...

    def execute(self, active: TActive) -> bool:
        """Do the run. Return False if it was given up on, so that no outcome is left to store."""
        ...

    def release(self, active: TActive) -> None:
        """Send the alerts of a finished run, which may take a while, and let go of it."""
