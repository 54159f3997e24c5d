"""What a data-quality task is given, and what it returns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Protocol, Self

from pydantic import BeforeValidator
from sqlalchemy import Connection

from .channel import CommunicationChannel
from .context import RunContext
from .database import Database
from .runs import Counts, Part, Sample
from .settings import Duration, duration

if TYPE_CHECKING:
    from .logic import TaskSession


def _age(value: object) -> timedelta:
    if isinstance(value, str) and re.fullmatch(r"[\d.\s]+m\s*", value, re.I):
        raise ValueError('m means minutes. Write months as days ("180d"), or minutes as "0h6m"')
    if not (age := duration(value)):
        raise ValueError("give a length of time above zero")
    return age


Age = Annotated[Duration, BeforeValidator(_age)]
"""How long rows are kept. Taking months for minutes would lose them."""


@dataclass
class Findings:
    """How many rows a task found at fault, and what became of them."""

    found: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    """Put right by someone else before the task came to them."""
    left: int = 0
    """Still at fault, because no repair was safe."""
    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def changed(self) -> int:
        return self.inserted + self.updated + self.deleted

    def count(self, outcome: str, rows: int = 1) -> None:
        """Add to the count of this name."""
        setattr(self, outcome, getattr(self, outcome) + rows)

    def __add__(self, other: Findings) -> Findings:
        return Findings(**{name: own + getattr(other, name) for name, own in vars(self).items()})


class WindowClosed(BaseException):
    """The job's window has ended. The rest of the work waits for the next run."""


@dataclass
class Assignment:
    """One task's turn on the database.

    As a context manager it commits what the block did, or rolls it back after an error or in a
    dry run. `Assignment(connection)` is ready for a unit test.
    """

    connection: Connection
    run: RunContext = field(default_factory=RunContext)
    part: Part = field(default_factory=lambda: Part(name="task"))
    lock_timeout: timedelta = timedelta(seconds=30)
    undo_until: datetime | None = None
    """When the journal of this run expires. None: never."""

    @cached_property
    def session(self) -> TaskSession:
        """An ORM session on the connection."""
        from .logic import TaskSession  # The ORM is slow to import, and few jobs need it.

        return TaskSession(self.connection, self.run)

    def checkpoint(self) -> None:
        """Call between batches: raises if the run is cancelled or its window has ended."""
        self.run.checkpoint()
        if (until := self.run.options.until) and self.run.clock.now() >= until:
            raise WindowClosed

    def report(self, findings: Findings) -> None:
        """Record the findings so far, so that they are kept if the task is stopped."""
        self.part.found = findings.found
        self.part.samples, self.part.notes = list(findings.samples), list(findings.notes)
        self.part.counts = Counts(
            read=findings.found,
            inserted=findings.inserted,
            updated=findings.updated,
            deleted=findings.deleted,
            unchanged=findings.unchanged,
            rejected=findings.left,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        session: TaskSession | None = vars(self).pop("session", None)
        try:
            if not error and not self.run.options.dry_run:
                if session:
                    session.commit()
                if self.connection.in_transaction():
                    self.run.fence()
                    self.connection.commit()
        finally:
            if session:
                session.close()
            self.connection.rollback()


class QualityTask(CommunicationChannel[Findings | None, Assignment], Protocol):
    """Finds what is wrong in a database, and may repair it.

    It declares `supports_dry_run` if it may be run and then rolled back. It may also have
    `validate(assignment)`, which raises if the task cannot work, or returns a list of advice.
    """


class Journal(CommunicationChannel[Findings, Assignment], Protocol):
    """Reverses what the assignment's task did in the run that `options.undo` names."""

    def tasks(self, assignment: Assignment) -> Sequence[str]:
        """Return the tasks that it holds of that run, the last one first."""
        ...

    def starts(self, assignment: Assignment, run: int) -> Sequence[datetime]:
        """Return when each of this job's runs with that id started, in whichever job store."""
        ...

    def expire(self, assignment: Assignment) -> None:
        """Forget the runs whose time is up."""


class OpenSession(Protocol):
    """An open connection, which can say what its errors mean."""

    connection: Connection

    def message(self, error: BaseException, /) -> str: ...


class LiveDatabase(Database, Protocol):
    """A database that others use meanwhile."""

    @property
    def address(self) -> str: ...

    @property
    def journal(self) -> Journal: ...

    def session(
        self, run: RunContext, *, lock_timeout: timedelta
    ) -> AbstractContextManager[OpenSession]:
        """Open a connection that cancelling the run interrupts, and whose lock waits time out."""
        ...
