"""A first load that is stopped goes on where it was, and its table appears only when whole."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from importing import FileJob, Job, Mapping
from links import Link
from servers import version
from watching import Watch

from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql.loading import catch_up, first_load
from headrace.framework import HeadraceError
from headrace.framework.testing import ManualClock

ROWS = 600


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    monkeypatch.setattr(catch_up, "SMALL", 0)


def fill(job, key="PRIMARY KEY", id="bigint", spell=str):
    listed = ", ".join(f"({spell(n * 2)}, 'v{n}')" for n in range(1, ROWS + 1))
    job.source.run(
        f"CREATE TABLE t (id {id} {key}, v varchar(9))", f"INSERT INTO t VALUES {listed}"
    )
    job.reader["page_rows"] = 50
    return job


def stop(job, at=400):
    job.transforms = [*job.transforms[:-1], Watch(at)]
    assert job.error() == "Stopped."
    (hidden,) = job.tables()
    assert hidden.startswith("_headrace_load_")
    return job.target.run(f"SELECT count(*) FROM {hidden}")[0][0]


class Values(Watch):
    """Counts only the rows that come with more than their key."""

    def request(self, table):
        watched = super().request(table)

        def source(pull):
            return (table if pull.columns == ("id",) else watched).pages(pull)

        return table.row_wise(replace(table, source=source), "")


def finish(job):
    """The notes of a run that must leave the table whole, and how many rows it has read."""
    job.transforms = [*job.transforms[:-1], watch := Values()]
    part = job.attempt().parts["t"]
    read = watch.rows
    assert not part.error
    assert job.tables() == ["t"]
    assert job.target.run("SELECT count(*) FROM t") == [(part.counts.inserted,)]
    assert job.verify() == {"unchanged": part.counts.inserted}
    return " ".join(part.notes), read


EDITS = [
    "UPDATE t SET v = 'changed' WHERE id IN (10, 1100)",
    "DELETE FROM t WHERE id IN (2, 20, 1000)",
    "INSERT INTO t VALUES (1, 'new'), (333, 'new'), (1111, 'new')",
    "UPDATE t SET id = 2000 WHERE id = 30",
    "UPDATE t SET id = 31 WHERE id = 1200",
]


def rereads(source):
    """Whether it cannot tell which rows have changed, so that the earlier ones are read again."""
    return source.kind == "sqlite" or (source.kind == "postgresql" and version(source) < (14,))


def test_it_goes_on_and_follows_what_changed_meanwhile(route):
    kept = stop(fill(route))
    route.source.run(*EDITS)
    notes, _ = finish(route)
    assert kept == 350
    assert "went on from the 350 rows" in notes


def test_postgresql_tells_which_of_the_earlier_rows_to_read_again(from_postgresql):
    job = fill(from_postgresql)
    stop(job)
    job.source.run(*EDITS)
    assert finish(job)[1] <= (ROWS if rereads(job.source) else ROWS - 350 + 5)


@pytest.mark.parametrize(("engine", "id"), [("postgresql", "bigint"), ("sqlite", "varchar(9)")])
def test_mariadb_tells_which_of_the_earlier_ranges_to_read_again(between, engine, id):
    job = fill(between("mariadb", engine), id=id)
    stop(job, 200)
    assert stop(job, 200) == 300
    job.source.run("UPDATE t SET v = 'changed' WHERE id = 10")
    stop(job, 200 if id == "bigint" else 500)
    job.source.run("DELETE FROM t WHERE id = 110")
    assert finish(job)[1] <= (250 if id == "bigint" else 300)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_sqlite_sends_only_the_earlier_ranges_that_differ(between, monkeypatch, engine, by_columns):
    if by_columns:
        monkeypatch.setattr("headrace.components.databases.sqlite.transfer._MANY_VALUES", 100)
    job = fill(between("sqlite", engine))
    stop(job, 200)
    assert stop(job, 200) == 300
    job.source.run("UPDATE t SET v = NULL WHERE id = 10", "DELETE FROM t WHERE id = 410")
    assert finish(job)[1] == ROWS - 300 + 50 + 49


def test_postgresql_without_a_position_sends_only_the_ranges_that_differ(from_postgresql):
    job = fill(from_postgresql)
    job.reader["changes"] = "compare"
    stop(job, 200)
    assert stop(job, 200) == 300
    job.source.run("UPDATE t SET v = NULL WHERE id = 10", "DELETE FROM t WHERE id = 410")
    assert finish(job)[1] == ROWS - 300 + 50 + 49


def test_digests_stand_in_for_a_position_that_no_longer_holds(from_postgresql):
    job = fill(from_postgresql)
    job.reader["changes"] = "tracked"
    stop(job, 200)
    job.source.run("UPDATE t SET v = 'changed' WHERE id = 10")
    kept = stop(job, 200)
    job.source.run("UPDATE t SET v = 'v5' WHERE id = 10", "TRUNCATE t")
    listed = ", ".join(f"({n * 2}, 'v{n}')" for n in range(1, ROWS + 1))
    job.source.run(f"INSERT INTO t VALUES {listed}")
    assert finish(job)[1] == ROWS - kept + 50


def test_of_unchanged_ranges_of_a_text_key_only_the_keys_are_read(from_mariadb):
    job = fill(from_mariadb, id="varchar(9)", spell=lambda n: f"'{'aB'[n % 4 // 2]}{n}'")
    kept = stop(job)
    edits = "UPDATE t SET v = '' WHERE id = 'a100'", "DELETE FROM t WHERE id = 'a1000'"
    job.source.run(*edits, "INSERT INTO t VALUES ('A101', 'new')")
    assert finish(job)[1] == ROWS - kept + 50


def test_the_next_run_reads_only_changes(between):
    job = between("postgresql", "postgresql")
    job.reader["changes"] = "tracked"
    stop(fill(job))
    finish(job)
    job.source.run(EDITS[0])
    reading = job.attempt().parts["t"].reading
    assert reading.endswith("older than version 14" if rereads(job.source) else ": 2 keys")


def test_it_can_be_stopped_again_and_again(job):
    fill(job, id="varchar(9)", spell=lambda n: f"'{'aB'[n % 4 // 2]}{n}'")
    assert stop(job, 200) == 150
    job.source.run("DELETE FROM t WHERE id IN ('a4', 'B2')")
    assert stop(job, 400) > 300
    job.source.run("UPDATE t SET v = 'changed' WHERE id IN ('a8', 'B6')")
    assert "went on" in finish(job)[0]


def test_a_function_of_the_users_is_run_again_on_the_earlier_rows(between):
    job = fill(between("postgresql", "sqlite"))
    job.transforms = [Mapping(), None]
    stop(job)
    job.transforms[0] = Mapping(lambda row: row | {"v": "other"} if row["id"] % 3 else None)
    assert "went on" in finish(job)[0]


def test_other_columns_start_it_over(job):
    stop(fill(job))
    job.source.run("ALTER TABLE t ADD more integer")
    assert finish(job) == ("", ROWS)


def test_rows_that_were_taken_out_start_it_over(between):
    job = fill(between("postgresql", "sqlite"))
    stop(job)
    job.target.run(f"DELETE FROM {job.tables()[0]} WHERE id = 2")
    assert finish(job) == ("", ROWS)


class Pages:
    def request(self, table):
        def source(pull):
            (page,) = table.pages(replace(pull, encodings=()))
            return (replace(page, data=page.data[n : n + 50]) for n in range(0, ROWS, 50))

        return replace(table, source=source)


@pytest.mark.parametrize("changed", [False, True])
def test_rows_without_a_key_stand_if_they_come_again_the_same(database, changed):
    job = Job(type(database)("sqlite", "sqlite://", "shop"), database)
    fill(job, key="").transforms = [Pages(), None]
    assert stop(job) == 350
    job.source.run(EDITS[0] if changed else "SELECT 1")
    assert ("went on" in finish(job)[0]) is not changed


@pytest.mark.parametrize("changed", [False, True])
def test_a_file(new_database, tmp_path, changed):
    job = FileJob(tmp_path / "t.csv", new_database("postgresql"))
    lines = "id,v|" + "|".join(f"{n},{'x' * 200}" for n in range(60_000))
    job.deliver(lines)
    assert stop(job, 40_000)
    job.deliver(lines.replace("|7,x", "|7,y") if changed else lines)
    assert ("went on" in finish(job)[0]) is not changed


def test_a_bad_row_that_is_corrected_costs_no_other(between):
    job = fill(between("sqlite", "postgresql"))
    job.source.run("UPDATE t SET v = 'far too long' WHERE id = 1000")
    job.transforms = [Watch()]
    assert "id=1000" in job.error()
    job.source.run("UPDATE t SET v = 'short' WHERE id = 1000")
    assert "went on" in finish(job)[0]


def test_a_table_that_comes_row_by_row_leaves_nothing_behind(between):
    job = fill(between("sqlite", "postgresql"))
    job.source.run("UPDATE t SET v = 'far too long' WHERE id = 1000")
    job.writer["max_rejected"] = 1
    assert job.run() == {"inserted": ROWS - 1, "rejected": 1}
    assert job.tables() == ["t"]


def spoil(job, *ids):
    """Give these rows a value that the target's column cannot take."""
    job.source.run(f"UPDATE t SET v = 'bad' WHERE id IN ({', '.join(map(str, ids))})")


