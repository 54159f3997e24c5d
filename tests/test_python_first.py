"""A job that is wired in Python has all that a configured one has."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from typing import Protocol

import pytest
import sqlalchemy as sa
from fastapi import FastAPI
from fastapi.testclient import TestClient
from projects import ended, eventually

from headrace.components.databases import SqlDatabase
from headrace.components.quality import Purge
from headrace.components.readers.http import HttpReader
from headrace.components.readers.sql import SqlReader
from headrace.components.retry.xml import XmlRetry
from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql import SqlWriter
from headrace.containers import build, load, schedule
from headrace.controllers.data_quality import DataQualityController, undoing
from headrace.controllers.importing import ImportController
from headrace.controllers.steps import StepsController
from headrace.framework import Clock, ConfigError, Job
from headrace.framework.testing import MemoryReader, MemoryWriter, run_job

JOBS = """
from headrace.components.readers.http import HttpReader
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.containers import build
from headrace.controllers.importing import ImportController
from headrace.framework import Job

def members(shop, erp):
    return ImportController(SqlReader(shop), SqlWriter(erp, max_rejected=1))

def prices(erp):
    reader = HttpReader("http://127.0.0.1:1/", params={"key": "s3cret-one"})
    return ImportController(reader, SqlWriter(erp))

app = build(
    databases={"shop": "sqlite:///shop.db", "erp": "sqlite:///erp.db"},
    jobs={"Members": Job(members, every="1h"), "Prices": Job(prices)},
)
if __name__ == "__main__":
    app.serve(port=0)
