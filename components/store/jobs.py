"""Each job's timer, pause, latest results and small memory."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from ...framework import Clock, Run
from ...framework.store import Day, Standing, Tick
from .connections import Connections
from .cursor import Cursor
from .tables import (
    RUN,
    SCHEDULED_AND_WAITING,
    Among,
    Instant,
    days,
    jobs,
    memory,
    runs,
    to_row,
    to_run,
)

_JOB = sa.bindparam("name", type_=sa.Text)
_FIELDS = [name for name in Standing.model_fields if name != "last_run"]
_STANDINGS = sa.select(jobs.c.job, jobs.c.last_run, *(jobs.c[name] for name in _FIELDS))
_NAMED = Among(jobs.c.job, "names")
_SOME_STANDINGS = _STANDINGS.where(_NAMED)
_LAST_RUNS = sa.select(*RUN).where(Among(runs.c.id, "ids"))
_DAYS = days.select().where(Among(days.c.job, "names"), days.c.day >= sa.bindparam("since"))
_RECALL = sa.select(memory.c.value).where(memory.c.job == _JOB, memory.c.key == sa.bindparam("key"))
_in_order = sa.select(jobs.c.job).where(_NAMED).order_by(jobs.c.job).with_for_update()
_HOLD = (  # Changes nothing, but locks the timers on either database.
    jobs.update()
    .where(jobs.c.job.in_(_in_order.correlate(None)))
    .values(paused=jobs.c.paused)
    .returning(jobs.c.job, jobs.c.next_at, jobs.c.paused)
)
_ADVANCE = jobs.update().where(jobs.c.job == _JOB)
_DUE = sa.bindparam("due", type_=Instant)
_HASTEN = (  # A tick is stored ahead of its time, which must not hold back a run that is ready.
    runs.update()
    .where(runs.c.job == _JOB, SCHEDULED_AND_WAITING)
    .values(not_before=sa.case((runs.c.not_before > _DUE, _DUE), else_=runs.c.not_before))
)


class SqlJobRecords:
    def __init__(self, connections: Connections, clock: Clock) -> None:
        self._connections, self._clock = connections, clock
        self._last_runs: dict[str, Run] = {}
        """By job. A run that has ended never changes, so it is read once."""
        self._add = connections.numbering(connections.insert(runs).on_conflict_do_nothing())

    def standings(self, *only: str) -> dict[str, Standing]:
        known = {(run.job, run.id): run for run in list(self._last_runs.values())}
        with self._connections.reading() as cursor:
            rows = cursor.execute(_SOME_STANDINGS if only else _STANDINGS, names=only)
            # Not a join, for which PostgreSQL may walk through the whole history.
            if ids := [id for name, id, *_ in rows if id and (name, id) not in known]:
                for run in map(to_run, cursor.execute(_LAST_RUNS, ids=ids)):
                    known[run.job, run.id] = self._last_runs[run.job] = run
        return {
            name: Standing(last_run=known.get((name, id)), **dict(zip(_FIELDS, rest, strict=True)))
            for name, id, *rest in rows
        }

    def days(self, names: Sequence[str], since: date) -> dict[tuple[str, date], Day]:
        with self._connections.reading() as cursor:
            rows = cursor.execute(_DAYS, names=names, since=since)
        return {(job, day): Day(*counts) for job, day, *counts in rows}

    def arm(self, timers: Mapping[str, tuple[str, datetime] | None]) -> None:
        insert = self._connections.insert(jobs)
        statement = insert.on_conflict_do_update(
            index_elements=[jobs.c.job],
            set_={"schedule": insert.excluded.schedule, "next_at": insert.excluded.next_at},
            where=jobs.c.schedule.is_distinct_from(insert.excluded.schedule),
        )
        rows = [
            {"job": job, "schedule": timer and timer[0], "next_at": timer and timer[1]}
            for job, timer in sorted(timers.items())
        ]
        with self._connections.writing() as cursor:
            cursor.execute_each(statement, rows)

    def tick(self, ticks: Sequence[Tick]) -> tuple[dict[str, datetime], list[tuple[str, int]]]:
        queued = []
        with self._connections.writing() as cursor:
            timers = cursor.execute(_HOLD, names=["", *(tick.job for tick in ticks)])
            due = {job: next_at for job, next_at, _ in timers if next_at}
            paused = {job for job, _, held in timers if held}
            won = [tick for tick in ticks if due.get(tick.job) == tick.due]
            cursor.execute_each(_ADVANCE, [{"name": t.job, "next_at": t.following} for t in won])
            for tick in won:
                if tick.following < tick.due:
                    self._forget_the_future(cursor, tick.job)
                if tick.run and not paused & {"", tick.job}:
                    row = to_row(tick.run)
                    if id := cursor.insert(self._add, **row, tick=tick.due):
                        queued.append((tick.run.lane, id))
                    else:  # The waiting run stands for this tick: in its window, with no backoff.
                        cursor.execute(_HASTEN, name=tick.job, due=tick.due, options=row["options"])
        # Another process may have moved a timer on, or cleared it.
        following = {tick.job: due.get(tick.job, tick.following) for tick in ticks}
        following |= {tick.job: tick.following for tick in won}
        return following, queued

    def _forget_the_future(self, cursor: Cursor, job: str) -> None:
        """Or a tick that was spent under a wrong clock would make no run when it really comes."""
        future = runs.c.created_at > self._clock.now().astimezone(UTC) + timedelta(days=1)
        cursor.execute(runs.update().where(runs.c.job == job, future), tick=None)

    def pause(self, job: str, paused: bool) -> None:
        insert = self._connections.insert(jobs).values(job=job, paused=paused)
        with self._connections.writing() as cursor:
            cursor.execute(
                insert.on_conflict_do_update(index_elements=[jobs.c.job], set_={"paused": paused})
            )

    def recall(self, job: str, key: str) -> Any:
        with self._connections.reading() as cursor:
            return json.loads(cursor.scalar(_RECALL, name=job, key=key) or "null")

    def remember(self, job: str, key: str, value: Any) -> bool:
        text = json.dumps(value, sort_keys=True)
        statement = (
            self._connections.insert(memory)
            .values(job=job, key=key, value=text)
            .on_conflict_do_update(
                index_elements=memory.primary_key,
                set_={"value": text},
                where=memory.c.value != text,
            )
        )
        with self._connections.writing() as cursor:
            return cursor.scalar(statement.returning(memory.c.key)) is not None
