"""A definition changes in mid-run, and is as before by the next. The run has read other values."""

from dataclasses import replace

import pytest

TABLE = "CREATE TABLE {} (id int PRIMARY KEY, v mood)"
ROWS = "INSERT INTO {} SELECT generate_series(1, 20), '{}'"
PARTED = "ALTER TABLE t DETACH PARTITION {}; ALTER TABLE t ATTACH PARTITION {} DEFAULT"
SWAP = "ALTER {0} {1} RENAME TO swap; ALTER {0} {2} RENAME TO {1}; ALTER {0} swap RENAME TO {2}"
PLAIN = [TABLE.format("t"), ROWS.format("t", "ok")]
CASES = {
    "table": (
        [*PLAIN, TABLE.format("other"), ROWS.format("other", "bad")],
        *[SWAP.format("TABLE", "t", "other")] * 2,
    ),
    "schema": (
        [*PLAIN, "CREATE SCHEMA other", TABLE.format("other.t"), ROWS.format("other.t", "bad")],
        *[SWAP.format("SCHEMA", "public", "other")] * 2,
    ),
    "partition": (
        [
            TABLE.format("t") + " PARTITION BY RANGE (id)",
            "CREATE TABLE own PARTITION OF t DEFAULT",
            ROWS.format("t", "ok"),
            TABLE.format("other"),
            ROWS.format("other", "bad"),
        ],
        PARTED.format("own", "other"),
        PARTED.format("other", "own"),
    ),
    "label": (
        PLAIN,
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
        "ALTER TYPE mood RENAME VALUE 'fine' TO 'ok'",
    ),
}


@pytest.mark.parametrize(("tables", "change", "undo"), CASES.values(), ids=CASES)
def test_what_was_read_meanwhile_does_not_stay(empty, tables, change, undo):
    class Changing:
        def request(self, table):
            def source(pull):
                while due:
                    empty.source.run(due.pop())
                return table.pages(pull)

            return table.row_wise(replace(table, source=source), "")

    due = []
    empty.source.run("CREATE TYPE mood AS ENUM ('ok', 'bad')", *tables)
    empty.reader["tables"], empty.transforms = ["t"], [Changing()]
    empty.run()
    empty.found(keys=0)
    due.append(change)
    assert empty.run(full=True) == {"updated": 20}
    empty.source.run(undo)
    assert empty.run() == {"updated": 20}
