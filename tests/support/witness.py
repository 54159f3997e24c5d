"""Components for the tests' jobs. They note in files when and where they really worked."""

import socket
import time
from contextlib import contextmanager
from threading import Event, Thread

from headrace.framework import Writer
from headrace.framework.settings import Folder


@contextmanager
def traced(run, folder):
    """Notes the time twenty times a second, so that even a killed process leaves its span."""
    over = Event()

    def note():
        with (folder / f"{run.id}.trace").open("a") as trace:
            print(visit, socket.gethostname(), time.time(), file=trace)

    def keep_noting():
        while not over.wait(0.05):
            note()

    visit = time.time_ns()
    note()
    (thread := Thread(target=keep_noting, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        note()


def work(run, folder: Folder, seconds: float = 0):
    with traced(run, folder):
        run.sleep(seconds)


def hold(run, folder: Folder, deaf: bool = False):
    """Works until the test releases it."""
    with traced(run, folder):
        part = run.plan("witness:hold")
        part.expected, part.counts.read = 10, 4
        run.log.info("Holding on")
        while not (folder / f"{run.id}.release").exists():
            (time.sleep if deaf else run.sleep)(0.02)


def fail_once(run, folder: Folder):
    with traced(run, folder):
        if not (mark := folder / f"{run.job}.failed").exists():
            mark.touch()
            raise OSError("the line is busy")


class Traced:
    """A writer that leaves a trace."""

    supports_dry_run = supports_verify = True

    def __init__(self, writer: Writer, folder: Folder):
        self._writer, self._folder, self.lane = writer, folder, writer.lane

    def request(self, delivery, /):
        with traced(delivery.run, self._folder):
            return self._writer.request(delivery)
