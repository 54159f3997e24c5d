"""Times each repair against hand-written SQL: python -m benchmarks.quality"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from random import Random
from threading import Event, Thread
from time import perf_counter

import sqlalchemy as sa

from .harness import HEADRACE, Measure, measure, show
from .quality_cases import Case, cases, tables
from .quality_copies import KINDS, Erp

HEADING = [
    *("Database", "Task", "Headrace", "By hand", "Ratio"),
    *("Clean pass", "Bare query", "Ratio", "Writer's longest wait", "Memory"),
]

# The first task loads the driver, so that start-up stays out of the second one's time.
CONFIG = """
[databases]
erp = "{url}"

[jobs.Repair]
type = "data_quality"
database = "erp"
tasks = [
  {{ type = "check", query = "SELECT 1 AS n WHERE 1 = 0" }},
  {{ type = "{task}", {settings} }},
]
"""


def headrace(erp: Erp, task: str, settings: str, dirty: int) -> Measure:
    """The task's seconds, and the peak memory of its process."""
    with tempfile.TemporaryDirectory() as folder:
        config = CONFIG.format(url=erp.url, task=task, settings=settings)
        Path(folder, "headrace.toml").write_text(config)
        process = measure([*HEADRACE, "run", "Repair", "--json"], Path(folder))
    part = json.loads(process.output)["parts"][1]
    assert part["found"] == dirty, part
    start, end = (datetime.fromisoformat(part[key]) for key in ("startedAt", "finishedAt"))
    return Measure((end - start).total_seconds(), process.megabytes)


@contextmanager
def writer(erp: Erp, case: Case, rows: int) -> Iterator[list[float]]:
    """Fifty times a second, commit a change to a row that is being repaired."""
    waits: list[float] = []
    stop, random = Event(), Random(1)

    def write() -> None:
        while not stop.wait(0.02):
            waits.append(erp.execute([case.touch.format(random.randrange(0, rows, 40))]))

    thread = Thread(target=write)
    thread.start()
    try:
        yield waits
        assert thread.is_alive(), "The writer failed."
    finally:
        stop.set()
        thread.join()


def result(erp: Erp, case: Case) -> object:
    with erp.engine.connect() as connection:
        return connection.execute(sa.text(case.result)).one()


def best(*contenders: Callable[[], float]) -> list[float]:
    """The best of three turns each, or of fewer once they have taken three seconds."""
    start, turns = perf_counter(), []
    while len(turns) < 3 and perf_counter() - start < 3:
        turns.append([contender() for contender in contenders])
    return [min(times) for times in zip(*turns, strict=True)]


def judged(cell: str, met: bool) -> str:
    return cell if met else f"**{cell}, missed**"


def compare(common: Erp, task: str, case: Case, rows: int) -> list[str]:
    with common.copy() as theirs:
        theirs.load(case.more)
        with theirs.copy() as erp:
            with writer(erp, case, rows) as waits:
                ours = headrace(erp, task, case.settings, dirty=rows // 20)
            repaired = result(erp, case)
            bare, clean = best(
                lambda: erp.execute(case.queries),
                lambda: headrace(erp, task, case.passing or case.settings, dirty=0).seconds,
            )
        by_hand = theirs.execute(case.statements)
        assert result(theirs, case) == repaired

    seconds = ours.seconds
    return [
        *(f"{seconds:.2f} s", f"{by_hand:.2f} s"),
        judged(f"{seconds / by_hand:.1f}", seconds <= 3 * by_hand),
        *(f"{clean:.2f} s", f"{bare:.2f} s"),
        judged(f"{clean / bare:.2f}", clean <= 1.5 * bare),
        judged(f"{max(waits):.2f} s", max(waits) < 1),
        f"{ours.megabytes:.0f} MB",
    ]


def main() -> None:
    tasks = list(cases("sqlite"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--databases", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    given = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for kind in given.databases:
            with KINDS[kind].start() as server, KINDS[kind](server) as common:
                common.load(list(tables(kind, given.rows)))
                for task in given.tasks:
                    case = cases(kind)[task]
                    yield [kind, task, *compare(common, task, case, given.rows)]

    show(HEADING, rows())


if __name__ == "__main__":
    main()
