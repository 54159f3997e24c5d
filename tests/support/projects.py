"""A folder with a config, and the ways in which a user works with it."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx2
from loguru import logger

from headrace.containers import load
from headrace.controllers.web.server import listening


def eventually(condition, seconds=60):
    """The first true answer of `condition`."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return answer


def job(name, step="noop", settings="", **arguments):
    """The config of a job with one of the sample steps."""
    given = "".join(f", {key} = {json.dumps(value)}" for key, value in arguments.items())
    steps = f'[{{ type = "sample_steps:{step}"{given} }}]'
    return f'[jobs."{name}"]\ntype = "steps"\nsteps = {steps}\n{settings}\n'


class Project(ExitStack):
    def __init__(self, folder, store="sqlite:///headrace.db"):
        super().__init__()
        self.folder, self.store, self._logs = folder, store, count()
        # A test of the command line may have removed the last sink, and with it all logging.
        self.callback(_remove, logger.add(lambda _: None, level="INFO"))
        shutil.copy(Path(__file__).with_name("sample_steps.py"), folder)

    def __truediv__(self, name):
        return self.folder / name

    def write(self, *tables, general=""):
        text = f'[headrace]\nstore = "{self.store}"\n{general}\n' + "\n".join(tables)
        (self / "headrace.toml").write_text(text, encoding="utf-8")
        return self

    def load(self, clock=None):
        app = self.enter_context(load(self / "headrace.toml"))
        if clock:
            app.container.clock.override(clock)
        return app

    def api(self, app=None):
        """A client of the service, which runs in this process."""
        url = self.enter_context(listening(app or self.load(), "127.0.0.1", 0))
        return self.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))

    def start(self, *arguments):
        """A `headrace` process. Its stderr goes to the file `process.log`."""
        process = self.launch(arguments, self / f"stderr-{next(self._logs)}.log")
        self.callback(end, process)
        return process

    def launch(self, arguments, log):
        with log.open("wb") as errors:
            command = [sys.executable, "-m", "headrace", *arguments]
            process = subprocess.Popen(
                command, cwd=self.folder, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        process.log = log
        return process

    @contextmanager
    def served(self):
        """A `headrace serve` process, and a client of it."""
        process = self.start("serve", "--port", "0")

        def announced():
            assert process.poll() is None, process.log.read_text()
            return re.search(r"Serving on (http://[\d.:]+)", process.log.read_text())

        with httpx2.Client(
            base_url=eventually(announced)[1], trust_env=False, timeout=60
        ) as client:
            yield process, client
        end(process)


def _remove(sink):
    with suppress(ValueError):
        logger.remove(sink)


def end(process):
    process.kill()
    process.wait()
    if process.stdout:
        process.stdout.close()


def ended(app, id):
    return eventually(lambda: (run := app.operations.get(id)).ended and run)


def running(app, job=None):
    return eventually(lambda: next((r for r in app.history(job) if r.status == "Processing"), None))