"""


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT);"
            "INSERT INTO members VALUES (1, 'Kim'), (2, 'Noor')"
        )


def members(shop, erp):
    return ImportController(SqlReader(shop), SqlWriter(erp))


@pytest.fixture
def make():
    apps = []

    def make(**given):
        databases = {"shop": "sqlite:///shop.db", "erp": "sqlite:///erp.db"}
        apps.append(build(**{"databases": databases, "jobs": {"Members": Job(members)}} | given))
        return apps[-1]

    yield make
    for app in apps:
        app.close()


def test_it_has_a_dry_run_verify_history_and_the_database_s_lane(make):
    erp = sa.create_engine("sqlite:///erp.db")
    table = {"type": SqlWriter, "database": "erp", "schema": "other"}
    configured = {"type": "import", "reader": MemoryReader(t=[{"a": 1}]), "writer": table}
    jobs = {"Members": Job(members), "Other": configured}
    app = make(databases={"shop": "sqlite:///shop.db", "erp": erp}, jobs=jobs)
    assert app.run("Members", dry_run=True).counts.inserted == 2
    assert app.run("Members").counts.inserted == 2
    assert app.verify("Members").counts.unchanged == 2
    assert app.run("Other").counts.inserted == 1
    assert len({run.lane for run in app.history()}) == 1
    assert [result.errors for result in app.checks.everything() if result.errors] == []
    app.close()
    with erp.connect() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM members")) == 2
    assert app.run("Members").id == 5


def test_it_runs_on_its_schedule_and_on_request_afterwards(make):
    app = make(jobs={"Members": Job(members, every="1h")})
    for _ in range(2):
        with app.service:
            assert ended(app, app.operations.submit("Members", "kim").id).status == "Complete"
    assert {run.requested_by for run in app.history()} == {"Scheduled", "kim"}
    assert app.run("Members").status == "Complete"


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (Job(members, evry="1h"), "jobs.A.evry: unknown key. Did you mean every?"),
        (Job(members, every=60), "jobs.A.every: give a number and a unit"),
        (Job(lambda crm: None), "jobs.A.crm: this key is required"),
        (Job(lambda: None), "jobs.A: its function must return a controller, not None"),
        (Job(lambda erp: SqlWriter(erp, on_missing="Keep")), "jobs.A: SqlWriter.on_missing: it"),
        ({"type": "steps", "steps": [{"type": members}]}, "declare the parameter as `erp: "),
    ],
)
def test_a_mistake_is_named(make, job, message):
    with pytest.raises(ConfigError, match=message):
        make(jobs={"A": job}).run("A")


def test_a_reader_built_by_hand_signs_in_and_its_secret_stays_hidden(make, serve):
    service = serve(lambda request: (403, {}, request.headers["Authorization"]))
    reader = HttpReader(service.url, auth={"type": "bearer", "token": "abc"})
    job = Job(lambda: ImportController(reader, MemoryWriter()))
    error = make(jobs={"A": job}).run("A").error
    assert service.requests[0].headers["Authorization"] == "Bearer abc"
    assert "Bearer ***" in error


def test_the_password_of_a_database_made_by_hand_is_hidden(make):
    def job():
        reader = SqlReader(SqlDatabase("postgresql://etl:hunter-two@127.0.0.1:1/erp"))
        return ImportController(reader, MemoryWriter())

    app = make(jobs={"A": Job(job)})
    app.jobs.controller("A")
    assert app.secrets.hide("hunter-two") == "***"
    engine = sa.create_engine("postgresql+psycopg://etl:hunter-three@127.0.0.1:1/erp")
    assert make(databases={"erp": engine}, jobs={}).secrets.hide("hunter-three") == "***"


def test_two_jobs_cannot_share_a_retry_file(make):
    retry = {"type": "xml", "path": "status.xml"}
    ends = {"reader": MemoryReader(), "writer": MemoryWriter()}
    by_hand = Job(lambda: ImportController(**ends, retry=XmlRetry("./status.xml")))
    app = make(jobs={"A": by_hand, "B": {"type": "import", "retry": retry, **ends}})
    for job in "AB":
        with pytest.raises(ConfigError, match="share the Retry file"):
            app.run(job)


def test_run_job_replaces_its_parts_and_leaves_the_app_as_it_was(make, tmp_path):
    def daily(shop, erp):
        drop = [Columns(drop=["name"])]
        return ImportController(SqlReader(shop), SqlWriter(erp), drop, XmlRetry("status.xml"))

    app, writer = make(jobs={"Daily": Job(daily)}), MemoryWriter()
    assert app.history() == []
    assert run_job(app, "Daily", {"transforms[0]": Columns()}, writer=writer).status == "Complete"
    assert writer.tables["members"][0] == {"id": 1, "name": "Kim"}
    assert run_job(app, "Daily", erp="sqlite:///test.db").counts.inserted == 2
    with pytest.raises(ConfigError, match="Did you mean writer"):
        run_job(app, "Daily", wirter=writer)
    assert not {"status.xml", "erp.db"} & {path.name for path in tmp_path.iterdir()}
    assert (app.run("Daily").id, (tmp_path / "status.xml").exists()) == (1, True)


def test_run_job_never_writes_to_a_database_that_it_was_told_to_replace(make, tmp_path):
    def stubborn():
        return ImportController(MemoryReader(t=[{"a": 1}]), SqlWriter(SqlDatabase(erp)))

    erp = sa.create_engine("sqlite:///erp.db")
    app = make(databases={"erp": erp}, jobs={"A": Job(stubborn)})
    with pytest.raises(ConfigError, match="still uses the real erp"):
        run_job(app, "A", erp="sqlite:///test.db")
    assert not (tmp_path / "erp.db").exists()


def test_a_repair_is_shown_and_undone_and_its_logic_gets_the_services(make):
    class Logic:
        def __init__(self, mailer: Mailer):
            mailer.sent.append("logic")

    def repair(shop):
        tasks = {"Purge": Purge(table="members", where="id = 2")}
        return DataQualityController(shop, tasks | {"Own": lambda a: a.session.get_logic(Logic)})

    app = make(jobs={"Repair": Job(repair)}, services={Mailer: (mailer := Mailer())})
    run = app.run("Repair")
    assert (run.error, run.counts.deleted, mailer.sent) == (None, 1, ["logic"])
    assert f"/jobs/runs/{run.id}/undo" in mounted(app).get("/jobs/quality").text
    assert app.execute("Repair", undoing(run)).counts.inserted == 1


def test_a_scheduled_function_that_takes_the_run_is_cancelled_with_the_service():
    waiting, stopped = Event(), Event()

    def wait(run):
        try:
            waiting.set()
            run.sleep(600)
        finally:
            stopped.set()

    with schedule([("wait", "1h", wait)]):
        assert waiting.wait(60)
    assert stopped.is_set()


class Mailer:
    def __init__(self, host: str = "mail"):
        self.host, self.sent, self.closed = host, [], False

    def close(self):
        self.closed = True


class Pager(Protocol):
    def page(self) -> None: ...


@dataclass
class Rules:
    limit: int


def remind(run, mailer: Mailer):
    mailer.sent.append(run.job)


def steps(step, **settings):
    return {"type": "steps", "steps": [{"type": step, **settings}]}


def test_services_reach_any_component_by_annotation_and_a_test_can_replace_them(make, clock):
    class Stamp:
        def __init__(self, mailer: Mailer, rules: Rules, clock: Clock, pager: Pager | None = None):
            mailer.sent.append((rules.limit, clock.now().year, pager))

        def request(self, table):
            return table

    def by_hand(mailer: Mailer):
        return StepsController({"note": lambda run: run.services[Mailer].sent.append(mailer.host)})

    ends = {"reader": MemoryReader(), "writer": MemoryWriter()}
    jobs = {
        "Step": steps(remind),
        "Transform": {"type": "import", "transforms": [Stamp], **ends},
        "Hand": Job(by_hand),
    }
    real, fake = Mailer(), Mailer("fake")
    app = make(jobs=jobs, services={Mailer: real, Rules: Rules(3), Clock: clock})
    assert {app.run(job).status for job in jobs} == {"Complete"}
    assert set(real.sent) == {"Step", (3, 2027, None), "mail"}
    run_job(app, "Hand", {Mailer: fake})
    assert (fake.sent, real.closed) == (["fake"], False)


class Smtp(Mailer): ...


class Office:
    def __init__(self, mailer: Mailer, erp: sa.Engine):
        self.mailer, self.erp = mailer, erp

    def page(self):
        self.mailer.sent.append(self.erp.dialect.name)


def page(run, pager: Pager):
    pager.page()


def test_services_in_the_file_are_built_once_and_closed(tmp_path):
    (tmp_path / "headrace.toml").write_text(f"""
        databases.erp = "sqlite:///erp.db"
        [services]
        mailer = {{ type = "{__name__}:Smtp", host = "smtp.example.com" }}
        pager = {{ type = "{__name__}:Office" }}
        [jobs.Remind]
        type = "steps"
        steps = [{{ type = "{__name__}:remind" }}, {{ type = "{__name__}:page" }}]
    """)
    seen, fake = [], Mailer()
    with load(jobs={"Look": steps(lambda run: seen.append(run.services[Mailer]))}) as app:
        assert [app.run(job).status for job in ("Remind", "Look")] == ["Complete"] * 2
    (mailer,) = seen
    assert (mailer.host, mailer.sent) == ("smtp.example.com", ["Remind", "sqlite"])
    assert mailer.closed
    run_job(load(), "Remind", mailer=fake)
    run_job(load(), "Remind", {Mailer: fake})
    run_job(load(services={Mailer: fake}), "Remind")
    assert fake.sent == ["Remind", "sqlite"] * 3


def test_a_service_that_is_missing_or_not_the_only_one_must_be_named():
    two = {"services": {"main": {"type": Smtp}, "spare": {"type": Smtp, "host": "spare"}}}
    with pytest.raises(ConfigError, match=r"steps\[0\].mailer: no service is a Mailer"):
        build(jobs={"A": steps(remind)})
    with pytest.raises(ConfigError, match="name one Mailer .* Choose from: main, spare"):
        build(two, jobs={"A": steps(remind)})
    spare = Mailer()
    run_job(build(two, jobs={"A": steps(remind, mailer="spare")}), "A", spare=spare)
    assert spare.sent == ["A"]


def cleaning_project(folder, word):
    folder.mkdir()
    (folder / "words.py").write_text(f"WORD = {word!r}")
    (folder / "tidying.py").write_text("from words import WORD\ndef tidy(run): run.plan(WORD)")
    (folder / "headrace.toml").write_text(
        '[jobs.A]\ntype = "steps"\nsteps = [{type = "tidying:tidy"}]'
    )
    return folder / "headrace.toml"


def test_configs_with_modules_of_one_name_never_run_each_other_s_code(tmp_path):
    one, two = (cleaning_project(tmp_path / word, word) for word in ("a", "b"))
    for path in one, two, one:
        with load(path) as app:
            assert app.run("A").parts[1].name == path.parent.name
    with load(one) as app:
        with pytest.raises(ConfigError, match="the module words is in use"):
            load(two)
        assert app.run("A").parts[1].name == "a"


def test_the_commands_take_a_module_from_any_folder(tmp_path, tmp_path_factory):
    (tmp_path / "jobs.py").write_text(JOBS)
    elsewhere = tmp_path_factory.mktemp("elsewhere")

    def headrace(*arguments, status=0):
        command = [sys.executable, "-m", "headrace", "-c", tmp_path / "jobs.py", *arguments]
        done = subprocess.run(command, cwd=elsewhere, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    assert json.loads(headrace("run", "Members", "--json"))["counts"]["inserted"] == 2
    assert "has no rejected rows" in headrace("rejects", "Members")
    explained = headrace("explain", "Prices")
    assert 'params = {"key": "***"}' in explained and "database: database erp" in explained
    assert list(elsewhere.iterdir()) == []
    (tmp_path / "jobs.py").write_text("\n1 / 0")
    assert "jobs.py, line 2" in headrace("status", status=2)
    (tmp_path / "jobs.py").write_text("")
    assert "it needs `app = build(...)`" in headrace("status", status=2)


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot send this to one process")
def test_a_script_serves_until_it_is_told_to_stop(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    with subprocess.Popen([sys.executable, "jobs.py"], stderr=subprocess.PIPE, text=True) as script:
        awaited = {"Serving on", "Run complete"}
        for line in script.stderr:
            if not (awaited := {words for words in awaited if words not in line}):
                script.send_signal(signal.SIGTERM)
                break
        assert script.wait(60) == 0


def mounted(app, client="127.0.0.1", **options):
    web = FastAPI(**options)
    web.mount("/jobs", app.asgi())
    return TestClient(web, "http://localhost", client=(client, 1))


def test_it_can_be_mounted_in_another_web_app(make):
    client = mounted(app := make())
    queued = client.post("/jobs/api/importjobs", json={"importSource": "Members"})
    eventually(lambda: client.get(queued.headers["location"]).json()["status"] == "Complete")
    page = client.get("/jobs/")
    assert page.url.path == "/jobs/importer"
    assert 'href="/jobs/runs/1"' in page.text and "shop" in page.text
    stranger = mounted(app, "192.0.2.7").get("/jobs/api/status")
    assert (stranger.status_code, "token" in stranger.text) == (403, True)


def test_mounted_it_follows_the_host_s_lifespan_and_keeps_its_guard(make):
    app = make(token="open sesame", jobs={"Members": Job(members, every="1h")})
    with mounted(app, "192.0.2.7", lifespan=app.lifespan) as client:
        eventually(lambda: app.overview.jobs()[0].last_success_at)
        assert client.get("/jobs/healthz").status_code == 200
        assert client.get("/jobs/api/status").status_code == 401
        assert client.get("/jobs/history").url.path == "/jobs/sign-in"
    assert not app.service.running
