"""A service is read as the table that its first day made."""

import sqlite3
from contextlib import closing

import pytest

from headrace.framework import RunOptions


@pytest.fixture
def days(serve, configure, tmp_path):
    """Imports one answer after another, and returns the last run and the table's rows."""

    def days(*answers, reader='key = ["id"]', writer="", job=""):
        service = serve(*answers)
        days.app = configure(f"""
            [databases]
            erp = "sqlite:///erp.db"
            [jobs.J]
            type = "import"
            {job}
            [jobs.J.reader]
            type = "http"
            url = "{service.url}/t"
            {reader}
            [jobs.J.writer]
            type = "sql"
            database = "erp"
            {writer}
        """)
        *_, run = [days.app.run("J") for _ in answers]
        days.service = service
        with closing(sqlite3.connect(tmp_path / "erp.db")) as erp:
            erp.row_factory = sqlite3.Row
            return run, [dict(row) for row in erp.execute("SELECT * FROM t")]

    (tmp_path / "erp.db").touch()
    return days


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"name": "Ann"}, None, {"owner.name": None}),
        ({"name": "Ann"}, {}, {"owner.name": None}),
        (
            {"at": {"city": "Ulm"}, "n": 1},
            {"at": None, "n": 2},
            {"owner.at.city": None, "owner.n": 2},
        ),
        ("Ann", {"name": "Bo"}, {"owner": None, "owner.name": "Bo"}),
    ],
)
def test_an_object_that_is_gone_leaves_no_values(days, first, second, expected):
    run, rows = days([{"id": 1, "owner": first}], [{"id": 1, "owner": second}])
    assert (run.status, rows) == ("Complete", [{"id": 1} | expected])


def test_verify_sees_an_object_that_is_gone(days):
    days([{"id": 1, "owner": {"name": "Ann"}}])
    days.service.answers = [[{"id": 1, "owner": None}]]
    assert days.app.execute("J", RunOptions(dry_run=True, verify=True)).counts.updated == 1


@pytest.mark.parametrize("odd", ["n/a", True, [3]])
def test_an_odd_value_is_a_bad_row_and_changes_no_type(days, odd):
    first = [{"id": 1, "qty": 3}, {"id": 2, "qty": 4}]
    run, rows = days(first, [{"id": 1, "qty": odd}, {"id": 2, "qty": 5}], writer="max_rejected = 1")
    assert (run.counts.rejected, rows) == (1, [{"id": 1, "qty": 3}, {"id": 2, "qty": 5}])


def test_a_number_is_the_same_in_another_spelling(days):
    run, rows = days(
        [{"id": 1, "qty": 3, "zip": "01067"}], '[{"id": 1.0, "qty": "4", "zip": 80331}]'
    )
    assert (run.status, rows) == ("Complete", [{"id": 1, "qty": 4, "zip": "80331"}])


def test_dropping_a_field_keeps_its_namesake_in_another_case(days):
    transform = 'transforms = [{ type = "columns", drop = ["Id"] }]'
    _, rows = days([{"id": 1, "Id": "x", "name": "Ann"}], reader="", job=transform)
    assert rows == [{"id": 1, "name": "Ann"}]


def test_one_day_s_records_do_not_replace_another_s(days):
    _, rows = days([{"n": 10}], [{"n": 20}], reader='params = { day = "{date}" }')
    assert {"n": 10} in rows


def test_a_declared_field_is_null_on_a_day_when_no_record_has_it(days):
    first, second = {"id": 1, "note": "x", "owner": {"name": "Ann"}}, {"id": 1, "owner": None}
    run, rows = days(
        [first],
        [second],
        reader='key = ["id"]\ncolumns = { note = "text", "owner.name" = "text" }',
        job='transforms = [{ type = "columns", rename = { "owner.name" = "boss" } }]',
    )
    assert (run.status, rows) == ("Complete", [{"id": 1, "note": None, "boss": None}])


def test_a_short_csv_row_is_a_bad_row_of_its_page(days):
    csv = {"Content-Type": "text/csv"}

    def pages(request):
        first = 200, csv | {"Link": "<?p=2>; rel=next"}, "id,a,b\n1,x,y\n"
        return (200, csv, "id,a,b\n2,x,y\n3,x\n4,x,y\n") if request.query else first

    run, rows = days(pages, writer="max_rejected = 1")
    assert (run.counts.rejected, [row["id"] for row in rows]) == (1, [1, 2, 4])
    assert "page 2: Row 3" in run.model_dump_json()
