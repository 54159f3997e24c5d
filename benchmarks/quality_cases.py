"""For each task: dirty tables, and the two ways to repair them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

CUTOFF = datetime.now().replace(microsecond=0) - timedelta(days=90)
PARENTS = 100_000


def series(engine: str, rows: int) -> str:
    """A table with a column n, from 1."""
    return {
        "postgresql": f"generate_series(1, {rows}) AS s(n)",
        "mariadb": f"(SELECT CAST(seq AS SIGNED) AS n FROM seq_1_to_{rows}) AS s",
        "sqlite": f"(WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT {rows}) "
        "SELECT n FROM c) AS s",
    }[engine]


def tables(engine: str, rows: int) -> Iterator[str]:
    """For each task every twentieth row is dirty, so that the dirt is spread over every page."""
    time = "TIMESTAMP" if engine == "postgresql" else "DATETIME"
    typed = "TIMESTAMP " if engine == "postgresql" else ""
    old, new = (f"{typed}'{CUTOFF + timedelta(days)}'" for days in (-30, 80))
    yield "CREATE TABLE parents (id INTEGER PRIMARY KEY, account INTEGER NOT NULL)"
    yield f"INSERT INTO parents SELECT n, n * 3 FROM {series(engine, PARENTS)}"
    yield f"""CREATE TABLE facts (id INTEGER PRIMARY KEY, parent INTEGER NOT NULL, account INTEGER,
        code INTEGER NOT NULL, kind INTEGER NOT NULL, at {time} NOT NULL, amount INTEGER NOT NULL,
        note VARCHAR(40), touched INTEGER NOT NULL)"""
    orphan = f"CASE WHEN n % 20 = 0 THEN {PARENTS} ELSE 0 END"
    yield f"""INSERT INTO facts SELECT n, 1 + n % {PARENTS - 9} + {orphan},
        CASE WHEN n % 20 <> 10 THEN n END, CASE WHEN n % 20 = 0 THEN n - 7 ELSE n END, n % 47,
        CASE WHEN n % 20 = 0 THEN {old} ELSE {new} END, n % 1000, 'an ordinary remark', 0
        FROM {series(engine, rows)}"""
    yield """CREATE TABLE days (day DATE NOT NULL, kind INTEGER NOT NULL, n BIGINT, total BIGINT,
        PRIMARY KEY (day, kind))"""


@dataclass(frozen=True)
class Case:
    settings: str
    statements: list[str]
    """The repair by hand, with no journal, guard or batch."""
    queries: list[str]
    """What finds the dirt."""
    result: str = "SELECT count(*), sum(id), sum(account) FROM facts"
    more: list[str] = field(default_factory=list)
    """What the task needs besides the common tables."""
    touch: str = "UPDATE facts SET touched = touched + 1 WHERE id = {}"
    """Someone else's change to a row under repair, given a multiple of 40."""
    passing: str | None = None
    """For a task that repairs nothing: settings with which it finds no dirt."""


def cases(engine: str) -> dict[str, Case]:
    old = f"facts WHERE at < '{CUTOFF}'"
    age = 'table = "facts", column = "at", older_than = "90d"'
    orphaned = "facts WHERE NOT EXISTS (SELECT 1 FROM parents p WHERE p.id = facts.parent)"
    linked = "f.id = links.fact AND f.kind = links.kind"
    surplus = f"links WHERE NOT EXISTS (SELECT 1 FROM facts f WHERE {linked})"
    missing = f"facts f WHERE NOT EXISTS (SELECT 1 FROM links WHERE {linked})"
    unlink = f"DELETE FROM {surplus}"
    # Where NOT EXISTS is not the quickest form, the SQL by hand gets the one that is.
    if engine == "sqlite":
        orphaned = "facts WHERE parent NOT IN (SELECT id FROM parents)"
    if engine != "postgresql":
        surplus = f"links LEFT JOIN facts f ON {linked} WHERE f.id IS NULL"
        missing = f"facts f LEFT JOIN links ON {linked} WHERE links.fact IS NULL"
    if engine == "mariadb":
        unlink = f"DELETE links FROM {surplus}"
    groups = "SELECT code, min(id) AS id FROM facts GROUP BY code HAVING count(*) > 1"
    losers = f"facts f JOIN ({groups}) g ON g.code = f.code AND g.id < f.id"
    return {
        "purge": Case(
            age,
            [f"DELETE FROM {old}"],
            [f"SELECT count(*) FROM {old}"],
        ),
        "orphans": Case(
            'table = "facts", columns = ["parent"], parent = "parents", action = "delete"',
            [f"DELETE FROM {orphaned}"],
            [f"SELECT count(*) FROM {orphaned}"],
        ),
        "fill": Case(
            'table = "facts", column = "account", '
            'lookup = { table = "parents", on = { parent = "id" }, value = "account" }',
            [
                "UPDATE facts SET account = (SELECT account FROM parents p WHERE p.id = parent) "
                "WHERE account IS NULL"
            ],
            ["SELECT count(*) FROM facts WHERE account IS NULL"],
            touch="UPDATE facts SET touched = touched + 1 WHERE id = {} + 10",
        ),
        "mappings": Case(
            'table = "links", query = "SELECT id AS fact, kind FROM facts"',
            [unlink, f"INSERT INTO links SELECT f.id, f.kind FROM {missing}"],
            [f"SELECT count(*) FROM {surplus}", f"SELECT count(*) FROM {missing}"],
            result="SELECT count(*), sum(fact), sum(kind) FROM links",
            more=[  # One link in forty is wrong: it has to go, and another has to come.
                "CREATE TABLE links (fact INTEGER NOT NULL, kind INTEGER NOT NULL, "
                "PRIMARY KEY (fact, kind))",
                "INSERT INTO links "
                "SELECT id, CASE WHEN id % 40 = 0 THEN 99 ELSE kind END FROM facts",
            ],
            touch="UPDATE links SET kind = kind WHERE fact = {}",
        ),
        "duplicates": Case(
            'table = "facts", columns = ["code"]',
            [
                f"DELETE f FROM {losers}"
                if engine == "mariadb"
                else f"DELETE FROM facts WHERE id IN (SELECT f.id FROM {losers})"
            ],
            [f"SELECT count(*) FROM ({groups}) g"],
            more=["CREATE INDEX facts_code ON facts (code)"],
        ),
        "rollup": Case(
            f'{age}, into = "days", period_column = "day", group_by = ["kind"], '
            'aggregates = { n = "count(*)", total = "sum(amount)" }',
            [
                f"INSERT INTO days SELECT date(at), kind, count(*), sum(amount) FROM {old} "
                "GROUP BY 1, 2",
                f"DELETE FROM {old}",
            ],
            [f"SELECT count(*) FROM {old}"],
            result="SELECT (SELECT sum(id) FROM facts), count(*), sum(n), sum(total * kind) "
            "FROM days",
        ),
        "check": Case(
            'table = "facts", not_null = ["account"], action = "report"',
            ["SELECT count(*) FROM facts WHERE account IS NULL"],
            ["SELECT count(*) FROM facts WHERE note IS NULL"],
            passing='table = "facts", not_null = ["note"]',
        ),
    }
