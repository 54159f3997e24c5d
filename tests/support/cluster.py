"""A config with a store and perhaps a broker, and the processes that share it."""

import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kombu import Connection

from headrace.containers import load

HERE = Path(__file__).parent


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return answer


def job(name, step, settings="", **lines):
    """The table of a job with one step from witness.py."""
    step = ", ".join(filter(None, [f'type = "witness:{step}"', settings]))
    more = "".join(f"{key} = {value!r}\n" for key, value in lines.items())
    return f'[jobs.{name}]\ntype = "steps"\nsteps = [{{ {step} }}]\n{more}'


@dataclass(order=True)
class Visit:
    """One execution of a run, by the real clock."""

    start: float
    end: float
    machine: str
    run: int


class Cluster(ExitStack):
    def __init__(self, folder, store, broker, jobs):
        super().__init__()
        self.folder, self.processes = folder, {}
        self.head = f'[headrace]\nstore = "{store}"\ngrace = "1s"\n'
        self.head += f'broker = "{broker}"\n' if broker else ""
        self.text = self.head + "".join(jobs)
        shutil.copy(HERE / "witness.py", folder)
        (folder / "headrace.toml").write_text(self.text)
        self.app = self.enter_context(load(folder / "headrace.toml"))
        self.store, self.get = self.app.store, self.app.operations.get
        self.store.check()
        if broker:
            self.purge()

    def serve(self):
        """Start a service in this process."""
        self.enter_context(self.app.service)

    def start(self, machine, *arguments, config=None, **environment):
        """Start a command on a machine of this name, perhaps with a config of its own."""
        (path := self.folder / f"{machine}.toml").write_text(config or self.text)
        command = [sys.executable, HERE / "machine.py", *arguments, "-c", path]
        environment = os.environ | environment | {"MACHINE": machine}
        with (self.folder / f"{machine}.log").open("ab") as log:
            self.processes[machine] = subprocess.Popen(command, env=environment, stderr=log)
        self.callback(self.kill, machine)

    def ready(self, *machines):
        def listed():
            for machine in machines:
                assert self.processes[machine].poll() is None, self.log(machine)
            return set(machines) <= set(self.roster())

        until(listed)

    def kill(self, machine):
        self.processes[machine].kill()
        self.processes[machine].wait()

    def command(self, *arguments, config=None, **environment):
        (path := self.folder / "command.toml").write_text(config or self.text)
        command = [sys.executable, "-m", "headrace", *arguments, "-c", path]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)

    def log(self, machine):
        return (self.folder / f"{machine}.log").read_text()

    def roster(self):
        return {p.name.split(":")[0]: p.details for p in self.store.processes.alive()}

    def submit(self, job):
        return self.app.operations.submit(job, "kim").id

    def hold(self, job):
        """Submit a run, and wait until it is at work."""
        id = self.submit(job)
        until(lambda: self.visits(id))
        return id

    def release(self, id):
        (self.folder / f"{id}.release").touch()
        return self.ended(id)

    def ended(self, id):
        return until(lambda: (run := self.get(id)).ended and run)

    def visits(self, *ids):
        """Of these runs, in the order in which they began."""
        times = defaultdict(list)
        for id in ids:
            if (trace := self.folder / f"{id}.trace").exists():
                for line in trace.read_text().split("\n")[:-1]:
                    visit, machine, moment = line.split()
                    times[visit, machine, id].append(float(moment))
        return sorted(Visit(min(t), max(t), machine, id) for (_, machine, id), t in times.items())

    def ran_in_turn(self, ids):
        """Whether each ran once, in this order, and none while another did."""
        visits = self.visits(*ids)
        apart = all(one.end <= other.start for one, other in pairwise(visits))
        return apart and [visit.run for visit in visits] == list(ids)

    @contextmanager
    def messages(self, queue="default"):
        """A queue at the broker, for looking at the messages themselves."""
        url = self.app.config.headrace.broker
        with Connection(url) as connection, connection.SimpleQueue(f"headrace.{queue}") as messages:
            yield messages

    def purge(self, queue="default"):
        """Lose a queue's messages, and count them."""
        with self.messages(queue) as messages:
            return messages.clear() or 0
