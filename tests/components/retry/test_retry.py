"""The job runs until the day has succeeded, and then leaves the source alone."""

import json
import subprocess
import sys
from datetime import date

import pytest

from headrace.components.retry.phrases import expected_on
from headrace.components.retry.xml import XmlRetry
from headrace.framework import HeadraceError

MONDAY = date(2027, 1, 4)
XML, STORE = '{ type = "xml", path = "status.xml" }', '{ type = "store" }'


def job(service, retry=XML, more=""):
    return f"""
        [jobs.J]
        type = "import"
        reader = {{ type = "http", url = "{service.url}" }}
        writer = {{ type = "file", path = "out-{{date}}.csv" }}
        retry = {retry}
        {more}
    """


def document(**values):
    return f"<RetryConfig>{''.join(f'<{k}>{v}</{k}>' for k, v in values.items())}</RetryConfig>"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "status.xml"


RELEASED = b"""<?xml version="1.0" encoding="utf-8"?>
<RetryConfig>
  <ExpectedDate>today</ExpectedDate>
  <ExpectedStatus>ProcessOK</ExpectedStatus>
  <ActualLastDate>2027-01-03</ActualLastDate>
  <ActualLastStatus>ProcessOK</ActualLastStatus>
</RetryConfig>
"""
"""As the first release wrote it. Users have such files, so this never changes."""


def test_a_file_of_the_first_release_is_read_and_updated(serve, configure, path):
    path.write_bytes(RELEASED)
    assert not XmlRetry(path).request(date(2027, 1, 3))
    app = configure(job(serve([{"id": 1}])))
    assert [app.run("J").reason, app.run("J").reason] == [None, "already_done"]
    assert path.read_bytes() == RELEASED.replace(b"2027-01-03", b"2027-01-04")


@pytest.mark.parametrize(
    ("values", "due"),
    [
        ({"ActualLastDate": "2027-01-04", "ActualLastStatus": " ProcessOK\n"}, False),
        ({"ActualLastDate": "2027-01-04T06:00:00", "ActualLastStatus": "ProcessOK"}, False),
        ({"ActualLastDate": "2027-01-03", "ActualLastStatus": "ProcessOK"}, True),
        ({"ActualLastDate": "2027-01-05", "ActualLastStatus": "ProcessOK"}, True),
        ({"ActualLastDate": "2027-01-04", "ActualLastStatus": "Failed"}, True),
        ({"ActualLastDate": "", "ActualLastStatus": "ProcessOK"}, True),
        ({"ActualLastDate": "2027-01-04"}, True),
        (
            {
                "ExpectedDate": "yesterday",
                "ActualLastDate": "2027-01-03",
                "ExpectedStatus": "A",
                "ActualLastStatus": "A",
            },
            False,
        ),
    ],
)
def test_it_is_due_if_an_actual_value_is_missing_or_differs(path, values, due):
    path.write_text(document(**values))
    assert XmlRetry(path).request(MONDAY) is due


@pytest.mark.parametrize(
    ("phrase", "today", "day"),
    [
        ("Today", 4, 4),
        ("today - 3", 4, 1),
        ("last business day", 4, 1),
        ("last business day", 3, 1),
        ("last business day", 5, 4),
        ("start of month", 20, 1),
        ("2027-01-31", 4, 31),
    ],
)
def test_phrases(phrase, today, day):
    assert expected_on(phrase, date(2027, 1, today)) == date(2027, 1, day)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("cleared", ["<ActualLastDate />", "<ActualLastDate>\r\n</ActualLastDate>"])
def test_recording_changes_nothing_but_the_actual_values(path, encoding, cleared):
    text = (
        f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
        "<!-- Für Notfälle: <ActualLastDate>leeren</ActualLastDate> -->\r\n"
        "<RetryConfig owner='a>b'>\r\n\t<ExpectedStatus>A&amp;B</ExpectedStatus>\r\n"
        f"\t{cleared}\r\n\t<Phone>5</Phone>\r\n</RetryConfig>"
    )
    path.write_bytes(text.encode(encoding))
    retry = XmlRetry(path)
    retry.record(retry.state(MONDAY))
    text = text.replace(cleared, "<ActualLastDate>2027-01-04</ActualLastDate>").replace(
        "</RetryConfig>", "  <ActualLastStatus>A&amp;B</ActualLastStatus>\r\n</RetryConfig>"
    )
    assert (path.read_bytes(), retry.request(MONDAY)) == (text.encode(encoding), False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged: no element found: line 1"),
        ("<RetryConfig>\n<ExpectedDate>today</Expected>", "mismatched tag: line 2, column"),
        ("\n" + document(ExpectedDate="Now.AddDays(-1)"), "line 2, ExpectedDate: .*yesterday"),
        (document(ActualLastDate="04/01/2027"), "line 1, ActualLastDate: .*or clear it"),
        (document(expectedDate="yesterday"), "Did you mean ExpectedDate"),
        (document(ExpectedDat="yesterday"), "Did you mean ExpectedDate"),
        ("<RetryConfig><ExpectedDate/>\n<ExpectedDate/></RetryConfig>", "line 2: .*second time"),
        ("<project/>", "no Retry file"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><RetryConfig/>', "DOCTYPE"),
    ],
)
def test_a_damaged_file_says_where(path, text, message):
    path.write_text(text)
    with pytest.raises(HeadraceError, match=f"status.xml.*{message}"):
        XmlRetry(path).request(MONDAY)


