"""A SQLite target may hold anything anywhere. Reading it back must overlook no difference."""

import random
import sqlite3
from contextlib import closing

import pytest
from importing import Mapping

from headrace.components.databases.sqlite import transfer
from headrace.components.writers.sql.loading.unchanged import UnchangedFilter

# PostgreSQL's type, a value for row n, and what else SQLite may hold in place of the value `v`.
COLUMNS = {
    "integer": ("n", ["v + 0.5", "CAST(v AS blob)", "v || 'x'"]),
    "boolean": ("n % 2 = 0", ["iif(v, 'true', 'false')", "v * 2"]),
    "text": ("E'a\\t\\\\N' || n", ["CAST(v AS blob)", "CAST(X'FF' AS text)", "v || char(0)"]),
    "numeric(9, 2)": ("n / 4.0", ["v + 0.001", "'x'"]),
    "numeric(30, 2)": ("n / 4.0", ["v || '0'", "'0' || v", "'+' || v", "rtrim(v, '0')"]),
    "float8": ("CASE n WHEN 5 THEN 'Infinity' ELSE n / 7::float8 END", ["'Infinity'", "-v"]),
    "date": ("date '2027-01-04' + n", ["v || ' 00:00:00'", "'2027-02-30'", "20270104"]),
    "time": ("time '08:00' + n * interval '1.25 s'", ["v || '.000000'", "rtrim(v, '0')"]),
    "timestamp": (
        "timestamp '2027-01-04' + n * interval '1.25 s'",
        ["replace(v, ' ', 'T')", "v || '.000000'", "rtrim(v, '0')"],
    ),
    "timestamptz": (
        "timestamptz '2027-01-04 08:00Z' + n * interval '1.25 s'",
        [f"replace(v, '+00:00', '{end}')" for end in ["", "Z", "+00", ".000000+00:00", "+01:00"]],
    ),
    "uuid": ("md5(n::text)::uuid", ["upper(v)", "replace(v, '-', '')"]),
    "jsonb": ("jsonb_build_object('n', n)", ["json(v)", "CAST(v AS blob)"]),
}


@pytest.fixture
def job(between, monkeypatch):
    monkeypatch.setattr(transfer, "_MANY_VALUES", -1)
    job = between("postgresql", "sqlite")
    job.reader["page_rows"], job.writer["on_missing"] = 10, "delete"
    return job


def fill(job, type, key):
    job.source.run(
        f"CREATE TABLE t (id int, v {type}, PRIMARY KEY ({key}))",
        f"INSERT INTO t SELECT n, {COLUMNS[type][0]} FROM generate_series(1, 40) n",
    )
    job.run()
    return stored(job)


def stored(job):
    return job.target.run("SELECT id, typeof(v), hex(v) FROM t ORDER BY id")


@pytest.mark.parametrize("type", COLUMNS)
def test_only_what_differs_is_staged(job, staged, type):
    fill(job, type, "id")
    job.source.run("DELETE FROM t WHERE id = 33", "UPDATE t SET v = NULL WHERE id = 12")
    assert job.run() == {"updated": 1, "deleted": 1, "unchanged": 38}
    assert staged[-1] == 1
    assert job.run() == {"unchanged": 39}
    assert staged[-1] == 0


@pytest.mark.parametrize("type", COLUMNS)
def test_another_spelling_is_put_right(job, type):
    pick, right = random.Random(1), fill(job, type, "id")
    for edit in COLUMNS[type][1]:
        job.target.run(f"UPDATE t SET v = {edit} WHERE id IN (5, 8, {pick.randrange(9, 41)})")
        differing = len(set(stored(job)) - set(right))
        assert job.run() == {"updated": differing, "unchanged": 40 - differing}, edit
        assert stored(job) == right, edit


@pytest.mark.parametrize("type", ["numeric(30, 2)", "date", "timestamp", "timestamptz", "uuid"])
def test_a_key_in_another_spelling_is_another_key(job, type):
    right = fill(job, type, "v")
    for edit in COLUMNS[type][1]:
        job.target.run(f"UPDATE t SET v = {edit} WHERE id = 8")
        assert job.run() == {"inserted": 1, "deleted": 1, "unchanged": 39}, edit
        assert stored(job) == right, edit


def test_a_transform_keeps_the_digits_that_it_gave_a_short_float(job):
    job.transforms = [Mapping(lambda row: row | {"v": row["v"] / 3})]
    job.source.run("CREATE TABLE t (id int PRIMARY KEY, v real)", "INSERT INTO t VALUES (1, 1)")
    job.run()
    job.target.run("UPDATE t SET v = 0")
    assert job.run() == {"updated": 1}
    assert job.target.run("SELECT v FROM t") == [(1 / 3,)]


@pytest.mark.parametrize("type", ["date", "datetime"])
def test_a_zero_date_is_refused_though_the_target_has_it_too(between, job, type):
    job = between("mariadb", "sqlite")
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {type})", "INSERT INTO t VALUES (1, NULL)"
    )
    job.run()
    zero = "0000-00-00" + " 00:00:00" * (type == "datetime")
    job.source.run("SET sql_mode = ''", f"UPDATE t SET v = '{zero}'")
    job.target.run(f"UPDATE t SET v = '{zero}'")
    assert zero in job.error()


def test_others_can_write_while_the_source_is_awaited(job, monkeypatch):
    fill(job, "integer", "id")
    job.source.run("UPDATE t SET v = 0 WHERE id < 25", "DELETE FROM t WHERE id = 33")
    job.target.run("CREATE TABLE other (n)")
    usual = UnchangedFilter.changed

    def with_writes(pages):
        with closing(sqlite3.connect(job.target.url.database, 0, isolation_level=None)) as other:
            for page in pages:
                yield page
                other.execute("INSERT INTO other VALUES (1)")

    monkeypatch.setattr(UnchangedFilter, "changed", lambda it, pages: usual(it, with_writes(pages)))
    assert job.run() == {"updated": 24, "deleted": 1, "unchanged": 15}
    assert job.target.run("SELECT count(*) FROM other") == [(4,)]