def with_bad_rows(job, **table):
    fill(job, **table).source.run("UPDATE t SET v = '7'")
    job.transforms = [Columns(types={"v": "integer"}), None]
    job.writer["max_rejected"] = 5
    spoil(job, 4, 110, 210, 1150)
    return job


def finish_with_rejects(job):
    """The notes, the rows read, and the rejected ids of a run that must equal a fresh one."""
    job.transforms = [*job.transforms[:-1], watch := Watch()]
    part = job.attempt().parts["t"]
    read, counts = watch.rows, part.counts
    assert not part.error
    assert not [name for name in job.tables() if name.startswith("_headrace")]
    assert job.source.run("SELECT count(*) FROM t") == [(counts.read,)]
    assert job.target.run("SELECT count(*) FROM t") == [(counts.inserted,)]
    ids = sorted(int(row.after["id"]) for row in job.rejects())
    assert (counts.rejected, counts.unchanged) == (len(ids), 0)
    again = job.attempt(dry_run=True, verify=True, full=True).parts["t"].counts
    assert (again.unchanged, again.rejected, again.changed) == (counts.inserted, len(ids), 0)
    return " ".join(part.notes), read, ids


def stop_after(job, id):
    """Stop each try once it has read on to this id."""
    job.transforms = [*job.transforms[:-1], StopAt(id)]
    assert job.error() == "Stopped."
    assert "t" not in job.tables()


