"""In tables with many keys to a bucket, the finder names the keys that differ, and no others."""

import random

import pytest

ROWS = 20_000
KEYS = {
    "dense": ("_bucket int", "n - 7000"),
    "spread": ("a bigint", "n * 13 - 100000"),
    "highest": ("a bigint", "9223372036854775807 - 21000 + n"),
    "lowest": ("a bigint", "n - 2 - 9223372036854775807"),
    "shared": ("a smallint, b int", "n / 10 - 500, n"),
    "hashed": ("a uuid", "md5(n::text)::uuid"),
}


@pytest.mark.parametrize("on_missing", ["delete", "keep"])
@pytest.mark.parametrize("kind", KEYS)
def test_few_or_many_changes_on_both_sides(empty, kind, on_missing):
    (columns, key), chance = KEYS[kind], random.Random(kind)
    names = ", ".join(column.split()[0] for column in columns.split(", "))
    insert = f"INSERT INTO t SELECT {key}, n, 0 FROM generate_series(1, 21000) n WHERE"
    there = set(chance.sample(range(1, 21_001), ROWS))
    new = sorted(set(range(1, 21_001)) - there)

    def among(numbers):
        return f"n IN ({', '.join(map(str, numbers))})"

    empty.source.run(
        f"CREATE TABLE t ({columns}, n int, v int, PRIMARY KEY ({names}))",
        f"{insert} NOT {among(new)}",
        "ANALYZE",
    )
    empty.writer["on_missing"] = on_missing
    empty.run()
    for size in 1, 8, 150:  # From one key in a bucket to several.
        picked = chance.sample(sorted(there), 4 * size)
        updated, deleted, edited, lost = (picked[n::4] for n in range(4))
        added = [new.pop(chance.randrange(len(new))) for _ in range(size)]
        empty.source.run(
            f"UPDATE t SET v = v + 1 WHERE {among(updated)}",
            f"DELETE FROM t WHERE {among(deleted)}",
            f"{insert} {among(added)}",
        )
        empty.target.run(
            f"UPDATE t SET v = -1 WHERE {among(edited)}", f"DELETE FROM t WHERE {among(lost)}"
        )
        there = there.difference(deleted).union(added)
        counts = {"inserted": 2 * size, "updated": 2 * size, "unchanged": len(there) - 4 * size}
        if on_missing == "delete":
            counts["deleted"] = size
        assert empty.found(keys=(4 + (on_missing == "delete")) * size) == counts


@pytest.mark.parametrize("key", ["int", "text"])
@pytest.mark.parametrize("on_missing", ["delete", "keep"])
def test_a_row_without_a_key_stays_in_the_target(empty, key, on_missing):
    empty.source.run(
        f"CREATE TABLE t (id {key} PRIMARY KEY, v text)",
        "INSERT INTO t SELECT n, 'a' FROM generate_series(1, 200) n",
    )
    empty.target.run(f"CREATE TABLE t (id {key} UNIQUE, v text)")
    empty.writer = {"adopt": True, "on_missing": on_missing}
    empty.run()
    empty.target.run("INSERT INTO t VALUES (NULL, 'theirs')")
    empty.source.run("UPDATE t SET v = 'b' WHERE id = '5'")
    assert empty.found(keys=1) == {"updated": 1, "unchanged": 199}
    assert empty.target.run("SELECT v FROM t WHERE id IS NULL") == [("theirs",)]
