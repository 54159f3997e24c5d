import re
import socket
import subprocess
import sys

import pytest
from projects import ended, eventually, job, running
from prometheus_client.parser import text_string_to_metric_families
from servers import free_port

from headrace.controllers.web.server import listening
from headrace.framework import ConfigError, HeadraceError

RUNS = "/api/importjobs"
JOBS = (
    job("Quick", "note", 'cron = "0 6 1 1 *"', path="notes", text="<b>"),
    job("Slow", "wait", until="go"),
)


@pytest.fixture
def app(project):
    return project.write(*JOBS, general="max_queued = 3").load()


@pytest.fixture
def api(project, app):
    return project.api(app)


def post(api, name, **more):
    return api.post(RUNS, json={"importSource": name, "requestedBy": "kim", **more})


def test_a_posted_run_is_done_and_has_the_shared_shape(api, app):
    answer = post(api, "Quick", force=True)
    assert (answer.status_code, answer.json()["status"]) == (201, "New")
    ended(app, 1)
    run = api.get(answer.headers["location"]).json()
    expected = {"id": 1, "job": "Quick", "requestedBy": "kim", "notes": "Quick|kim"}
    expected |= {"status": "Complete", "reason": None, "error": None, "percentComplete": 100}
    assert expected.items() <= run.items()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", run["finishedAt"])
    assert run["counts"]["inserted"] == run["parts"][0]["counts"]["inserted"] == 1
    assert run["options"]["force"]
    log = api.get(f"{RUNS}/1/log", params={"after": 2}).json()["items"]
    assert (log[0]["number"], log[0]["message"]) == (3, "noted <b>")


def test_history_comes_in_pages(api, app):
    for _ in range(4):
        app.run("Quick")
    first = api.get(RUNS, params={"limit": 2}).json()
    second = api.get(RUNS, params={"limit": 2, "before": first["next"]}).json()
    assert [run["id"] for run in first["items"] + second["items"]] == [4, 3, 2, 1]
    assert second["next"] is None


def test_status_cancel_and_the_queue_s_limit(api, app):
    post(api, "Slow")
    running(app)
    assert [post(api, "Slow").status_code for _ in range(4)] == [201, 201, 201, 429]
    status = api.get("/api/status").json()
    assert (status["healthy"], status["queueDepth"], status["running"][0]["id"]) == (True, 3, 1)
    assert api.post(f"{RUNS}/2/cancel").json()["reason"] == "cancelled"
    assert api.post(f"{RUNS}/1/cancel").status_code == 200
    assert ended(app, 1).reason == "cancelled"
    assert api.post(f"{RUNS}/1/cancel").status_code == 409
    assert running(app).id == 3


def test_timeout_stale_fails_old_runs_and_the_queue_goes_on(api, app):
    post(api, "Slow"), post(api, "Slow")
    running(app)
    assert api.post(f"{RUNS}/timeout-stale").json() == {"count": 0, "items": []}
    [stale] = api.post(f"{RUNS}/timeout-stale?timeoutHours=0.000000001").json()["items"]
    assert (stale["id"], stale["status"], stale["reason"]) == (1, "Failed", "timeout")
    assert running(app).id == 2


def test_pause_and_resume(api):
    assert api.get("/api/schedules").json()["items"][0]["nextRunAt"]
    assert api.post("/api/schedules/Quick/pause").json()["heldBy"] == ["job_paused"]
    assert api.post("/api/schedules/pause").json()["paused"]
    assert api.post("/api/schedules/Quick/resume").json()["heldBy"] == ["scheduler_paused"]
    assert api.post("/api/schedules/resume").json()["items"][0]["heldBy"] == []


def test_metrics_give_each_job_s_last_success(api, app):
    run = app.run("Quick")
    families = {f.name: f for f in text_string_to_metric_families(api.get("/metrics").text)}
    samples = families["headrace_job_last_success_timestamp_seconds"].samples
    times = {sample.labels["name"]: sample.value for sample in samples}
    assert times == {"Quick": run.finished_at.timestamp(), "Slow": 0}


