"""changes = "tracked" from MariaDB, or from MySQL where that stands in for it."""

import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import sqlalchemy as sa
from mirrors import Mirror
from servers import LoggingMariaDB, MariaDB, version
from watching import Watch

from headrace.components.writers.sql.loading import catch_up, first_load
from headrace.framework import HeadraceError

pytestmark = pytest.mark.server
REPEATABLE = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
MYSQL = bool(MariaDB.programs)
only_mariadb = pytest.mark.skipif(MYSQL, reason="MySQL has no such thing")


class Tracked(Mirror):
    def __init__(self, source, target):
        super().__init__(source, target)
        self.reader["changes"] = "tracked"

    def fill(self, rows=20):
        listed = ", ".join(f"({n}, 'v{n}')" for n in range(1, rows + 1))
        self.source.run(
            "CREATE TABLE t (id bigint PRIMARY KEY, v text)", f"INSERT INTO t VALUES {listed}"
        )
        self.run()
        return self

    def found(self, keys=None):
        counts = self.run()
        assert self.reading.startswith("changes from the binary log"), self.reading
        assert keys is None or self.reading.split()[-2] == str(keys), self.reading
        self.assert_equal()
        return counts

    def complaint(self):
        with pytest.raises(HeadraceError) as caught:
            self.check()
        return str(caught.value)


@pytest.fixture(scope="module")
def server():
    with LoggingMariaDB() as started:
        yield started


@pytest.fixture
def tracked(server, new_database):
    """Makes a job from a new database of the server that logs."""
    with ExitStack() as stack:

        def make(target="sqlite"):
            erp = new_database(target, "erp")
            source = type(erp)("mariadb", stack.enter_context(server.database()), "shop")
            stack.callback(source.close)
            return Tracked(source, erp)

        yield make


@pytest.fixture
def job(tracked):
    return tracked().fill()


@pytest.fixture
def setting(server):
    """Changes a global variable for the test."""
    with ExitStack() as stack:

        def change(name, value):
            ((usual,),) = server.execute(f"SELECT @@global.{name}")
            stack.callback(server.execute, f"SET GLOBAL {name} = {usual}")
            server.execute(f"SET GLOBAL {name} = {value}")

        yield change


@pytest.mark.parametrize("target", ["sqlite", "postgresql", "mariadb"])
def test_only_the_logged_keys_are_read(tracked, target):
    job = tracked(target).fill()
    assert job.found(keys=0) == {}
    job.source.run(
        "UPDATE t SET v = 'new' WHERE id = 3",
        "DELETE FROM t WHERE id IN (4, 5)",
        "INSERT INTO t VALUES (30, NULL)",
        "UPDATE t SET id = 31 WHERE id = 6",
    )
    assert job.found(keys=6) == {"inserted": 2, "updated": 1, "deleted": 3}
    assert job.found(keys=0) == {}


KEYS = {
    "tinyint unsigned": ["1", "255", "128"],
    "mediumint": ["1", "-8388608", "8388607"],
    "bigint unsigned": ["1", "18446744073709551615", "9223372036854775808"],
    "decimal(20, 4)": ["1", "-0.05", "1234567890123456.0001"],
    "varchar(300)": ["'a'", "'Müller 😀'", "''"],
    "varchar(9) CHARACTER SET latin1": ["'a'", "'é€'", "'it''s'"],
    "varchar(9) CHARACTER SET utf16": ["'a'", "'é€'", "'b '"],
    "char(9)": ["'a'", "'é  '", "' b'"],
    "binary(4)": ["X'01000000'", "X'FF00'", "X'00'"],
    "varbinary(4)": ["X'01'", "X'FF00'", "X''"],
    "date": ["'2027-01-01'", "'1000-01-01'", "'9999-12-31'"],
    "datetime(3)": ["'2027-01-01'", "'2027-01-01 23:59:59.999'", "'1969-01-01 00:00:00.01'"],
    "timestamp(6)": ["'2027-01-01'", "'2027-06-01 23:59:59.999999'", "'1971-01-01'"],
    "time(2)": ["'01:00'", "'23:59:59.99'", "'00:00'"],
    "year": ["2027", "1901", "2155"],
    "bit(10)": ["1", "1023", "0"],
} | ({} if MYSQL else {"uuid": [f"'{n}0000000-0000-1000-8000-00000000000{n}'" for n in (1, 0, 7)]})


