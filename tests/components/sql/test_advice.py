"""Each refusal of a value names a way out, and that way works."""

from datetime import UTC, datetime, timedelta

import pytest
from importing import advised

from headrace.components.databases import SqlDatabase
from headrace.components.transforms.columns import Columns

AT_TEN = datetime(2024, 5, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize(
    ("source", "type", "usual", "odd", "arrives"),
    [
        ("mariadb", "time", "'10:00'", "'100:00:00'", timedelta(hours=100)),
        ("mariadb", "time(3)", "'10:00'", "'-01:00:00.5'", -timedelta(hours=1, seconds=0.5)),
        ("sqlite", "datetime", "'2024-01-01 00:00'", "'2024-05-01T10:00:00Z'", AT_TEN),
        ("sqlite", "datetime", "'2024-01-01 00:00'", "'2024-05-01 12:00:00+02:00'", AT_TEN),
        ("sqlite", "datetime", "NULL", "1714557600", AT_TEN),
        ("sqlite", "datetime", "NULL", "1714557600250", AT_TEN + timedelta(seconds=0.25)),
    ],
)
def test_a_time_of_another_sort_is_given_its_type(
    between, source, type, usual, odd, arrives, loaded
):
    job = between(source, "postgresql")
    job.source.run(
        f'CREATE TABLE t (id int PRIMARY KEY, "a t" {type})', f"INSERT INTO t VALUES (1, {usual})"
    )
    if loaded:
        job.run()
    job.source.run(f"INSERT INTO t VALUES (2, {odd})")
    error = job.error()
    assert "Correct the row" not in error
    job.transforms = [Columns(**advised(error))]
    job.run()
    ((found,),) = job.target.run('SELECT "a t" FROM t WHERE id = 2')
    is_naive = isinstance(found, datetime) and not found.tzinfo
    assert (found.replace(tzinfo=UTC) if is_naive else found) == arrives


@pytest.mark.parametrize(
    ("source", "target", "type", "odd", "at_fault"),
    [
        ("postgresql", "mariadb", "float8", "NaN", False),
        ("postgresql", "mariadb", "date", "infinity", False),
        ("sqlite", "postgresql", "datetime", "2027-01-04 10:00:00.1234567", False),
        ("sqlite", "postgresql", "integer", "many", True),
        ("mariadb", "sqlite", "date", "0000-00-00", True),
    ],
)
def test_what_fits_no_type_can_be_kept_as_text(between, source, target, type, odd, at_fault):
    job = between(source, target)
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {type})", f"INSERT INTO t VALUES (1, '{odd}')"
    )
    error = job.error()
    assert ("Correct the row" in error) is at_fault
    job.transforms = [Columns(**advised(error))]
    job.run()
    assert job.target.run("SELECT v FROM t") == [(odd,)]


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        ("v varchar(2)", "Change the column's type in the target"),
        ("v varchar(9), FOREIGN KEY (v) REFERENCES p (v)", "Load the row that it refers to"),
    ],
)
def test_a_row_that_only_the_target_objects_to_is_not_blamed(from_sqlite, column, advice):
    job = from_sqlite
    job.writer = {"adopt": True}
    job.source.run("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'abc')")
    job.target.run(
        "CREATE TABLE p (v varchar(9) PRIMARY KEY)",
        f"CREATE TABLE t (id int PRIMARY KEY, {column})",
    )
    assert advice in job.error()


@pytest.mark.parametrize("odd", ["€", "😀"])
def test_a_character_that_the_targets_encoding_lacks_is_a_bad_row(between, postgresql, odd):
    job, name = between("sqlite", "sqlite"), f"latin_{ord(odd)}"
    postgresql.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    job.target = SqlDatabase(postgresql.url(name))
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        f"INSERT INTO t VALUES (1, 'ä'), (2, '{odd}')",
    )
    assert "cannot store this text" in job.error()
    job.writer = {"max_rejected": 5}
    assert job.run() == {"inserted": 1, "rejected": 1}
    assert [reject.after for reject in job.rejects()] == [{"id": "2", "v": odd}]
    job.transforms = [Columns(convert={"v": lambda text: text.replace(odd, "?")})]
    assert job.run() == {"inserted": 1, "unchanged": 1}
    job.target.close()


@pytest.mark.parametrize(("width", "length"), [(250, 40), (300, 30)])
def test_a_row_too_large_for_mariadb_is_set_aside_with_its_key(between, width, length):
    job = between("sqlite", "mariadb")
    columns = ", ".join(f"c{n} text" for n in range(width))
    job.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})",
        f"""INSERT INTO t VALUES (1{", 'x'" * width}), (2{f", '{'x' * length}'" * width})""",
    )
    error = job.error()
    assert "key id=2" in error
    assert "Leave some columns out" in error
    job.writer = {"max_rejected": 5}
    assert job.run() == {"inserted": 1, "rejected": 1}
    job.transforms = [Columns(keep=["id", "c1"])]
    assert job.run()["inserted"] == 1


def test_an_identity_outside_the_key_is_inserted_but_never_updated(between):
    job = between("sqlite", "postgresql")
    job.reader, job.writer = {"tables": [{"name": "t", "key": ["code"]}]}, {"adopt": True}
    job.source.run("CREATE TABLE t (id int, code text, v int)", "INSERT INTO t VALUES (7, 'a', 1)")
    job.target.run("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, code text UNIQUE, v int)")
    job.run()
    job.source.run("UPDATE t SET v = 2")
    assert job.run() == {"updated": 1}
    job.source.run("UPDATE t SET id = 8, v = 3")
    assert "key code=a: column id differs" in job.error()
    job.transforms = [Columns(drop=["id"])]
    job.run()
    assert job.target.run("SELECT * FROM t") == [(7, "a", 3)]
