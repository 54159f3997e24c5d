"""Whatever the source does between the tries of a first load, the table ends up equal to it."""

import random

import pytest
from watching import Watch

from headrace.components.transforms.columns import Columns
from headrace.components.writers.sql.loading import catch_up, first_load

SEEDS = range(1)
KEYS = {"bigint": str, "varchar(9)": lambda n: f"'{'aB'[n % 2]}{n}'"}


def edit(source, pick, spell):
    """Values come from a small set, so that a row often returns to what it once was."""
    id, value = spell(pick.randrange(130)), pick.choice(["1", "1", "1", "2", "bad"])
    source.run(f"DELETE FROM t WHERE id = {id}")
    if pick.random() < 0.7:
        source.run(f"INSERT INTO t VALUES ({id}, '{value}')")


def refill(source):
    """No position holds after this, though every row is as it was."""
    emptying = "DELETE FROM t" if source.kind == "sqlite" else "TRUNCATE t"
    source.run("CREATE TABLE aside AS SELECT * FROM t", emptying)
    source.run("INSERT INTO t SELECT * FROM aside", "DROP TABLE aside")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("key", KEYS)
def test_any_edits_between_any_tries(route, monkeypatch, key, seed):
    monkeypatch.setattr(first_load, "CHUNK_BYTES", 1)
    monkeypatch.setattr(catch_up, "SMALL", 0)
    job, source, spell = route, route.source, KEYS[key]
    pick = random.Random(f"{seed} {key} {source.kind} {job.target.kind}")
    listed = ", ".join(f"({spell(n)}, '1')" for n in range(120))
    source.run(f"CREATE TABLE t (id {key} PRIMARY KEY, v varchar(9))")
    source.run(f"INSERT INTO t VALUES {listed}")
    source.run("CREATE TABLE u (id int PRIMARY KEY)")
    job.reader = {"page_rows": 10, "changes": pick.choice(["auto", "tracked"])}
    job.writer = {"max_rejected": 99, "on_missing": "delete", "atomic": pick.random() < 0.3}
    job.writer["tables"] = {"t": {"owns": pick.choice([{}, {}, {"shop": "north"}])}}
    is_strict = pick.random() < 0.4
    typed = [Columns("t", types={"v": "integer"})] * is_strict
    for tries in range(6, -1, -1):
        job.transforms = [*typed, Watch(pick.randrange(20, 70) if tries else None)]
        part = job.attempt().parts["t"]
        if not part.error:
            break
        assert (part.error, "t" in job.tables()) == ("Stopped.", False)
        for _ in range(pick.choice([0, 1, 3])):
            edit(source, pick, spell)
        if pick.random() < 0.3:
            refill(source)
    rows = source.run("SELECT id, v FROM t")
    good = sorted((id, v) for id, v in rows if not (is_strict and v == "bad"))
    assert sorted((id, str(v)) for id, v in job.target.run("SELECT id, v FROM t")) == good
    assert (part.counts.inserted, part.counts.read) == (len(good), len(rows))
    assert len(job.rejects()) == part.counts.rejected == len(rows) - len(good)
    assert sorted(job.tables()) == ["t", "u"]