class StopAt:
    def __init__(self, id):
        self.id = id

    def request(self, table):
        def source(pull):
            for page in table.pages(pull):
                if page.span and page.span[0] and page.span[0][0] >= self.id:
                    raise HeadraceError("Stopped.")
                yield page

        return table.row_wise(replace(table, source=source), "")


def test_rejected_rows_are_those_of_the_last_try(route):
    stop_after(with_bad_rows(route), 500)
    route.source.run("UPDATE t SET v = '8' WHERE id = 4", "DELETE FROM t WHERE id IN (6, 110)")
    spoil(route, 8)
    stop_after(route, 900)
    route.source.run("INSERT INTO t VALUES (1, '1'), (3, 'bad')")
    notes, read, ids = finish_with_rejects(route)
    assert "went on from the 396 rows" in notes
    assert read < 300 or rereads(route.source)
    assert ids == [3, 8, 210, 1150]


def test_rows_that_an_earlier_try_rejected_count_against_the_limit(job):
    stop_after(with_bad_rows(job), 900)
    job.writer["max_rejected"], job.transforms[-1] = 3, Watch()
    assert "raise max_rejected from 3" in job.error()
    job.writer["max_rejected"] = 0
    assert "id=4" in job.error()


@pytest.mark.parametrize("changed", [False, True])
def test_rejected_rows_without_a_key(from_sqlite, changed):
    job = with_bad_rows(from_sqlite, key="")
    job.transforms.insert(1, Pages())
    job.transforms[-1] = Watch()
    stop(job, 500)
    job.source.run("UPDATE t SET v = '8' WHERE id = 4" if changed else "SELECT 1")
    notes, _, ids = finish_with_rejects(job)
    assert ("went on" in notes) is not changed
    assert ids == [4, 110, 210, 1150][changed:]


