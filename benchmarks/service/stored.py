"""How long history and status take to answer, with 1,000,000 runs of 500 jobs stored."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from projects import Project, job
from servers import PostgreSQL

from headrace.components.databases import SqlDatabase
from headrace.components.store import SqlJobStore

from ..harness import show

RUNS, JOBS = 1_000_000, 500

_FILL = """
INSERT INTO headrace_runs (job, lane, requested_by, status, reason, error, percent_complete,
    created_at, started_at, finished_at, scheduled, attempt, options, parts)
WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < :runs)
SELECT 'j' || (n % :jobs), 'j' || (n % :jobs), 'Scheduled',
    CASE WHEN n % 47 = 0 THEN 'Failed' ELSE 'Complete' END,
    CASE WHEN n % 47 = 0 THEN 'error' END, CASE WHEN n % 47 = 0 THEN 'It is broken.' END, 100,
    {at}, {at}, {end}, true, 1, '{{}}', :parts
FROM counted"""
_STANDINGS = """
INSERT INTO headrace_jobs (job, last_run, last_success_at)
SELECT job, max(id), max(finished_at) FROM headrace_runs GROUP BY job"""
_TIME = {
    "sqlite": "datetime(:first + n * 5 + {}, 'unixepoch') || '.000000'",
    "postgresql": "to_timestamp(:first + n * 5 + {})",
}


def fill(url: str, runs: int = RUNS, jobs: int = JOBS) -> None:
    """Store finished runs of three tables each, five seconds apart, for the jobs j0, j1 and on."""
    counts = {"read": 900, "updated": 5, "unchanged": 895}
    parts = [{"name": name, "status": "Complete", "counts": counts} for name in "abc"]
    with closing(SqlDatabase(url)) as database, closing(SqlJobStore(database)) as store:
        store.check()
        at = _TIME[database.url.get_backend_name()]
        statement = sa.text(_FILL.format(at=at.format(0), end=at.format(2)))
        values = {"runs": runs, "jobs": jobs, "first": int(time.time()) - runs * 5 - 60}
        with database.engine.begin() as connection:
            connection.execute(statement.bindparams(sa.bindparam("parts", parts, sa.JSON)), values)
            connection.execute(sa.text(_STANDINGS))
            if database.url.get_backend_name() == "postgresql":
                connection.execute(sa.text("ANALYZE"))  # As its autovacuum would have.


def _timings(folder: Path, url: str) -> Iterator[str]:
    with Project(folder, url) as project:
        project.write(*(job(f"j{n}", settings='cron = "0 6 1 1 *"') for n in range(JOBS)))
        with project.served() as (_, api):
            for path in _PATHS:
                seconds = []
                for _ in range(21):
                    start = time.perf_counter()
                    body = api.get(path).raise_for_status().text
                    seconds.append(time.perf_counter() - start)
                assert "importjobs?" not in path or "New" in path or json.loads(body)["items"]
                yield f"{statistics.median(seconds) * 1000:.1f} ms"


_MONTH_AGO = f"{datetime.now(UTC) - timedelta(days=30):%Y-%m-%d}T00:00:00Z"
_PATHS = (
    "/api/importjobs?limit=50",
    "/api/importjobs?before=1000",
    "/api/importjobs?job=j7&status=Failed",
    "/api/importjobs?status=New",
    f"/api/importjobs?until={_MONTH_AGO}",
    "/api/importjobs/500",
    "/api/status",
    "/api/schedules",
    "/metrics",
)


def main() -> None:
    with TemporaryDirectory() as folder, PostgreSQL(durable=True) as server:
        urls = f"sqlite:///{Path(folder).as_posix()}/store.db", server.url("postgres")
        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, urls))
        columns = [list(_timings(Path(folder), url)) for url in urls]
    names = (f"`{path.replace(_MONTH_AGO, '...')}`" for path in _PATHS)
    show(["Request, median of 21", "SQLite", "PostgreSQL"], zip(names, *columns, strict=True))
