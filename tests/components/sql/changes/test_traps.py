"""Ways for a table to change that row versions alone would not show, or would show wrongly."""

import shutil
import subprocess
import time
from pathlib import Path

import psycopg
import pytest
from mirrors import Mirror
from servers import POSTGRESQL_BIN, PostgreSQL, program, version

from headrace.components.databases.postgresql import versions
from headrace.framework.changes import Doubt


def connect(database):
    return psycopg.connect(database.config_url)


def outside_a_transaction(database, *statements):
    with psycopg.connect(database.config_url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_late_commit_is_found_with_its_subtransactions(mirror, side):
    with connect(getattr(mirror, side)) as slow:
        slow.execute("UPDATE t SET v = 'late' WHERE id = 1")
        for id in range(2, 82):  # More than a snapshot lists.
            with slow.transaction():
                slow.execute(f"UPDATE t SET v = 'late' WHERE id = {id}")
        mirror.source.run("UPDATE t SET v = 'early' WHERE id = 100")
        assert mirror.found()["updated"] == 1
        assert mirror.found() == {"unchanged": 200}
    assert mirror.found()["updated"] == 81


def test_our_own_writes_are_not_taken_for_edits_while_an_old_transaction_is_open(empty):
    empty.fill()
    with connect(empty.target) as old:
        old.execute("SELECT pg_current_xact_id()")
        empty.run()
        for _ in range(2):
            empty.found(keys=0)


def test_rows_that_we_wrote_in_savepoints_are_compared_once_more(empty):
    empty.fill().writer |= {"adopt": True, "max_rejected": 1}
    empty.target.run("CREATE TABLE t (id bigint PRIMARY KEY, v text CHECK (v <> 'v7'))")
    assert empty.run() == {"inserted": 199, "rejected": 1}
    empty.source.run("DELETE FROM t WHERE id = 7")
    assert empty.found() == {"unchanged": 199}
    empty.found(keys=0)


def trigger(database, when, body, table="t"):
    database.run(
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$",
        f"CREATE TRIGGER f {when} ON {table} FOR EACH ROW EXECUTE FUNCTION f()",
    )


def test_what_a_trigger_writes_in_our_transaction_is_an_edit(mirror):
    body = "UPDATE t SET v = 'side' WHERE id = 2 AND NEW.id = 1; RETURN NULL;"
    trigger(mirror.target, "AFTER UPDATE", body)
    mirror.source.run("UPDATE t SET v = 'new' WHERE id = 1")
    mirror.run()
    assert mirror.found()["updated"] == 1


def test_what_a_cascade_of_our_delete_writes_back_is_an_edit(mirror):
    mirror.target.run(
        "CREATE TABLE c (t bigint REFERENCES t ON DELETE CASCADE); INSERT INTO c VALUES (1)"
    )
    trigger(mirror.target, "AFTER DELETE", "UPDATE t SET v = '' WHERE id = 2; RETURN NULL;", "c")
    mirror.source.run("DELETE FROM t WHERE id = 1")
    mirror.run(allow_deletes=True)
    assert mirror.found()["updated"] == 1


def test_an_update_that_a_trigger_swallowed_is_tried_again(mirror):
    trigger(mirror.target, "BEFORE UPDATE", "RETURN NULL;")
    mirror.source.run("UPDATE t SET v = 'new' WHERE id = 1")
    mirror.run()
    mirror.target.run("DROP TRIGGER f ON t")
    assert mirror.found()["updated"] == 1


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_vacuum_hides_nothing(mirror, side):
    database = getattr(mirror, side)
    database.run("UPDATE t SET v = 'new' WHERE id = 1")
    outside_a_transaction(database, "VACUUM (FREEZE, ANALYZE) t")
    assert mirror.found(keys=1)["updated"] == 1
    outside_a_transaction(database, "VACUUM FULL t")
    mirror.whole("the table was rebuilt")


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("ALTER TABLE t DROP v, ADD v text DEFAULT 'same name'", "columns or their types"),
        ("ALTER TABLE t ALTER v TYPE text USING upper(v)", "rebuilt"),
        ("TRUNCATE t; INSERT INTO t SELECT generate_series(1, 200)", "rebuilt or emptied"),
    ],
)
def test_ddl_that_changes_values_has_all_compared(mirror, side, statement, reason):
    getattr(mirror, side).run(statement)
    assert mirror.whole(reason) == {"updated": 200}
    mirror.found(keys=0)


def test_an_older_table_that_takes_the_name_is_compared_whole(empty):
    empty.fill().source.run(
        "CREATE TABLE old (id bigint PRIMARY KEY, v text)", "INSERT INTO old SELECT id, '' FROM t"
    )
    empty.reader["tables"] = ["t"]
    empty.run()
    empty.source.run("DROP TABLE t", "ALTER TABLE old RENAME TO t")
    assert empty.whole("rebuilt") == {"updated": 200}


