"""The writer's bookkeeping. It lives in the target, so that it follows a backup and restore."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from hashlib import sha1
from itertools import chain
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from ....framework import Column, ColumnType, HeadraceError, Kind, RunContext, Sample
from ....framework.runs import RejectedRow
from ...databases import Session
from ...databases.portable import Name
from .loading.unfinished import PREFIX, Progress

_ID = Column("id", ColumnType(Kind.TEXT, 40), nullable=False)
_JOB = Column("job", ColumnType(Kind.TEXT, 200))
_TARGET = Column("target", ColumnType(Kind.TEXT, 300))
_DOCUMENT = ColumnType(Kind.TEXT)
_NAME = sa.bindparam("name", type_=sa.String)
_LAYOUTS = {
    "tables": (_ID, _JOB, _TARGET, Column("state", _DOCUMENT)),
    "rejects": (
        *(_ID, _JOB, _TARGET),
        Column("rejected_at", ColumnType(Kind.INTEGER)),  # Seconds since 1970.
        Column("detail", _DOCUMENT),
    ),
}


class CursorPosition(BaseModel):
    """How far a table's cursor has come."""

    model_config = ConfigDict(defer_build=True)

    newest: str
    """A line with the highest cursor value, and the key of a row that had it."""
    circumstances: str
    """A digest of the source, schema and settings under which it holds."""
    read_at: datetime
    compared_at: datetime
    """The time of the last full comparison."""
    source: str = ""
    """As in `Fetched`, for a table that is fetched before it is planned."""
    fields: list[str] = []
    value: str = ""
    """The highest cursor value of such a table, whose `newest` may then be any row."""


class Claim(BaseModel):
    """What a job does to a table, by which others can tell whether they would be in its way."""

    model_config = ConfigDict(defer_build=True)

    owns: dict[str, str]
    columns: list[str]
    """Those that it updates."""
    keyed: bool
    removes: bool
    history: bool


class Parent(BaseModel):
    """A row that a rejected one refers to, and that the target lacked."""

    model_config = ConfigDict(defer_build=True)

    table_schema: str | None
    table: str
    on: dict[str, str]
    value: str
    where: str | None


class SyncState(BaseModel):
    """What one job knows of one target table."""

    model_config = ConfigDict(defer_build=True)

    version: int = 1
    created: bool = False
    columns: list[str] = []
    """Those that the job made, and may therefore widen."""
    filled: dict[str, Kind | None] = {}
    """The columns that it has written, each with the kind of its values if that is known."""
    position: CursorPosition | None = None
    highest_id: int | None = None
    """The highest id that it has brought into an adopted table."""
    foreign_ids: list[int] = []
    """The ids that the application has taken from that table's sequence."""
    claim: Claim | None = None
    displaced: bool = False
    """Whether another job has taken the claim over."""
    settings: str = ""
    """A digest of the table's own settings, under which the position holds."""
    awaited: list[Parent] | None = []
    """None if rows lack parents that are not listed."""
    versioned_at: datetime | None = None
    """When the history last changed."""
    appended: str = ""
    """Identifies the rows that were last added without a key, in case their commit is repeated."""
    progress: Progress | None = None
    """Set for the table that holds a first load until it is whole."""

    def for_columns(self, present: Sequence[str]) -> Self:
        """Return what still holds for a table that has these columns."""
        made = [name for name in self.columns if name in present]
        # If half of what we made is gone, someone has put another table in its place.
        if not present or (self.created and 2 * len(made) <= len(self.columns)):
            return type(self)()
        # Version 0.1.0 did not record what it filled.
        filled = self.filled if "filled" in self.model_fields_set else dict.fromkeys(made)
        still = {name: kind for name, kind in filled.items() if name in present}
        return self.model_copy(update={"columns": made, "filled": still})


@dataclass(frozen=True)
class Entries:
    """All that the books have on one table."""

    own: SyncState = field(default_factory=SyncState)
    others: dict[str, SyncState] = field(default_factory=dict)
    """What the other jobs know of it."""
    has_no_rejects: bool = False
    """Whether the job is known to have no rejected rows of it."""


