"""A run's way from New to its end. The indexes in `tables` enforce what the statements intend."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC
from typing import Any

import sqlalchemy as sa

from ...framework import Clock, Reason, Run, Status
from ...framework.runs import LogLine
from ...framework.store import AHEAD, LEASE, Ending, Lane, Lease, QueueFull
from .connections import Conflict, Connections
from .cursor import Cursor, Row
from .tables import (
    RUN,
    SCHEDULED_AND_WAITING,
    Among,
    Instant,
    Now,
    having,
    logs,
    processes,
    runs,
    to_row,
    to_run,
)
from .tally import Tally

_LANE, _OWNER = sa.bindparam("in_lane", type_=sa.Text), sa.bindparam("by", type_=sa.Text)
_ID, _NOW = sa.bindparam("run", type_=runs.c.id.type), sa.bindparam("now", type_=Instant)
_NEW, _PROCESSING = having(Status.NEW), having(Status.PROCESSING)
_OPEN = _NEW | _PROCESSING
_OWNED = (runs.c.id == _ID) & (runs.c.owner == _OWNER)


def _ready(table: sa.FromClause) -> sa.ColumnElement[bool]:
    due = table.c.not_before.is_(None) | (table.c.not_before <= _NOW)
    return having(Status.NEW, table) & due


_other = runs.alias("other")
_busy = sa.exists().where(having(Status.PROCESSING, _other), _other.c.lane == runs.c.lane)
_start = (
    runs.update()
    .where(_NEW, ~_busy)
    .values(status=Status.PROCESSING, owner=_OWNER, lease_until=Now() + LEASE)
    .returning(*RUN)
)
_first = sa.select(sa.func.min(_other.c.id)).where(_ready(_other))
_firsts = _first.where(Among(_other.c.lane, "lanes")).group_by(_other.c.lane)
_CLAIM_EACH = _start.where(runs.c.id.in_(_firsts), runs.c.owner.is_(None))
# For one lane, the search can stop at the first run, however many wait behind it.
_CLAIM_NEXT = _start.where(
    runs.c.id == _first.where(_other.c.lane == _LANE).scalar_subquery(), runs.c.owner.is_(None)
)
# A process that waits for its own run passes those that no service is there to take.
_served = sa.exists().where(processes.c.lease_until > Now(), processes.c.role == "serve")
_ahead = _other.c.lane == _LANE, _other.c.owner.is_not(None) | runs.c.owner.is_(None) | _served
_CLAIM_THIS = _start.where(
    runs.c.id == _ID,
    runs.c.id == _first.where(*_ahead).scalar_subquery(),
    runs.c.owner.is_(None) | (runs.c.owner == _OWNER),
)
_STAMP = runs.update().where(runs.c.id == _ID)
_WAITING = sa.select(sa.func.count()).select_from(runs).where(_NEW)
_RENEW = runs.update().where(_OWNED, _OPEN).values(lease_until=Now() + LEASE).returning(runs.c.stop)
_VERDICT = sa.select(runs.c.stop).where(_OWNED, _OPEN)
_FINISH = runs.update().where(_OWNED, _PROCESSING)
_FINISHED = sa.select(runs.c.id).where(_OWNED, runs.c.finished_at == sa.bindparam("at"))
_RUNNING = sa.select(runs.c.lane, runs.c.id).where(_PROCESSING)
_QUEUED = (
    sa.select(
        runs.c.lane,
        sa.func.count(),
        sa.func.min(runs.c.id).filter(_ready(runs)),
        sa.func.min(runs.c.id).filter(_ready(runs), runs.c.owner.is_(None)),
    )
    .where(_NEW)
    .group_by(runs.c.lane)
)
_LEASES = sa.union_all(
    *(
        sa.select(runs.c.id, runs.c.owner, runs.c.lease_until < Now()).where(
            status, runs.c.owner.is_not(None)
        )
        for status in (_NEW, _PROCESSING)
    )
)


class SqlRunQueueing:
    def __init__(self, connections: Connections, clock: Clock) -> None:
        self._connections, self._clock = connections, clock
        insert = connections.insert(runs).returning(runs.c.id)
        add = insert.on_conflict_do_update(
            index_elements=[runs.c.job],
            index_where=SCHEDULED_AND_WAITING,
            set_={"attempt": insert.excluded.attempt},
        )
        self._add, self._reserve = add, add.values(lease_until=Now() + LEASE)
        self._request = connections.numbering(connections.insert(runs))
        self._append = connections.insert(logs).on_conflict_do_nothing()
        self._tally = Tally(connections, clock)
        self._gone = 0
        """At least so many ids belong to no waiting run."""

    def add(self, run: Run, owner: str | None = None, limit: int | None = None) -> Run:
        with self._connections.writing() as cursor:
            statement = self._reserve if owner else self._add if run.scheduled else self._request
            id = cursor.insert(statement, **to_row(run), owner=owner) or 0
            if limit and id - self._gone > limit:  # Only then is it worth counting.
                self._gone = id - (waiting := cursor.scalar(_WAITING))
                if waiting > limit:
                    raise QueueFull(
                        f"{limit:,} runs are waiting already. Try again later, cancel some, or "
                        "raise headrace.max_queued."
                    )
        return run.model_copy(update={"id": id})

    def claim(self, lane: str, owner: str, id: int) -> Run | None:
        try:
            with self._connections.writing() as cursor:
                started = self._start(cursor, _CLAIM_THIS, in_lane=lane, run=id, by=owner)
        except Conflict:  # Another process took the lane in the same instant.
            return None
        return started[0] if started else None

    def exchange(
        self, owner: str, ended: Sequence[Ending], lanes: Collection[str]
    ) -> tuple[set[int], list[Run]]:
        try:
            with self._connections.writing() as cursor:
                saved = self._finish(cursor, owner, ended) if ended else set()
                started = self._claim_next(cursor, owner, list(lanes)) if lanes else []
        except Conflict:  # As in `claim`. The other lanes are offered again.
            if not lanes:
                raise
            return self.exchange(owner, ended, ())
        return saved, started

    def renew(
        self, id: int, owner: str, progress: Run | None = None, log: Sequence[LogLine] = ()
    ) -> Reason | None:
        changes = to_row(progress, _PROGRESS) if progress else {}
        with self._connections.writing() as cursor:
            rows = cursor.execute(_RENEW, run=id, by=owner, **changes)
            self._log(cursor, {id: log})
        return _verdict(rows)

    def verdict(self, id: int, owner: str) -> Reason | None:
        with self._connections.reading() as cursor:
            return _verdict(cursor.execute(_VERDICT, run=id, by=owner))

    def fail(self, id: int, reason: Reason, error: str, *, if_expired: bool = False) -> Run | None:
        condition = _OPEN & (runs.c.lease_until < Now()) if if_expired else _OPEN
        with self._connections.writing() as cursor:
            return self._end(cursor, id, condition, reason, error)

    def cancel(self, id: int) -> Run | None:
        with self._connections.writing() as cursor:
            if run := self._end(cursor, id, _NEW, Reason.CANCELLED, "Cancelled while waiting."):
                return run
            cursor.execute(runs.update().where(runs.c.id == id, _PROCESSING), stop=Reason.CANCELLED)
        return None

    def lanes(self) -> list[Lane]:
        with self._connections.reading() as cursor:
            running = dict(cursor.execute(_RUNNING))
            rows = cursor.execute(_QUEUED, now=self._clock.now())
        waiting = {lane: count for lane, count, _, _ in rows}
        free = {lane: first for lane, _, first, unowned in rows if first == unowned}
        return [
            Lane(
                name=lane,
                waiting=waiting.get(lane, 0),
                running=running.get(lane),
                next=None if lane in running else free.get(lane),
            )
            for lane in sorted({*running, *waiting})
        ]

    def leases(self) -> list[Lease]:
        with self._connections.reading() as cursor:
            return [Lease(id, owner, bool(over)) for id, owner, over in cursor.execute(_LEASES)]

    def _claim_next(self, cursor: Cursor, owner: str, lanes: list[str]) -> list[Run]:
        if len(lanes) == 1:
            return self._start(cursor, _CLAIM_NEXT, in_lane=lanes[0], by=owner)
        return self._start(cursor, _CLAIM_EACH, lanes=lanes, by=owner)

    def _start(self, cursor: Cursor, claim: sa.Update, **values: Any) -> list[Run]:
        started = list(map(to_run, cursor.execute(claim, **values, now=self._clock.now())))
        # Only now, as the run before it in its lane may have ended during the claim.
        now = self._clock.now().astimezone(UTC)
        for run in started:
            run.started_at = run.created_at if now < run.created_at <= now + AHEAD else now
        cursor.execute_each(_STAMP, [{"run": r.id, "started_at": r.started_at} for r in started])
        return sorted(started, key=lambda run: run.id)

    def _end(
        self, cursor: Cursor, id: int, condition: Any, reason: Reason, error: str
    ) -> Run | None:
        statement = runs.update().where(runs.c.id == id, condition).returning(*RUN)
        outcome = {"status": Status.FAILED, "reason": reason, "error": error}
        rows = cursor.execute(statement, **outcome, finished_at=self._clock.now())
        self._tally.enter(cursor, ended := list(map(to_run, rows)))
        return ended[0] if ended else None

    def _finish(self, cursor: Cursor, owner: str, ended: Sequence[Ending]) -> set[int]:
        taken, saved = list[Ending](), set[int]()
        for ending in ended:
            run = ending.outcome
            if cursor.change(_FINISH, run=run.id, by=owner, **to_row(run, _OUTCOME)):
                taken.append(ending)
            # An outcome is sent again if the answer to its commit was lost.
            elif not cursor.scalar(_FINISHED, run=run.id, by=owner, at=run.finished_at):
                continue
            saved.add(run.id)
        self._log(cursor, {ending.outcome.id: ending.log for ending in ended})
        self._tally.enter(cursor, [ending.outcome for ending in taken])
        for ending in taken:
            if ending.again:
                cursor.execute(self._add, **to_row(ending.again))
        return saved

    def _log(self, cursor: Cursor, logs: Mapping[int, Sequence[LogLine]]) -> None:
        rows = [vars(line) | {"run": id} for id, log in logs.items() for line in log]
        cursor.execute_each(self._append, rows)


def _verdict(rows: list[Row]) -> Reason | None:
    return rows[0][0] and Reason(rows[0][0]) if rows else Reason.ABANDONED


_PROGRESS = "percent_complete", "parts"
_OUTCOME = "status", "reason", "error", "finished_at", *_PROGRESS
