"""Turns each job's ticks into queued runs. It never waits for one."""

from datetime import UTC, datetime, timedelta
from time import monotonic, thread_time

from loguru import logger

from ...framework import Clock, ConfigError, Run, RunOptions
from ...framework.queues import RunQueue
from ...framework.schedules import Schedule
from ...framework.store import AHEAD, JobStore, Standing, Tick
from ...framework.wiring.config import SchedulerSettings
from ..running.jobs import Jobs

REQUESTER = "Scheduled"
_LEAD, _LEAD_A_RUN = timedelta(milliseconds=5), timedelta(microseconds=200)
"""About how long it takes to store and claim the runs of one moment."""
_WASTE = 0.1
"""The share of time for ticks that queue nothing. More would starve the runs that they outpace."""
_SKEW = timedelta(minutes=5)
"""Clocks may differ by this much without one of them being wrong."""


class Scheduler:
    """The timers live in the store, so they survive restarts and services can share them."""

    def __init__(
        self, jobs: Jobs, store: JobStore, queue: RunQueue, clock: Clock, switch: SchedulerSettings
    ) -> None:
        self._jobs, self._store, self._queue, self._clock = jobs, store, queue, clock
        self.schedules: dict[str, Schedule] = {}
        """Of the jobs whose switches are both on."""
        self._due: dict[str, datetime] = {}
        self._next: datetime | None = None
        self._lead, self._rests_until = AHEAD, 0.0
        self._seen = clock.now()
        for job in jobs:
            jobs.lane(job)  # A job that cannot be built stops the start, not its first run.
            if switch.enabled and jobs.settings(job).enabled and (schedule := jobs.schedule(job)):
                try:
                    schedule.first(clock.now())
                except ConfigError as error:
                    raise ConfigError(f"jobs.{job}: {error}") from None
                self.schedules[job] = schedule

    def arm(self) -> None:
        """Start the timers that are new or changed. The others go on from where they were."""
        now, standings = self._clock.now(), self._store.jobs.standings()
        timers: dict[str, tuple[str, datetime] | None] = dict.fromkeys(self._jobs)
        for job, schedule in self.schedules.items():
            last = (standings.get(job) or Standing()).last_started_at
            timers[job] = str(schedule), schedule.first(now, last)
        self._store.jobs.arm(timers)
        standings = self._store.jobs.standings()
        self._due = {job: standings[job].next_at or now for job in self.schedules}
        self._rewind(now)

    def tick(self) -> float | None:
        """Queue a run for each job that is due, and answer the seconds until the next one is."""
        now = self._clock.now().astimezone(UTC)
        if now < self._seen - _SKEW:
            self._rewind(now)
        self._seen, began = now, thread_time()
        if self._next and self._next <= (soon := now + self._lead):
            ready = sorted((due, job) for job, due in self._due.items() if due <= soon)
            queued = self._move([self._tick(job, due, max(due, now)) for due, job in ready])
            wasted = (thread_time() - began) * (1 - queued / len(ready))
            self._rests_until = max(self._rests_until, monotonic() - 1) + wasted / _WASTE
        if not self._next:
            return None
        wait = (self._next - self._lead - self._clock.now()).total_seconds()
        return max(0.0, wait, self._rests_until - monotonic())

    def _move(self, ticks: list[Tick]) -> int:
        """Answers how many runs were queued."""
        following, queued = self._store.jobs.tick(ticks) if ticks else ({}, [])
        self._due |= following
        self._next = min(self._due.values(), default=None)
        together = sum(due == self._next for due in self._due.values())
        self._lead = min(AHEAD, _LEAD + _LEAD_A_RUN * together)
        for lane, id in queued:
            self._queue.offer(lane, id)
        return len(queued)

    def _rewind(self, now: datetime) -> None:
        """Bring back the timers that a clock which ran ahead has left in the future."""
        ticks = (
            Tick(job, due, self.schedules[job].following(now, now), None)
            for job, due in self._due.items()
        )
        self._move(wrong := [tick for tick in ticks if tick.due > tick.following + _SKEW])
        if wrong:
            logger.warning("The clock has gone back, and with it {} timers", len(wrong))

    def _tick(self, job: str, due: datetime, now: datetime) -> Tick:
        schedule, run = self.schedules[job], None
        if schedule.is_open(now):  # A tick that an outage made late may have left its window.
            run = Run(
                id=0,
                job=job,
                lane=self._jobs.lane(job),
                requested_by=REQUESTER,
                options=RunOptions(until=schedule.closing(now)),
                created_at=now,
                scheduled=True,
                fingerprint=self._jobs.fingerprint(job),
            )
        return Tick(job, due, schedule.following(due, now), run)