class Bookkeeping:
    """Reads and writes within the session's transaction. Only `create` commits."""

    def __init__(self, session: Session, run: RunContext) -> None:
        self._session, self._run, self._job = session, run, run.job[:200]
        self._execute = session.connection.execute
        self._names = {table: session.catalog.bookkeeping(table) for table in _LAYOUTS}
        self._states, self._rejects = (
            self._names[table].clause(*(column.name for column in layout))
            for table, layout in _LAYOUTS.items()
        )
        # Built once, since that takes longer than running them, and each table needs them.
        states, own = self._states, self._states.c.id == sa.bindparam("own")
        self._reading = sa.select(states.c.state).where(own)
        self._adding, self._forgetting = states.insert(), states.delete().where(own)
        self._disowning = states.delete().where(states.c.target == _NAME)
        self._pruned = False

    @cached_property
    def _absent(self) -> list[str]:
        existing = self._session.catalog.tables(self._names["tables"].schema)
        return [table for table, name in self._names.items() if name.table not in existing]

    def create(self) -> None:
        """Create the bookkeeping tables, unless they are there."""
        if not self._absent:
            return
        session, storage = self._session, self._session.storage
        with session.exclusive("bookkeeping"):
            session.begin_writing()
            del self._absent
            for table in self._absent:
                name = self._names[table]
                if name.schema:
                    storage.create_schema(name.schema)
                # Declared as keys are, two tables' names that differ in case stay apart.
                storage.create(name, storage.declare(_LAYOUTS[table], ["id", "target"]), ["id"])
                storage.created(name, ["id"])
            session.connection.commit()
        self._absent = []

    def check(self) -> None:
        for name in self._names.values():
            if grants := self._session.catalog.missing_rights(name):
                raise HeadraceError(f"For its bookkeeping in {name}, the login needs {grants}.")

    def entries(self, name: Name) -> Entries:
        if "tables" in self._absent:
            return Entries()
        own = self._id(name)
        found = self._execute(self._of_target, {"name": str(name), "own": own}).all()
        saved = next((state for id, _, state, _ in found if id == own), None)
        others = {job: state for id, job, state, _ in found if id not in (own, None)}
        return Entries(
            _own_state(name, saved),
            {job: SyncState.model_validate_json(state) for job, state in others.items()},
            has_no_rejects=not any(rejected for *_, rejected in found),
        )

    @cached_property
    def _of_target(self) -> sa.Executable:
        """It gives at least one row."""
        states, rejects = self._states, self._rejects
        count = sa.select(sa.func.count().label("rejected"))
        if "rejects" not in self._absent:  # Or else it counts 1, for all that is known.
            count = count.where(rejects.c.job == self._job, rejects.c.target == _NAME)
        counted = count.subquery("counted")
        wanted = (states.c.target == _NAME) | (states.c.id == sa.bindparam("own"))
        query = sa.select(states.c.id, states.c.job, states.c.state, counted.c.rejected)
        return query.select_from(counted.outerjoin(states, wanted))

    def state(self, name: Name) -> SyncState:
        if "tables" in self._absent:
            return SyncState()
        return _own_state(name, self._execute(self._reading, {"own": self._id(name)}).scalar())

    def own(self) -> dict[str, SyncState]:
        """Return the state of each of the job's tables."""
        states = self._states
        query = sa.select(states.c.target, states.c.state).where(states.c.job == self._job)
        saved = [] if "tables" in self._absent else self._execute(query).all()
        return {target: SyncState.model_validate_json(state) for target, state in saved}

    def positions(self) -> list[CursorPosition]:
        """Return how far each of the job's tables has come."""
        return [state.position for state in self.own().values() if state.position]

    def loads(self) -> list[Progress]:
        """Return every job's unfinished first loads."""
        states = self._states
        query = sa.select(states.c.state).where(states.c.target.contains(PREFIX))
        saved = [] if "tables" in self._absent else self._execute(query).scalars().all()
        return [one for text in saved if (one := SyncState.model_validate_json(text).progress)]

    def targets(self) -> set[str]:
        """Return the names of the tables that any job has written."""
        query = sa.select(self._states.c.target)
        return set() if "tables" in self._absent else set(self._execute(query).scalars())

    def save(self, name: Name, state: SyncState, job: str | None = None) -> None:
        """Save this job's state, or that of another `job`."""
        row = {"id": self._id(name, job=job), "job": job or self._job, "target": str(name)}
        self._execute(self._forgetting, {"own": row["id"]})
        self._execute(self._adding, row | {"state": _document(state)})

    def disown(self, name: Name) -> None:
        """Forget every job's claim to a table that is gone, before another takes its name."""
        self._execute(self._disowning, {"name": str(name)})

    def save_rejects(
        self,
        name: Name,
        rows: Sequence[tuple[object, Sample]],
        keep: timedelta,
        came: Iterable[object] | None,
        had_none: bool = False,
    ) -> int:
        """Keep one row for each identity, and return how many the table has now.

        Earlier ones go if their identity `came` again; with None, all rows have come.
        """
        rejects = self._rejects
        own = rejects.c.job == self._job
        if not self._pruned:
            self._execute(rejects.delete().where(own, rejects.c.rejected_at < self._now(keep)))
            self._pruned = True
        if had_none and not rows:
            return 0
        own &= rejects.c.target == str(name)
        if came is None:
            self._execute(rejects.delete().where(own))
        earlier = (
            set()
            if came is None
            else set(self._execute(sa.select(rejects.c.id).where(own)).scalars())
        )
        by_id = {self._id(name, identity): row for identity, row in rows}
        again = (self._id(name, identity) for identity in came or ())
        # Not intersection, which may stop early and leave the statement behind `came` open.
        if gone := earlier and {id for id in chain(by_id, again) if id in earlier}:
            by_key = rejects.delete().where(rejects.c.id == sa.bindparam("old"))
            self._execute(by_key, [{"old": id} for id in gone])
        if by_id:
            dated = {id: RejectedRow(**dict(row), run=self._run.id) for id, row in by_id.items()}
            self._execute(
                rejects.insert().values(job=self._job, target=str(name), rejected_at=self._now()),
                [{"id": id, "detail": _document(row)} for id, row in dated.items()],
            )
        return len(earlier - gone) + len(by_id)

    def rejects(self, keep: timedelta) -> list[RejectedRow]:
        """Each with its table's name as the action."""
        rejects = self._rejects
        query = (
            sa.select(rejects.c.target, rejects.c.rejected_at, rejects.c.detail)
            .where(rejects.c.job == self._job, rejects.c.rejected_at >= self._now(keep))
            .order_by(rejects.c.rejected_at.desc(), rejects.c.target)
        )
        return [
            RejectedRow.model_validate_json(detail).model_copy(
                update={"action": target, "at": datetime.fromtimestamp(seconds, UTC)}
            )
            for target, seconds, detail in (
                [] if "rejects" in self._absent else self._execute(query)
            )
        ]

    def _now(self, less: timedelta = timedelta()) -> sa.BindParameter[int]:
        return sa.literal(int((self._run.clock.now() - less).timestamp()), sa.BigInteger)

    def _id(self, name: Name, *more: object, job: str | None = None) -> str:
        # A digest, so that no collation or length limit can take two names for one.
        return sha1(ascii([job or self._run.job, *name, *more]).encode()).hexdigest()


def _own_state(name: Name, saved: str | None) -> SyncState:
    state = SyncState.model_validate_json(saved) if saved else SyncState()
    if state.version > 1:
        raise HeadraceError(f"A newer Headrace has written {name}. Upgrade this one.")
    return state


def _document(model: BaseModel) -> str:
    """JSON in ASCII, which a database of any encoding can store."""
    return json.dumps(model.model_dump(mode="json"), separators=(",", ":"))