def test_a_key_that_comes_twice_is_no_row_to_reject(from_sqlite):
    job = with_bad_rows(from_sqlite, key="")
    job.source.run("INSERT INTO t VALUES (2, '9')")
    job.transforms.pop()
    job.writer["tables"] = {"t": {"key": ["id"]}}
    assert "comes more than once" in job.error()
    assert job.tables() == []


def with_lookups(job):
    fill(job).source.run("UPDATE t SET v = 'a'")
    job.target.run(
        "CREATE TABLE kinds (nr int PRIMARY KEY, code varchar(9))",
        "INSERT INTO kinds VALUES (1, 'a'), (2, 'changed'), (3, 'new')",
    )
    kind = {"table": "kinds", "on": {"v": "code"}, "value": "nr"}
    job.writer["tables"] = {"t": {"lookups": {"kind": kind}, "owns": {"shop": "north"}}}
    return job


def test_lookups_are_those_of_the_last_try(route):
    with_lookups(route).writer["max_rejected"] = 2
    stop_after(route, 800)
    route.source.run(*EDITS, "UPDATE t SET v = 'unknown' WHERE id = 12")
    route.target.run("UPDATE kinds SET nr = 4 WHERE nr = 1")
    notes, _, ids = finish_with_rejects(route)
    assert "went on from the 350 rows" in notes
    assert ids == [12]
    kinds = route.target.run("SELECT shop, kind, count(*) FROM t GROUP BY 1, 2 ORDER BY 2")
    assert kinds == [("north", 2, 2), ("north", 3, 3), ("north", 4, ROWS - 6)]


def test_rows_that_could_not_be_applied_wait_for_the_next_try(job):
    with_lookups(job).source.run("UPDATE t SET v = 'late' WHERE id = 12")
    job.transforms = [Watch()]
    assert "no row with code=late" in job.error()
    job.source.run(*EDITS)
    assert "no row with code=late" in job.error()
    job.source.run("INSERT INTO t VALUES (5000, 'new')", "DELETE FROM t WHERE id = 2000")
    job.target.run("INSERT INTO kinds VALUES (5, 'late')")
    notes, read, _ = finish_with_rejects(job)
    assert f"went on from the {ROWS} rows" in notes
    assert read < 100 or rereads(job.source)


def test_owned_rows_of_which_some_are_bad(job):
    with_bad_rows(job).writer["tables"] = {"t": {"owns": {"shop": "north"}}}
    stop_after(job, 900)
    job.source.run("UPDATE t SET v = '8' WHERE id = 4", "DELETE FROM t WHERE id = 6")
    spoil(job, 8)
    job.writer["tables"]["t"]["owns"]["shop"] = "south"
    notes, _, ids = finish_with_rejects(job)
    assert "went on" in notes
    assert ids == [8, 110, 210, 1150]
    assert job.target.run("SELECT DISTINCT shop FROM t") == [("south",)]


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_within_one_database(new_database, engine):
    database = new_database(engine)
    job = fill(Job(database, database))
    job.reader["tables"], job.writer["tables"] = ["t"], {"t": {"into": "copy"}}
    job.transforms = [Watch(400)]
    assert job.error() == "Stopped."
    assert "copy" not in job.tables()
    job.source.run(*EDITS)
    assert "went on from the 350 rows" in job.attempt().parts["t"].notes[0]
    assert sorted(job.tables()) == ["copy", "t"]
    assert job.verify() == {"unchanged": ROWS}


def test_ranges_of_the_source_are_not_taken_for_those_of_another_key(between):
    job = between("mariadb", "sqlite")
    fill(job).source.run("ALTER TABLE t ADD nr bigint", "UPDATE t SET nr = 5000 - id")
    job.writer["tables"] = {"t": {"key": ["nr"]}}
    stop(job)
    job.source.run("DELETE FROM t WHERE id BETWEEN 101 AND 200")
    assert "went on" in finish(job)[0]


