"""The views that only look: each gathers what its template shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ....framework import Run, Status
from ....framework.capabilities import KeepsRejects, can_undo, find_all
from ....framework.errors import choices
from ....framework.store import Search
from ...app import App
from ...serving.operations import NotFound
from ...serving.overview import HOLDS
from . import charts, findings, words
from .visits import HtmlPage, Name, Paged, Redirect, Visit, paged

_JOBS_A_PAGE = 25
_Date = Annotated[date, Field(ge=date(1971, 1, 1), le=date(9998, 12, 31))]


class _Listing(BaseModel):
    page: int = 1
    find: Name = ""
    only: Literal["trouble"] | None = None
    run: int | None = None
    """One to show even after its end."""


class _Filter(BaseModel):
    job: Name | None = None
    status: Status | None = None
    since: _Date | None = None
    until: _Date | None = None
    before: int | None = None


class _RunPaging(BaseModel):
    id: int
    page: int = 1
    log: int = 1
    """A page of the log, counted from its end."""


class Pages:
    def __init__(self, app: App) -> None:
        self._jobs, self._store = app.jobs, app.store
        self._overview, self._operations = app.overview, app.operations
        self._clock = app.clock
        self._health = app.health
        brokered = app.config.headrace.broker
        self._queues = set(app.routes.queues.values() if brokered else ())
        self._ends: dict[str, list[str]] = {}
        self._tasks: dict[str, list[str]] = {}
        self._keeping_rejects: set[str] = set()
        for job in app.jobs:
            controller, blueprint = app.jobs.controller(job), app.jobs.blueprint(job)
            self._ends[job] = [app.secrets.hide(end) for end in words.ends(blueprint)]
            if can_undo(controller):
                self._tasks[job] = list(blueprint.arguments.get("tasks", ()))
            if find_all(controller, KeepsRejects):
                self._keeping_rejects.add(job)

    def home(self, _: Visit) -> Redirect:
        return Redirect("/importer")

    def importer(self, visit: Visit) -> HtmlPage:
        asked, everyone = visit.read(_Listing), self._overview.jobs()
        troubled = [job for job in everyone if job.in_trouble]
        listed = _listed((job.job for job in (troubled if asked.only else everyone)), asked)
        shown = [job for job in everyone if job.job in listed.items]
        activity = self._overview.activity()
        waiting, _ = self._overview.page(Search(limit=5, status=Status.NEW))
        followed = [self._operations.get(asked.run)] if asked.run else []
        at_work = [run for run in activity.running if run.id != asked.run]
        values = {
            "everyone": everyone,
            "listed": listed,
            "shown": shown,
            "troubled": troubled,
            "results": Counter(job.last_run and words.tone(job.last_run) for job in everyone),
            "stopped": not self._overview.enabled or self._overview.paused(),
            "activity": activity,
            "cards": [*followed, *at_work[-3:]],
            "waiting": [run for run in reversed(waiting) if run.id != asked.run],
            "running": {run.job: run for run in activity.running},
            "ends": self._ends,
            "strips": self._strips(listed.items, 14),
        }
        return HtmlPage("importer.html", values)

    def history(self, visit: Visit) -> HtmlPage:
        asked = visit.read(_Filter)
        since = asked.since and self._midnight(asked.since)
        until = asked.until and self._midnight(asked.until + timedelta(days=1))
        search = Search(50, asked.before, asked.job, asked.status, since, until)
        runs, older = self._overview.page(search)
        values = {"asked": asked, "runs": runs, "older": older, "statuses": list(Status)}
        return HtmlPage("history.html", values)

    def run(self, visit: Visit) -> HtmlPage:
        asked = visit.read(_RunPaging)
        run = self._operations.get(asked.id)
        log = paged(range(self._store.history.log_length(run.id), 0, -1), asked.log, 300)
        # In a list of several pages, what failed must be on the first.
        parts = sorted(run.parts, key=lambda part: len(run.parts) > 50 and not part.error)
        values = {
            "run": run,
            "parts": paged(parts, asked.page, 50),
            "log": log,
            "lines": self._store.history.log(run.id, log.total - log.last, len(log.items)),
            "keeps_rejects": run.job in self._keeping_rejects,
            "undoable": self._undoable(run),
        }
        return HtmlPage("run.html", values)

    def job(self, visit: Visit) -> HtmlPage:
        name = self._known(visit.fields["job"])
        runs, _ = self._overview.page(Search(limit=60, job=name))
        routine = [run for run in reversed(runs) if run.options.routine]
        durations = [
            (run, (run.finished_at - run.started_at).total_seconds())
            for run in routine
            if run.started_at and run.finished_at
        ]
        changed = [(run, run.counts.changed) for run, _ in durations]
        values = {
            "job": self._overview.jobs(name)[0],
            "ends": self._ends[name],
            "holds": HOLDS,
            "runs": runs[:10],
            "strip": self._strips([name], 60)[name],
            "durations": durations and charts.plot(durations),
            "changed": changed and charts.plot(changed, logarithmic=True),
            "keeps_rejects": name in self._keeping_rejects,
        }
        return HtmlPage("job.html", values)

    def rejects(self, visit: Visit) -> HtmlPage:
        name = self._known(visit.fields["job"])
        rows = paged(self._operations.rejects(name), visit.read(_Listing).page, 50)
        return HtmlPage("rejects.html", {"job": name, "rows": rows})

    def schedules(self, visit: Visit) -> HtmlPage:
        everyone, now = list(self._jobs), self._clock.now()
        listed = _listed(everyone, visit.read(_Listing))
        shown = self._overview.jobs(*listed.items) if listed.items else []
        values = {
            "everyone": everyone,
            "shown": shown,
            "listed": listed,
            "enabled": self._overview.enabled,
            "paused": self._overview.paused(),
            "holds": HOLDS,
            "hours": list(charts.hours(now, self._clock.zone)),
            "ticks": {
                job.job: charts.timeline(schedule, job.next_run_at, now)
                for job in shown
                if job.next_run_at and (schedule := self._jobs.schedule(job.job))
            },
        }
        return HtmlPage("schedules.html", values)

    def status(self, visit: Visit) -> HtmlPage:
        status = self._health.status()
        served = {queue for each in status.processes for queue in each.details.get("queues", ())}
        lanes = sorted(status.lanes, key=lambda lane: -lane.waiting)
        values = {
            "status": status,
            "unserved": sorted(self._queues - served) if status.store.healthy else [],
            "lanes": paged(lanes, visit.read(_Listing).page, 25),
            "running": {run.id: run for run in status.running},
        }
        return HtmlPage("status.html", values)

    def quality(self, visit: Visit) -> HtmlPage:
        asked = visit.read(_Filter)
        job = asked.job or next(iter(self._tasks), None)
        if job is None:
            return HtmlPage("quality.html", {"job": None})
        if job not in self._tasks:
            raise NotFound(f"{job} is no data-quality job. {choices(job, self._tasks)}")
        runs, older = self._overview.page(Search(24, asked.before, job))
        values = {
            "job": job,
            "names": list(self._tasks),
            "runs": runs,
            "older": older,
            "tasks": findings.tasks(self._tasks[job], runs),
            "repairs": [(run, self._undoable(run)) for run in runs if findings.repaired(run)],
            "undos": {run.options.undo.run: run for run in reversed(runs) if run.options.undo},
        }
        return HtmlPage("quality.html", values)

    def _known(self, job: str) -> str:
        if job not in self._jobs:
            raise NotFound(f"There is no job called {job}. {choices(job, self._jobs)}")
        return job

    def _undoable(self, run: Run) -> bool:
        if run.job not in self._tasks:
            return False
        blueprint = self._jobs.blueprint(run.job)
        return findings.undoable(run, blueprint, self._clock.now())

    def _midnight(self, day: date) -> datetime:
        start = datetime.combine(day, time(), self._clock.zone)
        return start if start.tzinfo else start.astimezone()

    def _strips(self, jobs: Sequence[str], length: int) -> dict[str, list[charts.Cell]]:
        today = self._clock.now().date()
        dates = [today - timedelta(days=ago) for ago in reversed(range(length))]
        days = self._store.jobs.days(jobs, dates[0])
        return {job: charts.strip(job, days, dates) for job in jobs}


def _listed(jobs: Iterable[str], asked: _Listing) -> Paged[str]:
    find = asked.find.strip().casefold()
    return paged([job for job in jobs if find in job.casefold()], asked.page, _JOBS_A_PAGE)