def test_partitions_that_are_attached_or_detached(empty):
    empty.reader["tables"] = ["t"]
    empty.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100)",
        "CREATE TABLE high PARTITION OF t FOR VALUES FROM (100) TO (200)",
        "INSERT INTO t SELECT generate_series(1, 110), 'v'",
        "CREATE TABLE other (LIKE t); INSERT INTO other SELECT id, 'other' FROM high",
    )
    empty.run()
    empty.source.run("UPDATE t SET id = 0 WHERE id = 1", "UPDATE low SET v = '' WHERE id = 2")
    empty.found(keys=3)
    attach = "ALTER TABLE t ATTACH PARTITION {} FOR VALUES FROM (100) TO (200)"
    empty.source.run("ALTER TABLE t DETACH PARTITION high", attach.format("other"))
    assert empty.whole("its partitions have changed")["updated"] == 11
    empty.source.run("ALTER TABLE t DETACH PARTITION other")
    assert empty.whole("its partitions have changed")["deleted"] == 11
    empty.source.run(attach.format("high"))
    assert empty.whole("its partitions have changed")["inserted"] == 11


@pytest.mark.parametrize(
    ("type", "value", "change"),
    [
        ("mood", "'ok'", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"),
        ("moods", "'{ok}'", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"),
        ("pair[]", "ARRAY[(1, 'ok')::pair]", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"),
        ("pair", "(1, 'ok')", "ALTER TYPE pair ADD ATTRIBUTE more int"),
    ],
)
def test_a_type_that_is_changed_under_its_values(empty, type, value, change):
    empty.source.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN moods AS mood[]",
        "CREATE TYPE pair AS (n int, m mood)",
        f"CREATE TABLE t (id int PRIMARY KEY, v {type}); INSERT INTO t VALUES (1, {value})",
    )
    empty.run()
    empty.found(keys=0)
    empty.source.run(change)
    assert empty.whole("columns or their types") == {"updated": 1}


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ("ALTER TABLE t ADD r regclass DEFAULT 't'", "names of database objects"),
        (
            "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;"
            "ALTER TABLE t RENAME TO u; CREATE TABLE t (LIKE u INCLUDING ALL) USING other",
            "a storage method other than heap",
        ),
        (
            "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;"
            "CREATE FOREIGN TABLE f () INHERITS (t) SERVER files OPTIONS (filename '/dev/null')",
            "rows in a foreign table",
        ),
    ],
)
def test_what_has_no_row_versions_of_its_own_is_compared_whole(empty, statements, reason):
    empty.fill().source.run(statements)
    empty.reader["tables"] = [{"name": "t", "key": ["id"]}]
    empty.run()
    empty.whole(reason)


def test_a_foreign_table_changes_without_any_transaction(empty, postgresql):
    (file := postgresql.folder / "rows.csv").write_text("1,old\n")
    empty.source.run(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw",
        "CREATE FOREIGN TABLE t (id int NOT NULL, v text) SERVER files"
        f" OPTIONS (filename '{file}', format 'csv')",
    )
    empty.reader["tables"] = [{"name": "t", "key": ["id"]}]
    empty.run()
    file.write_text("1,new\n")
    assert empty.whole("foreign table") == {"updated": 1}


def test_a_view_changes_with_a_table_that_it_joins(empty):
    empty.fill().source.run(
        "ALTER TABLE t RENAME TO u; CREATE TABLE rate AS SELECT 1 AS rate",
        "CREATE VIEW t AS SELECT * FROM u, rate",
    )
    empty.reader["tables"] = [{"name": "t", "key": ["id"]}]
    empty.run()
    empty.source.run("UPDATE rate SET rate = 2")
    assert empty.whole("its key may be NULL") == {"updated": 200}


def test_a_server_that_scans_otherwise_is_not_trusted(mirror, monkeypatch):
    """Such as one that only speaks the protocol. Here, PostgreSQL's own scan plays the stranger."""
    monkeypatch.setattr(versions, "_PLAIN_SCANS", {"Append"})
    mirror.whole("does not keep its rows as PostgreSQL does")


def test_a_server_that_refuses_the_search_is_compared_whole(mirror, monkeypatch):
    monkeypatch.setattr(versions, "_MOMENT", "SELECT xmin_is_not_supported(:table)")
    mirror.source.run("DELETE FROM t WHERE id = 1")
    assert mirror.whole("the search for changes failed")["deleted"] == 1


def test_a_position_from_long_ago_or_from_the_future_does_not_hold():
    then = versions.Moment(1000, 1000, "", "", "", [])
    with pytest.raises(Doubt, match="too many transactions"):
        then.versions_until(then._replace(next=1000 + 2**32))
    with pytest.raises(Doubt, match="restored"):
        then.versions_until(then._replace(next=999))


