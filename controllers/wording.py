"""How the command line and the dashboard both put a run into words."""

import re
from datetime import datetime, timedelta

from ..framework import Run, Status
from ..framework.schedules import spell

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that no row's value can steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def outcome(run: Run) -> str:
    """Such as "Failed (timeout)" or "Complete (dry run)"."""
    options = run.options
    kind = "verify" if options.verify else "dry run" if options.dry_run else None
    notes = [
        f"{run.percent_complete}%" if run.status is Status.PROCESSING else None,
        run.reason.replace("_", " ") if run.reason and run.reason != "error" else None,
        kind,
        f"undo of #{options.undo.run}" if options.undo else None,
        f"attempt {run.attempt}" if run.attempt > 1 else None,
    ]
    return f"{run.status} ({', '.join(filter(None, notes))})" if any(notes) else run.status


def took(start: datetime | None, end: datetime | None) -> str | None:
    if not start or not end:
        return None
    seconds = (end - start).total_seconds()
    return f"{seconds:.2f} s" if seconds < 60 else spell(timedelta(seconds=round(seconds)))