@pytest.mark.parametrize(("said", "used"), [("utf-8", "utf-16"), ("utf-16", "utf-8")])
def test_a_script_may_change_the_encoding_and_leave_the_declaration(path, said, used):
    text = f'<?xml version="1.0" encoding="{said}"?>' + document(ExpectedStatus="Grün")
    path.write_text(text, used)
    (retry := XmlRetry(path)).record(retry.state(MONDAY))
    assert (retry.state(MONDAY).actual_last_status, retry.request(MONDAY)) == ("Grün", False)


def test_a_missing_folder_is_not_taken_for_a_missing_file(tmp_path):
    with pytest.raises(HeadraceError, match="no folder"):
        XmlRetry(tmp_path / "share" / "status.xml").request(MONDAY)


@pytest.mark.parametrize("retry", [XML, STORE])
def test_a_day_of_starts(serve, configure, clock, tmp_path, retry):
    service = serve((400, {}, ""), [], [{"id": 1}])
    app = configure(job(service, retry))

    def start(**options):
        run = app.run("J", **options)
        return run.status, run.reason, len(service.requests), len(list(tmp_path.glob("out*")))

    assert start() == ("Failed", "error", 1, 0)
    assert start() == ("Complete", "no_data", 2, 0)
    assert start(dry_run=True) == ("Complete", None, 3, 0)
    assert start() == ("Complete", None, 4, 1)
    assert start() == ("Complete", "already_done", 4, 1)
    assert start(force=True) == ("Complete", None, 5, 1)
    clock.advance(days=1)
    assert start() == ("Complete", None, 6, 2)


@pytest.mark.parametrize("retry", [XML, '{ type = "store", expected_date = 2026-12-01 }'])
def test_a_fixed_date_is_the_day_that_is_delivered(serve, configure, path, retry):
    path.write_text(document(ExpectedDate="2026-12-01"))
    app = configure(job(serve([{"id": 1}]), retry))
    assert [app.run("J").reason, app.run("J").reason] == [None, "already_done"]
    assert [file.name for file in path.parent.glob("out*")] == ["out-2026-12-01.csv"]


def test_a_run_across_midnight_or_an_edit_marks_what_it_set_out_to_do(
    serve, configure, clock, path
):
    def slowly(_):
        clock.advance(hours=17)
        path.write_text(document(ExpectedStatus="Again"))
        return [{"id": 1}]

    configure(job(serve(slowly), more='timeout = "1d"')).run("J")
    state = XmlRetry(path).state(MONDAY)
    assert (state.actual_last_date, state.actual_last_status, state.due) == (
        MONDAY,
        "ProcessOK",
        True,
    )
    assert path.with_name("out-2027-01-04.csv").exists()


def test_a_failed_part_leaves_the_day_open(configure, tmp_path, path):
    (tmp_path / "good.csv").write_text("a,b\n1,2\n")
    (tmp_path / "bad.csv").write_text('a,b\n1,"2\n')
    run = configure(f"""
        [jobs.J]
        type = "import"
        reader = {{ type = "file", path = "{{table}}.csv" }}
        writer = {{ type = "file", path = "{{table}}.jsonl" }}
        retry = {XML}
    """).run("J")
    assert (run.status, run.counts.inserted, path.exists()) == ("Failed", 1, False)


def test_an_empty_source_passes_a_transform(serve, configure):
    more = 'transforms = [{ type = "columns", drop = ["id"] }]'
    run = configure(job(serve([]), more=more)).run("J")
    assert (run.status, run.reason) == ("Complete", "no_data")


def test_starts_at_once_deliver_once(serve, tmp_path):
    (tmp_path / "headrace.toml").write_text(job(service := serve([{"id": 1}])))
    command = [sys.executable, "-m", "headrace", "run", "J", "--json"]
    started = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3)]
    reasons = sorted(json.loads(process.communicate()[0])["reason"] or "" for process in started)
    assert (reasons, len(service.requests)) == (["", "already_done", "already_done"], 1)