def test_a_dead_or_silent_database_shows_in_status_but_not_in_the_probe(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = {"dead": free_port(), "silent": silent.getsockname()[1]}
        lines = [f'{k} = "postgresql://etl:hunter2pw@127.0.0.1:{v}/x"' for k, v in urls.items()]
        api = project.write("[databases]", *lines, 'fine = "sqlite://"').api()
        answer = api.get("/api/status")
    health = {name: probe["healthy"] for name, probe in answer.json()["databases"].items()}
    assert health == {"dead": False, "silent": False, "fine": True}
    assert "hunter2pw" not in answer.text
    assert api.get("/healthz").status_code == 200


def test_bad_input_names_its_cause(api, app):
    as_json = {"content-type": "application/json"}
    for answer, status, cause in [
        (post(api, "Quik"), 422, "Choose from: Quick, Slow"),
        (post(api, "Quick", requestedBy="x" * 101), 422, "requestedBy: .* at most 100"),
        (post(api, "Quick", requestedBy="a\nb\0"), 422, "printable"),
        (post(api, "Quick", dryrun=True), 422, "dryrun"),
        (post(api, "Quick", force="no"), 422, "force"),
        (post(api, "x" * 20_000), 413, "16,384 bytes"),
        (api.post(RUNS, content=iter([b" " * 9000] * 2), headers=as_json), 413, "larger"),
        (api.post(RUNS, content=b'{"importSource": "\\ud800"}', headers=as_json), 422, "import"),
        (api.post(RUNS, content=b"{", headers=as_json), 422, "JSON"),
        (api.post(RUNS, json={}), 422, "importSource: Field required"),
        (api.get(f"{RUNS}/{10**30}"), 404, "no run"),
        (api.get(f"{RUNS}?limit=501"), 422, "limit"),
        (api.post("/api/schedules/Quik/pause"), 404, "Did you mean Quick"),
        *(
            (api.post(f"{RUNS}/timeout-stale?timeoutHours={hours}"), 422, "timeoutHours")
            for hours in ("0", "-1", "nan", "inf", "soon")
        ),
    ]:
        assert answer.status_code == status, answer.text
        assert re.search(cause, answer.json()["detail"])
    # Older Pythons give up at this depth, and newer ones go on to find the JSON unfinished.
    nested = api.post(RUNS, content=b"[" * 9000, headers=as_json)
    assert nested.status_code in (400, 422)
    assert "body" in nested.json()["detail"]
    assert app.history() == []


def test_another_site_s_page_is_refused(project):
    api = project.write(*JOBS, general='hosts = ["jobs.example.com"]').api()
    own = str(api.base_url).rstrip("/")
    for headers, status in [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.example"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "other.example@localhost"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"origin": own}, 200),
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "jobs.example.com"}, 200),
        ({"origin": "https://jobs.example.com"}, 200),
    ]:
        assert api.post("/api/schedules/resume", headers=headers).status_code == status, headers


def test_a_token_guards_all_but_the_probe(project):
    api = project.write(*JOBS, general='token = "correct horse"').api()
    for path in RUNS, "/api/status", "/api/schedules", "/metrics", "/openapi.json":
        for given in "", "Bearer wrong", "Basic correct horse", "Bearer wörd".encode():
            assert api.get(path, headers={"authorization": given}).status_code == 401
        assert api.get(path, headers={"authorization": "Bearer correct horse"}).status_code == 200
    assert post(api, "Quick").status_code == 401
    assert api.get("/healthz").json() == {"healthy": True}


def test_serving_needs_loopback_or_a_token_and_a_free_port(app):
    with pytest.raises(ConfigError, match="token"), listening(app, "0.0.0.0", 0):
        pass
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(HeadraceError, match="Choose another"),
        listening(app, "127.0.0.1", taken.getsockname()[1]),
    ):
        pass


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)  # The stricter one.
def test_generated_requests_get_documented_answers(on_each_store):
    api = on_each_store.write(job("A", settings='every = "1h"')).api()
    eventually(lambda: api.get("/healthz").is_success)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--seed", "1"]
    command += ["--max-examples", "15", "--phases", "coverage,fuzzing"]
    done = subprocess.run(command, cwd=on_each_store.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
