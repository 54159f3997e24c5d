"""Any reader works with any writer."""

from datetime import date, datetime
from decimal import Decimal as D

import pytest

from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.framework import Delivery, Table

ENGINES = ["sqlite", "postgresql", "mariadb"]
FORMATS = ["csv", "jsonl", "parquet", "xlsx"]
NAMES = "id", "zip", "name", "price", "paid", "day", "seen"
SEEN = datetime(2027, 1, 4, 8, 0, 0, 250000)
ROWS = [
    (1, "01234", 'Größe\t"1", \\N\n🙂', D("19.990"), True, date(2027, 1, 4), SEEN),
    (2, None, "=1+1", D("-5.000"), False, None, datetime(9999, 1, 1)),
    (2**53 + 1, "99999", None, D("123456789012345678.123"), None, date(1850, 1, 1), None),
]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
TYPES = {"price": "decimal", "paid": "boolean", "day": "date", "seen": "timestamp"}
DECLARED = 'table = "t", key = ["id"], columns = { day = "date", seen = "timestamp" }'


@pytest.mark.parametrize("target", [*ENGINES, *FORMATS])
@pytest.mark.parametrize("source", [*ENGINES, *FORMATS, "http"])
def test_every_value_arrives(
    source, target, new_database, new_run, configure, serve, read, write, tmp_path
):
    table, databases = Table.of("t", RECORDS, key=["id"]), {}
    if source in ENGINES:
        databases["source"] = new_database(source, "source")
        SqlWriter(databases["source"]).request(Delivery([table], new_run()))
        reader = 'type = "sql", database = "source"'
    elif source in FORMATS:
        write(tmp_path / f"in.{source}", table)
        reader = f'type = "file", path = "in.{source}", {DECLARED}'
    else:
        write(path := tmp_path / "in.jsonl", table)
        service = serve(b"[" + b",".join(path.read_bytes().splitlines()) + b"]")
        reader = f'type = "http", url = "{service.url}", {DECLARED}'
    writer = f'type = "file", path = "{{table}}.{target}"'
    if target in ENGINES:
        databases["target"] = new_database(target, "target")
        writer = 'type = "sql", database = "target"'
    urls = "\n".join(f'{name} = "{db.config_url}"' for name, db in databases.items())
    app = configure(f"""
        [databases]
        {urls}
        [jobs.J]
        type = "import"
        reader = {{ {reader} }}
        writer = {{ {writer} }}
        retry = {{ type = "xml", path = "status.xml" }}
    """)

    run = app.run("J")
    assert (run.error, run.counts.inserted) == (None, 3)
    assert app.run("J").reason == "already_done"
    if target in ENGINES:
        assert app.run("J", force=True).counts.unchanged == 3
        (arrived,) = SqlReader(databases["target"]).request(new_run())
    else:
        arrived = read(tmp_path / f"t.{target}", columns=TYPES)
    # MariaDB keeps a decimal without a size as its text.
    found = [record | {"price": D(record["price"])} for record in arrived.records()]
    assert sorted(found, key=lambda record: record["id"]) == RECORDS


def test_a_bad_cell_is_named_or_rejected(database, configure, tmp_path):
    (tmp_path / "t.csv").write_text("id;price\n1;2,50\n2;on request\n")
    config = f"""
        [databases]
        erp = "{database.config_url}"
        [jobs.J]
        type = "import"
        reader = {{ type = "file", path = "t.csv", key = ["id"], columns = {{ price = "decimal(8,2)" }} }}
        writer = {{ type = "sql", database = "erp", max_rejected = LIMIT }}
    """  # noqa: E501
    assert "price" in configure(config.replace("LIMIT", "0")).run("J").error
    counts = configure(config.replace("LIMIT", "1")).run("J").counts
    assert (counts.inserted, counts.rejected) == (1, 1)


@pytest.mark.parametrize(("on_missing", "outcome"), [("keep", "no_data"), ("delete", "error")])
def test_an_empty_service_is_a_skip_unless_it_is_refused(serve, configure, on_missing, outcome):
    service = serve([{"id": 1}, {"id": 2}], [])
    app = configure(f"""
        [databases]
        erp = "sqlite:///erp.db"
        [jobs.J]
        type = "import"
        reader = {{ type = "http", url = "{service.url}", key = ["id"] }}
        writer = {{ type = "sql", database = "erp", on_missing = "{on_missing}" }}
    """)
    assert [app.run("J").reason, app.run("J").reason] == [None, outcome]
