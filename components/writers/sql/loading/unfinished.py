"""First loads that have stopped halfway: where they are kept, and for how long."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha1
from typing import TYPE_CHECKING, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from .....framework import ColumnType, HeadraceError, Kind, Row
from ....databases import Session
from ....databases.portable import Name
from ....databases.portable.catalog import BOOKKEEPING
from ....databases.portable.transfer import Span
from ....encodings import copy_text
from ..options import Mode

if TYPE_CHECKING:
    from ..bookkeeping import Bookkeeping
    from ..target import TargetDatabase

PREFIX = f"{BOOKKEEPING}load_"
KEPT = timedelta(days=7)


class Bound(BaseModel):
    """A key of the source, as a line."""

    model_config = ConfigDict(defer_build=True)

    line: str
    kinds: list[Kind]

    @classmethod
    def of(cls, key: Row | None) -> Self | None:
        """Return None for one that would not come back the same."""
        with suppress(ValueError, TypeError):
            kinds = [Kind.INTEGER if type(v) is int else ColumnType.of([v]).kind for v in key or ()]
            (line,) = copy_text.encode([key or ()], list(map(ColumnType, kinds)))
            bound = cls(line=line.decode(), kinds=kinds)
            return bound if bound.key == key else None
        return None

    @property
    def key(self) -> Row:
        return copy_text.decode([self.line.encode()], list(map(ColumnType, self.kinds)))[0]


class Progress(BaseModel):
    """How far a first load has come. It commits with the rows."""

    model_config = ConfigDict(defer_build=True)

    hidden: Name
    table: Name
    """The name that it gets when it is whole."""
    circumstances: str
    saved_at: datetime
    rows: int = 0
    after: Bound | None = None
    """It has the source's rows up to this key."""
    has_all: bool = False
    """Whether it has those of every key, and they only wait to be applied."""
    position: str | None = None
    """The source's, from before those rows were read."""
    digests: list[tuple[Bound | None, Bound, str]] = []
    """Without a position: what the source gave as the digest of the rows between two keys."""
    digest: str = ""
    """Of the rows, if they did not come by ranges of their key."""
    sifted: bool = False
    """Whether they came row by row."""
    rejected: list[int] = []
    """The numbers of those that were rejected. They are not among the `rows`."""
    rejected_keys: list[Bound] | None = []
    """None if one of them could not be asked for by its key."""

    @property
    def by_ranges(self) -> bool:
        return bool(self.after) or self.has_all

    @property
    def read(self) -> int:
        return self.rows + len(self.rejected)

    def note(self, digests: Mapping[Span, str]) -> None:
        for (start, end), digest in digests.items():
            lower, upper = Bound.of(start), Bound.of(end)
            if upper and (lower or not start):
                self.digests.append((lower, upper, digest))


def hidden_name(job: str, name: Name, role: str = "") -> Name:
    """It leaves room for an index's number within the 31 characters that some databases allow."""
    return Name(name.schema, PREFIX + sha1(ascii([job, *name, role]).encode()).hexdigest()[:14])


def draft_name(job: str, name: Name) -> Name:
    """For a new table while it is filled from staged rows."""
    return hidden_name(job, name, "draft")


def drop(session: Session, bookkeeping: "Bookkeeping", name: Name) -> None:
    if session.catalog.columns(name):
        session.storage.drop(name)
    bookkeeping.disown(name)


def publish(session: Session, bookkeeping: "Bookkeeping", hidden: Mapping[Name, Name]) -> None:
    """Give tables their names, all at once. `hidden` has those that they have had so far."""
    session.storage.rename({old: new for new, old in hidden.items()})
    for old in hidden.values():
        bookkeeping.disown(old)


def discard(session: Session, bookkeeping: "Bookkeeping", name: Name) -> None:
    """Drop and commit. An error of its own must not hide an earlier one, and a sweep follows."""
    with suppress(Exception):
        drop(session, bookkeeping, name)
        session.commit()


def is_empty(session: Session, name: Name) -> bool:
    any_row = sa.select(sa.literal_column("1")).select_from(name.clause()).limit(1)
    return not session.connection.scalar(any_row)


def _is_superseded(session: Session, name: Name) -> bool:
    """Where DDL commits, a try that ends in the last step may leave the table empty."""
    if not session.catalog.columns(name):
        return False
    return session.storage.transactional_ddl or not is_empty(session, name)


def sweep(target: "TargetDatabase") -> None:
    """Drop any job's loads that nobody has gone on with, or whose table was made in another way."""
    run = target.run
    if target.options.mode is not Mode.WRITE or target.away:
        return
    try:
        with target.connected() as (session, bookkeeping):
            for progress in bookkeeping.loads():
                is_stale = run.clock.now() - progress.saved_at > KEPT
                if is_stale or _is_superseded(session, progress.table):
                    session.begin_writing()
                    with session.exclusive(str(progress.table)):
                        if progress in bookkeeping.loads():
                            drop(session, bookkeeping, progress.hidden)
                            run.log.info("Dropped an unfinished load of {}", progress.table)
                        session.commit()
    except HeadraceError as error:
        run.checkpoint()
        run.log.warning("Could not drop unfinished loads: {}", error)
