"""Lets a writer begin on a table whose source is still being read."""

from collections.abc import Callable
from typing import TypeVar

from ...framework import Counts, Part, Table

T = TypeVar("T")


def on_a_guess(write: Callable[[Table], T], table: Table, part: Part) -> T:
    """`write` must leave nothing behind when it fails, for it is then given the true table."""
    if table.guess:
        notes = list(part.notes)
        try:
            return write(table.guess)
        except Exception:  # Any fault may come of the guess or the waiting. A real one comes again.
            part.counts, part.notes, part.samples = Counts(), notes, []
    return write(table.settled())
