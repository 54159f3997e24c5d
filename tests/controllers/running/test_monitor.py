"""People hear of what matters, once."""

import json
import subprocess
import sys
from email import message_from_bytes, policy
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from aiosmtpd.controller import Controller
from servers import free_port

GOOD, BAD = [{"id": 1}], (400, {}, "no <b>prices</b>")
RETRY = 'retry = { type = "xml", path = "status.xml" }'


def config(service, notifiers, more=RETRY, query=""):
    return f"""
        [headrace]
        notifiers = [{notifiers}]
        [jobs.Prices]
        type = "import"
        reader = {{ type = "http", url = "{service.url}/{query}" }}
        writer = {{ type = "file", path = "out.csv" }}
        {more}
    """


def webhook(server, more=""):
    return f'{{ type = "apprise", url = "{server.url.replace("http", "json")}/hook"{more} }}'


@pytest.fixture
def hook(serve):
    server = serve("")
    server.messages = lambda: [json.loads(request.body) for request in server.requests]
    server.titles = lambda: [m["title"].removeprefix("Prices ") for m in server.messages()]
    return server


def test_an_outage_is_told_once_a_day_and_then_its_end(serve, hook, configure, clock):
    app = configure(config(serve(BAD, BAD, BAD, [], GOOD), webhook(hook)))
    for hours in 0, 1, 24, 0, 0, 0:
        clock.advance(hours=hours)
        app.run("Prices")
        app.container.monitor().watch()
    assert hook.titles() == ["failed", "failed", "has recovered"]
    failed, _, recovered = (message["message"] for message in hook.messages())
    assert "no <b>prices</b>" in failed
    assert "expected 2027-01-04 ProcessOK, actual (no date) (no status)" in failed
    assert "1 read, 1 inserted" in recovered and "actual 2027-01-05 ProcessOK" in recovered


def test_a_flapping_job_is_left_as_failing(serve, hook, configure):
    app = configure(config(serve(*[BAD, GOOD] * 8), webhook(hook), more=""))
    for _ in range(16):
        app.run("Prices")
    assert hook.titles() == ["failed", "has recovered"] * 4 + ["failed"]


def test_only_the_last_attempt_counts(serve, hook, configure):
    app = configure(config(serve(BAD, GOOD), webhook(hook), more='attempts = 2\nbackoff = "0s"'))
    assert (app.run("Prices").status, hook.titles()) == ("Complete", [])


def test_complete_is_told_on_request_and_only_for_work(serve, hook, configure):
    app = configure(config(serve([], GOOD), webhook(hook, ', on = ["complete"]')))
    assert [app.run("Prices").reason for _ in range(3)] == ["no_data", None, "already_done"]
    assert hook.titles() == ["is complete"]


@pytest.mark.parametrize("retry", [RETRY, ""])
def test_late_is_told_once_on_each_working_day(serve, hook, configure, clock, retry):
    more = f'{retry}\ncron = "0 6 * * 1-5"\ndeadline = "09:00"'
    app = configure(config(serve(GOOD), webhook(hook), more))
    monitor = app.container.monitor()

    def late_after(**length):
        clock.advance(**length)
        monitor.watch()
        return app.overview.jobs("Prices")[0].late, len(hook.requests)

    assert [late_after(minutes=m) for m in (59, 1, 1)] == [(False, 0), (True, 1), (True, 1)]
    app.run("Prices")
    assert [late_after(days=d) for d in (0, 1, 4)] == [(False, 1), (True, 2), (False, 2)]
    assert "not succeeded by 09:00" in hook.messages()[0]["message"]


def test_a_day_without_data_is_late(serve, hook, configure):
    configure(config(serve([]), webhook(hook), f'{RETRY}\ndeadline = "07:00"')).run("Prices")
    assert hook.titles() == ["is late"]


def test_a_damaged_retry_file_does_not_silence_the_alerts(serve, hook, configure, tmp_path):
    (tmp_path / "status.xml").write_text("<RetryConfig>")
    configure(config(serve(GOOD), webhook(hook), f'{RETRY}\ndeadline = "07:00"')).run("Prices")
    assert hook.titles() == ["failed", "is late"]


