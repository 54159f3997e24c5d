"""Rows that are equal are not staged, and those that are gone are found all the same."""

import random

import pytest
from importing import Mapping

from headrace.components.databases.sqlite import columnar, transfer
from headrace.components.databases.sqlite.catalog import column_type
from headrace.framework import Column


@pytest.fixture(params=["postgresql", "mariadb", "sqlite"])
def job(request, between, monkeypatch):
    if request.param == "sqlite":
        monkeypatch.setattr(transfer, "_MANY_VALUES", -1)
    job = between("mariadb" if request.param == "sqlite" else "sqlite", request.param)
    job.reader["page_rows"], job.writer["on_missing"] = 10, "delete"
    return job


def fill(job, keys, type="integer"):
    listed = ", ".join(f"({key!r}, 0)" for key in keys)
    job.source.run(
        f"CREATE TABLE t (id {type} PRIMARY KEY, v int)", f"INSERT INTO t VALUES {listed}"
    )
    job.run()


def rows(database, where=""):
    return sorted(database.run(f"SELECT id, v FROM t {where}"))


@pytest.mark.parametrize("on_missing", ["delete", "mark"])
def test_only_what_differs_is_staged(job, staged, on_missing):
    job.writer["on_missing"] = on_missing
    fill(job, range(100))
    job.source.run("DELETE FROM t WHERE id IN (0, 33, 99)", "UPDATE t SET v = 1 WHERE id = 50")
    assert job.run() == {"updated": 1, "deleted": 3, "unchanged": 96}
    assert staged[-1] == 1
    job.source.run("INSERT INTO t VALUES (33, 0)")
    assert job.run()["unchanged"] == 97
    present = "WHERE _deleted_at IS NULL" if on_missing == "mark" else ""
    assert rows(job.target, present) == rows(job.source)


@pytest.mark.parametrize("type", ["integer", "varchar(9)"])
def test_random_stretches_of_changes(job, type):
    pick, key = random.Random(1), int if type == "integer" else "{:03}".format
    fill(job, map(key, range(0, 200, 2)), type)
    for _ in range(12):
        for _ in range(3):
            start, length = pick.randrange(-10, 200), pick.choice([1, 5, 60])
            some = [repr(key(n)) for n in range(start, start + length)]
            pick.choice([job.source, job.target]).run(
                f"DELETE FROM t WHERE id IN ({', '.join(some)})",
                *[f"INSERT INTO t VALUES ({', 1), ('.join(some)}, 1)"] * pick.randrange(2),
            )
        job.run(allow_deletes=True)
        assert rows(job.target) == rows(job.source)


