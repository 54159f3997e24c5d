"""python -m benchmarks.workers [--broker redis|rabbitmq] [--runs N]"""

import os
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from brokers import BROKERS, Broker
from celery import Celery
from loguru import logger
from servers import PostgreSQL

from headrace.containers import load
from headrace.controllers.app import App
from headrace.framework import Status

from ..harness import HEADRACE, show

ROOT, TASKS = Path(__file__).parents[2], "benchmarks.workers.tasks"
LANES, CONCURRENCY, WAIT, ROUNDS = 32, 4, 0.5, 3


class Bench:
    def __init__(self, broker: Broker, server: PostgreSQL, reports: socket.socket) -> None:
        self.broker, self._server, self._reports = broker, server, reports
        self._environment = os.environ | {
            "BROKER_URL": broker.url,
            "SOURCE_URL": server.url("postgres"),
            "REPORT_PORT": str(reports.getsockname()[1]),
        }

    def report(self) -> float:
        """Wait for a task or step to report, and answer when it did."""
        return float(self._reports.recv(64))

    @contextmanager
    def process(self, *command: str | Path) -> Iterator[None]:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=ROOT, env=self._environment, **quiet) as process:
            try:
                yield
            finally:
                process.terminate()

    @contextmanager
    def headrace(self, workers: int, step: str) -> Iterator[App]:
        """A service in this process, and its workers. Every run must end Complete."""
        with ExitStack() as stack:
            config = Path(stack.enter_context(TemporaryDirectory()), "headrace.toml")
            store = stack.enter_context(self._server.database())
            head = f'[headrace]\nstore = "{store}"\nbroker = "{self.broker.url}"\n'
            jobs = (f'[jobs.J{n}]\ntype = "steps"\nsteps = [{step}]\n' for n in range(LANES))
            config.write_text(head + "max_queued = 100000\n" + "".join(jobs))
            app = stack.enter_context(load(config))
            stack.enter_context(app.service)
            command = *HEADRACE, "worker", "-c", config, "--concurrency", str(CONCURRENCY)
            for _ in range(workers):
                stack.enter_context(self.process(*command))
            wait(lambda: len(app.store.processes.alive()) > workers)
            time.sleep(1)
            yield app
            wait(lambda: not app.store.runs.lanes())
            assert {run.status for run in app.history(limit=10**6)} == {Status.COMPLETE}

    @contextmanager
    def bare(self, pool: str) -> Iterator[Callable[[], object]]:
        worker = "worker", "--pool", pool, "--concurrency", str(CONCURRENCY)
        command = sys.executable, "-m", "celery", "-A", f"{TASKS}:bare", *worker
        with self.process(*command), Celery(broker=self.broker.url, set_as_current=False) as app:
            yield lambda: app.send_task("nothing")

    def dispatch(self, send: Callable[[], object], runs: int) -> list[str]:
        """From the request to the work's first line, one at a time; then a burst."""
        delays = []
        for _ in range(20 + runs):
            sent = time.time()
            send()
            delays.append(1000 * (self.report() - sent))
            time.sleep(0.02)
        delays, start = delays[20:], time.time()
        for _ in range(runs):
            send()
        end = max(self.report() for _ in range(runs))
        typical, high = median(delays), quantiles(delays, n=20)[-1]
        return [f"{typical:.1f} ms", f"{high:.1f} ms", f"{runs / (end - start):,.0f}"]


def wait(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The workers did not answer.")
        time.sleep(0.01)


def overhead(bench: Bench, runs: int) -> Iterator[Sequence[object]]:
    for pool in "prefork", "solo":
        with bench.bare(pool) as send:
            yield bench.broker.name, f"bare Celery, {pool} pool", *bench.dispatch(send, runs)
    with bench.headrace(1, f'{{ type = "{TASKS}:nothing" }}') as app:
        jobs = (f"J{n % LANES}" for n in range(10**9))
        figures = bench.dispatch(lambda: app.operations.submit(next(jobs), "bench"), runs)
    yield bench.broker.name, "Headrace", *figures


def throughput(bench: Bench) -> Iterator[Sequence[object]]:
    rates = {}
    for workers in 1, 2, 4:
        runs = LANES * ROUNDS * workers // 2
        with bench.headrace(workers, f'{{ type = "{TASKS}:query", seconds = {WAIT} }}') as app:
            start = time.time()
            for n in range(runs):
                app.operations.submit(f"J{n % LANES}", "bench")
            for _ in range(runs):
                bench.report()
            wait(lambda: not app.store.runs.lanes())
            rate = rates[workers] = runs / (time.time() - start)
        ideal = workers * CONCURRENCY / WAIT
        scaled = f"{rate / rates[1]:.2f}x", f"{rate / ideal:.0%}"
        yield bench.broker.name, workers, runs, f"{rate:.1f}", *scaled


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--broker", choices=BROKERS, action="append")
    parser.add_argument("--runs", type=int, default=200)
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with ExitStack() as stack:
        logger.remove()
        server = stack.enter_context(PostgreSQL(durable=True))
        reports = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        reports.bind(("127.0.0.1", 0))
        reports.settimeout(60)
        brokers = [stack.enter_context(BROKERS[name]()) for name in given.broker or BROKERS]
        benches = [Bench(broker, server, reports) for broker in brokers]
        show(
            ["Broker", "Dispatcher", "Median", "95th percentile", "Burst, a second"],
            (row for bench in benches for row in overhead(bench, given.runs)),
        )
        show(
            ["Broker", "Workers", "Runs", "Runs a second", "Against 1 worker", "Of the ideal"],
            (row for bench in benches for row in throughput(bench)),
        )


if __name__ == "__main__":
    main()