def test_a_failing_notifier_harms_nothing_and_is_tried_again(serve, hook, configure):
    down = serve((500, {}, ""), "")
    notifiers = f'{{ type = "apprise", url = "nonsense" }}, {webhook(down)}, {webhook(hook)}'
    app = configure(config(serve(BAD, GOOD), notifiers))
    app.run("Prices")
    for _ in range(2):
        app.container.monitor().watch()
    assert (len(down.requests), hook.titles()) == (2, ["failed"])
    assert app.run("Prices").status == "Complete"


def test_an_alert_that_keeps_failing_is_tried_ever_more_seldom_and_then_no_more(
    serve, configure, clock
):
    down = serve((500, {}, ""))
    app = configure(config(serve(BAD), webhook(down)))
    app.run("Prices")
    tries = []
    for minutes in 0, 1, 1, 10, 30, 120, 120:
        clock.advance(minutes=minutes)
        app.container.monitor().watch()
        tries.append(len(down.requests))
    assert tries == [2, 2, 3, 4, 5, 6, 6]


@pytest.mark.parametrize(("retry", "failures"), [(RETRY, [1, 1, 0]), ("", [1, 0, 0])])
def test_under_a_retry_only_a_delivery_ends_the_failures(serve, configure, retry, failures):
    app = configure(config(serve(BAD, [], GOOD), "", retry))
    assert [app.run("Prices") and app.overview.jobs()[0].failures for _ in range(3)] == failures


def test_mail_shows_an_error_as_text(serve, configure):
    mails = []

    async def handle(server, session, envelope):
        mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    server = Controller(SimpleNamespace(handle_DATA=handle), "127.0.0.1", port := free_port())
    server.start()
    try:
        url = f"mailto://127.0.0.1:{port}?from=etl@example.com&to=ops@example.com"
        configure(config(serve(BAD), f'{{ type = "apprise", url = "{url}" }}')).run("Prices")
    finally:
        server.stop()
    (mail,) = mails
    assert (mail["Subject"], mail["To"]) == ("Prices failed", "ops@example.com")
    assert mail.get_content_type() == "text/plain" and "no <b>prices</b>" in mail.get_content()


def headrace(folder, *arguments):
    command = [sys.executable, "-m", "headrace", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_status_serves_outside_monitors(serve, tmp_path):
    (tmp_path / "headrace.toml").write_text(config(serve(GOOD), "", f'{RETRY}\ndeadline = "00:00"'))
    assert headrace(tmp_path, "status", "--check").returncode == 1
    headrace(tmp_path, "run", "Prices")
    done = headrace(tmp_path, "status", "--check", "--json")
    retry = json.loads(done.stdout)["jobs"][0]["retry"]
    assert (done.returncode, retry["actualLastStatus"]) == (0, retry["expectedStatus"])
    assert retry["actualLastDate"] == retry["expectedDate"]


def test_an_echoed_token_reaches_no_output(serve, hook, tmp_path):
    service = serve(lambda request: (403, {}, f"{request.target} has {request.query['token']}"))
    query = f"?token={quote('s3cr3t/+ü', safe='')}"
    (tmp_path / "headrace.toml").write_text(config(service, webhook(hook), query=query))
    ran = headrace(tmp_path, "run", "Prices")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("headrace.db*"))
    for output in ran.stdout + ran.stderr, hook.messages()[0]["message"], stored.decode("latin-1"):
        assert "403 Forbidden" in output and "s3cr3t" not in output


def test_the_demo_delivers_and_then_skips(tmp_path):
    first, second = (headrace(tmp_path, "demo", "here").stdout for _ in range(2))
    (delivered,) = (tmp_path / "here" / "finance").glob("prices-*.csv")
    assert len(delivered.read_text("utf-8").splitlines()) == 241
    assert "already done" not in first and "already done" in second
