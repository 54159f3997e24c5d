"""No-op runs per second and tick lateness, beside APScheduler and huey.

All three keep their work in SQLite, in WAL mode with a sync at every commit, and each trial has a
process of its own. Headrace also stores each run's outcome and log lines; the peers store neither.
"""

import logging
import math
import sqlite3
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..harness import show

RUNS, SECONDS, TRIALS = 3000, 5, 3

STARTS: list[float] = []


def noop(*_: object) -> None:
    STARTS.append(time.time())


Submit = Callable[[int], object]


def _quiet_logger() -> Any:
    from loguru import logger

    logger.remove()
    logger.add(lambda _: None, level="INFO", format=lambda _: "")
    return logger


@contextmanager
def headrace(folder: Path, jobs: int, every: float | None) -> Iterator[Submit]:
    from headrace.containers import load

    _quiet_logger()
    timer = 'cron = "* * * * * *"' if every == 1 else f'every = "{every}s"' if every else ""
    job = f'type = "steps"\nsteps = [{{ type = "{__name__}:noop" }}]\n{timer}\n'
    tables = "".join(f"[jobs.j{n}]\n{job}" for n in range(jobs))
    (config := folder / "headrace.toml").write_text(f"[headrace]\nmax_queued = {RUNS}\n{tables}")
    with load(config) as app, app.container.service():
        operations = app.operations
        yield lambda n: operations.submit(f"j{n % jobs}", "bench")


@contextmanager
def apscheduler(folder: Path, jobs: int, every: float | None) -> Iterator[Submit]:
    import sqlalchemy as sa
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    logging.disable()
    engine = sa.create_engine(f"sqlite:///{folder}/jobs.db")
    for pragma in "journal_mode = WAL", "synchronous = FULL":
        sa.event.listen(engine, "connect", lambda c, _, p=pragma: c.execute(f"PRAGMA {p}"))
    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(engine=engine)},
        job_defaults={"misfire_grace_time": None, "coalesce": True},
    )
    start = datetime.now(UTC).replace(microsecond=0)
    for _ in range(jobs if every else 0):
        scheduler.add_job(noop, "interval", seconds=every, start_date=start)
    scheduler.start()
    yield lambda _: scheduler.add_job(noop)
    scheduler.pause()


@contextmanager
def huey(folder: Path, jobs: int, every: float | None, workers: int = 1) -> Iterator[Submit]:
    from huey import SqliteHuey

    logging.disable()
    queue = SqliteHuey(filename=str(folder / "huey.db"), fsync=True, results=False)
    task = queue.task()(noop)
    # Its periodic tasks tick once a minute at most, so ticks are tasks with a time.
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    for tick in range(SECONDS + 10 if every else 0):
        for _ in range(jobs):
            task.schedule(eta=start + timedelta(seconds=tick))
    quick = {"initial_delay": 0.001, "max_delay": 0.001, "periodic": False}
    if every:  # Its timer polls each second: start it just after one.
        time.sleep(1.001 - time.time() % 1)
    consumer = queue.create_consumer(workers=workers, **quick)
    consumer.start()
    yield lambda _: task()
    consumer.stop(graceful=True)


def huey_4_workers(folder: Path, jobs: int, every: float | None) -> Any:
    return huey(folder, jobs, every, workers=4)


@contextmanager
def bare_script(folder: Path, jobs: int, every: float | None) -> Iterator[Submit]:
    """The ceiling for runs with a stored log: four lines and a single commit, and no threads."""
    logger = _quiet_logger()
    with closing(sqlite3.connect(folder / "bare.db")) as store:
        store.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE runs (id INTEGER PRIMARY KEY, status);"
            "CREATE TABLE logs (run, number, message, PRIMARY KEY (run, number)) WITHOUT ROWID"
        )

        def run(n: int) -> None:
            with store:
                store.execute("INSERT INTO runs VALUES (?, 'Processing')", [n])
                store.execute("UPDATE runs SET status = 'Complete' WHERE id = ?", [n - 1])
                lines = [(n - 1, number) for number in range(4)]
                store.executemany("INSERT INTO logs VALUES (?, ?, 'A line')", lines)
            noop()
            for number in range(4):
                logger.info("Line {}", number)

        yield run


def requested(system: Any, folder: Path, jobs: int) -> float:
    """One caller requests runs one after the other. From the first request to the last run."""
    with system(folder, jobs, None) as submit:
        start = time.time()
        for n in range(RUNS):
            submit(n)
        while len(STARTS) < RUNS:
            time.sleep(0.001)
    assert len(STARTS) == RUNS
    return RUNS / (max(STARTS) - start)


def ticking(system: Any, folder: Path, jobs: int) -> float:
    """Every timer is due again before its turn comes."""
    with system(folder, jobs, 0.1):
        return len(_window()) / SECONDS


def lateness(system: Any, folder: Path, jobs: int) -> float:
    """Every timer is due on each full second. Milliseconds until its run starts, at the median."""
    with system(folder, jobs, 1):
        starts = _window()
    if len(starts) < jobs * SECONDS * 0.95:
        return math.inf  # It fell behind by more than a tick.
    return statistics.median(start % 1 for start in starts) * 1000


def _window() -> list[float]:
    start = int(time.time()) + 2
    time.sleep(start + SECONDS - time.time())
    return [moment for moment in STARTS[:] if start <= moment < start + SECONDS]


def _trial(measure: Any, system: Any, jobs: int) -> float:
    with TemporaryDirectory() as folder:
        return measure(system, Path(folder), jobs)


def _median(measure: Any, system: Any, jobs: int) -> float:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        trials = range(TRIALS if measure is requested else 1)
        return statistics.median(
            pool.submit(_trial, measure, system, jobs).result() for _ in trials
        )


def _rows() -> Iterator[list[str]]:
    for title, measure, jobs in (
        ("Requested runs per second, 1 job", requested, 1),
        ("Requested runs per second, 50 jobs", requested, 50),
        ("Scheduled runs per second, 500 jobs", ticking, 500),
        ("Tick lateness in ms, 1 job", lateness, 1),
        ("Tick lateness in ms, 100 jobs due at once", lateness, 100),
    ):
        best = min if measure is lateness else max
        ours, peers = _median(measure, headrace, jobs), [_median(measure, apscheduler, jobs)]
        if measure is not ticking:
            peers.append(best(_median(measure, each, jobs) for each in (huey, huey_4_workers)))
        ratio = best(peers) / ours if measure is lateness else ours / best(peers)
        digits = int(measure is lateness)
        figures = [f"{figure:,.{digits}f}" for figure in (ours, *peers)]
        yield [title, *[*figures, "no such timers"][:3], f"{ratio:.1f}x"]


def main() -> None:
    show(["Measure", "Headrace", "APScheduler", "huey", "Lead over the better"], _rows())
    ceiling = _median(requested, bare_script, 1)
    print(f"\nA bare script logs and commits {ceiling:,.0f} runs a second on this disk.")