def test_ranges_whose_rows_a_transform_leaves_out(job):
    fill(job, range(100))
    job.transforms = [Mapping(lambda row: None if row["id"] // 10 in (0, 4, 5, 9) else row)]
    assert job.run() == {"deleted": 40, "unchanged": 60}


def test_keys_that_the_target_orders_otherwise(job):
    keys = [f"{letter}{n:02}" for letter in "aBcD" for n in range(25)]
    is_sqlite = job.source.url.get_backend_name() == "sqlite"
    fill(job, keys, "varchar(9) COLLATE " + ("NOCASE" if is_sqlite else "utf8mb4_general_ci"))
    job.source.run("DELETE FROM t WHERE id IN ('a03', 'B24', 'D00')")
    assert job.run() == {"deleted": 3, "unchanged": 97}
    assert rows(job.target) == rows(job.source)


def test_an_unchanged_row_still_holds_on_to_its_parent(job):
    parent = "FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE"
    job.target.run(f"CREATE TABLE t (id bigint PRIMARY KEY, v bigint, {parent})")
    job.writer["adopt"] = True
    fill(job, range(100))
    job.source.run("DELETE FROM t WHERE id = 0")
    assert "99 rows of t refer to" in job.error()


@pytest.mark.parametrize("count", [5, 100])
@pytest.mark.parametrize("change", [0, 1])
def test_a_row_without_a_key_is_left_alone(job, count, change):
    job.target.run("CREATE TABLE t (id bigint UNIQUE, v bigint)")
    job.writer["adopt"] = True
    fill(job, range(count))
    job.target.run("INSERT INTO t VALUES (NULL, 0)", f"UPDATE t SET v = {change}")
    assert job.run() == {"updated" if change else "unchanged": count}
    assert job.target.run("SELECT v FROM t WHERE id IS NULL") == [(change,)]


USUAL = {
    "integer": ["0", "-9223372036854775808", "NULL"],
    "boolean": ["0", "1", "NULL"],
    "text": ["''", "'a\tb\\N\n\U0001f600'", "'\\N'", "NULL"],
    "varchar(3)": ["'äöü'", "NULL"],
    "numeric(6, 2)": ["-0.05", "9999.99", "3", "NULL"],
    "numeric(12, 10)": ["0.0000000001", "0", "NULL"],
    "real": ["0.1", "1e300", "5e-324", "9e999", "1.0 / 3", "NULL"],
    "double": ["0.1", "-123456.789", "2", "0.001", "0", "-0.0009", "NULL"],
    "float": ["1e15 - 0.125", "'NaN'", "-1.0 / 3", "NULL"],
    "numeric(20, 2)": ["-0.05", "1e17", "NULL"],
    "date": ["'0001-01-01'", "'2024-02-29'", "NULL"],
    "datetime": ["'2027-01-04 08:00:00'", "'2027-01-04T08:00:10.000'", "'2027-01-04 08:00:00.120'"],
    "timestamptz": ["'2027-01-04 08:00:00+01:00'", "NULL"],
}
ODD = {
    "integer": ["1.5", "'x'", "X'31'", "1e300", "''", "'1,2'", "char(30)"],
    "boolean": ["2", "'true'"],
    "text": ["X'41'", "char(31)", "char(30)", "CAST(X'FF' AS text)"],
    "varchar(3)": ["'four'"],
    "numeric(6, 2)": ["0.001", "10000", "'x'", "X'31'", "9e999", "-9e999"],
    "double": ["'x'", "X'31'"],
    "date": ["'2027-02-30'", "'0000-01-01'", "20270104", "'2027-1-4'", "char(30)"],
    "datetime": [
        *(f"'2027-01-04 {time}'" for time in ["24:00:00", "08:00:60", "08:00", "08:00:00."]),
        *(f"'2027-01-04 08:00{end}'" for end in [":00.1234567", "+01", ":00+01", ":00.5Z"]),
        "'2027-01-04'",
        "'0000-12-31 23:59:59'",
        "CAST('2027-01-04 08:00:00' AS blob)",
        "1",
    ],
}


@pytest.fixture
def by_columns(monkeypatch):
    """Has SQLite read by columns from the first row on. Says for each range whether it could."""
    answers, usual = [], columnar.read

    def read(*arguments):
        answers.append(found := usual(*arguments))
        return found

    monkeypatch.setattr(transfer, "_MANY_VALUES", -1)
    monkeypatch.setattr(columnar, "read", read)
    return answers


def test_sqlite_by_columns_gives_what_it_gives_by_rows(between, by_columns):
    job = between("sqlite", "postgresql")
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(USUAL))
    listed = (", ".join([str(n), *(v[n % len(v)] for v in USUAL.values())]) for n in range(12))
    job.source.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, {columns})",
        f"INSERT INTO t VALUES ({'), ('.join(listed)})",
    )
    assert job.run() == {"inserted": 12}
    assert job.run() == {"unchanged": 12}
    assert len(by_columns) == 2 and all(by_columns)
    job.transforms = [Mapping()]
    assert job.verify() == {"unchanged": 12}


@pytest.mark.parametrize("type", ODD)
def test_sqlite_by_columns_leaves_odd_values_to_a_closer_look(new_database, type):
    with new_database("sqlite").engine.connect() as connection:
        driver = connection.connection.driver_connection
        driver.execute(f"CREATE TABLE t (c0 {type})")
        for value in [None, *ODD[type]]:
            driver.execute("DELETE FROM t")
            driver.execute(f"INSERT INTO t VALUES ({'), ('.join([*USUAL[type], value or 'NULL'])})")
            found = columnar.read(driver, "SELECT * FROM t", (), [Column("c0", column_type(type))])
            assert (found is None) == bool(value), value


def test_sqlite_by_columns_keeps_every_bit_of_a_float(new_database):
    pick = random.Random(1)
    given = [pick.uniform(-1, 1) * 2.0 ** pick.randrange(-20, 70) for _ in range(2000)]
    with new_database("sqlite").engine.connect() as connection:
        driver = connection.connection.driver_connection
        driver.execute("CREATE TABLE t (c0)")
        driver.executemany("INSERT INTO t VALUES (?)", zip([*given, -0.0]))
        (found,) = columnar.read(driver, "SELECT * FROM t", (), [Column("c0", column_type("real"))])
    assert [float(text).hex() for text in found.to_pylist()] == [v.hex() for v in [*given, -0.0]]


def test_sqlite_by_columns_takes_no_separator_for_a_missing_value(new_database):
    query = "SELECT NULL AS c0 UNION ALL SELECT 'a' || char(31) || 'b'"
    with new_database("sqlite").engine.connect() as connection:
        driver = connection.connection.driver_connection
        assert not columnar.read(driver, query, (), [Column("c0", column_type("text"), False)])
