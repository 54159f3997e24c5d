"""The settings that the built-in tasks share."""

from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from ....framework.quality import Assignment, Findings
from ..engine.guards import RepairLimits
from ..engine.repair import Repair
from ..tables import UserTable

Names = Annotated[tuple[str, ...], Field(min_length=1)]
Share = Annotated[float, Field(gt=0, le=1)]


@dataclass(kw_only=True)
class SqlTask(ABC):
    supports_dry_run = supports_undo = True

    key: tuple[str, ...] = ()
    """The columns that identify a row, where there is no primary key."""
    where: str | None = None
    """A SQL condition. Rows that do not meet it are none of the task's business."""
    samples: Annotated[int, Field(ge=0, le=1000)] = 10
    """How many rows to show, of each kind of change."""

    def request(self, assignment: Assignment, /) -> Findings:
        return self._perform(Repair(assignment, self.samples))

    def validate(self, assignment: Assignment, /) -> list[str]:
        return self._perform(Repair(assignment, self.samples, checking=True)).notes

    @abstractmethod
    def run(self, repair: Repair) -> None:
        """Find the rows at fault, and have `repair` report or repair them."""

    def target(self, repair: Repair, name: str) -> UserTable:
        table = repair.table(name)
        return replace(table, key=table.names(self.key)) if self.key else table

    def _perform(self, repair: Repair) -> Findings:
        with closing(repair.dialect):
            self.run(repair)
        return repair.findings


@dataclass(kw_only=True)
class RepairTask(SqlTask):
    """A task that changes rows."""

    table: str
    """The table to repair: "orders" or "sales.orders"."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 5000
    """How many rows one transaction repairs."""
    max_rows: Annotated[int, Field(ge=0)] | None = None
    """Refuse if more rows than this would change."""
    max_share: Share | None = None
    """Refuse if more than this part of a table would change. Each task has its own default."""

    def limits(self, share: float | None = None) -> RepairLimits:
        return RepairLimits(self.batch_size, self.max_rows, self.max_share or share, bool(self.key))


@dataclass(kw_only=True)
class DeletingTask(RepairTask):
    """A task that deletes rows."""

    cascade: bool = False
    """Let deleting go on to the rows whose foreign keys say so, and fire triggers."""

    def limits(self, share: float | None = 0.5) -> RepairLimits:
        return replace(super().limits(share), cascade=self.cascade)
