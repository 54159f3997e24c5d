from datetime import timedelta
from threading import Timer

import pytest
import sqlalchemy as sa

from headrace.components.databases import SqlDatabase
from headrace.components.databases.portable import Name, Reference
from headrace.framework import Cancelled, ConfigError, HeadraceError, Kind, RunContext


def test_the_catalog_gives_columns_keys_and_references(database):
    database.run(
        "CREATE TABLE depots (a int NOT NULL, b varchar(5) NOT NULL, PRIMARY KEY (b, a))",
        "CREATE TABLE bins (x int, y varchar(5), price decimal(8,2),"
        " FOREIGN KEY (y, x) REFERENCES depots (b, a) ON DELETE CASCADE)",
    )
    depots, bins = Name(None, "depots"), Name(None, "bins")
    with database.session(RunContext()) as session:
        catalog = session.catalog
        assert catalog.tables(None) == ["bins", "depots"]
        assert catalog.key(depots) == ("b", "a")
        price = catalog.columns(bins)[2].type
        assert (price.kind, price.size, price.scale) == (Kind.DECIMAL, 8, 2)
        assert Reference(bins, ("y", "x"), depots, ("b", "a"), "CASCADE") in catalog.references()
        assert catalog.columns(Name(None, "absent")) == ()


def test_cancelling_interrupts_a_running_statement(database):
    endless = {
        "sqlite": "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
        "postgresql": "SELECT pg_sleep(3600)",
        "mariadb": "SELECT max(a.id + b.id + c.id + d.id + e.id) FROM "
        + ", ".join(f"information_schema.collations {name}" for name in "abcde"),
    }[database.kind]
    run = RunContext()
    with pytest.raises(Cancelled), run.part("wait"), database.session(run) as session:
        Timer(0.5, run.cancel).start()
        session.connection.exec_driver_sql(endless)


def test_a_lock_wait_times_out(database):
    database.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    with database.engine.begin() as holder:
        holder.exec_driver_sql("UPDATE t SET id = 2")
        with (
            database.session(RunContext(), lock_timeout=timedelta(seconds=0.1)) as session,
            pytest.raises(sa.exc.OperationalError, match="(?i)lock"),
        ):
            session.connection.exec_driver_sql("UPDATE t SET id = 3")


def test_a_missing_file_is_not_created_by_reading_or_checking(tmp_path):
    database = SqlDatabase("sqlite:///typo.db", "crm", tmp_path)
    database.check()
    with (
        pytest.raises(HeadraceError, match="crm: there is no file"),
        database.session(RunContext()),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_an_unknown_kind_of_database_lists_the_known_ones():
    with pytest.raises(ConfigError, match="choose from: postgresql"):
        SqlDatabase("postgrse://host/erp").check()