@pytest.fixture
def own(empty):
    """A server for the source alone, which a test may stop."""
    with PostgreSQL() as server:
        job = Mirror(type(empty.source)("postgresql", server.url("postgres"), "shop"), empty.target)
        yield server, job
        job.source.close()


def shut_down(server):
    (process,) = server.processes
    process.send_signal(2)
    process.wait()
    server.stop()


def test_changes_are_found_across_a_wraparound(own):
    server, job = own
    outside_a_transaction(job.source, "ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    last = 2**32 - 2**15  # At the start of a page of the commit log.
    for database in "template0", "template1", "postgres":
        with psycopg.connect(server.url(database), autocommit=True) as connection:
            connection.execute("VACUUM FREEZE")
    shut_down(server)
    reset = [
        program("pg_resetwal", folder=POSTGRESQL_BIN),
        "-x",
        str(last),
        "-u",
        str(last),
        "data",
    ]
    subprocess.run(reset, check=True, capture_output=True, cwd=server.folder, **server.account)
    server.start()
    job.fill().run()
    job.source.run("UPDATE t SET v = 'before' WHERE id = 1")
    outside_a_transaction(
        job.source,
        "SET synchronous_commit = off",
        "DO $$ BEGIN FOR n IN 1..33000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
    )
    job.source.run("UPDATE t SET v = 'after' WHERE id = 2")
    assert job.source.run("SELECT xmin::text::bigint < 1000 FROM t WHERE id = 2") == [(True,)]
    assert job.found(keys=2)["updated"] == 2
    job.found(keys=0)


def test_a_server_that_is_restored_from_its_files_is_compared_whole(own):
    """It keeps its identifier and timeline, and uses the same transaction numbers again."""
    server, job = own
    job.fill()
    server.back_up()
    job.source.run("UPDATE t SET v = 'lost' WHERE id = 1")
    job.run()
    server.restore()
    for _ in range(5):
        job.source.run("SELECT pg_current_xact_id()")
    assert job.whole("restarted, restored or replaced")["updated"] == 1


def test_a_server_that_is_upgraded_is_compared_whole(own):
    """Its tables keep their ids, files and row versions. The version is the same here."""
    server, job = own
    job.fill().run()
    job.source.run("UPDATE t SET v = 'new' WHERE id = 1")
    major = version(job.source)[0]
    shut_down(server)
    (server.folder / "data").rename(server.folder / "old")
    server.install()
    upgrade = Path(program("pg_upgrade", folder=POSTGRESQL_BIN))
    places = ["-b", upgrade.parent, "-d", "old", "-D", "data", "-p", str(server.port)]
    command = [upgrade, *places, "-P", str(server.port), "-U", "postgres", "--link"]
    command += ["-o", "-F", "-O", "-F", *["--no-sync"] * (major >= 15)]
    subprocess.run(command, check=True, capture_output=True, cwd=server.folder, **server.account)
    server.start()
    assert job.whole("restarted, restored or replaced")["updated"] == 1
    job.found(keys=0)


def test_a_crash_that_the_server_survives_has_all_compared(own):
    server, job = own
    job.fill().run()
    server.crash_a_backend()
    job.whole("restarted, restored or replaced")


def test_a_standby_is_read_by_its_versions_and_a_failover_to_it_has_all_compared(own):
    server, job = own
    job.fill().run()
    primary = job.source
    standby = PostgreSQL()
    standby.install = lambda: copy_of(server, standby)
    with standby:
        job.source = type(primary)("postgresql", standby.url("postgres"), "shop")
        job.run()
        primary.run("UPDATE t SET v = 'new' WHERE id = 1", "DELETE FROM t WHERE id = 2")
        while job.source.run("SELECT count(*) FROM t") != [(199,)]:
            time.sleep(0.02)
        assert job.found(keys=2) == {"updated": 1, "deleted": 1, "unchanged": 198}
        job.source.close()

        job.source = primary
        job.run()
        server.stop()
        standby.execute("SELECT pg_promote()")
        shut_down(standby)
        standby.port = server.port
        standby._engine = server._engine
        standby.start()
        job.whole("restarted, restored or replaced")


def copy_of(server, standby):
    if server.account:
        shutil.chown(standby.folder, server.account["user"])
    source = ["-d", server.url("postgres"), "-c", "fast", "--no-sync"]
    command = [program("pg_basebackup", folder=POSTGRESQL_BIN), *source, "-R", "-D", "data"]
    subprocess.run(command, check=True, capture_output=True, cwd=standby.folder, **server.account)


def test_an_older_server_is_compared_whole(between):
    job = between("postgresql", "postgresql")
    job = Mirror(job.source, job.target).fill()
    job.run()
    if version(job.source) < (14,):
        job.whole("older than version 14")
    else:
        job.found(keys=0)
