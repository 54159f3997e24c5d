"""Ways into a database: URLs, a program's own Engine, and a pooler."""

import socket
from datetime import timedelta

import pymysql
import pytest
import sqlalchemy as sa
from importing import Job
from servers import free_port

from headrace.components.databases import SqlDatabase, Unreachable
from headrace.framework import ConfigError, RunContext

SETTINGS = "SELECT current_setting('lock_timeout'), current_setting('extra_float_digits')"


def test_each_transaction_behind_a_pooler_has_the_settings_and_leaves_nothing(new_database, pooled):
    behind = pooled(new_database("postgresql"), connections=2)
    before = behind.run(SETTINGS)
    with behind.session(RunContext(), lock_timeout=timedelta(seconds=7)) as session:
        session.configure(extra_float_digits="2")
        servers = set()
        for _ in range(4):
            with session.exclusive("t"):
                assert session.connection.exec_driver_sql(SETTINGS).one() == ("7s", "2")
                servers.add(session.connection.scalar(sa.select(sa.func.pg_backend_pid())))
                session.connection.commit()
    assert len(servers) == 2
    assert behind.run(SETTINGS) == behind.run(SETTINGS) == before
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
    assert behind.run(locks) == [(0,)]


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}])
def test_a_programs_engine_serves_an_import_and_stays_as_it_was(database, new_database, options):
    source = new_database("sqlite")
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, '😀')")
    url = database.url.update_query_dict(
        {"charset": "latin1"} if database.kind == "mariadb" else {}
    )
    engine = sa.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=1, **options)
    with engine.connect() as held:
        pool, wrapped = engine.pool, SqlDatabase(engine, "erp")
        assert (wrapped.engine, wrapped.address) == (engine, database.address)
        assert Job(source, wrapped).run() == {"inserted": 1}
        with wrapped.session(RunContext()) as session:
            session.connection.exec_driver_sql("DELETE FROM t")
        wrapped.close()
        assert held.exec_driver_sql("SELECT id FROM t").all() == [(1,)]
    assert engine.pool is pool
    assert database.run("SELECT v FROM t") == [("😀",)]
    engine.dispose()


def test_an_engines_arguments_and_events_decide_where_rows_go(new_database):
    source, erp = new_database("sqlite"), new_database("postgresql")
    source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    erp.run("CREATE SCHEMA tenant")
    arguments = {"options": "-c search_path=tenant"}
    engine = sa.create_engine(erp.url.set(port=free_port()), connect_args=arguments)
    sa.event.listen(engine, "do_connect", lambda *given: given[3].update(port=erp.url.port))
    wrapped = SqlDatabase(engine)
    assert Job(source, wrapped).run() == {"inserted": 1}
    assert erp.run("SELECT id FROM tenant.t") == [(1,)]
    wrapped.close()


def test_an_engine_that_cannot_serve_is_refused_with_the_reason():
    in_memory = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    other_driver = sa.create_engine("mysql+mysqldb://etl@127.0.0.1/erp", module=pymysql)
    translating = sa.create_engine("postgresql+psycopg://etl@127.0.0.1/erp").execution_options(
        schema_translate_map={None: "tenant"}
    )
    reasons = {in_memory: "a file", other_driver: "uses mysqldb", translating: "translate_map"}
    for engine, reason in reasons.items():
        with pytest.raises(ConfigError, match=reason):
            SqlDatabase(engine, "erp").check()


@pytest.mark.parametrize("end", ["", "?target_session_attrs=read-write"])
def test_a_postgresql_url_may_list_several_hosts(postgresql, end):
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{postgresql.port}"
    database = SqlDatabase(f"postgresql://postgres@{hosts}/postgres{end}")
    database.check()
    database.close()


def test_a_mariadb_that_stays_silent_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"mysql://etl@127.0.0.1:{silent.getsockname()[1]}/erp?connect_timeout=1"
        with pytest.raises(Unreachable, match="timed out"):
            SqlDatabase(url).check()


def test_a_statement_may_take_longer_than_connecting_may(mariadb):
    database = SqlDatabase(f"{mariadb.url('mysql')}?connect_timeout=1")
    with database.session(RunContext()) as session:
        assert session.connection.exec_driver_sql("SELECT sleep(1.2)").scalar() == 0
    database.close()
