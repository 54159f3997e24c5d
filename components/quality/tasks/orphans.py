"""Finds rows that refer to a parent that is not there."""

from dataclasses import dataclass, replace
from typing import Literal

import sqlalchemy as sa

from ....framework import HeadraceError, checked
from ...databases.portable.repairs import all_equal
from ..engine.batch import RepairBatch
from ..engine.repair import Phase, Repair
from ..tables import RowSet, UserTable, all_set, expression
from .task import DeletingTask, Names


@checked
@dataclass(kw_only=True)
class Orphans(DeletingTask):
    """Reports, deletes or clears rows that refer to a parent that is not there.

    As for a foreign key, a row with a NULL in any of its columns refers to nothing.
    """

    columns: Names
    """The columns that refer to the parent."""
    parent: str
    """The table that they refer to."""
    parent_columns: tuple[str, ...] = ()
    """The parent's columns that they refer to. Default: a foreign key's, or else its key."""
    action: Literal["report", "delete", "set_null"] = "report"
    """What to do with an orphan."""

    def run(self, repair: Repair) -> None:
        table, parent = self.target(repair, self.table), repair.table(self.parent).alias("_parent")
        referred = self.parent_columns or _referred(
            repair, table, table.names(self.columns), parent
        )
        if len(referred) != len(self.columns):
            raise HeadraceError(
                f"Give parent_columns: the {len(self.columns)} of {parent} that "
                f"({', '.join(self.columns)}) refer to."
            )
        repair.advise_index(parent, referred)
        own = table.pick(self.columns)
        parents, scope = sa.select(*parent.pick(referred)), expression(self.where) & all_set(own)
        orphans = sa.select(*own).where(scope)
        orphans = repair.sql.unmatched(orphans, own, parents, lead=False)
        if self.action == "report":
            shown = table.named(self.columns)
            repair.report(orphans, f"No row in {parent}", table.named(table.key), shown)
            return

        required = [name for name in self.columns if not table.column(name).nullable]
        if self.action == "set_null" and len(required) == len(self.columns):
            raise HeadraceError(f'{table}.{required[0]} cannot be NULL. Use action = "delete".')
        key = table.key_columns()
        work = repair.collect(orphans.with_only_columns(*key), key, lasting=True)
        orphaned = scope & ~parent.has(all_equal(parent.pick(referred), own))
        removal = repair.removal(table, work, lambda _: orphaned)

        def mend(batch: RepairBatch, rows: RowSet) -> int:
            # Asked for each batch, because someone may empty the parent to load it again.
            if not repair.count(parents, limit=1):
                raise HeadraceError(
                    f"Refused: {parent} is empty, which makes orphans of all that refer to it. "
                    "Load it first, or use a purge if they are really meant to go."
                )
            if self.action == "delete":
                return removal.repair(batch, rows)
            nulls = {name: sa.null() for name in self.columns if name not in required}
            chosen = repair.has_key_in(table, rows.select())
            free = batch.without_referred(table, chosen & orphaned, repair.referrers(table, nulls))
            return batch.update(table, free, nulls)

        phase = removal if self.action == "delete" else Phase(work, mend, "updated", table.key)
        repair.apply(table, self.limits(), replace(phase, repair=mend))


def _referred(
    repair: Repair, table: UserTable, columns: tuple[str, ...], parent: UserTable
) -> tuple[str, ...]:
    """Return the parent's column for each: by a foreign key, by name, or else by position."""
    for reference in repair.references:
        if (reference.child, reference.parent) == (table.name, parent.name):
            pairs = dict(zip(table.names(reference.columns), reference.parent_columns, strict=True))
            if set(pairs) == set(columns):
                return tuple(pairs[name] for name in columns)
    alike = {name.lower() for name in columns} == {name.lower() for name in parent.key}
    return parent.names(columns) if alike else parent.key
