"""Merges rows that stand for the same thing."""

from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from ....framework import HeadraceError, Kind, Settings, checked
from ...databases.portable import Reference
from ...databases.portable.repairs import Query, all_equal, numbered
from ..engine.batch import deleting_spreads
from ..engine.repair import Phase, Repair
from ..tables import UserTable, Worklist, all_set, expression
from .merge import DuplicateMerge
from .task import DeletingTask, Names


class Referrer(Settings):
    """Columns that refer to the table's key, though no foreign key says so."""

    table: str
    """The table that refers to it."""
    columns: Names
    """Its columns, in the order of the key."""


@checked
@dataclass(kw_only=True)
class Duplicates(DeletingTask):
    """Merges rows that stand for the same thing.

    Of each group one row survives, and what referred to the others then refers to it.
    """

    columns: tuple[str, ...] = ()
    """Rows that are equal in all of these are duplicates. NULL and empty text equal nothing."""
    expressions: tuple[str, ...] = ()
    """Further values to compare, in SQL: "lower(email)"."""
    keep: Literal["lowest", "highest"] = "lowest"
    """Whether the lowest or the highest row of a group survives."""
    by: str | None = None
    """The column in which the survivor is lowest or highest. The key decides ties."""
    references: tuple[Referrer, ...] = ()
    """What refers to the table without a foreign key, and is repointed too."""

    def __post_init__(self) -> None:
        if not self.columns and not self.expressions:
            raise ValueError("say what duplicates have in common: give columns or expressions.")

    def run(self, repair: Repair) -> None:
        table = self.target(repair, self.table)
        likeness = [*table.pick(self.columns), *map(expression, self.expressions)]
        texts = [table[n] for n in self.columns if table.column(n).type.kind is Kind.TEXT]
        blanks = [*texts, *(sa.cast(value, sa.Unicode) for value in likeness[len(self.columns) :])]
        telling = sa.and_(all_set(likeness), *(text != sa.literal_column("''") for text in blanks))
        eligible = (
            sa.select(*likeness).select_from(table.clause).where(expression(self.where), telling)
        )
        references = self._references(repair, table)
        for reference in references if repair.previewing else ():
            repair.advise_index(repair.table(reference.child), reference.columns)

        groups = repair.collect(eligible.group_by(*likeness).having(sa.func.count() > 1))
        if groups.size or repair.checking:
            eligible = eligible.add_columns(*repair.sql.exactly(blanks))
            members = eligible.where(repair.sql.among(likeness, sa.select(*groups.columns)))
            work = self._losers(repair, table, members)
            rank = (self.by, self.keep) if self.by else None
            merge = DuplicateMerge(repair, table, eligible, rank, references, work)
            spreads = bool(references) or deleting_spreads(repair, table, ())
            repair.apply(table, self.limits(), Phase(work, merge, "deleted", table.key, spreads))

    def _references(self, repair: Repair, table: UserTable) -> list[Reference]:
        """Return the foreign keys to the table, enforced or not, and those from the config."""
        found = [reference for reference in repair.references if reference.parent == table.name]
        declared = {(reference.child, reference.columns) for reference in found}
        for referrer in self.references:
            child = repair.table(referrer.table)
            columns = child.names(referrer.columns)
            if len(columns) != len(table.key_columns()):
                raise HeadraceError(
                    f"Give a column of {child} for each of ({', '.join(table.key)})."
                )
            if (child.name, columns) not in declared:
                found.append(Reference(child.name, columns, table.name, table.key, "NO ACTION"))
        return found

    def _losers(self, repair: Repair, table: UserTable, members: Query) -> Worklist:
        """Return the key of each row that goes, followed by its survivor's."""
        key, direction = table.key_columns(), sa.asc if self.keep == "lowest" else sa.desc
        order = [direction(column) for column in key]
        if self.by:  # A row without a value loses, wherever the database sorts NULL.
            unknown = sa.case(
                (table[self.by].is_(None), sa.literal_column("1")), else_=sa.literal_column("0")
            )
            order = [unknown, direction(table[self.by]), *order]
        group = list(members.selected_columns)
        best = [
            sa.func.first_value(column).over(partition_by=group, order_by=order) for column in key
        ]
        ranked = list(numbered(members.with_only_columns(*key, *best)).subquery("_ranked").c)
        own, survivor = ranked[: len(key)], ranked[len(key) :]
        return repair.collect(
            sa.select(*ranked).where(~all_equal(own, survivor)), own, lasting=True
        )
