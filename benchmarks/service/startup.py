"""How long the command line takes when it has nothing to do."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from projects import Project, job

from ..harness import HEADRACE, measure, show


def main() -> None:
    def median(command: str) -> str:
        seconds = [measure([*HEADRACE, *command.split()], Path(folder)).seconds for _ in range(11)]
        return f"{statistics.median(seconds):.2f} s"

    with TemporaryDirectory() as folder, Project(Path(folder)) as project:
        project.write(job("Nothing"))
        commands = "--help", "run Nothing", "status"
        show(["Whole process", "Median of 11"], ((f"`{c}`", median(c)) for c in commands))
