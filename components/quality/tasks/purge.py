"""Deletes rows by age or by a condition."""

from dataclasses import dataclass, replace
from functools import partial

from ....framework import HeadraceError, checked
from ....framework.quality import Age
from ...databases.portable import Name, Reference
from ..engine.batch import RepairBatch, SavedRows
from ..engine.repair import Repair
from ..journal.changes import shape_of
from ..tables import UserTable, expression
from .task import DeletingTask


@checked
@dataclass(kw_only=True)
class Purge(DeletingTask):
    """Deletes rows by age or by a condition, and can keep them in an archive table."""

    column: str | None = None
    """The date or time that tells a row's age."""
    older_than: Age | None = None
    """Rows whose `column` lies further back than this are deleted."""
    archive: str | None = None
    """A table that receives the rows. It is created if it is missing."""

    def __post_init__(self) -> None:
        if (self.column is None) != (self.older_than is None) or not (self.column or self.where):
            raise ValueError("say which rows go: give column and older_than, or where, or both.")

    def run(self, repair: Repair) -> None:
        table, condition = self.target(repair, self.table), expression(self.where)
        if self.column and self.older_than is not None:
            condition &= repair.older(table, self.column, self.older_than)
        archive = repair.locate(self.archive) if self.archive else None
        if archive and (existing := repair.find(archive)):
            _require_room(repair, table, existing)
        work = repair.keys_where(table, condition)
        keep = partial(_keep, repair, archive) if archive else None
        phase = repair.removal(table, work, lambda _: condition, keep)
        repair.apply(table, self.limits(None if self.column else 0.5), phase)


def _require_room(repair: Repair, table: UserTable, archive: UserTable) -> None:
    if archive.name == table.name:
        raise HeadraceError(f"{table} cannot be its own archive.")
    for name, column in table.columns.items():
        if repair.sql.alters(column.type, archive.column(name).type):
            raise HeadraceError(
                f"{archive}.{name} would round or change values. Make it {column.type}."
            )
    repair.advise_index(archive, table.key)


def _keep(repair: Repair, name: Name, batch: RepairBatch, gone: SavedRows) -> None:
    table = gone.table
    archive = repair.find(name)
    if not archive and batch.rehearsal:
        archive = replace(table, name=name)
    else:
        shape = shape_of(repair.sql, table, {column: column for column in table.columns})
        archive = archive or repair.recorder.ensure(name, shape, table.key)
    computed = repair.computed(name) if repair.find(name) else ()
    columns = [column for column in table.columns if column not in computed]
    original = Reference(name, table.key, table.name, table.key, "NO ACTION")
    batch.insert(archive, columns, gone.select(columns), table.key, copy_of=original)
