"""Sees to it that the folders which rows name are there."""

# ruff: noqa: PTH100, PTH110, PTH112, PTH118 - a Path for each row costs more than its lookup.

import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from ....framework import HeadraceError, checked
from ....framework.quality import Findings
from ..engine.repair import Repair
from ..journal.changes import BatchRecord
from ..tables import UserTable, expression
from .task import SqlTask

_PAGE = 1000


@dataclass
class _Fault:
    key: Sequence[object]
    name: str
    path: Path
    obstacle: str | None


@checked
@dataclass(kw_only=True)
class Directories(SqlTask):
    """Reports or creates the folders that rows name.

    A name that leads out of `root`, by itself or through a link, is only ever reported.
    """

    table: str
    """The table whose rows name folders."""
    root: Path
    """The folder that the rows' names start from. It must be there."""
    column: str | None = None
    """The column that has the name."""
    expression: str | None = None
    """SQL for the name, in place of `column`."""
    action: Literal["report", "create"] = "report"
    """What to do about a missing folder."""
    marker: str | None = None
    """A file that `root` holds only while its share is mounted."""
    max_rows: Annotated[int, Field(ge=0)] | None = None
    """Refuse to create folders for more rows than this."""

    def __post_init__(self) -> None:
        if (self.column is None) == (self.expression is None):
            raise ValueError("give either column or expression.")

    def run(self, repair: Repair) -> None:
        needed = self.root / (self.marker or "")
        if not self.root.is_dir() or not needed.exists():
            raise HeadraceError(f"{needed} is not there. Is its share mounted?")
        table = self.target(repair, self.table)
        name = table[self.column] if self.column else expression(self.expression)
        shown = map(repair.sql.readable, [name, *table.pick(table.key)])
        named = sa.select(*shown).select_from(table.clause)
        named = named.where(expression(self.where), name.is_not(None))
        if repair.checking:
            repair.probe(named)
            return
        # A share can be slow, so the names wait in a file rather than in an open transaction.
        with TemporaryFile() as spool:
            ordered = named.order_by(*table.pick(table.key)).execution_options(yield_per=_PAGE)
            for page in repair.connection.execute(ordered).partitions():
                pickle.dump([tuple(row) for row in page], spool)
            repair.connection.commit()
            if self.action == "create":
                self._require_few(repair, spool)
            for faults in self._pages(repair, spool):
                if self.action == "create" and not repair.previewing:
                    _create(repair, [fault for fault in faults if not fault.obstacle])
                repair.add(self._describe(repair, table, faults))

    def _require_few(self, repair: Repair, spool: IO[bytes]) -> None:
        if self.max_rows is not None and not repair.run.options.allow_deletes:
            count = sum(not fault.obstacle for page in self._pages(repair, spool) for fault in page)
            if count > self.max_rows:
                raise HeadraceError(
                    f"Refused: {count:,} folders are missing, and max_rows is {self.max_rows:,}. "
                    "Check root, or raise it."
                )

    def _pages(self, repair: Repair, spool: IO[bytes]) -> Iterator[list[_Fault]]:
        end = spool.seek(0, os.SEEK_END)
        spool.seek(0)
        while spool.tell() < end:
            repair.assignment.checkpoint()
            yield list(self._faults(pickle.load(spool)))

    def _faults(self, page: Sequence[Sequence[Any]]) -> Iterator[_Fault]:
        root, real = os.path.join(os.path.abspath(self.root), ""), self.root.resolve()
        for name, *key in page:
            name = str(name)
            path = os.path.normpath(os.path.join(root, name))
            inside = os.path.join(path, "").startswith(root)
            if inside and os.path.isdir(path):
                continue
            if "\0" in name:
                yield _Fault(key, name, Path(), "not a valid name")
            elif not inside or not (target := Path(os.path.realpath(path))).is_relative_to(real):
                yield _Fault(key, name, Path(), f"not under {self.root}")
            else:
                obstacle = "a file has its name" if os.path.exists(path) else None
                yield _Fault(key, name, target, obstacle)

    def _describe(self, repair: Repair, table: UserTable, faults: list[_Fault]) -> Findings:
        findings = Findings(found=len(faults))
        for fault in faults:
            action = "found" if self.action == "report" else "left" if fault.obstacle else "insert"
            findings.left += action == "left"
            findings.inserted += action == "insert"
            key = dict(zip(table.key, fault.key, strict=True))
            folder = {"after" if action == "insert" else "before": {"folder": fault.name}}
            repair.show(
                findings, action, fault.obstacle or "the folder is missing", key=key, **folder
            )
        return findings


def _create(repair: Repair, faults: list[_Fault]) -> None:
    """The record comes first: a folder that is never made does no harm there."""
    lineages = ([fault.path, *fault.path.parents] for fault in faults)
    absent = {folder for line in lineages for folder in takewhile(_absent, line)}
    if absent:
        record = BatchRecord(folders=[str(folder) for folder in sorted(absent)])
        repair.recorder.commit(lambda: repair.recorder.write(record))
    for fault in faults:
        try:
            fault.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            fault.obstacle = error.strerror or "cannot be created"


def _absent(path: Path) -> bool:
    return not os.path.exists(path)  # Unlike Path.exists, it does not raise for a name too long.
