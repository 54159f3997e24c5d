"""Further attempts, alerts and lateness, when more than one thing goes wrong."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Event
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from projects import ended, eventually, job, running

from headrace.controllers.running import probes
from headrace.framework.testing import ManualClock

PRICES = """
[jobs.Prices]
type = "import"
reader = { type = "file", path = "in.csv" }
writer = { type = "file", path = "out.csv" }
retry = { type = "xml", path = "share/status.xml" }
deadline = "07:00"
"""


class Pager:
    """A notifier that hangs over the jobs in `slow`, until it is told to go on."""

    def __init__(self, app, slow=()):
        self.titles, self.slow, self.go_on = [], slow, Event()
        app.container.notifiers.override([self])

    def request(self, event):
        self.titles.append(event.title)
        return event.job not in self.slow or self.go_on.wait(60)


def test_a_run_that_waits_already_stands_for_the_further_attempt(on_each_store):
    clock = ManualClock()
    app = on_each_store.write(job("A", "fail", 'every = "1h"\nattempts = 3')).load(clock)
    app.container.queue.override(SimpleNamespace(offer=lambda lane, id: None))
    pager, scheduler, runner = Pager(app), app.container.scheduler(), app.container.runner()
    scheduler.arm()
    scheduler.tick()
    told = []
    for _ in range(4):
        work = runner.claim("A", app.history()[0].id)
        clock.advance(hours=1)
        scheduler.tick()
        runner.complete(work)
        told.append((work.run.attempt, len(pager.titles)))
    assert told == [(1, 0), (2, 0), (3, 1), (1, 1)]


def test_a_slow_alert_holds_up_no_attempt_and_no_other_job_s_alert(project):
    twice = 'attempts = 2\nbackoff = "0s"'
    app = project.write(job("X", "fail"), job("Y", "fail", twice)).load()
    pager = Pager(app, slow=["X"])
    with app.service:
        app.operations.submit("X", "kim")
        eventually(lambda: pager.titles)
        app.operations.submit("Y", "kim")
        eventually(lambda: pager.titles == ["X failed", "Y failed"], seconds=20)
        pager.go_on.set()
    assert [run.attempt for run in app.history("Y")] == [2, 1]


def test_a_run_in_the_way_of_a_shutdown_gets_its_further_attempt(project):
    project.write(job("A", "wait", 'attempts = 2\nbackoff = "0s"', until="go"))
    with (app := project.load()).service:
        first = app.operations.submit("A", "kim")
        running(app)
    assert ended(app, first.id).error == "Cancelled, as its process was told to stop."
    (project / "go").touch()
    with project.load().service:
        assert ended(app, first.id + 1).status == "Complete"


def test_a_run_that_a_shutdown_cuts_short_for_good_is_alerted_but_a_cancelled_one_not(project):
    app = project.write(*(job(name, "wait", until="never") for name in "AB")).load()
    pager = Pager(app)
    with app.service:
        cancelled, _ = (app.operations.submit(name, "kim") for name in "AB")
        running(app, "A"), running(app, "B")
        app.operations.cancel(cancelled.id)
        ended(app, cancelled.id)
    assert pager.titles == ["B failed"]


def test_a_command_that_is_timed_out_from_outside_gets_one_further_attempt(project):
    project.write(job("A", "wait", 'attempts = 2\nbackoff = "0s"', until="never"))
    app, operator = project.load(), project.load()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(app.run, "A")
        running(app)
        operator.operations.timeout_stale(timedelta())
        assert result.result(60).reason == "timeout"
    assert [(run.attempt, run.status) for run in app.history()] == [(2, "New"), (1, "Failed")]


@pytest.mark.parametrize("minutes", [59.5, 90])
def test_the_backoff_keeps_its_length_when_clocks_go_back(project, minutes):
    clock = ManualClock(datetime(2027, 10, 31, 2, tzinfo=ZoneInfo("Europe/Berlin")))
    clock.advance(minutes=minutes)
    app = project.write(job("A", "fail", "attempts = 2")).load(clock)
    runner = app.container.runner()
    runner.complete(runner.claim("A", app.operations.submit("A", "kim").id))
    assert app.history()[0].not_before == clock.now().astimezone(UTC) + timedelta(minutes=1)


def test_a_weekly_interval_is_late_on_the_day_of_its_tick_only(project):
    clock = ManualClock()
    app = project.write(job("A", settings='every = "7d"\ndeadline = "07:00"')).load(clock)
    with app.service:
        eventually(lambda: app.overview.jobs()[0].last_run)
    late = []
    for _ in range(8):
        late.append(app.overview.jobs()[0].late)
        clock.advance(days=1)
    assert late == [False] * 7 + [True]


def test_a_job_whose_retry_cannot_be_read_is_late(project):
    [status] = project.write(PRICES).load(ManualClock()).overview.jobs()
    assert status.late
    assert "share" in status.problem


@pytest.mark.skipif(os.name != "posix", reason="A named pipe stands in for the share")
def test_a_share_that_hangs_is_reported_and_not_waited_for(project, monkeypatch):
    monkeypatch.setattr(probes, "_PATIENCE", 0.1)
    (project / "share").mkdir()
    os.mkfifo(pipe := project / "share" / "status.xml")
    api = project.write(PRICES).api()
    for _ in range(50):  # More than the server has threads.
        assert "no answer" in api.get("/api/schedules").json()["items"][0]["problem"]
    pipe.write_text("")
