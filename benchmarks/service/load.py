"""A `serve` process with 500 jobs: its delay, its idle cost, and whether it grows."""

import statistics
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from projects import Project, eventually, job
from servers import PostgreSQL

from ..harness import show

JOBS, RUNS, IDLE = 500, 10_000, 10


def _post(api: Any, n: int) -> str:
    answer = api.post("/api/importjobs", json={"importSource": f"j{n % JOBS}"})
    return answer.raise_for_status().headers["location"]


def _delay(api: Any, n: int) -> float:
    """From sending the request until the stored run is Processing, by the same clock."""
    sent, run = time.time(), _post(api, n)
    time.sleep(0.03)
    started = eventually(lambda: api.get(run).json()["startedAt"])
    return (datetime.fromisoformat(started).timestamp() - sent) * 1000


def _size(api: Any, process: psutil.Process, runs: int) -> str:
    for n in range(runs):
        _post(api, n)
    eventually(lambda: not api.get("/api/status").json()["lanes"])
    return f"{process.memory_info().rss / 2**20:.0f} MB, {process.num_fds()} files"


def _figures(folder: Path, url: str) -> Iterator[str]:
    with Project(folder, url) as project:
        project.write(*(job(f"j{n}", settings='cron = "0 6 1 1 *"') for n in range(JOBS)))
        with project.served() as (served, api):
            process = psutil.Process(served.pid)
            yield f"{statistics.median(_delay(api, n) for n in range(100)):.1f} ms"
            yield f"{process.cpu_percent(interval=IDLE):.2f}% of a core"
            yield _size(api, process, RUNS // 10)
            yield _size(api, process, RUNS)


def main() -> None:
    with TemporaryDirectory() as folder, PostgreSQL(durable=True) as server:
        urls = "sqlite:///headrace.db", server.url("postgres")
        columns = [list(_figures(Path(folder), url)) for url in urls]
    titles = (
        "POST to Processing, median",
        f"Idle for {IDLE} s",
        "After 1,100 runs",
        "10,000 runs later",
    )
    show(["With 500 jobs", "SQLite", "PostgreSQL"], zip(titles, *columns, strict=True))
