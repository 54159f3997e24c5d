"""A data-quality job's runs, regrouped by task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from inspect import signature

from ....framework import Counts, Part, Run
from ....framework.wiring.blueprints import Blueprint


@dataclass(frozen=True)
class TaskHistory:
    name: str
    course: list[tuple[Run, Part]]
    """Its part in each run that it took part in, oldest first."""

    @property
    def repaired(self) -> Counts:
        total = sum((part.counts for _, part in self.course if part.counts.changed), Counts())
        return total.model_copy(update={"rejected": 0})  # A row that is left counts in every run.

    @property
    def peak(self) -> int:
        return max((part.found for _, part in self.course), default=0)

    @property
    def sampled(self) -> list[tuple[Run, Part]]:
        """The latest run that has rows to show and, if that repaired none, the latest that did."""
        shown = [(run, part) for run, part in reversed(self.course) if part.samples]
        repairs = [entry for entry in shown if entry[1].counts.changed]
        return shown[:1] + (repairs[:1] if repairs and repairs[0] is not shown[0] else [])


def tasks(names: Iterable[str], runs: Sequence[Run]) -> list[TaskHistory]:
    """The named tasks, and any other of these runs. Dry runs and undos do not count."""
    found = {name: TaskHistory(name, []) for name in names}
    for run in reversed(runs):
        for part in run.parts if run.options.routine else ():
            if part.started_at:
                found.setdefault(part.name, TaskHistory(part.name, [])).course.append((run, part))
    return list(found.values())


def repaired(run: Run) -> bool:
    """Whether the run has ended, and journaled any change."""
    changed = any(part.journaled and part.counts.changed for part in run.parts)
    return run.ended and run.options.routine and changed


def undoable(run: Run, job: Blueprint, now: datetime) -> bool:
    """Whether to offer an undo. The journal itself has the last word."""
    declared = signature(job.factory).parameters.get("undo_for")
    kept = job.arguments.get("undo_for", declared and declared.default)
    expired = isinstance(kept, timedelta) and now > (run.started_at or now) + kept
    return repaired(run) and not expired
