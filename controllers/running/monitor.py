"""Tells the notifiers of failed, recovered, complete and late jobs, and each thing once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from loguru import logger

from ...framework import Reason, Run, Status
from ...framework.notifications import Event, Notifier, Occasion, occasions_of
from ...framework.retry import RetryState
from ...framework.secrets import Secrets
from ...framework.store import JobState, JobStore, Search
from .jobs import Jobs
from .probes import Prober

OUTAGES_A_DAY = 5
"""A job that fails and recovers more often is left as failing until the next day."""
_RESENDS = 0, 120, 600, 1800, 7200
"""Seconds before each further try of an alert. Few, as some of its recipients may be getting it."""

_TITLES = {
    Occasion.FAILED: "{} failed",
    Occasion.RECOVERED: "{} has recovered",
    Occasion.COMPLETE: "{} is complete",
    Occasion.LATE: "{} is late",
}


@dataclass(frozen=True)
class Report:
    late: bool = False
    retry: RetryState | None = None
    problem: str | None = None
    """Why Retry's values could not be read."""


class Monitor:
    """What each notifier was told is kept in the store, so it holds across processes.

    A message that could not be delivered counts as untold, and is tried again a few times.
    """

    def __init__(
        self,
        jobs: Jobs,
        store: JobStore,
        notifiers: Callable[[], Sequence[Notifier]],
        secrets: Secrets,
    ) -> None:
        self._jobs, self._store, self._secrets = jobs, store, secrets
        self._notifiers = notifiers
        self._probers = {job: Prober("Retry", partial(self._retry, job)) for job in jobs}

    def finished(self, run: Run, by_shutdown: bool = False) -> None:
        """Hears once of each routine run that started, after the outcome is stored."""
        for index, notifier in enumerate(self._notifiers()):
            if run.status is Status.COMPLETE:
                self._succeeded(index, notifier, run)
            elif self._was_last_attempt(run):
                self._failed(index, notifier, run, by_shutdown)
            self._tell_if_late(index, notifier, run.job)

    def watch(self) -> None:
        """Look for late jobs, and for failures that went untold."""
        notifiers = self._notifiers()
        states = self._store.jobs.states() if notifiers else {}
        for index, notifier in enumerate(notifiers):
            for job in self._jobs:
                if (job_state := states.get(job)) and job_state.failures and job_state.last_run:
                    latest = self._store.history.search(Search(job=job, limit=1))
                    if self._was_last_attempt(job_state.last_run) or all(r.ended for r in latest):
                        self._failed(index, notifier, job_state.last_run)
                self._tell_if_late(index, notifier, job)

    def report(self, job: str, job_state: JobState) -> Report:
        """It waits only briefly for Retry, whose file may be on a share that hangs."""
        if not self._jobs.retries(job):
            return Report(late=self._is_late(job, job_state, None))
        try:
            state = self._probers[job].start().result()
        except Exception as error:  # While Retry's values cannot be read, no run can succeed.
            return Report(self._is_overdue(job, job_state), problem=self._secrets.hide(str(error)))
        return Report(self._is_late(job, job_state, state), state)

    def failures(self, job: str, job_state: JobState) -> int:
        return job_state.failures_since_work if self._jobs.retries(job) else job_state.failures

    def _was_last_attempt(self, run: Run) -> bool:
        return run.attempt >= self._jobs.settings(run.job).attempts

    def _failed(self, index: int, notifier: Notifier, run: Run, by_shutdown: bool = False) -> None:
        """Once for each outage, and again on each further day with a failed run.

        Whoever cancels a run knows of it. Whoever stops a service may not know what it cut short.
        """
        if run.status is not Status.FAILED or (run.reason is Reason.CANCELLED and not by_shutdown):
            return
        key, day = f"outage {index}", self._day_of(run)
        told = self._store.jobs.recall(run.job, key) or {}
        count = told["count"] if told.get("day") == day else 0
        if not (count and told["failing"]):
            outage = {"day": day, "count": count + 1, "failing": True}
            self._tell_once(notifier, Occasion.FAILED, run.job, run, key, outage)

    def _succeeded(self, index: int, notifier: Notifier, run: Run) -> None:
        key = f"outage {index}"
        told = self._store.jobs.recall(run.job, key) or {}
        # Under a Retry, a run without data or with nothing to do proves nothing.
        proven = not run.reason or not self._jobs.retries(run.job)
        flapping = told.get("count", 0) >= OUTAGES_A_DAY and told["day"] == self._day_of(run)
        if told.get("failing") and proven and not flapping:
            over = told | {"failing": False}
            self._tell_once(notifier, Occasion.RECOVERED, run.job, run, key, over)
            if Occasion.RECOVERED in occasions_of(notifier):
                return
        if not run.reason:
            self._tell(notifier, Occasion.COMPLETE, run.job, run)

    def _tell_if_late(self, index: int, notifier: Notifier, job: str) -> None:
        if self._jobs.settings(job).deadline is None:
            return
        job_state = self._store.jobs.states(job).get(job) or JobState()
        if self._is_overdue(job, job_state) and self.report(job, job_state).late:
            today = self._jobs.clock(job).now().date().isoformat()
            self._tell_once(
                notifier, Occasion.LATE, job, job_state.last_run, f"late {index}", today
            )

    def _is_late(self, job: str, job_state: JobState, retry: RetryState | None) -> bool:
        if not self._is_overdue(job, job_state):
            return False
        if retry:
            return retry.due
        success, now = job_state.last_success_at, self._jobs.clock(job).now()
        return not success or success.astimezone(now.tzinfo).date() < now.date()

    def _is_overdue(self, job: str, job_state: JobState) -> bool:
        """Whether the job's deadline has passed, on a day on which it should run."""
        settings = self._jobs.settings(job)
        if settings.deadline is None or not settings.enabled:
            return False
        now, schedule = self._jobs.clock(job).now(), self._jobs.schedule(job)
        if now.time() < settings.deadline:
            return False
        return not schedule or schedule.ticks_on(now.date(), job_state.next_at)

    def _retry(self, job: str) -> RetryState:
        return self._jobs.retry(job).state(self._jobs.clock(job).now().date())

    def _day_of(self, run: Run) -> str:
        zone = self._jobs.clock(run.job).now().tzinfo
        return (run.finished_at or run.created_at).astimezone(zone).date().isoformat()

    def _tell_once(
        self,
        notifier: Notifier,
        occasion: Occasion,
        job: str,
        run: Run | None,
        key: str,
        mark: object,
    ) -> None:
        memory, now = self._store.jobs, self._jobs.clock(job).now().timestamp()
        if (before := memory.recall(job, key)) == mark:
            return
        undelivered = memory.recall(job, f"{key} tries") or {}
        tries = undelivered["tries"] if undelivered.get("mark") == mark else 0
        if (tries and now < undelivered["next"]) or not memory.remember(job, key, mark):
            return
        if not self._tell(notifier, occasion, job, run) and tries < len(_RESENDS):
            again = {"mark": mark, "tries": tries + 1, "next": now + _RESENDS[tries]}
            memory.remember(job, f"{key} tries", again)
            memory.remember(job, key, before)

    def _tell(self, notifier: Notifier, occasion: Occasion, job: str, run: Run | None) -> bool:
        """Returns False if the notifier wanted to hear of it, and did not get it through."""
        if occasion not in occasions_of(notifier):
            return True
        try:
            if notifier.request(self._event(occasion, job, run)):
                return True
            cause = f"{type(notifier).__name__} could not send it"
        except Exception as error:
            cause = self._secrets.hide(str(error))
        logger.bind(job=job).warning("The {} alert was not delivered: {}", occasion, cause)
        return False

    def _event(self, occasion: Occasion, job: str, run: Run | None) -> Event:
        lines = list(_account(run))
        if occasion is Occasion.LATE:
            lines.insert(0, f"It has not succeeded by {self._jobs.settings(job).deadline:%H:%M}.")
        report = self.report(job, JobState())
        if report.retry or report.problem:
            lines.append(f"Retry: {report.retry}." if report.retry else f"Retry: {report.problem}")
        title, body = _TITLES[occasion].format(job), self._secrets.hide("\n".join(lines))
        return Event(
            occasion=occasion, job=job, title=title, body=body, run=run, retry=report.retry
        )


def _account(run: Run | None) -> Iterator[str]:
    if run is None:
        yield "It has never run."
        return
    outcome = f"{run.status} ({run.reason})" if run.reason else run.status
    yield f"Run {run.id} of {run.job}, requested by {run.requested_by}: {outcome}."
    if counts := ", ".join(f"{count:,} {word}" for word, count in run.counts if count):
        yield f"Rows: {counts}."
    if run.error:
        yield f"Error: {run.error[:2000]}"
