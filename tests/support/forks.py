"""Real `headrace` processes that start in a fraction of the time, for tests that need hundreds."""

import os
import sys
from multiprocessing import get_all_start_methods, get_context

from projects import Project

from headrace.__main__ import main

CONTEXT = get_context("forkserver" if "forkserver" in get_all_start_methods() else "spawn")
CONTEXT.set_forkserver_preload(
    [
        "headrace.components.readers.sql",
        "headrace.components.writers.sql",
        "headrace.containers",
        "headrace.controllers.web.server",
        "psycopg",
        "sqlalchemy.dialects.postgresql",
        __name__,
    ]
)


class Fork(CONTEXT.Process):
    """Comes from a process that has only imported the libraries. It is used like a `Popen`."""

    stdout = None

    def __init__(self, folder, arguments, log):
        super().__init__()
        self.folder, self.arguments, self.log = folder, arguments, log

    def run(self):
        os.chdir(self.folder)
        sys.argv[1:] = self.arguments
        sys.stdout = sys.stderr = self.log.open("a", buffering=1)
        main()

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()


class ForkingProject(Project):
    def launch(self, arguments, log):
        log.touch()
        (process := Fork(self.folder, arguments, log)).start()
        return process
