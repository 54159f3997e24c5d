"""A dropped column's values leave the target, and no sample or message shows a secret."""

import pytest

from headrace.components.transforms.columns import Columns

HASH = "abc123hash"


@pytest.fixture
def members(job):
    job.source.run(
        "CREATE TABLE m (id int PRIMARY KEY, n int, password_hash varchar(20) NOT NULL)",
        f"INSERT INTO m VALUES (1, 1, '{HASH}'), (2, 2, '{HASH}2')",
    )
    return job


def record(job, **options):
    """All that a run leaves to be seen."""
    parts = job.attempt(**options).parts.values()
    return " ".join(one.model_dump_json() for one in (*parts, *job.rejects()))


@pytest.mark.parametrize("key", [["id"], []])
@pytest.mark.parametrize("setting", [{"drop": ["password_hash"]}, {"keep": ["id", "n"]}])
def test_the_values_of_a_dropped_column_leave_the_target(members, key, setting):
    job = members
    job.reader = {"tables": [{"name": "m", "query": "SELECT * FROM m", "key": key}]}
    job.run()
    job.source.run("DELETE FROM m WHERE id = 2")
    job.transforms = [Columns(**setting)]
    assert "password_hash of m still has values" in job.error(dry_run=True, verify=True)
    assert "empty column password_hash" in record(job, dry_run=True)
    job.run()
    assert job.target.run("SELECT count(password_hash) FROM m") == [(0,)]
    assert job.attempt(dry_run=True, verify=True).parts["m"].error is None


def test_a_dropped_column_is_emptied_once_and_then_left_to_others(members):
    members.run()
    members.transforms = [Columns(drop=["n"])]
    members.run()
    members.target.run("UPDATE m SET n = 7")
    members.run()
    assert members.target.run("SELECT n FROM m") == [(7,), (7,)]


def test_a_column_that_the_job_did_not_create_is_named_but_not_emptied(members):
    job = members
    job.writer = {"adopt": True}
    job.target.run("CREATE TABLE m (id int PRIMARY KEY, n int, password_hash varchar(20))")
    job.run()
    job.transforms = [Columns(drop=["n"])]
    assert "drops column n, but did not create it" in record(job)
    assert job.target.run("SELECT count(n) FROM m") == [(2,)]


def test_a_column_that_the_source_has_lost_keeps_its_values_with_a_note(members):
    members.run()
    members.source.run("ALTER TABLE m DROP COLUMN n")
    assert "the source has no column n" in record(members, dry_run=True, verify=True)
    assert "the source has no column n" in record(members)
    assert members.target.run("SELECT count(n) FROM m") == [(2,)]


def test_no_sample_shows_a_secret(members):
    job = members
    assert '"password_hash":"***"' in record(job, dry_run=True)
    job.run()
    job.source.run(f"UPDATE m SET password_hash = '{HASH}3'", "DELETE FROM m WHERE id = 2")
    shown = record(job, dry_run=True, verify=True)
    assert '"before":{"password_hash":"***"},"after":{"password_hash":"***"}' in shown
    assert HASH not in shown


@pytest.mark.parametrize("max_rejected", [0, 2])
@pytest.mark.parametrize(
    "columns",
    [
        "n int, password_hash varchar(3)",
        "n int, password_hash int",
        "n int CHECK (n < 0), password_hash varchar(20)",
        "n int, password_hash varchar(20) UNIQUE",
    ],
)
def test_no_reject_or_error_shows_a_secret(members, columns, max_rejected):
    job = members
    job.writer = {"adopt": True, "max_rejected": max_rejected}
    job.source.run(f"UPDATE m SET password_hash = '{HASH}'")
    job.target.run(f"CREATE TABLE m (id int PRIMARY KEY, {columns})")
    shown = record(job)
    assert "max_rejected" in shown or '"action":"reject"' in shown
    assert HASH not in shown
    rejects = "headrace.rejects" if job.target.kind == "postgresql" else "_headrace_rejects"
    assert HASH not in str(job.target.run(f"SELECT * FROM {rejects}"))


def test_rows_whose_keys_are_secret_stay_apart_among_the_rejects(members):
    job = members
    job.reader = {"tables": [{"name": "m", "key": ["password_hash"]}]}
    job.writer = {"adopt": True, "max_rejected": 2}
    job.target.run("CREATE TABLE m (id int, n date, password_hash varchar(20) PRIMARY KEY)")
    job.run()
    assert [reject.key for reject in job.rejects()] == [{"password_hash": "***"}] * 2
    job.source.run(f"UPDATE m SET password_hash = '{HASH}'")
    job.transforms, job.writer = [Columns(drop=["n"])], {"adopt": True}
    assert "the key password_hash=*** comes more than once" in job.error()


def test_a_function_or_trigger_that_quotes_a_secret_is_silenced(between):
    job = between("sqlite", "postgresql")
    job.source.run(
        "CREATE TABLE m (id int PRIMARY KEY, token text)", f"INSERT INTO m VALUES (1, '{HASH}')"
    )
    job.target.run(
        "CREATE TABLE m (id int PRIMARY KEY, token text)",
        """CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN RAISE 'no % here', new.token; END $$""",
        "CREATE TRIGGER object BEFORE INSERT ON m FOR EACH ROW EXECUTE FUNCTION object()",
    )
    job.writer = {"adopt": True}
    assert "no *** here" in job.error()
    job.transforms = [Columns(convert={"token": int})]
    assert job.error().endswith("failed on '***', with ValueError")
