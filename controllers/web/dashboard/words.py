"""Times, numbers, runs and jobs, in the words that the pages use."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Any

from ....framework import Counts, Part, Reason, Run, Status
from ....framework.wiring.blueprints import Blueprint, DatabaseRef
from ...wording import count, outcome, printable, took

_NEAR = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}


@dataclass(frozen=True)
class Times:
    """Tells times as seen from one moment, in one zone. None is the machine's."""

    now: datetime
    zone: tzinfo | None

    def local(self, at: datetime) -> datetime:
        return at.astimezone(self.zone)

    def day(self, day: date) -> str:
        year = "" if day.year == self._today.year else f" {day.year}"
        return _NEAR.get((day - self._today).days) or f"{day.day} {day:%b}{year}"

    @cached_property
    def _today(self) -> date:
        return self.local(self.now).date()

    def moment(self, at: datetime, seconds: bool = False) -> str:
        """Such as "Yesterday 23:30 CET"."""
        at = self.local(at)
        return f"{self.day(at.date())} {at:{'%H:%M:%S' if seconds else '%H:%M'} %Z}"

    def clock(self) -> str:
        return f"{self.local(self.now):%H:%M %Z}"

    def distance(self, at: datetime) -> str:
        """Such as "5 min ago" or "in 2 h"."""
        seconds = (at - self.now).total_seconds()
        return f"in {roughly(seconds)}" if seconds > 0 else f"{roughly(-seconds)} ago"

    def took(self, work: Run | Part) -> str:
        """How long it took, or has taken so far."""
        if work.status is Status.PROCESSING and work.started_at:
            return roughly((self.now - work.started_at).total_seconds())
        return took(work.started_at, work.finished_at) or ""

    def pace(self, part: Part) -> str:
        """The mean rate of a part that is being read, and the time left at that rate."""
        if part.status is not Status.PROCESSING or not part.started_at or not part.counts.read:
            return ""
        rate = part.counts.read / max((self.now - part.started_at).total_seconds(), 0.001)
        left = (part.expected or 0) - part.counts.read
        words = f"{rate:,.{0 if rate >= 10 else 1}f} rows/s"
        return f"{words}, about {roughly(left / rate)} left" if left > 0 else words


def roughly(seconds: float) -> str:
    for unit, size, least in ("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1):
        if seconds >= size * least:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def tone(work: Run | Part) -> str:
    """Picks the shape and colour that go with a status."""
    reason = getattr(work, "reason", None)
    if work.status is Status.FAILED:
        return "stopped" if reason is Reason.CANCELLED else "bad"
    if work.status is Status.COMPLETE:
        return "idle" if reason else "good"
    return "busy" if work.status is Status.PROCESSING else "waiting"


def changes(counts: Counts) -> str:
    """Such as "3 inserted, 5 updated"."""
    kinds = "inserted", "updated", "deleted", "rejected"
    said = ", ".join(f"{number:,} {kind}" for kind in kinds if (number := getattr(counts, kind)))
    return said or ("no changes" if counts.read else "")


def ends(job: Blueprint) -> tuple[str, str]:
    """A job's source and target, which may hold secrets. One without a reader names its work."""
    given = job.arguments
    if "reader" in given and "writer" in given:
        return _place(given["reader"]), _place(given["writer"])
    lists = (count(len(given[key]), key[:-1]) for key in ("tasks", "steps") if key in given)
    database = given.get("database")
    return next(lists, job.type), database.name if isinstance(database, DatabaseRef) else ""


def _place(component: Any) -> str:
    if not isinstance(component, Blueprint):
        return ""
    given = component.arguments
    if isinstance(database := given.get("database"), DatabaseRef):
        return ".".join(map(str, filter(None, [database.name, given.get("schema")])))
    if url := given.get("url"):
        return str(url).partition("?")[0]
    path = given.get("path") or component.type
    return path.name if isinstance(path, Path) else str(path)


FILTERS: dict[str, Callable[..., Any]] = {
    "number": "{:,}".format,
    **{made.__name__: made for made in (changes, count, outcome, printable, tone)},
}