@pytest.mark.parametrize("type", KEYS)
def test_a_key_of_any_type_is_found(tracked, type):
    job, (first, second, third) = tracked(), KEYS[type]
    job.source.run(
        f"CREATE TABLE t (v text, n int, id {type}, PRIMARY KEY (id, n))",
        f"INSERT INTO t VALUES ('', 1, {first}), ('', 2, {first}), ('', 1, {second})",
    )
    job.run()
    job.source.run(f"INSERT INTO t VALUES ('', 1, {third})", "UPDATE t SET v = 'x' WHERE n = 1")
    assert job.found(keys=3) == {"inserted": 1, "updated": 2}
    job.source.run(f"DELETE FROM t WHERE id <> {first}")
    assert job.found(keys=2) == {"deleted": 2}


def test_a_first_load_goes_on_with_the_keys_that_changed_meanwhile(tracked, monkeypatch):
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    monkeypatch.setattr(catch_up, "SMALL", 0)
    job = tracked().fill(100)
    job.target.run("DROP TABLE t")
    job.reader["page_rows"], job.transforms = 10, [Watch(at=80)]
    job.error()
    job.source.run("UPDATE t SET v = 'x' WHERE id % 30 = 0", "DELETE FROM t WHERE id IN (1, 99)")
    job.transforms = [watch := Watch()]
    assert job.run() == {"inserted": 98}
    assert watch.rows == 29 + 2
    assert job.found(keys=0) == {}


def test_a_key_that_changes_only_in_case(tracked):
    job = tracked()
    job.source.run(
        "CREATE TABLE t (id varchar(9) PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('b'), ('c')"
    )
    job.run()
    job.source.run("UPDATE t SET id = 'A' WHERE id = 'a'")
    job.found()
    assert job.target.run("SELECT id FROM t ORDER BY 1") == [("A",), ("b",), ("c",)]


@pytest.mark.parametrize("metadata", ["MINIMAL", "FULL"])
def test_no_other_value_keeps_a_key_from_being_found(tracked, setting, metadata):
    setting("binlog_row_metadata", metadata)
    job = tracked()
    job.source.run(
        "CREATE TABLE t (a blob, b json, c enum('x', 'y'), d set('x', 'y'), e float, f point,"
        " g text CHARACTER SET latin1, h int AS (id + 1), i time(3), id int unsigned PRIMARY KEY)"
    )
    job.source.run("INSERT INTO t (id) VALUES (1)")
    job.run()
    job.source.run(
        """INSERT INTO t VALUES (X'FF', '{"a": [1.5]}', 'y', 'x,y', 0.1, point(1, 2), 'é',"""
        " DEFAULT, '01:02:03.4', 4000000000)"
    )
    assert job.found(keys=1) == {"inserted": 1}


def test_minimal_images_have_the_primary_key_and_no_other(tracked):
    job, minimal = tracked(), "SET binlog_row_image = MINIMAL"
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, v int)",
        "INSERT INTO t VALUES (1, 1, 0), (2, 2, 0)",
    )
    job.run()
    job.source.run(minimal, "UPDATE t SET v = 1 WHERE id = 1")
    assert job.found(keys=1) == {"updated": 1}
    job.source.run("CREATE TABLE other (id int PRIMARY KEY)")
    job.reader["tables"] = [{"name": "t", "key": ["code"]}]
    job.run()
    job.source.run("UPDATE t SET v = 2 WHERE id = 1")
    assert job.found(keys=1) == {"updated": 1}
    job.source.run(minimal, "UPDATE t SET v = 3 WHERE id = 1")
    assert job.whole("binlog_row_image")["updated"] == 1


@pytest.mark.parametrize(
    "statements",
    [
        ["TRUNCATE t", "INSERT INTO t SELECT id, 'x' FROM old"],
        ["/* nightly */ ALTER TABLE `t` MODIFY v text CHARACTER SET latin1"],
        ["UPDATE old SET v = 'x'", "RENAME TABLE t TO gone, old TO t"],
    ],
)
def test_a_definition_that_names_the_table_has_it_read_whole(job, statements):
    job.reader["tables"] = ["t"]
    job.source.run("CREATE TABLE old (id bigint PRIMARY KEY, v text)")
    job.source.run("INSERT INTO old SELECT * FROM t WHERE id > 2", "ANALYZE TABLE t")
    job.found(keys=0)
    job.source.run(*statements)
    job.whole("ALTER or TRUNCATE")
    job.found(keys=0)


def test_a_statement_may_reach_a_table_that_it_does_not_name(job):
    job.source.run("CREATE VIEW seen AS SELECT * FROM t")
    job.run()
    job.source.run("SET binlog_format = STATEMENT", REPEATABLE, "UPDATE seen SET v = 'x'")
    assert job.whole("a statement in place of its rows") == {"updated": 20}


def test_the_heartbeat_of_amazon_rds_changes_nothing(job):
    job.source.run("CREATE TABLE IF NOT EXISTS mysql.rds_heartbeat2 (id int)")
    beat = "INSERT INTO mysql.rds_heartbeat2(id) values (1)"
    job.source.run("SET binlog_format = STATEMENT", REPEATABLE, beat)
    job.found(keys=0)


