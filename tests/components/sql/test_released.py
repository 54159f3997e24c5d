"""Bookkeeping that version 0.1.0 wrote still holds: its tables, its cursor and its rejects."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from servers import MYSQL_BIN

from headrace.components.databases import SqlDatabase
from headrace.components.transforms.columns import Columns
from headrace.framework.testing import ManualClock


@pytest.fixture
def upgraded(from_postgresql):
    """The job that wrote the dumps, an hour later."""
    job = from_postgresql
    # The cursor holds for this address only, and a test server's port differs each time.
    job.source = Shop(job.source)
    job.clock = ManualClock(datetime(2027, 1, 4, 13, tzinfo=UTC))
    job.reader = {"tables": [{"name": "orders", "cursor": "at"}, "stock"]}
    job.writer = {"on_missing": "mark", "max_rejected": 1}
    job.transforms = [
        Columns("orders", drop=["pin"], rename={"note": "remark"}, convert={"code": str.upper}),
        Columns("stock", types={"count": "integer"}),
    ]
    dump = Path(__file__).with_name("released") / f"{job.target.kind}.sql"
    statements = dump.read_text("utf-8")
    if MYSQL_BIN:
        statements = statements.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
    job.target.run(*statements.split(";\n")[:-1])
    yield job
    job.source.close()


class Shop(SqlDatabase):
    address = "postgresql://shop.example.com:5432/shop"

    def __init__(self, database):
        super().__init__(database.config_url, "shop")
        database.run(
            "CREATE TABLE orders (id int PRIMARY KEY, größe varchar(5), code char(2),"
            " price numeric(8,2), note text, pin int, at timestamp(3) NOT NULL)",
            "INSERT INTO orders VALUES (1, 'S', 'de', 19.90, 'first', 1, '2027-01-01 08:00:00'),"
            " (2, 'M', 'at', 1, NULL, 2, '2027-01-02 08:00:00'),"
            " (3, 'L', 'ch', 5.25, 'it''s last', 3, '2027-01-04 08:00:00.25'),"
            " (4, 'S', 'de', 2, NULL, 4, '2027-01-04 12:30:00')",
            "CREATE TABLE stock (id int PRIMARY KEY, count text)",
            "INSERT INTO stock VALUES (1, '5'), (2, 'many')",
        )


def test_the_saved_cursor_still_holds(upgraded):
    run = upgraded.attempt()
    orders = run.parts["orders"]
    assert not run.failed
    assert orders.notes == ["read from 2027-01-04 07:00:00.250000"]
    assert (orders.counts.read, orders.counts.inserted, orders.counts.unchanged) == (2, 1, 1)


def test_the_rejects_are_listed_and_not_kept_twice(upgraded):
    (before,) = upgraded.rejects()
    assert (before.action, before.after) == ("stock", {"id": "2", "count": "many"})
    upgraded.run()
    assert [reject.key for reject in upgraded.rejects()] == [before.key]


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("postgres://etl:secret@shop.example.com/shop?sslmode=require", Shop.address),
        ("mariadb://etl@db:3307/crm", "mysql://db:3307/crm"),
        ("postgresql:///erp?host=/run/postgresql", "postgresql:///run/postgresql:5432/erp"),
    ],
)
def test_a_database_keeps_the_address_for_which_its_cursors_were_saved(url, address):
    assert SqlDatabase(url).address == address
