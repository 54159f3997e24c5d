"""The source or target of an import: what its users do to the table t, and what befalls it."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing

import sqlalchemy as sa
from servers import program

from headrace.components.databases import SqlDatabase

IDS = range(75)
UNTOUCHED = IDS[::10]
"""No user changes these rows."""
_TOUCHED = [n for n in IDS if n not in UNTOUCHED]


class Side(ExitStack):
    """A database by its `url`. `spell` turns a number into a key, in SQL."""

    server = None

    def __init__(self, url, spell):
        super().__init__()
        self.url, self.spell = url, spell
        options = {"isolation_level": "AUTOCOMMIT", "poolclass": sa.NullPool}
        self.engine = sa.create_engine(SqlDatabase(url).url, **options)

    def run(self, statement):
        with self.engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def tables(self):
        return sa.inspect(self.engine).get_table_names()

    def settle(self):
        """Have the users commit."""

    def drop_the_table(self):
        self.settle()
        self.run("DROP TABLE IF EXISTS t")


class SqliteSide(Side):
    def __init__(self, folder, spell):
        super().__init__(f"sqlite:///{(folder / 'erp.db').as_posix()}", spell)
        self._file, self._backup = folder / "erp.db", folder / "backup.db"

    def back_up(self):
        self._copy(self._file, self._backup)

    def restore(self):
        self._copy(self._backup, self._file)

    def _copy(self, one, other):
        with closing(sqlite3.connect(one)) as source, closing(sqlite3.connect(other)) as target:
            source.backup(target)


class ServerSide(Side):
    """It has the server to itself, and three users who may each be in mid-transaction."""

    def __init__(self, server, spell):
        with ExitStack() as stack:
            super().__init__(stack.enter_context(server.database()), spell)
            self.push(stack.pop_all())
        self.server, self.name, self._users = server, self.engine.url.database, {}
        self.callback(self._leave)

    def act(self, random):
        key, other = (self.spell.format(n=random.choice(_TOUCHED)) for _ in range(2))
        value = f"'{random.randrange(1000)}'"
        statements = {
            f"UPDATE t SET v = {value} WHERE id = {key}": 8,
            f"UPDATE t SET id = {other} WHERE id = {key}": 2,
            self.insert.format(f"INTO t (id, v) VALUES ({key}, {value})"): 6,
            f"DELETE FROM t WHERE id = {key}": 3,
            f"SELECT 1 FROM t WHERE id = {key} FOR UPDATE": 1,
            "BEGIN": 5,
            "SAVEPOINT s": 3,
            "RELEASE SAVEPOINT s": 1,
            "ROLLBACK TO s": 1,
            "COMMIT": 3,
            "ROLLBACK": 1,
        }
        self._attempt(random.randrange(3), *random.choices(list(statements), statements.values()))

    def maintain(self, random):
        self.settle()
        statements = random.choice(self.maintenance(random.randrange(1000)))
        self._attempt(0, *statements)
        return "; ".join(statements)

    def settle(self):
        for user in list(self._users):
            self._attempt(user, "COMMIT")

    def disconnect(self):
        self.server.disconnect(self.name)
        self._leave()

    def crash(self):
        self.server.stop()
        self.server.start()
        self._leave()

    def back_up(self):
        self.server.back_up()

    def restore(self):
        self.server.restore()
        self._leave()

    def _attempt(self, user, *statements):
        if user not in self._users:
            self._users[user] = self.engine.raw_connection()
            self._users[user].cursor().execute(self.settings)
        cursor = self._users[user].cursor()
        try:
            for statement in statements:
                cursor.execute(statement)
        except self.engine.dialect.loaded_dbapi.Error:  # Such as a lock, or no savepoint.
            cursor.execute("ROLLBACK")

    def _leave(self):
        while self._users:
            self._users.popitem()[1].invalidate()

    def _client(self, name, *arguments, given=None):
        command = [program(name, folder=self.server.programs), *arguments]
        done = subprocess.run(command, input=given, capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout


class PostgreSqlSide(ServerSide):
    """Its users do not wait for the disk, so a crash loses commits that an import has seen."""

    settings = "SET lock_timeout = '1ms'; SET synchronous_commit = off"
    insert = "INSERT {} ON CONFLICT DO NOTHING"
    reused = 0
    """How many transaction ids have been given out twice."""

    def maintenance(self, tag):
        return [
            *[["VACUUM FREEZE t"]] * 3,
            ["VACUUM FULL t"],
            [f"ALTER TABLE t DROP v, ADD v text DEFAULT '{tag}'"],
            [
                "DROP TABLE IF EXISTS spare; CREATE TABLE spare (LIKE t INCLUDING ALL);"
                "INSERT INTO spare TABLE t"
            ],
            [
                "ALTER TABLE t RENAME TO swap; ALTER TABLE spare RENAME TO t;"
                "ALTER TABLE swap RENAME TO spare"
            ],
        ]

    def crash(self):
        self._going_back(super().crash)

    def crash_a_backend(self):
        self._going_back(self.server.crash_a_backend)
        self._leave()

    def restore(self):
        self._going_back(super().restore)

    def dump(self):
        self._dump = self._client("pg_dump", "--format=custom", self.url)

    def load_the_dump(self):
        self.settle()
        self._client("pg_restore", "--clean", "--if-exists", "-d", self.url, given=self._dump)

    def _going_back(self, event):
        """Other work then uses the lost ids again, or their absence would give the event away."""
        next_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
        ((before,),) = self.run(next_id)
        event()
        self.reused += (lost := max(before - self.run(next_id)[0][0], 0))
        loop = f"FOR n IN 1..{lost} LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP"
        self.run(f"DO $$ BEGIN {loop}; END $$")


class MariaDbSide(ServerSide):
    settings = "SET innodb_lock_wait_timeout = 0, lock_wait_timeout = 0"
    insert = "REPLACE {}"

    def maintenance(self, tag):
        return [
            *[["FLUSH BINARY LOGS"]] * 2,
            ["FLUSH BINARY LOGS", "PURGE BINARY LOGS BEFORE now() + INTERVAL 1 DAY"],
            ["OPTIMIZE TABLE t"],
            [f"ALTER TABLE t DROP v, ADD v text DEFAULT '{tag}'"],
            ["CREATE OR REPLACE TABLE spare LIKE t", "INSERT INTO spare SELECT * FROM t"],
            ["RENAME TABLE t TO swap, spare TO t, swap TO spare"],
        ]

    def dump(self):
        self._dump = self._client("mariadb-dump", *self._login, "--single-transaction", self.name)

    def load_the_dump(self):
        self.settle()
        self._client("mariadb", *self._login, self.name, given=self._dump)

    @property
    def _login(self):
        return "--no-defaults", "--host=127.0.0.1", f"--port={self.server.port}", "--user=root"
