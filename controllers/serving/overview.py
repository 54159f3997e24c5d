"""How things stand, for `status`, the API, the metrics and the dashboard alike."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Literal

from ...framework import Clock, Run, Status
from ...framework.runs import Moment, Record
from ...framework.store import JobState, JobStore, Lane, Process, Search
from ...framework.wiring.config import SchedulerSettings
from ..running.jobs import Jobs
from ..running.monitor import Monitor, Report

Hold = Literal["manual", "scheduler_disabled", "job_disabled", "scheduler_paused", "job_paused"]

HOLDS: Mapping[Hold, str] = {
    "manual": "on request only",
    "scheduler_disabled": "[scheduler] has enabled = false",
    "job_disabled": "the job has enabled = false",
    "scheduler_paused": "the scheduler is paused",
    "job_paused": "the job is paused",
}


class JobSchedule(Record):
    job: str
    schedule: str | None
    """In words."""
    enabled: bool
    paused: bool
    held_by: list[Hold]
    """Everything that keeps the job from running on a schedule."""
    window_open: bool
    next_run_at: Moment | None


class JobStatus(JobSchedule):
    last_run: Run | None
    last_success_at: Moment | None
    failures: int
    """Failed runs since the last success. Under a Retry, only a delivery is one."""
    late: bool = False
    retry: dict[str, str | None] | None = None
    """Retry's expected and actual values."""
    problem: str | None = None
    """Why Retry's values could not be read."""

    @property
    def in_trouble(self) -> bool:
        return bool(self.late or self.failures or self.problem)


class Activity(Record):
    queue_depth: int
    lanes: list[Lane]
    running: list[Run]
    processes: list[Process]
    """The services and workers that are alive."""


class Overview:
    def __init__(
        self,
        jobs: Jobs,
        store: JobStore,
        clock: Clock,
        scheduler: SchedulerSettings,
        monitor: Monitor,
    ) -> None:
        self._jobs, self._store, self._clock = jobs, store, clock
        self.enabled, self._monitor = scheduler.enabled, monitor

    def jobs(self, *only: str, monitored: bool = True) -> list[JobStatus]:
        """Of all jobs, or of these. `monitored` adds lateness and Retry's values, from files."""
        states = self._store.jobs.states(*only, "") if only else self._store.jobs.states()
        blank = JobState()
        all_paused, now, found = states.get("", blank).paused, self._clock.now(), []
        for job in only or self._jobs:
            job_state = states.get(job, blank)
            report = self._monitor.report(job, job_state) if monitored else Report()
            found.append(self._status(job, job_state, report, all_paused, now))
        return found

    def paused(self) -> bool:
        """Whether the whole scheduler is."""
        return any(job_state.paused for job_state in self._store.jobs.states("").values())

    def page(self, search: Search) -> tuple[list[Run], int | None]:
        """Runs, newest first, and the `before` of the next page if there is one."""
        runs = self._store.history.search(replace(search, limit=search.limit + 1))
        return runs[: search.limit], runs[-2].id if len(runs) > search.limit else None

    def activity(self) -> Activity:
        lanes = self._store.runs.lanes()
        return Activity(
            queue_depth=sum(lane.waiting for lane in lanes),
            lanes=lanes,
            running=self._store.history.search(Search(limit=2**31, status=Status.PROCESSING)),
            processes=self._store.processes.alive(),
        )

    def _status(
        self, job: str, job_state: JobState, report: Report, all_paused: bool, now: datetime
    ) -> JobStatus:
        settings, schedule = self._jobs.settings(job), self._jobs.schedule(job)
        holds = not schedule, not self.enabled, not settings.enabled, all_paused, job_state.paused
        held_by: list[Hold] = [hold for n, hold in enumerate(HOLDS) if holds[n]]
        words, next_at = schedule and str(schedule), None
        if schedule and not held_by:
            next_at = job_state.next_at if job_state.schedule == words else None
            next_at = next_at or schedule.first(now, job_state.last_started_at)
        return JobStatus(
            job=job,
            schedule=words,
            enabled=settings.enabled,
            paused=job_state.paused,
            held_by=held_by if schedule else ["manual"],
            window_open=not schedule or schedule.is_open(now),
            next_run_at=next_at,
            last_run=job_state.last_run,
            last_success_at=job_state.last_success_at,
            failures=self._monitor.failures(job, job_state),
            late=report.late,
            retry=report.retry and report.retry.model_dump(mode="json"),
            problem=report.problem,
        )
