"""headrace status"""

from ..app import App
from ..serving.overview import HOLDS, Activity, JobStatus
from ..wording import outcome
from .invocation import Invocation
from .text import moment, table


def main(call: Invocation) -> int:
    overview = call.app.overview
    jobs, activity = overview.jobs(), overview.activity()
    if call.arguments.json:
        call.say_json(activity.model_dump(mode="json") | {"jobs": jobs})
        return _verdict(call, jobs)

    zone = call.app.clock.zone
    running = {run.job: f"#{run.id}, {run.percent_complete}%" for run in activity.running}
    rows = [
        [
            job.job,
            outcome(job.last_run) if job.last_run else "never run",
            job.last_run and moment(job.last_run.finished_at, zone),
            running.get(job.job),
            job.schedule,
            moment(job.next_run_at, zone) or "; ".join(HOLDS[hold] for hold in job.held_by),
        ]
        for job in jobs
    ]
    heading = "Job", "Last result", "At", "Running", "Schedule", "Next run"
    call.say(table(heading, rows) or "The config has no jobs.")
    notes = [note for job in jobs for note in _notes(job)]
    if activity.queue_depth:
        notes.append(f"Runs waiting: {activity.queue_depth:,}.")
    served = any(process.role == "serve" for process in activity.processes)
    if not served and (activity.queue_depth or any(job.next_run_at for job in jobs)):
        notes.append("No service is running. Scheduled and queued runs need `headrace serve`.")
    notes += _workers(call.app, activity)
    if notes:
        call.say("\n" + "\n".join(notes))
    return _verdict(call, jobs)


def _notes(job: JobStatus) -> list[str]:
    retry = ", ".join(f"{name} {value or '(none)'}" for name, value in (job.retry or {}).items())
    error = f": {job.last_run.error}" if job.last_run and job.last_run.error else ""
    notes = [
        job.late and "late",
        job.failures and f"failing ({job.failures} since the last success){error}",
        job.problem,
        retry and f"Retry has {retry}",
    ]
    return [f"{job.job}: {note}" for note in notes if note]


def _workers(app: App, activity: Activity) -> list[str]:
    """The workers, and the queues that have none."""
    if not app.config.headrace.broker:
        return []
    workers = {p.name: p.details for p in activity.processes if p.role == "worker"}
    rows = [
        [
            ":".join(name.split(":")[:2]),
            ", ".join(worker["queues"]),
            f"{len(worker['running'])} of {worker['concurrency']}",
            worker["trouble"] or " ".join(f"#{id}" for id in worker["running"]),
        ]
        for name, worker in workers.items()
    ]
    served = {queue for worker in workers.values() for queue in worker["queues"]}
    return [table(["Worker", "Queues", "Busy", "With"], rows)] * bool(rows) + [
        f"The queue {queue} has no worker. Its runs wait for `headrace worker --queue {queue}`."
        for queue in sorted(set(app.routes.queues.values()) - served)
    ]


def _verdict(call: Invocation, jobs: list[JobStatus]) -> int:
    return int(call.arguments.check and any(job.in_trouble for job in jobs))