def test_a_row_that_moves_to_another_partition(job):
    job.source.run("ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 3")
    job.run()
    job.source.run("UPDATE t SET id = 101 WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert job.found(keys=3) == {"inserted": 1, "deleted": 2}


def test_cascades_are_not_in_the_log(tracked):
    job = tracked()
    job.reader["tables"] = ["t"]
    job.source.run(
        "CREATE TABLE top (id int PRIMARY KEY)",
        "CREATE TABLE parent (id int PRIMARY KEY, top int, v int,"
        " FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE)",
        "CREATE TABLE t (id int PRIMARY KEY, parent int,"
        " FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "INSERT INTO top VALUES (1), (2), (3)",
        "INSERT INTO parent VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)",
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    )
    job.run()
    job.source.run("UPDATE parent SET v = 1", "INSERT INTO top VALUES (4)")
    job.found(keys=0)
    job.source.run("UPDATE parent SET id = 9 WHERE id = 1")
    assert job.whole("parent may have cascaded")["updated"] == 1
    job.source.run("DELETE FROM top WHERE id = 2")
    assert job.whole("may have cascaded")["deleted"] == 1


def test_a_new_file_is_followed_and_a_purged_one_noticed(job, server):
    job.source.run("UPDATE t SET v = 'a' WHERE id = 1", "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
    job.source.run("UPDATE t SET v = 'a' WHERE id = 2", "FLUSH BINARY LOGS")
    assert job.found(keys=2) == {"updated": 2}
    job.source.run("UPDATE t SET v = 'b' WHERE id = 1", "FLUSH BINARY LOGS")
    while len(files := server.execute("SHOW BINARY LOGS")) > 1:
        server.execute(f"PURGE BINARY LOGS TO '{files[-1][0]}'")
    assert job.whole("purged")["updated"] == 1


def test_a_log_that_was_reset_and_has_grown_again(tracked, server):
    server.reset()
    job = tracked().fill()
    server.reset()
    job.source.run("UPDATE t SET v = 'a' WHERE id = 1", "UPDATE t SET v = repeat(v, 100)")
    assert job.whole("reset")["updated"] == 20


def test_a_restored_server(tracked, server):
    job, data, backup = tracked().fill(), server.folder / "data", server.folder / "backup"
    time.sleep(1.1)
    job.source.run("FLUSH ENGINE LOGS")
    server.stop()
    shutil.copytree(data, backup)
    server.start()
    job.whole("restarted")
    job.source.run("UPDATE t SET v = 'lost' WHERE id = 1")
    job.found(keys=1)
    server.stop()
    shutil.rmtree(data)
    backup.rename(data)
    time.sleep(1.1)
    server.start()
    job.source.run("UPDATE t SET v = repeat(v, 100) WHERE id > 10")
    assert job.whole("restored")["updated"] == 11


def test_an_xa_transaction_is_logged_before_it_can_be_seen(job):
    with job.source.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as other:
        prepare = ["XA START 'x'", "UPDATE t SET v = concat(v, 'x') WHERE id = 1", "XA END 'x'"]
        for statement in *prepare, "XA PREPARE 'x'", "XA COMMIT 'x'":
            other.exec_driver_sql(statement)
        assert job.found(keys=1) == {"updated": 1}
        for statement in *prepare, "XA PREPARE 'x'":
            other.exec_driver_sql(statement)
        job.found()
        other.exec_driver_sql("XA COMMIT 'x'")
        assert job.whole("XA")["updated"] == 1


def test_a_commit_that_is_logged_and_cannot_be_seen_yet(job, server, setting):
    """It waits for a replica that never answers."""
    side = "source" if MYSQL and version(job.source) >= (8, 0, 26) else "master"
    if MYSQL:
        server.execute(f"INSTALL PLUGIN rpl_semi_sync_{side} SONAME 'semisync_{side}.so'")
    else:
        setting("rpl_semi_sync_master_wait_point", "AFTER_SYNC")
    setting(f"rpl_semi_sync_{side}_timeout", 600_000)
    setting(f"rpl_semi_sync_{side}_enabled", "ON")
    logged = server.execute("SHOW BINARY LOGS")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(job.source.run, "UPDATE t SET v = 'late' WHERE id = 1")
        try:
            while server.execute("SHOW BINARY LOGS") == logged:
                time.sleep(0.01)
            assert "updated" not in job.run()
        finally:
            server.execute(f"SET GLOBAL rpl_semi_sync_{side}_enabled = OFF")
    assert job.run()["updated"] == 1


def test_a_compressed_part_is_not_passed_over(job):
    if MYSQL and version(job.source) < (8, 0, 20):
        pytest.skip("it cannot compress")
    job.source.run(
        "SET binlog_transaction_compression = ON" if MYSQL else "SET GLOBAL log_bin_compress = ON",
        "UPDATE t SET v = repeat('x', 1000)",
        "SELECT 1" if MYSQL else "SET GLOBAL log_bin_compress = OFF",
    )
    assert job.whole("compressed") == {"updated": 20}


def test_many_changes_are_not_decoded(tracked):
    job = tracked().fill(6000)
    job.source.run("UPDATE t SET v = 'x'")
    assert job.whole("too many") == {"updated": 6000}


def test_check_names_a_missing_setting(job, setting, between):
    job.check()
    setting("binlog_format", "MIXED")
    assert "binlog_format is MIXED. Set it to ROW" in job.complaint()
    job.whole("binlog_format")
    unlogged = Tracked(between("mariadb", "sqlite").source, job.target)
    unlogged.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    assert "Start it with log_bin" in unlogged.complaint()


def test_check_names_each_missing_right(job, server):
    owner, database = job.source, job.source.url.database
    owner.run("CREATE USER reader", f"GRANT SELECT ON {database}.* TO reader")
    job.source = type(owner)("mariadb", owner.config_url.replace("root", "reader"), "shop")
    for right in "REPLICATION CLIENT" if MYSQL else "BINLOG MONITOR", "REPLICATION SLAVE":
        assert f"{right} ON *.*" in job.complaint()
        owner.run(f"GRANT {right} ON *.* TO reader")
        job.source.close()
    job.check()
    owner.run("UPDATE t SET v = 'x' WHERE id = 1")
    assert job.found(keys=1) == {"updated": 1}
    job.source.close()


def test_what_the_log_cannot_tell_is_read_whole(job):
    job.source.run("RENAME TABLE t TO base", "CREATE VIEW t AS SELECT * FROM base")
    job.reader["tables"] = [{"name": "t", "key": ["id"]}]
    job.whole("a view")


@only_mariadb
def test_a_virtual_column_that_follows_the_clock(job):
    job.source.run("ALTER TABLE t ADD today date AS (curdate())")
    job.run()
    job.whole("changes by itself")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_transactions(tracked, seed):
    job, pick = tracked(), random.Random(seed)
    job.source.run(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "INSERT INTO parent VALUES (0), (1), (2)",
        "CREATE TABLE t (id int, part varchar(3), v int, parent int, PRIMARY KEY (id, part),"
        " FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE SET NULL)",
    )
    job.reader["tables"] = ["t"]

    def statement(writer):
        """Each writer has ids of its own, so that none waits for another."""
        id, other = (100 * writer + pick.randrange(10) for _ in range(2))
        part = pick.choice("aAb")
        row = f"({id}, '{part}', {other}, {pick.choice(['NULL', other % 3])})"
        choices = {
            f"REPLACE INTO t VALUES {row}": 8,
            f"INSERT INTO t VALUES {row} ON DUPLICATE KEY UPDATE v = v + 1": 8,
            f"UPDATE t SET v = {other} WHERE id = {id}": 6,
            f"UPDATE t SET id = {other}, part = '{part}' WHERE id = {id}": 4,
            f"DELETE FROM t WHERE id = {id}": 4,
            f"SET binlog_row_image = {pick.choice(['MINIMAL', 'FULL', 'NOBLOB'])}": 1,
            "SAVEPOINT s": 3,
            "ROLLBACK TO s": 2,
            "ROLLBACK": 1,
            "COMMIT": 6,
        }
        return pick.choices(list(choices), list(choices.values()))[0]

    narrowed, events = 0, ["FLUSH BINARY LOGS", "TRUNCATE t", "REPLACE INTO parent VALUES (1)"]
    with ExitStack() as stack:
        writers = [stack.enter_context(job.source.engine.connect()) for _ in range(3)]
        for writer in writers:
            stack.callback(writer.invalidate)
            writer.exec_driver_sql("SET innodb_lock_wait_timeout = 0")
        for _ in range(15):
            for _ in range(12):
                with suppress(sa.exc.DBAPIError):
                    writers[n := pick.randrange(3)].exec_driver_sql(statement(n))
            if pick.random() < 0.2:
                for writer in writers:
                    writer.commit()
                job.source.run(pick.choice(events))
            job.run(allow_deletes=True)  # Some transactions are still open, and commit later.
            narrowed += job.reading.startswith("changes")
            rows = "SELECT * FROM t"
            assert set(job.target.run(rows)) == set(job.source.run(rows))
    assert narrowed > 7
