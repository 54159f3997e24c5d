"""Throwaway database servers, started from the installed binaries."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import sqlalchemy as sa

from headrace.components.databases import SqlDatabase

AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


class NotInstalled(Exception):
    pass


def version(database):
    """Such as (15, 19)."""
    with database.engine.connect() as connection:
        return connection.dialect.server_version_info


# Folders with the programs of other versions to test on. MySQL then stands in for MariaDB.
POSTGRESQL_BIN = os.environ.get("HEADRACE_TEST_POSTGRESQL")
MYSQL_BIN = os.environ.get("HEADRACE_TEST_MYSQL")


def program(*names, folder=None):
    """The path of the first of these programs that is installed, on PATH or where servers live."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, reversed(versions))])
    for name in names:
        if found := shutil.which(name, path=folder or path):
            return found
    raise NotInstalled(f"{names[0]} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    """Processes on loopback with a folder of their own. `launch` spawns them, until `ready`."""

    account = {}

    def __init__(self):
        self.port, self.processes = free_port(), []
        self.folder = Path(tempfile.mkdtemp(prefix="headrace-server-"))

    def __enter__(self):
        try:
            self.install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def install(self):
        """Prepare the folder, before the first start."""

    def start(self):
        self.launch()
        deadline = time.monotonic() + 180
        while not self.ready():
            if self.processes[-1].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError((self.folder / "log").read_text())
            time.sleep(0.05)

    def stop(self):
        """End it abruptly, as a crash would. `start` brings it back, with what it had on disk."""
        while self.processes:
            with suppress(psutil.NoSuchProcess):
                self.abort(self.processes[-1])
            self.processes.pop().wait()

    def abort(self, process):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()

    def spawn(self, command, **environment):
        with (self.folder / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            setting = {"cwd": self.folder, "env": os.environ | environment, **self.account}
            self.processes.append(psutil.Popen(command, **setting, **streams))


def _freeze(process, stack):
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        stack.callback(process.resume)
        while process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
            time.sleep(0.001)


class Server(Daemon):
    """A database server, started with any further `arguments`. Unless `durable`, it skips fsync."""

    def __init__(self, *arguments, durable=False):
        super().__init__()
        self.arguments = arguments
        self.durable, self._numbers = durable, count(1)
        url = SqlDatabase(self.url(self.own_database)).url
        self._engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)

    def stop(self):
        self._engine.dispose()
        super().stop()

    def ready(self):
        with suppress(sa.exc.DBAPIError):
            return self.execute("SELECT 1")
        return False

    def back_up(self):
        """Copy its files as of one instant, as a snapshot of the disk would."""
        shutil.rmtree(self.folder / "backup", ignore_errors=True)
        with ExitStack() as frozen:
            _freeze(self.processes[0], frozen)
            for child in self.processes[0].children():
                _freeze(child, frozen)
            subprocess.run(["cp", "-a", "data", "backup"], check=True, cwd=self.folder)
        (self.folder / "backup/postmaster.pid").unlink(missing_ok=True)

    def restore(self):
        """Start again from the files of `back_up`, which are used up."""
        self.stop()
        shutil.rmtree(self.folder / "data")
        (self.folder / "backup").rename(self.folder / "data")
        self.start()

    def execute(self, statement):
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            if self.processes:
                self.drop(name)


class PostgreSQL(Server):
    own_database, programs = "postgres", POSTGRESQL_BIN
    account = {"user": "nobody"} if AS_ROOT else {}

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def install(self):
        if AS_ROOT:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "nobody")
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        command = [program("initdb", folder=self.programs), "-D", "data", *options]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.account)

    def launch(self):
        # A zone other than UTC, so that no test passes by luck.
        settings = [] if self.durable else ["-F", "-c", "timezone=America/St_Johns"]
        where = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", str(self.folder)]
        self.spawn([program("postgres", folder=self.programs), *where, *settings, *self.arguments])

    def abort(self, process):
        """Killed outright, it would leave its shared memory behind."""
        process.send_signal(getattr(signal, "SIGQUIT", signal.SIGTERM))

    def crash_a_backend(self):
        """The server survives that: it ends all its other processes, and recovers from its log."""
        ((pid,),) = self.execute("SELECT pg_backend_pid()")
        children = self.processes[0].children()
        (backend,) = [child for child in children if child.pid == pid]
        backend.kill()
        while any(child.is_running() for child in children) or not self.ready():
            time.sleep(0.02)

    def disconnect(self, name):
        """End all sessions in a database."""
        sessions = f"FROM pg_stat_activity WHERE datname = '{name}'"
        self.execute(f"SELECT pg_terminate_backend(pid) {sessions}")

    def drop(self, name):
        self.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        self.disconnect(name)
        self.execute(f"DROP DATABASE {name}")


class MariaDB(Server):
    own_database, programs = "mysql", MYSQL_BIN

    def url(self, database):
        return f"mariadb://root@127.0.0.1:{self.port}/{database}"

    def options(self):
        own = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        quick = ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=2"]
        quick += ["--skip-log-bin"] if self.programs else ["--debug-no-sync"]
        return own + (["--user=root"] if AS_ROOT else []) + ([] if self.durable else quick)

    def install(self):
        if self.programs:
            command = [self.daemon(), *self.options(), "--initialize-insecure"]
        else:
            options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
            command = [program("mariadb-install-db"), *self.options(), *options]
        subprocess.run(command, check=True, capture_output=True)

    def launch(self):
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        zone = [] if self.durable else ["--default-time-zone=-03:30"]
        more = ["--character-set-server=utf8mb4", "--loose-mysqlx=OFF", *self.arguments]
        more += [f"--plugin-dir={Path(self.programs).parent}/lib/plugin"] if self.programs else []
        self.spawn([self.daemon(), *self.options(), *where, *zone, *more])

    def daemon(self):
        return program("mysqld", folder=self.programs) if self.programs else program("mariadbd")

    def disconnect(self, name):
        """End all sessions in a database."""
        sessions = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
        for (session,) in self.execute(sessions):
            with suppress(sa.exc.DBAPIError):
                self.execute(f"KILL {session}")

    def drop(self, name):
        self.disconnect(name)  # An open transaction would hold the drop up for a day.
        self.execute(f"DROP DATABASE {name}")


class LoggingMariaDB(MariaDB):
    """With a binary log. One of its files is known by the second in which it began."""

    def options(self):
        usual = [option for option in super().options() if option != "--skip-log-bin"]
        return [*usual, "--log-bin=log", "--binlog-format=ROW"]

    def restore(self):
        _await_next_second()
        super().restore()

    def reset(self):
        _await_next_second()
        with suppress(sa.exc.DBAPIError):
            return self.execute("RESET MASTER")
        return self.execute("RESET BINARY LOGS AND GTIDS")


def _await_next_second():
    time.sleep(1.05 - time.time() % 1)


class PgBouncer(Daemon):
    """A pooler in transaction mode, which hands each transaction to the next of its connections."""

    account = PostgreSQL.account

    def __init__(self, server, connections):
        super().__init__()
        self.server, self.connections = server, connections

    def url(self, direct):
        """The way through the pooler to the database of a URL."""
        return direct.replace(f":{self.server.port}/", f":{self.port}/")

    def install(self):
        if AS_ROOT:
            shutil.chown(self.folder, "nobody")
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {self.connections}\nserver_round_robin = 1\n"
        )

    def launch(self):
        self.spawn([program("pgbouncer"), "pgbouncer.ini"])

    def ready(self):
        return listening(self.port)