def test_a_load_that_nobody_resumes_is_dropped(job):
    job.clock = ManualClock()
    stop(fill(job))
    job.source.run("CREATE TABLE other (id integer PRIMARY KEY)")
    job.reader["tables"], job.transforms = ["other"], []
    job.clock.advance(days=6)
    job.run()
    assert len(job.tables()) == 2
    job.clock.advance(days=2)
    job.run(dry_run=True)
    assert len(job.tables()) == 2
    job.run()
    assert job.tables() == ["other"]


def test_a_view_may_wait_for_its_table(between):
    job = fill(between("sqlite", "sqlite"))
    job.target.run("CREATE VIEW few AS SELECT * FROM t WHERE id < 5")
    job.run()
    assert len(job.target.run("SELECT * FROM few")) == 2


def test_a_login_that_may_not_rename_loads_in_one_piece(between):
    job = fill(between("sqlite", "mariadb"))
    owner, rights = job.target, "CREATE, CREATE TEMPORARY TABLES, SELECT, INSERT, UPDATE, DELETE"
    owner.run("CREATE USER loader", f"GRANT {rights} ON {owner.url.database}.* TO loader")
    job.target = type(owner)("mariadb", owner.config_url.replace("root", "loader"), "erp")
    assert job.run() == {"inserted": ROWS}
    job.target.close()


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_lost_connection(between, engine):
    job = fill(between("postgresql", engine))
    direct = job.source, job.target
    with Link() as link:
        job.source, job.target = (type(d)(d.kind, link.to(d.config_url), d.name) for d in direct)
        job.transforms = [Watch(400, lambda: (link.cut(), direct[0].run(*EDITS)))]
        part = job.attempt().parts["t"]
        job.source.close()
        job.target.close()
    job.source, job.target = direct
    assert "went on" in part.notes[0]
    assert job.transforms[0].rows < ROWS + 300 or rereads(job.source)
    assert job.verify() == {"unchanged": part.counts.inserted}


KILLER = """
import os, signal
from dataclasses import replace

def kill(table):
    def source(pull):
        rows = 0
        for page in table.pages(pull):
            if (rows := rows + len(page)) > int(os.environ["KILL_AT"]):
                os.kill(os.getpid(), signal.SIGKILL)
            yield page
    return table.row_wise(replace(table, source=source), "")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="no such signal")
@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_killed_process_repeats_at_most_64_mb(between, engine, tmp_path):
    job = between("postgresql", engine)
    job.source.run(
        "CREATE TABLE t (id bigint PRIMARY KEY, v text)",
        "INSERT INTO t SELECT n, repeat(md5(n::text), 500) FROM generate_series(1, 6250) n",
        "ANALYZE",
    )
    (tmp_path / "killer.py").write_text(KILLER)

    def run(kill_at):
        command = [sys.executable, "-m", "headrace", "run", "Import"]
        environment = os.environ | {"KILL_AT": str(kill_at)}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode

    with Link() as link:
        (tmp_path / "headrace.toml").write_text(f"""
            [databases]
            shop = "{link.to(job.source.config_url)}"
            erp = "{job.target.config_url}"
            [jobs.Import]
            type = "import"
            reader = {{ type = "sql", database = "shop" }}
            transforms = [{{ type = "killer:kill" }}]
            writer = {{ type = "sql", database = "erp" }}
        """)
        assert run(kill_at=5500) == -signal.SIGKILL
        assert "t" not in job.tables()
        job.source.run("UPDATE t SET v = 'changed' WHERE id = 5", "DELETE FROM t WHERE id = 6")
        assert run(kill_at=10_000) == 0
    assert 100e6 < link.bytes < 100e6 + 64e6
    assert job.tables() == ["t"]
    totals = "SELECT count(*), sum(id), sum(length(v)) FROM t"
    assert job.target.run(totals) == job.source.run(totals)


def test_autovacuum_leaves_the_table_alone_only_until_it_is_whole(between):
    job, options = fill(between("sqlite", "postgresql")), "SELECT reloptions FROM pg_class"
    stop(job)
    assert job.target.run(f"{options} WHERE relname ~ '^_headrace_load'") == [
        (["autovacuum_enabled=false"],)
    ]
    finish(job)
    assert job.target.run(f"{options} WHERE reloptions::text ~ 'autovacuum'") == []
