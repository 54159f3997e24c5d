"""Turns each job's ticks into queued runs. It never waits for one."""

from datetime import UTC, datetime, timedelta

from loguru import logger

from ...framework import Clock, ConfigError, Run, RunOptions
from ...framework.queues import RunQueue
from ...framework.schedules import Schedule
from ...framework.store import JobState, JobStore, Tick
from ...framework.wiring.config import SchedulerSettings
from ..running.jobs import Jobs

REQUESTER = "Scheduled"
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
        now, states = self._clock.now(), self._store.jobs.states()
        timers: dict[str, tuple[str, datetime] | None] = dict.fromkeys(self._jobs)
        for job, schedule in self.schedules.items():
            last = (states.get(job) or JobState()).last_started_at
            timers[job] = str(schedule), schedule.first(now, last)
        self._store.jobs.arm(timers)
        states = self._store.jobs.states()
        self._due = {job: states[job].next_at or now for job in self.schedules}
        self._rewind(now)

    def tick(self) -> float | None:
        """Queue a run for each job that is due, and return the seconds until the next one is."""
        now = self._clock.now().astimezone(UTC)
        if now < self._seen - _SKEW:
            self._rewind(now)
        self._seen = now
        ready = sorted((due, job) for job, due in self._due.items() if due <= now)
        self._move([self._tick(job, due, now) for due, job in ready])
        soonest = min(self._due.values(), default=None)
        return soonest and max(0.0, (soonest - self._clock.now()).total_seconds())

    def _move(self, ticks: list[Tick]) -> None:
        following, queued = self._store.jobs.tick(ticks) if ticks else ({}, [])
        self._due |= following
        for lane, id in queued:
            self._queue.offer(lane, id)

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
