"""The life cycle of every kind of job: New, Processing, then Complete or Failed."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from socket import gethostname
from threading import Condition, Event, Thread
from time import monotonic

from loguru import logger

from ...framework import Cancelled, Clock, HeadraceError, Reason, Run, RunContext, Status
from ...framework.capabilities import can_dry_run
from ...framework.schedules import spell
from ...framework.secrets import Secrets
from ...framework.store import AHEAD, Ending, JobStore, StoreUnavailable
from .cleaning import cleaned
from .fingerprints import confirm
from .jobs import Jobs
from .outcomes import Outcomes
from .owners import is_dead, new_owner
from .work import Work

_RENEWAL = 1.0
"""Seconds between renewals. They also carry progress and cancellation between processes."""


class Runner:
    """Claims stored runs, keeps their leases, and records how they end."""

    def __init__(
        self,
        jobs: Jobs,
        store: JobStore,
        clock: Clock,
        secrets: Secrets,
        grace: timedelta,
        outcomes: Outcomes,
    ) -> None:
        self._jobs, self._store, self._clock, self._secrets = jobs, store, clock, secrets
        self._grace, self._outcomes = grace, outcomes
        self.owner = new_owner()
        self._works: dict[int, Work] = {}
        self._claims = 0
        self._change = Condition()
        self.closing, self._closed = Event(), Event()
        self._keeper: Thread | None = None

    def claim(self, lane: str, id: int, *, queued: bool = True) -> Work | None:
        """Start this run, if it is next in its lane and the lane is free. `execute` must follow.

        Only a `queued` run gets its further attempt in the queue. Other callers see to their own.
        """
        with self._claiming() as allowed:
            run = self._store.runs.claim(lane, self.owner, id) if allowed else None
            return run and self._begin(run, queued)

    def execute(self, work: Work) -> None:
        """Do a claimed run in this thread, and record it."""
        if self.perform(work):
            self._record(work)

    def perform(self, work: Work) -> bool:
        """Every way in which a run can end is here."""
        context, run = work.context, work.run
        reason = error = None
        again = f", attempt {run.attempt}" if run.attempt > 1 else ""
        context.log.info("Run started, requested by {}{}", run.requested_by, again)
        try:
            with logger.contextualize(job=run.job, run=run.id), context.resources:
                reason = self._work(run, context)
        except Cancelled:
            context.stop_reason = context.stop_reason or Reason.CANCELLED
        except BaseException as failure:  # Also a step's sys.exit().
            error = context.explain(failure)
            if not context.stop_reason and not isinstance(failure, HeadraceError):
                context.log.opt(exception=failure).error("Unexpected error")

        if context.stop_reason:
            return self._conclude(work, context.stop_reason, _stopped(work))
        if error or context.failed:
            told = " ".join(filter(None, [error, _failed(context)]))
            return self._conclude(work, Reason.ERROR, told)
        return self._conclude(work, reason if reason in _IDLE else None, None)

    def exchange(self, ended: Sequence[Work], lanes: Set[str]) -> dict[str, Work]:
        """While the store is away, outcomes wait for it, and lanes wait for their next offer."""
        busy = {work.run.lane for work in set(self._current()) - set(ended) if work.holds_lane}
        for tries in count():
            try:
                with self._claiming() as allowed:
                    return self._exchange(ended, lanes - busy if allowed else set())
            except StoreUnavailable as error:
                for work in ended if not tries else ():
                    work.context.log.warning("The outcome will be saved later. {}", error)
                if not ended or self._closed.wait(0.5):
                    break
        return {}

    def follow_up(self, ended: Sequence[Work]) -> None:
        for work in ended:
            try:
                if work.ended_here:
                    self._outcomes.tell(work.run)
            finally:
                with self._change:
                    del self._works[work.run.id]
                    self._change.notify_all()
                work.done.set()

    def notice(self, id: int) -> None:
        """Have a run of this process hear at once what the store now says of it."""
        if work := self._works.get(id):
            work.renew()

    def give_up(self, work: Work) -> None:
        """Fail a run that does not stop, and free its lane. Should it wake, its fence holds."""
        error = f"{_stopped(work)} It did not stop when told to, and was left behind."
        if self._conclude(work, work.context.stop_reason or Reason.CANCELLED, error):
            self._record(work)

    def recover(self, *, queued: bool = True) -> None:
        """Fail the runs whose lease has expired, or whose process is known to be dead.

        The service queues their further attempts, and cannot wait for their alerts.
        """
        for lease in self._store.runs.leases():
            if lease.run in self._works:
                continue
            if (dead := is_dead(lease.owner)) or lease.expired:
                process = ":".join(lease.owner.split(":")[:2])
                error = f"Its process {process} {'died' if dead else 'stopped answering'}."
                fail = self._store.runs.fail
                if run := fail(lease.run, Reason.ABANDONED, error, if_expired=not dead):
                    logger.bind(job=run.job, run=run.id).error("Run abandoned: {}", error)
                    if queued:
                        self._outcomes.queue_again(run)
                    Thread(target=self._outcomes.tell, args=[run], daemon=queued).start()

    def forget_the_dead(self) -> None:
        """Take the services and workers that are known to be dead off the roster."""
        for process in self._store.processes.alive():
            if is_dead(process.name):
                self._store.processes.leave(process.name)

    def close(self) -> None:
        """Take no more runs, cancel those at work, and wait a bounded time for their outcomes."""
        with self._change:
            self.closing.set()
            self._change.wait_for(lambda: not self._claims, timeout=5)
        for work in self._current():
            work.by_shutdown = not work.told_to_stop
            work.stop(Reason.CANCELLED)
        with self._change:
            self._change.wait_for(lambda: not self._works, self._grace.total_seconds() + 5)
        self._closed.set()

    def _work(self, run: Run, context: RunContext) -> Reason | None:
        options = run.options
        if run.job not in self._jobs:
            raise HeadraceError(
                f"The config on {gethostname()} has no job {run.job}. Add it, and restart there."
            )
        confirm(run, self._jobs.fingerprint(run.job))
        if run.scheduled and options.until and options.until <= self._clock.now():
            context.log.warning("The job's window closed before its turn came")
            context.cancel()
        context.checkpoint()
        controller = self._jobs.controller(run.job)
        if options.dry_run and not can_dry_run(controller):
            context.log.warning("Skipped: the controller does not declare supports_dry_run")
            return None
        return controller.request(context)

    def _conclude(self, work: Work, reason: Reason | None, error: str | None) -> bool:
        """Decide the outcome, unless that has been done."""
        if not work.take_ending():
            return False
        log, seconds = work.context.log, monotonic() - work.began
        work.outcome = work.snapshot(
            status=Status.FAILED if error else Status.COMPLETE,
            reason=reason,
            error=cleaned(error, self._secrets),
            finished_at=self._clock.now(),
            **({} if error else {"percent_complete": 100}),
        )
        if not error:
            log.info("Run complete in {:.2f} s{}", seconds, f": {reason}" if reason else "")
        elif reason is Reason.CANCELLED:
            log.info("Run cancelled after {:.2f} s", seconds)
        else:
            log.error("Run failed after {:.2f} s: {}", seconds, work.outcome.error)
        return True

    def _record(self, work: Work) -> None:
        try:
            self.exchange([work], set())
        finally:
            self.follow_up([work])

    def _exchange(self, ended: Sequence[Work], lanes: Set[str]) -> dict[str, Work]:
        if not ended and not lanes:
            return {}
        endings = [Ending(w.outcome, w.log.unsaved, self._further_attempt(w)) for w in ended]
        saved, started = self._store.runs.exchange(self.owner, endings, lanes)
        for work, ending in zip(ended, endings, strict=True):
            work.run, work.holds_lane, work.ended_here = work.outcome, False, work.run.id in saved
            if work.ended_here and ending.again:
                self._outcomes.announce(work.run, ending.again)
            if not work.ended_here:
                with suppress(StoreUnavailable):
                    work.run = self._store.history.get(work.run.id) or work.run
        return {run.lane: self._begin(run, queued=True) for run in started}

    def _further_attempt(self, work: Work) -> Run | None:
        if not work.queued:
            return None
        return self._outcomes.further_attempt(work.outcome, by_shutdown=work.by_shutdown)

    @contextmanager
    def _claiming(self) -> Iterator[bool]:
        """Says whether runs may still be taken, and has `close` wait for those being taken."""
        with self._change:
            self._claims += 1
        try:
            yield not self.closing.is_set()
        finally:
            with self._change:
                self._claims -= 1
                self._change.notify_all()

    def _begin(self, run: Run, queued: bool) -> Work:
        for _ in range(4):  # A coarse clock may still show a time before the tick.
            if not run.started_at or (early := run.started_at - self._clock.now()) <= timedelta():
                break
            self._clock.wait(self._closed, min(early, AHEAD).total_seconds())
        timeout = self._jobs.settings(run.job).timeout if run.job in self._jobs else _DAY
        clock = self._jobs.clock(run.job)
        work = Work(run, self.owner, self._store, clock, self._secrets, timeout, queued)
        with self._change:
            self._works[run.id] = work
            if self._keeper is None:
                self._keeper = Thread(target=self._keep_leases, name="leases", daemon=True)
                self._keeper.start()
        return work

    def _current(self) -> list[Work]:
        return list(self._works.values())

    def _keep_leases(self) -> None:
        while not self._closed.wait(0.25):
            for work in self._current():
                try:
                    self._tend(work, monotonic())
                except StoreUnavailable:
                    pass  # The lease outlasts a short outage, and after a long one the fence holds.
                except Exception:
                    work.context.log.exception("The lease was not renewed")

    def _tend(self, work: Work, now: float) -> None:
        if not work.ending:
            if not work.told_to_stop and now > work.began + work.timeout.total_seconds():
                work.stop(Reason.TIMEOUT)
            elif work.told_to_stop and now > work.told_to_stop + self._grace.total_seconds():
                Thread(target=self.give_up, args=[work], daemon=True).start()
        if work.holds_lane and now > work.renewed + _RENEWAL:
            work.renew()


_DAY = timedelta(days=1)
_IDLE = Reason.ALREADY_DONE, Reason.NO_DATA


def _stopped(work: Work) -> str:
    match work.context.stop_reason:
        case Reason.TIMEOUT:
            return f"Stopped at the job's timeout of {spell(work.timeout)}."
        case Reason.ABANDONED:
            return "Stopped, because its hold on the lane could not be confirmed."
    return "Cancelled, as its process was told to stop." if work.by_shutdown else "Cancelled."


def _failed(context: RunContext) -> str:
    """Names the parts that failed, with the first one's error."""
    if not (parts := context.failed):
        return ""
    others = [str(part.name) for part in parts[1:11]] + ["others"] * (len(parts) > 11)
    also = f" Also failed: {', '.join(others)}." if others else ""
    return f"{parts[0].name} failed: {str(parts[0].error or '').rstrip('.')}.{also}"
